"""f(d) = d^2 / (2 s) up to the scale s, and d - s / 2 beyond."""

from dataclasses import dataclass

import numpy as np

from manifoldmrf.terms.data_loss import DataLoss, LossCoefficients, ProximalInput
from manifoldmrf.terms.formulas import TINY, compute_arc_ratio, evaluate_huber
from manifoldmrf.terms.losses import l1, squared
from manifoldmrf.terms.losses.chordal import ChordalLoss
from manifoldmrf.terms.term import Array


@dataclass(frozen=True)
class HuberLoss(DataLoss):
    name = "huber"
    default_scale = 0.5
    homogeneity = 1

    @property
    def coefficients(self) -> LossCoefficients:
        return LossCoefficients(curvature=1 / self.scale, threshold=self.scale, slope=1.0)

    def evaluate(self, distance: Array) -> Array:
        return evaluate_huber(distance, self.scale)

    def differentiate(self, distance: Array) -> Array:
        return distance.__array_namespace__().minimum(distance / self.scale, 1)

    def compute_max_distance(self, slope: np.ndarray, cost: np.ndarray) -> np.ndarray:
        return np.where(slope < 1, slope * self.scale, cost + self.scale / 2)

    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        end = min(self.scale, np.pi)

        def evaluate_at(t: np.ndarray) -> np.ndarray:
            return confidence * self.evaluate(t) + along * np.cos(t) - across * np.sin(t)

        # Up to `end` the loss lies above a chordal tangent. If the minimizer with that tangent lies beyond `end`,
        # the function decreases all the way there, and the candidates of the linear piece cover it.
        curvature = confidence / self.scale
        anchor = np.minimum(squared.find_minimizer(curvature, along, across), end)
        constant, slope = squared.compute_tangent(curvature, anchor)
        quadratic_minimum = constant + ChordalLoss().minimize_with_linear_term(slope, along, across)
        is_inside = (np.arctan2(across, slope - along) <= end) | (anchor < end)
        candidates = [
            np.array(end),
            np.array(np.pi),
            np.maximum(l1.find_local_minimizer(confidence, along, across), end),
        ]
        return np.minimum.reduce(
            [np.where(is_inside, quadratic_minimum, np.inf), *map(evaluate_at, candidates)]
        )

    def apply_proximal_step(self, problem: ProximalInput) -> tuple[Array, Array]:
        # The squared loss over max(t, s) has the same gradient at the current distance t.
        xp = problem.along.__array_namespace__()
        squared_sine = xp.clip((1 - problem.current_cosine) / 2, 0, 1)
        distance = 2 * xp.sqrt(squared_sine + TINY) * compute_arc_ratio(xp.sqrt(1 - squared_sine + TINY))
        step = problem.step / xp.maximum(distance, self.scale)
        return squared.SquaredLoss().apply_proximal_step(problem._replace(step=step))
