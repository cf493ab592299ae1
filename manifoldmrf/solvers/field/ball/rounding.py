"""Rounding of an iterate in the ball to points on the sphere, for NumPy and JAX arrays."""

import numpy as np

from manifoldmrf._utils.namespace import Array, get_namespace, map_rows
from manifoldmrf.manifolds import sphere


def round_to_sphere(iterate: Array, data: Array, perturbation: Array) -> Array:
    """The primal `iterate` (N, d) as float64 unit vectors.

    A node inside the ball, as between antipodal neighbours, may be at a saddle point. All such nodes are
    perturbed in one generic direction, by `perturbation` times `sqrt(1 - |x|^2)`, with an upper limit.
    """
    xp, noise = get_namespace(iterate), 4 * float(np.finfo(iterate.dtype).eps)
    direction = sphere.normalize(np.random.default_rng(0).normal(size=(1, iterate.shape[1])))[0]

    def round_rows(iterate: Array, data: Array) -> Array:
        # NumPy is faster with the long axis last.
        vectors = iterate.T.astype(np.float64)
        depth = 1 - (vectors * vectors).sum(axis=0)
        shift = xp.where(depth > 2 * noise, perturbation * xp.sqrt(xp.clip(depth, 0, 0.002)), 0)
        vectors = vectors + direction[:, None] * shift
        # A node within rounding error of its datum is set to it exactly, which matters at very small weights.
        is_on_datum = ((vectors - data.T) ** 2).sum(axis=0) < noise**2
        unit = vectors / xp.maximum(xp.sqrt((vectors * vectors).sum(axis=0)), 1e-300)
        return xp.stack(list(xp.where(is_on_datum, data.T, unit)), axis=1)

    return map_rows(round_rows, iterate, data)


def find_flat_edges(duals: Array, weights: Array) -> Array:
    """The mask (E,) of the dual vectors that are shorter than their weights. At the optimum their ends coincide."""
    max_ratio = 1 - 100 * float(np.finfo(duals.dtype).eps)
    return map_rows(lambda duals, weights: sphere.norm(duals) < weights * max_ratio, duals, weights)
