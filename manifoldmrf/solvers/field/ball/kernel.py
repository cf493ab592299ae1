"""The compiled primal-dual iteration (Chambolle and Pock 2011, over-relaxed, with a step per node and edge)."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from manifoldmrf._utils.namespace import Array
from manifoldmrf.solvers.field.ball.executables import CompiledFunction
from manifoldmrf.solvers.field.ball.stencil import Stencil
from manifoldmrf.terms.data_loss import DataLoss, ProximalInput
from manifoldmrf.terms.formulas import TINY, compute_arc_ratio
from manifoldmrf.terms.registry import DATA_LOSSES, REGULARIZERS
from manifoldmrf.terms.regularizer import Regularizer

Vectors = tuple[Array, ...]
"""A flat array per component, which XLA vectorizes best; for long vectors, one (d, n) array."""

_OVER_RELAXATION = 1.9
_SPHERE_DAMPING = 5.0
_MIN_STIFFNESS = 0.5

for _term_class in (*DATA_LOSSES.values(), *REGULARIZERS.values()):
    jax.tree_util.register_dataclass(_term_class)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """A TV model in the slots of a stencil, scaled so that a typical confidence is 1."""

    loss: DataLoss
    regularizer: Regularizer
    stencil: Stencil
    data: Vectors
    confidence: Array
    weights: tuple[Array, ...]
    rotations: tuple[tuple[Array, Array], ...] | None
    """The cosines and sines of the offsets."""
    linear_term: Vectors | None = None
    """A constant linear term at each node, from edges whose dual vectors are fixed."""
    node_mask: Array | None = None
    """1 at the nodes that the sums include, with their outgoing edges, and 0 elsewhere. None includes all."""


class State(NamedTuple):
    """The primal iterate, and the dual vectors of each edge family."""

    x: Vectors
    p: tuple[Vectors, ...]


class Carry(NamedTuple):
    """The state within a block of iterations."""

    step_count: Array
    state: State
    extrapolated: Vectors


class StepParameters(NamedTuple):
    """For one block of iterations. An edge's dual step is `level * (stiffness + damping * min(weight, 1))`."""

    iterations: Array
    first_level: Array
    last_level: Array
    damping: Array
    min_norm: Array
    """The minimum norm of x: 0 in the ball, 1 on the sphere."""
    curved: Array
    """1 for the geodesic edge cost, 0 for the chord, whose dual vectors are no longer than the weight."""


def _dot(a: Vectors, b: Vectors) -> Array:
    products = (u * v if u.ndim == 1 else (u * v).sum(0) for u, v in zip(a, b, strict=True))
    return functools.reduce(operator.add, products)


def _compute_norm(vectors: Vectors) -> Array:
    """The lengths, with a finite derivative at 0."""
    return jnp.sqrt(_dot(vectors, vectors) + 16 * float(jnp.finfo(vectors[0].dtype).tiny))


def _rotate(problem: Problem, vectors: Vectors, family: int, sign: int) -> Vectors:
    if problem.rotations is None:
        return vectors
    cos, sin = problem.rotations[family]
    return cos * vectors[0] - sign * sin * vectors[1], sign * sin * vectors[0] + cos * vectors[1]


def _compute_chords(problem: Problem, extended: Vectors, family: int) -> Vectors:
    tails, heads = zip(*(problem.stencil.gather_ends(part, family) for part in extended), strict=True)
    return tuple(map(operator.sub, heads, _rotate(problem, tails, family, 1)))


def _compute_divergence(problem: Problem, p: tuple[Vectors, ...]) -> Vectors:
    by_family = [
        [
            problem.stencil.scatter_add(-to_tails, to_heads, family)
            for to_tails, to_heads in zip(_rotate(problem, vectors, family, -1), vectors, strict=True)
        ]
        for family, vectors in enumerate(p)
    ]
    return tuple(functools.reduce(operator.add, parts) for parts in zip(*by_family, strict=True))


def _compute_linear_term(problem: Problem, p: tuple[Vectors, ...]) -> Vectors:
    divergence = _compute_divergence(problem, p)
    return (
        divergence
        if problem.linear_term is None
        else tuple(map(operator.add, divergence, problem.linear_term))
    )


def _compute_step_sizes(
    problem: Problem, p: tuple[Vectors, ...], parameters: StepParameters
) -> tuple[Array, list[Array]]:
    """The primal and dual steps at level 1, which meet the convergence condition at every level."""
    stencil = problem.stencil
    # The normal component of a node's gradient is also the curvature of its problem on the sphere.
    normal = tuple(
        problem.confidence * y - g
        for y, g in zip(problem.data, _compute_linear_term(problem, p), strict=True)
    )
    normal_norm = _compute_norm(normal)
    # It vanishes at nodes inside the ball, where the iteration would not converge without a lower limit.
    min_stiffness = _MIN_STIFFNESS * jnp.sqrt(jnp.minimum(problem.confidence, 1))
    stiffness, damping = stencil.extend(jnp.maximum(normal_norm, min_stiffness)), parameters.damping
    sigmas = [
        jnp.where(
            weight > 0,
            jnp.minimum(*stencil.gather_ends(stiffness, family)) + damping * jnp.minimum(weight, 1),
            0,
        )
        for family, weight in enumerate(problem.weights)
    ]
    sigma_sum = sum(stencil.scatter_add(sigma, sigma, family) for family, sigma in enumerate(sigmas))
    # On the sphere the gradient may point outward, and a long step would move the node through the origin.
    sphere_damping = _SPHERE_DAMPING * parameters.min_norm / parameters.first_level * normal_norm
    return 1 / (2 * sigma_sum + sphere_damping + 1e-6 * problem.confidence + 1e-20), sigmas


def _replace_antipodal_data(problem: Problem, x: Vectors, min_norm: Array) -> Problem:
    """On the sphere, replace a datum in the far hemisphere by one at a right angle that has the same gradient.

    The gradient reverses at the datum's antipode, so a node that its edges keep there would oscillate.
    """
    if problem.loss.is_linear or (isinstance(min_norm, float) and min_norm == 0):
        return problem
    cosine = _dot(x, problem.data)
    tangent = tuple(y - cosine * part for y, part in zip(problem.data, x, strict=True))
    is_far, inverse = (min_norm == 1) & (cosine < -0.5), jax.lax.rsqrt(_dot(tangent, tangent) + TINY)
    data = tuple(jnp.where(is_far, inverse * part, y) for part, y in zip(tangent, problem.data, strict=True))
    distance = math.pi - compute_arc_ratio(jnp.clip(-cosine, 0, 1)) / inverse
    gain = problem.loss.differentiate(distance) / problem.loss.differentiate(
        jnp.full_like(min_norm, math.pi / 2)
    )
    return replace(problem, data=data, confidence=problem.confidence * jnp.where(is_far, gain, 1))


def _sum_masked(problem: Problem, at_nodes: Array, at_edges: Array) -> tuple[Array, Array]:
    if problem.node_mask is not None:
        at_nodes *= problem.node_mask
        at_edges *= problem.stencil.gather_ends(problem.stencil.extend(problem.node_mask), 0)[0]
    # XLA's vectorized loops are faster than its fusion of these expressions into the sums.
    at_nodes, at_edges = jax.lax.optimization_barrier((at_nodes, at_edges))
    return at_nodes.sum(), at_edges.sum()


def prepare_block(
    problem: Problem, state: State, parameters: StepParameters
) -> tuple[Callable[[Carry], Carry], Carry]:
    """The function of one iteration and its first argument. Calls beyond `parameters.iterations` change nothing."""
    stencil = problem.stencil
    unit_tau, unit_sigmas = _compute_step_sizes(problem, state.p, parameters)
    problem = _replace_antipodal_data(problem, state.x, parameters.min_norm)
    growth = (parameters.last_level - parameters.first_level) / parameters.iterations

    def step(carry: Carry) -> Carry:
        count, (x, p), extrapolated = carry
        level = parameters.first_level + growth * count
        # The last step is not over-relaxed, so that the result is feasible.
        relaxation = jnp.clip(parameters.iterations - count, 0, _OVER_RELAXATION)
        tau = unit_tau * (1 / level)

        v = tuple(
            part - tau * linear for part, linear in zip(x, _compute_linear_term(problem, p), strict=True)
        )
        y = problem.data
        a, b = problem.loss.apply_proximal_step(
            ProximalInput(_dot(v, y), _dot(v, v), _dot(x, y), tau * problem.confidence, parameters.min_norm)
        )
        extrapolated = tuple(
            stencil.extend(2 * (a * squared_change + b * datum) - part, buffer)
            for squared_change, datum, part, buffer in zip(v, y, x, extrapolated, strict=True)
        )
        x = tuple(
            part + relaxation / 2 * (stencil.get_interior(far) - part)
            for part, far in zip(x, extrapolated, strict=True)
        )

        new_p = []
        for family, (vectors, weight) in enumerate(zip(p, problem.weights, strict=True)):
            sigma, chord = level * unit_sigmas[family], _compute_chords(problem, extrapolated, family)
            z = tuple(part + sigma * along for part, along in zip(vectors, chord, strict=True))
            shrink = problem.regularizer.apply_dual_step(
                _compute_norm(z), parameters.curved * _dot(chord, chord), weight, sigma
            )
            new_p.append(
                tuple(old + relaxation * (shrink * new - old) for old, new in zip(vectors, z, strict=True))
            )
        return Carry(count + 1, State(x, tuple(new_p)), extrapolated)

    return step, Carry(jnp.zeros_like(growth), state, tuple(map(stencil.extend, state.x)))


def _iterate(problem: Problem, state: State, packed_parameters: Array) -> tuple[State, Array]:
    """Run a block, with the fields of `StepParameters` in one array.

    Also returns the squared changes in the divergence and in the dual, whose ratio gives a wavelength.
    """
    parameters = StepParameters(*packed_parameters)
    step, start = prepare_block(problem, state, parameters)
    end = jax.lax.while_loop(lambda carry: carry.step_count < parameters.iterations, step, start).state
    change = jax.tree.map(operator.sub, end.p, state.p)
    divergence = _compute_divergence(problem, change)
    squared_change = functools.reduce(operator.add, (_dot(vectors, vectors) for vectors in change))
    return end, jnp.stack(_sum_masked(problem, _dot(divergence, divergence), squared_change))


def _estimate_gap(problem: Problem, state: State) -> Array:
    """The energy of the normalized point, and the part of the gap that lies on the edges. Neither is a bound."""
    scale = jax.lax.rsqrt(_dot(state.x, state.x) + TINY)
    x = tuple(scale * part for part in state.x)
    residual = tuple(map(operator.sub, x, problem.data))
    squared = _dot(residual, residual)
    data_cost = problem.confidence * problem.loss.estimate_from_chord(squared)
    extended = tuple(map(problem.stencil.extend, x))
    edge_cost = slack = jnp.zeros_like(problem.weights[0])
    for family, (p, weight) in enumerate(zip(state.p, problem.weights, strict=True)):
        chord = _compute_chords(problem, extended, family)
        chord_squared, length_squared = _dot(chord, chord), _dot(p, p)
        distance = jnp.sqrt(chord_squared) * compute_arc_ratio(
            jnp.sqrt(jnp.maximum(1 - chord_squared / 4, 0))
        )
        cost = weight * problem.regularizer.evaluate(distance)
        edge_cost += cost
        slack += cost + problem.regularizer.estimate_conjugate(length_squared, weight) - _dot(p, chord)
    energy = operator.add(*_sum_masked(problem, data_cost, edge_cost))
    return jnp.stack([energy, _sum_masked(problem, data_cost, slack)[1]])


_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_enable_fast_min_max": True}
# On arrays that fit the cache, XLA's threads cost as much in synchronization between loops as they save.
_ONE_CORE_OPTIONS = _CPU_OPTIONS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
iterate = CompiledFunction(_iterate, _CPU_OPTIONS)
iterate_on_one_core = CompiledFunction(_iterate, _ONE_CORE_OPTIONS)
estimate_gap = CompiledFunction(_estimate_gap, _ONE_CORE_OPTIONS)
