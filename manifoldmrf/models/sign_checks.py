"""Detection of vectors whose signs are arbitrary, which must not be solved on the sphere."""

import math
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds import sphere
from manifoldmrf.models import graph

_SAMPLE_NODES = 2**15
_MAX_WINDOWS = 8
_MIN_OBTUSE_FRACTION, _MIN_ISOLATED_FRACTION = 0.15, 0.01
"""Of the pairs, and of the nodes. Walls between opposite domains stay below both."""
_MIN_OPPOSITE_COUNT = 6


def has_random_signs(values: Any, edges: Any = None, mask: Any = None) -> bool:
    """Test whether neighbouring vectors are opposite far more often than noise or boundaries explain.

    Args:
        values: Vectors (*grid, d), as any array that is indexed by box. NaN and zero vectors have no data.
        edges: Node indices (E, 2) for a graph. None is the grid, of which a sample is read.
        mask: True at the nodes to include, or None.

    Returns:
        Whether many pairs are nearly opposite, and few are at the obtuse angles in between.
    """
    shape = tuple(values.shape[:-1])
    if not shape or not math.prod(shape):
        return False
    if edges is not None and len(shape) == 1:
        pairs = graph.validate_edges(edges, shape[0])
        pairs = pairs[:: len(pairs) // (_MAX_WINDOWS * _SAMPLE_NODES) + 1]
        parts = [_compute_cosines(_read_vectors(values, mask, boxes.get_full_box(shape)), pairs)]
    else:
        windows = boxes.partition_grid(shape, boxes.compute_tile_shape(shape, _SAMPLE_NODES))
        indices = np.unique(((np.arange(_MAX_WINDOWS) + 0.5) / _MAX_WINDOWS * len(windows)).astype(int))
        if mask is None and all(_has_few_obtuse_pairs(values[windows[index]]) for index in indices):
            return False
        parts = [
            _compute_cosines(_read_vectors(values, mask, box), graph.build_grid_edges(boxes.get_shape(box)))
            for box in (windows[index] for index in indices)
        ]
    cosines, is_isolated = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    has_many_flips = np.count_nonzero(cosines < 0) > _MIN_OBTUSE_FRACTION * len(cosines) or np.count_nonzero(
        is_isolated
    ) > _MIN_ISOLATED_FRACTION * len(is_isolated)
    return bool(has_many_flips) and _has_opposite_mode(cosines, values.shape[-1])


def check_signs(name: str, values: Any, edges: Any, mask: Any) -> None:
    """Raise an InputError if `has_random_signs`."""
    if has_random_signs(values, edges, mask):
        alternative = ", or manifold='rotation' for quaternions" if values.shape[-1] == 4 else ""
        raise InputError(
            f"the vectors in {name} flip sign between neighbours, as eigenvectors do; pass manifold='axis'"
            f"{alternative}, or signed=True if opposite vectors really differ"
        )


def _has_few_obtuse_pairs(window: np.ndarray) -> bool:
    """A quick test that passes only far below both minimum fractions. `window` is (*grid, d)."""
    vectors, obtuse_count, pair_count = np.ma.filled(window.astype(np.float64), np.nan), 0, 0
    for axis in range(vectors.ndim - 1):
        moved = np.moveaxis(vectors, axis, 0)
        with np.errstate(all="ignore"):
            products = np.einsum("...i,...i->...", moved[1:], moved[:-1])
        obtuse_count += int(np.count_nonzero(products < 0))
        pair_count += int(np.count_nonzero(products > 0))
    return obtuse_count < 0.1 * _MIN_ISOLATED_FRACTION * pair_count


def _read_vectors(values: Any, mask: Any, box: boxes.Box) -> np.ndarray:
    """Unit vectors (n, d), which are 0 without data."""
    part = np.ma.filled(values[box].astype(np.float64), np.nan).reshape(-1, values.shape[-1])
    has_data = np.isfinite(sphere.dot(part, part)) & (mask is None or np.asarray(mask[box]).ravel())
    return sphere.normalize(np.where(has_data[:, None], part, 0))


def _compute_cosines(vectors: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosines of the pairs with data, and for each node in several pairs whether all of them are obtuse."""
    pairs = pairs[vectors.any(axis=1)[pairs].all(axis=1)]
    cosines = sphere.dot(vectors.take(pairs[:, 0], 0), vectors.take(pairs[:, 1], 0))
    degrees = np.bincount(pairs.ravel(), minlength=len(vectors))
    obtuse_counts = np.bincount(pairs[cosines < 0].ravel(), minlength=len(vectors))
    return cosines, (obtuse_counts == degrees)[degrees > 1]


def _has_opposite_mode(cosines: np.ndarray, components: int) -> bool:
    """With signs that have a meaning, the density of obtuse pairs falls or stays level towards opposite vectors."""
    from scipy.special import betainc

    # Each pair's quantile among the angles between independent, uniformly distributed lines.
    quantiles = betainc((components - 1) / 2, 0.5, np.clip(1 - cosines[cosines < 0] ** 2, 0, 1))
    opposite_count = np.count_nonzero(quantiles < 0.2)
    expected = (len(quantiles) - opposite_count) / 4
    return bool(opposite_count >= max(2 * expected + 5 * math.sqrt(expected), _MIN_OPPOSITE_COUNT))
