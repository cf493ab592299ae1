"""Dynamic programming over edges that form trees, on S^2, with messages that are minorants on adaptive cells.

    tree_nodes         (K,) distinct nodes, each before its parent
    tree_edges         (K,) the edge from each to its parent, which is among `patch_edges`, or -1 at a root
    tree_split_counts  (K,) each node's number of entries in `tree_splits`
    tree_splits        the concatenated partitions of the nodes, as `cells` defines them

A node's function plus its children's messages is shifted to the minimum 0 before it is sent on. The shifts are the
node minima, and their sum bounds the trees' energy.
"""

import numpy as np

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.clipped import cells
from manifoldmrf.certificates.field.clipped.messages import compute_message
from manifoldmrf.certificates.field.clipped.search import NodeFunctions, build_node_functions
from manifoldmrf.certificates.margins import EPS
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel

MAX_SPLITS_PER_NODE = 2**14


class Subtrees:
    """The validated `tree_*` arrays of a certificate whose active set has the increasing edges `patch_edges`."""

    def __init__(self, model: TVModel, certificate: Certificate, patch_edges: np.ndarray) -> None:
        if model.layout.dimension != 2:
            raise CertificateError(
                f"the certificate has tree_nodes, which S^{model.layout.dimension} does not support"
            )
        self._model = model
        self.nodes = certificate.get_array("tree_nodes", (None,), "iu").astype(np.int64)
        edges = certificate.get_array("tree_edges", self.nodes.shape, "iu").astype(np.int64)
        self._children = np.flatnonzero(edges != -1)
        self.edges = edges[self._children]
        """(M,) the trees' edges, in the order of their child nodes."""
        self._parents = np.full(len(edges), -1)
        self._parents[self._children] = self._find_parents(patch_edges)
        self._weights = np.zeros(len(edges))
        self._weights[self._children] = model.weights[self.edges]
        self._splits = _read_splits(certificate, len(edges))
        self._functions: NodeFunctions | None = None

    def _find_parents(self, patch_edges: np.ndarray) -> np.ndarray:
        """The index into `nodes` of the other end of each of `edges`."""
        model, nodes = self._model, self.nodes
        if len(np.unique(nodes)) < len(nodes) or not np.isin(nodes, model.edges[patch_edges]).all():
            raise CertificateError("the certificate's tree_nodes must be distinct ends of its patch_edges")
        if not np.isin(self.edges, patch_edges).all():
            raise CertificateError("the certificate's tree_edges must be -1 or among its patch_edges")
        indices = np.full(len(model.data), -1)
        indices[nodes] = np.arange(len(nodes))
        children, parents = np.sort(indices[model.edges[self.edges]], axis=1).T
        if np.any(children != self._children) or np.any(parents == children):
            raise CertificateError("the certificate's tree_edges must join each of tree_nodes to a later one")
        return parents

    def compute_node_minima(self, arguments: tuple) -> np.ndarray:
        """Return the shifts (K,), minus rounding margins. `arguments` are those of `build_node_functions`."""
        weight_sums = sum_tree_weights(self._parents, self._weights)
        self._functions = build_node_functions(*arguments, other_weights=weight_sums)  # type: ignore[misc]
        return self._pass_messages(None)[0]

    def evaluate_potentials(self, point: np.ndarray) -> np.ndarray:
        """After `compute_node_minima`, return constants (M,) that stand for the potentials in the slack at `point`.

        With them, a child's slack is the excess of its function and its edge's cost over the message that it sends.
        """
        model, values = self._model, self._pass_messages(point)[1][self._children]
        values -= (
            model.weights[self.edges] * sphere.compute_distance(*model.get_edge_ends(point, self.edges)) / 2
        )
        return np.where(model.edges[self.edges, 0] == self.nodes[self._children], values, -values)

    def _pass_messages(self, point: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the node minima, and each node's message at its parent's row of `point` (N, 3), if that is given."""
        functions, count = self._functions, len(self.nodes)
        assert functions is not None
        minima, values = np.full(count, -np.inf), np.zeros(count)
        if not np.isfinite(functions.margin).all():
            return minima, values
        degrees = np.bincount(self._parents[self._children], minlength=count) + 1

        def load_node(index: int) -> tuple[cells.Partition, np.ndarray, np.ndarray]:
            partition = cells.build_partition(self._splits[index])
            if partition.geometry[:, cells.DEPTH].max() > cells.MAX_DEPTH:
                raise CertificateError(f"the certificate's tree_splits exceed the depth {cells.MAX_DEPTH}")
            function, _ = cells.compute_minorant(self._model.loss.coefficients, functions, index, partition)
            return partition, function, np.array(np.abs(function).max())

        def pass_messages(indices: np.ndarray) -> None:
            pending: dict[int, tuple[cells.Partition, np.ndarray, np.ndarray]] = {}
            for index in indices.tolist():
                partition, function, magnitude = pending.pop(index) if index in pending else load_node(index)
                shift = cells.compute_cell_minima(partition, function).min()
                function[:, 3] -= shift
                # Each summand and each level of the quadtree adds a few ulps of the magnitudes.
                ulps = 64 * (cells.MAX_DEPTH + degrees[index])
                margin = 4 * functions.margin[index] + EPS * ulps * (magnitude + self._weights[index])
                minima[index] = shift - margin
                if (parent := int(self._parents[index])) < 0:
                    continue
                target, total, magnitude = pending[parent] = pending.get(parent) or load_node(parent)
                message, _ = compute_message(partition, function, self._weights[index], target)
                total += message
                magnitude += np.abs(message).max()
                if point is not None:
                    x = point[self.nodes[parent]]
                    values[index] = message[cells.find_leaf(target, x)] @ np.append(x, 1)

        # No edge crosses the end of a part, so the parts are independent.
        is_end = np.maximum.accumulate(self._parents) <= np.arange(count)
        map_in_threads(pass_messages, np.split(np.arange(count), np.flatnonzero(is_end)[:-1] + 1))
        return minima, values


def sum_tree_weights(parents: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of each node's tree edges, given its parent or -1, and the weight of the edge to it or 0."""
    return weights + np.bincount(np.maximum(parents, 0), weights, len(parents))


def _read_splits(certificate: Certificate, node_count: int) -> list[np.ndarray]:
    counts = certificate.get_array("tree_split_counts", (node_count,), "iu").astype(np.int64)
    if np.any((counts < 0) | (counts > MAX_SPLITS_PER_NODE)):
        raise CertificateError(f"the certificate's tree_split_counts must be from 0 to {MAX_SPLITS_PER_NODE}")
    splits = certificate.get_array("tree_splits", (int(counts.sum()),), "iu").astype(np.int64)
    starts = np.cumsum(counts) - counts
    if np.any(
        (splits < 0) | (splits >= cells.FACE_COUNT + 4 * (np.arange(len(splits)) - np.repeat(starts, counts)))
    ):
        raise CertificateError(
            "the certificate's tree_splits must each name a cell that exists before the split"
        )
    return np.split(splits, starts[1:])
