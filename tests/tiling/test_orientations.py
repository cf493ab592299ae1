import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.models.tiled import TiledModel
from tests.orientation_cases import compute_misorientations, generate_map, scramble_equivalents


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """The energy and the bound are summed over several windows, even in a small scene."""
    monkeypatch.setattr("manifoldmrf.models.tiled.TILE_NODES", 300)


@pytest.mark.parametrize(
    "settings",
    [
        {"manifold": "rotation", "symmetry": "m-3m", "edge_cost": "truncated", "edge_scale": 0.04},
        {"manifold": "sphere", "edge_cost": "truncated", "edge_smoothing": 0.01},
        {"manifold": "axis"},
    ],
)
def test_tiles_agree_with_the_whole_solve(settings):
    data = generate_map((30, 34), gradient=0.003)[1]
    data = scramble_equivalents(data, "m-3m") if "symmetry" in settings else data
    whole, result = (mm.denoise(data, weight=0.004, **settings, **tiles) for tiles in ({}, {"tile": 16}))
    assert result.lower_bound <= whole.energy
    assert result.gap <= whole.gap + 5e-4
    assert result.energy == pytest.approx(whole.model.energy(result.x), rel=1e-12)
    assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, rel=1e-3)
    for model in (result.model, whole.model):
        assert mm.verify(model, result.certificate) == pytest.approx(result.lower_bound, rel=1e-11)


def test_automatic_settings_with_phases_and_holes():
    truth, data, labels = generate_map((30, 34))
    phases = labels % 2
    data[2, 3], data[24:28, 8:12], phases[25:27, 9:11] = [0.5, 0.1, 0.2, 0.3], np.nan, -1
    result = mm.denoise(data, "rotation", symmetry=["m-3m", "mmm"], phases=phases, fill=True, tile=16)
    assert (result.chosen["edge_cost"], result.chosen["replaced"]) == ("truncated", 1)
    assert result.gap < 1e-3
    assert np.quantile(compute_misorientations(result.x, truth, "m-3m"), 0.995) < 0.01
    result.certificate.save("proof")
    certificate = mm.load_certificate("proof")
    assert mm.verify(TiledModel(data, **certificate.settings), certificate) == pytest.approx(
        result.lower_bound
    )
    with pytest.raises(mm.CertificateError):
        mm.verify(TiledModel(data, **certificate.settings | {"symmetry": ["m-3m", "4/m"]}), certificate)
