"""The lifted relaxation (Kenis and others, ECCV 2024): solve it, take the measures' means, round and refine."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.resources import get_available_bytes
from manifoldmrf._utils.validation import validate_integer
from manifoldmrf.certificates.pose.basis import MAX_ORDER, get_basis
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.details import record_details
from manifoldmrf.solvers.pose.initialization import compute_chordal_start
from manifoldmrf.solvers.pose.lifting import Lifting, get_order
from manifoldmrf.solvers.pose.objective import Objective
from manifoldmrf.solvers.pose.trust_region import refine_state
from manifoldmrf.solvers.sos import memory
from manifoldmrf.solvers.sos.program import Solution
from manifoldmrf.solvers.state import SolverState

_FIRST_ORDER = "first-order"
# F's minimum is much smaller than its coefficients, so the default tolerances would weaken the bound.
_SOLVER_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_feas": 1e-11, "tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11},
    "SCS": {"eps_abs": 1e-8, "eps_rel": 1e-8, "max_iters": 30_000, "scale": 0.03, "adaptive_scale": False},
}


def solve(
    model: PoseGraph,
    run: SolverState,
    *,
    degree: int = 2,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    iterations: int = 10_000,
) -> None:
    """Solve the lifted relaxation, round it, and refine the result.

    Args:
        model: The pose graph.
        run: Receives the point, the certificate, and the poses `relaxed` (before rounding), `rounded` and `refined`.
        degree: The degree of the potentials: up to 6 in 2-D, and up to 4 in 3-D. Degree 2 is solved first.
        solver: "first-order", or a CVXPY solver. Default Clarabel up to degree 2, if its estimated cost is low.
        solver_options: Options for the CVXPY solver.
        iterations: The iteration limit of the first-order solver.

    Raises:
        InputError: An option is invalid, or the program does not fit in memory.
    """
    if not model.is_pure:
        raise InputError(
            "the method 'lifted' does not support landmarks, priors or semidefinite information; use 'global'"
        )
    degree = validate_integer("degree", degree, least=1)
    iterations = validate_integer("iterations", iterations, least=1)
    if get_order(degree) > MAX_ORDER[model.dim]:
        raise InputError(
            f"in {model.dim}-D the degree can be at most {2 * MAX_ORDER[model.dim]}, not {degree}"
        )
    # Degree 2 is much cheaper and often tight, and its bound remains if the higher degree converges slowly.
    stages = {
        stage_degree: _select_solver(model, stage_degree, solver, solver_options)
        for stage_degree in (min(degree, 2), degree)
    }
    run.details |= dict.fromkeys(("relaxed", "rounded", "refined", "relaxation_value"))
    with record_details(model, run):
        _solve_stages(model, run, stages, solver_options, iterations)


def _solve_stages(
    model: PoseGraph,
    run: SolverState,
    stages: dict[int, str],
    solver_options: Mapping[str, Any] | None,
    iterations: int,
) -> None:
    objective = Objective(model)
    start = compute_chordal_start(objective)
    run.update_primal(objective.to_point(start))
    for stage_degree, name in stages.items():
        if run.should_stop:
            break
        lifting = Lifting(model, stage_degree, objective.to_motions(start)[:, :-1, -1])
        run.details |= {"degree": stage_degree, "solver": name}
        if name == _FIRST_ORDER:
            _run_first_order(lifting, objective, run, iterations)
        else:
            from manifoldmrf.solvers.sos import sdp

            options = _SOLVER_OPTIONS.get(name, {}) | dict(solver_options or {})
            if (solution := sdp.solve_program(lifting.program, run, name, options=options)) is not None:
                _update_solution(lifting, solution, objective, run)


def _select_solver(graph: PoseGraph, degree: int, solver: Any, options: Any) -> str:
    count = len(graph.edges)
    width = len(get_basis(graph.dim, graph.has_positions, get_order(degree)).functions)
    shapes = [(count, width)]
    if solver is None:
        # Clarabel factors a dense block of each packed matrix's size, and stalls early at the higher degrees.
        is_affordable = degree <= 2 and count * (width * (width + 1) / 2) ** 3 < 2e10
        fits_memory = memory.estimate_sdp_bytes(shapes, "CLARABEL") < get_available_bytes()
        solver = "CLARABEL" if options is not None or (is_affordable and fits_memory) else _FIRST_ORDER
    if solver == _FIRST_ORDER:
        if options is not None:
            raise InputError("solver_options are for CVXPY's solvers, not for the first-order one")
        required_bytes = memory.estimate_admm_bytes(shapes)
    else:
        from manifoldmrf.solvers.sos import sdp

        solver = sdp.validate_solver(solver, options)
        required_bytes = memory.estimate_sdp_bytes(shapes, solver)
    memory.check_available_memory(shapes, required_bytes, "lower the degree, or use the method 'global'")
    return solver


def _run_first_order(lifting: Lifting, objective: Objective, run: SolverState, iterations: int) -> None:
    from manifoldmrf.solvers.sos import admm

    solver = admm.Solver(lifting.program, precision=1e-11)
    iteration, previous_value, imbalance = 0, math.inf, 1.0
    while iteration < iterations:
        progress = solver.advance(min(max(iteration // 4, 20), 500, iterations - iteration), run, imbalance)
        iteration = run.details["iterations"] = progress.iterations
        bound = _update_solution(lifting, solver.get_solution(), objective, run)
        dual_value, value = lifting.energy_unit * np.array(
            [progress.sum_of_squares_value, progress.moment_value]
        )
        if (
            run.should_stop
            or max(abs(value - run.lower_bound), abs(value - previous_value)) <= run.tol * run.energy / 4
        ):
            break
        # The positions' radii amplify errors in the Gram matrices, which the solver's residuals do not show.
        checker_loss, duality_gap = abs(dual_value - bound), abs(dual_value - value) + 1e-300
        imbalance = (
            2.0 if dual_value > bound == 0 else float(np.clip(0.3 * checker_loss / duality_gap, 0.5, 2))
        )
        previous_value = value


def _update_solution(lifting: Lifting, solution: Solution, objective: Objective, run: SolverState) -> float:
    graph, means = lifting.graph, lifting.compute_means(solution)
    state = objective.evaluate_rotations(rotations.project_matrices(means[:, :-1, :-1]))
    rounded = objective.to_point(state)
    refined = objective.to_point(refine_state(objective, state, run).state)
    to_input_frame = graph.to_motions(rounded) @ rigid.invert_poses(objective.to_motions(state))
    run.details |= {"relaxed": graph.to_point(to_input_frame @ means), "rounded": rounded, "refined": refined}
    run.details["relaxation_value"] = float(
        lifting.program.objective @ solution.variables * lifting.energy_unit
    )
    run.update_primal(refined)
    return run.update_dual("pose_lifted", lifting.build_certificate(solution, run.energy))
