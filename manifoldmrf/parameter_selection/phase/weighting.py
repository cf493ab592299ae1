"""The weight of each datum in the pilot, and the confidence or the edge weights that balance the local noise."""

from typing import Literal, NamedTuple

import numpy as np

from manifoldmrf.manifolds import circle
from manifoldmrf.parameter_selection.confidence import compute_median_amplitude
from manifoldmrf.parameter_selection.phase.estimator import LOCAL_SIGMA, REGIONAL_SIGMA, PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import (
    TINY,
    smooth_geometrically,
    smooth_values,
    to_unit_phasors,
)

_MAX_RELATIVE_MODULUS = 3.0
_LOW_COHERENCE, _MAX_COHERENCE = 0.1, 0.98
_MIN_VALIDITY = 0.02
_DETACHMENT_RATIO = 2.7
"""A node whose 1 / (1 - coherence^2) is this multiple of the surroundings' has half their edge weights."""


class Weighting(NamedTuple):
    """How to interpret the data and the confidence of a window."""

    meaning: Literal["presence", "modulus", "coherence", "precision"]
    """Of the confidence: only whether it is 0, the phasor's modulus, a coherence, or the precision for `looks`."""
    uses_modulus: bool
    """Whether the modulus of complex data weights them too."""
    looks: float = 1.0

    def to_phasors(self, data: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """The input of `PhaseEstimator`. `data` are angles or complex numbers, with any value at confidence 0."""
        has_data = confidence > 0
        data = data if has_data.all() else np.where(has_data, data, 1)
        modulus: np.ndarray = has_data.astype(np.float32)
        if data.dtype.kind == "c":
            lengths = np.abs(data)
            phasors = np.empty(data.shape, np.complex64)
            phasors.real, phasors.imag = data.real / lengths, data.imag / lengths
            modulus = modulus * _normalize_scale(lengths) if self.uses_modulus else modulus
        else:
            phasors = to_unit_phasors(
                (data if np.abs(data).max() < 7 else circle.wrap(data)).astype(np.float32)
            )
        if self.meaning == "modulus":
            modulus = modulus * _normalize_scale(confidence)
        elif self.meaning != "presence":
            # An estimated coherence is also low on dense fringes, so moderate values have about equal weight.
            odds = self._compute_odds(confidence)
            modulus = modulus * np.sqrt(_normalize_scale((1 + odds) * np.minimum(odds, _LOW_COHERENCE**2)))
        presence = None if has_data.all() else has_data.astype(np.float32)
        # One bright scatterer must not suppress its neighbours.
        modulus = np.minimum(modulus, 8 * smooth_geometrically(modulus, presence, LOCAL_SIGMA))
        modulus /= _average_over_data(modulus, presence) + TINY
        return phasors * modulus.clip(0, _MAX_RELATIVE_MODULUS)

    def compute_weight_factors(self, estimator: PhaseEstimator, confidence: np.ndarray) -> np.ndarray:
        """At each node, the edge weight that balances the noise's typical gradient under a fixed `confidence`."""
        presence, scale = estimator.presence, compute_median_amplitude(confidence)
        relative = _normalize_scale(confidence)
        level = _average_over_data(relative, presence)
        if self.meaning in ("coherence", "precision"):
            # A thin structure that is far more coherent than its surroundings needs no smoothing.
            gain = 1 + self._compute_odds(confidence).astype(np.float32)
            ratio = gain / smooth_geometrically(gain, presence, REGIONAL_SIGMA)
            level = smooth_geometrically(relative, presence, LOCAL_SIGMA)
            level = np.maximum(level, relative) / (1 + (ratio / _DETACHMENT_RATIO) ** 6)
        # Nodes far from any data need edges too, for `fill`.
        return scale * np.maximum(level * _estimate_deviation(estimator), 1e-4).astype(np.float64)

    def _compute_odds(self, confidence: np.ndarray) -> np.ndarray:
        """g^2 / (1 - g^2) for the coherence g."""
        if self.meaning == "precision":
            return confidence / (2 * self.looks)
        squared = np.square(np.minimum(confidence, _MAX_COHERENCE), dtype=np.float64)
        return squared / (1 - squared)


def estimate_confidence(estimator: PhaseEstimator) -> np.ndarray:
    """The confidence at which the noise's gradient has a root mean square of 1, and less in incoherent regions."""
    validity = np.maximum(estimator.peaks.validity, _MIN_VALIDITY)
    return np.abs(estimator.phasors) * validity / _estimate_deviation(estimator)


def _estimate_deviation(estimator: PhaseEstimator) -> np.ndarray:
    """The local deviation of the phasors across the estimate, between that of a small and of a large window."""
    presence = estimator.presence
    power = estimator.residual_power
    if presence is not None:
        power = power / smooth_values(presence, LOCAL_SIGMA).clip(1e-6, 1)
    return np.sqrt(np.sqrt(power * smooth_geometrically(power, presence, REGIONAL_SIGMA))).clip(1e-3, 10)


def _average_over_data(values: np.ndarray, presence: np.ndarray | None) -> np.ndarray:
    mean = smooth_values(values, LOCAL_SIGMA)
    return mean if presence is None else mean / (smooth_values(presence, LOCAL_SIGMA) + TINY)


def _normalize_scale(values: np.ndarray) -> np.ndarray:
    """Non-negative `values` over their median, in float32. Nonzero ones are clipped to a range of 1e10."""
    with np.errstate(over="ignore"):
        return ((values / compute_median_amplitude(values)).clip(1e-5, 1e5) * (values > 0)).astype(np.float32)
