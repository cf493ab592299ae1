"""Outlier rejection: precision, recall and the trajectory's error, and the time compared with GTSAM's GNC.

With --data, DIR/pose holds the benchmark files. Counts are sums over the seeds, and times are CPU seconds.
"""

import argparse
import dataclasses
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import manifoldmrf as mm
from experiments import benchmark_pose, false_measurements, harness
from experiments.false_measurements import Case
from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose import PoseGraph

_GRAPHS = "MIT.g2o", "smallGrid3D.g2o", "CSAIL.g2o", "intel.g2o", "manhattan.g2o", "sphere2500.g2o"
_OTHER_CLEAN_GRAPHS = "kitti_00.g2o", "kitti_07.g2o", "parking-garage.g2o", "city10000.g2o", "M3500a.g2o"
# False closures fill GNC's factor, so that it needs minutes for more.
_MAX_GNC_FALSE_COUNT = 200


def evaluate_closures(args: argparse.Namespace, table: harness.Table) -> None:
    for name, clean in benchmark_pose.load_graphs(args, *_GRAPHS):
        poses = mm.solve(clean).x
        generators = {
            "10% random": functools.partial(false_measurements.add_random_closures, clean, 0.1),
            "50% random": functools.partial(false_measurements.add_random_closures, clean, 0.5),
            "50% in groups": functools.partial(false_measurements.add_consistent_groups, clean, poses, 0.5),
        }
        for kind, generate in generators.items():
            table.add_row(
                part="closures", graph=name, false=kind, **_evaluate_cases(map(generate, _get_seeds(args)))
            )


def evaluate_clean_graphs(args: argparse.Namespace, table: harness.Table) -> None:
    for name, clean in benchmark_pose.load_graphs(args, *_GRAPHS, *_OTHER_CLEAN_GRAPHS):
        table.add_row(
            part="clean", graph=name, **_evaluate_cases([(clean, np.zeros(len(clean.edges), bool))])
        )


def evaluate_other_measurements(args: argparse.Namespace, table: harness.Table) -> None:
    """Make 40% of the rotations, GPS fixes or observations false."""
    view_graph, gps_graph = false_measurements.generate_view_graph, false_measurements.generate_gps_graph
    generators: dict[str, Callable[[int], Case]] = {
        "100 rotations, degree 12": functools.partial(view_graph, 100, 12, 0.4),
        "500 rotations, degree 16": functools.partial(view_graph, 500, 16, 0.4),
        "300 rotations in a sequence": functools.partial(view_graph, 300, 20, 0.4, bandwidth=20),
        "100 planar rotations": functools.partial(view_graph, 100, 20, 0.4, dim=2),
        "GPS in space": functools.partial(gps_graph, 500, 0.4, dim=3),
        "GPS in bursts of 10": functools.partial(gps_graph, 500, 0.4, stride=1, burst_length=10),
        "landmarks": lambda seed: false_measurements.misassociate_observations(
            false_measurements.generate_landmark_graph(400, seed), 0.4, seed
        ),
    }
    for name, generate in generators.items():
        table.add_row(part="other", graph=name, **_evaluate_cases(map(generate, _get_seeds(args))))


def compare_gnc(args: argparse.Namespace, table: harness.Table) -> None:
    """Time the search with the certified solve, and GTSAM's GNC with the odometry as its known inliers."""
    for name, clean in benchmark_pose.load_graphs(args, *_GRAPHS):
        for count in (10, min(int((~clean.odometry).sum()), _MAX_GNC_FALSE_COUNT))[: 1 if args.quick else 2]:
            graph = mm.pose.add_false_closures(clean, count)
            is_false = np.arange(len(graph.edges)) >= len(clean.edges)
            if (peer := benchmark_pose._build_gtsam_problem(graph)) is None:
                return
            start_time = time.process_time()
            rejected = mm.pose.false_closures(graph)
            mm.solve(graph.without(rejected))
            row: dict[str, Any] = {"seconds": time.process_time() - start_time}
            start_time = time.process_time()
            gnc_rejected = _run_gnc(graph, *peer)
            row["gnc_seconds"] = time.process_time() - start_time
            for key, indices in (("errors", rejected), ("gnc_errors", gnc_rejected)):
                row[key] = len(np.setxor1d(indices, np.flatnonzero(is_false)))
            table.add_row(part="gnc", graph=name, false_count=count, **row)


def _get_seeds(args: argparse.Namespace) -> range:
    return range(1 if args.quick else 5)


def _evaluate_cases(cases: Iterable[Case]) -> dict[str, Any]:
    false_count, missed_count, lost_count, errors, times = 0, 0, 0, [0.0], []
    for graph, is_false in cases:
        is_rejected, start_time = np.zeros(len(is_false), bool), time.process_time()
        is_rejected[mm.pose.false_closures(dataclasses.replace(graph))] = True
        times.append(time.process_time() - start_time)
        false_count += int(is_false.sum())
        missed_count += int((is_false & ~is_rejected).sum())
        lost_count += int((is_rejected & ~is_false).sum())
        if graph.has_positions and (is_rejected != is_false).any():
            errors.append(
                _compute_trajectory_error(
                    *(mm.solve(graph.without(mask)).x for mask in (is_rejected, is_false))
                )
            )
    row = {"false_count": false_count, "false_kept": missed_count, "true_rejected": lost_count}
    if found_count := false_count - missed_count:
        row |= {"precision": found_count / (found_count + lost_count), "recall": found_count / false_count}
    return row | {"max_trajectory_error": max(errors), "seconds": statistics.median(times)}


def _compute_trajectory_error(poses: np.ndarray, reference: np.ndarray) -> float:
    """Return the RMS distance between the positions, after a rigid alignment."""
    first, second = (x[:, :-1, -1] - x[:, :-1, -1].mean(axis=0) for x in (poses, reference))
    aligned = first @ rotations.project_matrices((first.T @ second)[None])[0]
    return float(np.sqrt(np.square(aligned - second).sum(axis=1).mean()))


def _run_gnc(graph: PoseGraph, factors: Any, start: Any) -> np.ndarray:
    import gtsam

    parameters = gtsam.GncLMParams()
    parameters.setKnownInliers([*np.flatnonzero(graph.odometry).tolist(), len(graph.edges)])
    optimizer = gtsam.GncLMOptimizer(factors, start, parameters)
    optimizer.optimize()
    return np.flatnonzero(optimizer.getWeights() < 0.5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", mm.pose.PoseFileWarning)
    mm.pose.false_closures(mm.pose.add_false_closures(mm.pose.simulate(30)[0], 2))
    parts = {
        "closures": evaluate_closures,
        "clean": evaluate_clean_graphs,
        "other": evaluate_other_measurements,
        "gnc": compare_gnc,
    }
    harness.run_parts("benchmark_robust", __doc__, parts)
