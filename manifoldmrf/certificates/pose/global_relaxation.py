"""The checker of Lagrange multipliers for the rotation constraints of a pose graph.

With the blocks X of `quadratic_form`, whose weighted residuals are B X, and with the anchors fixed, the Lagrangian

    L(X) = |B X|^2 - sum_i <multipliers_i, R_i R_i^T - I>      (in the plane, multipliers_i (|R_i|^2 - 1))

equals F on all poses. It is a quadratic with the matrix S = B^T B - multipliers. If S is positive definite,

    min F >= min L = L(X) - g^T S^-1 g,    g = S X,

at any X that agrees with the anchors. The certificate holds the multipliers and such an X. Near the minimizer
g is tiny, so the rounding errors of a sparse factorization of S only have to leave it definite; they barely
lower the bound, even for large positions.

Two additions keep S definite on graphs that are not pure:

- Coordinates that L does not determine, a landmark's rotation rows and the positions of `position_roots`, get the
  penalty w |X' - X|^2. It leaves the minimum, and the value and gradient at X, unchanged.
- Position measurements in space that are nearly coplanar also fit the mirror image. The optional terms
  <A_i, R_i^T> - max over rotations R of <A_i, R> exclude it. They are at most 0 on all poses, so L <= F there.
"""

import math

import numpy as np
from scipy import sparse

from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.margins import EPS, subtract_drift
from manifoldmrf.certificates.pose.quadratic_form import get_quadratic_form
from manifoldmrf.linalg.sparse_ldl import BlockPattern
from manifoldmrf.manifolds import rotations
from manifoldmrf.models.pose import PoseGraph


def compute_lower_bound(model: PoseGraph, certificate: Certificate) -> float:
    """Return the bound, or -inf if S cannot be proved positive definite."""
    size, dim = model.node_count, model.dim
    transfer, weights, anchor_blocks, pattern = get_quadratic_form(model)
    (count, side), rank, anchors = weights.shape, anchor_blocks.shape[2], pattern.anchors
    point = certificate.get_array("point", (size, side, rank)).astype(np.float64)
    point[anchors] = anchor_blocks
    if len(model.pinned) or not model.is_pure:
        # F is invariant under translation, and small coordinates keep the margins small.
        point[:, dim:] -= np.median(point[: model.size, dim:], axis=0)
    stored = certificate.get_array("multipliers", (size, rank, rank)).astype(np.float64)
    stored = (stored + stored.mT) / 2
    stored[anchors], stored[~model.has_rotation] = 0, 0
    if not stored.any():
        return 0.0  # L is F itself, a sum of squares.
    multipliers = np.zeros((size, side, side))
    multipliers[:, :dim, :dim] = stored * np.eye(2) if dim == 2 else stored

    residuals = point.take(pattern.heads, axis=0) - transfer @ point.take(pattern.tails, axis=0)
    forces = weights[:, :, None] * residuals
    energies = np.einsum("eij,eij->e", forces, residuals)
    multiplier_terms = multipliers @ point
    penalties = np.einsum("nij,nij->n", multiplier_terms, point) - np.einsum("nii->n", stored)
    gradient = pattern.sum_at_heads @ forces.reshape(count, -1) - multiplier_terms.reshape(size, -1)
    gradient -= pattern.sum_at_tails @ (transfer.mT @ forces).reshape(count, -1)

    # The margins. `scale` is the diagonal of B^T B plus the multipliers' absolute row sums, and B has k + 1
    # entries in a row, so Cauchy-Schwarz bounds each sum of magnitudes through it.
    row_sums = np.einsum("nij->ni", np.abs(multipliers))
    scale = pattern.sum_at_tails @ np.einsum("ei,eij->ej", weights, transfer**2)
    scale += pattern.sum_at_heads @ weights + row_sums
    magnitudes = np.abs(point)
    magnitudes[:, :dim] += 4
    # The computed residuals define a nearby problem, whose residuals differ from the true ones by a vector no
    # longer than `drift`, at all poses. That also covers the rounding of the measurements and the anchors.
    drift = 8 * EPS * math.sqrt((side + 1) * np.einsum("ni,nij->", scale, magnitudes**2))
    rotation_norms = np.sqrt(np.einsum("nij,nij->n", point[:, :dim], point[:, :dim]))[:, None]
    value = energies.sum() - penalties.sum()
    value -= EPS * (count + size + 16) * (energies.sum() + np.abs(penalties).sum())
    value -= EPS * 32 * (row_sums * (1 + rotation_norms**2)).sum()
    summation_error = EPS * (np.bincount(model.edges.ravel(), minlength=size)[:, None] + side + 4)
    incident = pattern.sum_at_tails @ energies + pattern.sum_at_heads @ energies
    gradient_error = summation_error * (np.sqrt(scale * incident[:, None]) + row_sums * rotation_norms)
    if model.sensor_offsets is not None and model.tau is not None:
        # Composing an offset with a measurement can cancel, which `scale` does not show.
        drift += 64 * EPS * math.sqrt(model.tau @ (model.sensor_offsets[:, :dim] ** 2).sum(axis=1))
    if dim == 3 and "linear_terms" in certificate.arrays:
        linear = certificate.get_array("linear_terms", (size, 3, 3)).astype(np.float64)
        linear[anchors], linear[~model.has_rotation] = 0, 0
        value += _bound_linear_terms(linear, point[:, :3])
        gradient = gradient.reshape(size, side, rank)
        gradient[:, :3] += linear / 2
        gradient_error[:, :3] += EPS * np.abs(gradient[:, :3]).max(axis=2)
    if not model.is_pure:
        is_undetermined = np.zeros((size, side), bool)
        is_undetermined[~model.has_rotation, :dim], is_undetermined[model.position_roots, dim:] = True, True
        penalty_weights = np.where(scale > 0, scale, 1.0) * is_undetermined
        multipliers.reshape(size, -1)[:, :: side + 1] -= penalty_weights
        scale += penalty_weights
    gradient[anchors], gradient_error[anchors], scale[anchors] = 0, 0, 1

    value -= _bound_descent(
        pattern,
        pattern.assemble(transfer, weights, -multipliers),
        (summation_error * (side + 1) * scale).reshape(-1, 1),
        scale.reshape(-1, 1),
        gradient.reshape(-1, rank),
        gradient_error.reshape(-1, 1),
    )
    if not math.isfinite(value + drift):
        return -math.inf
    return subtract_drift(value, drift)


def _bound_linear_terms(linear: np.ndarray, frames: np.ndarray) -> float:
    """Bound sum_i <A_i, frames_i> - h(A_i) from below, where h(A) is the maximum of <A, R> over the rotations."""
    supports = np.linalg.eigvalsh(rotations.build_quaternion_forms(linear))[:, -1]
    terms = np.einsum("nij,nij->n", linear, frames) - supports
    magnitudes = np.einsum("nij,nij->", np.abs(linear), 1 + np.abs(frames))
    return float(terms.sum() - EPS * (128 * magnitudes + (len(terms) + 16) * np.abs(terms).sum()))


def _bound_descent(
    pattern: BlockPattern,
    upper: sparse.csc_array,
    error: np.ndarray,
    scale: np.ndarray,
    gradient: np.ndarray,
    gradient_error: np.ndarray,
) -> float:
    """Bound g^T S^-1 g from above, or return inf. S is at least `upper` - diag(error), and g is near `gradient`.

    It factors S - diag(margin) as P = L D L^T. If D is positive, and the margin exceeds all rounding errors by
    `surplus`, then S >= P + diag(surplus), and for any w, g^T S^-1 g <= w^T D w + |g - L D w|^2 / surplus.
    """
    diagonal_indices = upper.indptr[1:] - 1
    diagonal = upper.data[diagonal_indices]
    # The errors are computed from the factor, so the first margin is an estimate.
    margin, factor = 2 * error + EPS * (512 + 4 * len(scale)) * scale, None
    for _ in range(3):
        upper.data[diagonal_indices] = diagonal - margin[:, 0]
        try:
            if factor is None:
                factor = pattern.factorize(upper)
            else:
                factor.update(upper)
        except ZeroDivisionError:
            return math.inf
        pivots, order = factor.pivots[:, None], factor.order
        # Entry (i, j) of L D L^T sums min(k_i, k_j) <= sqrt(k_i k_j) terms, where k counts a row of L. So its
        # error is at most that many roundoffs of |L| |D| |L|^T (Higham, Accuracy and Stability, chapter 10).
        # A symmetric error E lies below diag(|E| s / s) for any positive s; this s balances the rows' units.
        terms = factor.row_counts[:, None] + 4.0
        probe = np.sqrt(terms / scale[order])
        scaled_probe = np.abs(pivots) * factor.multiply(probe, transposed=True, absolute=True)
        required_margin = error + EPS * (scale + margin)
        required_margin[order] += EPS * terms * factor.multiply(scaled_probe, absolute=True) / probe
        surplus = margin - required_margin
        if (pivots > 0).all() and (surplus >= margin / 8).all():
            step, ordered = factor.solve(gradient)[order], gradient[order]
            w = factor.multiply(step, transposed=True)
            scaled = pivots * w
            residual = np.abs(ordered - factor.multiply(scaled)) + gradient_error[order]
            residual += EPS * terms * (np.abs(ordered) + factor.multiply(np.abs(scaled), absolute=True))
            descent = float((scaled * w).sum() + (residual**2 / surplus[order]).sum())
            return descent * (1 + EPS * (w.size + 32))
        if not (pivots > 0).all() and (margin < 2 * required_margin).all():
            break
        margin = 1.5 * required_margin
    return math.inf
