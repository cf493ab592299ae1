"""Sequential message passing, which TRW-S and loopy belief propagation share."""

import numpy as np

from manifoldmrf._utils.compilation import (
    FLOAT64_LANES,
    broadcast_scalar,
    kernel,
    load_vector,
    reduce_min,
    scalar_kernel,
    select_minimum,
    store_vector,
)
from manifoldmrf.solvers.discrete.costs import PADDING, Costs, allocate_messages, create_aligned_zeros
from manifoldmrf.solvers.discrete.message_passing.factor_rounding import decode_with_factors
from manifoldmrf.solvers.discrete.messages import (
    INPUT_START,
    add_block,
    add_edge_costs,
    allocate_scratch,
    copy_block,
    find_best_label,
    find_minimum,
    send_message,
)


class MessagePasser:
    """Sequential passes with one message per edge, which is directed to the edge's tail between iterations."""

    def __init__(self, costs: Costs, reweighted: bool) -> None:
        self.costs, self.messages = costs, allocate_messages(costs)
        self._shares = 1 / count_chains_per_node(costs) if reweighted else np.ones(len(costs.nodes))
        self._belief, self._scratch = create_aligned_zeros(costs.width), allocate_scratch(costs)

    def run_iteration(self) -> float:
        """Run a forward and a backward pass. If `reweighted`, the result is the dual value of the messages."""
        _run_pass(self.costs, self._shares, True, self.messages, self._belief, self._scratch)
        return _run_pass(self.costs, self._shares, False, self.messages, self._belief, self._scratch)

    def round_labels(self) -> np.ndarray:
        return decode_labels(self.costs, self.messages)


def count_chains_per_node(costs: Costs) -> np.ndarray:
    """The number of monotonic chains through each node in a cover of the graph's edges."""
    in_degrees, out_degrees = (
        costs.nodes["middle"] - costs.nodes["first"],
        costs.nodes["last"] - costs.nodes["middle"],
    )
    return np.maximum(np.maximum(in_degrees, out_degrees), 1).astype(np.int64)


def decode_labels(costs: Costs, messages: np.ndarray) -> np.ndarray:
    """Label the nodes in order, each conditioned on the earlier labels and the messages from later nodes."""
    if costs.variable_count < len(costs.nodes):
        return decode_with_factors(costs, messages)
    labels = np.empty(len(costs.nodes), np.int64)
    _assign_labels(costs, messages, labels, create_aligned_zeros(costs.width))
    return labels


@kernel
def _run_pass(
    costs: Costs,
    shares: np.ndarray,
    forward: bool,
    messages: np.ndarray,
    belief: np.ndarray,
    scratch: np.ndarray,
) -> float:
    count, dual = len(costs.nodes), 0.0
    for position in range(count):
        index = np.uint64(position if forward else count - 1 - position)
        node, share = costs.nodes[index], broadcast_scalar(shares[index])
        copy_block(costs.unary, node.start, belief, 0, node.width)
        for slot in range(node.first, node.last):
            add_block(messages, costs.edges[costs.incident[slot]].message, belief, 0, node.width)
        first, last = (node.middle, node.last) if forward else (node.first, node.middle)
        node_share = 1 - (last - first) * shares[index]
        if node_share > 1e-12:
            dual += node_share * find_minimum(belief, 0, node.width)
        for slot in range(first, last):
            offset, lows = costs.edges[costs.incident[slot]].message, broadcast_scalar(PADDING)
            for i in range(0, node.width, FLOAT64_LANES):
                inputs = share * load_vector(belief, i) - load_vector(messages, offset + i)
                store_vector(scratch, INPUT_START + i, inputs)
                lows = select_minimum(lows, inputs)
            low = reduce_min(lows)
            send_message(costs, costs.incident[slot], forward, scratch, low, messages, offset)
            dual += low
    return dual + costs.constant


@scalar_kernel
def _assign_labels(costs: Costs, messages: np.ndarray, labels: np.ndarray, belief: np.ndarray) -> None:
    for index in range(len(costs.nodes)):
        node = costs.nodes[index]
        copy_block(costs.unary, node.start, belief, 0, node.width)
        for slot in range(node.first, node.middle):
            add_edge_costs(
                costs, costs.incident[slot], True, labels[costs.edges[costs.incident[slot]].tail], 1.0, belief
            )
        for slot in range(node.middle, node.last):
            add_block(messages, costs.edges[costs.incident[slot]].message, belief, 0, node.width)
        labels[index] = find_best_label(belief, 0, node.width)
