"""The change in a fit's energy when an edge, or a group of edges, is removed or added.

A false edge can deform a weakly constrained map until its residual is small, but then the residual's covariance is
small too. Fitting samples of random noise estimates the covariances of all the edges at once.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from manifoldmrf.manifolds import rotations
from manifoldmrf.solvers.pose.outliers.least_squares import Fit, LeastSquares

MIN_REDUNDANCY = 1e-7
"""The lower limit on the variance of an accepted edge's whitened residual, which is 0 for a bridge."""


class Influences(NamedTuple):
    values: np.ndarray
    """r^T C^-1 r, for the whitened residual r and its covariance C: the increase in energy that the edge causes."""
    log_volumes: np.ndarray
    """The log determinant of the covariance that r has in a fit without the edge."""


class LinearModel:
    """The linearization of all edges at a fit, and the response of their residuals to the accepted edges' noise."""

    def __init__(self, problem: LeastSquares, fit: Fit) -> None:
        self.problem, self.fit = problem, fit
        graph, size, count = problem.graph, problem.block_size, len(problem.graph.edges)
        terms = problem.linearize_edges(fit.motions, np.arange(count))
        self._whitening = terms.whitening * problem.is_measured[:, :, None]
        blocks = np.stack([-terms.whitening @ terms.transfer, terms.whitening], axis=1)
        blocks[np.isin(graph.edges, problem.anchors)] = 0
        self._jacobian = sparse.bsr_array(
            (blocks.reshape(-1, size, size), graph.edges.ravel(), np.arange(0, 2 * count + 1, 2)),
            shape=(count * size, graph.node_count * size),
        ).tocsr()
        samples = np.concatenate([terms.residuals[:, :, None], problem.noise], axis=2)
        samples[~fit.accepted] = 0
        fitted, steps = self._fit_samples(samples)
        self._rotation_steps = steps[:, problem.position_size :, 1:]
        self._residuals, self._fitted = terms.residuals - fitted[:, :, 0], fitted[:, :, 1:]
        self.energy = float(np.square(self._residuals[fit.accepted]).sum())

    def _fit_samples(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit `samples` (edges, k, n) of the accepted edges. Returns the predicted residuals, and the nodes' steps."""
        steps = self.problem.solve_equations(
            self.fit.factor, self._jacobian.T @ samples.reshape(-1, samples.shape[2])
        )
        fitted = (self._jacobian @ steps).reshape(samples.shape)
        fitted[~self.problem.is_measured] = 0
        return fitted, steps.reshape(-1, *samples.shape[1:])

    def estimate_rotation_deviations(self) -> np.ndarray:
        """Return the standard deviation of each node's rotation in radians, or 0 if it is not a pose."""
        deviations = np.sqrt(np.square(self._rotation_steps).mean(axis=2).sum(axis=1))
        deviations[self.problem.graph.size :] = 0
        return deviations

    def estimate_edge_influences(self, indices: np.ndarray) -> Influences:
        values, is_accepted = np.empty((2, len(indices))), self.fit.accepted[indices]
        accepted, rejected = indices[is_accepted], indices[~is_accepted]
        values[:, is_accepted] = _estimate_removal_influences(
            self._residuals[accepted], self._fitted[accepted], self.problem.noise[accepted]
        )
        covariances = self._estimate_prediction_covariances(rejected)
        values[0, ~is_accepted] = _compute_squared_distances(self._residuals[rejected], covariances)
        values[1, ~is_accepted] = np.linalg.slogdet(covariances)[1]
        return Influences(*values)

    def _estimate_prediction_covariances(self, rejected: np.ndarray) -> np.ndarray:
        samples, identity = self._fitted[rejected], np.eye(self.problem.block_size)
        return identity + samples @ samples.mT * ((1 + 1e-12 * identity) / samples.shape[2])

    def estimate_group_influences(self, members: np.ndarray, labels: np.ndarray) -> Influences:
        """Test each group of accepted edges for a common rigid offset. `labels` number the groups from 0."""
        order = np.argsort(labels, kind="stable")
        members, labels = members[order], labels[order]
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        projections = self._build_offset_projections(members, labels, starts)
        residuals, fitted, noise = (
            np.add.reduceat(projections @ samples[members], starts)
            for samples in (self._residuals[:, :, None], self._fitted, self.problem.noise)
        )
        return _estimate_removal_influences(residuals[:, :, 0], fitted, noise)

    def compute_exact_influence(self, members: np.ndarray) -> float:
        """Return the influence of one edge, or of a group of accepted edges, without sampling error."""
        size = self.problem.block_size
        blocks = self._build_offset_projections(members, 0 * members, np.zeros(1, np.int64))
        projection = np.hstack(list(blocks))
        rows = projection @ self._jacobian[(members[:, None] * size + np.arange(size)).ravel()]
        variances, axes = np.linalg.eigh(rows @ self.problem.solve_equations(self.fit.factor, rows.T))
        variances = 1 - variances if self.fit.accepted[members[0]] else 1 + np.abs(variances)
        return float(
            np.sum(
                (projection @ self._residuals[members].ravel() @ axes) ** 2 / variances.clip(MIN_REDUNDANCY)
            )
        )

    def predict_influences_without(self, members: np.ndarray, rejected: np.ndarray) -> np.ndarray:
        """Return the influences of the `rejected` edges if the accepted group `members` had a free rigid offset."""
        size = self.problem.block_size
        basis = np.zeros((len(self._residuals), size, size))
        basis[members] = self._build_offset_projections(members, 0 * members, np.zeros(1, np.int64)).mT
        responses = self._fit_samples(basis)[0]
        variances, axes = np.linalg.eigh(np.eye(size) - (basis[members].mT @ responses[members]).sum(axis=0))
        roots = axes / np.sqrt(np.maximum(variances, 1e-12))
        offset = np.einsum("eij,ei->j", basis[members], self._residuals[members]) @ roots
        couplings = responses[rejected] @ roots
        added = couplings @ couplings.mT * (1 + 1e-14 * np.eye(size))
        return _compute_squared_distances(
            self._residuals[rejected] + couplings @ offset,
            self._estimate_prediction_covariances(rejected) + added,
        )

    def _build_offset_projections(
        self, members: np.ndarray, labels: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """Return blocks (members, k, k) of each group's orthonormal basis of the residuals of a rigid offset."""
        edges = self.problem.graph.edges[members]
        basis = self._whitening[members] * np.sign(edges[:, 1] - edges[:, 0])[:, None, None]
        if dim := self.problem.position_size:
            positions = self.fit.motions[edges[:, 1], :-1, -1]
            lever_arms = positions - positions[starts][labels]
            basis[:, :, dim:] += basis[:, :, :dim] @ rotations.compute_point_jacobian(lever_arms)
        gram = np.add.reduceat(basis.mT @ basis, starts)
        diagonal = np.einsum("gii->gi", gram)
        diagonal += 1e-13 * diagonal + 1e-16 * diagonal.max(axis=1, keepdims=True)
        return np.linalg.inv(np.linalg.cholesky(gram))[labels] @ basis.mT


def _compute_squared_distances(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.einsum("ei,ei->e", residuals, np.linalg.solve(covariances, residuals[:, :, None])[:, :, 0])


def _estimate_removal_influences(residuals: np.ndarray, fitted: np.ndarray, noise: np.ndarray) -> Influences:
    remainders = noise - fitted
    variances, axes = np.linalg.eigh(remainders @ remainders.mT)
    # The two variances sum to 1 along any axis. Dividing by their sampled sum cancels most of the sampling error.
    variances = np.abs(variances) + 1e-20
    redundancies = np.maximum(
        variances / (variances + np.square(axes.mT @ fitted).sum(axis=2)), MIN_REDUNDANCY
    )
    squares = np.einsum("eij,ei->ej", axes, residuals) ** 2
    return Influences((squares / redundancies).sum(axis=1), -np.log(redundancies).sum(axis=1))
