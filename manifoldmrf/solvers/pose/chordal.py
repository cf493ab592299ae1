"""The chordal initialization alone: a baseline with no refinement and no bound."""

from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.details import record_details
from manifoldmrf.solvers.pose.initialization import compute_chordal_start
from manifoldmrf.solvers.pose.objective import Objective
from manifoldmrf.solvers.state import SolverState


def solve(model: PoseGraph, run: SolverState) -> None:
    """Compute the chordal initialization, with no refinement and no bound.

    Args:
        model: The pose graph.
        run: Receives the point.
    """
    objective = Objective(model)
    with record_details(model, run):
        run.update_primal(objective.to_point(compute_chordal_start(objective)))
