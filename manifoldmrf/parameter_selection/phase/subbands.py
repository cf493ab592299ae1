"""A locally adaptive Wiener filter in a steerable pyramid (Simoncelli and Freeman 1995) of cosine transforms."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.parameter_selection.phase.filters import TINY, smooth_values
from manifoldmrf.parameter_selection.phase.noise_spectrum import NoiseSpectrum, get_frequencies

_CENTER_FREQUENCIES = 0.85 * np.pi / 2.0 ** np.arange(5)
"""In radians per node. Lower frequencies pass unchanged."""
_NOISE_MARGIN = 1.35
"""The factor on the noise's power, which keeps its fluctuations from passing as signal."""
_WINDOW_HALF_WAVELENGTHS = 2.2


class _Octave(NamedTuple):
    frequencies: tuple[np.ndarray, ...]
    """The lowest ones of the field's, which contain the octave. Its bands are decimated to their count."""
    responses: np.ndarray
    """(bands, *shape). In an image: the two axes, and the parts of the diagonals that are even and odd in each."""
    sigma: float
    """Of the window of the local power, in decimated nodes."""


def estimate_noise_field(
    spectrum: np.ndarray, variance: np.ndarray, noise: NoiseSpectrum
) -> tuple[np.ndarray, float]:
    """Estimate the noise in a real field.

    Args:
        spectrum: The field's orthonormal cosine transform.
        variance: The noise's variance at each node.
        noise: The noise's correlation.

    Returns:
        The estimate, and the mean fraction of the noise that remains after subtracting it.
    """
    octaves, variances = list(_iterate_octaves(spectrum.shape)), []
    for octave in octaves:
        variances.append(variance := _decimate(variance, octave.responses.shape[1:]))

    def filter_octave(index: int) -> tuple[np.ndarray, float]:
        return _filter_octave(spectrum, variances[index], noise, octaves[index])

    total, removed_count = np.zeros_like(spectrum), 0.0
    for part, count in map_in_threads(filter_octave, range(len(octaves))):
        total[tuple(map(slice, part.shape))] += part
        removed_count += count
    return fft.idctn(total, norm="ortho", overwrite_x=True), 1 - removed_count / spectrum.size


def _filter_octave(
    spectrum: np.ndarray, variance: np.ndarray, noise: NoiseSpectrum, octave: _Octave
) -> tuple[np.ndarray, float]:
    """The spectrum of the noise in `octave`, and the equivalent number of coefficients."""
    responses, ndim = octave.responses, spectrum.ndim
    axes, squares = tuple(range(1, ndim + 1)), np.square(responses)
    if ndim == 2:
        squares[2:] = squares[2] + squares[3]
    noise_powers = np.mean(noise.compute_power(octave.frequencies) * squares, axes, keepdims=True)
    bands = _analyze_bands(spectrum[tuple(map(slice, variance.shape))] * responses)
    ratios = np.square(bands) / (variance + TINY)
    ratios *= 1 / (_NOISE_MARGIN * noise_powers + TINY)
    narrow = smooth_values(ratios.clip(0, 1e6, out=ratios), octave.sigma, ndim)
    wide = smooth_values(narrow, 4 * octave.sigma, ndim)
    # The narrow window's estimate is noisy, and counts only where it differs much from the wide one's.
    narrow -= wide
    deviation = np.square(narrow)
    narrow *= deviation / (deviation + np.square(1.5 * wide) + TINY)
    gains = 1 / (wide + narrow).clip(1, np.inf)
    bands *= gains
    return _synthesize_bands(bands, responses), float(gains.mean(axes) @ noise_powers.ravel()) * variance.size


def _analyze_bands(spectra: np.ndarray) -> np.ndarray:
    if spectra.ndim > 3:
        return fft.idctn(spectra, axes=(1, 2, 3), norm="ortho", overwrite_x=True)
    # A response that is odd along both axes turns cosines into sines, whose frequencies start at index 1.
    odd = fft.idstn(np.pad(spectra[3, 1:, 1:], (0, 1)), norm="ortho", overwrite_x=True)
    spectra[:3] = fft.idctn(spectra[:3], axes=(1, 2), norm="ortho", overwrite_x=True)
    spectra[3] = spectra[2] + odd
    spectra[2] -= odd
    return spectra


def _synthesize_bands(bands: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """The adjoint of `_analyze_bands`, with the responses."""
    if bands.ndim > 3:
        return np.sum(fft.dctn(bands, axes=(1, 2, 3), norm="ortho", overwrite_x=True) * responses, axis=0)
    odd = fft.dstn(bands[3] - bands[2], norm="ortho", overwrite_x=True)
    bands[2] += bands[3]
    spectrum = np.sum(
        fft.dctn(bands[:3], axes=(1, 2), norm="ortho", overwrite_x=True) * responses[:3], axis=0
    )
    spectrum[1:, 1:] += odd[:-1, :-1] * responses[3, 1:, 1:]
    return spectrum


def _iterate_octaves(shape: tuple[int, ...]) -> Iterator[_Octave]:
    """A tight frame above the lowest center frequency."""
    for index, center in enumerate(_CENTER_FREQUENCIES.tolist()):
        sizes = [
            min(size, max(fft.next_fast_len(int(2 * center / np.pi * size) + 1, True), 2)) for size in shape
        ]
        frequencies = np.ix_(
            *(axis.ravel()[:size] for axis, size in zip(get_frequencies(shape), sizes, strict=True))
        )
        radius = np.sqrt(functools.reduce(np.add, map(np.square, frequencies))) + np.float32(1e-6)
        radial = np.cos(np.pi / 2 * np.log2(radius / center).clip(-1, 1 if index else 0))
        decimation = (math.prod(sizes) / math.prod(shape)) ** (1 / len(shape))
        yield _Octave(
            frequencies,
            radial * _compute_angular_responses([axis / radius for axis in frequencies]),
            _WINDOW_HALF_WAVELENGTHS * np.pi / center * decimation,
        )


def _compute_angular_responses(cosines: list[np.ndarray]) -> np.ndarray:
    squares = np.square(cosines)
    if len(cosines) > 2:
        return squares / np.sqrt(np.square(squares).sum(axis=0) + TINY)
    # cos^3 of the angle to each of four directions.
    first, second = (
        np.abs(side * side * side) for side in (cosines[0] + cosines[1], cosines[0] - cosines[1])
    )
    diagonal_scale = 0.5 / math.sqrt(8)
    return math.sqrt(0.8) * np.array(
        [*(squares * cosines), diagonal_scale * (first + second), diagonal_scale * (first - second)]
    )


def _decimate(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if values.shape == shape:
        return values
    values = smooth_values(values, 1)
    for axis, size in enumerate(shape):
        values = values.take(((np.arange(size) + 0.5) * values.shape[axis] / size).astype(int), axis)
    return values
