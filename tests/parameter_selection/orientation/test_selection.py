import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from manifoldmrf.models.graph import build_grid_edges
from tests.orientation_cases import compute_misorientations, generate_map


@pytest.mark.parametrize("gradient", [0, 0.002])
def test_grains_are_smoothed_and_their_boundaries_stay(gradient):
    truth, data, _ = generate_map((36, 40), gradient=gradient)
    result = mm.denoise(data, "rotation", symmetry="m-3m")
    assert (result.status, result.chosen["edge_cost"], result.chosen["replaced"]) == (
        "certified",
        "truncated",
        0,
    )
    assert result.chosen["noise"] == pytest.approx(0.01, rel=0.1)
    assert "edge_smoothing" in result.chosen or not gradient
    errors = compute_misorientations(result.x, truth, "m-3m")
    assert errors.mean() < (0.005 if gradient else 0.0015)
    assert errors.max() < 0.02


@pytest.mark.parametrize("on_graph", [False, True])
def test_misindexed_points_are_replaced_and_thin_grains_kept(on_graph):
    truth, data, _ = generate_map(grain_count=1)
    twin, diagonal = Rotation.from_rotvec([0.6, 0.6, 0.6]), np.arange(4, 20)
    for values in (truth, data):
        values[diagonal, diagonal] = (Rotation.from_quat(values[diagonal, diagonal]) * twin).as_quat()
        values[20:22, 2:4] = (
            (Rotation.from_quat(values[20:22, 2:4].reshape(4, 4)) * twin).as_quat().reshape(2, 2, 4)
        )
    data[[0, 3, 3, 15], [0, 20, 21, 5]] = Rotation.random(4, rng=3).as_quat()
    data[8:11, 22:25] = np.nan
    settings = {"symmetry": "m-3m", "fill": True}
    if on_graph:
        data, settings["edges"] = data.reshape(-1, 4), build_grid_edges(data.shape[:2])
    result = mm.denoise(data, "rotation", **settings)
    assert (result.status, result.chosen["replaced"]) == ("certified", 4)
    assert compute_misorientations(result.x, truth, "m-3m").max() < 0.05
    result.certificate.save("proof")
    certificate = mm.load_certificate("proof")
    assert mm.verify(mm.tv_model(data, **certificate.settings), certificate) == result.lower_bound
    kept = mm.denoise(data, "rotation", replacements="none", **settings)
    assert np.count_nonzero(compute_misorientations(kept.x, truth, "m-3m") > 0.1) == 4


def test_a_series_keeps_fast_motion_and_loses_its_glitch_and_gap():
    rng, speeds = np.random.default_rng(0), np.full(600, 0.004)
    speeds[100:106] = 0.4
    truth = Rotation.from_rotvec(np.cumsum(speeds)[:, None] * [0, 0.6, 0.8])
    data = (truth * Rotation.from_rotvec(rng.normal(0, 0.003, (600, 3)))).as_quat()
    data[300], data[400:450] = [1, 0, 0, 0], np.nan
    result = mm.denoise(data, "rotation", fill=True)
    assert (result.status, result.chosen["replaced"]) == ("certified", 1)
    assert compute_misorientations(result.x, truth.as_quat(), None).max() < 0.02


def test_crossing_bundles_of_axes():
    rng, truth = np.random.default_rng(0), np.zeros((12, 12, 8, 3))
    truth[:6, ..., 0] = truth[6:, ..., 1] = 1
    data = (truth + rng.normal(0, 0.1, truth.shape)) * rng.choice([-1, 1], (12, 12, 8, 1))
    result = mm.denoise(data, "axis", confidence=np.full(truth.shape[:3], 0.4), spacing=(1, 1, 2))
    assert result.gap < 1e-3
    assert np.abs((result.x * truth).sum(axis=-1)).min() > np.cos(0.08)
    assert ((result.x * data).sum(axis=-1) > 0).all()


def test_truncation_on_the_circle_takes_the_weight_of_total_variation():
    data = np.random.default_rng(0).normal(0, 0.1, 200) + 2 * (np.arange(200) > 90)
    result = mm.denoise(data, "circle", edge_cost="truncated", edge_scale=1.0, offsets="none")
    assert result.model.settings["edge_cost"] == "truncated"
    assert np.abs(result.x - 2 * (np.arange(200) > 90)).max() < 0.15


@pytest.mark.parametrize("layout", ["grid", "graph", "tiles"])
def test_weights_follow_the_confidence_where_incoherent_axes_would_leave_a_gap(layout):
    rng, is_coherent = np.random.default_rng(0), np.arange(16)[:, None, None] < np.full((9, 6), 10)
    data = np.where(is_coherent[..., None], rng.normal(1, 0.2, (16, 9, 6, 3)), rng.normal(size=(16, 9, 6, 3)))
    confidence, settings = np.where(is_coherent, 0.8, 0.1), {"tile": 8} if layout == "tiles" else {}
    if layout == "graph":
        data, confidence, settings = (
            data.reshape(-1, 3),
            confidence.ravel(),
            {"edges": build_grid_edges((16, 9, 6))},
        )
    result = mm.denoise(data, "axis", confidence=confidence, **settings)
    assert result.chosen["weight_factor"] == "confidence"
    assert result.gap < 3e-3
    weights = result.model.settings["weight"][0][...]
    assert weights.max() / weights.min() == pytest.approx(8)
    assert np.abs(result.x.reshape(16, 9, 6, 3)[:9].sum(axis=-1)).mean() / np.sqrt(3) > np.cos(0.08)
