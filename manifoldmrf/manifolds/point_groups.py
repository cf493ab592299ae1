"""The rotations of the eleven Laue classes, as scalar-last quaternions. The main axis is z, and a is along x."""

import functools
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError

_X, _Y, _Z, _DIAGONAL = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1)

# For each class, cyclic groups (axis, order) whose products give each of its rotations once, and its other names.
_LAUE_CLASSES: dict[str, tuple[list[tuple[tuple[int, int, int], int]], str]] = {
    "-1": ([], "1"),
    "2/m": ([(_Y, 2)], "2 m 121 1m1 12/m1"),
    "112/m": ([(_Z, 2)], "112 11m"),
    "2/m11": ([(_X, 2)], "211 m11"),
    "mmm": ([(_Z, 2), (_X, 2)], "222 mm2 m2m 2mm 2/m2/m2/m"),
    "4/m": ([(_Z, 4)], "4 -4"),
    "4/mmm": ([(_Z, 4), (_X, 2)], "422 4mm -42m -4m2 4/m2/m2/m"),
    "-3": ([(_Z, 3)], "3"),
    "-3m": ([(_Z, 3), (_X, 2)], "32 3m 321 3m1 -3m1 -32/m -32/m1"),
    "-31m": ([(_Z, 3), (_Y, 2)], "312 31m -312/m"),
    "6/m": ([(_Z, 6)], "6 -6"),
    "6/mmm": ([(_Z, 6), (_X, 2)], "622 6mm -6m2 -62m 6/m2/m2/m"),
    "m-3": ([(_DIAGONAL, 3), (_Z, 2), (_X, 2)], "23 m3 2/m-3"),
    "m-3m": ([(_DIAGONAL, 3), (_Z, 4), (_X, 2)], "432 -43m m3m 4/m-32/m"),
}
_CLASS_OF_NAME = {
    name: laue_class
    for laue_class, (_, other_names) in _LAUE_CLASSES.items()
    for name in (laue_class, *other_names.split())
}


def multiply_quaternions(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Hamilton's product: (..., 4), (..., 4) -> (..., 4)."""
    (x, y, z, w), (a, b, c, d) = np.moveaxis(first, -1, 0), np.moveaxis(second, -1, 0)
    components = [
        w * a + x * d + y * c - z * b,
        w * b - x * c + y * d + z * a,
        w * c + x * b - y * a + z * d,
        w * d - x * a - y * b - z * c,
    ]
    return np.stack(components, axis=-1)


def get_laue_class(name: Any) -> str:
    """The Laue class of the point group with this Hermann-Mauguin name. Spaces and case are ignored."""
    key = name.replace(" ", "").lower() if isinstance(name, str) else None
    if key not in _CLASS_OF_NAME:
        raise InputError(
            f"unknown symmetry {name!r}; give the Hermann-Mauguin name of a point group, or one of the Laue "
            f"classes {', '.join(_LAUE_CLASSES)}"
        )
    return _CLASS_OF_NAME[key]


@functools.cache
def get_operators(name: str) -> np.ndarray:
    """The read-only quaternions (G, 4) of the rotations in the Laue class of `name`. The first is the identity."""
    operators = np.array([[0.0, 0.0, 0.0, 1.0]])
    for axis, order in _LAUE_CLASSES[get_laue_class(name)][0]:
        half_angles = np.pi * np.arange(order)[:, None] / order
        powers = np.hstack([np.sin(half_angles) * axis / np.linalg.norm(axis), np.cos(half_angles)])
        operators = multiply_quaternions(operators[:, None], powers).reshape(-1, 4)
    operators[np.abs(operators) < 1e-9] = 0
    operators.setflags(write=False)
    return operators
