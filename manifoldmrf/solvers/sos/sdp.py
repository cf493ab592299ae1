"""Solve a `Program` through CVXPY. All that depends on CVXPY or on one of its solvers is here."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from manifoldmrf._utils.errors import InputError, SolverError
from manifoldmrf.manifolds.squares import get_matrix_size, pack, unpack
from manifoldmrf.solvers.sos.program import Program, Solution
from manifoldmrf.solvers.state import SolverState

_SCS_INTERRUPTED = -5


def validate_solver(solver: Any, options: Any = None) -> str:
    """Return CVXPY's name for `solver`, after checking that it is installed and that `options` is a mapping."""
    if not isinstance(solver, str):
        raise InputError(f"solver must be the name of a CVXPY solver, such as 'SCS', not {solver!r}")
    if not isinstance(options, Mapping | None):
        raise InputError(f"solver_options must be a dict of the solver's settings, not {options!r}")
    if solver.upper() not in (installed := cp.installed_solvers()):
        raise SolverError(f"the solver {solver!r} is not installed; CVXPY has {', '.join(installed)}")
    return solver.upper()


def solve_program(
    program: Program,
    run: SolverState,
    solver: str = "SCS",
    accuracy: float = 1e-6,
    options: Mapping[str, Any] | None = None,
    well_scaled: bool = False,
) -> Solution | None:
    """Return the solver's last iterate, or None if `run` was aborted before there was one.

    Times and the iteration count go to `run.details["sdp"]`.

    Args:
        program: The sum-of-squares program.
        run: Supplies the time limit and Ctrl-C.
        solver: An installed CVXPY solver for semidefinite programs.
        accuracy: The tolerance on the residuals for SCS, and if `well_scaled` for Clarabel.
        options: Solver-specific settings, which override those above.
        well_scaled: The costs and moments are of order 1, so SCS can use a fixed scale. Its adaptive scale
            drifts on degenerate programs, and needs several times as many iterations on the hierarchy's.
    """
    solver = validate_solver(solver, options)
    start_time = time.perf_counter()
    problem, read_solution = _build_moment_problem(program)
    try:
        data, chain, inverse = problem.get_problem_data(solver, canon_backend="SCIPY", solver_opts={})
        build_end_time = time.perf_counter()
        if run.is_aborted:
            return None
        settings = _build_settings(solver, accuracy, run.remaining_seconds, well_scaled) | dict(options or {})
        raw = _run_interruptibly(lambda: chain.solve_via_data(problem, data, solver_opts=settings), run)
        if solver == "SCS" and raw is not None and raw["info"]["status_val"] == _SCS_INTERRUPTED:
            signal.raise_signal(signal.SIGINT)  # SCS consumed the signal, and returns no iterate
            return None
        if raw is None:
            return None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.unpack_results(raw, chain, inverse)
        if problem.status not in cp.settings.SOLUTION_PRESENT:
            raise cp.SolverError(f"it reports that the program is {problem.status}")
        solution = read_solution()
    except (cp.SolverError, TypeError, ValueError, OverflowError) as error:
        if run.is_aborted:
            return None
        raise SolverError(f"{solver} failed: {error}") from error
    run.details["sdp"] = {
        "solver": solver,
        "status": problem.status,
        "iterations": problem.solver_stats.num_iters,
        "build_seconds": build_end_time - start_time,
        "solve_seconds": time.perf_counter() - build_end_time,
    }
    return solution


def _build_moment_problem(program: Program) -> tuple[cp.Problem, Callable[[], Solution]]:
    """The dual program, which has far fewer unknowns, with one constraint for each whole batch."""
    batches = program.batches
    moments = {name: cp.Variable(batch.constant.size) for name, batch in batches.items()}
    cones = {}
    for name, batch in batches.items():
        count, width = len(batch.constant), get_matrix_size(batch.squares.packed_size)
        to_matrix = sparse.csr_array(unpack(batch.squares.gram_map).reshape(-1, width**2).T)
        entries = sparse.kron(sparse.eye_array(count), to_matrix, format="csc") @ moments[name]
        cones[name] = cp.PSD(cp.reshape(entries, (count, width, width), order="C"))
    sums = sum(
        batch.build_linear_map(len(program.objective)).T @ moments[name] for name, batch in batches.items()
    )
    balance = cp.Zero(sums + program.objective)
    cost = sum(batch.constant.ravel() @ moments[name] for name, batch in batches.items())

    def read_solution() -> Solution:
        solution = Solution(
            np.ravel(balance.dual_value),
            {name: pack(np.asarray(cone.dual_value).reshape(cone.shape)) for name, cone in cones.items()},
            {
                name: np.asarray(moments[name].value).reshape(batch.constant.shape)
                for name, batch in batches.items()
            },
        )
        arrays = solution.variables, *solution.grams.values(), *solution.moments.values()
        if not all(np.isfinite(array).all() for array in arrays):
            raise cp.SolverError("its solution is not finite")
        return solution

    return cp.Problem(cp.Minimize(cost), [balance, *cones.values()]), read_solution


def _build_settings(solver: str, accuracy: float, seconds: float, well_scaled: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"eps_abs": accuracy, "eps_rel": accuracy} if solver == "SCS" else {}
    if solver == "SCS" and well_scaled:
        settings |= {"adaptive_scale": False, "scale": 0.3, "max_iters": 20_000}
    if solver == "CLARABEL":
        settings["accept_unknown"] = True  # a stalled iterate still gives a checked bound
    if solver == "CLARABEL" and well_scaled:
        # The cones are dense, and the checker corrects the residuals that refinement would reduce. With the
        # default regularization, the factorization breaks down near these programs' degenerate optima.
        settings |= {"direct_solve_method": "faer", "max_threads": 1, "chordal_decomposition_enable": False}
        settings |= {"iterative_refinement_enable": False, "static_regularization_constant": 1e-7}
        settings |= dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), accuracy)
    if math.isfinite(seconds) and solver in ("SCS", "CLARABEL"):
        settings["time_limit_secs" if solver == "SCS" else "time_limit"] = max(seconds, 1e-3)
    return settings


def _run_interruptibly(job: Callable[[], Any], run: SolverState) -> Any:
    """Run `job` in a daemon thread, since most solvers ignore SIGINT. Returns None if the thread is abandoned."""
    future: Future[Any] = Future()

    def run_job() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_job, daemon=True).start()
    while not (wait([future], timeout=0.05).done or run.is_aborted):
        # SCS installs a signal handler that loses a SIGINT during its setup.
        if threading.current_thread() is threading.main_thread() and (
            handler := signal.getsignal(signal.SIGINT)
        ):
            signal.signal(signal.SIGINT, handler)
    # A solver that stops at the time limit needs a grace period to return its last iterate.
    grace_seconds = 2 + 0.1 * run.seconds if run.remaining_seconds == 0 else 0.5
    return future.result() if wait([future], timeout=grace_seconds).done else None
