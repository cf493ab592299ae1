"""The attributes that every method adds to the result of a pose graph."""

import contextlib
from collections.abc import Iterator

import numpy as np

from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.noise import implausibility
from manifoldmrf.solvers.state import SolverState


@contextlib.contextmanager
def record_details(graph: PoseGraph, run: SolverState) -> Iterator[None]:
    """Describe the best point in `run.details` when the context exits, also after Ctrl-C."""
    try:
        yield
    finally:
        if run.x is not None:
            finding = implausibility(graph, run.x)
            run.details |= {
                "ids": graph.ids,
                "landmarks": graph.locate_landmarks(run.x),
                "components": count_frames(graph),
                "plausible": finding is None,
                "implausibility": finding,
            }


def count_frames(graph: PoseGraph) -> int:
    """Count the connected components that have a pose. All those with priors share the world frame, and count once."""
    labels = graph.components.copy()
    if len(world := labels[graph.variable_count :]):
        labels[np.isin(labels, world)] = world[0]
    return int(np.count_nonzero(np.bincount(labels[: graph.size])))
