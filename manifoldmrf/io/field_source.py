"""A decoded input file, which also writes results in the same format and reads them back."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifoldmrf._utils import boxes, files
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.errors import InputError
from manifoldmrf.io import arrays, values
from manifoldmrf.io.format_registry import ARRAY, RASTER, TABLE, Format, has_raster_layout
from manifoldmrf.io.reader_types import TIFF_SUFFIXES, Output, Reading, Stored, is_npy
from manifoldmrf.io.storage import Storage
from manifoldmrf.manifolds.registry import get_manifold


@dataclass(frozen=True)
class Source:
    """A file's contents as `tv_model` takes them, and the coding that converts a point back to stored values."""

    data: np.ndarray
    coding: values.Coding
    stored: Stored
    reading: Reading
    format: Format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the grid of nodes."""
        return get_manifold(self.coding.manifold).get_node_shape(self.data.shape)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The distance between neighbours along each axis of the grid, if the format gives it."""
        return self.stored.spacing and self.stored.spacing[: len(self.shape)]

    def iterate_parts(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield boxes that partition the nodes, and their stored values."""
        return ((box, self.stored.values[box]) for box in boxes.partition_into_slabs(self.shape))

    def plan_output(self, target: files.PathLike) -> Output:
        """The files for a point: in the input's format or, for a .npy name, as plain floats."""
        path = Path(target)
        write = functools.partial(arrays.save_npy, path=path)
        output = Output([path], write) if self._holds_plain_floats(path) else self.stored.plan_output(path)

        def write_point(x: np.ndarray, phases: np.ndarray | None = None) -> None:
            options = (
                {}
                if phases is None or self._holds_plain_floats(path)
                else {"phases": np.asarray(phases, int)}
            )
            output.write(self._encode_solution(path, np.asarray(x), self.stored.values), **options)

        return Output(output.paths, write_point)

    def read_solution(self, target: files.PathLike) -> np.ndarray:
        """The point in an output file, in the layout of `data`. The file has the input's unit and mode."""
        path = Path(target)
        stored = self._get_solution_format(path).read(path, self._get_solution_reading(path), False)
        values = stored.values
        if self.format in (ARRAY, TABLE) and squeeze_shape(values.shape) == squeeze_shape(self.data.shape):
            values = values.reshape(self.data.shape)
        self._check_solution_layout(path, values.shape, values.dtype)
        return self._decode_solution(path, values, stored.storage)

    def describe_rounding(self, target: files.PathLike) -> str | None:
        """The rounding of a point in `target`, such as "8-bit integers". None if it is stored exactly."""
        path, dtype = Path(target), self.stored.values.dtype
        if path.suffix.lower() in (".jpg", ".jpeg"):
            return "JPEG compression"
        if self._holds_plain_floats(path):
            if self.reading.mode is not None:
                return None
            dtype = self.coding.storage.decode(np.zeros(1, dtype)).dtype
        elif self.coding.storage.is_integer:
            return f"{8 * dtype.itemsize // (2 if dtype.kind == 'c' else 1)}-bit integers"
        return dtype.name if dtype.name in ("float16", "float32", "complex64") else None

    def _holds_plain_floats(self, output_path: Path) -> bool:
        return is_npy(output_path) and self.format is not ARRAY

    def _get_solution_format(self, path: Path) -> Format:
        if is_npy(path):
            return ARRAY
        if self.format is ARRAY and path.suffix.lower() in TABLE.suffixes:
            return TABLE
        if self.format is ARRAY or (self.format is RASTER and not has_raster_layout(path, self.reading)):
            raise InputError(
                f"cannot tell the format of {path}: the input is {self.format.description}, so its solution "
                "is a .npy file or an output of denoise with its original suffix and headers"
            )
        return self.format

    def _get_solution_reading(self, path: Path) -> Reading:
        reading = dataclasses.replace(self.reading, manifold=self.coding.manifold, is_resolved=True)
        if path.suffix.lower() in TIFF_SUFFIXES:
            return dataclasses.replace(reading, width=None, dtype=None, byte_order=None)
        return reading

    def _check_solution_layout(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        is_stored_form = not is_npy(path) and self.reading.mode is not None
        expected = self.data.shape
        if is_stored_form:
            expected = self.shape + (3,) * (self.reading.mode not in ("phase", "rgb") or len(shape) == 3)
        if shape != expected:
            raise InputError(f"{path} has shape {shape}, but a solution has shape {expected}")
        if (dtype.kind == "c") != (self.data.dtype.kind == "c"):
            raise InputError(f"{path} holds {dtype} values, but the input holds {self.stored.values.dtype}")

    def _encode_solution(self, path: Path, x: np.ndarray, stored: np.ndarray) -> np.ndarray:
        if not self._holds_plain_floats(path):
            return self.coding.encode(x, stored)
        return self.coding.encode_floats(x, stored) if self.reading.mode is None else x

    def _decode_solution(self, path: Path, stored: np.ndarray, storage: Storage) -> np.ndarray:
        if self._holds_plain_floats(path):
            return stored if self.reading.mode is not None else self.coding.converter.decode(stored)
        if self.reading.mode is not None:
            stored = np.ma.getdata(stored)  # Alpha is copied from the input, so it also hides filled pixels.
        storage = values.apply_nodata_option(storage, self.reading)
        return dataclasses.replace(self.coding, storage=storage).decode(stored)


def squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` without its axes of length 1."""
    return tuple(size for size in shape if size != 1)
