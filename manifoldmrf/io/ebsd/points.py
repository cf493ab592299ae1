"""The contents of an orientation map, independent of its format."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from manifoldmrf.io.ebsd.text import MapText, parse_number

_MONOCLINIC_CLASSES = ("2/m11", "12/m1", "112/m")
"""With the two-fold axis along a, b and c."""


@dataclass(frozen=True)
class Points:
    """The points of a map, in the file's order."""

    text: MapText
    rows: np.ndarray
    """(n,) line indices."""
    angles: np.ndarray
    """(n, 3) Euler angles as stored."""
    coordinates: np.ndarray
    """(n, 2) y and x, or (n, 3) z, y and x."""
    phases: np.ndarray
    """(n,) phase numbers as stored."""
    is_indexed: np.ndarray
    """(n,)"""
    symmetries: Mapping[int, str]
    """The header's symmetry for each phase number: a Laue class, or the header's text if it is no known code."""
    unit: str
    """The format's unit of angle."""
    steps: tuple[float | None, ...]
    """The header's step for each column of `coordinates`."""
    declared_count: float | None
    """The header's number of points."""
    count_keys: str
    """The header's keys that give `declared_count`, for error messages."""
    angle_columns: tuple[int, ...]
    phase_column: int
    filled_cells: Mapping[int, bytes]
    """By column, the cells other than the phase that a filled point needs in order to count as indexed."""


def find_monoclinic_class(lattice_angles: list[str], default: str) -> str:
    """The setting whose two-fold axis belongs to the only lattice angle that is not 90 degrees."""
    is_oblique = [parse_number(angle) not in (90, None) for angle in lattice_angles]
    return _MONOCLINIC_CLASSES[is_oblique.index(True)] if sorted(is_oblique) == [0, 0, 1] else default
