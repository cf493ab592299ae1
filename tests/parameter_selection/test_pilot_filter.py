"""The pilot filter on grids of any shape."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.pilot_filter import PilotFilter


def apply_filter(data, deviation, side, **options):
    noise = Noise(deviation, 1.0, ())
    return np.stack(
        PilotFilter(noise, side, **options)(data, np.isfinite(data[..., 0]) * 1.0)["pilot"], axis=-1
    )


@given(st.lists(st.integers(1, 20), max_size=2), st.integers(8, 70), st.sampled_from([8, 16]))
def test_without_noise_the_patches_reconstruct_the_data(sizes, length, side):
    data = np.random.default_rng(0).normal(size=(length, *sizes, 3))
    data /= np.linalg.norm(data, axis=-1, keepdims=True)
    np.testing.assert_allclose(apply_filter(data, 1e-6, side), data, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"sharpens": True}, {"smoothing_width": 2.0}])
def test_holes_continue_their_surroundings(options):
    data = np.full((300, 200, 3), [0.6, 0, -0.8])
    data[40:200, 50:] = np.nan
    np.testing.assert_allclose(
        apply_filter(data, 0.1, 16, **options), np.full(data.shape, data[0, 0]), atol=1e-5
    )
