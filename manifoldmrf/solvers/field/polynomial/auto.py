"""The default method for polynomial models: the ball relaxation where it applies, then the hierarchy."""

import math

from manifoldmrf.certificates.field.quadratic import build_quadratics, supports_model
from manifoldmrf.manifolds import harmonics
from manifoldmrf.models.polynomial import PolynomialModel
from manifoldmrf.models.result import Result
from manifoldmrf.solvers.field.polynomial.family import compute_edge_capacity
from manifoldmrf.solvers.field.polynomial.methods import solve_first_order
from manifoldmrf.solvers.field.polynomial.quadratic import solve_linear, solve_quadratic
from manifoldmrf.solvers.sos.levels import choose_level
from manifoldmrf.solvers.state import SolverState

_SMALL_EDGE_COUNT, _MAX_EDGE_COUNT = 300, 10_000
_MIN_HIERARCHY_GAP = 1e-2


def solve(
    model: PolynomialModel,
    run: SolverState,
    *,
    degree: int | None = None,
    order: int | None = None,
    start: Result | None = None,
) -> None:
    """The method "auto". Any option selects "first-order", which documents them."""
    if supports_model(model) and degree is None and order is None and start is None:
        quadratics = build_quadratics(model)
        (solve_linear if quadratics.matrices is None else solve_quadratic)(model, run, quadratics)
        if run.should_stop or quadratics.matrices is None or not _is_hierarchy_useful(model, run):
            moments = harmonics.evaluate(model.layout.to_vectors(run.x), 2)
            run.details |= {"moments": model.layout.scatter(moments), "degree": 1}
            return
    solve_first_order(model, run, degree=degree, order=order, start=start)


def _is_hierarchy_useful(model: PolynomialModel, run: SolverState) -> bool:
    """The hierarchy takes about a hundred times as long, so a large model needs a large gap to justify it."""
    edge_count = len(model.base.edges)
    if edge_count > compute_edge_capacity(model, choose_level(model, None)):
        return False
    is_affordable = edge_count <= _MAX_EDGE_COUNT or math.isfinite(run.remaining_seconds)
    return edge_count <= _SMALL_EDGE_COUNT or (is_affordable and run.gap > _MIN_HIERARCHY_GAP)
