"""Local descent on the circle for any cost: minimum cuts select the nodes that rotate by a shrinking step."""

import numpy as np

from manifoldmrf.manifolds import circle
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.discrete.cuts.binary import min_cut
from manifoldmrf.solvers.state import SolverState
from manifoldmrf.terms.term import Term

_MAX_REPEATS = 8


def descend_by_jumps(
    model: TVModel, run: SolverState, angles: np.ndarray, step: float, min_step: float, min_gain: float
) -> np.ndarray:
    """Return improved `angles` (N,). The step halves until `min_step`, whenever it gains less than `min_gain`."""
    angles, data, (tails, heads) = angles.copy(), circle.to_angles(model.data), model.edges.T
    offsets = 0.0 if model.offsets is None else circle.wrap_exactly(model.offsets)

    def apply_jump(jump: float) -> float:
        current, moved = _evaluate_shifted(model.loss, model.confidence, angles - data, (0, jump))
        equal, head_moved, tail_moved = _evaluate_shifted(
            model.regularizer, model.weights, angles[heads] - angles[tails] - offsets, (0, jump, -jump)
        )
        # Where the cost is concave, the move overestimates both mixed entries to be submodular.
        deficit = np.maximum(2 * equal - head_moved - tail_moved, 0) / 2
        tables = np.stack([equal, head_moved + deficit, tail_moved + deficit, equal], axis=1)
        unary = np.stack([current, moved], axis=1)
        is_moved = min_cut(unary, model.edges, tables.reshape(-1, 2, 2), lambda: run.is_aborted) == 1
        angles[is_moved] += jump
        chosen = tables[np.arange(len(tables)), 2 * is_moved[tails] + is_moved[heads]]
        return float((current - moved)[is_moved].sum() + (equal - chosen).sum())

    while step >= min_step and not run.is_aborted:
        for _ in range(_MAX_REPEATS):
            if apply_jump(step) + apply_jump(-step) <= min_gain:
                break
        step /= 2
    return circle.wrap(angles)


def _evaluate_shifted(
    term: Term, factors: np.ndarray, angles: np.ndarray, shifts: tuple[float, ...]
) -> list[np.ndarray]:
    return [factors * term.evaluate(np.abs(circle.wrap(angles + shift))) for shift in shifts]
