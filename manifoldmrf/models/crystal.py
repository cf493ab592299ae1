"""The settings that spheres do not take: point groups, crystal phases, and replacements of data."""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.manifolds.manifold import Manifold
from manifoldmrf.manifolds.point_groups import get_laue_class
from manifoldmrf.models.field import read_field
from manifoldmrf.models.graph import Incidence


def list_crystal_settings(manifold: Manifold) -> tuple[str, ...]:
    """The names of these settings that `manifold` takes."""
    if manifold.has_point_groups:
        return "symmetry", "phases", "replacements"
    return () if manifold.has_sphere_metric else ("replacements",)


def check_crystal_settings(manifold: Manifold, **settings: Any) -> None:
    """Raise an InputError if one of `settings` is given that `manifold` does not take."""
    for name, value in settings.items():
        if value is not None and name not in list_crystal_settings(manifold):
            expected = "'axis' or 'rotation'" if name == "replacements" else "'rotation'"
            raise InputError(f"{name} is for manifold={expected}, not {manifold.name!r}")


def get_laue_classes(symmetry: Any, has_phases: bool) -> list[str]:
    """The Laue class of each crystal phase. One name serves all phases."""
    names = symmetry if isinstance(symmetry, list | tuple) else ["1" if symmetry is None else symmetry]
    classes = [get_laue_class(name) for name in names]
    if not classes or (len(classes) > 1 and not has_phases):
        raise InputError(
            f"symmetry lists {len(classes)} point groups; give one, or several with phases, the index of each "
            "node in that list"
        )
    return classes


def validate_phases(phases: Any, present: np.ndarray, class_count: int) -> np.ndarray:
    """`phases` as a new int32 array, with -1 where the phase is unknown."""
    values = as_array("phases", phases)
    if values.shape != present.shape:
        raise InputError(f"phases has shape {values.shape}, but the data have {present.shape} nodes")
    limit = class_count if class_count > 1 else 2**31
    is_valid = (values >= 0) & (values < limit) & (np.floor(values) == values) & ~np.ma.getmask(phases)
    raise_where(
        present & ~is_valid, "phases", values, f"an index from 0 to {limit - 1} at each node with data"
    )
    return np.where(is_valid, values, -1).astype(np.int32)


def complete_phases(phases: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Give each node (N,) of unknown phase the commonest phase of its nearest known nodes, or 0 if it has none."""
    phases, incidence = phases.copy(), Incidence.from_edges(edges, len(phases))
    for nodes, neighbours in incidence.iterate_fronts(phases >= 0):
        pairs, counts = np.unique(nodes.astype(np.int64) << 32 | phases[neighbours], return_counts=True)
        pairs = pairs[np.lexsort((-counts, pairs >> 32))]
        targets, first = np.unique(pairs >> 32, return_index=True)
        phases[targets] = pairs[first] & (2**32 - 1)
    return np.maximum(phases, 0)


def replace_data(
    values: np.ndarray, present: np.ndarray, replacements: Any, manifold: str, inside: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The new values and mask of data, the replacements with NaN elsewhere, and the mask of the data that they override."""
    inside = np.ones_like(present) if inside is None else inside
    vectors, is_replaced = read_field("replacements", replacements, manifold, inside)
    if vectors.shape != values.shape:
        raise InputError(f"replacements has shape {vectors.shape}, but the data have shape {values.shape}")
    return (
        np.where(is_replaced[..., None], vectors, values),
        present | is_replaced,
        np.where(is_replaced[..., None], vectors, np.nan),
        present & is_replaced,
    )
