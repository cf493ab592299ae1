"""Arrays of rotation matrices, which are read as quaternions and written as matrices."""

from pathlib import Path

import numpy as np

from manifoldmrf.io.reader_types import Output, Reading, Stored, check_suffix
from manifoldmrf.manifolds import rotations
from manifoldmrf.models.rotation_forms import has_matrix_shape, to_quaternions

_SAMPLE_COUNT = 10_000


def are_orthogonal_matrices(values: np.ndarray) -> bool:
    """Whether the last two axes hold 3 x 3 matrices, nearly all of which are orthogonal or have no data."""
    if not has_matrix_shape(values) or values.ndim < 3 or values.dtype.kind == "c":
        return False
    indices = np.flatnonzero(np.isfinite(values).all(axis=(-2, -1)) & values.any(axis=(-2, -1)))
    if not indices.size:
        return False
    sample = values[np.unravel_index(indices[:: indices.size // _SAMPLE_COUNT + 1], values.shape[:-2])]
    sample = np.clip(sample.astype(np.float64), -2, 2)
    return bool(np.mean(np.abs(sample @ sample.mT - np.eye(3)).max(axis=(-2, -1)) < 0.04) > 0.99)


def convert_matrices(path: Path, stored: Stored, reading: Reading) -> Stored:
    """`stored` as quaternions if it holds rotation matrices, and otherwise unchanged."""
    matrices = stored.values
    if not (reading.allows_rotations and has_matrix_shape(matrices)):
        return stored
    if reading.manifold is None and not are_orthogonal_matrices(matrices):
        return stored
    reading.reject_options(["quaternion_order", "nodata"], f"{path} holds rotation matrices")
    quaternions = to_quaternions(str(path), matrices)

    def plan_output(target: Path) -> Output:
        check_suffix(target, [".npy"])
        output = stored.plan_output(target)

        def write_result(result: np.ndarray) -> None:
            is_unchanged = ((result == quaternions) | (np.isnan(result) & np.isnan(quaternions))).all(axis=-1)
            values = np.where(is_unchanged[..., None, None], matrices, rotations.from_quaternions(result))
            output.write(values.astype(matrices.dtype if matrices.dtype.kind == "f" else np.float64))

        return Output(output.paths, write_result)

    return Stored(quaternions, stored.files, plan_output, manifold="rotation", quaternion_order="xyzw")
