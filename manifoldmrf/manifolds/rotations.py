"""Rotations in 2-D and 3-D, as matrices (..., d, d). Quaternions are Hamilton's, scalar last.

The conversions do not use SciPy's `Rotation`: importing it adds 14% to the `pose` command, and its results differ
in the last bit, which would change the fingerprints of 3-D TORO files.
"""

import numpy as np


def from_angles(angles: np.ndarray) -> np.ndarray:
    """Convert angles (...) in radians to matrices (..., 2, 2)."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(*np.shape(angles), 2, 2)


def to_angles(matrices: np.ndarray) -> np.ndarray:
    """Return the angles (...), in [-pi, pi], of the rotations nearest to matrices (..., 2, 2)."""
    return np.arctan2(matrices[..., 1, 0] - matrices[..., 0, 1], matrices[..., 0, 0] + matrices[..., 1, 1])


def from_quaternions(quaternions: np.ndarray) -> np.ndarray:
    """Convert quaternions (..., 4) of any nonzero norm to matrices (..., 3, 3)."""
    x, y, z, w = np.moveaxis(quaternions, -1, 0)
    scale = 2 / (x * x + y * y + z * z + w * w)
    entries = [
        *(-y * y - z * z, x * y - z * w, x * z + y * w),
        *(x * y + z * w, -x * x - z * z, y * z - x * w),
        *(x * z - y * w, y * z + x * w, -x * x - y * y),
    ]
    return np.eye(3) + (np.stack(entries, axis=-1) * scale[..., None]).reshape(*np.shape(x), 3, 3)


def to_quaternions(matrices: np.ndarray) -> np.ndarray:
    """Convert matrices (..., 3, 3) to unit quaternions (..., 4) with a non-negative scalar part."""
    # `outer` is 4 q q^T. The row with the largest diagonal entry gives q most accurately.
    outer = build_quaternion_forms(matrices, shift=1.0)
    pivot = np.diagonal(outer, axis1=-2, axis2=-1).argmax(axis=-1)
    row = np.take_along_axis(outer, pivot[..., None, None], axis=-2)[..., 0, :]
    return row / np.copysign(np.linalg.norm(row, axis=-1, keepdims=True), row[..., 3:])


def build_quaternion_forms(matrices: np.ndarray, shift: float = 0.0) -> np.ndarray:
    """Return K (..., 4, 4) with q^T K q = <A, R(q)> + shift for unit quaternions q and matrices A (..., 3, 3)."""
    trace = np.trace(matrices, axis1=-2, axis2=-1)
    forms = np.empty((*trace.shape, 4, 4))
    forms[..., :3, :3] = matrices + matrices.mT + (shift - trace)[..., None, None] * np.eye(3)
    forms[..., 3, :3] = forms[..., :3, 3] = extract_axial_vectors(matrices)
    forms[..., 3, 3] = shift + trace
    return forms


def build_cross_matrices(vectors: np.ndarray) -> np.ndarray:
    """Return the matrices (..., 3, 3) that map u to v x u, for vectors v (..., 3)."""
    matrices = np.zeros((*vectors.shape, 3))
    matrices[..., [2, 0, 1], [1, 2, 0]] = vectors
    matrices[..., [1, 2, 0], [2, 0, 1]] = -vectors
    return matrices


def extract_axial_vectors(matrices: np.ndarray) -> np.ndarray:
    """Apply the adjoint of `build_cross_matrices`: (..., 3, 3) -> (..., 3)."""
    return matrices[..., [2, 0, 1], [1, 2, 0]] - matrices[..., [1, 2, 0], [2, 0, 1]]


def exp(rotation_vectors: np.ndarray) -> np.ndarray:
    """Convert angles (..., 1) or rotation vectors (..., 3), in radians, to matrices."""
    if rotation_vectors.shape[-1] == 1:
        return from_angles(rotation_vectors[..., 0])
    half = np.linalg.norm(rotation_vectors, axis=-1, keepdims=True) / 2
    return from_quaternions(
        np.concatenate([rotation_vectors * np.sinc(half / np.pi) / 2, np.cos(half)], axis=-1)
    )


def compute_point_jacobian(points: np.ndarray) -> np.ndarray:
    """Differentiate exp(w) p in w at w = 0: (..., 2) -> (..., 2, 1), or (..., 3) -> (..., 3, 3)."""
    if points.shape[-1] == 2:
        return np.stack([-points[..., 1], points[..., 0]], axis=-1)[..., None]
    return build_cross_matrices(-points)


def project_matrices(matrices: np.ndarray) -> np.ndarray:
    """Return the rotations nearest to arbitrary matrices (n, d, d) in the Frobenius norm."""
    if matrices.shape[-1] == 2:
        return from_angles(to_angles(matrices))
    rotations, is_converged = _compute_polar_factors(matrices)
    if not is_converged.all():
        left, _, right = np.linalg.svd(matrices[~is_converged])
        left[:, :, 2] *= np.sign(np.linalg.det(left @ right))[:, None]
        rotations[~is_converged] = left @ right
    return rotations


def _compute_polar_factors(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Average each matrix with its inverse transpose (Newton), several times faster than a batched SVD.

    Also returns a mask of the matrices that converged to a rotation, which excludes singular ones and reflections.
    """
    current = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    next_axes, previous_axes = [1, 2, 0], [2, 0, 1]
    with np.errstate(all="ignore"):
        for _ in range(8):
            upper, lower = current[next_axes], current[previous_axes]
            cofactors = (
                upper[:, next_axes] * lower[:, previous_axes] - upper[:, previous_axes] * lower[:, next_axes]
            )
            determinant = (current[0] * cofactors[0]).sum(axis=0)
            scale = np.cbrt(np.abs(determinant))
            current, inverse = current / scale, cofactors * (scale / determinant)
            is_converged = np.abs(current - inverse).max(axis=(0, 1)) < 1e-8
            current = (current + inverse) / 2
            if is_converged.all():
                break
    return np.ascontiguousarray(current.transpose(2, 0, 1)), is_converged & (determinant > 0)
