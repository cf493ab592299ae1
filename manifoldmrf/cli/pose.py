"""Optimize a pose graph without an initial guess, and prove that the poses are globally optimal."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import math
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import check_outputs
from manifoldmrf.cli import solving

if TYPE_CHECKING:
    import numpy as np

    from manifoldmrf.models.pose import PoseGraph
    from manifoldmrf.models.result import Result

_FORMAT_BY_SUFFIX = {".graph": "toro", ".toro": "toro", ".tum": "tum"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a 2-D or 3-D g2o or TORO file")
    parser.add_argument("-o", "--output", metavar="OUT", help="the graph with its optimized poses")
    parser.add_argument(
        "--format",
        choices=["g2o", "toro", "tum"],
        help="the format of OUT (default: TORO for .graph and .toro, a TUM trajectory for .tum, else g2o); an explicit g2o also converts ODOMETRY, LANDMARK and LANDMARK2 records",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the trajectory before and after")
    parser.add_argument(
        "--refine",
        choices=["chi2", "none"],
        help="chi2 (default): then minimize the file's own cost locally; none: write the minimizer of F",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="TAGS",
        help="solve without the records that have these comma-separated tags, such as BR",
    )
    parser.add_argument(
        "--robust", action="store_true", help="reject false loop closures, priors and landmark observations"
    )
    parser.add_argument(
        "--trust",
        action="append",
        metavar="EDGES",
        help="for --robust: the edges that are never rejected: odometry (default), priors, observations, none or "
        "ID:ID, separated by commas",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="COST",
        help="for --robust: the increase in F above which an edge is rejected",
    )
    solving.add_solver_arguments(parser, "pose")
    group = parser.add_argument_group("options of some methods")
    group.add_argument(
        "--start", choices=["odometry", "vertices"], help="for local, or a warm start for global"
    )
    group.add_argument(
        "--degree", type=int, metavar="N", help="for lifted: the degree of the potentials (default 2)"
    )
    group.add_argument("--solver", metavar="NAME", help="for lifted: first-order, or a CVXPY solver")
    group.add_argument(
        "--iterations", type=int, metavar="N", help="for lifted: the first-order solver's iteration limit"
    )
    group.add_argument(
        "--roundings", type=int, metavar="N", help="for global: the number of rounded points to refine"
    )
    group.add_argument("--seed", type=int, help="for global: the seed of the random roundings")


def run(args: argparse.Namespace) -> None:
    from manifoldmrf.cli.pose_report import print_warning
    from manifoldmrf.plot import saving

    check_outputs([args.output, args.certificate, args.plot], [args.input])
    saving.check_format(args.plot)
    solving.check_certificate_request(args, "pose", {})
    for name in ("threshold", "trust"):
        if getattr(args, name) is not None and not args.robust:
            raise InputError(f"--{name} needs --robust")
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: print_warning(message)
        _optimize_graph(args)


def _optimize_graph(args: argparse.Namespace) -> None:
    from manifoldmrf.cli import pose_report
    from manifoldmrf.io.pose.reading import parse_tags, read_g2o
    from manifoldmrf.solvers.pose.refinement import check_sum_of_squares

    full_graph = read_g2o(args.input, ignore=args.ignore)
    if args.refine == "chi2":
        check_sum_of_squares(full_graph)
    _import_solver()
    start_time, time_limit = time.perf_counter(), args.time_limit

    def get_remaining_seconds() -> float | None:
        return time_limit and max(time_limit - (time.perf_counter() - start_time), 0.0)

    graph, rejected, abort_status = full_graph, [], None
    if args.robust:
        from manifoldmrf.cli.pose_trust import select_trusted_edges
        from manifoldmrf.solvers.pose.robust import describe_aborted_search, search_false_closures

        trusted = select_trusted_edges(full_graph, args.trust)
        indices, abort_status = search_false_closures(full_graph, trusted, args.threshold, time_limit)
        if abort_status is not None:
            pose_report.print_warning(describe_aborted_search(abort_status))
            time_limit = 0.0
        rejected = indices.tolist()
        graph, args.time_limit = full_graph.without(rejected), get_remaining_seconds()
    if args.method == "lifted":
        solving.enable_compilation_cache()
    names = ("start", "degree", "solver", "iterations", "roundings", "seed")
    result = solving.solve_model(args, graph, **{name: getattr(args, name) for name in names})
    if abort_status is not None:
        result = dataclasses.replace(result, status=abort_status)
    poses, landmarks, refinement = _refine_result(args, graph, result, get_remaining_seconds())
    seconds = time.perf_counter() - start_time

    output_format = args.format or _FORMAT_BY_SUFFIX.get(Path(args.output or "").suffix.lower(), "g2o")
    # A TUM file has no landmarks.
    figures = pose_report.evaluate_estimate(
        graph, poses, None if output_format == "tum" else landmarks, result.lower_bound
    )
    reading: dict[str, Any] = {"rejected": rejected, "ignored": parse_tags(args.ignore)}
    if refinement is not None:
        reading["refined_chi2"] = figures.chi2
    with solving.stage_certificate(args, result, reading):
        if args.output is not None:
            _write_output(args, output_format, full_graph, poses, landmarks, rejected)
    if args.plot is not None:
        _save_plot(args.plot, full_graph, poses, landmarks, rejected)
    report = pose_report.describe_output(args, graph, result, figures, refinement)
    report |= pose_report.describe_graph(args, graph, result)
    if args.robust:
        report |= pose_report.describe_rejections(args, full_graph, rejected, int(trusted.sum()))
    solving.report_result(args, result, seconds=seconds, **report)


def _import_solver() -> None:
    """Import the default method's modules, so that neither `seconds` nor --time-limit counts their loading."""
    for name in ("api", "solvers.pose.global_relaxation", "certificates.pose.global_relaxation"):
        importlib.import_module(f"manifoldmrf.{name}")


def _refine_result(
    args: argparse.Namespace, graph: PoseGraph, result: Result, time_limit: float | None
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Return the poses and landmarks to write, and their description if they were refined."""
    from manifoldmrf.cli.pose_report import print_warning
    from manifoldmrf.solvers.pose.g2o_cost import refine_landmarks
    from manifoldmrf.solvers.pose.refinement import minimize_chi2

    if args.refine == "none":
        return result.x, result.landmarks, None
    if len(graph.indefinite_edges):
        location = graph.describe_edge(graph.indefinite_edges[0])
        print_warning(f"chi2 is indefinite ({location}), so the output minimizes F and is not refined")
        return result.x, result.landmarks, None
    if result.status == "interrupted" or time_limit == 0:
        print_warning("the solve was stopped before the refinement, so the output does not minimize chi2")
        return result.x, result.landmarks, None
    vertices = graph.vertices if graph.has_all_vertices else None
    poses, is_converged = minimize_chi2(graph, result.x, time_limit or math.inf, vertices)
    if not is_converged:
        print_warning("the refinement stopped before it converged, so the output does not minimize chi2")
    description = "a local minimizer of chi2" if is_converged else "an unconverged refinement of chi2"
    return poses, refine_landmarks(graph, poses), description


def _write_output(
    args: argparse.Namespace,
    output_format: str,
    graph: PoseGraph,
    poses: np.ndarray,
    landmarks: np.ndarray,
    rejected: list[int],
) -> None:
    from manifoldmrf import pose

    if output_format == "tum":
        pose.write_tum(args.output, poses, graph.ids)
    elif output_format == "toro":
        pose.write_toro(args.output, graph, poses, landmarks=landmarks, rejected=rejected)
    else:
        pose.write_g2o(
            args.output, graph, poses, landmarks=landmarks, rejected=rejected, convert=args.format == "g2o"
        )


def _save_plot(
    path: str, graph: PoseGraph, poses: np.ndarray, landmarks: np.ndarray, rejected: list[int]
) -> None:
    from manifoldmrf import plot, pose

    positions = {"after": landmarks}
    if (
        graph.has_all_vertices
        and (initial := graph.landmark_vertices) is not None
        and not math.isnan(initial.sum())
    ):
        positions["before"] = initial
    panels = {"before": pose.first_guess(graph), "after": poses}
    plot.save(plot.trajectories(graph, panels, landmarks=positions, rejected=rejected), path)
