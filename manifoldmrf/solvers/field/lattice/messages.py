"""Sequential tree-reweighted message passing (Kolmogorov, 2006) on a `Lattice`."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import FLOAT64_LANES as LANES
from manifoldmrf._utils.compilation import broadcast_scalar, load_vector, scalar_kernel, store_vector
from manifoldmrf.certificates.field.lattice.checker import Lattice
from manifoldmrf.certificates.field.lattice.convolution import convolve, create_scratch, find_minimum
from manifoldmrf.manifolds import circle
from manifoldmrf.models.graph import Incidence


class _Tables(NamedTuple):
    unary: np.ndarray
    pairwise: np.ndarray
    messages: np.ndarray
    """(E, K): each edge's last message. Between sweeps it is a function of the sender's label."""


class MessagePassing:
    """The tables and the messages of one lattice, which start at those of `previous` or at 0."""

    def __init__(self, lattice: Lattice, incidence: Incidence, previous: "MessagePassing | None") -> None:
        self.lattice, self._incidence, model = lattice, incidence, lattice.model
        unary = np.empty((len(model.data), lattice.size))
        for part in lattice.split_rows(len(unary)):
            unary[part] = lattice.tabulate_nodes(part)
        pairwise, messages = (np.zeros((len(model.edges), lattice.size)) for _ in range(2))
        for part in lattice.split_rows(len(messages)):
            pairwise[part] = lattice.tabulate_edges(part)
            if previous is not None:
                senders = model.edges[part].min(axis=1)
                angles = lattice.anchors[senders, None] + np.arange(lattice.size) * self.step
                messages[part] = previous.lattice.interpolate(
                    previous._tables.messages[part], senders, angles
                )
        self._tables: _Tables = _Tables(unary, pairwise, messages)

    @property
    def step(self) -> float:
        return circle.TWO_PI / self.lattice.size

    def run_sweep(self) -> float:
        """Pass forward and backward. Returns the dual value."""
        self._run_pass(True)
        return self._run_pass(False)

    def decode(self) -> tuple[np.ndarray, np.ndarray]:
        """Run a sweep. Returns a labelling (N,) from -K / 2 to K / 2, and the certificate's potentials (E, K)."""
        labels, potentials = np.empty(len(self._tables.unary), np.int64), np.empty_like(self._tables.messages)
        self._run_pass(True, labels, potentials)
        self._run_pass(False)
        return labels - self.lattice.size * (labels >= self.lattice.size // 2), potentials

    def _run_pass(
        self, forward: bool, labels: np.ndarray | None = None, potentials: np.ndarray | None = None
    ) -> float:
        size = self.lattice.size
        labels = np.empty(0, np.int64) if labels is None else labels
        potentials = np.empty((0, size)) if potentials is None else potentials
        scratch = *np.empty((3, size)), *create_scratch(size)
        return _pass_messages(self._tables, self._incidence, forward, labels, potentials, *scratch)


@scalar_kernel
def _pass_messages(
    tables: _Tables,
    incidence: Incidence,
    forward: bool,
    labels: np.ndarray,
    potentials: np.ndarray,
    belief: np.ndarray,
    sent: np.ndarray,
    reflected: np.ndarray,
    doubled: np.ndarray,
    blocks: np.ndarray,
) -> float:
    """Returns the dual value. A forward pass also writes `labels` and `potentials`, unless they are empty."""
    (node_count, size), bound = tables.unary.shape, 0.0
    for position in range(node_count):
        node = position if forward else node_count - 1 - position
        first, last, outgoing_count = incidence.starts[node], incidence.starts[node + 1], 0
        for index in range(0, size, LANES):
            store_vector(belief, index, load_vector(tables.unary[node], index))
        for entry in range(first, last):
            outgoing_count += (incidence.neighbours[entry] > node) == forward
            message = tables.messages[incidence.slots[entry] >> 1]
            for index in range(0, size, LANES):
                store_vector(belief, index, load_vector(belief, index) + load_vector(message, index))
        if len(labels):
            # The edges to earlier nodes contribute their costs at those nodes' labels, instead of their messages.
            for index in range(size):
                sent[index] = belief[index]
            for entry in range(first, last):
                edge, other = incidence.slots[entry] >> 1, incidence.neighbours[entry]
                for index in range(size if other < node else 0):
                    sent[index] += tables.pairwise[edge, index - labels[other]] - tables.messages[edge, index]
            labels[node] = 0
            for index in range(size):
                labels[node] = index if sent[index] < sent[labels[node]] else labels[node]
        minimum = find_minimum(belief)
        bound += minimum
        share = broadcast_scalar(1 / max(outgoing_count, last - first - outgoing_count, 1))
        for entry in range(first, last):
            if (incidence.neighbours[entry] > node) != forward:
                continue
            edge = incidence.slots[entry] >> 1
            message, table = tables.messages[edge], tables.pairwise[edge]
            values = potentials[edge] if len(potentials) else sent
            for index in range(0, size, LANES):
                excess = load_vector(belief, index) - broadcast_scalar(minimum)
                store_vector(values, index, share * excess - load_vector(message, index))
            if not forward:
                reflected[0] = table[0]
                for index in range(1, size):
                    reflected[np.uint64(index)] = table[np.uint64(size - index)]
            convolve(values, table if forward else reflected, message, doubled, blocks)
    return bound
