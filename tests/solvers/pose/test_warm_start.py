import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid
from manifoldmrf.solvers.pose import global_relaxation


def select_poses(graph, is_kept):
    edges = is_kept[graph.edges].all(axis=1)
    return mm.pose.pose_graph(graph.edges[edges], graph.given[edges], information=graph.information[edges])


@pytest.mark.parametrize("dim", [2, 3])
def test_warm_start_certifies_without_the_chordal_initialization(monkeypatch, dim):
    graph, indices = mm.pose.simulate(60, dim)[0], np.arange(60)
    expected = mm.solve(graph)
    first, last = mm.solve(select_poses(graph, indices < 50)), mm.solve(select_poses(graph, indices >= 10))
    with_gaps = np.where((indices % 7 == 0)[:, None, None], np.nan, expected.x)
    monkeypatch.delattr(global_relaxation, "compute_chordal_start")
    for start in (first, last, first.x, mm.pose.to_rows(first.x), with_gaps, expected, "odometry"):
        result = mm.solve(graph, start=start)
        assert (result.status, result.energy) == ("certified", pytest.approx(expected.energy, rel=1e-5))
        np.testing.assert_allclose(result.x, expected.x, atol=1e-2)


@pytest.mark.parametrize("dim", [2, 3])
def test_random_start_reaches_the_same_minimum(dim):
    graph = mm.pose.simulate(60, dim)[0]
    result = mm.solve(graph, start=rigid.exp(np.random.default_rng(0).normal(0, 2, (60, 3 * dim - 3))))
    assert (result.status, result.energy) == ("certified", pytest.approx(mm.solve(graph).energy))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (np.zeros((10, 3)), "1 to 9 poses in 2-D"),
        (np.zeros((2, 3, 3)), r"start\[0\]: the rotation matrix is not orthogonal"),
        ("vertices", "does not have a vertex"),
    ],
)
def test_invalid_start_is_rejected(start, message):
    with pytest.raises(mm.InputError, match=message):
        mm.solve(mm.pose.simulate(9)[0], start=start)


def test_result_of_another_group_is_rejected():
    with pytest.raises(mm.InputError, match="same group"):
        mm.solve(mm.pose.simulate(9)[0], start=mm.solve(mm.pose.simulate(9, 3)[0].rotations_alone()))


@pytest.mark.parametrize("method", ["global", "local", "chordal"])
def test_result_reports_components_and_plausibility(method):
    graph = mm.pose.simulate(36, rotation_noise=0.01)[0]
    result = mm.solve(graph, method)
    assert (result.components, result.plausible, result.implausibility) == (1, True, None)
    result = mm.solve(mm.pose.add_false_closures(graph, 2), method)
    assert (result.plausible, "implausible" in result.implausibility) == (False, True)
    assert mm.solve(mm.pose.pose_graph([(0, 1), (2, 3)], np.ones((2, 3))), method).components == 2
