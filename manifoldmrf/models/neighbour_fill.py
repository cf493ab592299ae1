"""Estimates of missing values from their neighbours, which do not mix the two sides of a boundary."""

import numpy as np

from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel

_MAX_CANDIDATES = 12
"""A node considers this many of its neighbours, which keeps the work linear in the edges."""


def fill_from_neighbours(
    model: TVModel, vectors: np.ndarray, is_known: np.ndarray, radius: float, max_rings: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the nodes of `vectors` (N, d) outside the mask `is_known`, ring by ring.

    Each takes the mean of the largest cluster of its known neighbours: those within the distance `radius` of one.

    Returns:
        The new vectors, and the size (N,) of each filled node's cluster, which is 0 at the other nodes.
    """
    vectors, support, symmetry = vectors.copy(), np.zeros(len(vectors), np.intp), model.symmetry
    if is_known.all():
        return vectors, support
    fronts = Incidence.from_edges(model.edges, len(vectors)).iterate_fronts(is_known)
    for ring, (nodes, neighbours) in enumerate(fronts):
        if ring == max_rings:
            break
        is_considered = np.arange(len(nodes)) - np.searchsorted(nodes, nodes) < _MAX_CANDIDATES
        nodes, candidates = nodes[is_considered], vectors.take(neighbours[is_considered], 0)
        targets, starts, counts = np.unique(nodes, return_index=True, return_counts=True)
        pair_counts = np.repeat(counts, counts)
        centres = np.repeat(candidates, pair_counts, axis=0)
        members = symmetry.align(
            centres,
            candidates.take(concatenate_ranges(np.repeat(starts, counts), pair_counts), 0),
            select_phases(model.phases, np.repeat(nodes, pair_counts)),
        )
        distances = symmetry.angle_factor * sphere.compute_distance(centres, members)
        pair_starts = compute_starts(pair_counts)[:-1]
        # Rounding makes the choice between equal clusters independent of the input's equivalents.
        costs = np.add.reduceat(np.minimum(distances / radius, 1), pair_starts).round(6)
        sums = np.add.reduceat(members * (distances <= radius)[:, None], pair_starts)
        best = np.lexsort((costs, nodes))[starts]
        vectors[targets] = sphere.normalize(sums[best])
        support[targets] = np.add.reduceat(distances <= radius, pair_starts, dtype=np.intp)[best]
    return vectors, support
