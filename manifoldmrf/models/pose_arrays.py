"""Validation and conversion of a pose graph's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array
from manifoldmrf.manifolds import rigid, rotations

# Products of squares of values in this range neither overflow nor underflow in float64.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e50, 1e-50
_ROTATION_TOLERANCE = 1e-3
# The dimension for each item shape, with and without positions.
_DIMENSIONS: dict[bool, dict[tuple[int, ...], int]] = {
    True: {(3,): 2, (3, 3): 2, (7,): 3, (4, 4): 3},
    False: {(): 2, (2, 2): 2, (4,): 3, (3, 3): 3},
}

ItemLocator = Callable[[int], str]
"""Maps an item's index to its location in an error message."""


def raise_at_first(is_invalid: np.ndarray, locate: ItemLocator, problem: str) -> None:
    """Raise an InputError for the first item along axis 0 in which any entry of `is_invalid` is set."""
    if is_invalid.any():
        raise InputError(f"{locate(int(np.nonzero(is_invalid)[0][0]))}: {problem}")


def get_dimension(name: str, items: np.ndarray, has_positions: bool) -> int:
    """Return 2 or 3, from the shape of an array of poses or rotations."""
    if items.ndim == 0 or items.shape[1:] not in _DIMENSIONS[has_positions]:
        shapes = ", ".join(str(("n", *shape)).replace("'", "") for shape in _DIMENSIONS[has_positions])
        raise InputError(f"{name} must have one of the shapes {shapes}, not {items.shape}")
    return _DIMENSIONS[has_positions][items.shape[1:]]


def check_magnitudes(items: np.ndarray, locate: ItemLocator) -> None:
    is_invalid = ~(np.abs(items) <= MAX_MAGNITUDE)
    raise_at_first(is_invalid, locate, f"a number is not finite, or is beyond {MAX_MAGNITUDE:g}")


def check_motions(items: np.ndarray, has_positions: bool, locate: ItemLocator) -> None:
    """Raise an InputError for a row or matrix that does not represent a rigid motion."""
    check_magnitudes(items, locate)
    if items.shape[1:] in ((4,), (7,)):
        raise_at_first(np.abs(items[:, -4:]).max(axis=1) < MIN_MAGNITUDE, locate, "the quaternion is zero")
    if items.ndim == 3:
        dim = items.shape[1] - has_positions
        block = items[:, :dim, :dim]
        is_nonorthogonal = np.abs(block @ block.mT - np.eye(dim)) > _ROTATION_TOLERANCE
        raise_at_first(is_nonorthogonal, locate, "the rotation matrix is not orthogonal")
        raise_at_first(np.linalg.det(block) < 0, locate, "the rotation matrix is a reflection")
        if has_positions:
            is_deviating = np.abs(items[:, dim] - np.eye(dim + 1)[dim]) > _ROTATION_TOLERANCE
            raise_at_first(is_deviating, locate, "the last row of a homogeneous matrix must be 0 ... 0 1")


def to_motions(items: np.ndarray, has_positions: bool) -> np.ndarray:
    """Convert validated rows or matrices to homogeneous matrices with orthogonal rotation blocks."""
    dim = _DIMENSIONS[has_positions][items.shape[1:]]
    if items.ndim == 3:
        position = items[:, :dim, dim] if has_positions else np.zeros((len(items), dim))
        return rigid.assemble_poses(rotations.project_matrices(items[:, :dim, :dim]), position)
    return rigid.from_rows(items if has_positions else np.column_stack([np.zeros((len(items), dim)), items]))


def label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return each node's connected component, numbered in the order of their first nodes."""
    low, high = np.minimum(*edges.T), np.maximum(*edges.T)
    # The fast path avoids the slow import of `csgraph`: link each node to an earlier neighbour, and follow the links.
    roots = np.arange(node_count)
    roots[high] = low
    if np.count_nonzero(roots == np.arange(node_count)) == 1:
        return np.zeros(node_count, np.int32)
    for _ in range(node_count.bit_length()):
        roots = roots[roots]
    if (roots[low] == roots[high]).all():
        return (np.cumsum(roots == np.arange(node_count), dtype=np.int32) - 1)[roots]
    from scipy.sparse import csgraph, csr_array

    adjacency = csr_array((np.ones(len(edges)), edges.T), shape=(node_count, node_count))
    return csgraph.connected_components(adjacency, directed=False)[1]


def to_edge_mask(name: str, selection: Any, count: int) -> np.ndarray:
    """Convert edge indices or a mask to a mask over `count` edges."""
    selection = as_array(name, selection, "biu")
    if selection.dtype.kind == "b":
        if selection.shape != (count,):
            raise InputError(f"{name}, as a mask, must have shape {(count,)}, not {selection.shape}")
        return selection
    if selection.size and not 0 <= selection.min() <= selection.max() < count:
        raise InputError(f"{name} must hold indices of edges, from 0 to {count - 1}")
    mask = np.zeros(count, bool)
    mask[selection.astype(np.int64)] = True
    return mask


def discard_identity_offsets(offsets: np.ndarray | None) -> np.ndarray | None:
    """Return None if every row of sensor offsets is the identity, so that equal graphs have equal fingerprints."""
    return (
        offsets
        if offsets is not None and (offsets[:, :-1].any() or (offsets.shape[1] == 3 and offsets.any()))
        else None
    )
