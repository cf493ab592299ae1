"""Oxford Instruments' channel text files (.ctf)."""

import math
import re

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.ebsd.points import Points, find_monoclinic_class
from manifoldmrf.io.ebsd.text import MapText, parse_positive

_LAUE_CLASSES = ("-1", "12/m1", "mmm", "4/m", "4/mmm", "-3", "-31m", "6/m", "6/mmm", "m-3", "m-3m")
"""For the codes from 1. The crystal's x axis is a* and its y axis is b, so quartz has a two-fold axis along y."""
_SPACE_GROUPS_312 = ("149", "151", "153", "157", "159", "162", "163")
"""The trigonal space groups whose two-fold axes are along a* instead."""
_REQUIRED_COLUMNS = ("phase", "x", "y", "euler1", "euler2", "euler3")
_MAX_HEADER_LINES = 10_000
_PHASE_LINE = re.compile(r'"?([\d.,]+;){2}[\d.,]+"?\s+"?(?P<angles>([\d.,]+;){2}[\d.,]+)"?(?P<rest>.*)')


def read_points(text: MapText) -> Points:
    """Phase 0 marks a point that is not indexed."""
    header, names = _split_header(text)
    fields = {words[0].lower(): words[1] for words in map(str.split, header) if len(words) > 1}
    axes = ["z", "y", "x"] if "z" in names else ["y", "x"]
    rows = text.find_rows(len(header) + 1)
    # Reading the last column detects a missing cell, which would shift the others.
    used_names = [*_REQUIRED_COLUMNS, *(name for name in ("z", "error") if name in names), names[-1]]
    numbers = text.parse_columns(rows, [names.index(name) for name in used_names])
    columns = dict(zip(used_names, numbers.T, strict=True))
    angles = numbers[:, 3:6]
    has_no_solution = (columns.get("error", 0) > 0) & ~angles.any(axis=1)
    counts = [parse_positive(fields.get(f"{axis}cells", "1" if axis == "z" else None)) for axis in axes]
    phase_lines = filter(None, map(_PHASE_LINE.match, header))
    return Points(
        text,
        rows,
        angles,
        np.stack([columns[axis] for axis in axes], axis=-1),
        columns["phase"],
        (columns["phase"] != 0) & ~has_no_solution,
        {number: _parse_symmetry(match) for number, match in enumerate(phase_lines, 1)},
        "degrees",
        tuple(parse_positive(fields.get(f"{axis}step")) for axis in axes),
        math.prod(count or 0 for count in counts) or None,
        "XCells and YCells",
        tuple(names.index(name) for name in _REQUIRED_COLUMNS[3:]),
        names.index("phase"),
        {},
    )


def _split_header(text: MapText) -> tuple[list[str], list[str]]:
    """The lines above the column names, and those names in lower case."""
    header: list[str] = []
    for line in map(text.get_line, range(min(len(text.lines), _MAX_HEADER_LINES))):
        # Further columns, such as those of EDS counts, may have spaces in their names.
        for separator in ("\t", None):
            names = [name.strip(' "') for name in line.lower().split(separator)]
            if set(_REQUIRED_COLUMNS) <= set(names):
                return header, names
        header.append(line)
    raise InputError(
        f"{text.path} is not a .ctf file: no line names the columns Phase, X, Y, Euler1, Euler2 and Euler3, "
        "separated by tabs"
    )


def _parse_symmetry(phase_line: re.Match[str]) -> str:
    """The lattice is followed by the phase's name, its Laue code and its space group."""
    rest = phase_line["rest"]
    if rest.count("\t") > 1:
        code, space_group = [cell.strip() for cell in [*rest.split("\t")[2:4], ""][:2]]
    else:
        match = re.search(r"\S\s+(\d+)\s+(\d+)(\s+\D.*|\s*)$", rest)
        code, space_group = match.group(1, 2) if match else ("", "")
    if code not in map(str, range(1, len(_LAUE_CLASSES) + 1)):
        return f"Laue group {code[:20]}"
    name = _LAUE_CLASSES[int(code) - 1]
    if name == "12/m1":
        return find_monoclinic_class(phase_line["angles"].split(";"), name)
    return "-3m1" if name == "-31m" and space_group in _SPACE_GROUPS_312 else name
