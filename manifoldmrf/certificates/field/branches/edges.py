"""The branches of each edge that a global minimizer can take.

An edge's cost is a minimum over the equivalents of its head, and over the truncation. A certificate lists B of
the equivalents, each a *linear branch*. One *constant branch*, the last, covers all others and the truncation.
"""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.tv import TVModel

_ANGLE_MARGIN = 1e-6
"""In radians. It covers the error of an arccosine near 1, for up to a thousand components."""
_CHUNK_EDGES = 4096


class Branches(NamedTuple):
    """What the data alone imply about the branches."""

    radii: np.ndarray
    """(N,) the largest angle between a minimizer and its datum."""
    is_possible: np.ndarray
    """(E, B + 1): False where the branch is not the cheapest anywhere within the radii."""
    constants: np.ndarray
    """(E,) the least cost of the constant branch within the radii; 0 where it is not possible."""


def compute_radii(model: TVModel) -> np.ndarray:
    """Bound the angle between each node of a global minimizer and its datum, for the nearest equivalent.

    Moving a node towards its datum raises the edge costs by at most the sum of their weights per radian, and
    each by at most its maximum. The data term cannot fall by more than that.
    """
    node_count, symmetry = len(model.data), model.symmetry
    total_weights = sum(np.bincount(ends, model.weights, node_count) for ends in model.edges.T)
    slopes = np.divide(
        total_weights * (1 + 1e-6), model.confidence, np.full(node_count, np.inf), where=model.confidence > 0
    )
    costs = np.multiply(slopes, model.regularizer.maximum, np.zeros(node_count), where=slopes > 0)
    radii = model.loss.compute_max_distance(slopes, costs) / symmetry.angle_factor
    return np.minimum(radii, np.pi / 2 if symmetry.count > 1 else np.pi)


def find_branches(model: TVModel, codes: np.ndarray) -> Branches:
    """Evaluate the branches, given the codes (E, B) of the listed equivalents."""
    radii, symmetry, regularizer = compute_radii(model), model.symmetry, model.regularizer
    is_possible, constants = np.empty((len(codes), codes.shape[1] + 1), bool), np.empty(len(codes))
    margin = _ANGLE_MARGIN * max(model.layout.components / 1000, 1)
    for part in iterate_chunks(len(codes), _CHUNK_EDGES):
        tails, heads = model.edges[part].T
        listed, unlisted = _compute_angles(model, part, codes[part])
        reach = radii[tails] + radii[heads] + margin
        nearest = np.minimum(listed.min(axis=0), unlisted)
        upper = regularizer.evaluate(symmetry.angle_factor * (nearest + reach))
        lower = regularizer.untruncated.evaluate(symmetry.angle_factor * np.maximum(listed - reach, 0))
        constant = regularizer.evaluate(symmetry.angle_factor * np.maximum(unlisted - reach, 0))
        is_possible[part, :-1], is_possible[part, -1] = (lower <= upper).T, constant <= upper
        constants[part] = model.weights[part] * np.where(constant <= upper, constant, 0)
    return Branches(radii, is_possible, constants)


def _compute_angles(model: TVModel, part: slice, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The angles (B, n) between the data under each code, and a lower bound (n,) under all other codes.

    They are infinite for the code of another phase, and where there is no other code.
    """
    symmetry, (tails, heads) = model.symmetry, model.get_edge_ends(model.data, part)
    listed, unlisted = np.empty(codes.shape[::-1]), np.empty(len(codes))
    rows = np.arange(len(codes))
    if symmetry.operators is not None and codes.shape[1] == 1:
        # Most neighbours are close without a search. The triangle inequality then bounds the other equivalents.
        listed[0] = _to_angles(sphere.dot(tails, heads) * np.where(codes[:, 0] == 1, -1, 1))
        unlisted[:] = symmetry.separation - listed[0]
        rows = np.flatnonzero((codes[:, 0] > 1) | (listed[0] > np.pi / 72))
        tails, heads = tails.take(rows, 0), heads.take(rows, 0)
    cosines = symmetry.compute_cosines(tails, heads, select_phases(model.phases, model.edges[part, 0][rows]))
    entries = np.arange(len(rows)), codes[rows].T
    listed[:, rows] = _to_angles(cosines[entries])
    cosines[entries] = -np.inf
    unlisted[rows] = _to_angles(cosines[entries[0], cosines.argmax(axis=1)])
    return listed, unlisted


def _to_angles(cosines: np.ndarray) -> np.ndarray:
    return np.where(cosines > -np.inf, np.arccos(np.clip(cosines, -1, 1)), np.inf)
