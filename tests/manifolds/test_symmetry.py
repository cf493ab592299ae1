import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from manifoldmrf.manifolds.point_groups import get_laue_class, get_operators
from manifoldmrf.manifolds.symmetry import Symmetry
from tests.orientation_cases import compute_misorientations

POINT_GROUPS = {
    "-1": ("C1", "Z", "1"),
    "2/m": ("C2", "Y", "2 m"),
    "mmm": ("D2", "Z", "222 mm2"),
    "4/m": ("C4", "Z", "4 -4"),
    "4/mmm": ("D4", "Z", "422 4mm -42m"),
    "-3": ("C3", "Z", "3"),
    "-3m": ("D3", "Z", "32 3m"),
    "6/m": ("C6", "Z", "6 -6"),
    "6/mmm": ("D6", "Z", "622 6mm -6m2"),
    "m-3": ("T", "Z", "23"),
    "m-3m": ("O", "Z", "432 -43m"),
}


@pytest.mark.parametrize("name", POINT_GROUPS)
def test_operators_are_scipys_groups(name):
    group, axis, members = POINT_GROUPS[name]
    expected, operators = Rotation.create_group(group, axis).as_quat(), get_operators(name)
    assert len(operators) == len(expected)
    np.testing.assert_allclose(np.abs(operators @ expected.T).max(axis=0), 1, atol=1e-15)
    assert {get_laue_class(member) for member in members.split()} == {name}


def test_each_phase_has_its_own_distance():
    names, rng = ["m-3m", "6/mmm", "mmm"], np.random.default_rng(0)
    first = Rotation.random(600, rng=rng)
    second = first * Rotation.from_rotvec(rng.normal(size=(600, 3)) * rng.random((600, 1)))
    first, second, phases = first.as_quat(), second.as_quat(), rng.integers(3, size=600)
    expected = np.choose(phases, [compute_misorientations(first, second, name) for name in names])
    np.testing.assert_allclose(Symmetry.from_names(names).compute_distance(first, second, phases), expected)


@pytest.mark.parametrize("name", ["cubic", "", 432, "Fm-3m"])
def test_an_unknown_name_lists_the_classes(name):
    with pytest.raises(mm.InputError, match=r"unknown symmetry.*6/mmm"):
        get_laue_class(name)
