"""Sequential tree-reweighted message passing (Kolmogorov, 2006) between evenly spaced knots.

Each node's knots start at its own anchor. A message that moves to another node's knots is lowered until it is
nowhere above the original, so the tables stay minorants of functions on the whole circle.

A table is `depth` vectors: lane k of vector j holds knot k * depth + j. The distance transform then runs along
all lanes at once.
"""

from typing import NamedTuple, Protocol

import numpy as np

from manifoldmrf._utils.compilation import FLOAT32_LANES as LANES
from manifoldmrf._utils.compilation import (
    broadcast_scalar,
    inline_function,
    load_vector,
    reduce_min,
    rotate_lanes,
    scalar_kernel,
    select_maximum,
    select_minimum,
    store_vector,
)


class Links(NamedTuple):
    """The edges from each node to later nodes, or to earlier ones: edges[starts[u] : starts[u + 1]]."""

    starts: np.ndarray
    edges: np.ndarray
    receivers: np.ndarray
    """By edge."""
    shifts: np.ndarray
    """By edge: the position of the receiver's knot 0 among the sender's knots, from 0 to the knot count."""


class Tables(NamedTuple):
    """The float32 tables of one block."""

    depth: int
    unary: np.ndarray
    corners: np.ndarray
    """By node, a convex kink that the unary table omits.

    The columns are the table positions of the knots on either side, its fractional position between them, and
    its slope change.
    """
    messages: np.ndarray
    """One table for each edge, on the knots of the end that last received it."""
    steps: np.ndarray
    """By edge: the maximum change of a message between adjacent knots."""
    belief: np.ndarray
    scratch: np.ndarray
    """Scratch space for one table, like `belief`."""


class Sweeper(Protocol):
    """Runs the passes over one block."""

    def run_pass(self, forward: bool, retained_shares: float, sent: np.ndarray | None = None) -> float:
        """One pass, as in `sweep_nodes`. Forward and backward passes must alternate."""

    def store_messages(self) -> None:
        """Bring the messages in the block's `Tables` up to date."""


class SequentialSweeper(NamedTuple):
    """A `Sweeper` that visits the nodes one by one, and updates `tables` in place."""

    tables: Tables
    forward: Links
    backward: Links

    def run_pass(self, forward: bool, retained_shares: float, sent: np.ndarray | None = None) -> float:
        incoming, outgoing = (self.backward, self.forward) if forward else (self.forward, self.backward)
        sent = self.tables.messages[:0] if sent is None else sent
        return sweep_nodes(self.tables, incoming, outgoing, forward, retained_shares, sent)

    def store_messages(self) -> None:
        pass


@scalar_kernel
def sweep_nodes(
    tables: Tables, incoming: Links, outgoing: Links, forward: bool, retained_shares: float, sent: np.ndarray
) -> float:
    """One pass over the nodes, each of which retains `retained_shares` shares of its belief.

    Unless `sent` is empty, it receives each message on its sender's knots. Returns TRW-S's bound on the tables,
    which only controls the iteration.
    """
    bound = 0.0
    depth, unary, corners, messages, steps, belief, scratch = tables
    size, count = depth * LANES, len(incoming.starts) - 1
    for index in range(count):
        node = index if forward else count - 1 - index
        first_in, stop_in = incoming.starts[node], incoming.starts[node + 1]
        first_out, stop_out = outgoing.starts[node], outgoing.starts[node + 1]
        shares = max(stop_in - first_in, stop_out - first_out, 1) + retained_shares
        share, lane_minima = np.float32(1 / shares), broadcast_scalar(np.float32(np.inf))
        for position in range(0, size, LANES):
            total = load_vector(unary, node * size + position)
            for entry in range(first_in, stop_in):
                total = total + load_vector(messages, incoming.edges[entry] * size + position)
            for entry in range(first_out, stop_out):
                total = total + load_vector(messages, outgoing.edges[entry] * size + position)
            store_vector(belief, position, broadcast_scalar(share) * total)
        if corners[node, 3] > 0:
            left, right, t = int(corners[node, 0]), int(corners[node, 1]), corners[node, 2]
            kink, difference = share * corners[node, 3], belief[right] - belief[left]
            belief[left] -= t * min(max((1 - t) * kink - difference, 0), kink)
            belief[right] -= (1 - t) * min(max(t * kink + difference, 0), kink)
        if shares > stop_out - first_out:
            for position in range(0, size, LANES):
                lane_minima = select_minimum(lane_minima, load_vector(belief, position))
            bound += (shares - (stop_out - first_out)) * reduce_min(lane_minima)
        for entry in range(first_out, stop_out):
            edge = outgoing.edges[entry]
            start, integer_shift = edge * size, int(outgoing.shifts[edge])
            bound += _update_message(belief, messages, start, size, steps[edge], scratch)
            if len(sent):
                for position in range(start, start + size, LANES):
                    store_vector(sent, position, load_vector(messages, position))
            if outgoing.shifts[edge] != integer_shift:
                _resample_minorant(messages, start, size, outgoing.shifts[edge] - integer_shift, scratch)
            if integer_shift:
                _rotate_message(messages, start, depth, integer_shift, scratch)
    return bound


@inline_function
def _update_message(
    belief: np.ndarray, messages: np.ndarray, start: int, size: int, step: np.float32, received: np.ndarray
) -> float:
    """Copy a message to `received`, and replace it by the distance transform of `belief - received`.

    Returns the transform's minimum, which is subtracted from it.
    """
    one, offset = broadcast_scalar(step), broadcast_scalar(np.float32(0))
    rising = falling = lane_minima = broadcast_scalar(np.float32(np.inf))
    for position in range(0, size, LANES):
        store_vector(received, position, load_vector(messages, start + position))
        value = load_vector(belief, position) - load_vector(received, position)
        store_vector(messages, start + position, value)
        rising, falling = select_minimum(rising, value) + one, select_minimum(falling, value + offset)
        lane_minima, offset = select_minimum(lane_minima, value), offset + one
    # Propagate to each lane from the half circle on either side.
    rising, falling = rotate_lanes(rising, -1), rotate_lanes(falling, 1) + one
    for lanes in (1, 2, 4):
        rising = select_minimum(rising, rotate_lanes(rising, -lanes) + offset)
        falling = select_minimum(falling, rotate_lanes(falling, lanes) + offset)
        offset = offset + offset
    for position in range(0, size, LANES):
        rising = select_minimum(rising, load_vector(messages, start + position))
        store_vector(messages, start + position, rising)
        rising = rising + one
    minimum = reduce_min(lane_minima)
    for position in range(size - LANES, -1, -LANES):
        falling = select_minimum(falling, load_vector(messages, start + position))
        store_vector(messages, start + position, falling - broadcast_scalar(minimum))
        falling = falling + one
    return minimum


@inline_function
def _resample_minorant(
    messages: np.ndarray, start: int, size: int, fraction: float, received: np.ndarray
) -> None:
    """Replace a message by a minorant on knots that are shifted by `fraction` of a cell.

    Each new cell contains one old knot. A convex kink there requires lowering the cell's ends. The end at which
    the edge's belief, `message + received`, is higher is lowered first, until the two are equal.
    """
    zero, t, s = (
        broadcast_scalar(np.float32(0)),
        broadcast_scalar(np.float32(fraction)),
        broadcast_scalar(np.float32(1 - fraction)),
    )
    last, value, other = size - LANES, load_vector(messages, start), load_vector(received, 0)
    rise = value - rotate_lanes(load_vector(messages, start + last), -1)
    other_rise = other - rotate_lanes(load_vector(received, last), -1)
    wrapped, first_left, before = rotate_lanes(value, 1), zero, zero
    for position in range(0, size, LANES):
        next_value = load_vector(messages, start + position + LANES) if position < last else wrapped
        next_other = (
            load_vector(received, position + LANES)
            if position < last
            else rotate_lanes(load_vector(received, 0), 1)
        )
        next_rise, next_other_rise = next_value - value, next_other - other
        kink = select_maximum(next_rise - rise, zero)
        difference = s * (rise + other_rise) + t * (next_rise + next_other_rise)
        off_left = s * select_minimum(select_maximum(t * kink - difference, zero), kink)
        off_right = t * select_minimum(select_maximum(s * kink + difference, zero), kink)
        if position:
            store_vector(
                messages,
                start + position - LANES,
                select_minimum(load_vector(messages, start + position - LANES), before - off_left),
            )
        else:
            first_left = off_left
        before = value + t * next_rise
        store_vector(messages, start + position, before - off_right)
        value, other, rise, other_rise = next_value, next_other, next_rise, next_other_rise
    store_vector(
        messages,
        start + last,
        select_minimum(load_vector(messages, start + last), before - rotate_lanes(first_left, 1)),
    )


@inline_function
def _rotate_message(messages: np.ndarray, start: int, depth: int, knots: int, scratch: np.ndarray) -> None:
    """Knot k of a message takes the value of knot k + `knots`."""
    size, lanes, vector = depth * LANES, knots // depth, knots % depth
    for position in range(0, size, LANES):
        store_vector(scratch, position, rotate_lanes(load_vector(messages, start + vector * LANES), lanes))
        lanes, vector = (lanes + 1, 0) if vector + 1 == depth else (lanes, vector + 1)
    for position in range(0, size, LANES):
        store_vector(messages, start + position, load_vector(scratch, position))
