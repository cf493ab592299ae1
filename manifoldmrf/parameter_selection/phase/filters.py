"""Local averages and phase arithmetic in float32, which cost a few passes over an array."""

import functools

import numpy as np

TINY = np.float32(1e-12)
"""Keeps quotients finite. All quantities that it is added to are normalized to the order of 1."""


def wrap_angles(angles: np.ndarray) -> np.ndarray:
    """Reduce `angles` of a few turns to [-pi, pi]. Unlike `circle.wrap`, it preserves float32."""
    return angles - np.float32(2 * np.pi) * np.rint(angles * np.float32(0.5 / np.pi))


def to_unit_phasors(angles: np.ndarray) -> np.ndarray:
    """exp(i `angles`) in complex64."""
    phasors = np.empty(angles.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(angles), np.sin(angles)
    return phasors


def smooth_values(values: np.ndarray, sigma: float, axis_count: int | None = None) -> np.ndarray:
    """Average along the last `axis_count` axes, by default all, with reflection at the boundary.

    In an image the kernel is about a Gaussian of `sigma` nodes. In a volume it covers as many nodes. It is a
    product of two-point kernels, which is several times as fast as `scipy.ndimage`.
    """
    axis_count = axis_count or values.ndim
    shifts = _compute_shifts((3.5 * sigma) ** (2 / max(axis_count, 2)) / 3.5)
    for axis in range(values.ndim - axis_count, values.ndim):
        before = (slice(None),) * axis
        values = _reflect_ends(values, axis, sum(shifts) // 2)
        for shift in shifts:
            values = values[*before, shift:] + values[*before, :-shift]
    values *= np.float32(0.5 ** (axis_count * len(shifts)))
    return values


def smooth_geometrically(values: np.ndarray, weights: np.ndarray | None, sigma: float) -> np.ndarray:
    """The local geometric mean of non-negative `values`, which sparse large values hardly raise."""
    logarithms = np.log(values + TINY)
    if weights is None:
        return np.exp(smooth_values(logarithms, sigma))
    return np.exp(smooth_values(weights * logarithms, sigma) / (smooth_values(weights, sigma) + TINY))


def _reflect_ends(values: np.ndarray, axis: int, margin: int) -> np.ndarray:
    """`numpy.pad` in its symmetric mode along one axis, with a fraction of its overhead."""
    before = (slice(None),) * axis
    if margin > values.shape[axis]:
        return np.pad(values, [(margin * (a == axis),) * 2 for a in range(values.ndim)], "symmetric")
    mirrored = values[*before, ::-1]
    return np.concatenate([mirrored[*before, -margin:], values, mirrored[*before, :margin]], axis)


@functools.cache
def _compute_shifts(sigma: float) -> list[int]:
    """Growing lengths of two-point kernels, whose variances add up to `sigma`^2 and whose sum is even."""
    shifts: list[int] = []
    remainder = 4 * sigma**2
    while remainder > 0.5:
        shifts.append(max(min(round(0.7 * sum(shifts)) + (len(shifts) < 2), round(remainder**0.5)), 1))
        remainder -= shifts[-1] ** 2
    return shifts + [1] * (sum(shifts) % 2)
