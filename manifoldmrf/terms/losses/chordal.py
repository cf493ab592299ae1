"""f(d) = 1 - cos d, the negative log-likelihood of von Mises-Fisher noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from manifoldmrf.terms.data_loss import DataLoss, LossCoefficients, ProximalInput
from manifoldmrf.terms.formulas import TINY, rsqrt
from manifoldmrf.terms.term import Array


@dataclass(frozen=True)
class ChordalLoss(DataLoss):
    name = "chordal"
    has_polynomial_minorant = True
    is_linear = True

    @property
    def coefficients(self) -> LossCoefficients:
        return LossCoefficients(chordal=1.0)

    def evaluate(self, distance: Array) -> Array:
        return 2 * distance.__array_namespace__().sin(distance / 2) ** 2  # 1 - cos, without its cancellation

    def differentiate(self, distance: Array) -> Array:
        return distance.__array_namespace__().sin(distance)

    def compute_max_distance(self, slope: np.ndarray, cost: np.ndarray) -> np.ndarray:
        # Beyond a right angle f(d) / d exceeds 1 / 2, and before it sin d <= slope.
        by_slope = np.where(slope < 0.5, np.arcsin(np.minimum(slope, 0.5)), np.inf)
        return np.minimum(by_slope, 2 * np.arcsin(np.sqrt(np.minimum(cost / 2, 1))))

    def rescale(self, factor: int, max_angle: Array) -> tuple[Array, Self]:
        # 1 - cos 2t = 2 (1 + cos t) (1 - cos t)
        return (2 + 2 * np.cos(max_angle), self) if factor == 2 else super().rescale(factor, max_angle)

    def estimate_from_chord(self, squared_chord: Array) -> Array:
        return squared_chord / 2

    def compute_chordal_weight(self, distance: np.ndarray) -> np.ndarray:
        return np.ones_like(distance)

    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        # c - |c y - g|, written so that its rounding error is relative to |g| and not to c.
        xp = along.__array_namespace__()
        denominator = confidence + xp.sqrt((confidence - along) ** 2 + across * across)
        return (along * (2 * confidence - along) - across * across) / xp.maximum(denominator, 1e-150)

    def apply_proximal_step(self, problem: ProximalInput) -> tuple[Array, Array]:
        along, squared_norm, _, step, min_norm = problem
        xp = along.__array_namespace__()
        inverse_norm = rsqrt(xp.maximum(squared_norm + step * (2 * along + step), TINY))
        factor = xp.maximum(xp.minimum(inverse_norm, 1), min_norm * inverse_norm)
        return factor, factor * step
