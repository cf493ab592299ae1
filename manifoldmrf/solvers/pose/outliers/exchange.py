"""Moves that replace accepted edges. Growth alone keeps a false edge that was accepted before the true ones."""

import numpy as np

from manifoldmrf.solvers.pose.outliers.growth import NARROW_LOG_VOLUME, compute_excess, grow_selection
from manifoldmrf.solvers.pose.outliers.selection import Selection, Selector
from manifoldmrf.solvers.pose.outliers.thresholds import Thresholds

# Limits for `admit_groups`: on an influence relative to its threshold, on the groups, and on the factorization's cost.
_MAX_DRIFT_FACTOR, _MIN_ADMITTED_GROUPS, _MAX_ADDED_OPERATIONS = 300, 10, 2e8
# Limits for `exchange_groups`: on the trials of a search, on the groups screened for each, and on their sizes.
_MAX_EXCHANGES, _MAX_SUSPECTS, _MAX_SUSPECT_SIZE = 8, 16, 50


def admit_groups(selector: Selector, selection: Selection, thresholds: Thresholds) -> Selection:
    """Accept many rejected groups at once if they confirm each other.

    Biased odometry drifts further than its stated noise, so that each long loop fails alone, but none among the rest.
    """
    is_new = ~selection.accepted & (selector.group_sizes > 1)
    is_new &= selection.influences < _MAX_DRIFT_FACTOR * thresholds.groups
    is_new &= selection.log_volumes > NARROW_LOG_VOLUME * selector.ranks
    count = selector.count_groups(is_new)
    is_tested = selection.accepted & selector.is_candidate & ~selection.is_bridge_group
    if count < _MIN_ADMITTED_GROUPS or is_new.sum() < is_tested.sum():
        return selection
    # False groups join distant poses, and would fill the factor.
    current, extended = (
        selector.problem.count_operations(mask) for mask in (selection.accepted, selection.accepted | is_new)
    )
    if extended > 3 * current + _MAX_ADDED_OPERATIONS:
        return selection
    thresholds, margin = thresholds._replace(edges=thresholds.groups / selector.group_weights), 2.5
    trial = selector.fit_selection(selection.accepted | is_new, selection, thresholds.edges)
    if selector.count_groups(compute_excess(selector, trial, thresholds, margin) > 0) > count / 4:
        return selection
    trial = grow_selection(selector, trial, thresholds, margin)
    return trial if trial.accepted.sum() > selection.accepted.sum() + 0.75 * is_new.sum() else selection


def exchange_groups(
    selector: Selector, selection: Selection, thresholds: Thresholds, is_tried: np.ndarray
) -> Selection:
    """Remove accepted groups that exclude a better set of edges. Marks the edges of each trial in `is_tried`."""
    while selector.count_groups(is_tried) < _MAX_EXCHANGES and not selector.run.is_aborted:
        if (members := _find_blocking_group(selector, selection, thresholds, is_tried)) is None:
            break
        is_tried |= members
        removed = members | _find_fragments(selector, members)
        accepted = selector.connect_components(selection.accepted & ~removed, members)
        trial = selector.fit_selection(accepted, selection, thresholds.edges)
        trial = grow_selection(selector, trial, thresholds, is_excluded=members)
        selection = min(selection, trial, key=lambda option: _compute_cost(selector, option, thresholds))
    return selection


def _find_fragments(selector: Selector, members: np.ndarray) -> np.ndarray:
    """Return the smaller groups' edges next to a group, which noise may have split from it."""
    ends = np.sort(selector.graph.edges, axis=1)
    is_adjacent = (ends >= ends[members].min(axis=0) - 3) & (ends <= ends[members].max(axis=0) + 3)
    return is_adjacent.all(axis=1) & selector.is_candidate & (selector.group_sizes < members.sum())


def _find_blocking_group(
    selector: Selector, selection: Selection, thresholds: Thresholds, is_tried: np.ndarray
) -> np.ndarray | None:
    """Return the mask of the group whose removal is predicted to lower the cost most, or None."""
    labels = selector.labels
    is_weak = selection.accepted & selector.is_candidate & ~selection.is_bridge & ~is_tried
    is_weak &= selection.group_log_volumes > NARROW_LOG_VOLUME * selector.ranks
    is_weak &= selector.group_sizes <= _MAX_SUSPECT_SIZE
    # `relocate_nodes` handles a landmark that has only one group.
    is_weak &= ~(selection.is_bridge_group & selector.graph.is_observation)
    rejected = np.flatnonzero(~selection.accepted & (selection.influences > 1.5 * thresholds.edges))
    if not (is_weak.any() and len(rejected)):
        return None
    suspects = np.flatnonzero(is_weak)[np.unique(labels[is_weak], return_index=True)[1]]
    scores = selection.group_log_volumes + selection.group_influences / thresholds.scales
    suspects = suspects[np.argsort(-scores[suspects])[:_MAX_SUSPECTS]]
    # The linear prediction is inaccurate for a deformed map, so the gains are optimistic.
    gains = (2 * selection.group_influences - thresholds.groups)[suspects]
    for index, label in enumerate(labels[suspects]):
        members = np.flatnonzero(selection.accepted & (labels == label))
        savings = (
            thresholds.groups[rejected] - selection.model.predict_influences_without(members, rejected) / 2
        )
        gains[index] += np.sum(savings.clip(0) / selector.group_sizes[rejected])
    return labels == labels[suspects[gains.argmax()]] if gains.max() > 0 else None


def _compute_cost(selector: Selector, selection: Selection, thresholds: Thresholds) -> float:
    """Return the energy plus the thresholds of the rejected edges, or of their groups if those are lower."""
    counts = selector.count_in_groups(~selection.accepted).clip(1)
    # The noise within a group remains if the group is false, so rejecting it does not save that energy.
    group_costs = thresholds.groups + (counts - 1) * selector.ranks * thresholds.scales
    return selection.model.energy + float(
        np.minimum(thresholds.edges, group_costs / counts)[~selection.accepted].sum()
    )
