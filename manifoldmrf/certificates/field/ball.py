"""The dual of the ball relaxation: one unconstrained vector p per edge.

With chord r = |x_v - x_u| an edge costs psi(r) = w g(2 arcsin(r / 2)), which is at least
<p, x_v - x_u> - psi*(|p|). Summing over the edges leaves each node its data term plus <g, x>.
"""

import functools
from typing import Any

import numpy as np

from manifoldmrf._utils.namespace import (
    Array,
    get_namespace,
    iterate_parts,
    map_parts,
    map_rows,
    materialize,
    scatter_add,
)
from manifoldmrf.certificates.margins import EPS, compute_summation_margin
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.terms.data_loss import DataLoss
from manifoldmrf.terms.regularizer import Regularizer

ModelArrays = Any
"""A `TVModel`, or an object with its terms, its `max_degree` and copies of its float64 arrays on a device."""


def compute_divergence(model: ModelArrays, vectors: Array) -> Array:
    """Return the forces g (N, d): the vectors of each node's incoming edges minus those of its outgoing ones."""
    forces = get_namespace(vectors).zeros(model.data.shape, np.float64)
    for part in iterate_parts(vectors):
        tails, heads = model.edges[part].T
        at_heads = vectors[part].astype(np.float64)
        at_tails = at_heads if model.offsets is None else circle.rotate(at_heads, -model.offsets[part])
        forces = scatter_add(scatter_add(forces, heads, at_heads), tails, at_tails, sign=-1)
    return forces


def compute_node_minima(loss: DataLoss, confidence: Array, data: Array, forces: Array) -> Array:
    """Return the minimum over the sphere of c f(d(x, y)) + <g, x>, for each node.

    At an angle t from the datum y, the minimum of <g, x> is a cos t - b sin t, where a is the component of g along
    y and b is the norm of the orthogonal part. That leaves a problem in t, from 0 to pi.
    """
    along = materialize(sphere.dot(forces, data))
    across = materialize(sphere.norm(forces - along[:, None] * data))
    return loss.minimize_with_linear_term(confidence, along, across)


def compute_node_terms(model: ModelArrays, vectors: Array) -> tuple[Array, Array]:
    """Return the forces (N, d) and the node minima (N,)."""
    forces = compute_divergence(model, vectors)
    minimize = functools.partial(compute_node_minima, model.loss)
    return forces, map_rows(minimize, model.confidence, model.data, forces)


def sum_edge_terms(regularizer: Regularizer, vectors: Array, weights: Array) -> tuple[Array, Array]:
    """Return the sum of psi*(|p|), and the sum of the lengths |p|."""

    def sum_part(part: slice) -> tuple[Array, Array]:
        length = materialize(sphere.norm(vectors[part].astype(np.float64)))
        return regularizer.compute_conjugate(length, weights[part]).sum(), length.sum()

    # NumPy uses pairwise summation, so the error stays within the margin for any number of chunks.
    sums = get_namespace(vectors).asarray(map_parts(sum_part, vectors)).reshape(-1, 2)
    return sums[:, 0].sum(), sums[:, 1].sum()


def compute_device_bound(model: ModelArrays, vectors: Array) -> Array:
    """Return the dual value minus a margin that holds on any float64 device, or -inf if it is not finite.

    The result is also at most the bound that `verify` computes for the same vectors. The four rounding margins cover
    the device's errors in the terms, and the error and the margin of `verify`, with one to spare. They allow a few
    ulps for each library function, and a fused multiply-add only omits a rounding. The sums may have any order.
    """
    xp, (_, minima) = get_namespace(vectors), compute_node_terms(model, vectors)
    conjugate_sum, total_length = sum_edge_terms(model.regularizer, vectors, model.weights)
    node_magnitude = xp.abs(minima).sum()
    margin = 4 * compute_rounding_margin(model, total_length + node_magnitude)
    # No psi* is negative beyond rounding, so their sum is also their magnitude.
    margin += compute_summation_margin(len(minima), node_magnitude)
    margin += compute_summation_margin(len(vectors), xp.abs(conjugate_sum))
    value = minima.sum() - conjugate_sum - margin
    return xp.where(xp.isfinite(value), xp.maximum(value, 0), -np.inf)


def compute_rounding_margin(model: ModelArrays, total_length: Array) -> Array:
    """Bound the rounding error of the dual value, given the sum of the lengths of all vectors p.

    Each node minimum and each psi* is at most a small multiple of the lengths that enter it, and 2-Lipschitz
    in them. A force is a sum of as many vectors as the node has edges. The last term covers underflow.
    """
    return EPS * (256 + 8 * model.data.shape[1] + 2 * model.max_degree) * total_length + 1e-140
