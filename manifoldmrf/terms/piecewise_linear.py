"""A cost that the user gives as a table, and its forms as a data loss and as a regularizer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.terms.data_loss import DataLoss
from manifoldmrf.terms.losses.l1 import find_local_minimizer
from manifoldmrf.terms.regularizer import Regularizer
from manifoldmrf.terms.term import Array, Term

MAX_POINTS = 1024
MAX_COST = 1e30
MIN_SPACING = 1e-9
"""In radians. It keeps the slopes, and with them the checkers' margins, finite."""
_MARGIN = 32 * 2.0**-52


@dataclass(frozen=True, init=False)
class PiecewiseLinear:
    """A function of the geodesic distance, for use as `data_term` or `edge_cost` on the circle or the sphere.

    It equals `numpy.interp(d, distances, costs)`: linear between the points, and constant outside their range.
    It need not be convex or monotone. It is plain data, so a certificate stores it.

    Args:
        distances: From 2 to 1,024 strictly increasing distances in radians, none of them negative.
        costs: The non-negative cost at each distance.

    Raises:
        InputError: The arguments differ in length, or have an invalid value.
    """

    distances: tuple[float, ...]
    costs: tuple[float, ...]

    def __init__(self, distances: Any, costs: Any) -> None:
        distances = as_array("distances", distances).astype(np.float64) + 0.0
        costs = as_array("costs", costs).astype(np.float64) + 0.0
        if distances.ndim != 1 or costs.shape != distances.shape or not 2 <= len(costs) <= MAX_POINTS:
            raise InputError(
                f"distances and costs must be sequences of one length from 2 to {MAX_POINTS:,}, "
                f"but their shapes are {distances.shape} and {costs.shape}"
            )
        is_valid = (distances >= 0) & (distances <= 4 * np.pi)
        raise_where(~is_valid, "distances", distances, "in radians, from 0 to 4 pi")
        is_increasing = np.diff(distances, prepend=-1) >= MIN_SPACING
        raise_where(~is_increasing, "distances", distances, f"increasing by at least {MIN_SPACING:g}")
        raise_where(~((costs >= 0) & (costs <= MAX_COST)), "costs", costs, f"between 0 and {MAX_COST:g}")
        object.__setattr__(self, "distances", tuple(distances.tolist()))
        object.__setattr__(self, "costs", tuple(costs.tolist()))

    def __call__(self, distance: Any) -> Any:
        """Evaluate the cost.

        Args:
            distance: A number or an array, in radians.

        Returns:
            The costs, in the shape of `distance`.
        """
        return np.interp(distance, self.distances, self.costs)


@dataclass(frozen=True, kw_only=True)
class _TabulatedTerm(Term):
    name = "piecewise-linear"
    is_tabulated = True

    function: PiecewiseLinear

    @property
    def setting(self) -> PiecewiseLinear:
        return self.function

    @property
    def key(self) -> str:
        numbers = " ".join(number.hex() for number in self.function.distances + self.function.costs)
        return f"({self.name} {numbers})"

    @cached_property
    def _segments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The S + 1 distances from 0 to pi between which it is linear, their costs, and the S slopes."""
        distances, costs = np.array(self.function.distances), np.array(self.function.costs)
        knots = np.unique([0, np.pi, *distances[distances < np.pi]])
        slopes = np.pad(np.diff(costs) / np.diff(distances), 1)
        return knots, self.function(knots), slopes[np.searchsorted(distances, knots[:-1], "right")]

    @property
    def kinks(self) -> tuple[float, ...]:
        return tuple(self._segments[0])

    @property
    def max_slope(self) -> float:
        return float(np.abs(self._segments[2]).max())

    def bound_curvature(self, distance: np.ndarray) -> float:
        return 0.0

    def evaluate(self, distance: Array) -> Array:
        # Just before a cost of 0, the interpolation can round to a negative value, which is below the bound 0.
        return np.maximum(self.function(distance), 0)

    def differentiate(self, distance: Array) -> Array:
        knots, _, slopes = self._segments
        return slopes[np.searchsorted(knots[1:-1], distance, "right")]

    def _minimize_with_sinusoid(
        self, factor: np.ndarray, along: np.ndarray, across: np.ndarray, frequency: float
    ) -> np.ndarray:
        """Bound the minimum of factor f(t) + along cos(frequency t) - across sin(frequency t), for across >= 0."""
        knots, costs, slopes = self._segments

        def evaluate_at(t: Any, cost: Any) -> np.ndarray:
            return factor * cost + along * np.cos(frequency * t) - across * np.sin(frequency * t)

        minimum = evaluate_at(knots[-1], costs[-1] * (1 - _MARGIN))
        for index, slope in enumerate(slopes):
            # A segment's minimum is at one of its ends, or at its only stationary point of positive curvature.
            t = find_local_minimizer(factor * slope / frequency, along, across) / frequency
            t = np.clip(t, knots[index], knots[index + 1])
            start_cost = costs[index] * (1 - _MARGIN)
            rise = slope * (t - knots[index])
            minimum = np.minimum(minimum, evaluate_at(knots[index], start_cost))
            minimum = np.minimum(minimum, evaluate_at(t, start_cost + rise - _MARGIN * np.abs(rise)))
        return minimum

    def _reject_method(self, *_: Array, **__: Array) -> NoReturn:
        raise InputError("a PiecewiseLinear term needs method='auto' and explicit settings, without tiles")


@dataclass(frozen=True, kw_only=True)
class TabulatedLoss(_TabulatedTerm, DataLoss):
    has_kink = True

    @property
    def coefficients(self) -> NoReturn:
        self._reject_method()

    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        return self._minimize_with_sinusoid(confidence, along, across, 1.0)

    apply_proximal_step = _TabulatedTerm._reject_method


@dataclass(frozen=True, kw_only=True)
class TabulatedRegularizer(_TabulatedTerm, Regularizer):
    @property
    def maximum(self) -> NoReturn:
        """The branch relaxation, which reads it, assumes a non-decreasing cost with a slope of at most 1."""
        self._reject_method()

    def compute_conjugate(self, length: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # The chord is 2 sin(d / 2). A negative result also covers its own share of the sum's rounding error.
        minimum = self._minimize_with_sinusoid(weight, np.zeros_like(length), 2 * length, 0.5)
        return 8 * _MARGIN * np.abs(minimum) - minimum

    apply_dual_step = estimate_conjugate = _TabulatedTerm._reject_method
