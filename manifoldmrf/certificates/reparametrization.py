"""The checker of reparametrizations of a discrete model.

The array "messages" holds, edge after edge, one number m_e(a) for each label a of the edge's tail. For the
head, define n_e(b) = min_a [cost_e(a, b) - m_e(a)]. Then cost_e(a, b) >= m_e(a) + n_e(b) for any m, so

    min E  >=  sum_u min_a [unary_u(a) + sum_(e with tail u) m_e(a) + sum_(e with head u) n_e(a)].

The margin for rounding lowers each term by a multiple of its own size, so a huge cost that attains no
minimum does not weaken the bound.
"""

import math
from typing import Any

import numpy as np

from manifoldmrf._utils.compilation import internal_function, kernel
from manifoldmrf._utils.ragged import reduce_segments
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.models.discrete import DiscreteModel

_MAX_MESSAGE = 1e280
"""Below this no sum overflows."""


def compute_lower_bound(model: DiscreteModel, certificate: Certificate) -> float:
    return _sum_minima(_compute_node_minima(model, certificate))


def compute_label_bounds(model: DiscreteModel, certificate: Certificate) -> np.ndarray:
    """For each label of each node, a lower bound on the energy of the labellings that take it."""
    unaries = _compute_unaries(model, certificate)
    minima = reduce_segments(np.minimum, unaries, model.node_starts)
    if not math.isfinite(total := _sum_minima(minima)):
        return np.full(len(unaries), total)
    bounds = total + (unaries - np.repeat(minima, model.label_counts)) * (1 - 2 * EPS)
    return bounds * np.where(bounds > 0, 1 - 2 * EPS, 1 + 2 * EPS)


def _sum_minima(minima: np.ndarray) -> float:
    total = math.fsum(minima.tolist())
    return total - EPS * abs(total) if math.isfinite(total) else total


def compute_gap_map(model: DiscreteModel, certificate: Certificate, x: Any) -> np.ndarray:
    """Return each node's slack, plus the slack of its incoming edges."""
    labels, (tails, heads) = model.validate_labels(x), model.edges.T
    counts = model.label_counts[tails]
    at_tails = _read_messages(model, certificate)[np.cumsum(counts) - counts + labels[tails]]
    residual = model.compute_pair_costs(slice(None), labels[tails], labels[heads]) - at_tails
    slack = model.unary[model.node_starts[:-1] + labels]
    slack = slack + np.bincount(tails, at_tails, len(labels)) + np.bincount(heads, residual, len(labels))
    minima = _compute_node_minima(model, certificate)
    return model.sum_per_variable(slack - np.where(np.isposinf(minima), 0, minima))


def _read_messages(model: DiscreteModel, certificate: Certificate) -> np.ndarray:
    size = int(model.label_counts[model.edges[:, 0]].sum())
    return np.require(certificate.get_array("messages", (size,)), np.float64, ["C", "W"])


def _compute_node_minima(model: DiscreteModel, certificate: Certificate) -> np.ndarray:
    return reduce_segments(np.minimum, _compute_unaries(model, certificate), model.node_starts)


def _compute_unaries(model: DiscreteModel, certificate: Certificate) -> np.ndarray:
    messages = _read_messages(model, certificate)
    if max(messages.max(initial=0), -messages.min(initial=0)) > _MAX_MESSAGE:
        return np.full(len(model.unary), -np.inf)
    # The error of a sum of k + 1 terms is at most k eps / 2 times the sum of their magnitudes.
    margins = EPS * (np.bincount(model.edges.ravel(), minlength=len(model.label_counts)) + 6)
    sums = np.empty(len(model.unary))
    graph = (model.node_starts, model.edges, model.weights)
    tables = (model.tables, model.table_starts[model.table_indices], model.angles, model.offsets)
    max_labels = model.label_counts.max(initial=0)
    scratch = np.empty(max_labels), np.empty((max_labels, 2), np.uint64)
    _accumulate_unaries(model.unary, *graph, *tables, messages, margins, sums, *scratch)
    return sums


@internal_function
def _subtract_margin(value: float, margin: float) -> float:
    return value * (1 - margin if value > 0 else 1 + margin)


@internal_function
def _find_bands(table: np.ndarray, rows: int, columns: int, bands: np.ndarray) -> float:
    """Return a table's largest cost, and write to `bands` each row's column range that contains all smaller ones."""
    max_cost = -np.inf
    for entry in range(rows * columns):
        max_cost = max(max_cost, table[entry])
    for a in range(rows):
        first, last = 0, columns
        while first < last and table[a * columns + first] == max_cost:
            first += 1
        while first < last and table[a * columns + last - 1] == max_cost:
            last -= 1
        bands[a, 0], bands[a, 1] = first, last
    return max_cost


@kernel
def _accumulate_unaries(
    unary: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray,
    tables: np.ndarray,
    table_starts: np.ndarray,
    angles: np.ndarray,
    offsets: np.ndarray,
    messages: np.ndarray,
    margins: np.ndarray,
    sums: np.ndarray,
    column_minima: np.ndarray,
    bands: np.ndarray,
) -> None:
    """Write the reparametrized unary costs, lowered by their margins, to `sums`."""
    for node in range(len(margins)):
        for entry in range(starts[node], starts[node + 1]):
            sums[entry] = _subtract_margin(unary[entry], margins[node])
    position, max_cost = 0, np.inf
    for edge in range(len(edges)):
        tail, head, weight = edges[edge, 0], edges[edge, 1], weights[edge]
        at_tail, at_head = sums[starts[tail] : starts[tail + 1]], sums[starts[head] : starts[head + 1]]
        columns = len(at_head)
        if len(offsets) == 0 and (edge == 0 or table_starts[edge] != table_starts[edge - 1]):
            max_cost = _find_bands(tables[table_starts[edge] :], len(at_tail), columns, bands)
        outside_bands = np.inf
        for b in range(columns):
            column_minima[b] = np.inf
        for a in range(len(at_tail)):
            at_tail[a] += _subtract_margin(messages[position + a], margins[tail])
            # Lowering this term and the minimum covers the rounding of the product and of their sum.
            negated_message = _subtract_margin(-messages[position + a], 4 * EPS)
            if len(offsets):
                negated_message -= 32 * EPS * weight
                for b in range(columns):
                    step = abs(angles[b] - angles[a] - offsets[edge])
                    column_minima[b] = min(
                        column_minima[b], weight * min(step, abs(2 * np.pi - step)) + negated_message
                    )
            else:
                row = tables[table_starts[edge] + a * columns :]
                outside_bands = min(outside_bands, weight * max_cost + negated_message)
                for b in range(bands[a, 0], bands[a, 1]):
                    column_minima[b] = min(column_minima[b], weight * row[b] + negated_message)
        for b in range(columns):
            at_head[b] += _subtract_margin(min(column_minima[b], outside_bands), margins[head])
        position += len(at_tail)
