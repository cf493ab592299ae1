"""g(d) = min(d, s), or Huber's function of that. It is not convex, so only the branch relaxation bounds it."""

import math
from dataclasses import dataclass
from typing import NoReturn

from manifoldmrf._utils.errors import InputError
from manifoldmrf.terms.regularizer import Regularizer
from manifoldmrf.terms.regularizers.huber import HuberRegularizer
from manifoldmrf.terms.regularizers.total_variation import TotalVariation
from manifoldmrf.terms.term import Array


@dataclass(frozen=True)
class TruncatedRegularizer(Regularizer):
    name = "truncated"
    default_scale = math.radians(10)
    is_truncated = True

    smoothing: float | None = None
    """The scale of Huber's function in radians, or None for the plain distance."""

    @property
    def untruncated(self) -> Regularizer:
        return TotalVariation() if self.smoothing is None else HuberRegularizer(self.smoothing)

    @property
    def key(self) -> str:
        return super().key + self.untruncated.key

    def evaluate(self, distance: Array) -> Array:
        return self.untruncated.evaluate(distance.__array_namespace__().minimum(distance, self.scale))

    def differentiate(self, distance: Array) -> Array:
        return self.untruncated.differentiate(distance) * (distance < self.scale)

    @property
    def kinks(self) -> tuple[float, ...]:
        return self.untruncated.kinks

    def bound_curvature(self, distance: Array) -> Array:
        return self.untruncated.bound_curvature(distance)

    def _reject_ball_relaxation(self, *_: Array, **__: Array) -> NoReturn:
        raise InputError("the ball relaxation does not support edge_cost='truncated'; use method 'auto'")

    compute_conjugate = apply_dual_step = estimate_conjugate = _reject_ball_relaxation
