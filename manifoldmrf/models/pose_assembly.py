"""Assembly of a pose graph from groups of measurements that refer to ids."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import discard_identity_offsets

NodeKind = Literal["pose", "landmark"]


class MeasurementGroup(NamedTuple):
    """Validated measurements of one type."""

    node_kinds: tuple[NodeKind, ...]
    """The kind of each column of `ids`. A prior has one column."""
    ids: np.ndarray
    given: np.ndarray
    """Rows or homogeneous matrices."""
    kappa: np.ndarray
    tau: np.ndarray
    information: np.ndarray
    sensor_offsets: np.ndarray | None = None


def pad_positions(positions: np.ndarray) -> np.ndarray:
    """Convert positions (n, d) to rows with the identity rotation."""
    identity = [0.0] if positions.shape[1] == 2 else [0.0, 0.0, 0.0, 1.0]
    return np.hstack([positions, np.tile(identity, (len(positions), 1))])


def pad_information(information: np.ndarray) -> np.ndarray:
    """Extend the information matrices (n, d, d) of positions by a zero rotation block."""
    extra = 2 * information.shape[1] - 3
    return np.pad(information, ((0, 0), (0, extra), (0, extra)))


def merge_ids(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the distinct ids in increasing order. NumPy would promote mixed signed and unsigned ids to floats."""
    arrays = [array.ravel() for array in arrays if array.size]
    if len({array.dtype for array in arrays}) != 1:
        is_unsigned = any(array.max() >= 2**63 for array in arrays)
        if is_unsigned and any(array.min() < 0 for array in arrays):
            raise InputError("the ids exceed 64 bits: some are negative, and others are at least 2^63")
        arrays = [np.zeros(0, np.uint64 if is_unsigned else np.int64), *arrays]
    ids = np.sort(np.concatenate(arrays, dtype=arrays[0].dtype, casting="unsafe"))
    return ids[np.r_[True, ids[1:] != ids[:-1]][: len(ids)]]


def collect_ids(groups: Sequence[MeasurementGroup], kind: NodeKind, *other_ids: np.ndarray) -> np.ndarray:
    """Return the distinct ids of one kind of node."""
    columns = [group.ids[:, k] for group in groups for k, name in enumerate(group.node_kinds) if name == kind]
    return merge_ids([*columns, *other_ids])


def find_indices(ids: np.ndarray, selected_ids: np.ndarray) -> np.ndarray:
    """Return the index in the sorted `ids` of each of `selected_ids`."""
    return np.searchsorted(ids, selected_ids.astype(ids.dtype)).astype(np.int64)


def assemble_graph(
    dim: int,
    groups: Sequence[MeasurementGroup],
    ids: np.ndarray,
    landmark_ids: np.ndarray,
    order: np.ndarray | None = None,
    **fields: Any,
) -> PoseGraph:
    """Concatenate the groups, permute the edges by `order`, and add the other `fields` of the graph."""
    has_matrices = any(group.given.ndim == 3 for group in groups)
    has_offsets = any(group.sensor_offsets is not None for group in groups)
    columns = []
    for group in groups:
        edges = np.full((len(group.ids), 2), -1, np.int64)
        for k, kind in enumerate(group.node_kinds):
            is_pose = kind == "pose"
            edges[:, k] = find_indices(ids if is_pose else landmark_ids, group.ids[:, k]) + (
                0 if is_pose else len(ids)
            )
        given = rigid.from_rows(group.given) if has_matrices and group.given.ndim == 2 else group.given
        columns.append([edges, given, group.kappa, group.tau, group.information])
        if has_offsets:
            offsets = group.sensor_offsets
            columns[-1].append(pad_positions(np.zeros((len(edges), dim))) if offsets is None else offsets)
    arrays = [np.concatenate(column) for column in zip(*columns, strict=True)]
    edges, given, kappa, tau, information, *rest = (
        arrays if order is None else [array[order] for array in arrays]
    )
    is_prior = edges[:, 1] < 0
    edges[is_prior, 1] = len(ids) + len(landmark_ids) + np.arange(np.count_nonzero(is_prior))
    fields["sensor_offsets"] = discard_identity_offsets(rest[0] if rest else None)
    fields.setdefault("information", information)
    return PoseGraph(dim, ids, edges, given, kappa, tau, landmark_ids=landmark_ids, **fields)
