"""Small functions shared by the numba kernels on spheres. No bound depends on them, so they use fast math."""

import math

import numpy as np

from manifoldmrf._utils.compilation import create_decorators, evaluate_polynomial
from manifoldmrf.certificates.field.clipped import search

# Without reassociation, LLVM does not vectorize the loops over samples.
_FASTMATH = ("contract", "reassoc", "arcp", "nsz", "nnan", "afn")
kernel, _, inner, inlined = create_decorators(*_FASTMATH, unroll=False)
scalar_kernel = create_decorators(*_FASTMATH, vectorize=False, unroll=False).kernel
dot = inlined(search.dot.py_func)

_ARC_SERIES = tuple(
    np.polynomial.Chebyshev.interpolate(lambda t: np.arccos(t) / np.sqrt(1 - t), 13, [0, 1])
    .convert(kind=np.polynomial.Polynomial, domain=[-1, 1])
    .coef.tolist()
)


@inlined
def arcsin(t: float) -> float:
    """The arcsine to within 1e-12. Unlike `math.asin`, it vectorizes."""
    size = min(abs(t), 1.0)
    series = evaluate_polynomial(_ARC_SERIES, size)
    return math.copysign(math.pi / 2 - math.sqrt(1 - size) * series, t)


@inlined
def compute_shape(vector: np.ndarray, weight: float) -> tuple[float, float]:
    """A clipped potential's length `max(|p|, w)`, and the sine of the elevation at which its clipped band ends."""
    length = max(math.sqrt(dot(vector, vector)), weight)
    return length, math.sqrt(max(1 - (weight / length) ** 2, 0.0))


@inlined
def evaluate_potential(linear: float, weight: float, length: float, band: float) -> float:
    """The clipped potential at a point where `<p, x>` is `linear`. `length` and `band` are from `compute_shape`."""
    sine = min(max(linear / length, -band), band)
    return (weight * arcsin(sine) if band > 0 else 0.0) + linear - length * sine


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def compute_inner_products(points: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    """Write the inner products of `points` (d, K) with `vector` (d,) to `out` (K,)."""
    for j in range(len(out)):
        out[j] = 0
    for i in range(len(vector)):
        part, row = vector[i], points[i]
        for j in range(len(out)):
            out[j] += part * row[j]


@inner
def solve_definite(matrix: np.ndarray, right: np.ndarray) -> bool:
    """Overwrite `right` with the solution, by Cholesky factorization of the lower triangle.

    False if not definite.
    """
    size = len(right)
    for i in range(size):
        for j in range(i + 1):
            residual = matrix[i, j]
            for k in range(j):
                residual -= matrix[i, k] * matrix[j, k]
            if j < i:
                matrix[i, j] = residual * matrix[j, j]
                right[i] -= matrix[i, j] * right[j]
            elif residual > 0:
                matrix[i, i] = 1 / math.sqrt(residual)
            else:
                return False
        right[i] *= matrix[i, i]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            right[i] -= matrix[k, i] * right[k]
        right[i] *= matrix[i, i]
    return True
