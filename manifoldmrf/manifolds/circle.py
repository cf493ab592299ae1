"""Angles in radians, and their form as unit vectors."""

import numpy as np

from manifoldmrf._utils.namespace import Array, get_namespace, map_rows
from manifoldmrf.manifolds.sphere import Sphere

TWO_PI = 2 * np.pi


def to_vectors(angles: Array) -> Array:
    """(...) -> (..., 2)."""
    xp = get_namespace(angles)
    return xp.stack([xp.cos(angles), xp.sin(angles)], axis=-1)


def to_angles(vectors: np.ndarray) -> np.ndarray:
    """(..., 2) -> (...), in [-pi, pi]."""
    return get_namespace(vectors).arctan2(vectors[..., 1], vectors[..., 0])


def wrap(angles: np.ndarray) -> np.ndarray:
    """The same angles in [-pi, pi]."""
    return angles - TWO_PI * get_namespace(angles).round(angles / TWO_PI)


def wrap_exactly(angles: np.ndarray) -> np.ndarray:
    """Slower than `wrap`, but consistent with a huge angle's sine and cosine, which the energy uses."""
    return to_angles(to_vectors(angles))


def rotate(vectors: Array, angles: Array) -> Array:
    """Vectors (..., 2) rotated anticlockwise by angles (...)."""
    xp = get_namespace(vectors)
    cos, sin, x, y = xp.cos(angles), xp.sin(angles), vectors[..., 0], vectors[..., 1]
    return xp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


class Circle(Sphere):
    """Angles in radians, or complex numbers whose modulus is ignored. Its geometry is that of the sphere in the plane."""

    name = "circle"
    value_ndim = 0
    value_kinds = "iufc"
    has_angles = True

    def get_component_count(self, array_shape: tuple[int, ...], name: str = "data") -> int:
        return 2

    def to_vectors(self, values: np.ndarray, copy: bool = True) -> np.ndarray:
        if values.dtype.kind == "c":
            return self.project(np.stack([values.real, values.imag], axis=-1))
        return map_rows(lambda angles: to_vectors(angles.astype(np.float64)), values)

    def from_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return to_angles(vectors)
