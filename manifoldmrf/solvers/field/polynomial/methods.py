"""The methods "sdp" and "first-order": the hierarchy of polynomial potentials, with rounding and refinement."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import SolverError
from manifoldmrf._utils.resources import get_available_bytes
from manifoldmrf.certificates.field.polynomial_terms import find_lifted_nodes
from manifoldmrf.manifolds import harmonics
from manifoldmrf.models.polynomial import PolynomialModel, as_polynomial
from manifoldmrf.models.result import Result
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.driver import run_active_set_ascent
from manifoldmrf.solvers.field.polynomial import initialization
from manifoldmrf.solvers.field.polynomial.family import PolynomialFamily
from manifoldmrf.solvers.field.polynomial.rounding import round_moments
from manifoldmrf.solvers.field.refine import refine_point
from manifoldmrf.solvers.sos import memory
from manifoldmrf.solvers.sos.dual import PolynomialDual
from manifoldmrf.solvers.sos.levels import choose_level, get_matrix_shapes
from manifoldmrf.solvers.sos.lifting import LiftedProgram
from manifoldmrf.solvers.state import SolverState

_CHECKS_PER_ROUNDING = 6
_EARLY_DESCENT_SHARE = 0.2
_MAX_CLARABEL_WIDTH = 26
_MIN_CONIC_TOLERANCE = 1e-6
"""Neither solver reaches a smaller relative error on these programs in practical time."""


def solve_sdp(
    model: TVModel | PolynomialModel,
    run: SolverState,
    *,
    degree: int | None = None,
    order: int | None = None,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
) -> None:
    """Solve one level of the hierarchy as a semidefinite program, through CVXPY.

    Args:
        model: A TV or polynomial model.
        run: Receives the points, the certificates and the moments.
        degree: The degree of the potentials. By default 2, or that of the model's polynomials if it is higher.
        order: The nodes' sums of squares have degree `2 * order`. By default the minimum for `degree`.
        solver: The name of an installed CVXPY solver. By default Clarabel where it is the faster one, and SCS
            otherwise or if `solver_options` is given.
        solver_options: Settings that are passed to that solver.

    Raises:
        InputError: If an option is invalid, the hierarchy does not support the model's terms, or the program
            would not fit in memory.
    """
    polynomial = as_polynomial(model)
    level, base = choose_level(polynomial, degree, order), polynomial.base
    shapes = get_matrix_shapes(polynomial, level, len(base.data), len(base.edges))
    is_default = solver is None
    if solver is None:
        solver = "CLARABEL" if solver_options is None and _is_clarabel_faster(shapes) else "SCS"
    required_bytes = memory.estimate_sdp_bytes(shapes, str(solver))
    memory.check_available_memory(shapes, required_bytes, "use method='first-order', or a lower degree")
    from manifoldmrf.solvers.sos import sdp

    solver = sdp.validate_solver(solver, solver_options)
    start, edges = initialization.initialize_from_data(polynomial, level, run), np.arange(len(base.edges))
    if _supports_ball(polynomial) and not base.loss.is_linear:
        # The ball's node minima need no polynomial minorant, and its point gives the minorants' tangent points.
        start = initialization.initialize_from_ball(start, run, ridges=False)
    # The solver's accuracy depends on the energy, and it may be aborted before it has any moments.
    _refine_early(model, run, start.primal)
    dual = start.dual
    if len(find_lifted_nodes(polynomial, edges)) and not run.is_aborted:
        lifting = LiftedProgram(dual, edges)
        residual = lifting.estimate_residual_tolerance(run.energy, max(run.tol, _MIN_CONIC_TOLERANCE))
        try:
            solution = sdp.solve_program(
                lifting.program, run, solver, residual, solver_options, well_scaled=True
            )
        except SolverError:
            if not is_default or solver == "SCS":
                raise
            solution = sdp.solve_program(lifting.program, run, "SCS", residual, well_scaled=True)
        if solution:
            dual = lifting.to_dual(solution)
            run.update_dual("polynomial", dual.to_arrays())
    _finalize_result(model, run, start, dual)


def solve_first_order(
    model: TVModel | PolynomialModel,
    run: SolverState,
    *,
    degree: int | None = None,
    order: int | None = None,
    start: Result | None = None,
) -> None:
    """Solve the programs of `solve_sdp` by ADMM in JAX, from a warm start and on an active set.

    Args:
        model: A TV or polynomial model.
        run: Receives the points, the certificates and the moments.
        degree: As for `solve_sdp`.
        order: As for `solve_sdp`.
        start: A previous result for this model, from the ball relaxation or a degree that is no higher.

    Raises:
        InputError: As for `solve_sdp`, or if `start` does not match the model or the level.
    """
    polynomial = as_polynomial(model)
    level, base = choose_level(polynomial, degree, order), polynomial.base
    run.method, run.details["iterations"] = "first-order", 0
    if polynomial.node_polynomials is not None or not polynomial.geodesic:
        shapes = get_matrix_shapes(polynomial, level, len(base.data), len(base.edges))
        memory.check_available_memory(
            shapes, memory.estimate_admm_bytes(shapes), "use a lower degree, or fewer nodes"
        )
    if start is not None:
        initialization.validate_start(polynomial, level, run, start)
    first = initialization.initialize_from_data(polynomial, level, run)
    candidates = (
        [first] if start is None else [first, initialization.initialize_from_result(first, run, start)]
    )
    if _supports_ball(polynomial) and not run.should_stop:
        candidates.append(initialization.initialize_from_ball(first, run, ridges=True, previous=start))
    best = max(reversed(candidates), key=lambda candidate: candidate.bound)
    dual = best.dual
    # Where the ball relaxation applies, it is degree 1.
    if level.degree > 1 or not _supports_ball(polynomial):
        _refine_early(model, run, best.primal)
        check_counter = itertools.count(1)

        def round_periodically(iterate: PolynomialDual) -> None:
            if next(check_counter) % _CHECKS_PER_ROUNDING == 0 and not run.should_stop:
                _refine_early(model, run, round_moments(polynomial, run, _compute_moments(best, iterate)))

        family = PolynomialFamily(best.dual, run, best.primal, round_periodically)
        run_active_set_ascent(family)
        dual = family.dual
    _finalize_result(model, run, best, dual)


def _refine_early(model: TVModel | PolynomialModel, run: SolverState, point: np.ndarray) -> None:
    """Descend within a part of the remaining time, so that the rest is left for the bound."""
    inner = run.create_child(model, time_limit=_EARLY_DESCENT_SHARE * run.remaining_seconds)
    inner.lower_bound = run.lower_bound
    refine_point(model, inner, point)
    run.update_primal(inner.x)


def _is_clarabel_faster(shapes: list[tuple[int, int]]) -> bool:
    """Its time grows with the sixth power of a matrix's width, and that of SCS with the third."""
    is_narrow = max(width for _, width in shapes) <= _MAX_CLARABEL_WIDTH
    return is_narrow and memory.estimate_sdp_bytes(shapes, "CLARABEL") <= get_available_bytes()


def _supports_ball(model: PolynomialModel) -> bool:
    return model.geodesic and model.node_polynomials is None and len(model.base.edges) > 0


def _compute_moments(start: initialization.Start, dual: PolynomialDual) -> np.ndarray:
    """(N, M) moments. A node with only a mean gets the harmonic measure of that point."""
    moments = harmonics.evaluate(start.means, 2 * dual.level.node_order)
    if nodes := dual.blocks.get("node"):
        masses = nodes.moments[:, 0, :1]
        moments[nodes.indices] = np.divide(
            nodes.moments[:, 0], masses, out=moments[nodes.indices], where=masses > 0.1
        )
    return moments


def _finalize_result(
    model: TVModel | PolynomialModel, run: SolverState, start: initialization.Start, dual: PolynomialDual
) -> None:
    moments = _compute_moments(start, dual)
    run.details |= {"moments": dual.model.layout.scatter(moments), "degree": dual.level.degree}
    if not run.is_certified:
        refine_point(model, run, round_moments(dual.model, run, moments))
