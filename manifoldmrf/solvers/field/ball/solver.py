"""The method "ball", and the loops that run its iteration in the ball and on the sphere."""

import math
from collections.abc import Iterator

from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball.family import BallFamily
from manifoldmrf.solvers.field.ball.iteration import Iteration
from manifoldmrf.solvers.field.ball.proposal import create_proposal, start_fusion_compilation
from manifoldmrf.solvers.field.driver import run_active_set_ascent
from manifoldmrf.solvers.state import SolverState

_CHECK_COST = 120
"""The time of one certificate check, in iterations."""
_FIRST_ESTIMATE = 40
"""The iteration count at the first estimate of the slack."""
_FLAT_START_CHECK = 20
_MAX_ITERATIONS = 200_000


def solve(model: TVModel, run: SolverState, *, capped: bool = False) -> None:
    """Solve the ball relaxation, and refine locally where it is not tight.

    Args:
        model: Any TV model.
        run: Receives the points and the certificates.
        capped: Limit each dual vector's length to its edge's weight, which gives degree 1 of the hierarchy.
    """
    run_active_set_ascent(BallFamily(model, run, capped=capped))


def iterate_relaxation(iteration: Iteration, run: SolverState) -> Iterator[float]:
    """Iterate in the ball, and submit points and certificates until `run` should stop.

    Yields:
        After each check, the bound's relative gain since half the iteration count, or inf while the gains grow.
    """
    bounds = _GainHistory(growth_factor=math.inf)
    gap_per_slack, next_check = 1.0, _FLAT_START_CHECK if iteration.has_flat_start else _CHECK_COST
    _compile_kernels(iteration, run)
    while iteration.count < _MAX_ITERATIONS:
        slack = _advance_to_check(iteration, run, next_check, run.tol / gap_per_slack)
        next_check = max(int(1.42 * iteration.count), iteration.count + _CHECK_COST)
        proposal = create_proposal(iteration, run)
        bound = proposal.submit_duals()
        proposal.submit_points(fuse_first=slack > run.tol)
        del proposal
        if run.should_stop:
            return
        gap_per_slack = run.gap / max(slack, 1e-12)
        yield bounds.record_value(iteration.count, bound) / run.energy
        if run.should_stop:
            return


def _compile_kernels(iteration: Iteration, run: SolverState) -> None:
    """Compile in the background, and then run a first block unless that has exceeded the time limit by too much."""
    if run.is_aborted:
        return
    iterate, estimate = iteration.start_compilation()
    if run.wait_for_job(iterate, run.max_compilation_overrun):
        start_fusion_compilation(iteration)
        if not run.wait_for_job(estimate) or run.is_aborted:
            iteration.advance(_FIRST_ESTIMATE)


def _advance_to_check(iteration: Iteration, run: SolverState, next_check: int, target_slack: float) -> float:
    """Iterate until the count is `next_check`, or a check is likely to certify. Returns the edge slack."""
    earliest, step_count, slack = 1.1 * iteration.count, max(_FIRST_ESTIMATE, iteration.count // 4), math.inf
    value = math.inf
    while _can_advance(iteration, run, next_check):
        next_estimate = min(iteration.count + step_count, next_check)
        while _can_advance(iteration, run, next_estimate):
            # A short first block adapts the steps sooner.
            iteration.advance(
                min(next_estimate - iteration.count, max(iteration.count, _FIRST_ESTIMATE // 2))
            )
        last_value, (slack, value) = value, iteration.estimate_progress()
        if slack < 0.9 * target_slack and iteration.count >= earliest:
            break
        # Fusing removes the slack of flat regions, so a point is often certified once the Lagrangian has converged.
        is_early = iteration.count <= 2 * _FIRST_ESTIMATE and iteration.model.regularizer.has_kink
        if is_early and abs(value - last_value) < 0.1 * run.tol * value:
            break
        # At best the slack falls as the fourth power of the count.
        step_count = max(10, int(iteration.count * ((slack / max(target_slack, 1e-16)) ** 0.25 - 1)) + 2)
        if is_early and iteration.count < 2 * _FIRST_ESTIMATE:
            step_count = min(step_count, _FIRST_ESTIMATE // 2)
    return slack


def _can_advance(iteration: Iteration, run: SolverState, next_check: int) -> bool:
    return iteration.count < next_check and not run.abort_if_time_below(
        _CHECK_COST * iteration.seconds_per_iteration
    )


def descend_on_sphere(iteration: Iteration, run: SolverState) -> None:
    """Run an iteration from `Iteration.start_descent`, and submit its points until the energy stops falling."""
    start, energies = iteration.count, _GainHistory(growth_factor=4)
    while not run.should_stop and iteration.count < _MAX_ITERATIONS:
        next_check = iteration.count + max(_CHECK_COST, (iteration.count - start) // 2)
        while _can_advance(iteration, run, next_check):
            iteration.advance(next_check - iteration.count)
        energy = create_proposal(iteration, run).submit_points()
        decrease = energies.record_value(iteration.count - start, -energy)
        if decrease <= energy * max(0.3 * run.tol, 0.003 * min(run.gap, 0.03), 1e-13):
            break


class _GainHistory:
    """The running maximum of a quantity, by iteration count."""

    def __init__(self, growth_factor: float) -> None:
        self._maxima, self._growth_factor = [(0, -math.inf)], growth_factor

    def record_value(self, count: int, value: float) -> float:
        """Returns the gain since `count / 2`, times `growth_factor` if it exceeds the preceding gain."""
        self._maxima.append((count, max(value, self._maxima[-1][1])))
        current, half, quarter = (
            max(maximum for recorded, maximum in self._maxima if recorded <= count / k)
            for k in (1, 1.99, 3.98)
        )
        if half == -math.inf:
            return math.inf
        gain = current - half
        return gain if gain <= half - quarter else self._growth_factor * gain
