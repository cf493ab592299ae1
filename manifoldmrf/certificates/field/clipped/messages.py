"""A piecewise affine minorant of the message m(y) = min over x of h(x) + w d(x, y), for a piecewise affine h.

For any vector q, w d(x, y) >= <q, y - x> - psi*(|q|), as in the ball relaxation. With one q for each pair of cells,
the minimum over the pair splits into two linear problems. The error is of second order in the cells' widths.

A cell's slope interpolates m at its corners. So neighbouring cells agree on their common side, and the error does not
grow when a message passes through many edges.
"""

import math

import numpy as np

from manifoldmrf._utils.compilation import inline_function, internal_function, scalar_kernel
from manifoldmrf.certificates.field.clipped.cells import (
    CENTRE,
    CORNERS,
    FACE_COUNT,
    MAX_DEPTH,
    SINE,
    ZERO,
    Partition,
    Vector,
    add_scaled,
    bound_linear,
    cross,
    descend_to_leaf,
    dot,
    get_vector,
    scale,
    set_vector,
)
from manifoldmrf.certificates.margins import EPS


def compute_message(
    source: Partition, function: np.ndarray, weight: float, target: Partition
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minorant on `target`, up to rounding, and an estimate (n,) of its error on each leaf.

    It overwrites the rows of `function` that are not leaves of `source`.
    """
    message, errors = np.zeros((len(target.children), 4)), np.zeros(len(target.children))
    stack, cache = np.zeros(FACE_COUNT + 3 * MAX_DEPTH + 4, np.int64), np.full((2 * len(errors), 2), np.nan)
    _compute_message(*source, function, weight, *target, message, errors, stack, cache)
    return message, errors


@inline_function
def _bound_parents(geometry: np.ndarray, children: np.ndarray, function: np.ndarray) -> None:
    """Give each divided cell an affine function that is below those of its children."""
    for cell in range(len(children) - 1, -1, -1):
        if not children[cell]:
            continue
        slope, offset, centre = ZERO, np.inf, get_vector(geometry, cell, CENTRE)
        for child in range(children[cell], children[cell] + 4):
            slope = add_scaled(slope, 0.25, get_vector(function, child, 0))
        slope = add_scaled(slope, -dot(slope, centre), centre)
        for child in range(children[cell], children[cell] + 4):
            difference = add_scaled(get_vector(function, child, 0), -1.0, slope)
            offset = min(offset, function[child, 3] + bound_linear(geometry, child, difference))
        set_vector(function, cell, 0, slope)
        function[cell, 3] = offset


@inline_function
def _compute_distant_dual(
    weight: float, direction: Vector, length: float, radius: float
) -> tuple[Vector, float]:
    """The q that is exact for a chord of this unit `direction` and `length`, and an upper bound on psi*(|q|).

    With |q| = w / cos t, psi* is 2 w (tan t - t). Near the antipode the cells' `radius` limits |q|.
    """
    secant = 1 / math.sqrt(min(max(1 - length * length / 4, radius * radius, 1e-10), 1.0))
    tangent = math.sqrt((secant - 1) * (secant + 1))
    square = tangent * tangent
    excess = tangent * square * (1 / 3 - square * (1 / 5 - square / 7))
    if tangent > 0.15:
        excess = tangent - math.atan(tangent)
    return scale(weight * secant, direction), weight * (2 * excess + 256 * EPS * secant)


@inline_function
def _extend_to_length(start: Vector, direction: Vector, length: float) -> Vector:
    """The last point of the line through `start` with the unit vector `direction` whose norm is at most `length`."""
    along = dot(start, direction)
    step = math.sqrt(max(length * length - dot(start, start) + along * along, 0.0)) - along
    return _limit_length(add_scaled(start, step, direction), length)


@inline_function
def _compute_normal(geometry: np.ndarray, cell: int, side: int) -> Vector:
    """The outward unit normal of one of the three sides of `cell`."""
    start = get_vector(geometry, cell, CORNERS + 3 * side)
    normal = cross(add_scaled(get_vector(geometry, cell, CORNERS + 3 * ((side + 1) % 3)), -1.0, start), start)
    return scale(1 / math.sqrt(dot(normal, normal)), normal)


@inline_function
def _limit_length(vector: Vector, limit: float) -> Vector:
    square = dot(vector, vector)
    return scale(limit / math.sqrt(square), vector) if square > limit * limit else vector


@internal_function
def _search_source(
    geometry: np.ndarray,
    children: np.ndarray,
    function: np.ndarray,
    weight: float,
    target_geometry: np.ndarray,
    target: int,
    column: int,
    target_slope: Vector,
    stack: np.ndarray,
) -> float:
    """Branch and bound over the source's quadtree, for a lower bound on m(y) - <target_slope, y> in the cell `target`.

    If `column` is that of a corner and not `CENTRE`, the bound is on m at that corner. The last two entries of `stack`
    are leaves that are likely to be best, and the last is updated.
    """
    point, best, size = get_vector(target_geometry, target, column), np.inf, FACE_COUNT + 2
    for cell in range(FACE_COUNT):
        stack[cell] = cell
    stack[FACE_COUNT], stack[FACE_COUNT + 1] = stack[-2], stack[-1]
    while size:
        size -= 1
        cell, bound = stack[size], -np.inf
        slope = get_vector(function, cell, 0)
        chord = add_scaled(point, -1.0, get_vector(geometry, cell, CENTRE))
        length = math.sqrt(dot(chord, chord))
        direction = scale(1 / max(length, 1e-12), chord)
        other_slope = target_slope if column == CENTRE else slope
        for rule in range(3 if children[cell] else 10 if column == CENTRE else 7):
            conjugate = 0.0
            if rule == 0:
                dual = scale(weight, direction)
            elif rule == 1:
                dual = _limit_length(
                    slope if dot(slope, chord) > dot(other_slope, chord) else other_slope, weight
                )
            elif rule == (2 if length > 0.3 else 3):
                radius = (geometry[cell, SINE] + target_geometry[target, SINE]) / 2
                dual, conjugate = _compute_distant_dual(weight, direction, length, radius)
            elif rule < 4:
                dual = _extend_to_length(scale(0.5, add_scaled(slope, 1.0, other_slope)), direction, weight)
            elif rule < 7:
                dual = _extend_to_length(slope, _compute_normal(geometry, cell, rule - 4), weight)
            else:
                normal = _compute_normal(target_geometry, target, rule - 7)
                dual = _extend_to_length(target_slope, scale(-1.0, normal), weight)
            value = (
                function[cell, 3] - conjugate + bound_linear(geometry, cell, add_scaled(slope, -1.0, dual))
            )
            if column == CENTRE:
                value += bound_linear(target_geometry, target, add_scaled(dual, -1.0, target_slope))
            else:
                value += dot(dual, point)
            if value > bound:
                bound = value
            if bound >= best:
                break
        if bound >= best:
            continue
        if not children[cell]:
            best, stack[-1] = bound, cell
            continue
        for child in range(children[cell], children[cell] + 4):
            stack[size] = child
            size += 1
    return best


@scalar_kernel
def _compute_message(
    geometry: np.ndarray,
    children: np.ndarray,
    function: np.ndarray,
    weight: float,
    target_geometry: np.ndarray,
    target_children: np.ndarray,
    message: np.ndarray,
    errors: np.ndarray,
    stack: np.ndarray,
    cache: np.ndarray,
) -> None:
    """`cache` maps a hash of a corner to m there. It affects the slopes only, never the validity of the offsets."""
    _bound_parents(geometry, children, function)
    for target in range(len(target_children)):
        if target_children[target]:
            continue
        stack[-2] = descend_to_leaf(geometry, children, get_vector(target_geometry, target, CENTRE))
        for corner in range(3):
            key = 9 + dot(get_vector(target_geometry, target, CORNERS + 3 * corner), (math.pi, math.e, 1.0))
            slot = int(key * 1e12) % len(cache)
            if cache[slot, 0] != key:
                cache[slot, 0], cache[slot, 1] = (
                    key,
                    _search_source(
                        geometry,
                        children,
                        function,
                        weight,
                        target_geometry,
                        target,
                        CORNERS + 3 * corner,
                        ZERO,
                        stack,
                    ),
                )
            message[target, corner] = cache[slot, 1]
        values, origin = get_vector(message, target, 0), get_vector(target_geometry, target, CORNERS)
        first = add_scaled(get_vector(target_geometry, target, CORNERS + 3), -1.0, origin)
        second = add_scaled(get_vector(target_geometry, target, CORNERS + 6), -1.0, origin)
        normal = cross(first, second)
        level_line = add_scaled(scale(values[1] - values[0], second), values[0] - values[2], first)
        slope = _limit_length(scale(1 / dot(normal, normal), cross(level_line, normal)), weight)
        set_vector(message, target, 0, slope)
        message[target, 3] = _search_source(
            geometry, children, function, weight, target_geometry, target, np.int64(CENTRE), slope, stack
        )
        mean = (values[0] + values[1] + values[2]) / 3
        errors[target] = max(
            mean - message[target, 3] - dot(slope, get_vector(target_geometry, target, CENTRE)), 0.0
        )
