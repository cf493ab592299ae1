"""The checker of one sum of squares per edge of a pose graph.

With b_e the `Basis` of an edge's poses, their positions relative to `centers`, and any matrices L_e,

    F >= F - sum_e |L_e^T b_e|^2 = constant + remainder.

The certificate holds the centers and the L_e. The edges' potentials cancel in this sum, so a good certificate
has a negligible remainder. Where F is below the constant, each position is within a known radius of its center,
which bounds every monomial of the remainder. F does not depend on an anchor's variables, so its radius is zero.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.margins import EPS, subtract_drift
from manifoldmrf.certificates.pose.basis import MAX_ORDER, get_basis
from manifoldmrf.certificates.pose.quadratic_form import get_quadratic_form
from manifoldmrf.models.pose import PoseGraph


def compute_lower_bound(model: PoseGraph, certificate: Certificate) -> float:
    if not model.is_pure:
        raise CertificateError(
            "a lifted certificate cannot bound a graph with landmarks, priors or zero weights"
        )
    order = int(certificate.get_array("order", (), "iu"))
    if not 1 <= order <= MAX_ORDER[model.dim]:
        raise CertificateError(f"the certificate's order is {order}; the limit is {MAX_ORDER[model.dim]}")
    basis, count = get_basis(model.dim, model.has_positions, order), len(model.edges)
    width = len(basis.functions)
    factors = certificate.get_array("factors", (count, width, width)).astype(np.float64)
    centers = certificate.get_array("centers", (model.size, model.dim)).astype(np.float64)
    centers[model.anchors[0]] = model.anchors[1][:, :-1, -1]

    rows, weights = build_residual_rows(model, centers, width)
    grams = rows.mT @ (weights * rows) - factors @ factors.mT
    coefficients = grams.reshape(count, -1) @ basis.expansion.T
    at_tail, at_head = basis.exponents.sum(axis=2).T > 0
    constant = float(coefficients[:, ~at_tail & ~at_head].sum())
    if not 0 < constant < math.inf:
        return 0.0  # F is a sum of squares itself.

    # Every monomial is at most `bounds`. Those of one pose are summed over its edges first.
    radius = compute_radii(model, centers, constant)
    powers = basis.exponents[:, :, basis.unit_size :].sum(axis=2)
    bounds = (radius[model.edges][:, None, :] ** powers).prod(axis=2)
    remainder = (np.abs(coefficients) * bounds)[:, at_tail & at_head].sum()
    monomials = np.concatenate(
        [basis.exponents[at_tail & ~at_head, 0], basis.exponents[at_head & ~at_tail, 1]]
    )
    monomials, slots = np.unique(monomials, axis=0, return_inverse=True)
    tail_slots, head_slots = np.split(slots.ravel(), [np.count_nonzero(at_tail & ~at_head)])
    at_poses = np.zeros((model.size, len(monomials)))
    np.add.at(at_poses, (model.edges[:, :1], tail_slots), coefficients[:, at_tail & ~at_head])
    np.add.at(at_poses, (model.edges[:, 1:], head_slots), coefficients[:, at_head & ~at_tail])
    remainder += (np.abs(at_poses) * radius[:, None] ** monomials[:, basis.unit_size :].sum(axis=1)).sum()

    # The margins. Each coefficient comes from a chain of at most `terms` roundings of these magnitudes.
    magnitudes = np.abs(rows).mT @ (weights * np.abs(rows)) + np.abs(factors) @ np.abs(factors).mT
    magnitudes = magnitudes.reshape(count, -1) @ abs(basis.expansion).T
    terms = width + np.diff(basis.expansion.indptr) + np.bincount(model.edges.ravel()).max() + 8
    remainder += EPS * ((magnitudes * bounds * terms).sum() + count * np.abs(coefficients[:, 0]).sum())
    value = constant - remainder * (1 + EPS * (coefficients.size + at_poses.size + 8))
    # The rounded rows define a nearby problem, whose residuals differ by a vector no longer than `drift`.
    lengths = np.abs(model.measurements[:, :-1, -1]).sum(axis=1) + np.abs(centers[model.edges]).sum(
        axis=(1, 2)
    )
    squares = 9 * model.kappa.sum() + (0 if model.tau is None else 3 * model.tau @ lengths**2)
    drift = 64 * EPS * math.sqrt(squares)
    if not math.isfinite(value + drift):
        return 0.0
    return subtract_drift(value, drift)


def build_residual_rows(graph: PoseGraph, centers: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, weights) such that an edge's term of F is `sum(weights * (rows @ b)^2)`, for b of this `width`."""
    transfer, weights, anchor_blocks, pattern = get_quadratic_form(graph)
    count, rank, size = len(transfer), anchor_blocks.shape[2], anchor_blocks[0].size
    offsets, free = np.zeros((graph.size, size)), np.ones(graph.size)
    if graph.has_positions:
        offsets[:, -graph.dim :] = centers
    offsets[pattern.anchors], free[pattern.anchors] = anchor_blocks.reshape(-1, size), 0
    transfer = np.kron(transfer, np.eye(rank))
    rows = np.zeros((count, size, width))
    rows[:, :, 0] = offsets[pattern.heads] - np.einsum("eij,ej->ei", transfer, offsets[pattern.tails])
    rows[:, :, 1 : 1 + size] = -transfer * free[pattern.tails, None, None]
    rows[:, :, 1 + size : 1 + 2 * size] = np.eye(size) * free[pattern.heads, None, None]
    return rows, np.repeat(weights, rank, axis=1)[:, :, None]


def compute_radii(graph: PoseGraph, centers: np.ndarray, level: float) -> np.ndarray:
    """Bound each position's distance from its center where F <= `level`, if the anchors are at their centers."""
    if graph.tau is None:
        return np.zeros(graph.size)
    steps = np.linalg.norm(graph.measurements[:, :-1, -1], axis=1) + np.sqrt(level / graph.tau)
    steps += np.linalg.norm(centers[graph.edges[:, 1]] - centers[graph.edges[:, 0]], axis=1)
    # The lengths of parallel edges are summed, which only lengthens a path.
    adjacency = sparse.csr_array((steps + 1e-100, graph.edges.T.astype(np.int32)), shape=(graph.size,) * 2)
    distances = csgraph.dijkstra(adjacency, directed=False, indices=graph.anchors[0], min_only=True)
    return distances * (1 + EPS * (len(steps) + 16))
