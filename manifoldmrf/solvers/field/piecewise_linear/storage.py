"""Conversion between the solvers' potentials, which have an entry for every edge, and a certificate's arrays."""

import numpy as np

from manifoldmrf._utils.compilation import kernel
from manifoldmrf._utils.ragged import compute_starts
from manifoldmrf.certificates.field.piecewise_linear.family import wrap_edge_offsets
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials
from manifoldmrf.models.tv import TVModel

_PER_EDGE_FIELDS = ("anchors", "counts", "first_knots", "first_slopes")


def to_arrays(potentials: Potentials) -> dict[str, np.ndarray]:
    """The arrays that the checker reads. Edges without knots are left out."""
    edges = np.flatnonzero(potentials.counts)
    counts = potentials.counts[edges]
    return {
        "patch_edges": edges,
        "patch_anchors": potentials.anchors[edges],
        "patch_counts": counts,
        "patch_first_knots": potentials.first_knots[edges],
        "patch_knots": potentials.knots[: (potentials.first_knots[edges] + counts).max(initial=0)].copy(),
        "patch_slopes": _pack_slopes(potentials, 0),
    }


def reserve_slopes(
    potentials: Potentials, edges: np.ndarray, count: int, first_knot: int
) -> tuple[Potentials, Potentials]:
    """A compacted copy of `potentials`, and a second one with `count` new contiguous slopes for each of `edges`."""
    starts = compute_starts(potentials.counts)
    old = potentials._replace(first_slopes=starts[:-1], slopes=_pack_slopes(potentials, len(edges) * count))
    new = old._replace(**{name: getattr(old, name).copy() for name in _PER_EDGE_FIELDS})
    new.counts[edges], new.first_knots[edges] = count, first_knot
    new.first_slopes[edges] = starts[-1] + count * np.arange(len(edges))
    return old, new


def restore_edges(new: Potentials, old: Potentials, edges: np.ndarray) -> None:
    """Copy the potentials of `edges` from `old` to `new`, which are a pair from `reserve_slopes`."""
    for name in _PER_EDGE_FIELDS:
        getattr(new, name)[edges] = getattr(old, name)[edges]


def _pack_slopes(potentials: Potentials, capacity: int) -> np.ndarray:
    """All the slopes in use, in edge order, followed by `capacity` uninitialized entries."""
    packed = np.empty(potentials.counts.sum() + capacity, potentials.slopes.dtype)
    _copy_ranges(potentials.slopes, potentials.first_slopes, potentials.counts, packed)
    return packed


@kernel
def _copy_ranges(source: np.ndarray, starts: np.ndarray, counts: np.ndarray, target: np.ndarray) -> None:
    size = 0
    for index in range(len(counts)):
        start, count = starts[index], counts[index]
        for offset in range(count):
            target[np.uint64(size + offset)] = source[np.uint64(start + offset)]
        size += count


def create_zero_potentials(model: TVModel, knots: np.ndarray, slopes: np.ndarray) -> Potentials:
    """The zero potential on every edge of `model`."""
    count = len(model.edges)
    weights, offsets = np.array(model.weights), wrap_edge_offsets(model, np.arange(count))
    counts, first_knots, first_slopes = np.zeros((3, count), np.int64)
    return Potentials(weights, offsets, np.zeros(count), counts, first_knots, first_slopes, knots, slopes)
