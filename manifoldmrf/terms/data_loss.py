"""The interface of a data term f(d(x, y)), where y is the node's datum."""

import abc
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from manifoldmrf.terms.term import Array, Term


class LossCoefficients(NamedTuple):
    """A loss as numbers, so that one compiled numba kernel serves all losses.

    f(t) = chordal (1 - cos t) + curvature min(t, threshold)^2 / 2 + slope max(t - threshold, 0). The last two
    terms have a continuous derivative at a positive `threshold`.
    """

    chordal: float = 0.0
    curvature: float = 0.0
    threshold: float = 0.0
    slope: float = 0.0


class ProximalInput(NamedTuple):
    """The problem: minimize step f(x) + |x - v|^2 / 2 over min_norm <= |x| <= 1."""

    along: Array
    """<v, y>"""
    squared_norm: Array
    """|v|^2"""
    current_cosine: Array
    """<x, y> at the current iterate."""
    step: Array
    min_norm: Array
    """0 in the ball, where f is the convex envelope of the loss, and 1 on the sphere."""


@dataclass(frozen=True)
class DataLoss(Term):
    """Only solvers use `apply_proximal_step`, `estimate_from_chord` and `compute_chordal_weight`."""

    is_linear: ClassVar[bool] = False
    """The loss is an affine function of the unit vector x, so it is smooth at the antipode and its own minorant."""
    has_polynomial_minorant: ClassVar[bool] = False
    """The hierarchy supports it: it is linear, it is the distance, or it has `compute_polynomial_minorant`."""

    @property
    @abc.abstractmethod
    def coefficients(self) -> LossCoefficients:
        """The same function for numba kernels."""

    @abc.abstractmethod
    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        """The minimum of confidence f(t) + along cos t - across sin t over t in [0, pi], for across >= 0.

        The result may exceed the minimum only by 64 ulps of hypot(along, across) and of itself, which the
        checker's margin covers.
        """

    @abc.abstractmethod
    def apply_proximal_step(self, problem: ProximalInput) -> tuple[Array, Array]:
        """Factors (a, b) such that x = a v + b y solves `problem`, or approximates it with the same fixed points."""

    @property
    def max_slope(self) -> float:
        loss = self.coefficients
        return loss.chordal + (loss.slope if loss.threshold < np.pi else loss.curvature * np.pi)

    def bound_curvature(self, distance: Array) -> Array:
        loss = self.coefficients
        if loss.chordal:
            return loss.chordal * np.maximum(np.cos(distance), 0) + loss.curvature
        return loss.curvature * (distance < loss.threshold)

    def compute_max_distance(self, slope: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """Bound d, perhaps by inf, if f(d) <= `cost` and f(d) - f(t) <= `slope` (d - t) for all t below d."""
        return np.full_like(slope, np.inf)

    def estimate_from_chord(self, squared_chord: Array) -> Array:
        """A cheap estimate of the value, which only steers an iteration."""
        return self.evaluate(squared_chord.__array_namespace__().sqrt(squared_chord))

    def compute_chordal_weight(self, distance: np.ndarray) -> np.ndarray:
        """f'(t) / sin t: the factor on 1 - cos t that gives the same gradient at this distance."""
        distance = np.maximum(distance, 1e-30)
        return self.differentiate(distance) / (distance * np.maximum(np.sinc(distance / np.pi), 1e-9))

    def compute_polynomial_minorant(self, anchors: np.ndarray, degree: int) -> np.ndarray:
        """Coefficients (degree + 1, B) in r = sin(t / 2)^2 of polynomials below f that touch it near r = `anchors`.

        The hierarchy does not call it for a linear loss, or for one with a kink.
        """
        raise NotImplementedError(self.name)
