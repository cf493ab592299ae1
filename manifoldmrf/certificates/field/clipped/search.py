"""Lower bounds on c f(d(x, y)) + <g, x> + a node's clipped potentials, by branch and bound over the sphere.

The central projections of a cube's faces cover the sphere. They are bisected repeatedly, and each cell lies in
a spherical cap. At the distance t from the cap's centre, the function is at least v - s t + k t^2 / 2, with the
value v and the gradient norm s at the centre, and the minimum curvature k in the cap.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from manifoldmrf._utils.compilation import inline_function, scalar_kernel
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.terms.data_loss import LossCoefficients
from manifoldmrf.terms.kernels import differentiate_piecewise, evaluate_piecewise, get_piecewise_curvature

MAX_CONFIDENCE_RATIO = 1e6
"""The confidence is capped at this multiple of the node's forces, which lowers the function and the margin."""
_MAX_CELLS = 4096
"""The search for one node stops before a level has more cells than this."""
_MAX_BISECTIONS = 40
_NODES_PER_JOB = 256
_MAX_COMPONENTS = 8
"""With more components, `_MAX_CELLS` cells give no useful bound."""


class NodeFunctions(NamedTuple):
    """The functions c f(d(x, y)) + <g, x> + clipped potentials of n nodes, as `bound_cap` reads them."""

    confidence: np.ndarray
    data: np.ndarray
    forces: np.ndarray
    starts: np.ndarray
    """(n + 1,) each node's first row of `terms`."""
    terms: np.ndarray
    """A row for each clipped potential: its axis, w, |p|, and the sine and the angle at which its band ends."""
    margin: np.ndarray
    """(n,) bounds the rounding error of `bound_cap`. It is infinite where a square could overflow."""


def build_node_functions(
    model: TVModel,
    nodes: np.ndarray,
    forces: np.ndarray,
    signs: scipy.sparse.csr_array,
    vectors: np.ndarray,
    weights: np.ndarray,
    other_weights: np.ndarray | float = 0.0,
) -> NodeFunctions:
    """Row u of `signs` selects the `vectors` (M, d) and `weights` (M,) that enter at `nodes[u]`, and their signs.

    `other_weights` (n,) is the weight of each node's edges that the caller handles itself.
    """
    count, d = forces.shape
    degree = np.diff(signs.indptr)
    term_nodes = np.repeat(np.arange(count), degree)
    signed, weights = vectors[signs.indices] * signs.data[:, None], weights[signs.indices]
    length = sphere.norm(signed)
    size = sphere.norm(forces) + np.bincount(term_nodes, length, count) + other_weights
    # With a kink, a confidence above the forces already fixes the node. More would only add to a subtree's error.
    max_ratio = 2.0 if model.loss.has_kink and np.any(other_weights) else MAX_CONFIDENCE_RATIO
    confidence = np.minimum(model.confidence[nodes], max_ratio * size)
    size += np.pi * confidence
    # A cell's bound has one part per term, each below 10 times its size and accurate to a few ulps per component.
    margin = EPS * 32 * (16 + d + degree) * size + 1e-140

    # A vector no longer than its weight has a linear potential, and is added to the forces.
    is_clipped = (length > weights) & (length > 1e-150)
    forces = forces.copy()
    np.add.at(forces, term_nodes[~is_clipped], signed[~is_clipped])
    length, weights = length[is_clipped], weights[is_clipped]
    band = np.arccos(weights / length)
    terms = np.column_stack([signed[is_clipped] / length[:, None], weights, length, np.sin(band), band])
    starts = np.searchsorted(term_nodes[is_clipped], np.arange(count + 1))
    data = np.ascontiguousarray(model.data[nodes])
    return NodeFunctions(confidence, data, forces, starts, terms, np.where(size < 1e100, margin, np.inf))


def search_node_minima(
    model: TVModel,
    nodes: np.ndarray,
    forces: np.ndarray,
    signs: scipy.sparse.csr_array,
    vectors: np.ndarray,
    weights: np.ndarray,
    accuracy: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower bound for each node, rounding included, and the best point found.

    The search for a node stops once its bound is within `accuracy` of the best value. The other arguments are those
    of `build_node_functions`.
    """
    count, d = forces.shape
    if d > _MAX_COMPONENTS:
        return np.full(count, -np.inf), model.data[nodes]
    confidence, data, forces, starts, terms, margin = build_node_functions(
        model, nodes, forces, signs, vectors, weights
    )
    accuracies, loss = np.maximum(accuracy, margin), model.loss.coefficients
    minima, points = np.empty(count), data.copy()

    def search_chunk(part: slice) -> None:
        functions = (confidence[part], data[part], forces[part], starts[part.start :], terms)
        cells = np.empty((2, _MAX_CELLS, d)), np.empty((2, _MAX_CELLS), np.int64), np.empty(_MAX_CELLS)
        scratch = np.empty(d - 1), np.empty(d), np.empty(d)
        _run_branch_and_bound(loss, *functions, accuracies[part], points[part], minima[part], cells, scratch)

    map_in_threads(search_chunk, iterate_chunks(count, _NODES_PER_JOB))
    return np.where(np.isfinite(margin), minima - margin, -np.inf), points


@scalar_kernel
def _run_branch_and_bound(
    loss: LossCoefficients,
    confidence: np.ndarray,
    data: np.ndarray,
    forces: np.ndarray,
    starts: np.ndarray,
    terms: np.ndarray,
    accuracy: np.ndarray,
    points: np.ndarray,
    minima: np.ndarray,
    cell_arrays: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    """Write each node's best point to `points`, and its bound to `minima`."""
    count, d = data.shape
    # A cell is its centre on the cube and the axis of its face. All cells of a level have one shape.
    centres, faces, bounds = cell_arrays
    half_widths, x, slope = scratch
    levels = _MAX_BISECTIONS * (d - 1)
    for node in range(count):
        function = (
            loss,
            confidence[node],
            data[node],
            forces[node],
            terms[starts[node] : starts[node + 1]],
        )
        cells, min_value, min_bound = 2 * d, np.inf, np.inf
        for i in range(d - 1):
            half_widths[i] = 1
        for cell in range(cells):
            faces[0, cell] = cell // 2
            for i in range(d):
                centres[0, cell, i] = (1 - 2 * (cell % 2)) * (i == cell // 2)
        for level in range(levels):
            current, following, diagonal = level % 2, 1 - level % 2, math.sqrt(dot(half_widths, half_widths))
            for cell in range(cells):
                inverse_norm = 1 / math.sqrt(dot(centres[current, cell], centres[current, cell]))
                for i in range(d):
                    x[i] = centres[current, cell, i] * inverse_norm
                value, bounds[cell] = bound_cap(function, x, diagonal * inverse_norm, slope)
                if value < min_value:
                    min_value = value
                    for i in range(d):
                        points[node, i] = x[i]
            cutoff, open_count = min_value - accuracy[node], 0
            for cell in range(cells):
                open_count += bounds[cell] < cutoff
            if 2 * open_count > _MAX_CELLS or level == levels - 1:
                cutoff = -np.inf
            side, children = level % (d - 1), 0
            half_widths[side] /= 2
            for cell in range(cells):
                if not bounds[cell] < cutoff:
                    min_bound = min(min_bound, bounds[cell])
                    continue
                for sign in (-1, 1):
                    for i in range(d):
                        centres[following, children, i] = centres[current, cell, i]
                    centres[following, children, side + (side >= faces[current, cell])] += (
                        sign * half_widths[side]
                    )
                    faces[following, children] = faces[current, cell]
                    children += 1
            cells = children
            if cells == 0:
                break
        minima[node] = min_bound


@inline_function
def bound_cap(function: tuple, x: np.ndarray, sine: float, slope: np.ndarray) -> tuple[float, float]:
    """Return the value at x, and a lower bound in the cap around x whose radius has this `sine`."""
    loss, confidence, datum, force, terms = function
    if sine > 0.9:
        return np.inf, -np.inf
    d, cosine = len(x), math.sqrt(1 - sine * sine)
    radius = sine + 0.32 * sine**3  # At least arcsin(sine).
    for i in range(d):
        slope[i] = 0

    value, across = _decompose_vector(force, x)
    _add_tangent(slope, 1.0, force, x, value)
    curvature = -max(value, value * cosine) - across * sine
    # Near a cone's apex, a term's Lipschitz constant gives a better bound than its curvature.
    max_decrease = 0.0

    along, across = _decompose_vector(datum, x)
    far_sine, far_cosine = across * cosine + along * sine, along * cosine - across * sine
    if loss.chordal != 0:
        chordal = confidence * loss.chordal
        value += chordal * (1 - along)
        _add_tangent(slope, -chordal, datum, x, along)
        curvature += chordal * (far_cosine if far_sine > 0 else -1.0)
    if loss.slope != 0:
        angle = math.atan2(across, along)
        derivative = confidence * differentiate_piecewise(loss, angle)
        value += confidence * evaluate_piecewise(loss, angle)
        if angle + 2 * radius < math.pi:
            _add_tangent(slope, -derivative / max(across, EPS), datum, x, along)
            # The Hessian's eigenvalues are f'' >= 0 and f' cot t. In the quadratic piece the second is smaller.
            cotangent = far_cosine / far_sine
            if cotangent < 0:
                curvature += confidence * cotangent * differentiate_piecewise(loss, angle + radius)
            else:
                curvature += (
                    confidence * get_piecewise_curvature(loss, angle + radius) * cotangent * (angle + sine)
                )
        else:
            max_decrease += derivative * radius

    for k in range(len(terms)):
        axis, weight, length = terms[k], terms[k, d], terms[k, d + 1]
        band_sine, band = terms[k, d + 2], terms[k, d + 3]
        along, across = _decompose_vector(axis, x)
        if abs(along) < band_sine:
            value += weight * math.asin(along)
        else:
            value += math.copysign(weight * band + length * (abs(along) - band_sine), along)
        # At elevation e the curvature is -|p| sin e outside the band, and between 0 and -w tan e inside it.
        top_sine, top_cosine = along * cosine + across * sine, across * cosine - along * sine
        if length * top_cosine > weight:
            concavity = weight * max(top_sine, 0.0) / top_cosine
        else:
            concavity = length * (1.0 if top_cosine < 0 and along > 0 else top_sine)
        if concavity * radius < 2 * weight:
            _add_tangent(slope, length if length * across < weight else weight / across, axis, x, along)
            curvature -= concavity
        else:
            max_decrease += weight * radius

    gradient_norm = math.sqrt(dot(slope, slope))
    step = gradient_norm / curvature if gradient_norm < curvature * radius else radius
    return value, value - max_decrease - step * (gradient_norm - curvature * step / 2)


@inline_function
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(b)):
        total += a[i] * b[i]
    return total


@inline_function
def _decompose_vector(vector: np.ndarray, x: np.ndarray) -> tuple[float, float]:
    """Return the component of `vector[:len(x)]` along x, and the norm of the orthogonal part."""
    along, squared = dot(vector, x), 0.0
    for i in range(len(x)):
        squared += (vector[i] - along * x[i]) ** 2
    return along, math.sqrt(squared)


@inline_function
def _add_tangent(total: np.ndarray, factor: float, vector: np.ndarray, x: np.ndarray, along: float) -> None:
    for i in range(len(x)):
        total[i] += factor * (vector[i] - along * x[i])
