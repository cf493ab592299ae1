"""Preconditioned conjugate gradients. SciPy's are in `scipy.sparse.linalg`, which is slow to import."""

from collections.abc import Callable

import numpy as np
from scipy import sparse


def compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    """Return the sum of the elementwise products."""
    # For long vectors BLAS starts its threads, which costs more than the sum.
    if first.size < 10_000:
        return float(np.vdot(first, second))
    return float(np.einsum("i,i", first.ravel(), second.ravel()))


def solve_iteratively(
    upper: sparse.csc_array,
    rhs: np.ndarray,
    precondition: Callable[[np.ndarray], np.ndarray],
    reduction: float,
    max_iterations: int,
) -> tuple[np.ndarray | None, int]:
    """Solve a definite system, given by its upper triangle, until the squared residual falls by `reduction`.

    Returns the solution, or None if it needs more than `max_iterations`, and the number of iterations.
    """
    lower, diagonal = upper.T, upper.data[upper.indptr[1:] - 1]
    solution, residual, direction = np.zeros_like(rhs), rhs.copy(), precondition(rhs)
    square = compute_dot(residual, direction)
    target = reduction * square
    for count in range(max_iterations):
        if not square > target:
            return solution, count
        image = upper @ direction + lower @ direction - diagonal * direction
        length = square / compute_dot(direction, image)
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        previous, square = square, compute_dot(residual, preconditioned)
        direction = preconditioned + square / previous * direction
    return None, max_iterations
