"""A statistical test of the energy against the noise that the information matrices state."""

import math
from typing import Any

import numpy as np

from manifoldmrf.models.pose import PoseGraph

# An upper bound on the false positive rate of each of the two tests, under the stated noise.
_FALSE_POSITIVE_RATE = 1e-3


def _count_redundant_terms(graph: PoseGraph) -> tuple[int, int]:
    """Count the translation terms and the rotation terms of F in excess of the positions and rotations to fit."""
    free_count = graph.node_count - len(graph.anchors[0])
    translation_count = 0 if graph.tau is None else np.count_nonzero(graph.tau) + len(graph.position_roots)
    rotation_count = np.count_nonzero(graph.kappa) + len(graph.rotation_roots)
    return max(int(translation_count) - free_count, 0), max(int(rotation_count) - free_count, 0)


def implausibility(graph: PoseGraph, x: Any) -> str | None:
    """Test whether the minimum of F is too high for the noise that the information matrices state.

    Args:
        graph: The pose graph.
        x: A minimizer of F, such as `result.x`.

    Returns:
        A description of the failed test, or None if both the total and the largest term are plausible, or if the
        graph has no information matrices or no cycle.

    Raises:
        InputError: `x` has the wrong shape.
    """
    if graph.information is None or not any(term_counts := _count_redundant_terms(graph)):
        return None
    energies = graph.compute_edge_energies(x)
    # An edge's term is a weighted sum of squared standard normals. In 3-D, g2o's convention for the rotation block
    # gives the weight 4 and GTSAM's gives 1; the test allows for both.
    weights = np.array([1, 1, 2] if graph.dim == 2 else [1, 1, 1, 4, 4, 4])
    copies = np.repeat(term_counts, [graph.dim, len(weights) - graph.dim])
    worst_index = int(energies.argmax())
    if energies.sum() > _compute_tail_bound(weights, copies, _FALSE_POSITIVE_RATE):
        finding = f"the energy {energies.sum():.6g} is implausible for the stated noise, which explains about {copies @ weights:.6g}"
        return f"{finding}; the worst edge is {graph.describe_edge(worst_index)}"
    if energies[worst_index] > _compute_tail_bound(weights, 1, _FALSE_POSITIVE_RATE / len(energies)):
        return f"{graph.describe_edge(worst_index)}: the edge's cost {energies[worst_index]:.6g} is implausible for its stated noise"
    return None


def _compute_tail_bound(weights: np.ndarray, copies: np.ndarray | int, probability: float) -> float:
    """Return a value that a weighted chi-squared sum exceeds with at most `probability` (Laurent and Massart)."""
    log_inverse = -math.log(probability)
    return (
        np.sum(copies * weights)
        + 2 * math.sqrt(np.sum(copies * weights**2) * log_inverse)
        + 2 * weights.max() * log_inverse
    )
