"""Certificates of the lattice relaxation on the circle. docs/theory/lattice.md derives the bound.

Node u has K labels, at the angles anchors[u] + 2 pi k / K. Each term is replaced by a table whose linear
interpolant is below it, so the minimum of the discrete model bounds the continuous one. An edge's sender is its
end with the lower index. The sender subtracts the edge's row of `potentials`, and the receiver adds that row's
min-plus convolution with the edge's table.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.lattice.convolution import BLOCK_SIZE, convolve_rows
from manifoldmrf.certificates.field.lattice.minorants import MIN_RADIUS, tabulate_minorant
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import circle
from manifoldmrf.models.tv import TVModel

MAX_LABELS = 4096
_MAX_MAGNITUDE = 1e100
_CHUNK_ENTRIES = 2**15


@dataclass(frozen=True, eq=False)
class Lattice:
    """The discrete model that bounds a TV model on the circle."""

    model: TVModel
    anchors: np.ndarray
    """(N,) in [-pi, pi]."""
    size: int
    radius: float
    """As for `tabulate_minorant`."""

    def split_rows(self, count: int) -> Iterator[slice]:
        kink_count = max(len(self.model.loss.kinks), len(self.model.regularizer.kinks))
        return iterate_chunks(count, _CHUNK_ENTRIES // max(self.size, 2 * kink_count))

    def tabulate_nodes(self, part: slice) -> np.ndarray:
        """The data terms (n, K), by label."""
        model = self.model
        shifts = circle.wrap(self.anchors[part] - circle.to_angles(model.data[part]))
        return model.confidence[part, None] * tabulate_minorant(model.loss, shifts, self.size, self.radius)

    def tabulate_edges(self, part: slice) -> np.ndarray:
        """The edge costs (n, K), by the receiver's label minus the sender's, modulo K."""
        model, (tails, heads) = self.model, self.model.edges[part].T
        steps = self.anchors[heads] - self.anchors[tails]
        if model.offsets is not None:
            steps -= circle.wrap_exactly(model.offsets[part])
        shifts, rows = np.unique(circle.wrap(np.where(tails < heads, steps, -steps)), return_inverse=True)
        tables = tabulate_minorant(model.regularizer, shifts, self.size, self.radius)
        return model.weights[part, None] * tables[rows]

    def interpolate(self, rows: np.ndarray, nodes: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Evaluate `rows` (n, K), which are functions of the labels of `nodes`, at `angles` (n, m)."""
        positions = (angles - self.anchors[nodes, None]) * (self.size / circle.TWO_PI)
        cells = np.floor(positions).astype(np.intp)
        left, right = (np.take_along_axis(rows, (cells + shift) % self.size, axis=1) for shift in (0, 1))
        return left + (positions - cells) * (right - left)


def compute_lower_bound(model: TVModel, certificate: Certificate) -> float:
    value = math.fsum(_compute_node_bounds(*_read_certificate(model, certificate))[0])
    # No term of the energy is negative, so 0 is a bound too.
    return max(value * (1 - EPS), 0.0)


def compute_gap_map(model: TVModel, certificate: Certificate, x: Any) -> np.ndarray:
    point = model.layout.to_vectors(x)
    minima, transfers = _compute_node_bounds(*_read_certificate(model, certificate), circle.to_angles(point))
    halves = np.repeat(model.compute_edge_costs(point) / 2, 2)
    costs = model.compute_node_costs(point) + np.bincount(model.edges.ravel(), halves, len(point))
    return model.layout.scatter(np.maximum(costs + transfers - minima, 0))


def _read_certificate(model: TVModel, certificate: Certificate) -> tuple[Lattice, np.ndarray]:
    if not model.layout.manifold.has_sphere_metric or model.layout.dimension != 1:
        raise CertificateError("a lattice certificate needs a model on the circle")
    anchors = circle.wrap_exactly(certificate.get_array("anchors", (len(model.data),)).astype(np.float64))
    radius = float(np.clip(float(certificate.get_array("radius", (1,))[0]), MIN_RADIUS, 1))
    potentials = certificate.get_array("potentials", (len(model.edges), None))
    size = potentials.shape[1]
    if size not in range(BLOCK_SIZE, MAX_LABELS + 1, BLOCK_SIZE):
        raise CertificateError(
            f"the certificate's potentials must have a multiple of {BLOCK_SIZE} columns, up to {MAX_LABELS}"
        )
    if max(float(potentials.max(initial=0)), -float(potentials.min(initial=0))) > _MAX_MAGNITUDE:
        raise CertificateError(f"the certificate's potentials must be below {_MAX_MAGNITUDE:g} in magnitude")
    return Lattice(model, anchors, size, radius), potentials


def _compute_node_bounds(
    lattice: Lattice, potentials: np.ndarray, angles: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return terms (N,) whose sum bounds the minimum, and the cost (N,) that the edges move to each node at `angles`."""
    model, node_count = lattice.model, len(lattice.anchors)
    relative_error = EPS * (16 + 2 * model.max_degree)
    sums, (magnitudes, transfers) = np.empty((node_count, lattice.size)), np.zeros((2, node_count))
    for part in lattice.split_rows(node_count):
        costs = lattice.tabulate_nodes(part)
        sums[part] = costs - relative_error * np.abs(costs)
    for part in lattice.split_rows(len(model.edges)):
        ends, sent = np.sort(model.edges[part], axis=1).T, potentials[part].astype(np.float64)
        received = convolve_rows(sent, lattice.tabulate_edges(part))
        terms, (nodes, rows) = np.concatenate([-sent, received]), np.unique(ends.ravel(), return_inverse=True)
        incidence = sparse.csc_array((np.ones(len(rows)), rows, np.arange(len(rows) + 1)))
        sums[nodes] += incidence @ terms
        # The rounding error of a table's entry is relative to it, and it is the difference of these two terms.
        sizes = np.abs(sent).max(axis=1) + np.abs(received).max(axis=1)
        magnitudes[nodes] += incidence @ np.tile(sizes, 2)
        if angles is not None:
            at_ends = lattice.interpolate(terms, ends.ravel(), angles[ends.ravel(), None]).reshape(2, -1)
            transfers[nodes] += incidence @ (at_ends - at_ends[::-1]).ravel() / 2
    return sums.min(axis=1) - relative_error * magnitudes - 1e-140, transfers
