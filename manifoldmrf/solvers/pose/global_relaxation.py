"""The semidefinite relaxation of the whole graph, in low-rank form (Rosen and others, SE-Sync, 2019).

Newton steps from the chordal start and one certificate solve most graphs. The rank increases only if that fails.
"""

import math
from typing import Any

import numpy as np

from manifoldmrf._utils.validation import validate_integer
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose import mirror, rounding, spectrum
from manifoldmrf.solvers.pose.charts import compute_multipliers, orthonormalize_frames
from manifoldmrf.solvers.pose.details import record_details
from manifoldmrf.solvers.pose.initialization import chain_odometry, compute_chordal_start
from manifoldmrf.solvers.pose.objective import MAX_DENSE_ROWS, Objective, State
from manifoldmrf.solvers.pose.preconditioners import ShiftedInverse
from manifoldmrf.solvers.pose.trust_region import FULL_ACCURACY, Descent, minimize_energy, refine_state
from manifoldmrf.solvers.pose.warm_start import evaluate_start, is_stationary
from manifoldmrf.solvers.state import SolverState

_MAX_EXTRA_RANK = 24
_MAX_ROUNDS = 24
_COARSE_ACCURACY = 1e-4
_SMALL_EDGE_ENERGY = 1e-6


def solve(
    model: PoseGraph, run: SolverState, *, start: Any = None, roundings: int = 5, seed: int = 0
) -> None:
    """Minimize F without an initial guess, and certify the result.

    Args:
        model: The pose graph.
        run: Receives the point, the certificate and the detail `rank`.
        start: A warm start: an earlier `Result`, the first poses of a point, "vertices" or "odometry". The other
            poses, and those that are NaN, are chained from it. It changes the time, but not the minimum.
        roundings: The number of rounded points to refine, where the relaxation is not tight.
        seed: The seed of the random roundings.

    Raises:
        InputError: `roundings` is not a positive integer, or `seed` is not a non-negative one, or `start`
            is invalid.
    """
    roundings = validate_integer("roundings", roundings, least=1)
    seed = validate_integer("seed", seed, least=0)
    run.method, objective = "global", Objective(model)
    run.details["rank"] = objective.base_rank
    with record_details(model, run):
        descents = (
            []
            if start is None
            else [_descend_from_warm_start(objective, evaluate_start(objective, start), run)]
        )
        if not descents or not run.should_stop:
            descents.append(_descend_and_bound(objective, compute_chordal_start(objective), run))
        initial = min(descents, key=lambda descent: descent.state.energy)
        if not run.should_stop:
            _Staircase(objective, initial, run, np.random.default_rng(seed)).solve_relaxation(roundings)
        if run.certificate is None:
            # Zero multipliers prove F >= 0, which is valid after a timeout.
            _update_bound(objective, initial.state, run, shrink=1.0)


def _descend_from_warm_start(objective: Objective, start: State, run: SolverState) -> Descent:
    """Certify `start` with few steps or none, since a warm solve's time is mostly that of the checker."""
    accuracy = max(min(run.tol / 10, 1e-5), FULL_ACCURACY)
    if is_stationary(objective, start):
        descent = _submit_descent(objective, Descent(start, True), run)
    else:
        descent = _descend_and_bound(objective, start, run, accuracy)
    return descent if run.should_stop else _descend_and_bound(objective, descent.state, run)


def _descend_and_bound(
    objective: Objective, start: State, run: SolverState, accuracy: float = FULL_ACCURACY
) -> Descent:
    # On a small graph, increasing the rank is cheaper than slow convergence at the base rank.
    max_steps = 8 if objective.graph.size * objective.dim <= MAX_DENSE_ROWS else 100
    return _submit_descent(objective, refine_state(objective, start, run, accuracy, max_steps), run)


def _submit_descent(objective: Objective, descent: Descent, run: SolverState) -> Descent:
    """Submit the end point of a descent, and its multipliers if it is a local minimum."""
    graph = objective.graph
    objective.factors.release_factors()
    point = objective.to_point(descent.state)
    exact_point = _find_exact_point(graph, point, descent.state.energy)
    run.update_primal(point if exact_point is None else exact_point)
    if exact_point is not None:
        _update_bound(objective, descent.state, run, shrink=1.0)
    elif descent.converged and not run.is_aborted:
        _certify_minimum(objective, descent.state, run)
    return descent


def _certify_minimum(objective: Objective, state: State, run: SolverState) -> None:
    """Submit the multipliers of a local minimum, and if they are infeasible, those that exclude its mirror image."""
    if _update_bound(objective, state, run) > -math.inf:
        return
    for linear_terms in mirror.propose_linear_terms(objective, state, run.tol):
        if (
            run.should_stop
            or _update_bound(objective, state, run, min(run.tol / 20, 1e-6), linear_terms) > -math.inf
        ):
            return


def _find_exact_point(model: PoseGraph, point: np.ndarray, energy: float) -> np.ndarray | None:
    """Return a point that meets every measurement to rounding, or usually None. `point` is a local minimum."""
    is_forest = len(model.edges) == model.node_count - len(model.component_roots)
    if not (is_forest or energy < _SMALL_EDGE_ENERGY * len(model.edges)):
        return None
    if model.is_zero_to_rounding(point, model.energy(point), 0.0):
        return point
    # If the weights span many orders of magnitude, only composing the measurements fits the smallest ones.
    point = chain_odometry(model)
    return point if model.is_zero_to_rounding(point, model.energy(point), 0.0) else None


class _Staircase:
    """The Riemannian staircase: solves the relaxation by increasing the rank, bounds F, and rounds."""

    def __init__(
        self, objective: Objective, initial: Descent, run: SolverState, generator: np.random.Generator
    ) -> None:
        self.objective, self.run, self.generator = objective, run, generator
        self.best = self.relaxed = initial.state
        self.accuracy = 0.0 if initial.converged else _COARSE_ACCURACY
        self.preconditioner = ShiftedInverse(objective, _compute_shift(initial.state))
        self.target_excess = min(max(run.tol / 20, 1e-10), 1e-6)

    def solve_relaxation(self, roundings: int) -> None:
        objective, run = self.objective, self.run
        for rounds_left in reversed(range(_MAX_ROUNDS)):
            excess, directions = spectrum.estimate_excesses(self.preconditioner, self.relaxed, self.generator)
            if run.is_aborted or not rounds_left or not self._advance_relaxation(excess, directions):
                break
            # If the relaxation is tight, rounding finds the optimum long before the higher rank converges.
            principal = rounding.round_principal(objective, self.relaxed)
            if principal.energy < min(self.best.energy, 1.05 * self.relaxed.energy):
                self._refine_candidates([principal])
                if run.is_certified:
                    return
        # The Lanczos estimate is from below, and ill-conditioned graphs need slack for the checker's margin.
        shrink = max(1.1 * excess[0] / (1 + max(excess[0], 0)), self.target_excess / 5)
        while shrink < 1 and _update_bound(objective, self.relaxed, run, shrink) == -math.inf:
            shrink = min(shrink * (100 if run.is_aborted else 3), (1 + shrink) / 2 + 0.01)
        candidates = [rounding.round_principal(objective, self.relaxed)]
        if not run.should_stop and candidates[0].energy > self.relaxed.energy * (1 + run.tol):
            samples = [
                rounding.round_randomly(objective, self.relaxed, self.generator)
                for _ in range(3 * roundings - 3)
            ]
            candidates += sorted(samples, key=lambda rounded: rounded.energy)[: roundings - 1]
        self._refine_candidates(candidates)

    def _advance_relaxation(self, excess: np.ndarray, directions: np.ndarray) -> bool:
        """Add columns or tighten the accuracy, and minimize. Returns False if neither is possible or needed."""
        if max(excess[0], 100 * self.accuracy) <= self.target_excess:
            return False
        state = self.relaxed
        # Incomplete convergence also causes an excess, which more columns would not remove.
        is_significant = excess > max(self.target_excess, 3 * math.sqrt(self.accuracy))
        if is_significant[0] and state.frames.shape[2] < self.objective.base_rank + _MAX_EXTRA_RANK:
            state = _increase_rank(self.objective, state, directions[:, :, is_significant])
            self.accuracy = min(_COARSE_ACCURACY, excess[0] ** 2 / 100)
        elif self.accuracy > 1e-14:
            self.accuracy = min(self.accuracy / 100, self.target_excess / 10_000)
        else:
            return False
        expected_decrease = state.energy * min(max(excess[0], _COARSE_ACCURACY), 0.1)
        self.relaxed = minimize_energy(
            self.objective,
            state,
            self.preconditioner,
            self.run,
            max(self.accuracy, 1e-14),
            60,
            expected_decrease,
        ).state
        self.run.details["rank"] = state.frames.shape[2]
        return True

    def _refine_candidates(self, candidates: list[State]) -> None:
        """Refine rounded points and submit the best, with its multipliers if they can certify it."""
        objective, run = self.objective, self.run
        accuracy = _COARSE_ACCURACY if len(candidates) > 1 else 1e-6
        refined = [refine_state(objective, candidate, run, accuracy).state for candidate in candidates]
        previous_energy, self.best = (
            self.best.energy,
            refine_state(
                objective, rounding.select_best_components(objective, [self.best, *refined]), run
            ).state,
        )
        run.update_primal(objective.to_point(self.best))
        is_tight = self.best.energy <= self.relaxed.energy * (1 + 1e-9)
        # With linear terms, a certificate can exceed the relaxation's value.
        is_new = self.best.energy < previous_energy * (1 - 1e-9) and not objective.graph.is_pure
        if not run.is_aborted and (is_tight or is_new):
            _certify_minimum(objective, self.best, run)


def _increase_rank(objective: Objective, state: State, directions: np.ndarray) -> State:
    """Escape a saddle point along new columns, backtracking until F decreases."""
    directions = directions / np.sqrt(np.einsum("nij,nij->nj", directions, directions).max(axis=0))
    positions = np.pad(state.positions, ((0, 0), (0, 0), (0, directions.shape[2])))
    for length in 0.25 ** np.arange(8):
        frames = orthonormalize_frames(np.concatenate([state.frames, length * directions], axis=2))
        expanded = objective.evaluate_frames(frames, positions)
        if expanded.energy < state.energy:
            break
    return expanded


def _compute_shift(state: State) -> float:
    """Return a tenth of the mean multiplier, which regularizes low-curvature modes such as a corridor's bending."""
    return state.energy / (10 * len(state.frames) * (1 if state.frames.shape[1] == 2 else 3))


def _update_bound(
    objective: Objective,
    state: State,
    run: SolverState,
    shrink: float = 0.0,
    linear_terms: np.ndarray | None = None,
) -> float:
    """Submit the state's multipliers, trading about the fraction `shrink` of the bound for definiteness."""
    arrays = {} if linear_terms is None else {"linear_terms": (1 - shrink) * linear_terms}
    gradient = state.gradient if linear_terms is None else state.gradient + linear_terms / 2
    multipliers = (1 - shrink) * compute_multipliers(state.frames, gradient)
    if shrink < 1:
        multipliers -= shrink * _compute_shift(state) * np.eye(objective.base_rank)
    point = rounding.project_on_anchors(objective, state)
    if objective.origins is not None:
        point[:, objective.dim :] += objective.origins.reshape(len(point), -1, objective.base_rank)
    return run.update_dual("pose_global", {"multipliers": multipliers, "point": point, **arrays})
