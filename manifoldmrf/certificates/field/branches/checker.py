"""Certificates of the branch relaxation. docs/theory/orientations.md derives the bound.

The array `vectors` has one row per edge, which holds (p, shift, code) for each of B linear branches. Under the
equivalent `code`, the edge costs at least <p, code(x_v) - x_u> - psi*(|p|). The tail takes its part of that, half
of psi* and `+shift`; the head takes the rest and `-shift`. Each end takes half of the constant branch. Whichever
branch a minimizer takes, each end's term is at least its minimum over the possible branches.
"""

import math
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import ball
from manifoldmrf.certificates.field.branches import nodes
from manifoldmrf.certificates.field.branches.edges import find_branches
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.tv import TVModel

_MAX_MAGNITUDE = 1e100
_UNDERFLOW_MARGIN = 1e-140


def count_linear_branches(model: Any) -> int:
    """B for a TV or tiled model: 2 if an edge's second equivalent can cost less than the truncation."""
    symmetry, regularizer = model.symmetry, model.regularizer
    is_short = regularizer.is_truncated and regularizer.scale <= np.pi / 8
    return 1 if symmetry.count == 1 or (is_short and symmetry.angle_factor > 1) else 2


def pack_rows(vectors: np.ndarray, shifts: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(E, B, d), (E, B) and (E, B) -> the array `vectors` (E, B (d + 2))."""
    rows = np.concatenate([vectors, shifts[..., None], codes[..., None]], axis=-1)
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def unpack_rows(model: TVModel, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse of `pack_rows`, which validates the rows."""
    width = model.layout.components + 2
    if rows.shape[1] not in (width, 2 * width) or not np.abs(rows).max(initial=0) < _MAX_MAGNITUDE:
        raise CertificateError(
            f"the certificate's vectors must have {width} or {2 * width} columns below {_MAX_MAGNITUDE:g}"
        )
    entries = rows.astype(np.float64, copy=False).reshape(len(rows), rows.shape[1] // width, width)
    codes = np.clip(entries[..., -1], 0, model.symmetry.count - 1).astype(np.intp)
    if (codes != entries[..., -1]).any():
        raise CertificateError(f"the certificate's codes must be integers below {model.symmetry.count}")
    return entries[..., :-2], entries[..., -2], codes


def compute_lower_bound(model: TVModel, certificate: Certificate) -> float:
    value = compute_node_bounds(model, certificate.get_array("vectors", (len(model.edges), None))).sum()
    # No term of the energy is negative, so 0 is a bound too.
    return max(value, 0.0) if math.isfinite(value) else 0.0


def compute_gap_map(model: TVModel, certificate: Certificate, x: Any) -> np.ndarray:
    rows = certificate.get_array("vectors", (len(model.edges), None))
    return model.layout.scatter(compute_slack(model, rows, model.layout.to_vectors(x)))


def compute_node_bounds(model: TVModel, rows: np.ndarray) -> np.ndarray:
    """Return terms (N,), with their rounding margins subtracted, whose sum bounds the minimum.

    A node's term depends only on the nodes within two edges of it.
    """
    vectors, shifts, codes = unpack_rows(model, rows)
    branches, node_count = find_branches(model, codes), len(model.data)
    values, tail_forces, head_forces = _evaluate_branches(model, vectors, codes)
    is_possible, shifts = branches.is_possible, np.pad(shifts, [(0, 0), (0, 1)])
    halves = np.column_stack([values, branches.constants]) / 2
    sizes = np.abs(halves) + np.abs(shifts)
    sizes[:, :-1] += sphere.norm(vectors)
    is_ambiguous = sphere.dot(is_possible, np.ones(is_possible.shape[1])) > 1
    is_fixed, ambiguous = is_possible & ~is_ambiguous[:, None], np.flatnonzero(is_ambiguous)

    constants, forces, magnitudes = np.zeros(node_count), np.zeros(model.data.shape), np.zeros(node_count)
    parts = []
    for ends, sign, end_forces in zip(model.edges.T, (1, -1), (tail_forces, head_forces), strict=True):
        ends, end_constants = ends.astype(np.intp), halves + sign * shifts
        magnitudes += np.bincount(ends, sphere.dot(sizes, is_possible), node_count)
        constants += np.bincount(ends, sphere.dot(end_constants, is_fixed), node_count)
        for axis, fixed_force in enumerate(np.einsum("ebd,eb->de", end_forces, is_fixed[:, :-1])):
            forces[:, axis] += np.bincount(ends, fixed_force, node_count)
        parts.append(
            (
                ends[ambiguous],
                np.where(is_possible[ambiguous], end_constants[ambiguous], np.inf),
                np.pad(end_forces[ambiguous], [(0, 0), (0, 1), (0, 0)]),
            )
        )
    order = np.argsort(np.concatenate([part[0] for part in parts]), kind="stable")
    slots = nodes.Slots(*(np.concatenate(arrays).take(order, 0) for arrays in zip(*parts, strict=True)))
    factor, loss = model.loss.rescale(model.symmetry.angle_factor, branches.radii)
    minima = nodes.compute_node_minima(loss, factor * model.confidence, model.data, forces, slots)
    return (
        constants
        + minima
        - ball.compute_rounding_margin(model, 1.0) * (4 * magnitudes + np.abs(minima))
        - _UNDERFLOW_MARGIN
    )


def compute_slack(model: TVModel, rows: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return each node's share (N,) of the energy at `point` minus the bound."""
    vectors, shifts, codes = unpack_rows(model, rows)
    point, branches = model.symmetry.align(model.data, point, model.phases), find_branches(model, codes)
    values, tail_forces, head_forces = _evaluate_branches(model, vectors, codes)
    terms = []
    for ends, sign, forces in zip(model.edges.T, (1, -1), (tail_forces, head_forces), strict=True):
        linear = values / 2 + sign * shifts + sphere.dot(forces, point[ends, None])
        options = np.column_stack([linear, branches.constants / 2])
        terms.append(np.where(branches.is_possible, options, np.inf).min(axis=1))
    edge_slack = (model.compute_edge_costs(point) - terms[0] - terms[1]) / 2
    slack = model.compute_node_costs(point) - compute_node_bounds(model, rows)
    for ends, term in zip(model.edges.T, terms, strict=True):
        slack += np.bincount(ends, term + edge_slack, len(point))
    return np.maximum(slack, 0)


def compute_branch_values(model: TVModel, lengths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """-psi*(|p|) for dual vectors of these `lengths`, on edges of these `weights`."""
    factor, regularizer = model.regularizer.untruncated.rescale(model.symmetry.angle_factor, np.pi)
    return -regularizer.compute_conjugate(lengths, factor * weights)


def pull_back_vectors(model: TVModel, vectors: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Vectors (E, d) at the tails, mapped to the heads' frame under the equivalents `codes` (E,)."""
    vectors = model.symmetry.apply(vectors, codes, inverse=True)
    return vectors if model.offsets is None else circle.rotate(vectors, model.offsets)


def _evaluate_branches(
    model: TVModel, vectors: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The linear branches' constants (E, B), and their forces (E, B, d) on the tails and on the heads."""
    head_forces = [pull_back_vectors(model, vectors[:, b], codes[:, b]) for b in range(codes.shape[1])]
    values = compute_branch_values(model, sphere.norm(vectors), model.weights[:, None])
    return values, -vectors, np.stack(head_forces, axis=1)
