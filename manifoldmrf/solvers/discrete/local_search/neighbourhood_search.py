"""Iterated large-neighbourhood search, in which each move minimizes exactly outside a random cutset."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from manifoldmrf.certificates.elimination.buckets import eliminate_variables
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.higher_order import Scope
from manifoldmrf.solvers.discrete import progress
from manifoldmrf.solvers.discrete.cost_preparation import get_costs
from manifoldmrf.solvers.discrete.elimination.ordering import plan_elimination
from manifoldmrf.solvers.state import SolverState

_TABLE_SIZES = (2**12, 2**18)
"""The limits on an intermediate table. A descent uses the next one when it stalls."""
_MAX_FAILED_MOVES = 5
_MAX_FAILED_RESTARTS = 20
_PERTURBED_SHARE = 0.3
_MAX_WORK = 2e9
"""In table entries, where handling a factor counts as `_WORK_PER_FACTOR` of them."""
_WORK_PER_FACTOR = 4000
_INFEASIBLE_WORK_FACTOR = 3
"""The budget is this many times larger while no labelling has finite energy."""


class NeighbourhoodSearch:
    """A search from any labelling: a forbidden tuple costs a penalty that grows while it stays violated."""

    def __init__(
        self, model: DiscreteModel, run: SolverState, factors: Sequence[tuple[Scope, np.ndarray]]
    ) -> None:
        self._model, self._run, self._factors = model, run, factors
        self._label_counts, self._scopes = model.label_counts[: model.variable_count], model.list_scopes()
        self._random, self._work, self._budget = np.random.default_rng(0), 0, 0.0
        self._penalties = np.full(len(factors), get_costs(model).penalty)
        self._penalized = [self._penalize_factor(factor) for factor in range(len(factors))]

    def improve_labels(self, budget_share: float) -> None:
        """Descend from the run's labelling and from its perturbations, for up to `budget_share` of `_MAX_WORK`."""
        self._budget = budget_share * _MAX_WORK
        run, failed_restarts = self._run, 0
        labels = run.x.ravel()
        while failed_restarts < _MAX_FAILED_RESTARTS and self._has_budget():
            previous_energy = run.energy
            self._run_descent(labels)
            failed_restarts = 0 if _is_lower(run.energy, previous_energy) else failed_restarts + 1
            is_perturbed = self._random.random(len(labels)) < _PERTURBED_SHARE
            labels = np.where(is_perturbed, self._random.integers(self._label_counts), run.x.ravel())

    def _has_budget(self) -> bool:
        budget = self._budget * (_INFEASIBLE_WORK_FACTOR if self._run.energy == math.inf else 1)
        return self._work < budget and not self._run.should_stop

    def _run_descent(self, labels: np.ndarray) -> None:
        run, best_energy = self._run, math.inf
        for table_size in _TABLE_SIZES:
            failed_moves = 0
            while failed_moves < _MAX_FAILED_MOVES and self._has_budget():
                plan = plan_elimination(
                    self._label_counts.tolist(),
                    self._scopes,
                    table_size,
                    self._random,
                    lambda: run.is_aborted,
                )
                self._work += plan.entry_count + _WORK_PER_FACTOR * len(self._factors)
                moved = minimize_outside_cutset(
                    self._label_counts.tolist(), self._penalized, plan.order, labels, lambda: run.is_aborted
                )
                if moved is None:
                    return
                labels, energy = moved, progress.submit_labels(self._model, run, moved)
                if energy == math.inf:
                    self._raise_penalties(labels.tolist())
                elif _is_lower(energy, best_energy):
                    best_energy, failed_moves = energy, 0
                else:
                    failed_moves += 1

    def _raise_penalties(self, labels: list[int]) -> None:
        for factor, (scope, table) in enumerate(self._factors):
            if table[tuple(labels[variable] for variable in scope)] == math.inf:
                self._penalties[factor] += get_costs(self._model).penalty
                self._penalized[factor] = self._penalize_factor(factor)

    def _penalize_factor(self, factor: int) -> tuple[Scope, np.ndarray]:
        scope, table = self._factors[factor]
        minimum = table.min()
        return scope, np.minimum(table - (minimum if minimum < math.inf else 0), self._penalties[factor])


def minimize_outside_cutset(
    label_counts: list[int],
    factors: Sequence[tuple[Scope, np.ndarray]],
    order: list[int],
    labels: np.ndarray,
    is_cancelled: Callable[[], bool],
) -> np.ndarray | None:
    """The best labelling that agrees with `labels` outside `order`, or None if cancelled."""
    free, result = set(order), labels.copy()
    indices = [slice(None) if variable in free else label for variable, label in enumerate(labels.tolist())]
    conditioned = [
        (tuple(filter(free.__contains__, scope)), table[tuple(map(indices.__getitem__, scope))])
        for scope, table in factors
        if not free.isdisjoint(scope)
    ]
    if (solution := eliminate_variables(label_counts, conditioned, order, is_cancelled)) is None:
        return None
    result[order] = solution[1]
    return result


def _is_lower(energy: float, reference: float) -> bool:
    """Lower by more than rounding, since equivalent labellings sum their costs in different orders."""
    return energy < reference and not math.isclose(energy, reference, rel_tol=1e-9)
