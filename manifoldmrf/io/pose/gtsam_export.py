"""GTSAM's factor graphs and values from pose graphs."""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.pose.gtsam_conventions import TANGENT_ORDER, compute_polar_jacobian, import_gtsam
from manifoldmrf.io.pose.records import TORO
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import check_motions
from manifoldmrf.solvers.pose.initialization import first_guess
from manifoldmrf.solvers.pose.refinement import check_sum_of_squares


def to_gtsam(graph: PoseGraph, x: Any = None, *, landmarks: Any = None) -> tuple[Any, Any]:
    """Convert a graph to GTSAM's factors and values. Their error is `chi2 / 2`, to first order in the residuals.

    The keys are the ids. If a landmark has the id of a pose, all landmarks get the keys `symbol("l", id)`.

    Args:
        graph: A graph with positions.
        x: The poses of the values, such as `result.x`. Default `first_guess(graph)`.
        landmarks: Positions (landmarks, d). By default `refine_landmarks(graph, x)`.

    Returns:
        A `NonlinearFactorGraph` and `Values`. There is one factor per edge, in their order, and then a
        `NonlinearEquality` per fixed variable. An observation becomes a `BearingRangeFactor`.

    Raises:
        InputError: GTSAM is not installed, the graph has no positions, an id is negative, an information matrix is
            indefinite, an observation has the range 0, or `x` or `landmarks` is invalid.
    """
    gtsam, dim, information = import_gtsam("to_gtsam"), graph.dim, graph.get_information_matrices()
    check_sum_of_squares(graph)
    x = graph.to_motions(first_guess(graph) if x is None else x)
    nodes = graph.to_nodes(x, graph.locate_landmarks(x, information) if landmarks is None else landmarks)
    check_motions(nodes, True, "x[{}]".format)
    keys, landmark_keys = graph.ids.tolist(), graph.landmark_ids.tolist()
    if (min_id := min(keys + landmark_keys)) < 0:
        raise InputError(f"the id {min_id} is negative, but GTSAM's keys are unsigned")
    if set(keys).intersection(landmark_keys):
        landmark_keys = [gtsam.symbol("l", landmark_id) for landmark_id in landmark_keys]
    keys += landmark_keys
    factors, values, builder = (
        gtsam.NonlinearFactorGraph(),
        gtsam.Values(),
        _FactorBuilder(gtsam, graph, keys),
    )
    for edge, matrix in enumerate(information / TORO[dim].information_scale):
        factors.add(builder.build_factor(edge, matrix))
    fixed = set(graph.constant_nodes.tolist())
    for node, key in enumerate(keys):
        is_pose = node < graph.size
        value = builder.build_pose(nodes[node]) if is_pose else nodes[node, :dim, dim]
        values.insert(key, value)
        if node in fixed:
            factors.add(getattr(gtsam, f"NonlinearEquality{'Pose' if is_pose else 'Point'}{dim}")(key, value))
    return factors, values


class _FactorBuilder:
    def __init__(self, gtsam: Any, graph: PoseGraph, keys: list[int]) -> None:
        self._gtsam, self._graph, self._keys = gtsam, graph, keys

    def build_pose(self, motion: np.ndarray) -> Any:
        return self._gtsam.Pose2(*rigid.to_rows(motion)) if len(motion) == 3 else self._gtsam.Pose3(motion)

    def build_factor(self, edge: int, information: np.ndarray) -> Any:
        """Return an edge's factor. `information` has the translation first, and the rotation in radians."""
        graph, dim, (tail, head) = self._graph, self._graph.dim, self._graph.edges[edge]
        if head >= graph.variable_count:
            return self._build_prior(edge, information)
        keys, measurement = (self._keys[tail], self._keys[head]), graph.measurements[edge]
        if head < graph.size:
            noise = self._build_noise(information[TANGENT_ORDER[dim]])
            return getattr(self._gtsam, f"BetweenFactorPose{dim}")(*keys, self.build_pose(measurement), noise)
        position = measurement[:dim, dim]
        if not (distance := float(np.linalg.norm(position))):
            raise InputError(
                f"{graph.describe_edge(edge)}: the range is 0, so the observation has no bearing"
            )
        bearing = (
            self._gtsam.Rot2.atan2(position[1], position[0]) if dim == 2 else self._gtsam.Unit3(position)
        )
        jacobian = measurement[:dim, :dim].T @ compute_polar_jacobian(bearing, distance)
        noise = self._build_noise(jacobian.T @ information[:dim, :dim] @ jacobian)
        return getattr(self._gtsam, f"BearingRangeFactor{dim}D")(*keys, bearing, distance, noise)

    def _build_prior(self, edge: int, information: np.ndarray) -> Any:
        gtsam, graph, dim, (tail, head) = self._gtsam, self._graph, self._graph.dim, self._graph.edges[edge]
        key, value, offset = self._keys[tail], graph.node_values[head], graph.measurements[edge]
        if not information[dim:].any():
            rotation, position, lever_arm = value[:dim, :dim], value[:dim, dim], offset[:dim, dim]
            noise = self._build_noise(rotation @ information[:dim, :dim] @ rotation.T)
            if lever_arm.any():
                return gtsam.GPSFactorArm(key, position, lever_arm, noise)
            name = f"PoseTranslationPrior{dim}D" if tail < graph.size else f"PriorFactorPoint{dim}"
            return getattr(gtsam, name)(key, position, noise)
        inverse = rigid.invert_poses(offset)
        if dim == 3:
            # The adjoint maps an error in the body frame to the sensor's.
            adjoint = np.kron(np.eye(2), inverse[:3, :3])
            adjoint[:3, 3:] = rotations.build_cross_matrices(inverse[:3, 3]) @ inverse[:3, :3]
            information = adjoint.T @ information @ adjoint
        pose = self.build_pose(value @ inverse)
        if not information[:dim].any():
            noise = self._build_noise(information[dim:, dim:])
            return getattr(gtsam, f"PoseRotationPrior{dim}D")(key, pose.rotation(), noise)
        return getattr(gtsam, f"PriorFactorPose{dim}")(
            key, pose, self._build_noise(information[TANGENT_ORDER[dim]])
        )

    def _build_noise(self, information: np.ndarray) -> Any:
        try:
            root = np.linalg.cholesky(information, upper=True)
        except np.linalg.LinAlgError:
            values, vectors = np.linalg.eigh(information)
            root = np.linalg.qr(np.sqrt(values.clip(0))[:, None] * vectors.T, mode="r")
        # GTSAM's simplification of a diagonal model would turn zero information into an infinite sigma.
        return self._gtsam.noiseModel.Gaussian.SqrtInformation(root, bool((np.diagonal(root) > 0).all()))
