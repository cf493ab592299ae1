"""Neighbour access for the kernels: by shifted slices on a grid, or by indexing on any graph.

Edge values are grouped in families, each one flat array: one family per axis on a grid, and a single one otherwise.
Array sizes are rounded up to buckets and strides are run-time values, so that many shapes share one executable.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_GRID_BUCKETS = (4096, 16384, 32768, 49152, 65536)
_GRAPH_BUCKETS = (64, 256, 1024)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridStencil:
    """A flattened grid. Slot j of a family is the edge from node j - halo to the node one stride on.

    Slots that cross a border, or lie beyond the grid, have weight 0. With the halo no access needs padding, which
    XLA does not vectorize.
    """

    nodes: int = field(metadata={"static": True})
    halo: int = field(metadata={"static": True})
    """At least the largest stride."""
    strides: tuple[Any, ...]
    """Of each axis but the last, whose stride is 1."""

    @classmethod
    def from_shape(cls, shape: tuple[int, ...], is_padded: bool = True) -> "GridStencil":
        """The stencil with bucket sizes or, without `is_padded`, with exact sizes and constant strides."""
        nodes, strides = math.prod(shape), [math.prod(shape[axis:]) for axis in range(1, len(shape))]
        if not is_padded:
            return cls(nodes, max(strides, default=1), tuple(strides))
        nodes = round_up_grid_size(nodes)
        # The lower limit covers aspect ratios up to 16.
        halo = max(_round_up(strides[0], 4), 4 << math.ceil(math.log2(nodes) / 2)) if strides else 1
        return cls(nodes, halo, tuple(map(np.int32, strides)))

    @property
    def edge_slots(self) -> int:
        return self.halo + self.nodes

    def extend(self, values: jax.Array, buffer: jax.Array | None = None) -> jax.Array:
        """Node values padded with the halo. `buffer` is a previous result to overwrite."""
        if buffer is None:
            return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(self.halo, self.halo)])
        return jax.lax.dynamic_update_slice_in_dim(buffer, values, self.halo, values.ndim - 1)

    def get_interior(self, extended: jax.Array) -> jax.Array:
        """The inverse of `extend`."""
        return extended[..., self.halo : -self.halo]

    def gather_ends(self, extended: jax.Array, family: int) -> tuple[jax.Array, jax.Array]:
        """The values at the tails and at the heads."""
        return extended[..., : self.edge_slots], _slice(extended, (*self.strides, 1)[family], self.edge_slots)

    def scatter_add(self, to_tails: jax.Array, to_heads: jax.Array, family: int) -> jax.Array:
        """The sum at each node of the values that its edges assign to it."""
        return to_tails[..., self.halo :] + _slice(
            to_heads, self.halo - (*self.strides, 1)[family], self.nodes
        )


def _slice(values: jax.Array, start: Any, size: int) -> jax.Array:
    if isinstance(start, int):
        return values[..., start : start + size]
    return jax.lax.dynamic_slice_in_dim(values, start, size, values.ndim - 1, allow_negative_indices=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GraphStencil:
    """The operations of `GridStencil` on a list of edges. Padding slots have weight 0."""

    nodes: int = field(metadata={"static": True})
    tails: jax.Array
    heads: jax.Array

    def extend(self, values: jax.Array, buffer: jax.Array | None = None) -> jax.Array:
        return values

    def get_interior(self, extended: jax.Array) -> jax.Array:
        return extended

    def gather_ends(self, extended: jax.Array, family: int) -> tuple[jax.Array, jax.Array]:
        tails, heads = (
            extended.at[..., ends].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for ends in (self.tails, self.heads)
        )
        return tails, heads

    def scatter_add(self, to_tails: jax.Array, to_heads: jax.Array, family: int) -> jax.Array:
        total = jnp.zeros((*to_tails.shape[:-1], self.nodes), to_tails.dtype)
        for ends, values in ((self.tails, to_tails), (self.heads, to_heads)):
            total = total.at[..., ends].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
        return total


Stencil = GridStencil | GraphStencil


def round_up_grid_size(count: int) -> int:
    """The bucket of a grid with `count` nodes. Small grids iterate in far less time than they compile."""
    return next((size for size in _GRID_BUCKETS if size >= count), _round_up(count, 8))


def round_up_graph_size(count: int) -> int:
    """The bucket of a graph's node count or edge count."""
    return next((size for size in _GRAPH_BUCKETS if size >= count), _round_up(count, 4))


def _round_up(count: int, sizes_per_doubling: int) -> int:
    granularity = max(2 ** (count - 1).bit_length() // (2 * sizes_per_doubling), 1)
    return -(-count // granularity) * granularity
