"""The settings of one block: the pilot phase, and a confidence or edge weights."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from manifoldmrf.parameter_selection.phase.discontinuities import estimate_with_discontinuities
from manifoldmrf.parameter_selection.phase.estimator import Calibration, PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import smooth_values, wrap_angles
from manifoldmrf.parameter_selection.phase.mixture import Mixture
from manifoldmrf.parameter_selection.phase.weighting import Weighting, estimate_confidence

_HOLE_WEIGHT_FACTOR = 1e-5


@dataclass(frozen=True)
class LocalPilot:
    """A `LocalEstimator`. Offsets that are the differences of a phase have no curl, which keeps the ball relaxation tight."""

    weighting: Weighting
    calibration: Calibration
    mixture: Mixture
    adapts: Literal["confidence", "weight"] | None
    """The setting that follows the local level of the noise."""
    weakens_holes: bool
    """Whether edges far from any data get small weights. Their minimizer is the same, and faster to certify."""

    def __call__(self, data: np.ndarray, confidence: np.ndarray) -> dict[str, list[np.ndarray]]:
        if not confidence.any():
            return {}
        phasors = self.weighting.to_phasors(data.squeeze(), confidence.squeeze())
        estimator = PhaseEstimator.from_calibration(phasors, self.calibration)
        discontinuous = None
        if self.mixture.discontinuous:
            discontinuous = estimate_with_discontinuities(estimator, self.calibration.threshold_factor)
        pilot = self.mixture.combine_estimates(estimator, discontinuous).reshape(data.shape)
        axes = range(data.ndim)
        # With 20 fractional bits the differences are exact in float32, and have no curl at all.
        settings = {"phase": [np.rint(wrap_angles(pilot) * 2**20) / 2**20]}
        factors = None
        if self.adapts == "confidence":
            settings["confidence"] = [estimate_confidence(estimator).reshape(data.shape)]
        elif self.adapts == "weight":
            factors = self.weighting.compute_weight_factors(estimator, confidence.squeeze())
        if self.weakens_holes and estimator.presence is not None:
            coverage = (5 * smooth_values(estimator.presence, 1.5)).clip(_HOLE_WEIGHT_FACTOR, 1)
            factors = coverage if factors is None else factors * coverage
        if factors is not None:
            factors = factors.reshape(data.shape)
            settings["weight"] = [np.minimum(factors, np.roll(factors, -1, axis)) for axis in axes]
        return settings
