"""g(d) = d."""

from dataclasses import dataclass

import numpy as np

from manifoldmrf.terms.formulas import TINY, compute_arc_ratio, rsqrt
from manifoldmrf.terms.regularizer import Regularizer
from manifoldmrf.terms.term import Array


@dataclass(frozen=True)
class TotalVariation(Regularizer):
    name = "tv"
    has_kink = True
    homogeneity = 1
    is_metric = True

    def evaluate(self, distance: Array) -> Array:
        return distance

    def differentiate(self, distance: Array) -> Array:
        return distance.__array_namespace__().ones_like(distance)

    def compute_conjugate(self, length: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # psi*(q) = 2 s - 2 w arctan(s / w), with s^2 = max(q^2 - w^2, 0).
        xp = length.__array_namespace__()
        excess = xp.sqrt(xp.maximum(length - weight, 0) * (length + weight))
        return 2 * (excess - weight * xp.arctan2(excess, weight))

    def apply_dual_step(self, length: Array, squared_chord: Array, weight: Array, sigma: Array) -> Array:
        # One implicit step is stable for any sigma, and has the exact fixed points. Since q <= |z|, the chord is
        # no longer than that of |z|, and linearizing beyond it would stall the step.
        xp = length.__array_namespace__()
        ratio = xp.minimum(weight / (length + TINY), 1)
        min_squared_cosine = xp.maximum(ratio * ratio, 8 * xp.finfo(length.dtype).eps)
        squared_sine = xp.minimum(squared_chord / 4, 1 - min_squared_cosine)
        # TINY keeps the derivative finite at a sine of 0.
        sine, squared_cosine = xp.sqrt(squared_sine + TINY), 1 - squared_sine
        numerator = 2 * sigma * (squared_cosine - squared_sine) + sine * length
        denominator = 2 * sigma * squared_cosine * xp.sqrt(squared_cosine) + weight * sine
        return xp.minimum(ratio * xp.maximum(numerator / (denominator + TINY), 1), 1)

    def estimate_conjugate(self, squared_length: Array, weight: Array) -> Array:
        xp = weight.__array_namespace__()
        cosine = xp.minimum(weight * rsqrt(squared_length + TINY), 1)
        excess = xp.sqrt(xp.maximum(squared_length - weight * weight, 0))
        return 2 * excess * (1 - cosine * compute_arc_ratio(cosine))
