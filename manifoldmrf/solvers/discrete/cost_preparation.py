"""Conversion of a model to `Costs`, cached for each model."""

import weakref

import numpy as np

from manifoldmrf._utils.compilation import FLOAT64_LANES, compact_kernel
from manifoldmrf._utils.ragged import compute_starts, reduce_segments
from manifoldmrf.models.discrete import DiscreteModel, validate_size
from manifoldmrf.solvers.discrete import forms
from manifoldmrf.solvers.discrete.costs import (
    EDGE,
    NODE,
    PADDING,
    TABLE,
    Costs,
    compute_shifted_energy,
    create_aligned_zeros,
    pad_to_lanes,
)
from manifoldmrf.solvers.discrete.local_search.node_updates import find_cheapest_labels, run_icm
from manifoldmrf.solvers.discrete.message_passing.sweeps import MessagePasser

_COSTS_CACHE: weakref.WeakKeyDictionary[DiscreteModel, Costs] = weakref.WeakKeyDictionary()
_MAX_DYNAMIC_RANGE = 1e5
_SAMPLE_SIZE = 50_000
_CUTOFF_FACTOR = 100
_INFINITY_THRESHOLD = 1e15


def get_costs(model: DiscreteModel) -> Costs:
    """The costs of `model` in the kernels' layout, cached for the lifetime of the model."""
    if model not in _COSTS_CACHE:
        costs = _build_costs(model, np.inf)
        has_wide_range = model.max_finite_cost > _MAX_DYNAMIC_RANGE * _estimate_small_cost(costs)
        _COSTS_CACHE[model] = _clip_large_costs(model, costs) if has_wide_range else costs
    return _COSTS_CACHE[model]


def _estimate_small_cost(costs: Costs) -> float:
    """A low quantile of the costs that are neither 0 nor infinite."""
    weight = costs.edges["weight"].min() if len(costs.edges) else 0.0
    unary, pairs = (part[:: len(part) // _SAMPLE_SIZE * 2 + 1] for part in (costs.unary, costs.values))
    sample = np.concatenate([unary, weight * pairs])
    sample = np.sort(sample[(sample > 0) & (sample < costs.penalty)])
    return float(sample[len(sample) // 20]) if sample.size else np.inf


def _clip_large_costs(model: DiscreteModel, costs: Costs) -> Costs:
    """Clip costs such as 1e30 for "forbidden", which would absorb the other costs in every floating-point sum."""

    def compute_cutoff(labels: np.ndarray) -> float:
        # No cost in an optimum exceeds the energy of a known labelling.
        run_icm(costs, labels)
        return _CUTOFF_FACTOR * max(compute_shifted_energy(costs, labels), model.min_nonzero_cost)

    if _CUTOFF_FACTOR * (cutoff := compute_cutoff(find_cheapest_labels(costs))) < model.max_finite_cost:
        return _build_costs(model, cutoff)
    # Search with TRW-S for a labelling that avoids the costs above the highest large gap in their magnitudes.
    magnitudes = np.concatenate([costs.unary, costs.values * model.weights.max(initial=0)])
    levels = np.exp2(np.unique(np.frexp(magnitudes[(magnitudes > 0) & (magnitudes < costs.penalty)])[1]))
    sums = 4 * (len(costs.nodes) + len(costs.edges)) * levels
    for gap in np.flatnonzero(_CUTOFF_FACTOR**2 * sums[:-1] < levels[1:])[-1:]:
        clipped = _build_costs(model, float(sums[gap]))
        passer = MessagePasser(clipped._replace(constant=0.0), reweighted=True)
        if all(passer.run_iteration() < clipped.penalty / 4 for _ in range(20)):
            if _CUTOFF_FACTOR * (cutoff := compute_cutoff(passer.round_labels())) < model.max_finite_cost:
                return _build_costs(model, cutoff)
            if levels[gap + 1] > _INFINITY_THRESHOLD:
                return clipped
    return costs


def find_distinct_edges(model: DiscreteModel) -> tuple[np.ndarray, np.ndarray]:
    """Group the edges whose costs differ only in weight.

    Return the edge of minimum weight in each class, and the class of each edge.
    """
    order = np.argsort(model.weights, kind="stable")
    edge_keys = model.offsets if model.offsets.size else model.table_indices
    _, first, edge_classes = np.unique(edge_keys[order], return_index=True, return_inverse=True)
    edge_classes[order] = edge_classes.copy()
    return order[first], edge_classes


def _compute_finite_ranges(values: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The minimum and the range of each factor's finite costs."""
    low = np.nan_to_num(reduce_segments(np.minimum, values, starts), posinf=0)
    finite = values if values.max(initial=0) < np.inf else np.where(values < np.inf, values, -np.inf)
    return low, np.maximum(reduce_segments(np.maximum, finite, starts) - low, 0)


def _build_costs(model: DiscreteModel, cutoff: float) -> Costs:
    nodes, edges = np.zeros(len(model.label_counts), NODE), np.zeros(len(model.edges), EDGE)
    widths, (tails, heads) = pad_to_lanes(model.label_counts), model.edges.T
    starts, message_starts = compute_starts(widths), compute_starts(np.maximum(widths[tails], widths[heads]))
    nodes["start"], nodes["count"], nodes["width"] = starts[:-1], model.label_counts, widths
    in_degrees, out_degrees = (np.bincount(end, minlength=len(nodes)) for end in (heads, tails))
    nodes["last"] = np.cumsum(in_degrees + out_degrees)
    nodes["middle"] = nodes["last"] - out_degrees
    nodes["first"] = nodes["middle"] - in_degrees
    incident = np.argsort(np.concatenate([heads, tails]), kind="stable") % max(len(edges), 1)
    edges["tail"], edges["head"], edges["table"] = tails, heads, model.table_indices
    edges["weight"], edges["message"] = model.weights, message_starts[:-1]

    tables = np.zeros(len(model.table_shapes), TABLE)
    rows, columns = model.table_shapes.T
    blocks = compute_starts(
        np.stack([rows * pad_to_lanes(columns), columns * pad_to_lanes(rows)], axis=1).ravel()
    )
    validate_size("numbers for the padded costs", max(starts[-1], blocks[-1]), 2**32 - 1)
    tables["rows"], tables["forward"], tables["forward_stride"] = rows, blocks[:-1:2], pad_to_lanes(columns)
    tables["columns"], tables["backward"], tables["backward_stride"] = (
        columns,
        blocks[1::2],
        pad_to_lanes(rows),
    )

    node_low, node_range = _compute_finite_ranges(model.unary, model.node_starts)
    table_low, table_range = _compute_finite_ranges(model.tables, model.table_starts)
    if model.offsets.size:
        table_range[:] = np.pi
    edge_range = model.weights * table_range[model.table_indices]
    penalty = min(float(2 * (node_range.sum() + edge_range.sum())) or 1.0, cutoff)
    ranges = (part[(part > 0) & (part < penalty)] for part in (edge_range, node_range))
    min_weights = np.full(len(tables), np.inf)
    np.minimum.at(min_weights, model.table_indices, model.weights)
    costs = Costs(
        unary=create_aligned_zeros(starts[-1]),
        nodes=nodes,
        edges=edges,
        incident=incident.astype(np.uint32),
        tables=tables,
        values=create_aligned_zeros(blocks[-1]),
        angles=model.angles,
        offsets=model.offsets,
        constant=float(node_low.sum() + (model.weights * table_low[model.table_indices]).sum()),
        penalty=penalty,
        scale=next((float(part.mean()) for part in ranges if part.size), penalty / _CUTOFF_FACTOR),
        width=int(widths.max(initial=FLOAT64_LANES)),
        message_size=int(message_starts[-1]),
        variable_count=model.variable_count,
    )
    edge_counts = np.bincount(model.table_indices, minlength=len(tables))
    _fill_costs(
        costs,
        model.unary,
        node_low,
        model.tables,
        table_low,
        penalty / np.maximum(min_weights, 1e-80),
        edge_counts,
    )
    return costs


@compact_kernel
def _fill_costs(
    costs: Costs,
    unary: np.ndarray,
    node_low: np.ndarray,
    tables: np.ndarray,
    table_low: np.ndarray,
    ceilings: np.ndarray,
    edge_counts: np.ndarray,
) -> None:
    position = 0
    for index in range(len(costs.nodes)):
        node = costs.nodes[index]
        for label in range(node.count):
            costs.unary[node.start + label] = min(unary[position + label] - node_low[index], costs.penalty)
        for label in range(node.count, node.width):
            costs.unary[node.start + label] = PADDING
        position += node.count
    position = 0
    for index in range(len(costs.tables)):
        table, symmetric = costs.tables[index], True
        for a in range(table.rows):
            for b in range(table.columns):
                cost = min(tables[position] - table_low[index], ceilings[index])
                costs.values[table.forward + a * table.forward_stride + b] = cost
                costs.values[table.backward + b * table.backward_stride + a] = cost
                table.max_cost = max(table.max_cost, cost)
                position += 1
        for entry in range(table.backward - table.forward if table.rows == table.columns else 0):
            symmetric &= costs.values[table.forward + entry] == costs.values[table.backward + entry]
        if symmetric and table.rows == table.columns:
            table.backward = table.forward  # a single copy halves the cache footprint
        forms.classify_table(table, costs.values, edge_counts[index])
