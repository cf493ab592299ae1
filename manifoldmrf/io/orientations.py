"""The coding of quaternions, and the checks that keep axes and rotations from being solved on the sphere."""

import dataclasses
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.reader_types import Reading, Stored
from manifoldmrf.io.values import Coding, Vectors
from manifoldmrf.manifolds.point_groups import get_operators
from manifoldmrf.models.angle_checks import Parts
from manifoldmrf.models.sign_checks import has_random_signs

_MAX_CHECKED_PARTS = 8


@dataclass(frozen=True)
class Quaternions:
    """Quaternions whose components are stored in `order`. Unit ones are written with a norm of exactly 1."""

    order: str = "xyzw"
    default_length: float = 1.0

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return numbers if self.order == "xyzw" else numbers[..., [self.order.index(name) for name in "xyzw"]]

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        x = x[..., ["xyzw".index(name) for name in self.order]]
        scaled = Vectors(self.default_length).encode(x, numbers)
        is_unit = np.abs(np.linalg.norm(scaled, axis=-1, keepdims=True) - 1) < 0.02
        return np.where(is_unit & (scaled != numbers).any(axis=-1, keepdims=True), x, scaled)


def resolve_vector_coding(
    path: Path, sample: Stored, coding: Coding, reading: Reading, parts: Parts | None
) -> Coding:
    """Add the order of quaternions to `coding`, and reject vectors whose manifold is in doubt."""
    if not isinstance(coding.converter, Vectors):
        return coding
    if coding.manifold == "rotation":
        order = _resolve_order(path, sample, reading)
        return dataclasses.replace(coding, converter=Quaternions(order, coding.converter.default_length))
    if coding.manifold == "sphere" and reading.manifold is None and not reading.is_resolved:
        if sample.values.shape[-1] == 4:
            raise InputError(
                f"{path} holds unit vectors of 4 components; give --manifold rotation for quaternions, "
                "or --manifold sphere if q and -q differ"
            )
        if has_sign_flips(coding, parts or (lambda: [sample.values])):
            raise InputError(
                f"the vectors in {path} flip sign between neighbours, as eigenvectors do; give --manifold axis, "
                "or --manifold sphere if opposite vectors differ"
            )
    return coding


def has_sign_flips(coding: Coding, parts: Parts) -> bool:
    """Whether the vectors have random signs in any of the first stored parts that hold data."""
    parts_with_data = (part for part in map(coding.decode, parts()) if (np.abs(part) > 0).any())
    return any(map(has_random_signs, itertools.islice(parts_with_data, _MAX_CHECKED_PARTS)))


def _resolve_order(path: Path, sample: Stored, reading: Reading) -> str:
    if sample.values.shape[-1] != 4:
        raise InputError(
            f"the values in {path} have shape {sample.values.shape}, but rotations are quaternions of 4 "
            "components, or 3 x 3 matrices in a .npy file"
        )
    order = reading.quaternion_order or sample.quaternion_order
    # Without a symmetry the distance, and so the result, is the same in either order.
    if order is None and reading.symmetry is not None and len(get_operators(reading.symmetry)) > 1:
        raise InputError(
            f"{path} does not state which component is the scalar, and --symmetry depends on it; "
            "give --quaternion-order wxyz or --quaternion-order xyzw"
        )
    return order or "xyzw"
