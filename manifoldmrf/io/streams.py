"""Rasters and .npy arrays that are too large for memory, read and written in strips."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes, files
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf._utils.errors import InputError
from manifoldmrf.io import auxiliary, loading, masks, netcdf, values
from manifoldmrf.io.field_source import Source
from manifoldmrf.io.format_registry import ARRAY, PICTURE, RASTER, TABLE, detect_format
from manifoldmrf.io.picture import pictures
from manifoldmrf.io.raster import rasters
from manifoldmrf.io.reader_types import TIFF_SUFFIXES, Output, Reading, Stored, is_npy
from manifoldmrf.io.rotation_matrices import are_orthogonal_matrices
from manifoldmrf.io.storage import Storage
from manifoldmrf.models.rotation_forms import has_matrix_shape
from manifoldmrf.tiling.staging import MAX_NODES, Stream

_STRIP_ROWS, _STRIP_VALUES = 512, 2**26
"""A GeoTIFF's blocks are decoded whole, so a strip should be as high as they are."""
_SAMPLE_VALUES = 2**18
_MAX_CHANNELS = 256
_GDAL_CACHE_MB = 400
"""Holds a row of blocks. GDAL's default is a fraction of the machine's memory."""


class _NpyFile:
    """Has the attributes of `rasters.Raster` that reading needs."""

    storage, affine, unit = Storage(), None, None

    def __init__(self, path: Path) -> None:
        try:
            with files.translate_read_errors(path):
                self._array = DiskArray.open(path)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from error
        self.shape, self.files, self.read = self._array.shape, [path], self._array.__getitem__


@dataclass(frozen=True)
class StreamedSource(Source):
    """A source whose `data` is a Stream, and whose `stored.values` is a sample. Results are written by box."""

    file: Any

    def iterate_parts(self) -> Iterator[tuple[Box, np.ndarray]]:
        return _iterate_parts(self.file)

    def plan_output(self, target: files.PathLike) -> Output:
        path = Path(target)
        if self.format is ARRAY and not is_npy(path):
            raise InputError(f"cannot write {path}: an array that is solved in tiles is written as .npy")

        def write_result(x: Any, phases: None = None) -> None:
            writer = _open_npy_writer(path, self.data.shape) if is_npy(path) else self.file.open_writer(path)
            with writer as write_part:
                for box, stored in self.iterate_parts():
                    window = box[: len(self.data.shape) if is_npy(path) else 2]
                    write_part(self._encode_solution(path, x[box], stored), window)

        return Output([path] if is_npy(path) else self.file.list_output_paths(path), write_result)

    def read_solution(self, target: files.PathLike) -> Any:
        """Like `Source.read_solution`, but a Stream unless the file is a table."""
        path = Path(target)
        if self._get_solution_format(path) is TABLE:
            return super().read_solution(path)
        file: Any = (
            _NpyFile(path) if is_npy(path) else rasters.open_raster(path, self._get_solution_reading(path))
        )
        corner = file.read((slice(0, 1),) * (1 if is_npy(path) else 2))
        self._check_solution_layout(path, file.shape, corner.dtype)

        def decode_part(stored: np.ndarray) -> np.ndarray:
            return self._decode_solution(path, stored, file.storage)

        return Stream(
            self.data.shape,
            decode_part(corner).dtype,
            lambda: ((box[: self.data.ndim], decode_part(stored)) for box, stored in _iterate_parts(file)),
        )


def open_streamed(path: files.PathLike, reading: Reading, min_value_count: int = 0) -> StreamedSource | None:
    """The field in a file, read by window. None if its format is not streamable or it has fewer values."""
    os.environ.setdefault("GDAL_CACHEMAX", str(_GDAL_CACHE_MB))
    path = Path(path)
    if not (file_format := detect_format(path, reading)).is_streamable:
        return None
    is_raster = file_format is RASTER
    file = rasters.open_raster(path, reading) if is_raster else _NpyFile(path)
    if not file.shape or math.prod(file.shape) < max(min_value_count, 1):
        return None
    if not is_raster and _may_hold_rotation_matrices(file, reading):
        return None
    _check_node_count(path, file.shape, is_raster, reading)

    def create_source(reading: Reading, mask: np.ndarray | None) -> StreamedSource:
        def iterate_stored() -> Iterator[np.ndarray]:
            for box, part in _iterate_parts(file):
                yield part if mask is None else loading.apply_mask(part, mask[box[: mask.ndim]])

        storage = values.apply_nodata_option(file.storage, reading)
        stored = Stored(
            _sample_values(iterate_stored(), file.shape, storage, reading.has_vectors),
            file.files,
            lambda target: source.plan_output(target),
            file.storage,
            "circle" if is_raster else None,
            (1.0, 1.0, math.inf) if is_raster and len(file.shape) == 3 else None,
            file.affine,
            file.unit,
            quaternion_order=None if is_raster else "xyzw",
        )
        coding, reading = loading.resolve_coding(path, file_format, stored, reading, iterate_stored)
        decoded = coding.decode(stored.values)
        data: Any = Stream(
            file.shape[: decoded.ndim],
            decoded.dtype,
            lambda: ((box[: decoded.ndim], coding.decode(part)) for box, part in _iterate_parts(file)),
        )
        source = StreamedSource(data, coding, stored, reading, file_format, file)
        return source

    return loading.create_checked_source(path, reading, create_source, open_auxiliary)


def _may_hold_rotation_matrices(file: Any, reading: Reading) -> bool:
    """Matrices are converted to quaternions in memory."""
    if not (reading.allows_rotations and has_matrix_shape(file)):
        return False
    return reading.manifold is not None or any(
        are_orthogonal_matrices(part) for _, part in _iterate_parts(file)
    )


def _check_node_count(path: Path, shape: tuple[int, ...], is_raster: bool, reading: Reading) -> None:
    """Apply the node limit of tiles before the file is scanned."""
    has_channels = reading.has_vectors or (reading.mode is not None and len(shape) == 3)
    if not is_raster and reading.manifold is None and len(shape) > 1:
        has_channels = shape[-1] <= values.MAX_AMBIGUOUS_COMPONENTS
    if (node_count := math.prod(shape[: len(shape) - has_channels])) > MAX_NODES:
        raise InputError(
            f"{path} has shape {shape}, which is {node_count:,} nodes; the limit is {MAX_NODES:,}"
        )


def open_auxiliary(path: files.PathLike, source: Source, as_mask: bool = False) -> tuple[Any, list[Path]]:
    """Like `auxiliary.read_auxiliary`, but a Stream if the source is one and the file can be read by window."""
    if not isinstance(source, StreamedSource) or netcdf.split_variable(path)[1] is not None:
        return auxiliary.read_auxiliary(path, source, as_mask)
    path, shape = Path(path), source.shape
    file_format = detect_format(path, source.reading, is_auxiliary=True)
    is_grey_tiff = file_format is PICTURE and path.name.lower().endswith(TIFF_SUFFIXES)
    is_grey_tiff = is_grey_tiff and source.format is RASTER and pictures.classify_tiff(path) == "grey"
    if not (is_grey_tiff or file_format.is_streamable):
        return auxiliary.read_auxiliary(path, source, as_mask)
    reading = auxiliary.get_auxiliary_reading(path, file_format, source)
    file = _NpyFile(path) if file_format is ARRAY else rasters.open_raster(path, reading, True)
    if file.shape not in (shape, shape[: len(shape) - (source.spacing or ()).count(math.inf)]):
        if math.prod(file.shape) > math.prod(shape) or math.prod(file.shape) > _STRIP_VALUES:
            raise InputError(f"{path} has shape {file.shape}, but the data have shape {shape}")
        return auxiliary.read_auxiliary(path, source, as_mask)
    auxiliary.check_same_grid(path, file.affine, source)

    def iterate_grey_levels() -> Iterator[np.ndarray]:
        return (stored / np.iinfo(stored.dtype).max for _, stored in _iterate_parts(file))

    threshold = masks.find_threshold(iterate_grey_levels) if is_grey_tiff and as_mask else 0.0

    def decode_factors(stored: np.ndarray) -> np.ndarray:
        if is_grey_tiff:
            grey = stored / np.iinfo(stored.dtype).max
            return grey > threshold if as_mask else grey
        return auxiliary.convert_to_factors(file.storage.decode(stored))

    def iterate_factors() -> Iterator[tuple[Box, np.ndarray]]:
        for box, stored in _iterate_parts(file):
            yield box, decode_factors(stored).reshape(stored.shape + (1,) * (len(shape) - stored.ndim))

    return Stream(shape, next(iterate_factors())[1].dtype, iterate_factors), list(file.files)


def _iterate_parts(file: Any) -> Iterator[tuple[Box, np.ndarray]]:
    """The stored values, in parts that are small enough to convert."""
    if isinstance(file, _NpyFile):
        yield from ((box, file.read(box)) for box in boxes.partition_into_slabs(file.shape))
        return
    height, *rest = file.shape
    inner_box = boxes.get_full_box(rest)
    for strip in boxes.split_range(height, max(min(_STRIP_ROWS, _STRIP_VALUES // math.prod(rest)), 1)):
        stored = file.read((strip, inner_box[0]))
        for rows in boxes.split_range(len(stored), max(boxes.SLAB_VALUES // math.prod(rest), 1)):
            yield (slice(strip.start + rows.start, strip.start + rows.stop), *inner_box), stored[rows]


def _sample_values(
    parts: Iterator[np.ndarray], shape: tuple[int, ...], storage: Storage, has_vectors: bool
) -> np.ndarray:
    """Evenly spaced stored values, with the minimum, the maximum and any zero. It has as many axes as `shape`."""
    axis_count = len(shape)
    channel_count = shape[-1] if axis_count > 1 and (has_vectors or shape[-1] <= _MAX_CHANNELS) else 1
    step, samples = math.prod(shape) // _SAMPLE_VALUES | 1, []
    for stored in parts:
        rows = stored.reshape(-1, channel_count)
        indices = np.arange(0, len(rows), step)
        if rows.dtype.kind != "c":
            numbers = storage.decode(rows).ravel()
            is_finite = np.isfinite(numbers)
            ends = [
                np.where(is_finite, numbers, np.inf).argmin(),
                np.where(is_finite, numbers, -np.inf).argmax(),
            ]
            ends.append((np.ma.getdata(rows) == 0).argmax())
            indices = np.union1d(indices, np.floor_divide(ends, channel_count))
        samples.append(rows[indices])
    sample = (np.ma.concatenate if np.ma.isMaskedArray(samples[0]) else np.concatenate)(samples)
    return sample.reshape((-1,) + (1,) * (axis_count - 2) + (channel_count,) * (axis_count > 1))


@contextlib.contextmanager
def _open_npy_writer(path: Path, shape: tuple[int, ...]) -> Iterator[Callable[[np.ndarray, Box], None]]:
    """The parts must come in row-major order."""
    with files.atomic_output(path) as scratch, scratch.open("wb") as file:

        def write_part(part: np.ndarray, _: Box) -> None:
            if not file.tell():
                header = {"descr": part.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ma.getdata(part).tobytes())

        yield write_part
