"""Set each flat region to exactly one value. Residual variation there costs energy in proportion to the weight."""

from typing import Any

import numpy as np

from manifoldmrf._utils.namespace import (
    Array,
    get_namespace,
    iterate_parts,
    loop_while,
    map_rows,
    scatter_add,
    scatter_min,
)
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.tv import TVModel

MIN_SEQUENTIAL_NODES = 100_000
"""Below this node count the parallel form takes far less time than loading numba."""
_NO_EDGE = 2**62


def fuse_flat_regions(model: Any, point: Array, flat: Array) -> Array:
    """The unit vectors `point` (N, d), averaged over each component of the edges in the mask `flat` (E,).

    `model` is a `TVModel`, or its copy on the device of the other arguments.
    """
    xp, (roots, angles) = get_namespace(point), label_components(len(point), model.edges, flat, model.offsets)
    has_offsets = model.offsets is not None

    def compute_summands(part: slice) -> Array:
        vectors = point[part]
        summands = circle.rotate(vectors, -angles[part]) if has_offsets else vectors
        if not model.loss.has_kink:
            return summands
        # The loss has a kink at the datum, so a region in which one node equals its datum must take that value.
        is_on_datum = (model.confidence[part] > 0) & (vectors == model.data[part]).all(axis=1)
        return summands * xp.where(is_on_datum, 1e30, 1)[:, None]

    def compute_means(roots: Array, angles: Array) -> Array:
        totals = xp.take(sums, roots, axis=0)
        lengths = sphere.norm(totals)[:, None]
        # Where a region's vectors cancel, any direction will do.
        means = xp.where(lengths < 1e-6, xp.eye(1, point.shape[1]), totals / xp.maximum(lengths, 1e-6))
        return circle.rotate(means, angles) if has_offsets else means

    sums = xp.zeros(point.shape)
    for part in iterate_parts(point):
        sums = scatter_add(sums, roots[part], compute_summands(part))
    return map_rows(compute_means, roots, angles)


def propagate_data(model: TVModel) -> np.ndarray:
    """Unit vectors (N, d) that copy one datum over each connected component. They are exact for noise-free data."""
    roots, angles = label_components(
        len(model.data), model.edges, np.ones(len(model.edges), bool), model.offsets
    )
    sources, observed = roots.copy(), np.flatnonzero(model.confidence > 0)
    sources[roots[observed]] = observed
    sources = sources[roots]
    point = model.data[sources]
    return point if model.offsets is None else circle.rotate(point, angles - angles[sources])


def label_components(
    count: int, edges: Array, is_flat: Array, offsets: Array | None = None
) -> tuple[Array, Array]:
    """Find the connected components of `count` nodes under the `edges` (E, 2) in the mask `is_flat` (E,).

    Returns:
        For each node, the first node of its component, and the sum of the `offsets` on a path from that root.
    """
    if get_namespace(is_flat) is np and count >= MIN_SEQUENTIAL_NODES:
        from manifoldmrf.solvers.field import union_find

        return union_find.label_components(count, edges, is_flat, offsets)
    return _label_in_parallel(count, edges, is_flat, offsets)


def compile_kernel() -> None:
    """Run the numba kernel of large graphs once."""
    from manifoldmrf.solvers.field import union_find

    union_find.label_components(2, np.array([[0, 1]]), np.ones(1, bool), None)


def _label_in_parallel(
    count: int, edges: Array, is_flat: Array, offsets: Array | None
) -> tuple[Array, Array]:
    """In each round, link every root to its lowest neighbouring root, and contract the resulting trees."""
    xp = get_namespace(is_flat)

    def halve_paths(state: tuple) -> tuple:
        parents, angles, _ = state
        grandparents = parents.take(parents)
        angles = angles if offsets is None else angles + angles.take(parents)
        return grandparents, angles, (grandparents != parents).any()

    def link_roots(state: tuple) -> tuple:
        # The edges run between roots here. One within a component is a loop.
        tails, heads, steps, parents, angles = state
        if xp is np:
            used = np.flatnonzero(tails != heads)
            tails, heads, steps = (
                tails.take(used),
                heads.take(used),
                None if steps is None else steps.take(used),
            )
        keys = xp.minimum(tails, heads).astype(np.int64) << 32 | xp.arange(len(tails))
        # JAX drops an index that is out of bounds.
        higher = xp.where(tails == heads, count, xp.maximum(tails, heads))
        best = scatter_min(xp.full(count, _NO_EDGE), higher, keys)
        is_linked = best < _NO_EDGE
        parents = xp.where(is_linked, best >> 32, parents).astype(parents.dtype)
        if steps is not None:
            angles = xp.where(
                is_linked, xp.where(tails < heads, steps, -steps).take(best & 2**32 - 1), angles
            )
        parents, angles, _ = loop_while(
            lambda state: state[2], halve_paths, (parents, angles, xp.asarray(True))
        )
        if steps is not None:
            steps = steps + angles.take(tails) - angles.take(heads)
        return parents.take(tails), parents.take(heads), steps, parents, angles

    tails, heads = edges.T.astype(np.intp if xp is np else np.int32)
    start = (
        tails,
        xp.where(is_flat, heads, tails),
        offsets,
        xp.arange(count, dtype=tails.dtype),
        xp.zeros(count),
    )
    *_, roots, angles = loop_while(lambda state: (state[0] != state[1]).any(), link_roots, start)
    return roots.astype(np.int32), angles
