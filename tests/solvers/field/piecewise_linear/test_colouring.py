"""The colouring for parallel message passing."""

import itertools

import numpy as np
import pytest

from manifoldmrf.models.graph import Incidence, build_grid_edges
from manifoldmrf.solvers.field.piecewise_linear.colouring import MAX_COLOURS, colour_nodes


@pytest.mark.parametrize("seed", range(10))
def test_neighbours_differ_on_random_graphs(seed):
    edges = np.random.default_rng(seed).integers(60, size=(15 * seed + 1, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    colours = colour_nodes(Incidence.from_edges(edges, 60))
    assert colours.min() == 0
    assert np.all(colours[edges[:, 0]] != colours[edges[:, 1]])


@pytest.mark.parametrize("seed", range(10))
def test_permuted_subgraph_of_a_grid_gets_two_colours(seed):
    rng = np.random.default_rng(seed)
    edges = rng.permutation(120)[build_grid_edges((4, 5, 6))]
    edges = edges[rng.random(len(edges)) < 0.6]
    assert set(colour_nodes(Incidence.from_edges(edges, 120))) == {0, 1}


def test_clique_needs_one_colour_for_each_node():
    def colour_clique(size):
        return colour_nodes(
            Incidence.from_edges(np.array(list(itertools.combinations(range(size), 2))), size)
        )

    assert sorted(colour_clique(MAX_COLOURS)) == list(range(MAX_COLOURS))
    assert colour_clique(MAX_COLOURS + 1) is None
