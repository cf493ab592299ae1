"""Local descent on the sphere for any cost: L-BFGS on terms that are averaged over a shrinking window."""

import numpy as np
from scipy import interpolate

from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.smoothing.quasi_newton import build_incidence_matrices, minimize_function
from manifoldmrf.solvers.state import SolverState
from manifoldmrf.terms.term import Term

_ITERATIONS = 60


def descend_smoothed(
    model: TVModel, run: SolverState, point: np.ndarray, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Descend from unit vectors (N, d) with a window of +-`width` radians.

    Returns:
        The new point, and the gradients (E, d) of the edges' costs in their chords.
    """
    (loss, loss_slope), (cost, cost_slope) = (
        _smooth_term(term, width) for term in (model.loss, model.regularizer)
    )
    at_tails, at_heads = build_incidence_matrices(model)
    difference, edge_gradients = (at_heads - at_tails).tocsr(), np.zeros((len(model.edges), point.shape[1]))

    def evaluate_energy(vectors: np.ndarray) -> tuple[float, np.ndarray]:
        lengths = sphere.norm(vectors)[:, None]
        x = vectors / lengths
        residuals, chords = x - model.data, difference.T @ x
        (node_angles, node_sines), (edge_angles, edge_sines) = map(_measure_chords, (residuals, chords))
        edge_gradients[:] = (model.weights * cost_slope(edge_angles) / edge_sines)[:, None] * chords
        gradient = (model.confidence * loss_slope(node_angles) / node_sines)[:, None] * residuals
        gradient += difference @ edge_gradients
        energy = (model.confidence * loss(node_angles)).sum() + (model.weights * cost(edge_angles)).sum()
        return energy, (gradient - sphere.dot(gradient, x)[:, None] * x) / lengths

    point = sphere.normalize(minimize_function(evaluate_energy, point, width, _ITERATIONS, run))
    evaluate_energy(point)
    return point, edge_gradients


def _measure_chords(chords: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angles of chords (n, d), and their sines, which are kept positive."""
    angles = 2 * np.arcsin(np.minimum(sphere.norm(chords) / 2, 1))
    return angles, np.maximum(np.sin(angles), 1e-12)


def _smooth_term(term: Term, width: float) -> tuple[interpolate.PPoly, interpolate.PPoly]:
    """The term's moving average up to a constant, and its derivative."""
    kinks = np.array([0, *term.kinks, np.pi])
    grid = np.concatenate([np.pi * np.linspace(0, 1, 33) ** 2, np.abs(kinks - width), kinks + width])
    grid = np.unique(np.minimum(grid, np.pi))
    after, before = (term.evaluate(np.pi - np.abs(np.pi - np.abs(grid + shift))) for shift in (width, -width))
    slopes = (after - before) / (2 * width)
    slope = interpolate.PPoly(np.array([np.diff(slopes) / np.diff(grid), slopes[:-1]]), grid)
    return slope.antiderivative(), slope
