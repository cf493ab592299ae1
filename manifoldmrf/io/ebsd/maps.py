"""An orientation map as a field of quaternions, and the same file with other orientations."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.ebsd import ang, ctf, euler
from manifoldmrf.io.ebsd.lattice import Lattice, find_lattice
from manifoldmrf.io.ebsd.points import Points
from manifoldmrf.io.ebsd.text import MapText
from manifoldmrf.io.reader_types import Output, Reading, Stored, check_suffix
from manifoldmrf.manifolds.point_groups import get_laue_class
from manifoldmrf.models.angle_checks import PERIODS

_READERS = {".ctf": ctf.read_points, ".ang": ang.read_points}
SUFFIXES = tuple(_READERS)
_DECIMALS = {"degrees": 7, "radians": 9}
"""Rounding then moves an orientation by about 1e-9 radians, which does not widen the gap."""
_MAX_TURNS = 1.01


def read_map(path: Path, reading: Reading, is_auxiliary: bool = False) -> Stored:
    """Scalar-last quaternions, with NaN at the points that are not indexed."""
    if is_auxiliary:
        raise InputError(f"{path} is an orientation map, and cannot be a mask or a confidence")
    reading.reject_options(["period", "range", "nodata", "quaternion_order"], f"{path} holds Euler angles")
    if reading.manifold not in (None, "rotation"):
        raise InputError(f"--manifold {reading.manifold} does not apply: {path} holds rotations")
    if (suffix := path.name[-4:].lower()) not in SUFFIXES:
        raise InputError(f"{path} is not an orientation map: its name must end in .ctf or .ang")
    points = _READERS[suffix](MapText.read(path))
    is_indexed = points.is_indexed & ~np.isnan(points.angles).any(axis=1)
    if not is_indexed.any():
        raise InputError(f"{path} has no indexed point")
    _check_numbers(points, is_indexed, reading)
    lattice, unit = find_lattice(points, reading.is_resolved), reading.unit or points.unit
    quaternions = np.full((len(is_indexed), 4), np.nan)
    quaternions[is_indexed] = euler.convert_to_quaternions(
        points.angles[is_indexed] * (math.tau / PERIODS[unit])
    )
    numbers = np.unique(points.phases[is_indexed]).astype(int)
    symmetries = _resolve_symmetries(points, numbers.tolist(), reading)
    settings: dict[str, Any] = {"symmetry": symmetries[0], "edges": lattice.edges}
    if len(numbers) > 1:
        phases = np.where(is_indexed, np.searchsorted(numbers, points.phases), -1)
        settings |= {"symmetry": symmetries, "phases": phases[lattice.point_indices]}

    def plan_output(target: Path) -> Output:
        check_suffix(target, [suffix])

        def write_result(result: np.ndarray, phases: Any = None) -> None:
            new_quaternions = _convert_to_file_order(lattice, result)
            new_phases = (
                np.full(lattice.point_indices.shape, numbers[0]) if phases is None else numbers[phases]
            )
            is_changed = ~np.isnan(new_quaternions[:, 0]) & (new_quaternions != quaternions).any(axis=1)
            is_filled = is_changed & ~is_indexed
            changes = [
                (
                    points.rows[is_changed],
                    _format_angles(points, is_indexed, new_quaternions[is_changed], unit),
                ),
                (
                    points.rows[is_filled],
                    _format_filled_cells(points, _convert_to_file_order(lattice, new_phases)[is_filled]),
                ),
            ]
            points.text.write_changes(target, changes)

        return Output([target], write_result)

    return Stored(
        quaternions[lattice.point_indices],
        [path],
        plan_output,
        manifold="rotation",
        spacing=lattice.spacing,
        quaternion_order="xyzw",
        model_settings=settings,
        positions=points.coordinates[:, ::-1] if lattice.edges is not None else None,
    )


def _check_numbers(points: Points, is_indexed: np.ndarray, reading: Reading) -> None:
    """Reject invalid rows, and angles that appear to be in another unit than the format's."""

    def reject_rows(is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            raise InputError(f"{points.text.locate_line(points.rows[is_invalid.argmax()])}: {problem}")

    reject_rows(~(np.abs(points.coordinates) < 1e30).all(axis=1), "a coordinate is not a finite number")
    is_phase_valid = (points.phases >= 0) & (points.phases < 1e9) & (points.phases == np.rint(points.phases))
    reject_rows(is_indexed & ~is_phase_valid, "the phase is not a non-negative integer")
    unit = reading.unit or points.unit
    reject_rows(
        is_indexed & (np.abs(points.angles) > _MAX_TURNS * PERIODS[unit]).any(axis=1),
        f"an Euler angle exceeds one turn in {unit}"
        + "; give --unit degrees for degrees" * (unit == "radians"),
    )
    if unit == "degrees" and reading.unit is None and not reading.is_resolved:
        angles = points.angles[is_indexed]
        fits_radians = (np.abs(angles).max(axis=0) <= _MAX_TURNS * math.pi * np.array([2, 1, 2])).all()
        if fits_radians and np.ptp(angles, axis=0).max() > 1:
            raise InputError(
                f"the Euler angles in {points.text.path} should be degrees, but stay within 2 pi; "
                "give --unit radians or --unit degrees"
            )


def _resolve_symmetries(points: Points, numbers: list[int], reading: Reading) -> list[str]:
    """The Laue class of each phase that has points. --symmetry lists one for all, or one for each phase."""
    path, names = points.text.path, dict(points.symmetries)
    if reading.symmetry is not None:
        listed, all_numbers = reading.symmetry.split(","), sorted({*names, *numbers})
        if len(listed) not in (1, len(all_numbers)):
            raise InputError(
                f"--symmetry lists {len(listed)} names, but {path} has {len(all_numbers)} phases"
            )
        names = {number: listed[index % len(listed)].strip() for index, number in enumerate(all_numbers)}
        return [get_laue_class(names[number]) for number in numbers]
    classes = []
    for number in numbers:
        try:
            classes.append(get_laue_class(names.get(number, "")))
        except InputError:
            line = points.rows[np.argmax(points.is_indexed & (points.phases == number))] + 1
            problem = f"the unknown symmetry {names[number]!r}" if number in names else "no symmetry"
            raise InputError(
                f"the header of {path} gives {problem} for phase {number}, which line {line} uses; "
                "give --symmetry, such as m-3m, with one name for each phase"
            ) from None
    return classes


def _convert_to_file_order(lattice: Lattice, values: np.ndarray) -> np.ndarray:
    result = np.empty((lattice.point_indices.size, *values.shape[lattice.point_indices.ndim :]), values.dtype)
    result[lattice.point_indices] = values
    return result


def _format_angles(
    points: Points, is_indexed: np.ndarray, quaternions: np.ndarray, unit: str
) -> dict[int, list[bytes]]:
    """The cells of each Euler angle, in the input's unit, range and decimal mark."""
    period, decimals = PERIODS[unit], _DECIMALS[unit]
    low = np.where(points.angles[is_indexed].min(axis=0) < -period / 100, -period / 2, 0) * [1, 0, 1]
    angles = np.round((euler.convert_to_angles(quaternions) * (period / math.tau) - low) % period, decimals)
    angles = np.where(angles < period, angles, 0) + low
    cells = {}
    for column, values in zip(points.angle_columns, angles.T, strict=True):
        text = (b"%%.%df " % decimals) * len(values) % tuple(values.tolist())
        cells[column] = text.replace(b".", _get_decimal_mark(points)).split()
    return cells


def _format_filled_cells(points: Points, phases: np.ndarray) -> dict[int, list[bytes]]:
    mark = _get_decimal_mark(points)
    cells = {column: [cell.replace(b".", mark)] * len(phases) for column, cell in points.filled_cells.items()}
    return cells | {points.phase_column: [b"%d" % phase for phase in phases.tolist()]}


def _get_decimal_mark(points: Points) -> bytes:
    return b"," if b"," in points.text.lines[points.rows[points.is_indexed.argmax()]] else b"."
