"""The option `start`: conversion of an earlier solution or an initial guess to the rotations of all nodes."""

import collections
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, check_choice
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import check_motions, get_dimension, to_motions
from manifoldmrf.models.result import Result
from manifoldmrf.solvers.pose.charts import apply_multipliers, compute_multipliers
from manifoldmrf.solvers.pose.initialization import chain_odometry
from manifoldmrf.solvers.pose.objective import Objective, State

_STATIONARY_DECREASE = 1e-11


def evaluate_start(objective: Objective, start: Any) -> State:
    """Return the state with the rotations of `start`, and those of the other poses chained from them."""
    graph = objective.graph
    indices, items = _resolve_start(graph, start)
    is_given = ~np.isnan(items.reshape(len(items), -1)).any(axis=1)
    motions = items[is_given]
    if not isinstance(start, Result):
        check_motions(motions, graph.has_positions, lambda k: f"start[{np.flatnonzero(is_given)[k]}]")
        motions = to_motions(motions, graph.has_positions)
    matrices = np.tile(np.eye(graph.dim), (graph.node_count, 1, 1))
    matrices[graph.variable_count :] = graph.node_values[graph.variable_count :, :-1, :-1]
    matrices[indices[is_given]] = motions[:, : graph.dim, : graph.dim]
    is_known = np.arange(graph.node_count) >= graph.size
    is_known[indices[is_given]] = True
    if not is_known.all():
        _chain_rotations(graph, matrices, is_known)
    return objective.evaluate_rotations(matrices)


def is_stationary(objective: Objective, state: State) -> bool:
    """Test without a factorization whether rotating single poses could lower F by a negligible fraction only."""
    graph, pattern = objective.graph, objective.pattern
    tangent = state.gradient - apply_multipliers(
        compute_multipliers(state.frames, state.gradient), state.frames
    )
    tangent[objective.anchors] = 0
    stiffness = (
        pattern.sum_at_tails @ objective.weights[:, 0] + pattern.sum_at_heads @ objective.weights[:, 0]
    )
    squares = np.einsum("nij,nij->n", tangent, tangent)
    decrease = np.divide(squares, stiffness, out=np.where(squares > 0, np.inf, 0), where=stiffness > 0).sum()
    return bool(decrease <= _STATIONARY_DECREASE * state.energy + graph.resolution)


def _resolve_start(graph: PoseGraph, start: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return pose indices, and their values as rows or matrices."""
    indices = None
    if isinstance(start, str):
        check_choice("start", start, ("odometry", "vertices"))
        if start == "vertices" and graph.vertices is None:
            raise InputError("the graph does not have a vertex for any pose; start from the odometry")
        start = graph.vertices if start == "vertices" else chain_odometry(graph)
    elif isinstance(start, Result):
        if (
            "ids" not in start.details
            or start.x.shape[1:] != (graph.dim + graph.has_positions,) * 2
            or start.landmarks.shape[1] != graph.dim
        ):
            raise InputError(f"start must be the result of a graph of the same group as {graph}")
        ids = start.ids.astype(graph.ids.dtype)
        indices = np.searchsorted(graph.ids, ids).clip(max=graph.size - 1)
        if not (is_shared := graph.ids[indices] == ids).any():
            raise InputError("start is the result of a graph that has no pose id in common with this one")
        indices, start = indices[is_shared], start.x[is_shared]
    items = as_array("start", start).astype(float, copy=False)
    if get_dimension("start", items, graph.has_positions) != graph.dim or not 0 < len(items) <= graph.size:
        raise InputError(
            f"start must hold 1 to {graph.size} poses in {graph.dim}-D, but has shape {items.shape}"
        )
    return np.arange(len(items)) if indices is None else indices, items


def _chain_rotations(graph: PoseGraph, matrices: np.ndarray, is_known: np.ndarray) -> None:
    """Fill `matrices` in place, by a breadth-first search from the known poses along the rotation terms."""
    indices = np.flatnonzero(~is_known[graph.edges].all(axis=1) & (graph.kappa > 0))
    neighbours = collections.defaultdict(list)
    for (tail, head), step in zip(
        graph.edges[indices].tolist(), graph.measurements[indices, :-1, :-1], strict=True
    ):
        neighbours[tail].append((head, step))
        neighbours[head].append((tail, step.T))
    queue = collections.deque(node for node in neighbours if is_known[node])
    while queue:
        node = queue.popleft()
        for neighbour, step in neighbours[node]:
            if not is_known[neighbour]:
                matrices[neighbour], is_known[neighbour] = matrices[node] @ step, True
                queue.append(neighbour)
