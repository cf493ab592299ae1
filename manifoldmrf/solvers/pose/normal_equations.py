"""The Gauss-Newton equations of chi2: factorized, or solved iteratively while that is cheaper."""

import numpy as np
from scipy import sparse

from manifoldmrf.linalg.conjugate_gradients import solve_iteratively
from manifoldmrf.linalg.sparse_ldl import BlockPattern, Factor
from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.objective import FactorCache
from manifoldmrf.solvers.pose.preconditioners import estimate_offset_stiffness

# Below this cost of a factorization, in iterations, the iterative solver cannot be faster.
_MIN_ITERATION_BUDGET = 40


class NormalEquations:
    """The matrix at the point of the last `update`, for steps (translation, rotation) in the body frames."""

    def __init__(self, graph: PoseGraph, information: np.ndarray, pattern: BlockPattern) -> None:
        self._graph, self._information, self._pattern = graph, information, pattern
        self._factors = FactorCache(pattern)
        self._factor: Factor | None = None
        diagonal, block_size = np.diagonal(information, axis1=1, axis2=2), information.shape[1]
        self._stiffness = pattern.sum_at_tails @ diagonal + pattern.sum_at_heads @ diagonal
        # Costs come from operation counts instead of timings, so that results are reproducible.
        counts, edge_count = pattern.column_counts, len(graph.edges)
        operations = block_size * np.sum(counts**2) / 2
        self._factorization_cost = 1 + operations / (4 * counts.sum() + 100 * edge_count)
        self._iteration_budget = int(operations / (counts.sum() / 2 + 5 * edge_count))
        self._preconditioner: _LaplacianPreconditioner | None = None
        if self._iteration_budget > _MIN_ITERATION_BUDGET:
            self._preconditioner = _LaplacianPreconditioner(graph, diagonal, self._factors, pattern)

    @property
    def update_cost(self) -> float:
        """The cost of `update`, in steps of the descent."""
        return self._factorization_cost if self._preconditioner is None else 1.0

    def update(self, nodes: np.ndarray, outer: np.ndarray, transfer: np.ndarray, damping: float) -> None:
        """Set the matrix from the Jacobians at `nodes`, with a relative `damping` on its diagonal."""
        stiffness = np.where(self._stiffness > 0, damping * self._stiffness, 1.0)
        weights = np.ascontiguousarray(outer.mT) @ self._information @ outer
        self._terms = transfer, weights, stiffness[:, :, None] * np.eye(stiffness.shape[1])
        self._factor = None
        if self._preconditioner is not None:
            self._upper = self._pattern.assemble(*self._terms)
            self._preconditioner.update(nodes)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """Solve for a right-hand side (nodes, k) that is zero at the anchors."""
        if self._preconditioner is not None:
            solution, count = solve_iteratively(
                self._upper,
                rhs.ravel(),
                self._preconditioner.apply_inverse,
                1e-2,
                self._iteration_budget // 2,
            )
            self._iteration_budget -= count // 4
            if solution is not None:
                return solution.reshape(rhs.shape)
            self._preconditioner = None
        if self._factor is None:
            self._factor = self._factors.factorize("chi2", *self._terms)
        return self._factor.solve(rhs.reshape(-1, 1)).reshape(rhs.shape)


class _LaplacianPreconditioner:
    """A block factorization for isotropic weights in the world frame, with scalar Laplacians as its pivots."""

    def __init__(
        self, graph: PoseGraph, diagonal: np.ndarray, factors: FactorCache, pattern: BlockPattern
    ) -> None:
        self._graph, self._pattern, dim = graph, pattern, graph.dim
        self._weights = diagonal[:, :dim].mean(axis=1)
        # In space the error is the vector part of a quaternion, which is half the angle.
        rotation_weights = diagonal[:, dim:].mean(axis=1) / (dim - 1) ** 2
        self._positions = factors.factorize_laplacian(
            "positions", self._weights, self._regularize(self._weights)
        )
        offset_diagonal = estimate_offset_stiffness(graph, self._weights) + self._regularize(rotation_weights)
        self._rotations = factors.factorize_laplacian("rotations", rotation_weights, offset_diagonal)

    def _regularize(self, weights: np.ndarray) -> np.ndarray:
        totals = self._pattern.sum_at_tails @ weights + self._pattern.sum_at_heads @ weights
        return np.where(totals > 0, 1e-12 * totals, 1.0)

    def update(self, nodes: np.ndarray) -> None:
        pattern, self._matrices = self._pattern, nodes[:, :-1, :-1].copy()
        offsets = np.einsum("eij,ej->ei", self._matrices[pattern.tails], self._graph.measurements[:, :-1, -1])
        levers = -self._weights[:, None, None] * rotations.compute_point_jacobian(offsets)
        # The block of the matrix with position rows and rotation columns.
        count, shape = len(levers), (pattern.size * levers.shape[1], pattern.size * levers.shape[2])
        per_edge = sparse.bsr_array(
            (levers, pattern.tails, np.arange(count + 1)), shape=(count * levers.shape[1], shape[1])
        )
        incidence = sparse.kron(pattern.sum_at_heads - pattern.sum_at_tails, np.eye(levers.shape[1]), "bsr")
        self._coupling = (incidence @ per_edge).tocsr()
        self._coupling_transpose = self._coupling.T

    def apply_inverse(self, residual: np.ndarray) -> np.ndarray:
        anchors, (size, dim, _) = self._pattern.anchors, self._matrices.shape
        residual = residual.reshape(size, -1)
        forces = np.einsum("nij,nj->ni", self._matrices, residual[:, :dim])
        torques = (
            residual[:, dim:] if dim == 2 else np.einsum("nij,nj->ni", self._matrices, residual[:, dim:])
        )
        torques = torques - (self._coupling_transpose @ self._positions.solve(forces).ravel()).reshape(
            size, -1
        )
        torques[anchors] = 0
        angles = self._rotations.solve(torques)
        forces -= (self._coupling @ angles.ravel()).reshape(size, -1)
        forces[anchors] = 0
        shifts = np.einsum("nji,nj->ni", self._matrices, self._positions.solve(forces))
        return np.hstack(
            [shifts, angles if dim == 2 else np.einsum("nji,nj->ni", self._matrices, angles)]
        ).ravel()
