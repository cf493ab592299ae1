"""Generated files with landmarks and priors, and their costs by formulas that share nothing with the package."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

TAGS = {
    "edge": ("EDGE_SE2", "EDGE_SE3:QUAT"),
    "observation": ("EDGE_SE2_XY", "EDGE_SE3_TRACKXYZ"),
    "prior": ("EDGE_PRIOR_SE2", "EDGE_SE3_PRIOR"),
    "gps": ("EDGE_PRIOR_SE2_XY", "EDGE_SE3_XYZ_PRIOR"),
    "survey": ("EDGE_PRIOR_XY", "EDGE_POINTXYZ_PRIOR"),
}
UTM_ORIGIN = (5e5, 4.6e6, 120)
FIRST_LANDMARK_ID = 1000


def to_matrix(parameters):
    """Convert a position and an angle or a rotation vector to a homogeneous matrix."""
    dim = 2 if len(parameters) == 3 else 3
    matrix, vector = np.eye(dim + 1), [0, 0, parameters[2]] if dim == 2 else parameters[3:]
    matrix[:dim, :dim], matrix[:dim, dim] = (
        Rotation.from_rotvec(vector).as_matrix()[:dim, :dim],
        parameters[:dim],
    )
    return matrix


def to_row(matrix):
    if len(matrix) == 3:
        return np.r_[matrix[:2, 2], np.arctan2(matrix[1, 0], matrix[0, 0])]
    return np.r_[matrix[:3, 3], Rotation.from_matrix(matrix[:3, :3]).as_quat(canonical=True)]


class Record(NamedTuple):
    kind: str
    indices: tuple
    value: np.ndarray
    information: np.ndarray


class Scene:
    """A random walk with odometry. The methods add noisy measurements with full information matrices."""

    def __init__(self, dim, pose_count=6, landmark_count=3, seed=0, origin=(30, -20, 5), noise=0.03):
        self.dim, self.noise, self.generator = dim, noise, np.random.default_rng(seed)
        self.origin, self.records, self.fixed_landmarks = np.array(origin[:dim], float), [], []
        steps = self.generator.normal(size=(pose_count, 3 * dim - 3))
        steps[:, :dim] = self.origin + np.cumsum(2 * steps[:, :dim], axis=0)
        self.poses = np.array([to_matrix(step) for step in steps])
        self.landmarks = self.origin + self.generator.normal(0, 4, (landmark_count, dim))
        self.offset = to_matrix(self.generator.normal(0, 0.4, 6)) if dim == 3 else np.eye(3)
        for index in range(pose_count - 1):
            self.add_record("edge", index, index + 1)

    def predict_value(self, kind, indices, poses, landmarks):
        """Return the matrix or the position that g2o compares with a measurement."""
        if kind == "survey":
            return landmarks[indices[0]]
        pose = poses[indices[0]]
        if kind in ("gps", "prior"):
            return pose[:-1, -1] if kind == "gps" else pose @ self.offset
        if kind == "edge":
            return np.linalg.inv(pose) @ poses[indices[1]]
        return (np.linalg.inv(pose @ self.offset) @ np.r_[landmarks[indices[1]], 1])[:-1]

    def add_record(self, kind, *indices, unmeasured=()):
        """`unmeasured` lists the rows of the information matrix that are zero."""
        value = self.predict_value(kind, indices, self.poses, self.landmarks)
        error = self.generator.normal(0, self.noise, self.dim if value.ndim == 1 else 3 * self.dim - 3)
        root = np.eye(len(error)) + self.generator.normal(0, 0.2, (len(error), len(error)))
        root[list(unmeasured)] = 0
        value = value + error if value.ndim == 1 else value @ to_matrix(error)
        self.records.append(Record(kind, indices, value, root @ root.T / self.noise**2))
        return self

    def observe_landmarks(self, count=3):
        for landmark in range(len(self.landmarks)):
            for pose in self.generator.choice(len(self.poses), count, replace=False):
                self.add_record("observation", pose, landmark)
        return self

    def write_file(self, path):
        def format_line(*fields):
            return " ".join(str(item) for field in fields for item in np.ravel(field).tolist())

        lines = [] if self.dim == 2 else [format_line("PARAMS_SE3OFFSET", 7, to_row(self.offset))]
        lines += [] if self.dim == 2 else ["PARAMS_SE3OFFSET 0 0 0 0 0 0 0 1"]
        for index in self.fixed_landmarks:
            tag, node_id = "VERTEX_XY" if self.dim == 2 else "VERTEX_TRACKXYZ", FIRST_LANDMARK_ID + index
            lines += [format_line(tag, node_id, self.landmarks[index]), f"FIX {node_id}"]
        for kind, indices, value, information in self.records:
            ids = [*indices[:-1], indices[-1] + FIRST_LANDMARK_ID * (kind in ("observation", "survey"))]
            ids += {"observation": [7], "prior": [7], "gps": [0]}.get(kind, []) * (self.dim - 2)
            triangle = information[np.triu_indices(len(information))]
            lines.append(
                format_line(
                    TAGS[kind][self.dim - 2], ids, value if value.ndim == 1 else to_row(value), triangle
                )
            )
        Path(path).write_text("\n".join(lines))
        return path

    def compute_residuals(self, cost, poses, landmarks):
        """Return a vector whose squared norm is the `cost` "chi2" or "F"."""
        residuals, dim = [], self.dim
        for kind, indices, value, information in self.records:
            predicted = self.predict_value(kind, indices, poses, landmarks)
            if cost == "chi2":
                error = predicted - value if value.ndim == 1 else to_row(np.linalg.inv(value) @ predicted)[:6]
                values, vectors = np.linalg.eigh(information)
                residuals.append(np.sqrt(values.clip(0)) * (vectors.T @ error))
                continue
            difference = predicted - value
            translation = difference if value.ndim == 1 else difference[:dim, dim]
            residuals.append(np.sqrt(_compute_harmonic_mean(information[:dim, :dim])) * translation)
            if value.ndim == 2:
                kappa = _compute_harmonic_mean(information[dim:, dim:]) / (dim - 1)
                residuals.append(np.sqrt(kappa) * difference[:dim, :dim].ravel())
        return np.concatenate(residuals)

    def compute_cost(self, cost, poses, landmarks):
        return np.sum(self.compute_residuals(cost, poses, landmarks) ** 2)

    def minimize_cost(self, cost):
        """Return the local minimum that SciPy reaches from the truth."""
        split = len(self.poses) * (3 * self.dim - 3)

        def compute_residuals(flat):
            steps, shifts = (
                flat[:split].reshape(len(self.poses), -1),
                flat[split:].reshape(-1, self.dim).copy(),
            )
            shifts[self.fixed_landmarks] = 0
            poses = self.poses @ np.array([to_matrix(step) for step in steps])
            # The small second part makes the problem regular where the frame is free.
            return np.r_[self.compute_residuals(cost, poses, self.landmarks + shifts), 1e-5 * flat]

        return 2 * least_squares(compute_residuals, np.zeros(split + self.landmarks.size), ftol=1e-9).cost


def _compute_harmonic_mean(block):
    return len(block) / np.trace(np.linalg.inv(block)) if np.diagonal(block).all() else 0.0


def build_full_scene(dim, **options):
    """Return a scene with every kind of record, a fixed landmark and semidefinite edges."""
    scene = Scene(dim, **options).observe_landmarks().add_record("prior", 1).add_record("survey", 2)
    scene.add_record("gps", 0).add_record("gps", 4).add_record(
        "edge", 0, 3, unmeasured=range(dim, 3 * dim - 3)
    )
    scene.add_record("edge", 4, 1, unmeasured=[0]).add_record("prior", 2, unmeasured=range(dim))
    scene.fixed_landmarks = [1]
    return scene
