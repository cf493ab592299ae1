"""Try other branches, and keep them only in the regions where they lower the energy."""

from collections.abc import Callable

import numpy as np

from manifoldmrf.manifolds import sphere
from manifoldmrf.solvers.field.branches import kernels
from manifoldmrf.solvers.field.branches.descent import Descent


def try_branches(descent: Descent, chosen: np.ndarray, tol: float, should_stop: Callable[[], bool]) -> None:
    """Descend from the branches `chosen` (E,), then undo the changes that did not pay."""
    model, previous, previous_point = descent.model, descent.duals, descent.point
    previous = previous._replace(vectors=previous.vectors.copy())
    descent.chosen = chosen
    descent.converge(tol, should_stop)
    changed = np.flatnonzero(descent.chosen != previous.chosen)
    if not len(changed) or should_stop():
        return
    labels = _label_regions(descent, changed)
    nodes = np.flatnonzero(labels >= 0)
    increases = _compute_slack(descent, previous, descent.point, nodes)
    increases -= _compute_slack(descent, previous, previous_point, nodes)
    is_worse = np.zeros(len(labels), bool)
    is_worse[nodes] = np.bincount(labels[nodes], increases)[labels[nodes]] > 0
    if is_worse.any():
        edges = np.flatnonzero(is_worse[model.edges[:, 0]] & is_worse[model.edges[:, 1]])
        descent.chosen[edges] = previous.chosen[edges]
        descent.vectors[edges] = previous.vectors.reshape(descent.vectors.shape)[edges]
        descent.point[is_worse] = previous_point[is_worse]
        descent.converge(tol, should_stop)


def _label_regions(descent: Descent, changed: np.ndarray) -> np.ndarray:
    """Labels (N,) of the connected groups of the ends of the edges `changed`, spread by two rings; -1 elsewhere."""
    labels = np.full(len(descent.point), -1)
    seeds = np.unique(descent.model.edges[changed])
    labels[seeds] = seeds
    nodes, neighbours = descent.incidence.get_neighbours(seeds)
    nodes, neighbours = nodes[labels[neighbours] >= 0], neighbours[labels[neighbours] >= 0]
    while (labels[nodes] != labels[neighbours]).any():
        np.minimum.at(labels, labels[nodes], labels[neighbours])
        labels[seeds] = labels[labels[seeds]]
    for _ in range(2):
        nodes, neighbours = descent.incidence.get_neighbours(np.flatnonzero(labels >= 0))
        is_new = labels[neighbours] < 0
        labels[neighbours[is_new]] = labels[nodes[is_new]]
    return labels


def _compute_slack(
    descent: Descent, duals: kernels.Duals, point: np.ndarray, nodes: np.ndarray
) -> np.ndarray:
    """The energy of `point` at `nodes`, up to constants, reparametrized by `duals` so that no first-order term leaves a region."""
    model, (edge_count, count) = descent.model, descent.codes.shape
    chords, products = np.empty(descent.codes.size), np.empty(descent.codes.size)
    kernels.measure_branches(
        descent.graph, duals, point.ravel(), np.zeros(edge_count, bool), chords, products
    )
    is_selected = np.zeros(len(point), bool)
    is_selected[nodes] = True
    edges = np.flatnonzero(is_selected[model.edges[:, 0]] | is_selected[model.edges[:, 1]])
    branches, is_linear = (
        edges * count + np.minimum(duals.chosen[edges], count - 1),
        duals.chosen[edges] < count,
    )
    vectors = point[:, : model.layout.components]
    halves = (model.compute_edge_costs(vectors, edges) - is_linear * products[branches]) / 2
    tails, heads = model.edges[edges].T
    tail_terms = -sphere.dot(duals.vectors.reshape(-1, point.shape[1])[branches], point[tails])
    slack = np.bincount(tails, halves + is_linear * tail_terms, len(point))
    slack += np.bincount(heads, halves + is_linear * (products[branches] - tail_terms), len(point))
    return slack[nodes] + model.compute_node_costs(vectors, nodes)
