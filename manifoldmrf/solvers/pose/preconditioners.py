"""Approximate inverses of the Hessian, and their refactorization criteria."""

from typing import Protocol

import numpy as np

from manifoldmrf.linalg.sparse_ldl import BlockPattern, Factor
from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.charts import Chart, FrameChart, RotationChart
from manifoldmrf.solvers.pose.objective import MAX_DENSE_ROWS, FactorCache, Objective, State


class Preconditioner(Protocol):
    min_reduction: float
    """A lower limit on the factor by which one Newton step must reduce its squared residual."""

    def build_chart(self, state: State) -> Chart:
        """Return the chart at `state`, in which subsequent calls of `precondition_residual` work."""

    def precondition_residual(self, residual: np.ndarray) -> np.ndarray: ...

    @property
    def needs_refactorization(self) -> bool:
        """Whether the factor is stale, and the iterations on it have cost more than a new one."""


class ShiftedInverse:
    """For any rank: the inverse of Q + shift I, where Q is the matrix of F, projected on the tangent space."""

    needs_refactorization = False
    min_reduction = 1e-3  # Redundant columns make the Hessian singular, and exact steps slow.

    def __init__(self, objective: Objective, shift: float) -> None:
        self._objective, self.shift = objective, shift
        graph, dim, block_size = objective.graph, objective.dim, objective.weights.shape[1]
        diagonal = np.zeros((graph.node_count, block_size))
        diagonal[:, :dim] = shift
        # A penalty on one position per component removes the null space without changing the minimum.
        diagonal[objective.anchors, dim:] = objective.weights[:, -1].mean() or 1.0
        if objective.damping is not None:
            diagonal[:, dim:] += objective.damping.position[:, None]
        factors = FactorCache(BlockPattern(graph.edges, graph.node_count, graph.pinned))
        self._factor = factors.factorize(
            "shifted", objective.transfer, objective.weights, diagonal[:, :, None] * np.eye(block_size)
        )
        self._dense = None
        if (rows := graph.node_count * dim) <= MAX_DENSE_ROWS:
            self._dense = self.apply_inverse(np.eye(rows).reshape(graph.node_count, dim, rows)).reshape(
                rows, rows
            )

    def apply_inverse(self, direction: np.ndarray) -> np.ndarray:
        """Apply the inverse to directions (poses, d, k). The result is zero at pinned poses."""
        size, dim, rank = direction.shape
        if self._dense is not None:
            return (self._dense @ direction.reshape(-1, rank)).reshape(direction.shape)
        padded = np.zeros((size, self._objective.weights.shape[1], rank))
        padded[:, :dim] = direction
        padded[self._objective.graph.pinned] = 0
        return self._factor.solve(padded.reshape(-1, rank)).reshape(padded.shape)[:, :dim].copy()

    def build_chart(self, state: State) -> FrameChart:
        self._chart = FrameChart(self._objective, state)
        return self._chart

    def precondition_residual(self, residual: np.ndarray) -> np.ndarray:
        return self._chart.project_direction(self.apply_inverse(residual))


class GaussNewton:
    """For the base rank: the factor of the Gauss-Newton matrix at an earlier state.

    If that factor has heavy fill-in, a scalar Laplacian replaces it while its total cost is lower.
    """

    min_reduction = 0.0

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._rotation_size = 1 if objective.dim == 2 else 3
        self._block_size = self._rotation_size + objective.dim * bool(objective.position_rows)
        self._factored_rotations: np.ndarray | None = None
        self._relative_rotations: np.ndarray | None = None
        self._solve_count, self._is_stale = 0, True
        self._factorization_cost = self._estimate_factorization_cost()
        # Without positions the Gauss-Newton matrix is that Laplacian.
        self._is_scalar = self._factorization_cost > 15 or not objective.position_rows
        if self._is_scalar:
            self._factor = self._factorize_laplacian()

    def _estimate_factorization_cost(self) -> float:
        """Return the cost in iterations, from operation counts instead of timings so that solves are reproducible."""
        if not self._objective.position_rows:
            return np.inf
        counts, edges = self._objective.pattern.column_counts, len(self._objective.weights)
        return (self._block_size * np.sum(counts**2) / 2 + 25 * edges) / (4 * counts.sum() + 7.5 * edges)

    def _factorize_laplacian(self) -> Factor:
        graph, weights = self._objective.graph, self._objective.weights
        diagonal = estimate_offset_stiffness(graph, weights[:, -1])
        if self._objective.damping is not None:
            diagonal += self._objective.damping.rotation
        return self._objective.factors.factorize_laplacian(
            "rotations", weights[:, 0] * (graph.dim - 1), diagonal
        )

    @property
    def needs_refactorization(self) -> bool:
        # Iterations on the scalar factor are about three times cheaper.
        return self._is_stale and self._solve_count > (
            3 * self._factorization_cost if self._is_scalar else self._factorization_cost + 8
        )

    def build_chart(self, state: State) -> RotationChart:
        chart = RotationChart(self._objective, state)
        self._is_stale = (
            self._factored_rotations is None or np.abs(chart.matrices - self._factored_rotations).max() > 0.1
        )
        if self.needs_refactorization or (self._factored_rotations is None and not self._is_scalar):
            terms = linearize_objective(self._objective, chart.matrices)
            self._factor = factorize_gauss_newton(self._objective, *terms)
            self._factored_rotations = chart.matrices
            self._solve_count, self._is_scalar, self._is_stale = 0, False, False
        # A stale factor is most accurate in the body frames, so apply the rotations since the factorization.
        self._relative_rotations = None
        if self._rotation_size == 3 and self._solve_count and self._factored_rotations is not None:
            self._relative_rotations = chart.matrices @ np.ascontiguousarray(self._factored_rotations.mT)
        return chart

    def precondition_residual(self, residual: np.ndarray) -> np.ndarray:
        self._solve_count += 1
        if self._is_scalar:
            return self._factor.solve(residual)
        padded, relative = np.zeros((len(residual), self._block_size)), self._relative_rotations
        padded[:, : self._rotation_size] = (
            residual if relative is None else np.einsum("nji,nj->ni", relative, residual)
        )
        step = self._factor.solve(padded.reshape(-1, 1)).reshape(padded.shape)[:, : self._rotation_size]
        return step.copy() if relative is None else np.einsum("nij,nj->ni", relative, step)


def estimate_offset_stiffness(graph: PoseGraph, translation_weights: np.ndarray) -> np.ndarray:
    """Estimate the curvature (nodes,) that the translation terms add to each rotation, with optimal positions."""
    # Rotating a pose displaces its edges' translations, and cycles keep the positions from compensating fully.
    offset_energies = translation_weights * (graph.measurements[:, :-1, -1] ** 2).sum(axis=1)
    fractions = np.full(graph.node_count, 0.15 * max(1 - graph.variable_count / len(graph.edges), 0))
    fractions[graph.rotation_roots] = 1
    return fractions * np.bincount(graph.edges[:, 0], offset_energies, graph.node_count)


def factorize_gauss_newton(objective: Objective, transfer: np.ndarray, weights: np.ndarray) -> Factor:
    """Factorize the matrix of the terms from `linearize_objective`."""
    damping = objective.damping and objective.damping.build_blocks(objective.base_rank, objective.dim)
    return objective.factors.factorize("gauss-newton", transfer, weights, damping)


def linearize_objective(objective: Objective, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss-Newton transfers and weights at `matrices`, for world-frame steps (rotation, translation)."""
    graph, rotation_size = objective.graph, objective.base_rank
    count, block_size = len(graph.edges), rotation_size + graph.dim * graph.has_positions
    transfer, weights = np.zeros((count, block_size, block_size)), np.empty((count, block_size))
    transfer.reshape(count, -1)[:, :: block_size + 1] = 1
    weights[:, :rotation_size] = objective.weights[:, :1] * (graph.dim - 1)
    if graph.has_positions:
        tails = matrices.take(graph.edges[:, 0], axis=0)
        offsets = np.einsum("eij,ej->ei", tails, graph.measurements[:, :-1, -1])
        transfer[:, rotation_size:, :rotation_size] = rotations.compute_point_jacobian(offsets)
        weights[:, rotation_size:] = objective.weights[:, -1:]
    return transfer, weights
