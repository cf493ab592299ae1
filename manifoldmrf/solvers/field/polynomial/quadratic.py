"""The ball relaxation for data terms of degree 1 or 2, under the geodesic edge cost."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manifoldmrf._utils.forking import check_jax_is_usable
from manifoldmrf.certificates.field.quadratic import Quadratics, build_chordal_model
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.polynomial import PolynomialModel
from manifoldmrf.solvers.field import auto
from manifoldmrf.solvers.field.flat_regions import fuse_flat_regions
from manifoldmrf.solvers.field.polynomial.quadratic_kernel import Problem, run_iterations
from manifoldmrf.solvers.state import SolverState

_FIRST_BLOCK, _MAX_ITERATIONS = 40, 5000
_MAX_BLOCK_UPDATES = 2 * 10**7
"""Edge updates between two polls of the time limit."""
_MIN_GAINS = (0.5, 0.05)
"""As parts of the gap. A descent follows when the bound gains less while the iteration count doubles."""


def solve_linear(model: PolynomialModel, run: SolverState, quadratics: Quadratics) -> None:
    """A linear term is a chordal one plus a constant, so the default method of TV models solves it."""
    centres = np.zeros(model.base.data.shape)
    chordal, constants = build_chordal_model(model, quadratics, centres)
    constant = math.fsum(constants)

    def rescale_tolerance(inner: SolverState) -> None:
        inner.tol = 0.99 * run.tol * abs(inner.energy + constant) / max(inner.energy, 1e-300)
        run.record_history(inner.lower_bound + constant)

    run.update_primal(model.layout.to_field(chordal.data.copy()))
    inner = run.create_child(chordal, callback=rescale_tolerance)
    auto.solve(chordal, inner)
    run.method = inner.method
    run.update_primal(inner.x)
    arrays = {"vectors": np.zeros((len(chordal.edges), centres.shape[1]))}
    run.update_dual(
        "quadratic", {**(inner.certificate.arrays if inner.certificate else arrays), "centres": centres}
    )


def solve_quadratic(model: PolynomialModel, run: SolverState, quadratics: Quadratics) -> None:
    """Solve the convex relaxation in the ball, then descend on the sphere from its rounded point."""
    assert quadratics.matrices is not None
    check_jax_is_usable()
    base, run.method = model.base, "ball"
    eigenvalues, eigenvectors = np.linalg.eigh(quadratics.matrices)
    sizes = sphere.norm(quadratics.linear) + eigenvalues[:, -1]
    stiffness = np.clip(sizes[base.edges].min(axis=1), base.weights, 10 * base.weights)
    rotations = None if base.offsets is None else circle.to_vectors(base.offsets).T
    problem = Problem(
        quadratics.linear.T,
        quadratics.matrices.transpose(1, 2, 0),
        2 * eigenvalues[:, -1] + 1e-3 * sizes + 1e-100,
        base.edges[:, 0],
        base.edges[:, 1],
        np.array(base.weights),
        stiffness,
        rotations,
    )
    # The data term's convex form is constant along this direction, and the energy falls towards one end of it.
    flat = eigenvectors[..., 0]
    flat = (
        flat
        * np.where(sphere.dot(flat, 1e-6 * sizes[:, None] * flat.mean(0) - quadratics.linear) < 0, -1, 1)[
            :, None
        ]
    )

    def round_point(point: np.ndarray) -> np.ndarray:
        along, deficit = sphere.dot(point, flat), np.maximum(1 - sphere.dot(point, point), 0)
        lengths = np.sqrt(along * along + deficit) * np.where(along < -1e-3, -1, 1) - along
        return sphere.normalize(point + lengths[:, None] * flat)

    def submit_point(point: np.ndarray, vectors: np.ndarray) -> float:
        fused = fuse_flat_regions(base, point, sphere.norm(vectors) < base.weights * (1 - 1e-9))
        return min(run.update_primal(model.layout.to_field(x.copy())) for x in (point, fused))

    def iterate_blocks(state: tuple[Any, Any], min_norm: float) -> Iterator[tuple[tuple[Any, Any], float]]:
        """Yield the state, and the gain in the bound or the energy over the last half of the iterations."""
        count, values = 0, {0: -math.inf}
        while count < _MAX_ITERATIONS and (run.x is None or not run.should_stop):
            block = min(max(_FIRST_BLOCK, count // 2), _MAX_BLOCK_UPDATES // max(len(base.edges), 1) + 1)
            state, centres = run_iterations(problem, state, count, block, min_norm)
            point, vectors, centres = (np.array(np.asarray(part).T, order="C") for part in (*state, centres))
            count += block
            values[count] = -submit_point(round_point(point), vectors)
            if not min_norm:
                values[count] = run.update_dual("quadratic", {"centres": centres, "vectors": vectors})
            yield state, values[count] - max(values[recorded] for recorded in values if recorded <= count / 2)

    with jax.enable_x64(True):
        problem = jax.device_put(problem)
        relaxed = jnp.zeros(base.data.shape[::-1]), jnp.zeros((base.data.shape[1], len(base.edges)))
        relaxation = iterate_blocks(relaxed, 0.0)
        for min_gain in _MIN_GAINS:
            for state, gain in relaxation:
                relaxed = state
                if gain < min_gain * (run.energy - run.lower_bound):
                    break
            start = jnp.asarray(round_point(np.asarray(relaxed[0]).T).T), relaxed[1]
            for _, gain in iterate_blocks(start, 1.0):
                if gain < min_gain / 4 * (run.energy - run.lower_bound):
                    break
