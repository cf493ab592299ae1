"""Conversion between functions on the circle and the tables of message passing."""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import FLOAT32_LANES as LANES
from manifoldmrf._utils.compilation import (
    broadcast_scalar,
    compact_kernel,
    internal_function,
    load_vector,
    scalar_kernel,
    select_maximum,
    select_minimum,
    store_vector,
)
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials, append_kinks
from manifoldmrf.manifolds.circle import TWO_PI
from manifoldmrf.models.graph import Incidence
from manifoldmrf.solvers.field.piecewise_linear.messages import Links, Tables
from manifoldmrf.terms.data_loss import LossCoefficients
from manifoldmrf.terms.kernels import evaluate_piecewise, get_piecewise_curvature

_KINK_RATIO = 100
"""A smooth data term acts like l1 if, one cell from the datum, it is this many times steeper than its node's
edges.
"""


class Grid(NamedTuple):
    """Evenly spaced knots, with scratch space."""

    position: np.ndarray
    """Each knot's index in a table."""
    knot_at: np.ndarray
    cosines: np.ndarray
    sines: np.ndarray
    values: np.ndarray
    second_differences: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    kinks: np.ndarray

    @classmethod
    def create(cls, size: int, max_kinks: int) -> "Grid":
        lane, vector = np.divmod(np.arange(size), size // LANES)
        position, angles = vector * LANES + lane, np.arange(size + 1) * TWO_PI / size
        values, second_differences, starts, ends = np.empty((4, size + 1))
        knot_at, kinks = np.argsort(position).astype(np.float32), np.empty((max_kinks + 1, 2))
        return cls(
            position, knot_at, np.cos(angles), np.sin(angles), values, second_differences, starts, ends, kinks
        )


@compact_kernel
def fill_unary(
    tables: Tables,
    grid: Grid,
    potentials: Potentials,
    incidence: Incidence,
    parts: np.ndarray,
    nodes: np.ndarray,
    loss: LossCoefficients,
    terms: np.ndarray,
    scale: float,
) -> None:
    """Write a minorant of each node's fixed terms: its loss, ball vectors and potentials to other parts.

    A row of `terms` is (datum, confidence, along, across, anchor, tangent_offset). The minorant touches at
    `tangent_offset` cells on either side of the anchor.
    """
    position, _, cosines, sines, values, second_differences, starts, ends, kinks = grid
    size = len(position)
    step = TWO_PI / size
    for row in range(len(nodes)):
        node, confidence, anchor, tangent_offset = nodes[row], terms[row, 1], terms[row, 4], terms[row, 5]
        anchor_offset, weight_sum = (anchor - terms[row, 0] + np.pi) % TWO_PI - np.pi, 0.0
        for knot in range(size + 1):
            starts[knot] = ends[knot] = second_differences[knot] = 0.0
        for entry in range(incidence.starts[node], incidence.starts[node + 1]):
            weight_sum += potentials.weights[incidence.slots[entry] >> 1]
            if parts[incidence.neighbours[entry]] != parts[node]:
                count = append_kinks(potentials, incidence.slots[entry], anchor, kinks, 0)
                _accumulate_kinks(kinks[:count], second_differences, starts, ends)
        _integrate_twice(second_differences, values)
        # A quadratic piece that is narrower than a cell acts like a kink too.
        is_narrow = loss.slope > 0 and loss.threshold < step / 2
        has_kink = is_narrow or confidence * (loss.chordal + loss.curvature) * step > _KINK_RATIO * weight_sum
        shape = LossCoefficients(0.0, 0.0, 0.0, 1.0) if has_kink else loss
        if has_kink:
            confidence, location = min(confidence, 2 * weight_sum), -anchor_offset % TWO_PI / step
            cell = min(int(location), size - 1)
            tables.corners[row, 0], tables.corners[row, 1] = position[cell], position[(cell + 1) % size]
            tables.corners[row, 2], tables.corners[row, 3] = location - cell, 2 * confidence * step * scale

        along, across = terms[row, 2] - confidence * shape.chordal, terms[row, 3]
        even = along * math.cos(anchor_offset) + across * math.sin(anchor_offset)
        odd = across * math.cos(anchor_offset) - along * math.sin(anchor_offset)
        constant, curvature = math.hypot(along, across) * step * step / 8, second_differences
        for knot in range(size + 1):
            t = anchor_offset + knot * step
            t = t - TWO_PI if t > np.pi else t
            sinusoid = even * cosines[knot] + odd * sines[knot]
            values[knot] += confidence * evaluate_piecewise(shape, abs(t)) + sinusoid
            curvature[knot] = max(
                confidence * get_piecewise_curvature(shape, abs(t)) + constant - sinusoid, 0.0
            )
        for cell in range(size):
            interpolation_error = max(curvature[cell], curvature[cell + 1]) * step * step / 2
            # Lowering the ends by a^2 and b^2 times the interpolation error suffices if a + b = 1.
            share = tangent_offset if cell == 0 else 1 - tangent_offset if cell == size - 1 else 0.5
            starts[cell] += interpolation_error * share * share
            ends[cell] += interpolation_error * (1 - share) * (1 - share)
        minimum = np.inf
        for knot in range(size):
            values[knot] -= max(starts[knot], ends[knot - 1 if knot else size - 1])
            minimum = min(minimum, values[knot])
        for knot in range(size):
            # The edges cannot compensate for more than this, and larger entries would lose float32 precision.
            tables.unary[row * size + position[knot]] = (
                min(values[knot] - minimum, TWO_PI * weight_sum) * scale
            )


@internal_function
def _accumulate_kinks(
    kinks: np.ndarray, second_differences: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> None:
    """Add `kinks` to `second_differences`, and the corrections for convex ones to `starts` and `ends`."""
    size = len(second_differences) - 1
    for kink in range(len(kinks)):
        location, slope_change = kinks[kink, 0] * (size / TWO_PI), kinks[kink, 1] * (TWO_PI / size)
        cell = min(int(location + 1e-6), size - 1)
        t = location - cell
        second_differences[cell] += slope_change * (1 - t)
        second_differences[cell + 1] += slope_change * t
        if slope_change > 0 and 1e-6 < t < 1 - 1e-6:
            if cell == 0:
                ends[cell] += slope_change * (1 - t)
            elif cell == size - 1:
                starts[cell] += slope_change * t
            else:
                starts[cell] += slope_change * t * (1 - t)
                ends[cell] += slope_change * t * (1 - t)


@internal_function
def _integrate_twice(second_differences: np.ndarray, values: np.ndarray) -> None:
    """The periodic function with these second differences that is 0 at the first knot."""
    size = len(second_differences) - 1
    rise = value = 0.0
    for knot in range(size):
        rise -= second_differences[knot] * (size - knot) / size
    for knot in range(size):
        values[knot] = value
        rise += second_differences[knot]
        value += rise
    values[size] = 0.0


@compact_kernel
def fill_messages(
    tables: Tables,
    grid: Grid,
    potentials: Potentials,
    vectors: np.ndarray,
    slots: np.ndarray,
    anchors: np.ndarray,
    scale: float,
) -> None:
    """Set the messages to the current potentials at the edge ends `slots`, on knots that start at `anchors`."""
    position, _, cosines, sines, values, second_differences, unused, _, kinks = grid
    size = len(position)
    for row in range(len(slots)):
        edge, sign = slots[row] >> 1, 2 * (slots[row] & 1) - 1
        if potentials.counts[edge]:
            for knot in range(size + 1):
                second_differences[knot] = unused[knot] = 0.0
            count = append_kinks(potentials, slots[row], anchors[row], kinks, 0)
            _accumulate_kinks(kinks[:count], second_differences, unused, unused)
            _integrate_twice(second_differences, values)
        else:
            angle = anchors[row] + (potentials.offsets[edge] if sign < 0 else 0.0)
            even = sign * (vectors[row, 0] * math.cos(angle) + vectors[row, 1] * math.sin(angle))
            odd = sign * (vectors[row, 1] * math.cos(angle) - vectors[row, 0] * math.sin(angle))
            for knot in range(size):
                values[knot] = even * cosines[knot] + odd * sines[knot]
        for knot in range(size):
            tables.messages[row * size + position[knot]] = values[knot] * scale


@compact_kernel
def to_slopes(sent: np.ndarray, steps: np.ndarray, grid: Grid) -> None:
    """Overwrite the messages `sent` with their slopes in units of `steps`, whose signs give the orientations."""
    size, values = len(grid.position), grid.values
    # Rounding must not leave small kinks along the pieces of full slope.
    full = 1 - 2e-7 * size
    for edge in range(len(steps)):
        row, inverse = sent[edge * size :], 1 / steps[edge]
        for knot in range(size):
            values[knot] = row[grid.position[knot]]
        values[size] = values[0]
        for knot in range(size):
            slope = (values[knot + 1] - values[knot]) * inverse
            row[knot] = 1 if slope > full else -1 if slope < -full else slope if slope == slope else 0


@scalar_kernel
def round_to_knots(
    tables: Tables, grid: Grid, incoming: Links, outgoing: Links, forward: bool, knot_indices: np.ndarray
) -> None:
    """Round in order: each node minimizes the costs to earlier nodes' knots plus later nodes' messages."""
    size, cost = len(grid.position), tables.belief
    zero, period = broadcast_scalar(np.float32(0)), broadcast_scalar(np.float32(size))
    for index in range(len(knot_indices)):
        node = index if forward else len(knot_indices) - 1 - index
        for entry_offset in range(0, size, LANES):
            total = load_vector(tables.unary, node * size + entry_offset)
            for entry in range(outgoing.starts[node], outgoing.starts[node + 1]):
                total = total + load_vector(tables.messages, outgoing.edges[entry] * size + entry_offset)
            for entry in range(incoming.starts[node], incoming.starts[node + 1]):
                edge = incoming.edges[entry]
                location = knot_indices[incoming.receivers[edge]] + incoming.shifts[edge]
                distance = load_vector(grid.knot_at, entry_offset) - broadcast_scalar(
                    np.float32(location - size * (location >= size))
                )
                distance = select_maximum(distance, zero - distance)
                total = total + broadcast_scalar(tables.steps[edge]) * select_minimum(
                    distance, period - distance
                )
            store_vector(cost, entry_offset, total)
        best = 0
        for entry_offset in range(size):
            best = entry_offset if cost[entry_offset] < cost[best] else best
        knot_indices[node] = grid.knot_at[best]
