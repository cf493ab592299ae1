"""Compiled loops for a fixed choice of branches. Vectors are flat arrays whose rows are padded to whole SIMD vectors.

The data terms are chordal here: node u minimizes -<a_u, x>, where its sum a_u is its pull plus its edges' dual
vectors. The tail adds p, and the head subtracts p under the inverse of the branch's transform.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from manifoldmrf._utils.compilation import (
    FLOAT64_LANES,
    Decorator,
    broadcast_scalar,
    create_decorators,
    load_vector,
    store_vector,
)

kernel, _, internal_function, inline_function = create_decorators("contract", "nnan", "nsz")
_intrinsic: Decorator = intrinsic
LANES = FLOAT64_LANES
_SWEEPS_PER_NORM = 3


class BranchGraph(NamedTuple):
    """E edges with B linear branches each. The linear branch b of edge e has the index e B + b."""

    lanes: tuple[int, ...]
    """The start of each SIMD vector in a row. Its length is part of the type, so loops over it are unrolled."""
    branch_count: int
    ends: np.ndarray
    """(2 E,) the node at each slot: the tail, then the head."""
    starts: np.ndarray
    slots: np.ndarray
    """As in `Incidence`."""
    transforms: np.ndarray
    """(E B,) the matrix that maps the head to the tail's frame. 0 is the identity; adding 1 gives the inverse."""
    matrices: np.ndarray
    """Flat 4 x 4 matrices, column by column. Each acts on every SIMD vector of a row."""


class Duals(NamedTuple):
    """The dual vectors, and each linear branch's cost as a Huber function of its chord."""

    chosen: np.ndarray
    """(E,) the current branch; B for the constant one."""
    vectors: np.ndarray
    limits: np.ndarray
    """(E B,) the cost's largest slope."""
    compliances: np.ndarray
    """(E B,) the inverse of its curvature at 0."""


@inline_function
def get_width(graph: BranchGraph) -> int:
    """The padded length of a row."""
    return len(graph.lanes) * LANES


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, c, d = (builder.extract_element(values[0], ir.IntType(32)(lane)) for lane in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return vector.element(vector), emit


@inline_function
def load_transformed(matrices: np.ndarray, transform: int, array: np.ndarray, index: int) -> Any:
    """The SIMD vector at array[index], times a matrix. The indices 0 and 1 are the identity."""
    if transform < 2:
        return load_vector(array, index)
    total = broadcast_scalar(0.0)
    for column in range(LANES):
        entries = load_vector(matrices, (transform * LANES + column) * LANES)
        total = total + broadcast_scalar(array[np.uint64(index + column)]) * entries
    return total


@internal_function
def add_transformed(
    graph: BranchGraph,
    transform: int,
    factor: float,
    source: np.ndarray,
    row: int,
    target: np.ndarray,
    to: int,
) -> None:
    """target[to] += factor * matrix * source[row], for rows."""
    for lane in range(0, get_width(graph), LANES):
        term = load_transformed(graph.matrices, transform, source, row * get_width(graph) + lane)
        index = to * get_width(graph) + lane
        store_vector(target, index, load_vector(target, index) + broadcast_scalar(factor) * term)


@inline_function
def dot_rows(width: int, first: np.ndarray, first_row: int, second: np.ndarray, second_row: int) -> float:
    total = broadcast_scalar(0.0)
    for lane in range(0, width, LANES):
        left = load_vector(first, first_row * width + lane)
        total = total + left * load_vector(second, second_row * width + lane)
    return sum_lanes(total)


@kernel
def run_sweeps(
    graph: BranchGraph,
    duals: Duals,
    order: np.ndarray,
    relaxations: np.ndarray,
    sums: np.ndarray,
    min_norms: np.ndarray,
    inverse_norms: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Over-relaxed coordinate ascent on the edges in `order`. `sums` holds the pulls at the start."""
    width, count, matrices, vectors = get_width(graph), graph.branch_count, graph.matrices, duals.vectors
    for edge in range(len(duals.chosen)):
        if duals.chosen[edge] < count:
            branch = edge * count + duals.chosen[edge]
            add_transformed(graph, np.int64(0), 1.0, vectors, branch, sums, graph.ends[2 * edge])
            add_transformed(
                graph, graph.transforms[branch] + 1, -1.0, vectors, branch, sums, graph.ends[2 * edge + 1]
            )
    for sweep in range(len(relaxations)):
        if sweep % _SWEEPS_PER_NORM == 0:
            for node in range(len(inverse_norms)):
                norm = math.sqrt(dot_rows(width, sums, node, sums, node))
                inverse_norms[node] = 1 / max(norm, min_norms[node])
        for position in range(len(order)):
            edge = order[position]
            choice = duals.chosen[np.uint64(edge)]
            if choice == count:
                continue
            branch, tail, head = (
                edge * count + choice,
                graph.ends[np.uint64(2 * edge)],
                graph.ends[np.uint64(2 * edge + 1)],
            )
            transform, compliance = graph.transforms[np.uint64(branch)], duals.compliances[np.uint64(branch)]
            tail_scale, head_scale = inverse_norms[np.uint64(tail)], inverse_norms[np.uint64(head)]
            step = relaxations[sweep] / (tail_scale + head_scale + compliance)
            squares = broadcast_scalar(0.0)
            for lane in range(0, width, LANES):
                proposal = (
                    broadcast_scalar(1 - step * compliance) * load_vector(vectors, branch * width + lane)
                    + broadcast_scalar(step * head_scale)
                    * load_transformed(matrices, transform, sums, head * width + lane)
                    - broadcast_scalar(step * tail_scale) * load_vector(sums, tail * width + lane)
                )
                store_vector(scratch, lane, proposal)
                squares = squares + proposal * proposal
            shrink = min(duals.limits[np.uint64(branch)] / math.sqrt(sum_lanes(squares) + 1e-300), 1.0)
            for lane in range(0, width, LANES):
                vector = broadcast_scalar(shrink) * load_vector(scratch, lane)
                change = vector - load_vector(vectors, branch * width + lane)
                store_vector(vectors, branch * width + lane, vector)
                store_vector(sums, tail * width + lane, load_vector(sums, tail * width + lane) + change)
                store_vector(scratch, lane, change)
                change = load_transformed(matrices, transform + 1, scratch, lane)
                store_vector(sums, head * width + lane, load_vector(sums, head * width + lane) - change)


@kernel
def merge_flat_regions(
    graph: BranchGraph, duals: Duals, sums: np.ndarray, queue: np.ndarray, entry_slots: np.ndarray
) -> None:
    """Give all nodes of a flat region the sum of their `sums`. `entry_slots` is -2 at the start, or -1 to skip a node.

    An edge is flat if its dual vector is below its limit. The regions are searched breadth first.
    """
    width, count, length = get_width(graph), graph.branch_count, 0
    for root in range(len(queue)):
        if entry_slots[root] != -2:
            continue
        queue[length], entry_slots[root], position = root, -1, length
        length += 1
        while position < length:
            node = queue[position]
            position += 1
            for index in range(graph.starts[node], graph.starts[node + 1]):
                slot = graph.slots[index]
                neighbour, choice = graph.ends[slot ^ 1], duals.chosen[slot >> 1]
                if choice < count and entry_slots[neighbour] == -2:
                    branch = (slot >> 1) * count + choice
                    squared_length = dot_rows(width, duals.vectors, branch, duals.vectors, branch)
                    if squared_length < (1 - 1e-9) * duals.limits[branch] ** 2:
                        queue[length], entry_slots[neighbour] = neighbour, slot
                        length += 1
    # The first half of the steps adds each node to its parent, and the second copies each parent back.
    for step in range(2 * length):
        is_copying = step >= length
        node = queue[step - length if is_copying else length - 1 - step]
        slot = entry_slots[node]
        if slot >= 0:
            transform = graph.transforms[(slot >> 1) * count + duals.chosen[slot >> 1]]
            source, target = node, graph.ends[slot]
            if is_copying:
                source, target = target, source
                for lane in range(0, width, LANES):
                    store_vector(sums, target * width + lane, broadcast_scalar(0.0))
            add_transformed(graph, transform + ((slot & 1) ^ is_copying), 1.0, sums, source, sums, target)


@kernel
def measure_branches(
    graph: BranchGraph,
    duals: Duals,
    point: np.ndarray,
    is_reset: np.ndarray,
    chords: np.ndarray,
    products: np.ndarray,
) -> None:
    """Write each linear branch's squared chord at `point`, and the product of its dual vector with the difference.

    On the edges in the mask `is_reset`, the branches that are not chosen get the gradient of their cost.
    """
    width, count = get_width(graph), graph.branch_count
    for edge in range(len(duals.chosen)):
        tail, head = graph.ends[2 * edge] * width, graph.ends[2 * edge + 1] * width
        for branch in range(edge * count, (edge + 1) * count):
            resets = is_reset[edge] and branch != edge * count + duals.chosen[edge]
            squares = product = broadcast_scalar(0.0)
            for lane in range(0, width, LANES):
                difference = load_transformed(graph.matrices, graph.transforms[branch], point, head + lane)
                difference = difference - load_vector(point, tail + lane)
                squares = squares + difference * difference
                product = product + difference * load_vector(duals.vectors, branch * width + lane)
                if resets:
                    store_vector(duals.vectors, branch * width + lane, difference)
            chords[branch], products[branch] = sum_lanes(squares), sum_lanes(product)
            if resets:
                factor = 1 / max(
                    math.sqrt(chords[branch]) / duals.limits[branch], duals.compliances[branch], 1e-300
                )
                products[branch] = factor * chords[branch]
                for index in range(branch * width, (branch + 1) * width, LANES):
                    store_vector(
                        duals.vectors, index, broadcast_scalar(factor) * load_vector(duals.vectors, index)
                    )
