"""Models with polynomial data terms or edge costs, held as coefficients of spherical harmonics."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.immutable import Immutable
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.validation import as_array, raise_where, validate_integer
from manifoldmrf.manifolds import harmonics, sphere
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.manifolds.sphere_squares import Level, sample_pairs
from manifoldmrf.models import graph
from manifoldmrf.models.base import compute_fingerprint
from manifoldmrf.models.field import MAX_VALUES, Layout, check_has_data
from manifoldmrf.models.gap import MAX_ZERO_TERM
from manifoldmrf.models.polynomial_terms import DataTerm, Distance, EdgeCost
from manifoldmrf.models.tv import MAX_FACTOR, TVModel, tv_model

_FIT_TOLERANCE = 1e-6
"""Relative to a term's size. It admits terms that are computed in float32."""


@dataclass(frozen=True, eq=False, repr=False)
class PolynomialModel(Immutable):
    """F(x) = sum_u f_u(x_u) + sum_(u,v) weight_uv c_uv(x_u + offset_uv, x_v). Built by `polynomial_model`."""

    kind: ClassVar[str] = "polynomial"

    base: TVModel
    """The graph, its weights and offsets, and the built-in data term, whose confidence may be 0."""
    node_polynomials: np.ndarray | None = None
    """(N, M) coefficients of the rest of f_u."""
    edge_polynomials: np.ndarray | None = None
    """(E, M, M) coefficients of c_uv, by the tail's and the head's harmonic; None for the distance."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (manifold := self.layout.manifold).has_sphere_metric:
            raise InputError(f"polynomial models do not support manifold={manifold.name!r}")
        for parameter, term, is_supported in (
            ("data_term", self.base.loss, self.base.loss.has_polynomial_minorant),
            ("edge_cost", self.base.regularizer, self.base.regularizer.is_metric),
        ):
            if not is_supported:
                raise InputError(
                    f"polynomial models and the methods sdp and first-order do not support {parameter}={term.name!r}"
                )

    def __repr__(self) -> str:
        size = f"{len(self.base.data):,} nodes, {len(self.base.edges):,} edges"
        return f"PolynomialModel(S^{self.layout.components - 1}, {size})"

    @property
    def layout(self) -> Layout:
        """The positions of the nodes in the user's array."""
        return self.base.layout

    @property
    def geodesic(self) -> bool:
        """Whether the edge cost is the geodesic distance."""
        return self.edge_polynomials is None

    @property
    def data_degree(self) -> int:
        """The degree of the node polynomials; 0 if there are none."""
        return self._get_degree(self.node_polynomials)

    @property
    def edge_degree(self) -> int:
        """The degree of the edge polynomials in each end; 0 if there are none."""
        return self._get_degree(self.edge_polynomials)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The settings of `base`."""
        return self.base.settings

    @cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of `base` and of the rounded coefficients."""
        return compute_fingerprint(
            self.kind,
            self.base.fingerprint,
            *map(_round_for_hash, (self.node_polynomials, self.edge_polynomials)),
        )

    @cached_property
    def resolution(self) -> float:
        """The rounding error of the fitted coefficients, as an energy."""
        sizes = [np.empty(0) if self.node_polynomials is None else np.abs(self.node_polynomials).sum(axis=1)]
        if self.edge_polynomials is not None:
            sizes += [
                self.base.weights[part] * np.abs(self.edge_polynomials[part]).sum(axis=(1, 2))
                for part in iterate_chunks(len(self.base.edges))
            ]
        size = np.concatenate(sizes)
        size = size[size > 0]
        # The fitted coefficients are known to about 1e-13. Large terms must not excuse a gap in the rest.
        limit = min(1e-11 * size.min(initial=np.inf), MAX_ZERO_TERM)
        return float(np.minimum(1e-13 * size, limit).sum())

    def is_zero_to_rounding(self, x: Any, energy: float, lower_bound: float) -> bool:
        """Test whether the energy is zero to rounding. Polynomials may be negative, so the bound must be too.

        Args:
            x: A point, as for `energy`.
            energy: Its energy.
            lower_bound: A lower bound on the minimum.

        Returns:
            Whether the relative gap has no meaning at `x`.
        """
        if self.node_polynomials is None and self.geodesic:
            return self.base.is_zero_to_rounding(x, energy, lower_bound)
        return max(abs(energy), abs(lower_bound)) <= self.resolution

    def energy(self, x: Any) -> float:
        """Evaluate F.

        Args:
            x: Angles in radians `(*grid)`, or vectors `(*grid, d)`. Values at removed nodes are ignored.

        Returns:
            The energy, in float64.

        Raises:
            InputError: `x` has another shape, or no value at a node.
        """
        vectors = self.layout.to_vectors(x)
        return math.fsum([self.compute_node_costs(vectors).sum(), self.compute_edge_costs(vectors).sum()])

    def compute_node_costs(self, vectors: np.ndarray, nodes: Any = slice(None)) -> np.ndarray:
        """Evaluate the data terms.

        Args:
            vectors: One unit vector for each of `nodes`.
            nodes: A slice or indices of the nodes.

        Returns:
            One cost for each of `nodes`.
        """
        costs = self.base.confidence[nodes] * self.base.loss.evaluate(
            sphere.compute_distance(vectors, self.base.data[nodes])
        )
        if self.node_polynomials is None:
            return costs
        return costs + sphere.dot(self.node_polynomials[nodes], harmonics.evaluate(vectors, self.data_degree))

    def compute_edge_costs(self, vectors: np.ndarray) -> np.ndarray:
        """Evaluate the edge terms.

        Args:
            vectors: Unit vectors (N, d), one for each node.

        Returns:
            The costs (E,).
        """
        return self.compute_pair_costs(*self.base.get_edge_ends(vectors))

    def compute_pair_costs(
        self, tails: np.ndarray, heads: np.ndarray, edges: Any = slice(None)
    ) -> np.ndarray:
        """Evaluate the edge terms at given values of the edges' ends.

        Args:
            tails: Unit vectors (..., edges, d), rotated by the offsets.
            heads: Unit vectors (..., edges, d).
            edges: A slice or indices of the edges.

        Returns:
            The costs (..., edges).
        """
        if self.edge_polynomials is None:
            return self.base.compute_pair_costs(tails, heads, edges)
        left, right = (harmonics.evaluate(end, self.edge_degree) for end in (tails, heads))
        costs = sphere.dot(np.einsum("...ei,eij->...ej", left, self.edge_polynomials[edges]), right)
        return self.base.weights[edges] * costs

    def _get_degree(self, polynomials: np.ndarray | None) -> int:
        return (
            0 if polynomials is None else harmonics.get_degree(self.layout.components, polynomials.shape[1])
        )


def as_polynomial(model: TVModel | PolynomialModel) -> PolynomialModel:
    """The same energy as a `PolynomialModel`."""
    return model if isinstance(model, PolynomialModel) else PolynomialModel(model)


def polynomial_model(
    data_term: DataTerm | Distance,
    manifold: str,
    weight: Any,
    edge_cost: EdgeCost | None = None,
    *,
    confidence: Any = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
) -> PolynomialModel:
    """Build a model with any polynomial data term, any polynomial edge cost, or both.

    Each term is called at a fixed set of points to find its coefficients, and refused if it is not a
    polynomial of its stated degree.

    Args:
        data_term: A `DataTerm`, whose values give the shape of the grid, or a `Distance`.
        manifold: "circle" or "sphere".
        weight: A number, or one value per edge as in `tv_model`. It is not chosen automatically.
        edge_cost: An `EdgeCost`, which `weight` multiplies. By default the geodesic distance in radians.
        confidence: A factor on each node's data term: a number, or an array of the grid's shape.
        mask: False or 0 at nodes to remove, in the grid's shape.
        fill: Keep nodes without data, and interpolate them.
        offsets: On the circle, the expected step along each edge in radians, given like `weight`.
        edges: An (E, 2) array of node indices, if the nodes are those of a graph instead of a grid.

    Returns:
        The model, for `solve` with the method "sdp" or "first-order".

    Raises:
        InputError: An argument is invalid, or a term is not a polynomial of its degree.
    """
    space = get_manifold(manifold)
    if offsets is not None and not space.has_angles:
        raise InputError("offsets are steps in angle, so they need manifold='circle'")
    graph_options = {"confidence": confidence, "mask": mask, "fill": fill, "offsets": offsets, "edges": edges}
    if isinstance(data_term, Distance):
        base = tv_model(
            data_term.read_data(manifold, mask), manifold, weight, data_term.data_term, **graph_options
        )
        node_polynomials = None
    elif isinstance(data_term, DataTerm):
        components = space.get_component_count((validate_integer("components", data_term.components, 2),))
        coefficients = _fit_data_term(data_term, components)
        missing = np.isnan(coefficients[..., 0])
        placeholder = np.where(missing, np.nan, 1.0)
        placeholder = np.multiply.outer(placeholder, np.ones((components,) * space.value_ndim))
        base = tv_model(placeholder, manifold, weight, "chordal", **graph_options)
        node_polynomials = np.nan_to_num(base.layout.gather(coefficients)) * base.confidence[:, None]
        base = dataclasses.replace(base, confidence=np.zeros(len(base.data)))
    else:
        raise InputError(f"data_term must be a DataTerm or a Distance, not {type(data_term).__name__}")
    check_has_data("data_term", base.present.any())
    if edge_cost is None:
        return PolynomialModel(base, node_polynomials)
    if not isinstance(edge_cost, EdgeCost):
        raise InputError(f"edge_cost must be an EdgeCost or None, not {type(edge_cost).__name__}")
    return PolynomialModel(base, node_polynomials, _fit_edge_cost(edge_cost, base))


def _fit_data_term(term: DataTerm, components: int) -> np.ndarray:
    """(*grid, M), with NaN where there are no data."""
    name, degree = _get_name_and_degree(term)
    if not Level(components, True, 1, (degree + 1) // 2, 1).is_within_limits:
        raise InputError(f"{name} has degree {degree}, which exceeds the limit on S^{components - 1}")
    points, _ = harmonics.get_fit_operator(components, degree)

    def evaluate_at(x: np.ndarray) -> np.ndarray:
        values = term(x)
        return np.where(np.ma.getmask(values), np.nan, as_array(f"the values of {name}", values))

    try:
        evaluate_at(points[0].copy())
    except ValueError as error:
        raise InputError(f"{name} fails on a vector of {components} components: {error}") from error
    return _fit_polynomial(name, degree, evaluate_at, points, harmonics.evaluate(points, degree))


def _fit_edge_cost(cost: EdgeCost, base: TVModel) -> np.ndarray:
    (name, degree), components = _get_name_and_degree(cost), base.layout.components
    if not Level(components, False, 1, 1, degree).is_within_limits:
        raise InputError(f"{name} has degree {degree}, which exceeds the limit on S^{components - 1}")
    edge_list, is_used = base.settings["edges"], base.grid_edge_mask
    shapes: list[tuple[int, ...]]
    shapes = graph.get_edge_shapes(base.layout.shape or (1,)) if edge_list is None else [(len(edge_list),)]
    if is_used is None:
        loops = np.broadcast_to(edge_list[:, :1] == edge_list[:, 1:], edge_list.shape)
        raise_where(loops, "edges", edge_list, "between two different nodes when there is an edge cost")
        is_used = (
            graph.flatten_per_edge(
                graph.validate_per_edge("weight", base.settings["weight"][0], shapes), shapes
            )
            > 0
        )
        is_used &= base.layout.kept[edge_list].all(axis=1)

    def evaluate_at(pair: np.ndarray) -> np.ndarray:
        parts = graph.validate_per_edge(f"the values of {name}", cost(*pair), shapes)
        is_shared = all(part.ndim == 0 and part == parts[0] for part in parts)
        return parts[0][None] if is_shared else graph.flatten_per_edge(parts, shapes)[is_used]

    size = harmonics.count_harmonics(components, degree)
    pairs = np.stack(sample_pairs(components, size**2), axis=1)
    basis = np.einsum("ki,kj->kij", *harmonics.evaluate(pairs, degree).swapaxes(0, 1)).reshape(len(pairs), -1)
    coefficients = _fit_polynomial(name, degree, evaluate_at, pairs, basis).reshape(-1, size, size)
    if np.isnan(coefficients).any():
        raise InputError(f"the values of {name} must be finite, but some are NaN")
    return np.broadcast_to(coefficients, (len(base.edges), size, size))


def _get_name_and_degree(term: DataTerm | EdgeCost) -> tuple[str, int]:
    name = type(term).__name__
    return name, validate_integer(f"{name}.degree", getattr(term, "degree", None), 1)


def _fit_polynomial(
    name: str,
    degree: int,
    evaluate_at: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    basis: np.ndarray,
) -> np.ndarray:
    """Coefficients (..., M) of values (...) in a basis (points, M). The extra points validate the fit."""
    if (total := evaluate_at(points[0].copy()).size * len(points)) > MAX_VALUES:
        raise InputError(f"fitting {name} takes {total:,} values; the limit is {MAX_VALUES:,}")
    samples = [evaluate_at(point.copy()) for point in points]
    values = np.stack(np.broadcast_arrays(*samples), axis=-1, dtype=np.float64)
    missing = np.isnan(values).all(axis=-1, keepdims=True)
    if not (missing | (np.abs(values) <= MAX_FACTOR)).all():
        raise InputError(f"the values of {name} must be finite, and at most {MAX_FACTOR:g} in size")
    coefficients = values @ np.linalg.pinv(basis).T
    residual = np.abs(coefficients @ basis.T - values).max(axis=-1, initial=0)
    if (is_invalid := residual > _FIT_TOLERANCE * np.abs(values).max(axis=-1, initial=0) + 1e-14).any():
        index = [int(i) for i in np.unravel_index(np.argmax(is_invalid), is_invalid.shape)]
        raise InputError(
            f"{name} is not a polynomial of degree {degree}: at {index} the best fit differs by "
            f"{residual[tuple(index)]:.2g}"
        )
    return coefficients


def _round_for_hash(polynomials: np.ndarray | None) -> np.ndarray:
    """Fitted coefficients differ in their last bits between machines, so the hash takes 16 bits of each term."""
    if polynomials is None or polynomials.size == 0:
        return np.empty(0)
    polynomials = polynomials[:1] if polynomials.strides[0] == 0 else polynomials
    rows = polynomials.reshape(len(polynomials), -1)
    # The odd numbers keep round values, which are common, away from the rounding boundaries.
    exponents = np.frexp(1.2345 * np.abs(rows).max(axis=1, keepdims=True))[1]
    return np.hstack([np.round(np.ldexp(rows, 16 - exponents) + 0.12345) + 0.0, exponents])
