"""The optimal landmarks for given poses. Each is a small linear least-squares problem, under F and under chi2."""

import numpy as np

from manifoldmrf.models.pose_structure import GraphStructure


def fit_landmarks(
    graph: GraphStructure, nodes: np.ndarray, information: np.ndarray | None = None
) -> np.ndarray:
    """Return the positions (landmarks, d) that minimize F, or chi2 if the edges' `information` is given.

    `nodes` holds the poses and the priors' values. A coordinate that no term determines is the mean of the
    landmark's measurements, or its value in `nodes` if it has none.
    """
    assert graph.tau is not None
    dim, count, (tails, heads) = graph.dim, len(graph.landmark_ids), graph.edges.T
    observations, priors = np.flatnonzero(graph.is_observation), np.flatnonzero(tails >= graph.size)
    edges, labels = np.r_[observations, priors], np.r_[heads[observations], tails[priors]] - graph.size
    observed = nodes[tails[observations]] @ graph.measurements[observations]
    predictions = np.concatenate([observed, nodes[heads[priors]]])[:, :-1]

    def sum_by_landmark(values: np.ndarray) -> np.ndarray:
        columns = values.reshape(len(labels), np.prod(values.shape[1:], dtype=int)).T
        sums = np.column_stack([np.bincount(labels, column, count) for column in columns])
        return sums.reshape(count, *values.shape[1:])

    counts = np.bincount(labels, minlength=count)[:, None]
    means = sum_by_landmark(predictions[:, :, -1]) / counts.clip(1)
    # Working relative to the means preserves precision for coordinates far from the origin.
    deviations = predictions[:, :, -1] - means[labels]
    if information is None:
        weights = graph.tau[edges, None]
        totals = sum_by_landmark(weights)
        steps = sum_by_landmark(weights * deviations) / np.where(totals > 0, totals, 1.0)
    else:
        weights = predictions[:, :, :-1] @ information[edges, :dim, :dim] @ predictions[:, :, :-1].mT
        inverses = np.linalg.pinv(sum_by_landmark(weights), rcond=1e-13, hermitian=True)
        steps = (inverses @ sum_by_landmark(weights @ deviations[:, :, None]))[:, :, 0]
    return np.where(counts > 0, means + steps, nodes[graph.size : graph.variable_count, :-1, -1])
