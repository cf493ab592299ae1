"""Reading the poses and landmarks of an output file, for the graph that was solved."""

from decimal import Decimal

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import PathLike
from manifoldmrf.io.pose.parsing import convert_to_rows, parse_vertices
from manifoldmrf.io.pose.scanning import ScannedFile
from manifoldmrf.io.pose.tum import parse_tum
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_assembly import find_indices, merge_ids

# Relative to max(1, |value|). Conversions between matrices, quaternions and Euler angles stay far below it.
_ROUNDING_TOLERANCE = 1e-12


def read_solution(path: PathLike, graph: PoseGraph, graph_name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Read the poses and landmarks of a g2o, TORO or TUM file in the graph's order.

    A TUM file has the ids as timestamps. Its landmarks are None, as are those of a graph without any.
    """
    file, landmarks = ScannedFile(path), None
    if file.dim is not None:
        if file.dim != graph.dim:
            raise InputError(f"{path} has {file.dim}-D poses, but {graph_name} has {graph.dim}-D poses")
        ids = merge_ids([file.vertices.parse_ids()])
        index_by_id = {pose_id: index for index, pose_id in enumerate(ids.tolist())}
        poses = rigid.from_rows(
            convert_to_rows(parse_vertices(file.vertices, file.layout.pose_width, ids), file.layout)
        )
    else:
        index_by_id, poses = _read_trajectory(path, graph.dim, graph_name)
    if missing := [pose_id for pose_id in graph.ids.tolist() if pose_id not in index_by_id]:
        raise InputError(
            f"{path} lacks {len(missing)} of the {graph.size} poses of {graph_name}; the first has id {missing[0]}"
        )
    poses = poses[[index_by_id[pose_id] for pose_id in graph.ids.tolist()]]
    if file.dim is not None and len(graph.landmark_ids):
        ids = merge_ids([file.landmarks.parse_ids(), graph.landmark_ids])
        landmarks = parse_vertices(file.landmarks, graph.dim, ids)[find_indices(ids, graph.landmark_ids)]
        if len(absent := graph.landmark_ids[np.isnan(landmarks[:, 0])]):
            raise InputError(
                f"{path} lacks {len(absent)} of the {len(landmarks)} landmarks of {graph_name}; the first has id {absent[0]}"
            )
        fixed = graph.fixed_landmarks
        expected = graph.node_values[graph.size + fixed, :-1, -1:]
        _check_fixed(
            path, graph_name, "landmark", graph.landmark_ids[fixed], landmarks[fixed, :, None], expected
        )
    pinned = graph.pinned[graph.pinned < graph.size]
    _check_fixed(path, graph_name, "pose", graph.ids[pinned], poses[pinned], graph.node_values[pinned])
    poses[pinned] = graph.node_values[pinned]
    return poses, landmarks


def _check_fixed(
    path: PathLike, graph_name: str, kind: str, ids: np.ndarray, actual: np.ndarray, expected: np.ndarray
) -> None:
    if (is_moved := _find_differences(actual, expected)).any():
        raise InputError(
            f"{path}: {kind} {ids[is_moved][0]} differs from its fixed value in {graph_name}, so the bound does not "
            "cover this solution"
        )


def _read_trajectory(path: PathLike, dim: int, graph_name: str) -> tuple[dict[int, int], np.ndarray]:
    """Return the index of each id in a TUM file, and its poses in `dim` dimensions."""
    timestamps, numbers = parse_tum(path)
    index_by_id: dict[int, int] = {}
    for index, text in enumerate(timestamps):
        # Ids above 2^53 collide as float64.
        timestamp = Decimal(text.removesuffix(",").replace(",", "."))
        if timestamp == int(timestamp) and index_by_id.setdefault(int(timestamp), index) != index:
            raise InputError(f"{path} has several poses with the timestamp {text}")
    poses = rigid.from_rows(numbers[:, 1:])
    if dim == 3:
        return index_by_id, poses
    if (is_spatial := _find_differences(poses[:, 2:], np.eye(4)[2:])).any():
        raise InputError(
            f"{path}: pose {timestamps[is_spatial.argmax()]} is not in the plane z = 0, but {graph_name} has 2-D poses"
        )
    return index_by_id, rigid.assemble_poses(poses[:, :2, :2], poses[:, :2, 3])


def _find_differences(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return a mask of the matrices that differ by more than rounding."""
    return (np.abs(actual - expected) > _ROUNDING_TOLERANCE * np.maximum(np.abs(expected), 1)).any(
        axis=(1, 2)
    )
