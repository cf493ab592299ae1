"""Settings that vary over a grid. They are estimated block by block, so that all tiles agree on them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.resources import release_free_memory
from manifoldmrf.models import graph
from manifoldmrf.parameter_selection.source import SceneSource

ALIGNMENT = 24
HALO_WIDTH = 72
"""A window starts at a multiple of ALIGNMENT, and extends this far beyond the block that takes its values."""
_VOLUME_HALO_WIDTH = 24
"""The estimators' kernels are narrower in a volume, where a margin of HALO_WIDTH would multiply a block's size by 15."""
MAX_BLOCK_NODES = 2**19

type LocalEstimator = Callable[[np.ndarray, np.ndarray], Mapping[str, Sequence[np.ndarray]]]
"""A picklable function of a window's data and confidence. It returns arrays with one entry per node, by name:

"offsets" (radians) and "weight" (factors on the weight) have one array per axis, for the edge from each node to
the next; the last slice is unused. "confidence" has one array, and "pilot" one per component. "phase" has one,
whose differences become the offsets once all blocks have theirs, so that the seams add no curl.
"""


def estimate_local_settings(
    source: SceneSource, problems: Sequence[tuple[Box, LocalEstimator | None]]
) -> dict[str, list[Any]]:
    """Apply each problem's estimator. Where only other problems estimate a setting, it is neutral."""
    edge_shapes = graph.get_edge_shapes(source.shape)
    shapes = {"offsets": edge_shapes, "weight": edge_shapes}
    axis_count = sum(size > 1 for size in boxes.get_shape(problems[0][0]))
    halo_width = HALO_WIDTH if axis_count < 3 else _VOLUME_HALO_WIDTH
    margins = [halo_width if factor else 0 for factor in source.factors]
    blocks = [(block, estimate) for box, estimate in problems for block in _partition_problem(source, box)]
    arrays: dict[str, list[Any]] = {}
    written: list[tuple[Box, set[str]]] = []

    def write_block(block: Box, window: Box, settings: Mapping[str, Sequence[np.ndarray]]) -> None:
        for name, parts in settings.items():
            with source.lock:
                if name not in arrays:
                    create = functools.partial(source.create_array, name)
                    part_shapes = shapes.get(name, [source.shape] * len(parts))
                    arrays[name] = [create(index, shape) for index, shape in enumerate(part_shapes)]
            for array, values in zip(arrays[name], parts, strict=True):
                inside = boxes.intersect_boxes(block, boxes.get_full_box(array.shape))
                array[inside] = values[boxes.to_relative(inside, window)]

    def estimate_block(job: tuple[Box, LocalEstimator | None]) -> None:
        block, estimate = job
        window = boxes.expand_box(block, margins, source.shape)
        settings = source.run_task(estimate, *source.read_observations(window)) if estimate else {}
        write_block(block, window, settings)
        written.append((block, set(settings)))

    source.run_jobs(estimate_block, blocks)
    if math.prod(source.shape) > MAX_BLOCK_NODES:
        release_free_memory()
    phase = arrays.pop("phase", None)
    for block, names in written:
        if phase and "phase" in names:
            window = boxes.expand_box(block, np.sign(margins).tolist(), source.shape)
            values = phase[0][window]
            steps = [np.roll(values, -1, axis) - values for axis in range(values.ndim)]
            write_block(block, window, {"offsets": steps})
        if "weight" in arrays.keys() - names:
            write_block(block, block, {"weight": [np.ones(boxes.get_shape(block))] * len(block)})
        if "confidence" in arrays.keys() - names:
            write_block(block, block, {"confidence": [source.read_observations(block)[1]]})
    return arrays


def _partition_problem(source: SceneSource, problem: Box) -> list[Box]:
    shape = boxes.get_shape(problem)
    sides = boxes.compute_tile_shape(shape, MAX_BLOCK_NODES)
    sides = tuple(math.ceil(side / ALIGNMENT) * ALIGNMENT for side in sides)
    return [
        tuple(a if factor else b for a, b, factor in zip(block, problem, source.factors, strict=True))
        for block in boxes.partition_grid(shape, sides)
    ]
