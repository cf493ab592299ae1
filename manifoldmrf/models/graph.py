"""Graphs: the edges of a grid or a user's list, and values given per edge."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf._utils.validation import as_array, raise_where


class Incidence(NamedTuple):
    """Node u's edges are slots[starts[u] : starts[u + 1]]. A slot is twice the edge, plus 1 at its head."""

    starts: np.ndarray
    slots: np.ndarray
    neighbours: np.ndarray
    """The node at the other end of each slot's edge."""

    @classmethod
    def from_edges(cls, edges: np.ndarray, node_count: int) -> "Incidence":
        ends = edges.ravel().astype(np.int32, copy=False)
        slots = np.argsort(ends, kind="stable")
        return cls(compute_starts(np.bincount(ends, minlength=node_count)), slots, ends[slots ^ 1])

    def dilate(self, nodes: np.ndarray, rings: int = 1) -> np.ndarray:
        """The mask of the nodes that are at most `rings` edges from `nodes`."""
        reached = np.zeros(len(self.starts) - 1, bool)
        reached[nodes] = True
        for _ in range(rings):
            previous, first = reached.copy(), self.starts[nodes]
            reached[self.neighbours[concatenate_ranges(first, self.starts[nodes + 1] - first)]] = True
            nodes = np.flatnonzero(reached & ~previous)
        return reached

    def get_neighbours(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two ends of each slot of `nodes`, in their order: the node and its neighbour."""
        counts = self.starts[nodes + 1] - self.starts[nodes]
        return np.repeat(nodes, counts), self.neighbours[concatenate_ranges(self.starts[nodes], counts)]

    def iterate_fronts(self, is_known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Search breadth first from the mask `is_known`. Yields each ring's nodes, sorted, with their known neighbours."""
        is_known, candidates = is_known.copy(), np.flatnonzero(~is_known)
        while True:
            nodes, neighbours = self.get_neighbours(candidates)
            is_source = is_known[neighbours]
            if not is_source.any():
                return
            yield nodes[is_source], neighbours[is_source]
            is_known[nodes[is_source]] = True
            candidates = np.unique(neighbours[is_known[nodes] & ~is_known[neighbours]])


def get_edge_shapes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """For each axis of a grid, the shape of an array with one entry per edge along it."""
    return [(*shape[:axis], size - 1, *shape[axis + 1 :]) for axis, size in enumerate(shape)]


def build_grid_edges(shape: tuple[int, ...]) -> np.ndarray:
    """The (E, 2) edges of a grid: axis by axis, each in row-major order and from the lower index."""
    nodes = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    # Column-major, so that the tails and the heads are each contiguous.
    ends = np.empty((2, sum(math.prod(edge_shape) for edge_shape in get_edge_shapes(shape))), np.int32)
    start = 0
    for axis, edge_shape in enumerate(get_edge_shapes(shape)):
        stop = start + math.prod(edge_shape)
        for end, part in enumerate([slice(None, -1), slice(1, None)]):
            ends[end, start:stop].reshape(edge_shape)[...] = nodes[(slice(None),) * axis + (part,)]
        start = stop
    return ends.T


def validate_edges(edges: Any, node_count: int) -> np.ndarray:
    """A user's edge list as a new (E, 2) int32 array."""
    array = as_array("edges", edges, "iu")
    if array.size == 0:
        return np.empty((0, 2), np.int32)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"edges must have shape (E, 2), not {array.shape}")
    raise_where((array < 0) | (array >= node_count), "edges", array, f"in the range 0 to {node_count - 1}")
    return array.astype(np.int32, order="F")


def split_by_axis(name: str, value: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    """A number, or one array or number for each of `shapes`, as one entry for each."""
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if not is_sequence or (len(shapes) == 1 and len(value) != 1):
        return [value] * len(shapes)
    if len(value) != len(shapes):
        raise InputError(f"{name} must be a number, or one array per axis with shapes {shapes}")
    return list(value)


def validate_per_edge(name: str, value: Any, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    """The entries of `split_by_axis`, validated, as new float64 arrays (0-d for a number)."""
    parts = [as_array(name, part).astype(np.float64) for part in split_by_axis(name, value, shapes)]
    for axis, (part, shape) in enumerate(zip(parts, shapes, strict=True)):
        if part.shape not in ((), shape):
            axis_text = f" along axis {axis}" if len(shapes) > 1 else ""
            raise InputError(f"{name}{axis_text} has shape {part.shape}, but the edges need {shape}")
    return parts


def flatten_per_edge(parts: list[np.ndarray], shapes: list[tuple[int, ...]]) -> np.ndarray:
    """The result of `validate_per_edge` as one (E,) array. A single number takes no memory.

    The arrays in `parts` are replaced by views of the result, so that their values are stored once.
    """
    if all(part.ndim == 0 and part == parts[0] for part in parts):
        return np.broadcast_to(parts[0], sum(math.prod(shape) for shape in shapes))
    flat = np.concatenate([np.broadcast_to(p, shape).ravel() for p, shape in zip(parts, shapes, strict=True)])
    for axis, values in enumerate(np.split(flat, np.cumsum([math.prod(shape) for shape in shapes])[:-1])):
        parts[axis] = values.reshape(shapes[axis]) if parts[axis].ndim else parts[axis]
    return flat
