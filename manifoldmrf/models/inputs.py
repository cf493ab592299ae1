"""Array arguments of the Python API: their CF attributes, unit and no-data values, and the ambiguity checks."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, as_mask, check_choice, stack_masked
from manifoldmrf.manifolds.circle import TWO_PI
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import angle_checks, rotation_forms, sign_checks
from manifoldmrf.models.angle_checks import PERIODS, UnitOrigin
from manifoldmrf.models.encoding import ValueEncoding, apply_unsigned, has_integer_limits, parse_angle_unit
from manifoldmrf.models.field import check_value_count

_REMEDIES = angle_checks.Remedies(
    unit="pass unit='degrees' for degrees",
    unwrapped="pass unit='radians' if they are unwrapped phase",
    nodata="pass nodata=[{codes}] if so, or nodata='none' if they are data",
)


def is_data_array(value: Any) -> bool:
    """Whether `value` is an xarray DataArray. It does not import xarray."""
    return "xarray" in sys.modules and isinstance(value, sys.modules["xarray"].DataArray)


def is_dask_array(value: Any) -> bool:
    """Whether `value` is a Dask array. It does not import Dask."""
    return "dask.array" in sys.modules and isinstance(value, sys.modules["dask.array"].Array)


def decode_array(value: Any, has_channels: bool = False, nodata: Sequence[float] = ()) -> Any:
    """The array in a DataArray with its CF attributes applied, or a list with its masks. Dask arrays stay lazy.

    The numbers in `nodata` become NaN.
    """
    if not is_data_array(value):
        values = stack_masked(value)
        if not nodata:
            return values
        values = values if is_dask_array(values) else _validate_numbers("data", values)
        return _apply_encoding(values, ValueEncoding().add_nodata(nodata), has_channels)
    values = value.data if is_dask_array(value.data) else value.to_numpy()
    if values.dtype.kind not in "iufc":
        return values
    values = apply_unsigned(values, value.attrs)
    encoding = ValueEncoding.from_cf_attributes(value.attrs, values.dtype)
    if encoding.valid_range and values.dtype.kind == "f" and has_integer_limits(value.attrs):
        # xarray unpacks the values and moves the scale to `encoding`, but leaves the limits packed.
        scale, offset = value.encoding.get("scale_factor"), float(value.encoding.get("add_offset", 0))
        if scale is not None or offset:
            ends = (encoding.valid_range[0] - 0.5, encoding.valid_range[1] + 0.5)
            low, high = sorted(end * float(scale or 1) + offset for end in ends)
            encoding = dataclasses.replace(encoding, valid_range=(low, high))
    return _apply_encoding(values, encoding.add_nodata(nodata), has_channels)


def _apply_encoding(values: Any, encoding: ValueEncoding, has_channels: bool) -> Any:
    if encoding == ValueEncoding(is_integer=encoding.is_integer):
        return values
    if not is_dask_array(values):
        return encoding.decode(values, has_channels)
    meta = encoding.decode(np.empty((0,) * values.ndim, values.dtype))
    return (values.rechunk({-1: -1}) if has_channels else values).map_blocks(
        encoding.decode, has_channels, meta=meta
    )


def _validate_numbers(name: str, values: Any) -> np.ndarray:
    """`values` as a numeric array, with its mask if it has one."""
    array = as_array(name, values, "iufc")
    return values if np.ma.isMaskedArray(values) else array


def _parse_nodata(nodata: Any) -> list[float]:
    if isinstance(nodata, str):
        if nodata != "none":
            raise InputError(f"nodata must be a number, a sequence of numbers or 'none', not {nodata!r}")
        return []
    return [] if nodata is None else as_array("nodata", nodata).ravel().tolist()


class FieldInput:
    """An array argument as the models take it, with angles in radians and NaN for no data."""

    def __init__(
        self,
        data: Any,
        manifold: str,
        unit: str | None = None,
        nodata: Any = None,
        name: str = "data",
        *,
        signed: bool = True,
        edges: Any = None,
    ) -> None:
        """Unless `signed`, vectors on the sphere are checked for random signs along `edges`, or along the grid."""
        space = self._space = get_manifold(manifold)
        self._nodata = _parse_nodata(nodata)
        self._allows_codes = nodata is not None and not self._nodata
        self._checks_signs, self._edges = not signed and space.has_sphere_metric and space.value_ndim, edges
        values = data
        if not (space.has_point_groups and rotation_forms.is_scipy_rotation(data)):
            values = decode_array(data, space.value_ndim > 0, self._nodata)
            values = values if is_dask_array(values) else _validate_numbers(name, values)
        self.rotation_form = rotation_forms.RotationForm.detect(values) if space.has_point_groups else None
        if self.rotation_form is not None:
            values = rotation_forms.to_quaternions(name, values)
        self._name, self._extent = name, (0.0, 0.0)
        self._holds_angles = space.has_angles and values.dtype.kind != "c"
        self._unit_origin: UnitOrigin = "default"
        if unit is not None:
            check_choice("unit", unit, PERIODS)
            if unit != "radians" and not self._holds_angles:
                raise InputError(f"unit={unit!r} is for angles, but {name} holds vectors or complex numbers")
            self._unit_origin = "option"
        elif (
            self._holds_angles and is_data_array(data) and (unit := parse_angle_unit(data.attrs.get("units")))
        ):
            self._unit_origin = "metadata"
        self.unit = unit or "radians"
        self._original = self.values = values
        if self.unit != "radians":
            self.values = values.astype(np.float64) * (TWO_PI / PERIODS[self.unit])

    def load_values(self, mask: Any = None) -> Any:
        """The checked values in memory. Those outside `mask` are not checked."""
        check_value_count(self._name, self.values.size)
        if is_dask_array(self.values):
            self.values = self.values.compute()
            self.check_radians(self.values, mask)
        else:
            self._check_values(self._original, mask, 1.0)
        return self.values

    def check_radians(self, values: Any, mask: Any) -> None:
        """Check a copy of `self.values` that is indexed by box, such as one on disk."""
        self._check_values(values, mask, PERIODS[self.unit] / TWO_PI)

    def restore_unit(self, x: Any) -> Any:
        """A solution in the input's unit and form. Degrees run from 0 to 360, unless the input's are signed."""
        if self.rotation_form is not None:
            return self.rotation_form.restore(x)
        if self.unit == "radians":
            return x
        period = PERIODS[self.unit]
        low = (angle_checks.find_standard_range(self._extent, period) or (0.0,))[0]
        # An angle that is below `low` only by rounding must not move by a period.
        angles = x * (period / TWO_PI)
        return np.maximum(angles + period * (angles < low - 1e-9 * period), low)

    def _check_values(self, values: Any, mask: Any, scale: float) -> None:
        if 0 in values.shape:
            return
        if not isinstance(mask, DiskArray | None):
            mask = as_mask(mask)
        if mask is not None and mask.shape != self._space.get_node_shape(values.shape):
            mask = None  # A scalar keeps all nodes or none, and the model rejects any other shape.

        def iterate_parts() -> Iterator[np.ndarray]:
            for box in boxes.partition_into_slabs(values.shape):
                part = np.atleast_1d(ValueEncoding(scale=scale).decode(values[box]))
                if mask is not None:
                    is_included = np.asarray(mask[box[: len(mask.shape)]])
                    part = np.where(is_included[(..., *[None] * self._space.value_ndim)], part, np.nan)
                yield part

        if not self._holds_angles:
            if not self._allows_codes:
                angle_checks.check_components(self._name, iterate_parts, _REMEDIES, self._nodata)
            if self._checks_signs and values.dtype.kind != "c" and values.shape[-1:] > (1,):
                sign_checks.check_signs(self._name, values, self._edges, mask)
            return
        self._extent = angle_checks.compute_extent(iterate_parts())
        if (
            self._unit_origin == "metadata"
            and self.unit == "degrees"
            and 0 < max(map(abs, self._extent)) <= TWO_PI
        ):
            # numpy.deg2rad keeps a DataArray's attributes.
            raise InputError(
                f"{self._name} has units of degrees, but its values stay within 2 pi, as after numpy.deg2rad; "
                "pass unit='degrees' or unit='radians'"
            )
        angle_checks.check_angles(
            self._name,
            iterate_parts,
            self._extent,
            PERIODS[self.unit],
            self._unit_origin,
            _REMEDIES,
            self._allows_codes,
        )
