"""Pose graphs from arrays."""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_assembly import (
    assemble_graph,
    collect_ids,
    find_indices,
    merge_ids,
)
from manifoldmrf.models.pose_validation import (
    validate_edges,
    validate_group,
    validate_items,
    validate_landmarks,
    validate_relative_poses,
    validate_vertices,
    validate_weights,
)


def pose_graph(
    edges: Any,
    measurements: Any,
    *,
    information: Any = None,
    kappa: Any = None,
    tau: Any = None,
    vertices: Any = None,
    fixed: Any = (),
    observations: Any = None,
    priors: Any = None,
    position_priors: Any = None,
    landmark_priors: Any = None,
    landmarks: Any = None,
    fixed_landmarks: Any = (),
) -> PoseGraph:
    """Build a graph of 2-D or 3-D poses, with optional landmarks and priors.

    `observations` and the priors are tuples `(ids, values, information)`. Their information is one matrix, or one
    per value, and defaults to the identity. The graph's edges are in the order of the arguments.

    Args:
        edges: Integer ids (edges, 2). The poses are the ids that occur, in increasing order.
        measurements: For each edge (i, j), pose j in the frame of pose i: rows `x y angle` (edges, 3) in radians,
            rows `x y z qx qy qz qw` (edges, 7), or homogeneous matrices (edges, d + 1, d + 1).
        information: g2o's information matrices, translation first: one (3, 3) or (6, 6) matrix, or one per edge.
        kappa: Instead of `information`, the rotation weight: a number, or shape (edges,). Default 1.
        tau: Likewise the translation weight.
        vertices: An initial value for each pose, in any form that `measurements` takes.
        fixed: Ids of the poses that keep their initial value.
        observations: Pairs of a pose id and a landmark id (n, 2), and each landmark's position in the frame of
            the pose (n, d). The landmarks are the ids that occur, in increasing order; they may equal pose ids.
        priors: Pose ids (n,), and their measured poses in the world frame, in any form that `measurements` takes.
        position_priors: Pose ids (n,), and their measured positions in the world frame (n, d), such as GPS fixes.
        landmark_priors: Landmark ids (n,), and their measured positions in the world frame (n, d).
        landmarks: An initial position for each landmark (landmarks, d). NaN marks a landmark without one.
        fixed_landmarks: Ids of the landmarks that keep their initial position.

    Returns:
        The graph.

    Raises:
        InputError: An array has an invalid shape or value, or `information` is combined with `kappa` or `tau`.
    """
    arguments = {
        "observations": observations,
        "priors": priors,
        "position_priors": position_priors,
        "landmark_priors": landmark_priors,
    }
    groups = {name: group for name, value in arguments.items() if (group := validate_group(name, value))}
    has_information = information is not None or any(len(arguments[name]) == 3 for name in groups)
    if not groups or as_array("edges", edges, "iuf").size:
        groups = {
            "measurements": validate_relative_poses(edges, measurements, information, kappa, tau),
            **groups,
        }
    dims = {name: 2 if group.information.shape[1] == 3 else 3 for name, group in groups.items()}
    if len(set(dims.values())) > 1:
        raise InputError(
            f"the dimensions differ: {', '.join(f'{name} are {dim}-D' for name, dim in dims.items())}"
        )
    dim, group_list = max(dims.values()), list(groups.values())
    ids, landmark_ids = collect_ids(group_list, "pose"), collect_ids(group_list, "landmark")
    if not len(ids):
        raise InputError("the graph has no pose; pass edges, observations, priors or position_priors")
    vertices, fixed = validate_vertices(vertices, fixed, ids, dim, has_positions=True)
    fields = {
        "raw_vertices": vertices,
        "fixed": fixed,
        **validate_landmarks(landmarks, fixed_landmarks, landmark_ids, dim),
    }
    return assemble_graph(
        dim, group_list, ids, landmark_ids, **fields, **({} if has_information else {"information": None})
    )


def rotation_graph(
    edges: Any, measurements: Any, *, kappa: Any = None, vertices: Any = None, fixed: Any = ()
) -> PoseGraph:
    """Build a rotation averaging problem, in which R_j approximates R_i R_ij.

    Args:
        edges: Integer ids (edges, 2). The rotations are the ids that occur, in increasing order.
        measurements: Angles (edges,) in radians, quaternions `qx qy qz qw` (edges, 4), or matrices (edges, d, d).
        kappa: The weight: a number, or shape (edges,). Default 1.
        vertices: An initial value for each rotation, in any form that `measurements` takes.
        fixed: Ids of the rotations that keep their initial value.

    Returns:
        A graph without positions, whose points have shape (poses, d, d).

    Raises:
        InputError: An array has an invalid shape or value.
    """
    edges, raw_measurements, dim = validate_edges(edges, measurements, has_positions=False)
    ids = merge_ids([edges])
    pairs = find_indices(ids, edges)
    vertices, fixed = validate_vertices(vertices, fixed, ids, dim, has_positions=False)
    return PoseGraph(
        dim,
        ids,
        pairs,
        raw_measurements,
        validate_weights("kappa", kappa, len(pairs)),
        None,
        None,
        vertices,
        fixed,
    )


def to_rows(poses: Any) -> np.ndarray:
    """Convert homogeneous matrices, such as `result.x`, to rows.

    Args:
        poses: Homogeneous matrices (n, 3, 3) or (n, 4, 4).

    Returns:
        Rows `x y angle` (n, 3) in radians, or `x y z qx qy qz qw` (n, 7) with qw >= 0.

    Raises:
        InputError: `poses` has another shape, or is not a rigid motion.
    """
    return rigid.to_rows(validate_poses("poses", poses))


def validate_poses(name: str, poses: Any) -> np.ndarray:
    """Validate rows or matrices, and return them as homogeneous matrices."""
    items = validate_items(name, poses, has_positions=True)[0]
    return items if items.ndim == 3 else rigid.from_rows(items)
