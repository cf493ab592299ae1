"""The pilot phase: spectral peaks, refined by Wiener filtering of the data linearized around the estimate.

The linearized data are an unwrapped real field, except at residues. A filter that passes constants depends only
on the field's Laplacian, which the wrapped differences give, so no unwrapping is needed.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.parameter_selection.phase import subbands
from manifoldmrf.parameter_selection.phase.filters import (
    TINY,
    smooth_geometrically,
    smooth_values,
    to_unit_phasors,
    wrap_angles,
)
from manifoldmrf.parameter_selection.phase.noise_spectrum import (
    NoiseSpectrum,
    fit_noise_spectrum,
    get_frequencies,
)
from manifoldmrf.parameter_selection.phase.peaks import PeakEstimate, combine_peaks, filter_peaks

LOCAL_SIGMA, REGIONAL_SIGMA = 2.7, 8.0
_MIN_MEAN_RESULTANT = 0.1
_BOUNDARY_DEPTH = 3
_REFINEMENT_COUNT = 2
_MIN_ROUGH_SHARE = 0.08


class Calibration(NamedTuple):
    """What the estimator learns from a sample, and applies to every block."""

    threshold_factor: float
    is_rough: bool
    noises: tuple[NoiseSpectrum, ...]
    """One for each refinement. A variance is relative to the local level of the high-pass filtered data."""


class PhaseEstimator:
    """The estimate for one window.

    Args:
        phasors: complex64, 0 without data, and with a local mean modulus of 1 elsewhere.
        peaks: Their first estimate.

    Attributes:
        phase: The current estimate.
        resultant: The local mean of the phasors' component along the estimate.
        residual_power: The local mean square of their component across it.
        variance: The noise's variance in the linearized data, after `refine`.
        influence: The mean derivative of a node's estimate by its own datum, after `refine`.
    """

    def __init__(self, phasors: np.ndarray, peaks: PeakEstimate) -> None:
        self.phasors = phasors
        self.presence = None if phasors.all() else (phasors != 0).astype(np.float32)
        self.peaks = peaks
        self.phase = self.peaks.dense
        self.influence: float | None = None
        self.variance = np.zeros_like(self.phase)
        self._laplacian_eigenvalues = functools.reduce(
            np.add, (2 - 2 * np.cos(axis) for axis in get_frequencies(phasors.shape))
        ).clip(TINY)
        self.linearize()

    @classmethod
    def from_calibration(cls, phasors: np.ndarray, calibration: Calibration) -> "PhaseEstimator":
        """The final estimate for `phasors`."""
        estimator = cls(
            phasors,
            combine_peaks(phasors, filter_peaks(phasors, calibration.threshold_factor), calibration.is_rough),
        )
        for index, noise in enumerate(calibration.noises):
            if index:
                estimator.linearize()
            estimator.refine(noise)
        return estimator

    def linearize(self) -> None:
        """Take a Fisher scoring step from `phase` toward the data, which gives data with additive noise."""
        demodulated = self.phasors * to_unit_phasors(-self.phase)
        along, across = demodulated.real, demodulated.imag
        self.resultant = smooth_values(along, LOCAL_SIGMA).clip(_MIN_MEAN_RESULTANT, np.inf)
        self.residual_power = smooth_values(np.square(across), LOCAL_SIGMA) + TINY
        precision = np.square(self.resultant) / self.residual_power
        influence = (precision / (precision + 3)).clip(0.05, 1) if self.influence is None else self.influence
        # The step is damped where the noise is stronger than in the surroundings, which it would contaminate.
        ratio = (precision / (0.7 * smooth_geometrically(precision, self.presence, REGIONAL_SIGMA))).clip(
            TINY, 1
        )
        self._damping = ratio / (ratio + (1 - ratio) * (1 - influence))
        # At an influence of 1 this reaches the datum. Toward 0 it is linear in the phasor, which is efficient.
        step = np.arctan2(influence * across, self.resultant + influence * (along - self.resultant))
        self._step = step * (self._damping / influence)
        laplacian = _compute_laplacian(self.phase, self._step)
        self._spectrum = fft.dctn(laplacian, norm="ortho") / self._laplacian_eigenvalues
        self._spectrum.flat[0] = 0
        high_pass = fft.idctn(self._spectrum * np.square(self._laplacian_eigenvalues), norm="ortho")
        self._level = smooth_values(np.square(high_pass), 3.3) + TINY

    def refine(self, noise: NoiseSpectrum) -> None:
        """Replace `phase` by the filtered linearized data."""
        self.variance = noise.variance * self._level / np.sqrt(self._damping)
        noise_field, influence = subbands.estimate_noise_field(self._spectrum, self.variance, noise)
        self.phase = wrap_angles(self.phase + self._step - noise_field)
        if self.presence is not None:  # The filter passes everything in regions without data.
            influence = 1 - (1 - influence) / max(float(self.presence.mean()), 0.05)
        self.influence = min(max(influence, 0.02), 1.0)

    def compute_normalized_power(self) -> np.ndarray:
        """The power spectrum of the linearized data, divided by the local level and without their edges."""
        eigenvalues = self._laplacian_eigenvalues
        # Prewhitening keeps the modulation from spreading the strong low frequencies.
        whitening = eigenvalues / np.sqrt(eigenvalues + np.float32(0.1))
        field = fft.idctn(self._spectrum * whitening, norm="ortho") / np.sqrt(smooth_values(self._level, 4.5))
        energy = smooth_values(np.square(field), 5)
        has_data = self.phasors != 0
        ratio = energy / (1.6 * np.median(energy[has_data]) + TINY)
        window = smooth_values(1 / (1 + np.square(np.square(ratio.clip(0, 1e3)))), 2)
        if self.presence is not None:
            window *= smooth_values(self.presence, 2) ** 4
        window /= np.sqrt(np.mean(np.square(window)) + TINY)
        return np.square(fft.dctn(field * window, norm="ortho") / whitening.clip(1e-4))


def calibrate_estimator(windows: Sequence[np.ndarray]) -> tuple[Calibration, list[PhaseEstimator]]:
    """Fit the noise in `windows` of phasors, which have one shape and some data each, and estimate their phase."""

    def fit_noise() -> NoiseSpectrum:
        powers = map_in_threads(PhaseEstimator.compute_normalized_power, estimators)
        return fit_noise_spectrum(np.average(powers, 0, [np.count_nonzero(window) for window in windows]))

    def create_estimators(is_rough: bool) -> list[PhaseEstimator]:
        pairs = zip(windows, filtered, strict=True)
        return map_in_threads(lambda pair: PhaseEstimator(pair[0], combine_peaks(*pair, is_rough)), pairs)

    filtered = map_in_threads(lambda window: filter_peaks(window, 1.0), windows)
    estimators = create_estimators(is_rough=False)
    noise = fit_noise()
    # A patch's median power understates correlated noise near the fringe frequency.
    peak, median = (noise.compute_power([np.array(value)] * windows[0].ndim) for value in (0.0, 1.6))
    threshold_factor = min(float(peak / median) ** 0.8, 10.0)
    if threshold_factor > 1:
        filtered = map_in_threads(lambda window: filter_peaks(window, threshold_factor), windows)
    is_rough = noise.signal_share > _MIN_ROUGH_SHARE
    if threshold_factor > 1 or is_rough:
        estimators = create_estimators(is_rough)
    noises: list[NoiseSpectrum] = []
    for index in range(_REFINEMENT_COUNT):
        if index:
            map_in_threads(PhaseEstimator.linearize, estimators)
        noises.append(fit_noise() if index or threshold_factor > 1 else noise)
        map_in_threads(lambda estimator: estimator.refine(noises[-1]), estimators)
    return Calibration(threshold_factor, is_rough, tuple(noises)), estimators


def _compute_laplacian(phase: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Minus the Laplacian of `phase` + `step`. Beyond the boundary, `phase` continues with its nearby slope."""
    total = np.zeros_like(phase)
    for axis in range(phase.ndim):
        moved = np.moveaxis(total, axis, 0)
        slopes = wrap_angles(np.diff(np.moveaxis(phase, axis, 0), axis=0))
        moved[0] += smooth_values(slopes[:_BOUNDARY_DEPTH].mean(axis=0), _BOUNDARY_DEPTH)
        moved[-1] -= smooth_values(slopes[-_BOUNDARY_DEPTH:].mean(axis=0), _BOUNDARY_DEPTH)
        slopes += np.diff(np.moveaxis(step, axis, 0), axis=0)
        moved[:-1] -= slopes
        moved[1:] += slopes
    return total
