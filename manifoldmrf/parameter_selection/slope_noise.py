"""The noise of normals that were computed from noisy heights. It has no curl, and little power in long waves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.patches import compute_axis_spectra

type Stencil = tuple[tuple[int, ...], tuple[int, ...]]
"""The kernels along and across a derivative."""

_STENCILS: tuple[Stencil, ...] = (((-1, 0, 1), (1,)), ((-1, 1), (1,)), ((-1, 0, 1), (1, 2, 1)))
"""Central differences, forward differences, and Sobel's operator."""
_MIN_EIGENVALUE, _MIN_POWER = 0.4, 0.25
"""The frequencies at which a stencil is tested. The power is relative to its mean."""
_MIN_ANISOTROPY, _MAX_LOG_SPREAD = 3.0, 0.3


@dataclass(frozen=True)
class SlopeNoise(Noise):
    """The gradient of white noise on an image. `deviation` is that of the curl-free component."""

    stencil: Stencil = _STENCILS[0]

    def _get_kernels(self) -> list[np.ndarray]:
        return [np.array(kernel) / math.hypot(*kernel) for kernel in self.stencil]

    def draw_samples(self, shape: tuple[int, ...], components: int) -> np.ndarray:
        derivatives = super().draw_samples(shape, 2 * components).reshape(2, components, *shape)
        for index, samples in enumerate(derivatives):
            for axis, kernel in zip((1 + index, 2 - index), self._get_kernels(), strict=True):
                samples[...] = ndimage.correlate1d(samples, kernel, axis, mode="wrap")
        return derivatives.sum(axis=0) / np.float32(math.sqrt(2))

    def compute_spectrum(self, taper: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        along, across = self._get_kernels()
        return (
            compute_axis_spectra(taper, [along, across]) + compute_axis_spectra(taper, [across, along])
        ) / 2


def fit_slope_noise(
    power: np.ndarray, eigenvalues: np.ndarray, taper: np.ndarray, confidence: float
) -> Noise | None:
    """The noise of a known stencil, if it explains the high frequencies. Terrain's power falls far more steeply.

    Args:
        power: (rows, columns, 2, patches) spectra of the weaker and the stronger component.
        eigenvalues: The grid Laplacian's at each frequency, as a fraction of its maximum.
        taper: The patches' window.
        confidence: That of the nodes whose noise `power` measures.
    """
    weak, strong = np.moveaxis(np.median(power, axis=-1) / math.log(2), -1, 0)
    fits = []
    for stencil in _STENCILS:
        noise = SlopeNoise(1.0, confidence, (0.0, 0.0), stencil=stencil)
        expected = noise.compute_spectrum(taper, (0, 1))
        band = (eigenvalues > _MIN_EIGENVALUE) & (expected > _MIN_POWER)
        if strong[band].min() > 0 and np.median(strong[band]) > _MIN_ANISOTROPY * np.median(weak[band]):
            logarithms = np.log(strong[band] / expected[band])
            fits.append((logarithms.std(), replace(noise, deviation=math.exp(np.median(logarithms) / 2))))
    spread, best = min(fits, key=lambda fit: fit[0], default=(math.inf, None))
    return best if spread < _MAX_LOG_SPREAD else None
