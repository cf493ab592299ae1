"""The growth of a consistent set of edges, most certain edges first.

Gross outliers rarely enter a fit, so they neither deform the poses nor fill the sparse factor.
"""

import math

import numpy as np

from manifoldmrf.solvers.pose.outliers.selection import Selection, Selector
from manifoldmrf.solvers.pose.outliers.thresholds import Thresholds

NARROW_LOG_VOLUME = 2.2
"""Per degree of freedom, the log volume of a prediction whose standard deviation is three times the edge's."""
_MAX_ROUNDS = 80
_MAX_REMOVALS = 2
# A removed edge returns only by this margin, which exceeds the sampling error of its influence.
_HYSTERESIS = 1.4
_GROSS_EXCESS = 10
_MIN_SPARED_SIZE = 30
# Limits on a batch: its fraction of the groups, its first size, and its range of costs per degree of freedom.
_MIN_FRACTION, _FIRST_BATCH_SIZE, _MAX_COST_SPREAD = 0.05, 12, 5
# The largest factor by which sampling inflates an influence, and the number of influences to recompute per round.
_MAX_SAMPLING_FACTOR, _MAX_EXACT_COUNT = 5.0, 6


def grow_selection(
    selector: Selector,
    selection: Selection,
    thresholds: Thresholds,
    margin: float = 1.0,
    is_excluded: np.ndarray | None = None,
) -> Selection:
    """Add the edges below their thresholds and remove those above `margin` times them, until none is left."""
    removal_counts, consistent, fraction = np.zeros(len(selection.accepted), np.int64), selection, 0.5
    if is_excluded is not None:
        removal_counts[is_excluded] = _MAX_REMOVALS
    for _ in range(_MAX_ROUNDS):
        if selector.run.is_aborted:
            break
        if margin == 1:
            _correct_borderline_influences(selector, selection, thresholds)
        excess, start = compute_excess(selector, selection, thresholds, margin), selection
        if excess.max() <= 0:
            consistent = selection
            accepted = selection.accepted | _find_additions(
                selector, selection, thresholds, removal_counts, fraction
            )
        else:
            excess = _spare_majority(selector, excess)
            is_new = selection.accepted & ~consistent.accepted & (removal_counts == 0)
            conflicts = is_new & (excess > 0)
            has_many_conflicts = selector.count_groups(conflicts) > 1 + selector.count_groups(is_new) / 5
            if has_many_conflicts and fraction > _MIN_FRACTION:
                # The batch has too many false edges to identify them, so it is retried with fewer edges.
                fraction /= 3
                batch = _find_additions(selector, consistent, thresholds, removal_counts, fraction)
                if batch.sum() < is_new.sum():
                    selection = consistent
                    continue
            if not conflicts.any():
                # A false edge also raises the influences of its neighbors, so only the largest are removed.
                conflicts = excess > max((excess.max() - 1) / 2, 0)
            removal_counts += conflicts
            accepted = selector.connect_components(selection.accepted & ~conflicts, removal_counts > 0)
            if excess.max() > _GROSS_EXCESS:
                # The conflict can have changed a loop's winding number, which descent does not restore.
                start = consistent
        if np.array_equal(accepted, selection.accepted):
            break
        selection = selector.fit_selection(accepted, start, thresholds.edges)
    return selection


def compute_excess(
    selector: Selector, selection: Selection, thresholds: Thresholds, margin: float
) -> np.ndarray:
    """Return by how many edge thresholds each accepted candidate, or its group, exceeds `margin` times its own."""
    excess = np.maximum(
        selection.influences - margin * thresholds.edges,
        selection.group_influences - margin * thresholds.groups,
    )
    return np.where(selection.accepted & selector.is_candidate, excess / thresholds.edges, 0)


def _spare_majority(selector: Selector, excess: np.ndarray) -> np.ndarray:
    """Clear the excess of each group that far outnumbers the other conflicting edges, unless none would remain."""
    other_counts = np.count_nonzero(excess > 0) - selector.count_in_groups(excess > 0)
    remaining = np.where(selector.group_sizes > 2 * other_counts + _MIN_SPARED_SIZE, 0, excess)
    return remaining if remaining.max() > 0 else excess


def _correct_borderline_influences(selector: Selector, selection: Selection, thresholds: Thresholds) -> None:
    """Replace, in place, the estimates that may exceed their thresholds only by sampling error."""
    labels = selector.labels
    is_grouped = selection.accepted & (selector.count_in_groups(selection.accepted) > 1)
    ratios = np.where(is_grouped, selection.group_influences / thresholds.groups, 0)
    for label in np.unique(labels[(ratios > 1) & (ratios < _MAX_SAMPLING_FACTOR)])[:_MAX_EXACT_COUNT]:
        members = np.flatnonzero(selection.accepted & (labels == label))
        selection.group_influences[members] = selection.model.compute_exact_influence(members)
    # The sampling error is that of the prediction's variance, so it is small where the edge's own noise dominates.
    ratios = selection.influences / thresholds.edges
    max_ratios = _MAX_SAMPLING_FACTOR ** -np.expm1(-selection.log_volumes / selector.ranks.clip(1))
    indices = np.flatnonzero((ratios > 1) & (ratios < max_ratios))
    for index in indices[np.argsort(ratios[indices])[:_MAX_EXACT_COUNT]]:
        selection.influences[index] = selection.model.compute_exact_influence(np.array([index]))
        if not is_grouped[index]:
            selection.group_influences[index] = selection.influences[index]


def _find_additions(
    selector: Selector,
    selection: Selection,
    thresholds: Thresholds,
    removal_counts: np.ndarray,
    fraction: float,
) -> np.ndarray:
    """Return the consistent edges that are predicted precisely, and the most probable `fraction` of the others."""
    labels, is_retried = selector.labels, removal_counts > 0
    is_new_group = (selector.count_in_groups(selection.accepted) == 0) & (selector.group_sizes > 1)
    limits = np.where(is_new_group, thresholds.groups, thresholds.edges)
    limits = np.where(is_retried, thresholds.edges / _HYSTERESIS, limits)
    passes = ~selection.accepted & (removal_counts < _MAX_REMOVALS) & (selection.influences < limits)
    is_certain = passes & ~is_retried & (selection.log_volumes < NARROW_LOG_VOLUME * selector.ranks)
    is_supported = ~is_new_group | (selector.count_in_groups(passes) >= selector.group_sizes / 2)
    is_certain &= is_supported | (selection.influences < thresholds.edges / 3)
    passes &= is_supported | is_certain
    pool = passes & ~is_certain
    # A few uncertain edges cannot outweigh the accepted ones.
    tested_count = selector.count_groups(selection.accepted & selector.is_candidate & ~selection.is_bridge)
    if not (pool & is_retried).any() and selector.count_groups(pool) <= fraction * tested_count:
        return passes
    # For each label, twice the negative log likelihood of its most probable edge, less a bonus for its size.
    edge_costs = selection.influences / thresholds.scales + selection.log_volumes
    edge_costs -= selector.ranks * np.log(selector.group_sizes.clip(1))
    costs = np.full(len(labels), np.inf)
    np.minimum.at(costs, labels[pool], edge_costs[pool])
    ranking = np.argsort(costs, kind="stable")[: math.ceil(fraction * selector.count_groups(pool))]
    # The first batches are small, since wide predictions let many false edges pass.
    is_chosen = np.isin(labels, ranking[: max(_FIRST_BATCH_SIZE, 3 * tested_count)])
    is_chosen &= costs[labels] <= costs.min() + _MAX_COST_SPREAD * selector.ranks
    return is_certain | (pool & is_chosen)
