"""A set of accepted edges, with its fit and the influences of all edges."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import label_components
from manifoldmrf.models.pose_information import find_indefinite
from manifoldmrf.solvers.pose.initialization import compute_chordal_start
from manifoldmrf.solvers.pose.objective import Objective
from manifoldmrf.solvers.pose.outliers.averaging import compute_rotation_residuals
from manifoldmrf.solvers.pose.outliers.cycles import find_groups
from manifoldmrf.solvers.pose.outliers.influence import MIN_REDUNDANCY, LinearModel
from manifoldmrf.solvers.pose.outliers.least_squares import LeastSquares
from manifoldmrf.solvers.state import SolverState

# Relative to the median variance of the edges between poses.
_ADDED_VARIANCE = 0.04
_BRIDGE_LOG_VOLUME = -0.95 * math.log(MIN_REDUNDANCY)


class Selection(NamedTuple):
    """The arrays have shape (edges,). See `Influences`."""

    model: LinearModel
    accepted: np.ndarray
    influences: np.ndarray
    log_volumes: np.ndarray
    group_influences: np.ndarray
    """For an accepted edge, the joint influence of its group's accepted edges."""
    group_log_volumes: np.ndarray
    is_bridge: np.ndarray
    """Accepted candidates that no other accepted edge tests."""
    is_bridge_group: np.ndarray
    """Accepted candidates whose group no edge outside it tests."""


def _build_information(graph: PoseGraph, is_isotropic: bool) -> np.ndarray:
    """Return the information matrices of the tests. Under the isotropic ones, the energy is F to second order."""
    weights = ([] if graph.tau is None else [graph.tau] * graph.dim) + [2 * graph.kappa] * (2 * graph.dim - 3)
    diagonal, identity = np.column_stack(weights), np.eye(len(weights))
    isotropic = diagonal[:, :, None] * identity
    if is_isotropic or graph.information is None:
        return isotropic
    information, indefinite = graph.information.copy(), find_indefinite(graph.information)
    information[indefinite] = isotropic[indefinite]
    if not (is_full := (diagonal > 0).all(axis=1) & ~graph.is_prior).any():
        return information
    # Real files have nearly singular covariances, which overstate the precision of the linearized model.
    added_variances = _ADDED_VARIANCE / np.median(diagonal[is_full], axis=0)
    return np.linalg.solve(identity + information * added_variances, information)


class Selector:
    """The candidates for rejection, their groups, and the fits of their subsets."""

    def __init__(
        self, graph: PoseGraph, is_trusted: np.ndarray, is_isotropic: bool, run: SolverState
    ) -> None:
        self.graph, self.run = graph, run
        self.problem = LeastSquares(graph, _build_information(graph, is_isotropic), run)
        self.ranks = self.problem.is_measured.sum(axis=1)
        self.kinds = 3 * self.ranks + graph.is_observation + 2 * graph.is_prior
        self.is_candidate = ~is_trusted & (self.ranks > 0)
        self.groups = find_groups(graph, ~self.is_candidate, self.kinds)
        self.labels = self.groups.labels
        self.group_sizes = self.count_in_groups(self.is_candidate)
        # A group of false edges has one cause, so its size is weak evidence.
        self.group_weights = 1 + np.log(self.group_sizes.clip(1)) / 3 + self.group_sizes // 50
        self._bridge_counts = np.zeros(len(graph.edges), np.int64)
        self._residuals = np.zeros(len(graph.edges))
        if is_trusted.sum() < graph.size / 2:
            self._residuals = compute_rotation_residuals(graph)
        # The pinned nodes of a component are rigidly connected, so they count as one node.
        representatives, pinned = np.arange(graph.node_count), graph.pinned
        last_pinned = np.zeros(len(graph.component_roots), np.int64)
        last_pinned[graph.components[pinned]] = pinned
        representatives[pinned] = last_pinned[graph.components[pinned]]
        self._merged_edges = representatives[graph.edges]
        self.cycle_count = len(graph.edges) - len(np.unique(representatives)) + len(graph.component_roots)

    def count_in_groups(self, mask: np.ndarray) -> np.ndarray:
        """Count, for each edge, the edges of its group that are in `mask`."""
        return np.bincount(self.labels, mask)[self.labels]

    def count_groups(self, mask: np.ndarray) -> int:
        """Count the groups, of one or more edges, that have an edge in `mask`."""
        return len(np.unique(self.labels[mask]))

    def fit_selection(
        self, accepted: np.ndarray, previous: Selection | None = None, thresholds: np.ndarray | None = None
    ) -> Selection:
        """Fit the `accepted` edges, from the poses of `previous` or else from the chordal initialization.

        The fit is accurate to a fraction of the edges' `thresholds`.
        """
        fit, tolerance = None, 0.0 if thresholds is None else thresholds[self.is_candidate].min() / 10
        if previous is not None:
            fit = self.problem.fit_edges(accepted, previous.model.fit.motions, tolerance)
        if fit is None or not fit.is_converged:
            restart = self.problem.fit_edges(accepted, self._initialize_nodes(accepted), tolerance)
            fit = restart if fit is None or restart.energy < fit.energy else fit
        model, candidates = LinearModel(self.problem, fit), np.flatnonzero(self.is_candidate)
        values = np.zeros((2, len(accepted)))
        values[:, candidates] = model.estimate_edge_influences(candidates)
        group_values, is_tested = values.copy(), accepted & self.is_candidate
        if len(members := np.flatnonzero(is_tested & (self.count_in_groups(accepted) > 1))):
            labels = np.unique(self.labels[members], return_inverse=True)[1]
            group_values[:, members] = np.array(model.estimate_group_influences(members, labels))[:, labels]
        is_bridge, is_bridge_group = (
            is_tested & (volumes > _BRIDGE_LOG_VOLUME * self.ranks) for _, volumes in (values, group_values)
        )
        return Selection(
            model,
            accepted,
            values[0],
            values[1],
            group_values[0],
            group_values[1],
            is_bridge,
            is_bridge_group,
        )

    def _initialize_nodes(self, accepted: np.ndarray) -> np.ndarray:
        graph, subgraph = self.graph, self.graph.without(~accepted)
        objective = Objective(subgraph)
        motions = subgraph.move_to_input_frame(objective.to_motions(compute_chordal_start(objective)))
        motions = np.concatenate([motions[: graph.variable_count], graph.node_values[graph.variable_count :]])
        motions[graph.pinned] = graph.node_values[graph.pinned]
        return motions

    def connect_components(self, accepted: np.ndarray, is_excluded: np.ndarray) -> np.ndarray:
        """Add the edges, with their groups, that make `accepted` span the graph's components.

        It prefers edges outside `is_excluded`, then those that earlier calls chose least often, then large groups,
        then edges that fit a robust average of the rotations.
        """
        components = label_components(self._merged_edges[accepted], self.graph.node_count).astype(np.int64)
        ends, count = np.sort(components[self._merged_edges], axis=1), components.max() + 1
        if not len(crossing := np.flatnonzero(ends[:, 0] != ends[:, 1])):
            return accepted
        keys = self._residuals, -self.group_sizes, self._bridge_counts, is_excluded
        order = crossing[np.lexsort([key[crossing] for key in keys])]
        distinct = np.unique(ends[order] @ [count, 1], return_index=True)[1]
        costs = sparse.csr_array(
            (distinct + 1.0, ends[order[distinct]].T.astype(np.int32)), shape=(count, count)
        )
        bridges = order[csgraph.minimum_spanning_tree(costs).data.astype(np.int64) - 1]
        self._bridge_counts[bridges] += 1
        is_new = (self.count_in_groups(accepted) == 0) & ~is_excluded
        connected = accepted | (np.isin(self.labels, self.labels[bridges]) & is_new)
        connected[bridges] = True
        return connected
