"""Initial guesses: the chordal relaxation, and the chained odometry."""

import numpy as np
from scipy import sparse

from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.objective import Objective, State, to_matrices


def compute_chordal_start(objective: Objective) -> State:
    """Minimize the rotation terms over all matrices, take the nearest rotations, and fit the positions."""
    graph, dim, rank = objective.graph, objective.dim, objective.base_rank
    frames = np.zeros((graph.node_count, dim, rank))
    frames[objective.anchors] = objective.anchor_blocks[:, :dim]
    rhs = objective.apply_rotation_hessian(frames.reshape(-1, rank)).reshape(frames.shape)
    rhs[objective.anchors] = 0
    roots, diagonal = graph.rotation_roots, None
    if len(roots):
        # A penalty on each root's distance from the identity sets the frame of its rotation component.
        diagonal = np.zeros((graph.node_count, dim, dim))
        diagonal[roots] = (objective.weights[:, 0].max() or 1.0) * np.eye(dim)
        rhs[roots] -= diagonal[roots, :, :rank]
    factor = objective.factors.factorize(
        "chordal", objective.transfer[:, :dim, :dim], objective.weights[:, :dim], diagonal
    )
    frames -= factor.solve(rhs.reshape(-1, rank)).reshape(frames.shape)
    matrices = rotations.project_matrices(to_matrices(np.nan_to_num(frames)))
    state = objective.evaluate_rotations(matrices)
    if graph.kappa.all():
        return state
    # Landmarks and position fixes constrain the rotations only through the translation terms.
    frames, positions = _minimize_unconstrained(objective, state)
    candidates = [state, objective.evaluate_rotations(rotations.project_matrices(to_matrices(frames)))]
    if graph.has_rotation[roots].any():
        candidates.append(align_rotation_components(objective, matrices, positions))
    return min(candidates, key=lambda candidate: candidate.energy)


def _minimize_unconstrained(objective: Objective, state: State) -> tuple[np.ndarray, np.ndarray]:
    """Minimize all terms of F over all matrices, by one Newton step. Returns the frames and positions (nodes, d)."""
    assert objective.damping is not None
    dim, rank = objective.dim, objective.base_rank
    damping = objective.damping.build_blocks(dim, objective.position_rows)
    factor = objective.factors.factorize("unconstrained", objective.transfer, objective.weights, damping)
    gradient = np.concatenate([state.gradient, np.zeros_like(state.positions)], axis=1)
    gradient[objective.anchors] = 0
    step = np.nan_to_num(factor.solve(gradient.reshape(-1, rank))).reshape(gradient.shape)
    return state.frames - step[:, :dim], (state.positions - step[:, dim:]).reshape(-1, dim)


def align_rotation_components(objective: Objective, matrices: np.ndarray, positions: np.ndarray) -> State:
    """Rotate each rotation component without an anchor rigidly, to fit its translation terms to `positions`."""
    graph, dim, (tails, heads) = objective.graph, objective.dim, objective.graph.edges.T
    labels = graph.rotation_components
    offsets = np.einsum("eij,ej->ei", matrices[tails], graph.measurements[:, :-1, -1])
    products = (objective.weights[:, -1:] * (positions[heads] - positions[tails]))[:, :, None] * offsets[
        :, None
    ]
    covariances = np.zeros((labels.max() + 1, dim, dim))
    np.add.at(covariances, labels[tails], products)
    covariances[labels[objective.anchors]] = covariances[~covariances.any(axis=(1, 2))] = np.eye(dim)
    return objective.evaluate_rotations(rotations.project_matrices(covariances)[labels] @ matrices)


def chain_odometry(graph: PoseGraph) -> np.ndarray:
    """Compose the measurements along a spanning forest that prefers odometry edges.

    Args:
        graph: The pose graph.

    Returns:
        A point of the graph, in which each component's fixed pose, or else its first, has its initial value.
    """
    from scipy.sparse import csgraph

    size, edges = graph.node_count, graph.edges
    count, roots = len(edges), graph.component_roots
    # A virtual root joins all components for one search. Costs identify the edges, and rank odometry first.
    order = np.lexsort([~graph.is_consecutive, edges[:, 1] >= graph.size])
    _, distinct = np.unique(np.sort(edges[order], axis=1) @ [size, 1], return_index=True)
    ends = np.concatenate([edges[order[distinct]], [(size, root) for root in roots]])
    costs = np.concatenate([distinct + 1.0, np.full(len(roots), count + 1.0)])
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_array((costs, ends.T.astype(np.int32)), shape=(size + 1,) * 2)
    )
    parents = csgraph.breadth_first_order(tree, size, directed=False)[1]
    parents[size] = size

    used = order[tree.data[tree.data <= count].astype(np.int64) - 1]
    (tails, heads), steps = graph.edges[used].T, graph.measurements[used]
    forward = parents[heads] == tails
    motions = np.tile(np.eye(graph.dim + 1), (size + 1, 1, 1))
    motions[heads[forward]], motions[tails[~forward]] = steps[forward], rigid.invert_poses(steps[~forward])
    # Pointer jumping: each iteration doubles the length of the path that a motion spans.
    while (parents != size).any():
        motions, parents = motions[parents] @ motions, parents[parents]
    motions[:, :-1, :-1] = rotations.project_matrices(motions[:, :-1, :-1])
    return graph.to_point(graph.move_to_input_frame(motions[:size]))


def first_guess(graph: PoseGraph) -> np.ndarray:
    """Return the default start of the method "local".

    Args:
        graph: The pose graph.

    Returns:
        `graph.vertices` if every pose has a vertex, or else `chain_odometry(graph)`.
    """
    return graph.vertices if graph.vertices is not None and graph.has_all_vertices else chain_odometry(graph)
