"""Axes and rotations: unit vectors whose sign has no meaning."""

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.sphere import Sphere
from manifoldmrf.manifolds.symmetry import Symmetry


class Axis(Sphere):
    """Lines through the origin, as vectors of 2 or more components. The distance is the angle between lines."""

    name = "axis"
    has_sphere_metric = False
    symmetry = Symmetry(2)

    def get_component_count(self, array_shape: tuple[int, ...], name: str = "data") -> int:
        if not array_shape or array_shape[-1] < 2:
            raise InputError(
                f"for axes the last axis of {name} holds 2 or more components, but its shape is {array_shape}; "
                "for angles, stack their cosines and sines"
            )
        return array_shape[-1]

    def compute_distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.symmetry.angle_factor * sphere.compute_distance(first, _align_signs(first, second))

    def exp(self, points: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        return super().exp(points, tangents / self.symmetry.angle_factor)

    def log(self, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.symmetry.angle_factor * super().log(points, _align_signs(points, targets))


class Rotation(Axis):
    """Scalar-last quaternions. The distance is the rotation angle; a model adds the crystal symmetry."""

    name = "rotation"
    symmetry = Symmetry(2, angle_factor=2)
    has_point_groups = True

    def get_component_count(self, array_shape: tuple[int, ...], name: str = "data") -> int:
        if array_shape[-1:] != (4,):
            raise InputError(
                f"for rotations {name} holds scalar-last quaternions (..., 4) or matrices (..., 3, 3), but its "
                f"shape is {array_shape}; convert Euler angles and rotation vectors with SciPy's Rotation"
            )
        return 4


def _align_signs(reference: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.where(sphere.dot(reference, vectors)[..., None] < 0, -vectors, vectors)
