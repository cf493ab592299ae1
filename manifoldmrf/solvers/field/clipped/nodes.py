"""Each node's function at a few sample points, and the local search for points with lower values."""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf.solvers.field.arithmetic import (
    arcsin,
    compute_inner_products,
    compute_shape,
    copy,
    dot,
    evaluate_potential,
    inlined,
    inner,
    kernel,
    scalar_kernel,
    solve_definite,
)
from manifoldmrf.terms.data_loss import LossCoefficients
from manifoldmrf.terms.kernels import differentiate_piecewise, evaluate_piecewise, get_piecewise_curvature

CUT_COUNT = 22
"""A node's last samples form a ring buffer for cuts: the local minimizers that the search finds."""
_NEWTON_STEPS = 6


class Nodes(NamedTuple):
    """The sampled functions of n nodes, and the potentials of their M edges."""

    loss: LossCoefficients
    confidence: np.ndarray
    data: np.ndarray
    starts: np.ndarray
    """With `edges` and `signs`, the rows of the incidence matrix."""
    edges: np.ndarray
    signs: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray
    points: np.ndarray
    """(n, d, K) samples."""
    values: np.ndarray
    """(n, K) the function at the samples."""
    smoothing: np.ndarray
    """(n,) the factor on the barrier that smooths the minimum of the values."""
    cut_counts: np.ndarray


def evaluate_samples(nodes: Nodes) -> None:
    """Fill `nodes.values`."""
    _evaluate_samples(nodes, np.empty(nodes.values.shape[1]))


def add_cuts(nodes: Nodes, indices: np.ndarray, starts: np.ndarray) -> None:
    """Minimize from `starts` (n, d) at the nodes `indices`, and add the minimizers that the samples miss."""
    _, d, samples = nodes.points.shape
    _add_cuts(nodes, indices, starts.copy(), np.empty((3, d, d)), np.empty(samples))


def select_starts(nodes: Nodes, indices: np.ndarray, min_distances: np.ndarray) -> np.ndarray:
    """At each node in `indices`, the sample with the least rise per distance from the lowest sample.

    Only samples farther than `min_distances` count, where distances are 1 - cos. Where that is 0, the result is
    the lowest sample itself.
    """
    starts = np.empty((len(indices), nodes.points.shape[1]))
    _select_starts(nodes, indices, min_distances, starts, np.empty(nodes.values.shape[1]))
    return starts


@inlined
def _evaluate_loss(loss: LossCoefficients, cosine: float) -> float:
    piecewise = evaluate_piecewise(loss, math.pi / 2 - arcsin(cosine)) if loss.slope != 0 else 0.0
    return loss.chordal * (1 - cosine) + piecewise


@kernel
def _evaluate_samples(nodes: Nodes, products: np.ndarray) -> None:
    for node in range(len(nodes.values)):
        points, values = nodes.points[node], nodes.values[node]
        compute_inner_products(points, nodes.data[node], products)
        for j in range(len(values)):
            values[j] = nodes.confidence[node] * _evaluate_loss(nodes.loss, products[j])
        for k in range(nodes.starts[node], nodes.starts[node + 1]):
            vector, weight, sign = (
                nodes.vectors[nodes.edges[k]],
                nodes.weights[nodes.edges[k]],
                nodes.signs[k],
            )
            length, band = compute_shape(vector, weight)
            compute_inner_products(points, vector, products)
            for j in range(len(values)):
                values[j] += sign * evaluate_potential(products[j], weight, length, band)


@inner
def _evaluate_node(nodes: Nodes, node: int, x: np.ndarray) -> float:
    value = nodes.confidence[node] * _evaluate_loss(nodes.loss, dot(nodes.data[node], x))
    for k in range(nodes.starts[node], nodes.starts[node + 1]):
        vector, weight = nodes.vectors[nodes.edges[k]], nodes.weights[nodes.edges[k]]
        length, band = compute_shape(vector, weight)
        value += nodes.signs[k] * evaluate_potential(dot(vector, x), weight, length, band)
    return value


@inlined
def _add_term(
    gradient: np.ndarray, hessian: np.ndarray, vector: np.ndarray, x: np.ndarray, first: float, second: float
) -> None:
    """Add the derivatives of a function of <vector, x>, whose own derivatives are `first` and `second`."""
    along = dot(vector, x)
    for i in range(len(x)):
        gradient[i] += first * vector[i]
        for j in range(i + 1):
            hessian[i, j] += second * (vector[i] - along * x[i]) * (vector[j] - along * x[j])


@inlined
def _compute_derivatives(
    nodes: Nodes, node: int, x: np.ndarray, gradient: np.ndarray, hessian: np.ndarray
) -> None:
    """The gradient and the lower triangle of the Hessian on the sphere."""
    for i in range(len(x)):
        gradient[i] = 0
        for j in range(i + 1):
            hessian[i, j] = 0
    cosine, first, second = dot(nodes.data[node], x), -nodes.loss.chordal, 0.0
    if nodes.loss.slope != 0:
        cosecant, angle = (
            1 / math.sqrt(max(1 - cosine * cosine, 1e-12)),
            max(math.pi / 2 - arcsin(cosine), 1e-6),
        )
        slope, curvature = (
            differentiate_piecewise(nodes.loss, angle),
            get_piecewise_curvature(nodes.loss, angle),
        )
        first -= slope * cosecant
        # Near the datum the two terms of the quadratic piece cancel.
        is_near = curvature > 0 and angle <= 0.01
        second = curvature / 3 if is_near else curvature * cosecant**2 - slope * cosine * cosecant**3
    _add_term(
        gradient,
        hessian,
        nodes.data[node],
        x,
        nodes.confidence[node] * first,
        nodes.confidence[node] * second,
    )
    for k in range(nodes.starts[node], nodes.starts[node + 1]):
        vector, weight = nodes.vectors[nodes.edges[k]], nodes.weights[nodes.edges[k]]
        linear, first, second = dot(vector, x), nodes.signs[k], 0.0
        slope_squared = dot(vector, vector) - linear * linear
        if slope_squared > weight * weight:
            first *= weight / math.sqrt(slope_squared)
            second = first * linear / slope_squared
        _add_term(gradient, hessian, vector, x, first, second)
    radial = dot(gradient, x)
    for i in range(len(x)):
        gradient[i] -= radial * x[i]
        hessian[i, i] -= radial
        for j in range(i + 1):
            hessian[i, j] += (abs(radial) + radial) * x[i] * x[j]


@inlined
def _minimize_node(nodes: Nodes, node: int, x: np.ndarray, value: float, scratch: np.ndarray) -> float:
    """Update `x` by damped Newton steps. Returns its new value."""
    gradient, step, trial, hessian, system = (
        scratch[0, 0],
        scratch[0, 1],
        scratch[0, 2],
        scratch[1],
        scratch[2],
    )
    trust_radius = 0.5
    for _ in range(_NEWTON_STEPS):
        _compute_derivatives(nodes, node, x, gradient, hessian)
        gradient_norm = math.sqrt(dot(gradient, gradient))
        damping, previous_value = gradient_norm / trust_radius / 4, value
        for _ in range(12):
            for i in range(len(x)):
                step[i] = -gradient[i]
                copy(hessian[i], system[i])
                system[i, i] += damping
            if not solve_definite(system, step):
                damping = max(4 * damping, abs(hessian[0, 0] + hessian[1, 1]) / 32)
                continue
            if -dot(step, gradient) < 0.1 * nodes.smoothing[node]:
                return value
            step_norm = math.sqrt(dot(step, step))
            for i in range(len(x)):
                trial[i] = x[i] + step[i]
            shrink = 1 / math.sqrt(dot(trial, trial))
            for i in range(len(x)):
                trial[i] *= shrink
            trial_value = _evaluate_node(nodes, node, trial)
            if trial_value < value:
                copy(trial, x)
                value, trust_radius = trial_value, 2 * step_norm + trust_radius / 2
                break
            damping = max(4 * damping, gradient_norm / step_norm)
        if value == previous_value:
            break
    return value


@inlined
def _argmin(values: np.ndarray, sign: float) -> int:
    best = 0
    for j in range(len(values)):
        if sign * values[j] < sign * values[best]:
            best = j
    return best


@scalar_kernel
def _add_cuts(
    nodes: Nodes, indices: np.ndarray, starts: np.ndarray, scratch: np.ndarray, cosines: np.ndarray
) -> None:
    for index in range(len(indices)):
        node, x = indices[index], starts[index]
        points, values, smoothing = nodes.points[node], nodes.values[node], nodes.smoothing[node]
        value = _minimize_node(nodes, node, x, _evaluate_node(nodes, node, x), scratch)
        compute_inner_products(points, x, cosines)
        nearest, minimum = values[_argmin(cosines, -1.0)], values[_argmin(values, 1.0)]
        if value < max(0.7 * nearest + 0.3 * minimum, minimum) - 0.3 * smoothing:
            slot = len(values) - 1 - nodes.cut_counts[node] % CUT_COUNT
            nodes.cut_counts[node] += 1
            values[slot] = value
            for i in range(len(x)):
                points[i, slot] = x[i]


@kernel
def _select_starts(
    nodes: Nodes, indices: np.ndarray, min_distances: np.ndarray, starts: np.ndarray, cosines: np.ndarray
) -> None:
    for index in range(len(indices)):
        points, values, x = nodes.points[indices[index]], nodes.values[indices[index]], starts[index]
        best = _argmin(values, 1.0)
        for i in range(len(x)):
            x[i] = points[i, best]
        if min_distances[index] > 0:
            compute_inner_products(points, x, cosines)
            minimum, min_ratio = values[best], 1e300
            for j in range(len(values)):
                if 1 - cosines[j] > min_distances[index] and values[j] - minimum < min_ratio * (
                    1 - cosines[j]
                ):
                    best, min_ratio = j, (values[j] - minimum) / (1 - cosines[j])
            for i in range(len(x)):
                x[i] = points[i, best]
