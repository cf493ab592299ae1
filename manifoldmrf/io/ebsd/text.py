"""The lines of an orientation map as bytes, so that a header in any 8-bit encoding is preserved."""

import codecs
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError

MAX_BYTES = 2**31


@dataclass(frozen=True)
class MapText:
    """A header, followed by one row of whitespace-separated cells for each point."""

    path: Path
    bom: bytes
    lines: list[bytes]
    """With their line endings."""

    @classmethod
    def read(cls, path: Path) -> "MapText":
        content = files.read_bytes(path, MAX_BYTES)
        if b"\0" in content[:1024]:
            raise InputError(f"{path} is binary or UTF-16; export the map as text, in ASCII or UTF-8")
        bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        return cls(path, bom, content.removeprefix(bom).splitlines(keepends=True))

    def get_line(self, index: int) -> str:
        """A line of the header, without surrounding whitespace. Latin-1 decodes any bytes."""
        return self.lines[index].strip().decode("latin-1")

    def locate_line(self, index: int) -> str:
        """The prefix of an error message."""
        return f"{self.path}, line {index + 1}"

    def find_rows(self, start: int) -> np.ndarray:
        """The indices of the lines from `start` that are neither blank nor comments."""
        lines = enumerate(self.lines[start:], start)
        indices = [index for index, line in lines if line.lstrip()[:1] not in b"#\x1a"]
        if not indices:
            raise InputError(f"{self.path} has no points")
        return np.array(indices)

    def parse_columns(self, rows: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """The numbers (rows, columns). A comma is a decimal mark, since whitespace is the separator."""
        lines = [self.lines[index].replace(b",", b".") for index in rows.tolist()]
        try:
            return np.loadtxt(lines, usecols=columns, comments=None, ndmin=2, encoding="latin-1")
        except ValueError as error:
            for index in rows.tolist():
                self._check_row(index, columns)
            raise InputError(f"cannot read the points of {self.path}: {error}") from error

    def _check_row(self, index: int, columns: Sequence[int]) -> None:
        cells = self.get_line(index).split()
        if len(cells) <= max(columns):
            raise InputError(
                f"{self.locate_line(index)}: it has {len(cells)} of {max(columns) + 1} cells, "
                "which must be separated by tabs or spaces"
            )
        for column in columns:
            if parse_number(cells[column]) is None:
                raise InputError(
                    f"{self.locate_line(index)}, column {column + 1}: {cells[column][:40]!r} is not a number"
                )

    def write_changes(
        self, path: Path, changes: Sequence[tuple[np.ndarray, Mapping[int, list[bytes]]]]
    ) -> None:
        """Write a copy in which cells are replaced. Each change has line indices, and their new cells by column."""
        lines = list(self.lines)
        for rows, cells in changes:
            columns = sorted(cells)
            gaps = np.diff(columns, prepend=-1) - 1
            # The groups alternate between preserved text and replaced cells.
            pattern = re.compile(
                b"".join(rb"((?:\s*+\S++){%d}\s*+)(\S++)" % gap for gap in gaps) + rb"(?s:(.*))"
            )
            for index, *row_cells in zip(rows.tolist(), *(cells[column] for column in columns), strict=True):
                match = pattern.match(lines[index])
                if match is None:
                    raise InputError(f"{self.locate_line(index)}: cells must be separated by tabs or spaces")
                parts = list(match.groups())
                parts[1::2] = row_cells
                lines[index] = b"".join(parts)
        with files.atomic_output(path) as scratch, scratch.open("wb") as file:
            file.write(self.bom)
            file.writelines(lines)


def parse_number(text: str) -> float | None:
    """A number with either decimal mark, or None."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def parse_positive(text: str | None) -> float | None:
    """A header's count or step, or None if it is absent or not a positive number."""
    value = parse_number(text or "")
    return value if value is not None and 0 < value < math.inf else None
