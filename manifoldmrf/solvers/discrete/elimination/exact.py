"""The method "elimination": remove the labels that the dual bound excludes, and eliminate the variables."""

import math

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.certificates.elimination import buckets, checker
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.discrete_restriction import LabelSubset
from manifoldmrf.solvers.discrete import progress
from manifoldmrf.solvers.discrete.elimination.ordering import select_order
from manifoldmrf.solvers.discrete.message_passing import trws
from manifoldmrf.solvers.state import SolverState

QUICK_ADDITIONS = 2**28
"""Up to this cost, elimination takes less time than improving the bound or the labelling first."""
_SECONDS_PER_ADDITION = 3e-9
_SECONDS_PER_FACTOR = 7e-5
"""Estimates for one pass of the checker, which cannot be interrupted."""
_MAX_SWEEPS = 200


def solve(model: DiscreteModel, run: SolverState) -> None:
    """Minimize exactly by variable elimination. If its tables are large, TRW-S removes labels first."""
    if not checker.supports_size(model):
        raise InputError(
            f"method 'elimination' supports {checker.MAX_FACTOR_COUNT:,} nodes and edges with "
            f"{checker.MAX_FACTOR_ENTRIES:,} costs, but the model has {len(model.label_counts) + len(model.edges):,} "
            f"with {model.count_factor_entries():,}; use method 'auto'"
        )
    progress.initialize_labels(model, run)
    solver = ExactSolver(model, run, checker.MAX_FACTOR_COUNT)
    if solver.try_elimination(QUICK_ADDITIONS):
        return
    trws.solve(model, run, iterations=_MAX_SWEEPS)
    if solver.try_elimination() or run.should_stop:
        return
    if solver.addition_count < math.inf:
        run.abort_if_time_below(math.inf)
        return
    raise InputError(
        "the model is too densely connected for method 'elimination': every order that was tried exceeds a "
        f"limit ({checker.LIMITS}); use method 'auto'"
    )


class ExactSolver:
    """Attempts at elimination during one solve. Each uses the run's current labelling and bound."""

    def __init__(self, model: DiscreteModel, run: SolverState, max_factor_count: int) -> None:
        self._model, self._run = model, run
        self._is_supported = checker.supports_size(model, max_factor_count)
        self._subset: LabelSubset | None = None
        self._order: list[int] = []
        self.addition_count = math.inf
        """The cost of the latest order, which is infinite if it exceeds a limit."""
        self._is_solved = False

    def try_elimination(self, max_additions: int = buckets.MAX_ADDITIONS) -> bool:
        """Eliminate if that fits `max_additions`, the checker's limits and the remaining time.

        Return whether this attempt or an earlier one did.
        """
        model, run = self._model, self._run
        if self._is_solved or run.should_stop or not self._is_supported:
            return self._is_solved
        subset = self._update_plan()
        seconds = _SECONDS_PER_ADDITION * self.addition_count + _SECONDS_PER_FACTOR * len(subset.scopes)
        if self.addition_count > max_additions or run.is_aborted or 2 * seconds > run.remaining_seconds:
            return False
        self._is_solved = True
        if run.method != "elimination":
            run.method += "+elimination"
        arrays = {"kept": subset.kept, "order": np.array(self._order, np.int64)}
        if run.certificate is not None:
            arrays["messages"] = run.certificate.arrays["messages"]
        # The bound comes first, because it often proves that the run's labelling is optimal.
        if run.update_dual("elimination", arrays) == math.inf:
            run.details["infeasibility_proof"] = "variable elimination"
        elif not run.should_stop:
            factors = list(subset.iterate_factors())
            solution = buckets.eliminate_variables(
                subset.label_counts, factors, self._order, lambda: run.is_aborted
            )
            if solution is not None:
                progress.submit_labels(model, run, subset.restore_labels(self._order, solution[1]))
        return True

    def _update_plan(self) -> LabelSubset:
        """Keep the labels that an optimum may take, and select a new order if they have changed."""
        model, run = self._model, self._run
        bounds = checker.compute_label_bounds(model, run.certificate)
        kept = bounds < run.energy
        kept[model.node_starts[: model.variable_count] + run.x.ravel()] = True
        if self._subset is None or not np.array_equal(kept, self._subset.kept):
            self._subset = LabelSubset(model, kept)
            self.addition_count, self._order = select_order(self._subset, lambda: run.is_aborted)
        return self._subset
