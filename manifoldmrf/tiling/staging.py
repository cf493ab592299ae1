"""Copy the inputs into the tile store, reading each once and in its storage order, so that windows are cheap."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.optional_imports import import_optional
from manifoldmrf._utils.validation import as_array, as_mask
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import graph
from manifoldmrf.models.crystal import check_crystal_settings
from manifoldmrf.models.field import check_has_data, read_field
from manifoldmrf.models.inputs import is_dask_array
from manifoldmrf.models.pilot_layout import split_components, takes_pilot
from manifoldmrf.models.rotation_forms import to_quaternions
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.parameter_selection.request import Request
from manifoldmrf.tiling.tile_store import TileStore
from manifoldmrf.tiling.workers import Workers, translate_cluster_errors

MAX_NODES = 10**11


class Stream(NamedTuple):
    """An array that is read sequentially, as boxes and their values."""

    shape: Shape
    dtype: np.dtype
    parts: Callable[[], Iterable[tuple[Box, np.ndarray]]]

    @property
    def ndim(self) -> int:
        return len(self.shape)


def stage_inputs(data: Any, request: Request, store: TileStore, workers: Workers) -> TiledModel:
    """The model of the explicit settings, on disk. Automatic settings are None, and an automatic weight is 1."""
    manifold = get_manifold(request.manifold)
    if request.edges is not None:
        raise InputError("only grids are solved in tiles; for a graph, give the data as a NumPy array")
    data = _validate_array("data", data, manifold.value_kinds)
    shape = manifold.get_node_shape(data.shape)
    manifold.get_component_count(data.shape)
    if not shape or not 0 < math.prod(shape) <= MAX_NODES:
        raise InputError(
            f"tiles need a grid of 1 to {MAX_NODES:,} {'vectors' if manifold.value_ndim else 'angles'}, "
            f"and data has shape {data.shape}"
        )

    def stage_setting(
        name: str, value: Any, expected_shape: Shape, convert: Callable[[Any], np.ndarray]
    ) -> Any:
        value = _validate_array(name.partition("-")[0], value, "biuf")
        if not value.shape:
            return float(convert(np.asarray(value)))
        if value.shape != expected_shape:
            raise InputError(
                f"{name.replace('-', ' along axis ')} has shape {value.shape}, not {expected_shape}"
            )
        return _copy_to_disk(name, value, convert, store, workers)

    def stage_edge_setting(name: str, value: Any, factors: list[float]) -> list[Any]:
        shapes = graph.get_edge_shapes(shape)
        parts = graph.split_by_axis(name, value, shapes)
        return [
            factor and stage_setting(f"{name}-{axis}", parts[axis], shapes[axis], _make_scaler(factor))
            for axis, factor in enumerate(factors)
        ]

    factors = request.compute_axis_factors(shape)
    weight, offsets, confidence = map(request.get_explicit_value, ("weight", "offsets", "confidence"))
    weight = factors if isinstance(request.weight, str) else stage_edge_setting("weight", weight, factors)
    if offsets is not None and takes_pilot(request.manifold):
        parts = enumerate(split_components(offsets, data.shape[-1]))
        offsets = [stage_setting(f"offsets-{index}", part, shape, np.asarray) for index, part in parts]
    elif offsets is not None:
        offsets = stage_edge_setting("offsets", offsets, [1.0] * len(shape))
    if request.coherence is not None:
        confidence = stage_setting("coherence", request.coherence, shape, _fill_with_zero)
    elif confidence is not None:
        confidence = stage_setting("confidence", confidence, shape, _fill_with_zero)
    mask = None if request.mask is None else stage_setting("mask", request.mask, shape, as_mask)
    replacements, phases = request.get_explicit_value("replacements"), request.phases
    check_crystal_settings(manifold, symmetry=request.symmetry, phases=phases, replacements=replacements)
    if phases is not None:
        phases = stage_setting(
            "phases", phases, shape, lambda part: np.ma.filled(part.astype(np.float32), -1)
        )
    if replacements is not None:
        replacements = (
            to_quaternions("replacements", replacements) if manifold.has_point_groups else replacements
        )
        replacements = stage_setting("replacements", replacements, data.shape, _fill_with_nan)
    if any(isinstance(value, float) for value in (phases, replacements)):
        raise InputError(
            f"phases and replacements must be arrays over the grid of shape {shape}, not numbers"
        )
    values = stage_data(data, store, workers)
    if request.check_staged_data is not None:
        request.check_staged_data(values, mask)
    model = TiledModel(
        values,
        request.manifold,
        weight,
        confidence=confidence,
        mask=mask,
        fill=bool(request.fill),
        offsets=offsets,
        symmetry=request.symmetry,
        phases=phases,
        replacements=replacements,
        **request.term_settings,
    )
    check_has_data("data", any(_has_data(model, slab) for slab in boxes.partition_into_slabs(shape)))
    if phases is not None and request.fill:
        from manifoldmrf.tiling.orientation_settings import complete_phases

        complete_phases(model)
    return model


def _has_data(model: TiledModel, box: Box) -> bool:
    """An infinite value counts as data here. It is rejected later, with its index in the scene."""
    part = model.read_part(box)
    values = np.where(np.isinf(part.data), 1, part.data)
    inside = None if part.mask is None else np.broadcast_to(as_mask(part.mask), part.shape)
    return bool(read_field("data", values, model.manifold, inside)[1].any())


def stage_data(data: Any, store: TileStore, workers: Workers) -> DiskArray:
    """Copy `data` into `store` as floating-point or complex values, with NaN for masked ones."""
    return _copy_to_disk("data", data, _fill_with_nan, store, workers)


def _validate_array(name: str, value: Any, kinds: str) -> Any:
    if isinstance(value, Stream) or is_dask_array(value):
        if any(map(math.isnan, value.shape)):
            raise InputError(f"the shape of {name} is not known; call its compute_chunk_sizes() first")
        as_array(name, np.zeros(1, value.dtype), kinds)
        return value
    array = as_array(name, value, kinds)
    return value if np.ma.isMaskedArray(value) else array


def _fill_with_nan(values: np.ndarray) -> np.ndarray:
    return np.ma.filled(values if values.dtype.kind in "fc" else values.astype(np.float64), np.nan)


def _fill_with_zero(values: np.ndarray) -> np.ndarray:
    filled = np.ma.filled(values, 0)
    return np.where(np.isnan(filled), filled.dtype.type(0), filled)


def _make_scaler(factor: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda values: np.asarray(values) if factor == 1 else factor * np.asarray(values, np.float64)


class _ConvertingWriter:
    def __init__(self, array: DiskArray, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self.array, self._convert = array, convert

    def __dask_tokenize__(self) -> str:
        return str(self.array.path)

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        self.array[box] = self._convert(values)


def _copy_to_disk(
    name: str, value: Any, convert: Callable[[np.ndarray], np.ndarray], store: TileStore, workers: Workers
) -> DiskArray:
    dtype = convert(np.zeros(1, value.dtype)).dtype.newbyteorder("=")
    target = _ConvertingWriter(store.create_array(name, dtype, value.shape), convert)
    if is_dask_array(value):
        _store_dask_array(target, value, workers)
        return target.array
    slabs = ((box, value[box]) for box in boxes.partition_into_slabs(value.shape) if 0 not in value.shape)
    for box, values in value.parts() if isinstance(value, Stream) else slabs:
        target[box] = values
    return target.array


def _store_dask_array(target: _ConvertingWriter, array: Any, workers: Workers) -> None:
    """Write `array` to `target`. Each chunk is computed once, however many windows overlap it."""
    from dask.array.core import slices_from_chunks

    if workers.client is None:
        array.store(target, lock=False, scheduler="threads", num_workers=workers.count)
        return
    with translate_cluster_errors():
        futures = workers.client.compute(list(array.to_delayed().ravel()))
        chunk_boxes = dict(
            zip((future.key for future in futures), slices_from_chunks(array.chunks), strict=True)
        )
        finished = import_optional("distributed", "dask").as_completed(futures, loop=workers.client.loop)
        del futures  # The cluster releases a chunk when its future is dropped.
        for future in finished:
            target[chunk_boxes[future.key]] = future.result()
