"""With no settings, normals, meshes and series beat their peers, and are no worse than the input."""

import numpy as np
import pytest

import manifoldmrf as mm
from experiments import direction_scenes, scenes
from experiments.direction_scenes import apply_gaussian_filter, create_error_function, find_creases

SIZE = 96


def generate_normals(name, deviation):
    truth = direction_scenes.generate_normal_map(name, SIZE, seed=7)
    return truth, scenes.add_noise(truth, "sphere", deviation, 0, seed=7)


@pytest.mark.parametrize("name", ["elevation", "hills", "mountains", "ridges"])
@pytest.mark.parametrize("deviation", [0.03, 0.15])
def test_normals_have_less_error_than_after_a_tuned_gaussian_filter(name, deviation):
    truth, data = generate_normals(name, deviation)
    result, compute_error = mm.denoise(data, "sphere"), create_error_function(truth)
    gaussian = min(
        (apply_gaussian_filter(data, width) for width in np.geomspace(0.3, 4, 20)), key=compute_error
    )
    assert result.status == "certified"
    assert result.noise == pytest.approx(deviation, rel=0.2)
    assert compute_error(result.x) < 0.95 * compute_error(gaussian)
    if name == "ridges":
        is_crease = find_creases(truth)
        compute_error = create_error_function(truth[is_crease])
        assert compute_error(result.x[is_crease]) < 0.8 * compute_error(gaussian[is_crease])


@pytest.mark.parametrize("name", ["elevation", "dunes", "mountains"])
def test_rough_terrain_is_not_taken_for_noise(name):
    truth, data = generate_normals(name, 0)
    assert create_error_function(truth)(mm.denoise(data, "sphere").x) < 0.4


def test_tiles_and_stored_settings_give_the_same_model():
    _, data = generate_normals("hills", 0.1)
    whole, tiled = (mm.denoise(data, "sphere", **options) for options in ({}, {"tile": SIZE}))
    assert whole.chosen == tiled.chosen
    assert whole.offsets == "pilot"
    np.testing.assert_allclose(tiled.x, whole.x, atol=1e-3)
    assert mm.verify(whole.model, tiled.certificate) == pytest.approx(whole.energy, rel=1e-4)
    assert mm.tv_model(data, **whole.model.settings).fingerprint == whole.model.fingerprint


def test_explicit_settings_are_kept():
    _, data = generate_normals("hills", 0.3)
    assert mm.tv_model(data, "sphere").data_term == "chordal"
    settings = mm.tv_model(data, "sphere", data_term="squared", offsets="none").settings
    assert (settings["data_term"], settings["offsets"]) == ("squared", None)
    assert mm.tv_model(data, "sphere", 0.3).settings["offsets"] is None


@pytest.mark.parametrize("vertex_noise", [0.05, 0.15])
def test_face_normals_are_within_ten_percent_of_the_best_weight(vertex_noise):
    mesh = direction_scenes.generate_mesh("cube", 30)
    data, edges = mesh.compute_face_normals(vertex_noise, seed=7), mesh.find_adjacent_faces()
    compute_error = create_error_function(mesh.compute_face_normals())
    errors = [
        compute_error(mm.denoise(data, "sphere", weight, edges=edges, method="ball", tol=3e-3).x)
        for weight in ["auto", *vertex_noise * 1.4 ** np.arange(1, 7)]
    ]
    assert errors[0] < 1.1 * min(errors[1:])


@pytest.mark.parametrize("name", ["walk", "oscillation"])
@pytest.mark.parametrize("deviation", [0, 0.05, 0.3])
def test_a_rough_series_is_not_made_worse(name, deviation):
    truth = direction_scenes.generate_series(name, 2000, seed=7)
    data, compute_error = (
        scenes.add_noise(truth, "circle", deviation, 0, seed=7),
        create_error_function(truth, "circle"),
    )
    assert compute_error(mm.denoise(data, "circle").x) < max(compute_error(data), 0.5)


@pytest.mark.parametrize("source", ["heights", "correlated"])
def test_coloured_noise_on_rough_terrain_is_removed(source):
    rng = np.random.default_rng(7)
    heights = direction_scenes.generate_heights(rng, SIZE, (3,))
    truth = direction_scenes.compute_normals(heights)
    data = scenes.add_noise(truth, "sphere", 0.1, 0.7, seed=7)
    if source == "heights":
        data = direction_scenes.compute_normals(rng.normal(heights, 0.2))
    compute_error = create_error_function(truth)
    gaussian = min(compute_error(apply_gaussian_filter(data, width)) for width in np.geomspace(0.3, 4, 20))
    assert compute_error(mm.denoise(data, "sphere").x) < 0.95 * gaussian
