import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.clipped import cells
from manifoldmrf.certificates.field.clipped.messages import compute_message
from manifoldmrf.manifolds import sphere


def generate_splits(rng, count):
    splits = []
    for _ in range(count):
        splits.append(rng.choice(np.setdiff1d(np.arange(20 + 4 * len(splits)), splits)))
    return np.array(splits, np.int64)


def sample_leaves(rng, partition, count):
    """Points of every leaf, including its corners, and the leaf of each."""
    leaves = np.flatnonzero(partition.children == 0)
    weights = np.vstack([np.eye(3), rng.dirichlet([0.5] * 3, count)])
    points = weights @ partition.geometry[leaves, :9].reshape(-1, 3, 3)
    return sphere.normalize(points.reshape(-1, 3)), np.repeat(leaves, len(weights))


def evaluate_affine(function, points, leaves):
    return (function[leaves, :3] * points).sum(axis=1) + function[leaves, 3]


def compute_distances(first, second):
    return 2 * np.arctan2(*(np.linalg.norm(first[:, None] + sign * second, axis=2) for sign in (-1, 1)))


def build_chain_certificate(model, node_splits, **changes):
    count = len(model.data)
    arrays = {
        "vectors": np.zeros((count - 1, 3)),
        "patch_edges": np.arange(count - 1),
        "patch_vectors": np.zeros((count - 1, 3)),
        "patch_accuracy": np.array(1e-6),
        "tree_nodes": np.arange(count),
        "tree_edges": np.append(np.arange(count - 1), -1),
        "tree_split_counts": np.array([len(splits) for splits in node_splits]),
        "tree_splits": np.concatenate(node_splits),
    }
    return Certificate.for_model(model, "potentials", arrays | changes)


def test_leaves_cover_the_sphere():
    rng = np.random.default_rng(0)
    partition = cells.build_partition(generate_splits(rng, 60))
    for x in sphere.normalize(rng.normal(size=(300, 3))):
        leaf = cells.find_leaf(partition, x)
        assert partition.children[leaf] == 0
        assert np.linalg.solve(partition.geometry[leaf, :9].reshape(3, 3).T, x).min() >= 0


@pytest.mark.parametrize("seed", range(8))
def test_message_is_below_every_sampled_pair(seed):
    rng = np.random.default_rng(seed)
    source, target = (cells.build_partition(generate_splits(rng, 25)) for _ in range(2))
    function = rng.normal(size=4) + 10.0 ** -(seed % 3) * rng.normal(size=(len(source.children), 4))
    weight = 10 ** rng.uniform(-1, 1)
    message, _ = compute_message(source, function.copy(), weight, target)
    (x, x_leaves), (y, y_leaves) = (sample_leaves(rng, partition, 3) for partition in (source, target))
    expected = (evaluate_affine(function, x, x_leaves) + weight * compute_distances(y, x)).min(axis=1)
    assert np.all(evaluate_affine(message, y, y_leaves) <= expected + 1e-12)


@pytest.mark.parametrize("data_term", ["squared", "chordal", "l1"])
def test_bound_approaches_dynamic_programming_on_samples_from_below(data_term):
    rng = np.random.default_rng(1)
    model = mm.tv_model(rng.normal(size=(4, 3)), "sphere", 0.7, data_term)
    labels = np.vstack([model.data, sphere.normalize(rng.normal(size=(600, 3)))])
    costs = np.array([model.compute_node_costs(np.tile(label, (4, 1))) for label in labels]).T
    total, distances = costs[0], compute_distances(labels, labels)
    for row in costs[1:]:
        total = row + (total + 0.7 * distances).min(axis=1)
    uniform = [np.arange(20 + 80 + 320)] * 4
    assert 0.9 * total.min() < mm.verify(model, build_chain_certificate(model, uniform)) <= total.min()
    # Node 0 is outside the tree, and the vectors of the tree's edges must not count.
    partial = {"tree_nodes": np.arange(1, 4), "tree_edges": np.array([1, 2, -1])}
    for _ in range(5):
        vectors = {name: 0.3 * rng.normal(size=(3, 3)) for name in ("vectors", "patch_vectors")}
        splits = [generate_splits(rng, 40) for _ in range(3)]
        assert mm.verify(model, build_chain_certificate(model, splits, **partial, **vectors)) <= total.min()


@pytest.mark.parametrize(
    "changes",
    [
        {"tree_nodes": [0, 1, 1]},
        {"tree_nodes": [0, 1, 3]},
        {"tree_nodes": [1, 0, 2]},
        {"tree_edges": [0, 0, -1]},
        {"tree_edges": [0, 1, 1]},
        {"tree_edges": [0, 2, -1]},
        {"tree_split_counts": [-1, 2, 2]},
        {"tree_splits": [0, 20, 0]},
        {"tree_splits": [0, -1, 0]},
        {"tree_split_counts": [30, 0, 0], "tree_splits": [0, *range(20, 136, 4)]},
    ],
)
def test_invalid_trees_are_rejected(changes):
    model = mm.tv_model(np.eye(3), "sphere", 1.0)
    arrays = {name: np.array(value) for name, value in changes.items()}
    with pytest.raises(CertificateError, match="tree_"):
        mm.verify(model, build_chain_certificate(model, [np.array([0])] * 3, **arrays))
