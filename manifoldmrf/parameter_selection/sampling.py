"""The sample of a problem on which the trial solves run."""

import itertools
import math

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf.parameter_selection.scene import Scene, concatenate_windows
from manifoldmrf.parameter_selection.source import SceneSource

MAX_UNSAMPLED_NODES = 30_000
_MIN_SAMPLE_NODES, _MAX_SAMPLE_NODES = 24_000, 250_000
_SAMPLE_FRACTION = 1 / 8
_WINDOW_SIDES = {1: 4096, 2: 64}
"""By the number of long axes."""
_DEFAULT_WINDOW_SIDE = 24


def sample_problem(source: SceneSource, problem: Box) -> Scene:
    """The windows of `read_windows` as one scene."""
    long_axis_count = sum(size > _DEFAULT_WINDOW_SIDE for size in boxes.get_shape(problem))
    max_side = _WINDOW_SIDES.get(long_axis_count, _DEFAULT_WINDOW_SIDE)
    return concatenate_windows(read_windows(source, problem, max_side, _SAMPLE_FRACTION))


def read_windows(source: SceneSource, problem: Box, max_side: int, fraction: float) -> list[Scene]:
    """The box `problem` if it is small, or else windows spread evenly over its data, without edgeless axes."""
    windows = [problem]
    if math.prod(boxes.get_shape(problem)) > MAX_UNSAMPLED_NODES:
        windows = _select_windows(source, problem, max_side, fraction)
    index = tuple(slice(None) if factor else 0 for factor in source.factors)
    return [source.read_scene(window).get_part(index) for window in windows]


def _select_windows(source: SceneSource, problem: Box, max_side: int, fraction: float) -> list[Box]:
    """Systematic sampling with probability proportional to a window's node count with data."""
    candidates = _cover_with_windows(problem, max_side)
    node_count = np.clip(math.prod(boxes.get_shape(problem)) * fraction, _MIN_SAMPLE_NODES, _MAX_SAMPLE_NODES)
    window_count = min(math.ceil(node_count / math.prod(boxes.get_shape(candidates[0]))), len(candidates))
    populations = [candidates]
    if source.max_counted_windows is not None:
        # A subset saves reads, and suffices if enough of its windows have data.
        indices = (_generate_strata(source.max_counted_windows) * len(candidates)).astype(int)
        populations.insert(0, [candidates[index] for index in np.unique(indices)])
    for windows in populations:
        counts = np.array([np.count_nonzero(source.read_observations(window)[1]) for window in windows])
        if np.count_nonzero(counts) >= window_count:
            break
    indices = np.searchsorted(np.cumsum(counts), _generate_strata(window_count) * counts.sum())
    return [windows[index] for index in np.unique(indices)]


def _cover_with_windows(box: Box, max_side: int) -> list[Box]:
    """Evenly spaced windows of one shape that approximately cover `box`, in row-major order."""

    def split_axis(part: slice, size: int) -> list[slice]:
        side = min(size, max_side)
        starts = part.start + np.linspace(0, size - side, round(size / side)).astype(int)
        return [slice(start, start + side) for start in starts.tolist()]

    return list(itertools.product(*map(split_axis, box, boxes.get_shape(box))))


def _generate_strata(count: int) -> np.ndarray:
    """One number in each of `count` equal parts of (0, 1), with golden-ratio jitter against aliasing."""
    return (np.arange(count) + (np.arange(1, count + 1) * 0.618034) % 1) / count
