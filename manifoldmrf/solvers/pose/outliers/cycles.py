"""Groups of mutually consistent edges, from short cycles. They need no estimate of the poses."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial
from scipy.sparse import csgraph

from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph

_NEIGHBOR_COUNT = 4
_MAX_SPAN = 30
# Priors can be sparse, and only their group determines the map's orientation, so their spans may be longer.
_ABSOLUTE_SPAN_SCALE = 0.02
_MAX_BRANCHING = 12
_PATH_BUDGET = 200_000
_CYCLES_PER_PATH = 3
# A cycle with a false edge rarely closes to this fraction of its length and of a half turn.
_MAX_RELATIVE_ERROR = 0.15


class Groups(NamedTuple):
    labels: np.ndarray
    """(edges,): equal for the edges that a chain of consistent cycles links."""
    errors: np.ndarray
    """The consistent cycles' squared errors per degree of freedom, relative to their approximate variances."""
    kinds: np.ndarray
    """The kind of the edges of each consistent cycle."""


class _Segments(NamedTuple):
    """One of the four sides of each cycle."""

    motions: np.ndarray
    variances: np.ndarray
    """(cycles, 2): of a coordinate of the translation and of the rotation, or infinity if not measured."""
    edges: np.ndarray
    """The edge's index, or -1 for a span of trusted edges."""


def find_groups(graph: PoseGraph, is_trusted: np.ndarray, kinds: np.ndarray) -> Groups:
    """Group the edges that are not trusted. Edges with different `kinds` may have different noise levels."""
    with np.errstate(divide="ignore"):
        variances = np.column_stack(
            [0 * graph.kappa if graph.tau is None else 1 / graph.tau, 0.5 / graph.kappa]
        )
    is_full = np.isfinite(variances).all(axis=1) & ~graph.is_prior
    if is_full.any():
        # An edge with one nearly unmeasured axis has a large isotropic variance, which its other axes do not have.
        limits = 10 * np.quantile(variances[is_full], 0.25, axis=0)
        variances[is_full] = np.minimum(variances[is_full], limits)
    is_chain = is_trusted & is_full & graph.is_consecutive
    cycles = [_build_closure_pairs(graph, variances, is_trusted, is_chain)]
    if is_chain.sum() < graph.size / 2 and is_full.any():
        cycles.append(_build_quadrilaterals(graph, variances, np.flatnonzero(is_full)))
    edges = np.concatenate([np.column_stack([side.edges for side in sides]) for sides in cycles])
    edges[is_trusted[edges]] = -1
    step_length = (
        np.median(np.linalg.norm(graph.measurements[is_full, :-1, -1], axis=1)) if is_full.any() else 0.0
    )
    errors, relative_errors = np.hstack([_compute_errors(graph, sides, step_length) for sides in cycles])
    cycle_kinds = np.where(edges < 0, -1, kinds[edges]).max(axis=1)
    is_consistent = (relative_errors < _MAX_RELATIVE_ERROR) & (cycle_kinds >= 0)
    is_linking = np.zeros(len(errors), bool)
    for kind in np.unique(cycle_kinds[is_consistent]):
        is_kind = cycle_kinds == kind
        for _ in range(4):
            median = np.median(errors[is_consistent & is_kind]) + 1e5 * graph.resolution
            is_consistent &= (errors <= 12 * median) | ~is_kind
        # Large noise takes many true cycles beyond `_MAX_RELATIVE_ERROR`, which would split their groups.
        is_linking |= is_kind & (relative_errors < 2 * _MAX_RELATIVE_ERROR) & (errors <= 5 * median)
    labels = _label_edges(edges, is_consistent | is_linking, len(kinds))
    return Groups(labels, errors[is_consistent], cycle_kinds[is_consistent])


def _orient_edges(
    graph: PoseGraph, variances: np.ndarray, indices: np.ndarray, is_reversed: np.ndarray
) -> _Segments:
    motions = graph.measurements[indices]
    motions[is_reversed] = rigid.invert_poses(motions[is_reversed])
    return _Segments(motions, variances[indices], indices)


def _build_closure_pairs(
    graph: PoseGraph, variances: np.ndarray, is_trusted: np.ndarray, is_chain: np.ndarray
) -> list[_Segments]:
    """Return the cycles of two edges whose ends are joined by short spans of the chain."""
    size, (tails, heads) = graph.node_count, graph.edges.T
    is_reversed = (tails > heads) & np.isfinite(variances[:, 1])
    ends = np.where(is_reversed[:, None], graph.edges[:, ::-1], graph.edges)
    poses, increments = np.tile(np.eye(graph.dim + 1), (size, 1, 1)), np.zeros((size, 2))
    gaps, later = np.full(size, _MAX_SPAN / _ABSOLUTE_SPAN_SCALE + 1), ends[is_chain, 1]
    poses[later], increments[later], _ = _orient_edges(
        graph, variances, np.flatnonzero(is_chain), is_reversed[is_chain]
    )
    gaps[later] = 1
    sums, stride = np.cumsum(increments, axis=0), 1
    while stride < size:
        poses[stride:], stride = poses[:-stride] @ poses[stride:], 2 * stride
    # Priors and fixed landmarks are joined by the world frame, without error and at no distance.
    constants, coordinates = graph.constant_nodes[graph.constant_nodes >= graph.size], np.cumsum(gaps)
    poses[constants], coordinates[constants] = graph.node_values[constants], -gaps[0]

    def build_spans(starts: np.ndarray, stops: np.ndarray) -> _Segments:
        motions = rigid.invert_poses(poses[starts]) @ poses[stops]
        return _Segments(motions, np.abs(sums[stops] - sums[starts]), np.full(len(starts), -1))

    indices = np.flatnonzero(~is_trusted)
    points, count = coordinates[ends[indices]], len(indices)
    points[points[:, 1] < 0, 0] *= _ABSOLUTE_SPAN_SCALE
    neighbors = spatial.KDTree(points).query(
        points, _NEIGHBOR_COUNT + 1, p=1, distance_upper_bound=_MAX_SPAN
    )[1]
    pairs = np.column_stack([np.repeat(np.arange(count), _NEIGHBOR_COUNT + 1), neighbors.ravel()])
    pairs = pairs[(pairs[:, 1] < count) & (pairs[:, 0] != pairs[:, 1])]
    first, second = indices[np.array(np.divmod(np.unique(np.sort(pairs, axis=1) @ [count, 1]), count))]
    return [
        _orient_edges(graph, variances, first, ~is_reversed[first]),
        build_spans(ends[first, 0], ends[second, 0]),
        _orient_edges(graph, variances, second, is_reversed[second]),
        build_spans(ends[second, 1], ends[first, 1]),
    ]


def _build_quadrilaterals(graph: PoseGraph, variances: np.ndarray, indices: np.ndarray) -> list[_Segments]:
    """Sample cycles of up to four edges, as pairs of paths of one or two edges with the same ends."""
    generator = np.random.default_rng(0)
    # Arc 2 e follows edge e, and arc 2 e + 1 reverses it.
    arcs = generator.permutation((2 * indices[:, None] + [0, 1]).ravel())
    sources, targets = graph.edges.ravel(), graph.edges[:, ::-1].ravel()
    arcs = arcs[np.argsort(sources[arcs], kind="stable")]
    paths = [np.column_stack([2 * indices, np.full(len(indices), -1)])]
    for offset in range(1, np.clip(_PATH_BUDGET // (2 * len(indices)), 1, _MAX_BRANCHING) + 1):
        pairs = np.column_stack([arcs[:-offset] ^ 1, arcs[offset:]])
        paths.append(pairs[sources[arcs[:-offset]] == sources[arcs[offset:]]])
    path_arcs = generator.permutation(np.concatenate(paths))
    starts = sources[path_arcs[:, 0]]
    stops = targets[np.where(path_arcs[:, 1] < 0, path_arcs[:, 0], path_arcs[:, 1])]
    reversed_arcs = np.where(path_arcs < 0, -1, path_arcs ^ 1)[:, ::-1]
    is_reversed = (starts > stops)[:, None]
    forward, backward = (
        np.where(is_reversed, reversed_arcs, path_arcs),
        np.where(is_reversed, path_arcs, reversed_arcs),
    )
    keys = np.minimum(starts, stops) * graph.size + np.maximum(starts, stops)
    order = np.argsort(keys, kind="stable")
    order = order[starts[order] != stops[order]]
    cycles = np.concatenate(
        [
            np.hstack([forward[order[:-offset]], backward[order[offset:]]])[
                keys[order[:-offset]] == keys[order[offset:]]
            ]
            for offset in range(1, _CYCLES_PER_PATH + 1)
        ]
    )
    edges = np.sort(cycles // 2, axis=1)
    cycles = cycles[~((edges[:, 1:] == edges[:, :-1]) & (edges[:, 1:] >= 0)).any(axis=1)]
    sides = [_orient_edges(graph, variances, side // 2, side % 2 == 1) for side in cycles.T]
    for side in sides:
        side.motions[side.edges < 0], side.variances[side.edges < 0] = np.eye(graph.dim + 1), 0
    return sides


def _compute_errors(graph: PoseGraph, sides: list[_Segments], step_length: float) -> np.ndarray:
    """Return (2, cycles): the errors of `Groups`, and the geometric mean of the coordinates' relative errors."""
    dim, rotation_size = graph.dim, 2 * graph.dim - 3
    path = sides[0].motions @ sides[1].motions @ sides[2].motions
    loop = path @ sides[3].motions
    variances = np.array([side.variances for side in sides])
    translation_variance, rotation_variance = variances.sum(axis=0).T
    chords = np.sqrt(np.square(loop[:, :-1, :-1] - np.eye(dim)).sum(axis=(1, 2)) / 2)
    if not graph.has_positions:
        return np.array([chords**2 / rotation_variance / rotation_size, chords / np.pi])
    lengths = np.array([np.linalg.norm(side.motions[:, :-1, -1], axis=1) for side in sides])
    has_rotation, has_translation = np.isfinite(rotation_variance), np.isfinite(translation_variance)
    # Without a rotation, only the distance between the two measured points can be compared.
    distances = np.where(
        has_rotation,
        np.linalg.norm(loop[:, :-1, -1], axis=1),
        np.abs(np.linalg.norm(path[:, :-1, -1], axis=1) - lengths[3]),
    )
    # Two positions that one pose measures can be far from it, as from a world origin, with no effect on their distance.
    perimeters = np.where(has_rotation | (lengths[1] > 0), lengths.sum(axis=0), 2 * lengths[3])
    translation_variance += np.nan_to_num(variances[:, :, 1], posinf=0).sum(axis=0) * perimeters**2 / 9
    translation_sizes, rotation_sizes = dim * has_translation, rotation_size * has_rotation
    sizes = np.maximum(translation_sizes + rotation_sizes, 1)
    errors = (chords**2 / rotation_variance + distances**2 / translation_variance) / sizes
    is_distance_test = ~has_rotation & (lengths[3] > 0)
    # A distance has one degree of freedom. This factor gives its error the median of a position's error.
    errors[is_distance_test] *= 1.6 * dim
    relative_distances = distances / (perimeters / 2 + step_length + 1e-50)
    # Priors can be about as far apart as their noise is large, so the true pairs among them close less well.
    relative_distances[is_distance_test] /= 3
    volumes = relative_distances**translation_sizes * (chords / np.pi) ** rotation_sizes
    return np.array([errors, volumes ** (1 / sizes)])


def _label_edges(cycle_edges: np.ndarray, is_consistent: np.ndarray, edge_count: int) -> np.ndarray:
    """Link the edges of consistent cycles, except edges that most of their reliable cycles contradict."""
    support, slots = np.ones(edge_count + 1), cycle_edges % (edge_count + 1)
    for _ in range(5):
        weights = (support[slots].prod(axis=1, keepdims=True) / support[slots]) ** 2
        agreeing, total = (
            np.bincount(slots.ravel(), (weights * mask).ravel(), edge_count + 1)
            for mask in (is_consistent[:, None], 1)
        )
        support = np.maximum(agreeing / np.maximum(total, 1e-300), 1e-3)
        support[-1] = 1
    links = cycle_edges[is_consistent & (support[slots] > 0.4).all(axis=1)]
    rows, columns = np.nonzero(links >= 0)
    adjacency = sparse.csr_array(
        (np.ones(len(rows)), (links.max(axis=1)[rows], links[rows, columns])), shape=(edge_count,) * 2
    )
    return csgraph.connected_components(adjacency, directed=False)[1]
