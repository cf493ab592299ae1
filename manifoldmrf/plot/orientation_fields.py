"""The input and output of a solve on axes or rotations, as arrays for the plots."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.manifolds.symmetry import Symmetry
from manifoldmrf.models import crystal, graph
from manifoldmrf.models.field import read_field
from manifoldmrf.models.result import Result
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.models.tv import TVModel


@dataclass(frozen=True)
class OrientationFields:
    """A series, a graph, an image or the middle slice of a volume, flattened to n nodes."""

    shape: tuple[int, ...]
    before: np.ndarray
    """(n, d) unit vectors, with NaN for no data."""
    after: np.ndarray
    gap: np.ndarray
    """(n,)"""
    edges: np.ndarray
    """(E, 2), without those between different phases."""
    phases: np.ndarray
    """(n,) indices into `laue_classes`."""
    laue_classes: list[str]
    """Empty for axes."""

    def compute_misorientations(self, vectors: np.ndarray) -> np.ndarray:
        """The distance along each edge in degrees, with NaN where an end has no data."""
        symmetry = (
            Symmetry.from_names(self.laue_classes) if self.laue_classes else get_manifold("axis").symmetry
        )
        has_data = ~np.isnan(vectors[:, 0])[self.edges].any(axis=1)
        tails, heads = self.edges[has_data].T
        angles = np.full(len(self.edges), np.nan)
        angles[has_data] = np.degrees(
            symmetry.compute_distance(vectors[tails], vectors[heads], self.phases[tails])
        )
        return angles

    def average_over_neighbours(self, angles: np.ndarray, threshold: float) -> np.ndarray:
        """The kernel average misorientation: each node's mean over its edges whose angle is at most `threshold`."""
        is_included = angles <= threshold
        ends, node_count = self.edges[is_included].ravel(), len(self.gap)
        counts = np.bincount(ends, minlength=node_count)
        sums = np.bincount(ends, np.repeat(angles[is_included], 2), node_count)
        return sums / np.where(counts > 0, counts, np.nan)


def extract_fields(model: TVModel | TiledModel, result: Result, max_side: int) -> OrientationFields:
    """Of a tiled model, only a central window is read: subsampling would change the misorientations."""
    is_tiled = isinstance(model, TiledModel)
    shape = model.shape if isinstance(model, TiledModel) else model.layout.shape
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    max_size = max_side if len(long_axes) > 1 else max_side**2
    sizes = [
        1 if axis not in long_axes[:2] else min(size, max_size) if is_tiled else size
        for axis, size in enumerate(shape)
    ]
    box = tuple(
        slice(size // 2 - part // 2, size // 2 - part // 2 + part)
        for size, part in zip(shape, sizes, strict=True)
    )
    if isinstance(model, TiledModel):
        window = model.read_part(box)
        data, x, settings = window.data, result.x[box], window.settings
        phases = settings.get("phases")
    else:
        settings, layout = model.settings, model.layout
        data, x = _restore_input(model)[box], layout.to_field(layout.to_vectors(result.x))[box]
        phases = None if settings.get("phases") is None else settings["phases"][box]
    manifold, shape = settings["manifold"], tuple(size for size in sizes if size > 1) or (1,)
    edges = graph.build_grid_edges(shape) if settings.get("edges") is None else settings["edges"]
    gap = np.full(shape, np.nan) if result.gap_map is None else np.asarray(result.gap_map[box])
    phases = np.zeros(gap.size, int) if phases is None else np.ravel(phases)
    classes = crystal.get_laue_classes(settings["symmetry"], True) if manifold == "rotation" else []
    return OrientationFields(
        shape,
        _flatten_vectors(data, manifold),
        _flatten_vectors(x, manifold),
        gap.ravel(),
        edges[np.equal(*phases[edges].T)],
        phases.clip(0, max(len(classes) - 1, 0)),
        classes,
    )


def _restore_input(model: TVModel) -> np.ndarray:
    """The data as given, before misindexed and unindexed points were replaced."""
    layout, vectors = model.layout, model.data.copy()
    vectors[~layout.gather(model.present)] = np.nan
    if model.replaced_data is not None:
        vectors[~np.isnan(layout.gather(model.settings["replacements"])[:, 0])] = np.nan
        nodes, originals = model.replaced_data
        vectors[nodes] = originals
    return layout.scatter(vectors)


def _flatten_vectors(field: Any, manifold: str) -> np.ndarray:
    values, has_data = read_field("x", np.asanyarray(field), manifold)
    vectors = np.full((has_data.size, values.shape[-1]), np.nan)
    vectors[has_data.ravel()] = sphere.normalize(values[has_data].astype(np.float64))
    return vectors
