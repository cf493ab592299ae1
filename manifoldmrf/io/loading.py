"""Load a file as a field: infer the coding of its values, and reject what is ambiguous."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError
from manifoldmrf.io import colours, orientations, values, volumes, zero_fill
from manifoldmrf.io.angles import Angles
from manifoldmrf.io.auxiliary import find_nonzero, read_auxiliary
from manifoldmrf.io.field_source import Source
from manifoldmrf.io.format_registry import ORIENTATION_MAP, PICTURE, TABLE, VOLUME, Format, detect_format
from manifoldmrf.io.reader_types import Reading, Stored
from manifoldmrf.models.angle_checks import Parts
from manifoldmrf.models.encoding import parse_angle_unit


def read_source(path: files.PathLike, reading: Reading) -> Source:
    """The field in a file, in memory."""
    path = Path(path)
    file_format = detect_format(path, reading)
    stored = file_format.read(path, reading, False)

    def create_source(reading: Reading, mask: np.ndarray | None) -> Source:
        sample = dataclasses.replace(stored, values=apply_mask(stored.values, mask))
        coding, reading = resolve_coding(path, file_format, sample, reading)
        return Source(coding.decode(stored.values), coding, stored, reading, file_format)

    reading = dataclasses.replace(reading, variable=stored.variable)
    return create_checked_source(path, reading, create_source, read_auxiliary)


def apply_mask(stored: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """`stored` as a masked array without the nodes where `mask` is False."""
    if mask is None:
        return stored
    is_removed = ~mask.reshape(mask.shape + (1,) * (stored.ndim - mask.ndim))
    return np.ma.masked_array(np.ma.getdata(stored), np.ma.getmaskarray(stored) | is_removed)


def resolve_coding(
    path: Path, file_format: Format, sample: Stored, reading: Reading, parts: Parts | None = None
) -> tuple[values.Coding, Reading]:
    """The coding of a file, and `reading` with the declared unit, so that a certificate needs no metadata."""
    if file_format is PICTURE or reading.mode is not None:
        return colours.infer_coding(path, sample.values, sample.storage, reading, parts), reading
    if file_format is ORIENTATION_MAP:
        return values.Coding(
            "rotation", orientations.Quaternions(), sample.storage, has_channels=True
        ), reading
    coding = values.infer_coding(
        path, sample.values, sample.storage, reading, sample.manifold, parts, sample.unit
    )
    if isinstance(coding.converter, Angles) and not (reading.has_unit_option or reading.is_resolved):
        reading = dataclasses.replace(reading, unit=parse_angle_unit(sample.unit))
        if file_format is VOLUME and reading.unit is None:
            volumes.check_spans_radians(path, sample.values, coding.storage)
    return orientations.resolve_vector_coding(path, sample, coding, reading, parts), reading


def create_checked_source[S: Source](
    path: Path,
    reading: Reading,
    create_source: Callable[[Reading, np.ndarray | None], S],
    read_factors: Callable[[str, Source, bool], tuple[Any, list[Path]]],
) -> S:
    """Call `create_source(reading, mask)`, and check for zero fill. Values outside the mask are not ambiguous."""
    try:
        source = create_source(reading, None)
    except InputError:
        if "mask" not in reading.auxiliary_paths:
            raise
        # Reading the mask needs the shape of the nodes, which a source without the checks provides.
        unchecked = create_source(dataclasses.replace(reading, is_resolved=True), None)
        mask = read_factors(reading.auxiliary_paths["mask"], unchecked, True)[0]
        source = create_source(reading, find_nonzero(mask))
    if _may_have_zero_fill(source):
        zero_fill.check_zero_fill(
            path,
            source.iterate_parts,
            source.coding,
            source.spacing or (1.0,) * len(source.shape),
            (
                find_nonzero(read_factors(name, source, role == "mask")[0])
                for role, name in reading.auxiliary_paths.items()
            ),
        )
    return source


def _may_have_zero_fill(source: Source) -> bool:
    """Whether `source` is a grid of angles with a zero, and neither the file nor --nodata declares no-data."""
    nodata = source.coding.storage.nodata
    return (
        isinstance(source.coding.converter, Angles)
        and source.format is not TABLE
        and not source.reading.is_resolved
        and source.reading.nodata is None
        and (nodata is None or math.isnan(nodata))
        and not np.ma.getdata(source.stored.values).all()
    )
