"""Local optimization from an initial guess: a baseline that can converge to a non-global minimum."""

from typing import Any

from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.details import record_details
from manifoldmrf.solvers.pose.initialization import first_guess
from manifoldmrf.solvers.pose.objective import Objective
from manifoldmrf.solvers.pose.trust_region import refine_state
from manifoldmrf.solvers.pose.warm_start import evaluate_start
from manifoldmrf.solvers.state import SolverState


def solve(model: PoseGraph, run: SolverState, *, start: Any = None) -> None:
    """Descend to a local minimum of F. It proves no bound.

    Args:
        model: The pose graph.
        run: Receives the point.
        start: As for the method "global". By default the vertices if every pose has one, else odometry.

    Raises:
        InputError: `start` is invalid.
    """
    objective = Objective(model)
    state = evaluate_start(objective, first_guess(model) if start is None else start)
    with record_details(model, run):
        run.update_primal(objective.to_point(refine_state(objective, state, run).state))
