"""Binary problems given as plain arrays: unary (N, 2), edges (E, 2) and tables (E, 2, 2)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from manifoldmrf._utils.compilation import inline_function, scalar_kernel
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.solvers.discrete.cuts.roof_duality import UNLABELLED, BinaryTerms, RoofNetwork

ROUNDING_TOLERANCE = 64 * float(np.finfo(float).eps)
"""A second difference below this fraction of its entries is treated as zero."""


def min_cut(unary: Any, edges: Any, tables: Any, cancelled: Callable[[], bool] = lambda: False) -> np.ndarray:
    """Minimize a submodular binary energy exactly, by a minimum cut.

    Args:
        unary: (N, 2) costs of the labels 0 and 1, which may be +inf.
        edges: (E, 2) node indices.
        tables: (E, 2, 2) costs, indexed by the edge, its first node's label and its second node's label.
        cancelled: Polled during the flow computation. If it returns True, all labels are -1.

    Returns:
        (N,) int8 labels: among all minimizers, the one with the fewest ones.

    Raises:
        InputError: If a table is not submodular, a cost is NaN or -inf, or a shape or node index is invalid.
    """
    terms = _build_terms(unary, edges, tables)
    for edge in np.flatnonzero(terms.flipped)[:1]:
        raise InputError(f"edge {edge} is not submodular: it has t00 + t11 > t01 + t10; use roof_dual")
    return RoofNetwork(terms, doubled=False).solve(cancelled)


def roof_dual(
    unary: Any, edges: Any, tables: Any, cancelled: Callable[[], bool] = lambda: False
) -> np.ndarray:
    """Find persistent labels of any binary energy, by roof duality (QPBO).

    Overwriting any labelling with the decided labels does not increase its energy. They therefore hold in an
    optimum, and `roof_dual(...) == 1` is a fusion move that is no worse than all zeros.

    Args:
        unary: (N, 2) costs of the labels 0 and 1, which may be +inf.
        edges: (E, 2) node indices.
        tables: (E, 2, 2) costs, indexed by the edge, its first node's label and its second node's label.
        cancelled: Polled during the flow computation. If it returns True, all labels are -1.

    Returns:
        (N,) int8 labels: 0 or 1 where decided, and -1 elsewhere.

    Raises:
        InputError: If a cost is NaN or -inf, or a shape or node index is invalid.
    """
    terms = _build_terms(unary, edges, tables)
    roof = RoofNetwork(terms, doubled=bool(terms.flipped.any()))
    labels = roof.solve(cancelled)
    return np.full_like(labels, UNLABELLED) if cancelled() else roof.break_ties(labels)


def _build_terms(unary: Any, edges: Any, tables: Any) -> BinaryTerms:
    unary, tables = (
        np.require(as_array(name, costs), np.float64, ["C", "W"])
        for name, costs in (("unary", unary), ("tables", tables))
    )
    edges = as_array("edges", edges, "iu")
    if edges.size == tables.size == 0:
        edges, tables = edges.reshape(0, 2), tables.reshape(0, 2, 2)
    if unary.shape[1:] != (2,) or edges.shape[1:] != (2,) or tables.shape != (len(edges), 2, 2):
        shapes = f"{unary.shape}, {edges.shape} and {tables.shape}"
        raise InputError(
            f"unary, edges and tables must have shapes (N, 2), (E, 2) and (E, 2, 2), not {shapes}"
        )
    if edges.size and not 0 <= edges.min() <= edges.max() < len(unary):
        raise_where((edges < 0) | (edges >= len(unary)), "edges", edges, f"from 0 to {len(unary) - 1}")
    if not (np.isfinite(unary).all() and np.isfinite(tables).all()):
        unary, tables = _replace_infinities(unary, tables)
    tails, heads = (end.astype(np.int32) for end in edges.T)
    count = len(edges)
    terms = BinaryTerms(unary[:, 1] - unary[:, 0], tails, heads, np.empty(count, bool), *np.empty((2, count)))
    _split_tables(tables, terms)
    return terms


def _replace_infinities(unary: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    penalty = 0.0
    for name, costs in (("unary", unary), ("tables", tables)):
        raise_where(~(costs > -np.inf), name, costs, "a number or +inf")
        penalty += 4 * np.abs(costs).sum(where=costs < np.inf)
    # The larger penalty off the diagonal keeps a submodular table submodular.
    return np.minimum(unary, penalty or 1), np.minimum(tables, (penalty or 1) * np.array([[1, 3], [3, 1]]))


@inline_function
def compute_tail_share(
    estimate: float, current_cost: float, head_move_cost: float, tail_move_cost: float, joint_move_cost: float
) -> float:
    """The tail's part of `joint_move_cost - current_cost`: the nearest to `estimate` with capacities >= 0.

    If the table is not submodular there is none, and the result overestimates the two mixed entries instead.
    """
    low, high = joint_move_cost - head_move_cost, tail_move_cost - current_cost
    return min(max(estimate, min(low, high)), max(low, high))


@scalar_kernel
def _split_tables(tables: np.ndarray, terms: BinaryTerms) -> None:
    for edge in range(len(tables)):
        t00, t01, t10, t11 = tables[edge, 0, 0], tables[edge, 0, 1], tables[edge, 1, 0], tables[edge, 1, 1]
        flipped = (t00 - t01) + (t11 - t10) > ROUNDING_TOLERANCE * (abs(t00) + abs(t01) + abs(t10) + abs(t11))
        if flipped:
            t00, t01, t10, t11 = t01, t00, t11, t10
        share = compute_tail_share((t11 - t00) / 2, t00, t01, t10, t11)
        terms.slopes[terms.tails[edge]] += share
        terms.slopes[terms.heads[edge]] += (t11 - t00 - share) * (-1 if flipped else 1)
        terms.flipped[edge] = flipped
        terms.forward[edge], terms.backward[edge] = max(t10 - t00 - share, 0), max(share - (t11 - t01), 0)
