"""An estimate that keeps faults sharp: total variation around the smoothed fringe frequency."""

import numpy as np

from manifoldmrf.models.tv import tv_model
from manifoldmrf.parameter_selection.phase.estimator import PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import (
    TINY,
    smooth_geometrically,
    smooth_values,
    to_unit_phasors,
    wrap_angles,
)
from manifoldmrf.parameter_selection.pilot import run_iterations
from manifoldmrf.solvers.field.ball.iteration import Iteration

_WEIGHT = 1.8
"""Summed over the axes, in units of the noise's gradient."""
_BALL_ITERATIONS, _DESCENT_ITERATIONS = 30, 15
_FREQUENCY_SIGMA, _LEVEL_SIGMA = 5.5, 12.0


def estimate_with_discontinuities(estimator: PhaseEstimator, threshold_factor: float) -> np.ndarray:
    """The phase after a short solve. Its offsets have curl, so a bound on that model would be slow and loose."""
    start = estimator.peaks.sparse
    power = smooth_geometrically(estimator.residual_power, estimator.presence, _LEVEL_SIGMA)
    model = tv_model(
        estimator.phasors,
        "circle",
        _WEIGHT / start.ndim * threshold_factor**0.25,
        "chordal",
        confidence=np.abs(estimator.phasors) * estimator.peaks.validity / np.sqrt(power).clip(1e-3, 10),
        offsets=[_smooth_steps(start, axis) for axis in range(start.ndim)],
        fill=True,
    )
    iteration = Iteration(model, to_unit_phasors(start).view(np.float32).reshape(-1, 2))
    run_iterations(iteration, _BALL_ITERATIONS)
    iteration.min_norm = 1.0
    run_iterations(iteration, _DESCENT_ITERATIONS)
    point = np.asarray(iteration.get_point())
    return np.arctan2(point[:, 1], point[:, 0]).reshape(start.shape)


def _smooth_steps(phase: np.ndarray, axis: int) -> np.ndarray:
    """The smoothed differences of `phase` along `axis`, in which those across a discontinuity have little weight."""
    steps = np.diff(phase, axis=axis)
    smoothed = np.angle(smooth_values(to_unit_phasors(steps), _FREQUENCY_SIGMA))
    # The second pass also removes the bias where the frequency is curved.
    residual = wrap_angles(steps - smoothed)
    squares = np.square(residual)
    weights = 1 / (1 + squares / (16 * smooth_geometrically(squares, None, _LEVEL_SIGMA) + TINY))
    total = smooth_values(weights, _FREQUENCY_SIGMA) + TINY
    return smoothed + smooth_values(weights * residual, _FREQUENCY_SIGMA) / total
