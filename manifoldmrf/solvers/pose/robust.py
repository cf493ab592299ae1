"""Detection of false loop closures, priors and landmark observations. `outliers` has the algorithm."""

import math
import threading
import warnings
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import validate_non_negative, validate_time_limit
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import to_edge_mask
from manifoldmrf.models.result import Status
from manifoldmrf.solvers.state import SolverState

_MAX_GAP_RATIO = 20


def false_closures(
    graph: PoseGraph, *, trusted: Any = None, threshold: float | None = None, time_limit: float | None = None
) -> np.ndarray:
    """Find the loop closures, priors and landmark observations that are inconsistent with the other edges.

    This is a heuristic: no certificate covers the selection.

    Args:
        graph: The pose graph.
        trusted: Edges that are never rejected, as indices or a mask. By default the odometry: the edges
            between successive ids of one robot. A rotation graph has none.
        threshold: Reject an edge that raises the minimum of F by more than this. By default the thresholds
            follow from the information matrices and from the noise observed in the other edges.
        time_limit: Seconds after which, as after Ctrl-C, it warns and returns no edge.

    Returns:
        Increasing edge indices. `graph.without(indices)` is the graph to solve.

    Raises:
        InputError: `trusted`, `threshold` or `time_limit` is invalid.
    """
    rejected, abort_status = search_false_closures(graph, trusted, threshold, time_limit)
    if abort_status is not None:
        warnings.warn(describe_aborted_search(abort_status), stacklevel=2)
    return rejected


def describe_aborted_search(abort_status: Status) -> str:
    cause = "Ctrl-C" if abort_status == Status.INTERRUPTED else "the time limit"
    return f"the search for false closures was aborted by {cause}; no edge is rejected, and false ones may remain"


def search_false_closures(
    graph: PoseGraph, trusted: Any, threshold: float | None, time_limit: float | None
) -> tuple[np.ndarray, Status | None]:
    """Return the result of `false_closures`, and `interrupted` or `time_limit` if the search did not finish.

    Intermediate steps reject true edges that later steps restore, so an unfinished search rejects none.
    """
    is_trusted = (
        find_trusted_edges(graph) if trusted is None else to_edge_mask("trusted", trusted, len(graph.edges))
    )
    if threshold is not None and not 0 < validate_non_negative("threshold", threshold) < math.inf:
        raise InputError(f"threshold must be positive and finite, not {threshold!r}")
    timeout = validate_time_limit(time_limit)
    if is_trusted.all():
        return np.zeros(0, np.int64), None
    from manifoldmrf.solvers.pose.outliers.search import find_outliers

    interrupt = threading.Event()
    run = SolverState(graph, "robust", 0.0, timeout, interrupt=interrupt)
    with run.catch_interrupts():
        is_rejected = find_outliers(graph, is_trusted, threshold, run)
    if run.is_aborted:
        return np.zeros(0, np.int64), Status.INTERRUPTED if interrupt.is_set() else Status.TIME_LIMIT
    return np.flatnonzero(is_rejected), None


def find_trusted_edges(graph: PoseGraph) -> np.ndarray:
    """Return a mask of the odometry, without position measurements and without edges across a jump in the ids.

    Robots or sessions are often numbered from 0, 10000, 20000 and so on, whereas keyframes have regular gaps.
    """
    is_trusted = graph.odometry & (graph.kappa > 0)
    if is_trusted.any():
        gaps = np.diff(graph.ids.astype(np.uint64))[graph.edges[is_trusted].min(axis=1)].astype(float)
        is_trusted[is_trusted] = gaps <= _MAX_GAP_RATIO * np.quantile(gaps, 0.9, method="lower")
    return is_trusted
