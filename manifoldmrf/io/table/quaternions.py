"""Find the columns of a table that hold a quaternion, and the order of its components."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.reader_types import Reading
from manifoldmrf.io.table.cells import get_filled_width, is_comment, parse_number
from manifoldmrf.io.values import are_unit_vectors

_COMPONENTS = {"i": "x", "j": "y", "k": "z", "r": "w", "real": "w", "s": "w", "scalar": "w"}
_QUATERNION_STEM = re.compile(r"(?<![a-z])q(?![a-z])|quat|orientation")
_SAMPLE_ROW_COUNT = 200
_MAX_UNNAMED_COLUMNS = 32
"""A wider table without a header is an image."""
_TUM_COLUMNS = [4, 5, 6, 7]


def parse_order(names: Sequence[str]) -> str | None:
    """The order that four names state, such as "wxyz" for `qw qx qy qz`. None for other names."""
    stem, parts = _split_names(names)
    if stem == "q" and parts == list("0123"):
        return "wxyz"
    order = [_COMPONENTS.get(part, part) for part in parts]
    return "".join(order) if sorted(order) == list("wxyz") else None


def has_quaternion_names(names: Sequence[str]) -> bool:
    """Whether four names are a quaternion's, even if they do not state its order, as `q1 q2 q3 q4`."""
    is_numbered = _split_names(names)[1] in (list("0123"), list("1234")) and has_quaternion_stem(names)
    return is_numbered or parse_order(names) is not None


def has_quaternion_stem(names: Sequence[str]) -> bool:
    """Whether four names share a word such as `q`. The norm of their values need then not be 1."""
    return _QUATERNION_STEM.search(_split_names(names)[0]) is not None


def is_tum_layout(names: Sequence[str], columns: Sequence[int]) -> bool:
    """Whether `columns` are the quaternion of a TUM trajectory without a header."""
    return not any(names) and list(columns) == _TUM_COLUMNS


def find_columns(
    path: Path, reading: Reading, names: list[str], header_rows: list[list[str]], data_rows: list[list[str]]
) -> tuple[list[str], list[int]] | None:
    """The row of names, and the four adjacent columns that their names or their norm identify as a quaternion."""
    width, is_requested = max(map(get_filled_width, data_rows)), reading.manifold == "rotation"
    windows = [list(range(start, start + 4)) for start in range(width - 3)]
    # A row of units or of descriptions may follow the names.
    for row in [names, *(row for row in header_rows if len(row) >= width and not is_comment(row))]:
        named = [columns for columns in windows if has_quaternion_names(row[columns[0] : columns[-1] + 1])]
        if named:
            matches = _select_unit_columns(named, data_rows) or [
                columns
                for columns in named
                if is_requested or has_quaternion_stem([row[index] for index in columns])
            ]
            return (row, _get_only_match(path, matches)) if matches else None
    if width <= 4 or not (is_requested or (not names and width <= _MAX_UNNAMED_COLUMNS)):
        return None
    matches = _select_unit_columns(windows, data_rows)
    if not names and width == 8 and _TUM_COLUMNS in matches:
        return names, _TUM_COLUMNS
    if is_requested:
        return names, _get_only_match(path, matches)
    for columns in matches:
        # In an image of few levels, such as 0 and 1, four columns have the norm 1 by chance.
        if len(np.unique(_sample_numbers(data_rows, columns))) > 8:
            raise InputError(
                f"{path} may hold quaternions; give {_format_option(columns)} with --manifold rotation, "
                "or --manifold circle for an image of angles"
            )
    return None


def _sample_numbers(rows: list[list[str]], columns: list[int]) -> np.ndarray:
    """NaN for a cell that is absent or no number."""
    sample = rows[:: len(rows) // _SAMPLE_ROW_COUNT + 1]
    return np.array(
        [[parse_number("".join(row[index : index + 1])) for index in columns] for row in sample], float
    )


def _select_unit_columns(candidates: list[list[int]], rows: list[list[str]]) -> list[list[int]]:
    return [columns for columns in candidates if are_unit_vectors(_sample_numbers(rows, columns))]


def _get_only_match(path: Path, matches: list[list[int]]) -> list[int]:
    if not matches:
        raise InputError(f"{path} has no four adjacent columns of unit quaternions; list them with --column")
    if len(matches) > 1:
        options = " or ".join(map(_format_option, matches[:4]))
        raise InputError(f"{path} has several columns that may be quaternions; give {options}")
    return matches[0]


def _format_option(columns: list[int]) -> str:
    return "--column " + ",".join(str(index + 1) for index in columns)


def _split_names(names: Sequence[str]) -> tuple[str, list[str]]:
    """The common prefix and suffix of four names, and what remains of each."""
    if len(names) != 4:
        return "", []
    names = [name.lower() for name in names]
    prefix = _find_common_prefix(names)
    suffix = _find_common_prefix([name.removeprefix(prefix)[::-1] for name in names])[::-1]
    return prefix + suffix, [name.removeprefix(prefix).removesuffix(suffix) for name in names]


def _find_common_prefix(names: list[str]) -> str:
    first, last = min(names), max(names)
    return next((first[:index] for index, letter in enumerate(first) if letter != last[index]), first)
