import csv
import dataclasses

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid, rotations
from tests.solvers.pose.helpers import run_multistart

pytestmark = pytest.mark.filterwarnings("ignore::manifoldmrf.pose.PoseFileWarning")


def assert_valid_rotations(graph, x):
    matrices = x[:, : graph.dim, : graph.dim]
    np.testing.assert_allclose(
        matrices @ matrices.mT, np.broadcast_to(np.eye(graph.dim), matrices.shape), atol=1e-10
    )
    assert (np.linalg.det(matrices) > 0).all()


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("noise", [0.1, 1.2])
def test_bound_and_energy_enclose_the_multistart_minimum(dim, positions, noise):
    graph = mm.pose.simulate(6, dim, rotation_noise=noise, closures=1, seed=1)[0]
    graph = graph if positions else graph.rotations_alone()
    result, best = mm.solve(graph), run_multistart(graph)
    assert_valid_rotations(graph, result.x)
    assert result.method == "global"
    assert result.energy == graph.energy(result.x) == pytest.approx(best, rel=1e-7)
    assert 0.7 * best < mm.verify(graph, result.certificate) == result.lower_bound <= best
    assert result.status == "certified" or noise > 1


def test_benchmark_files_reach_their_best_objective(shared_data):
    with (shared_data / "pose" / "reference.csv").open() as file:
        rows = list(csv.DictReader(file))
    bounds = {"noisy/manhattan60_gap_2d.g2o": 25.11, "noisy/grid50_gap_3d.g2o": 250.92}
    for row in rows:
        result = mm.solve(mm.pose.read_g2o(shared_data / "pose" / row["file"]))
        assert result.energy == pytest.approx(float(row["best_objective"]), rel=1e-6), row["file"]
        assert result.status == ("gap_remains" if row["file"] in bounds else "certified"), row["file"]
        assert result.lower_bound >= bounds.get(row["file"], result.energy * (1 - 1e-6)), row["file"]


def test_higher_rank_escapes_the_local_minimum_of_the_chordal_start():
    graph = mm.pose.simulate(49, rotation_noise=0.8, seed=3)[0]
    result = mm.solve(graph)
    assert (result.status, result.rank > 1) == ("certified", True)
    assert result.energy < 0.9 * mm.solve(graph, "local", start=mm.solve(graph, "chordal").x).energy


@pytest.mark.parametrize("dim", [2, 3])
def test_vertices_only_set_the_frame(dim):
    graph, truth = mm.pose.simulate(30, dim)
    vertices = truth[np.random.default_rng(0).permutation(30)]
    vertices[:, :dim, dim] += 5e5
    moved = mm.pose.pose_graph(
        graph.edges, graph.given, information=graph.information, vertices=vertices, fixed=[7]
    )
    plain, result = mm.solve(graph), mm.solve(moved)
    assert result.status == "certified"
    assert result.energy == pytest.approx(plain.energy, rel=1e-7)
    np.testing.assert_allclose(result.x[7], vertices[7], atol=1e-12)
    np.testing.assert_allclose(rigid.invert_poses(result.x[0]) @ result.x, plain.x, atol=1e-6)


@pytest.mark.parametrize("method", ["global", "lifted"])
@pytest.mark.parametrize("dim", [2, 3])
def test_several_fixed_poses_constrain_the_minimum(method, dim):
    unconstrained, truth = mm.pose.simulate(6, dim, closures=1)
    truth[:, 0, dim] += 3
    graph = mm.pose.pose_graph(
        unconstrained.edges,
        unconstrained.given,
        information=unconstrained.information,
        vertices=truth,
        fixed=[1, 2, 5],
    )
    result, best = mm.solve(graph, method), run_multistart(graph)
    np.testing.assert_allclose(result.x[[1, 2, 5]], truth[[1, 2, 5]], atol=1e-12)
    assert result.energy == pytest.approx(best, rel=1e-7)
    assert mm.solve(unconstrained).energy < 0.99 * best < result.lower_bound <= best


@pytest.mark.parametrize("method", ["global", "lifted"])
@pytest.mark.parametrize("closures", [0, 1])
def test_exact_fit_is_certified(method, closures):
    noise = 0.0 if closures else 0.3
    graph = mm.pose.simulate(9, rotation_noise=noise, translation_noise=noise, closures=closures)[0]
    result = mm.solve(graph, method)
    assert result.status == "certified"
    assert 0 <= result.lower_bound <= result.energy < 1e-20


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("length", "weight"), [(1e3, 1), (1e-3, 1e12), (1, 1e-12)])
def test_solution_is_scale_invariant(dim, length, weight):
    graph = mm.pose.simulate(40, dim)[0]
    measurements = graph.given.copy()
    measurements[:, :dim] *= length
    scaled = mm.pose.pose_graph(
        graph.edges, measurements, kappa=graph.kappa * weight, tau=graph.tau * weight / length**2
    )
    result = mm.solve(scaled)
    assert result.status == "certified"
    assert result.energy == pytest.approx(mm.solve(graph).energy * weight, rel=1e-8)


def test_large_weight_does_not_mask_the_gap():
    graph = mm.pose.simulate(25, rotation_noise=0.9, seed=3)[0]
    kappa = np.r_[1e26, graph.kappa[1:]]
    result = mm.solve(mm.pose.pose_graph(graph.edges, graph.given, kappa=kappa, tau=graph.tau))
    assert result.gap == pytest.approx(1 - result.lower_bound / result.energy)
    assert result.lower_bound <= result.energy


def test_energy_and_bound_are_additive_over_components():
    parts = [mm.pose.simulate(25, rotation_noise=noise, seed=3)[0] for noise in (0.05, 0.9)]
    edges = np.concatenate([2 * parts[0].edges, 2 * parts[1].edges + 1])
    stacked = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in ("given", "information")
    }
    result = mm.solve(mm.pose.pose_graph(edges, stacked["given"], information=stacked["information"]))
    part_results = [mm.solve(part) for part in parts]
    assert result.energy == pytest.approx(sum(part_result.energy for part_result in part_results), rel=1e-7)
    assert result.lower_bound == pytest.approx(
        sum(part_result.lower_bound for part_result in part_results), rel=1e-4
    )


def test_rotation_averaging_distributes_cycle_error_uniformly():
    edges = [(k, (k + 1) % 5) for k in range(5)]
    result = mm.solve(mm.pose.rotation_graph(edges, np.full(5, 2 * np.pi / 5 + 0.1)))
    assert result.status == "certified"
    assert result.energy == pytest.approx(5 * 4 * (1 - np.cos(0.1)))
    np.testing.assert_allclose(result.x, rotations.from_angles(np.arange(5) * 2 * np.pi / 5), atol=1e-7)


@pytest.mark.parametrize("method", ["global", "lifted", "local"])
def test_zero_time_limit_returns_a_point_and_a_valid_bound(method):
    graph = mm.pose.simulate(30, 3)[0]
    result = mm.solve(graph, method, time_limit=0)
    assert_valid_rotations(graph, result.x)
    assert result.status == "time_limit"
    assert result.lower_bound <= mm.solve(graph).energy <= result.energy


def test_baselines_have_no_bound_and_local_depends_on_its_start():
    graph = mm.pose.simulate(100, rotation_noise=0.3, closures=0.15, seed=7)[0]
    best = mm.solve(graph)
    with_vertices = dataclasses.replace(graph, raw_vertices=best.x)
    assert mm.solve(with_vertices, "local").energy == pytest.approx(best.energy)
    for result in (mm.solve(with_vertices, "local", start="odometry"), mm.solve(graph, "chordal")):
        assert result.energy > 1.01 * best.energy
        assert (result.lower_bound, result.certificate, result.status) == (-np.inf, None, "gap_remains")
    with pytest.raises(mm.InputError, match="does not have a vertex"):
        mm.solve(graph, "local", start="vertices")


def test_odometry_chains_through_reversed_and_missing_steps():
    graph, truth = mm.pose.simulate(27, 3, rotation_noise=0, translation_noise=0, closures=1)
    edges, measured = graph.edges.copy(), graph.measurements.copy()
    edges[::3], measured[::3] = edges[::3, ::-1], rigid.invert_poses(measured[::3])
    chained = mm.pose.chain_odometry(mm.pose.pose_graph(edges, measured).without([4, 11]))
    np.testing.assert_allclose(chained, truth, atol=1e-12)
