"""The noise of axes and rotations, and the distance beyond which an edge is a boundary."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.tv import TVModel

_MIN_THRESHOLD = math.radians(5)
_MAX_CRYSTAL_THRESHOLD = math.radians(30)
_MAX_TRUNCATION = math.radians(35)
_TAIL_PROBABILITIES = 2e-6, 1e-2, 0.8
"""How often Gaussian noise exceeds the threshold, the truncation, and the length from which both are first set."""
_MIN_BOUNDARY_FRACTION = 2e-3


class Boundaries(NamedTuple):
    """Distances in radians."""

    threshold: float
    """Noise rarely makes an edge longer."""
    truncation: float
    """Smoothing rarely leaves an edge longer."""
    edge_costs: tuple[str, ...]
    """The candidates: truncation if there are boundaries, total variation if not, and both if noise hides them."""


def find_boundaries(model: TVModel) -> Boundaries:
    """Classify the lengths of the edges between nodes with data."""
    lengths = model.compute_edge_lengths(model.data)[_select_observed_edges(model)]
    if not len(lengths):
        return Boundaries(_MIN_THRESHOLD, _MIN_THRESHOLD, ("tv",))
    is_crystal = model.symmetry.operators is not None
    dimension = model.layout.dimension
    threshold_ratio, truncation_ratio, start_ratio = np.sqrt(
        special.chdtri(dimension, _TAIL_PROBABILITIES) / special.chdtri(dimension, 0.5)
    ).tolist()
    # In a coarse map most edges are boundaries, so the median is that of the edges below the last threshold.
    median = float(np.quantile(lengths, 1 - _TAIL_PROBABILITIES[-1])) / start_ratio
    for _ in range(3):
        threshold = max(threshold_ratio * median, _MIN_THRESHOLD)
        threshold = min(threshold, _MAX_CRYSTAL_THRESHOLD) if is_crystal else threshold
        median = float(np.median(lengths[lengths <= max(threshold, lengths.min())]))
    truncation = min(max(truncation_ratio * median, _MIN_THRESHOLD), threshold, _MAX_TRUNCATION)
    edge_costs: tuple[str, ...] = ("tv",)
    if truncation == _MAX_TRUNCATION:
        edge_costs = ("tv", "truncated")
    elif np.mean(lengths > threshold) > (0 if is_crystal else _MIN_BOUNDARY_FRACTION):
        edge_costs = ("truncated",)
    return Boundaries(threshold, float(f"{truncation:.3g}"), edge_costs)


def estimate_deviation(model: TVModel, threshold: float) -> float:
    """The noise's deviation per component in radians, at confidence 1.

    It compares each node with the mean of its neighbours within `threshold`, which cancels a constant gradient.
    """
    node_count, symmetry, dimension = len(model.data), model.symmetry, model.layout.dimension
    edges = model.edges[_select_observed_edges(model)]
    nodes, neighbours = edges.ravel(), edges[:, ::-1].ravel()
    centres = model.data.take(nodes, 0)
    aligned = symmetry.align(centres, model.data.take(neighbours, 0), select_phases(model.phases, nodes))
    steps = model.layout.manifold.log(centres, aligned)
    is_near = sphere.norm(steps) <= threshold
    nodes, neighbours, steps = nodes[is_near], neighbours[is_near], steps[is_near]
    if not len(nodes):
        return 0.0
    counts = np.bincount(nodes, minlength=node_count)
    squares = np.square([np.bincount(nodes, step, node_count) for step in steps.T]).sum(axis=0)
    variances = np.bincount(nodes, 1 / model.confidence[neighbours], node_count)
    is_interior = counts >= np.median(counts[counts > 0])
    variances = variances[is_interior] + counts[is_interior] ** 2 / model.confidence[is_interior]
    return math.sqrt(np.median(squares[is_interior] / variances) / special.chdtri(dimension, 0.5))


def _select_observed_edges(model: TVModel) -> np.ndarray:
    has_data = model.confidence > 0
    return has_data[model.edges[:, 0]] & has_data[model.edges[:, 1]]
