"""Linear terms of a certificate that exclude the mirror image of a map in space.

If only positions set a component's frame and they are nearly coplanar, the map's reflection M in that plane fits
about as well, and the relaxation over orthogonal matrices admits it. All rotations R satisfy <M R_i, R> <= 1, with
equality at R_i. The multiplier m of that inequality raises the curvature of the Lagrangian along the plane's normal
by m, and lowers it along the other two axes by m.
"""

from collections.abc import Iterator

import numpy as np

from manifoldmrf.solvers.pose.charts import compute_multipliers
from manifoldmrf.solvers.pose.objective import Objective, State


def propose_linear_terms(objective: Objective, state: State, tol: float) -> Iterator[np.ndarray]:
    """Yield candidates (nodes, 3, 3) for a local minimum, or none if rotation terms set every frame."""
    graph, labels = objective.graph, objective.graph.rotation_components
    if graph.dim == 2 or not graph.has_rotation[graph.rotation_roots].any():
        return
    is_free = np.isin(labels, labels[graph.rotation_roots]) & graph.has_rotation
    frames = state.frames * is_free[:, None, None]
    images = objective.apply_hessian(frames) - compute_multipliers(frames, state.gradient) @ frames
    # The mean curvature of each component under a common linear map of its rotations.
    curvatures = np.zeros((labels.max() + 1, 3, 3))
    np.add.at(curvatures, labels, frames.mT @ images)
    values, axes = np.linalg.eigh(curvatures / np.bincount(labels)[:, None, None])
    reflections = np.eye(3) - 2 * axes[:, :, :1] * axes[:, None, :, 0]
    # The checker's margin is about 1e-12 of each multiplier.
    high = np.clip(
        (values[:, 1] - values[:, 0]) / 2, 0, 1e11 * tol * state.energy / np.count_nonzero(is_free)
    )
    low = np.clip(-values[:, 0], 1e-4 * high, high)
    # Bending modes narrow the feasible interval from both ends.
    for fraction in (0.3, 0.6, 0.7, 0.5, 0.8, 0.4, 0.2, 0.9, 0.05, 1.0):
        yield 2 * frames @ ((low ** (1 - fraction) * high**fraction)[:, None, None] * reflections)[labels]
