"""Stein's estimate of a phase estimate's error, from a second estimate for perturbed phasors."""

import numpy as np
from scipy import fft

from manifoldmrf.parameter_selection.phase.estimator import LOCAL_SIGMA, REGIONAL_SIGMA, PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import TINY, smooth_values, to_unit_phasors
from manifoldmrf.parameter_selection.phase.noise_spectrum import NoiseSpectrum, get_frequencies

_PROBE_SCALE = 0.4
"""The perturbation's deviation, as a fraction of the noise's."""
_COVARIANCE_MARGIN = 1.1
"""Noise that an estimate keeps also hinders unwrapping, and heavy tails pass more of it than a probe shows."""


class PhasorProbe:
    """A perturbation of one window's phasors. Speckle is additive noise in the complex plane, unlike in the angle.

    Attributes:
        phasors: The perturbed phasors.
        angle_deviations: The noise's deviation in radians, at each node with coherent data.
    """

    def __init__(self, estimator: PhaseEstimator, noise: NoiseSpectrum, seed: int) -> None:
        phasors, resultant, pilot = estimator.phasors, estimator.resultant, to_unit_phasors(estimator.phase)
        has_data, residual = phasors != 0, phasors * pilot.conj()
        coverage = smooth_values(has_data.astype(np.float32), LOCAL_SIGMA) + TINY
        # The residual's power includes signal, and lacks the noise that the pilot has absorbed.
        absorption = max(1 - (estimator.influence or 0), 0.01) ** 1.5
        across = np.minimum(1.2 * estimator.variance * resultant**2, estimator.residual_power / absorption)
        along = smooth_values(np.square(residual.real - resultant / coverage) * has_data, LOCAL_SIGMA)
        deviation = np.sqrt(across / coverage)
        # Random phase next to coherent regions, as in air, would dominate the risk, and no estimate is better there.
        coherence = smooth_values(estimator.peaks.coarse_modulus, LOCAL_SIGMA) + TINY
        relevance = (5 * coherence / np.quantile(coherence[has_data], 0.9) - 0.75).clip(0, 1) * has_data
        self.angle_deviations = (deviation * coverage / resultant)[relevance > 0.5]
        # A node with a large residual is likely to have large noise.
        tails = np.sqrt(
            0.5 + 0.5 * (np.square(residual.imag) * coverage / estimator.residual_power).clip(0, 20)
        )
        first, second = _draw_noise(phasors.shape, noise, seed)
        perturbation = first * np.sqrt(along / coverage) + 1j * (second * tails * deviation)
        perturbation *= pilot * has_data
        self.phasors = phasors + _PROBE_SCALE * perturbation
        weights = (
            relevance
            * estimator.peaks.validity
            / np.maximum(resultant, smooth_values(resultant, REGIONAL_SIGMA))
        )
        self._data_terms = (weights * phasors).ravel()
        self._sensitivity = (weights * (_COVARIANCE_MARGIN / _PROBE_SCALE) * perturbation).ravel()

    def compute_risk_terms(self, phase: np.ndarray, probed_phase: np.ndarray) -> np.ndarray:
        """The misfit and the covariance with the noise. Their sum is half the squared error, plus a constant."""
        x, probed_x = to_unit_phasors(phase).ravel(), to_unit_phasors(probed_phase).ravel()
        terms = -(x.conj() * self._data_terms).real, ((probed_x - x).conj() * self._sensitivity).real
        return np.array([term.sum(dtype=np.float64) for term in terms])


def _draw_noise(shape: tuple[int, ...], noise: NoiseSpectrum, seed: int) -> np.ndarray:
    """Two fields of variance 1 with the correlation of `noise`."""
    signs = np.random.default_rng(seed).integers(0, 2, (2, *shape), np.int8) * np.float32(2) - 1
    if not any(noise.correlations):
        return signs
    signs *= np.sqrt(noise.compute_power(get_frequencies(shape)))
    return fft.idctn(signs, axes=range(1, signs.ndim), norm="ortho")
