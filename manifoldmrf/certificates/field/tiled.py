"""Certificates of tiled models: potentials stored in tiles, whose bound is summed box by box.

The dual is a sum of node minima minus edge terms. Each node belongs to one box, and each edge to the box of its
tail. Both ends of an edge use the same potential, so the sum is the bound of one dual of the whole grid.

    boxes     (P, A, 2) the start and stop of each tile along each axis
    7/NAME    the array NAME of tile 7
    shape     (A,) of the grid
"""

import math
from collections.abc import Iterable

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.errors import CertificateError, InputError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import ball
from manifoldmrf.certificates.field.branches import checker as branch_checker
from manifoldmrf.certificates.field.potentials import CheckedDual
from manifoldmrf.certificates.field.tile_arrays import (
    Arrays,
    TileArrays,
    TileCollection,
    to_certificate_arrays,
)
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tiled import TiledModel, select_owned
from manifoldmrf.models.tv import TVModel

_INTEGER_ARRAYS = ("patch_edges", "patch_counts", "patch_first_knots")


def compute_lower_bound(model: TiledModel | TVModel, certificate: Certificate) -> float:
    try:
        if isinstance(model, TVModel):
            shape = model.layout.shape
            tiles = read_tiles(certificate, shape, None if model.has_branches else model.layout.components)
            potentials = tiles.extract_potentials(box := boxes.get_full_box(shape))
            if model.has_branches:
                return sum_partial_bounds([compute_partial_bound(model, potentials, box)])
            return read_dual(model, potentials).compute_bound()
        tiles = read_tiles(certificate, model.shape, None if model.has_branches else model.components)
        windows = map(model.get_halo_window, boxes.partition_grid(model.shape, model.cover_shape))
        return sum_partial_bounds(
            compute_partial_bound(
                model.read_part(window).build_model(), tiles.extract_potentials(window), owned_box
            )
            for window, owned_box in windows
        )
    except InputError:
        raise
    except (KeyError, IndexError, ValueError, TypeError, AttributeError) as error:
        raise CertificateError(f"the certificate's tiles are damaged: {error!r}") from error


def read_dual(model: TVModel, potentials: Arrays) -> CheckedDual:
    """Validate the arrays of one tile for `model`, which has the same box."""
    return CheckedDual.from_certificate(
        model, Certificate("potentials", to_certificate_arrays(model, potentials), model.kind, "", {})
    )


def read_rows(model: TVModel, potentials: Arrays) -> np.ndarray:
    """The rows of a `branches` certificate for `model`, from the arrays of a tile with the same box."""
    return to_certificate_arrays(model, potentials)["vectors"]


def compute_slack(model: TVModel, potentials: Arrays, point: np.ndarray) -> np.ndarray:
    """Return each node's share of the gap at the unit vectors `point`, given the potentials of the model's box."""
    if model.has_branches:
        return branch_checker.compute_slack(model, read_rows(model, potentials), point)
    return read_dual(model, potentials).compute_slack(point)


def compute_partial_bound(model: TVModel, potentials: Arrays, owned_box: Box) -> float:
    """Return the contribution of `owned_box` to the bound, given the model and potentials of its halo window."""
    with np.errstate(all="ignore"):
        if model.has_branches:
            bounds = branch_checker.compute_node_bounds(model, read_rows(model, potentials))
            return float(bounds[select_owned(model, owned_box)[0]].sum())
        dual, (nodes, edges) = read_dual(model, potentials), select_owned(model, owned_box)
        minima, lengths = dual.node_minima[nodes], sphere.norm(dual.vectors.astype(np.float64))
        value = minima.sum() - model.regularizer.compute_conjugate(lengths[edges], dual.weights[edges]).sum()
        return float(value - ball.compute_rounding_margin(model, lengths.sum() + np.abs(minima).sum()))


def sum_partial_bounds(partial_bounds: Iterable[float]) -> float:
    """Sum the partial bounds. They may be negative, but the energy is not."""
    partial_bounds = list(partial_bounds)
    return max(math.fsum(partial_bounds), 0.0) if math.isfinite(sum(map(abs, partial_bounds))) else 0.0


def build_certificate(model: TiledModel, collection: TileCollection) -> Certificate:
    arrays = {"shape": np.array(model.shape), "boxes": collection.bounds}
    for index, tile in enumerate(collection.tiles):
        for name, array in tile.arrays.items():
            if name == "vectors" or name.startswith("patch_"):
                arrays[f"{index}/{name}"] = array
    return Certificate("tiled", arrays, model.kind, model.fingerprint, model.settings)


def read_tiles(certificate: Certificate, shape: Shape, components: int | None) -> TileCollection:
    """Validate a tiled certificate's structure, without loading its tiles. None allows any one length of vectors."""
    if tuple(certificate.arrays["shape"][...]) != shape:
        raise CertificateError("the certificate was made for another model: its grid shape differs")
    bounds = certificate.arrays["boxes"][...]
    if bounds.dtype.kind != "i" or bounds.shape[1:] != (len(shape), 2) or not len(bounds):
        raise CertificateError("the certificate's array 'boxes' has the wrong shape or type")
    by_tile: dict[str, Arrays] = {}
    for key, array in certificate.arrays.items():
        index, _, name = key.partition("/")
        if name and array.dtype.kind not in ("iu" if name in _INTEGER_ARRAYS else "f"):
            raise CertificateError(f"the certificate's array {key!r} has the wrong type")
        by_tile.setdefault(index, {})[name] = array
    entries = [
        TileArrays(tuple(slice(*ends) for ends in box), by_tile[str(index)])
        for index, box in enumerate(bounds.tolist())
    ]
    components = components or entries[0].arrays["vectors"].shape[-1]
    for box, arrays in entries:
        if arrays["vectors"].shape != (len(shape), *boxes.get_shape(box), components):
            raise CertificateError("the certificate's vectors do not match the shape of their box")
    return TileCollection(entries)
