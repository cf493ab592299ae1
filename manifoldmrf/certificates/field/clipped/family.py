"""The clipped family, on spheres: the linear function <p, x>, with its slope clipped at the edge's weight w.

Let e be the elevation of x over the equator of p. The slope of <p, x> is |p| cos e, which exceeds w in a band
around that equator if |p| > w. The potential is w e in the band, and has the slope of <p, x> on both sides of it.
So it is w-Lipschitz for every p, and never worse than p as a vector of the ball relaxation.

    patch_edges     (M,) increasing indices of the edges
    patch_vectors   (M, d) their vectors p
    patch_accuracy  () the absolute tolerance of the search for each node minimum

On S^2, `subtrees` may replace the potentials of edges that form trees by dynamic programming.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import ball
from manifoldmrf.certificates.field.family import PotentialFamily, read_active_edges
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel

if TYPE_CHECKING:
    import scipy.sparse

    from manifoldmrf.certificates.field.clipped.subtrees import Subtrees


@dataclass(eq=False)
class ClippedPotentials(PotentialFamily):
    """Clipped potentials, which use the whole weight of their edges."""

    model: TVModel
    edges: np.ndarray
    used_weights: np.ndarray
    nodes: np.ndarray
    vectors: np.ndarray
    accuracy: float
    subtrees: Subtrees | None = None

    @staticmethod
    def supports_model(model: TVModel) -> bool:
        return model.regularizer.is_metric and model.layout.dimension >= 2 and model.offsets is None

    @classmethod
    def from_certificate(cls, model: TVModel, certificate: Certificate) -> Self:
        edges = read_active_edges(model, certificate)
        vectors = certificate.get_array("patch_vectors", (len(edges), model.layout.components)).astype(
            np.float64
        )
        accuracy = float(certificate.get_array("patch_accuracy", ()))
        potentials = cls(model, edges, model.weights[edges], np.unique(model.edges[edges]), vectors, accuracy)
        if "tree_nodes" in certificate.arrays:
            from manifoldmrf.certificates.field.clipped.subtrees import Subtrees

            potentials.subtrees = Subtrees(model, certificate, edges)
            vectors[np.searchsorted(edges, potentials.subtrees.edges)] = 0
        return potentials

    def compute_node_minima(self, forces: np.ndarray) -> np.ndarray:
        from manifoldmrf.certificates.field.clipped.search import search_node_minima

        signs = build_incidence_matrix(self.model.edges[self.edges], len(self.model.data))

        def get_arguments(
            rows: np.ndarray,
        ) -> tuple[TVModel, np.ndarray, np.ndarray, Any, np.ndarray, np.ndarray]:
            nodes = self.nodes[rows]
            return self.model, nodes, forces[rows], signs[nodes], self.vectors, self.used_weights

        minima, searched = np.empty(len(self.nodes)), np.arange(len(self.nodes))
        if self.subtrees is not None:
            rows = np.searchsorted(self.nodes, self.subtrees.nodes)
            minima[rows] = self.subtrees.compute_node_minima(get_arguments(rows))
            searched = np.delete(searched, rows)
        arguments = get_arguments(searched)
        minima[searched] = np.fmax(
            search_node_minima(*arguments, self.accuracy)[0], compute_ball_minima(*arguments)
        )
        return minima

    def evaluate_at_ends(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends = self.model.edges[self.edges].T
        at_tails, at_heads = (
            evaluate_potentials(self.vectors, self.used_weights, point[nodes]) for nodes in ends
        )
        if self.subtrees is not None:
            rows = np.searchsorted(self.edges, self.subtrees.edges)
            at_tails[rows] = at_heads[rows] = self.subtrees.evaluate_potentials(point)
        return at_tails, at_heads


def evaluate_potentials(vectors: np.ndarray, weights: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Evaluate the potential of each of `vectors` (M, d) and `weights` (M,) at the matching row of `points`."""
    length = np.maximum(sphere.norm(vectors), weights)
    band = np.sqrt(1 - (weights / length) ** 2)
    linear = sphere.dot(vectors, points)
    sine = np.clip(linear / length, -band, band)
    return weights * np.arcsin(sine) + linear - length * sine


def build_incidence_matrix(ends: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """Return the (count, M) matrix with +1 at the head and -1 at the tail of each edge in `ends` (M, 2)."""
    import scipy.sparse  # The circle's checker imports this module too, and does not need SciPy.

    signs, starts = np.tile([-1.0, 1.0], len(ends)), np.arange(0, ends.size + 1, 2)
    return scipy.sparse.csc_array((signs, ends.ravel(), starts), shape=(count, len(ends))).tocsr()


def compute_ball_minima(
    model: TVModel,
    nodes: np.ndarray,
    forces: np.ndarray,
    signs: scipy.sparse.csr_array,
    vectors: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Bound the node minima without a search: a potential is at least `<p, x> - psi*(|p|) / 2`."""
    length, adjacency = sphere.norm(vectors), abs(signs)
    minima = ball.compute_node_minima(
        model.loss, model.confidence[nodes], model.data[nodes], forces + signs @ vectors
    )
    # As in `ball.compute_rounding_margin`, but per node.
    ulps = 256 + 8 * model.layout.components + 2 * np.diff(signs.indptr)
    margin = EPS * ulps * (adjacency @ length + sphere.norm(forces))
    return minima - adjacency @ model.regularizer.compute_conjugate(length, weights) / 2 - margin
