"""f(d) = d^2 / 2."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from manifoldmrf._utils.namespace import loop_while
from manifoldmrf.terms.data_loss import DataLoss, LossCoefficients, ProximalInput
from manifoldmrf.terms.formulas import compute_arc_ratio
from manifoldmrf.terms.losses.chordal import ChordalLoss
from manifoldmrf.terms.term import Array

_CHORDAL = ChordalLoss()
_SERIES_LENGTH = 400
_MAX_NEWTON_STEPS, _MIN_NEWTON_STEP = 40, 1e-7
_TANGENT_MARGIN = 32 * 2.0**-52


@dataclass(frozen=True)
class SquaredLoss(DataLoss):
    name = "squared"
    homogeneity = 2
    has_polynomial_minorant = True

    @property
    def coefficients(self) -> LossCoefficients:
        return LossCoefficients(curvature=1.0, threshold=2 * math.pi, slope=2 * math.pi)

    def evaluate(self, distance: Array) -> Array:
        return distance**2 / 2

    def differentiate(self, distance: Array) -> Array:
        return distance

    def compute_max_distance(self, slope: np.ndarray, cost: np.ndarray) -> np.ndarray:
        return np.minimum(slope, np.sqrt(2 * cost))

    def estimate_from_chord(self, squared_chord: Array) -> Array:
        return squared_chord / 2

    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        constant, slope = compute_tangent(confidence, find_minimizer(confidence, along, across))
        return constant + _CHORDAL.minimize_with_linear_term(slope, along, across)

    def apply_proximal_step(self, problem: ProximalInput) -> tuple[Array, Array]:
        # A chordal step, stronger by t / sin t. That factor is unbounded at the antipode, where an explicit step
        # would drift, so it takes one Newton step towards its value at the new point.
        along, _, current_cosine, step, _ = problem
        xp = along.__array_namespace__()
        half_cosine = xp.sqrt(xp.clip((1 + current_cosine) / 2, 1e-6, 1))
        factor = compute_arc_ratio(half_cosine) / half_cosine
        scale, _ = _CHORDAL.apply_proximal_step(problem._replace(step=step * factor))
        new_cosine = scale * (along + step * factor)
        curvature = factor * factor * (factor + 2.29) / 9.87
        response = step * scale * xp.where(scale == 1, 1, xp.maximum(1 - new_cosine * new_cosine, 0))
        factor = xp.clip(
            factor - curvature * (new_cosine - current_cosine) / (1 + curvature * response), 1, 4 * factor
        )
        return _CHORDAL.apply_proximal_step(problem._replace(step=step * factor))

    def compute_polynomial_minorant(self, anchors: np.ndarray, degree: int) -> np.ndarray:
        # The series of d^2 / 2 in r has positive terms. Those from the power j = degree - 1 on are r^j g(r), with
        # g convex. Truncating g's series and taking its tangent at the anchor both lower it.
        series = _compute_series()
        tail = np.polynomial.Polynomial(series[degree - 1 :])
        slope = tail.deriv()(anchors)
        head = np.broadcast_to(series[: degree - 1, None], (degree - 1, len(anchors)))
        return np.vstack([head, tail(anchors) - slope * anchors, slope])


def compute_tangent(confidence: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(k, m) with confidence t^2 / 2 >= k + m (1 - cos t), equal at t = `angle`, as t^2 is convex in cos t."""
    xp = angle.__array_namespace__()
    slope = confidence * angle / xp.sin(angle)
    rise = slope * 2 * xp.sin(angle / 2) ** 2
    return confidence * angle * angle / 2 - rise * (1 + _TANGENT_MARGIN), slope


def find_minimizer(confidence: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The root of c t = |g| sin(t + phase). Its accuracy decides how tight the bound is, not whether it holds."""
    xp = along.__array_namespace__()
    norm, phase = xp.hypot(along, across), xp.arctan2(across, along)

    def take_step(t: Array, part: Array) -> tuple[Array, Array]:
        """The next t, and whether it still moves."""
        angle = t + phase[part]
        residual = confidence[part] * t - norm[part] * xp.sin(angle)
        step = xp.maximum(residual, 0) / xp.maximum(confidence[part] - norm[part] * xp.cos(angle), 1e-150)
        return xp.maximum(t - step, 0), step > _MIN_NEWTON_STEP

    # The equation is convex below this start, so Newton's steps decrease to the root without passing it.
    t = xp.minimum(np.pi - phase, norm / xp.maximum(confidence, 1e-150))
    if xp is np:
        active = np.arange(len(t))
        for _ in range(_MAX_NEWTON_STEPS):
            t[active], is_moving = take_step(t[active], active)
            if not (active := active[is_moving]).size:
                break
    else:
        t, *_ = loop_while(
            lambda state: state[1].any() & (state[2] < _MAX_NEWTON_STEPS),
            lambda state: (*take_step(state[0], ...), state[2] + 1),
            (t, xp.ones(t.shape, bool), 0),
        )
    return xp.clip(t, 1e-100, np.pi - 1e-12)


@functools.cache
def _compute_series() -> np.ndarray:
    return np.array([0.0] + [4**i / (i**2 * math.comb(2 * i, i)) for i in range(1, _SERIES_LENGTH)])
