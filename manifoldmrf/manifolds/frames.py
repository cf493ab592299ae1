"""Orthogonal maps that take a direction to the pole, which is the last coordinate axis.

With s the sign of the direction's last component, the map is the reflection that exchanges the direction and
-s times the pole, followed by a factor of -s on the last component. It varies smoothly within each hemisphere.
"""

import numpy as np

from manifoldmrf.manifolds import sphere


def map_to_pole(directions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Apply the map of each of the unit `directions` (..., d) to `vectors` (..., d)."""
    signs = _get_signs(directions)
    mapped = _reflect_vectors(directions, signs, vectors)
    mapped[..., -1] *= -signs
    return mapped


def map_from_pole(directions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The inverse of `map_to_pole`."""
    signs, flipped = _get_signs(directions), vectors.copy()
    flipped[..., -1] *= -signs
    return _reflect_vectors(directions, signs, flipped)


def _get_signs(directions: np.ndarray) -> np.ndarray:
    return np.where(directions[..., -1] < 0, np.float32(-1), np.float32(1))


def _reflect_vectors(directions: np.ndarray, signs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    # The normal's squared length is at least 2, so the result is accurate to a few ulps.
    normals = directions.copy()
    normals[..., -1] += signs
    return vectors - (2 * sphere.dot(normals, vectors) / sphere.dot(normals, normals))[..., None] * normals
