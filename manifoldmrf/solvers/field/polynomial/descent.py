"""Local descent on a polynomial model: accelerated proximal gradient steps on its polynomial terms.

Each step linearizes the polynomials, and `ProximalDescent` solves the rest with its kinks.
"""

import numpy as np

from manifoldmrf.manifolds import circle, harmonics, sphere
from manifoldmrf.models.polynomial import PolynomialModel
from manifoldmrf.solvers.field.flat_regions import fuse_flat_regions
from manifoldmrf.solvers.field.proximal_descent import ProximalDescent, compile_kernel
from manifoldmrf.solvers.state import SolverState

_STEPS_PER_CHECK, _MAX_CHECKS = 25, 40
_INNER_ITERATIONS = 20


def descend_polynomial_model(model: PolynomialModel, run: SolverState, start: np.ndarray) -> None:
    """Submit the unit vectors `start` (N, d) to `run`, then descend from them to a local minimum."""
    base, (count, d) = model.base, start.shape
    energy = run.update_primal(model.layout.to_field(start))
    if run.should_stop or not run.wait_for_compilation(compile_kernel):
        return
    edges = np.arange(len(base.edges) * model.geodesic)
    # The gradient vanishes at a saddle, such as between antipodes, so one shared vector perturbs all nodes.
    point = centre = sphere.normalize(start + 1e-4 * harmonics.sample_points(d, 1)[0])
    descent = ProximalDescent(
        base, point, np.zeros((len(edges), d)), np.arange(count), count, edges, base.edges[edges]
    )
    sizes, scale, momentum_count = (
        _compute_term_sizes(model),
        max(model.data_degree, model.edge_degree) ** 2.0,
        0,
    )
    gradient = _compute_gradient(model, centre)
    for check in range(_MAX_CHECKS):
        for _ in range(_STEPS_PER_CHECK):
            if run.is_aborted:
                break
            # The second argument limits the gradient step to one radian.
            curvatures = np.maximum((scale + 1e-3) * sizes, sphere.norm(gradient))
            descent.set_linearization(centre, gradient, curvatures)
            descent.advance(_INNER_ITERATIONS if len(edges) else 1)
            change, point = descent.point - point, descent.point.copy()
            # The momentum restarts when it opposes the step (O'Donoghue and Candes, 2015).
            alignment = float(sphere.dot(curvatures, sphere.dot(point - centre, change)))
            momentum_count = momentum_count + 1 if alignment > 0 else 0
            previous_centre, previous_gradient = centre, gradient
            centre = sphere.normalize(point + momentum_count / (momentum_count + 3) * change)
            gradient = _compute_gradient(model, centre)
            # The secant estimate of the gradient's Lipschitz constant, in units of `sizes`.
            numerator = (sphere.norm(gradient - previous_gradient) ** 2 / sizes).sum()
            denominator = sphere.dot(sphere.norm(centre - previous_centre) ** 2 + 1e-24, sizes)
            scale = max(0.9 * scale, 1.3 * np.sqrt(numerator / denominator))
        previous_energy, energy = energy, run.update_primal(model.layout.to_field(point))
        if len(edges):
            fused = fuse_flat_regions(base, point, descent.find_flat_edges())
            energy = min(energy, run.update_primal(model.layout.to_field(fused)))
        is_converged = check > 0 and abs(previous_energy - energy) <= max(1e-3 * run.tol, 1e-14) * abs(energy)
        if is_converged or run.should_stop:
            return


def _compute_term_sizes(model: PolynomialModel) -> np.ndarray:
    """(N,) positive: the norms of the coefficients of the nonconstant polynomials at each node."""
    base = model.base
    sizes = np.zeros(len(base.data))
    if model.node_polynomials is not None:
        sizes += sphere.norm(model.node_polynomials[:, 1:])
    if model.edge_polynomials is not None:
        squares = np.einsum("eij,eij->e", model.edge_polynomials, model.edge_polynomials)
        norms = base.weights * np.sqrt(np.maximum(squares - model.edge_polynomials[:, 0, 0] ** 2, 0))
        sizes += np.bincount(base.edges.ravel(), np.repeat(norms, 2), len(sizes))
    return np.where(sizes > 0, sizes, 1e-3 * base.confidence + 1e-100)


def _compute_gradient(model: PolynomialModel, x: np.ndarray) -> np.ndarray:
    """(N, d): the gradient on the sphere of the polynomial terms at unit vectors `x`."""
    base, gradient = model.base, np.zeros(x.shape)
    if model.node_polynomials is not None:
        gradient += _differentiate(model.node_polynomials, x, model.data_degree)
    if model.edge_polynomials is not None:
        (tails, heads), degree, weights = base.get_edge_ends(x), model.edge_degree, base.weights[:, None]
        left, right = (harmonics.evaluate(end, degree) for end in (tails, heads))
        at_tails = _differentiate(
            weights * np.einsum("eij,ej->ei", model.edge_polynomials, right), tails, degree
        )
        at_heads = _differentiate(
            weights * np.einsum("ei,eij->ej", left, model.edge_polynomials), heads, degree
        )
        if base.offsets is not None:
            at_tails = circle.rotate(at_tails, -base.offsets)
        for ends, terms in zip(base.edges.T, (at_tails, at_heads), strict=True):
            for axis in range(x.shape[1]):
                gradient[:, axis] += np.bincount(ends, terms[:, axis], len(x))
    return gradient - sphere.dot(gradient, x)[:, None] * x


def _differentiate(coefficients: np.ndarray, x: np.ndarray, degree: int) -> np.ndarray:
    # These products are too small for BLAS, whose threads wait for each other on a busy machine.
    derivatives = np.einsum("nm,mik->nik", coefficients, harmonics.get_gradient_operator(x.shape[1], degree))
    return sphere.dot(derivatives, harmonics.evaluate(x, degree - 1)[:, None])
