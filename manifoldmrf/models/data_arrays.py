"""Alignment of DataArray arguments, and results with the input's coordinates. xarray is never imported here."""

import sys
from typing import Any

from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.encoding import parse_angle_unit
from manifoldmrf.models.inputs import decode_array, is_data_array
from manifoldmrf.models.rotation_forms import has_matrix_shape

_LIMIT_ATTRIBUTES = ("valid_range", "valid_min", "valid_max", "actual_range")
_PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def align_node_values(name: str, value: Any, data: Any, manifold: str) -> Any:
    """A confidence or a mask, matched to labelled data by the names of its dimensions."""
    if not (is_data_array(value) and is_data_array(data)):
        return decode_array(value)
    space = get_manifold(manifold)
    value_ndim = 2 if space.has_point_groups and has_matrix_shape(data) else space.value_ndim
    nodes = data.isel(dict.fromkeys(data.dims[::-1][:value_ndim], 0), drop=True)
    value = value.copy(deep=False, data=decode_array(value))
    try:
        matched = sys.modules["xarray"].align(value, nodes, join="exact", copy=False)[0]
        return matched.broadcast_like(nodes).transpose(*nodes.dims).fillna(0).data
    except ValueError as error:
        raise InputError(
            f"{name} does not have the dimensions and coordinates of the data: {error}"
        ) from error


def copy_metadata(data: Any, x: Any, unit: str = "radians") -> Any:
    """A point in `unit` with the name, dimensions, coordinates and attributes of labelled data.

    The attributes that describe the input's packing and valid range are dropped, as they do not hold for `x`.
    """
    if not is_data_array(data):
        return x
    point = data.copy(deep=False, data=x)
    point.encoding = {name: value for name, value in data.encoding.items() if name == "grid_mapping"}
    is_packed = (data.attrs.get("scale_factor", 1), data.attrs.get("add_offset", 0)) != (1, 0)
    dropped = _LIMIT_ATTRIBUTES + (_PACKING_ATTRIBUTES if is_packed or data.dtype.kind in "iu" else ())
    point.attrs = {name: value for name, value in data.attrs.items() if name not in dropped}
    if (parse_angle_unit(data.attrs.get("units")) or "radians") != unit:
        point.attrs["units"] = unit.removesuffix("s")
    return point
