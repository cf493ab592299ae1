"""Replace misindexed and missing values by estimates from their neighbours.

A truncated edge cost keeps a misindexed point, and a node without confidence weakens the bound. So both become
data of a low confidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.neighbour_fill import fill_from_neighbours
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.orientation.interpolation import interpolate_harmonically
from manifoldmrf.parameter_selection.orientation.sampling import build_adjacency

_RELATIVE_CONFIDENCE = 0.25
_MAX_CLUSTER_SIZE = 2
_MAX_MISINDEXED_FRACTION = 0.35
"""With more isolated points than this, the grains are as small as the pixels."""
_MAX_DEGREE = 32


class Replacements(NamedTuple):
    """The data (N, d) and the confidence (N,) after the replacement, and masks of the nodes that it changed."""

    data: np.ndarray
    confidence: np.ndarray
    is_replaced: np.ndarray
    is_misindexed: np.ndarray


def estimate_replacements(model: TVModel, threshold: float) -> Replacements:
    """Replace the nodes without confidence and, among rotations, those over `threshold` from their neighbours."""
    is_observed, data = model.confidence > 0, model.data
    is_misindexed = np.zeros(len(data), bool)
    if model.layout.manifold.has_point_groups:
        is_isolated = _find_isolated_nodes(model, threshold, is_observed)
        # Without grains, fast motion isolates samples too. A glitch differs in that its neighbours agree.
        rings, min_support = (1, 2) if model.symmetry.operators is None else (2, 1)
        estimates, support = fill_from_neighbours(model, data, is_observed & ~is_isolated, threshold, rings)
        is_misindexed = is_isolated & (support >= min_support)
        data = np.where(is_misindexed[:, None], estimates, data)
    data, support = fill_from_neighbours(model, data, is_observed, threshold)
    if (is_filled := support > 0).any():
        is_series = model.symmetry.operators is None and len(model.edges) < len(data)
        data = interpolate_harmonically(model, data, is_filled, np.inf if is_series else threshold)
    is_replaced = is_misindexed | is_filled
    typical = np.median(model.confidence[is_observed]) if is_observed.any() else 0.0
    confidence = np.where(is_replaced, _RELATIVE_CONFIDENCE * typical, model.confidence)
    return Replacements(data, confidence, is_replaced, is_misindexed)


def _find_isolated_nodes(model: TVModel, threshold: float, is_observed: np.ndarray) -> np.ndarray:
    node_count, edges = len(model.data), model.edges

    def find_small_clusters(links: np.ndarray) -> np.ndarray:
        labels = csgraph.connected_components(build_adjacency(links, node_count), directed=False)[1]
        return (np.bincount(labels)[labels] <= _MAX_CLUSTER_SIZE) & is_observed

    def select_links(pairs: np.ndarray) -> np.ndarray:
        first, second = pairs.T
        distances = model.symmetry.compute_distance(
            model.data.take(first, 0), model.data.take(second, 0), select_phases(model.phases, first)
        )
        return pairs[(distances <= threshold) & is_observed[first] & is_observed[second]]

    links = select_links(edges)
    candidates = np.flatnonzero(find_small_clusters(links))
    # A thin lamella is connected only diagonally: through nodes that share two neighbours.
    is_regular = np.bincount(edges.ravel(), minlength=node_count) <= _MAX_DEGREE
    adjacency = build_adjacency(edges[is_regular[edges[:, 0]] & is_regular[edges[:, 1]]], node_count)
    paths = (adjacency[candidates] @ adjacency).tocoo()
    diagonals = np.column_stack([candidates[paths.row], paths.col])[paths.data >= 2]
    is_isolated = find_small_clusters(np.vstack([links, select_links(diagonals)]))
    return is_isolated & (is_isolated.sum() <= _MAX_MISINDEXED_FRACTION * is_observed.sum())
