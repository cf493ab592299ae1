"""The potentials of the whole graph, with a proven minimum at every node."""

import numpy as np
import scipy.sparse

from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import potentials
from manifoldmrf.certificates.field.clipped.family import build_incidence_matrix, evaluate_potentials
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel


class Dual:
    """Each edge's vector defines its clipped potential, so the bound is the sum of the node minima."""

    def __init__(self, model: TVModel, certificate: Certificate) -> None:
        """`certificate` is the ball relaxation's, or holds the result of `to_arrays`."""
        stored = potentials.CheckedDual.from_certificate(model, certificate)
        self.model = model
        self.vectors = np.array(stored.vectors, np.float64, order="C")
        self.signs = build_incidence_matrix(model.edges, len(model.data))
        # A clipped potential is at least <p, x> - psi*(|p|) / 2.
        conjugates = model.regularizer.compute_conjugate(sphere.norm(self.vectors), stored.weights)
        self.minima = stored.node_minima - abs(self.signs) @ conjugates / 2
        self.needs_search = np.zeros(len(model.data), bool)
        """The nodes whose minima depend on the clipping. At the others the ball's closed form suffices."""
        if stored.active_set is not None:
            self.vectors[stored.active_set.edges] = certificate.arrays["patch_vectors"]
            self.needs_search[stored.active_set.nodes] = True

    def compute_slack(self, point: np.ndarray) -> np.ndarray:
        """Each node's share of the gap at unit vectors (N, d)."""
        model = self.model
        shares = compute_edge_shares(self.signs, self.vectors, model.weights, *model.get_edge_ends(point))
        return np.maximum(model.compute_node_costs(point) + shares - self.minima, 0)

    def to_arrays(self, allowed_error: float, tree_nodes: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The arrays of a certificate whose check may lower the bound by about `allowed_error`.

        Every edge at one of `tree_nodes` is in the active set.
        """
        model = self.model
        clipped = self.needs_search[model.edges].any(axis=1) & (sphere.norm(self.vectors) > model.weights)
        if tree_nodes is not None:
            clipped[self.signs[tree_nodes].indices] = True
        return {
            "vectors": np.where(clipped[:, None], 0.0, self.vectors),
            "patch_edges": np.flatnonzero(clipped),
            "patch_vectors": self.vectors[clipped],
            "patch_accuracy": np.array(allowed_error / max(self.needs_search.sum(), 1)),
        }


def compute_edge_shares(
    signs: scipy.sparse.csr_array,
    vectors: np.ndarray,
    weights: np.ndarray,
    tails: np.ndarray,
    heads: np.ndarray,
) -> np.ndarray:
    """At each node, its potentials' values plus half the slack of each of its edges."""
    mean = (evaluate_potentials(vectors, weights, tails) + evaluate_potentials(vectors, weights, heads)) / 2
    return signs @ mean + abs(signs) @ (weights * sphere.compute_distance(tails, heads) / 2)
