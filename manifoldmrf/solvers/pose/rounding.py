"""Rounding from a point of the relaxation, of any rank, to rotations."""

from collections.abc import Iterable

import numpy as np

from manifoldmrf.manifolds import rotations
from manifoldmrf.solvers.pose.initialization import align_rotation_components
from manifoldmrf.solvers.pose.objective import Objective, State, to_matrices


def round_principal(objective: Objective, state: State) -> State:
    """Project each component on its leading singular vectors."""
    graph = objective.graph
    frames, columns = state.frames, _to_columns(state.frames)
    grams = np.zeros((len(graph.component_roots), frames.shape[2], frames.shape[2]), columns.dtype)
    np.add.at(grams, graph.components, columns.conj().mT @ columns * graph.has_rotation[:, None, None])
    leading = np.linalg.eigh(grams)[1][:, :, -objective.base_rank :]
    return _project_to_state(objective, state, columns @ leading[graph.components])


def round_randomly(objective: Objective, state: State, generator: np.random.Generator) -> State:
    """Project on a random subspace, as Goemans and Williamson do."""
    sample = generator.standard_normal((2, state.frames.shape[2], objective.base_rank))
    subspace = np.linalg.qr(sample[0] + 1j * sample[1] if objective.dim == 2 else sample[0])[0]
    return _project_to_state(objective, state, _to_columns(state.frames) @ subspace)


def project_on_anchors(objective: Objective, state: State) -> np.ndarray:
    """Project the state's blocks on the frame of each component's anchor, which minimizes the Lagrangian."""
    graph, blocks = objective.graph, np.concatenate([state.frames, state.positions], axis=1)
    if np.array_equal(blocks[objective.anchors], objective.anchor_blocks):
        return blocks
    anchor_columns = _to_columns(state.frames[objective.anchors])
    projections = np.empty(
        (len(graph.component_roots), blocks.shape[2], objective.base_rank), anchor_columns.dtype
    )
    projections[graph.components[objective.anchors]] = anchor_columns.conj().mT @ _to_columns(
        objective.anchor_blocks[:, : objective.dim]
    )
    if objective.dim == 3:
        return blocks @ projections[graph.components]
    projected = (blocks[:, ::2] + 1j * blocks[:, 1::2]) @ projections[graph.components]
    return np.stack([projected.real, projected.imag], axis=2).reshape(graph.node_count, -1, 1)


def select_best_components(objective: Objective, states: Iterable[State]) -> State:
    """Combine states, taking each connected component from the one where its energy is lowest."""
    graph, states = objective.graph, list(states)
    if len(graph.component_roots) == 1:
        return min(states, key=lambda state: state.energy)
    component_values = graph.components[graph.edges[:, 0]]
    energies = [
        np.bincount(component_values, state.edge_energies, len(graph.component_roots)) for state in states
    ]
    selection = np.argmin(energies, axis=0)[graph.components]
    return objective.evaluate_frames(
        np.stack([state.frames for state in states])[selection, np.arange(graph.node_count)]
    )


def _to_columns(frames: np.ndarray) -> np.ndarray:
    """Represent each 2-D frame as one row of complex numbers. 3-D frames are unchanged."""
    return frames[:, :1] + 1j * frames[:, 1:] if frames.shape[1] == 2 else frames


def _project_to_state(objective: Objective, relaxed: State, projected: np.ndarray) -> State:
    graph = objective.graph
    if objective.dim == 2:
        matrices = rotations.from_angles(np.angle(projected[:, 0, 0]))
    else:
        # The relaxation is invariant under reflection, so use each component's majority determinant sign.
        components = graph.rotation_components
        mirrored = np.bincount(components, np.sign(np.linalg.det(projected)))[components] < 0
        projected[mirrored] *= -1
        matrices = rotations.project_matrices(to_matrices(projected))
    state = objective.evaluate_rotations(matrices)
    if not graph.has_rotation[graph.rotation_roots].any():
        return state
    positions = project_on_anchors(objective, relaxed)[:, objective.dim :].reshape(-1, objective.dim)
    aligned = align_rotation_components(objective, to_matrices(state.frames), positions)
    return min(state, aligned, key=lambda candidate: candidate.energy)
