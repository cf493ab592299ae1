"""The finite groups by which axes and rotations are quotients of a sphere."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.point_groups import get_operators, multiply_quaternions

_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])
_SEARCH_CHUNK = 2048
_SAFE_COSINE = np.cos(np.pi / 12) + 1e-9
"""Equivalent quaternions are at least 30 degrees apart on the sphere, so one within 15 is the nearest."""


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Orthogonal maps that take a unit vector to its equivalents, indexed by a code. 0 is the identity, 1 is -1.

    An *angle* is measured between unit vectors. A *distance* is `angle_factor` times the least angle between
    equivalents. The argument `phases` holds each vector's row of `membership`, and may be None for a single phase.
    """

    count: int
    """The number of codes."""
    angle_factor: int = 1
    operators: np.ndarray | None = None
    """(count, 4) quaternions that multiply from the right. None if there are no codes above 1."""
    membership: np.ndarray | None = None
    """(P, count): the codes of each crystal phase. None if all phases have all codes."""
    separation: float = np.pi
    """A lower bound on the angle between two equivalents."""

    @staticmethod
    def from_names(names: Sequence[str]) -> Symmetry:
        """The symmetry of rotations whose crystal phases have the point groups `names`."""
        return _build_crystal_symmetry(tuple(names))

    def apply(self, vectors: np.ndarray, codes: np.ndarray, inverse: bool = False) -> np.ndarray:
        """The equivalents `codes` (n,) of `vectors` (n, d), in a new array."""
        result = vectors * np.where(codes == 1, -1.0, 1.0)[:, None]
        if self.operators is not None and (rows := np.flatnonzero(codes > 1)).size:
            operators = self.operators * _CONJUGATE if inverse else self.operators
            result[rows] = multiply_quaternions(vectors.take(rows, 0), operators.take(codes[rows], 0))
        return result

    def compute_cosines(
        self, first: np.ndarray, second: np.ndarray, phases: np.ndarray | None = None
    ) -> np.ndarray:
        """(n, count) inner products of `first` with each equivalent of `second`; -inf for another phase's code."""
        if self.operators is None:
            return sphere.dot(first, second)[:, None] * np.array([1.0, -1.0][: self.count])
        cosines = multiply_quaternions(second * _CONJUGATE, first) @ self.operators.T
        return cosines if self.membership is None else np.where(self.membership[phases], cosines, -np.inf)

    def find_nearest(
        self, first: np.ndarray, second: np.ndarray, phases: np.ndarray | None = None
    ) -> np.ndarray:
        """The codes (n,) of the equivalents of `second` (n, d) that are nearest to `first` (n, d)."""
        cosines = sphere.dot(first, second)
        codes = ((cosines < 0) & (self.count > 1)).astype(np.intp)
        if self.operators is not None:
            distant = np.flatnonzero(np.abs(cosines) < _SAFE_COSINE)
            for rows in (distant[part] for part in iterate_chunks(len(distant), _SEARCH_CHUNK)):
                codes[rows] = self.compute_cosines(
                    first.take(rows, 0), second.take(rows, 0), select_phases(phases, rows)
                ).argmax(axis=1)
        return codes

    def align(
        self, reference: np.ndarray, vectors: np.ndarray, phases: np.ndarray | None = None
    ) -> np.ndarray:
        """The equivalents of `vectors` (n, d) that are nearest to `reference` (n, d)."""
        return self.apply(vectors, self.find_nearest(reference, vectors, phases))

    def compute_distance(
        self, first: np.ndarray, second: np.ndarray, phases: np.ndarray | None = None
    ) -> np.ndarray:
        """Distances in radians: (n, d), (n, d) -> (n,)."""
        return self.angle_factor * sphere.compute_distance(first, self.align(first, second, phases))


NO_SYMMETRY = Symmetry(1)


def select_phases(phases: np.ndarray | None, index: np.ndarray | slice) -> np.ndarray | None:
    """`phases[index]`, or None for a single phase."""
    return None if phases is None else phases[index]


@functools.cache
def _build_crystal_symmetry(names: tuple[str, ...]) -> Symmetry:
    groups = [get_operators(name) for name in names]
    operators = np.concatenate(groups)
    first_occurrence = (np.abs(operators @ operators.T) > 1 - 1e-9).argmax(axis=1)
    operators = operators[np.unique(first_occurrence)]
    signed = np.stack([operators, -operators], axis=1).reshape(-1, 4)
    membership = np.array([(np.abs(group @ signed.T) > 1 - 1e-9).any(axis=0) for group in groups])
    separation = float(np.arccos(signed[1:, 3].max())) - 1e-12
    return Symmetry(
        len(signed),
        2,
        signed if len(signed) > 2 else None,
        None if membership.all() else membership,
        separation,
    )
