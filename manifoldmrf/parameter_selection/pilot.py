"""Short, warm-started solves of one model for several weights. They yield no bound."""

import dataclasses
import math

import numpy as np

from manifoldmrf.manifolds import frames, sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.traits import get_traits
from manifoldmrf.solvers.field.ball.iteration import Iteration

_FIRST_ITERATIONS, _ITERATIONS, _MAX_ITERATIONS = 22, 12, 400


class PilotSolver:
    """Caches the iteration of each weight, and starts a new one from the nearest."""

    def __init__(self, model: TVModel, reference_weight: float, offsets: np.ndarray | None = None) -> None:
        """`model` has a weight of 1, `reference_weight` approximates the best one, and `offsets` is a pilot field."""
        if offsets is not None:
            model = dataclasses.replace(model, data=frames.map_to_pole(offsets, model.data))
        self._offsets = offsets
        self.model, self._reference_weight = model, reference_weight
        self._iterations: dict[float, Iteration] = {}

    def get_solution(self, weight: float) -> np.ndarray:
        """The approximate minimizer for `weight`, as float32 unit vectors (N, d)."""
        if weight not in self._iterations:
            self._iterations[weight] = self._solve(weight)
        point = normalize_float32(self._iterations[weight].get_point())
        return point if self._offsets is None else frames.map_from_pole(self._offsets, point)

    def _solve(self, weight: float) -> Iteration:
        # Flat regions grow with the weight, and converge more slowly.
        duration_factor = max(weight / self._reference_weight, 1)
        if self._iterations:
            nearest = min(self._iterations, key=lambda other: abs(math.log(other / weight)))
            iteration = self._iterations[nearest].create_reweighted(weight / nearest)
        else:
            iteration = Iteration(dataclasses.replace(self.model, weights=weight * self.model.weights))
            run_iterations(iteration, _FIRST_ITERATIONS * duration_factor)
            if not get_traits(self.model.layout).is_phase:
                return iteration
            # For phase the ball relaxation omits features of the true solution, such as spikes and vortices.
            iteration.min_norm, duration_factor = 1.0, duration_factor / 2
        run_iterations(iteration, _ITERATIONS * duration_factor)
        return iteration


def run_iterations(iteration: Iteration, count: float) -> None:
    end = iteration.count + min(int(count), _MAX_ITERATIONS)
    while iteration.count < end:
        iteration.seconds_per_iteration = (
            1e-9  # Block lengths based on timing would make the choice nondeterministic.
        )
        iteration.advance(end - iteration.count)


def normalize_float32(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` (N, d) to length 1. Unlike `sphere.normalize`, it preserves float32."""
    return vectors / (sphere.norm(vectors)[:, None] + np.float32(1e-20))
