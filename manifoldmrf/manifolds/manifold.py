"""The interface of the space in which a field takes its values."""

import abc
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from manifoldmrf.manifolds.symmetry import Symmetry


class Manifold(abc.ABC):
    """Solvers and checkers hold points as float64 unit vectors (..., d). Users' arrays hold values."""

    name: ClassVar[str]
    value_ndim: ClassVar[int]
    """How many trailing axes of a user's array one value has."""
    value_kinds: ClassVar[str]
    """The NumPy dtype kinds that a user's array may have."""
    has_angles: ClassVar[bool] = False
    """Real values are angles, so they have a unit, and edges can have offsets."""
    has_sphere_metric: ClassVar[bool] = False
    """The distance is the angle between the unit vectors. Only the branch relaxation does without that."""
    symmetry: ClassVar["Symmetry"]
    """Without the sphere's metric, the maps between the unit vectors that represent one point."""
    has_point_groups: ClassVar[bool] = False
    """Values are rotations, so they can be matrices too, and a model can have crystal symmetry."""

    def get_node_shape(self, array_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a user's array without the axes of one value."""
        return tuple(array_shape[: max(len(array_shape) - self.value_ndim, 0)])

    @abc.abstractmethod
    def get_component_count(self, array_shape: tuple[int, ...], name: str = "data") -> int:
        """d for the user's array `name`. Raises an InputError if its shape holds no values of this manifold."""

    @abc.abstractmethod
    def to_vectors(self, values: np.ndarray, copy: bool = True) -> np.ndarray:
        """n values as unit vectors (n, d). Without `copy`, the result may be `values` itself."""

    @abc.abstractmethod
    def from_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors (n, d) as n values."""

    @abc.abstractmethod
    def compute_distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Geodesic distances in radians: (..., d), (..., d) -> (...)."""

    @abc.abstractmethod
    def project(self, vectors: np.ndarray) -> np.ndarray:
        """The points nearest to nonzero vectors (n, d)."""

    @abc.abstractmethod
    def exp(self, points: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        """The ends of the geodesics that leave `points` (n, d) along `tangents` (n, d)."""

    @abc.abstractmethod
    def log(self, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The tangents (n, d) at `points` whose `exp` is `targets`; 0 where the geodesic is not unique."""
