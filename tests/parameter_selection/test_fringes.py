"""The estimate of the local fringe frequency."""

import numpy as np
import pytest

from experiments import scenes
from manifoldmrf.manifolds import circle
from manifoldmrf.parameter_selection import fringes, local_settings


@pytest.mark.parametrize("shape", [(300,), (70, 50), (30, 1, 40), (24, 20, 5)])
def test_the_offsets_of_a_ramp_are_its_slopes(shape):
    slopes = np.array([2.5, -0.7, 0.1])[: len(shape)]
    ramp = np.tensordot(slopes, np.indices(shape), 1) + np.random.default_rng(0).normal(0, 0.4, shape)
    for axis, steps in enumerate(fringes.estimate_fringe_offsets(np.exp(1j * ramp))):
        assert np.abs(circle.wrap(np.delete(steps, -1, axis) - slopes[axis])).max(initial=0) < 0.1


def test_a_window_has_the_offsets_of_the_whole_image():
    phasors = np.exp(1j * scenes.add_noise(scenes.generate_phase_scene("dense", 200), "circle", 0.5, 0))
    window = (slice(local_settings.ALIGNMENT, 187),) * 2
    inner = (slice(local_settings.HALO_WIDTH, -local_settings.HALO_WIDTH),) * 2
    for whole, windowed in zip(
        fringes.estimate_fringe_offsets(phasors),
        fringes.estimate_fringe_offsets(phasors[window]),
        strict=True,
    ):
        np.testing.assert_allclose(windowed[inner], whole[window][inner], atol=1e-5)
