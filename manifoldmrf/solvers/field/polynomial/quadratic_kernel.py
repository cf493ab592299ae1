"""The JAX iteration for convex quadratic data terms under the geodesic edge cost."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from manifoldmrf.terms.regularizers.total_variation import TotalVariation


class Problem(NamedTuple):
    """The components are on the first axes."""

    linear: Any
    matrices: Any
    curvatures: Any
    """(N,) at least the Lipschitz constant of each data term's gradient."""
    tails: Any
    heads: Any
    weights: Any
    stiffness: Any
    """(E,) the scale of the dual steps."""
    rotations: Any
    """(2, E) the cosines and sines of the offsets, or None."""


@jax.jit
def run_iterations(
    problem: Problem, state: tuple[Any, Any], first: int, count: int, min_norm: float
) -> tuple[tuple[Any, Any], Any]:
    """Primal-dual steps, with gradient steps on the data terms (Condat, 2013), over min_norm <= |x| <= 1.

    Returns the new point and dual vectors, and approximate minimizers of the nodes' terms under those vectors.
    """
    tails, heads, zeros = problem.tails, problem.heads, jnp.zeros_like(problem.curvatures)
    stiffness_sums = zeros.at[tails].add(problem.stiffness).at[heads].add(problem.stiffness)

    def rotate(vectors: Any, sign: int) -> Any:
        if problem.rotations is None:
            return vectors
        cos, sin = problem.rotations[0], sign * problem.rotations[1]
        return jnp.stack([cos * vectors[0] - sin * vectors[1], sin * vectors[0] + cos * vectors[1]])

    def compute_forces(vectors: Any) -> Any:
        pairs = zip(vectors, rotate(vectors, -1), strict=True)
        return jnp.stack([zeros.at[heads].add(head).at[tails].add(-tail) for head, tail in pairs])

    def take_primal_step(x: Any, forces: Any, inverse_steps: Any) -> Any:
        gradient = problem.linear + forces + 2 * sum(problem.matrices[i] * x[i] for i in range(len(x)))
        moved = x - gradient / inverse_steps
        norms = jnp.sqrt(sum(row * row for row in moved)) + 1e-150
        return moved * (jnp.clip(norms, min_norm, 1) / norms)

    def compute_differences(x: Any) -> Any:
        return jnp.stack([row[heads] for row in x]) - rotate(jnp.stack([row[tails] for row in x]), 1)

    def run_iteration(age: Any, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        x, vectors, previous_chords = carry
        # The dual steps grow, which accelerates the convergence of flat regions. In the ball they grow
        # slowly, since a data term has no curvature in one direction.
        growth = jnp.where(min_norm > 0, 1.5 + 0.05 * age, 0.4 + 0.005 * age)
        x = take_primal_step(x, compute_forces(vectors), problem.curvatures + 2 * growth * stiffness_sums)
        chords, sigma = compute_differences(x), growth * problem.stiffness
        moved = vectors + sigma * (2 * chords - previous_chords)
        lengths, squared_chords = jnp.sqrt(sum(row * row for row in moved)), sum(row * row for row in chords)
        return (
            x,
            moved * TotalVariation().apply_dual_step(lengths, squared_chords, problem.weights, sigma),
            chords,
        )

    x, vectors, _ = jax.lax.fori_loop(
        first, first + count, run_iteration, (*state, compute_differences(state[0]))
    )
    forces = compute_forces(vectors)
    centres = jax.lax.fori_loop(
        0, 20, lambda _, centre: take_primal_step(centre, forces, problem.curvatures), x
    )
    return (x, vectors), centres
