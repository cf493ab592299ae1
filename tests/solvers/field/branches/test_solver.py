import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from tests.orientation_cases import (
    compute_misorientations,
    generate_map,
    get_equivalents,
    scramble_equivalents,
)

REFERENCE = {"weight": np.radians(0.5), "edge_cost": "truncated", "edge_scale": np.radians(10)}


@pytest.mark.parametrize("symmetry", [None, "6/mmm", "m-3m"])
@pytest.mark.parametrize("settings", [REFERENCE, {}], ids=["explicit", "automatic"])
def test_the_result_does_not_depend_on_the_equivalents(symmetry, settings):
    data = generate_map(gradient=0.001)[1]
    data[5, 5] = Rotation.random(rng=0).as_quat()
    scrambled = scramble_equivalents(data, symmetry)
    first, second = (
        mm.denoise(values, "rotation", symmetry=symmetry, **settings) for values in (data, scrambled)
    )
    assert first.status == second.status == "certified"
    assert first.chosen == second.chosen
    assert compute_misorientations(first.x, second.x, symmetry).max() < 1e-9
    x, inputs = second.x.reshape(-1, 4), scrambled.reshape(-1, 4)
    best_cosines = np.abs(np.einsum("ngi,ni->ng", get_equivalents(x, symmetry), inputs)).max(axis=1)
    np.testing.assert_allclose((x * inputs).sum(axis=1), best_cosines)


def test_a_coherent_field_of_axes_has_the_energy_of_the_sphere():
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, 0.15, (6, 7, 5, 3))
    expected, signs = mm.denoise(vectors, "sphere", 0.03, tol=1e-7), rng.choice([-1, 1], (6, 7, 5, 1))
    result = mm.denoise(vectors * signs, "axis", 0.03, tol=1e-7)
    assert (result.status, result.method) == ("certified", "branches")
    assert result.energy == pytest.approx(expected.energy, rel=2e-7)
    np.testing.assert_allclose(result.x * signs, expected.x, atol=1e-3)


@pytest.mark.parametrize("weight", [0.01, 0.5])
def test_a_spinning_series_is_certified(weight):
    rng = np.random.default_rng(0)
    rotations = Rotation.from_rotvec(np.linspace(0, 20, 1000)[:, None] * [0.6, 0, 0.8])
    rotations *= Rotation.from_rotvec(rng.normal(0, 0.01, (1000, 3)))
    assert mm.denoise(rotations.as_quat(canonical=True), "rotation", weight).status == "certified"


def test_a_node_of_high_degree_and_an_expired_time_limit_keep_a_valid_bound():
    data = np.random.default_rng(0).normal(1, 0.3, (40, 3))
    settings = {"edges": [(0, leaf) for leaf in range(1, 40)], "edge_cost": "truncated", "edge_scale": 0.3}
    result, stopped = (mm.denoise(data, "axis", 0.01, time_limit=limit, **settings) for limit in (None, 0))
    assert result.gap < 0.05
    assert stopped.status == "time_limit"
    assert 0 <= stopped.lower_bound <= result.energy <= stopped.energy


@pytest.mark.parametrize("data", [[0.0, 0, 0, 1], [[0.0, 0, 0, 1]], np.tile([0.1, 0.2, 0.3, 0.4], (4, 5, 1))])
@pytest.mark.parametrize("weight", ["auto", 0.1])
def test_constant_data_are_returned(data, weight):
    result = mm.denoise(data, "rotation", weight, symmetry="m-3m")
    assert result.status == "certified"
    np.testing.assert_allclose(result.x, data / np.linalg.norm(data, axis=-1, keepdims=True), atol=1e-14)


def test_the_titanium_map_lies_in_its_reference_interval(shared_data):
    angles = np.loadtxt(shared_data / "orientation" / "titanium.ang", usecols=(0, 1, 2))
    data = Rotation.from_euler("ZXZ", angles).as_quat().reshape(200, 200, 4)
    result = mm.denoise(data, "rotation", symmetry="6/mmm", **REFERENCE)
    assert result.model.energy(data) == pytest.approx(23.466, abs=1e-3)
    assert result.status == "certified"
    assert 21.0530 <= result.lower_bound <= result.energy <= 21.0556
