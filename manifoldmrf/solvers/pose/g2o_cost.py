"""g2o's cost chi2, under the full information matrices, and its derivatives."""

from typing import Any

import numpy as np

from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph


class EdgeErrors:
    """g2o's error on each edge: the translation of a motion D, then its angle or its quaternion's vector part.

    D is Z^-1 (X_i P)^-1 X_j for the measurement Z and the sensor offset P, and Z^-1 X_i P for a prior.
    """

    def __init__(self, graph: PoseGraph, information: np.ndarray, nodes: np.ndarray) -> None:
        self.nodes, self._priors = nodes, np.flatnonzero(graph.is_prior)
        tails, heads = graph.edges.T
        self._inverse_relative = rigid.compute_relative_poses(
            nodes.take(heads, axis=0), nodes.take(tails, axis=0)
        )
        # For an edge other than a prior, this product is the inverse of D.
        product = self._inverse_relative @ graph.measurements
        self._discrepancy = rigid.invert_poses(product)
        if len(self._priors):
            self._discrepancy[self._priors] = product[self._priors]
            self._inverse_relative[self._priors] = rigid.invert_poses(graph.measurements[self._priors])
        self._rows = rigid.to_rows(self._discrepancy)
        errors = self._rows[:, : information.shape[1]]
        self.weighted_errors = np.einsum("eij,ej->ei", information, errors)
        self.chi2 = float(np.einsum("ei,ei->", errors, self.weighted_errors))

    def compute_jacobians(self) -> tuple[np.ndarray, np.ndarray]:
        """Return A and T such that body-frame steps s (translation, rotation) change the error by A (s_j - T s_i)."""
        count, block_size = self.weighted_errors.shape
        inverse = self._inverse_relative
        dim = inverse.shape[1] - 1
        outer, transfer = np.zeros((2, count, block_size, block_size))
        outer[:, :dim, :dim] = self._discrepancy[:, :dim, :dim]
        transfer[:, :dim, :dim] = inverse[:, :dim, :dim]
        lever = -rotations.compute_point_jacobian(inverse[:, :dim, dim])
        if dim == 2:
            outer[:, 2, 2], transfer[:, 2, 2], transfer[:, :2, 2:] = 1, 1, lever
        else:
            cross = rotations.build_cross_matrices(self._rows[:, 3:6])
            outer[:, 3:, 3:] = (self._rows[:, 6, None, None] * np.eye(3) + cross) / 2
            transfer[:, 3:, 3:], transfer[:, :3, 3:] = inverse[:, :3, :3], lever @ inverse[:, :3, :3]
        outer[self._priors] *= -1
        return outer, transfer


def chi2(graph: PoseGraph, x: Any, landmarks: Any = None) -> float:
    """Evaluate g2o's cost.

    Args:
        graph: A graph with positions.
        x: Homogeneous matrices (poses, d + 1, d + 1).
        landmarks: Positions (landmarks, d). By default `refine_landmarks(graph, x)`.

    Returns:
        The sum over edges, observations and priors of `e^T information e`, with no factor 1/2.

    Raises:
        InputError: The graph has no positions, or `x` or `landmarks` has the wrong shape.
    """
    information = graph.get_information_matrices()
    nodes = graph.to_nodes(x, refine_landmarks(graph, x) if landmarks is None else landmarks)
    return EdgeErrors(graph, information, nodes).chi2


def refine_landmarks(graph: PoseGraph, x: Any) -> np.ndarray:
    """Compute the landmarks that minimize `chi2` for given poses.

    Args:
        graph: A graph with positions.
        x: Homogeneous matrices (poses, d + 1, d + 1), such as the result of `refine_chi2`.

    Returns:
        Positions (landmarks, d), in the order of `graph.landmark_ids`.

    Raises:
        InputError: The graph has no positions, or `x` has the wrong shape.
    """
    return graph.locate_landmarks(x, graph.get_information_matrices())
