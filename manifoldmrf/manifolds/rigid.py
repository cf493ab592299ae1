"""Rigid motions as homogeneous matrices (..., d + 1, d + 1), and as the rows of pose files."""

import numpy as np

from manifoldmrf.manifolds import rotations


def assemble_poses(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Combine rotations (..., d, d) and positions (..., d) into matrices (..., d + 1, d + 1)."""
    dim = position.shape[-1]
    poses = np.zeros((*position.shape[:-1], dim + 1, dim + 1))
    poses[..., :dim, :dim], poses[..., :dim, dim], poses[..., dim, dim] = rotation, position, 1
    return poses


def invert_poses(poses: np.ndarray) -> np.ndarray:
    """Invert homogeneous matrices (..., d + 1, d + 1)."""
    transposed = poses[..., :-1, :-1].mT
    return assemble_poses(transposed, -np.einsum("...ij,...j->...i", transposed, poses[..., :-1, -1]))


def from_rows(rows: np.ndarray) -> np.ndarray:
    """Convert rows `x y angle` or `x y z qx qy qz qw` to homogeneous matrices."""
    if rows.shape[-1] == 3:
        return assemble_poses(rotations.from_angles(rows[..., 2]), rows[..., :2])
    return assemble_poses(rotations.from_quaternions(rows[..., 3:]), rows[..., :3])


def to_rows(poses: np.ndarray) -> np.ndarray:
    """Convert homogeneous matrices to rows `x y angle` or `x y z qx qy qz qw`."""
    rotation, position = poses[..., :-1, :-1], poses[..., :-1, -1]
    is_planar = position.shape[-1] == 2
    orientation = (
        rotations.to_angles(rotation)[..., None] if is_planar else rotations.to_quaternions(rotation)
    )
    return np.concatenate([position, orientation], axis=-1)


def compute_relative_poses(origins: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return origins^-1 targets. Subtracting the positions first preserves precision far from the world origin."""
    transposed, shifted = np.zeros_like(origins), targets.copy()
    transposed[..., :-1, :-1], transposed[..., -1, -1] = origins[..., :-1, :-1].mT, 1
    shifted[..., :-1, -1] -= origins[..., :-1, -1]
    return transposed @ shifted


def exp(twists: np.ndarray) -> np.ndarray:
    """Convert twists (n, 3) or (n, 6), translation first, to homogeneous matrices."""
    dim = 2 if twists.shape[1] == 3 else 3
    velocities, vectors = twists[:, :dim], twists[:, dim:]
    # `second` loses digits at small angles, but multiplies a term of the order of the squared angle.
    angles = np.maximum(np.sqrt(np.einsum("ni,ni->n", vectors, vectors)), 1e-8)[:, None]
    first, second = 2 * (np.sin(angles / 2) / angles) ** 2, (1 - np.sin(angles) / angles) / angles**2
    once = _apply_generators(vectors, velocities)
    return assemble_poses(
        rotations.exp(vectors), velocities + first * once + second * _apply_generators(vectors, once)
    )


def _apply_generators(vectors: np.ndarray, points: np.ndarray) -> np.ndarray:
    return vectors * points[:, ::-1] * [-1, 1] if points.shape[1] == 2 else np.cross(vectors, points)
