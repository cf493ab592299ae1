"""Windowed Fourier filtering (Kemao 2004): keep the frequencies above each patch's noise level."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft

_BATCH_VALUES = 2**17


def filter_patches(
    phasors: np.ndarray, side: int, step: int, compute_gain: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Multiply the spectra of overlapping patches by gains, and add the patches.

    Args:
        phasors: A complex64 array.
        side: Of a patch: a multiple of `step`, and at least twice it.
        step: Patches start at the multiples of this along each axis.
        compute_gain: Maps each frequency's power over its patch's noise power to a gain. It may overwrite them.
    """
    ndim = phasors.ndim
    # An axis that is too short for patches is transformed as a whole.
    sides = [side if size > step else size for size in phasors.shape]
    steps = [step if size > step else size for size in phasors.shape]
    margins = [(s - t, s - t + -size % t) for s, t, size in zip(sides, steps, phasors.shape, strict=True)]
    padded = np.pad(phasors, margins)
    tapers = [
        np.sin(np.pi * (np.arange(s) + 0.5) / s) * math.sqrt(2 * t / s) if s != t else np.ones(s)
        for s, t in zip(sides, steps, strict=True)
    ]
    taper = math.prod(np.ix_(*tapers), start=np.ones(())).astype(np.complex64)
    patches = np.lib.stride_tricks.sliding_window_view(padded, sides)[
        tuple(slice(None, None, t) for t in steps)
    ]

    total, patch_axes = np.zeros_like(padded), tuple(range(ndim, 2 * ndim))
    batch_rows = max(_BATCH_VALUES // patches[0].size, 1)
    for start in range(0, len(patches), batch_rows):
        spectra = fft.fftn(patches[start : start + batch_rows] * taper, axes=patch_axes, overwrite_x=True)
        spectra *= compute_gain(_compute_relative_power(spectra.reshape(-1, taper.size))).reshape(
            spectra.shape
        )
        filtered = fft.ifftn(spectra, axes=patch_axes, overwrite_x=True)
        filtered *= taper
        _add_overlapping_patches(total[start * steps[0] :], filtered, steps)
    return total[
        tuple(slice(before, before + size) for (before, _), size in zip(margins, phasors.shape, strict=True))
    ]


def _compute_relative_power(spectra: np.ndarray) -> np.ndarray:
    """The power of `spectra` (patches, frequencies) over each patch's noise power, from 1e-3 to 1e3."""
    power = np.abs(spectra)
    power *= power
    # Fringes occupy few frequencies, so the median is that of the exponentially distributed noise power.
    subsample = power[:, :: 5 if power.shape[1] > 500 else 1]
    median = np.sort(subsample, axis=1)[:, subsample.shape[1] // 2, None]
    power *= math.log(2) / (median + np.float32(1e-20))
    return power.clip(1e-3, 1e3, out=power)


def _add_overlapping_patches(total: np.ndarray, patches: np.ndarray, steps: Sequence[int]) -> None:
    """Add patches (*counts, *sides), which start every `steps` nodes, one step-sized piece of each at a time."""
    ndim = len(steps)
    counts, sides = patches.shape[:ndim], patches.shape[ndim:]
    interleaved = [axis + shift for axis in range(ndim) for shift in (0, ndim)]
    extent = [count * step for count, step in zip(counts, steps, strict=True)]
    for corner in itertools.product(*(range(0, s, t) for s, t in zip(sides, steps, strict=True))):
        pieces = patches[(slice(None),) * ndim + tuple(map(slice, corner, np.add(corner, steps)))]
        index = tuple(slice(position, position + size) for position, size in zip(corner, extent, strict=True))
        total[index] += pieces.transpose(interleaved).reshape(extent)
