"""Run the kernels on a large signal or image window by window, so that each window stays in a core's cache.

One iteration propagates information by one node. So a window whose margin is as wide as a block's iteration count
gives its inner nodes exactly the values that the whole grid would.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from manifoldmrf._utils.resources import release_free_memory
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.solvers.field.ball.stencil import GridStencil, round_up_grid_size

MAX_BLOCK_ITERATIONS = 20
_MARGIN = MAX_BLOCK_ITERATIONS + 3
_MAX_WINDOW_NODES, _MAX_WINDOWS_WITHOUT_TRIM = 2**17, 8
_ALIGNMENT = 64
"""In bytes. JAX uses an aligned NumPy array without copying it."""


class _Window(NamedTuple):
    """Indices of the grid's axes, which come last in an array."""

    outer: Any
    inner: Any
    """Relative to the whole grid, like `outer`."""
    inner_in_window: Any
    """`inner`, relative to the window."""


class Windows:
    """`kernel.iterate` and `kernel.estimate_gap` on NumPy arrays of one grid. All windows have one shape."""

    def __init__(self, shape: tuple[int, ...], device: Any) -> None:
        self._grid, self._device = _SlotLayout(shape, GridStencil.from_shape(shape)), device
        by_axis = list(map(_compute_spans, shape, _select_window_counts(shape)))
        self._windows = [
            _Window(*((..., *index) for index in zip(*spans, strict=True)))
            for spans in itertools.product(*by_axis)
        ]
        window_shape = tuple(span.stop - span.start for span in self._windows[0].outer[1:])
        self._window = _SlotLayout(window_shape, GridStencil.from_shape(window_shape))

    @staticmethod
    def supports(shape: tuple[int, ...], device: Any) -> bool:
        """Whether windows are faster. In a volume the margins would cost more than the cache saves."""
        return len(shape) <= 2 and math.prod(shape) > _MAX_WINDOW_NODES and device.platform == "cpu"

    def iterate(
        self, problem: kernel.Problem, state: kernel.State, parameters: np.ndarray
    ) -> tuple[kernel.State, np.ndarray]:
        leaves, structure = jax.tree.flatten(state)
        new_leaves = _allocate_arrays([leaf.shape for leaf in leaves], leaves[0].dtype)

        def iterate_window(window: _Window) -> np.ndarray:
            arguments = self.extract_window(problem, state, window)
            *end, change = kernel.iterate_on_one_core(self._device, *arguments, parameters)
            for whole, part in zip(new_leaves, end, strict=True):
                self._grid.view(whole)[window.inner] = self._window.view(part)[window.inner_in_window]
            return np.asarray(change)

        return jax.tree.unflatten(structure, new_leaves), self._sum_over_windows(iterate_window)

    def estimate_gap(self, problem: kernel.Problem, state: kernel.State) -> np.ndarray:
        return self._sum_over_windows(
            lambda window: np.asarray(
                kernel.estimate_gap(self._device, *self.extract_window(problem, state, window))[0]
            )
        )

    def _sum_over_windows(self, function: Callable[[_Window], np.ndarray]) -> np.ndarray:
        total = np.sum(map_in_threads(function, self._windows), axis=0)
        if len(self._windows) > _MAX_WINDOWS_WITHOUT_TRIM:
            release_free_memory()
        return total

    def extract_window(
        self, problem: kernel.Problem, state: kernel.State, window: _Window | None = None
    ) -> tuple[kernel.Problem, kernel.State]:
        """The kernels' arguments for `window`, by default the first."""
        window, stencil = window or self._windows[0], self._window.stencil
        node_arrays, node_structure = jax.tree.flatten(
            (problem.data, problem.confidence, problem.linear_term, state.x)
        )
        edge_arrays, edge_structure = jax.tree.flatten((problem.weights, problem.rotations, state.p))
        shapes = [(*array.shape[:-1], stencil.nodes) for array in node_arrays]
        shapes += [(*array.shape[:-1], stencil.edge_slots) for array in edge_arrays]
        *parts, node_mask = _allocate_arrays([*shapes, (stencil.nodes,)], problem.confidence.dtype)
        for whole, part in zip(node_arrays + edge_arrays, parts, strict=True):
            self._window.view(part)[...] = self._grid.view(whole)[window.outer]
        self._window.view(node_mask)[window.inner_in_window] = 1
        data, confidence, linear_term, x = jax.tree.unflatten(node_structure, parts[: len(node_arrays)])
        weights, rotations, p = jax.tree.unflatten(edge_structure, parts[len(node_arrays) :])
        for axis in range(len(weights)):
            # The edges from the last row leave the window.
            for part in (weights[axis], *p[axis]):
                np.moveaxis(self._window.view(part), axis - len(weights), 0)[-1] = 0
        window_problem = dataclasses.replace(
            problem,
            stencil=stencil,
            data=data,
            confidence=confidence,
            weights=weights,
            rotations=rotations,
            linear_term=linear_term,
            node_mask=node_mask,
        )
        return window_problem, kernel.State(x, p)


class _SlotLayout(NamedTuple):
    shape: tuple[int, ...]
    stencil: GridStencil

    def view(self, values: Any) -> np.ndarray:
        """A view of node or edge slots in the grid's shape. An edge has the index of its tail."""
        slots = np.asarray(values)[..., -self.stencil.nodes :]
        return slots[..., : math.prod(self.shape)].reshape(*values.shape[:-1], *self.shape)


def _allocate_arrays(shapes: list[tuple[int, ...]], dtype: np.dtype) -> list[np.ndarray]:
    """Aligned arrays of zeros in one allocation, which unlike many smaller ones returns to the system when freed."""
    sizes = [math.prod(shape) * dtype.itemsize for shape in shapes]
    starts = np.cumsum([0] + [-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes])
    memory = np.zeros(starts[-1] + _ALIGNMENT, np.uint8)
    memory = memory[-memory.ctypes.data % _ALIGNMENT :]
    return [
        memory[start : start + size].view(dtype).reshape(shape)
        for start, size, shape in zip(starts[:-1], sizes, shapes, strict=True)
    ]


def _select_window_counts(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The number of windows along each axis that gives two cores the fewest slots to process."""
    side = _MAX_WINDOW_NODES // min(math.prod(shape) // max(shape), math.isqrt(_MAX_WINDOW_NODES))
    ranges = (range(max(size // (2 * side), 1), 2 * size // side + 3) for size in shape)

    def estimate_cost(counts: tuple[int, ...]) -> tuple[bool, int]:
        nodes = math.prod(map(_compute_width, shape, counts))
        return nodes > _MAX_WINDOW_NODES, math.ceil(math.prod(counts) / 2) * round_up_grid_size(nodes)

    return min(itertools.product(*ranges), key=estimate_cost)


def _compute_width(size: int, count: int) -> int:
    """The least width at which `count` windows cover `size`, with a margin on both sides of each seam."""
    return min(math.ceil((size + 2 * _MARGIN * (count - 1)) / count), size)


def _compute_spans(size: int, count: int) -> list[tuple[slice, slice, slice]]:
    """The fields of `_Window` along one axis."""
    width, spans, start = _compute_width(size, count), [], 0
    while start < size:
        first = min(max(start - _MARGIN, 0), size - width)
        stop = size if first + width == size else first + width - _MARGIN
        spans.append((slice(first, first + width), slice(start, stop), slice(start - first, stop - first)))
        start = stop
    return spans
