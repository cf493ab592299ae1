"""Bunge's Euler angles (intrinsic ZXZ, from the crystal to the specimen) and scalar-last quaternions."""

import math

import numpy as np

# The Taylor series in x^2 of cos x and of sin x / x, which are exact to rounding for |x| <= pi / 2.
_COSINE_SERIES = [(-1) ** index / math.factorial(2 * index) for index in reversed(range(12))]
_SINC_SERIES = [(-1) ** index / math.factorial(2 * index + 1) for index in reversed(range(12))]


def convert_to_quaternions(angles: np.ndarray) -> np.ndarray:
    """Angles (n, 3) in radians as quaternions (n, 4), with the same bits on every machine."""
    first, second, third = angles.T
    cos, sin = _compute_cos_sin(np.stack([second, first - third, first + third]) / 2)
    return np.stack([sin[0] * cos[1], sin[0] * sin[1], cos[0] * sin[2], cos[0] * cos[2]], axis=-1)


def convert_to_angles(quaternions: np.ndarray) -> np.ndarray:
    """Quaternions (n, 4) as angles (n, 3): the second from 0 to pi, and the others from -2 pi to 2 pi."""
    x, y, z, w = quaternions.T
    half_sum, half_difference = np.arctan2(z, w), np.arctan2(y, x)
    second = 2 * np.arctan2(np.hypot(x, y), np.hypot(z, w))
    return np.stack([half_sum + half_difference, second, half_sum - half_difference], axis=-1)


def _compute_cos_sin(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Uses only IEEE arithmetic: a certificate hashes the quaternions, and `np.sin` depends on the processor."""
    half_turns = np.rint(angles / math.pi)
    reduced, sign = angles - half_turns * math.pi, 1 - 2 * (half_turns % 2)
    squared = reduced * reduced
    return sign * np.polyval(_COSINE_SERIES, squared), sign * reduced * np.polyval(_SINC_SERIES, squared)
