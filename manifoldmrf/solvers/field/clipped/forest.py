"""Chains and trees on S^2: dynamic programming around the slack that the clipped potentials leave."""

import math
import threading
import time

import numpy as np
from scipy.sparse.csgraph import connected_components

from manifoldmrf._utils.subsets import select_largest
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.clipped.candidate import Candidate
from manifoldmrf.solvers.field.clipped.dual import Dual
from manifoldmrf.solvers.field.clipped.subgraph import Subgraph
from manifoldmrf.solvers.field.clipped.subtree import Subtree
from manifoldmrf.solvers.field.fusion_moves import apply_fusion_move
from manifoldmrf.solvers.state import SolverState

MAX_NODES, MAX_TIMED_NODES = 256, 16_384
"""The limits on the number of nodes in subtrees, without and with a time limit."""
_NODES_PER_SECOND = 10
"""With a time limit, the subtrees have at most this many nodes per remaining second."""
_MAX_LEAVES, _MAX_LEAVES_PER_NODE = 2**23, 2**15
"""Without a time limit, no pass starts after messages have been computed on this many leaves."""
_MIN_TOLERANCE = 1e-8
_RINGS = (4, 16, 64)
"""In each round, the subtrees include all nodes within this many edges of those with slack."""
_DESCENT_ITERATIONS = 2000


def tighten_forest(model: TVModel, run: SolverState) -> None:
    """Raise the bound of `run`, whose certificate has ball or clipped potentials, on a forest on S^2."""
    dual, tol = Dual(model, run.certificate), max(run.tol, _MIN_TOLERANCE)  # type: ignore[arg-type]
    if run.gap <= tol:
        return
    incidence = Incidence.from_edges(model.edges, len(model.data))
    slack = dual.compute_slack(model.layout.to_vectors(run.x))
    seeds = np.flatnonzero(select_largest(slack, 0.3 * tol * run.energy))
    seeds, max_nodes = seeds[np.argsort(-slack[seeds])], MAX_NODES
    if math.isfinite(run.remaining_seconds):
        max_nodes = int(min(_NODES_PER_SECOND * run.remaining_seconds, MAX_TIMED_NODES))
        while incidence.dilate(seeds, _RINGS[0]).sum() > max_nodes:
            seeds = seeds[: len(seeds) * 3 // 4]
    forest, is_member = _Forest(dual, run, tol), np.zeros(len(slack), bool)
    for rings in _RINGS:
        previous_count = is_member.sum()
        is_member |= incidence.dilate(seeds, rings)
        if not previous_count < is_member.sum() <= max_nodes or not run.wait_for_compilation(
            _compile_kernels
        ):
            return
        run.method = "ball+clipped+tree"
        seeds = forest.solve(np.flatnonzero(is_member))
        if run.gap <= tol:
            return


def _compile_kernels() -> None:
    model = tv_model(np.eye(3), "sphere", 1.0)
    run = SolverState(model, "", 0.0)
    run.update_dual("potentials", {"vectors": np.zeros((2, 3))})
    tree = Subtree(Dual(model, run.certificate), np.arange(3))  # type: ignore[arg-type]
    list(tree.iterate_passes(model.data, math.inf, lambda _: False))


class _Forest:
    """The subtrees of one solve, and their budgets of time and leaves."""

    def __init__(self, dual: Dual, run: SolverState, tol: float) -> None:
        self._dual, self._run, self._tol = dual, run, tol
        self._trees: dict[bytes, Subtree] = {}
        self._point = dual.model.layout.to_vectors(run.x).copy()
        self._leaf_count, self._lock, self._started = 0, threading.Lock(), 0.0
        self._check_leaf_count = 0
        """Approximately the number of leaves in the next certificate."""

    def solve(self, members: np.ndarray) -> np.ndarray:
        """Solve the components of `members`, and submit the result. Returns the nodes of those that keep a gap."""
        run, previous_trees = self._run, self._trees
        self._started = self._started or time.perf_counter()
        count, labels = connected_components(Subgraph(self._dual, members).adjacency, directed=False)
        components = [members[labels == label] for label in range(count)]
        self._trees = {
            nodes.tobytes(): previous_trees.get(nodes.tobytes()) or Subtree(self._dual, nodes)
            for nodes in components
            if len(nodes) > 1
        }
        accuracy = 0.6 * self._tol * run.energy / len(members)
        passes = {
            tree: tree.iterate_passes(self._point, accuracy, self._count_message)
            for key, tree in self._trees.items()
            if key not in previous_trees
        }
        pass_count, max_leaves = 0, math.inf
        if math.isinf(run.remaining_seconds):
            max_leaves = min(_MAX_LEAVES, _MAX_LEAVES_PER_NODE * len(members))
        while passes and self._compute_gap() > 0.9 * self._tol * run.energy:
            if self._leaf_count > max_leaves:
                break
            self._check_leaf_count = sum(tree.leaf_count for tree in self._trees.values())
            has_ended = map_in_threads(lambda iterator: next(iterator, True), passes.values())
            pass_count += 1
            if pass_count > 1 and not run.is_aborted:
                self._descend([tree for tree in passes if self._is_open(tree, accuracy)])
            passes = {
                tree: iterator
                for (tree, iterator), is_last in zip(passes.items(), has_ended, strict=True)
                if not is_last and self._is_open(tree, accuracy)
            }
        self._submit_certificate()
        open_nodes = [tree.nodes for tree in self._trees.values() if self._is_open(tree, accuracy)]
        has_budget = self._leaf_count <= max_leaves
        return np.concatenate(open_nodes) if open_nodes and has_budget else members[:0]

    def _is_open(self, tree: Subtree, accuracy: float) -> bool:
        return tree.compute_gap(self._point) > accuracy * len(tree.nodes)

    def _compute_gap(self) -> float:
        minima = self._dual.minima
        gain = sum(tree.bound - minima[tree.nodes].sum() for tree in self._trees.values())
        return self._run.energy - minima.sum() - gain

    def _count_message(self, leaf_count: int) -> bool:
        """Record a message on `leaf_count` leaves. Returns whether the remaining time is needed for the check."""
        with self._lock:
            self._leaf_count += leaf_count
        # The cells may have doubled since they were counted.
        fraction = min(2 * self._check_leaf_count / self._leaf_count, 1.0)
        return self._run.abort_if_time_below(fraction * (time.perf_counter() - self._started))

    def _descend(self, trees: list[Subtree]) -> None:
        """Descend from the minimizers of `trees` and from the best point, and fuse the results with the latter."""
        if not trees:
            return
        model, minimizers = self._dual.model, self._point.copy()
        for tree in trees:
            minimizers[tree.nodes] = tree.minimizers
        subgraph = Subgraph(self._dual, np.sort(np.concatenate([tree.nodes for tree in trees])))
        for start in (minimizers, self._point):
            candidate, vectors = Candidate(model, self._point), self._dual.vectors[subgraph.edges]
            candidate.descend(
                subgraph, vectors, start[subgraph.members], _DESCENT_ITERATIONS, lambda: self._run.is_aborted
            )
            apply_fusion_move(model, self._run, candidate.compute_point())
        self._point[:] = model.layout.to_vectors(self._run.x)

    def _submit_certificate(self) -> None:
        trees = [tree for tree in self._trees.values() if tree.splits]
        if not trees:
            return
        edges, splits = (
            np.concatenate([tree.edges for tree in trees]),
            [s for tree in trees for s in tree.splits],
        )
        nodes = np.concatenate([tree.nodes for tree in trees])
        arrays = self._dual.to_arrays(0.02 * self._tol * self._run.energy, nodes) | {
            "tree_nodes": nodes,
            "tree_edges": edges,
            "tree_split_counts": np.array([len(node_splits) for node_splits in splits]),
            "tree_splits": np.concatenate(splits).astype(np.uint32),
        }
        self._run.update_dual("potentials", arrays)
