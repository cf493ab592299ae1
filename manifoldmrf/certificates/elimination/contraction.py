"""The sum of two broadcast tables, and its minimum over the first axis."""

import math

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel

_MAX_NUMPY_SIZE = 2**13
"""NumPy broadcasts slowly over many short axes, but a small model then needs no compilation."""


def contract_tables(
    operands: list[np.ndarray], shape: tuple[int, ...], eliminates: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the sum of one or two `operands` and None, or if `eliminates` its minimum and argmin over axis 0."""
    first, second = operands if len(operands) == 2 else (operands[0], np.zeros((1,) * len(shape)))
    label_type = np.min_scalar_type(shape[0] if eliminates else 1)
    if math.prod(shape) <= _MAX_NUMPY_SIZE:
        total = first + second
        return (total.min(axis=0), total.argmin(axis=0).astype(label_type)) if eliminates else (total, None)

    first, second = (np.require(table, np.float64, ["C", "W"]) for table in (first, second))
    strides = (
        np.array([np.where(np.equal(table.shape, 1), 0, table.strides) for table in (first, second)]) // 8
    )
    # The result is a matrix that is nearly square, so that the offsets of its rows and columns take little memory.
    start = int(eliminates)
    split = min(
        range(start, len(shape) + 1), key=lambda axis: math.prod(shape[start:axis]) + math.prod(shape[axis:])
    )
    label_offsets, row_offsets, column_offsets = (
        _compute_offsets(shape[axes], strides[:, axes])
        for axes in (slice(start), slice(start, split), slice(split, None))
    )
    minima = np.empty((len(row_offsets), len(column_offsets)))
    minimizers = np.zeros(minima.shape if eliminates else (0, 0), label_type)
    _minimize_sums(
        first.ravel(), second.ravel(), label_offsets, row_offsets, column_offsets, minima, minimizers
    )
    return minima.reshape(shape[start:]), minimizers.reshape(shape[1:]) if eliminates else None


def _compute_offsets(shape: tuple[int, ...], strides: np.ndarray) -> np.ndarray:
    """(prod(shape), 2): the offset in each operand of every index of `shape`, in row-major order."""
    offsets = np.zeros((1, 2), np.int64)
    for length, stride in zip(shape[::-1], strides.T[::-1], strict=True):
        offsets = (np.arange(length)[:, None, None] * stride + offsets).reshape(-1, 2)
    return np.ascontiguousarray(offsets, np.uint64)


@scalar_kernel
def _minimize_sums(
    first: np.ndarray,
    second: np.ndarray,
    label_offsets: np.ndarray,
    row_offsets: np.ndarray,
    column_offsets: np.ndarray,
    minima: np.ndarray,
    minimizers: np.ndarray,
) -> None:
    for row in range(len(row_offsets)):
        row_minima = minima[row]
        for label in range(len(label_offsets)):
            left = first[row_offsets[row, 0] + label_offsets[label, 0] :]
            right = second[row_offsets[row, 1] + label_offsets[label, 1] :]
            if label == 0:
                for column in range(len(row_minima)):
                    row_minima[column] = left[column_offsets[column, 0]] + right[column_offsets[column, 1]]
                continue
            row_minimizers = minimizers[row]
            for column in range(len(row_minima)):
                total = left[column_offsets[column, 0]] + right[column_offsets[column, 1]]
                # Labels ascend, so a maximum records the minimizer without an unpredictable branch.
                row_minimizers[column] = max(row_minimizers[column], label * (total < row_minima[column]))
                row_minima[column] = min(row_minima[column], total)
