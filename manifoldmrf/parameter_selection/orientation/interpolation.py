"""Smooth interpolation of axes and rotations across holes."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.tv import TVModel

_MAX_ITERATIONS = 1000


def interpolate_harmonically(
    model: TVModel, vectors: np.ndarray, is_free: np.ndarray, threshold: float
) -> np.ndarray:
    """Minimize the squared chords of the edges up to `threshold` over the nodes in `is_free`, from `vectors` (N, d).

    Each edge keeps its nearest equivalent, which leaves a linear system in the components.
    """
    symmetry, components = model.symmetry, vectors.shape[1]
    edges = model.edges[is_free[model.edges[:, 0]] | is_free[model.edges[:, 1]]]
    nodes, neighbours = edges.ravel(), edges[:, ::-1].ravel()
    nodes, neighbours = nodes[is_free[nodes]], neighbours[is_free[nodes]]
    codes = symmetry.find_nearest(vectors[nodes], vectors[neighbours], select_phases(model.phases, nodes))
    angles = sphere.compute_distance(vectors[nodes], symmetry.apply(vectors[neighbours], codes))
    is_linked = symmetry.angle_factor * angles <= threshold
    nodes, neighbours, codes = nodes[is_linked], neighbours[is_linked], codes[is_linked]
    free_count, indices = np.count_nonzero(is_free), np.cumsum(is_free) - 1
    gather = sparse.csr_array(
        (np.ones(len(nodes)), (indices[nodes], np.arange(len(nodes)))), (free_count, len(nodes))
    )
    degrees = gather.sum(axis=1)[:, None]

    def apply_laplacian(values: np.ndarray) -> np.ndarray:
        return (
            degrees * values[is_free] - gather @ symmetry.apply(values.take(neighbours, 0), codes)
        ).ravel()

    def apply_system(step: np.ndarray) -> np.ndarray:
        steps[is_free] = step.reshape(free_count, components)
        return apply_laplacian(steps) + 1e-9 * step

    steps, size = np.zeros_like(vectors), free_count * components
    system = linalg.LinearOperator((size, size), apply_system, dtype=np.float64)
    step, _ = linalg.cg(system, -apply_laplacian(vectors), rtol=1e-6, maxiter=_MAX_ITERATIONS)
    steps[is_free] = step.reshape(free_count, components)
    return np.where(is_free[:, None], sphere.normalize(vectors + steps), vectors)
