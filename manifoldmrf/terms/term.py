"""What data losses and regularizers have in common."""

import abc
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from manifoldmrf._utils.errors import InputError

Array = Any
"""A NumPy or a JAX array. Formulas that both use take their functions from the array's namespace."""


@dataclass(frozen=True)
class Term(abc.ABC):
    """A non-negative function of the distance in radians. It is plain data: a name and a scale, or a table."""

    name: ClassVar[str]
    default_scale: ClassVar[float | None] = None
    """None if the term has no scale."""
    has_kink: ClassVar[bool] = False
    """The slope at distance 0 is positive, so minimizers have distances that are exactly 0."""
    is_tabulated: ClassVar[bool] = False
    """It is a user's `PiecewiseLinear`. All other terms are non-decreasing, and 0 at 0."""
    homogeneity: ClassVar[int | None] = None
    """The power of k by which the value grows if the distance and the scale both grow by k, if there is one."""

    scale: Any = None
    """In radians. It is a traced number inside JAX kernels, so a new scale does not compile them again."""

    @abc.abstractmethod
    def evaluate(self, distance: Array) -> Array:
        """The value at distances from 0 to pi."""

    @abc.abstractmethod
    def differentiate(self, distance: Array) -> Array:
        """The slope at distances from 0 to pi; at a kink, from the right."""

    @property
    def kinks(self) -> tuple[float, ...]:
        """Distances up to pi, which include all at which the slope increases discontinuously."""
        return (0.0,) if self.has_kink else ()

    @property
    @abc.abstractmethod
    def max_slope(self) -> float:
        """An upper bound on the magnitude of the slope."""

    @abc.abstractmethod
    def bound_curvature(self, distance: Array) -> Array:
        """A non-negative upper bound on the second derivative from `distance` to pi, except at `kinks`."""

    def rescale(self, factor: int, max_angle: Array) -> tuple[Array, Self]:
        """(m, h) such that the value at the distance `factor` t is at least m h(t), for t up to `max_angle`."""
        if factor == 1:
            return 1.0, self
        if self.homogeneity is None:
            raise InputError(f"manifold='rotation' does not support the term {self.name!r}")
        return factor**self.homogeneity, replace(self, scale=self.scale and self.scale / factor)

    @property
    def setting(self) -> Any:
        """The value of `data_term` or `edge_cost` that selects it."""
        return self.name

    @property
    def key(self) -> str:
        """The term in a model's fingerprint. Stored certificates depend on it."""
        return self.name if self.scale is None else f"{self.name} {float(self.scale).hex()}"
