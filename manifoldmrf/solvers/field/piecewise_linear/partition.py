"""Partition of the active set into blocks that fit a core's cache."""

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel
from manifoldmrf.models.graph import Incidence


def partition_nodes(
    incidence: Incidence, region: np.ndarray, seeds: np.ndarray, max_block_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Grow connected parts of the mask `region` breadth first from the `seeds` in order, and pack them into blocks.

    Returns:
        Each node's part index and block index, or -1 outside the region.
    """
    parts, blocks = np.full((2, len(region)), -1, np.int32)
    _grow_parts(incidence, region, seeds, np.empty(max_block_size, np.int64), parts, blocks)
    return parts, blocks


@scalar_kernel
def _grow_parts(
    incidence: Incidence,
    region: np.ndarray,
    seeds: np.ndarray,
    queue: np.ndarray,
    parts: np.ndarray,
    blocks: np.ndarray,
) -> None:
    part = block = filled = 0
    for seed in seeds:
        if parts[seed] >= 0:
            continue
        parts[seed], queue[0], start, size = part, seed, 0, 1
        while start < size < len(queue):
            node = queue[start]
            start += 1
            for entry in range(incidence.starts[node], incidence.starts[node + 1]):
                other = incidence.neighbours[entry]
                if region[other] and parts[other] < 0 and size < len(queue):
                    parts[other], queue[size] = part, other
                    size += 1
        if filled + size > len(queue):
            block, filled = block + 1, 0
        for member in range(size):
            blocks[queue[member]] = block
        part, filled = part + 1, filled + size
