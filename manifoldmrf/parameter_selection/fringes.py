"""The local fringe frequency of noisy phase, as the offsets of a TV model."""

import numpy as np
from scipy import ndimage

from manifoldmrf.manifolds import circle
from manifoldmrf.parameter_selection.windowed_fourier import filter_patches

_PATCH_STEP = 8

# The side of a patch, by the number of axes. Patches start every _PATCH_STEP nodes.
_PATCH_SIDES = {1: 32, 2: 24}
_DEFAULT_PATCH_SIDE = 16
_THRESHOLD = 9.0
"""In units of the patch's noise power. Pure noise exceeds it at one frequency in 8,000."""
SMOOTHING_SIGMA = 4.0
_SMOOTHING_RADIUS = 12


def to_phasors(data: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Convert angles or complex numbers to the input of `estimate_fringe_offsets`."""
    angles = np.nan_to_num(np.angle(data) if data.dtype.kind == "c" else circle.wrap(data)).astype(np.float32)
    return (confidence / (np.max(confidence) or 1)).astype(np.float32) * (
        np.cos(angles) + 1j * np.sin(angles)
    )


def estimate_fringe_offsets(phasors: np.ndarray) -> list[np.ndarray]:
    """For each axis, the expected step in radians from every node to the next. The last slice is unused.

    `phasors` are complex, with the confidence as modulus and 0 where there are no data.
    """
    long_axes = [axis for axis, size in enumerate(phasors.shape) if size > 1]
    offsets = [np.zeros(phasors.shape, np.float32) for _ in phasors.shape]
    if not long_axes or not phasors.any():
        return offsets
    side = _PATCH_SIDES.get(len(long_axes), _DEFAULT_PATCH_SIDE)
    pilot = filter_patches(phasors.squeeze().astype(np.complex64), side, _PATCH_STEP, _compute_gain)
    for position, axis in enumerate(long_axes):
        moved = np.moveaxis(pilot, position, 0)
        steps = _smooth_angle(moved[1:] * moved[:-1].conj())
        np.moveaxis(offsets[axis].reshape(pilot.shape), position, 0)[:-1] = steps
    return offsets


def _smooth_angle(products: np.ndarray) -> np.ndarray:
    """The smoothed argument. A second pass on the residual removes the bias where the frequency is curved."""
    angle = np.angle(_apply_gaussian(products))
    rotation = np.cos(angle) - 1j * np.sin(angle)
    return angle + np.angle(_apply_gaussian(products * rotation))


def _apply_gaussian(values: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(values, SMOOTHING_SIGMA, mode="constant", radius=_SMOOTHING_RADIUS)


def _compute_gain(relative_power: np.ndarray) -> np.ndarray:
    """A soft threshold from 0 to 1."""
    ratio = np.square(np.square(relative_power / _THRESHOLD))
    return ratio / (1 + ratio)
