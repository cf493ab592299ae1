"""Minimization over the label of one node at a time."""

from collections.abc import Iterable

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel
from manifoldmrf.solvers.discrete.costs import Costs, create_aligned_zeros
from manifoldmrf.solvers.discrete.messages import compute_conditional_costs, find_best_label


def find_cheapest_labels(costs: Costs, values: np.ndarray | None = None) -> np.ndarray:
    """Each node's minimizer of the unary costs, or of `values` in the same layout."""
    labels = np.empty(len(costs.nodes), np.int64)
    _select_labels(costs, costs.unary if values is None else values, labels)
    return labels


def run_icm(costs: Costs, labels: np.ndarray, sweeps: Iterable[int] = range(20)) -> None:
    """Run iterated conditional modes in place, until no label changes or `sweeps` is exhausted."""
    pending, local = np.ones(len(labels), bool), create_aligned_zeros(costs.width)
    for _ in sweeps:
        if not _sweep_nodes(costs, labels, pending, local):
            break


@scalar_kernel
def _select_labels(costs: Costs, values: np.ndarray, labels: np.ndarray) -> None:
    for index in range(len(labels)):
        labels[index] = find_best_label(values, costs.nodes[index].start, costs.nodes[index].width)


@scalar_kernel
def _sweep_nodes(costs: Costs, labels: np.ndarray, pending: np.ndarray, local: np.ndarray) -> int:
    changes = 0
    for index in range(len(labels)):
        if pending[index]:
            node = costs.nodes[index]
            compute_conditional_costs(costs, index, labels, local)
            best = find_best_label(local, 0, node.width)
            if local[best] < local[labels[index]] * (1 - 1e-13):
                labels[index] = best
                changes += 1
                for slot in range(node.first, node.last):
                    edge = costs.edges[costs.incident[slot]]
                    pending[edge.tail] = pending[edge.head] = True
            pending[index] = False
    return changes
