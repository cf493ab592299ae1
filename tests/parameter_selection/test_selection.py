"""The error of the selected settings is near the minimum, on scenes with known ground truth."""

import numpy as np
import pytest

import manifoldmrf as mm
from experiments import scenes

SIZE = 96
LOOSE = {"method": "ball", "tol": 3e-3}


def compute_min_error(data, truth, manifold, weights, **options):
    results = (mm.denoise(data, manifold, weight, **options, **LOOSE) for weight in weights)
    return min(scenes.compute_rms_error(result.x, truth, manifold) for result in results)


@pytest.mark.parametrize(
    ("manifold", "name", "deviation", "blur"),
    [
        ("circle", "blocks", 0.1, 0),
        ("circle", "blocks", 0.4, 1),
        ("sphere", "balloons", 0.05, 0),
        ("sphere", "terrain", 0.3, 0),
        ("sphere", "facets", 0.15, 1),
    ],
)
def test_error_is_within_ten_percent_of_the_minimum(manifold, name, deviation, blur):
    truth = (scenes.generate_phase_scene if manifold == "circle" else scenes.generate_sphere_scene)(
        name, SIZE, seed=3
    )
    data = scenes.add_noise(truth, manifold, deviation, blur, seed=3)
    result = mm.denoise(data, manifold, **LOOSE)
    assert result.chosen["offsets"] == ("pilot" if name == "terrain" else "none")
    assert result.noise == pytest.approx(deviation, rel=0.2)
    best = compute_min_error(data, truth, manifold, deviation * 1.5 ** np.arange(-1, 5))
    assert scenes.compute_rms_error(result.x, truth, manifold) < 1.1 * best


@pytest.mark.parametrize("term", ["data_term", "edge_cost"])
@pytest.mark.parametrize(
    ("manifold", "name", "deviation"), [("circle", "blocks", 0.3), ("sphere", "terrain", 0.1)]
)
def test_error_with_huber_terms_is_near_the_minimum(manifold, name, deviation, term):
    truth = (scenes.generate_phase_scene if manifold == "circle" else scenes.generate_sphere_scene)(
        name, 64, seed=5
    )
    data, terms = scenes.add_noise(truth, manifold, deviation, 0, seed=5), {term: "huber"}
    whole, tiled = (mm.denoise(data, manifold, **terms, **LOOSE, **options) for options in ({}, {"tile": 32}))
    assert tiled.chosen == whole.chosen
    min_error = compute_min_error(data, truth, manifold, deviation * 1.5 ** np.arange(-3, 6), **terms)
    for result in (whole, tiled):
        assert scenes.compute_rms_error(result.x, truth, manifold) < 1.15 * min_error


@pytest.mark.parametrize("name", ["dense", "gentle", "fault"])
def test_fringe_error_is_below_that_of_the_goldstein_filter(name):
    truth = scenes.generate_phase_scene(name, SIZE, seed=3)
    data = scenes.simulate_interferogram(truth, 0.6, 2, seed=3)
    result = mm.denoise(data, "circle", **LOOSE)
    assert (result.offsets, result.confidence) == ("pilot", "estimated")
    filtered = (
        scenes.apply_goldstein_filter(data, alpha, patch, 3) for alpha in (1, 2, 3) for patch in (16, 32)
    )
    assert scenes.compute_rms_error(result.x, truth) < min(
        scenes.compute_rms_error(x, truth) for x in filtered
    )


@pytest.mark.parametrize("coherence", [0.95, scenes.generate_coherence(SIZE)])
def test_speckle_without_amplitude_is_treated_as_noise(coherence):
    truth = scenes.generate_phase_scene("gentle", SIZE)
    data = np.angle(scenes.simulate_interferogram(truth, coherence, 1))
    best = compute_min_error(data, truth, "circle", [1, 2], offsets="fringes")
    assert scenes.compute_rms_error(mm.denoise(data, "circle", **LOOSE).x, truth) < 1.25 * best


def test_outliers_are_treated_as_noise():
    truth, rng = scenes.generate_phase_scene("blocks", SIZE), np.random.default_rng(0)
    data = np.where(rng.random(truth.shape) < 0.1, rng.uniform(-3, 3, truth.shape), truth)
    data = scenes.add_noise(data, "circle", 0.03, 0)
    result = mm.denoise(data, "circle", **LOOSE)
    best = compute_min_error(data, truth, "circle", [0.4, 0.6, 0.9])
    assert scenes.compute_rms_error(result.x, truth) < 1.1 * best


def test_smooth_detail_under_weak_noise_is_preserved():
    truth = scenes.generate_phase_scene("rough", SIZE)
    data = scenes.add_noise(truth, "circle", 0.03, 0)
    assert scenes.compute_rms_error(
        mm.denoise(data, "circle", **LOOSE).x, truth
    ) < 1.1 * scenes.compute_rms_error(data, truth)


def test_localized_dense_fringes_are_not_classified_as_speckle():
    row, column = np.indices((SIZE, SIZE))
    truth = 0.1 * column + 9 * np.exp(-((row - 30) ** 2 + (column - 60) ** 2) / 20)
    data = scenes.add_noise(truth, "circle", 0.2, 0)
    assert mm.denoise(data, "circle", offsets="fringes", **LOOSE).weight < 0.3
    assert scenes.compute_rms_error(mm.denoise(data, "circle", **LOOSE).x, truth) < 0.25 * np.degrees(0.2)


def test_a_background_of_pure_noise_does_not_set_the_weight():
    data = scenes.add_noise(scenes.generate_phase_scene("blocks", SIZE), "circle", 0.1, 0)
    expected = mm.tv_model(data, "circle").settings["weight"][0]
    data[:, 40:] = np.random.default_rng(0).uniform(-np.pi, np.pi, data[:, 40:].shape)
    assert mm.tv_model(data, "circle").settings["weight"][0] == pytest.approx(expected, rel=0.4)
