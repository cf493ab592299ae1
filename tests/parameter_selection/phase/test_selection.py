"""Phase with no settings, against filters that are tuned by the truth."""

import numpy as np
import pytest

import manifoldmrf as mm
from experiments import phase_scenes, scenes
from manifoldmrf.manifolds import circle
from manifoldmrf.parameter_selection import local_settings

SIZE = 96


def compute_error(x, truth):
    return np.radians(scenes.compute_rms_error(x, truth))


def generate_terrain(height, shape=(SIZE, SIZE)):
    return phase_scenes.generate_terrain(np.random.default_rng(7), max(shape), height)[: shape[0], : shape[1]]


@pytest.mark.parametrize(
    ("height", "coherence", "looks", "blur", "is_complex"),
    [(130, 0.7, 4, 0, True), (250, 0.6, 4, 0.7, True), (400, 0.5, 2, 0, False)],
)
def test_terrain_is_certified_and_better_than_the_tuned_filters(height, coherence, looks, blur, is_complex):
    truth = generate_terrain(height)
    data = scenes.simulate_interferogram(truth, coherence, looks, blur)
    data = data if is_complex else np.angle(data)
    result = mm.denoise(data, "circle")
    assert (result.status, result.method, result.data_term) == ("certified", "ball", "chordal")
    filtered = [scenes.apply_boxcar_filter(np.exp(1j * data) if not is_complex else data, w) for w in (3, 5)]
    filtered += [
        scenes.apply_goldstein_filter(data if is_complex else np.exp(1j * data), alpha, patch, 3)
        for alpha in (1, 2, 3)
        for patch in (8, 16)
    ]
    assert compute_error(result.x, truth) < 0.95 * min(compute_error(x, truth) for x in filtered)


def test_a_volume_is_better_than_the_tuned_boxcar():
    scene = phase_scenes.generate_mri_scene(np.random.default_rng(3), 24, is_complex=True)
    result = mm.denoise(scene.data, "circle")
    assert (result.status, result.offsets) == ("certified", "pilot")
    best = min(compute_error(x, scene.truth) for _, x in phase_scenes.iterate_filters(scene.data))
    assert compute_error(result.x, scene.truth) < best


@pytest.mark.parametrize("height", [120, 300])
def test_noise_free_terrain_hardly_moves(height):
    truth = generate_terrain(height)
    assert compute_error(mm.denoise(circle.wrap(truth), "circle").x, truth) < 0.05


@pytest.mark.parametrize("argument", ["confidence", "coherence"])
def test_a_coherent_line_keeps_its_displacement(argument):
    rows, columns = np.indices((SIZE, SIZE))
    is_line, background = rows == columns, 0.05 * rows
    coherence = np.where(is_line, 0.95, 0.6)
    data = scenes.simulate_interferogram(background - 1.2 * is_line, coherence, 4)
    result = mm.denoise(data, "circle", **{argument: coherence})
    assert result.status == "certified"
    assert circle.wrap(result.x - background)[is_line].mean() == pytest.approx(-1.2, rel=0.1)


@pytest.mark.parametrize("fill", [False, True])
def test_missing_data_do_not_disturb_the_rest(fill):
    truth = generate_terrain(300)
    data, has_data = scenes.simulate_interferogram(truth, 0.7, 4), np.tri(SIZE, dtype=bool)
    whole, half = (
        mm.denoise(data, "circle"),
        mm.denoise(np.where(has_data, data, np.nan), "circle", fill=fill),
    )
    assert half.status == "certified"
    assert np.isfinite(half.x).all() == fill
    errors = [compute_error(result.x[has_data], truth[has_data]) for result in (half, whole)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_the_amplitude_scale_has_no_effect(scale):
    data = scenes.simulate_interferogram(generate_terrain(300, (32, 32)), 0.7, 4)
    first, second = (mm.tv_model(factor * data, "circle") for factor in (1, scale))
    np.testing.assert_allclose(second.confidence, first.confidence, rtol=1e-2)
    np.testing.assert_allclose(circle.wrap(second.offsets - first.offsets), 0, atol=1e-2)


def test_local_fringes_survive_a_sample_of_constant_phase():
    rows, columns = np.indices((112, 1120))
    truth = 25 * np.exp(-((rows - 56) ** 2 + (columns - 50) ** 2) / 500)
    model = mm.tv_model(scenes.simulate_interferogram(truth, 0.7, 4), "circle")
    errors = circle.wrap(model.settings["offsets"][1] - np.diff(truth))[:, :112]
    assert np.sqrt(np.mean(errors**2)) < 0.05


def test_blocks_leave_no_seams(monkeypatch):
    data = scenes.simulate_interferogram(generate_terrain(300, (32, 288)), 0.7, 4)
    whole = mm.tv_model(data, "circle")
    monkeypatch.setattr(local_settings, "MAX_BLOCK_NODES", 32 * 96)
    differences = circle.wrap(mm.tv_model(data, "circle").offsets - whole.offsets)
    assert 0 < np.abs(differences).max() < 0.05


@pytest.mark.parametrize(
    ("name", "tuned_error"),
    [
        ("terrain_300m", 0.254),
        ("terrain_120m", 0.414),
        ("terrain_200m_oversampled", 0.331),
        ("deformation_coherence_060", 0.439),
        ("deformation_coherence_035", 0.550),
    ],
)
def test_reference_scenes(shared_data, name, tuned_error):
    case = np.load(shared_data.parent / "cases" / "phase" / f"{name}.npz")
    result = mm.denoise(case["interferogram"], "circle")
    assert result.status == "certified"
    assert compute_error(result.x, case["truth"]) < 0.9 * tuned_error
