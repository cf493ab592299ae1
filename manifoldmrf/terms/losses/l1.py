"""f(d) = d."""

import math
from dataclasses import dataclass

import numpy as np

from manifoldmrf.terms.data_loss import DataLoss, LossCoefficients, ProximalInput
from manifoldmrf.terms.formulas import TINY, compute_arc_ratio, rsqrt
from manifoldmrf.terms.term import Array

_ENVELOPE_ANGLE = 2.331122370414423
"""The convex envelope of the distance leaves the sphere at the angle t with tan(t / 2) = t."""


@dataclass(frozen=True)
class L1Loss(DataLoss):
    name = "l1"
    homogeneity = 1
    has_polynomial_minorant = True
    has_kink = True

    @property
    def coefficients(self) -> LossCoefficients:
        return LossCoefficients(slope=1.0)

    def evaluate(self, distance: Array) -> Array:
        return distance

    def differentiate(self, distance: Array) -> Array:
        return distance.__array_namespace__().ones_like(distance)

    def compute_max_distance(self, slope: np.ndarray, cost: np.ndarray) -> np.ndarray:
        return np.where(slope < 1, 0.0, cost)

    def minimize_with_linear_term(
        self, confidence: np.ndarray, along: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        t = find_local_minimizer(confidence, along, across)
        at_ends = np.minimum(along, confidence * np.pi - along)
        return np.minimum(at_ends, confidence * t + along * np.cos(t) - across * np.sin(t))

    def apply_proximal_step(self, problem: ProximalInput) -> tuple[Array, Array]:
        along, squared_norm, _, step, min_norm = problem
        xp = along.__array_namespace__()
        # Rounding hides any shorter component across y, and the step divides by it.
        min_squared = xp.finfo(squared_norm.dtype).eps * squared_norm
        across = xp.sqrt(xp.maximum(squared_norm - along * along, min_squared) + TINY)
        sphere_across, sphere_along = _rotate_to_datum(along, across, squared_norm, step)

        # Inside, the envelope is a cone: linear along each chord from y. Find the chord, then the distance along it.
        depth = xp.maximum(1 - along, 0)
        outward = across * rsqrt(depth * depth + across * across)
        for _ in range(3):
            side = across - step * compute_arc_ratio(outward, derivative=1)
            inverse_norm = rsqrt(depth * depth + side * side + TINY)
            inward, outward = depth * inverse_norm, side * inverse_norm
        distance = xp.maximum(depth * inward + across * outward - step * compute_arc_ratio(outward), 0)
        # Between the longest such chords it is planar.
        planar_depth = depth - step * (1 / math.sin(_ENVELOPE_ANGLE))
        is_planar = planar_depth > across * _ENVELOPE_ANGLE
        inner_across = xp.where(is_planar, across, distance * outward)
        inner_depth = xp.where(is_planar, planar_depth, distance * inward)

        is_inside = ((inner_across**2 + inner_depth**2 < 2 * inner_depth) | (distance == 0)) & (min_norm < 1)
        scale = xp.where(is_inside, inner_across, sphere_across) / across
        # In the ball the step is convex and symmetric about y, so it moves no point away from that axis.
        scale = xp.where(min_norm < 1, xp.minimum(scale, 1), scale)
        return scale, xp.where(is_inside, 1 - inner_depth, sphere_along) - scale * along


def find_local_minimizer(confidence: np.ndarray, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """The only candidate between the ends: where sin(t + phase) = c / |g|, with a negative cosine."""
    sine = confidence / np.maximum(np.maximum(np.hypot(along, across), confidence), 1e-150)
    return np.clip(np.pi - np.arcsin(sine) - np.arctan2(across, along), 0, np.pi)


def _rotate_to_datum(along: Array, across: Array, squared_norm: Array, step: Array) -> tuple[Array, Array]:
    """The sine and cosine from y of v, after a rotation towards y by arcsin(step / |v|) that stops at y."""
    xp = along.__array_namespace__()
    adjacent = xp.sqrt(xp.maximum(squared_norm - step * step, TINY))
    inverse = 1 / (squared_norm + TINY)
    sine, cosine = (across * adjacent - along * step) * inverse, (along * adjacent + across * step) * inverse
    is_free = (sine > 0) & (squared_norm > step * step)
    return xp.where(is_free, sine, 0), xp.where(is_free, cosine, 1)
