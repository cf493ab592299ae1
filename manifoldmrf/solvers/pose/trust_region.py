"""Riemannian Newton steps in a trust region, by preconditioned truncated conjugate gradients (Steihaug)."""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf.linalg.conjugate_gradients import compute_dot
from manifoldmrf.solvers.pose.charts import Chart
from manifoldmrf.solvers.pose.objective import Objective, State
from manifoldmrf.solvers.pose.preconditioners import GaussNewton, Preconditioner
from manifoldmrf.solvers.state import SolverState

FULL_ACCURACY = 1e-11
_MAX_STEPS = 500
_MAX_INNER_STEPS = 300


class Descent(NamedTuple):
    state: State
    converged: bool


class _Step(NamedTuple):
    vector: np.ndarray
    length: float
    """In the preconditioner's norm, whose square is an energy."""
    decrease: float
    """The decrease in F that the quadratic model predicts."""
    converged: bool
    """Whether it is the full Newton step, not a truncated one."""


def refine_state(
    objective: Objective,
    state: State,
    run: SolverState,
    accuracy: float = FULL_ACCURACY,
    max_steps: int = _MAX_STEPS,
) -> Descent:
    """Descend from a state of the base rank to a local minimum."""
    return minimize_energy(objective, state, GaussNewton(objective), run, accuracy, max_steps)


def minimize_energy(
    objective: Objective,
    state: State,
    preconditioner: Preconditioner,
    run: SolverState,
    accuracy: float,
    max_steps: int,
    expected_decrease: float = math.inf,
) -> Descent:
    """Descend until F is within about the relative `accuracy` of a local minimum, or `run` is aborted.

    `expected_decrease` estimates the slack decrease in F, and limits the first step.
    """
    radius, chart = math.sqrt(min(expected_decrease, state.energy)), None
    for _ in range(max_steps):
        if state.energy <= objective.graph.resolution:
            return Descent(state, True)
        if run.is_aborted:
            break
        if chart is None or preconditioner.needs_refactorization:
            chart = preconditioner.build_chart(state)
        tolerance = accuracy * state.energy + objective.graph.resolution
        step = _compute_newton_step(chart, preconditioner, radius, state.energy, tolerance, run)
        if not step.decrease > tolerance / 100:
            return Descent(state, True)
        trial = objective.evaluate_frames(chart.retract_step(step.vector), state.positions)
        decrease = state.energy - trial.energy
        if decrease > 0:
            state, chart = trial, None
        if not decrease >= step.decrease / 4:
            radius = step.length / 3
        elif decrease > 0.75 * step.decrease:
            radius = max(radius, 2 * step.length)
        # Once the quadratic model is this accurate, a Newton step approximately squares the relative error.
        is_accurate = (
            abs(decrease - step.decrease) < 0.01 * step.decrease
            and step.decrease**2 < tolerance * state.energy / 10
        )
        is_accurate = is_accurate and step.decrease * preconditioner.min_reduction < tolerance
        if step.decrease <= tolerance or (step.converged and is_accurate):
            return Descent(state, True)
    return Descent(state, False)


def _compute_newton_step(
    chart: Chart,
    preconditioner: Preconditioner,
    radius: float,
    energy: float,
    tolerance: float,
    run: SolverState,
) -> _Step:
    residual = -chart.gradient
    direction = preconditioner.precondition_residual(residual)
    residual_square = compute_dot(residual, direction)
    vector, decrease = np.zeros_like(residual), 0.0
    if not residual_square > 0:
        return _Step(vector, 0.0, 0.0, True)
    target = max(
        residual_square * min(0.02, max(residual_square / energy, preconditioner.min_reduction)),
        tolerance / 100,
    )
    # Inner products of the step and the direction in the preconditioner's norm, kept by recurrences.
    step_step, step_direction, direction_direction = 0.0, 0.0, residual_square
    for count in range(_MAX_INNER_STEPS):
        hessian_direction = chart.apply_hessian(direction)
        curvature = compute_dot(direction, hessian_direction)
        slack = max(radius**2 - step_step, 0.0)
        boundary_length = (
            math.sqrt(step_direction**2 + direction_direction * slack) - step_direction
        ) / direction_direction
        hits_boundary = not curvature * boundary_length > residual_square
        length = boundary_length if hits_boundary else residual_square / curvature
        if curvature < 0 and count:
            # The model overestimates the decrease along negative curvature, and the current step is adequate.
            length = min(length, 0.3 * residual_square / -curvature)
        vector += length * direction
        decrease += length * (2 * residual_square - length * curvature)
        step_step += length * (2 * step_direction + length * direction_direction)
        if hits_boundary:
            break
        residual -= length * hessian_direction
        preconditioned = preconditioner.precondition_residual(residual)
        previous, residual_square = residual_square, compute_dot(residual, preconditioned)
        if residual_square <= target:
            return _Step(vector, math.sqrt(step_step), decrease, True)
        if run.is_aborted or (count >= 4 and preconditioner.needs_refactorization):
            break
        ratio = residual_square / previous
        step_direction = ratio * (step_direction + length * direction_direction)
        direction_direction = residual_square + ratio**2 * direction_direction
        direction = preconditioned + ratio * direction
    return _Step(vector, math.sqrt(step_step), decrease, False)
