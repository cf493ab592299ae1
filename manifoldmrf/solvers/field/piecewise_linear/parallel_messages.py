"""The message passing of `messages.py` in JAX, for accelerators: all the nodes of one colour send at once.

Nodes of one colour share no edge, so a pass equals the sequential one on nodes that are sorted by colour. On a grid
these are red-black sweeps, in which each node sends a quarter of its belief along each edge.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from manifoldmrf._utils.compilation import FLOAT32_LANES as LANES
from manifoldmrf.solvers.field.piecewise_linear.messages import Links, Tables

_PARTIAL_SUMS = 256
"""The bound is returned in this many float32 parts, and summed in float64. It divides the padded sizes."""


class Shape(NamedTuple):
    """The static arguments of a pass. Each value is compiled once."""

    node_count: int
    edge_count: int
    knot_count: int
    has_offsets: bool

    @classmethod
    def create(cls, node_count: int, edge_count: int, knot_count: int, has_offsets: bool) -> "Shape":
        """The shape whose counts of nodes and edges are the next powers of two."""
        nodes, edges = (
            max(1 << (count - 1).bit_length(), _PARTIAL_SUMS) for count in (node_count, edge_count)
        )
        return cls(nodes, edges, knot_count, has_offsets)


class _Nodes(NamedTuple):
    unary: Any
    corners: Any
    """As in `Tables`, with knot indices in place of table positions."""
    shares: Any


class _Direction(NamedTuple):
    """The edges of a forward or a backward pass. Padding has the rank -1, and node indices out of range."""

    ranks: Any
    """By node: the step of the pass in which it sends."""
    out_degrees: Any
    senders: Any
    receivers: Any
    shifts: Any
    steps: Any


class ParallelSweeper:
    """A `Sweeper` that keeps the messages on JAX's default device. The nodes must be sorted by `colours`."""

    def __init__(
        self, tables: Tables, forward: Links, backward: Links, colours: np.ndarray, shape: Shape
    ) -> None:
        self._tables, self._run_pass = tables, get_compilation_job(shape)()
        node_count, edge_count, size, _ = shape
        lanes, vectors = tables.corners[:, :2] % LANES, tables.corners[:, :2] // LANES
        corners = np.column_stack([lanes * tables.depth + vectors, tables.corners[:, 2:]])
        shares = np.maximum(np.diff(forward.starts), np.diff(backward.starts))

        def upload_tables(values: np.ndarray, count: int) -> jax.Array:
            return _upload(values.reshape(-1, tables.depth, LANES).swapaxes(1, 2).reshape(-1, size), count)

        self._messages = upload_tables(tables.messages, edge_count)
        self._nodes = _Nodes(
            upload_tables(tables.unary, node_count), _upload(corners, node_count), _upload(shares, node_count)
        )
        self._directions = [
            _Direction(
                _upload(ranks, node_count, -1),
                _upload(np.diff(outgoing.starts), node_count),
                _upload(incoming.receivers, edge_count, node_count),
                _upload(outgoing.receivers, edge_count, node_count),
                _upload(outgoing.shifts, edge_count),
                _upload(tables.steps, edge_count),
            )
            for ranks, incoming, outgoing in (
                (colours.max() - colours, forward, backward),
                (colours, backward, forward),
            )
        ]

    def run_pass(self, forward: bool, retained_shares: float, sent: np.ndarray | None = None) -> float:
        self._messages, outgoing, bounds = self._run_pass(
            self._nodes,
            self._directions[forward],
            self._messages,
            jax.device_put(np.float32(retained_shares)),
        )
        if sent is not None:
            self._download_tables(outgoing, sent)
        return float(jax.device_get(bounds).sum(dtype=np.float64))

    def store_messages(self) -> None:
        self._download_tables(self._messages, self._tables.messages)

    def _download_tables(self, values: jax.Array, target: np.ndarray) -> None:
        by_lane = target.reshape(-1, self._tables.depth, LANES).swapaxes(1, 2)
        by_lane[...] = jax.device_get(values)[: len(by_lane)].reshape(by_lane.shape)


def _upload(values: np.ndarray, count: int, padding: int = 0) -> jax.Array:
    padded = np.full(
        (count, *values.shape[1:]), padding, np.float32 if values.dtype.kind == "f" else np.int32
    )
    padded[: len(values)] = values
    return jax.device_put(padded)


@functools.cache
def get_compilation_job(shape: Shape) -> Callable[[], Any]:
    """A function that returns the compiled pass, and compiles it on its first call."""
    nodes, edges, size, has_offsets = shape

    def describe_floats(*lengths: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(lengths, np.float32)

    by_node, by_edge = (jax.ShapeDtypeStruct((count,), np.int32) for count in (nodes, edges))
    arguments = (
        _Nodes(describe_floats(nodes, size), describe_floats(nodes, 4), by_node),
        _Direction(by_node, by_node, by_edge, by_edge, describe_floats(edges), describe_floats(edges)),
        describe_floats(edges, size),
        describe_floats(),
    )
    run_pass = jax.jit(functools.partial(_run_pass, has_offsets), donate_argnums=2)
    return functools.cache(lambda: run_pass.lower(*arguments).compile())


def _run_pass(
    has_offsets: bool, nodes: _Nodes, direction: _Direction, messages: jax.Array, retained_shares: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`messages.sweep_nodes`. Returns the messages on their receivers' and senders' knots, and the bound's parts."""
    knots, last_rank = jnp.arange(messages.shape[1], dtype=np.int32), direction.ranks.max()
    shares = jnp.maximum(nodes.shares, 1) + retained_shares
    edge_ranks = direction.ranks.at[direction.senders].get(mode="fill", fill_value=-1)
    integer_shifts = direction.shifts.astype(np.int32)[:, None]
    fractions = direction.shifts[:, None] - integer_shifts

    def compute_beliefs(rank: jax.Array, messages: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One share of each node's belief, which is valid at `rank`, and the bound on the shares retained there."""
        holders = jnp.where(edge_ranks < rank, direction.receivers, direction.senders)
        beliefs = nodes.unary.at[holders].add(messages, mode="drop") / shares[:, None]
        beliefs = _lower_corners(beliefs, nodes.corners, shares)
        return beliefs, _sum_in_parts(
            (shares - direction.out_degrees) * beliefs.min(axis=1), direction.ranks == rank
        )

    def send_messages(rank: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        received, sent, bounds = state
        beliefs, node_bounds = compute_beliefs(rank, received)
        outgoing = _transform_distances(
            beliefs.at[direction.senders].get(mode="clip") - received, direction.steps
        )
        minima, is_sent = outgoing.min(axis=1), edge_ranks == rank
        outgoing -= minima[:, None]
        resampled = _resample_minorant(outgoing, received, fractions) if has_offsets else outgoing
        rotated = jnp.take_along_axis(resampled, (knots + integer_shifts) % len(knots), axis=1, mode="clip")
        return (
            jnp.where(is_sent[:, None], rotated, received),
            jnp.where(is_sent[:, None], outgoing, sent),
            bounds + node_bounds + _sum_in_parts(minima, is_sent),
        )

    state = (messages, jnp.zeros_like(messages), jnp.zeros(_PARTIAL_SUMS, np.float32))
    messages, sent, bounds = jax.lax.fori_loop(np.int32(0), last_rank, send_messages, state)
    return messages, sent, bounds + compute_beliefs(last_rank, messages)[1]


def _sum_in_parts(values: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask, values, 0).reshape(_PARTIAL_SUMS, -1).sum(axis=1)


def _transform_distances(values: jax.Array, steps: jax.Array) -> jax.Array:
    """The distance transform of each row around the circle. Every distance is a sum of distinct powers of two."""
    for bit in range(values.shape[1].bit_length() - 1):
        neighbours = jnp.minimum(jnp.roll(values, 1 << bit, axis=1), jnp.roll(values, -(1 << bit), axis=1))
        # Fused, each stage would compute the previous one three times.
        values = jax.lax.optimization_barrier(jnp.minimum(values, neighbours + (1 << bit) * steps[:, None]))
    return values


def _compute_kink_corrections(kink: jax.Array, t: jax.Array, rise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How far to lower a cell's two ends for a convex `kink` at its fraction `t`. `rise` selects the higher end."""
    return t * jnp.clip((1 - t) * kink - rise, 0, kink), (1 - t) * jnp.clip(t * kink + rise, 0, kink)


def _lower_corners(beliefs: jax.Array, corners: jax.Array, shares: jax.Array) -> jax.Array:
    ends, knots = corners[:, :2].astype(np.int32), jnp.arange(beliefs.shape[1], dtype=np.int32)
    rise = jnp.diff(jnp.take_along_axis(beliefs, ends, axis=1, mode="clip"))
    left, right = _compute_kink_corrections(corners[:, 3:] / shares[:, None], corners[:, 2:3], rise)
    return beliefs - jnp.where(knots == ends[:, :1], left, 0) - jnp.where(knots == ends[:, 1:], right, 0)


def _resample_minorant(messages: jax.Array, received: jax.Array, t: jax.Array) -> jax.Array:
    """A minorant of each message on knots that are shifted by the fraction `t` of a cell."""
    rises, belief_rises = (jnp.roll(table, -1, axis=1) - table for table in (messages, messages + received))
    kinks = jnp.maximum(rises - jnp.roll(rises, 1, axis=1), 0)
    cell_rises = (1 - t) * jnp.roll(belief_rises, 1, axis=1) + t * belief_rises
    left, right = _compute_kink_corrections(kinks, 1 - t, cell_rises)
    return jnp.where(t > 0, messages + t * rises - jnp.maximum(right, jnp.roll(left, -1, axis=1)), messages)
