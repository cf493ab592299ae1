"""Ascent on the potentials of the edges within a set of nodes, with all other potentials fixed."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from manifoldmrf._utils.subsets import select_largest
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.certificates.field.clipped.family import compute_ball_minima
from manifoldmrf.certificates.field.clipped.search import MAX_CONFIDENCE_RATIO, search_node_minima
from manifoldmrf.manifolds import sphere
from manifoldmrf.solvers.field.clipped import edges, nodes
from manifoldmrf.solvers.field.clipped.dual import Dual, compute_edge_shares
from manifoldmrf.solvers.field.clipped.samples import generate_initial_samples
from manifoldmrf.solvers.field.clipped.subgraph import Subgraph

_UNIFORM_SMOOTHING = 0.3
"""The fraction of the mean slack that is added to each node's slack to set its smoothing."""
_INACTIVE_SLACK = 0.03
"""The nodes that together hold this fraction of the slack are skipped in a step."""


class Region:
    """Works on copies. `commit_potentials` writes back the potentials that raised the bound."""

    def __init__(self, dual: Dual, subgraph: Subgraph, point: np.ndarray, rng: np.random.Generator) -> None:
        """`point` (N, d) is the best point so far."""
        model, members, count = dual.model, subgraph.members, len(subgraph.members)
        self._dual, self._subgraph, self._rng = dual, subgraph, rng
        self._end_points = model.get_edge_ends(point, subgraph.edges)
        self._data_costs = model.compute_node_costs(point, members)
        vectors, weights = dual.vectors[subgraph.edges], model.weights[subgraph.edges]
        data = np.ascontiguousarray(model.data[members])
        axes = vectors / np.maximum(sphere.norm(vectors), weights)[:, None]
        points = generate_initial_samples(point[members], data, subgraph.signs, axes, rng)
        self.nodes = nodes.Nodes(
            loss=model.loss.coefficients,
            confidence=np.minimum(
                model.confidence[members], MAX_CONFIDENCE_RATIO * (abs(subgraph.signs) @ weights)
            ),
            data=data,
            starts=subgraph.signs.indptr.astype(np.int64),
            edges=subgraph.signs.indices.astype(np.int64),
            signs=subgraph.signs.data,
            vectors=vectors,
            weights=weights,
            points=points,
            values=np.empty((count, points.shape[2])),
            smoothing=np.zeros(count),
            cut_counts=np.zeros(count, np.int64),
        )
        nodes.evaluate_samples(self.nodes)
        self._dampings, self._levels = np.ones(len(subgraph.edges)), np.zeros((count, 2))
        self._minima = dual.minima[members]
        self._sweep_minima = self.nodes.values.min(axis=1)
        """Each node's lowest sample after its last sweep."""
        self._min_total_slack = np.inf
        self.minimizers = point[members]
        """(n, d) each node's minimizer at its last search."""
        self.is_unverified = np.zeros(count, bool)
        """The nodes whose potentials have changed since their last search."""

    def compute_slack(self) -> np.ndarray:
        """Each member's share of the gap. At unverified nodes it is estimated from the samples."""
        minima = np.where(self.is_unverified, self.nodes.values.min(axis=1), self._minima)
        shares = compute_edge_shares(
            self._subgraph.signs, self.nodes.vectors, self.nodes.weights, *self._end_points
        )
        return np.maximum(self._data_costs + shares - minima, 0)

    def ascend(self, slack: np.ndarray, smoothing: float, focus: np.ndarray | None = None) -> None:
        """One step: four sweeps and new cuts, around the nodes in the mask `focus`, or by default those with slack.

        The barrier at a node may cost about `smoothing` times the slack around it.
        """
        subgraph, total = self._subgraph, slack.sum()
        if not total > 0:
            return
        loads = np.maximum(np.diff(self.nodes.starts) / edges.HUB_DEGREE, 1)
        slack = slack / loads
        for _ in range(2):
            slack = subgraph.adjacency @ slack / subgraph.adjacency.sum(axis=1)
        slack *= loads
        # Smoothing creates slack too. Scaling by the minimum total so far prevents positive feedback.
        self._min_total_slack = min(self._min_total_slack, total)
        scale = smoothing * self._min_total_slack / total / self.nodes.values.shape[1]
        target, node_smoothing = scale * (slack + _UNIFORM_SMOOTHING * slack.mean()), self.nodes.smoothing
        node_smoothing[:] = np.where(node_smoothing > 0, np.sqrt(node_smoothing) * np.sqrt(target), target)

        active = (
            select_largest(slack, _INACTIVE_SLACK * slack.sum())
            if focus is None
            else subgraph.adjacency @ focus > 0
        )
        indices = subgraph.inner_edges[active[subgraph.ends[subgraph.inner_edges]].any(axis=1)]
        updated = np.unique(subgraph.ends[indices])
        self.is_unverified[updated] = True
        groups, boundary_edges = subgraph.split_edges(indices)
        jobs = max(len(groups), 1)
        for _ in range(2):
            edges.set_levels(self.nodes, updated, self._levels)
            map_in_threads(self._sweep_edges, groups)
            self._sweep_edges(boundary_edges)
            # Distances from 0.01 to 0.9 radians, mostly long ones.
            min_distances = 0.4 * 1e-4 ** (self._rng.random(len(updated)) ** 2)
            map_in_threads(
                self._add_cuts,
                zip(np.array_split(updated, jobs), np.array_split(min_distances, jobs), strict=True),
            )

    def _sweep_edges(self, indices: np.ndarray) -> None:
        edges.sweep_edges(self.nodes, indices, self._subgraph.ends, self._dampings, self._levels)

    def _add_cuts(self, job: tuple[np.ndarray, np.ndarray]) -> None:
        indices, min_distances = job
        self._sweep_minima[indices] = self.nodes.values[indices].min(axis=1)
        for distances in (np.zeros(len(indices)), min_distances):
            nodes.add_cuts(self.nodes, indices, nodes.select_starts(self.nodes, indices, distances))

    def verify_minima(self, accuracy: float) -> np.ndarray:
        """Search the unverified nodes as the checker does.

        Returns by how much each node's last sweep overestimated.
        """
        indices, subgraph = np.flatnonzero(self.is_unverified), self._subgraph
        terms = (
            np.zeros(self.minimizers[indices].shape),
            subgraph.signs[indices],
            self.nodes.vectors,
            self.nodes.weights,
        )
        minima, self.minimizers[indices] = search_node_minima(
            self._dual.model, subgraph.members[indices], *terms, accuracy
        )
        self._minima[indices] = np.fmax(
            minima, compute_ball_minima(self._dual.model, subgraph.members[indices], *terms)
        )
        nodes.add_cuts(self.nodes, indices, self.minimizers[indices])
        self.is_unverified[:] = False
        return np.maximum(self._sweep_minima - self.nodes.values.min(axis=1), 0)

    def commit_potentials(self) -> None:
        """After `verify_minima`, write back the potentials of each component in which the bound rose."""
        dual, subgraph = self._dual, self._subgraph
        _, components = connected_components(subgraph.adjacency, directed=False)
        is_improved = (np.bincount(components, self._minima - dual.minima[subgraph.members]) > 0)[components]
        accepted = subgraph.inner_edges[is_improved[subgraph.ends[subgraph.inner_edges, 0]]]
        dual.vectors[subgraph.edges[accepted]] = self.nodes.vectors[accepted]
        dual.minima[subgraph.members[is_improved]] = self._minima[is_improved]
        dual.needs_search[subgraph.members[is_improved]] = True
