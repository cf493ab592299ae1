"""The embedding of colours in S^3."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manifoldmrf as mm
from manifoldmrf.manifolds import sphere

COLOURS = st.tuples(*[st.integers(0, 255)] * 3).map(np.uint8)


@given(COLOURS, COLOURS)
def test_distances_are_nearly_euclidean_and_colours_round_trip(first, second):
    vectors = mm.embed_rgb(np.stack([first, second]))
    expected = 0.5 * np.linalg.norm(first / 255 - second / 255)
    np.testing.assert_allclose(sphere.norm(vectors), 1)
    assert 0.95 * expected <= sphere.compute_distance(*vectors) <= expected + 1e-15
    np.testing.assert_allclose(255 * mm.extract_rgb(vectors), [first, second], atol=1e-11)


def test_all_types_have_one_scale_and_masked_colours_have_no_data():
    levels = np.uint8([[0, 51, 255], [1, 2, 3]])
    for image in (levels.astype(np.uint16) * 257, levels / 255):
        np.testing.assert_allclose(mm.embed_rgb(image), mm.embed_rgb(levels))
    assert np.isnan(mm.embed_rgb(np.ma.masked_equal(levels, 2))).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("image", "message"), [(np.ones((2, 4)), "shape"), ([1, 2, 3], "uint8"), ([0.0, 255.0, 3.0], "0 to 1")]
)
def test_an_ambiguous_image_is_rejected(image, message):
    with pytest.raises(mm.InputError, match=message):
        mm.embed_rgb(image)
