"""The nodes and edges of a pose graph, their connectivity, and the choice of the coordinate frame."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from manifoldmrf._utils.immutable import Immutable, frozen_property
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose_arrays import label_components, to_motions
from manifoldmrf.models.pose_source import Source


def _create_empty_indices() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False, repr=False)
class GraphStructure(Immutable):
    """The fields of a `PoseGraph`, which documents them, and what follows from its nodes and edges alone."""

    dim: int
    ids: np.ndarray
    edges: np.ndarray
    given: np.ndarray
    kappa: np.ndarray
    tau: np.ndarray | None
    information: np.ndarray | None = None
    raw_vertices: np.ndarray | None = None
    fixed: np.ndarray = field(default_factory=_create_empty_indices)
    source: Source | None = None
    landmark_ids: np.ndarray = field(default_factory=_create_empty_indices)
    landmark_vertices: np.ndarray | None = None
    fixed_landmarks: np.ndarray = field(default_factory=_create_empty_indices)
    sensor_offsets: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of poses."""
        return len(self.ids)

    @property
    def variable_count(self) -> int:
        """The number of poses and landmarks."""
        return len(self.ids) + len(self.landmark_ids)

    @cached_property
    def node_count(self) -> int:
        """The number of poses, landmarks and priors."""
        return self.variable_count + int(np.count_nonzero(self.is_prior))

    @property
    def has_positions(self) -> bool:
        """False for a rotation averaging problem."""
        return self.tau is not None

    @cached_property
    def is_pure(self) -> bool:
        """Whether every node is a pose, and every weight is positive."""
        return self.node_count == self.size and bool(
            self.kappa.all() and (self.tau is None or self.tau.all())
        )

    @frozen_property
    def is_prior(self) -> np.ndarray:
        """(edges,): a mask of the priors."""
        return self.edges[:, 1] >= self.variable_count

    @frozen_property
    def is_observation(self) -> np.ndarray:
        """(edges,): a mask of the observations of landmarks."""
        return (self.edges[:, 1] >= self.size) & ~self.is_prior

    @frozen_property
    def is_consecutive(self) -> np.ndarray:
        """(edges,): a mask of the edges between poses that are consecutive in `ids`."""
        return (np.abs(self.edges[:, 0] - self.edges[:, 1]) == 1) & (self.edges[:, 1] < self.size)

    @frozen_property
    def odometry(self) -> np.ndarray:
        """(edges,): a mask of the edges between successive poses of one robot. A rotation graph has none.

        The upper 16 bits of an id, which hold the letters of a GTSAM symbol, identify the robot.
        """
        robots = (self.ids.astype(np.uint64) >> np.uint64(48)).take(self.edges, mode="clip")
        return self.is_consecutive & (robots[:, 0] == robots[:, 1]) & self.has_positions

    @frozen_property
    def measurements(self) -> np.ndarray:
        """(edges, d + 1, d + 1): node j in the frame of node i. Without positions, the translation is zero."""
        motions = to_motions(self.given, self.has_positions)
        motions[self.is_prior] = np.eye(self.dim + 1)
        return motions if self.sensor_offsets is None else rigid.from_rows(self.sensor_offsets) @ motions

    @frozen_property
    def node_values(self) -> np.ndarray:
        """(nodes, d + 1, d + 1): the vertices and the priors' values, with NaN for a node without a vertex."""
        values = np.full((self.node_count, self.dim + 1, self.dim + 1), np.nan)
        if self.raw_vertices is not None:
            indices = np.flatnonzero(~np.isnan(self.raw_vertices.reshape(self.size, -1)[:, 0]))
            values[indices] = to_motions(self.raw_vertices[indices], self.has_positions)
        if self.landmark_vertices is not None:
            indices = np.flatnonzero(~np.isnan(self.landmark_vertices[:, 0]))
            values[self.size + indices] = rigid.assemble_poses(
                np.eye(self.dim), self.landmark_vertices[indices]
            )
        if self.node_count > self.variable_count:
            values[self.variable_count :] = to_motions(self.given[self.is_prior], self.has_positions)
        return values

    @frozen_property
    def has_rotation(self) -> np.ndarray:
        """(nodes,): a mask of the nodes on whose rotation F depends."""
        mask = np.zeros(self.node_count, bool)
        mask[self.edges[self.kappa > 0]] = True
        if self.tau is not None and not self.is_pure:
            mask[self.edges[(self.tau > 0) & self.measurements[:, :-1, -1].any(axis=1), 0]] = True
        return mask

    @frozen_property
    def components(self) -> np.ndarray:
        """(nodes,): the index of each node's connected component."""
        return label_components(self.edges, self.node_count)

    @frozen_property
    def component_roots(self) -> np.ndarray:
        """(components,): the index of each component's first node."""
        return np.unique(self.components, return_index=True)[1]

    @frozen_property
    def constant_nodes(self) -> np.ndarray:
        """Indices of the fixed poses, the fixed landmarks and the priors' nodes."""
        priors = np.arange(self.variable_count, self.node_count)
        return np.concatenate([self.fixed, self.size + self.fixed_landmarks, priors])

    @frozen_property
    def pinned(self) -> np.ndarray:
        """Indices of the constant nodes that constrain the minimum: those in a component with several."""
        nodes = self.constant_nodes
        is_pinned = np.bincount(self.components[nodes], minlength=1)[self.components[nodes]] > 1
        if not self.is_pure:
            # A fixed pose can stand for the world origin, far from all others, and is then ill-conditioned if free.
            is_pinned |= (nodes < self.size) & ~np.isnan(self.node_values[nodes, 0, 0])
        return nodes[is_pinned]

    @frozen_property
    def anchors(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices and homogeneous matrices of nodes that can be fixed without changing the minimum.

        These are the pinned nodes and, since F is invariant under rigid motions, every other component's first node.
        """
        roots = np.delete(self.component_roots, self.components[self.pinned])
        anchor_motions = np.tile(np.eye(self.dim + 1), (len(roots), 1, 1))
        if len(self.pinned):
            anchor_motions = np.concatenate([anchor_motions, self.node_values[self.pinned]])
        return np.concatenate([roots, self.pinned]), anchor_motions

    @frozen_property
    def rotation_components(self) -> np.ndarray:
        """(nodes,): the connected components of the edges with a positive `kappa`."""
        return (
            self.components if self.is_pure else label_components(self.edges[self.kappa > 0], self.node_count)
        )

    @frozen_property
    def rotation_roots(self) -> np.ndarray:
        """The first node of each of the `rotation_components` that has no anchor."""
        return self._find_unanchored_roots(self.rotation_components)

    @frozen_property
    def position_roots(self) -> np.ndarray:
        """The first node of each set that can be translated, with the anchors fixed, without changing F."""
        if self.tau is None or self.tau.all():
            return _create_empty_indices()
        return self._find_unanchored_roots(label_components(self.edges[self.tau > 0], self.node_count))

    def _find_unanchored_roots(self, labels: np.ndarray) -> np.ndarray:
        if self.is_pure:
            return _create_empty_indices()
        return np.delete(np.unique(labels, return_index=True)[1], labels[self.anchors[0]])

    def move_to_input_frame(self, motions: np.ndarray) -> np.ndarray:
        """Transform each component so that its constant node, or else its first pose, has its initial value.

        A single constant position sets only the translation. A component with pinned nodes but no fixed pose
        is not moved.

        Args:
            motions: Homogeneous matrices (nodes, d + 1, d + 1).

        Returns:
            The transformed nodes.
        """
        labels, nodes = self.components, self.constant_nodes
        rotation_references, position_references = self.component_roots.copy(), self.component_roots.copy()
        rotation_references[labels[nodes[self.has_rotation[nodes]]]] = nodes[self.has_rotation[nodes]]
        position_references[labels[nodes]] = nodes
        rotation_references[labels[self.fixed]] = position_references[labels[self.fixed]] = self.fixed
        rotation_targets = self._get_initial_values(rotation_references)[:, :-1, :-1]
        position_targets = self._get_initial_values(position_references)[:, :-1, -1]
        transforms = rigid.assemble_poses(
            rotation_targets @ motions[rotation_references, :-1, :-1].mT, np.zeros_like(position_targets)
        )
        # Subtracting the reference first preserves precision for coordinates far from the origin.
        moved = motions.copy()
        moved[:, :-1, -1] -= motions[position_references, :-1, -1][labels]
        transforms[:, :-1, -1] = position_targets
        moved = transforms[labels] @ moved
        moved[rotation_references, :-1, :-1] = rotation_targets
        if len(self.pinned):
            is_unmoved = np.isin(labels, labels[self.pinned]) & ~np.isin(labels, labels[self.fixed])
            moved[is_unmoved], moved[self.pinned] = motions[is_unmoved], self.node_values[self.pinned]
        return moved

    def _get_initial_values(self, nodes: np.ndarray) -> np.ndarray:
        values = self.node_values[nodes]
        values[np.isnan(values[:, 0, 0])] = np.eye(self.dim + 1)
        return values
