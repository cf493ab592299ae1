"""Recognize the vectors of a NIfTI volume: directions, eigenvectors without a sign, or quaternions."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.rotation_matrices import are_orthogonal_matrices
from manifoldmrf.io.values import are_unit_vectors
from manifoldmrf.models.sign_checks import has_random_signs

_QUATERNION_INTENT = 1010
_EIGENVECTOR_INTENT = 2003
"""NIFTI_INTENT_RGB_VECTOR, with which FSL's dtifit labels its eigenvectors."""
_VECTOR_INTENT = 1007
_EIGENVECTOR_NAME = re.compile(r"(?<![a-z0-9])(V[123](?![a-z0-9])|(?i:e(igen)?_?vec))")
_PRINCIPAL_NAME = re.compile(r"(?i)(.*(?<![a-z0-9]))v1((?![a-z0-9]).*?)\.(nii|hdr|img)(\.gz)?")
_MAX_ANISOTROPY = 1.23
"""The square root of 3/2, which the fractional anisotropy (FA) reaches for tensors with negative eigenvalues."""


def infer_manifold(path: Path, header: Any, numbers: np.ndarray) -> str:
    """The manifold of a volume's decoded values, where --manifold is not set."""
    if numbers.ndim < 4 or numbers.dtype.kind == "c":
        return "circle"
    intent, component_count = int(header["intent_code"]), numbers.shape[-1]
    if numbers.ndim > 4 and are_orthogonal_matrices(numbers):
        raise InputError(
            f"{path} holds a 3 x 3 orthogonal matrix in each voxel, such as all three eigenvectors; "
            "save the principal one, [..., :, 0] in DIPY's layout, as a volume"
        )
    if intent == _QUATERNION_INTENT and component_count == 4:
        return "rotation"
    is_unit = are_unit_vectors(numbers)
    if component_count == 3 and intent == _EIGENVECTOR_INTENT:
        return "axis"
    if component_count <= 3 and (
        is_unit or intent == _VECTOR_INTENT or _may_be_scaled_by_anisotropy(numbers)
    ):
        labels = f"{path.name} {header['intent_name'].item().decode('latin-1')}"
        if (component_count == 3 and _EIGENVECTOR_NAME.search(labels)) or has_random_signs(numbers):
            return "axis"
    return "sphere" if is_unit else "circle"


def find_anisotropy(path: Path, numbers: np.ndarray) -> Path | np.ndarray | None:
    """FSL's FA volume beside its V1 volume, or else the lengths of vectors that are scaled by the FA."""
    if match := _PRINCIPAL_NAME.fullmatch(path.name):
        for suffix in (path.name[match.end(2) :], ".nii.gz", ".nii"):
            for label in ("FA", "fa"):
                if (candidate := path.with_name(match[1] + label + match[2] + suffix)).is_file():
                    return candidate
    if _may_be_scaled_by_anisotropy(numbers) and not are_unit_vectors(numbers):
        return np.nan_to_num(np.linalg.norm(numbers, axis=-1))
    return None


def _may_be_scaled_by_anisotropy(numbers: np.ndarray) -> bool:
    if numbers.shape[-1] != 3 or (np.abs(numbers) > _MAX_ANISOTROPY).any():
        return False
    return not (np.linalg.norm(numbers, axis=-1) > _MAX_ANISOTROPY).any()
