"""The report of the pose command."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from manifoldmrf.models.gap import compute_gap, is_certified
from manifoldmrf.models.result import Result, Status
from manifoldmrf.solvers.pose.g2o_cost import chi2

if TYPE_CHECKING:
    from manifoldmrf.models.pose import PoseGraph


class Figures(NamedTuple):
    """The costs of one estimate. `energy` is F."""

    energy: float
    gap: float
    chi2: float


def evaluate_estimate(
    graph: PoseGraph, poses: np.ndarray, landmarks: np.ndarray | None, lower_bound: float
) -> Figures:
    """Evaluate both costs. If `landmarks` is None, each cost uses its optimal ones."""
    energy = graph.energy(poses, landmarks)

    def is_zero_to_rounding() -> bool:
        return graph.is_zero_to_rounding(poses, energy, lower_bound, landmarks)

    return Figures(
        energy, compute_gap(energy, lower_bound, is_zero_to_rounding), chi2(graph, poses, landmarks)
    )


def count_elements(graph: PoseGraph) -> dict[str, int]:
    """Count the poses and their edges, and the landmarks, observations and priors if there are any."""
    observation_count, prior_count = int(graph.is_observation.sum()), int(graph.is_prior.sum())
    counts = {"poses": graph.size, "edges": len(graph.edges) - observation_count - prior_count}
    if graph.node_count > graph.size:
        counts |= {
            "landmarks": len(graph.landmark_ids),
            "observations": observation_count,
            "priors": prior_count,
        }
    return counts


def describe_output(
    args: argparse.Namespace, graph: PoseGraph, result: Result, figures: Figures, refinement: str | None
) -> dict[str, Any]:
    """Return the fields that describe the written estimate. `refinement` is None for the minimizer of F."""
    is_refined, scope = refinement is not None, " without the rejected edges" if args.robust else ""
    report: dict[str, Any] = {
        "chi2": figures.chi2,
        "output": refinement or "the best point for F, without refinement",
    }
    if is_refined:
        status = Status.GAP_REMAINS if result.status == Status.CERTIFIED else result.status
        report |= {
            "energy": figures.energy,
            "gap": figures.gap,
            "status": Status.CERTIFIED if is_certified(figures.gap, args.tol) else status,
            "status_before_refining": result.status,
            "energy_before_refining": result.energy,
            "gap_before_refining": result.gap,
            "chi2_before_refining": chi2(graph, result.x, result.landmarks),
            "energy_after_refining": figures.energy,
        }
    covered = f"the energy (the chordal objective F){scope}, not chi2"
    covered += "; --refine none writes the point before refining" * is_refined
    report["proof_covers"] = "nothing" if result.certificate is None else covered
    return report


def describe_graph(args: argparse.Namespace, graph: PoseGraph, result: Result) -> dict[str, Any]:
    """Return the counts and the plausibility, and warn about several components or an implausible energy."""
    report: dict[str, Any] = {**count_elements(graph), "components": result.components}
    if graph.source is not None and args.ignore:
        report["ignored_records"] = graph.source.ignored_count
    if result.components > 1:
        print_warning(f"the graph has {result.components} components; each is solved in its own frame")
    if (finding := result.implausibility) is not None:
        causes = ["the information matrices may be too confident"]
        if not args.robust:
            causes.insert(0, "there may be false loop closures (try --robust)")
        elif result.status in ("interrupted", "time_limit"):
            causes.insert(0, "false loop closures may remain")
        if result.status != "certified":
            causes.insert(0, "the poses may not be optimal")
        print_warning(
            f"{finding}. Either {', or '.join(causes)}" if len(causes) > 1 else f"{finding}; {causes[0]}"
        )
    return report | {"plausible": result.plausible}


def describe_rejections(
    args: argparse.Namespace, graph: PoseGraph, rejected: list[int], trusted_count: int
) -> dict[str, Any]:
    assert graph.source is not None
    ids, lines = [graph.get_edge_ids(edge) for edge in rejected], graph.source.edge_lines[rejected].tolist()
    if args.json:
        return {"trusted": trusted_count, "rejected": ids, "rejected_lines": lines}
    report: dict[str, Any] = {"trusted": trusted_count, "rejected": len(rejected)}
    for edge, line, edge_ids in zip(rejected, lines, ids, strict=True):
        kind = "prior" if graph.is_prior[edge] else "observation" if graph.is_observation[edge] else "edge"
        report[f"  line {line}"] = " ".join(map(str, [kind, *edge_ids]))
    return report


def print_warning(message: object) -> None:
    print(f"manifoldmrf: warning: {message}", file=sys.stderr)
