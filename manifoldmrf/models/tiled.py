"""A TV model on a grid that is too large for memory. Only windows of it are built."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box, Shape
from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import crystal, graph
from manifoldmrf.models.base import compute_digest, compute_fingerprint
from manifoldmrf.models.pilot_layout import split_components, takes_pilot
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.terms.registry import TERM_SETTINGS, create_loss, create_regularizer

TILE_NODES = 2**18


@dataclass(frozen=True, eq=False, repr=False)
class TiledModel:
    """A field model on a grid, whose arrays are read by window. It is `result.model` of a solve in tiles.

    `TiledModel(data, **certificate.settings)` rebuilds the model of a tiled certificate for `verify`. An array can
    be a NumPy, Dask or disk array. In the arrays other than `data`, an axis of length 1 is broadcast.

    Args:
        data: Angles in radians or complex numbers of the grid's shape, or vectors of shape `(*shape, d)`.
        manifold: `"circle"`, `"sphere"`, `"axis"` or `"rotation"`, whose values are quaternions.
        weight: For each axis, a number or an array with one entry per edge along that axis.
        data_term: The name of the data loss.
        confidence: A number, or an array with one factor per node. None is 1.
        mask: An array that is true at the nodes to include. None includes all.
        fill: Whether nodes without data stay in the model.
        offsets: The expected steps in radians, in the form of `weight`; on the sphere, one array per component
            of a pilot field. None is 0.
        data_scale: The scale of the data loss in radians, if it has one.
        edge_cost: The name of the regularizer.
        edge_scale: The scale of the regularizer in radians, if it has one.
        edge_smoothing: The scale of a truncated regularizer's quadratic part in radians, if it has one.
        symmetry: For rotations, the name of a point group, or one name per crystal phase.
        phases: An array with each node's crystal phase, which filled nodes must have too.
        replacements: An array like `data` that is NaN except where it replaces the data.
        corner: For a part of a scene, the index of its first node, which error messages report.

    Raises:
        InputError: If the shape of an array does not match `data`.
    """

    kind: ClassVar[str] = "tiled"
    resolution: ClassVar[float] = 0.0

    data: Any
    manifold: str
    weight: Sequence[Any]
    data_term: str
    confidence: Any = None
    mask: Any = None
    fill: bool = False
    offsets: Sequence[Any] | None = None
    data_scale: float | None = None
    edge_cost: str = "tv"
    edge_scale: float | None = None
    edge_smoothing: float | None = None
    symmetry: Any = None
    phases: Any = None
    replacements: Any = None
    corner: Shape = ()

    def __post_init__(self) -> None:
        expected = [("confidence", self.confidence, self.shape), ("mask", self.mask, self.shape)]
        expected += [
            ("phases", self.phases, self.shape),
            ("replacements", self.replacements, self.data.shape),
        ]
        steps = self.offsets
        if steps and takes_pilot(self.manifold):
            expected += [("offsets", part, self.shape) for part in split_components(steps, self.components)]
            steps = None
        for name, parts in (("weight", self.weight), ("offsets", steps or self.weight)):
            expected += zip([name] * len(parts), parts, graph.get_edge_shapes(self.shape), strict=True)
        for name, value, shape in expected:
            actual = np.shape(value)
            if actual and (
                len(actual) != len(shape) or any(a not in (1, b) for a, b in zip(actual, shape, strict=True))
            ):
                raise InputError(f"{name} has shape {actual}, but the data need {shape}")

    def __repr__(self) -> str:
        space = f"S^{self.components - 1}" if get_manifold(self.manifold).has_sphere_metric else self.manifold
        return f"TiledModel({space}, {self.data_term}, shape {self.shape})"

    @property
    def shape(self) -> Shape:
        """The grid's shape, without the axis of vector components."""
        return get_manifold(self.manifold).get_node_shape(self.data.shape)

    @property
    def components(self) -> int:
        """The length d of the unit vectors: 2 for angles."""
        return get_manifold(self.manifold).get_component_count(self.data.shape)

    @property
    def has_branches(self) -> bool:
        """Whether the model needs the branch relaxation, as for a `TVModel`."""
        is_truncated = create_regularizer(self.edge_cost, self.edge_scale).is_truncated
        return is_truncated or not get_manifold(self.manifold).has_sphere_metric

    @property
    def halo_width(self) -> int:
        """A node's terms of the energy and of the bound depend on the nodes up to this many edges away."""
        return 2 if self.has_branches else 1

    @property
    def axis_has_edges(self) -> list[bool]:
        """For each axis, whether it has edges."""
        return [
            size > 1 and bool(np.shape(weight) or weight)
            for size, weight in zip(self.shape, self.weight, strict=True)
        ]

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments other than `data` and `corner`, in a new dict."""
        names = ("manifold", "weight", *TERM_SETTINGS, "confidence", "mask", "fill", "offsets")
        optional_names = crystal.list_crystal_settings(get_manifold(self.manifold))
        optional_names += () if self.edge_smoothing is None else ("edge_smoothing",)
        return {name: getattr(self, name) for name in names + optional_names}

    @property
    def fingerprint(self) -> str:
        """A hash of the data and the settings. It is not cached, since the caller can modify the arrays."""
        return self.compute_fingerprint(compute_digest(self.data))

    def compute_fingerprint(self, data_digest: str) -> str:
        """Hash the settings together with a digest of the data.

        Args:
            data_digest: The result of `compute_digest` for the data.

        Returns:
            The fingerprint, in hexadecimal digits.
        """
        arrays = [self.confidence, self.mask, *self.weight, *(self.offsets or [])]
        digests = [data_digest, *map(compute_digest, arrays)]
        if not get_manifold(self.manifold).has_sphere_metric:
            digests += [compute_digest(self.phases), compute_digest(self.replacements)]
            digests += crystal.get_laue_classes(self.symmetry, self.phases is not None)
        terms = (
            create_loss(self.data_term, self.data_scale).key
            + create_regularizer(self.edge_cost, self.edge_scale, self.edge_smoothing).key
        )
        return compute_fingerprint(self.kind, self.manifold, terms, str(self.fill), *digests)

    def read_part(self, box: Box) -> TiledModel:
        """Read a box of the grid into memory.

        Args:
            box: One slice per axis of the grid, each with a start and a stop.

        Returns:
            The model of the nodes in `box` and of the edges between them.
        """

        def slice_edges(parts: Sequence[Any]) -> list[Any]:
            return [
                _slice_broadcast(values, boxes.get_tail_box(box, axis)) for axis, values in enumerate(parts)
            ]

        def slice_offsets(parts: Sequence[Any]) -> list[Any]:
            return (
                [_slice_broadcast(p, box) for p in parts]
                if takes_pilot(self.manifold)
                else slice_edges(parts)
            )

        return dataclasses.replace(
            self,
            data=np.asarray(self.data[box]),
            weight=slice_edges(self.weight),
            confidence=_slice_broadcast(self.confidence, box),
            mask=_slice_broadcast(self.mask, box),
            offsets=self.offsets and slice_offsets(self.offsets),
            phases=_slice_broadcast(self.phases, box),
            replacements=None if self.replacements is None else np.asarray(self.replacements[box]),
            corner=tuple(part.start for part in box),
        )

    def build_model(self) -> TVModel:
        """Build the model in memory, typically for a part of a scene.

        Returns:
            The equivalent `TVModel`.

        Raises:
            InputError: If a value or a setting is invalid.
        """
        try:
            model = tv_model(self.data, **self.settings)
            if model.phases is not None and not np.array_equal(
                model.phases, model.layout.gather(self.phases)
            ):
                raise InputError("in a tiled model, phases must be known at the filled nodes too")
            return model
        except InputError as error:
            if any(self.corner) and "[" in str(error):
                raise InputError(f"{error} (counting from {list(self.corner)})") from error
            raise

    @property
    def cover_shape(self) -> Shape:
        """The sides of the boxes over which energies and bounds are summed."""
        return boxes.compute_tile_shape(self.shape, max(TILE_NODES * 3 // max(self.components, 3), 1))

    def get_halo_window(self, box: Box) -> tuple[Box, Box]:
        """Expand a box by `halo_width` nodes, so that it contains all edges of its nodes.

        Args:
            box: One slice per axis of the grid.

        Returns:
            The window, and `box` as an index into it.
        """
        window = boxes.expand_box(box, [self.halo_width] * len(box), self.shape)
        return window, boxes.to_relative(box, window)

    def energy(self, x: Any) -> float:
        """Evaluate the energy, one window at a time.

        Args:
            x: A point with the shape of `data`; angles are in radians.

        Returns:
            The energy at `x`.

        Raises:
            InputError: If `x` has another shape, or has no value at a node of the model.
        """
        return math.fsum(compute_owned_energy(*window) for window in self._iterate_windows(x))

    def is_zero_to_rounding(self, x: Any, energy: float, lower_bound: float) -> bool:
        """Test whether every term of the energy is zero up to rounding.

        Args:
            x: A point with the shape of `data`.
            energy: Unused, since each window's energy is recomputed.
            lower_bound: Unused.

        Returns:
            Whether the test holds in every window.

        Raises:
            InputError: If `x` has another shape.
        """
        return all(
            model.is_zero_to_rounding(point, model.energy(point), 0.0)
            for model, point, _ in self._iterate_windows(x)
        )

    def _iterate_windows(self, x: Any) -> Iterator[tuple[TVModel, Any, Box]]:
        """Each window's model, its part of `x`, and the box that it owns."""
        if np.shape(x) != self.data.shape:
            raise InputError(f"x has shape {np.shape(x)}, but the data have shape {self.data.shape}")
        for window, owned in map(self.get_halo_window, boxes.partition_grid(self.shape, self.cover_shape)):
            yield self.read_part(window).build_model(), x[window], owned


def select_owned(model: TVModel, owned: Box) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the nodes of `model` in the box `owned`, and of the edges whose tails are there."""
    inside = np.zeros(model.layout.shape, bool)
    inside[owned] = True
    nodes = model.layout.gather(inside)
    return nodes, nodes[model.edges[:, 0]]


def compute_owned_energy(model: TVModel, x: Any, owned: Box) -> float:
    """The sum of the energy's terms at `x` that the box `owned` owns."""
    vectors, (nodes, edges) = model.layout.to_vectors(x), select_owned(model, owned)
    return float(
        model.compute_node_costs(vectors)[nodes].sum() + model.compute_edge_costs(vectors)[edges].sum()
    )


def _slice_broadcast(values: Any, box: Box) -> Any:
    if not np.shape(values):
        return values
    index = tuple(slice(None) if size == 1 else part for size, part in zip(values.shape, box, strict=True))
    return np.broadcast_to(values[index], boxes.get_shape(box))
