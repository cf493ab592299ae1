"""Chains and trees on the circle, where the relaxation is exact and dynamic programming solves it."""

import numpy as np

from manifoldmrf._utils.ragged import compute_starts
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials
from manifoldmrf.manifolds import circle
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.piecewise_linear import forest_kernels as kernels
from manifoldmrf.solvers.field.piecewise_linear import storage
from manifoldmrf.solvers.field.piecewise_linear.forest_unaries import Unaries, refine_knots
from manifoldmrf.solvers.state import SolverState

_TARGET_GAP = 1e-9
"""The relative gap to reach regardless of the tolerance, until the following number of knots has been processed."""
_TARGET_GAP_KNOT_BUDGET = 30_000_000
_MAX_KNOTS = 2**26
"""The capacity for one pass's messages: 1 GB."""
_MAX_NODES_AT_LOOSE_TOL = 200_000
"""On more nodes, the ball relaxation meets a loose tolerance much sooner."""
_INITIAL_KNOTS, _LEVELS_PER_PASS, _MAX_PASSES = 16, 3, 40
_MAX_CONFIDENCE_RATIO = 1e6
"""A confidence of this multiple of its node's weight sum fixes the node at its datum."""


def solve_forest(model: TVModel, run: SolverState) -> None:
    """Solve `model` if its graph has no cycle and its messages fit in memory.

    Otherwise `run` may be left unchanged.
    """
    is_loose = not model.loss.has_kink and run.tol >= 1e-5
    max_nodes = _MAX_NODES_AT_LOOSE_TOL if is_loose else _MAX_KNOTS // _INITIAL_KNOTS
    if 0 < len(model.edges) < len(model.data) <= max_nodes and run.wait_for_compilation(_compile_kernels):
        _solve_forest(model, run)


def _compile_kernels() -> None:
    model = tv_model([0, 1, 3], "circle", 1.0, "l1")
    _solve_forest(model, SolverState(model, "", 0.0))


def _solve_forest(model: TVModel, run: SolverState) -> None:
    count, edge_count = len(model.data), len(model.edges)
    incidence = Incidence.from_edges(model.edges, count)
    zero_potentials = storage.create_zero_potentials(model, np.empty(0), np.empty(0))
    forest = kernels.build_spanning_forest(incidence, zero_potentials.offsets)
    if np.count_nonzero(forest.parent_entries >= 0) < edge_count:
        return
    run.method = "tree"
    vectors = np.zeros((edge_count, 2), np.float32)
    run.update_primal(model.layout.to_field(model.data.copy()))
    run.update_dual("potentials", {"vectors": vectors})
    unaries, knot_count = _build_unaries(model, forest), 0
    messages = zero_potentials._replace(offsets=np.zeros(edge_count))
    for _ in range(_MAX_PASSES):
        angles = np.zeros(count)
        if run.gap == 0 or (sent := _compute_messages(forest, unaries, messages, angles, run)) is None:
            return
        messages = sent
        kernels.backtrack_angles(forest, messages, angles)
        run.update_primal(model.layout.to_field(_recover_point(model, forest, unaries, angles)))

        knot_count += int(messages.counts.sum()) + len(unaries.knots)
        target = run.energy * (run.tol if knot_count > _TARGET_GAP_KNOT_BUDGET else min(run.tol, _TARGET_GAP))
        starts, knots, minorant_error = refine_knots(unaries, angles, target / count, _LEVELS_PER_PASS)
        is_converged = minorant_error <= target or len(knots) == len(unaries.knots)
        if is_converged or run.remaining_seconds < 3 * run.seconds:
            in_use = messages._replace(anchors=forest.frames[model.edges[:, 1]])
            run.update_dual("potentials", {"vectors": vectors, **storage.to_arrays(in_use)})
        if is_converged or len(knots) > _MAX_KNOTS:
            return
        unaries = unaries._replace(starts=starts, knots=knots)


def _recover_point(
    model: TVModel, forest: kernels.Forest, unaries: Unaries, angles: np.ndarray
) -> np.ndarray:
    """Unit vectors (N, d). A node within rounding error of a datum takes that datum exactly."""
    point = circle.to_vectors(angles + forest.frames)
    if model.loss.has_kink and model.offsets is None:
        order = np.argsort(unaries.data)
        nearest = order[np.searchsorted(unaries.data[order], angles) % len(order)]
        point = np.where((unaries.data[nearest] == angles)[:, None], model.data[nearest], point)
    pinned = (unaries.confidence < model.confidence) & (
        np.abs(circle.wrap(angles - unaries.data)) < 3 / _MAX_CONFIDENCE_RATIO
    )
    return np.where((pinned | (angles == unaries.data))[:, None], model.data, point)


def _build_unaries(model: TVModel, forest: kernels.Forest) -> Unaries:
    # On this grid adding 2 pi is exact, so equal data keep equal knots.
    data = (
        np.round((circle.to_angles(model.data) - forest.frames) % circle.TWO_PI * 2**47)
        / 2**47
        % circle.TWO_PI
    )
    weight_sum = np.bincount(model.edges.ravel(), np.repeat(model.weights, 2), len(data))
    confidence = np.minimum(model.confidence, np.where(weight_sum > 0, _MAX_CONFIDENCE_RATIO * weight_sum, 0))
    has_knots = (confidence > 0) & (not model.loss.has_kink)
    knots = np.tile(np.arange(_INITIAL_KNOTS) * circle.TWO_PI / _INITIAL_KNOTS, np.count_nonzero(has_knots))
    return Unaries(
        model.loss.coefficients, data, confidence, compute_starts(_INITIAL_KNOTS * has_knots), knots
    )


def _compute_messages(
    forest: kernels.Forest,
    unaries: Unaries,
    messages: Potentials,
    angles: np.ndarray,
    run: SolverState,
) -> Potentials | None:
    """All the messages, reallocated if necessary. None if they would exceed the time limit or `_MAX_KNOTS`."""
    messages.counts[:] = 0
    remaining, used, started = len(angles), 0, run.seconds
    workspace, ends = np.empty((2, 0, 2)), np.empty(0, np.int64)
    while remaining:
        remaining, used, required = kernels.send_messages(
            forest, unaries, messages, angles, remaining, used, workspace, ends
        )
        # The processed nodes predict the cost of the rest, and an early exit leaves time for another method.
        processed = len(angles) - remaining
        remaining_ratio = remaining / processed if processed > len(angles) // 50 and used > 2**21 else 0.0
        is_too_slow = run.is_aborted or run.remaining_seconds < remaining_ratio * (run.seconds - started)
        if is_too_slow or used * (1 + remaining_ratio) + required > _MAX_KNOTS:
            return None
        if required > len(ends):
            workspace, ends = np.empty((2, 2 * required, 2)), np.empty(2 * required, np.int64)
        if used + required > len(messages.knots):
            knots, slopes = np.empty((2, min(2 * (used + required) + 32 * remaining, _MAX_KNOTS)))
            knots[:used], slopes[:used] = messages.knots[:used], messages.slopes[:used]
            messages = messages._replace(knots=knots, slopes=slopes)
    return messages
