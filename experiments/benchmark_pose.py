"""Pose graphs: the default solver compared with GTSAM, landmarks, warm starts, the command, and the sparse libraries.

With --data, DIR/pose holds the benchmark files and reference.csv, which has SE-Sync's and GTSAM's times on one
machine. GTSAM runs here too, so that the ratio of its times scales SE-Sync's to this machine.
"""

import argparse
import csv
import dataclasses
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

import manifoldmrf as mm
from experiments import harness
from manifoldmrf.certificates.pose.quadratic_form import get_quadratic_form
from manifoldmrf.linalg.sparse_ldl import QDLDLFactor
from manifoldmrf.linalg.supernodal_ldl import SupernodalFactor
from manifoldmrf.models.pose import PoseGraph


def load_graphs(args: argparse.Namespace, *names: str) -> Iterator[tuple[str, PoseGraph]]:
    """Yield the named files, or else one generated graph of each dimension."""
    if args.data is None:
        for dim in (2, 3):
            yield f"generated {dim}-D", mm.pose.simulate(200 if args.quick else 2000, dim)[0]
    else:
        for name in names[: 2 if args.quick else None]:
            yield name, mm.pose.read_g2o(args.data / "pose" / name)


def compare_default_solver(args: argparse.Namespace, table: harness.Table) -> None:
    references = {}
    if args.data is not None:
        with (args.data / "pose" / "reference.csv").open() as file:
            references = {row["file"]: row for row in csv.DictReader(file)}
    speedups = []
    mm.solve(mm.pose.simulate(20)[0])
    for name, graph in load_graphs(args, *references):
        result, seconds = _time_solve(graph)
        row = {"status": str(result.status), "energy": result.energy, "lower_bound": result.lower_bound}
        if (peer := _build_gtsam_problem(graph)) is not None:
            import gtsam

            job = functools.partial(lambda *peer: gtsam.LevenbergMarquardtOptimizer(*peer).optimize(), *peer)
            row["gtsam_seconds"] = harness.measure_time(job, repeats=3 if graph.size < 3000 else 1)[1]
        if (reference := references.get(name)) and peer is not None:
            row["excess_over_best"] = result.energy / float(reference["best_objective"]) - 1
            row["sesync_seconds"] = float(reference["sesync_seconds"])
            row["machine_ratio"] = row["gtsam_seconds"] / float(reference["gtsam_seconds"])
            speedups.append((row["sesync_seconds"] / seconds, row["machine_ratio"]))
        table.add_row(part="solve", graph=name, seconds=seconds, **row)
    if speedups:
        # One ratio for all files: GTSAM's path, and so its time, can differ on a single file.
        machine_ratio = statistics.median(ratio for _, ratio in speedups)
        mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
        table.add_row(
            part="solve", machine_ratio=machine_ratio, mean_speedup_over_sesync=mean * machine_ratio
        )


def time_landmarks(args: argparse.Namespace, table: harness.Table) -> None:
    mm.solve(mm.pose.simulate(20)[0])
    for name, graph in load_graphs(args, "landmarks/victoria_park.txt", "landmarks/cityTrees_reduced_1k.g2o"):
        result, seconds = _time_solve(graph)
        table.add_row(
            part="landmarks", graph=name, status=str(result.status), energy=result.energy, seconds=seconds
        )


def compare_warm_start(args: argparse.Namespace, table: harness.Table) -> None:
    """Add the last ten poses to a solved graph. A warm solve cannot be faster than the checker alone."""
    for name, graph in load_graphs(
        args, "MIT.g2o", "manhattan.g2o", "intel.g2o", "M3500c.g2o", "sphere2500.g2o"
    ):
        is_old = (graph.edges < graph.size - 10).all(axis=1)
        previous = mm.solve(
            mm.pose.pose_graph(
                graph.edges[is_old], graph.given[is_old], information=graph.information[is_old]
            )
        )
        (result, warm_seconds), cold_seconds = _time_solve(graph, start=previous), _time_solve(graph)[1]
        checker_seconds = harness.measure_time(
            lambda graph=graph, result=result: mm.verify(dataclasses.replace(graph), result.certificate),
            repeats=3,
        )[1]
        row = {"new_closures": int(np.count_nonzero(~is_old & ~graph.odometry)), "status": str(result.status)}
        table.add_row(
            part="warm",
            graph=name,
            **row,
            cold_seconds=cold_seconds,
            warm_seconds=warm_seconds,
            checker_seconds=checker_seconds,
        )


def time_command(args: argparse.Namespace, table: harness.Table) -> None:
    """Compare the command with and without refinement, and its `seconds` with a solve in a warm process."""
    for name, graph in load_graphs(
        args, "MIT.g2o", "CSAIL.g2o", "manhattan.g2o", "sphere2500.g2o", "torus3D.g2o"
    ):
        row = {"warm_seconds": _time_solve(graph)[1]}
        with tempfile.TemporaryDirectory() as directory:
            mm.pose.write_g2o(path := Path(directory, "in.g2o"), graph)
            command = [
                sys.executable,
                "-m",
                "manifoldmrf",
                "pose",
                path,
                "-o",
                path.with_stem("out"),
                "--json",
            ]
            for refine in ("none", "chi2"):
                job = functools.partial(
                    subprocess.run, [*command, "--refine", refine], check=True, capture_output=True
                )
                process, row[f"{refine}_wall_seconds"] = harness.measure_time(job, repeats=3)
                report = json.loads(process.stdout)
                row |= {f"{refine}_seconds": report["seconds"], f"{refine}_chi2": report["chi2"]}
        table.add_row(part="command", graph=name, **row)


def _time_solve(graph: PoseGraph, **options: Any) -> tuple[mm.Result, float]:
    # A new copy for each repeat, since a graph caches derived arrays.
    return harness.measure_time(lambda: mm.solve(dataclasses.replace(graph), **options), repeats=3)


def time_large_graphs(args: argparse.Namespace, table: harness.Table) -> None:
    for closures in (0.3, 1.0):
        row, peak = harness.run_in_subprocess(_solve_generated, 5000 if args.quick else 100_000, closures)
        table.add_row(part="large", **row, peak_gb=peak / 1e9)


def _solve_generated(poses: int, closures: float) -> dict[str, Any]:
    graph = mm.pose.simulate(poses, closures=closures)[0]
    result = mm.solve(graph)
    return {"graph": repr(graph), "status": str(result.status), "gap": result.gap, "seconds": result.seconds}


def compare_libraries(args: argparse.Namespace, table: harness.Table) -> None:
    """Order, factor and solve with a matrix like the certificate's."""
    high_fill_case = (
        "generated full 3-D grid",
        mm.pose.simulate(200 if args.quick else 3375, 3, closures=1)[0],
    )
    for name, graph in [
        *load_graphs(args, "intel.g2o", "city10000.g2o", "sphere2500.g2o", "torus3D.g2o"),
        high_fill_case,
    ]:
        transfer, weights, _, pattern = get_quadratic_form(graph)
        upper, row = pattern.assemble(transfer, weights), {}
        for library, factorize in _get_factorizers(upper, pattern.fill).items():
            solve, seconds = harness.measure_time(factorize, warm_up=library == "supernodal")
            rhs = np.ones((upper.shape[0], 1))
            row[f"{library}_factor"] = seconds
            row[f"{library}_solve"] = harness.measure_time(functools.partial(solve, rhs), 3, warm_up=True)[1]
        table.add_row(part="libraries", graph=name, **row)


def compare_lifted_bounds(args: argparse.Namespace, table: harness.Table) -> None:
    """Report the lifted bounds on graphs where the global relaxation is not tight."""
    if args.data is None or args.quick:
        nontight_graphs = [("generated 3-D", mm.pose.simulate(8, 3, rotation_noise=0.8, closures=0.5)[0])]
    else:
        nontight_graphs = list(load_graphs(args, "noisy/manhattan60_gap_2d.g2o", "noisy/grid50_gap_3d.g2o"))
    for name, graph in nontight_graphs:
        runs = [
            {"method": "global"},
            {"method": "lifted", "degree": 2},
            {"method": "lifted", "degree": 4, "iterations": 4000},
        ]
        for options in runs[: 3 if graph.dim == 2 else 2]:
            result = mm.solve(graph, **options)
            metrics = {"energy": result.energy, "lower_bound": result.lower_bound}
            value = result.details.get("relaxation_value")
            table.add_row(part="lifted", graph=name, **options, **metrics, relaxation_value=value)


def _build_gtsam_problem(graph: PoseGraph) -> tuple[Any, Any] | None:
    """Return GTSAM's graph with a prior on the first pose, and its start: the vertices, or else the odometry."""
    try:
        import gtsam
    except ImportError:
        return None
    with tempfile.TemporaryDirectory() as directory:
        mm.pose.write_g2o(path := Path(directory, "peer.g2o"), graph, mm.pose.first_guess(graph))
        factors, start = gtsam.readG2o(str(path), graph.dim == 3)
    first, noise = int(graph.ids[0]), gtsam.noiseModel.Isotropic.Sigma(3 * graph.dim - 3, 1e-3)
    if graph.dim == 2:
        factors.add(gtsam.PriorFactorPose2(first, start.atPose2(first), noise))
    else:
        factors.add(gtsam.PriorFactorPose3(first, start.atPose3(first), noise))
    return factors, start


def _get_factorizers(
    upper: sparse.csc_array, fill: Any
) -> dict[str, Callable[[], Callable[[np.ndarray], Any]]]:
    matrix = sparse.csc_array(upper + sparse.triu(upper, 1).T)
    libraries = {
        "qdldl": lambda: QDLDLFactor(upper).solve,
        "superlu": lambda: splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve,
        "supernodal": lambda: SupernodalFactor(upper, *fill).solve,
    }
    try:
        import cholespy
    except ImportError:
        return libraries

    def factorize_with_cholespy() -> Callable[[np.ndarray], Any]:
        arrays = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
        solver = cholespy.CholeskySolverD(matrix.shape[0], *arrays, cholespy.MatrixType.CSC)
        return lambda rhs: solver.solve(rhs, np.empty_like(rhs))

    return libraries | {"cholespy": factorize_with_cholespy}


if __name__ == "__main__":
    warnings.simplefilter("ignore", mm.pose.PoseFileWarning)
    parts = {
        "solve": compare_default_solver,
        "landmarks": time_landmarks,
        "warm": compare_warm_start,
        "command": time_command,
        "large": time_large_graphs,
        "libraries": compare_libraries,
        "lifted": compare_lifted_bounds,
    }
    harness.run_parts("benchmark_pose", __doc__, parts)
