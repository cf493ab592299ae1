"""Method selection by the structure of the model."""

import itertools
from collections.abc import Callable

import numpy as np

from manifoldmrf.certificates.elimination.checker import MAX_FACTOR_COUNT
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.solvers.discrete import progress
from manifoldmrf.solvers.discrete.cost_preparation import get_costs
from manifoldmrf.solvers.discrete.costs import compute_shifted_energy
from manifoldmrf.solvers.discrete.cuts import graph_cut
from manifoldmrf.solvers.discrete.cuts.binary_encoding import LayeredEncoding
from manifoldmrf.solvers.discrete.cuts.expansion_network import ExpansionSolver
from manifoldmrf.solvers.discrete.cuts.moves import BinaryMoveSolver
from manifoldmrf.solvers.discrete.dual_decomposition import frank_wolfe
from manifoldmrf.solvers.discrete.dual_decomposition.chains import ChainDecomposition
from manifoldmrf.solvers.discrete.elimination.exact import QUICK_ADDITIONS, ExactSolver
from manifoldmrf.solvers.discrete.local_search import annealing, guided
from manifoldmrf.solvers.discrete.local_search.constrained_search import search_labelling
from manifoldmrf.solvers.discrete.message_passing import tree, trws
from manifoldmrf.solvers.state import SolverState

_MAX_COUPLINGS = 20_000_000
"""A larger layered graph needs gigabytes. TRW-S also converges to the optimum of a submodular model."""
_MAX_MESSAGES = 50_000_000
"""Frank-Wolfe allocates five arrays of this size."""
_FRANK_WOLFE_WORK = 5e7
_SEARCH_WORK = 3e7
"""The budget, in message entries times sweeps, for local search on a model whose relaxation is not tight."""
_ANNEALING_SWEEPS = 150
_HIGHER_ORDER_WORK = 1e8
"""The budget of TRW-S on a higher-order model, in message and unary entries times sweeps."""
_MIN_HIGHER_ORDER_SWEEPS = 30
_MAX_EXACT_FACTORS = 20_000
"""On a larger pairwise model, a failed search for an elimination order would dominate the time."""


def solve(model: DiscreteModel, run: SolverState) -> None:
    """Select a method by the structure of the model, and record it in `Result.method`. There are no options.

    A forest is solved by dynamic programming, a submodular model by a minimum cut, and any other model by
    TRW-S, followed by variable elimination if its tables fit, and else by primal improvement.
    """
    if tree.is_forest(model):
        run.method = "tree"
        tree.solve(model, run)
    elif model.has_auxiliary_nodes:
        _solve_higher_order(model, run)
    else:
        _solve_pairwise(model, run)


def _solve_higher_order(model: DiscreteModel, run: SolverState) -> None:
    """Run TRW-S and search on the factors: a move cannot change a variable and its auxiliary nodes together."""
    run.method = "trws"
    max_sweeps = max(
        _MIN_HIGHER_ORDER_SWEEPS, int(_HIGHER_ORDER_WORK / (len(model.unary) + get_costs(model).message_size))
    )

    exact = ExactSolver(model, run, MAX_FACTOR_COUNT)

    def submit_rounding(labels: np.ndarray, dual: float) -> bool:
        progress.submit_labels(model, run, labels)
        is_slow = run.details["iterations"] == _MIN_HIGHER_ORDER_SWEEPS and not progress.closes_gap(run, dual)
        if is_slow and exact.try_elimination(QUICK_ADDITIONS):
            return False
        # Most of a time limit is reserved for the search, since a rounding is often infeasible.
        return run.details["iterations"] < max_sweeps and 3 * run.seconds < run.remaining_seconds

    messages = trws.maximize_dual(model, run, None, submit_rounding)
    steps: list[Callable[[], object]] = [
        lambda: _continue_with_frank_wolfe(model, run, messages, min(max_sweeps // 5, 1000)),
        lambda: search_labelling(model, run),
    ]
    # Frank-Wolfe's roundings are a better start for the search, but it takes a few times as long as TRW-S.
    for step in steps if run.remaining_seconds > 20 * run.seconds else reversed(steps):
        if exact.try_elimination():
            return
        step()
    exact.try_elimination()


def _continue_with_frank_wolfe(
    model: DiscreteModel, run: SolverState, messages: np.ndarray, iterations: int
) -> bool:
    """Raise the bound if TRW-S has stalled below the relaxation's value. Return whether Frank-Wolfe ran."""
    if len(messages) > _MAX_MESSAGES or run.should_stop:
        return False
    run.method += "+frank-wolfe"
    sweeps, chains = run.details["iterations"], ChainDecomposition(model, run)
    frank_wolfe.maximize_dual(chains, chains.create_split_from_messages(messages), iterations)
    run.details["iterations"] += sweeps
    return True


def _solve_pairwise(model: DiscreteModel, run: SolverState) -> None:
    encoding = LayeredEncoding(model, submodular_only=True)
    if encoding.violating_edge < 0 and encoding.coupling_count <= max(_MAX_COUPLINGS, len(model.edges)):
        run.method = "graph-cut"
        graph_cut.solve_encoding(encoding, run)
        return
    del encoding
    run.method = "trws+cuts"
    improver = _LabellingImprover(model, run)
    messages = trws.maximize_dual(model, run, None, improver.process_rounding)
    exact = ExactSolver(model, run, _MAX_EXACT_FACTORS if run.energy < np.inf else MAX_FACTOR_COUNT)
    if exact.try_elimination(QUICK_ADDITIONS):
        return
    improver.run_expansion()
    improver.run_local_search()
    iterations = max(run.details["iterations"], min(int(_FRANK_WOLFE_WORK / len(messages)), 5000))
    # With two labels TRW-S solves the relaxation. With more it can converge to a lower dual value.
    if model.label_counts.max() > 2 and _continue_with_frank_wolfe(model, run, messages, iterations):
        improver.improve_labels(run.x.ravel().copy())
    if not exact.try_elimination() and run.energy == np.inf:
        search_labelling(model, run)


class _LabellingImprover:
    """The best labelling so far, improved by fusion and expansion moves."""

    def __init__(self, model: DiscreteModel, run: SolverState) -> None:
        self._model, self._run, self._costs = model, run, get_costs(model)
        self._labels = progress.initialize_labels(model, run)
        self._move_solver = BinaryMoveSolver(self._costs, lambda: run.is_aborted)
        self._expansion: ExpansionSolver | None = None
        self._duals: list[float] = []
        self._next_expansion = 8

    def process_rounding(self, proposal: np.ndarray, dual: float) -> bool:
        """Fuse a rounding of TRW-S, and run expansion moves once the gap exceeds the recent gain of `dual`.

        Return whether that gain is still significant relative to the gap.
        """
        self._fuse_labels(proposal, dual)
        self._duals.append(dual)
        count = len(self._duals)
        gap, gain = self._run.energy - dual, dual - self._duals[2 * count // 3 - 1]
        if count >= self._next_expansion and gap > gain and not progress.closes_gap(self._run, dual):
            self._next_expansion = 2 * count
            self.run_expansion(cycles=1)
        return count < 20 or gain > (self._run.energy - dual) / 100

    def improve_labels(self, labels: np.ndarray) -> None:
        """Fuse and expand `labels` if their energy is lower than that of the best labelling."""
        if compute_shifted_energy(self._costs, labels) < compute_shifted_energy(self._costs, self._labels):
            self._fuse_labels(labels, self._run.lower_bound)
            self.run_expansion()

    def _fuse_labels(self, proposal: np.ndarray, dual: float) -> None:
        if compute_shifted_energy(self._costs, proposal) < compute_shifted_energy(self._costs, self._labels):
            self._labels, proposal = proposal, self._labels
            progress.submit_labels(self._model, self._run, self._labels)
        if not (progress.closes_gap(self._run, dual) or self._run.should_stop):
            self._move_solver.fuse_labels(self._labels, proposal)
            progress.submit_labels(self._model, self._run, self._labels)

    def run_expansion(self, cycles: int = 10) -> None:
        if not self._run.should_stop:
            self._expansion = self._expansion or ExpansionSolver(self._model, self._run, reuse_flows=True)
            self._expansion.run_cycles(self._labels, range(cycles))

    def run_local_search(self) -> None:
        """Fuse results of guided search and annealing, which suit frustrated models better than rounding."""
        run, scale, sweeps = self._run, self._costs.scale, int(_SEARCH_WORK / self._costs.message_size)
        if sweeps < _ANNEALING_SWEEPS or run.should_stop:
            return
        rounds = itertools.takewhile(lambda _: not run.is_aborted, range(min(sweeps, 2000)))
        self._fuse_labels(guided.search_with_penalties(self._costs, self._labels, rounds), run.lower_bound)
        for seed in range(min(sweeps // _ANNEALING_SWEEPS, 40)):
            if run.should_stop:
                return
            # Odd seeds stay near the freezing temperature of the edge costs; even seeds resolve smaller costs too.
            child, last = run.create_child(self._model), scale * (0.1 if seed % 2 else 0.001)
            annealing.solve(
                self._model, child, seed=seed, iterations=_ANNEALING_SWEEPS, temperature=(scale / 2, last)
            )
            self._fuse_labels(child.x.ravel(), run.lower_bound)
