"""A fixed number of the ball relaxation's iterations as a differentiable function."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from manifoldmrf._utils.validation import validate_integer
from manifoldmrf.jax.traced_model import Arguments, TracedModel, read_arguments
from manifoldmrf.manifolds import circle
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.solvers.field.ball.iteration import compute_damping
from manifoldmrf.solvers.field.ball.packing import MAX_FACTOR, create_initial_state, split_components
from manifoldmrf.solvers.field.ball.stencil import GraphStencil, GridStencil, Stencil

_MAX_BLOCK_ITERATIONS = 20
# The solver adapts the level to its iterates. A fixed schedule keeps the result a smooth function of the inputs.
_INITIAL_LEVEL, _LEVEL_GROWTH = 0.5, 0.03
_MIN_FACTOR = 1e-12
"""Added to each scaled weight and confidence, so that every step size has a finite derivative."""


def denoise(
    data: Any,
    manifold: str,
    weight: Any,
    data_term: str = "squared",
    *,
    iterations: int = 200,
    data_scale: Any = None,
    edge_cost: str = "tv",
    edge_scale: Any = None,
    confidence: Any = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
) -> jax.Array:
    """Denoise angles or unit vectors with a fixed number of iterations, under any JAX transformation.

    It runs the kernel of `manifoldmrf.denoise` on the ball relaxation, and normalizes the result. It selects no
    settings and proves no bound. Its derivatives are those of the iterations, for `data`, `weight`, `confidence`,
    `offsets` and the two scales. The strings, `fill` and `iterations` must be static.

    Args:
        data: On the circle, radians or complex numbers in the shape of the grid. On the sphere, vectors along a
            further last axis, which are normalized. NaN, a zero vector and a complex zero mean no data.
        manifold: "circle" or "sphere".
        weight: The cost of one radian between neighbours: a number, or one value per edge (on a grid, one array or
            number per axis).
        data_term: "squared", "chordal", "l1" or "huber".
        iterations: The number of iterations. Larger weights and larger holes need more.
        data_scale: The threshold of the Huber data term, in radians.
        edge_cost: "tv" or "huber".
        edge_scale: The threshold of the Huber edge cost, in radians.
        confidence: A non-negative factor on each node's data term, in the shape of the grid. NaN counts as 0.
        mask: False or 0 at the nodes to remove, in the shape of the grid.
        fill: Whether to interpolate the nodes without data. By default they are removed.
        offsets: On the circle, the expected step along each edge in radians, in the layout of `weight`.
        edges: Node indices of shape (E, 2), if the first axis of `data` lists the nodes of a graph.

    Returns:
        Angles from -pi to pi or unit vectors, with the shape, the precision and the device of `data`. Removed nodes
        are NaN. All nodes are NaN if a JAX array holds an invalid value, such as a negative weight.

    Raises:
        InputError: An argument has an invalid type or shape, or one that is not a JAX array has an invalid value.
    """
    arguments = read_arguments(
        data,
        manifold,
        weight,
        data_term,
        data_scale,
        edge_cost,
        edge_scale,
        confidence,
        mask,
        fill,
        offsets,
        edges,
    )
    return _denoise(arguments, validate_integer("iterations", iterations, least=1))


@functools.partial(jax.jit, static_argnames="iterations")
def _denoise(arguments: Arguments, iterations: int) -> jax.Array:
    model = TracedModel(arguments)
    problem, state = _pack_model(model)
    vectors = jnp.vstack(_iterate(problem, state, iterations).x).T.reshape(model.data.shape)
    vectors = jnp.where((vectors * vectors).sum(axis=-1, keepdims=True) > 1e-20, vectors, model.data)
    vectors /= jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    is_defined = model.is_kept & model.is_valid
    if model.has_angles:
        return jnp.where(is_defined, circle.to_angles(vectors), jnp.nan).astype(model.result_dtype)
    return jnp.where(is_defined[..., None], vectors, jnp.nan).astype(model.result_dtype)


def _pack_model(model: TracedModel) -> tuple[kernel.Problem, kernel.State]:
    shape, stencil = model.confidence.shape, _create_stencil(model)

    def pack_edges(values: jax.Array, family: int) -> jax.Array:
        if isinstance(stencil, GraphStencil):
            return values
        padded = jnp.pad(values, [(0, int(axis == family)) for axis in range(len(shape))])
        return jnp.pad(padded.ravel(), (stencil.halo, 0))

    # The geometric mean of the positive confidences. Unlike their median it is smooth.
    is_observed = model.confidence > 0
    scale = jnp.exp(
        jnp.log(jnp.where(is_observed, model.confidence, 1)).sum() / jnp.maximum(is_observed.sum(), 1)
    )

    def scale_factors(values: jax.Array) -> jax.Array:
        return jnp.minimum(values / scale, MAX_FACTOR) + _MIN_FACTOR

    rotations = None
    if model.offsets is not None:
        angles = [pack_edges(offsets, family) for family, offsets in enumerate(model.offsets)]
        rotations = tuple((jnp.cos(family), jnp.sin(family)) for family in angles)
    problem = kernel.Problem(
        model.loss,
        model.regularizer,
        stencil,
        tuple(split_components(model.data.reshape(math.prod(shape), -1))),
        scale_factors(model.confidence.ravel()),
        tuple(scale_factors(pack_edges(weights, family)) for family, weights in enumerate(model.weights)),
        rotations,
    )
    # A node without data starts near the origin. Exactly there, some derivatives overflow in float32.
    state = create_initial_state(problem)
    return problem, state._replace(x=tuple(jnp.where(is_observed.ravel(), y, 1e-5 * y) for y in state.x))


def _create_stencil(model: TracedModel) -> Stencil:
    if model.edges is None:
        return GridStencil.from_shape(model.confidence.shape, is_padded=False)
    return GraphStencil(len(model.data), *model.edges.T)


def _iterate(problem: kernel.Problem, state: kernel.State, iterations: int) -> kernel.State:
    """Reverse-mode differentiation stores one state for each block, and for each iteration of one block."""
    block_size, dtype = min(iterations, _MAX_BLOCK_ITERATIONS), problem.confidence.dtype

    def run_block(state: kernel.State, start: jax.Array) -> tuple[kernel.State, None]:
        count = jnp.minimum(iterations - start, block_size)
        first, last = (_INITIAL_LEVEL + _LEVEL_GROWTH * elapsed for elapsed in (start, start + count))
        damping = compute_damping(start + count + 10, last)
        parameters = kernel.StepParameters(count, first, last, damping, min_norm=0.0, curved=1.0)
        step, carry = kernel.prepare_block(problem, state, parameters)
        step = jax.checkpoint(step, prevent_cse=False)
        return jax.lax.fori_loop(0, block_size, lambda _, carry: step(carry), carry).state, None

    starts = jnp.arange(0, iterations, block_size).astype(dtype)
    return jax.lax.scan(jax.checkpoint(run_block, prevent_cse=False), state, starts)[0]
