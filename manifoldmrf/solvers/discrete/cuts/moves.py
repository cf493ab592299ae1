"""Initialization, preconditions and binary subproblems, shared by the move-making methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manifoldmrf._utils.compilation import inline_function, kernel, scalar_kernel
from manifoldmrf._utils.errors import InputError
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.solvers.discrete import forms, progress
from manifoldmrf.solvers.discrete.cost_preparation import find_distinct_edges, get_costs
from manifoldmrf.solvers.discrete.costs import FORBIDDEN_FRACTION, Costs, get_pair_cost
from manifoldmrf.solvers.discrete.cuts.binary import ROUNDING_TOLERANCE, roof_dual
from manifoldmrf.solvers.discrete.message_passing.sweeps import MessagePasser
from manifoldmrf.solvers.state import SolverState


def compute_initial_labels(model: DiscreteModel, run: SolverState, start: Any) -> np.ndarray:
    """Return `start`, or the rounding of one TRW-S iteration, which costs less than the moves that it saves."""
    labels = progress.initialize_labels(model, run, start)
    if start is None and not run.is_aborted:
        passer = MessagePasser(get_costs(model), reweighted=True)
        passer.run_iteration()
        if progress.submit_labels(model, run, rounded := passer.round_labels()) <= run.energy:
            return rounded
    return labels


def validate_move_conditions(model: DiscreteModel, method: str, truncate: bool) -> None:
    """Require a pairwise model on which, unless `truncate`, every move of "expansion" or "swap" is submodular."""
    progress.require_pairwise(model, method)
    if truncate:
        return
    edge, a, b, c = _find_violation(get_costs(model), find_distinct_edges(model)[0], method == "swap")
    if edge >= 0:
        requirement = "a semi-metric" if method == "swap" else "a metric"
        raise InputError(
            f"method {method!r} needs {requirement}, but {model.describe_edge(edge)} has "
            f"cost({a}, {b}) + cost({c}, {c}) > cost({a}, {c}) + cost({c}, {b}); "
            "use method 'fastpd' or 'trws', or the option truncate"
        )


class BinaryMoveSolver:
    """Moves in which a subset of the nodes selects between two labels each, and the other nodes are fixed."""

    def __init__(self, costs: Costs, is_cancelled: Callable[[], bool]) -> None:
        self._costs, self._is_cancelled = costs, is_cancelled
        self._move_indices = np.full(len(costs.nodes), -1)
        self._out_degrees = (costs.nodes["last"] - costs.nodes["middle"]).astype(np.int64)

    def solve_move(
        self, labels: np.ndarray, nodes: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> None:
        """Set `labels` at `nodes` to `first` or `second`, one of which they hold. The energy does not increase."""
        max_edge_count = int(self._out_degrees[nodes].sum())
        unary, edges, tables = (
            np.empty((len(nodes), 2)),
            np.empty((max_edge_count, 2), np.int32),
            np.empty((max_edge_count, 2, 2)),
        )
        choices = np.stack([first, second], axis=1)
        self._move_indices[nodes] = np.arange(len(nodes))
        count = _build_binary_problem(
            self._costs, labels, nodes, choices, self._move_indices, unary, edges, tables
        )
        self._move_indices[nodes] = -1
        chosen = roof_dual(unary, edges[:count], tables[:count], self._is_cancelled)
        labels[nodes] = np.where(chosen == 1, second, np.where(chosen == 0, first, labels[nodes]))

    def fuse_labels(self, labels: np.ndarray, proposal: np.ndarray) -> None:
        """Copy into `labels` the parts of `proposal` that lower the energy (Lempitsky et al., 2010)."""
        nodes = np.flatnonzero(labels != proposal)
        if nodes.size:
            self.solve_move(labels, nodes, labels[nodes], proposal[nodes])


@inline_function
def _violates_triangle_inequality(costs: Costs, edge: int, a: int, b: int, c: int) -> bool:
    direct = get_pair_cost(costs, edge, a, b) + get_pair_cost(costs, edge, c, c)
    detour = get_pair_cost(costs, edge, a, c) + get_pair_cost(costs, edge, c, b)
    max_cost = costs.edges[edge].weight * costs.tables[costs.edges[edge].table].max_cost
    return (
        direct > detour + ROUNDING_TOLERANCE * min(max_cost, costs.scale + direct)
        and detour < FORBIDDEN_FRACTION * costs.penalty
    )


@kernel
def _find_violation(costs: Costs, edges: np.ndarray, swap: bool) -> tuple[int, int, int, int]:
    for edge in edges:
        table = costs.tables[costs.edges[edge].table]
        if len(costs.offsets) == 0 and table.form in (forms.RING, forms.METRIC):
            continue
        shared = np.int64(min(table.rows, table.columns))
        for c in range(shared):
            for a in range(shared if swap else np.int64(table.rows)):
                for b in range(a if swap else 0, a + 1 if swap else np.int64(table.columns)):
                    if _violates_triangle_inequality(costs, edge, a, b, c):
                        return edge, a, b, c
    return -1, 0, 0, 0


@scalar_kernel
def _build_binary_problem(
    costs: Costs,
    labels: np.ndarray,
    nodes: np.ndarray,
    choices: np.ndarray,
    move_indices: np.ndarray,
    unary: np.ndarray,
    edges: np.ndarray,
    tables: np.ndarray,
) -> int:
    count = 0
    for index in range(len(nodes)):
        node = costs.nodes[nodes[index]]
        for z in range(2):
            unary[index, z] = costs.unary[node.start + choices[index, z]]
        for slot in range(node.first, node.last):
            edge, is_head = np.int64(costs.incident[slot]), slot < node.middle
            other = costs.edges[edge].tail if is_head else costs.edges[edge].head
            if move_indices[other] < 0:
                for z in range(2):
                    a, b = (
                        (labels[other], choices[index, z]) if is_head else (choices[index, z], labels[other])
                    )
                    unary[index, z] += get_pair_cost(costs, edge, a, b)
            elif not is_head:
                edges[count, 0], edges[count, 1] = index, move_indices[other]
                for z in range(2):
                    for y in range(2):
                        tables[count, z, y] = get_pair_cost(
                            costs, edge, choices[index, z], choices[move_indices[other], y]
                        )
                count += 1
    return count
