"""Local minimization of chi2: damped Gauss-Newton steps, with quasi-Newton steps between the factorizations."""

import dataclasses
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import validate_time_limit
from manifoldmrf.certificates.pose.quadratic_form import get_quadratic_form
from manifoldmrf.linalg.conjugate_gradients import compute_dot
from manifoldmrf.linalg.sparse_ldl import BlockPattern
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import check_motions
from manifoldmrf.solvers.pose.g2o_cost import EdgeErrors, refine_landmarks
from manifoldmrf.solvers.pose.initialization import compute_chordal_start
from manifoldmrf.solvers.pose.normal_equations import NormalEquations
from manifoldmrf.solvers.pose.objective import Objective
from manifoldmrf.solvers.pose.trust_region import refine_state
from manifoldmrf.solvers.state import SolverState

_MAX_STEPS, _MAX_PAIRS = 1000, 20
_ACCURACY = 1e-9
_MIN_DAMPING, _MAX_DAMPING = 1e-14, 1e6


def refine_chi2(graph: PoseGraph, x: Any, *, time_limit: float | None = None) -> np.ndarray:
    """Minimize `chi2` locally, over the poses and the landmarks. No certificate covers the result.

    Args:
        graph: A graph with positions.
        x: The start, as homogeneous matrices (poses, d + 1, d + 1), such as `solve(graph).x`.
        time_limit: Seconds after which, as after Ctrl-C, the best point so far is returned.

    Returns:
        The poses of the local minimizer, with the shape of `x`. `refine_landmarks` gives its landmarks.

    Raises:
        InputError: The graph has no positions, an information matrix is indefinite, or `x` is invalid.
    """
    return minimize_chi2(graph, x, validate_time_limit(time_limit))[0]


def check_sum_of_squares(graph: PoseGraph) -> None:
    """Raise an InputError if an indefinite information matrix makes chi2 unbounded below."""
    if len(indefinite := graph.indefinite_edges):
        raise InputError(
            f"{graph.describe_edge(indefinite[0])}: the information matrix is not positive definite, so chi2 is no "
            "sum of squares and cannot be minimized; F, which ignores the cross terms, can"
        )


def minimize_chi2(
    graph: PoseGraph, x: Any, time_limit: float, alternative: Any = None
) -> tuple[np.ndarray, bool]:
    """Descend from `x`, and again from `alternative` if that is lower. Returns the poses, and whether they converged."""
    information = graph.get_information_matrices()
    check_sum_of_squares(graph)
    check_motions(graph.to_motions(x), True, "x[{}]".format)

    def evaluate_poses(poses: Any) -> EdgeErrors:
        nodes = graph.move_to_input_frame(graph.to_nodes(poses, refine_landmarks(graph, poses)))
        return EdgeErrors(graph, information, nodes)

    run, is_converged = SolverState(graph, "chi2", 0.0, time_limit), False
    descent = _Descent(graph, information, evaluate_poses(x))
    with run.catch_interrupts():
        for surrogate in map(evaluate_poses, _solve_surrogate(graph, information, run)):
            descent.errors = min(descent.errors, surrogate, key=lambda errors: errors.chi2)
        is_converged = descent.minimize_cost(run)
        if alternative is not None and (errors := evaluate_poses(alternative)).chi2 < descent.errors.chi2:
            descent.errors = errors
            is_converged = descent.minimize_cost(run)
    return graph.to_point(graph.move_to_input_frame(descent.errors.nodes)), is_converged


def _solve_surrogate(graph: PoseGraph, information: np.ndarray, run: SolverState) -> list[np.ndarray]:
    """Return another start if F omits singular blocks, such as horizontal GPS fixes, that may set the frame."""
    if graph.is_pure:
        return []
    diagonal, dim = np.diagonal(information, axis1=1, axis2=2), graph.dim
    assert graph.tau is not None
    kappa = np.where(graph.kappa > 0, graph.kappa, 1e-3 * diagonal[:, dim:].mean(axis=1))
    tau = np.where(graph.tau > 0, graph.tau, 1e-3 * diagonal[:, :dim].mean(axis=1))
    if np.array_equal(kappa, graph.kappa) and np.array_equal(tau, graph.tau):
        return []
    objective = Objective(dataclasses.replace(graph, kappa=kappa, tau=tau))
    return [
        objective.to_point(refine_state(objective, compute_chordal_start(objective), run, 1e-3, 20).state)
    ]


class _Descent:
    """L-BFGS in the body frames, whose initial matrix is the Gauss-Newton matrix at an earlier point."""

    def __init__(self, graph: PoseGraph, information: np.ndarray, errors: EdgeErrors) -> None:
        self._graph, self._information, self.errors = graph, information, errors
        self._pattern = get_quadratic_form(graph).pattern
        # `EdgeErrors` has no derivative for a prior's node, which is not an anchor of F if it only sets the frame.
        if len(free_priors := np.setdiff1d(np.arange(graph.variable_count, graph.node_count), graph.pinned)):
            roots = graph.component_roots[graph.components[free_priors]]
            anchors = np.union1d(np.setdiff1d(self._pattern.anchors, roots), free_priors)
            self._pattern = BlockPattern(graph.edges, graph.node_count, anchors)
        self._equations = NormalEquations(graph, information, self._pattern)
        self._pairs: list[tuple[np.ndarray, np.ndarray, float]] = []

    def minimize_cost(self, run: SolverState) -> bool:
        """Update `errors` until convergence. Returns False if the step limit or `run` ends the descent first."""
        damping, previous_decrease, is_stale = _MIN_DAMPING, np.inf, True
        # The cost of rounding every position, which matters for exact measurements far from the origin.
        positions, dim = self.errors.nodes[:, :-1, -1], self._graph.dim
        rounding_errors = 4 * np.spacing(np.abs(positions).max(axis=1))[self._graph.edges].max(axis=1)
        resolution = self._graph.resolution + np.einsum(
            "eii,e->", self._information[:, :dim, :dim], rounding_errors**2
        )
        previous: tuple[np.ndarray, np.ndarray] | None = None
        for _ in range(_MAX_STEPS):
            if run.is_aborted:
                return False
            outer, transfer = self.errors.compute_jacobians()
            gradient = self._compute_gradient(outer, transfer)
            if is_stale:
                self._equations.update(self.errors.nodes, outer, transfer, damping)
                self._pairs = []
            elif previous and (curvature := compute_dot(previous[0], gradient - previous[1])) > 0:
                self._pairs = [
                    *self._pairs[1 - _MAX_PAIRS :],
                    (previous[0], gradient - previous[1], curvature),
                ]
            step = self._compute_step(gradient)
            decrease = -compute_dot(step, gradient)
            tolerance = _ACCURACY * self.errors.chi2 + resolution
            if 0 <= decrease <= tolerance:
                return True
            length = self._search_line(step) if decrease > 0 else 0.0
            if is_stale:
                damping = max(damping * (0.1 if length == 1 else 3 if length else 100), _MIN_DAMPING)
                if damping > _MAX_DAMPING or (not length and abs(decrease) < 1e3 * tolerance):
                    return True
            # At the current rate of convergence, the next step would be negligible.
            if length == 1 and decrease**2 < tolerance * min(previous_decrease, 100 * decrease):
                return True
            # A new matrix is worth its cost far from the minimum, or if steps of that cost gain less than 20-fold.
            cost = self._equations.update_cost
            is_far = decrease > 1e-3 * cost**2 * self.errors.chi2
            is_slow = decrease > previous_decrease * 0.05 ** (1 / cost) and len(self._pairs) + 1 > cost
            previous, previous_decrease = (length * step, gradient), decrease
            is_stale = length < 0.5 or is_far or is_slow
        return False

    def _search_line(self, step: np.ndarray) -> float:
        """Move to a lower point along `step`. Returns the step's factor, or 0."""
        for length in (1.0, 0.5, 0.25, 0.1):
            trial = EdgeErrors(self._graph, self._information, self.errors.nodes @ rigid.exp(length * step))
            if trial.chi2 < self.errors.chi2:
                self.errors = trial
                return length
        return 0.0

    def _compute_gradient(self, outer: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        pattern, forces = self._pattern, np.einsum("eji,ej->ei", outer, self.errors.weighted_errors)
        gradient = pattern.sum_at_heads @ forces - pattern.sum_at_tails @ np.einsum(
            "eji,ej->ei", transfer, forces
        )
        gradient[pattern.anchors] = 0
        return gradient

    def _compute_step(self, gradient: np.ndarray) -> np.ndarray:
        step, coefficients = -gradient, []
        for change, difference, curvature in reversed(self._pairs):
            coefficients.append(compute_dot(change, step) / curvature)
            step -= coefficients[-1] * difference
        step = self._equations.solve(step)
        for change, difference, curvature in self._pairs:
            step += (coefficients.pop() - compute_dot(difference, step) / curvature) * change
        return step
