"""The default method for TV models: the ball relaxation, then a stronger family where slack remains."""

import math

import numpy as np

from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball.family import MIN_GAIN, BallFamily
from manifoldmrf.solvers.field.clipped.family import ClippedFamily, supports_subtrees
from manifoldmrf.solvers.field.driver import run_active_set_ascent
from manifoldmrf.solvers.field.piecewise_linear.family import PiecewiseLinearFamily
from manifoldmrf.solvers.field.potential_family import PatchFamily
from manifoldmrf.solvers.state import SolverState

PATCH_FAMILIES: tuple[type[PatchFamily], ...] = (PiecewiseLinearFamily, ClippedFamily)
"""The families that can follow the ball relaxation. The first that supports a model is used."""
_MAX_LATTICE_EDGES = 2**17
_MAX_BRANCH_GAP = 3e-3
"""Further rounds of the branch relaxation do not close a larger gap."""


def solve(model: TVModel, run: SolverState) -> None:
    """The method "auto". A model that no family in `PATCH_FAMILIES` supports gets the ball relaxation alone."""
    if model.has_branches or model.has_tabulated_term:
        _solve_general_costs(model, run)
        return
    if PiecewiseLinearFamily.supports(model) and len(model.edges) < len(model.data):
        from manifoldmrf.solvers.field.piecewise_linear.forest import solve_forest

        solve_forest(model, run)
        if run.x is not None and run.should_stop:
            return
    family = _find_patch_family(model)
    run.method = "ball"
    ball = BallFamily(model, run, min_gain=MIN_GAIN if family is None else family.min_ball_gain)
    run_active_set_ascent(ball)
    tighten_relaxation(model, run, initial_duals=ball.descent_duals)
    if not run.should_stop and run.allows_subtrees and supports_subtrees(model):
        from manifoldmrf.solvers.field.clipped.forest import tighten_forest

        tighten_forest(model, run)


def _solve_general_costs(model: TVModel, run: SolverState) -> None:
    """Solve a model with equivalent points, a truncated edge cost or a `PiecewiseLinear` term."""
    from manifoldmrf.solvers.field.branches import solver as branches
    from manifoldmrf.solvers.field.lattice import solver as lattice

    if not model.has_tabulated_term:
        # Beyond this size the lattice would take many times as long, so it needs a time limit or its own method.
        is_affordable = len(model.edges) <= _MAX_LATTICE_EDGES or math.isfinite(run.remaining_seconds)
        has_lattice = is_affordable and lattice.supports_model(model)
        branches.solve(model, run, max(_MAX_BRANCH_GAP, run.tol) if has_lattice else math.inf)
        if has_lattice and not run.should_stop:
            lattice.solve(model, run)
    elif lattice.supports_model(model):
        run.method = "lattice"
        lattice.solve(model, run)
    else:
        from manifoldmrf.solvers.field.smoothing import solver as smoothing

        if model.has_branches:
            branches.solve(model, run)
        smoothing.solve(model, run)


def tighten_relaxation(
    model: TVModel, run: SolverState, free: np.ndarray | bool = True, initial_duals: np.ndarray | None = None
) -> None:
    """Raise the bound of `run` and lower its energy, if a family in `PATCH_FAMILIES` supports `model`.

    The arguments are those of `PatchFamily`.
    """
    family = _find_patch_family(model)
    if family is None or run.should_stop or run.gap < family.min_relative_gap:
        return
    if run.wait_for_compilation(family.compile_kernels):
        run.method = family.method
        run_active_set_ascent(family(model, run, free, initial_duals))


def _find_patch_family(model: TVModel) -> type[PatchFamily] | None:
    return next((family for family in PATCH_FAMILIES if family.supports(model)), None)
