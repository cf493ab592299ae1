"""The ball relaxation and local descent for a model on the sphere with a `PiecewiseLinear` term."""

import math

import numpy as np

from manifoldmrf.manifolds import harmonics, sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball_vectors import submit_ball_vectors
from manifoldmrf.solvers.field.fusion_moves import apply_fusion_move
from manifoldmrf.solvers.field.smoothing.ascent import ascend_smoothed
from manifoldmrf.solvers.field.smoothing.descent import descend_smoothed
from manifoldmrf.solvers.state import SolverState

_FIRST_WIDTH = 0.1
"""In radians."""
_FIRST_TEMPERATURE = 0.03
"""In units of the mean energy of a node or an edge."""
_MAX_STAGES, _STAGE_FACTOR = 10, 1 / 3
_MIN_GAIN = 0.02
"""As a part of the gap."""


def solve(model: TVModel, run: SolverState) -> None:
    """Anneal the dual vectors, and descend from the data and from the rounded relaxation."""
    run.method, vectors = "ball", np.zeros((len(model.edges), model.layout.components))
    run.update_primal(model.layout.to_field(model.data.copy()))
    submit_ball_vectors(model, run, vectors)
    if run.should_stop:
        return
    # A cost that falls from the distance 0 has a stationary point at the data.
    point = sphere.normalize(model.data + 1e-3 * harmonics.sample_points(model.layout.components, 1)[0])
    point, vectors = descend_smoothed(model, run, point, _FIRST_WIDTH)
    run.update_primal(model.layout.to_field(point.copy()))
    means, temperature = point, _FIRST_TEMPERATURE * run.energy / (len(model.data) + len(model.edges))
    previous_bound = submit_ball_vectors(model, run, vectors)
    with run.reserve_time(run.remaining_seconds / 3 if math.isfinite(run.remaining_seconds) else 0.0):
        for stage in range(_MAX_STAGES if len(model.edges) else 0):
            if run.should_stop:
                break
            vectors, means = ascend_smoothed(model, run, vectors, temperature * _STAGE_FACTOR**stage)
            bound = submit_ball_vectors(model, run, vectors)
            if stage > 1 and bound - previous_bound < _MIN_GAIN * (run.energy - bound):
                break
            previous_bound = bound
    rounded = np.where(sphere.norm(means)[:, None] > 1e-6, sphere.normalize(means), point)
    for start in (point, rounded):
        _improve_point(model, run, start)


def _improve_point(model: TVModel, run: SolverState, point: np.ndarray) -> None:
    """Descend from unit vectors (N, d) with less and less smoothing, and fuse the result with `run.x`."""
    previous_energy = np.inf
    for stage in range(_MAX_STAGES):
        if run.should_stop:
            return
        point, vectors = descend_smoothed(model, run, point, _FIRST_WIDTH * _STAGE_FACTOR**stage)
        energy = run.update_primal(model.layout.to_field(point.copy()))
        submit_ball_vectors(model, run, vectors)
        if abs(previous_energy - energy) < _MIN_GAIN / 4 * (run.energy - run.lower_bound):
            break
        previous_energy = energy
    if not run.should_stop:
        apply_fusion_move(model, run, point)
