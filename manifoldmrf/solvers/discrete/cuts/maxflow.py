"""Maximum flow with two search trees that persist between augmentations (Boykov and Kolmogorov, 2004)."""

from collections.abc import Callable

import numpy as np

from manifoldmrf._utils.compilation import inline_function, scalar_kernel
from manifoldmrf.models.discrete import validate_size
from manifoldmrf.solvers.discrete.costs import create_record_dtype

FREE, SOURCE, SINK = 0, 1, 2
ROOT, _ORPHAN, NONE = 2**32 - 1, 2**32 - 2, 2**32 - 1
_ARCS_BETWEEN_POLLS = 4_000_000

# `parent` is the arc from the node to `parent_node` in its tree. `depth` was valid at time `timestamp`.
_NODE = create_record_dtype("first last parent parent_node timestamp depth tree next", "excess")
_ARC = create_record_dtype("head sister", "residual")
_STATE = create_record_dtype("queue_tail time", "paths")


class FlowNetwork:
    """A graph whose topology is fixed. Capacities can be rewritten between solves.

    A node's positive `excess` is the capacity from the source to it, and a negative one that to the sink.
    Each edge has two arcs: `forward[edge]` is the one from its tail, and that arc's `sister` is the reverse.
    """

    def __init__(self, node_count: int, tails: np.ndarray, heads: np.ndarray) -> None:
        validate_size("arcs in the flow network", 2 * len(tails))
        # The last node is a sentinel for the queue of active nodes.
        self.nodes, self.arcs = np.zeros(node_count + 1, _NODE), np.empty(2 * len(tails), _ARC)
        self.forward = np.empty(len(tails), np.uint32)
        self.state, self.orphans = np.zeros(1, _STATE), np.empty(node_count + 1, np.uint32)
        ends = (np.require(end, np.int32, ["C", "W"]) for end in (tails, heads))
        _build_adjacency(self.nodes, self.arcs, self.forward, *ends)

    @property
    def excess(self) -> np.ndarray:
        return self.nodes["excess"][:-1]

    @property
    def augmenting_paths(self) -> int:
        """The number of augmenting paths in all solves so far."""
        return int(self.state["paths"][0])

    @property
    def source_side(self) -> np.ndarray:
        """After `solve`, the smallest source side of a minimum cut."""
        return self.nodes["tree"][:-1] == SOURCE

    def set_capacities(self, excess: np.ndarray, forward: np.ndarray, backward: np.ndarray) -> None:
        self.excess[:] = excess
        _set_arcs(self.arcs, self.forward, forward, backward)

    def get_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """The residual forward and backward capacities of the edges."""
        residuals = self.arcs["residual"]
        return residuals[self.forward], residuals[self.arcs["sister"][self.forward]]

    def solve(self, is_cancelled: Callable[[], bool] = lambda: False) -> bool:
        """Push a maximum flow through the residual capacities. Return False, with a feasible flow, if cancelled."""
        _initialize_trees(self.nodes, self.arcs, self.state)
        while not grow_trees(self.nodes, self.arcs, self.state, self.orphans, _ARCS_BETWEEN_POLLS):
            if is_cancelled():
                return False
        return True


@scalar_kernel
def _build_adjacency(
    nodes: np.ndarray, arcs: np.ndarray, forward: np.ndarray, tails: np.ndarray, heads: np.ndarray
) -> None:
    for edge in range(len(tails)):
        nodes[np.uint32(tails[edge])].last += 1
        nodes[np.uint32(heads[edge])].last += 1
    total = 0
    for node in nodes:
        node.first, total = total, total + node.last
        node.last = node.first
    for edge in range(len(tails)):
        tail, head = nodes[np.uint32(tails[edge])], nodes[np.uint32(heads[edge])]
        out = forward[edge] = tail.last
        tail.last += 1
        back = head.last
        head.last += 1
        arcs[out].head, arcs[out].sister, arcs[out].residual = heads[edge], back, 0.0
        arcs[back].head, arcs[back].sister, arcs[back].residual = tails[edge], out, 0.0


@scalar_kernel
def _set_arcs(arcs: np.ndarray, arc_of: np.ndarray, forward: np.ndarray, backward: np.ndarray) -> None:
    for edge in range(len(arc_of)):
        arc = arcs[arc_of[edge]]
        arc.residual, arcs[arc.sister].residual = forward[edge], backward[edge]


@inline_function
def activate_node(nodes: np.ndarray, state: np.record, index: int) -> None:
    if nodes[index].next == NONE:
        nodes[state.queue_tail].next = index
        nodes[index].next, state.queue_tail = len(nodes) - 1, index


@scalar_kernel
def _initialize_trees(nodes: np.ndarray, arcs: np.ndarray, states: np.ndarray) -> None:
    """Saturate the paths of one arc, then make every node with an excess the root of a tree."""
    state, end = states[0], len(nodes) - 1
    for node in nodes:
        if node.excess > 0:
            for index in range(node.first, node.last):
                arc = arcs[index]
                flow = min(node.excess, -nodes[arc.head].excess, arc.residual)
                if flow > 0:
                    node.excess -= flow
                    nodes[arc.head].excess += flow
                    arc.residual -= flow
                    arcs[arc.sister].residual += flow
                    state.paths += 1
    state.queue_tail, state.time, nodes[end].next = end, 0, end
    for index in range(end):
        node = nodes[index]
        node.tree = SOURCE if node.excess > 0 else SINK if node.excess < 0 else FREE
        node.parent, node.timestamp, node.depth, node.next = ROOT, 0, 1, NONE
        # The source tree alone determines when the flow is maximal, so the sink's roots start inactive.
        if node.tree == SOURCE:
            activate_node(nodes, state, index)


@scalar_kernel
def grow_trees(
    nodes: np.ndarray, arcs: np.ndarray, states: np.ndarray, orphans: np.ndarray, budget: int
) -> bool:
    """Grow the trees from their active nodes, and augment where they meet. Return True if no node is active."""
    state, end = states[0], len(nodes) - 1
    while budget > 0:
        index = nodes[end].next
        if index == end:
            return True
        node, bridge = nodes[index], np.uint32(NONE)
        budget -= np.int64(node.last - node.first) + 1  # type: ignore[assignment]
        for out in range(node.first, node.last if node.tree != FREE else node.first):
            arc = arcs[out]
            other = nodes[arc.head]
            path_arc = np.uint32(out) if node.tree == SOURCE else arc.sister
            if other.tree != node.tree:
                if arcs[path_arc].residual > 0:
                    if other.tree != FREE:
                        bridge = path_arc
                        break
                    other.tree, other.parent, other.parent_node = node.tree, arc.sister, index
                    other.timestamp, other.depth = node.timestamp, node.depth + 1
                    activate_node(nodes, state, arc.head)
            elif (
                other.depth > node.depth and other.timestamp <= node.timestamp and arcs[path_arc].residual > 0
            ):
                other.parent, other.parent_node = arc.sister, index
                other.timestamp, other.depth = node.timestamp, node.depth + 1
        if bridge == NONE:
            nodes[end].next, node.next = node.next, NONE
            if state.queue_tail == index:
                state.queue_tail = end
        else:
            state.time += 1
            state.paths += 1
            budget -= _adopt_orphans(nodes, arcs, state, orphans, _augment_path(nodes, arcs, bridge, orphans))
    return False


@inline_function
def _augment_path(nodes: np.ndarray, arcs: np.ndarray, bridge: int, orphans: np.ndarray) -> int:
    """Saturate the path through `bridge`. Return the number of resulting orphans."""
    middle = arcs[bridge]
    flow, ends = middle.residual, (arcs[middle.sister].head, middle.head)
    for side in range(2):
        node = nodes[ends[side]]
        while node.parent != ROOT:
            flow = min(flow, arcs[node.parent if side else arcs[node.parent].sister].residual)
            node = nodes[node.parent_node]
        flow = min(flow, abs(node.excess))
    middle.residual -= flow
    arcs[middle.sister].residual += flow
    count = 0
    for side in range(2):
        index = ends[side]
        while nodes[index].parent != ROOT:
            node = nodes[index]
            path_arc = arcs[node.parent if side else arcs[node.parent].sister]
            path_arc.residual -= flow
            arcs[path_arc.sister].residual += flow
            if path_arc.residual == 0:
                node.parent, orphans[count] = _ORPHAN, index
                count += 1
            index = node.parent_node
        nodes[index].excess += flow if side else -flow
        if nodes[index].excess == 0:
            nodes[index].parent, orphans[count] = _ORPHAN, index
            count += 1
    return count


@inline_function
def _compute_depth(nodes: np.ndarray, start: int, time: int) -> int:
    """The depth of node `start`, which is cached along its path, or NONE if the path ends at an orphan."""
    node, depth = nodes[start], 0
    while node.timestamp != time:
        if node.parent == _ORPHAN:
            return NONE
        if node.parent == ROOT:
            node.timestamp, node.depth = time, 1
            break
        node, depth = nodes[node.parent_node], depth + 1
    depth += node.depth
    node, path_depth = nodes[start], depth
    while node.timestamp != time:
        node.timestamp, node.depth = time, path_depth
        node, path_depth = nodes[node.parent_node], path_depth - 1
    return depth


@inline_function
def _adopt_orphans(
    nodes: np.ndarray, arcs: np.ndarray, state: np.record, orphans: np.ndarray, count: int
) -> int:
    """Attach each orphan to the parent of minimum depth in its tree, or free it. Return the arcs scanned."""
    scanned = 0
    while count:
        count -= 1
        index = orphans[count]
        node, min_depth = nodes[index], NONE
        scanned += np.int64(node.last - node.first)  # type: ignore[assignment]
        for out in range(node.first, node.last):
            arc = arcs[out]
            path_arc = arcs[arc.sister] if node.tree == SOURCE else arc
            if nodes[arc.head].tree == node.tree and path_arc.residual > 0:
                depth = _compute_depth(nodes, arc.head, state.time)
                if depth < min_depth:
                    min_depth, parent = depth, out
        if min_depth != NONE:
            node.parent, node.parent_node = parent, arcs[parent].head
            node.timestamp, node.depth = state.time, min_depth + 1
            continue
        for out in range(node.first, node.last):
            arc = arcs[out]
            other = nodes[arc.head]
            if other.tree == node.tree:
                if (arcs[arc.sister] if node.tree == SOURCE else arc).residual > 0:
                    activate_node(nodes, state, arc.head)
                if other.parent < _ORPHAN and other.parent_node == index:
                    other.parent, orphans[count] = _ORPHAN, arc.head
                    count += 1
        node.tree = FREE
    return scanned
