"""The model of `tv_model` with JAX arrays in the grid's shape. No shape depends on a value, so it can be traced."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.forking import check_jax_is_usable
from manifoldmrf._utils.validation import as_array, check_choice, raise_where
from manifoldmrf.manifolds import circle
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import graph
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.terms.registry import MAX_SCALE, MIN_SCALE, create_loss, create_regularizer

_MANIFOLDS = ("circle", "sphere")
_DATA_TERMS = ("squared", "chordal", "l1", "huber")
_EDGE_COSTS = ("tv", "huber")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arguments:
    """A call's arguments as arrays of validated shapes and types. The arrays per edge have one entry per family."""

    loss: kernel.DataLoss
    regularizer: kernel.Regularizer
    data: jax.Array
    weights: list[jax.Array]
    confidence: jax.Array
    mask: jax.Array
    offsets: list[jax.Array] | None
    edges: jax.Array | None
    has_angles: bool = field(metadata={"static": True})
    fill: bool = field(metadata={"static": True})


def read_arguments(
    data: Any,
    manifold: str,
    weight: Any,
    data_term: str,
    data_scale: Any,
    edge_cost: str,
    edge_scale: Any,
    confidence: Any,
    mask: Any,
    fill: bool,
    offsets: Any,
    edges: Any,
) -> Arguments:
    """Validate all that is known before tracing, or raise an InputError."""
    check_jax_is_usable()
    check_choice("manifold", manifold, _MANIFOLDS)
    check_choice("data_term", data_term, _DATA_TERMS)
    check_choice("edge_cost", edge_cost, _EDGE_COSTS)
    space = get_manifold(manifold)
    data = read_array("data", data, space.value_kinds)
    space.get_component_count(data.shape)
    shape = space.get_node_shape(data.shape)
    if not shape or not data.size:
        raise InputError(
            f"data must have an axis of nodes and must not be empty, but its shape is {data.shape}"
        )
    shapes = graph.get_edge_shapes(shape)
    if edges is not None:
        if len(shape) != 1:
            raise InputError(f"with edges, data must have one axis of nodes, but it has {shape}")
        edges = edges if isinstance(edges, jax.Array) else graph.validate_edges(edges, shape[0])
        if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
            raise InputError(
                f"edges must be integers of shape (E, 2), not {edges.dtype} of shape {edges.shape}"
            )
        shapes = [(len(edges),)]
    if offsets is not None and not space.has_angles:
        raise InputError("offsets are steps in angle, so they need manifold='circle'")
    return Arguments(
        _read_term(create_loss, data_term, "data_scale", data_scale),
        _read_term(create_regularizer, edge_cost, "edge_scale", edge_scale),
        data,
        _read_per_edge("weight", weight, shapes),
        _read_shaped("confidence", 1.0 if confidence is None else confidence, shape),
        _read_shaped("mask", True if mask is None else mask, shape),
        None if offsets is None else _read_per_edge("offsets", offsets, shapes),
        edges,
        space.has_angles,
        bool(fill),
    )


def read_array(name: str, value: Any, kinds: str = "biuf") -> jax.Array:
    """`value` as a JAX array, with NaN at masked entries."""
    if value is None or isinstance(value, str):
        raise InputError(f"{name} must be numeric, not {value!r}; manifoldmrf.jax selects no settings")
    if np.ma.is_masked(value):
        value = (value + 0.0).filled(np.nan)
    if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        value = as_array(name, value, kinds)
        raise_where(np.isinf(value), name, value, "finite")
        if name in ("weight", "confidence"):
            raise_where(value < 0, name, value, "0 or more")
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array) and "c" not in kinds:
        raise InputError(f"{name} must hold real numbers, not {array.dtype} values")
    return array


def _read_shaped(name: str, value: Any, shape: tuple[int, ...]) -> jax.Array:
    array = read_array(name, value)
    if array.shape not in ((), shape):
        raise InputError(f"{name} must be a number or have shape {shape}, not {array.shape}")
    return array


def _read_per_edge(name: str, value: Any, shapes: list[tuple[int, ...]]) -> list[jax.Array]:
    if isinstance(value, jax.Array) and value.ndim and len(value) == len(shapes):
        value = list(value)
    parts = graph.split_by_axis(name, value, shapes)
    return [_read_shaped(name, part, shape) for part, shape in zip(parts, shapes, strict=True)]


def _read_term(create_term: Callable[[str, Any], Any], term_name: str, scale_name: str, scale: Any) -> Any:
    if not isinstance(scale, jax.Array):
        return create_term(term_name, scale)
    return dataclasses.replace(create_term(term_name, 1.0), scale=_read_shaped(scale_name, scale, ()))


def to_vectors(values: jax.Array, has_angles: bool, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """Unit vectors (*grid, d), and the mask of the nodes that have a value. The others hold the first axis."""
    if has_angles and not jnp.iscomplexobj(values):
        is_present = jnp.isfinite(values)
        return circle.to_vectors(jnp.where(is_present, values, 0).astype(dtype)), is_present
    vectors = (jnp.stack([values.real, values.imag], axis=-1) if has_angles else values).astype(dtype)
    is_present = jnp.isfinite(vectors).all(axis=-1) & (vectors != 0).any(axis=-1)
    vectors = jnp.where(is_present[..., None], vectors, jnp.eye(1, vectors.shape[-1], dtype=dtype)[0])
    # Squares of extreme values would overflow or underflow.
    vectors /= jax.lax.stop_gradient(jnp.abs(vectors).max(axis=-1, keepdims=True))
    return vectors / jnp.linalg.norm(vectors, axis=-1, keepdims=True), is_present


class TracedModel:
    """The model of `arguments`, in at least float32. Removed nodes and their edges remain, with factors of 0.

    Attributes:
        result_dtype: The real floating-point type of the data.
        is_kept: The mask of the nodes that are not removed.
        is_valid: False if a value is outside its range, which a traced function cannot raise as an error.
    """

    def __init__(self, arguments: Arguments) -> None:
        data, self.has_angles = arguments.data, arguments.has_angles
        self.result_dtype = (
            data.real.dtype if jnp.issubdtype(data.dtype, jnp.inexact) else jnp.result_type(float)
        )
        self.dtype = dtype = jnp.promote_types(self.result_dtype, np.float32)
        self.loss, self.regularizer = jax.tree.map(
            lambda scale: jnp.asarray(scale, dtype), (arguments.loss, arguments.regularizer)
        )
        self.data, is_present = to_vectors(data, self.has_angles, dtype)
        is_inside = jnp.broadcast_to(jnp.nan_to_num(arguments.mask) != 0, is_present.shape)
        self.is_kept = is_inside if arguments.fill else is_inside & is_present
        is_observed = is_inside & is_present & ~jnp.isnan(arguments.confidence)
        self.confidence = jnp.where(is_observed, arguments.confidence, 0).astype(dtype)
        self.edges = None if arguments.edges is None else jnp.clip(arguments.edges, 0, len(data) - 1)
        self.weights, self.offsets = [], None
        for family, weight in enumerate(arguments.weights):
            is_used = jnp.logical_and(*self.get_edge_ends(self.is_kept, family))
            self.weights.append(jnp.where(is_used, weight, 0).astype(dtype))
        if arguments.offsets is not None:
            pairs = zip(arguments.offsets, self.weights, strict=True)
            self.offsets = [jnp.broadcast_to(offset.astype(dtype), weight.shape) for offset, weight in pairs]

        checks: list[Any] = [
            (factor >= 0) & jnp.isfinite(factor) for factor in (self.confidence, *self.weights)
        ]
        checks += [~(jnp.isinf(data).reshape(*is_inside.shape, -1).any(axis=-1) & is_inside)]
        checks += [jnp.isfinite(offset) for offset in self.offsets or ()]
        for scale in jax.tree.leaves((self.loss, self.regularizer)):
            checks.append((scale >= MIN_SCALE) & (scale <= MAX_SCALE))
        if self.edges is not None:
            checks.append(self.edges == arguments.edges)
        self.is_valid = jnp.stack([check.all() for check in checks]).all()

    def get_edge_ends(self, values: jax.Array, family: int) -> tuple[jax.Array, jax.Array]:
        """Node values (*grid, ...) at the tails and at the heads of one family of edges."""
        if self.edges is not None:
            return values[self.edges[:, 0]], values[self.edges[:, 1]]
        leading = (slice(None),) * family
        return values[(*leading, slice(-1))], values[(*leading, slice(1, None))]
