"""Initialization, submission of results and stopping criteria, shared by the discrete solvers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import validate_integer
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.gap import compute_relative_gap
from manifoldmrf.models.result import Result
from manifoldmrf.solvers.discrete.cost_preparation import get_costs
from manifoldmrf.solvers.discrete.local_search.node_updates import find_cheapest_labels
from manifoldmrf.solvers.state import SolverState

ROUNDING_INTERVAL = 5
"""The number of iterations of a dual method between two roundings to a labelling."""


def require_pairwise(model: DiscreteModel, method: str) -> None:
    """Reject a higher-order model: an auxiliary node's labels are unordered, and cannot change independently."""
    if model.has_auxiliary_nodes:
        raise InputError(
            f"method {method!r} needs factors over at most two variables, but the model has an auxiliary node "
            f"{model.describe_node(model.variable_count)}; use method 'auto', 'elimination', 'trws' or 'lp'"
        )


def initialize_labels(model: DiscreteModel, run: SolverState, start: Any = None) -> np.ndarray:
    """Submit and return an initial flat labelling: `start`, which may be a Result, or the unary minimizers."""
    if start is None:
        labels = find_cheapest_labels(get_costs(model))
    else:
        labels = model.validate_labels(start.x if isinstance(start, Result) else start, "start")
    submit_labels(model, run, labels)
    return labels


def submit_labels(model: DiscreteModel, run: SolverState, labels: np.ndarray) -> float:
    """Submit a copy of a flat labelling to `run`, without its auxiliary nodes. Return its energy."""
    return run.update_primal(labels[: model.variable_count].reshape(model.shape).copy())


def submit_messages(run: SolverState, messages: np.ndarray) -> float:
    """Submit the unpadded messages into the edges' tails as a certificate. Return their verified bound."""
    return run.update_dual("reparametrization", {"messages": messages})


def closes_gap(run: SolverState, dual: float, primal: float | None = None) -> bool:
    """Whether `dual` is within the tolerance of the run's energy, or of `primal`."""
    energy = run.energy if primal is None else primal
    gap = 0.0 if abs(energy - dual) <= run.model.resolution else compute_relative_gap(energy, dual)
    return gap <= max(run.tol * (1 - 1e-6), 1e-13)


def count_iterations(run: SolverState, iterations: int | None) -> Iterator[int]:
    """Yield 1, 2, ... up to `iterations`, until `run` should stop. Store the count in `run.details`."""
    limit = math.inf if iterations is None else validate_integer("iterations", iterations)
    count = run.details["iterations"] = 0
    while count < limit and not run.should_stop:
        count = run.details["iterations"] = count + 1
        yield count


def update_momentum(momentum: float) -> tuple[float, float]:
    """Advance Nesterov's sequence, which starts at 1. Return the extrapolation coefficient and the next term."""
    next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
    return (momentum - 1) / next_momentum, next_momentum


class PlateauDetector:
    """A stopping criterion for a dual value that has stopped increasing."""

    def __init__(self, run: SolverState, min_window: int) -> None:
        self._run, self._min_window = run, min_window
        self._best: list[float] = []

    def has_converged(self, dual: float) -> bool:
        """Record `dual`, and return whether the last third of the iterations gained less than `tol` / 10."""
        self._best.append(max([dual, *self._best[-1:]]))
        window = max(len(self._best) // 3, self._min_window)
        if len(self._best) <= window:
            return False
        gain = self._best[-1] - self._best[-1 - window]
        return gain <= max(self._run.tol / 10, 1e-12) * abs(self._best[-1]) + self._run.model.resolution
