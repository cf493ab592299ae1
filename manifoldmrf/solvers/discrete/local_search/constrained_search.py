"""Search for a labelling under hard constraints, where rounding and single-node moves often fail."""

import math
from collections.abc import Sequence

import numpy as np

from manifoldmrf._utils.ragged import reduce_segments
from manifoldmrf.certificates.elimination.checker import supports_size
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.higher_order import Scope
from manifoldmrf.models.result import Result
from manifoldmrf.solvers.discrete import progress
from manifoldmrf.solvers.discrete.local_search.neighbourhood_search import NeighbourhoodSearch
from manifoldmrf.solvers.state import SolverState

_MAX_FACTOR_COUNT = 1_000_000
"""A larger model keeps the labelling from message passing."""
_MAX_PROGRAM_NONZEROS = 1_000_000
"""HiGHS needs about a kilobyte for each nonzero."""
_PROGRAM_TIMEOUT = 30.0
"""Seconds of branch and bound, unless the run has a time limit."""
_INFEASIBLE_PROGRAM_TIMEOUT = 120.0
"""The timeout in seconds while no labelling has finite energy."""
_PROGRAM_TIME_SHARE = 0.6
"""The fraction of the remaining time for branch and bound, if there is a time limit."""


def search_labelling(model: DiscreteModel, run: SolverState) -> None:
    """Improve the run's labelling by local search and HiGHS."""
    if run.should_stop or not supports_size(model, _MAX_FACTOR_COUNT) or find_infeasibility_proof(model, run):
        return
    factors = list(zip(model.list_scopes(), model.iterate_tables(), strict=True))
    run.method += "+local-search"
    # HiGHS benefits from a good initial labelling, and often finishes before the local search would.
    neighbourhoods = NeighbourhoodSearch(model, run, factors)
    neighbourhoods.improve_labels(budget_share=0.15)
    if not _run_branch_and_bound(model, run, factors):
        neighbourhoods.improve_labels(budget_share=1.0)


def _run_branch_and_bound(
    model: DiscreteModel, run: SolverState, factors: Sequence[tuple[Scope, np.ndarray]]
) -> bool:
    """Run HiGHS if the integer program fits. Returns whether it completed its search."""
    nonzero_count = sum(len(scope) * np.count_nonzero(table < np.inf) for scope, table in factors)
    if run.should_stop or nonzero_count > _MAX_PROGRAM_NONZEROS:
        return False
    from manifoldmrf.solvers.discrete.local_search.integer_program import solve_integer_program

    run.method += "+highs"
    if run.remaining_seconds < math.inf:
        timeout = _PROGRAM_TIME_SHARE * run.remaining_seconds
    else:
        timeout = _PROGRAM_TIMEOUT if run.energy < math.inf else _INFEASIBLE_PROGRAM_TIMEOUT
    solution = solve_integer_program(model.label_counts[: model.variable_count], factors, run, timeout)
    if solution.labels is not None:
        progress.submit_labels(model, run, solution.labels)
    elif solution.is_complete and run.energy == math.inf:
        run.details["infeasibility_proof"] = "branch and bound in HiGHS"
    return solution.is_complete


def find_infeasibility_proof(model: DiscreteModel, result: Result | SolverState) -> str | None:
    """Describe the proof that no labelling has finite energy, or return None if there is none."""
    node_maxima, table_maxima = (
        reduce_segments(np.maximum, np.where(costs < np.inf, costs, -np.inf), starts)
        for costs, starts in ((model.unary, model.node_starts), (model.tables, model.table_starts))
    )
    if model.offsets.size:
        table_maxima = np.full(len(model.table_shapes), np.pi)
    maxima = np.concatenate([node_maxima, model.weights * table_maxima[model.table_indices]])
    if maxima.min() == -np.inf:
        return "a factor that forbids all of its labels"
    proof: str | None = result.details.get("infeasibility_proof")
    if proof is None and result.lower_bound > math.fsum(maxima.tolist()) + 1e-9 * np.abs(maxima).sum():
        return "a lower bound above every finite energy"
    return proof
