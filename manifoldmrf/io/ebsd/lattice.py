"""The square or hexagonal lattice of a map, from the coordinates of its points."""

import math
from dataclasses import dataclass

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.ebsd.points import Points

_MAX_ROUNDING = 0.25
"""Of a coordinate, in steps."""
_MAX_SIDE = 2**20


@dataclass(frozen=True)
class Lattice:
    """A complete square lattice is a grid. Any other is a graph, whose nodes are in the file's order."""

    point_indices: np.ndarray
    """The index of the point at each node, in the shape of the nodes."""
    spacing: tuple[float, ...] | None = None
    """Of a grid."""
    edges: np.ndarray | None = None
    """(E, 2), of a graph."""


def find_lattice(points: Points, is_resolved: bool) -> Lattice:
    """Index the points, which may be in any order. The header's steps are only candidates, as they are rounded."""
    axes = [_index_axis(points, axis) for axis in range(points.coordinates.shape[1])]
    if len(axes) == 3 and not axes[0][0].any():
        del axes[0]
    indices, steps = np.array([part for part, _ in axes]), tuple(step for _, step in axes)
    shape = tuple((indices.max(axis=1) + 1).tolist())
    for axis_indices, size in zip(indices, shape, strict=True):
        # Bruker's coordinates descend. The grid follows the scan, as an exported picture does.
        if (axis_indices[0], axis_indices[-1]) == (size - 1, 0):
            axis_indices[:] = size - 1 - axis_indices
    # The margin keeps a neighbour's key from wrapping into the next row.
    key_shape = np.add(shape, 2)
    keys = np.ravel_multi_index(tuple(indices), key_shape)
    order = np.argsort(keys, kind="stable")
    if (duplicates := np.flatnonzero(np.diff(keys[order]) == 0)).size:
        first, second = points.rows[order[duplicates[0] : duplicates[0] + 2]]
        raise InputError(
            f"{points.text.locate_line(second)}: the point has the coordinates of line {first + 1}"
        )
    is_hexagonal = len(shape) == 2 and min(shape) > 1 and np.ptp(indices.sum(axis=0) % 2) == 0
    if not is_resolved:
        _check_is_complete(points, indices[:, order], 1 + int(is_hexagonal))
    if len(keys) == math.prod(shape):
        is_isotropic = max(steps) < 1.01 * min(steps)
        return Lattice(order.reshape(shape), None if is_isotropic else steps)
    offsets = np.eye(len(shape), dtype=int)
    if is_hexagonal:
        offsets = np.array([(0, 2) if steps[1] <= steps[0] else (2, 0), (1, -1), (1, 1)])
    strides = np.cumprod([1, *key_shape[:0:-1]])[::-1]
    return Lattice(np.arange(len(keys)), edges=_connect_points(keys[order], order, offsets @ strides))


def _index_axis(points: Points, axis: int) -> tuple[np.ndarray, float]:
    """The index of each point along one axis, and the step. On a hexagonal lattice that is half a step in x."""
    values, inverse = np.unique(points.coordinates[:, axis], return_inverse=True)
    gaps, declared = np.diff(values), points.steps[axis]
    if not gaps.size:
        return inverse, declared or 1.0
    median = float(np.quantile(gaps, 0.5, method="lower"))
    for step in [*([declared, declared / 2] if declared else []), median]:
        with np.errstate(over="ignore", invalid="ignore"):
            increments = np.rint(gaps / step)
            errors = np.abs(gaps / step - increments)
        if errors.max() <= _MAX_ROUNDING and increments.sum() < _MAX_SIDE:
            nonzero = increments[increments > 0]
            if nonzero.size and np.quantile(nonzero, 0.5, method="lower") == 1:
                return np.cumsum([0, *increments]).astype(np.int64)[inverse], step
    index = int(np.argmax(np.where(increments < _MAX_SIDE, errors, 1))) + 1
    raise InputError(
        f"{points.text.locate_line(points.rows[np.argmax(inverse == index)])}: "
        f"{'xyz'[len(points.steps) - 1 - axis]} = {values[index]:g} is not on a regular grid; "
        f"the previous value is {values[index - 1]:g}, and the step is {median:g}"
    )


def _check_is_complete(points: Points, sorted_indices: np.ndarray, column_step: int) -> None:
    """Reject a file that ends early. A subset of a map, with points omitted elsewhere, is valid."""
    count = len(points.rows)
    if points.declared_count is None or count >= points.declared_count:
        return
    columns = sorted_indices[-1]
    is_contiguous = ((np.diff(columns) == column_step) | (columns[1:] < column_step)).all()
    row_ends = columns[:-1][np.diff(sorted_indices[:-1]).any(axis=0)]
    if is_contiguous and (row_ends > columns.max() - column_step).all():
        raise InputError(
            f"{points.text.path} is truncated: it has {count:,} points, and {points.count_keys} in its header "
            f"give {points.declared_count:,.0f}; if the scan is complete, correct or remove those lines"
        )


def _connect_points(sorted_keys: np.ndarray, order: np.ndarray, key_offsets: np.ndarray) -> np.ndarray:
    edges = []
    for offset in key_offsets:
        heads = np.searchsorted(sorted_keys, sorted_keys + offset).clip(max=len(order) - 1)
        has_neighbour = sorted_keys[heads] == sorted_keys + offset
        edges.append(np.stack([order[has_neighbour], order[heads[has_neighbour]]], axis=-1))
    return np.concatenate(edges)
