"""The passes over a scene: tiles, seams, a check, then flat regions and shifted tiles while the gap shrinks."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf.certificates.field import tiled
from manifoldmrf.certificates.field.tile_arrays import Arrays, TileArrays
from manifoldmrf.models.gap import compute_gap, compute_relative_gap
from manifoldmrf.models.result import Snapshot
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.tiling import tasks
from manifoldmrf.tiling.plan import TilePlan
from manifoldmrf.tiling.state import SceneState
from manifoldmrf.tiling.tile_store import TileStore
from manifoldmrf.tiling.workers import Workers

_TILE_TOL_FRACTION = 0.75
"""The fraction of `tol` that the tiles may use. The rest is for the seams."""
_MAX_ROUNDS = 24
_CHECK_SECONDS_PER_NODE = 2e-6
"""An estimate, used until the first check has been timed."""


@dataclass
class Passes:
    """The schedule and the state of a tiled solve."""

    model: TiledModel
    plan: TilePlan
    method: str
    tol: float
    workers: Workers
    store: TileStore
    started: float
    deadline: float
    """Both are values of `time.perf_counter()`."""
    pieces: list[TileArrays] = field(default_factory=list)
    history: list[Snapshot] = field(default_factory=list)
    gap: float = math.inf
    resumed_count: int = 0
    """The number of tiles and seams that were loaded from an earlier run."""
    is_aborted: bool = False

    def solve(self) -> None:
        """Run the passes until the gap meets `tol`, stops decreasing, or the deadline is reached."""
        self._check_seconds = _CHECK_SECONDS_PER_NODE * math.prod(self.model.shape) / self.workers.count
        self._solve_tiles()
        energy, bound = np.sum([piece.arrays["estimates"][...] for piece in self.pieces], axis=0)
        # If the relaxation is not tight, the tiles have a gap that seam refinement cannot close.
        tile_gap = compute_relative_gap(energy, bound)
        target_gap = max(_TILE_TOL_FRACTION * self.tol, tile_gap)
        strips = [self.plan.get_strips(axis) for axis in range(len(self.model.shape))]
        strip_nodes = sum(math.prod(boxes.get_shape(box)) for axis_strips in strips for box in axis_strips)
        strip_fraction = strip_nodes / math.prod(self.model.shape)
        for axis, axis_strips in enumerate(strips):
            if axis_strips:
                strip_tol = target_gap * min(1 + 0.2 / strip_fraction, 2)
                self._refine_boxes(f"seam-{axis}", axis_strips, strip_tol, 1 / (len(strips) - axis))
        self._update_gap()
        final_gap, stalled_rounds = self.tol if tile_gap <= self.tol else 1.2 * tile_gap, 0
        for round_index in range(_MAX_ROUNDS if strip_fraction else 0):
            previous_gap, shifted = self.gap, self.plan.get_shifted_tiles((0.5 + 0.382 * round_index) % 1)
            for step in (
                partial(self._flatten_regions, f"level-{round_index}"),
                partial(self._refine_boxes, f"round-{round_index}", shifted, target_gap, 1),
            ):
                if self.gap <= final_gap or self._check_deadline():
                    return
                piece_count = len(self.pieces)
                step()
                if len(self.pieces) > piece_count and not self._update_gap():
                    del self.pieces[piece_count:]
            stalled_rounds = stalled_rounds + 1 if self.gap > 0.9 * previous_gap else 0
            if stalled_rounds == (2 if self.gap < 2 * self.tol else 1):
                return

    def _check_deadline(self) -> bool:
        """Whether only the time for a last check remains. If so, sets `is_aborted`."""
        self.is_aborted |= time.perf_counter() + self._check_seconds > self.deadline
        return self.is_aborted

    def _solve_tiles(self) -> None:
        def solve(window: Box, owned: Box, options: tasks.SolveOptions) -> Arrays:
            return self.workers.call(tasks.solve_tile, self.model.read_part(window), owned, options)

        self._run_pass(
            "tile", solve, self.plan.get_tiles(), self.plan.overlaps, _TILE_TOL_FRACTION * self.tol, 0.8
        )

    def _refine_boxes(self, name: str, inner_boxes: list[Box], tol: float, time_fraction: float) -> None:
        if self.model.has_branches:
            from manifoldmrf.tiling.branch_seams import refine_box
        else:
            from manifoldmrf.tiling.seam_refinement import refine_box

        state = SceneState(self.model, self.pieces)

        def solve(window: Box, owned: Box, options: tasks.SolveOptions) -> Arrays:
            if not options.seconds:
                return {}
            return self.workers.call(refine_box, *state.read_window(window), owned, options)

        margins = tuple(self.model.halo_width * has_edges for has_edges in self.model.axis_has_edges)
        self._run_pass(name, solve, inner_boxes, margins, tol, time_fraction)

    def _run_pass(
        self,
        name: str,
        solve: Callable[[Box, Box, tasks.SolveOptions], Arrays],
        inner_boxes: list[Box],
        margins: Shape,
        tol: float,
        time_fraction: float,
    ) -> None:
        """Append a piece for each of `inner_boxes`. The remaining time is divided evenly among unsolved boxes."""
        windows, workers, now = self.plan.get_windows(inner_boxes, margins), self.workers, time.perf_counter()
        end = now + time_fraction * (self.deadline - self._check_seconds - now)
        stop_event = None if workers.client else workers.stop_event

        def get_piece(index: int) -> tuple[dict[str, Any], bool]:
            def compute() -> Arrays:
                start_time = time.perf_counter()
                seconds = max(end - start_time, 0) / math.ceil((len(inner_boxes) - index) / workers.count)
                options = tasks.SolveOptions(self.method, tol, seconds, stop_event)
                arrays = solve(windows[index], boxes.to_relative(inner_boxes[index], windows[index]), options)
                self.is_aborted |= time.perf_counter() - start_time >= seconds
                return arrays

            return self.store.load_or_compute(f"{name}-{index}", compute)

        results = workers.map(name, get_piece, range(len(inner_boxes)))
        for box, (arrays, is_resumed) in zip(inner_boxes, results, strict=True):
            self.resumed_count += is_resumed
            if arrays:
                self.pieces.append(TileArrays(box, arrays))

    def _flatten_regions(self, name: str) -> None:
        if self.model.has_branches:
            return
        from manifoldmrf.tiling import flat_regions

        state, tiles = SceneState(self.model, self.pieces), self.plan.get_tiles()

        def run_on_tile(task: Callable[..., Any], box: Box, argument: Any) -> Any:
            window, owned = self.model.get_halo_window(box)
            return self.workers.call(task, *state.read_window(window), owned, argument)

        summarize_tile = partial(run_on_tile, flat_regions.summarize_regions, argument=self.model.shape)
        values = flat_regions.compute_region_values(self.workers.map("regions", summarize_tile, tiles))

        def get_piece(index: int) -> TileArrays:
            compute = partial(run_on_tile, flat_regions.assign_region_values, tiles[index], values[index])
            return TileArrays(tiles[index], self.store.load_or_compute(f"{name}-{index}", compute)[0])

        indices = [index for index, tile_values in enumerate(values) if np.isfinite(tile_values).any()]
        self.pieces += self.workers.map(name, get_piece, indices)

    def _update_gap(self) -> bool:
        """Compute the energy and the bound of the stored pieces. Returns whether the gap has decreased."""
        model, state, start_time = self.model, SceneState(self.model, self.pieces), time.perf_counter()

        def evaluate_box(box: Box) -> tuple[float, float, bool]:
            window, owned = model.get_halo_window(box)
            return self.workers.call(tasks.evaluate_box, *state.read_window(window), owned)

        terms = self.workers.map("check", evaluate_box, boxes.partition_grid(model.shape, model.cover_shape))
        energies, bounds, are_zero = zip(*terms, strict=True)
        energy, bound = math.fsum(energies), tiled.sum_partial_bounds(bounds)
        self._check_seconds = time.perf_counter() - start_time
        gap = compute_gap(energy, bound, lambda: all(are_zero))
        if self.history and gap >= self.gap:
            return False
        self.gap = gap
        self.history.append(Snapshot(time.perf_counter() - self.started, energy, bound))
        return True
