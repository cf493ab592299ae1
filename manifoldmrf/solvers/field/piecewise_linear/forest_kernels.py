"""Dynamic programming over piecewise-linear functions of an angle, from the leaves to the roots and back."""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import internal_function, scalar_kernel
from manifoldmrf.certificates.field.piecewise_linear.kinks import (
    Potentials,
    append_kinks,
    evaluate_at_origin,
    merge_runs,
)
from manifoldmrf.manifolds.circle import TWO_PI
from manifoldmrf.models.graph import Incidence
from manifoldmrf.solvers.field.piecewise_linear.forest_unaries import Unaries, write_unary_kinks


class Forest(NamedTuple):
    """A rooted spanning forest."""

    incidence: Incidence
    order: np.ndarray
    """Parents before their children."""
    parent_entries: np.ndarray
    """By node: the entry of `incidence` for the edge to its parent, or -1."""
    frames: np.ndarray
    """By node: the origin of its angles, chosen so that no edge has an offset."""


def build_spanning_forest(incidence: Incidence, offsets: np.ndarray) -> Forest:
    """A breadth-first spanning forest."""
    count = len(incidence.starts) - 1
    forest = Forest(incidence, np.empty(count, np.int64), np.full(count, -2, np.int64), np.zeros(count))
    _search_breadth_first(forest, offsets)
    return forest


@scalar_kernel
def _search_breadth_first(forest: Forest, offsets: np.ndarray) -> None:
    incidence, order, parent_entries, frames = forest
    visited = size = 0
    for root in range(len(order)):
        if parent_entries[root] == -2:
            parent_entries[root], order[size] = -1, root
            size += 1
        while visited < size:
            node = order[visited]
            visited += 1
            for entry in range(incidence.starts[node], incidence.starts[node + 1]):
                other, slot = incidence.neighbours[entry], incidence.slots[entry]
                if parent_entries[other] == -2:
                    parent_entries[other], order[size] = incidence.starts[other], other
                    while incidence.slots[parent_entries[other]] != slot ^ 1:
                        parent_entries[other] += 1
                    frames[other] = (frames[node] + (1 - 2 * (slot & 1)) * offsets[slot >> 1]) % TWO_PI
                    size += 1


@scalar_kernel
def send_messages(
    forest: Forest,
    unaries: Unaries,
    messages: Potentials,
    angles: np.ndarray,
    remaining: int,
    used: int,
    workspace: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, int, int]:
    """Send the messages of `order[:remaining]` to their parents in reverse order, and set the roots' angles.

    Returns early if `messages` is full, if the scratch arrays `workspace` (2, K, 2) and `ends` (K,) are too short, or
    after a fixed amount of work.

    Returns:
        The number of remaining nodes, the number of knots in use, and the capacity that the next message may need.
    """
    incidence, work = forest.incidence, 0
    kinks, scratch = workspace[0], workspace[1]
    while remaining and work < 4_000_000:
        node = forest.order[remaining - 1]
        first, stop = incidence.starts[node], incidence.starts[node + 1]
        max_count = unaries.starts[node + 1] - unaries.starts[node] + 4 + stop - first
        for entry in range(first, stop):
            max_count += messages.counts[incidence.slots[entry] >> 1]
        # Each of the envelope's two passes at most doubles the knots.
        if used + 4 * max_count > len(messages.knots) or 4 * max_count > len(ends):
            return remaining, used, 4 * max_count
        ends[0], runs = write_unary_kinks(unaries, node, kinks), 1
        for entry in range(first, stop):
            if entry != forest.parent_entries[node]:
                ends[runs] = append_kinks(messages, incidence.slots[entry], 0.0, kinks, ends[runs - 1])
                runs += 1
        size = ends[runs - 1]
        if merge_runs(kinks, scratch, ends[:runs]):
            kinks, scratch = scratch, kinks
        pieces = _convert_to_pieces(kinks[:size], scratch)
        if forest.parent_entries[node] < 0:
            angles[node] = scratch[0, 0] if pieces else unaries.data[node]
        elif pieces:
            slot = incidence.slots[forest.parent_entries[node]]
            weight = messages.weights[slot >> 1]
            pieces = _limit_slope_and_mirror(
                kinks, _limit_slope_and_mirror(scratch, pieces, weight, kinks), weight, scratch
            )
            _store_message(scratch[:pieces], slot, used, messages)
            used += pieces
        remaining, work = remaining - 1, work + max_count
    return remaining, used, 0


@internal_function
def _convert_to_pieces(kinks: np.ndarray, pieces: np.ndarray) -> int:
    """Write the function as rows (start, slope) over one period from its minimum, and a last row for the end."""
    slope, count = evaluate_at_origin(kinks)[1], 0
    location = value = 0.0
    min_index, min_value = 0, math.inf
    for kink in range(len(kinks)):
        value += slope * (kinks[kink, 0] - location)
        slope += kinks[kink, 1]
        if count == 0 or kinks[kink, 0] > location:
            location = kinks[count, 0] = kinks[kink, 0]
            if value < min_value:
                min_index, min_value = count, value
            count += 1
        kinks[count - 1, 1] = slope
    for piece in range(count + (count > 0)):
        kink, shift = (
            (min_index + piece, 0.0) if min_index + piece < count else (min_index + piece - count, TWO_PI)
        )
        pieces[piece, 0], pieces[piece, 1] = kinks[kink, 0] + shift, kinks[kink, 1]
    return count


@internal_function
def _limit_slope_and_mirror(pieces: np.ndarray, count: int, weight: float, result: np.ndarray) -> int:
    """The largest minorant with slope at most `weight`, as a function of the negated angle."""
    excess, size, last = 0.0, 0, math.nan
    for piece in range(count):
        start, end, slope = pieces[piece, 0], pieces[piece + 1, 0], pieces[piece, 1]
        intersection = end if slope >= weight else min(start + excess / (weight - slope), end)
        excess = max(excess + (slope - weight) * (end - start), 0.0)
        if start < intersection and last != weight:
            result[size, 0], result[size, 1], last = start, weight, weight
            size += 1
        if intersection < end and last != slope:
            result[size, 0], result[size, 1], last = intersection, slope, slope
            size += 1
    result[size, 0] = pieces[count, 0]
    for row in range(size // 2 + 1):
        result[row, 0], result[size - row, 0] = -result[size - row, 0], -result[row, 0]
    for row in range((size + 1) // 2):
        result[row, 1], result[size - 1 - row, 1] = -result[size - 1 - row, 1], -result[row, 1]
    return size


@internal_function
def _store_message(pieces: np.ndarray, slot: int, start: int, messages: Potentials) -> None:
    """Store a message from the node at `slot`, as a potential that subtracts it from the sender's function."""
    edge, count = slot >> 1, len(pieces)
    messages.counts[edge], messages.first_knots[edge], messages.first_slopes[edge] = count, start, start
    wrapped = 0
    for piece in range(count):
        wrapped += pieces[piece, 0] >= TWO_PI
    for piece in range(count):
        target, shift = (
            (piece + wrapped, 0.0) if piece + wrapped < count else (piece + wrapped - count, TWO_PI)
        )
        messages.knots[start + target] = pieces[piece, 0] - shift
        messages.slopes[start + target] = (1 - 2 * (slot & 1)) * pieces[piece, 1] / messages.weights[edge]


@scalar_kernel
def backtrack_angles(forest: Forest, messages: Potentials, angles: np.ndarray) -> None:
    """Each child takes its parent's angle or, where its message has full slope, the lower end of that piece."""
    for node in forest.order:
        if forest.parent_entries[node] < 0:
            continue
        slot = forest.incidence.slots[forest.parent_entries[node]]
        angle = angles[forest.incidence.neighbours[forest.parent_entries[node]]]
        first, count = messages.first_knots[slot >> 1], messages.counts[slot >> 1]
        if count:
            low, high = 0, count
            while low < high:
                middle = (low + high) >> 1
                low, high = (low, middle) if angle < messages.knots[first + middle] else (middle + 1, high)
            piece = (low - 1) % count
            slope = (1 - 2 * (slot & 1)) * messages.slopes[first + piece]
            if abs(slope) == 1:
                angle = messages.knots[first + (piece + (slope < 0)) % count]
        angles[node] = angle
