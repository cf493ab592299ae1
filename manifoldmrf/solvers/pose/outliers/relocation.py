"""Moves for landmarks, rotations and other parts of a graph that no trusted edge locates."""

import numpy as np

from manifoldmrf.manifolds import rigid
from manifoldmrf.solvers.pose.outliers.growth import grow_selection
from manifoldmrf.solvers.pose.outliers.selection import Selection, Selector
from manifoldmrf.solvers.pose.outliers.thresholds import Thresholds

_MAX_ROUNDS = 4
_MAX_COMPARISONS = 16


def relocate_nodes(selector: Selector, selection: Selection, thresholds: Thresholds) -> Selection:
    """Move each node on whose value more rejected edges agree than it has accepted edges."""
    graph = selector.graph
    is_free = np.ones(graph.node_count, bool)
    is_free[graph.edges[~selector.is_candidate]] = is_free[graph.constant_nodes] = False
    for _ in range(_MAX_ROUNDS):
        edges, nodes, votes = _count_votes(selector, selection, thresholds, is_free)
        degrees = np.bincount(graph.edges[selection.accepted].ravel(), minlength=graph.node_count)
        order = np.argsort(-votes, kind="stable")
        winners = order[np.unique(nodes[order], return_index=True)[1]]
        winners = winners[votes[winners] > degrees[nodes[winners]]]
        if selector.run.is_aborted or not len(winners):
            break
        is_removed = selection.accepted & np.isin(graph.edges, nodes[winners]).any(axis=1)
        accepted = selection.accepted & ~is_removed
        accepted[edges[winners]] = True
        trial = selector.fit_selection(
            selector.connect_components(accepted, is_removed), selection, thresholds.edges
        )
        trial = grow_selection(selector, trial, thresholds)
        if trial.accepted.sum() <= selection.accepted.sum():
            break
        selection = trial
    return selection


def _count_votes(
    selector: Selector, selection: Selection, thresholds: Thresholds, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each rejected edge's free ends, and how many rejected edges predict the same value for that node."""
    graph = selector.graph
    is_end = ~selection.accepted[:, None] & is_free[graph.edges]
    # Without a rotation, an edge predicts only its head.
    is_end[graph.kappa == 0, 0] = False
    edges, sides = np.nonzero(is_end)
    order = np.argsort(graph.edges[edges, sides], kind="stable")
    edges, sides = edges[order], sides[order]
    nodes, measured = graph.edges[edges, sides], graph.measurements[edges]
    measured[sides == 0] = rigid.invert_poses(measured[sides == 0])
    predictions = selection.model.fit.motions[graph.edges[edges, 1 - sides]] @ measured
    weights = np.column_stack(
        [graph.kappa] * graph.dim + [0 * graph.kappa if graph.tau is None else graph.tau]
    )[edges]
    votes = np.ones(len(edges), np.int64)
    for offset in range(1, _MAX_COMPARISONS + 1):
        first = np.flatnonzero(nodes[:-offset] == nodes[offset:])
        squares = np.square(predictions[first] - predictions[first + offset]).sum(axis=1)
        # The difference has the variances of both edges.
        first = first[(squares * weights[first]).sum(axis=1) < 2 * thresholds.edges[edges[first]]]
        votes[first] += 1
        votes[first + offset] += 1
    return edges, nodes, votes


def replace_bridges(selector: Selector, selection: Selection, thresholds: Thresholds) -> Selection:
    """Try other edges instead of all the bridges at once. A true one gains the support of the rest of its cut."""
    is_tried = selection.accepted.copy()
    for _ in range(_MAX_ROUNDS):
        accepted = selector.connect_components(selection.accepted & ~selection.is_bridge, selection.is_bridge)
        if selector.run.is_aborted or is_tried[accepted].all():
            break
        is_tried |= accepted
        trial = grow_selection(
            selector, selector.fit_selection(accepted, selection, thresholds.edges), thresholds
        )
        if trial.accepted.sum() >= selection.accepted.sum():
            selection = trial
    return selection
