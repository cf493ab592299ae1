"""Restore the creases that a linear filter has blurred."""

import itertools

import numpy as np
from scipy import ndimage

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.parameter_selection import patches

_RADII = {1: 6, 2: 2, 3: 1}
"""Of the bilateral filter, by the number of axes."""
_SURROUNDING_WIDTH, _MIN_CONCENTRATION = 3.0, 2.7
"""At a crease the squared slope is this multiple of its Gaussian mean."""
_MIN_SLOPE, _RANGE_WIDTH = 0.5, 1.8
"""In deviations of the noise."""
_DATA_FRACTION = 0.3


def sharpen_creases(
    pilot: np.ndarray, data: np.ndarray, confidence: np.ndarray, deviation: float
) -> np.ndarray:
    """Near narrow ridges of its slope, replace `pilot` by the mean of the nearby `data` on the same side.

    Args:
        pilot: (components, *shape), a smoothed version of `data`.
        data: (components, *shape).
        confidence: 0 at nodes without data.
        deviation: Of the noise in `data`.
    """
    axes = patches.find_patch_axes(confidence.shape)
    slopes = sum(np.square(np.gradient(pilot, axis=axis + 1)).sum(axis=0) for axis in axes)
    surroundings = ndimage.gaussian_filter(slopes, _SURROUNDING_WIDTH, truncate=3, axes=axes)
    is_ridge = slopes > np.maximum(_MIN_CONCENTRATION * surroundings, (_MIN_SLOPE * deviation) ** 2)
    is_crease = ndimage.maximum_filter(is_ridge, 3, axes=axes) & (confidence > 0)

    reaches = [_RADII[len(axes)] * (axis in axes) for axis in range(confidence.ndim)]
    margins = [(reach, reach) for reach in reaches]
    weights = np.pad(confidence.astype(np.float32), margins)
    guide, values = (np.pad(part, [(0, 0), *margins]).reshape(len(part), -1) for part in (pilot, data))
    strides = np.array(weights.strides) // weights.itemsize
    shifts = np.array(list(itertools.product(*(range(-reach, reach + 1) for reach in reaches)))) @ strides
    nodes = np.flatnonzero(np.pad(is_crease, margins))
    # A node's own datum helps to decide its side.
    guide[:, nodes] += _DATA_FRACTION * (values[:, nodes] - guide[:, nodes])
    means = np.empty((len(pilot), len(nodes)), np.float32)
    for _ in range(2):
        for part in iterate_chunks(len(nodes)):
            neighbours = nodes[part] + shifts[:, None]
            distances = np.square(guide.take(neighbours, axis=1) - guide[:, None, nodes[part]]).sum(axis=0)
            affinity = weights.take(neighbours) * np.exp(distances / -((_RANGE_WIDTH * deviation) ** 2))
            means[:, part] = (values.take(neighbours, axis=1) * affinity).sum(axis=1) / affinity.sum(axis=0)
        guide[:, nodes] = means
    sharpened = pilot.copy()
    sharpened[:, is_crease] = means
    return sharpened
