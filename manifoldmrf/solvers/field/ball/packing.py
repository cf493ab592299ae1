"""Conversion between a model's node and edge arrays and the slots of its stencil."""

import abc
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from manifoldmrf._utils.namespace import Array, get_namespace
from manifoldmrf.manifolds import circle
from manifoldmrf.models.graph import get_edge_shapes
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.solvers.field.ball.stencil import GraphStencil, GridStencil, Stencil, round_up_graph_size

MAX_FACTOR = 1e8
"""Beyond this ratio to the typical confidence, a weight or confidence acts as infinite, and float32 would overflow."""
_MAX_UNROLLED_COMPONENTS = 4
# Smaller signals and volumes are treated as graphs, whose executables they share.
_MIN_GRID_NODES = 1024
_MAX_SPARSE_GRID_SIZE = 16384


class Packing(abc.ABC):
    """The conversions in terms of four primitives, which the host and a device implement."""

    stencil: Stencil

    @abc.abstractmethod
    def pack_nodes(self, values: Array, dtype: Any) -> Array:
        """(..., N) -> (..., node slots)."""

    @abc.abstractmethod
    def pack_edges(self, values: Array, dtype: Any) -> tuple[Array, ...]:
        """(..., E) -> (..., edge slots) for each family."""

    @abc.abstractmethod
    def unpack_point(self, x: kernel.Vectors) -> Array:
        """The inverse of `pack_point`."""

    @abc.abstractmethod
    def unpack_duals(self, p: tuple[kernel.Vectors, ...]) -> Array:
        """The inverse of `pack_duals`."""

    def pack_point(self, vectors: Array, dtype: Any) -> kernel.Vectors:
        """(N, d) -> node slots."""
        return tuple(self.pack_nodes(block, dtype) for block in split_components(vectors))

    def pack_duals(self, vectors: Array, dtype: Any) -> tuple[kernel.Vectors, ...]:
        """(E, d) -> edge slots for each family."""
        return tuple(
            zip(*(self.pack_edges(block, dtype) for block in split_components(vectors)), strict=True)
        )

    def pack_problem(self, model: Any, scale: Array, dtype: Any) -> kernel.Problem:
        """The terms and arrays of a `TVModel` or its copy on a device, with the energy divided by `scale`."""
        xp, rotations = get_namespace(model.data), None
        if model.offsets is not None:
            # Sines and cosines are several times faster in float32, and only steer the iteration.
            is_wrapped = dtype == np.float64 or (xp is np and np.abs(model.offsets).max() <= circle.TWO_PI)
            offsets = self.pack_edges(model.offsets if is_wrapped else circle.wrap(model.offsets), dtype)
            rotations = tuple((xp.cos(family), xp.sin(family)) for family in offsets)

        def scale_factors(values: Array) -> Array:
            return xp.minimum(values / scale, MAX_FACTOR)

        return kernel.Problem(
            jax.tree.map(lambda value: xp.asarray(value, dtype), model.loss),
            jax.tree.map(lambda value: xp.asarray(value, dtype), model.regularizer),
            self.stencil,
            self.pack_point(model.data, dtype),
            self.pack_nodes(scale_factors(model.confidence), dtype),
            self.pack_edges(scale_factors(model.weights), dtype),
            rotations,
        )


def split_components(vectors: Array) -> list[Array]:
    """(n, d) vectors in the form of `kernel.Vectors`."""
    return list(vectors.T) if vectors.shape[1] <= _MAX_UNROLLED_COMPONENTS else [vectors.T]


def create_initial_state(problem: kernel.Problem) -> kernel.State:
    """The data, or the origin where their confidence is 0, with zero dual vectors."""
    xp, weights = get_namespace(problem.confidence), problem.weights
    x = tuple(part * (problem.confidence > 0) for part in problem.data)
    zero = xp.zeros(x[0].shape[:-1] + weights[0].shape, x[0].dtype)
    return kernel.State(x, ((zero,) * len(x),) * len(weights))


def get_grid_shape(model: TVModel) -> tuple[int, ...] | None:
    """The shape of the model's `GridStencil`, or None if it needs a `GraphStencil`."""
    shape, size = tuple(size for size in model.layout.shape if size > 1), model.layout.kept.size
    if model.grid_edge_mask is None:
        return None
    is_small_image = len(shape) == 2 and size <= _MAX_SPARSE_GRID_SIZE
    return shape if is_small_image or len(model.data) >= max(_MIN_GRID_NODES, size // 5) else None


def split_edge_mask(model: TVModel, shape: tuple[int, ...]) -> list[np.ndarray]:
    """`model.grid_edge_mask` as one array for each axis of `shape`."""
    assert model.grid_edge_mask is not None
    shapes = get_edge_shapes(shape)
    parts = np.split(model.grid_edge_mask, np.cumsum([math.prod(edge_shape) for edge_shape in shapes])[:-1])
    return [part.reshape(edge_shape) for part, edge_shape in zip(parts, shapes, strict=True)]


class HostPacking(Packing):
    """Packs NumPy arrays."""

    def __init__(self, model: TVModel) -> None:
        node_count, edge_count, shape = len(model.data), len(model.edges), get_grid_shape(model)
        self._components, self._node_count = model.layout.components, node_count
        self._nodes: np.ndarray | slice = slice(node_count)
        self._edges: list[np.ndarray | slice] = [slice(edge_count)]
        counts = [edge_count]
        if shape is None:
            self._edge_slots = round_up_graph_size(edge_count)
            ends = np.zeros((2, self._edge_slots), np.int32)
            ends[:, :edge_count] = model.edges.T
            self.stencil = GraphStencil(round_up_graph_size(node_count), *ends)
        else:
            self.stencil = stencil = GridStencil.from_shape(shape)
            size, masks = math.prod(shape), split_edge_mask(model, shape)
            self._edge_slots, self._edges = stencil.edge_slots, []
            if node_count < size:
                self._nodes = np.pad(model.layout.kept.ravel(), (0, stencil.nodes - size))
            for mask in masks:
                used = np.zeros(stencil.edge_slots, bool)
                used[stencil.halo :][:size].reshape(shape)[tuple(map(slice, mask.shape))] = mask
                self._edges.append(used)
            counts = [int(np.count_nonzero(mask)) for mask in masks]
        self._parts = [
            slice(stop - count, stop) for count, stop in zip(counts, np.cumsum(counts), strict=True)
        ]

    def pack_nodes(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        return _pack(values, self._nodes, self.stencil.nodes, dtype)

    def pack_edges(self, values: np.ndarray, dtype: Any) -> tuple[np.ndarray, ...]:
        return tuple(
            _pack(values[..., part], used, self._edge_slots, dtype)
            for part, used in zip(self._parts, self._edges, strict=True)
        )

    def unpack_point(self, x: kernel.Vectors) -> np.ndarray:
        rows = np.empty((self._components, self._node_count), x[0].dtype)
        _unpack(x, self._nodes, rows)
        return rows.T

    def unpack_duals(self, p: tuple[kernel.Vectors, ...]) -> np.ndarray:
        rows = np.empty((self._components, self._parts[-1].stop), p[0][0].dtype)
        for vectors, used, part in zip(p, self._edges, self._parts, strict=True):
            _unpack(vectors, used, rows[:, part])
        return rows.T


def _pack(values: np.ndarray, used: np.ndarray | slice, slots: int, dtype: Any) -> np.ndarray:
    packed = np.zeros((*values.shape[:-1], slots), dtype)
    # Without the ellipsis NumPy takes its fast path for masks.
    packed[used if values.ndim == 1 else (..., used)] = values.astype(dtype, copy=False)
    return packed


def _unpack(blocks: Sequence[Array], used: np.ndarray | slice, rows: np.ndarray) -> None:
    packed_rows = (row for block in blocks for row in np.atleast_2d(jax.device_get(block)))
    for row, packed_row in zip(rows, packed_rows, strict=True):
        row[:] = packed_row[used]
