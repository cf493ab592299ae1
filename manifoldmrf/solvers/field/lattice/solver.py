"""The method "lattice": message passing on lattices through the best point, whose labellings improve that point."""

import math

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.resources import get_available_bytes
from manifoldmrf.certificates.field.lattice.checker import MAX_LABELS, Lattice
from manifoldmrf.certificates.field.lattice.convolution import BLOCK_SIZE
from manifoldmrf.certificates.field.lattice.minorants import MIN_RADIUS
from manifoldmrf.manifolds import circle
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.ball_vectors import submit_ball_vectors
from manifoldmrf.solvers.field.fusion_moves import apply_fusion_move
from manifoldmrf.solvers.field.lattice.jumps import descend_by_jumps
from manifoldmrf.solvers.field.lattice.messages import MessagePassing
from manifoldmrf.solvers.state import SolverState

_FIRST_LABELS = 32
_MAX_ENTRIES, _BYTES_PER_ENTRY = 2**26, 120
"""Edges times labels. The solver holds up to seven float64 arrays of that size, in half of the free memory."""
_MAX_CHEAP_ENTRIES = 2**17
"""Up to this size, and on a forest, the labels double even if the gap has stalled."""
_MIN_SWEEPS, _MAX_SWEEPS = 4, 300
_STALL_RATIO = 0.8


def supports_model(model: TVModel) -> bool:
    return model.layout.manifold.has_sphere_metric and model.layout.dimension == 1


def solve(model: TVModel, run: SolverState) -> None:
    """Double the labels until the gap meets the tolerance, two rounds barely reduce it, or the tables are too large."""
    if not supports_model(model):
        raise InputError("method 'lattice' needs manifold='circle'")
    if run.x is None:
        run.update_primal(model.layout.to_field(model.data.copy()))
    if run.certificate is None:
        submit_ball_vectors(model, run, np.zeros((len(model.edges), 2)))
    if run.should_stop or not run.wait_for_compilation(compile_kernels):
        return
    run.method = "lattice"
    edge_count = max(len(model.edges), len(model.data))
    max_size = min(MAX_LABELS, min(_MAX_ENTRIES, get_available_bytes() // _BYTES_PER_ENTRY) // edge_count)
    size = _FIRST_LABELS if max_size >= _FIRST_LABELS else BLOCK_SIZE
    incidence = Incidence.from_edges(model.edges, len(model.data))
    # The first lattice is common to all nodes, so that its labellings can have edges of length 0.
    passing = MessagePassing(Lattice(model, np.zeros(len(model.data)), size, 1.0), incidence, None)
    _run_round(model, run, passing, is_anchored=False)
    gaps = [math.inf, math.inf]
    while not run.should_stop:
        size = 2 * size if 2 * size <= max_size else size
        lattice = Lattice(model, _get_best_angles(model, run), size, 4 * _compute_min_step(model, run))
        passing = MessagePassing(lattice, incidence, passing)
        _run_round(model, run, passing, is_anchored=True)
        is_cheap = size * edge_count <= _MAX_CHEAP_ENTRIES or len(model.edges) < len(model.data)
        if 2 * size > max_size and run.gap > _STALL_RATIO * gaps[-1]:
            return
        if not is_cheap and run.lower_bound > 0 and run.gap > _STALL_RATIO**2 * gaps[-2]:
            return
        gaps.append(run.gap)


def _run_round(model: TVModel, run: SolverState, passing: MessagePassing, is_anchored: bool) -> None:
    lattice, values = passing.lattice, [-math.inf]
    while len(values) <= _MAX_SWEEPS and not run.is_aborted:
        values.append(passing.run_sweep())
        gain, gap = values[-1] - values[len(values) * 2 // 3 - 1], run.energy - values[-1]
        has_stalled = len(values) > _MIN_SWEEPS and gain < (
            0.05 * gap if is_anchored else 2e-3 * abs(values[-1])
        )
        if gap <= run.tol * run.energy or has_stalled or (len(values) > 2 and gain <= 0):
            break
    labels, potentials = passing.decode()
    arrays = {"anchors": lattice.anchors, "radius": np.array([lattice.radius]), "potentials": potentials}
    run.update_dual("lattice", arrays)
    # The minorants are flat up to the adjacent labels, so a move by one label gains nothing.
    moves = np.where(np.abs(labels) > 1, labels, 0) if is_anchored else labels
    if not run.should_stop:
        min_gain = max(run.tol, min(run.gap, 1e-2) / 10) * min(run.energy, 2 * abs(values[-1])) / 4
        angles = lattice.anchors + passing.step * moves
        angles = descend_by_jumps(
            model, run, angles, passing.step / 2, _compute_min_step(model, run), min_gain
        )
        apply_fusion_move(model, run, circle.to_vectors(angles))
        run.update_primal(model.layout.to_field(circle.to_vectors(angles)))


def _get_best_angles(model: TVModel, run: SolverState) -> np.ndarray:
    return circle.to_angles(model.layout.to_vectors(run.x))


def _compute_min_step(model: TVModel, run: SolverState) -> float:
    """The error in radians at each node that costs at most half of the tolerance."""
    slope = model.loss.max_slope * model.confidence.sum() + model.regularizer.max_slope * model.weights.sum()
    energy = run.lower_bound if run.lower_bound > run.energy / 100 else run.energy / 100
    return float(np.clip(run.tol * energy / (2 * slope + 1e-300), MIN_RADIUS, 1e-3))


def compile_kernels() -> None:
    model = tv_model(np.arange(2.0), "circle", 1.0)
    lattice = Lattice(model, np.zeros(2), BLOCK_SIZE, 1.0)
    passing = MessagePassing(lattice, Incidence.from_edges(model.edges, 2), None)
    run = SolverState(model, "lattice", 0.0)
    run.update_primal(np.array([3.0, -2.0]))
    _run_round(model, run, passing, is_anchored=False)
