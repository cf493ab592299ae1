"""Stein's estimate of the squared error, from trial descents of the data and of a perturbed copy."""

import dataclasses
import math
import time

import numpy as np

from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.branches.descent import Descent
from manifoldmrf.solvers.field.branches.solver import estimate_gap

_PROBE_SIZE = 0.3
"""In deviations of the noise."""
_TRIAL_GAP, _TRIAL_SWEEPS = 3e-4, 100
_STEP, _MAX_STEPS = 1.6, 7
_RELATIVE_RESOLUTION = 1e-4
TARGET_GAP = 5e-4


class TrialRisk:
    """The estimated squared error of one model, for factors on its weights."""

    def __init__(self, model: TVModel, deviation: float, is_scored: np.ndarray, deadline: float) -> None:
        """`deviation` is the noise at confidence 1. Only the nodes in the mask `is_scored` have such noise."""
        self._model, self._deadline, self._precision = model, deadline, model.confidence * is_scored
        self.noise_error = model.layout.dimension * deviation**2 * np.count_nonzero(is_scored)
        self.resolution = _RELATIVE_RESOLUTION * self.noise_error
        """A smaller gain is no reason for more smoothing."""
        data, symmetry = model.data, model.symmetry
        # The probe is drawn around canonical equivalents, so it does not depend on those of the input.
        anchor = sphere.normalize(np.sqrt(np.arange(2.0, 2 + data.shape[1]))[None])
        codes = symmetry.find_nearest(np.broadcast_to(anchor, data.shape), data, model.phases)
        steps = symmetry.apply(np.random.default_rng(0).choice([-1.0, 1.0], data.shape), codes, inverse=True)
        steps -= sphere.dot(steps, data)[:, None] * data
        sizes = np.minimum(_PROBE_SIZE * deviation / np.sqrt(np.maximum(model.confidence, 1e-100)), 0.2)
        self._steps = steps * (sizes * is_scored)[:, None]
        self._probed = dataclasses.replace(model, data=model.layout.manifold.exp(data, self._steps))
        self._descents: list[Descent] = []
        self._values: dict[float, float] = {}
        self._gaps: dict[float, float] = {}

    def evaluate(self, weight: float) -> float:
        """The risk at `weight`. Raises a TimeoutError after the deadline."""
        if weight in self._values:
            return self._values[weight]
        model, symmetry = self._model, self._model.symmetry
        if not self._descents:
            self._descents = [Descent(_scale_weights(start, weight)) for start in (model, self._probed)]
        for descent in self._descents:
            descent.set_weights(weight * model.weights)
            descent.converge(_TRIAL_GAP, self._check_deadline, _TRIAL_SWEEPS)
        point, probed_point = (
            symmetry.align(model.data, d.get_point(), model.phases) for d in self._descents
        )
        residuals = model.layout.manifold.compute_distance(point, model.data)
        covariances = symmetry.angle_factor * sphere.dot(probed_point - point, self._steps) / _PROBE_SIZE**2
        self._values[weight] = float(self._precision @ (residuals**2 + 2 * covariances)) - self.noise_error
        return self._values[weight]

    def minimize(self, guess: float) -> tuple[float, float]:
        """The best weight and its risk: geometric steps from `guess`, then a parabola."""

        def evaluate_step(index: int) -> float:
            return self.evaluate(guess * _STEP**index) if abs(index) <= _MAX_STEPS else math.inf

        best = 0
        for direction in (-1, 1):
            while evaluate_step(best) - evaluate_step(best + direction) > max(direction, 0) * self.resolution:
                best += direction
        lower, middle, upper = map(evaluate_step, (best - 1, best, best + 1))
        curvature = lower - 2 * middle + upper
        offset = (lower - upper) / (2 * curvature) if abs(lower - upper) < curvature < math.inf else 0.0
        return guess * _STEP ** (best + offset), middle

    def measure_gradient(self, weight: float) -> float:
        """The mean length, in radians, of the edges that the solution for `weight` does not truncate."""
        descent = self._descents[0]
        descent.set_weights(weight * self._model.weights)
        descent.converge(_TRIAL_GAP, self._check_deadline, _TRIAL_SWEEPS)
        lengths = self._model.compute_edge_lengths(descent.get_point())
        lengths = lengths[descent.chosen < descent.codes.shape[1]]
        return float(lengths.sum() / max(len(lengths), 1))

    def measure_gap(self, weight: float) -> float:
        """The relative gap of a short solve for `weight`."""
        if weight not in self._gaps:
            descent = Descent(_scale_weights(self._model, weight))
            descent.converge(TARGET_GAP / 4, self._check_deadline, 10 * _TRIAL_SWEEPS)
            self._gaps[weight] = estimate_gap(descent, TARGET_GAP, self._check_deadline)
        return self._gaps[weight]

    def _check_deadline(self) -> bool:
        if time.perf_counter() > self._deadline:
            raise TimeoutError
        return False


def _scale_weights(model: TVModel, weight: float) -> TVModel:
    return dataclasses.replace(model, weights=weight * model.weights)
