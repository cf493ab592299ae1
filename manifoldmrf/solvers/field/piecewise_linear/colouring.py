"""A colouring of the nodes in which neighbours differ, for parallel message passing."""

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel
from manifoldmrf.models.graph import Incidence

MAX_COLOURS = 8
"""Each colour costs a parallel step over all edges, so with more of them the sequential form is used."""


def colour_nodes(incidence: Incidence) -> np.ndarray | None:
    """Each node's colour from 0, or None if `MAX_COLOURS` do not suffice. A bipartite graph gets two."""
    colours = np.full(len(incidence.starts) - 1, -1, np.int32)
    return colours if _colour_breadth_first(incidence, np.empty_like(colours), colours) else None


@scalar_kernel
def _colour_breadth_first(incidence: Incidence, queue: np.ndarray, colours: np.ndarray) -> bool:
    """Give each node the least colour that no neighbour has. `colours` is -1 if unvisited, and -2 if queued."""
    start = size = 0
    for root in range(len(colours)):
        if colours[root] == -1:
            colours[root], queue[size] = -2, root
            size += 1
        while start < size:
            node, used, colour = queue[start], 0, 0
            start += 1
            for entry in range(incidence.starts[node], incidence.starts[node + 1]):
                other = incidence.neighbours[entry]
                if colours[other] >= 0:
                    used |= 1 << colours[other]
                elif colours[other] == -1:
                    colours[other], queue[size] = -2, other
                    size += 1
            while used >> colour & 1:
                colour += 1
            if colour == MAX_COLOURS:
                return False
            colours[node] = colour
    return True
