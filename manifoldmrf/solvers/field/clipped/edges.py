"""Newton steps on one edge's vector at a time, to raise the smoothed minima of its two nodes.

With sample values h_j and smoothing mu, a node's smoothed minimum is the maximum of t + mu sum_j log(h_j - t) over
the level t. The barrier's shares mu / (h_j - t) sum to 1, and are the node's measure.
"""

import math

import numpy as np

from manifoldmrf.solvers.field.arithmetic import (
    compute_inner_products,
    compute_shape,
    copy,
    dot,
    evaluate_potential,
    inlined,
    inner,
    kernel,
    solve_definite,
)
from manifoldmrf.solvers.field.clipped.nodes import Nodes

_MAX_LENGTH_RATIO = 1e3
"""Of a vector to its weight. A longer one would only sharpen a peak that is narrower than the sample spacing."""
_MIN_DAMPING = 1.0
HUB_DEGREE = 16
"""A node with k times this degree counts as k nodes, each with a k-th of its slack and of its smoothing."""
_SHARPNESS_PENALTY = 15.0
"""In units of the smoothing. Without it, the potentials develop peaks between the samples."""


def sweep_edges(
    nodes: Nodes, indices: np.ndarray, ends: np.ndarray, dampings: np.ndarray, levels: np.ndarray
) -> None:
    """Take a step on each edge in `indices`, forward and then backward.

    Updates `dampings` and `levels` in place.
    """
    _, d, samples = nodes.points.shape
    symmetric_order = np.concatenate([indices, indices[::-1]])
    _sweep_edges(
        nodes, symmetric_order, ends, dampings, levels, np.empty((6 + d, 2, samples)), np.empty((3, d, d))
    )


@inner
def _solve_level(values: np.ndarray, smoothing: float, depth: float) -> tuple[float, float]:
    """The optimal level t and its depth below the minimum of `values`, from the initial estimate `depth`."""
    minimum = values[0]
    for j in range(len(values)):
        minimum = min(minimum, values[j])
    depth = min(max(depth, smoothing), len(values) * smoothing)
    for _ in range(12):
        total = squares = 0.0
        for j in range(len(values)):
            inverse = 1 / (values[j] - minimum + depth)
            total += inverse
            squares += inverse * inverse
        step = (smoothing * total - 1) * total / squares
        depth = max(depth + step, smoothing)
        if abs(step) < 0.05 * depth:
            break
    return minimum - depth, depth


@kernel
def set_levels(nodes: Nodes, indices: np.ndarray, levels: np.ndarray) -> None:
    """Write the level and its depth to `levels` (n, 2), at the nodes `indices`."""
    for node in indices:
        levels[node, 0], levels[node, 1] = _solve_level(
            nodes.values[node], nodes.smoothing[node], levels[node, 1]
        )


@inlined
def _add_node_derivatives(
    nodes: Nodes,
    edge: int,
    node: int,
    side: int,
    level: float,
    rows: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> float:
    """Add one node's gradient in p, and the lower triangle of its negated Hessian except for one term.

    That term is the curvature of the band's width, which is unbounded. Returns its coefficient.
    """
    vector, weight, sign = nodes.vectors[edge], nodes.weights[edge], 2.0 * side - 1
    points, values, smoothing = nodes.points[node], nodes.values[node], nodes.smoothing[node]
    length, band = compute_shape(vector, weight)
    others, inverse, sines, rates = rows[0, side], rows[1, side], rows[2, 0], rows[2, 1]
    shares, inside, cross_terms = rows[3, 0], rows[3, 1], rows[4, 0]
    compute_inner_products(points, vector, sines)
    total = squares = 0.0
    for j in range(len(values)):
        others[j] = values[j] - sign * evaluate_potential(sines[j], weight, length, band)
        inverse[j] = 1 / (values[j] - level)
        total += inverse[j]
        squares += inverse[j] * inverse[j]
    # One more Newton step on the level makes the shares add up to 1 exactly.
    correction = (1 - smoothing * total) / squares
    rotation_term = band_term = 0.0
    for j in range(len(values)):
        within = 1.0 if abs(sines[j]) < band * length else 0.0
        sines[j] = min(max(sines[j] / length, -band), band)
        secant = 1 / math.sqrt(max(1 - sines[j] * sines[j], 1e-12))
        rates[j] = secant * weight / length
        shares[j] = sign * inverse[j] * (smoothing + correction * inverse[j])
        inside[j] = shares[j] * within
        cross_terms[j] = inside[j] * sines[j] * secant / weight
        rotation_term += shares[j] * rates[j] * sines[j] / length
        band_term += (shares[j] - inside[j]) * sines[j]
    for i in range(len(vector)):
        feature, centred, axis, row = rows[6 + i, 0], rows[6 + i, 1], vector[i] / length, points[i]
        derivative = mean = mixed_term = 0.0
        for j in range(len(values)):
            feature[j] = rates[j] * (row[j] - sines[j] * axis)
            derivative += feature[j] * shares[j]
            mean += feature[j] * inverse[j] * inverse[j]
            mixed_term += feature[j] * inside[j]
        gradient[i] += derivative
        for j in range(len(values)):
            centred[j] = (feature[j] - mean / squares) * inverse[j]
        for k in range(i + 1):
            entry, other_feature, other_spread = 0.0, rows[6 + k, 0], rows[6 + k, 1]
            for j in range(len(values)):
                entry += (
                    smoothing * centred[j] * other_spread[j] - cross_terms[j] * feature[j] * other_feature[j]
                )
            hessian[i, k] += entry + rotation_term * ((i == k) - axis * vector[k] / length)
        for k in range(len(vector)):
            hessian[max(i, k), min(i, k)] += (1 + (i == k)) * mixed_term * vector[k] / (length * length)
    return band_term


@inner
def _evaluate_trial(
    nodes: Nodes, edge: int, node: int, side: int, vector: np.ndarray, levels: np.ndarray, rows: np.ndarray
) -> tuple[float, float, float]:
    """The gain in one node's smoothed minimum, its level and its depth, if the edge had `vector`."""
    weight, sign, smoothing = nodes.weights[edge], 2.0 * side - 1, nodes.smoothing[node]
    length, band = compute_shape(vector, weight)
    others, inverse, values = rows[0, side], rows[1, side], rows[5, side]
    compute_inner_products(nodes.points[node], vector, values)
    for j in range(len(values)):
        values[j] = others[j] + sign * evaluate_potential(values[j], weight, length, band)
    level, depth = _solve_level(values, smoothing, levels[node, 1])
    product = 1.0
    for j in range(len(values)):
        product *= min((values[j] - level) * inverse[j], 30.0)
    return level - levels[node, 0] + smoothing * math.log(product + 1e-300), level, depth


@inlined
def _compute_sharpness(vector: np.ndarray, weight: float) -> float:
    """Approximately log(|p| / w), with zero derivative at |p| = w."""
    length, band = compute_shape(vector, weight)
    return math.log(length / weight) - band * band / 2


@kernel
def _sweep_edges(
    nodes: Nodes,
    indices: np.ndarray,
    ends: np.ndarray,
    dampings: np.ndarray,
    levels: np.ndarray,
    rows: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """`rows` and `scratch` are scratch space."""
    gradient, step, trial, hessian, system = (
        scratch[0, 0],
        scratch[0, 1],
        scratch[0, 2],
        scratch[1],
        scratch[2],
    )
    for edge in indices:
        vector, weight, tail, head = nodes.vectors[edge], nodes.weights[edge], ends[edge, 0], ends[edge, 1]
        length, band = compute_shape(vector, weight)
        for i in range(len(vector)):
            gradient[i] = 0
            for k in range(i + 1):
                hessian[i, k] = 0
        band_term = 0.0
        for side in range(2):
            node = ends[edge, side]
            band_term += _add_node_derivatives(
                nodes, edge, node, side, levels[node, 0], rows, gradient, hessian
            )
        band_term = max(band_term, 0.0) * (weight / length) ** 2 / (length**3 * max(band * band, 1e-14))
        smoothing = 0.0
        for side in range(2):
            node = ends[edge, side]
            smoothing += nodes.smoothing[node] / max(
                (nodes.starts[node + 1] - nodes.starts[node]) / HUB_DEGREE, 1.0
            )
        unit, failure_count = smoothing / (length * length), 0
        for i in range(len(vector)):
            gradient[i] -= _SHARPNESS_PENALTY * unit * band * band * vector[i]
        for _ in range(30):
            damping = dampings[edge]
            for i in range(len(vector)):
                step[i] = gradient[i]
                for k in range(i + 1):
                    system[i, k] = hessian[i, k] + band_term * vector[i] * vector[k]
                system[i, i] += damping * unit
            dampings[edge] = 4 * damping
            if not solve_definite(system, step):
                continue
            predicted_gain = dot(gradient, step)
            if predicted_gain < 0.01 * smoothing:
                dampings[edge] = max(damping / 4, _MIN_DAMPING)
                break
            for i in range(len(vector)):
                trial[i] = vector[i] + step[i]
            shrink = min(_MAX_LENGTH_RATIO * weight / math.sqrt(dot(trial, trial) + 1e-300), 1.0)
            for i in range(len(vector)):
                trial[i] *= shrink
            tail_gain, tail_level, tail_depth = _evaluate_trial(nodes, edge, tail, 0, trial, levels, rows)
            head_gain, head_level, head_depth = _evaluate_trial(nodes, edge, head, 1, trial, levels, rows)
            cost = (
                _SHARPNESS_PENALTY
                * smoothing
                * (_compute_sharpness(trial, weight) - _compute_sharpness(vector, weight))
            )
            if tail_gain + head_gain > cost:
                copy(trial, vector)
                copy(rows[5, 0], nodes.values[tail])
                copy(rows[5, 1], nodes.values[head])
                levels[tail, 0], levels[tail, 1] = tail_level, tail_depth
                levels[head, 0], levels[head, 1] = head_level, head_depth
                dampings[edge] = max(damping / 4, _MIN_DAMPING)
                break
            dampings[edge] = max(4 * damping, 2 * predicted_gain / (unit * dot(step, step) + 1e-300))
            failure_count += 1
            if failure_count == 5:
                break
