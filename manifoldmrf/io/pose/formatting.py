"""Formatting a graph as the lines of a g2o or TORO file."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array
from manifoldmrf.io.pose.reading import PoseFileWarning
from manifoldmrf.io.pose.records import (
    G2O,
    LANDMARK_TAGS,
    MEASUREMENT_TYPES,
    OFFSET_TAG,
    Layout,
    euler_to_quaternions,
    quaternions_to_euler,
)
from manifoldmrf.io.pose.text import format_rows
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import check_magnitudes, check_motions, to_edge_mask
from manifoldmrf.models.pose_assembly import pad_positions


def format_graph(
    layout: Layout, graph: PoseGraph, x: Any, landmarks: Any, rejected: Any, convert: bool = False
) -> list[str]:
    """Return the lines of a file. `convert` replaces the records that g2o cannot read by its own."""
    source = graph.source
    if convert and (shared_ids := set(graph.landmark_ids.tolist()).intersection(graph.ids.tolist())):
        warnings.warn(
            f"{len(shared_ids)} landmarks have the id of a pose, such as {min(shared_ids)}; g2o needs distinct ids",
            PoseFileWarning,
            stacklevel=3,
        )
    is_rejected = to_edge_mask("rejected", rejected, len(graph.edges)).tolist()
    parameters, texts = _format_edges(layout, graph, convert)
    pose_edges: list[str] = []
    other_edges: list[str] = []
    comments = []
    lines, is_relative = (
        source.edge_lines.tolist() if source else [],
        (graph.edges[:, 1] < graph.size).tolist(),
    )
    for index, record in enumerate(texts):
        records = [record, *source.edge_data.get(lines[index], ())] if source else [record]
        if is_rejected[index]:
            comments += [f"# rejected: {line}" for line in records]
        else:
            (pose_edges if is_relative[index] else other_edges).extend(records)
    other_records = _format_fixes(graph) if source is None else list(source.other_records)
    if graph.dim == 3 and graph.node_count > graph.size:
        # g2o needs a sensor offset before the first record that names it.
        parameters += [line for line in other_records if line.upper().startswith(OFFSET_TAG)]
        other_records = [line for line in other_records if not line.upper().startswith(OFFSET_TAG)]
    return [
        *(source.leading_data if source else ()),
        *parameters,
        *_format_vertices(layout, graph, x),
        *pose_edges,
        *_format_landmarks(graph, x, landmarks, is_rejected),
        *other_edges,
        *sorted(other_records, key=lambda line: line.upper().startswith(("#", "FIX"))),
        *comments,
    ]


def _format_edges(layout: Layout, graph: PoseGraph, convert: bool) -> tuple[list[str], list[str]]:
    """Return the new parameter records, and one record per edge."""
    information, source = graph.get_information_matrices(), graph.source
    indices, texts = np.flatnonzero(graph.edges[:, 1] < graph.size), np.empty(len(graph.edges), object)
    numbers = _convert_to_numbers(layout, graph.given[indices], source.edge_euler_angles if source else None)
    triangles = (information[indices] / layout.information_scale)[:, *layout.triangle]
    prefixes = (f"{layout.edge_tag} {tail} {head}" for tail, head in graph.ids[graph.edges[indices]].tolist())
    texts[indices] = format_rows(prefixes, np.hstack([numbers, triangles]))
    is_pending = graph.edges[:, 1] >= graph.size
    if source and source.edge_records:
        for index, line in enumerate(source.edge_lines.tolist()):
            record = source.edge_records.get(line)
            if record and (not convert or record.startswith("EDGE")):
                texts[index], is_pending[index] = record, False
    parameters, texts[is_pending] = _format_measurements(graph, information, np.flatnonzero(is_pending))
    return parameters, texts.tolist()


def _format_measurements(
    graph: PoseGraph, information: np.ndarray, indices: np.ndarray
) -> tuple[list[str], list[str]]:
    """Format observations and priors with g2o's tags. Returns the parameter records, and one record per index."""
    if not len(indices):
        return [], []
    dim, rows = graph.dim, _convert_to_numbers(G2O[graph.dim], graph.given[indices], None)
    offsets = pad_positions(np.zeros((len(indices), dim)))
    has_rotation = information[indices, dim:].any(axis=(1, 2)) | (rows != offsets)[:, dim:].any(axis=1)
    if graph.sensor_offsets is not None:
        has_rotation |= graph.is_prior[indices] & (graph.sensor_offsets[indices] != offsets).any(axis=1)
        offsets = graph.sensor_offsets[indices]
    offsets, parameter_ids = np.unique(offsets, axis=0, return_inverse=True)
    tags = {kind[:3]: tag for tag, kind in reversed(MEASUREMENT_TYPES.items())}
    triangles = {size: np.triu_indices(size) for size in (dim, 3 * dim - 3)}
    records = []
    for k, edge in enumerate(indices.tolist()):
        nodes = [node for node in graph.edges[edge] if node < graph.variable_count]
        tag = tags[dim, tuple("pose" if node < graph.size else "landmark" for node in nodes), has_rotation[k]]
        kind = MEASUREMENT_TYPES[tag]
        fields = [*graph.get_edge_ids(edge), *[parameter_ids[k]] * kind.has_parameter]
        fields += (
            rows[k, : kind.value_count].tolist() + information[edge][triangles[kind.matrix_size]].tolist()
        )
        records.append(" ".join(map(str, [tag, *fields])))
    return format_rows(
        (f"{OFFSET_TAG} {k}" for k in range(len(offsets))), offsets
    ) if dim == 3 else [], records


def _format_fixes(graph: PoseGraph) -> list[str]:
    landmark_ids = graph.landmark_ids[graph.fixed_landmarks].tolist()
    if landmark_ids and (shared := set(landmark_ids).intersection(graph.ids.tolist())):
        raise InputError(
            f"the fixed landmark {min(shared)} has the id of a pose, so FIX cannot name it; give the landmarks other ids"
        )
    return [f"FIX {node_id}" for node_id in graph.ids[graph.fixed].tolist() + landmark_ids]


def _format_landmarks(graph: PoseGraph, x: Any, landmarks: Any, is_rejected: list[bool]) -> Iterator[str]:
    if landmarks is not None:
        landmarks = as_array("landmarks", landmarks).astype(float)
        if landmarks.shape != (shape := (len(graph.landmark_ids), graph.dim)):
            raise InputError(f"landmarks must have shape {shape}, not {landmarks.shape}")
        check_magnitudes(landmarks, "landmarks[{}]".format)
    elif x is not None and len(graph.landmark_ids):
        inliers = graph.without(np.array(is_rejected))
        landmarks = inliers.locate_landmarks(x, inliers.get_information_matrices())
    elif (landmarks := graph.landmark_vertices) is None:
        return
    has_vertex = ~np.isnan(landmarks[:, 0])
    ids = graph.landmark_ids[has_vertex].tolist()
    records = format_rows((f"{LANDMARK_TAGS[graph.dim]} {node_id}" for node_id in ids), landmarks[has_vertex])
    for node_id, record in zip(ids, records, strict=True):
        yield record
        yield from graph.source.landmark_data.get(node_id, ()) if graph.source else ()


def _format_vertices(layout: Layout, graph: PoseGraph, x: Any) -> Iterator[str]:
    source, has_vertex = graph.source, np.zeros(graph.size, bool)
    rows = np.zeros((graph.size, G2O[graph.dim].pose_width))
    if graph.raw_vertices is not None:
        has_vertex = ~np.isnan(graph.raw_vertices.reshape(graph.size, -1)[:, 0])
        rows[has_vertex] = _convert_to_numbers(G2O[graph.dim], graph.raw_vertices[has_vertex], None)
    if x is not None:
        poses = graph.to_motions(x)
        check_motions(poses, True, "x[{}]".format)
        # An unchanged pose keeps its input digits.
        moved = ~has_vertex if graph.vertices is None else (poses != graph.vertices).any(axis=(1, 2))
        rows[moved], has_vertex = rigid.to_rows(poses[moved]), np.ones(graph.size, bool)
    angles = source.vertex_euler_angles if source else None
    numbers = _convert_to_numbers(layout, rows[has_vertex], None if angles is None else angles[has_vertex])
    ids = graph.ids[has_vertex].tolist()
    records = format_rows((f"{layout.vertex_tag} {pose_id}" for pose_id in ids), numbers)
    for pose_id, record in zip(ids, records, strict=True):
        yield record
        yield from source.vertex_data.get(pose_id, ()) if source else ()


def _convert_to_numbers(layout: Layout, poses: np.ndarray, raw_angles: np.ndarray | None) -> np.ndarray:
    """Convert rows or matrices to the layout's numbers. An unchanged rotation keeps its `raw_angles`."""
    rows = rigid.to_rows(poses) if poses.ndim == 3 else poses
    if not layout.has_euler_angles:
        return rows
    angles = quaternions_to_euler(rows[:, 3:])
    if raw_angles is not None:
        unchanged = (euler_to_quaternions(raw_angles) == rows[:, 3:]).all(axis=1)
        angles[unchanged] = raw_angles[unchanged]
    return np.hstack([rows[:, :3], angles])
