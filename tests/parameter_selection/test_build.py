"""Which settings are selected, how they are reported, and degenerate inputs."""

import json

import numpy as np
import pytest

import manifoldmrf as mm
from experiments import scenes
from manifoldmrf import samples
from manifoldmrf.parameter_selection.phase.risk import PhasorProbe
from manifoldmrf.parameter_selection.risk import RiskEstimator

REPORTED = ("weight", "offsets", "confidence", "data_term")
LOOSE = {"method": "ball", "tol": 1e-2}


@pytest.fixture
def interferogram():
    return scenes.simulate_interferogram(samples.fringes((20, 24), cycles=3), 0.9, 4)


def test_report_reproduces_the_certified_model(interferogram):
    result = mm.denoise(interferogram, "circle", **LOOSE)
    assert (result.offsets, result.confidence) == ("pilot", "estimated")
    explicit = {name: result.chosen[name] for name in REPORTED}
    for arguments in (explicit, result.certificate.settings, {}):
        model = mm.tv_model(interferogram, **{"manifold": "circle", **arguments})
        assert mm.verify(model, result.certificate) == result.lower_bound
    assert result.model.energy(result.x) == result.energy


def test_report_reproduces_a_model_with_a_pilot_field():
    data = scenes.add_noise(scenes.generate_sphere_scene("terrain", 48), "sphere", 0.1, 0)
    result = mm.denoise(data, "sphere", **LOOSE)
    assert result.offsets == "pilot"
    explicit = {name: result.chosen[name] for name in REPORTED if name in result.chosen}
    assert mm.tv_model(data, "sphere", **explicit).fingerprint == result.model.fingerprint


@pytest.mark.parametrize("options", [{}, {"tile": 16}])
def test_coherence_gives_the_fisher_information(interferogram, options):
    coherence = np.random.default_rng(0).uniform(0, 0.9, interferogram.shape)
    coherence[0, 0] = np.nan
    result = mm.denoise(interferogram, "circle", 1.0, coherence=coherence, looks=3, time_limit=0, **options)
    expected = np.nan_to_num(6 * coherence**2 / (1 - coherence**2))
    np.testing.assert_allclose(result.model.settings["confidence"][...], expected)


def test_numeric_weight_disables_selection_unless_a_setting_requests_it(interferogram):
    def get_flags(*weight, **options):
        model = mm.tv_model(interferogram, "circle", *weight, **options)
        return model.offsets is not None, model.settings["confidence"] is not None

    assert mm.denoise(interferogram, "circle", 0.3, **LOOSE).chosen == {}
    assert get_flags(0.3) == (False, False)
    assert get_flags(0.3, offsets="auto") == get_flags([0.3, 0.1], offsets="fringes") == (True, False)
    assert (
        get_flags(0.3, confidence="auto")
        == get_flags(offsets="none")
        == get_flags(offsets=0)
        == (False, True)
    )
    assert get_flags(confidence="none") == (True, False)


def test_the_amplitude_is_normalized_and_capped(interferogram):
    interferogram[0, 0] *= 1e6
    confidence = mm.tv_model(1e-9 * interferogram, "circle", 1, confidence="amplitude").confidence
    assert (np.median(confidence), confidence.max()) == pytest.approx((1, 3))


@pytest.mark.parametrize("scale", [1e-20, 300, 1e20])
def test_weight_scales_with_the_confidence(interferogram, scale):
    weights = [
        mm.tv_model(interferogram, "circle", confidence=factor * np.abs(interferogram)).settings["weight"][0]
        for factor in (1, scale)
    ]
    assert weights[1] == pytest.approx(scale * weights[0], rel=0.02)


def test_independent_slices_get_separate_weights():
    truth = samples.cells((12, 12), np.array([0.0, 1.0]))
    echoes = np.stack([samples.noisy_angles(truth, deviation) for deviation in (0.03, 0.3)], axis=-1)
    result = mm.denoise(echoes, "circle", spacing=(1, 2, np.inf), **LOOSE)
    separate = [mm.denoise(echoes[..., index], "circle", spacing=(1, 2), **LOOSE) for index in range(2)]
    assert result.weight == [single.weight for single in separate]
    assert result.weight[1] > 5 * result.weight[0]
    assert result.energy == pytest.approx(sum(single.energy for single in separate), rel=0.02)


def test_a_graph_gets_about_the_weight_of_the_same_grid():
    from manifoldmrf.models.graph import build_grid_edges

    data = samples.noisy(samples.cells((20, 24), np.eye(3)), 0.1)
    on_graph = mm.denoise(data.reshape(-1, 3), "sphere", edges=build_grid_edges((20, 24)), **LOOSE)
    assert on_graph.weight == pytest.approx(mm.denoise(data, "sphere", **LOOSE).weight, rel=0.3)


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        1.0,
        [1.0],
        [1.0, 1.0],
        np.ones((1, 9)),
        np.ones((9, 9), int),
        np.repeat([0.0, 2.0], 20),
        [1.0, np.nan] * 5,
        np.ma.masked_invalid([1.0, np.inf, 1.0, 1.0]),
    ],
)
def test_noise_free_data_are_unchanged(data, fill):
    result = mm.denoise(data, "circle", fill=fill, **LOOSE)
    is_valid = np.isfinite(np.ma.filled(data, np.nan)) & (
        np.asarray(data) != 0j if np.iscomplexobj(data) else True
    )
    np.testing.assert_allclose(result.x[is_valid], np.real(np.asarray(data))[is_valid], atol=0.01)
    assert result.weight > 0


@pytest.mark.parametrize("offsets", ["auto", "fringes"])
def test_time_limit_and_ctrl_c_stop_the_selection(interferogram, monkeypatch, offsets):
    def interrupt(*_):
        raise KeyboardInterrupt

    timed_out = mm.denoise(interferogram, "circle", time_limit=0, offsets=offsets, **LOOSE)
    monkeypatch.setattr(RiskEstimator, "__call__", interrupt)
    monkeypatch.setattr(PhasorProbe, "compute_risk_terms", interrupt)
    interrupted = mm.denoise(interferogram, "circle", offsets=offsets, **LOOSE)
    assert (timed_out.status, interrupted.status) == ("time_limit", "interrupted")
    for result in (timed_out, interrupted):
        assert result.lower_bound <= result.energy == result.model.energy(result.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "best"}, "unknown weight"),
        ({"offsets": "yes"}, "unknown offsets"),
        ({"confidence": "amplitude"}, "complex"),
        ({"weight": [1, 2], "offsets": "auto"}, "one number"),
        ({"weight": -1, "offsets": "auto"}, "weight"),
        ({"manifold": "sphere", "offsets": "fringes"}, "angles on a grid"),
        ({"offsets": "pilot"}, "two sides of 16"),
        ({"confidence": "estimated", "offsets": "none"}, "needs offsets='pilot'"),
        ({"coherence": 1.5}, "from 0 to 1"),
        ({"coherence": np.ones(3)}, "coherence has shape"),
        ({"coherence": 0.5, "confidence": 2}, "only one"),
        ({"coherence": 0.5, "looks": 0}, "looks must be"),
        ({"coherence": 0.5, "manifold": "sphere"}, "manifold='circle'"),
        ({"looks": 4}, "no coherence"),
        ({"spacing": [1]}, "2 numbers"),
        ({"spacing": [1, 0]}, "above 0"),
        ({"mask": np.ones(3)}, "shape"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.denoise(np.ones((4, 4)), **{"manifold": "circle", **options})


def test_command_selects_by_default_and_its_certificate_verifies(command, interferogram):
    np.save("in.npy", interferogram)
    arguments = ["denoise", "in.npy", "-o", "out.npy", "--method", "ball", "--tol", 1e-2, "--json"]
    report = json.loads(command(*arguments, "--certificate", "proof")[1])
    assert (
        json.loads(command("verify", "in.npy", "proof", "--json")[1])["lower_bound"] == report["lower_bound"]
    )
    explicit = [f"--{name.replace('_', '-')}={report[name]}" for name in REPORTED]
    assert json.loads(command(*arguments, *explicit)[1])["energy"] == report["energy"]
