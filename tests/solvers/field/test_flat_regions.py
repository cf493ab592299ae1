"""Both forms of the component labelling against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from manifoldmrf.solvers.field import flat_regions, union_find


@pytest.mark.parametrize("label_components", [flat_regions.label_components, union_find.label_components])
@given(seed=st.integers(0, 1000), count=st.integers(1, 200), density=st.floats(0, 3))
def test_components_and_offset_sums(label_components, seed, count, density):
    rng = np.random.default_rng(seed)
    edges, potential = rng.integers(count, size=(int(density * count), 2)), rng.normal(size=count)
    is_flat = rng.random(len(edges)) < 0.8
    roots, angles = label_components(count, edges, is_flat, potential[edges[:, 1]] - potential[edges[:, 0]])
    _, labels = connected_components(
        coo_array((np.ones(is_flat.sum()), tuple(edges[is_flat].T)), (count, count))
    )
    assert np.array_equal(roots, np.unique(labels, return_index=True)[1][labels])
    assert np.allclose(angles, potential - potential[roots])
    assert np.array_equal(label_components(count, edges, is_flat, None)[0], roots)
