"""Roof duality: a binary energy as a flow network on its variables and their negations."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel
from manifoldmrf.solvers.discrete.cuts.maxflow import FlowNetwork

UNLABELLED = -1


class BinaryTerms(NamedTuple):
    """sum_u slopes[u] z_u + sum_e forward[e] [z_tail > y] + backward[e] [z_tail < y], with capacities >= 0.

    y is z_head, or 1 - z_head on a `flipped` edge. Without those the energy is submodular.
    """

    slopes: np.ndarray
    tails: np.ndarray
    heads: np.ndarray
    flipped: np.ndarray
    forward: np.ndarray
    backward: np.ndarray


class RoofNetwork:
    """The flow network of `terms`. The source side means z = 1. If `doubled`, node N + u represents 1 - z_u."""

    def __init__(self, terms: BinaryTerms, doubled: bool) -> None:
        self.terms, self.doubled, self.count = terms, doubled, len(terms.slopes)
        slopes, tails, heads, flipped, forward, backward = terms
        if doubled:
            heads = heads + self.count * flipped
            tails, heads = (
                np.append(tails, self.negate_nodes(heads)),
                np.append(heads, self.negate_nodes(tails)),
            )
            slopes, forward, backward = np.append(slopes, -slopes), np.tile(forward, 2), np.tile(backward, 2)
        self.network = FlowNetwork(len(slopes), tails, heads)
        self.network.set_capacities(-slopes, forward, backward)

    def negate_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return np.where(nodes < self.count, nodes + self.count, nodes - self.count)

    def solve(self, is_cancelled: Callable[[], bool] = lambda: False) -> np.ndarray:
        """Return labels 0 and 1 that never raise the energy of a labelling they overwrite, or UNLABELLED."""
        labels = np.full(self.count, UNLABELLED, np.int8)
        if not self.network.solve(is_cancelled):
            return labels
        side = self.network.source_side
        if not self.doubled:
            return side.astype(np.int8)
        ones, zeros = side.reshape(2, -1)
        labels[ones & ~zeros], labels[zeros & ~ones] = 1, 0
        return labels

    def break_ties(self, labels: np.ndarray) -> np.ndarray:
        """Extend the `labels` from `solve` to all variables that are integral in some optimum of the relaxation.

        Unsaturated arcs are implications, so this is 2-SAT: of a node and its negation, the one whose strong
        component is later in topological order is true.
        """
        if not self.doubled or (labels != UNLABELLED).all():
            return labels
        network = self.network
        # The mean of a flow and its mirror image is maximal too, and has symmetric implications.
        forward, backward = (
            np.tile(residuals.reshape(2, -1).mean(axis=0), 2) for residuals in network.get_residuals()
        )
        network.set_capacities(network.excess, forward, backward)
        component = np.tile(np.where(labels == UNLABELLED, _UNVISITED, 0), 2)
        _find_strong_components(
            network.nodes, network.arcs, component, np.empty((5, len(component)), np.int64)
        )
        positive, negation = component.reshape(2, -1)
        return np.where(positive == negation, labels, positive < negation).astype(np.int8)

    def compute_flows(self) -> np.ndarray:
        """The flow along each term's edge, by which the slope of its tail has increased."""
        flows = self.network.get_residuals()[1].reshape(1 + self.doubled, -1).mean(axis=0)
        return flows - self.terms.backward

    def compute_bound(self) -> float:
        """The dual value of the flow, which is the roof dual once `solve` has finished."""
        flows, terms = self.compute_flows(), self.terms
        slopes = terms.slopes + np.bincount(terms.tails, flows, self.count)
        slopes -= np.bincount(terms.heads, np.where(terms.flipped, -flows, flows), self.count)
        return float(np.minimum(slopes, 0).sum() - flows[terms.flipped].sum())


_UNVISITED, _ON_STACK = -1, -2


@scalar_kernel
def _find_strong_components(
    nodes: np.ndarray, arcs: np.ndarray, component: np.ndarray, work: np.ndarray
) -> None:
    """Number the components of the _UNSEEN nodes from 1, in reverse topological order (Tarjan, 1972)."""
    rank, low, cursor, path, stack = work[0], work[1], work[2], work[3], work[4]
    component_count = height = 0
    for root in range(len(component)):
        depth, path[0] = 0 if component[root] == _UNVISITED else -1, root
        while depth >= 0:
            node = path[depth]
            if component[node] == _UNVISITED:
                component[node], cursor[node], stack[height] = _ON_STACK, nodes[node].first, node
                rank[node] = low[node] = height
                height += 1
            if cursor[node] < nodes[node].last:
                arc = arcs[cursor[node]]
                if arc.residual > 0 and component[arc.head] == _UNVISITED:
                    depth += 1
                    path[depth] = arc.head
                    continue
                if arc.residual > 0 and component[arc.head] == _ON_STACK:
                    low[node] = min(low[node], low[arc.head])
                cursor[node] += 1
                continue
            if low[node] == rank[node]:
                component_count += 1
                while height > rank[node]:
                    height -= 1
                    component[stack[height]] = component_count
            depth -= 1
