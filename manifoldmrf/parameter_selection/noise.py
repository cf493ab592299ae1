"""Estimate the noise's deviation and correlation length from differences between nearby nodes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from manifoldmrf.parameter_selection.fringes import SMOOTHING_SIGMA
from manifoldmrf.parameter_selection.patches import compute_axis_spectra, compute_covariance
from manifoldmrf.parameter_selection.traits import PHASE_TRAITS

_LAGS = np.array([1, 2, 3, 4, 6, 8, 11])
_BLURS = np.concatenate([[0.0], np.geomspace(0.35, 12, 60)])
_MAX_NOISE_BLUR, _MIN_SCENE_BLUR = 2.5, 1.8
"""Between these blurs, a smooth pattern counts as signal only if finer noise is superimposed."""
_POWERS = np.array([0.5, 1, 2, 3, 4])
_MAX_DIFFERENCES = 12_000
_PLATEAU_RATIO = 1.15
_MIN_DIFFERENCES = 200


@dataclass(frozen=True)
class Noise:
    """Von Mises-Fisher noise whose concentration is proportional to the confidence."""

    deviation: float
    """Radians along each tangent direction, at a node of this `confidence`."""
    confidence: float
    blur: tuple[float, ...]
    """Along each axis, the width of the Gaussian that would give white noise this correlation."""
    max_deviation: float = math.inf
    """The deviation if the shortest differences were white noise alone."""

    def draw_samples(self, shape: tuple[int, ...], components: int) -> np.ndarray:
        """(components, *shape) seeded numbers of variance 1, with the noise's correlation."""
        samples = np.random.default_rng(0).integers(0, 2, (components, *shape), np.int8) * np.float32(2) - 1
        for axis, blur in enumerate(self.blur, 1):
            if blur:
                kernel = _build_kernel(blur)
                samples = ndimage.correlate1d(samples, kernel, axis, mode="wrap")
        return samples

    def compute_spectrum(self, taper: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """The expected power of noise of variance 1 in patches along `axes`, with the window `taper`."""
        return compute_axis_spectra(
            taper, [_build_kernel(self.blur[axis] if self.blur else 0.0) for axis in axes]
        )


class _Level(NamedTuple):
    """The mean squared difference at one lag."""

    variance: float
    """At a confidence of 1."""
    confidence: float
    """The typical confidence of the nodes that it was measured on."""
    size: int


def estimate_grid_noise(
    vectors: np.ndarray, confidence: np.ndarray, offsets: Sequence[np.ndarray] | None, trim_ratio: float
) -> Noise | None:
    """Estimate the noise from second differences at several lags, which are insensitive to slopes.

    Args:
        vectors: (components, *shape) unit vectors.
        confidence: 0 at nodes without data.
        offsets: Steps that are subtracted first, since curved fringes would be counted as noise.
        trim_ratio: Squared differences above this multiple of their mean are attributed to the signal.

    Returns:
        None if the grid has no second differences.
    """
    fits, blurs = [], [0.0] * confidence.ndim
    profiles = _compute_profiles(0 if offsets is None else sum(size > 1 for size in confidence.shape))
    for axis in range(confidence.ndim):
        lines, inverse_confidence = _sample_lines(
            vectors, confidence, None if offsets is None else offsets[axis], axis
        )
        if levels := _measure_levels(lines, inverse_confidence, trim_ratio):
            first = levels[0]
            variance, blurs[axis] = _fit_noise(
                np.array([level.variance for level in levels]), first.size, profiles
            )
            if blurs[axis] > _MIN_SCENE_BLUR and (
                white := _estimate_white_variance(lines, inverse_confidence, trim_ratio, blurs[axis], first)
            ):
                variance, blurs[axis] = white, 0.0
            fits.append((variance, first.variance, first.confidence, first.size))
    if not fits:
        return None
    *variances, confidences, counts = np.transpose(fits)
    typical_confidence = float(np.average(confidences, weights=counts))
    deviation, max_deviation = (
        to_deviation(np.average(part, weights=counts) / typical_confidence, len(vectors))
        for part in variances
    )
    return Noise(deviation, typical_confidence, tuple(blurs), max_deviation)


def estimate_edge_noise(tails: np.ndarray, heads: np.ndarray, confidences: np.ndarray) -> Noise:
    """Estimate white noise from the differences along edges. `confidences` (E, 2) are those of their ends."""
    with np.errstate(divide="ignore"):
        expected = (1 / confidences).mean(axis=1)
    level, typical_confidence, _ = _compute_trimmed_level(
        np.sum((tails - heads) ** 2, axis=1) / 2, expected, PHASE_TRAITS.trim_ratio
    )
    return Noise(to_deviation(level / typical_confidence, tails.shape[1]), typical_confidence, ())


def _sample_lines(
    vectors: np.ndarray, confidence: np.ndarray, offsets: np.ndarray | None, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """A subset of the lines along `axis`: vectors (components, length, lines), 1 / confidence (length, lines)."""
    stride = max(np.count_nonzero(confidence) // _MAX_DIFFERENCES, 1)

    def select_lines(values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)[:, ::stride])

    lines = np.stack([select_lines(component) for component in vectors])
    if offsets is not None:
        steps = select_lines(offsets)
        ramp = (np.cumsum(steps, axis=0, dtype=np.float64) - steps).astype(np.float32)
        cos, sin = np.cos(ramp), np.sin(ramp)
        lines = np.stack([cos * lines[0] + sin * lines[1], cos * lines[1] - sin * lines[0]])
    with np.errstate(divide="ignore", over="ignore"):
        return lines, 1 / select_lines(confidence)


def _measure_levels(lines: np.ndarray, inverse_confidence: np.ndarray, trim_ratio: float) -> list[_Level]:
    """The level of the second differences at each lag that has enough of them, up to a plateau."""
    levels: list[_Level] = []
    jumps = np.zeros(inverse_confidence.shape, np.int32)[:-1]
    for lag in _LAGS[len(inverse_confidence) > 2 * _LAGS]:
        before, middle, after = slice(None, -2 * lag), slice(lag, -lag), slice(2 * lag, None)
        difference = lines[:, before] + lines[:, after] - 2 * lines[:, middle]
        squares = np.einsum("i...,i...->...", difference, difference) / 6
        expected = (
            inverse_confidence[before] + inverse_confidence[after] + 4 * inverse_confidence[middle]
        ) / 6
        expected[jumps[2 * lag - 1 :] > jumps[: 1 - 2 * lag]] = np.inf
        level = _compute_trimmed_level(squares, expected, trim_ratio)
        if level.size < (_MIN_DIFFERENCES if levels else 1):
            break
        if not levels:
            # Discontinuities are easiest to detect at lag 1. Longer differences must not span them.
            np.cumsum(
                squares > trim_ratio * level.variance * np.minimum(expected, 1e12), axis=0, out=jumps[1:]
            )
        levels.append(level)
        if len(levels) >= 4 and level.variance < _PLATEAU_RATIO * levels[-3].variance:
            break
    return levels


def _estimate_white_variance(
    lines: np.ndarray, inverse_confidence: np.ndarray, trim_ratio: float, blur: float, first: _Level
) -> float:
    """The white variance in fourth differences beyond that of noise with this `blur`, or 0."""
    fourth = np.diff(lines, 4, axis=1)
    expected = np.lib.stride_tricks.sliding_window_view(inverse_confidence, 5, axis=0).mean(axis=-1)
    variance = _compute_trimmed_level(
        np.einsum("i...,i...->...", fourth, fourth) / 70, expected, trim_ratio
    ).variance
    smooth = 3 / (2 * blur**2) ** 2 * first.variance
    return variance - smooth if variance > 3 * smooth else 0.0


def _compute_trimmed_level(squares: np.ndarray, expected: np.ndarray, trim_ratio: float) -> _Level:
    """The mean of squares / expected, without its outliers."""
    usable = expected < 1e12
    precision = 1 / expected[usable]
    ratios = squares[usable] * precision
    if not ratios.size:
        return _Level(0.0, 1.0, 0)
    # Nodes of low confidence get less weight: their variance is bounded by that of a uniform distribution.
    subsample = slice(None, None, ratios.size // 1000 + 1)
    level = 2 * np.quantile(ratios[subsample], 0.5, weights=precision[subsample], method="inverted_cdf")
    for _ in range(3):
        inlier_precision = precision * (ratios <= trim_ratio * level)
        level = np.sum(inlier_precision * ratios) / np.sum(inlier_precision)
    return _Level(float(level), float(np.sum(precision**2) / np.sum(precision)), ratios.size)


def _build_kernel(blur: float) -> np.ndarray:
    kernel = np.exp(-0.5 * (np.arange(-math.ceil(3 * blur), math.ceil(3 * blur) + 1) / (blur or 1)) ** 2)
    return kernel / np.linalg.norm(kernel)


@functools.cache
def _compute_profiles(flattened_axes: int) -> np.ndarray:
    """(blurs, lags): the levels of noise of variance 1, after subtracting offsets on `flattened_axes` axes."""

    lags, profiles = np.arange(2 * _LAGS[-1] + 1), []
    for blur in _BLURS:
        covariance = compute_covariance(_build_kernel(blur), lags)
        # The offsets leave (1 - G)^4 of the power, for their Gaussian G, and each power of G is one more blur.
        for power in range(1, 5 if flattened_axes else 0):
            squared = blur**2 + power * SMOOTHING_SIGMA**2 / 2
            fraction = (-1) ** power * math.comb(4, power) * (blur**2 / squared) ** (flattened_axes / 2)
            covariance += fraction * np.exp(-(lags**2) / (4 * squared))
        profiles.append(covariance[0] - (4 * covariance[_LAGS] - covariance[2 * _LAGS]) / 3)
    return np.array(profiles)


def _fit_noise(levels: np.ndarray, count: int, profiles: np.ndarray) -> tuple[float, float]:
    """The variance and blur of the noise, whose level saturates with the lag, unlike the signal's."""
    if len(levels) < 4 or not levels.all():
        return float(levels[0]), 0.0
    lags = _LAGS[: len(levels)]
    # Relative errors, with less weight at long lags, where the signal dominates.
    scale = 1 / (levels * np.sqrt(lags))
    blurs, target = _BLURS[_BLURS <= _MAX_NOISE_BLUR], levels * scale
    noise = profiles[: len(blurs), None, : len(lags)] * scale
    # The signal is a power law (texture, edges or curvature) or a smooth random field.
    is_smooth = _BLURS >= _MIN_SCENE_BLUR
    scene = (np.vstack([lags ** _POWERS[:, None], profiles[is_smooth, : len(lags)]]) * scale)[None]
    scene_blurs = np.concatenate([np.full(len(_POWERS), np.inf), _BLURS[is_smooth]])

    nn, ns, ss = (np.sum(a * b, axis=-1) for a, b in ((noise, noise), (noise, scene), (scene, scene)))
    nt, st = noise @ target, scene @ target
    growth = np.clip((nn * st - ns * nt) / np.maximum(nn * ss - ns**2, 1e-12 * nn * ss), 0, 0.999 * st / ss)
    variance = np.maximum(nt - growth * ns, 0) / nn
    residual = np.sum((variance[..., None] * noise + growth[..., None] * scene - target) ** 2, axis=-1)
    is_noise_dominant = variance * noise[..., 0] > 0.25 * target[0]
    residual[(scene_blurs < 2 * blurs[:, None]) | ((scene_blurs <= _MAX_NOISE_BLUR) & ~is_noise_dominant)] = (
        np.inf
    )
    # Among the fits that agree within the sampling error, take the least correlated.
    best_index = int(np.argmax(residual.min(axis=1) <= 1.5 * residual.min() + 4 / count))
    fitted = float(variance[best_index, residual[best_index].argmin()])
    return fitted if best_index else min(1.2 * fitted, float(levels[0])), float(blurs[best_index])


def to_deviation(variance: float, components: int) -> float:
    """1 / sqrt(concentration), by Banerjee et al. (2005), from the variance 1 - |mean|^2 of the unit vectors."""
    variance = min(variance, 0.95)
    return math.sqrt(variance / (math.sqrt(1 - variance) * (components - 1 + variance)))
