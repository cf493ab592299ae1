"""Storage and workers for the parameter selection on a staged scene. The outcome is saved for resuming."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.field import read_field
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.parameter_selection.confidence import write_confidence
from manifoldmrf.parameter_selection.grid_selection import GridSelection, select_grid_parameters
from manifoldmrf.parameter_selection.request import AutoSettings, Request
from manifoldmrf.parameter_selection.scene import Scene
from manifoldmrf.parameter_selection.source import SceneSource
from manifoldmrf.tiling.tile_store import TileStore
from manifoldmrf.tiling.workers import Workers

_AMPLITUDE_SAMPLE_SIZE = 2**22


class DiskSource(SceneSource):
    """A tiled model, read by window, with the weight replaced by `factors`."""

    max_counted_windows = 2048
    is_resumable = True

    def __init__(self, model: TiledModel, factors: list[float], store: TileStore, workers: Workers) -> None:
        self.shape, self.factors = model.shape, factors
        self._model, self._store, self._workers = dataclasses.replace(model, weight=factors), store, workers

    def read_scene(self, box: Box) -> Scene:
        part = self._model.read_part(box)
        return Scene.from_model(part.data, part.build_model())

    def read_observations(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        part = self._model.read_part(box)
        _, present = read_field("data", part.data, part.manifold, part.mask)
        confidence = present if part.confidence is None else np.where(present, part.confidence, 0.0)
        return np.where(np.isinf(part.data), 0, part.data), confidence

    def create_array(self, name: str, index: int, shape: Shape) -> DiskArray:
        return self._store.create_array(f"local-{name}-{index}", np.float32, shape)

    def run_jobs[Job](self, function: Callable[[Job], None], jobs: Sequence[Job]) -> None:
        self._workers.map("settings", function, jobs)

    def run_task[Output](self, task: Callable[..., Output], *arguments: Any) -> Output:
        return self._workers.call(task, *arguments)


def resolve_settings(
    model: TiledModel, request: Request, store: TileStore, workers: Workers, deadline: float
) -> tuple[TiledModel, dict[str, Any]]:
    """The staged `model` with its automatic settings replaced by values, and `result.chosen`."""
    auto = AutoSettings(request, is_complex=model.data.dtype.kind == "c")
    if auto.amplitude or auto.looks is not None:
        # A coherence is staged as the confidence.
        confidence = store.create_array("derived-confidence", np.float64, model.shape)
        write_confidence(model.data, model.mask, model.confidence, auto, confidence, _AMPLITUDE_SAMPLE_SIZE)
        model = dataclasses.replace(model, confidence=confidence)
    if auto.is_resolved:
        return model, auto.build_report()
    if not get_manifold(model.manifold).has_sphere_metric:
        from manifoldmrf.tiling.orientation_settings import resolve_orientation_settings

        return resolve_orientation_settings(model, request, auto, store, workers, deadline)
    factors, trial_model = (
        request.compute_axis_factors(model.shape),
        dataclasses.replace(model, **request.trial_terms),
    )

    def select_arrays() -> dict[str, Any]:
        selection = select_grid_parameters(DiskSource(trial_model, factors, store, workers), auto, deadline)
        counts = {name: len(parts) for name, parts in selection.arrays.items()}
        summary = json.dumps([selection.report, selection.terms, counts]).encode()
        return {"summary": np.frombuffer(summary, np.uint8)} | {
            f"{name}-{index}": part if np.shape(part) else np.array(part, float)
            for name, parts in selection.arrays.items()
            for index, part in enumerate(parts)
        }

    def take_array(name: str) -> Any:
        store.remove_array(f"local-{name}")
        return stored[name] if stored[name].shape else float(stored[name][...])

    stored, _ = store.load_or_compute("settings", select_arrays)
    report, terms, counts = json.loads(stored["summary"][...].tobytes())
    arrays = {
        name: [take_array(f"{name}-{index}") for index in range(count)] for name, count in counts.items()
    }
    return dataclasses.replace(model, **GridSelection(report, terms, arrays).settings), report
