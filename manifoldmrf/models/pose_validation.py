"""Validation of the arguments of `pose_graph` and `rotation_graph`."""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.models import pose_arrays
from manifoldmrf.models.pose_arrays import MAX_MAGNITUDE, MIN_MAGNITUDE, raise_at_first
from manifoldmrf.models.pose_assembly import (
    MeasurementGroup,
    NodeKind,
    pad_information,
    pad_positions,
)
from manifoldmrf.models.pose_information import build_diagonal_information, compute_chordal_weights

_NODE_KINDS: dict[str, tuple[NodeKind, ...]] = {
    "observations": ("pose", "landmark"),
    "priors": ("pose",),
    "position_priors": ("pose",),
    "landmark_priors": ("landmark",),
}


def validate_items(name: str, items: Any, has_positions: bool) -> tuple[np.ndarray, int]:
    items = as_array(name, items).astype(float)
    dim = pose_arrays.get_dimension(name, items, has_positions)
    pose_arrays.check_motions(items, has_positions, f"{name}[{{}}]".format)
    return items, dim


def validate_edges(edges: Any, measurements: Any, has_positions: bool) -> tuple[np.ndarray, np.ndarray, int]:
    edges = as_array("edges", edges, "iu")
    if edges.ndim != 2 or edges.shape[1] != 2 or not len(edges):
        raise InputError(f"edges must have shape (edges, 2) with at least one edge, not {edges.shape}")
    raise_at_first(edges[:, 0] == edges[:, 1], "edges[{}]".format, "the edge joins a pose to itself")
    raw_measurements, dim = validate_items("measurements", measurements, has_positions)
    if len(raw_measurements) != len(edges):
        raise InputError(f"there are {len(edges)} edges but {len(raw_measurements)} measurements")
    return edges, raw_measurements, dim


def validate_relative_poses(
    edges: Any, measurements: Any, information: Any, kappa: Any, tau: Any
) -> MeasurementGroup:
    edges, given, dim = validate_edges(edges, measurements, has_positions=True)
    if information is None:
        kappa, tau = validate_weights("kappa", kappa, len(edges)), validate_weights("tau", tau, len(edges))
        information = build_diagonal_information(kappa, tau, dim)
    elif kappa is not None or tau is not None:
        raise InputError("give either information, or kappa and tau, but not both")
    else:
        information = _validate_information("information", information, len(edges), 3 * (dim - 1))
        kappa, tau = compute_chordal_weights(information, "information[{}]".format)
    return MeasurementGroup(("pose", "pose"), edges, given, kappa, tau, information)


def validate_group(name: str, argument: Any) -> MeasurementGroup | None:
    """Validate a tuple of observations or priors. Returns None if it has no measurement."""
    if argument is None:
        return None
    if not isinstance(argument, tuple | list) or len(argument) not in (2, 3):
        raise InputError(f"{name} must be a tuple (ids, values) or (ids, values, information)")
    node_kinds, ids = _NODE_KINDS[name], as_array(f"the ids of {name}", argument[0], "iu")
    values = as_array(f"the values of {name}", argument[1]).astype(float)
    if not ids.size and not values.size:
        return None
    if name == "priors":
        given, dim = validate_items(name, values, has_positions=True)
    elif values.ndim != 2 or values.shape[1] not in (2, 3):
        raise InputError(f"the positions of {name} must have shape (n, 2) or (n, 3), not {values.shape}")
    else:
        pose_arrays.check_magnitudes(values, f"{name}[{{}}]".format)
        given, dim = pad_positions(values), values.shape[1]
    shape = (len(given), 2) if len(node_kinds) == 2 else (len(given),)
    if ids.shape != shape:
        raise InputError(f"the ids of {name} must have shape {shape}, not {ids.shape}")
    label, width = f"the information of {name}", 3 * (dim - 1) if name == "priors" else dim
    information = _validate_information(
        label, argument[2] if len(argument) == 3 else np.eye(width), len(ids), width
    )
    information = information if name == "priors" else pad_information(information)
    kappa, tau = compute_chordal_weights(information, f"{name}[{{}}]".format)
    return MeasurementGroup(node_kinds, ids.reshape(len(ids), -1), given, kappa, tau, information)


def validate_weights(name: str, weights: Any, count: int) -> np.ndarray:
    weights = as_array(name, 1.0 if weights is None else weights).astype(float)
    if weights.shape not in ((), (count,)):
        raise InputError(f"{name} must be a number or have shape {(count,)}, not {weights.shape}")
    is_valid = (weights >= MIN_MAGNITUDE) & (weights <= MAX_MAGNITUDE)
    raise_where(~is_valid, name, weights, f"positive, from {MIN_MAGNITUDE:g} to {MAX_MAGNITUDE:g}")
    return np.broadcast_to(weights, count).copy()


def _validate_information(name: str, information: Any, count: int, width: int) -> np.ndarray:
    information = as_array(name, information).astype(float)
    shape = (count, width, width)
    if information.shape not in (shape, shape[1:]):
        raise InputError(f"{name} must have shape {shape} or {shape[1:]}, not {information.shape}")
    information, locate = np.broadcast_to(information, shape), f"{name}[{{}}]".format
    raise_at_first(~np.isfinite(information), locate, "a number is not finite")
    max_magnitudes = np.abs(information).max(axis=(1, 2), keepdims=True)
    raise_at_first(
        np.abs(information - information.mT) > 1e-6 * max_magnitudes, locate, "the matrix is not symmetric"
    )
    return (information + information.mT) / 2


def validate_vertices(
    vertices: Any, fixed: Any, ids: np.ndarray, dim: int, has_positions: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    fixed = _find_fixed("fixed", fixed, ids, "pose")
    if vertices is not None:
        vertices, vertex_dim = validate_items("vertices", vertices, has_positions)
        if len(vertices) != len(ids) or vertex_dim != dim:
            raise InputError(
                f"vertices must hold {len(ids)} poses in {dim}-D, but has shape {vertices.shape}"
            )
    elif len(fixed):
        raise InputError("fixed poses keep their initial value, so they need vertices")
    return vertices, fixed


def validate_landmarks(landmarks: Any, fixed: Any, ids: np.ndarray, dim: int) -> dict[str, Any]:
    fixed = _find_fixed("fixed_landmarks", fixed, ids, "landmark")
    if landmarks is not None:
        landmarks = as_array("landmarks", landmarks).astype(float)
        if landmarks.shape != (len(ids), dim):
            raise InputError(f"landmarks must have shape {(len(ids), dim)}, not {landmarks.shape}")
        landmarks[np.isnan(landmarks).any(axis=1)] = np.nan
        pose_arrays.check_magnitudes(np.where(np.isnan(landmarks), 0, landmarks), "landmarks[{}]".format)
    if len(fixed) and (landmarks is None or np.isnan(landmarks[fixed]).any()):
        raise InputError("fixed_landmarks keep their initial position, so each needs a value in landmarks")
    return {"landmark_vertices": landmarks, "fixed_landmarks": fixed}


def _find_fixed(name: str, fixed: Any, ids: np.ndarray, kind: NodeKind) -> np.ndarray:
    fixed_ids = as_array(name, fixed, "iu").ravel().tolist()
    index_by_id = {node_id: index for index, node_id in enumerate(ids.tolist())} if fixed_ids else {}
    for node_id in fixed_ids:
        if node_id not in index_by_id:
            raise InputError(f"{name} names the {kind} {node_id}, which is in no edge")
    return np.array(sorted({index_by_id[node_id] for node_id in fixed_ids}), np.int64)
