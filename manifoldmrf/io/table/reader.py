"""Read text tables that were typed, or saved by data loggers and spreadsheets."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.table import cells as table_cells
from manifoldmrf.io.table import columns as table_columns
from manifoldmrf.io.table import header as table_header
from manifoldmrf.io.table import layout

MAX_BYTES = 2**28
# Campbell's TOA5 format: the logger's identity, the names, the units and the processing of each column.
_TOA5_HEADER_ROW_COUNT = 4
_TOA5_OVERRANGE = ("INF", "-INF", "+INF")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")

ColumnFinder = Callable[[list[str], list[list[str]], list[list[str]]], tuple[list[str], list[int]] | None]


@dataclass(frozen=True)
class Table:
    """The selected columns of a file, and the positions of their cells."""

    content: bytes
    line_ranges: list[tuple[int, int]]
    """The slice of the file's lines that holds each data row."""
    columns: list[int]
    names: list[str]
    """The header's names for `columns`, if there is a header."""
    units: set[str | None]
    """The angle units that the header declares for `columns`; None stands for a column without one."""
    values: np.ndarray
    """(rows, columns), or one axis if there is only one row or column. NaN where a cell has no data."""
    delimiter: str
    has_decimal_comma: bool
    has_joined_timestamps: bool
    """A date and the time after it are one cell, although a space is the delimiter."""

    @property
    def shape(self) -> tuple[int, int]:
        """The counts of data rows and of selected columns."""
        return len(self.line_ranges), len(self.columns)


def read_table(
    path: Path,
    column: str | None = None,
    decimal: str | None = None,
    is_resolved: bool = False,
    find_columns: ColumnFinder | None = None,
) -> Table:
    """Read all the columns of a table, or those that `column` lists by name or by number from 1.

    `find_columns(names, header_rows, data_rows)` may return the names and the columns to read instead.
    """
    text = files.read_text(path, MAX_BYTES)
    delimiter = layout.find_delimiter(path, text, decimal, is_resolved)
    rows, line_numbers = layout.split_rows(path, text, delimiter)
    column = None if column in (None, "all") else str(column)
    # R writes a timestamp without quotes, under one name.
    has_joined_timestamps = delimiter == " " and table_columns.has_timestamp_column(rows, column)
    if has_joined_timestamps:
        rows, line_numbers = layout.split_rows(path, layout.join_timestamps(text), delimiter)
    row_indices = _find_data_rows(path, rows, line_numbers, column, is_resolved)
    header_rows, data_rows = rows[: row_indices[0]], [rows[index] for index in row_indices]
    if _is_toa5(rows):
        header_rows, names = rows[1:3], rows[1]
    else:
        line_index = line_numbers[row_indices[0] - 1] if row_indices[0] else 0
        is_label_quoted = text.split("\n", line_index + 1)[line_index].startswith('"')
        names = table_columns.find_names(header_rows, data_rows, column, is_label_quoted)
    if find_columns and (selection := find_columns(names, header_rows, data_rows)):
        names, columns = selection
    else:
        width = max(map(table_cells.get_filled_width, data_rows))
        columns = table_columns.select_columns(path, column, names, width)
    cell_count = max(columns) + 1
    for index, row in zip(row_indices, data_rows, strict=True):
        if len(row) < cell_count:
            raise InputError(f"{path}, line {line_numbers[index]}: it has {len(row)} of {cell_count} cells")
    cells = [row[index] for row in data_rows for index in columns]
    if _is_toa5(rows):
        cells = ["" if cell in _TOA5_OVERRANGE else cell for cell in cells]

    def create_error(cell_index: int, problem: str) -> InputError:
        row_index, column_index = divmod(cell_index, len(columns))
        location = f"{path}, line {line_numbers[row_indices[row_index]]}, column {columns[column_index] + 1}"
        return InputError(f"{location}: {cells[cell_index][:60]!r} {problem}")

    hint = "; choose the column with --column" if column is None and len(columns) > 1 else ""
    values = _parse_cells(cells, create_error, hint)
    has_comma = _check_decimal_marks(cells, create_error, decimal, delimiter == "," and not is_resolved)
    with files.translate_read_errors(path):
        content = path.read_bytes()
    return Table(
        content,
        [(line_numbers[index - 1] if index else 0, line_numbers[index]) for index in row_indices],
        columns,
        [names[index] for index in columns] if names else [],
        table_columns.find_units(header_rows, names, columns),
        values.reshape(-1, len(columns)) if min(len(data_rows), len(columns)) > 1 else values,
        delimiter,
        has_comma
        or (not any("." in cell for cell in cells) and _prefers_comma(data_rows, delimiter, decimal)),
        has_joined_timestamps,
    )


def _is_toa5(rows: Sequence[list[str]]) -> bool:
    return len(rows) >= _TOA5_HEADER_ROW_COUNT and rows[0][:1] == ["TOA5"]


def _find_data_rows(
    path: Path, rows: list[list[str]], line_numbers: list[int], column: str | None, is_resolved: bool
) -> list[int]:
    """The indices of the rows that are no header, comment, blank row or summary."""
    indices = [index for index, row in enumerate(rows) if table_cells.has_content(row)]
    start: int | None
    if _is_toa5(rows):
        start = sum(index < _TOA5_HEADER_ROW_COUNT for index in indices)
    else:
        start = table_header.find_data_start(
            [rows[index] for index in indices],
            column,
            lambda index: f"{path}, line {line_numbers[indices[index]]}",
            is_resolved,
        )
    start = len(indices) if start is None else start
    # Concatenated files repeat their header.
    header = {
        tuple(rows[index]) for index in indices[:start] if not all(map(table_cells.is_number, rows[index]))
    }
    data_indices = [index for index in indices[start:] if not header or tuple(rows[index]) not in header]
    if not data_indices:
        last_line = f"; its last line is {line_numbers[indices[-1]]}" if indices else ""
        raise InputError(f"{path} holds no numbers{last_line}")
    while len(data_indices) > 1 and table_cells.is_summary(rows[data_indices[-1]], rows[data_indices[0]]):
        data_indices.pop()
    return data_indices


def _parse_cells(cells: list[str], create_error: Callable[[int, str], InputError], hint: str) -> np.ndarray:
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        if (value := table_cells.parse_number(cell)) is None:
            raise create_error(index, f"is not a number{hint}")
        if math.isinf(value):
            raise create_error(index, "is not finite")
        values[index] = value
    return values


def _check_decimal_marks(
    cells: list[str],
    create_error: Callable[[int, str], InputError],
    decimal: str | None,
    may_group_digits: bool,
) -> bool:
    """Reject commas that may separate thousands. Returns whether the cells have a decimal comma."""
    commas = [index for index, cell in enumerate(cells) if "," in cell]
    if not commas:
        return False
    if decimal == "point" or any("." in cell for cell in cells):
        raise create_error(commas[0], "has a comma, among numbers with decimal points")
    if (
        decimal is None
        and may_group_digits
        and all(re.search(r"[1-9]\d*,\d{3}$", cells[index]) for index in commas)
    ):
        raise create_error(commas[0], "may have a thousands separator; remove it, or give --decimal comma")
    return True


def _prefers_comma(data_rows: Sequence[list[str]], delimiter: str, decimal: str | None) -> bool:
    """The decimal mark for a column of integers: that of the option, or else that of the other columns."""
    if decimal is not None or delimiter == ",":
        return decimal == "comma"
    return any(_DECIMAL_COMMA.fullmatch(cell) for row in data_rows for cell in row if "," in cell)
