"""Files of plain numbers: .npy arrays and text tables."""

import dataclasses
import functools
import math
import re
import tokenize
import types
from pathlib import Path
from typing import Literal

import numpy as np

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array
from manifoldmrf.io.reader_types import Output, Reading, Stored, check_size, check_suffix, is_npy
from manifoldmrf.io.rotation_matrices import convert_matrices
from manifoldmrf.io.table import quaternions
from manifoldmrf.io.table.header import is_default_header
from manifoldmrf.io.table.reader import Table, read_table
from manifoldmrf.io.table.writer import write_grid, write_table
from manifoldmrf.io.values import are_unit_vectors

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tum")
# Files with these suffixes are tables or binary rasters, depending on their content.
_GENERIC_SUFFIXES = (".dat", ".data", ".tab", ".prn")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_TEXT_ROW = re.compile(rb"\d[^\r\n]*[\r\n]|\d[\s,;]+-?\d")
# Under pandas' default header, up to this many columns are series; more are an image.
_MAX_UNNAMED_SERIES = 4


def is_text_table(path: Path, reading: Reading) -> bool:
    """Whether a file whose suffix names no format is a text table."""
    has_table_option = reading.column is not None or reading.decimal is not None
    if not has_table_option and (path.suffix.lower() not in _GENERIC_SUFFIXES or reading.width is not None):
        return False
    with files.translate_read_errors(path), path.open("rb") as file:
        start = file.read(2**16)
    return not _CONTROL_BYTE.search(start) and (has_table_option or _TEXT_ROW.search(start) is not None)


def read_npy(path: Path, reading: Reading, is_auxiliary: bool = False) -> Stored:
    """A whole .npy array of numbers, with at least one axis."""
    with files.translate_read_errors(path):
        try:
            # Mapping checks the header against the file's size before anything is allocated, and never unpickles.
            mapped = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from error
    check_size(path, mapped.size)
    stored = _create_stored(path, np.atleast_1d(as_array(str(path), mapped, "biufc")).copy("A"))
    stored = dataclasses.replace(stored, quaternion_order="xyzw")
    return stored if is_auxiliary else convert_matrices(path, stored, reading)


def read_text(path: Path, reading: Reading, is_auxiliary: bool = False) -> Stored:
    """The selected columns of a table: quaternions, vectors, independent series of angles, or an image."""
    allows_rotations = reading.allows_rotations and not is_auxiliary
    find_columns = None
    if allows_rotations and reading.column is None:
        find_columns = functools.partial(quaternions.find_columns, path, reading)
    table = read_table(path, reading.column, reading.decimal, reading.is_resolved, find_columns)
    column_count = len(table.columns)
    if allows_rotations and column_count == 4 and (stored := _read_quaternions(path, table, reading)):
        return stored
    if reading.has_vectors or (
        reading.manifold is None and column_count > 1 and are_unit_vectors(table.values.reshape(table.shape))
    ):
        return _create_stored(path, table.values.reshape(table.shape), table)
    if len(table.names) > 1 and reading.column is None and not reading.is_resolved:
        raise InputError(
            f"{path} has the columns {', '.join(table.names)}; choose with --column NAME, or --column all"
        )
    is_image = reading.column in (None, "all") and (
        not table.names or (column_count > _MAX_UNNAMED_SERIES and is_default_header(table.names))
    )
    if is_image or column_count == 1:
        stored = _create_stored(path, table.values, table)
    else:
        stored = _create_stored(path, table.values.reshape(table.shape), table)
        stored = dataclasses.replace(stored, spacing=(1.0, math.inf))
    unit = _get_common_unit(path, table, reading)
    return dataclasses.replace(stored, unit=unit, manifold="circle" if unit else None)


def _read_quaternions(path: Path, table: Table, reading: Reading) -> Stored | None:
    """The four columns of `table`, if their names or the TUM layout show that they are quaternions."""
    values = table.values.reshape(table.shape)
    is_tum = quaternions.is_tum_layout(table.names, table.columns) and reading.column is None
    if not (is_tum or quaternions.has_quaternion_names(table.names)):
        return None
    if not (reading.manifold or quaternions.has_quaternion_stem(table.names) or are_unit_vectors(values)):
        return None
    order = "xyzw" if is_tum else quaternions.parse_order(table.names)
    return dataclasses.replace(
        _create_stored(path, values, table), manifold="rotation", quaternion_order=order
    )


def _get_common_unit(path: Path, table: Table, reading: Reading) -> str | None:
    if len(table.units) == 1:
        return next(iter(table.units))
    if not reading.is_resolved and (not reading.has_unit_option or table.units >= {"degrees", "radians"}):
        raise InputError(
            f"{path} does not declare the same unit for the columns {', '.join(table.names)}; "
            f"choose one at a time with --column{', or give --unit' * (not reading.has_unit_option)}"
        )
    return None


def _create_stored(path: Path, values: np.ndarray, table: Table | None = None) -> Stored:
    def plan_output(target: Path) -> Output:
        if is_npy(target):
            order: Literal["C", "F"] = "F" if np.isfortran(values) else "C"
            return Output([target], lambda result: save_npy(np.asarray(result, order=order), target))
        if table is not None:
            if target.suffix.lower() != path.suffix.lower():
                check_suffix(target, TABLE_SUFFIXES + _GENERIC_SUFFIXES)
            return Output([target], lambda result: write_table(table, result, target))
        check_suffix(target, TABLE_SUFFIXES)
        if values.ndim > 2 or values.dtype.kind == "c":
            raise InputError(
                f"cannot write {target}: a table holds real numbers on at most two axes; use .npy"
            )
        delimiter = "\t" if target.suffix.lower() == ".tsv" else ","
        return Output([target], lambda result: write_grid(result, target, delimiter))

    return Stored(values, [path], plan_output)


def save_npy(array: np.ndarray, path: Path) -> None:
    """Write `array` atomically."""
    with files.atomic_output(path) as scratch, scratch.open("wb") as file:
        # Given a real file, NumPy writes through a C stream and loses an error on flushing it.
        np.save(types.SimpleNamespace(write=file.write), array, allow_pickle=False)
