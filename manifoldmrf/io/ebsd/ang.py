"""EDAX's orientation files (.ang), whose rows start with phi1, PHI, phi2, x, y, IQ, CI and the phase."""

import math
import re

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.ebsd.points import Points, find_monoclinic_class
from manifoldmrf.io.ebsd.text import MapText, parse_positive

_LAUE_CLASSES = {
    "1": "-1",
    "2": "112/m",
    "20": "12/m1",
    "21": "2/m11",
    "22": "mmm",
    "4": "4/m",
    "42": "4/mmm",
    "3": "-3",
    "32": "-3m1",
    "6": "6/m",
    "62": "6/mmm",
    "23": "m-3",
    "43": "m-3m",
}
"""By the header's code. The crystal's x axis is a."""
_CONFIDENCE_COLUMN, _PHASE_COLUMN = 6, 7
_UNINDEXED_ANGLE = 4 * math.pi
_FIELD = re.compile(r"#\s*(\w+)\s*:?\s*(.*)")


def read_points(text: MapText) -> Points:
    """A point is not indexed if its angles are 4 pi, its confidence index is -1, or it has no phase."""
    rows = text.find_rows(0)
    matches = filter(None, map(_FIELD.match, map(text.get_line, range(rows[0]))))
    pairs = [(match[1].lower(), match[2]) for match in matches]
    fields, symmetries = dict(pairs), _parse_symmetries(pairs)
    _check_column_names(text, fields.get("column_headers"))
    numbers = text.parse_columns(rows, range(_PHASE_COLUMN + 1))
    angles, confidence, phases = numbers[:, :3], numbers[:, _CONFIDENCE_COLUMN], numbers[:, _PHASE_COLUMN]
    is_indexed = ~(np.abs(angles - _UNINDEXED_ANGLE) < 1e-2).all(axis=1) & (confidence != -1) & (phases != -1)
    if (confidence > 0).any():
        is_indexed &= (confidence > 0) | angles.any(axis=1)
    if 0 not in symmetries:
        # The points of a map with one phase have the number 0. With several phases, 0 is none of them.
        if len(symmetries) > 1 or phases[is_indexed].any():
            is_indexed &= phases != 0
        elif symmetries:
            symmetries = {0: next(iter(symmetries.values()))}
    return Points(
        text,
        rows,
        angles,
        numbers[:, [4, 3]],
        phases,
        is_indexed,
        symmetries,
        "radians",
        (parse_positive(fields.get("ystep")), parse_positive(fields.get("xstep"))),
        _count_points(fields),
        "NROWS and NCOLS_ODD",
        (0, 1, 2),
        _PHASE_COLUMN,
        {_CONFIDENCE_COLUMN: b"0.000"},
    )


def _parse_symmetries(pairs: list[tuple[str, str]]) -> dict[int, str]:
    """Phases may be listed in any order. Those without a `Phase` line are numbered from 1."""
    symmetries: dict[int, str] = {}
    declared_number, number = None, 0
    for key, value in pairs:
        if key == "phase" and re.fullmatch(r"[0-9]{1,9}", value):
            declared_number = int(value)
        elif key == "symmetry":
            number = len(symmetries) + 1 if declared_number is None else declared_number
            symmetries[number], declared_number = _LAUE_CLASSES.get(value, value[:20]), None
        elif key == "latticeconstants" and symmetries.get(number) == "112/m":
            # Other programs write the code 2 for every monoclinic setting.
            symmetries[number] = find_monoclinic_class(value.split()[3:], "112/m")
    return symmetries


def _check_column_names(text: MapText, names: str | None) -> None:
    if names and re.findall(r"\w+", names.lower())[:5] != ["phi1", "phi", "phi2", "x", "y"]:
        raise InputError(
            f"{text.path}: COLUMN_HEADERS must start with phi1, PHI, phi2, x, y, not {names[:60]!r}"
        )


def _count_points(fields: dict[str, str]) -> float | None:
    row_count, odd, even = (parse_positive(fields.get(key)) for key in ("nrows", "ncols_odd", "ncols_even"))
    if row_count is None or odd is None:
        return None
    is_hexagonal = fields.get("grid", "").lower().startswith("hex")
    return (row_count + 1) // 2 * odd + row_count // 2 * (even if even and is_hexagonal else odd)
