"""Half-overlapping patches of a vector field, and their spectra. Patches are (*sides, components, count)."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import fft, ndimage

from manifoldmrf.models.field import Layout

MIN_AXIS_LENGTH = 8
"""Patches do not extend along a shorter axis."""
MAX_AXIS_COUNT, MAX_COMPONENTS = 3, 8
_FILL_WIDTH = 1.5


def to_grid(layout: Layout, values: np.ndarray) -> np.ndarray:
    """(N, ...) -> (..., *shape) in float32, with 0 at removed nodes."""
    full = np.zeros((*values.shape[1:], *layout.shape), np.float32)
    if layout.kept.all():
        full[...] = values.T.reshape(full.shape)
    else:
        full[..., layout.kept] = values.T
    return full


def find_patch_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes along which patches extend."""
    return [axis for axis, size in enumerate(shape) if size >= MIN_AXIS_LENGTH]


def supports_field(shape: tuple[int, ...], components: int) -> bool:
    """Whether patches exist, and cost a bounded multiple of the field's size."""
    return 1 <= len(find_patch_axes(shape)) <= MAX_AXIS_COUNT and components <= MAX_COMPONENTS


def equalize_noise(vectors: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Move `vectors` (components, *shape) whose `confidence` is below 1 toward their local mean.

    No node then has more noise than one of confidence 1, and nodes without data continue their surroundings.
    """
    if confidence.min() >= 1 or not confidence.any():
        return vectors
    weights = np.minimum(confidence, 1).astype(np.float32)
    total = ndimage.gaussian_filter(weights, _FILL_WIDTH, truncate=2)
    means = ndimage.gaussian_filter(vectors * weights, (0, *[_FILL_WIDTH] * weights.ndim), truncate=2)
    means /= np.maximum(total, 1e-30)
    if not weights.all():
        nearest = ndimage.distance_transform_edt(weights == 0, return_distances=False, return_indices=True)
        means = np.where(total > 0.2 * total[*nearest], means, means[:, *nearest])
    return means + np.sqrt(weights) * (vectors - means)


def iterate_slices(values: np.ndarray, axes: list[int]) -> Iterator[np.ndarray]:
    """Yield views (components, *lengths of `axes`) that partition `values` (components, *shape)."""
    choices: list[Any] = [[slice(None)] if a in axes else range(n) for a, n in enumerate(values.shape[1:])]
    return (values[:, *index] for index in itertools.product(*choices))


def view_patches(values: np.ndarray, side: int) -> np.ndarray:
    """A view (*sides, components, *counts) of the patches that lie inside `values` (components, *shape)."""
    ndim = values.ndim - 1
    windows = np.lib.stride_tricks.sliding_window_view(values, (side,) * ndim, tuple(range(1, ndim + 1)))
    return np.moveaxis(windows[:, *[slice(None, None, side // 2)] * ndim], range(-ndim, 0), range(ndim))


def build_taper(side: int, power: int) -> np.ndarray:
    """A power of the sine window. The squares of half-overlapping sine windows sum to 1."""
    return np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** power


def expand_taper(taper: np.ndarray, ndim: int) -> np.ndarray:
    """The separable window, in a shape that broadcasts to patches."""
    return math.prod(np.ix_(*[taper] * ndim), start=np.ones((), np.float32))[..., None, None]


def transform_patches(patches: np.ndarray, taper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spectra of `patches` without their means, in which white noise keeps its variance, and the means."""
    axes = tuple(range(patches.ndim - 2))
    window = expand_taper(taper, len(axes))
    centered = np.array(patches, order="C")
    means = np.tensordot(window[..., 0, 0] / window.sum(), centered, len(axes))
    centered -= means
    centered *= window / np.linalg.norm(window)
    return fft.rfftn(centered, axes=axes), means


def get_frequencies(side: int, ndim: int) -> tuple[np.ndarray, ...]:
    """For each axis, the frequencies of a spectrum in radians per node, in shapes that broadcast to it."""
    return np.ix_(*[2 * np.pi * np.fft.fftfreq(side)] * (ndim - 1), 2 * np.pi * np.fft.rfftfreq(side))


def compute_covariance(kernel: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """The covariance at `lags` of white noise of variance 1 that is filtered by `kernel`."""
    return np.pad(np.correlate(kernel, kernel, "full")[len(kernel) - 1 :], (0, len(lags)))[np.abs(lags)]


def compute_axis_spectra(taper: np.ndarray, kernels: Sequence[np.ndarray]) -> np.ndarray:
    """The expected power in a patch of white noise of variance 1 that is filtered by one kernel along each axis."""
    lags, spectrum = np.arange(1 - len(taper), len(taper)), np.ones(())
    overlap = compute_covariance(taper / np.linalg.norm(taper), lags)
    for kernel, frequencies in zip(kernels, get_frequencies(len(taper), len(kernels)), strict=True):
        spectrum = spectrum * (
            np.cos(frequencies[..., None] * lags) @ (overlap * compute_covariance(kernel, lags))
        )
    return spectrum


def find_principal_components(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each frequency, the ascending variances (..., d) across patches, and the unitary basis (..., d, d)."""
    return np.linalg.eigh(spectra @ spectra.conj().mT / spectra.shape[-1])


def compute_power(spectra: np.ndarray) -> np.ndarray:
    return np.square(spectra.real) + np.square(spectra.imag)
