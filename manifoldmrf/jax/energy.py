"""The energy of a field as a differentiable function."""

from typing import Any

import jax
import jax.numpy as jnp

from manifoldmrf._utils.errors import InputError
from manifoldmrf.jax.traced_model import Arguments, TracedModel, read_arguments, read_array, to_vectors
from manifoldmrf.manifolds import circle


def compute_energy(
    x: Any,
    data: Any,
    manifold: str,
    weight: Any,
    data_term: str = "squared",
    *,
    data_scale: Any = None,
    edge_cost: str = "tv",
    edge_scale: Any = None,
    confidence: Any = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
) -> jax.Array:
    """Evaluate the energy that `denoise` minimizes, as `tv_model(data, ...).energy(x)` does.

    It has gradients for `x` and for every other real-valued argument. A distance of exactly 0 or pi has the
    gradient 0.

    Args:
        x: The field, in the shape of `data`. Values at removed nodes are ignored.
        data: As for `denoise`, like the remaining arguments.
        manifold: "circle" or "sphere".
        weight: A number, or one value per edge.
        data_term: "squared", "chordal", "l1" or "huber".
        data_scale: The threshold of the Huber data term, in radians.
        edge_cost: "tv" or "huber".
        edge_scale: The threshold of the Huber edge cost, in radians.
        confidence: A non-negative factor on each node's data term.
        mask: False or 0 at the nodes to remove.
        fill: Whether the nodes without data remain in the model.
        offsets: On the circle, the expected step along each edge in radians.
        edges: Node indices of shape (E, 2), for data on a graph.

    Returns:
        A scalar in the precision of `data`, and at least in float32. It is NaN if `x` has no value at a node, or
        if a JAX array holds an invalid value.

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
    x = read_array("x", x, "iufc" if arguments.has_angles else "iuf")
    if x.shape != arguments.data.shape:
        raise InputError(f"x has shape {x.shape}, but data has shape {arguments.data.shape}")
    return _compute_energy(x, arguments)


@jax.jit
def _compute_energy(x: jax.Array, arguments: Arguments) -> jax.Array:
    model = TracedModel(arguments)
    vectors, is_defined = to_vectors(x, model.has_angles, model.dtype)
    energy = (model.confidence * model.loss.evaluate(_compute_distance(vectors, model.data))).sum()
    for family, weight in enumerate(model.weights):
        tails, heads = model.get_edge_ends(vectors, family)
        tails = tails if model.offsets is None else circle.rotate(tails, model.offsets[family])
        energy += (weight * model.regularizer.evaluate(_compute_distance(tails, heads))).sum()
    return energy * jnp.where(model.is_valid & (is_defined | ~model.is_kept).all(), 1, jnp.nan)


def _compute_distance(first: jax.Array, second: jax.Array) -> jax.Array:
    """`sphere.compute_distance`, with a finite gradient at equal and at opposite vectors."""

    def compute_length(vectors: jax.Array) -> jax.Array:
        squared = (vectors * vectors).sum(axis=-1)
        return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)

    return 2 * jnp.arctan2(compute_length(first - second), compute_length(first + second))
