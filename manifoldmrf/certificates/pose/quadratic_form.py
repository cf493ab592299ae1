"""The chordal objective as a sum of squares of linear forms.

Node i becomes a block X_i, whose first d rows hold its rotation and whose other rows hold its position:

    in the plane   the column (cos, sin, x, y), which is a unit complex number and a complex position
    in space       R^T above t^T, four rows of three columns

Then F = sum over edges (i, j) of |X_j - transfer_e X_i|^2, with row r weighted by weights_e[r].
"""

import weakref
from typing import NamedTuple

import numpy as np

from manifoldmrf.linalg.sparse_ldl import BlockPattern
from manifoldmrf.models.pose import PoseGraph


class QuadraticForm(NamedTuple):
    """The coefficients of F. k is the number of rows of a block."""

    transfer: np.ndarray
    """(edges, k, k)."""
    weights: np.ndarray
    """(edges, k)."""
    anchor_blocks: np.ndarray
    """The anchors' blocks."""
    pattern: BlockPattern


_FORMS: weakref.WeakKeyDictionary[PoseGraph, QuadraticForm] = weakref.WeakKeyDictionary()


def get_quadratic_form(graph: PoseGraph) -> QuadraticForm:
    """Return the graph's quadratic form, which is cached and read-only."""
    if graph not in _FORMS:
        anchors, anchor_blocks = graph.anchors
        arrays = [
            np.ascontiguousarray(array)
            for array in (*_build_edge_terms(graph), to_blocks(graph, anchor_blocks))
        ]
        for array in arrays:
            array.flags.writeable = False
        _FORMS[graph] = QuadraticForm(
            arrays[0], arrays[1], arrays[2], BlockPattern(graph.edges, graph.node_count, anchors)
        )
    return _FORMS[graph]


def to_blocks(graph: PoseGraph, motions: np.ndarray) -> np.ndarray:
    """Convert homogeneous matrices to blocks."""
    if graph.dim == 2:
        blocks = np.concatenate([motions[:, :2, :1], motions[:, :2, 2:]], axis=1)
    else:
        blocks = np.ascontiguousarray(motions[:, :3].mT)
    return blocks if graph.has_positions else np.ascontiguousarray(blocks[:, : graph.dim])


def _build_edge_terms(graph: PoseGraph) -> tuple[np.ndarray, np.ndarray]:
    dim, measured = graph.dim, graph.measurements
    weights = np.empty((len(measured), 4))
    if dim == 2:
        transfer = np.zeros((len(measured), 4, 4))
        transfer[:, :2, :2], transfer[:, 2:, 2:] = measured[:, :2, :2], np.eye(2)
        transfer[:, 2, 0] = transfer[:, 3, 1] = measured[:, 0, 2]
        transfer[:, 3, 0], transfer[:, 2, 1] = measured[:, 1, 2], -measured[:, 1, 2]
    else:
        transfer = measured.mT
    # In the plane the block holds one of the rotation's two columns, which have equal errors.
    weights[:, :dim] = graph.kappa[:, None] * (2 if dim == 2 else 1)
    if graph.tau is None:
        return transfer[:, :dim, :dim], weights[:, :dim]
    weights[:, dim:] = graph.tau[:, None]
    return transfer, weights
