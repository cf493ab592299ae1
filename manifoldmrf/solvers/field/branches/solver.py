"""The method "branches": local descent, then ascent on the branch relaxation, whose choices restart the descent."""

import functools
import math
from collections.abc import Callable

import numpy as np

from manifoldmrf.certificates.field.branches.checker import compute_node_bounds, pack_rows
from manifoldmrf.certificates.field.branches.edges import Branches, find_branches
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.branches.ascent import Ascent
from manifoldmrf.solvers.field.branches.descent import Descent
from manifoldmrf.solvers.field.branches.fusion import try_branches
from manifoldmrf.solvers.field.branches.graph import select_codes
from manifoldmrf.solvers.field.branches.kernels import LANES
from manifoldmrf.solvers.state import SolverState

_MAX_ROUNDS = 8
_MIN_TOLERANCE = 1e-13
_DESCENT_SHARE, _ASCENT_SHARE = 0.7, 0.2
"""The parts of the tolerance that each may leave."""
_LARGE_EDGE_COUNT = 100_000
_STALL_RATIO = 0.9


def solve(model: TVModel, run: SolverState, max_gap: float = math.inf) -> None:
    """Alternate between the two until the gap meets the tolerance, no longer falls, or exceeds `max_gap`."""
    run.method, simd_count = "branches", math.ceil(model.layout.components / LANES)
    if not len(model.edges) or not run.wait_for_compilation(_get_compilation_job(simd_count, False)):
        _submit_data(model, run)
        return

    def is_aborted() -> bool:
        return run.is_aborted

    if model.loss.has_kink:
        # The data can be a minimizer, which the descent would reach only in the limit.
        run.update_primal(to_field(model, model.data))
    descent, tol, previous_gap = Descent(model), max(run.tol, _MIN_TOLERANCE), math.inf
    branches = find_branches(model, descent.codes)
    descent.converge(_DESCENT_SHARE * tol, is_aborted)
    if _needs_ascent(model, branches):
        run.wait_for_compilation(_get_compilation_job(simd_count, True))
    for round_number in range(1, _MAX_ROUNDS + 1):
        rows, chosen = _ascend(descent, branches, tol, round_number, is_aborted)
        run.update_dual("branches", {"vectors": rows})
        has_changes = bool((chosen != descent.chosen).any())
        is_too_loose = descent.energy - run.lower_bound > max_gap * descent.energy
        if descent.energy - run.lower_bound > tol * descent.energy and not is_too_loose:
            if has_changes:
                gap = 1 - run.lower_bound / descent.energy
                try_branches(descent, chosen, max(tol / 3 / round_number, gap / 30), is_aborted)
            else:
                descent.converge(tol / 5**round_number, is_aborted)
        run.update_primal(to_field(model, descent.get_point()))
        # Where the branches cause the gap, further rounds remove only a small part of it.
        is_too_costly = has_changes and run.gap > 2 * tol and len(model.edges) > _LARGE_EDGE_COUNT
        if run.should_stop or is_too_loose or is_too_costly or run.gap > _STALL_RATIO * previous_gap:
            return
        previous_gap = run.gap


def estimate_gap(descent: Descent, tol: float, should_stop: Callable[[], bool]) -> float:
    """The relative gap after one round from a converged `descent`."""
    rows, chosen = _ascend(descent, find_branches(descent.model, descent.codes), tol, 1, should_stop)
    bound = compute_node_bounds(descent.model, rows).sum()
    if descent.energy - bound > tol * descent.energy:
        try_branches(descent, chosen, tol / 3, should_stop)
    return float(1 - bound / descent.energy) if descent.energy else 0.0


def refine_nodes(
    model: TVModel,
    point: np.ndarray,
    rows: np.ndarray,
    is_free: np.ndarray,
    tol: float,
    should_stop: Callable[[], bool],
) -> tuple[np.ndarray, np.ndarray]:
    """Improve `point` (N, d) and a certificate's `rows` at the nodes in the mask `is_free` and between them."""
    point = model.symmetry.align(_get_references(model, point), point, model.phases)
    descent = Descent(model, point, rows, is_free)
    descent.converge(tol / 3, should_stop)
    rows, chosen = _ascend(descent, find_branches(model, descent.codes), tol, 2, should_stop)
    if (chosen != descent.chosen).any():
        try_branches(descent, chosen, tol / 3, should_stop)
    return to_field(model, descent.get_point()), rows


def to_field(model: TVModel, point: np.ndarray) -> np.ndarray:
    """`point` (N, d) in the user's layout, with each value the equivalent nearest to the input."""
    references = _get_references(model, point)
    if model.replaced_data is not None:
        references[model.replaced_data[0]] = model.replaced_data[1]
    return model.layout.to_field(model.symmetry.align(references, point, model.phases))


def _needs_ascent(model: TVModel, branches: Branches) -> bool:
    """Whether an edge has several possible branches, or a node has no data term."""
    return bool(branches.is_possible.sum() > len(model.edges) or not model.confidence.all())


def _ascend(
    descent: Descent, branches: Branches, tol: float, effort: int, should_stop: Callable[[], bool]
) -> tuple[np.ndarray, np.ndarray]:
    """A certificate's rows, and the branches that they favour."""
    if not _needs_ascent(descent.model, branches):
        vectors = descent.vectors[..., : descent.model.layout.components]
        return pack_rows(vectors, descent.shifts, descent.codes), descent.chosen
    ascent = Ascent(descent, branches)
    ascent.run(_ASCENT_SHARE * tol * descent.energy, effort, should_stop)
    return ascent.pack_rows(), ascent.chosen


def _get_references(model: TVModel, point: np.ndarray) -> np.ndarray:
    """The data, in a new array. A node without data keeps the equivalent that it has at `point`."""
    return np.where(model.layout.gather(model.present)[:, None], model.data, point)


def _submit_data(model: TVModel, run: SolverState) -> None:
    """Submit the data, and dual variables of 0. Neither needs compiled code."""
    run.update_primal(to_field(model, model.data))
    codes = select_codes(model, model.data)
    vectors = np.zeros((*codes.shape, model.layout.components))
    run.update_dual("branches", {"vectors": pack_rows(vectors, vectors[..., 0], codes)})


@functools.cache
def _get_compilation_job(simd_count: int, with_ascent: bool) -> Callable[[], None]:
    """A job that compiles the kernels for rows of `simd_count` SIMD vectors."""

    def compile_kernels() -> None:
        descent = Descent(tv_model(np.eye(2, simd_count * LANES) + 1, "axis", 1.0))
        descent.converge(1.0)
        if with_ascent:
            Ascent(descent, find_branches(descent.model, descent.codes)).run(math.inf, 1, bool)

    return compile_kernels
