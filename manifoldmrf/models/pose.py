"""A pose graph, and its chordal objective."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.immutable import frozen_property
from manifoldmrf._utils.validation import as_array
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.base import compute_fingerprint
from manifoldmrf.models.gap import MAX_ZERO_TERM
from manifoldmrf.models.pose_arrays import discard_identity_offsets, to_edge_mask
from manifoldmrf.models.pose_information import build_diagonal_information, find_indefinite
from manifoldmrf.models.pose_landmarks import fit_landmarks
from manifoldmrf.models.pose_structure import GraphStructure

_ROUNDING_ERROR = 1e-11
"""The relative measurement error that rounding in the solver's linear systems can cause."""


@dataclass(frozen=True, eq=False, repr=False)
class PoseGraph(GraphStructure):
    """An immutable graph of poses, landmarks and priors, with the chordal objective F.

    `F = sum over edges (i, j) of kappa |R_j - R_i R_ij|^2 + tau |t_j - t_i - R_i t_ij|^2`

    Create one with `pose_graph`, `rotation_graph` or `read_g2o`. A point is an array of body-to-world homogeneous
    matrices (poses, d + 1, d + 1) in the order of `ids`, or of rotations (poses, d, d) in a graph without positions.
    The poses determine the optimal landmarks, so a point holds no landmarks.

    The nodes are the poses, then the landmarks, then one constant node per prior. Every measurement is an edge. An
    observation leads from a pose to a landmark, and a prior from a pose or a landmark to its own node, whose value is
    the measurement. No term depends on a landmark's rotation block.

    Attributes:
        dim: The dimension d, 2 or 3.
        ids: Shape (poses,). The pose ids, in increasing order.
        edges: Shape (edges, 2). Node indices. Those of poses are indices into `ids`.
        given: The measurements in their input form, rows or matrices. A measured position has the identity rotation.
        kappa: Shape (edges,). The rotation weights, which may be 0.
        tau: Shape (edges,). The translation weights, which may be 0. None for a graph without positions.
        information: Each edge's information matrix, translation first, or None if the input has none.
        raw_vertices: The initial poses in their input form, with NaN for a pose without a vertex.
        fixed: Indices of the poses that keep their initial value.
        source: The line numbers and other records of the graph's file, or None for a graph from arrays.
        landmark_ids: Shape (landmarks,). The landmark ids, in increasing order. They may coincide with pose ids.
        landmark_vertices: Shape (landmarks, d). The initial positions, with NaN for a landmark without a vertex. None
            if there is none.
        fixed_landmarks: Indices into `landmark_ids` of the landmarks that keep their initial value.
        sensor_offsets: For observations and priors, the sensor's pose in the body frame, as one row per edge. None if
            all are 0.
        size: The number of poses.
        has_positions: False for a rotation averaging problem.
        measurements: Shape (edges, d + 1, d + 1). Node j in the frame of node i.
        odometry: Shape (edges,). A mask of the edges between successive poses of one robot.
        is_observation: Shape (edges,). A mask of the observations.
        is_prior: Shape (edges,). A mask of the priors.
        components: Shape (nodes,). The index of each node's connected component.
    """

    kind: ClassVar[str] = "pose"

    def __repr__(self) -> str:
        group = f"{'SE' if self.has_positions else 'SO'}({self.dim})"
        landmarks = f", {len(self.landmark_ids)} landmarks" if len(self.landmark_ids) else ""
        return f"PoseGraph({group}, {self.size} poses{landmarks}, {len(self.edges)} edges)"

    @frozen_property
    def vertices(self) -> np.ndarray | None:
        """The initial poses as a point, with NaN for a pose without a vertex. None if there is no vertex."""
        return None if self.raw_vertices is None else self.to_point(self.node_values)

    @property
    def has_all_vertices(self) -> bool:
        """Whether every pose has an initial value."""
        return self.raw_vertices is not None and not np.isnan(self.raw_vertices).any()

    def to_point(self, motions: np.ndarray) -> np.ndarray:
        """Convert homogeneous matrices to a point.

        Args:
            motions: Homogeneous matrices of the poses, or of all nodes.

        Returns:
            The poses, or their rotation blocks (poses, d, d) in a graph without positions.
        """
        poses = motions[: self.size]
        return poses if self.has_positions else np.ascontiguousarray(poses[:, :-1, :-1])

    def to_motions(self, x: Any) -> np.ndarray:
        """Convert a point to homogeneous matrices.

        Args:
            x: A point of this graph.

        Returns:
            Homogeneous matrices (poses, d + 1, d + 1).

        Raises:
            InputError: `x` has the wrong shape.
        """
        x = as_array("the poses", x).astype(float, copy=False)
        width = self.dim + self.has_positions
        if x.shape != (self.size, width, width):
            raise InputError(f"the poses must have shape {(self.size, width, width)}, not {x.shape}")
        return x if self.has_positions else rigid.assemble_poses(x, np.zeros((self.size, self.dim)))

    def to_nodes(self, x: Any, landmarks: Any = None) -> np.ndarray:
        """Extend a point to all nodes.

        Args:
            x: A point of this graph.
            landmarks: Positions (landmarks, d). By default those that minimize F for the poses `x`.

        Returns:
            Homogeneous matrices (nodes, d + 1, d + 1). Fixed landmarks have their initial value.

        Raises:
            InputError: `x` or `landmarks` has the wrong shape.
        """
        poses, shape = self.to_motions(x), (len(self.landmark_ids), self.dim)
        if landmarks is not None and (landmarks := as_array("landmarks", landmarks)).shape != shape:
            raise InputError(f"landmarks must have shape {shape}, not {landmarks.shape}")
        if self.node_count == self.size:
            return poses
        nodes = np.concatenate([poses, self._get_initial_values(np.arange(self.size, self.node_count))])
        if len(self.landmark_ids):
            self._assign_landmarks(nodes, fit_landmarks(self, nodes) if landmarks is None else landmarks)
        return nodes

    def _assign_landmarks(self, nodes: np.ndarray, landmarks: np.ndarray) -> None:
        fixed = self.size + self.fixed_landmarks
        nodes[self.size : self.variable_count, :-1, -1], nodes[fixed] = landmarks, self.node_values[fixed]

    def locate_landmarks(self, x: Any, information: np.ndarray | None = None) -> np.ndarray:
        """Compute the landmarks that minimize F for given poses.

        Args:
            x: A point of this graph.
            information: The edges' information matrices, to minimize chi2 instead.

        Returns:
            Positions (landmarks, d), in the order of `landmark_ids`.

        Raises:
            InputError: `x` has the wrong shape.
        """
        nodes = self.to_nodes(
            x, self._get_initial_values(np.arange(self.size, self.variable_count))[:, :-1, -1]
        )
        if len(self.landmark_ids):
            self._assign_landmarks(nodes, fit_landmarks(self, nodes, information))
        return nodes[self.size : self.variable_count, :-1, -1].copy()

    def _compute_squared_errors(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each edge's unweighted squared rotation error and squared translation error."""
        motions = nodes[:, :-1]
        tails, errors = motions.take(self.edges[:, 0], axis=0), motions.take(self.edges[:, 1], axis=0)
        # Subtracting the positions first preserves precision for coordinates far from the origin.
        errors[:, :, -1] -= tails[:, :, -1]
        tails[:, :, -1] = 0
        errors -= tails @ self.measurements
        squares = np.einsum("eij,eij->ej", errors, errors)
        return squares[:, :-1].sum(axis=1), squares[:, -1]

    def compute_edge_energies(self, x: Any, landmarks: Any = None) -> np.ndarray:
        """Evaluate each edge's term of F.

        Args:
            x: A point of this graph.
            landmarks: Positions (landmarks, d). By default the optimal ones for `x`.

        Returns:
            The terms, with shape (edges,).

        Raises:
            InputError: `x` has the wrong shape.
        """
        rotation, translation = self._compute_squared_errors(self.to_nodes(x, landmarks))
        return self.kappa * rotation + (0 if self.tau is None else self.tau * translation)

    def energy(self, x: Any, landmarks: Any = None) -> float:
        """Evaluate F.

        Args:
            x: A point of this graph.
            landmarks: Positions (landmarks, d). By default the optimal ones for `x`.

        Returns:
            The sum of the edges' terms, with no factor 1/2.

        Raises:
            InputError: `x` has the wrong shape.
        """
        return float(self.compute_edge_energies(x, landmarks).sum())

    def without(self, edges: Any) -> PoseGraph:
        """Remove edges.

        Args:
            edges: Edge indices, or a mask (edges,).

        Returns:
            A new graph with the same poses and landmarks, and the remaining edges.

        Raises:
            InputError: An index is out of range, or the mask has the wrong shape.
        """
        keep = ~to_edge_mask("edges", edges, len(self.edges))
        names = ("edges", "given", "kappa", "tau", "information", "sensor_offsets")
        selected: dict[str, Any] = {
            name: array[keep] for name in names if (array := getattr(self, name)) is not None
        }
        is_prior = self.is_prior[keep]
        selected["edges"][is_prior, 1] = self.variable_count + np.arange(np.count_nonzero(is_prior))
        selected["sensor_offsets"] = discard_identity_offsets(selected.get("sensor_offsets"))
        source = self.source and self.source.select_edges(keep)
        return dataclasses.replace(self, source=source, **selected)

    def rotations_alone(self) -> PoseGraph:
        """Remove the translation terms of F.

        Returns:
            The rotation averaging problem of the edges between poses that have a positive `kappa`.
        """
        if not self.has_positions:
            return self

        def extract_rotations(items: np.ndarray) -> np.ndarray:
            return items[:, :-1, :-1] if items.ndim == 3 else items[:, 2] if self.dim == 2 else items[:, 3:]

        vertices = None if self.raw_vertices is None else extract_rotations(self.raw_vertices)
        graph = self.without((self.edges[:, 1] >= self.size) | (self.kappa == 0))
        given = extract_rotations(graph.given)
        return PoseGraph(
            self.dim,
            self.ids,
            graph.edges,
            given,
            graph.kappa,
            None,
            None,
            vertices,
            self.fixed,
            graph.source,
        )

    def get_information_matrices(self) -> np.ndarray:
        """Return the input's information matrices, or else the diagonal ones that yield `kappa` and `tau`.

        Returns:
            Matrices (edges, 3, 3) in 2-D or (edges, 6, 6) in 3-D, translation first.

        Raises:
            InputError: The graph has no positions.
        """
        if self.tau is None:
            raise InputError("a graph of rotations alone has no information matrices, chi2 or g2o form")
        if self.information is not None:
            return self.information
        return build_diagonal_information(self.kappa, self.tau, self.dim)

    @frozen_property
    def indefinite_edges(self) -> np.ndarray:
        """Indices of the edges whose information matrix is indefinite, so that chi2 is unbounded below."""
        return np.zeros(0, np.int64) if self.information is None else find_indefinite(self.information)

    def get_edge_ids(self, edge: int) -> list[int]:
        """Return the ids that an edge joins.

        Args:
            edge: The edge's index.

        Returns:
            Two pose ids, the ids of a pose and a landmark, or the one id of a prior.
        """
        nodes = [node for node in self.edges[edge] if node < self.variable_count]
        return [
            int(self.ids[node] if node < self.size else self.landmark_ids[node - self.size]) for node in nodes
        ]

    def describe_edge(self, edge: int) -> str:
        """Locate an edge for a message.

        Args:
            edge: The edge's index.

        Returns:
            The file's path and line number, or else the index.
        """
        if self.source is None:
            return f"edge {edge}"
        return f"{self.source.path}, line {self.source.edge_lines[edge]}"

    @frozen_property
    def _lengths(self) -> np.ndarray:
        return np.linalg.norm(self.measurements[:, :-1, -1], axis=1)

    @cached_property
    def _extent(self) -> float:
        """The range of a random walk with the median edge length, which a few long edges do not change."""
        lengths = self._lengths[(self._lengths > 0) & (self.kappa > 0)]
        return float(np.sqrt(self.size) * np.quantile(lengths, 0.5, method="lower")) if lengths.size else 0.0

    @cached_property
    def resolution(self) -> float:
        """The energy of errors of 1e-13 radians and 1e-13 of the extent per edge, at the smallest weights."""
        if not len(self.edges):
            return 0.0
        translation = 0.0 if self.tau is None else _find_min_positive(self.tau) * self._extent**2
        return float(
            len(self.edges) * min(1e-26 * (_find_min_positive(self.kappa) + translation), MAX_ZERO_TERM)
        )

    def is_zero_to_rounding(self, x: Any, energy: float, lower_bound: float, landmarks: Any = None) -> bool:
        """Test whether every measurement is met to a relative 1e-11, or to the last bits of its positions.

        Args:
            x: A point of this graph.
            energy: F at `x`.
            lower_bound: Unused; part of the model interface.
            landmarks: Positions (landmarks, d). By default the optimal ones for `x`.

        Returns:
            True if `energy` is attributable to rounding errors.
        """
        if (
            energy > MAX_ZERO_TERM * len(self.edges)
            or self.compute_edge_energies(x, landmarks).max(initial=0) > MAX_ZERO_TERM
        ):
            return False
        nodes = self.to_nodes(x, landmarks)
        rotation, translation = self._compute_squared_errors(nodes)
        rotation[self.kappa == 0] = 0
        if self.tau is not None:
            translation[self.tau == 0] = 0
        coordinates = np.abs(nodes[:, :-1, -1]).max(axis=1)[self.edges].max(axis=1)
        limits = _ROUNDING_ERROR * (self._extent + self._lengths) + 8 * np.spacing(coordinates)
        return bool((rotation <= _ROUNDING_ERROR**2).all() and (translation <= limits**2).all())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the problem, which binds a certificate to this graph."""
        # Hash the raw input, since sines and cosines differ between machines in the last digit.
        parts = [np.array([self.dim, self.size], np.int64), self.edges, self.given, self.kappa]
        if self.tau is not None:
            parts.append(self.tau)
        if len(poses := self.pinned[self.pinned < self.size]) and self.raw_vertices is not None:
            parts += [poses, self.raw_vertices[poses]]
        if self.node_count > self.size:
            parts += [np.array([self.variable_count], np.int64), self.fixed_landmarks]
            parts.append(self.node_values[self.size + self.fixed_landmarks, :-1, -1])
        if self.sensor_offsets is not None:
            parts.append(self.sensor_offsets)
        return compute_fingerprint("pose", *parts)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings that a certificate stores. A pose graph has none."""
        return {}


def _find_min_positive(weights: np.ndarray) -> float:
    return float(weights[weights > 0].min()) if weights.any() else 0.0
