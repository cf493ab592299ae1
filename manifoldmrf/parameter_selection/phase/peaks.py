"""The first estimate of the phase, from the spectral peaks of patches of three sizes."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.parameter_selection.phase.filters import TINY, smooth_values
from manifoldmrf.parameter_selection.windowed_fourier import filter_patches


class _Scale(NamedTuple):
    side: int
    step: int
    """A divisor of `local_settings.ALIGNMENT`."""
    threshold: float
    """In units of the patch's noise power."""


# By the number of axes. The last scale has a low threshold, for terrain whose frequency changes at every node.
_SCALES = {
    2: (_Scale(48, 24, 7.0), _Scale(24, 8, 6.0), _Scale(9, 3, 2.4)),
    3: (_Scale(16, 8, 7.0), _Scale(8, 4, 6.0), _Scale(6, 3, 2.4)),
}
_MIN_FINE_GAINS = (0.12, 0.04)
"""The fine scale contributes where its modulus exceeds the coarse scales' by this fraction of the noise's, in a
smooth scene and in a rough one."""
_MIN_RELATIVE_MODULUS = 0.42
"""Where the filtered modulus is below this fraction of that of the surroundings, the phase is interpolated."""


class PeakEstimate(NamedTuple):
    dense: np.ndarray
    """The phase from all scales. It is noisier than `sparse`, but follows steep terrain."""
    sparse: np.ndarray
    """The phase from the coarse scales, which preserves discontinuities."""
    validity: np.ndarray
    """About 0 in incoherent regions, such as water, and 1 elsewhere."""
    coarse_modulus: np.ndarray
    """Of the coarse scales, which unlike the fine one pass almost no random phase."""


def filter_peaks(phasors: np.ndarray, threshold_factor: float) -> list[np.ndarray]:
    """For each scale, filter `phasors`, whose mean modulus is about 1. `threshold_factor` allows for correlated noise."""
    scales = _SCALES[phasors.ndim]

    def filter_scale(scale: _Scale) -> np.ndarray:
        threshold = np.float32(scale.threshold * threshold_factor ** (0.85 if scale is scales[-1] else 1))
        return filter_patches(
            phasors, scale.side, scale.step, lambda power: (1 - threshold / power).clip(0, 1)
        )

    return map_in_threads(filter_scale, scales)


def combine_peaks(phasors: np.ndarray, filtered: list[np.ndarray], is_rough: bool) -> PeakEstimate:
    """Combine the results of `filter_peaks`."""
    large, medium, fine = filtered
    coarse = (large + medium) / 2
    coarse_modulus = np.abs(coarse)
    excess = smooth_values(
        np.abs(fine) - coarse_modulus - _MIN_FINE_GAINS[is_rough] * np.abs(phasors - fine), 5.4
    )
    dense = coarse + (10 * excess).clip(0, 3) * fine

    modulus = smooth_values(np.abs(dense), 5)
    regional_modulus = smooth_values(modulus, 20)
    threshold = _MIN_RELATIVE_MODULUS * regional_modulus
    if is_rough:  # Interpolation fails where the phase turns within its window.
        threshold = smooth_values(np.abs(smooth_values(dense, 7)), 20).clip(0.3 * threshold, threshold)
    ratio = np.square(modulus / (threshold + TINY))
    validity = 1 - 1 / (1 + ratio * ratio * ratio)
    dense *= validity
    # The phasors themselves decide where no patch has a peak.
    nearby = smooth_values(dense + 1e-3 * phasors, 7)
    background = (nearby + 0.1 * smooth_values(nearby, 20)) * (1.005 - validity)
    sparse = (coarse + 0.1 * fine) * validity
    return PeakEstimate(np.angle(dense + background), np.angle(sparse + background), validity, coarse_modulus)
