"""Generated graphs with false measurements. A generator returns the graph and the mask of its false edges."""

import dataclasses

import numpy as np

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph

Case = tuple[PoseGraph, np.ndarray]


def add_random_closures(clean: PoseGraph, fraction: float, seed: int) -> Case:
    """Append independent false closures, until they are `fraction` of all the closures."""
    count = round((~clean.odometry).sum() * fraction / (1 - fraction))
    graph = mm.pose.add_false_closures(clean, count, seed)
    return graph, np.arange(len(graph.edges)) >= len(clean.edges)


def add_consistent_groups(
    clean: PoseGraph, poses: np.ndarray, fraction: float, seed: int, size: int = 10
) -> Case:
    """Append groups of `size` false closures, each of which aligns two random segments of the trajectory `poses`."""
    graph, is_false = add_random_closures(clean, fraction, seed)
    generator, count = np.random.default_rng(seed), is_false.sum()
    firsts, offsets = np.arange(count) // size * size, np.arange(count) % size
    starts = np.sort(generator.integers(clean.size - size - 2, size=(count, 2)), axis=1)[firsts]
    starts[:, 1] += 2
    ends, inverses = starts + offsets[:, None], rigid.invert_poses(poses)
    displacements = poses[starts[:, 0]] @ graph.measurements[is_false][firsts] @ inverses[starts[:, 1]]
    # Each false closure has the information and the residual of a random true one.
    closures = generator.choice(np.flatnonzero(~clean.odometry), count)
    noise = (
        inverses[clean.edges[closures, 1]] @ poses[clean.edges[closures, 0]] @ clean.measurements[closures]
    )
    measured = inverses[ends[:, 0]] @ displacements @ poses[ends[:, 1]] @ noise
    return mm.pose.pose_graph(
        np.concatenate([clean.edges, ends]),
        rigid.to_rows(np.concatenate([clean.measurements, measured])),
        information=np.concatenate([clean.information, clean.information[closures]]),
    ), is_false


def generate_view_graph(
    size: int, degree: int, fraction: float, seed: int, dim: int = 3, bandwidth: int | None = None
) -> Case:
    """Generate a rotation graph with 0.03 rad of noise, and replace `fraction` of its edges by uniform rotations."""
    generator = np.random.default_rng(seed)

    def sample_rotations(count: int) -> np.ndarray:
        if dim == 2:
            return rotations.from_angles(generator.uniform(-np.pi, np.pi, count))
        return rotations.from_quaternions(generator.normal(size=(count, 4)))

    tails = np.repeat(np.arange(size), degree // 2)
    heads = (tails + generator.integers(1, bandwidth or size, len(tails))) % size
    edges, truth = np.unique(np.sort(np.column_stack([tails, heads]), axis=1), axis=0), sample_rotations(size)
    noise = rotations.exp(generator.normal(0, 0.03, (len(edges), 2 * dim - 3)))
    measured = truth[edges[:, 0]].mT @ truth[edges[:, 1]] @ noise
    is_false = generator.permutation(len(edges)) < fraction * len(edges)
    measured[is_false] = sample_rotations(is_false.sum())
    return mm.pose.rotation_graph(edges, measured), is_false


def generate_gps_graph(
    size: int, fraction: float, seed: int, dim: int = 2, stride: int = 5, burst_length: int = 1
) -> Case:
    """Generate odometry with fixes in UTM coordinates and 0.5 m of noise. A false burst is 7 to 50 m off."""
    generator = np.random.default_rng(seed)
    graph, truth = mm.pose.simulate(size, dim, rotation_noise=0.01, closures=0, seed=seed)
    world = rigid.assemble_poses(
        rotations.exp(generator.normal(0, 2, 2 * dim - 3)), np.array([5e5, 4.6e6, 100])[:dim]
    )
    ids = np.arange(0, size, stride)
    positions = (world @ truth)[ids, :-1, -1] + generator.normal(0, 0.5, (len(ids), dim))
    bursts = np.arange(len(ids)) // burst_length
    is_false = (generator.permutation(bursts[-1] + 1) < fraction * (bursts[-1] + 1))[bursts]
    offsets = generator.normal(size=(len(ids), dim))
    offsets *= generator.uniform(7, 50, (len(ids), 1)) / np.linalg.norm(offsets, axis=1, keepdims=True)
    positions[is_false] += offsets[bursts][is_false]
    priors = ids, positions, 4 * np.eye(dim)
    graph = mm.pose.pose_graph(
        graph.edges, graph.given, information=graph.information, position_priors=priors
    )
    return graph, np.concatenate([np.zeros(size - 1, bool), is_false])


def generate_landmark_graph(size: int, seed: int, dim: int = 2) -> PoseGraph:
    """Generate odometry with one landmark for every 8 poses, observed within 2.2 steps."""
    generator = np.random.default_rng(seed)
    graph, truth = mm.pose.simulate(size, dim, rotation_noise=0.02, closures=0, seed=seed)
    positions = truth[:, :-1, -1]
    landmarks = positions[generator.choice(size, size // 8, replace=False)] + generator.normal(
        0, 0.5, (size // 8, dim)
    )
    pairs = np.argwhere(np.linalg.norm(positions[:, None] - landmarks, axis=2) < 2.2)
    offsets = landmarks[pairs[:, 1]] - positions[pairs[:, 0]]
    observed = np.einsum("nji,nj->ni", truth[pairs[:, 0], :-1, :-1], offsets)
    observations = pairs, observed + generator.normal(0, 0.05, observed.shape), 400 * np.eye(dim)
    return mm.pose.pose_graph(
        graph.edges, graph.given, information=graph.information, observations=observations
    )


def misassociate_observations(clean: PoseGraph, fraction: float, seed: int) -> Case:
    """Assign `fraction` of the observations to other landmarks."""
    generator, indices = np.random.default_rng(seed), np.flatnonzero(clean.is_observation)
    indices = generator.choice(indices, round(fraction * len(indices)), replace=False)
    edges, count = clean.edges.copy(), len(clean.landmark_ids)
    shifts = generator.integers(1, count, len(indices))
    edges[indices, 1] = clean.size + (edges[indices, 1] - clean.size + shifts) % count
    return dataclasses.replace(clean, edges=edges), np.isin(np.arange(len(edges)), indices)
