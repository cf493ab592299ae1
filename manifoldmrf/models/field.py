"""Conversion between a user's array of angles or vectors and the solvers' array of unit vectors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where, stack_masked
from manifoldmrf.manifolds.manifold import Manifold
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import rotation_forms

MAX_VALUES = 500_000_000


@dataclass(frozen=True, eq=False)
class Layout:
    """The positions of a model's nodes in the user's array. Nodes are the kept entries, in row-major order."""

    manifold: Manifold
    components: int
    """Length of the unit vectors: 2 on the circle."""
    kept: np.ndarray
    """True at each entry of the user's array that is a node."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The user's array's shape, without the axis of components."""
        return self.kept.shape

    @property
    def dimension(self) -> int:
        """Of the manifold. Where it is 1, the unit vectors are angles, whichever form the user gave them in."""
        return self.components - 1

    def gather(self, values: np.ndarray) -> np.ndarray:
        """(*shape, ...) -> (nodes, ...)."""
        if self.kept.all():
            return values.reshape(self.kept.size, *values.shape[self.kept.ndim :])
        return values[self.kept]

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """(nodes, ...) -> (*shape, ...), with NaN at removed entries."""
        if self.kept.all():
            return values.reshape(self.shape + values.shape[1:])
        full = np.full(self.shape + values.shape[1:], np.nan)
        full[self.kept] = values
        return full

    def to_field(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors (nodes, d) as a point in the user's layout."""
        return self.scatter(self.manifold.from_vectors(vectors))

    def to_vectors(self, x: Any, copy: bool = True) -> np.ndarray:
        """A point in the user's layout as float64 unit vectors (nodes, d). Without `copy`, perhaps a view."""
        values, present = read_field("x", x, self.manifold.name, self.kept)
        if (components := self.manifold.get_component_count(values.shape)) != self.components:
            raise InputError(f"x has {components} components, but the model has {self.components}")
        raise_where(self.kept & ~present, "x", values, "defined at every node of the model")
        return self.manifold.to_vectors(self.gather(values), copy)


def check_value_count(name: str, count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(f"{name} has {count:,} values; the limit is {MAX_VALUES:,}")


def check_has_data(name: str, has_data: Any) -> None:
    """Raise an InputError for a complete input without data. A tile or a window may be empty."""
    if not has_data:
        raise InputError(f"{name} has no valid value: every node is no-data or outside the mask")


def read_field(
    name: str, field: Any, manifold: str, inside: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The validated values of a field, and the mask of its nodes with data. Entries outside `inside` have none."""
    space = get_manifold(manifold)
    field = rotation_forms.to_quaternions(name, field) if space.has_point_groups else stack_masked(field)
    values = as_array(name, field, space.value_kinds)
    if values.size == 0:
        raise InputError(f"{name} is empty: its shape is {values.shape}")
    check_value_count(name, values.size)
    space.get_component_count(values.shape, name)
    shape = space.get_node_shape(values.shape)
    if inside is not None and inside.shape != shape:
        raise InputError(f"{name} has {shape} nodes, which does not match the shape {inside.shape}")

    rows = values.reshape(math.prod(shape), -1)
    present = np.ones(len(rows), bool) if inside is None else inside.flatten()
    if np.ma.is_masked(field):
        present &= ~np.ma.getmaskarray(field).reshape(rows.shape).any(axis=1)
    if not np.isfinite(rows).all():
        present &= ~np.isnan(rows).any(axis=1)
        raise_where((present & np.isinf(rows).any(axis=1)).reshape(shape), name, values, "finite")
    if (space.value_ndim or values.dtype.kind == "c") and not rows.all():
        present &= rows.any(axis=1)
    return values, present.reshape(shape)
