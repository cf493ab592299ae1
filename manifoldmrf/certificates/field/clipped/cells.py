"""Adaptive partitions of S^2, and functions that are affine on each cell.

The cells are spherical triangles. Cells 0 to 19 are the faces of an icosahedron, and entry k of `splits` divides a
cell at the midpoints of its sides, into the cells 20 + 4 k to 23 + 4 k.

A piecewise affine function is an array (n, 4): on a leaf cell it is
<g, x> + a, and the cell's row is g followed by a. The rows of other cells are scratch space.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import inline_function, internal_function, scalar_kernel
from manifoldmrf.certificates.field.clipped.search import NodeFunctions, bound_cap
from manifoldmrf.manifolds import sphere
from manifoldmrf.terms.data_loss import LossCoefficients

Vector = tuple[float, float, float]

FACE_COUNT = 20
MAX_DEPTH = 24
"""The number of splits between a face and a leaf. Such a leaf is 1e-7 radians wide."""
# The columns of `Partition.geometry`.
CORNERS, CENTRE, SECANT, SINE, DEPTH = 0, 9, 12, 13, 14
ZERO = (0.0, 0.0, 0.0)


class Partition(NamedTuple):
    """A quadtree of n cells."""

    geometry: np.ndarray
    """(n, 15), including the secant and the sine of the radius of a cap around the centre that contains the cell."""
    children: np.ndarray
    """(n,) the first of a cell's four children, or 0 for a leaf."""

    @property
    def centres(self) -> np.ndarray:
        return self.geometry[:, CENTRE : CENTRE + 3]


@functools.cache
def _build_icosahedron() -> np.ndarray:
    """(20, 9) the corners of each face, counterclockwise."""
    rectangle = itertools.product((0,), (-1, 1), np.array([-1, 1]) * (1 + math.sqrt(5)) / 2)
    vertices = sphere.normalize(
        np.array([np.roll(point, shift) for point in rectangle for shift in range(3)])
    )
    triples = vertices[list(itertools.combinations(range(12), 3))]
    faces = triples[(triples @ triples.swapaxes(1, 2) > 0).all(axis=(1, 2))]
    return np.where(np.linalg.det(faces)[:, None, None] > 0, faces, faces[:, ::-1]).reshape(FACE_COUNT, 9)


def build_partition(splits: np.ndarray) -> Partition:
    """Requires `0 <= splits[k] < 20 + 4 k`."""
    count = FACE_COUNT + 4 * len(splits)
    partition = Partition(np.zeros((count, 15)), np.zeros(count, np.int64))
    partition.geometry[:FACE_COUNT, :CENTRE] = _build_icosahedron()
    _build_partition(np.array(splits, np.int64), *partition)
    return partition


def compute_minorant(
    loss: LossCoefficients, functions: NodeFunctions, index: int, partition: Partition
) -> tuple[np.ndarray, np.ndarray]:
    """Return a piecewise affine minorant of the function `index`, and its error (n,) at the leaves' centres."""
    terms = functions.terms[functions.starts[index] : functions.starts[index + 1]]
    minorant, errors = np.zeros((len(partition.children), 4)), np.zeros(len(partition.children))
    node = functions.confidence[index], functions.data[index], functions.forces[index], terms
    _compute_minorant(loss, *node, *partition, minorant, errors, np.empty((3, 3)))
    return minorant, errors


def compute_cell_minima(partition: Partition, function: np.ndarray) -> np.ndarray:
    """Return a lower bound (n,) on each leaf, up to rounding, and infinity at the other cells."""
    minima = np.full(len(function), np.inf)
    _compute_cell_minima(*partition, function, minima)
    return minima


@inline_function
def get_vector(rows: np.ndarray, row: int, column: int) -> Vector:
    return rows[row, column], rows[row, column + 1], rows[row, column + 2]


@inline_function
def add_scaled(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline_function
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline_function
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline_function
def scale(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@inline_function
def set_vector(rows: np.ndarray, row: int, column: int, vector: Vector) -> None:
    rows[row, column], rows[row, column + 1], rows[row, column + 2] = vector


@inline_function
def bound_linear(geometry: np.ndarray, cell: int, vector: Vector) -> float:
    """A lower bound on <vector, x> in `cell`. x is a convex combination of the corners, times 1 to the secant."""
    value = min(
        dot(vector, get_vector(geometry, cell, CORNERS)),
        dot(vector, get_vector(geometry, cell, CORNERS + 3)),
        dot(vector, get_vector(geometry, cell, CORNERS + 6)),
    )
    return min(value, value * geometry[cell, SECANT])


@internal_function
def descend_to_leaf(geometry: np.ndarray, children: np.ndarray, x: Vector) -> int:
    """The leaf that contains the unit vector x."""
    cell, max_cosine = 0, -1.0
    for face in range(FACE_COUNT):
        cosine = dot(x, get_vector(geometry, face, CENTRE))
        if cosine > max_cosine:
            cell, max_cosine = face, cosine
    while children[cell]:
        first = children[cell]
        cell = first + 3
        for child in range(first, first + 3):
            a = add_scaled(get_vector(geometry, child, CORNERS + 3), -1.0, x)
            b = add_scaled(get_vector(geometry, child, CORNERS + 6), -1.0, x)
            if dot(x, cross(a, b)) > 0:
                cell = child
    return cell


def find_leaf(partition: Partition, x: np.ndarray) -> int:
    """Return the leaf that contains the unit vector `x`."""
    return _find_leaf(*partition, (float(x[0]), float(x[1]), float(x[2])))


@scalar_kernel
def _find_leaf(geometry: np.ndarray, children: np.ndarray, x: Vector) -> int:
    return descend_to_leaf(geometry, children, x)


@scalar_kernel
def _build_partition(splits: np.ndarray, geometry: np.ndarray, children: np.ndarray) -> None:
    """Child k < 3 starts with its parent's corner k, and child 3 is the middle one."""
    for cell in range(len(children)):
        if cell >= FACE_COUNT:
            parent, rank = splits[(cell - FACE_COUNT) // 4], cell % 4
            children[parent], geometry[cell, DEPTH] = cell - rank, geometry[parent, DEPTH] + 1
            for corner in range(3):
                first, second = (rank, (rank + corner) % 3) if rank < 3 else (corner, (corner + 1) % 3)
                point = get_vector(geometry, parent, CORNERS + 3 * first)
                if first != second:
                    point = add_scaled(point, 1.0, get_vector(geometry, parent, CORNERS + 3 * second))
                    point = scale(1 / math.sqrt(dot(point, point)), point)
                set_vector(geometry, cell, CORNERS + 3 * corner, point)
        centre, max_square = ZERO, 0.0
        for column in range(CORNERS, CORNERS + 9, 3):
            centre = add_scaled(centre, 1.0, get_vector(geometry, cell, column))
        centre = scale(1 / math.sqrt(dot(centre, centre)), centre)
        for column in range(CORNERS, CORNERS + 9, 3):
            normal = cross(centre, get_vector(geometry, cell, column))
            max_square = max(max_square, dot(normal, normal))
        set_vector(geometry, cell, CENTRE, centre)
        geometry[cell, SECANT], geometry[cell, SINE] = 1 / math.sqrt(1 - max_square), math.sqrt(max_square)


@scalar_kernel
def _compute_minorant(
    loss: LossCoefficients,
    confidence: float,
    datum: np.ndarray,
    force: np.ndarray,
    terms: np.ndarray,
    geometry: np.ndarray,
    children: np.ndarray,
    minorant: np.ndarray,
    errors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    x, slope, reduced_force = scratch[0], scratch[1], scratch[2]
    for cell in range(len(children)):
        if children[cell]:
            continue
        # The first iteration finds the gradient g at the centre, and the second bounds the function minus <g, x>.
        for iteration in range(2):
            for i in range(3):
                minorant[cell, i] = slope[i] if iteration else 0.0
                x[i], reduced_force[i] = geometry[cell, CENTRE + i], force[i] - minorant[cell, i]
            function = loss, confidence, datum, reduced_force, terms
            value, bound = bound_cap(function, x, geometry[cell, SINE], slope)
            minorant[cell, 3], errors[cell] = bound, value - bound


@scalar_kernel
def _compute_cell_minima(
    geometry: np.ndarray, children: np.ndarray, function: np.ndarray, minima: np.ndarray
) -> None:
    for cell in range(len(children)):
        if not children[cell]:
            minima[cell] = function[cell, 3] + bound_linear(geometry, cell, get_vector(function, cell, 0))
