"""The parts of the pilot, against SciPy and against noise of known statistics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from experiments import phase_scenes
from manifoldmrf.parameter_selection.phase.estimator import calibrate_estimator
from manifoldmrf.parameter_selection.phase.filters import smooth_values, to_unit_phasors
from manifoldmrf.parameter_selection.phase.noise_spectrum import NoiseSpectrum
from manifoldmrf.parameter_selection.phase.subbands import estimate_noise_field


@given(st.floats(2, 20), st.integers(2, 70), st.integers(2, 70))
def test_smoothing_is_about_gaussian(sigma, height, width):
    values = np.random.default_rng(0).random((height, width), np.float32)
    expected = ndimage.gaussian_filter(values, sigma)
    np.testing.assert_allclose(smooth_values(values, sigma), expected, atol=0.05)


@pytest.mark.parametrize("shape", [(40, 57), (16, 21, 18)])
def test_subbands_sum_to_the_field_above_the_lowest_center(shape):
    spectrum = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    spectrum[(slice(4),) * len(shape)] = 0
    noise = NoiseSpectrum((0.0,) * len(shape))
    field, _ = estimate_noise_field(spectrum, np.full(shape, 1e6, np.float32), noise)
    np.testing.assert_allclose(field, fft.idctn(spectrum, norm="ortho"), atol=1e-3)


@pytest.mark.parametrize("blurs", [(0, 0), (0.55, 0.55), (0, 0.6)])
def test_noise_level_and_correlation_are_recovered(blurs):
    rng = np.random.default_rng(1)
    noise = ndimage.gaussian_filter(rng.normal(size=(128, 128)), blurs)
    noise *= 0.3 / noise.std()
    truth = phase_scenes.generate_terrain(rng, 128, 1000)
    calibration, (estimator,) = calibrate_estimator([to_unit_phasors(truth + noise)])
    expected = [np.mean(noise * np.roll(noise, 1, axis)) / 0.09 for axis in (0, 1)]
    assert calibration.noises[-1].correlations == pytest.approx(expected, abs=0.12)
    assert np.sqrt(np.median(estimator.variance)) == pytest.approx(0.3, rel=0.15)
