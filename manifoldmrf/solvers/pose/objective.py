"""F as a quadratic in the rotations alone, with the positions eliminated, at any rank of the relaxation."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from manifoldmrf.certificates.pose.quadratic_form import get_quadratic_form
from manifoldmrf.linalg.sparse_ldl import BlockPattern, Factor
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph

# Up to this many rows, a dense product is faster than the call overhead of sparse ones.
MAX_DENSE_ROWS = 256


class State(NamedTuple):
    """A point in the blocks of `quadratic_form`. Poses have rank 1 in 2-D and 3 in 3-D; the relaxation adds columns."""

    frames: np.ndarray
    """(poses, d, rank): the rotations' rows."""
    positions: np.ndarray
    """(poses, rows, rank): the optimal positions for those rotations; no rows in a graph without positions."""
    edge_energies: np.ndarray
    energy: float
    gradient: np.ndarray
    """Half the gradient of F in `frames`, before any projection."""


class Damping(NamedTuple):
    """Diagonal entries (nodes,) that make a matrix definite where F does not determine a rotation or a position."""

    rotation: np.ndarray
    position: np.ndarray

    def build_blocks(self, rotation_size: int, position_size: int) -> np.ndarray:
        """Return diagonal blocks whose rotation rows precede their position rows."""
        diagonal = np.repeat(np.column_stack(self), [rotation_size, position_size], axis=1)
        return diagonal[:, :, None] * np.eye(rotation_size + position_size)


class FactorCache:
    """Factors of definite matrices on a graph's sparsity pattern. Each name reuses its symbolic analysis."""

    def __init__(self, pattern: BlockPattern) -> None:
        self._pattern = pattern
        self._factors: dict[str, Factor] = {}

    def factorize(
        self, name: str, transfer: np.ndarray, weights: np.ndarray, diagonal: np.ndarray | None = None
    ) -> Factor:
        """Factorize the matrix of `BlockPattern.assemble`."""
        upper = self._pattern.assemble(transfer, weights, diagonal)
        # Where weights differ by 16 digits, a pivot would cancel to zero.
        upper.data[upper.indptr[1:] - 1] *= 1 + 2.0**-50
        if name in self._factors:
            self._factors[name].update(upper)
        else:
            self._factors[name] = self._pattern.factorize(upper)
        return self._factors[name]

    def release_factors(self) -> None:
        """Free the factors that have no other reference."""
        self._factors.clear()

    def factorize_laplacian(
        self, name: str, weights: np.ndarray, diagonal: np.ndarray | None = None
    ) -> Factor:
        """Factorize the graph's weighted Laplacian plus `diagonal`."""
        ones = np.ones((len(weights), 1, 1))
        return self.factorize(
            name, ones, weights[:, None], None if diagonal is None else diagonal[:, None, None]
        )


class Objective:
    """F, with the anchors' positions fixed."""

    def __init__(self, graph: PoseGraph) -> None:
        self.graph, self.dim = graph, graph.dim
        self.base_rank = 1 if graph.dim == 2 else 3
        self.transfer, self._base_weights, self.anchor_blocks, pattern = get_quadratic_form(graph)
        self.pattern, self.anchors, self.factors = pattern, pattern.anchors, FactorCache(pattern)
        self.position_rows = self.transfer.shape[1] - graph.dim
        self.origins: np.ndarray | None = None
        """(nodes, d): the position in the anchors' frame that a state's positions are relative to, if not 0."""
        if graph.has_positions and (len(graph.pinned) or not graph.is_pure):
            self.origins = _compute_origins(graph)
            self.anchor_blocks = self.anchor_blocks.copy()
            self.anchor_blocks[:, graph.dim :] -= self.origins[self.anchors].reshape(
                -1, self.position_rows, self.base_rank
            )
        self.scale_weights(np.ones(len(graph.edges)))

    def scale_weights(self, factors: np.ndarray) -> None:
        """Multiply each edge's term of F by a positive factor."""
        dim, (tails, heads) = self.dim, self.graph.edges.T
        self.weights = self._base_weights * factors[:, None]
        self.damping = None if self.graph.is_pure else self._compute_damping()
        self._product_count, self._dense = 0, np.empty(0)
        roots, width = np.sqrt(self.weights), self.graph.node_count * dim
        # The weighted residuals are _rotation @ frames, and _offset @ frames + _incidence @ positions.
        values = np.concatenate([-self.transfer[:, :, :dim], np.ones((*roots.shape, 1))], axis=2)
        values *= roots[:, :, None]
        columns = np.empty(values.shape, np.int64)
        for k in range(dim):
            columns[:, :, k], columns[:, k, dim] = tails[:, None] * dim + k, heads * dim + k
        self._rotation, self._rotation_transpose = _build_operator(values[:, :dim], columns[:, :dim], width)
        if self.position_rows:
            self._offset, self._offset_transpose = _build_operator(
                values[:, dim:, :dim], columns[:, dim:, :dim], width
            )
            self._incidence, self._incidence_transpose = _build_operator(
                roots[:, -1:] * [-1, 1], self.graph.edges, self.graph.node_count
            )
            self._laplacian = self.factors.factorize_laplacian(
                "positions", self.weights[:, -1], self.damping and self.damping.position
            )

    def _compute_damping(self) -> Damping:
        graph, (tails, heads) = self.graph, self.graph.edges.T
        rotation_weights, position_weights = self.weights[:, 0], self.weights[:, -1]
        offset_weights = position_weights * _sum_row_squares(graph.measurements[:, :-1, -1])
        damping = Damping(*np.zeros((2, graph.node_count)))
        for diagonal, roots, at_tails, at_heads, factor in (
            (
                damping.rotation,
                graph.rotation_roots,
                rotation_weights + offset_weights,
                rotation_weights,
                1e-9,
            ),
            (damping.position, graph.position_roots, position_weights, position_weights, 1.0),
        ):
            totals = np.bincount(tails, at_tails, len(diagonal)) + np.bincount(heads, at_heads, len(diagonal))
            diagonal[roots] = np.where(totals[roots] > 0, factor * totals[roots], 1.0)
        return damping

    def apply_rotation_hessian(self, flat: np.ndarray) -> np.ndarray:
        """Return half the gradient of the rotation terms, at frames stacked as (poses * d, rank)."""
        return self._rotation_transpose @ (self._rotation @ flat)

    def evaluate_frames(self, frames: np.ndarray, initial_positions: np.ndarray | None = None) -> State:
        """Return the state at `frames`. Solving for a correction of `initial_positions` preserves precision."""
        size, _, rank = frames.shape
        positions = self._initialize_positions(rank) if initial_positions is None else initial_positions
        flat = frames.reshape(-1, rank)
        rotation_residuals = self._rotation @ flat
        gradient = self._rotation_transpose @ rotation_residuals
        energies = _sum_row_squares(rotation_residuals.reshape(len(self.weights), -1))
        if self.position_rows:
            residuals = (self._offset @ flat).reshape(len(self.weights), -1)
            residuals += self._incidence @ positions.reshape(size, -1)
            for _ in range(2 if initial_positions is None else 1):
                positions = positions - self._eliminate_positions(residuals).reshape(positions.shape)
            gradient += self._offset_transpose @ residuals.reshape(-1, rank)
            energies += _sum_row_squares(residuals)
        return State(frames, positions, energies, float(energies.sum()), gradient.reshape(frames.shape))

    def apply_hessian(self, direction: np.ndarray) -> np.ndarray:
        """Multiply half the Hessian of F by a direction (poses, d, rank)."""
        flat = direction.reshape(-1, direction.shape[2])
        self._product_count += 1
        if len(flat) > MAX_DENSE_ROWS or self._product_count < len(flat) / 8:
            return self._apply_sparse_hessian(flat).reshape(direction.shape)
        if not self._dense.size:
            self._dense = self._apply_sparse_hessian(np.eye(len(flat)))
        return (self._dense @ flat).reshape(direction.shape)

    def _apply_sparse_hessian(self, flat: np.ndarray) -> np.ndarray:
        product = self.apply_rotation_hessian(flat)
        if self.position_rows:
            residuals = (self._offset @ flat).reshape(len(self.weights), -1)
            self._eliminate_positions(residuals)
            product += self._offset_transpose @ residuals.reshape(-1, flat.shape[1])
        return product

    def _eliminate_positions(self, residuals: np.ndarray) -> np.ndarray:
        """Subtract from translation residuals, in place, the part that positions can fit. Returns minus their step."""
        rhs = self._incidence_transpose @ residuals
        rhs[self.anchors] = 0
        correction = self._laplacian.solve(rhs)
        residuals -= self._incidence @ correction
        return correction

    def _initialize_positions(self, rank: int) -> np.ndarray:
        anchor_positions = np.zeros((len(self.anchors), self.position_rows, rank))
        anchor_positions[:, :, : self.base_rank] = self.anchor_blocks[:, self.dim :]
        positions = np.zeros((self.graph.node_count, self.position_rows, rank))
        positions[self.anchors] = anchor_positions
        return positions

    def evaluate_rotations(self, matrices: np.ndarray) -> State:
        """Return the state of rotations (nodes, d, d), after aligning each component with its anchors' rotations."""
        components, is_oriented = self.graph.components, self.graph.has_rotation[self.anchors]
        alignments = np.tile(np.eye(self.dim), (len(self.graph.component_roots), 1, 1))
        anchors, targets = self.anchors[is_oriented], self.graph.anchors[1][is_oriented, :-1, :-1]
        alignments[components[anchors]] = targets @ matrices[anchors].mT
        frames = np.ascontiguousarray(
            (alignments[components] @ matrices).mT
            if self.dim == 3
            else alignments[components] @ matrices[:, :, :1]
        )
        frames[self.anchors] = self.anchor_blocks[:, : self.dim]
        return self.evaluate_frames(frames)

    def to_motions(self, state: State) -> np.ndarray:
        """Convert a state of the base rank to the nodes' homogeneous matrices in the anchors' frame."""
        positions = state.positions.reshape(self.graph.node_count, -1)
        if not self.position_rows:
            positions = np.zeros((self.graph.node_count, self.dim))
        elif self.origins is not None:
            positions = positions + self.origins
        return rigid.assemble_poses(to_matrices(state.frames), positions)

    def to_point(self, state: State) -> np.ndarray:
        """Convert a state of the base rank to a point of the graph, in the input frame."""
        return self.graph.to_point(self.graph.move_to_input_frame(self.to_motions(state)))


def to_matrices(frames: np.ndarray) -> np.ndarray:
    """Convert frames of the base rank to matrices (poses, d, d), which are rotations for feasible frames."""
    if frames.shape[1] == 3:
        return np.ascontiguousarray(frames.mT)
    return np.concatenate([frames, rotations.compute_point_jacobian(frames[:, :, 0])], axis=2)


def _compute_origins(graph: PoseGraph) -> np.ndarray:
    """Return a position near each node's component: the mean of those that the anchors' edges lead to."""
    anchors, anchor_motions = graph.anchors
    motions, is_anchor = (
        np.zeros((graph.node_count, graph.dim + 1, graph.dim + 1)),
        np.zeros(graph.node_count, bool),
    )
    motions[anchors], is_anchor[anchors] = anchor_motions, True
    indices = np.flatnonzero(is_anchor[graph.edges].any(axis=1) & (graph.tau != 0))
    tails, heads = graph.edges[indices].T
    targets = np.where(
        is_anchor[heads, None, None], motions[heads], motions[tails] @ graph.measurements[indices]
    )
    labels, totals = graph.components[tails], np.zeros((len(graph.component_roots), graph.dim))
    np.add.at(totals, labels, targets[:, :-1, -1])
    return (totals / np.bincount(labels, minlength=len(totals)).clip(1)[:, None])[graph.components]


def _build_operator(
    values: np.ndarray, columns: np.ndarray, width: int
) -> tuple[sparse.csr_array, sparse.csc_array]:
    """Return the sparse matrix with rows along the last axis of `values` and `columns`, and its transpose."""
    starts = np.arange(0, values.size + 1, values.shape[-1])
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(starts) - 1, width))
    return matrix, matrix.T


def _sum_row_squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
