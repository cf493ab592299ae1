"""Lower bounds on the minimum over the circle of a data term, a linear term and piecewise-linear potentials."""

import math

import numpy as np

from manifoldmrf._utils.compilation import inline_function, internal_function, scalar_kernel
from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf.certificates.field.piecewise_linear.kinks import (
    Potentials,
    append_kinks,
    evaluate_at_origin,
    merge_runs,
)
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.models.graph import Incidence
from manifoldmrf.terms.data_loss import LossCoefficients
from manifoldmrf.terms.kernels import evaluate_piecewise, get_piecewise_curvature

_MAX_DEPTH = 200

SmoothPart = tuple[LossCoefficients, float, float, float]
"""The loss, its confidence, and the force's components parallel and orthogonal to the datum."""


@inline_function
def evaluate_smooth_part(smooth: SmoothPart, t: float) -> tuple[float, float]:
    """Return c f + <g, x> at the angle t in [-pi, pi] from the datum, and the sinusoidal part's curvature."""
    loss, confidence, along, across = smooth
    chordal, versine, force = confidence * loss.chordal, 0.0, 0.0
    if chordal != 0 or along != 0 or across != 0:
        sine, cosine = math.sin(t / 2), math.cos(t / 2)
        versine = 2 * sine * sine
        force = along * (1 - versine) + across * 2 * sine * cosine
    value = confidence * evaluate_piecewise(loss, abs(t)) + chordal * versine + force
    return value, chordal * (1 - versine) - force


@inline_function
def _bound_fourth_derivative(smooth: SmoothPart) -> float:
    """Bound the magnitude of the fourth derivative of the sinusoidal part."""
    loss, confidence, along, across = smooth
    return math.hypot(along - confidence * loss.chordal, across)


def compute_node_minima(
    potentials: Potentials,
    incidence: Incidence,
    nodes: np.ndarray,
    loss: LossCoefficients,
    terms: np.ndarray,
) -> np.ndarray:
    """Return a lower bound for each of `nodes`, whose rows of `terms` are (datum, confidence, along, across)."""
    degrees = incidence.starts[nodes + 1] - incidence.starts[nodes]
    counts = potentials.counts[incidence.slots[concatenate_ranges(incidence.starts[nodes], degrees)] >> 1]
    max_kinks = np.diff(compute_starts(counts)[compute_starts(degrees)]).max(initial=0)
    kinks, scratch = np.empty((2, max_kinks + 3, 2))
    ends, minima = np.empty(degrees.max(initial=0) + 1, np.int64), np.empty(len(nodes))
    samples, stack = np.empty((max_kinks + 4, 4)), np.empty((_MAX_DEPTH, 3))
    _minimize_nodes(potentials, incidence, nodes, loss, terms, kinks, scratch, ends, samples, stack, minima)
    return minima


@scalar_kernel
def _minimize_nodes(
    potentials: Potentials,
    incidence: Incidence,
    nodes: np.ndarray,
    loss: LossCoefficients,
    terms: np.ndarray,
    kinks: np.ndarray,
    scratch: np.ndarray,
    ends: np.ndarray,
    samples: np.ndarray,
    stack: np.ndarray,
    minima: np.ndarray,
) -> None:
    """Write the bounds to `minima`. The arguments from `kinks` to `stack` are scratch space."""
    for row in range(len(nodes)):
        node = nodes[row]
        # The sweep starts and ends at the datum's antipode. The datum is a sample, since a loss may have a kink there.
        kinks[0, 0], kinks[1, 0], kinks[0, 1], kinks[1, 1] = np.pi, 2 * np.pi, 0.0, 0.0
        ends[0], run_count = 2, 1
        for entry in range(incidence.starts[node], incidence.starts[node + 1]):
            slot = incidence.slots[entry]
            ends[run_count] = append_kinks(
                potentials, slot, terms[row, 0] - np.pi, kinks, ends[run_count - 1]
            )
            run_count += 1
        smooth = (loss, terms[row, 1], terms[row, 2], terms[row, 3])
        size = ends[run_count - 1]
        sorted_kinks = scratch if merge_runs(kinks, scratch, ends[:run_count]) else kinks
        minima[row] = _minimize_node(smooth, sorted_kinks[:size], samples, stack)


@inline_function
def _bound_interval(value: float, next_value: float, concavity: float, cancelled: float) -> float:
    """Bound a function that is at least its chord minus concavity * s (1 - s), for s in [0, 1].

    `cancelled` is the magnitude of the terms that may have cancelled in `concavity`.
    """
    increment = next_value - value
    bound = min(value, next_value)
    if abs(increment) < concavity:
        bound = value - (concavity - increment) * (concavity - increment) / (4 * concavity)
    return bound - 16 * EPS * (abs(value) + abs(next_value) + concavity + cancelled)


@internal_function
def _minimize_node(smooth: SmoothPart, kinks: np.ndarray, samples: np.ndarray, stack: np.ndarray) -> float:
    """Bound one node's minimum by bisection. A row of `samples` is (angle, value, curvature, potentials' sum)."""
    linear, slope = evaluate_at_origin(kinks)
    value, curvature = evaluate_smooth_part(smooth, -np.pi)
    samples[0, 0], samples[0, 1], samples[0, 2] = -np.pi, value + linear, curvature
    count, best, variation = 1, value + linear, 0.0
    for kink in range(len(kinks)):
        t = kinks[kink, 0] - np.pi
        if t > samples[count - 1, 0]:
            linear += slope * (t - samples[count - 1, 0])
            value, curvature = evaluate_smooth_part(smooth, t)
            samples[count, 0], samples[count, 1], samples[count, 2] = t, value + linear, curvature
            samples[count, 3] = linear
            best, count = min(best, value + linear), count + 1
        slope += kinks[kink, 1]
        variation += abs(kinks[kink, 1])
    samples[0, 3] = evaluate_at_origin(kinks)[0]
    # Each kink adds a few roundings to sums that are at most pi times `variation`.
    margin = EPS * (256 * math.hypot(smooth[2], smooth[3]) + (256 + 8 * len(kinks)) * np.pi * variation)
    # Beyond this a square could overflow, and the bisection could not prune any interval.
    if not margin < 1e100:
        return -math.inf

    lower, fourth_derivative = best, _bound_fourth_derivative(smooth)
    for piece in range(count - 1):
        start, value = samples[piece, 0], samples[piece, 1]
        curvature, linear = samples[piece, 2], samples[piece, 3]
        slope = (samples[piece + 1, 3] - linear) / (samples[piece + 1, 0] - start)
        # Bisect from left to right. The stack holds the pending right endpoints.
        left, depth = start, 0
        for column in range(3):
            stack[0, column] = samples[piece + 1, column]
        while depth >= 0:
            right, next_value, next_curvature = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            squared = (right - left) * (right - left)
            # No interval spans the datum, so the piecewise part has its largest curvature at the nearer end.
            piecewise = smooth[1] * get_piecewise_curvature(smooth[0], min(abs(left), abs(right)))
            max_curvature = piecewise + max(curvature, next_curvature) + fourth_derivative * squared / 8
            concavity = max(max_curvature, 0.0) * squared / 2
            increment = next_value - value
            bound = _bound_interval(value, next_value, concavity, smooth[1] * squared * smooth[0].chordal)
            if bound < best - margin - 1e-140 and depth + 1 < _MAX_DEPTH and squared > 1e-200:
                fraction = min(max(0.5 - increment / (2 * concavity), 0.1), 0.9) if concavity > 0 else 0.5
                t = left + fraction * (right - left)
                if left < t < right:
                    depth += 1
                    smooth_value, stack[depth, 2] = evaluate_smooth_part(smooth, t)
                    stack[depth, 0], stack[depth, 1] = t, smooth_value + linear + slope * (t - start)
                    best = min(best, stack[depth, 1])
                    continue
            lower = min(lower, bound)
            left, value, curvature, depth = right, next_value, next_curvature, depth - 1
    return lower - margin
