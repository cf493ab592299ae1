"""The conversion between a file's stored values and the data of a model.

A `Coding` is inferred once, from all the values or from a sample, and then converts any window.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.angles import REMEDIES, ROUND_TRIP_ERROR, Angles, infer_angles
from manifoldmrf.io.reader_types import Reading
from manifoldmrf.io.storage import Storage
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.angle_checks import Parts, check_components, iterate_slabs
from manifoldmrf.parameter_selection.confidence import compute_median_amplitude

MAX_AMBIGUOUS_COMPONENTS = 4


class Converter(Protocol):
    """Converts between a file's numbers, after scaling, and the values of a manifold."""

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        """The data for `tv_model`."""

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The numbers for the point `x`, which replace the input's `numbers`. NaN where the point has no data."""


@dataclass(frozen=True)
class Coding:
    """The composition of a file's storage and the converter of its numbers."""

    manifold: str
    converter: Converter
    storage: Storage
    has_channels: bool = False
    """The stored values have one more axis than the nodes."""

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """The data for `tv_model`, with NaN for no data."""
        return self.converter.decode(self.storage.decode(stored, self.has_channels))

    def encode(self, x: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """The values for the point `x`, which replace the input's `stored` values."""
        numbers = self.storage.decode(stored, self.has_channels)
        result = self.converter.encode(x, numbers)
        if isinstance(self.converter, Angles):
            result = self.converter.wrap_into(result, *self.storage.get_number_limits(stored.dtype))
        values = self.storage.store(result, stored)
        if self.has_channels and self.storage.nodata is None:
            is_zero_vector = np.isnan(values[..., 0]) & ~numbers.any(axis=-1)
            values[is_zero_vector] = np.ma.getdata(stored)[
                is_zero_vector
            ]  # The file marks no data with a zero vector.
        return values

    def encode_floats(self, x: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """The point in the input's unit, neither rounded nor scaled, with NaN for no data."""
        numbers = self.storage.decode(stored, self.has_channels)
        return self.converter.encode(x, numbers).astype(numbers.dtype)


@dataclass(frozen=True)
class Phasors:
    """Complex numbers, which keep their modulus. One that is filled in gets `default_length`."""

    default_length: float

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return _scale_directions(
            np.exp(1j * x), numbers, np.abs(numbers.astype(np.complex128)), self.default_length
        )


@dataclass(frozen=True)
class Vectors:
    """Vectors, which keep their length. One that is filled in gets `default_length`."""

    default_length: float

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        lengths = np.hypot.reduce(numbers, axis=-1, dtype=np.float64, keepdims=True)
        return _scale_directions(x, numbers, np.abs(lengths), self.default_length)


def _scale_directions(
    directions: np.ndarray, numbers: np.ndarray, lengths: np.ndarray, default_length: float
) -> np.ndarray:
    lengths = np.where((lengths > 0) & np.isfinite(lengths), lengths, default_length)
    result = lengths * directions
    return np.where(np.abs(result - numbers) < ROUND_TRIP_ERROR * lengths, numbers, result)


def apply_nodata_option(storage: Storage, reading: Reading) -> Storage:
    """`storage` with the values of --nodata, which are numbers after scaling, as viewers show them."""
    if reading.nodata is None:
        return storage
    # Readers of NetCDF apply the fill value regardless, so it remains a no-data value.
    return storage.add_nodata(reading.nodata, replace_first=reading.variable is None)


def infer_coding(
    path: Path,
    sample: np.ndarray,
    storage: Storage,
    reading: Reading,
    manifold: str | None = None,
    parts: Parts | None = None,
    declared_unit: str | None = None,
) -> Coding:
    """The coding of angles, complex numbers or vectors.

    `sample` holds stored values, including the minimum and the maximum. `parts` yields all the values,
    unless `sample` is the whole array.
    """
    storage = apply_nodata_option(storage, reading)
    manifold = reading.manifold or manifold or _infer_manifold(path, storage.decode(sample, True), reading)
    space = get_manifold(manifold)
    if space.has_angles and sample.dtype.kind != "c":
        return Coding(manifold, infer_angles(path, sample, storage, reading, parts, declared_unit), storage)
    has_channels = space.value_ndim > 0
    reason = f"{path} holds {'vectors' if has_channels else 'complex numbers'}, not angles"
    reading.reject_options(["period", "range"] + ["unit"] * (reading.unit != "radians"), reason)

    def iterate_numbers() -> Iterator[np.ndarray]:
        return (storage.decode(part, has_channels) for part in (parts() if parts else iterate_slabs(sample)))

    if not (reading.is_resolved or reading.allows_codes):
        declared = [value * storage.scale + storage.offset for value in storage.nodata_values]
        check_components(str(path), iterate_numbers, REMEDIES, declared)
    numbers = storage.decode(sample, has_channels)
    if not has_channels:
        return Coding(manifold, Phasors(compute_median_amplitude(numbers)), storage)
    length = compute_median_amplitude(np.hypot.reduce(np.abs(numbers), axis=-1, dtype=np.float64))
    return Coding(manifold, Vectors(1.0 if abs(length - 1) < 0.02 else length), storage, has_channels)


def are_unit_vectors(values: np.ndarray) -> bool:
    """Whether nearly all the vectors along the last axis that hold data have length 1."""
    return _compute_unit_fraction(values) > 0.99


def _compute_unit_fraction(values: np.ndarray) -> float:
    if values.ndim < 2 or values.shape[-1] < 2 or values.dtype.kind == "c":
        return 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        squared = np.einsum("...i,...i->...", values, values, dtype=np.float64, casting="same_kind")
    squared = squared[squared > 0]
    return float(np.mean(np.abs(squared - 1) < 0.04)) if squared.size else 0.0


def _infer_manifold(path: Path, values: np.ndarray, reading: Reading) -> str:
    """The sphere for unit vectors, and the circle for what cannot be vectors. Anything else needs the option."""
    unit_fraction = _compute_unit_fraction(values)
    if unit_fraction > 0.99:
        return "sphere"
    could_be_vectors = (
        values.ndim > 1 and values.dtype.kind != "c" and 2 <= values.shape[-1] <= MAX_AMBIGUOUS_COMPONENTS
    )
    if (could_be_vectors or unit_fraction > 0.5) and not reading.has_unit_option:
        raise InputError(
            f"{path} has shape {values.shape}, and its last axis does not hold unit vectors throughout; "
            "give --manifold sphere, axis or rotation for vectors, or --manifold circle for angles"
        )
    return "circle"
