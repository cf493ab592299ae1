"""Ascent on the dual of the ball relaxation for any cost: L-BFGS, with soft minima over sampled distances."""

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.smoothing.quasi_newton import build_incidence_matrices, minimize_function
from manifoldmrf.solvers.state import SolverState
from manifoldmrf.terms.term import Term

_ITERATIONS = 40
_SAMPLE_COUNT = 32
_CHUNK_ROWS = 1024


def ascend_smoothed(
    model: TVModel, run: SolverState, vectors: np.ndarray, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Improve the dual `vectors` (E, d). Returns them, and the means (N, d) of the nodes' soft minimizers."""
    at_tails, at_heads = build_incidence_matrices(model)
    difference, means = (at_heads - at_tails).tocsr(), model.data.copy()
    t, s = _sample_distances(model.loss), _sample_distances(model.regularizer)
    node_basis = np.array([model.loss.evaluate(t), np.cos(t), -np.sin(t)])
    edge_basis = np.array([model.regularizer.evaluate(s), -2 * np.sin(s / 2)])

    def evaluate_dual(vectors: np.ndarray) -> tuple[float, np.ndarray]:
        forces = difference @ vectors
        along = sphere.dot(forces, model.data)
        orthogonal = forces - along[:, None] * model.data
        across, lengths = (np.hypot(sphere.norm(part), temperature) for part in (orthogonal, vectors))
        node_sum, node_slopes = _sum_soft_minima([model.confidence, along, across], node_basis, temperature)
        edge_sum, edge_slopes = _sum_soft_minima([model.weights, lengths], edge_basis, temperature)
        means[:] = node_slopes[1, :, None] * model.data + (node_slopes[2] / across)[:, None] * orthogonal
        return -node_sum - edge_sum, -(difference.T @ means) - (edge_slopes[1] / lengths)[:, None] * vectors

    vectors = minimize_function(evaluate_dual, vectors, temperature, _ITERATIONS, run)
    evaluate_dual(vectors)
    return vectors, means


def _sample_distances(term: Term) -> np.ndarray:
    kinks = term.kinks[:: len(term.kinks) // _SAMPLE_COUNT + 1]
    return np.unique([*kinks, *np.pi * np.linspace(0, 1, _SAMPLE_COUNT) ** 1.5])


def _sum_soft_minima(
    coefficients: list[np.ndarray], basis: np.ndarray, temperature: float
) -> tuple[float, np.ndarray]:
    """For coefficients (B, n) in a basis (B, samples): the sum of the n soft minima, and its gradient (B, n)."""
    scaled = np.array(coefficients) / -temperature
    total, gradient = 0.0, np.empty(scaled.shape)
    for part in iterate_chunks(scaled.shape[1], _CHUNK_ROWS):
        exponents = basis.T @ scaled[:, part]
        maxima = exponents.max(axis=0)
        exponents -= maxima
        weights = np.exp(np.maximum(exponents, -40, out=exponents).astype(np.float32)).astype(np.float64)
        sums = weights.sum(axis=0)
        total -= temperature * (maxima + np.log(sums)).sum()
        gradient[:, part] = basis @ weights / sums
    return total, gradient
