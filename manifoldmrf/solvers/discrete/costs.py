"""The costs of a model in the memory layout of the kernels."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import FLOAT64_LANES, inline_function, scalar_kernel
from manifoldmrf._utils.ragged import concatenate_ranges
from manifoldmrf.models.discrete import validate_size

PADDING = 1e290
"""The unary cost of the labels that pad a node to a multiple of the SIMD width."""
FORBIDDEN_FRACTION = 0.75
"""A cost above this fraction of `Costs.penalty` represents +inf."""


def create_record_dtype(indices: str, numbers: str = "") -> np.dtype:
    """A record of uint32 `indices` and float64 `numbers`. Unsigned indices avoid numba's wraparound check."""
    fields = [(name, "f8") for name in numbers.split()] + [(name, "u4") for name in indices.split()]
    return np.dtype(fields, align=True)


# A node's edges are incident[first:last]. It is the head of those before `middle`, and the tail of the rest.
NODE = create_record_dtype("start count width first middle last")
# `message` is the offset of the edge's message, which is wide enough for either endpoint.
EDGE = create_record_dtype("tail head table message", "weight")
# `forward` has a row for each label of the tail, and `backward` is its transpose.
TABLE = create_record_dtype(
    "rows columns forward forward_stride backward backward_stride form radius", "max_cost"
)


class Costs(NamedTuple):
    """Padded costs, with every factor shifted to a minimum of 0 and clipped at `penalty`.

    Clipping only lowers costs, so a lower bound for these holds for the model. The minimizers are the same.
    """

    unary: np.ndarray
    nodes: np.ndarray
    edges: np.ndarray
    incident: np.ndarray
    tables: np.ndarray
    values: np.ndarray
    angles: np.ndarray
    offsets: np.ndarray
    constant: float
    """The sum of the shifts."""
    penalty: float
    """The substitute for +inf. It exceeds the cost of any optimum of finite energy."""
    scale: float
    """The mean range of an edge's finite costs: the unit of initial temperatures and step sizes."""
    width: int
    """The maximum padded label count of a node."""
    message_size: int
    variable_count: int
    """The nodes from this index on are auxiliary."""


def pad_to_lanes(counts: np.ndarray) -> np.ndarray:
    return (counts + FLOAT64_LANES - 1) // FLOAT64_LANES * FLOAT64_LANES


def create_aligned_zeros(size: int) -> np.ndarray:
    """Zeros aligned to 64 bytes, so that no SIMD vector spans two cache lines."""
    block = np.zeros(size + 8)
    return block[-block.ctypes.data % 64 // 8 :][:size]


def remove_padding(costs: Costs, values: np.ndarray) -> np.ndarray:
    """Convert `values` from the layout of `costs.unary` to that of `model.unary`."""
    return values[concatenate_ranges(costs.nodes["start"], costs.nodes["count"].astype(np.int64))]


def allocate_messages(costs: Costs) -> np.ndarray:
    validate_size("numbers for the messages", costs.message_size)
    return create_aligned_zeros(costs.message_size)


def pack_tail_messages(costs: Costs, messages: np.ndarray) -> np.ndarray:
    """The messages into the edges' tails, without padding, as a certificate stores them."""
    packed = np.empty(costs.nodes["count"][costs.edges["tail"]].sum(dtype=np.int64))
    _pack_messages(costs, messages, packed)
    return packed


@inline_function
def get_pair_cost(costs: Costs, index: int, tail_label: int, head_label: int) -> float:
    edge = costs.edges[index]
    if len(costs.offsets):
        step = abs(costs.angles[head_label] - costs.angles[tail_label] - costs.offsets[index])
        return edge.weight * min(step, abs(2 * np.pi - step))
    table = costs.tables[edge.table]
    return (
        edge.weight * costs.values[np.uint64(table.forward + tail_label * table.forward_stride + head_label)]
    )


@scalar_kernel
def _pack_messages(costs: Costs, messages: np.ndarray, packed: np.ndarray) -> None:
    position = 0
    for edge in costs.edges:
        for label in range(costs.nodes[edge.tail].count):
            packed[position] = messages[edge.message + label]
            position += 1


@scalar_kernel
def compute_shifted_energy(costs: Costs, labels: np.ndarray) -> float:
    """The energy of `labels` under `costs`. It is finite, so it also ranks infeasible labellings."""
    total = 0.0
    for index in range(len(labels)):
        total += costs.unary[costs.nodes[index].start + labels[index]]
    for index in range(len(costs.edges)):
        total += get_pair_cost(costs, index, labels[costs.edges[index].tail], labels[costs.edges[index].head])
    return total
