"""Local descent on a subgraph, with optional linear terms. It uses numba, which compiles once for all sizes.

A distance is its chord plus a remainder that is smooth except at the antipode, where it is concave. Primal-dual
steps handle the chord, and gradient steps the remainder (Condat 2013). So the dual vectors stay bounded as a jump
approaches 180 degrees, unlike those of the JAX iteration.
"""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.arithmetic import arcsin, copy, dot, inlined, scalar_kernel
from manifoldmrf.terms.data_loss import LossCoefficients


class _Problem(NamedTuple):
    loss: LossCoefficients
    data: np.ndarray
    confidence: np.ndarray
    ends: np.ndarray
    weights: np.ndarray
    rotations: np.ndarray
    """(M, 2) the cosines and sines of the offsets, or (0, 2) without offsets."""
    stiffness: np.ndarray
    """(M,) the smaller curvature of the terms at an edge's ends, which scales its dual step."""
    linear_terms: np.ndarray
    curvatures: np.ndarray


class ProximalDescent:
    """Minimizes the data terms of the first `free_count` of `nodes` and the geodesic costs of `edges`.

    Args:
        model: Supplies the terms. Its regularizer must be the distance.
        start: (n, d) unit vectors at `nodes`.
        duals: (M, d) initial dual vectors of `edges`. They are updated in place.
        nodes: (n,) indices into the model.
        free_count: The number of nodes that move. The others are fixed.
        edges: (M,) indices into the model.
        ends: (M, 2) the tails and heads of `edges`, as indices into `nodes`.

    Attributes:
        point: (n, d) the current iterate, of unit length up to rounding.
    """

    def __init__(
        self,
        model: TVModel,
        start: np.ndarray,
        duals: np.ndarray,
        nodes: np.ndarray,
        free_count: int,
        edges: np.ndarray,
        ends: np.ndarray,
    ) -> None:
        self._confidence, free, weights = model.confidence[nodes], nodes[:free_count], model.weights[edges]
        self._problem = _Problem(
            model.loss.coefficients,
            np.ascontiguousarray(model.data[free]),
            model.confidence[free],
            np.array(ends, np.int64, order="C"),
            weights,
            np.empty((0, 2)) if model.offsets is None else circle.to_vectors(model.offsets[edges]).copy(),
            np.minimum(self._confidence[ends].min(axis=1), 10 * weights),
            np.zeros((free_count, start.shape[1])),
            np.zeros(free_count),
        )
        self._state, self._duals, self._count = np.zeros((3, *start.shape)), duals, 0
        self._state[:2], self.point = start, self._state[0]

    def set_linearization(self, centre: np.ndarray, gradient: np.ndarray, curvatures: np.ndarray) -> None:
        """Restart at `centre` (n, d), adding the term `<gradient, x> + curvatures |x - centre|^2 / 2`."""
        problem = self._problem
        self._state[:2] = centre
        problem.linear_terms[:], problem.curvatures[:] = gradient - curvatures[:, None] * centre, curvatures
        stiffness = (self._confidence + curvatures)[problem.ends].min(axis=1)
        problem.stiffness[:] = np.minimum(stiffness, 10 * problem.weights)
        self._count = 0

    def advance(self, iterations: int) -> None:
        """Run a block of iterations. The primal steps shorten as their count grows."""
        _iterate(self._problem, self._count, iterations, self._state, self._duals, np.zeros(len(self.point)))
        self._count += iterations

    def find_flat_edges(self) -> np.ndarray:
        """(M,) True where the dual vector is shorter than the weight, so that the ends coincide at the optimum."""
        return sphere.norm(self._duals) < self._problem.weights * (1 - 1e-9)


def compile_kernel() -> None:
    """Run the numba kernel once, for `SolverState.wait_for_compilation`."""
    model, nodes = tv_model(np.eye(2), "sphere", 1.0), np.arange(2)
    ProximalDescent(model, model.data, np.zeros((1, 2)), nodes, 2, nodes[:1], model.edges).advance(1)


@scalar_kernel
def _iterate(
    problem: _Problem, first: int, count: int, state: np.ndarray, duals: np.ndarray, inverse_steps: np.ndarray
) -> None:
    """`state` holds the point, its extrapolation and the gradient. `inverse_steps` (n,) is zeroed scratch space."""
    point, extrapolated, gradients = state[0], state[1], state[2]
    d = point.shape[1]
    for age in range(first, first + count):
        for edge in range(len(duals)):
            tail, head = problem.ends[edge, 0], problem.ends[edge, 1]
            weight, dual = problem.weights[edge], duals[edge]
            step = (0.5 + 0.1 * age) * problem.stiffness[edge] + (1 + 0.02 * age) * weight
            inverse_steps[tail] += 2 * step + weight
            inverse_steps[head] += 2 * step + weight
            if len(problem.rotations):
                _rotate_node(state, tail, problem.rotations[edge, 0], problem.rotations[edge, 1])
            chord_squared = sum_squared = 0.0
            for i in range(d):
                dual[i] += step * (extrapolated[head, i] - extrapolated[tail, i])
                chord_squared += (point[head, i] - point[tail, i]) ** 2
                sum_squared += (point[head, i] + point[tail, i]) ** 2
            shrink = min(weight / math.sqrt(dot(dual, dual) + 1e-300), 1.0)
            # The remainder's slope is 1 - cos(t / 2), and the other end's tangent part has length sin t.
            half_cosine = math.sqrt(max(sum_squared, 1e-20)) / 2
            factor = weight * math.sqrt(chord_squared) / (4 * half_cosine * (1 + half_cosine))
            for i in range(d):
                dual[i] *= shrink
                gradients[head, i] += dual[i] - factor * point[tail, i]
                gradients[tail, i] -= dual[i] + factor * point[head, i]
            if len(problem.rotations):
                _rotate_node(state, tail, problem.rotations[edge, 0], -problem.rotations[edge, 1])
        for node in range(len(problem.data)):
            inverse_step, inverse_steps[node] = inverse_steps[node] + problem.curvatures[node], 0.0
            x, previous, gradient = point[node], extrapolated[node], gradients[node]
            for i in range(d):
                previous[i] = x[i]
                gradient[i] += problem.linear_terms[node, i]
            radial = dot(gradient, x)
            # The step must match the proximal step: its angle is t for a geodesic loss, and its sine for a
            # chordal one.
            t_squared = (dot(gradient, gradient) - radial * radial) / inverse_step**2
            sinc = 1.0 if problem.loss.chordal != 0 else 1 - t_squared / (6 + 0.3 * t_squared)
            cosine = math.sqrt(max(1 - t_squared * sinc * sinc, 0.0))
            for i in range(d):
                x[i] = cosine * x[i] - sinc * (gradient[i] - radial * x[i]) / inverse_step
            _apply_proximal_step(problem.loss, x, problem.data[node], problem.confidence[node] / inverse_step)
            for i in range(d):
                previous[i], gradient[i] = 2 * x[i] - previous[i], 0.0


@inlined
def _rotate_node(state: np.ndarray, node: int, cos: float, sin: float) -> None:
    for row in range(len(state)):
        a, b = state[row, node, 0], state[row, node, 1]
        state[row, node, 0], state[row, node, 1] = cos * a - sin * b, sin * a + cos * b


@inlined
def _apply_proximal_step(loss: LossCoefficients, x: np.ndarray, datum: np.ndarray, step: float) -> None:
    """Move `x` towards `datum` by the data term's proximal step."""
    if loss.chordal != 0:
        factor = step * loss.chordal
    else:
        cosine = dot(x, datum)
        angle, sine = math.pi / 2 - arcsin(cosine), math.sqrt(max(1 - cosine * cosine, 1e-30))
        stiffness = step * loss.curvature
        is_quadratic = angle < loss.threshold * (1 + stiffness)
        rotation = angle * stiffness / (1 + stiffness) if is_quadratic else step * loss.slope
        if rotation >= angle:
            copy(datum, x)
            return
        rotation_sine = math.sin(rotation)
        factor = rotation_sine / max(sine * math.cos(rotation) - cosine * rotation_sine, 1e-30)
    for i in range(len(x)):
        x[i] += factor * datum[i]
    shrink = 1 / math.sqrt(dot(x, x))
    for i in range(len(x)):
        x[i] *= shrink
