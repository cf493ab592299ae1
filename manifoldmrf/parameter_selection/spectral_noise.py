"""Test a noise estimate against the spectrum of the data, in which texture and noise differ.

Differences between nodes count rough terrain or a random walk as correlated noise. But the power of such a signal
keeps rising toward low frequencies, and is often confined to one principal component.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from manifoldmrf.manifolds import circle, frames
from manifoldmrf.parameter_selection import patches
from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.pilot import normalize_float32
from manifoldmrf.parameter_selection.slope_noise import fit_slope_noise

_SIDES = {1: 32, 2: 16, 3: 8}
_MIN_PATCHES, _MAX_PATCHES = 4, 600
_MAX_WHITE_BLUR, _MIN_CORRELATED_BLUR = 0.35, 0.45
_BAND_LIMITS = (0.05, 0.17, 0.48, 0.72, 1.0)
"""Of the low, middle, high and top bands: the grid Laplacian's eigenvalue, as a fraction of its maximum."""
_TEST_BAND_LIMITS = (0.05, 0.1, 0.17, 0.3, 0.6, 1.0)
_MIN_POWER_RATIO, _MAX_POWER_RATIO = 0.6, 2.2
"""The signal adds to the noise's power, so an excess is more plausible than a deficit."""
_BLURS, _MIN_FITTED_POWER, _MAX_LOG_SPREAD = (0.55, 0.62, 0.7, 0.8, 0.9, 1.0), 0.03, 0.3
_MAX_UNWRAPPED_DEVIATION = 0.45
"""Stronger noise causes errors in the unwrapping of a series, which look like a random walk."""
_NEGLIGIBLE_POWER = 0.15
"""As a fraction of the noise's variance."""
_MAX_PLATEAU_RATIO, _MAX_FLOOR_RATIO, _MAX_ISOTROPIC_RATIO = 1.25, 1.12, 2.5
"""Ratios of powers: low to middle band, high to top band, and between components."""
_MIN_CONFIRMING_RATIO, _MIN_UNIFORM_RATIO, _MAX_INCREASE = 0.75, 0.83, 1.25
"""Ratios of deviations."""


def refine_noise(noise: Noise, vectors: np.ndarray, confidence: np.ndarray) -> Noise:
    """The noise of heights, or `noise` if it is correlated and the spectrum confirms it, or else the white floor.

    Args:
        noise: The estimate from differences, which is also returned if too few patches have data.
        vectors: (components, *shape) unit vectors. Those with two components must form a series.
        confidence: 0 at nodes without data.
    """
    if not patches.supports_field(confidence.shape, len(vectors)):
        return noise
    axes = patches.find_patch_axes(confidence.shape)
    side = min(_SIDES[len(axes)], *(confidence.shape[axis] // 2 * 2 for axis in axes))
    tangents = _sample_tangent_patches(vectors, confidence / noise.confidence, axes, side)
    if tangents is None:
        return noise
    taper = patches.build_taper(side, 2)
    power = _compute_component_power(patches.transform_patches(tangents, taper)[0])
    eigenvalues = np.asarray(sum(np.sin(k / 2) ** 2 for k in patches.get_frequencies(side, len(axes)))) / len(
        axes
    )
    is_normal_map = len(vectors) == 3 and len(axes) == confidence.ndim == 2
    if is_normal_map and (slope_noise := fit_slope_noise(power, eigenvalues, taper, noise.confidence)):
        return replace(
            slope_noise, deviation=_convert_to_deviation(slope_noise.deviation**2 / 2, 3) * math.sqrt(2)
        )
    blur = max(noise.blur, default=0)
    if blur >= _MIN_CORRELATED_BLUR:
        relative_power = power[..., 0, :] / max(noise.deviation**2, 1e-30)
        if _matches_spectrum(relative_power, noise.compute_spectrum(taper, axes), eigenvalues):
            return noise
        if is_normal_map and (fitted := _fit_blurred_noise(power, eigenvalues, taper, noise.confidence)):
            return fitted
    if len(vectors) == 2 and blur < _MIN_CORRELATED_BLUR and noise.deviation > _MAX_UNWRAPPED_DEVIATION:
        return noise
    variance, is_isotropic = _estimate_white_variance(power, eigenvalues)
    deviation = _convert_to_deviation(variance, len(vectors))
    if blur <= _MAX_WHITE_BLUR and deviation > _MIN_CONFIRMING_RATIO * noise.deviation:
        deviation = max(deviation, noise.deviation)
    # Discontinuities raise the floor, but not the trimmed differences.
    deviation = min(deviation, noise.max_deviation * (1 if is_isotropic else math.sqrt(len(vectors) - 1)))
    quiet, noisy = _measure_patch_deviations(power[eigenvalues > _BAND_LIMITS[2]])
    if len(axes) > 1 and quiet < _MIN_UNIFORM_RATIO * deviation:
        # The level varies, as where colours are clipped. Noise that is underestimated would be kept.
        deviation = min(max(deviation, noisy), _MAX_INCREASE * deviation)
    return Noise(float(deviation), noise.confidence, (0.0,) * confidence.ndim)


def _convert_to_deviation(variance: float, components: int) -> float:
    """A tangent component of von Mises-Fisher noise has the variance (mean cosine) / concentration."""
    mean_cosine = 1.0 if components == 2 else math.sqrt(max(1 - (components - 1) * variance, 0.05))
    return math.sqrt(variance / mean_cosine)


def _measure_patch_deviations(power: np.ndarray) -> np.ndarray:
    """The deviation in quiet and in noisy patches, from `power` (frequencies, components, patches)."""
    levels = np.quantile(np.median(power, axis=(0, 1)) / math.log(2), [0.15, 0.75])
    return np.array([_convert_to_deviation(level, power.shape[1] + 1) for level in levels])


def _sample_tangent_patches(
    vectors: np.ndarray, confidence: np.ndarray, axes: list[int], side: int
) -> np.ndarray | None:
    """The patches with the most data, in d - 1 local coordinates, with the noise of a confidence of 1."""
    variances = (confidence > 0) / np.maximum(confidence, 1)
    channels = np.concatenate([patches.equalize_noise(vectors, confidence), [variances]], dtype=np.float32)
    views = [patches.view_patches(part, side) for part in patches.iterate_slices(channels, axes)]
    sample = np.concatenate([view.reshape(*view.shape[: len(axes) + 1], -1) for view in views], axis=-1)
    patch_axes = tuple(range(len(axes)))
    coverage = np.mean(sample[..., -1, :] > 0, axis=patch_axes)
    if np.count_nonzero(coverage > 0.5) < _MIN_PATCHES:
        return None
    indices = np.flatnonzero((coverage > 0.5) & (coverage >= np.quantile(coverage[coverage > 0.5], 0.3)))
    sample = sample[..., indices[:: len(indices) // _MAX_PATCHES + 1]]
    points, scale = sample[..., :-1, :].mT, np.sqrt(sample[..., -1:, :].mean(axis=patch_axes))
    if len(vectors) > 2:
        centers = normalize_float32(points.sum(axis=patch_axes))
        return frames.map_to_pole(centers, points).mT[..., :-1, :] / scale
    angles = np.unwrap(circle.to_angles(points), axis=0)
    ramp = np.linspace(-1, 1, side)[:, None]
    return (angles - ramp * np.sum(ramp * angles, axis=0) / np.sum(ramp**2))[:, None] / scale


def _compute_component_power(spectra: np.ndarray) -> np.ndarray:
    """The power of the principal components, weakest first. A basis fitted to the same patches would bias it."""
    halves = spectra[..., ::2], spectra[..., 1::2]
    components = [
        patches.find_principal_components(other)[1].conj().mT @ half
        for half, other in zip(halves, halves[::-1], strict=True)
    ]
    return patches.compute_power(np.concatenate(components, axis=-1))


def _estimate_mean_power(power: np.ndarray) -> float:
    """The mean of exponentially distributed `power`, from its median, which creases and peaks hardly affect."""
    return float(np.median(power)) / math.log(2)


def _select_band(eigenvalues: np.ndarray, low: float, high: float) -> np.ndarray:
    return (eigenvalues > low) & (eigenvalues <= high)


def _matches_spectrum(power: np.ndarray, expected: np.ndarray, eigenvalues: np.ndarray) -> bool:
    """Whether `power` (*frequencies, patches) agrees in every band with the `expected` power of variance 1."""
    bands = (_select_band(eigenvalues, *limits) for limits in itertools.pairwise(_TEST_BAND_LIMITS))
    for band in filter(np.any, bands):
        level = float(expected[band].mean())
        measured = level * _estimate_mean_power(power[band] / expected[band, None])
        ratio = (measured + _NEGLIGIBLE_POWER) / (level + _NEGLIGIBLE_POWER)
        if not _MIN_POWER_RATIO < ratio < _MAX_POWER_RATIO:
            return False
    return True


def _fit_blurred_noise(
    power: np.ndarray, eigenvalues: np.ndarray, taper: np.ndarray, confidence: float
) -> Noise | None:
    """Correlated noise on rough terrain, from the frequencies at which normals have as much curl as gradient."""
    weak, strong = np.moveaxis(np.median(power, axis=-1) / math.log(2), -1, 0)
    fits = []
    for blur in _BLURS:
        expected = Noise(1.0, confidence, (blur, blur)).compute_spectrum(taper, (0, 1))
        band = (eigenvalues > _BAND_LIMITS[1]) & (expected > _MIN_FITTED_POWER)
        if (
            band.any()
            and weak[band].min() > 0
            and np.median(strong[band] / weak[band]) < _MAX_ISOTROPIC_RATIO
        ):
            logarithms = np.log(weak[band] / expected[band])
            variance = math.exp(np.median(logarithms))
            if np.median((weak / variance - 2 * expected)[eigenvalues > _BAND_LIMITS[3]]) < _MIN_FITTED_POWER:
                fits.append((logarithms.std(), Noise(math.sqrt(variance), confidence, (blur, blur))))
    spread, best = min(fits, key=lambda fit: fit[0], default=(math.inf, None))
    return best if spread < _MAX_LOG_SPREAD else None


def _estimate_white_variance(power: np.ndarray, eigenvalues: np.ndarray) -> tuple[float, bool]:
    """The noise's share of `power` (*frequencies, components, patches), and whether all components have it."""
    bands = [_select_band(eigenvalues, *limits) for limits in itertools.pairwise(_BAND_LIMITS)]
    components = np.moveaxis(power, -2, 0)
    low, middle, high, top = np.array(
        [[_estimate_mean_power(part[band]) for part in components] for band in bands]
    )
    ratios = [np.median(eigenvalues[bands[-1]]) / np.median(eigenvalues[band]) for band in bands]
    # The signal's power in the top band, if it is inversely proportional to the eigenvalue, like a random walk's.
    signal = np.maximum(middle - top, 0) / (ratios[1] - 1)
    if len(components) > 1 or signal[0] > 1.5 * top[0]:  # Surfaces and pictures have steeper spectra.
        signal = np.clip((high - top) / (ratios[2] ** 2 - 1), 0, signal)
    else:
        # An overestimate would make a series worse, so a multiple of the sampling error is subtracted.
        signal *= 1 + 4 / math.sqrt(components[0][bands[-1]].size)
    floors, is_flat = np.maximum(top - signal, 0), low <= _MAX_PLATEAU_RATIO * middle
    floors[is_flat] = [_estimate_mean_power(part[bands[1] | bands[2]]) for part in components[is_flat]]
    # Noise can be confined to one component, as in a grey picture.
    is_noise = is_flat | (high <= _MAX_FLOOR_RATIO * top) | (middle[0] < 1e-6 * middle[-1])
    if (strongest := float(floors.max(initial=0, where=is_noise))) > _MAX_ISOTROPIC_RATIO * floors.min():
        return strongest, False
    return float(np.clip(floors, floors[0], 1.5 * floors[0]).mean()), True
