"""The cyclic min-plus convolution, which the checker and the message passing share."""

import numpy as np

from manifoldmrf._utils.compilation import (
    FLOAT64_LANES,
    broadcast_scalar,
    inline_function,
    internal_function,
    load_vector,
    reduce_min,
    scalar_kernel,
    select_maximum,
    select_minimum,
    store_vector,
)

BLOCK_SIZE = 4 * FLOAT64_LANES
"""The lengths of all tables are multiples of it."""


@internal_function
def find_minimum(values: np.ndarray) -> float:
    minimum = load_vector(values, 0)
    for index in range(FLOAT64_LANES, len(values), FLOAT64_LANES):
        minimum = select_minimum(minimum, load_vector(values, index))
    return reduce_min(minimum)


def create_scratch(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The last two arguments of `convolve`."""
    return np.empty(2 * size), np.empty((4, 2 * size // BLOCK_SIZE + 1))


@internal_function
def convolve(
    values: np.ndarray, table: np.ndarray, result: np.ndarray, doubled: np.ndarray, blocks: np.ndarray
) -> None:
    """Set result[j] to the minimum over i of values[i] + table[(j - i) % size].

    Each block of `result` visits the blocks of `values`, and skips those whose lower bound cannot reduce it.
    """
    size, count, zero = len(values), len(values) // BLOCK_SIZE, broadcast_scalar(0.0)
    value_minima, table_minima, window_minima, bounds = blocks[0], blocks[1], blocks[2], blocks[3]
    highest = load_vector(table, 0)
    for index in range(0, size, FLOAT64_LANES):
        entries = load_vector(table, index)
        highest = select_maximum(highest, entries)
        store_vector(doubled, index, entries)
        store_vector(doubled, size + index, entries)
    for block in range(count):
        value_minima[block] = _find_block_minimum(values, block * BLOCK_SIZE)
        table_minima[block] = table_minima[block + count] = _find_block_minimum(table, block * BLOCK_SIZE)
    for block in range(1, 2 * count):
        window_minima[block] = min(table_minima[block - 1], table_minima[block])
    ceiling = find_minimum(values) - reduce_min(zero - highest)
    for block in range(count):
        best, best_bound, limit = 0, np.inf, ceiling
        for other in range(count):
            bound = value_minima[np.uint64(other)] + window_minima[np.uint64(count + block - other)]
            bounds[np.uint64(other)] = bound
            best, best_bound = (other if bound < best_bound else best), min(bound, best_bound)
        first = second = third = fourth = broadcast_scalar(ceiling)
        for visit in range(count):
            other = best if visit == 0 else 0 if visit == best else visit
            if bounds[np.uint64(other)] >= limit:
                continue
            for source in range(other * BLOCK_SIZE, (other + 1) * BLOCK_SIZE):
                value, start = broadcast_scalar(values[np.uint64(source)]), size + block * BLOCK_SIZE - source
                first = select_minimum(first, value + load_vector(doubled, start))
                second = select_minimum(second, value + load_vector(doubled, start + FLOAT64_LANES))
                third = select_minimum(third, value + load_vector(doubled, start + 2 * FLOAT64_LANES))
                fourth = select_minimum(fourth, value + load_vector(doubled, start + 3 * FLOAT64_LANES))
            limit = -reduce_min(
                zero - select_maximum(select_maximum(first, second), select_maximum(third, fourth))
            )
        store_vector(result, block * BLOCK_SIZE, first)
        store_vector(result, block * BLOCK_SIZE + FLOAT64_LANES, second)
        store_vector(result, block * BLOCK_SIZE + 2 * FLOAT64_LANES, third)
        store_vector(result, block * BLOCK_SIZE + 3 * FLOAT64_LANES, fourth)


@inline_function
def _find_block_minimum(values: np.ndarray, start: int) -> float:
    left = select_minimum(load_vector(values, start), load_vector(values, start + FLOAT64_LANES))
    right = select_minimum(
        load_vector(values, start + 2 * FLOAT64_LANES), load_vector(values, start + 3 * FLOAT64_LANES)
    )
    return reduce_min(select_minimum(left, right))


def convolve_rows(values: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """`convolve` for each row of two arrays (n, size)."""
    values, tables = (np.require(array, np.float64, ["C", "W"]) for array in (values, tables))
    results, size = np.empty(values.shape), values.shape[1]
    _convolve_rows(values, tables, results, *create_scratch(size))
    return results


@scalar_kernel
def _convolve_rows(
    values: np.ndarray, tables: np.ndarray, results: np.ndarray, doubled: np.ndarray, blocks: np.ndarray
) -> None:
    for row in range(len(values)):
        convolve(values[row], tables[row], results[row], doubled, blocks)
