"""The forms in which users give rotations. Models hold quaternions. SciPy and Dask are never imported here."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from manifoldmrf._utils.validation import as_array, raise_where, stack_masked
from manifoldmrf.manifolds import rotations

_MAX_ORTHOGONALITY_ERROR = 0.05
"""Matrices that were rounded to two decimals pass."""


def is_scipy_rotation(value: Any) -> bool:
    module = sys.modules.get("scipy.spatial.transform")
    return module is not None and isinstance(value, module.Rotation)


def has_matrix_shape(value: Any) -> bool:
    return tuple(getattr(value, "shape", ()))[-2:] == (3, 3) and not is_scipy_rotation(value)


def to_quaternions(name: str, value: Any) -> Any:
    """A SciPy Rotation or matrices (..., 3, 3) as quaternions (..., 4). Any other array is returned as it is."""
    if is_scipy_rotation(value):
        return np.asarray(value.as_quat())
    value = stack_masked(value)
    if not hasattr(value, "shape"):
        value = as_array(name, value, "iuf")
    if not has_matrix_shape(value):
        return value
    if not hasattr(value, "map_blocks") or hasattr(value, "dims"):
        return _convert_matrices(value, name)
    return value.rechunk({-1: -1, -2: -1}).map_blocks(
        _convert_matrices,
        name,
        drop_axis=value.ndim - 1,
        chunks=(*value.chunks[:-2], (4,)),
        meta=np.empty((0,) * (value.ndim - 1)),
    )


def _convert_matrices(value: Any, name: str) -> np.ndarray:
    """A matrix that is zero, or has a NaN or a masked entry, gives NaN."""
    matrices = np.where(np.ma.getmask(value), np.nan, as_array(name, value, "iuf").astype(np.float64))
    is_missing = np.isnan(matrices).any(axis=(-2, -1)) | ~matrices.any(axis=(-2, -1))
    matrices[is_missing] = np.eye(3)
    with np.errstate(all="ignore"):
        error = np.abs(matrices @ matrices.mT - np.eye(3)).max(axis=(-2, -1))
        is_rotation = (error <= _MAX_ORTHOGONALITY_ERROR) & (np.linalg.det(matrices) > 0)
    raise_where(~is_rotation, name, matrices, "orthogonal with determinant 1")
    return np.where(is_missing[..., None], np.nan, rotations.to_quaternions(matrices))


@dataclass(frozen=True, eq=False)
class RotationForm:
    """Converts quaternions back to the form of an input."""

    scipy_input: Any = None
    """The input if it was a SciPy Rotation. None means matrices."""

    @classmethod
    def detect(cls, value: Any) -> RotationForm | None:
        """None for quaternions."""
        if is_scipy_rotation(value):
            return cls(value)
        return cls() if has_matrix_shape(value) else None

    def restore(self, quaternions: Any) -> Any:
        """A SciPy Rotation cannot hold NaN, so it keeps the input's values at removed nodes."""
        if self.scipy_input is not None:
            completed = np.where(np.isnan(quaternions), self.scipy_input.as_quat(), quaternions)
            return type(self.scipy_input).from_quat(completed)
        if not hasattr(quaternions, "map_blocks"):
            return rotations.from_quaternions(quaternions)
        return quaternions.map_blocks(
            rotations.from_quaternions,
            new_axis=quaternions.ndim,
            chunks=(*quaternions.chunks[:-1], (3,), (3,)),
            meta=np.empty((0,) * (quaternions.ndim + 1)),
        )
