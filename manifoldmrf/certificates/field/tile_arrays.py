"""The potentials of a large grid, stored in tiles. The last tile that contains an edge's tail defines its potential.

A tile whose box has the shape S on A axes has the arrays of a `potentials` certificate, with the edges indexed
by their axis and their tail: `vectors` has shape (A, *S, d), and `patch_edges` are flat indices into (A, *S).
A model with branches has the rows of a `branches` certificate in `vectors` instead.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.errors import CertificateError
from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.models import graph
from manifoldmrf.models.tv import TVModel

Arrays = dict[str, Any]
_PER_EDGE_ARRAYS = ("patch_anchors", "patch_counts", "patch_vectors")


class TileArrays(NamedTuple):
    """The arrays of one tile, and its box in the grid."""

    box: Box
    arrays: Mapping[str, Any]


class TileCollection:
    """A sequence of tiles, in which later ones override earlier ones."""

    def __init__(self, tiles: Sequence[TileArrays]) -> None:
        self.tiles = tiles
        self.bounds = np.array([[(part.start, part.stop) for part in tile.box] for tile in tiles])

    def find_overlapping(self, box: Box) -> list[TileArrays]:
        starts, stops = np.array([(part.start, part.stop) for part in box]).T
        overlap = ((self.bounds[..., 0] < stops) & (self.bounds[..., 1] > starts)).all(axis=1)
        return [self.tiles[int(index)] for index in np.flatnonzero(overlap)]

    def extract_potentials(self, box: Box) -> Arrays:
        """Return the arrays of a single tile that covers `box`. An edge's potential does not depend on `box`."""
        tiles, edge_shape = self.find_overlapping(box), (len(box), *boxes.get_shape(box))
        dtype = np.result_type(np.float32, *(tile.arrays["vectors"].dtype for tile in tiles))
        vectors = np.zeros((*edge_shape, self.tiles[0].arrays["vectors"].shape[-1]), dtype)
        last_tile = np.full(edge_shape[1:], -1, np.int32)
        for index, tile in enumerate(tiles):
            shared = boxes.intersect_boxes(box, tile.box)
            target, source = boxes.to_relative(shared, box), boxes.to_relative(shared, tile.box)
            vectors[:, *target], last_tile[target] = tile.arrays["vectors"][:, *source], index
        active_sets = []
        for index, (tile_box, arrays) in enumerate(tiles):
            if "patch_edges" not in arrays:
                continue
            axes, *indices = np.unravel_index(
                arrays["patch_edges"][...], (len(box), *boxes.get_shape(tile_box))
            )
            tails = np.array([i + a.start - b.start for i, a, b in zip(indices, tile_box, box, strict=True)])
            rows = np.flatnonzero(((tails >= 0) & (tails < np.array(last_tile.shape)[:, None])).all(axis=0))
            rows = rows[last_tile[*tails[:, rows]] == index]
            edges = np.ravel_multi_index((axes[rows], *tails[:, rows]), edge_shape)
            active_sets.append(_select_rows(arrays, rows, edges))
        return {"vectors": vectors, **_merge_active_sets([arrays for arrays in active_sets if arrays])}


def to_certificate_arrays(model: TVModel, tile: Arrays) -> Arrays:
    """Convert a tile's arrays to those of a certificate for `model`, which has the same box. Drops masked edges."""
    edge_indices = _compute_edge_indices(model)
    arrays = {"vectors": tile["vectors"].reshape(-1, tile["vectors"].shape[-1]).take(edge_indices, axis=0)}
    if "patch_edges" in tile:
        rows = np.flatnonzero(np.isin(tile["patch_edges"], edge_indices))
        arrays |= _select_rows(tile, rows, np.searchsorted(edge_indices, tile["patch_edges"][rows]))
    return arrays


def to_tile_arrays(model: TVModel, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Convert a certificate's arrays to those of a tile."""
    edge_indices, shape, width = _compute_edge_indices(model), model.layout.shape, arrays["vectors"].shape[1]
    vectors = np.zeros((len(shape), *shape, width), arrays["vectors"].dtype)
    vectors.reshape(-1, width)[edge_indices] = arrays["vectors"]
    active_set = {"patch_edges": edge_indices[arrays["patch_edges"]]} if "patch_edges" in arrays else {}
    return {**arrays, "vectors": vectors, **active_set}


def _compute_edge_indices(model: TVModel) -> np.ndarray:
    """Return the increasing flat indices of the model's edges in a tile's arrays."""
    if model.grid_edge_mask is None:
        raise CertificateError("a tiled certificate requires a grid, but the model is on a graph")
    shape = model.layout.shape
    exists = np.zeros((len(shape), *shape), bool)
    for axis, along in enumerate(graph.get_edge_shapes(shape)):
        exists[axis][boxes.get_full_box(along)] = True
    return np.flatnonzero(exists)[model.grid_edge_mask]


def _select_rows(active_set: Mapping[str, Any], rows: np.ndarray, edges: np.ndarray) -> Arrays:
    """Select `rows` of an active set and give them the edge indices `edges`. Empty if there are no rows."""
    if not len(rows):
        return {}
    part = {name: active_set[name][rows] for name in _PER_EDGE_ARRAYS if name in active_set} | {
        "patch_edges": edges
    }
    if "patch_counts" not in active_set:
        return part | {"patch_accuracy": active_set["patch_accuracy"][...]}
    all_counts = active_set["patch_counts"][...].astype(np.int64)
    if all_counts.min() < 1 or all_counts.max() > active_set["patch_knots"].shape[0]:
        raise CertificateError("the certificate's patch_counts must be from 1 to the size of patch_knots")
    counts, first_knots = all_counts[rows], active_set["patch_first_knots"][rows].astype(np.int64)
    is_in_range = first_knots.min() >= 0 and first_knots.max() < 2**31
    if not is_in_range or (int(all_counts.sum()),) != active_set["patch_slopes"].shape:
        raise CertificateError(
            "the certificate's patch_counts and patch_first_knots do not match patch_slopes"
        )
    # Shared knots remain shared.
    _, unique_rows, shared = np.unique(first_knots << 32 | counts, return_index=True, return_inverse=True)
    return part | {
        "patch_counts": counts,
        "patch_slopes": _gather_ranges(active_set["patch_slopes"], compute_starts(all_counts)[rows], counts),
        "patch_knots": _gather_ranges(
            active_set["patch_knots"], first_knots[unique_rows], counts[unique_rows]
        ),
        "patch_first_knots": compute_starts(counts[unique_rows])[shared],
    }


def _gather_ranges(values: Any, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    gathered, ends = np.empty(counts.sum(), values.dtype), compute_starts(counts)
    for part in iterate_chunks(len(starts), 4096):
        gathered[ends[part.start] : ends[min(part.stop, len(starts))]] = values[
            concatenate_ranges(starts[part], counts[part])
        ]
    return gathered


def _merge_active_sets(active_sets: list[Arrays]) -> Arrays:
    if len(active_sets) < 2:
        return active_sets[0] if active_sets else {}
    knots = 0
    for active_set in active_sets:
        if "patch_knots" in active_set:
            active_set["patch_first_knots"] += knots
            knots += len(active_set["patch_knots"])
    merged = {}
    for name in list(active_sets[0]):
        parts = [active_set.pop(name) for active_set in active_sets]
        merged[name] = np.array(np.min(parts)) if name == "patch_accuracy" else np.concatenate(parts)
    order = np.argsort(merged["patch_edges"], kind="stable")
    return _select_rows(merged, order, merged["patch_edges"][order])
