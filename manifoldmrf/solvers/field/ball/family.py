"""Linear potentials, which are the dual vectors of the ball relaxation."""

import functools
import math
from collections.abc import Callable

import numpy as np

from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.potential_family import ActiveSet, PotentialFamily, Progress, Schedule
from manifoldmrf.solvers.state import SolverState

MIN_GAIN = 0.02


class BallFamily(PotentialFamily):
    """One round on all nodes, since each new shape of an active set would need a JAX compilation.

    Args:
        model: Any TV model.
        run: Receives the points and the certificates.
        min_gain: The iteration stops when doubling its count raises the bound by less than this fraction of the
            gap.
        capped: Limit each dual vector's length to its edge's weight, which gives degree 1 of the hierarchy.
    """

    name = "linear"

    def __init__(
        self, model: TVModel, run: SolverState, *, min_gain: float = MIN_GAIN, capped: bool = False
    ) -> None:
        super().__init__(model, run)
        self._min_gain, self._capped = min_gain, capped
        self._get_descent_duals: Callable[[], np.ndarray] | None = None

    @functools.cached_property
    def descent_duals(self) -> np.ndarray | None:
        """(E, d) dual vectors at which the last local descent is stationary, to be read after `ascend`.

        None without a descent, or if `run` has stopped.
        """
        get_duals, self._get_descent_duals = self._get_descent_duals, None  # Releases the iteration's arrays.
        return None if get_duals is None or self.run.should_stop else get_duals()

    @classmethod
    def supports(cls, model: TVModel) -> bool:
        return True

    def get_schedule(self, progress: Progress) -> Schedule:
        return Schedule()

    def ascend(self, active_set: ActiveSet | None, progress: Progress) -> None:
        model, run = self.model, self.run
        if len(model.edges) == 0:
            run.update_primal(model.layout.to_field(model.data.copy()))
            run.update_dual("potentials", {"vectors": np.zeros((0, model.layout.components))})
            return
        from manifoldmrf.solvers.field.ball.iteration import Iteration
        from manifoldmrf.solvers.field.ball.proposal import create_proposal
        from manifoldmrf.solvers.field.ball.solver import descend_on_sphere, iterate_relaxation

        iteration, gap_at_descent = Iteration(model, capped=self._capped), math.inf
        for gain in iterate_relaxation(iteration, run):
            if gain < max(self._min_gain, 0.1) * run.gap and run.gap < gap_at_descent / 2:
                # The bound has nearly converged, so the remaining gap may be due to the point.
                descent = iteration.start_descent(
                    create_proposal(iteration, run).round_point(perturbation=0.5)
                )
                descend_on_sphere(descent, run)
                self._get_descent_duals, gap_at_descent = descent.get_duals, run.gap
            if gain < self._min_gain * run.gap and run.gap - 3 * gain > run.tol:
                # A float32 unit vector has an error of about 1e-7, so an edge's cost has 1e-7 times its weight.
                float32_error = 1e-6 * max(run.energy, len(model.edges) * model.weights.min())
                if iteration.is_float64 or run.energy - run.lower_bound > float32_error:
                    break
                iteration.use_float64()
