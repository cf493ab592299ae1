"""The workers' tasks. Each is a function of arrays without side effects, so it can run remotely or be retried."""

import math
import threading
from typing import NamedTuple

import numpy as np

from manifoldmrf import methods
from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf.certificates.field import tiled
from manifoldmrf.certificates.field.tile_arrays import Arrays, TileArrays, TileCollection, to_tile_arrays
from manifoldmrf.models.tiled import TiledModel, compute_owned_energy
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.state import SolverState


class SolveOptions(NamedTuple):
    """The method, relative tolerance and time limit of one task."""

    method: str
    tol: float
    seconds: float
    stop_event: threading.Event | None = None
    """Cancels a task that runs in this process."""


class TaskState(SolverState):
    """The solver state of one window."""

    model: TVModel
    max_compilation_overrun = math.inf
    """A window's share of the time limit can be shorter than the compilation that all windows need."""

    def __init__(self, model: TVModel, options: SolveOptions) -> None:
        super().__init__(model, options.method, options.tol, options.seconds, interrupt=options.stop_event)

    def extract_piece(self, owned: Box) -> Arrays:
        """The point and the potentials in the box `owned` of the model's grid."""
        assert self.certificate is not None
        window = TileArrays(
            boxes.get_full_box(self.model.layout.shape), to_tile_arrays(self.model, self.certificate.arrays)
        )
        return {"point": self.x[owned], **TileCollection([window]).extract_potentials(owned)}


def solve_tile(part: TiledModel, owned: Box, options: SolveOptions) -> Arrays:
    """Solve the window `read_part` as an independent model, and return the piece of the tile `owned`."""
    model = part.build_model()
    run = TaskState(model, options)
    methods.bind_method(model.kind, methods.select_method(model, options.method, {}), {})(model, run)
    fraction = model.layout.kept[owned].sum() / max(len(model.data), 1)
    return run.extract_piece(owned) | {"estimates": fraction * np.array([run.energy, run.lower_bound])}


def evaluate_box(
    part: TiledModel, point: np.ndarray, potentials: Arrays, owned: Box
) -> tuple[float, float, bool]:
    """The terms of the energy and of the bound that `owned` owns, and whether the window's energy rounds to 0."""
    model = part.build_model()
    energy, bound = (
        compute_owned_energy(model, point, owned),
        tiled.compute_partial_bound(model, potentials, owned),
    )
    return energy, bound, model.is_zero_to_rounding(point, energy, bound)
