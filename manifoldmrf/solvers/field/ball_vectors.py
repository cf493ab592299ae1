"""Submit the ball relaxation's dual vectors in the kind of certificate that a model on a sphere admits."""

import numpy as np

from manifoldmrf.certificates.field.branches.checker import pack_rows
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.state import SolverState


def submit_ball_vectors(model: TVModel, run: SolverState, vectors: np.ndarray) -> float:
    """Return the bound of `vectors` (E, d). Under a truncated edge cost they are those of the linear branches."""
    if not model.has_branches:
        return run.update_dual("potentials", {"vectors": vectors})
    zeros = np.zeros((len(vectors), 1))
    return run.update_dual("branches", {"vectors": pack_rows(vectors[:, None], zeros, zeros)})
