"""Splitting the lines of a g2o or TORO file into vertices, measurements and other records."""

import collections
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import PathLike, read_text
from manifoldmrf.io.pose.records import G2O, LANDMARK_TAGS, LAYOUTS, MEASUREMENT_TYPES, OFFSET_TAG, Layout
from manifoldmrf.io.pose.text import MAX_BYTES

# An unknown tag that matches neither pattern is a data record, since g2o's plugins register their own.
_MEASUREMENT_PATTERN = re.compile(
    r"EDGE|RANGE|BEARING|PRIOR|FACTOR|LANDMARK|ODOM|GPS|GNSS|CONSTRAINT|MEASUREMENT|OBSERVATION|^BR$"
)
_VERTEX_PATTERN = re.compile(r"(VERTEX(?!_TAG$|_ELLIPSE$)|POINT)")
_STANDALONE_PREFIXES = ("PARAM", "EQUIV")
_IDENTITY_INFORMATION = [str(value) for value in np.eye(6)[np.triu_indices(6)]]


@dataclass
class Records:
    """The records of one kind, as tokens."""

    path: str
    id_count: int = 1
    lines: list[int] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    tokens: list[list[str]] = field(default_factory=list)
    data: dict[int, list[str]] = field(default_factory=dict)
    """The data records that follow a record, by its index."""

    def locate_record(self, index: int) -> str:
        return f"{self.path}, line {self.lines[index]}"

    def add_record(self, line: int, ids: list[str], tokens: list[str]) -> None:
        self.lines.append(line)
        self.tokens.append(tokens)
        try:
            self.ids.extend(map(int, ids))
        except ValueError:
            raise InputError(
                f"{self.locate_record(-1)}: ids must be whole numbers, not {' '.join(ids)[:60]!r}"
            ) from None

    def parse_ids(self) -> np.ndarray:
        """Return the ids (records, id_count), which are unsigned only if one needs all 64 bits."""
        min_id, max_id = min(self.ids, default=0), max(self.ids, default=0)
        if min_id < -(2**63) or max_id >= (2**64 if min_id >= 0 else 2**63):
            index = self.ids.index(min_id if min_id < -(2**63) else max_id) // self.id_count
            raise InputError(f"{self.locate_record(index)}: the id exceeds 64 bits")
        return np.array(self.ids, np.int64 if max_id < 2**63 else np.uint64).reshape(-1, self.id_count)


class _Syntax(NamedTuple):
    records: Records
    value_count: int
    matrix_count: int


class ScannedFile:
    """The records of a file by kind. `dim` is None if it has no vertex or measurement of a known type.

    Records with one of the upper-case `ignored_tags` are kept as text only.
    """

    def __init__(self, path: PathLike, ignored_tags: Collection[str] = ()) -> None:
        self.path, self._ignored_tags = str(path), ignored_tags
        self.vertices, self.landmarks, self.offsets, self.fixes = (Records(self.path) for _ in range(4))
        self.edges = Records(self.path, 2)
        self.measurements: dict[str, Records] = {}
        """The records of `MEASUREMENT_TYPES`, by tag. Their ids include the parameter id."""
        self.dim: int | None = None
        self.leading_data: list[str] = []
        self.other_records: list[str] = []
        self.unused_lines: dict[str, list[int]] = collections.defaultdict(list)
        self.unsupported_lines: dict[str, list[int]] = collections.defaultdict(list)
        self.ignored_count = 0
        self._layout: Layout | None = None
        self._first_lines: dict[int | str, int] = {}
        # The destination of the next data record.
        self._data_owner: Records | list[str] = self.leading_data
        syntaxes: dict[str, _Syntax | None] = {}
        for line_number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), 1):
            record, comment_marker, comment = line.partition("#")
            if tokens := record.split():
                if (tag := tokens[0]) not in syntaxes:
                    syntaxes[tag] = self._register_tag(line_number, tag.upper())
                if (syntax := syntaxes[tag]) is None:
                    self._add_other_record(line_number, tokens, line.strip())
                    continue
                self._add_element(line_number, syntax, tokens)
            if comment_marker:
                self.other_records.append(comment_marker + comment.rstrip())

    @property
    def layout(self) -> Layout:
        assert self.dim is not None
        return self._layout or G2O[self.dim]

    def _register_tag(self, line_number: int, tag: str) -> _Syntax | None:
        """Check a tag's first record against the file's dimension and format. Returns None for an unused tag."""
        if tag in self._ignored_tags:
            return None
        if layout := LAYOUTS.get(tag):
            dim, is_edge = layout.dim, tag[0] == "E"
            records = self.edges if is_edge else self.vertices
            syntax = _Syntax(records, layout.pose_width, is_edge * len(layout.triangle[0]))
        elif kind := MEASUREMENT_TYPES.get(tag):
            dim, size = kind.dim, kind.matrix_size
            records = Records(self.path, len(kind.node_kinds) + kind.has_parameter)
            syntax = _Syntax(
                self.measurements.setdefault(tag, records), kind.value_count, size * (size + 1) // 2
            )
        elif tag in LANDMARK_TAGS.values():
            dim = 2 if tag == LANDMARK_TAGS[2] else 3
            syntax = _Syntax(self.landmarks, dim, 0)
        else:
            return None
        self.dim, self._layout = self.dim or dim, self._layout or layout
        self._first_lines.setdefault(dim, line_number)
        if layout:
            self._first_lines.setdefault("layout", line_number)
        if dim != self.dim or (layout and layout is not self._layout):
            raise InputError(
                f"{self.path}, line {line_number}: {tag} is incompatible with the {self.dim}-D record on line "
                f"{self._first_lines['layout' if dim == self.dim else self.dim]}; a file must have one dimension "
                "and one format"
            )
        return syntax

    def _add_element(self, line_number: int, syntax: _Syntax, tokens: list[str]) -> None:
        records, value_count, matrix_count = syntax
        start = 1 + records.id_count
        numbers = tokens[start:]
        if len(numbers) != value_count + matrix_count:
            if tokens[0].upper() != "EDGE3" or len(numbers) != value_count:
                raise InputError(
                    f"{self.path}, line {line_number}: {_describe_count_mismatch(syntax, len(numbers))}"
                )
            numbers += _IDENTITY_INFORMATION
        self._data_owner = records
        records.add_record(line_number, tokens[1:start], numbers)

    def _add_other_record(self, line_number: int, tokens: list[str], line: str) -> None:
        tag = tokens[0].upper()
        is_standalone = tag == "FIX" or tag.startswith(_STANDALONE_PREFIXES)
        is_vertex = bool(_VERTEX_PATTERN.match(tag))
        is_measurement = not (is_standalone or is_vertex) and bool(_MEASUREMENT_PATTERN.search(tag))
        if tag in self._ignored_tags:
            self.ignored_count += 1
        elif tag == "FIX":
            for node_id in tokens[1:]:
                self.fixes.add_record(line_number, [node_id], [])
        elif tag == OFFSET_TAG:
            self.offsets.add_record(line_number, tokens[1:2] or [""], tokens[2:])
        else:
            _check_separators(tag, f"{self.path}, line {line_number}")
            (self.unsupported_lines if is_measurement else self.unused_lines)[tokens[0][:40]].append(
                line_number
            )
        if is_vertex or is_measurement:
            self._data_owner = self.other_records
        if is_standalone:
            self.other_records.append(line)
        elif isinstance(self._data_owner, Records):
            self._data_owner.data.setdefault(len(self._data_owner.lines) - 1, []).append(line)
        else:
            self._data_owner.append(line)


def _check_separators(tag: str, location: str) -> None:
    """Reject a known record with spreadsheet separators or quotes, which would be skipped as an unknown one."""
    known_tags = (*LAYOUTS, *MEASUREMENT_TYPES, *LANDMARK_TAGS.values(), OFFSET_TAG, "FIX")
    if tag.replace(";", ",").split(",")[0].strip("\"'\ufeff") in known_tags:
        raise InputError(
            f"{location}: cannot read {tag[:40]!r}; separate fields by spaces or tabs, without quotes"
        )


def _describe_count_mismatch(syntax: _Syntax, count: int) -> str:
    ids = ("the id", "two ids", "three ids")[syntax.records.id_count - 1]
    if syntax.matrix_count and count >= syntax.value_count:
        return (
            f"{syntax.matrix_count} information numbers expected, {count - syntax.value_count} found after {ids} "
            f"and {syntax.value_count} values"
        )
    return f"{syntax.value_count} values expected after {ids}, {count} found"
