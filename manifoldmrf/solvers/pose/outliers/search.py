"""The search for a consistent set of edges: initialization, growth, and calibration of the thresholds."""

import numpy as np

from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.outliers.exchange import admit_groups, exchange_groups
from manifoldmrf.solvers.pose.outliers.growth import compute_excess, grow_selection
from manifoldmrf.solvers.pose.outliers.noise_level import MIN_SAMPLE_COUNT
from manifoldmrf.solvers.pose.outliers.relocation import relocate_nodes, replace_bridges
from manifoldmrf.solvers.pose.outliers.selection import Selection, Selector
from manifoldmrf.solvers.pose.outliers.thresholds import Calibrator, Thresholds
from manifoldmrf.solvers.state import SolverState

_MAX_CALIBRATIONS = 6
_MAX_ORIENTATION_ROUNDS = 20
# Standard deviations in radians: of a rotation that no edge determines, and of one that tests an edge reliably.
_UNDETERMINED_DEVIATION, _RELIABLE_DEVIATION = 30, 0.5
# Until the tail of the noise is known, removing edges slightly above their thresholds would only cost rounds.
_INITIAL_MARGIN = 1.5


def find_outliers(
    graph: PoseGraph, is_trusted: np.ndarray, fixed_threshold: float | None, run: SolverState
) -> np.ndarray:
    """Return the mask of the rejected edges. It is unfinished if `run` is aborted."""
    selector = Selector(graph, is_trusted, fixed_threshold is not None, run)
    if not (
        selector.is_candidate.any() and selector.cycle_count and len(graph.anchors[0]) < graph.node_count
    ):
        return np.zeros(len(is_trusted), bool)
    start = _initialize_selection(selector)
    has_stated_noise = graph.information is not None
    for uses_stated_noise in (
        [True, False] if has_stated_noise and fixed_threshold is None else [has_stated_noise]
    ):
        calibrator = Calibrator(selector, fixed_threshold, uses_stated_noise)
        thresholds = calibrator.compute_initial_thresholds(start)
        selection = _try_all_edges(selector, start, thresholds) or grow_selection(
            selector, start, thresholds, _INITIAL_MARGIN
        )
        # If almost none of many edges fits the stated noise, the stated noise is wrong.
        tested_count = np.count_nonzero(selection.accepted & selector.is_candidate & ~selection.is_bridge)
        if tested_count >= MIN_SAMPLE_COUNT or np.count_nonzero(~selection.accepted) < 4 * MIN_SAMPLE_COUNT:
            break
    selection = admit_groups(selector, selection, thresholds)
    is_tried = np.zeros(len(is_trusted), bool)
    visited: set[bytes] = set()
    for index in range(_MAX_CALIBRATIONS):
        visited.add(selection.accepted.tobytes())
        thresholds = calibrator.update_thresholds(selection, thresholds)
        selection = grow_selection(selector, selection, thresholds)
        if not index:
            selection = replace_bridges(selector, relocate_nodes(selector, selection, thresholds), thresholds)
        selection = exchange_groups(selector, selection, thresholds, is_tried)
        if selection.accepted.tobytes() in visited:
            break
    return ~selection.accepted


def _initialize_selection(selector: Selector) -> Selection:
    """Fit the trusted edges, and the largest groups that are needed to determine all the poses."""
    nothing = np.zeros(len(selector.labels), bool)
    selection = selector.fit_selection(selector.connect_components(~selector.is_candidate, nothing))
    # One measured position connects a component and leaves its rotation free, so that no test is meaningful yet.
    for _ in range(_MAX_ORIENTATION_ROUNDS):
        is_free = selection.model.estimate_rotation_deviations() > _UNDETERMINED_DEVIATION
        is_useful = (
            is_free[selector.graph.edges].any(axis=1) & ~selection.accepted & ~selector.problem.has_rotation
        )
        if selector.run.is_aborted or not is_useful.any():
            break
        label = selector.labels[np.argmax(is_useful * selector.group_sizes)]
        selection = selector.fit_selection(selection.accepted | (selector.labels == label))
    return selection


def _try_all_edges(selector: Selector, start: Selection, thresholds: Thresholds) -> Selection | None:
    """Accept the edges in one round if `start` predicts nearly all of them well. Returns None on a conflict."""
    scales, is_candidate = thresholds.scales, selector.is_candidate
    deviation = start.model.estimate_rotation_deviations().max() * np.sqrt(scales[is_candidate].max())
    is_typical = start.influences < 12 * selector.ranks * scales
    accepted = start.accepted | (start.influences < 2 * thresholds.groups)
    if (
        deviation > _RELIABLE_DEVIATION
        or is_typical[is_candidate].mean() < 0.9
        or np.array_equal(accepted, start.accepted)
    ):
        return None
    selection = selector.fit_selection(accepted, start, thresholds.edges)
    return (
        None if compute_excess(selector, selection, thresholds, 2 * _INITIAL_MARGIN).max() > 0 else selection
    )
