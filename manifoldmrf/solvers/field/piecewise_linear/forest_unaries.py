"""Piecewise-linear minorants of the data terms on a forest, and the refinement of their knots."""

from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import internal_function, scalar_kernel
from manifoldmrf.certificates.field.piecewise_linear.minima import evaluate_smooth_part
from manifoldmrf.manifolds.circle import TWO_PI
from manifoldmrf.terms.data_loss import LossCoefficients
from manifoldmrf.terms.kernels import get_piecewise_curvature


class Unaries(NamedTuple):
    """The data terms, in the nodes' frames. Node u's minorant has knots[starts[u] : starts[u + 1]]."""

    loss: LossCoefficients
    data: np.ndarray
    confidence: np.ndarray
    starts: np.ndarray
    knots: np.ndarray


@internal_function
def write_unary_kinks(unaries: Unaries, node: int, kinks: np.ndarray) -> int:
    """Write a minorant of the loss: l1 itself, or a smooth one's chords minus their interpolation error."""
    datum, confidence = unaries.data[node], unaries.confidence[node]
    if confidence == 0:
        return 0
    if unaries.loss.slope > 0 and unaries.loss.threshold == 0:
        index = int(datum >= np.pi)
        kinks[index, 0], kinks[index, 1] = datum, 2 * confidence
        kinks[1 - index, 0], kinks[1 - index, 1] = datum + (1 - 2 * index) * np.pi, -2 * confidence
        return 2
    knots = unaries.knots[unaries.starts[node] : unaries.starts[node + 1]]
    count = len(knots)
    for knot in range(count):
        t = knots[knot] - datum
        t -= TWO_PI * round(t / TWO_PI)
        width = max(_get_cell_width(knots, knot), _get_cell_width(knots, knot - 1 if knot else count - 1))
        kinks[knot, 0] = knots[knot]
        kinks[knot, 1] = evaluate_smooth_part((unaries.loss, confidence, 0.0, 0.0), t)[0]
        kinks[knot, 1] -= confidence * _bound_interpolation_error(unaries.loss, abs(t) - width, width)
    start = kinks[0, 1]
    before = (start - kinks[count - 1, 1]) / _get_cell_width(knots, count - 1)
    for knot in range(count):
        slope = ((kinks[knot + 1, 1] if knot + 1 < count else start) - kinks[knot, 1]) / _get_cell_width(
            knots, knot
        )
        kinks[knot, 1], before = slope - before, slope
    return count


@internal_function
def _bound_interpolation_error(loss: LossCoefficients, distance: float, width: float) -> float:
    """The maximum of the chord minus the loss, over a cell of `width` that starts at `distance` from the datum."""
    piecewise = min(get_piecewise_curvature(loss, distance) * (width * width) / 8, loss.slope * width / 2)
    return loss.chordal * (width * width) / 8 + piecewise


@internal_function
def _get_cell_width(knots: np.ndarray, cell: int) -> float:
    return (knots[cell + 1] if cell + 1 < len(knots) else knots[0] + TWO_PI) - knots[cell]


def refine_knots(
    unaries: Unaries, angles: np.ndarray, min_error: float, levels: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Bisect the cells near each node's angle, up to `levels` times or until their error is below `min_error`.

    Returns:
        The new starts and knots, and a bound on the old minorants' total error at `angles`.
    """
    # A level bisects about five cells of a node. The unused capacity is never written, so it occupies no memory.
    capacity = len(unaries.knots) + 16 * levels * np.count_nonzero(np.diff(unaries.starts))
    starts, knots = np.zeros(len(angles) + 1, np.int64), np.empty(capacity)
    minorant_error = _bisect_cells(unaries, angles, min_error, 2**levels, np.empty(levels + 1), starts, knots)
    return starts, knots[: starts[-1]], minorant_error


@scalar_kernel
def _bisect_cells(
    unaries: Unaries,
    angles: np.ndarray,
    min_error: float,
    max_parts: int,
    ends: np.ndarray,
    starts: np.ndarray,
    knots: np.ndarray,
) -> float:
    """Split each cell into at most `max_parts`, while `knots` has capacity. `ends` is the stack of pending ends."""
    minorant_error, size, spare_capacity = 0.0, 0, len(knots) - len(unaries.knots)
    for node in range(len(angles)):
        node_knots, angle = unaries.knots[unaries.starts[node] : unaries.starts[node + 1]], angles[node]
        confidence, max_width = unaries.confidence[node], 0.0
        for cell in range(len(node_knots)):
            left, depth, ends[0] = node_knots[cell], 0, node_knots[cell] + _get_cell_width(node_knots, cell)
            min_width = (ends[0] - left) / max_parts * 1.5
            while depth >= 0:
                width, distance = ends[depth] - left, abs(angle - (left + ends[depth]) / 2)
                distance = min(distance, TWO_PI - distance)
                max_width = max(max_width, width) if distance < 0.75 * width else max_width
                if (
                    distance < 2.25 * width
                    and spare_capacity > 0
                    and width > max(min_width, 1e-10)
                    and confidence * _bound_interpolation_error(unaries.loss, 0.0, width) > min_error
                ):
                    depth, spare_capacity = depth + 1, spare_capacity - 1
                    ends[depth] = left + width / 2
                else:
                    knots[size], left = left, ends[depth]
                    size, depth = size + 1, depth - 1
        starts[node + 1] = size
        minorant_error += confidence * _bound_interpolation_error(unaries.loss, 0.0, max_width)
    return minorant_error
