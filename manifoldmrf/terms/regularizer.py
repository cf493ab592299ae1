"""The interface of an edge cost w g(d(x_u, x_v)).

The ball relaxation sees it as a convex function of the chord r = |x_v - x_u|: psi(r) = w g(2 arcsin(r / 2)).
"""

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from manifoldmrf.terms.term import Array, Term


@dataclass(frozen=True)
class Regularizer(Term):
    """Only solvers use `apply_dual_step` and `estimate_conjugate`."""

    is_metric: ClassVar[bool] = False
    """g is the distance itself, so every w-Lipschitz potential is feasible. Otherwise only the ball applies."""
    is_truncated: ClassVar[bool] = False
    """g is the minimum of `untruncated` and a constant, so the ball relaxation does not apply."""

    @property
    def untruncated(self) -> "Regularizer":
        """A regularizer that is convex in the chord, and equals g wherever g is below its maximum."""
        return self

    @property
    def maximum(self) -> float:
        """The limit of g at long distances, which may be infinite."""
        return float(self.evaluate(np.array(np.inf)))

    @property
    def max_slope(self) -> float:
        return 1.0

    @property
    def key(self) -> str:
        """It follows the loss's key. Fingerprints of certificate format 1 do not name total variation."""
        return "" if self.is_metric else f", {super().key}"

    @abc.abstractmethod
    def compute_conjugate(self, length: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """psi*(q) at q = `length`. It may fall short only by 64 ulps of `length`, which the checker's margin covers."""

    @abc.abstractmethod
    def apply_dual_step(self, length: Array, squared_chord: Array, weight: Array, sigma: Array) -> Array:
        """The factor that takes z = p + sigma (x_v - x_u), of this length, to the new dual vector.

        The new length q solves q = psi'(r) with q + sigma r = |z|, to first order at the current chord.
        """

    @abc.abstractmethod
    def estimate_conjugate(self, squared_length: Array, weight: Array) -> Array:
        """A cheap estimate of psi*, which only steers an iteration."""
