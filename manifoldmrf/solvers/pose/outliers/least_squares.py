"""Gauss-Newton fits of subsets of a graph's edges.

Steps and residuals are twists (translation, rotation) along the world axes, about the position of their node. In
these coordinates a large loop error is nearly linear in the edges' noise.
"""

from typing import NamedTuple

import numpy as np

from manifoldmrf.linalg.sparse_ldl import BlockPattern, Factor
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.objective import FactorCache
from manifoldmrf.solvers.state import SolverState

_MAX_STEPS = 10
# The relative weight of a direction without information, which keeps the normal equations definite.
_NULL_WEIGHT = 1e-8


class Linearization(NamedTuple):
    """Steps s change the whitened `residuals` by `whitening @ (s_head - transfer @ s_tail)`."""

    residuals: np.ndarray
    whitening: np.ndarray
    transfer: np.ndarray


class Fit(NamedTuple):
    accepted: np.ndarray
    """(edges,): a mask of the fitted edges."""
    motions: np.ndarray
    energy: float
    factor: Factor
    """Of the normal equations at `motions`."""
    is_converged: bool


class LeastSquares:
    """The sum of the edges' squared residuals, weighted by `information` (edges, k, k)."""

    def __init__(self, graph: PoseGraph, information: np.ndarray, run: SolverState) -> None:
        self.graph, self.run, self.anchors = graph, run, graph.anchors[0]
        self.position_size = size = graph.dim * graph.has_positions
        self.block_size = information.shape[1]
        diagonal = np.diagonal(information, axis1=1, axis2=2)
        scales = np.empty(diagonal.shape)
        scales[:, :size] = diagonal[:, :size].max(axis=1, initial=0, keepdims=True)
        scales[:, size:] = diagonal[:, size:].max(axis=1, keepdims=True)
        self.has_rotation = scales[:, -1] > 0
        scales = np.sqrt(np.where(scales > 0, scales, scales.max(axis=1, keepdims=True) + 1e-50))
        values, vectors = np.linalg.eigh(information / (scales[:, :, None] * scales[:, None, :]))
        self.is_measured = values > _NULL_WEIGHT
        self._roots = np.sqrt(np.maximum(values, _NULL_WEIGHT))[:, :, None] * vectors.mT * scales[:, None, :]
        # Small graphs can afford more accurate covariances.
        sample_count = int(np.clip(25_000 // len(graph.edges), 20, 64))
        self.noise = np.random.default_rng(0).standard_normal((*values.shape, sample_count))

    def linearize_edges(self, motions: np.ndarray, indices: np.ndarray) -> Linearization:
        graph, size = self.graph, self.position_size
        tails, heads = motions[graph.edges[indices, 0]], motions[graph.edges[indices, 1]]
        expected = tails @ graph.measurements[indices]
        inverse = np.ascontiguousarray(expected[:, :-1, :-1].mT)
        lever_arms = (heads - tails)[:, :-1, -1]
        errors = compute_rotation_vectors(heads[:, :-1, :-1] @ inverse) * self.has_rotation[indices, None]
        # The information of a position prior refers to the world's axes.
        is_absolute = graph.is_prior[indices] & ~self.has_rotation[indices]
        inverse[is_absolute] = heads[is_absolute, :-1, :-1].mT
        lever_arms[is_absolute] = (expected - tails)[is_absolute, :-1, -1]
        whitening = self._roots[indices]
        transfer = np.tile(np.eye(self.block_size), (len(indices), 1, 1))
        if graph.dim == 3:
            whitening[:, :, size:] = whitening[:, :, size:] @ inverse
        if size:
            whitening[:, :, :size] = whitening[:, :, :size] @ inverse
            transfer[:, :size, size:] = rotations.compute_point_jacobian(lever_arms)
            offsets = _apply_left_jacobian(-errors, (heads - expected)[:, :-1, -1], inverse=True)
            errors = np.hstack([offsets, errors])
        residuals = np.einsum("eij,ej->ei", whitening, errors) * self.is_measured[indices]
        return Linearization(residuals, whitening, transfer)

    def fit_edges(self, accepted: np.ndarray, motions: np.ndarray, tolerance: float) -> Fit:
        """Descend from `motions` until the predicted decrease of the energy is below `tolerance`."""
        indices = np.flatnonzero(accepted)
        pattern = BlockPattern(self.graph.edges[indices], self.graph.node_count, self.anchors)
        factors, terms = FactorCache(pattern), self.linearize_edges(motions, indices)
        energy = float(np.square(terms.residuals).sum())
        for step_index in range(_MAX_STEPS):
            transposed = np.ascontiguousarray(terms.whitening.mT)
            weights = transposed @ terms.whitening
            if self.position_size:
                factor = factors.factorize("normal", terms.transfer, weights)
            else:
                # Rotations have isotropic weights, so their axes share one scalar matrix.
                factor = factors.factorize_laplacian("normal", weights[:, 0, 0])
            forces = np.einsum("eij,ej->ei", transposed, terms.residuals)
            gradient = pattern.sum_at_heads @ forces
            gradient -= pattern.sum_at_tails @ np.einsum("eji,ej->ei", terms.transfer, forces)
            gradient[self.anchors] = 0
            step = -self.solve_equations(factor, gradient.reshape(-1, 1)).reshape(gradient.shape)
            decrease = -float(np.sum(step * gradient))
            is_converged = not decrease > tolerance + 0.02 * energy + self.graph.resolution
            if is_converged or step_index == _MAX_STEPS - 1 or self.run.is_aborted:
                break
            for length in (1.0, 0.4, 0.1):
                trial = self._retract_step(motions, length * step)
                trial_terms = self.linearize_edges(trial, indices)
                if (trial_energy := float(np.square(trial_terms.residuals).sum())) < energy:
                    motions, terms, energy = trial, trial_terms, trial_energy
                    break
            else:
                break
        return Fit(accepted, motions, energy, factor, is_converged)

    def count_operations(self, accepted: np.ndarray) -> float:
        """Estimate the cost of one factorization in a fit of the `accepted` edges."""
        pattern = BlockPattern(self.graph.edges[accepted], self.graph.node_count, self.anchors)
        return self.block_size**3 * float(np.square(pattern.column_counts).sum())

    def solve_equations(self, factor: Factor, columns: np.ndarray) -> np.ndarray:
        """Solve the normal equations of a `Fit` for `columns` (nodes * k, n)."""
        row_count = len(columns) if self.position_size else self.graph.node_count
        return factor.solve(columns.reshape(row_count, -1)).reshape(columns.shape)

    def _retract_step(self, motions: np.ndarray, step: np.ndarray) -> np.ndarray:
        size, positions = self.position_size, motions[:, :-1, -1]
        if size:
            positions = positions + _apply_left_jacobian(step[:, size:], step[:, :size])
        return rigid.assemble_poses(rotations.exp(step[:, size:]) @ motions[:, :-1, :-1], positions)


def compute_rotation_vectors(matrices: np.ndarray) -> np.ndarray:
    """Invert `rotations.exp`."""
    if matrices.shape[-1] == 2:
        return rotations.to_angles(matrices)[:, None]
    quaternions = rotations.to_quaternions(matrices)
    half_angles = np.arctan2(np.linalg.norm(quaternions[:, :3], axis=1), quaternions[:, 3])
    return 2 * quaternions[:, :3] / np.sinc(half_angles / np.pi)[:, None]


def _apply_left_jacobian(
    rotation_vectors: np.ndarray, vectors: np.ndarray, inverse: bool = False
) -> np.ndarray:
    """Map twists' translation parts to the translations of their exponentials, or back."""

    def apply_cross_product(operands: np.ndarray) -> np.ndarray:
        if operands.shape[1] == 2:
            return rotation_vectors * operands[:, ::-1] * [-1, 1]
        return np.cross(rotation_vectors, operands)

    angles = np.maximum(np.linalg.norm(rotation_vectors, axis=1, keepdims=True), 1e-4)
    if inverse:
        first, second = -0.5, (1 - angles / (2 * np.tan(angles / 2))) / angles**2
    else:
        first, second = (1 - np.cos(angles)) / angles**2, (1 - np.sin(angles) / angles) / angles**2
    crossed = apply_cross_product(vectors)
    return vectors + first * crossed + second * apply_cross_product(crossed)
