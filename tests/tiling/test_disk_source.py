"""Parameter selection on a staged scene."""

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf._utils import boxes
from manifoldmrf.parameter_selection import local_settings
from manifoldmrf.parameter_selection.phase.risk import PhasorProbe
from manifoldmrf.tiling.disk_source import DiskSource

pytestmark = pytest.mark.usefixtures("small_boxes")


def test_choices_match_those_of_the_whole_array(compare_with_whole):
    truth = samples.fringes((40, 40), cycles=4)
    rng = np.random.default_rng(0)
    data = np.exp(1j * truth) + rng.normal(0, 0.3, (40, 40, 2)) @ [1, 1j]
    result, whole = compare_with_whole(data, "circle", tile=20, tol=1e-2)
    assert result.chosen == whole.chosen
    assert (result.offsets, result.confidence) == ("pilot", "estimated")


def test_sample_finds_the_data_in_a_sparse_scene(monkeypatch):
    monkeypatch.setattr(local_settings, "MAX_BLOCK_NODES", 2000)
    monkeypatch.setattr(DiskSource, "max_counted_windows", 2)
    data = np.full((8, 40_960), np.nan)
    data[:, 9000:9100] = samples.noisy_angles(np.zeros((8, 100)), 0.2)
    result = mm.denoise(data, "circle", offsets="none", workers=1, tol=1e-2)
    assert result.noise == pytest.approx(0.2, rel=0.15)
    assert result.status == "certified"


def test_blockwise_offsets_match_those_of_the_whole_array(monkeypatch):
    monkeypatch.setattr(local_settings, "MAX_BLOCK_NODES", 2000)
    data = samples.noisy_angles(samples.fringes((20, 260), cycles=2), 0.2)
    result = mm.denoise(data, "circle", 0.1, offsets="fringes", tile=20, time_limit=0)
    for tiled_offsets, whole in zip(
        result.model.offsets,
        mm.tv_model(data, "circle", 0.1, offsets="fringes").settings["offsets"],
        strict=True,
    ):
        np.testing.assert_allclose(tiled_offsets[...], whole, atol=1e-4)


def test_sampled_bands_get_the_model_of_the_whole_array():
    truth = samples.fringes((150, 210), cycles=12)
    bands = [
        samples.noisy_angles(truth, 0.4),
        samples.noisy_angles(samples.cells(truth.shape, np.arange(9.0)), 0.1),
    ]
    data = np.random.default_rng(0).uniform(1, 2, (150, 210, 2)) * np.exp(1j * np.dstack(bands))
    data[:70, :90] = 0
    expected = mm.tv_model(data, "circle", spacing=(1, 2, np.inf))
    result = mm.denoise(data, "circle", spacing=(1, 2, np.inf), tile=210, method="ball", tol=0.1)
    assert result.offsets == ["pilot", "none"]
    assert (
        result.model.read_part(boxes.get_full_box(data.shape)).build_model().fingerprint
        == expected.fingerprint
    )


def test_interrupted_selection_is_not_saved(phase, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    options = {"tile": 16, "tol": 1e-2, "workdir": "tiles"}
    with monkeypatch.context() as patch:
        patch.setattr(PhasorProbe, "compute_risk_terms", interrupt)
        with pytest.raises(KeyboardInterrupt):
            mm.denoise(phase, "circle", **options)
    assert mm.denoise(phase, "circle", **options).weight == mm.tv_model(phase, "circle").settings["weight"][0]
