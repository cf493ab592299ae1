"""g(d) = d^2 / (2 s) up to the scale s, and d - s / 2 beyond.

For every slope m from 0 to w, w g(d) >= m d - s m^2 / (2 w). So the edge is bounded by one of total variation
with the weight m, at that cost.
"""

from dataclasses import dataclass

import numpy as np

from manifoldmrf.terms.formulas import TINY, compute_arc_ratio, evaluate_huber
from manifoldmrf.terms.regularizer import Regularizer
from manifoldmrf.terms.regularizers.total_variation import TotalVariation
from manifoldmrf.terms.term import Array

_TOTAL_VARIATION = TotalVariation()


@dataclass(frozen=True)
class HuberRegularizer(Regularizer):
    name = "huber"
    default_scale = 0.1
    homogeneity = 1

    def evaluate(self, distance: Array) -> Array:
        return evaluate_huber(distance, self.scale)

    def differentiate(self, distance: Array) -> Array:
        return distance.__array_namespace__().minimum(distance / self.scale, 1)

    def bound_curvature(self, distance: Array) -> Array:
        return (distance < self.scale) / self.scale

    def compute_conjugate(self, length: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # Any slope gives an upper bound. The tangent's slope is at most `length`, which keeps both terms small.
        slope = self._find_slope(length, weight)
        return _TOTAL_VARIATION.compute_conjugate(length, slope) + self._compute_slope_cost(slope, weight)

    def apply_dual_step(self, length: Array, squared_chord: Array, weight: Array, sigma: Array) -> Array:
        # In the quadratic piece psi'(r) = r (w / s) (d / sin d), and psi' is the lesser of the two pieces'.
        xp = length.__array_namespace__()
        half_cosine = xp.sqrt(xp.clip(1 - squared_chord / 4, 1e-6, 1))
        stiffness = weight / self.scale * compute_arc_ratio(half_cosine) / half_cosine
        linear_factor = _TOTAL_VARIATION.apply_dual_step(length, squared_chord, weight, sigma)
        return xp.minimum(stiffness / (stiffness + sigma + TINY), linear_factor)

    def estimate_conjugate(self, squared_length: Array, weight: Array) -> Array:
        slope = self._find_slope(weight.__array_namespace__().sqrt(squared_length), weight)
        return _TOTAL_VARIATION.estimate_conjugate(squared_length, slope) + self._compute_slope_cost(
            slope, weight
        )

    def _compute_slope_cost(self, slope: Array, weight: Array) -> Array:
        return self.scale / 2 * slope * (slope / weight.__array_namespace__().where(weight > 0, weight, 1))

    def _find_slope(self, length: Array, weight: Array) -> Array:
        """The best slope m = min(w d / s, w), where d solves w d / s = length cos(d / 2)."""
        xp = length.__array_namespace__()
        stiffness = weight / self.scale
        # The equation is convex and increasing in d, so Newton's steps decrease to the root from this start.
        distance = length / xp.where(length > 0, xp.maximum(stiffness, length / np.pi), 1)
        for _ in range(4):
            residual = stiffness * distance - length * xp.cos(distance / 2)
            derivative = stiffness + length * xp.sin(distance / 2) / 2
            distance -= residual / xp.where(derivative > 0, derivative, 1)
        return xp.clip(stiffness * distance, 0, xp.minimum(weight, length))
