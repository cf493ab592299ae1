"""Estimate the noise on an arbitrary graph, from the middle of its Laplacian's spectrum.

Adjacent faces of a mesh share two vertices and much of their noise, so the differences along edges underestimate
it. They also include the signal's slope. A band-pass filter has neither bias.
"""

import numpy as np
from scipy import sparse

from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.noise import Noise, estimate_edge_noise, to_deviation

_MIN_NODES = 50
_REFERENCE_NODES = 20_000
"""White noise calibrates the filters. On a smaller graph it is drawn several times."""
_QUANTILE = 0.3
_CREASE_RATIO = 12.0
"""A squared difference over its mean."""
_MAX_MARGIN = 1.5
"""A factor on the variance of noise whose spectrum is uneven, since a peak above the estimate would be kept."""
_LOWER_RATIOS = (1.6, 2.3)
_MAX_MIDDLE_RATIO = 6.0
"""The middle band's power over the upper band's, for the noise of a triangle mesh with a margin."""


def build_averaging_matrix(model: TVModel, is_used: np.ndarray | bool = True) -> sparse.csr_array:
    """The mean over each node's neighbours, weighted by confidence. On the circle it is complex, with the offsets."""
    (tails, heads), count = model.edges.T, len(model.data)
    rows, columns = np.concatenate([heads, tails]), np.concatenate([tails, heads])
    weights = np.tile(model.weights * is_used, 2) * model.confidence[columns]
    totals = np.bincount(rows, weights, count)
    values = (weights / np.maximum(totals[rows], 1e-300)).astype(np.float32)
    if model.offsets is not None:
        values = values * np.exp(1j * np.concatenate([model.offsets, -model.offsets]))
    isolated = sparse.diags_array((totals == 0).astype(np.float32))
    return sparse.csr_array((values, (rows, columns)), (count, count)) + isolated


def estimate_graph_noise(model: TVModel) -> Noise:
    """The white noise that has the data's power in the middle band."""
    tails, heads = model.get_edge_ends(model.data)
    confidences = model.confidence[model.edges]
    by_edges = estimate_edge_noise(tails, heads, confidences)
    # The filters would spread a crease over several rings of nodes, so they do not cross it.
    min_confidence, dimension = confidences.min(axis=1), model.layout.dimension
    mean_square = 2 * dimension * by_edges.deviation**2 * by_edges.confidence
    is_used = (min_confidence > 0) & (
        min_confidence * sphere.dot(tails - heads, tails - heads) <= _CREASE_RATIO * mean_square
    )
    is_measured = np.zeros(len(model.data), bool)
    is_measured[model.edges[is_used]] = True
    if np.count_nonzero(is_measured) < _MIN_NODES:
        return by_edges
    averaging = build_averaging_matrix(model, is_used)
    relative_confidence = np.maximum(model.confidence / by_edges.confidence, 1 / 9)
    draw_count = _REFERENCE_NODES // len(model.data) + 1
    white = np.random.default_rng(0).standard_normal((len(model.data), draw_count * dimension), np.float32)
    white /= np.sqrt(dimension * relative_confidence)[:, None]
    data = (
        model.data.astype(np.float32)
        if model.offsets is None
        else np.exp(1j * circle.to_angles(model.data))[:, None]
    )

    def measure_bands(values: np.ndarray, operator: sparse.csr_array, width: int) -> np.ndarray:
        """The power in the bands H^4 L, H^3 L^3 and H^2 L^10, for the filters H = (1 - A) / 2 and L = 1 - H."""

        def apply_filters(part: np.ndarray, high_count: int, low_count: int) -> np.ndarray:
            for sign in [-1] * high_count + [1] * low_count:
                part = (part + sign * (operator @ part)) / 2
            return part

        common = apply_filters(values, 2, 1)
        bands = (apply_filters(common, *counts)[is_measured] for counts in ((2, 0), (1, 2), (0, 9)))
        powers = [np.sum(np.abs(band.reshape(-1, width)) ** 2, axis=1) for band in bands]
        return np.quantile(powers, _QUANTILE, axis=1)

    expected = measure_bands(white, abs(averaging), dimension)
    if expected.min() < 1e-12:  # The filters annihilate components of two nodes.
        return by_edges
    upper, middle, lower = measure_bands(data, averaging, data.shape[1]) / expected
    margin = np.clip(np.sqrt(middle / max(upper, 1e-30)), 1, _MAX_MARGIN)
    # Where the lower band is stronger, the signal has already raised the middle one.
    margin = np.interp(lower / max(middle, 1e-30), _LOWER_RATIOS, (margin, 1))
    variance = float(margin * min(middle, _MAX_MIDDLE_RATIO * upper))
    return Noise(to_deviation(variance, model.layout.components), by_edges.confidence, ())
