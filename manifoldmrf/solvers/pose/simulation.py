"""Generated pose graphs with a known ground truth."""

import dataclasses

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import validate_integer, validate_non_negative
from manifoldmrf.manifolds import rigid, rotations
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_builders import pose_graph


def simulate(
    poses: int,
    dim: int = 2,
    *,
    rotation_noise: float = 0.05,
    translation_noise: float = 0.05,
    closures: float = 0.3,
    seed: int = 0,
) -> tuple[PoseGraph, np.ndarray]:
    """Generate the graph of a robot that traverses a square or cubic grid row by row, in steps of 1.

    Args:
        poses: The number of poses, at least 2.
        dim: 2 or 3.
        rotation_noise: The standard deviation of the Gaussian noise about each axis, in radians.
        translation_noise: The standard deviation of the Gaussian noise along each axis, in steps.
        closures: The probability of an edge between adjacent cells that odometry does not join.
        seed: The random seed.

    Returns:
        The graph, and the true poses (poses, dim + 1, dim + 1).

    Raises:
        InputError: `poses` or `dim` is invalid, or a noise level is negative.
    """
    poses, generator = validate_integer("poses", poses, least=2), np.random.default_rng(seed)
    if dim not in (2, 3):
        raise InputError(f"dim must be 2 or 3, not {dim!r}")
    cells, pairs = _build_sweep(poses, dim)
    edges = np.concatenate(
        [np.arange(poses - 1)[:, None] + [0, 1], pairs[generator.random(len(pairs)) < closures]]
    )
    steps = np.diff(cells, axis=0, append=2 * cells[-1:] - cells[-2:-1])
    rotation_vectors = np.arctan2(steps[:, 1:2], steps[:, :1])
    if dim == 3:
        rotation_vectors = rotation_vectors * [0, 0, 1] + generator.normal(0, 0.3, (poses, 3))
    truth = rigid.assemble_poses(rotations.exp(rotation_vectors), cells.astype(float))
    truth = rigid.invert_poses(truth[0]) @ truth
    rotation_noise = validate_non_negative("rotation_noise", rotation_noise)
    translation_noise = validate_non_negative("translation_noise", translation_noise)
    deviations = np.repeat([translation_noise, rotation_noise], [dim, rotation_vectors.shape[1]])
    noise = generator.normal(0, deviations, (len(edges), len(deviations)))
    measured = rigid.invert_poses(truth)[edges[:, 0]] @ truth[edges[:, 1]]
    measured = measured @ rigid.assemble_poses(rotations.exp(noise[:, dim:]), noise[:, :dim])
    information = np.diag(np.where(deviations > 0, deviations, 1.0) ** -2.0)
    return pose_graph(edges, rigid.to_rows(measured), information=information), truth


def _build_sweep(poses: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid cell of each pose, and the non-consecutive pairs of poses in adjacent cells."""
    side_length = int(np.ceil(poses ** (1 / dim) - 1e-9))
    counts = np.arange(poses)[:, None] // side_length ** np.arange(dim + 1)
    cells = np.where(
        counts[:, 1:] % 2, side_length - 1 - counts[:, :-1] % side_length, counts[:, :-1] % side_length
    )
    pose_by_cell = np.full((side_length + 1,) * dim, -1)
    pose_by_cell[tuple(cells.T)] = np.arange(poses)
    pairs = np.concatenate(
        [
            np.column_stack([np.arange(poses), pose_by_cell[tuple((cells + axis).T)]])
            for axis in np.eye(dim, dtype=int)
        ]
    )
    pairs = np.sort(pairs[pairs[:, 1] >= 0], axis=1)
    return cells, pairs[pairs[:, 1] - pairs[:, 0] > 1]


def add_false_closures(graph: PoseGraph, count: int, seed: int = 0) -> PoseGraph:
    """Append false edges, each measuring a small relative motion between two random poses.

    Each copies the weights of a random loop closure of the graph.

    Args:
        graph: A graph with positions and at least one loop closure.
        count: The number of edges to append.
        seed: The random seed.

    Returns:
        A new graph, whose last `count` edges are false.

    Raises:
        InputError: `count` is negative, or the graph has no positions or no loop closure.
    """
    count, generator = validate_integer("count", count, least=0), np.random.default_rng(seed)
    closure_indices = np.flatnonzero(~graph.odometry & (graph.edges[:, 1] < graph.size))
    if not len(closure_indices) or not graph.has_positions:
        raise InputError(
            "false closures are modelled on true ones, so the graph needs positions and a loop closure"
        )
    tails = generator.integers(graph.size - 2, size=count)
    ends = np.column_stack([tails, generator.integers(tails + 2, graph.size)])
    rotation_vectors = generator.normal(0, 0.5, (count, 2 * graph.dim - 3))
    false_measurements = rigid.assemble_poses(
        rotations.exp(rotation_vectors), generator.normal(0, 0.5, (count, graph.dim))
    )
    rows = np.concatenate([np.arange(len(graph.edges)), generator.choice(closure_indices, count)])
    names = ("kappa", "tau", "information", "sensor_offsets")
    return dataclasses.replace(
        graph,
        edges=np.concatenate([graph.edges, ends]),
        given=np.concatenate(
            [
                graph.given,
                false_measurements if graph.given.ndim == 3 else rigid.to_rows(false_measurements),
            ]
        ),
        source=None,
        **{name: array[rows] for name in names if (array := getattr(graph, name)) is not None},
    )
