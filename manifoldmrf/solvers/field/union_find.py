"""Connected components by sequential union-find, which on a large graph is faster than the parallel form."""

import numpy as np

from manifoldmrf._utils.compilation import inline_function, kernel


def label_components(
    count: int, edges: np.ndarray, is_flat: np.ndarray, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """As `flat_regions.label_components`."""
    tails, heads = (np.ascontiguousarray(ends, np.int32).view() for ends in edges.T)
    steps = np.empty(0) if offsets is None else np.ascontiguousarray(offsets).view()
    # Writable and read-only inputs then share one compiled kernel.
    tails.flags.writeable = heads.flags.writeable = steps.flags.writeable = False
    roots, angles = np.arange(count, dtype=np.int32), np.zeros(count)
    _merge_components(tails, heads, is_flat, steps, roots, np.empty(0) if offsets is None else angles)
    return roots, angles


@kernel
def _merge_components(
    tails: np.ndarray,
    heads: np.ndarray,
    flat: np.ndarray,
    steps: np.ndarray,
    parent: np.ndarray,
    angle: np.ndarray,
) -> None:
    for edge in range(len(tails)):
        if flat[edge]:
            tail, tail_angle = _find_root(tails[edge], parent, angle)
            head, head_angle = _find_root(heads[edge], parent, angle)
            parent[max(tail, head)] = min(tail, head)
            if len(angle) and tail != head:
                angle[max(tail, head)] = (tail_angle + steps[edge] - head_angle) * (1 if tail < head else -1)
    # Parents come before their children, so one pass reaches the roots.
    for node in range(len(parent)):
        if len(angle):
            angle[node] += angle[parent[node]]
        parent[node] = parent[parent[node]]


@inline_function
def _find_root(node: int, parent: np.ndarray, angle: np.ndarray) -> tuple[int, float]:
    total = 0.0
    while parent[node] != node:
        if len(angle):
            angle[node] += angle[parent[node]]
            total += angle[node]
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node, total
