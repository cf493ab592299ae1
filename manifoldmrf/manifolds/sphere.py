"""Unit vectors, with the components on the last axis. The circle is the case of two components."""

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.namespace import get_namespace
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.manifolds.manifold import Manifold


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Inner products: (..., d), (..., d) -> (...)."""
    if np.shape(a)[-1] == np.shape(b)[-1] == 2:  # `einsum` is slow on so short an axis.
        return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1]
    # On a GPU `einsum` may use matrix units of lower precision.
    return np.einsum("...i,...i->...", a, b) if get_namespace(a) is np else (a * b).sum(axis=-1)


def norm(a: np.ndarray) -> np.ndarray:
    """Euclidean lengths: (..., d) -> (...)."""
    return get_namespace(a).sqrt(dot(a, a))


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Finite vectors (n, d) scaled to length 1, in float64. Zero vectors stay zero."""
    unit = np.array(vectors, dtype=np.float64, order="C")
    with np.errstate(over="ignore"):
        length = norm(unit)
    # Squares of these overflow or underflow, so they are rescaled first.
    extreme = np.flatnonzero((length < 1e-150) | (length > 1e150))
    if extreme.size:
        largest = np.abs(unit[extreme]).max(axis=1, keepdims=True)
        unit[extreme] /= np.where(largest > 0, largest, 1)
        length[extreme] = np.maximum(norm(unit[extreme]), 1)
    unit /= length[:, None]
    return unit


def compute_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Great-circle distances in radians: (..., d), (..., d) -> (...)."""
    # arccos(a . b) rounds angles below 1e-8 to zero; the half-angle form keeps them.
    return 2 * get_namespace(a).arctan2(norm(a - b), norm(a + b))


class Sphere(Manifold):
    """Vectors of 2 or more components along the last axis. Their lengths are ignored."""

    name = "sphere"
    value_ndim = 1
    value_kinds = "iuf"
    has_sphere_metric = True

    def get_component_count(self, array_shape: tuple[int, ...], name: str = "data") -> int:
        if not array_shape or array_shape[-1] < 2:
            raise InputError(
                f"on the sphere the last axis of {name} holds 2 or more components, but its shape is "
                f"{array_shape}; for angles use manifold='circle'"
            )
        return array_shape[-1]

    def to_vectors(self, values: np.ndarray, copy: bool = True) -> np.ndarray:
        return values if not copy and _are_normalized(values) else self.project(values)

    def from_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def compute_distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return compute_distance(first, second)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return normalize(vectors)

    def exp(self, points: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        angles = norm(tangents)[:, None]
        return np.cos(angles) * points + np.sinc(angles / np.pi) * tangents

    def log(self, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
        directions = normalize(targets - dot(points, targets)[:, None] * points)
        return compute_distance(points, targets)[:, None] * directions


def _are_normalized(vectors: np.ndarray) -> bool:
    """To the rounding of float64."""
    parts = (vectors[part] for part in iterate_chunks(len(vectors)))
    with np.errstate(over="ignore"):
        return vectors.dtype == np.float64 and all(
            np.abs(dot(part, part) - 1).max() < 1e-15 for part in parts
        )
