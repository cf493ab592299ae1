"""Estimate a solution's error without ground truth, and minimize the estimate over the weight."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.local_settings import LocalEstimator
from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.pilot import PilotSolver, normalize_float32
from manifoldmrf.parameter_selection.traits import get_traits

PROBE_SCALE = 0.3
"""The probe's deviation, as a fraction of the noise's."""
_STEP_RATIO = 1.6
_STEP_PENALTY = 0.02
"""The gain required of one step in weight, as a fraction of the covariance, which approximates the error."""
_PILOT_MARGIN_PER_BLUR = 0.1
_STEP_RANGE = range(-9, 10)


@dataclass(frozen=True)
class Probe:
    """A model's data, perturbed by a small amount of similar noise. Arrays are (N, d)."""

    data: np.ndarray
    sensitivity: np.ndarray
    """Its inner product with the change in a solution is that solution's covariance with the noise."""
    target: np.ndarray
    """The data, with local medians in place of outliers."""
    noise: Noise
    has_outliers: bool

    @classmethod
    def from_model(cls, model: TVModel, noise: Noise, medians: np.ndarray | None = None) -> "Probe":
        """`medians` (N, d) replace the outliers, and are 0 at all other nodes."""
        data, confidence = model.data.astype(np.float32), model.confidence.astype(np.float32)
        layout, traits = model.layout, get_traits(model.layout)
        step = traits.draw_tangents(
            lambda count: layout.gather(np.moveaxis(noise.draw_samples(layout.shape, count), 0, -1)), data
        )
        # However low its confidence, a node's noise is bounded by the size of the sphere.
        step *= (
            noise.deviation
            * np.sqrt(noise.confidence / np.maximum(confidence, noise.confidence / 9))[:, None]
        )
        # Correlated noise is underestimated, since its longest waves are attributed to the signal or to fringes.
        blur = max(noise.blur, default=0)
        margin = 1 + 0.1 * blur + traits.tail_margin * noise.deviation * (noise.deviation + blur)
        sensitivity, target = step * (confidence * (margin / PROBE_SCALE))[:, None], data
        if medians is not None:
            is_outlier = medians.any(axis=1, keepdims=True)
            sensitivity, target = sensitivity * ~is_outlier, np.where(is_outlier, medians, data)
        return cls(
            normalize_float32(data + PROBE_SCALE * step), sensitivity, target, noise, medians is not None
        )

    def compute_risk_terms(
        self,
        confidence: np.ndarray,
        x: np.ndarray,
        probed_x: np.ndarray,
        variance_factors: np.ndarray | float = 1.0,
    ) -> tuple[float, float]:
        """The misfit and the covariance with the noise, of an estimate `x` that is `probed_x` for the probe."""
        sensitivity, target = self.sensitivity, self.target
        # The sensitivity is tangent at the datum, and is transported along the geodesic to x.
        middle, change = x + target, probed_x - x
        transport_correction = (
            sphere.dot(sensitivity, x) * sphere.dot(middle, change) / (1.0001 + sphere.dot(x, target))
        )
        misfit = confidence * sphere.dot(x - target, x - target) / 2
        covariance = variance_factors * (sphere.dot(sensitivity, change) - transport_correction)
        return float(misfit.sum()), float(covariance.sum())


class Trial(NamedTuple):
    """One candidate for the offsets, as models of the data and of the probe with a weight of 1."""

    model: TVModel
    probed: TVModel
    pilot_fields: tuple[np.ndarray, np.ndarray] | None = None
    """On the sphere, the offsets (N, d) of the two models."""
    estimate_local: LocalEstimator | None = None
    """Computes that pilot field on the whole grid."""


class RiskEstimator:
    """Stein's unbiased risk estimate, by a Monte Carlo probe (Ramani, Blu and Unser 2008).

    The misfit to the data underestimates the error by the solution's covariance with the noise. A second solve
    for the probe's data measures that covariance.
    """

    def __init__(self, trial: Trial, probe: Probe, reference_weight: float, deadline: float) -> None:
        """`reference_weight` approximates the best weight."""
        self._pilots = [
            PilotSolver(model, reference_weight, offsets)
            for model, offsets in zip(
                (trial.model, trial.probed), trial.pilot_fields or (None, None), strict=True
            )
        ]
        self._has_pilot_field = trial.pilot_fields is not None
        self._probe, self._deadline = probe, deadline
        # A pilot field keeps the long waves of correlated noise, whose power is the least certain.
        blur = max(probe.noise.blur, default=0) * self._has_pilot_field
        self._variance_factors: np.ndarray | float = 1 + _PILOT_MARGIN_PER_BLUR * blur
        self._first_weight = 0.0
        self.covariance_scale = 0.0
        """The covariance at the first weight, which approximates the error."""
        self.cache: dict[float, float] = {}

    def __call__(self, weight: float) -> float:
        if weight not in self.cache:
            x, probed_x = self.get_solution(weight), self.get_solution(weight, probed=True)
            confidence = self._pilots[0].model.confidence
            misfit, covariance = self._probe.compute_risk_terms(
                confidence, x, probed_x, self._variance_factors
            )
            self._first_weight = self._first_weight or weight
            self.covariance_scale = self.covariance_scale or abs(covariance)
            # At about equal error the smaller weight is preferred: its bound is faster to compute and tighter.
            # A pilot field's error hardly depends on the weight, so only a clear gain moves it.
            steps = math.log(weight / self._first_weight, _STEP_RATIO)
            penalty = _STEP_PENALTY * self.covariance_scale * (abs(steps) if self._has_pilot_field else steps)
            self.cache[weight] = misfit + covariance + penalty
        return self.cache[weight]

    def get_solution(self, weight: float, probed: bool = False) -> np.ndarray:
        """The pilot solution for the data or the probe. Raises TimeoutError after the deadline."""
        if time.perf_counter() > self._deadline:
            raise TimeoutError
        return self._pilots[probed].get_solution(weight)

    def scale_variance(self, variance_factors: np.ndarray) -> None:
        """Multiply each node's noise variance by `variance_factors` in all later estimates."""
        self._variance_factors = variance_factors
        self.cache.clear()


def minimize_risk(risk: Callable[[float], float], start: float, only_increase: bool = False) -> float:
    """The weight of minimal `risk`: descent on a geometric grid from `start`, then parabolic interpolation."""

    def evaluate_step(step: int) -> float:
        return risk(start * _STEP_RATIO**step)

    direction, step = (1 if evaluate_step(0) > evaluate_step(1) else -1), 0
    if only_increase and direction < 0:
        return start
    while step + direction in _STEP_RANGE and evaluate_step(step + direction) < evaluate_step(step):
        step += direction
    below, middle, above = evaluate_step(step - 1), evaluate_step(step), evaluate_step(step + 1)
    if not min(below, above) >= middle < max(below, above):
        return start * _STEP_RATIO**step
    # The risk rises steeply toward small weights, and is nearer a parabola in 1 / weight.
    a, b, _ = np.polyfit([_STEP_RATIO, 1, 1 / _STEP_RATIO], [below, middle, above], 2)
    return float(start * _STEP_RATIO**step * -2 * a / b)
