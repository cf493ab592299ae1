"""The operations in which NumPy and JAX arrays differ, for formulas that run on the host and on a device.

NumPy arrays are processed in chunks that fit the cache, and are updated in place. JAX arrays are processed whole.
JAX is imported only for a JAX array.
"""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.threads import map_in_threads

Array = Any
"""A NumPy or a JAX array."""
_MIN_THREADED_CHUNKS = 4


def get_namespace(array: Array) -> Any:
    """`jax.numpy` for a JAX array, and otherwise `numpy`."""
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else np


def iterate_parts(array: Array) -> Iterable[slice]:
    """Slices that cover the first axis of `array`."""
    return iterate_chunks(len(array)) if isinstance(array, np.ndarray) else [slice(None)]


def map_parts[Result](function: Callable[[slice], Result], array: Array) -> list[Result]:
    """Apply `function` to each slice of `iterate_parts`, on several cores if there are many."""
    parts = list(iterate_parts(array))
    return map_in_threads(function, parts) if len(parts) >= _MIN_THREADED_CHUNKS else [*map(function, parts)]


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, for a function in which row i of the result depends only on row i of each argument."""
    parts = list(iterate_parts(arrays[0]))
    if len(parts) < 2:
        return function(*arrays)
    first_row = function(*(array[:1] for array in arrays))
    result = np.empty((len(arrays[0]), *first_row.shape[1:]), first_row.dtype)

    def fill_part(part: slice) -> None:
        result[part] = function(*(array[part] for array in arrays))

    map_parts(fill_part, result)
    return result


def scatter_add(target: Array, indices: Array, values: Array, sign: int = 1) -> Array:
    """`target` (n, d) with `sign * values` (m, d) added to the rows `indices` (m,), which may repeat."""
    if not isinstance(target, np.ndarray):
        return target.at[indices].add(sign * values)
    indices = indices.astype(np.intp, copy=False)
    for column, increments in zip(target.T, values.T, strict=True):
        (np.add if sign > 0 else np.subtract).at(column, indices, increments)
    return target


def scatter_min(target: Array, indices: Array, values: Array) -> Array:
    """`target` (n,) with the entries `indices` (m,) lowered to `values` (m,)."""
    if not isinstance(target, np.ndarray):
        return target.at[indices].min(values)
    np.minimum.at(target, indices, values)
    return target


def loop_while[State: tuple](
    condition: Callable[[State], Array], body: Callable[[State], State], state: State
) -> State:
    """Apply `body` while `condition` holds. The first entry of `state` determines the namespace."""
    if get_namespace(state[0]) is not np:
        return importlib.import_module("jax.lax").while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def materialize(array: Array) -> Array:
    """`array`, evaluated once. A compiler may otherwise recompute it for each use, with different rounding."""
    return (
        array
        if get_namespace(array) is np
        else importlib.import_module("jax.lax").optimization_barrier(array)
    )
