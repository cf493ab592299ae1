"""Dynamic programming on one tree of nodes, which refines each node's cells where its min-marginal is low."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from manifoldmrf.certificates.field.clipped import cells
from manifoldmrf.certificates.field.clipped.messages import compute_message
from manifoldmrf.certificates.field.clipped.search import build_node_functions
from manifoldmrf.certificates.field.clipped.subtrees import MAX_SPLITS_PER_NODE, sum_tree_weights
from manifoldmrf.manifolds import sphere
from manifoldmrf.solvers.field.clipped.dual import Dual, compute_edge_shares
from manifoldmrf.solvers.field.clipped.subgraph import Subgraph

_GRADING = 4.0
"""Initially a cell is split if the best point is within this many of its radii."""
_GAP_FACTOR, _VARIATION_FACTOR, _ERROR_FACTOR = 0.7, 0.2, 2.0
"""The weights of the three terms of the threshold in `_select_cells`."""
_MAX_PASSES = 16


class _PassState(NamedTuple):
    """By node: the sum of its function and the messages received, that sum's errors, and its upward message."""

    totals: dict[int, Any]
    errors: dict[int, Any]
    messages: dict[int, np.ndarray]

    def add(self, node: int, function: np.ndarray, errors: np.ndarray) -> None:
        self.totals[node] += function
        self.errors[node] += errors


class Subtree:
    """The connected nodes `members`. The edges that leave them keep the potentials of `dual`.

    Attributes:
        nodes: (n,) the members, each before its parent.
        edges: (n,) the edge to each one's parent, or -1.
        bound: The sum of the members' minima, which starts at that of `dual`.
        splits: Each node's partition in the pass that reached `bound`. It is empty until a pass improves on `dual`.
        minimizers: (n, 3) the minimizers of the min-marginals.
        leaf_count: The number of leaves in the latest upward pass.
    """

    def __init__(self, dual: Dual, members: np.ndarray) -> None:
        model, subgraph = dual.model, Subgraph(dual, members)
        self._model, self.subgraph, inner = model, subgraph, subgraph.inner_edges
        order, parents = breadth_first_order(subgraph.adjacency, 0)
        order = order[::-1]
        indices = np.argsort(order)
        self.nodes, self.edges = members[order], np.full(len(members), -1)
        self.edges[indices[subgraph.ends[inner]].min(axis=1)] = subgraph.edges[inner]
        self._parents = np.append(indices[parents[order[:-1]]], -1)
        self._weights = np.append(model.weights[self.edges[:-1]], 0.0)
        self._weight_sums = sum_tree_weights(self._parents, self._weights)
        self._vectors = dual.vectors[subgraph.edges]
        self._vectors[inner] = 0
        potentials = subgraph.signs[order], self._vectors, model.weights[subgraph.edges]
        self._functions = build_node_functions(
            model, self.nodes, np.zeros((len(members), 3)), *potentials, self._weight_sums
        )
        self.bound = float(dual.minima[members].sum())
        self.splits: list[np.ndarray] = []
        self.minimizers, self.leaf_count = model.data[self.nodes], 0

    def compute_gap(self, point: np.ndarray) -> float:
        """The tree's share of the gap at unit vectors (N, 3)."""
        model, subgraph = self._model, self.subgraph
        weights, ends = model.weights[subgraph.edges], model.get_edge_ends(point, subgraph.edges)
        shares = compute_edge_shares(subgraph.signs, self._vectors, weights, *ends)
        return float(model.compute_node_costs(point, self.nodes).sum() + shares.sum()) - self.bound

    def iterate_passes(
        self, point: np.ndarray, accuracy: float, should_stop: Callable[[int], bool]
    ) -> Iterator[None]:
        """Yield after each upward pass, and refine the cells if resumed. Ends when no cell needs refinement.

        Args:
            point: (N, 3) the best point. The caller may update it between passes.
            accuracy: A cell whose estimated error is below this, in units of energy, is not split.
            should_stop: Is called before each message with its number of leaves, and may end the iteration.
        """
        min_radii = 0.5 * np.sqrt(2 * accuracy / np.maximum(self._weight_sums, self._functions.confidence))
        splits = [_grade_cells(x, radius) for x, radius in zip(point[self.nodes], min_radii, strict=True)]
        self.minimizers = point[self.nodes]
        for _ in range(_MAX_PASSES):
            self.leaf_count = sum(map(_count_leaves, splits))
            if (state := self._pass_upward(splits, should_stop)) is None:
                return
            yield
            refined = self._pass_downward(splits, state, point, accuracy, should_stop)
            if sum(map(len, refined)) <= sum(map(len, splits)):
                return
            splits = refined

    def _pass_upward(self, splits: list[np.ndarray], should_stop: Callable[[int], bool]) -> _PassState | None:
        """Send the messages to the root, as the checker does, and update `bound` and `splits`."""
        state, bound = _PassState(defaultdict(float), defaultdict(float), {}), 0.0
        for index, parent in enumerate(self._parents.tolist()):
            if should_stop(_count_leaves(splits[parent])):
                return None
            partition = cells.build_partition(splits[index])
            state.add(
                index,
                *cells.compute_minorant(self._model.loss.coefficients, self._functions, index, partition),
            )
            shift = cells.compute_cell_minima(partition, state.totals[index]).min()
            state.totals[index][:, 3] -= shift
            bound += shift
            if parent >= 0:
                target = cells.build_partition(splits[parent])
                state.messages[index], errors = compute_message(
                    partition, state.totals[index], self._weights[index], target
                )
                state.add(parent, state.messages[index], errors)
        if bound > self.bound:
            self.bound, self.splits = bound, splits
        return state

    def _pass_downward(
        self,
        splits: list[np.ndarray],
        state: _PassState,
        point: np.ndarray,
        accuracy: float,
        should_stop: Callable[[int], bool],
    ) -> list[np.ndarray]:
        """Complete the min-marginals in `state`, and return the refined splits, or none if it was stopped."""
        refined = list(splits)
        for index in reversed(range(len(splits))):
            if should_stop(_count_leaves(splits[index])):
                return []
            partition, parent = cells.build_partition(splits[index]), int(self._parents[index])
            if parent >= 0:
                source, function = (
                    cells.build_partition(splits[parent]),
                    state.totals[parent] - state.messages.pop(index),
                )
                state.add(index, *compute_message(source, function, self._weights[index], partition))
            self.minimizers[index], selected = _select_cells(
                partition, state.totals[index], state.errors[index], point[self.nodes[index]], accuracy
            )
            refined[index] = np.concatenate([splits[index], selected])[:MAX_SPLITS_PER_NODE]
        return refined


def _count_leaves(splits: np.ndarray) -> int:
    return cells.FACE_COUNT + 3 * len(splits)


def _find_divisible_leaves(partition: cells.Partition) -> np.ndarray:
    return (partition.children == 0) & (partition.geometry[:, cells.DEPTH] < cells.MAX_DEPTH)


def _grade_cells(x: np.ndarray, min_radius: float) -> np.ndarray:
    """The splits of a partition whose cells shrink towards the unit vector `x`, down to `min_radius`."""
    splits = np.arange(cells.FACE_COUNT)
    while True:
        partition = cells.build_partition(splits)
        radii = partition.geometry[:, cells.SINE]
        is_near = sphere.norm(partition.centres - x) < _GRADING * radii
        selected = np.flatnonzero(_find_divisible_leaves(partition) & is_near & (radii > min_radius))
        if len(selected) == 0:
            return splits
        splits = np.concatenate([splits, selected])


def _select_cells(
    partition: cells.Partition, marginal: np.ndarray, errors: np.ndarray, x: np.ndarray, accuracy: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimizer of `marginal`, and the leaves where it may fall below its value at `x` through errors."""
    minima = cells.compute_cell_minima(partition, marginal)
    reference = marginal[cells.find_leaf(partition, x)] @ np.append(x, 1)
    reference = minima.min() + _GAP_FACTOR * (reference - minima.min())
    leaves = np.flatnonzero(_find_divisible_leaves(partition))
    variations = (
        sphere.dot(marginal[leaves, :3], partition.centres[leaves]) + marginal[leaves, 3] - minima[leaves]
    )
    is_low = minima[leaves] < reference + _VARIATION_FACTOR * variations + _ERROR_FACTOR * errors[leaves]
    return partition.centres[minima.argmin()], leaves[is_low & (variations + errors[leaves] > accuracy)]
