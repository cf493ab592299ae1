"""Tables on evenly spaced angles whose linear interpolant is nowhere above a term."""

import numpy as np

from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import circle
from manifoldmrf.terms.term import Term

MIN_RADIUS = 1e-12
"""In radians. Above it, the rounding error of a kink's position is negligible in a division by that position."""


def tabulate_minorant(term: Term, shifts: np.ndarray, size: int, radius: float) -> np.ndarray:
    """Return values (n, size) at the angles `shifts` + 2 pi k / size, for the function term(|wrap(angle)|).

    Within a cell, the chord exceeds the function by the errors at the kinks, interpolated linearly, and by a
    parabola for the curvature. Each cell lowers its two ends enough for both. The entry 0 is lowered only for the
    kinks within `radius` of it, so the minorant touches the function there.

    Args:
        term: A loss or a regularizer.
        shifts: (n,) in [-pi, pi].
        size: An even number, at least 4.
        radius: At least `MIN_RADIUS`. It affects how tight the minorant is, not whether it is one.
    """
    step = circle.TWO_PI / size
    distances = _to_distances(shifts[:, None] + step * np.arange(size + 1))
    values = term.evaluate(distances)
    starts, ends = _compute_kink_corrections(term, shifts, values, radius)

    if np.any(term.bound_curvature(np.zeros(1))):
        min_distances = (distances[:, :-1] + distances[:, 1:] - step) / 2 - 1e-12
        # The second limit holds for any function with this slope, and helps where a curved piece is narrow.
        curvature = np.minimum(term.bound_curvature(np.maximum(min_distances, 0)), 4 * term.max_slope / step)
        # Lowering the ends by a^2 and b^2 times curvature step^2 / 2 suffices if a + b = 1.
        shares = np.concatenate([[0], np.full(size - 2, 0.5), [1]])
        starts += curvature * (shares * step) ** 2 / 2
        ends += curvature * ((1 - shares) * step) ** 2 / 2
    # The angles and the kinks' positions have errors of a few ulps of 2 pi.
    margin = 64 * EPS * (circle.TWO_PI * term.max_slope + float(term.evaluate(np.zeros(1))[0]))
    return values[:, :-1] - np.maximum(starts, np.roll(ends, 1, axis=1)) - margin


def _to_distances(angles: np.ndarray) -> np.ndarray:
    return np.abs(circle.wrap(angles))


def _compute_kink_corrections(
    term: Term, shifts: np.ndarray, values: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The amounts (n, size) by which to lower each cell's start and end, so that its chord passes below the kinks."""
    size = values.shape[1] - 1
    step, near, far = circle.TWO_PI / size, np.zeros(len(shifts) * size), np.zeros(len(shifts) * size)
    kinks = np.unique([sign * kink for kink in term.kinks for sign in (-1, 1)])
    positions = (kinks - shifts[:, None]) % circle.TWO_PI / step
    rows, cells = np.arange(len(shifts))[:, None], np.minimum(positions.astype(np.intp), size - 1)
    fractions = positions - cells
    errors = values[rows, cells] * (1 - fractions) + values[rows, cells + 1] * fractions
    errors -= term.evaluate(np.abs(kinks))

    # A cell's near end is the one towards the entry 0. If it is above the tangent there, it stays above it, so
    # that a local minimum at the entry 0 remains one. The far end takes the rest.
    is_forward, width = cells < size // 2, max(radius, 1e-7)
    probes = term.evaluate(_to_distances(shifts[:, None] + width * np.array([-2, -1, 1, 2])))
    slopes = np.where(is_forward, probes[:, 3:] - probes[:, 2:3], probes[:, :1] - probes[:, 1:2]) / width
    tangents = values[:, :1] + slopes * step * np.where(is_forward, cells, size - 1 - cells)
    allowances = values[rows, cells + ~is_forward] - tangents
    fractions = np.where(is_forward, fractions, 1 - fractions)
    is_close = fractions * step <= radius
    is_unlimited = is_close | (allowances < -16 * width * term.max_slope)
    indices = (rows * size + cells).ravel()
    np.maximum.at(near, indices, np.where(is_unlimited, errors, np.minimum(errors, allowances)).ravel())
    lowered = near[indices].reshape(errors.shape)
    remainders = np.divide(errors - lowered, fractions, np.zeros(errors.shape), where=~is_close)
    np.maximum.at(far, indices, (lowered + np.maximum(remainders, 0)).ravel())
    near, far, is_first_half = near.reshape(-1, size), far.reshape(-1, size), np.arange(size) < size // 2
    return np.where(is_first_half, near, far), np.where(is_first_half, far, near)
