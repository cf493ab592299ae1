"""A pilot estimate of a field of directions, by Wiener filtering of patches.

Total variation flattens slopes and peaks. With a pilot as its offsets, it penalizes only the steps that the pilot
does not predict.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft, ndimage

from manifoldmrf.manifolds import sphere
from manifoldmrf.parameter_selection import patches
from manifoldmrf.parameter_selection.creases import sharpen_creases
from manifoldmrf.parameter_selection.noise import Noise

_BATCH_VALUES = 2**17
_MAX_BASIS_PATCHES = 1000
_MIN_NOISE_POWER = 0.02
"""At any frequency, as a fraction of the noise's variance."""


@dataclass(frozen=True)
class PilotFilter:
    """Attenuates each principal component at each frequency by its power in the patch and in the whole field.

    The components adapt to the field: they separate the gradient from the curl in normals, and the luminance from
    the chrominance in colours.
    """

    noise: Noise
    side: int
    """Of a patch."""
    sharpens: bool = False
    """Whether creases are restored afterwards."""
    smoothing_width: float = 0.0
    """Of a Gaussian that is applied instead, for a field that is smooth beyond the size of a patch."""

    def __call__(self, data: np.ndarray, confidence: np.ndarray) -> dict[str, list[np.ndarray]]:
        """The pilot for `data` (*shape, d), as a `LocalEstimator`. The noise's blur omits axes of length 1."""
        vectors = sphere.normalize(np.nan_to_num(data).reshape(-1, data.shape[-1]))
        weights = confidence.squeeze()
        window = vectors.T.astype(np.float32, order="C").reshape(-1, *weights.shape)
        pilot = self.postprocess_window(self.filter_windows([window], [weights])[0], window, weights)
        return {"pilot": list(pilot.reshape(-1, *confidence.shape))}

    def postprocess_window(self, pilot: np.ndarray, window: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Apply `sharpens` or `smoothing_width` to the output `pilot` of `filter_windows`."""
        if self.sharpens:
            return sharpen_creases(pilot, window, confidence / self.noise.confidence, self.noise.deviation)
        axes = [axis + 1 for axis in patches.find_patch_axes(confidence.shape)]
        return ndimage.gaussian_filter(pilot, self.smoothing_width, truncate=3, axes=axes)

    def filter_windows(
        self, windows: Sequence[np.ndarray], confidences: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Filter windows (d, *shape) of one shape in a common basis. The results are not normalized."""
        axes = patches.find_patch_axes(confidences[0].shape)
        outputs = [
            np.array(patches.equalize_noise(window, confidence / self.noise.confidence))
            for window, confidence in zip(windows, confidences, strict=True)
        ]
        slices = [part for output in outputs for part in patches.iterate_slices(output, axes)]
        views = [self._view_padded_patches(part) for part in slices]
        taper = patches.build_taper(self.side, 1)
        noise_power = self.noise.compute_spectrum(taper, axes) + _MIN_NOISE_POWER
        noise_power = (max(self.noise.deviation**2, 1e-14) * noise_power)[..., None, None].astype(np.float32)
        variances, basis = patches.find_principal_components(
            patches.transform_patches(_sample_patches(views), taper)[0]
        )
        signal_ratio = np.maximum(variances[..., None] / noise_power - 0.9, 0)
        mean_gain = signal_ratio / (1 + signal_ratio)

        def filter_patches(batch: np.ndarray) -> np.ndarray:
            spectra, means = patches.transform_patches(batch, taper)
            components = basis.conj().mT @ spectra
            ratio = np.maximum(_smooth_spectrum(patches.compute_power(components) / noise_power) - 1, 0)
            ratio *= mean_gain
            components *= ratio / (1 + ratio)
            window = patches.expand_taper(taper, len(axes))
            filtered = fft.irfftn(basis @ components, batch.shape[:-2], axes=range(len(axes)))
            filtered *= np.linalg.norm(window)
            filtered += means * window
            filtered *= window
            return filtered

        for part, view in zip(slices, views, strict=True):
            part[...] = 0
            row_axis = len(axes) + 1
            row_count = max(_BATCH_VALUES * view.shape[row_axis] // view.size, 1)
            for start in range(0, view.shape[row_axis], row_count):
                batch = view[(slice(None),) * row_axis + (slice(start, start + row_count),)]
                filtered = filter_patches(batch.reshape(*batch.shape[:row_axis], -1))
                _add_patches(part, filtered.reshape(batch.shape), start)
        return outputs

    def _view_padded_patches(self, values: np.ndarray) -> np.ndarray:
        """Patches that cover each node of `values` twice along each axis."""
        step = self.side // 2
        margins = [(step, step + -size % step) for size in values.shape[1:]]
        return patches.view_patches(np.pad(values, [(0, 0), *margins], "symmetric"), self.side)


def _sample_patches(views: Sequence[np.ndarray]) -> np.ndarray:
    """A seeded sample of the patches in `views`, which are of one shape."""
    ndim = views[0].ndim // 2
    counts = views[0].shape[ndim + 1 :]
    chosen = np.random.default_rng(0).permutation(math.prod(counts))[: _MAX_BASIS_PATCHES // len(views) + 1]
    index: tuple[Any, ...] = (..., *np.unravel_index(np.sort(chosen), counts))
    return np.concatenate([view[index] for view in views], axis=-1)


def _smooth_spectrum(power: np.ndarray) -> np.ndarray:
    """A binomial filter over adjacent frequencies. The last axis holds only the non-negative ones."""
    ndim = power.ndim - 2
    for axis in range(ndim):
        values = np.moveaxis(power, axis, 0)
        total = 2 * values
        total[1:] += values[:-1]
        total[:-1] += values[1:]
        total[0] += values[1 if axis == ndim - 1 else -1]
        total[-1] += values[-2 if axis == ndim - 1 else 0]
        power = np.moveaxis(total, 0, axis)
    return power / 4**ndim


def _add_patches(total: np.ndarray, batch: np.ndarray, first_row: int) -> None:
    """Add patches (*sides, d, *counts), from the row `first_row` of the padded grid, to `total` (d, *shape)."""
    ndim, step = total.ndim - 1, len(batch) // 2
    counts = batch.shape[ndim + 1 :]
    sums = np.zeros((step,) * ndim + (len(total), *(count + 1 for count in counts)), np.float32)
    for corner in np.ndindex((2,) * ndim):
        piece = batch[*(slice(half * step, (half + 1) * step) for half in corner)]
        shifted = (slice(half, half + count) for half, count in zip(corner, counts, strict=True))
        sums[*[slice(None)] * (ndim + 1), *shifted] += piece
    interleaved = [ndim, *(axis + shift for axis in range(ndim) for shift in (ndim + 1, 0))]
    rows = sums.transpose(interleaved).reshape(len(total), *((count + 1) * step for count in counts))
    start = (first_row - 1) * step
    target = total[:, max(start, 0) : start + rows.shape[1]]
    corner = (max(-start, 0), *[step] * (ndim - 1))
    target += rows[:, *(slice(low, low + size) for low, size in zip(corner, target.shape[1:], strict=True))]
