"""The records of the g2o and TORO formats, and the conversions between the two."""

from typing import NamedTuple

import numpy as np

from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose_assembly import NodeKind


class Layout(NamedTuple):
    """The record layout of one format in one dimension."""

    dim: int
    vertex_tag: str
    edge_tag: str
    pose_width: int
    triangle: tuple[np.ndarray, ...]
    """The row and column indices of the information matrix entries, in file order."""

    @property
    def has_euler_angles(self) -> bool:
        return self.pose_width == 6

    @property
    def information_scale(self) -> np.ndarray | float:
        """The elementwise factor that converts this layout's information matrices to g2o's.

        The 3-D rotation error is in Euler angles for TORO, and a quaternion's vector part for g2o. At
        zero error the Jacobian of the first with respect to the second is 2 I.
        """
        if not self.has_euler_angles:
            return 1.0
        jacobian = np.array([1.0, 1.0, 1.0, 2.0, 2.0, 2.0])
        return np.outer(jacobian, jacobian)


G2O = {
    2: Layout(2, "VERTEX_SE2", "EDGE_SE2", 3, np.triu_indices(3)),
    3: Layout(3, "VERTEX_SE3:QUAT", "EDGE_SE3:QUAT", 7, np.triu_indices(6)),
}
TORO = {
    2: Layout(2, "VERTEX2", "EDGE2", 3, (np.array([0, 0, 1, 2, 0, 1]), np.array([0, 1, 1, 2, 2, 2]))),
    3: Layout(3, "VERTEX3", "EDGE3", 6, np.triu_indices(6)),
}
LAYOUTS = {tag: layout for layout in (*G2O.values(), *TORO.values()) for tag in layout[1:3]}
LAYOUTS |= {"VERTEX": TORO[2], "EDGE": TORO[2]}


def euler_to_quaternions(angles: np.ndarray) -> np.ndarray:
    """Convert rows `roll pitch yaw`, for the rotation Rz(yaw) Ry(pitch) Rx(roll), to quaternions."""
    roll, pitch, yaw = (rotations.exp(angles * axis) for axis in np.eye(3))
    return rotations.to_quaternions(yaw @ pitch @ roll)


def quaternions_to_euler(quaternions: np.ndarray) -> np.ndarray:
    """Invert `euler_to_quaternions`."""
    matrices = rotations.from_quaternions(quaternions)
    yaw = np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])
    # Computing roll and pitch after removing the yaw is also correct at gimbal lock (a pitch of 90 degrees).
    remainder = rotations.exp(-yaw[:, None] * np.eye(3)[2]) @ matrices
    roll, pitch = (
        np.arctan2(-remainder[:, 1, 2], remainder[:, 1, 1]),
        np.arctan2(-remainder[:, 2, 0], remainder[:, 0, 0]),
    )
    return np.column_stack([roll, pitch, yaw])


class MeasurementType(NamedTuple):
    """A record `TAG ids [parameter id] values upper-triangle`, other than a layout's own edge."""

    dim: int
    node_kinds: tuple[NodeKind, ...]
    has_rotation: bool = False
    has_parameter: bool = False
    """Whether the id of a sensor offset follows the node ids."""
    has_covariance: bool = False
    """Whether the matrix is a covariance, not an information matrix."""

    @property
    def value_count(self) -> int:
        return G2O[self.dim].pose_width if self.has_rotation else self.dim

    @property
    def matrix_size(self) -> int:
        return 3 * self.dim - 3 if self.has_rotation else self.dim


# g2o's own tag precedes the other tags of the same measurement.
MEASUREMENT_TYPES = {
    "EDGE_SE2_XY": MeasurementType(2, ("pose", "landmark")),
    "EDGE_PRIOR_SE2": MeasurementType(2, ("pose",), has_rotation=True),
    "EDGE_PRIOR_SE2_XY": MeasurementType(2, ("pose",)),
    "EDGE_PRIOR_XY": MeasurementType(2, ("landmark",)),
    "EDGE_SE3_TRACKXYZ": MeasurementType(3, ("pose", "landmark"), has_parameter=True),
    "EDGE_SE3_PRIOR": MeasurementType(3, ("pose",), has_rotation=True, has_parameter=True),
    "EDGE_SE3_XYZ_PRIOR": MeasurementType(3, ("pose",), has_parameter=True),
    "EDGE_POINTXYZ_PRIOR": MeasurementType(3, ("landmark",)),
    "LANDMARK2": MeasurementType(2, ("pose", "landmark")),
    "LANDMARK": MeasurementType(2, ("pose", "landmark"), has_covariance=True),
    "ODOMETRY": MeasurementType(2, ("pose", "pose"), has_rotation=True, has_covariance=True),
}
LANDMARK_TAGS = {2: "VERTEX_XY", 3: "VERTEX_TRACKXYZ"}
OFFSET_TAG = "PARAMS_SE3OFFSET"
