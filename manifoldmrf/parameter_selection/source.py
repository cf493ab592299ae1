"""The interface through which the selection reads a grid, and its implementation for an array in memory."""

import abc
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.scene import Scene


class SceneSource(abc.ABC):
    """Storage and workers for a TV problem on a grid. By default, memory and threads."""

    max_counted_windows: ClassVar[int | None] = None
    """How many windows to read at first when looking for data. None reads all."""
    is_resumable: ClassVar[bool] = False
    """Whether Ctrl-C propagates. Otherwise the selection returns its best estimate so far."""

    lock: ClassVar[threading.Lock] = threading.Lock()
    """For the state that jobs share."""

    shape: Shape
    factors: Sequence[float]
    """The factor on the weight along each axis; 0 along an axis without edges."""
    unit_model: TVModel | None = None
    """The model of the whole grid for a weight of 1, if it has been built."""

    @abc.abstractmethod
    def read_scene(self, box: Box) -> Scene:
        """The problem restricted to `box`, for a weight of 1."""

    @abc.abstractmethod
    def read_observations(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The data in `box`, none of them infinite, and the confidence, which is 0 at nodes without data."""

    def create_array(self, name: str, index: int, shape: Shape) -> Any:
        """A writable float32 array of zeros for the part `index` of the local setting `name`."""
        return np.zeros(shape, np.float32)

    def run_jobs[Job](self, function: Callable[[Job], None], jobs: Sequence[Job]) -> None:
        """Call `function` on each job in this process, in any order."""
        map_in_threads(function, jobs)

    def run_task[Output](self, task: Callable[..., Output], *arguments: Any) -> Output:
        """From within a job, evaluate a pure function of arrays, possibly on another machine."""
        return task(*arguments)


class ArraySource(SceneSource):
    """An array in memory. Reads return views."""

    def __init__(self, data: Any, unit_model: TVModel) -> None:
        self._scene, self.unit_model = Scene.from_model(data, unit_model), unit_model
        self.shape, self.factors = unit_model.layout.shape, self._scene.factors

    def read_scene(self, box: Box) -> Scene:
        return self._scene.get_part(box)

    def read_observations(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        return self._scene.data[box], self._scene.confidence[box]
