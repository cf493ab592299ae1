"""The settings of axes and rotations that are derived from a staged scene, window by window."""

import dataclasses
import json
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf.models import graph
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.models.tv import tv_model
from manifoldmrf.parameter_selection.orientation import sampling, selection
from manifoldmrf.parameter_selection.orientation.search import compute_edge_confidence
from manifoldmrf.parameter_selection.request import AutoSettings, Request
from manifoldmrf.tiling.tile_store import TileStore
from manifoldmrf.tiling.workers import Workers

_MARGIN = 24
"""A node is filled from data up to this many nodes beyond its box."""
_MAX_COUNTED_WINDOWS = 256


def complete_phases(model: TiledModel) -> None:
    """Overwrite the unknown phases of the filled nodes, so that all windows agree on them."""
    for box in boxes.partition_grid(model.shape, model.cover_shape):
        window = _expand_box(model, box)
        part = model.read_part(window)
        model.phases[box] = tv_model(part.data, **part.settings).settings["phases"][
            boxes.to_relative(box, window)
        ]


def resolve_orientation_settings(
    model: TiledModel,
    request: Request,
    auto: AutoSettings,
    store: TileStore,
    workers: Workers,
    deadline: float,
) -> tuple[TiledModel, dict[str, Any]]:
    """The staged `model` with its automatic settings replaced by values, and `result.chosen`."""

    def select_arrays() -> dict[str, Any]:
        windows = _select_windows(model, sampling.SAMPLE_NODES, sampling.REGION_COUNT)
        sample = sampling.join_models([model.read_part(window).build_model() for window in windows])
        choice = selection.choose_on_sample(sample, request, auto, deadline)
        if choice.interrupted:
            raise KeyboardInterrupt
        report = choice.report
        arrays: dict[str, DiskArray] = {}
        if auto.replacements:
            arrays, report["replaced"] = _write_replacements(model, choice.threshold, store, workers)
        if choice.mean_confidence is not None:
            confidence, weight = arrays.get("confidence", model.confidence), choice.settings["weight"]
            arrays |= _write_weights(model, confidence, weight, choice.mean_confidence, store)
        return {"summary": np.frombuffer(json.dumps([report, choice.settings]).encode(), np.uint8), **arrays}

    stored, _ = store.load_or_compute("settings", select_arrays)
    for name in {"replacements", "confidence", *stored}:
        store.remove_array(f"local-{name}")
    report, settings = json.loads(stored.pop("summary")[...].tobytes())
    if auto.weight:
        settings["weight"] = [
            stored.pop(f"weight-{axis}", settings["weight"] * factor)
            for axis, factor in enumerate(model.weight)
        ]
    return dataclasses.replace(model, **settings | stored), report


def _write_replacements(
    model: TiledModel, threshold: float, store: TileStore, workers: Workers
) -> tuple[dict[str, DiskArray], int]:
    """The replacements and their confidence, or no arrays if there are none, and the count of misindexed points."""
    shapes = {"replacements": model.data.shape, "confidence": model.shape}
    arrays = {name: store.create_array(f"local-{name}", np.float64, shape) for name, shape in shapes.items()}

    def write_box(box: Box) -> tuple[int, bool]:
        window = _expand_box(model, box)
        index, part = boxes.to_relative(box, window), model.read_part(window).build_model()
        values, is_misindexed = selection.compute_replacement_settings(part, threshold)
        for name, array in arrays.items():
            array[box] = values[name][index]
        return int(is_misindexed[index].sum()), not np.isnan(values["replacements"][index]).all()

    cover = boxes.partition_grid(model.shape, model.cover_shape)
    counts, has_any = zip(*workers.map("settings", write_box, cover), strict=True)
    return arrays if any(has_any) else {}, sum(counts)


def _write_weights(
    model: TiledModel, confidence: DiskArray, weight: float, mean: float, store: TileStore
) -> dict[str, DiskArray]:
    """For each axis with edges, `weight` times the axis's factor and the edges' confidence."""
    arrays = {}
    for axis, shape in enumerate(graph.get_edge_shapes(model.shape)):
        if model.axis_has_edges[axis]:
            array = arrays[f"weight-{axis}"] = store.create_array(f"local-weight-{axis}", np.float64, shape)
            for slab in boxes.partition_into_slabs(shape):
                nodes = tuple(
                    slice(part.start, part.stop + (index == axis)) for index, part in enumerate(slab)
                )
                ends = selection.get_edge_ends(confidence[nodes], axis)
                array[slab] = weight * model.weight[axis] * compute_edge_confidence(*ends, mean)
    return arrays


def _expand_box(model: TiledModel, box: Box) -> Box:
    return boxes.expand_box(box, [_MARGIN * has_edges for has_edges in model.axis_has_edges], model.shape)


def _select_windows(model: TiledModel, node_count: int, window_count: int) -> list[Box]:
    """Windows of about `node_count` nodes in all, spread evenly over the data."""
    if np.prod(model.shape) <= 1.5 * node_count:
        return [boxes.get_full_box(model.shape)]
    candidates = boxes.partition_grid(
        model.shape, boxes.compute_tile_shape(model.shape, node_count // window_count)
    )
    subset = np.unique((np.arange(_MAX_COUNTED_WINDOWS) * 0.618034 % 1 * len(candidates)).astype(int))
    for windows in ([candidates[index] for index in subset], candidates):
        counts = np.array([model.read_part(window).build_model().present.sum() for window in windows])
        if counts.any():
            break
    indices = np.searchsorted(
        np.cumsum(counts), (np.arange(window_count) + 0.5) / window_count * counts.sum()
    )
    return [windows[index] for index in np.unique(indices)]
