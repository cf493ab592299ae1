"""`denoise` in tiles: stage the inputs, select the settings, run the passes and build the Result."""

import dataclasses
import json
import math
import shutil
import time
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.disk_array import DiskArray
from manifoldmrf._utils.errors import InputError, SolverError
from manifoldmrf._utils.files import PathLike
from manifoldmrf._utils.validation import validate_integer, validate_non_negative
from manifoldmrf.certificates.field import tiled
from manifoldmrf.models.base import compute_fingerprint
from manifoldmrf.models.inputs import is_dask_array
from manifoldmrf.models.result import Result, Status
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.parameter_selection.request import AutoSettings, Request
from manifoldmrf.tiling import METHODS, staging
from manifoldmrf.tiling.disk_source import resolve_settings
from manifoldmrf.tiling.passes import Passes
from manifoldmrf.tiling.plan import TilePlan
from manifoldmrf.tiling.state import SceneState
from manifoldmrf.tiling.tile_store import TileStore, lock_store
from manifoldmrf.tiling.workers import Workers, connect_workers

MIN_TILE_SIDE = 8
_STORE_VERSION = 2
"""Increment it when the plan or the format of the pieces changes, so that older stores are not resumed."""


@dataclasses.dataclass(frozen=True)
class TiledField:
    """An output array that is computed box by box from the pieces on disk."""

    shape: Shape
    sides: Shape
    read: Callable[[Box], np.ndarray]

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.read(box[: len(self.sides)])

    def to_dask(self) -> Any:
        """A Dask array with one chunk per box."""
        import dask.array

        chunks = dask.array.core.normalize_chunks(self.sides + self.shape[len(self.sides) :], self.shape)
        meta = np.empty((0,) * len(self.shape))
        return dask.array.map_blocks(
            self._read_block, chunks=chunks, meta=meta, name=f"tiles-{uuid.uuid4().hex}"
        )

    def _read_block(self, block_info: dict[Any, Any]) -> np.ndarray:
        return self[tuple(slice(*ends) for ends in block_info[None]["array-location"])]

    def to_numpy(self) -> np.ndarray:
        """The whole array in memory."""
        values = np.empty(self.shape)
        for box in boxes.partition_grid(self.shape[: len(self.sides)], self.sides):
            values[box] = self[box]
        return values


def denoise_in_tiles(
    data: Any,
    request: Request,
    time_limit: float,
    *,
    method: str = "auto",
    tol: float = 1e-4,
    progress: bool = False,
    tile: int | None = None,
    workdir: PathLike | None = None,
    scheduler: Any = None,
    workers: int | None = None,
    **unknown_options: Any,
) -> Result:
    """`x` and `gap_map` are Dask arrays for Dask `data`, `TiledField`s for a `Stream`, and otherwise in memory."""
    if method not in METHODS or unknown_options:
        description = f"option {next(iter(unknown_options))!r}" if method in METHODS else f"method {method!r}"
        raise InputError(f"tiles have no {description}; they take the methods {' and '.join(METHODS)}")
    tol, tile = (
        validate_non_negative("tol", tol),
        None if tile is None else validate_integer("tile", tile, MIN_TILE_SIDE),
    )
    AutoSettings(request, is_complex=True)  # Rejects invalid settings before the inputs are copied.
    with lock_store(workdir) as root, connect_workers(scheduler, workers, progress) as worker_pool:
        staged_model = staging.stage_inputs(
            data, request, incoming := root.create_substore("incoming"), worker_pool
        )
        started = time.perf_counter()
        request_key = [str(value) if np.isscalar(value) else value is None for value in request]
        key = json.dumps(
            [_STORE_VERSION, staged_model.fingerprint, request_key, method, tol, tile, time_limit]
        )
        store = root.create_substore(compute_fingerprint(key)[:16])
        staged_model = _move_arrays(staged_model, store)
        shutil.rmtree(incoming.path)
        stiffness = _measure_stiffness(staged_model, worker_pool)
        model, chosen = resolve_settings(staged_model, request, store, worker_pool, started + time_limit / 4)
        plan = TilePlan.from_model(model, tile, stiffness * np.max(chosen.get("weight", 1)))
        passes = Passes(model, plan, method, tol, worker_pool, store, started, started + time_limit)
        passes.solve()
    if isinstance(data, staging.Stream):
        return _build_result(passes, chosen, lambda field: field)
    return _build_result(passes, chosen, TiledField.to_dask if is_dask_array(data) else TiledField.to_numpy)


def _measure_stiffness(model: TiledModel, worker_pool: Workers) -> float:
    """The mean weight over the mean confidence. It also validates every value before any tile is solved."""

    def compute_sums(box: Box) -> list[Any]:
        window_model = model.read_part(model.get_halo_window(box)[0]).build_model()
        return [
            window_model.weights.sum(),
            len(window_model.weights),
            window_model.confidence.sum(),
            np.count_nonzero(window_model.confidence),
        ]

    weight, edge_count, confidence, node_count = np.sum(
        worker_pool.map("input", compute_sums, boxes.partition_grid(model.shape, model.cover_shape)), axis=0
    )
    return float(weight / edge_count * node_count / confidence) if edge_count and node_count else 0.0


def _move_arrays(model: TiledModel, store: TileStore) -> TiledModel:
    """Move the files of `model` into `store`."""

    def move_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(move_value, value))
        return store.move_in(value) if isinstance(value, DiskArray) else value

    return TiledModel(
        move_value(model.data), **{name: move_value(value) for name, value in model.settings.items()}
    )


def _build_result(passes: Passes, chosen: dict[str, Any], convert: Callable[[TiledField], Any]) -> Result:
    model, state, (_, energy, bound) = (
        passes.model,
        SceneState(passes.model, passes.pieces),
        passes.history[-1],
    )
    if passes.gap < 0 or not math.isfinite(energy):
        raise SolverError(f"the bound {bound!r} exceeds the energy {energy!r}; please report this bug")
    status = Status.TIME_LIMIT if passes.is_aborted else Status.GAP_REMAINS
    slack = TiledField(model.shape, model.cover_shape, state.compute_slack)
    counts = {"tiles": len(passes.plan.get_tiles()), "resumed": passes.resumed_count}
    return Result(
        x=convert(TiledField(model.data.shape, model.cover_shape, state.read_point)),
        energy=energy,
        lower_bound=bound,
        gap=passes.gap,
        status=Status.CERTIFIED if passes.gap <= passes.tol else status,
        method="tiles" if passes.method == "auto" else f"tiles of {passes.method}",
        certificate=tiled.build_certificate(model, state.mosaic),
        seconds=time.perf_counter() - passes.started,
        history=tuple(passes.history),
        details={**chosen, **counts, "chosen": chosen, "model": model},
        _compute_gap_map=lambda: convert(slack),
    )
