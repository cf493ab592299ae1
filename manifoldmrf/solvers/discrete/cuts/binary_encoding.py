"""The binary encoding of a model, with a variable z = [label >= i] for each node and each i >= 1.

This is the construction of Ishikawa (2003) and of Schlesinger and Flach (2006). Each second difference of a
table couples two such variables, and is submodular if it is negative.
"""

from typing import Any

import numpy as np

from manifoldmrf._utils.compilation import internal_function, scalar_kernel
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf._utils.validation import as_array
from manifoldmrf.models.discrete import DiscreteModel, validate_size
from manifoldmrf.solvers.discrete.cost_preparation import find_distinct_edges, get_costs
from manifoldmrf.solvers.discrete.costs import (
    FORBIDDEN_FRACTION,
    Costs,
    compute_shifted_energy,
    create_record_dtype,
    get_pair_cost,
    remove_padding,
)
from manifoldmrf.solvers.discrete.cuts.binary import ROUNDING_TOLERANCE
from manifoldmrf.solvers.discrete.cuts.roof_duality import BinaryTerms
from manifoldmrf.solvers.discrete.progress import require_pairwise

MAX_COUPLINGS = 60_000_000
_COUPLING = create_record_dtype("row column", "difference")


class LayeredEncoding:
    """The binary encoding of a model whose labels are ranked by `order`, or by default by their indices."""

    def __init__(self, model: DiscreteModel, order: Any = None, submodular_only: bool = False) -> None:
        """Count the couplings. With `submodular_only`, stop at `violating_edge`, the first non-submodular edge."""
        require_pairwise(model, "graph-cut" if submodular_only else "mqpbo")
        self.model, self._costs = model, get_costs(model)
        self.ranked_labels, shared = _rank_labels(model, order)
        """Each node's labels in ascending rank, in the layout of `model.unary`."""
        all_edges = np.arange(len(model.edges))
        edge_keys: tuple[np.ndarray, np.ndarray] = (
            find_distinct_edges(model) if shared else (all_edges, all_edges)
        )
        self._edges, self._edge_classes = edge_keys
        self._counts = np.zeros(len(self._edges), np.int64)
        self._endpoint_costs = np.empty(model.label_counts[model.edges[self._edges]].sum())
        self.violating_edge: int = self._compute_couplings(np.empty(0, _COUPLING), submodular_only)
        self.coupling_count = int(self._counts[self._edge_classes].sum())

    def _compute_couplings(self, couplings: np.ndarray, submodular_only: bool) -> int:
        scratch = np.empty(self.model.table_shapes.prod(axis=1).max(initial=0))
        flags = np.empty(2 * self._costs.width, bool)
        ranks, results = (
            (self.ranked_labels, self.model.node_starts),
            (self._counts, couplings, self._endpoint_costs),
        )
        return _compute_couplings(self._costs, self._edges, *ranks, submodular_only, scratch, flags, *results)

    def build_terms(self) -> BinaryTerms:
        """The couplings, edge after edge, and then the constraints z_(i+1) <= z_i."""
        model, counts, starts = self.model, self.model.label_counts, self.model.node_starts
        validate_size("couplings between layers of labels", self.coupling_count, MAX_COUPLINGS)
        couplings = np.empty(self._counts.sum(), _COUPLING)
        self._compute_couplings(couplings, False)
        (tails, heads), sizes = model.edges.T, self._counts[self._edge_classes]
        scales = model.weights / model.weights[self._edges][self._edge_classes]
        selected = concatenate_ranges(compute_starts(self._counts)[self._edge_classes], sizes)
        rows, columns, differences = (couplings[name][selected] for name in ("row", "column", "difference"))
        self._tail_starts = compute_starts(counts[tails])
        self._rows = np.repeat(self._tail_starts[:-1], sizes) + rows

        side_starts = compute_starts(counts[model.edges[self._edges]].sum(axis=1))[self._edge_classes]
        self._tail_costs, head_costs = (
            self._endpoint_costs[concatenate_ranges(first, counts[ends])] * np.repeat(scales, counts[ends])
            for first, ends in ((side_starts, tails), (side_starts + counts[tails], heads))
        )
        unary = remove_padding(self._costs, self._costs.unary)[
            np.repeat(starts[:-1], counts) + self.ranked_labels
        ]
        for ends, endpoint_costs in ((tails, self._tail_costs), (heads, head_costs)):
            unary += np.bincount(concatenate_ranges(starts[ends], counts[ends]), endpoint_costs, len(unary))

        lowest = (starts[:-1] - np.arange(len(counts)) - 1).astype(
            np.int32
        )  # the index for rank 0, which has no variable
        upper = concatenate_ranges(lowest + 2, np.maximum(counts - 2, 0))
        capacities = np.abs(differences) * np.repeat(scales / 2, sizes)
        return BinaryTerms(
            slopes=np.delete(np.diff(unary, prepend=0), starts[:-1]),
            tails=np.concatenate([np.repeat(lowest[tails], sizes) + rows, upper], dtype=np.int32),
            heads=np.concatenate([np.repeat(lowest[heads], sizes) + columns, upper - 1], dtype=np.int32),
            flipped=np.append(differences > 0, np.zeros(len(upper), bool)),
            forward=np.append(capacities, np.full(len(upper), np.inf)),
            backward=np.append(capacities, np.zeros(len(upper))),
        )

    def compute_constant(self, terms: BinaryTerms) -> float:
        """The energy of the model minus that of `terms`."""
        lowest = (
            compute_shifted_energy(self._costs, self.ranked_labels[self.model.node_starts[:-1]])
            + self._costs.constant
        )
        return float(lowest - terms.backward[terms.flipped].sum())

    def compute_messages(self, flows: np.ndarray) -> np.ndarray:
        """Convert the `flows` along the terms to the messages of a certificate."""
        model, tails = self.model, self.model.edges[:, 0]
        by_rank = np.bincount(self._rows, flows[: len(self._rows)], self._tail_starts[-1]).astype(np.float64)
        _accumulate_segments(by_rank, self._tail_starts)
        counts, messages = model.label_counts[tails], np.empty_like(by_rank)
        labels = self.ranked_labels[concatenate_ranges(model.node_starts[tails], counts)]
        messages[np.repeat(self._tail_starts[:-1], counts) + labels] = by_rank + self._tail_costs
        return messages

    def compute_intervals(self, decided: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and maximum feasible rank of each node, given the variables that `decided` sets to 0 or 1."""
        counts = self.model.label_counts
        node_indices = np.repeat(np.arange(len(counts)), counts - 1)
        ones, zeros = (np.bincount(node_indices[decided == value], minlength=len(counts)) for value in (1, 0))
        return ones, counts - 1 - zeros


def _rank_labels(model: DiscreteModel, order: Any) -> tuple[np.ndarray, bool]:
    counts = model.label_counts
    natural = concatenate_ranges(np.zeros_like(counts), counts)
    if order is None:
        return natural, True
    if np.ptp(counts) and isinstance(order, list | tuple) and order:
        order = np.concatenate([as_array("order", part, "iu") for part in order], axis=None)
    entries = as_array("order", order, "iu").astype(np.int64).ravel()
    shared = np.ptp(counts) == 0 and len(entries) == counts[0]
    ranked_labels = np.tile(entries, len(counts)) if shared else entries
    node_indices = np.repeat(np.arange(len(counts)), counts)
    if len(ranked_labels) != len(natural) or not np.array_equal(
        ranked_labels[np.lexsort((ranked_labels, node_indices))], natural
    ):
        raise InputError("order must be a permutation of the labels, or one such permutation for each node")
    return ranked_labels, bool(shared)


@scalar_kernel
def _accumulate_segments(values: np.ndarray, starts: np.ndarray) -> None:
    for part in range(len(starts) - 1):
        for index in range(starts[part] + 1, starts[part + 1]):
            values[index] += values[index - 1]


@scalar_kernel
def _compute_couplings(
    costs: Costs,
    edges: np.ndarray,
    ranked_labels: np.ndarray,
    starts: np.ndarray,
    submodular_only: bool,
    table: np.ndarray,
    flags: np.ndarray,
    counts: np.ndarray,
    couplings: np.ndarray,
    endpoint_costs: np.ndarray,
) -> int:
    """Count each edge's couplings, store as many as fit in `couplings`, and write its `endpoint_costs`."""
    total = position = 0
    for edge_class in range(len(edges)):
        edge, first_coupling, max_cost = costs.edges[edges[edge_class]], total, 0.0
        rows, columns = np.int64(costs.nodes[edge.tail].count), np.int64(costs.nodes[edge.head].count)
        for i in range(rows):
            for j in range(columns):
                cost = get_pair_cost(
                    costs,
                    edges[edge_class],
                    ranked_labels[starts[edge.tail] + i],
                    ranked_labels[starts[edge.head] + j],
                )
                table[i * columns + j], max_cost = cost, max(max_cost, cost)
        if max_cost > FORBIDDEN_FRACTION * costs.penalty and min(rows, columns) > 1:
            _raise_forbidden_costs(table, rows, columns, costs.penalty, flags)
        floor = min(max_cost, costs.scale)
        for i in range(1, rows):
            for j in range(1, columns):
                index = i * columns + j
                t00, t01, t10, t11 = (
                    table[index - columns - 1],
                    table[index - columns],
                    table[index - 1],
                    table[index],
                )
                difference = (t00 - t01) + (t11 - t10)
                if abs(difference) > ROUNDING_TOLERANCE * (t00 + t01 + t10 + t11 + floor):
                    if difference > 0 and submodular_only:
                        return edges[edge_class]
                    if total < len(couplings):
                        couplings[total].row, couplings[total].column = i, j
                        couplings[total].difference = difference
                    total += 1
        counts[edge_class] = total - first_coupling
        for i in range(rows):
            endpoint_costs[position + i] = (table[i * columns] + table[i * columns + columns - 1]) / 2
        for j in range(columns):
            endpoint_costs[position + rows + j] = (table[j] + table[(rows - 1) * columns + j]) / 2
        position += int(rows + columns)
    return -1


@internal_function
def _raise_forbidden_costs(
    table: np.ndarray, rows: int, columns: int, penalty: float, is_forbidden: np.ndarray
) -> None:
    """Raise the forbidden entries of `table` so that it remains submodular if it is with +inf in them."""
    # Each step runs on the rows and then on the columns: (line count, line length, the two strides).
    views = ((rows, columns, columns, 1), (columns, rows, 1, columns))
    forbidden = FORBIDDEN_FRACTION * penalty
    for side in range(2):
        lines, length, line_stride, entry_stride = views[side]
        allowed_line = -1
        for i in range(lines - 1, -1, -1):
            is_forbidden[side * rows + i] = True
            for j in range(length):
                is_forbidden[side * rows + i] &= table[i * line_stride + j * entry_stride] > forbidden
            allowed_line = allowed_line if is_forbidden[side * rows + i] else i
        # An entirely forbidden line temporarily copies a neighbour. Its penalty is added at the end.
        for i in range(lines if allowed_line >= 0 else 0):
            allowed_line = allowed_line if is_forbidden[side * rows + i] else i
            for j in range(length):
                table[i * line_stride + j * entry_stride] = table[
                    allowed_line * line_stride + j * entry_stride
                ]
    for lines, length, line_stride, entry_stride in views:
        for i in range(lines - 2, -1, -1):
            last = length - 1
            while last > 0 and table[i * line_stride + last * entry_stride] > forbidden:
                last -= 1
            for j in range(last + 1, length):
                index = i * line_stride + j * entry_stride
                table[index] = max(
                    table[index],
                    table[index - entry_stride]
                    + table[index + line_stride]
                    - table[index + line_stride - entry_stride],
                )
    for i in range(rows):
        for j in range(columns):
            table[i * columns + j] += penalty * (is_forbidden[i] + is_forbidden[rows + j])
