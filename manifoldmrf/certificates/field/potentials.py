"""Certificates of TV models: a ball vector on every edge, and a `PotentialFamily` on an active set of edges."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import ball
from manifoldmrf.certificates.field.family import PotentialFamily
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel


def compute_lower_bound(model: TVModel, certificate: Certificate) -> float:
    return CheckedDual.from_certificate(model, certificate).compute_bound()


def compute_gap_map(model: TVModel, certificate: Certificate, x: Any) -> np.ndarray:
    return model.layout.scatter(
        CheckedDual.from_certificate(model, certificate).compute_slack(model.layout.to_vectors(x))
    )


@dataclass(eq=False)
class CheckedDual:
    """A certificate's validated arrays, and the node minima that follow from them."""

    model: TVModel
    vectors: np.ndarray
    weights: np.ndarray
    """The part of each weight that the active set's potentials do not use."""
    forces: np.ndarray
    node_minima: np.ndarray
    active_set: PotentialFamily | None

    @classmethod
    def from_certificate(cls, model: TVModel, certificate: Certificate) -> Self:
        vectors = certificate.get_array("vectors", (len(model.edges), model.layout.components))
        forces, minima = ball.compute_node_terms(model, vectors)
        if "patch_edges" not in certificate.arrays:
            return cls(model, vectors, model.weights, forces, minima, None)
        from manifoldmrf.certificates.field.registry import select_family  # It imports numba.

        active = select_family(model).from_certificate(model, certificate)
        weights = model.weights.copy()
        weights[active.edges] -= active.used_weights
        minima[active.nodes] = active.compute_node_minima(forces[active.nodes])
        return cls(model, vectors, weights, forces, minima, active)

    def compute_bound(self) -> float:
        """Return the dual value minus its rounding margin."""
        conjugate_sum, total_length = ball.sum_edge_terms(self.model.regularizer, self.vectors, self.weights)
        value = self.node_minima.sum() - conjugate_sum
        value -= ball.compute_rounding_margin(self.model, total_length + np.abs(self.node_minima).sum())
        # No term of the energy is negative, so 0 is a bound too.
        return max(value, 0.0) if math.isfinite(value) else 0.0

    def compute_slack(self, point: np.ndarray) -> np.ndarray:
        """Return each node's slack at the unit vectors `point` (N, d), plus half the slack of each incident edge."""
        model = self.model
        slack = sphere.dot(self.forces, point) - self.node_minima
        for part in iterate_chunks(len(point)):
            slack[part] += model.compute_node_costs(point, part)
        for part in iterate_chunks(len(model.edges)):
            p = self.vectors[part].astype(np.float64)
            tails, heads = model.get_edge_ends(point, part)
            minorant = sphere.dot(p, heads - tails) - model.regularizer.compute_conjugate(
                sphere.norm(p), self.weights[part]
            )
            half = (model.compute_pair_costs(tails, heads, part) - minorant) / 2
            for ends in model.edges[part].T:
                np.add.at(slack, ends, half)
        if self.active_set is not None:
            # The head adds phi(head), the tail subtracts phi(tail), and each adds half of phi(tail) - phi(head).
            mean = sum(self.active_set.evaluate_at_ends(point)) / 2
            tails, heads = model.edges[self.active_set.edges].T
            slack += np.bincount(heads, mean, len(slack)) - np.bincount(tails, mean, len(slack))
        return np.maximum(slack, 0)
