"""The geodesic total-variation model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.immutable import Immutable
from manifoldmrf._utils.namespace import map_parts
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.validation import as_array, as_mask, raise_where
from manifoldmrf.manifolds import circle
from manifoldmrf.manifolds.manifold import Manifold
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.manifolds.symmetry import NO_SYMMETRY, Symmetry, select_phases
from manifoldmrf.models import crystal, graph
from manifoldmrf.models.base import compute_digest, compute_fingerprint
from manifoldmrf.models.field import Layout, read_field
from manifoldmrf.models.gap import MAX_ZERO_TERM
from manifoldmrf.models.pilot_layout import PilotLayout, takes_pilot
from manifoldmrf.models.rotation_forms import RotationForm
from manifoldmrf.terms.data_loss import DataLoss
from manifoldmrf.terms.registry import create_loss, create_regularizer
from manifoldmrf.terms.regularizer import Regularizer

Part = slice | np.ndarray
MAX_FACTOR = 1e30
"""The largest weight or confidence."""
_ZERO_DISTANCE = 2.0**-40
"""In radians: the rounding error of an angle that was wrapped from some hundred turns."""
_SINGLE_ZERO_DISTANCE = 2.0**-22
"""The same for the direction of float32 components."""


@dataclass(frozen=True, eq=False, repr=False)
class TVModel(Immutable):
    """F(x) = sum_u confidence_u f(d(x_u, data_u)) + sum_(u,v) weight_uv g(d(x_v, x_u + offset_uv)).

    Built by `tv_model`. The arrays are read-only, and hold only the nodes that are not removed and the
    edges of positive weight between them.
    """

    kind: ClassVar[str] = "tv"

    layout: Layout
    """The positions of the nodes in the user's array."""
    loss: DataLoss
    """f"""
    regularizer: Regularizer
    """g"""
    data: np.ndarray
    """(N, d) unit vectors. A node without data holds the first axis, with confidence 0."""
    confidence: np.ndarray
    """(N,)"""
    edges: np.ndarray
    """(E, 2): each edge runs from its tail u to its head v."""
    weights: np.ndarray
    """(E,)"""
    offsets: np.ndarray | None
    """(E,) radians, or None if all are zero."""
    grid_edge_mask: np.ndarray | None
    """Which of `graph.grid_edges(layout.shape)` are in `edges`; None if the graph is not a grid."""
    present: np.ndarray
    """True at each entry of the user's array that has data."""
    zero_distance: float
    """In radians: how far rounding can move a datum."""
    _settings: Mapping[str, Any]
    data_hash: str
    """The SHA-256 of the data as given."""
    array_digest: str
    """Of the data as a tiled model hashes them, which binds a tiled certificate to this model."""
    symmetry: Symmetry = NO_SYMMETRY
    """The maps between the unit vectors that represent one point."""
    phases: np.ndarray | None = None
    """(N,) each node's crystal phase, or None without phases. No edge joins two phases."""
    replaced_data: tuple[np.ndarray, np.ndarray] | None = None
    """The nodes whose given data are replaced in `data`, and those unit vectors."""
    rotation_form: RotationForm | None = None
    """The form in which `solve` returns rotations; None for quaternions."""

    @property
    def has_branches(self) -> bool:
        """Whether an edge's cost is a minimum over equivalents or with a constant, which needs the branch relaxation."""
        return self.regularizer.is_truncated or not self.layout.manifold.has_sphere_metric

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `tv_model` other than the data, in a new dict."""
        return {
            name: list(value) if isinstance(value, list) else value for name, value in self._settings.items()
        }

    @property
    def data_term(self) -> str:
        """The name of the loss."""
        return self.loss.name

    def __repr__(self) -> str:
        size = f"{len(self.data):,} nodes, {len(self.edges):,} edges"
        manifold = self.layout.manifold
        space = f"S^{self.layout.components - 1}" if manifold.has_sphere_metric else manifold.name
        return f"TVModel({space}, {self.data_term}, {self.regularizer.name}, {size})"

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of everything that the energy depends on."""
        offsets = np.empty(0) if self.offsets is None else self.offsets
        if isinstance(self.layout, PilotLayout):
            offsets = self.layout.gather_pilot()
        return compute_fingerprint(
            self.kind,
            self.loss.key + self.regularizer.key,
            self.data_hash,
            self.confidence,
            self.edges.T,
            self.weights,
            offsets,
        )

    @cached_property
    def resolution(self) -> float:
        """An energy difference that is too small for a solver to pursue."""
        # A unit vector is known to a few ulps, and only the smallest factor says what a solver can neglect.
        factors = [values.min(initial=np.inf, where=values > 0) for values in (self.confidence, self.weights)]
        return float(len(self.data) * min(4 * np.finfo(float).eps * min(factors), MAX_ZERO_TERM))

    def is_zero_to_rounding(self, x: Any, energy: float, lower_bound: float) -> bool:
        """Test whether every node is on its datum and every edge has length 0, to rounding.

        Args:
            x: A point, as for `energy`.
            energy: Its energy.
            lower_bound: A lower bound on the minimum.

        Returns:
            Whether the relative gap has no meaning at `x`.
        """
        terms = [
            (self.compute_node_costs, self.confidence, self.loss),
            (self.compute_edge_costs, self.weights, self.regularizer),
        ]
        limits = [float(term.evaluate(np.array(self.zero_distance))) for _, _, term in terms]
        if energy > max(*limits, MAX_ZERO_TERM) * (len(self.data) + len(self.edges)):
            return False
        vectors = self.layout.to_vectors(x, copy=False)
        return all(
            (
                compute_costs(vectors, part) <= np.minimum(limit * factors[part], max(limit, MAX_ZERO_TERM))
            ).all()
            for (compute_costs, factors, _), limit in zip(terms, limits, strict=True)
            for part in iterate_chunks(len(factors))
        )

    @cached_property
    def max_degree(self) -> int:
        """An upper bound on the degree of a node."""
        if self.grid_edge_mask is not None:
            return 2 * len(self.layout.shape)
        return int(np.bincount(self.edges.ravel("K")).max(initial=0))

    def energy(self, x: Any) -> float:
        """Evaluate F.

        Args:
            x: Angles in radians or complex numbers `(*grid)`, or vectors `(*grid, d)`. Values at removed nodes
                are ignored.

        Returns:
            The energy, in float64.

        Raises:
            InputError: `x` has another shape, or no value at a node.
        """
        vectors = self.layout.to_vectors(x, copy=False)
        return math.fsum(
            map_parts(lambda part: self.compute_node_costs(vectors, part).sum(), self.data)
            + map_parts(lambda part: self.compute_edge_costs(vectors, part).sum(), self.edges)
        )

    def compute_node_costs(self, vectors: np.ndarray, part: Part = slice(None)) -> np.ndarray:
        """Evaluate the data terms.

        Args:
            vectors: Unit vectors (N, d), one for each node.
            part: A slice or indices of the nodes.

        Returns:
            One cost for each node of `part`.
        """
        distance = self._compute_distance(vectors[part], self.data[part], part)
        return self.confidence[part] * self.loss.evaluate(distance)

    def compute_edge_costs(self, vectors: np.ndarray, part: Part = slice(None)) -> np.ndarray:
        """Evaluate the edge terms.

        Args:
            vectors: Unit vectors (N, d), one for each node.
            part: A slice or indices of the edges.

        Returns:
            One cost for each edge of `part`.
        """
        return self.compute_pair_costs(*self.get_edge_ends(vectors, part), part)

    def compute_pair_costs(
        self, tails: np.ndarray, heads: np.ndarray, part: Part = slice(None)
    ) -> np.ndarray:
        """Evaluate the edge terms at given values of the edges' ends.

        Args:
            tails: Unit vectors (..., edges, d), rotated by the offsets.
            heads: Unit vectors (..., edges, d).
            part: A slice or indices of the edges.

        Returns:
            The costs (..., edges).
        """
        return self.weights[part] * self.regularizer.evaluate(
            self._compute_distance(tails, heads, part, of_edges=True)
        )

    def compute_edge_lengths(self, vectors: np.ndarray) -> np.ndarray:
        """Measure the distance along each edge.

        Args:
            vectors: Unit vectors (N, d), one for each node.

        Returns:
            The distances (E,) in radians.
        """
        lengths = np.empty(len(self.edges))
        for part in iterate_chunks(len(lengths)):
            lengths[part] = self._compute_distance(*self.get_edge_ends(vectors, part), part, of_edges=True)
        return lengths

    def _compute_distance(
        self, first: np.ndarray, second: np.ndarray, part: Part, of_edges: bool = False
    ) -> np.ndarray:
        if self.symmetry.operators is None:
            return self.layout.manifold.compute_distance(first, second)
        phases = select_phases(self.phases, self.edges[part, 0] if of_edges else part)
        return self.symmetry.compute_distance(first, second, phases)

    def get_edge_ends(self, vectors: np.ndarray, part: Part = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Gather the values at the edges' ends.

        Args:
            vectors: Unit vectors (N, d), one for each node.
            part: A slice or indices of the edges.

        Returns:
            The vectors at the tails, rotated by the offsets, and at the heads: each (edges, d).
        """
        tails, heads = (vectors.take(ends, axis=0) for ends in self.edges[part].T)
        return (tails if self.offsets is None else circle.rotate(tails, self.offsets[part])), heads


def tv_model(
    data: Any,
    manifold: str,
    weight: Any,
    data_term: str = "squared",
    *,
    data_scale: float | None = None,
    edge_cost: str = "tv",
    edge_scale: float | None = None,
    edge_smoothing: float | None = None,
    confidence: Any = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
    symmetry: Any = None,
    phases: Any = None,
    replacements: Any = None,
) -> TVModel:
    """Build the model from explicit settings, without automatic selection. `api.tv_model` documents them."""
    space, loss = get_manifold(manifold), create_loss(data_term, data_scale)
    regularizer = create_regularizer(edge_cost, edge_scale, edge_smoothing)
    inside = None if mask is None else as_mask(mask)
    values, present = read_field("data" if mask is None else "data under the mask", data, manifold, inside)
    crystal.check_crystal_settings(space, symmetry=symmetry, phases=phases, replacements=replacements)
    given, is_given = values, present
    if replacements is not None:
        values, present, replacements, is_overridden = crystal.replace_data(
            values, present, replacements, manifold, inside
        )
    kept = present if not fill else np.ones_like(present) if inside is None else inside
    layout = Layout(space, space.get_component_count(values.shape), kept)
    if offsets is not None and takes_pilot(manifold):
        layout, offsets = PilotLayout.from_offsets(layout, offsets), None
    confidence = None if confidence is None else _validate_confidence(confidence, present)

    if edges is None:
        shapes = graph.get_edge_shapes(layout.shape or (1,))
        ends = graph.build_grid_edges(layout.shape or (1,))
    elif present.ndim == 1:
        ends = edges = graph.validate_edges(edges, present.size)
        shapes = [(len(edges),)]
    else:
        expected = "(nodes, components)" if space.value_ndim else "(nodes,)"
        raise InputError(f"with edges, data must have shape {expected}, not {values.shape}")
    weight = graph.validate_per_edge("weight", weight, shapes)
    for part in weight:
        _check_factor("weight", part)
    weights = graph.flatten_per_edge(weight, shapes)
    offsets = None if offsets is None else _validate_offsets(offsets, space, shapes)
    edge_offsets = graph.flatten_per_edge(offsets, shapes) if offsets is not None else None

    loops = ends[:, 0] == ends[:, 1]
    if edge_offsets is not None:
        raise_where(
            loops & (edge_offsets != 0), "offsets", edge_offsets, "0 on an edge from a node to itself"
        )
    is_used = (weights > 0) & ~loops
    if not kept.all():
        is_used &= kept.ravel()[ends].all(axis=1)
        ends = (np.cumsum(kept, dtype=np.int32) - 1)[ends]
    classes, node_phases = crystal.get_laue_classes(symmetry, phases is not None), None
    if phases is not None:
        phases = crystal.validate_phases(phases, is_given, len(classes))
        if (node_phases := layout.gather(phases)).min(initial=0) < 0:
            phases[kept] = node_phases = crystal.complete_phases(node_phases, ends[is_used])
        is_used[is_used] = np.equal(*node_phases[ends[is_used]].T)
    if not is_used.all():
        ends, weights = np.asfortranarray(ends[is_used]), weights[is_used]
        edge_offsets = None if edge_offsets is None else edge_offsets[is_used]

    observed = Layout(space, layout.components, present).gather(values)
    has_data = layout.gather(present)
    vectors = space.to_vectors(observed)
    if not has_data.all():
        observed_vectors, vectors = vectors, np.zeros((has_data.size, layout.components))
        vectors[:, 0] = 1
        vectors[has_data] = observed_vectors
    if isinstance(layout, PilotLayout):
        vectors, offsets = layout.to_relative(vectors), layout.pilot
    # The hash is of the values as given: sines and cosines differ in the last bit between machines.
    observed = observed.astype(np.complex128 if observed.dtype.kind == "c" else np.float64) + 0.0
    has_single_components = values.dtype == (np.float32 if space.value_ndim else np.complex64)
    model = TVModel(
        layout=layout,
        loss=loss,
        regularizer=regularizer,
        data=vectors,
        confidence=has_data.astype(np.float64) if confidence is None else layout.gather(confidence),
        edges=ends,
        weights=weights,
        offsets=edge_offsets if edge_offsets is not None and edge_offsets.any() else None,
        grid_edge_mask=is_used if edges is None else None,
        present=present,
        zero_distance=_SINGLE_ZERO_DISTANCE if has_single_components else _ZERO_DISTANCE,
        _settings={
            "manifold": manifold,
            "weight": [part if part.ndim else float(part) for part in weight],
            "data_term": data_term,
            "data_scale": loss.scale,
            "edge_cost": edge_cost,
            "edge_scale": regularizer.scale,
            **({} if edge_smoothing is None else {"edge_smoothing": float(edge_smoothing)}),
            "confidence": confidence,
            "mask": inside,
            "fill": bool(fill),
            "offsets": offsets,
            "edges": edges,
        },
        data_hash=compute_fingerprint(manifold, kept, present, observed),
        array_digest=compute_digest(
            data if np.ma.is_masked(data) and np.shape(data) == given.shape else given
        ),
        symmetry=NO_SYMMETRY if space.has_sphere_metric else space.symmetry,
    )
    if space.has_sphere_metric:
        return model
    laue_setting = symmetry and (classes[0] if isinstance(symmetry, str) else classes)
    settings = {"symmetry": laue_setting, "phases": phases, "replacements": replacements}
    return replace(
        model,
        _settings=model.settings | {name: settings[name] for name in crystal.list_crystal_settings(space)},
        data_hash=compute_fingerprint(model.data_hash, *classes, "" if node_phases is None else node_phases),
        symmetry=Symmetry.from_names(classes) if space.has_point_groups else space.symmetry,
        phases=node_phases,
        replaced_data=None
        if replacements is None
        else (np.flatnonzero(layout.gather(is_overridden)), space.to_vectors(given[is_overridden])),
    )


def _check_factor(name: str, values: np.ndarray) -> None:
    raise_where(~((values >= 0) & (values <= MAX_FACTOR)), name, values, f"between 0 and {MAX_FACTOR:g}")


def _validate_confidence(confidence: Any, present: np.ndarray) -> np.ndarray:
    values = as_array("confidence", confidence).astype(np.float64)
    if values.shape not in ((), present.shape):
        raise InputError(f"confidence has shape {values.shape}, but the data have {present.shape} nodes")
    values = np.where(present & ~np.ma.getmask(confidence) & ~np.isnan(values), values, 0.0)
    _check_factor("confidence", values)
    return values


def _validate_offsets(offsets: Any, manifold: Manifold, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    if not manifold.has_angles:
        raise InputError("offsets are steps in angle, so they need manifold='circle'")
    parts = graph.validate_per_edge("offsets", offsets, shapes)
    for part in parts:
        raise_where(~np.isfinite(part), "offsets", part, "finite")
    return parts
