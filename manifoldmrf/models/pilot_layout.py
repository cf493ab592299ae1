"""Offsets on the sphere, which are the steps of a pilot field p.

An edge's length is d(Q_u x_u, Q_v x_v), where Q_u is the orthogonal map of `manifolds.frames` that takes p_u to the
pole. So it is 0 where x equals p. The model stores Q_u y_u as its data, and its layout applies Q_u to points, so
that solvers and checkers see a model without offsets. The maps move a datum by a few ulps, like its normalization.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.manifolds import frames, sphere
from manifoldmrf.models.field import Layout


@dataclass(frozen=True, eq=False)
class PilotLayout(Layout):
    """A layout whose unit vectors are relative to a pilot field."""

    pilot: list[np.ndarray]
    """One array of the grid's shape per component. A zero vector stands for the pole."""

    @classmethod
    def from_offsets(cls, layout: Layout, offsets: Any) -> "PilotLayout":
        """Validate and copy the argument `offsets` of `tv_model`."""
        pilot = [as_array("offsets", part) for part in split_components(offsets, layout.components)]
        for part in pilot:
            if part.shape != layout.shape:
                raise InputError(f"offsets has a component of shape {part.shape}, not {layout.shape}")
            raise_where(layout.kept & ~np.isfinite(part), "offsets", part, "finite")
        copies = [part.astype(np.result_type(part.dtype, np.float32)) for part in pilot]
        return cls(layout.manifold, layout.components, layout.kept, copies)

    def gather_pilot(self) -> np.ndarray:
        """The pilot (nodes, d) as given, in float64."""
        return np.stack([self.gather(part) for part in self.pilot], axis=1, dtype=np.float64)

    @cached_property
    def _directions(self) -> np.ndarray:
        directions = sphere.normalize(self.gather_pilot())
        directions[~directions.any(axis=1), -1] = 1
        return directions

    def to_relative(self, vectors: np.ndarray) -> np.ndarray:
        """Apply each node's map to unit vectors (nodes, d)."""
        return frames.map_to_pole(self._directions, vectors)

    def to_field(self, vectors: np.ndarray) -> np.ndarray:
        return super().to_field(frames.map_from_pole(self._directions, vectors))

    def to_vectors(self, x: Any, copy: bool = True) -> np.ndarray:
        return self.to_relative(super().to_vectors(x, copy=False))


def takes_pilot(manifold: str) -> bool:
    """Whether the offsets on `manifold` are a pilot field, rather than an angle per edge."""
    return manifold == "sphere"


def split_components(offsets: Any, component_count: int) -> list[Any]:
    """`offsets` as a list with one entry per component."""
    if not isinstance(offsets, list | tuple) or len(offsets) != component_count:
        raise InputError(
            f"on the sphere, offsets must be a list of {component_count} arrays, the components of a pilot field; "
            "steps in angle need manifold='circle'"
        )
    return list(offsets)
