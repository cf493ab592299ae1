"""The minimum of each node's terms over the sphere, and over the combinations of its edges' branches."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.ragged import compute_starts, concatenate_ranges
from manifoldmrf.certificates.field import ball
from manifoldmrf.manifolds import sphere
from manifoldmrf.terms.data_loss import DataLoss

_GROUP_BITS = 8
"""A group of slots ends once it has 2^8 combinations. A node with more is split into groups."""
_CHUNK_COMBINATIONS = 2**14


class Slots(NamedTuple):
    """Ends of edges with several possible branches. Each adds `constant + <force, x>` for one of its options."""

    nodes: np.ndarray
    """(S,) sorted."""
    constants: np.ndarray
    """(S, B + 1), infinite for an impossible branch."""
    forces: np.ndarray
    """(S, B + 1, d)"""


def compute_node_minima(
    loss: DataLoss, confidence: np.ndarray, data: np.ndarray, forces: np.ndarray, slots: Slots
) -> np.ndarray:
    """Bound the minimum of c f(d(x, y)) + <g, x> plus the cheapest option of each slot, for each node.

    With k groups, each group takes 1 / k of the terms at a reference combination, and its own slots' differences
    from that. The minimum of the sum is at least the sum of the groups' minima.
    """
    node_count, rows = len(data), np.arange(len(slots.nodes))
    reference = (slots.constants + sphere.dot(slots.forces, data[slots.nodes, None])).argmin(axis=1)
    forces = forces.copy()
    for axis in range(data.shape[1]):
        forces[:, axis] += np.bincount(slots.nodes, slots.forces[rows, reference, axis], node_count)
    slots = slots._replace(forces=slots.forces - slots.forces[rows, reference, None])

    bits = np.log2(np.isfinite(slots.constants).sum(axis=1))
    preceding_bits = np.cumsum(bits) - bits
    preceding_bits -= preceding_bits[np.searchsorted(slots.nodes, slots.nodes)]
    local_groups = ((preceding_bits + 1e-3) // _GROUP_BITS).astype(np.intp)
    group_counts = np.ones(node_count, np.intp)
    np.maximum.at(group_counts, slots.nodes, local_groups + 1)
    groups = compute_starts(group_counts)[slots.nodes] + local_groups
    owners = np.repeat(np.arange(node_count), group_counts)
    slot_starts = compute_starts(np.bincount(groups, minlength=len(owners)))

    minima = np.empty(len(owners))
    chunk_indices = np.cumsum(np.exp2(np.bincount(groups, bits, len(owners)))) // _CHUNK_COMBINATIONS
    for part in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(chunk_indices)) + 1):
        nodes, share = owners[part], 1 / group_counts[owners[part]]
        origins, constants, totals = _enumerate_combinations(
            slots, slot_starts[part], slot_starts[part + 1], forces.take(nodes, 0) * share[:, None]
        )
        values = constants + ball.compute_node_minima(
            loss, (confidence[nodes] * share)[origins], data.take(nodes[origins], 0), totals
        )
        minima[part] = np.minimum.reduceat(values, np.searchsorted(origins, np.arange(len(part))))
    return np.bincount(owners, minima, node_count)


def _enumerate_combinations(
    slots: Slots, starts: np.ndarray, stops: np.ndarray, forces: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each combination of the options of a group's slots: the group's index, the constant and the force."""
    first, last = starts.min(initial=len(slots.nodes)), stops.max(initial=0)
    is_option = np.isfinite(slots.constants[first:last])
    # One more slot, with a single option of zeros, serves the groups that have no slot left.
    option_counts = np.append(is_option.sum(axis=1), 1)
    option_constants = np.append(slots.constants[first:last][is_option], 0)
    option_forces = np.vstack([slots.forces[first:last][is_option], np.zeros(forces.shape[1])])
    option_starts = compute_starts(option_counts)
    origins, constants = np.arange(len(starts)), np.zeros(len(starts))
    for rank in range((stops - starts).max(initial=0), 0, -1):
        slot = np.where(stops - rank >= starts, stops - rank - first, len(is_option))[origins]
        options = concatenate_ranges(option_starts[slot], option_counts[slot])
        parents = np.repeat(np.arange(len(origins)), option_counts[slot])
        origins, constants = origins[parents], constants[parents] + option_constants[options]
        forces = forces.take(parents, 0) + option_forces.take(options, 0)
    return origins, constants, forces
