"""Message passing on one block of nodes, with the potentials of all other edges fixed."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import FLOAT32_LANES
from manifoldmrf._utils.ragged import compute_starts
from manifoldmrf.certificates.field.piecewise_linear.family import PiecewiseLinearPotentials, build_node_terms
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials
from manifoldmrf.manifolds import circle
from manifoldmrf.solvers.field.piecewise_linear import tables
from manifoldmrf.solvers.field.piecewise_linear.messages import Links, SequentialSweeper, Sweeper, Tables
from manifoldmrf.solvers.field.piecewise_linear.parallel_messages import ParallelSweeper, Shape
from manifoldmrf.solvers.state import SolverState

# The last sweeps leave each node a part of its slack. That balances the gap map, and raises the checked bound.
_BALANCING_SWEEPS, _RETAINED_SHARES = 3, 2.0
_MIN_SWEEPS = 14


class Task(NamedTuple):
    """The inputs shared by the blocks of one round. The arrays cover the whole model."""

    patch: PiecewiseLinearPotentials
    vectors: np.ndarray
    divergence: np.ndarray
    """Of the ball vectors, excluding those of the active edges."""
    parts: np.ndarray
    anchors: np.ndarray
    tangent_offsets: np.ndarray
    """The distance in cells from a node's anchor to where its minorant touches its data term."""
    knots: int
    max_kinks: int
    """Over the existing potentials."""
    max_sweeps: int
    min_gain_per_node: float
    """The sweeps stop when their last third gains less than this per node."""
    colours: np.ndarray | None = None
    shape: Shape | None = None
    """With `colours`, it selects the parallel form. It is large enough for every block."""


def solve_block(
    task: Task, nodes: np.ndarray, edges: np.ndarray, new: Potentials, run: SolverState
) -> np.ndarray:
    """Write the anchors and slopes of `edges`, whose slopes are contiguous, into `new`.

    Returns:
        (2, n) each node's knot index in a forward and a backward rounding.
    """
    model, old, size = task.patch.model, task.patch.potentials, task.knots
    ends, indices = np.searchsorted(nodes, model.edges[edges].T), np.arange(len(nodes))
    if task.colours is not None:
        order = np.argsort(task.colours[nodes], kind="stable")
        indices[order] = indices.copy()
        nodes, ends = nodes[order], indices[ends]
    from_head, earlier, later = ends[0] > ends[1], ends.min(axis=0), ends.max(axis=0)
    step, anchors = circle.TWO_PI / size, task.anchors[nodes]
    offsets, weights = old.offsets[edges], old.weights[edges]
    shifts = (anchors[later] - anchors[earlier] - np.where(from_head, -offsets, offsets)) / step
    shifts = np.where(np.abs(shifts - shifts.round()) < 1e-5, shifts.round(), shifts)
    forward_links = _build_links(earlier, later, len(nodes), shifts % size)
    backward_links = _build_links(later, earlier, len(nodes), -shifts % size)

    scale, grid = 1 / weights.max(), tables.Grid.create(size, task.max_kinks)
    steps, messages = (weights * (scale * step)).astype(np.float32), np.empty(len(edges) * size, np.float32)
    unary, corners = np.empty(len(nodes) * size, np.float32), np.zeros((len(nodes), 4), np.float32)
    state = Tables(size // FLOAT32_LANES, unary, corners, messages, steps, *np.empty((2, size), np.float32))
    terms = np.column_stack(
        [build_node_terms(model, nodes, task.divergence[nodes]), anchors, task.tangent_offsets[nodes]]
    )
    loss, incidence = model.loss.coefficients, task.patch.incidence
    tables.fill_unary(state, grid, old, incidence, task.parts, nodes, loss, terms, scale)
    vectors = task.vectors[edges].astype(np.float64, order="C")
    tables.fill_messages(state, grid, old, vectors, 2 * edges + from_head, anchors[earlier], scale)

    sweeper: Sweeper = SequentialSweeper(state, forward_links, backward_links)
    if task.colours is not None and task.shape is not None:
        sweeper = ParallelSweeper(state, forward_links, backward_links, task.colours[nodes], task.shape)

    def sweep_both_directions(retained_shares: float) -> float:
        sweeper.run_pass(True, retained_shares)
        return sweeper.run_pass(False, retained_shares) / scale

    bounds: list[float] = []
    while len(bounds) < max(task.max_sweeps, _MIN_SWEEPS) and not run.is_aborted:
        bounds.append(sweep_both_directions(0.0))
        gain = bounds[-1] - bounds[2 * len(bounds) // 3 - 1]
        if len(bounds) >= _MIN_SWEEPS and gain < task.min_gain_per_node * len(nodes):
            break
    for _ in range(_BALANCING_SWEEPS):
        sweep_both_directions(_RETAINED_SHARES)
    best = np.empty((2, len(nodes)), np.int64)
    sweeper.store_messages()
    tables.round_to_knots(state, grid, backward_links, forward_links, True, best[0])

    sent = new.slopes[new.first_slopes[edges[0]] :][: len(messages)]
    sweeper.run_pass(True, _RETAINED_SHARES, sent)
    sweeper.store_messages()
    tables.round_to_knots(state, grid, forward_links, backward_links, False, best[1])
    tables.to_slopes(sent, np.where(from_head, -steps, steps), grid)
    new.anchors[edges] = circle.wrap(anchors[earlier] + np.where(from_head, 0, offsets))
    return best[:, indices]


def _build_links(senders: np.ndarray, receivers: np.ndarray, count: int, shifts: np.ndarray) -> Links:
    starts = compute_starts(np.bincount(senders, minlength=count))
    return Links(starts, np.argsort(senders, kind="stable"), receivers.copy(), shifts.astype(np.float32))
