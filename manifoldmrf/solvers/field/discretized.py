"""The baseline for TV models: restrict each node to a finite set of labels, and call a discrete solver."""

import dataclasses
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.validation import check_choice, raise_where, validate_integer
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.manifolds import labels as label_sets
from manifoldmrf.models.discrete import DiscreteModel, validate_size
from manifoldmrf.models.discrete_assembly import PairwiseFactors, assemble_model
from manifoldmrf.models.field import read_field
from manifoldmrf.models.pilot_layout import PilotLayout
from manifoldmrf.models.result import Result, Snapshot
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.state import SolverState

MAX_LABELS = 10_000
_REFINEMENT_TIME_FRACTION = 0.2
_CHUNK_ENTRIES = 2**16


def solve(
    model: TVModel,
    run: SolverState,
    discrete_solver: Callable[..., None],
    *,
    labels: Any = 150,
    span: str = "auto",
    start: Any = None,
    refine: bool = False,
) -> None:
    """Minimize over the labels.

    The discrete bound can exceed the true minimum, so it is stored as `discrete_bound`.

    Args:
        model: A TV model whose edge cost is the distance.
        run: Receives the points and the details.
        discrete_solver: A method for discrete models, with its options bound.
        labels: The number of evenly spaced labels, or the labels themselves: angles (L,) or vectors (L, d).
        span: Distribute the labels over the "whole" manifold, the range of the "data", or the range of the
            slightly "smoothed" data. The default is the first on the circle, and otherwise the last.
        start: A point or Result. Its nearest labels initialize a method that has a `start` option.
        refine: Descend from the best labelling to a local minimum of the continuous energy.

    Raises:
        InputError: If the edge cost is not the distance, an option is invalid, or the tables exceed the size
            limit.
    """
    if not model.regularizer.is_metric:
        raise InputError(
            f"the discrete methods do not support edge_cost={model.regularizer.name!r}; use auto or ball"
        )
    values = create_labels(model, labels, span)
    options = {}
    if start is not None:
        if "start" not in inspect.signature(discrete_solver).parameters:
            raise InputError(f"method {run.method!r} has no option 'start'")
        point = model.layout.to_vectors(start.x if isinstance(start, Result) else start)
        options["start"] = label_sets.find_nearest(point, values)
    if len(model.data) == 0:
        run.update_primal(model.layout.to_field(model.data.copy()))
        return

    def forward_primal(inner: SolverState) -> None:
        if inner.x is not None and inner.x is not run.details.get("label_indices"):
            run.details["label_indices"] = inner.x
            run.update_primal(model.layout.to_field(values[inner.x.ravel()]))

    discrete = discretize_model(model, values)
    time_limit = run.remaining_seconds * (1 - _REFINEMENT_TIME_FRACTION * bool(refine))
    inner, start_seconds = (
        run.create_child(discrete, time_limit=time_limit, callback=forward_primal),
        run.seconds,
    )
    discrete_solver(discrete, inner, **options)
    run.method = inner.method
    relative_error, absolute_error = _bound_table_error(model, discrete)

    def subtract_margin(bound: float) -> float:
        return max(bound * (1 - relative_error), bound - absolute_error) if bound > 0 else bound

    # The history's dual values are estimates. Capped at the checked bound, each is a proven bound.
    history = tuple(
        Snapshot(start_seconds + seconds, energy, subtract_margin(min(bound, inner.lower_bound)))
        for seconds, energy, bound in inner.history
    )
    run.details.update(
        {
            name: subtract_margin(value) if name.endswith("_bound") else value
            for name, value in inner.details.items()
        },
        label_values=model.layout.manifold.from_vectors(values),
        discrete_energy=inner.energy,
        discrete_bound=subtract_margin(inner.lower_bound),
        discrete_gap=inner.gap,
        discrete_history=history,
    )
    if refine:
        from manifoldmrf.solvers.field import refine as local

        local.refine_point(model, run, values[inner.x.ravel()])
    if inner.is_aborted and not inner.is_certified:
        run.abort_if_time_below(math.inf)


def create_labels(model: TVModel, labels: Any, span: str = "auto") -> np.ndarray:
    """The labels as unit vectors (L, d), sorted by angle on the circle. `labels` and `span` are as for `solve`."""
    check_choice("span", span, ("auto", "whole", "data", "smoothed"))
    components, is_circle = model.layout.components, model.layout.dimension == 1
    if isinstance(labels, numbers.Number):
        count, has_data = validate_integer("labels", labels, 1), model.confidence > 0
        validate_size("labels", count, MAX_LABELS)
        if span == "whole" or (span == "auto" and is_circle) or not has_data.any():
            values = label_sets.generate_uniform(count, components)
        else:
            values = label_sets.generate_spanning(
                count, model.data[has_data] if span == "data" else _smooth_data(model)
            )
    else:
        if isinstance(model.layout, PilotLayout):
            raise InputError("an array of labels needs a model without a pilot field; give offsets='none'")
        label_array, present = read_field("labels", labels, model.layout.manifold.name)
        shape = (present.size, *[components] * model.layout.manifold.value_ndim)
        if label_array.shape != shape:
            expected = "angles (L,)" if len(shape) == 1 else f"vectors (L, {components})"
            raise InputError(
                f"labels must be a count or an array of {expected}, not of shape {label_array.shape}"
            )
        raise_where(~present, "labels", label_array, "points of the manifold")
        validate_size("labels", len(label_array), MAX_LABELS)
        values = model.layout.manifold.to_vectors(label_array)
    return values[np.unique(circle.to_angles(values), return_index=True)[1]] if is_circle else values


def _smooth_data(model: TVModel) -> np.ndarray:
    """Each datum, moved towards its neighbourhood's mean by at most its weight sum over its confidence.

    Noisy data span far more of the sphere than the solution does, so labels that cover them would be wasted.
    """
    has_data, (tails, heads), count = model.confidence > 0, model.edges.T, len(model.data)

    def sum_over_neighbours(at_tails: np.ndarray, at_heads: np.ndarray) -> np.ndarray:
        return np.bincount(tails, at_heads, count) + np.bincount(heads, at_tails, count)

    sums = (model.data * has_data[:, None]).T
    for _ in range(2):
        sums = np.array([part + sum_over_neighbours(part[tails], part[heads]) for part in sums])
    data, means = model.data[has_data], sphere.normalize(sums.T[has_data])
    max_displacement = (
        sum_over_neighbours(model.weights, model.weights)[has_data] / model.confidence[has_data]
    )
    fraction = max_displacement / np.maximum(
        sphere.compute_distance(data, means), np.maximum(max_displacement, 1e-9)
    )
    moved = sphere.normalize(data + fraction[:, None] * (means - data))
    return np.where(moved.any(axis=1, keepdims=True), moved, data)


def _bound_distance_error(model: TVModel) -> float:
    """The absolute error of the label distances. Their arccos amplifies a cosine's error up to 7.1 times."""
    return EPS * (32 + 8 * model.layout.components)


def _bound_table_error(model: TVModel, discrete: DiscreteModel) -> tuple[float, float]:
    """A relative and an absolute bound on the increase in any energy due to rounding in the distance table.

    The table itself is not rounded down, because the solvers detect its structure to a few ulps.
    """
    if discrete.offsets.size:
        return 0.0, 0.0  # The checker computes these distances, with its own margin.
    error = _bound_distance_error(model)
    min_distance = discrete.tables.min(initial=np.pi, where=discrete.tables > 0)
    return float(error / min_distance), float(error * discrete.weights.sum())


def discretize_model(model: TVModel, values: np.ndarray) -> DiscreteModel:
    """The model with each node restricted to the unit vectors `values` (L, d). Its unary costs are rounded down."""
    nodes, count = len(model.data), len(values)
    validate_size("numbers for the costs or the messages", max(nodes, len(model.edges)) * count)
    unary = np.empty((nodes, count))
    for part in iterate_chunks(nodes, _CHUNK_ENTRIES // count + 1):
        distances = label_sets.compute_distances(model.data[part], values)
        distances -= _bound_distance_error(model)
        costs = model.loss.evaluate(np.maximum(distances, 0, out=distances))
        np.multiply(costs, model.confidence[part, None], out=unary[part])
    table = label_sets.compute_distances(values, values)
    table = np.minimum(table, table.T).ravel()

    # Edges with offsets share no table, so parallel edges cannot be merged. They are added after the assembly.
    shared_edges = slice(None) if model.offsets is None else slice(1)
    ends, table_indices = model.edges[shared_edges], np.zeros(len(model.edges), np.int64)
    factors = PairwiseFactors(
        ends, model.weights[shared_edges], table_indices[shared_edges], np.array([[count, count]]), table
    )
    shape = model.layout.shape if model.layout.kept.all() and model.layout.shape else (nodes,)
    discrete = assemble_model(shape, np.full(nodes, count), unary.ravel(), factors)
    if model.offsets is None:
        return discrete
    is_ascending = model.edges[:, 0] < model.edges[:, 1]
    return dataclasses.replace(
        discrete,
        edges=np.ascontiguousarray(np.sort(model.edges, axis=1), np.int32),
        weights=np.array(model.weights),
        table_indices=table_indices,
        angles=circle.to_angles(values),
        offsets=circle.wrap_exactly(np.where(is_ascending, model.offsets, -model.offsets)),
    )
