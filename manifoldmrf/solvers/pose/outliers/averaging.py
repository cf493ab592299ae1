"""Robust rotation averaging by power iteration, for well-connected graphs that have few short cycles."""

import numpy as np
from scipy import sparse

from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose import PoseGraph

_POWER_STEPS = 50
# The scales of the Cauchy loss, in chord lengths.
_LOSS_SCALES = np.geomspace(1.5, 0.05, 20)


def compute_rotation_residuals(graph: PoseGraph) -> np.ndarray:
    """Return each edge's squared rotation error in a robust estimate of the rotations, or 0 if it measures none."""
    dim, size, is_measured = graph.dim, graph.node_count, graph.kappa > 0
    measured = graph.measurements[:, :-1, :-1]
    # Arcs lead both ways along each edge, and predict their target's transposed rotation from their source's.
    sources, targets = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
    transfers = np.concatenate([measured.mT, measured])
    arcs = np.arange(len(sources) + 1)
    predict = sparse.bsr_array((transfers, sources, arcs), shape=(len(sources) * dim, size * dim)).tocsr()

    def sum_predictions(blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        summation = sparse.csc_array((np.tile(weights, 2), targets, arcs), shape=(size, len(sources)))
        return (summation @ (predict @ blocks.reshape(-1, dim)).reshape(len(sources), -1)).reshape(
            blocks.shape
        )

    degrees = np.bincount(targets, np.tile(is_measured, 2), size).clip(1)[:, None, None]
    blocks = np.random.default_rng(0).standard_normal((size, dim, dim))
    for _ in range(_POWER_STEPS):
        blocks = blocks / 2 + sum_predictions(blocks, 1.0 * is_measured) / degrees
        blocks = np.linalg.qr(blocks.reshape(-1, dim))[0].reshape(blocks.shape)
    if np.median(np.linalg.det(blocks)) < 0:
        blocks[:, :, 0] *= -1
    for scale in _LOSS_SCALES:
        estimate = rotations.project_matrices(blocks)
        errors = estimate[graph.edges[:, 1]] - transfers[: len(measured)] @ estimate[graph.edges[:, 0]]
        residuals = np.square(errors).sum(axis=(1, 2)) * is_measured
        blocks = estimate / 2 + sum_predictions(estimate, is_measured / (1 + residuals / scale**2))
    return residuals
