import dataclasses
import itertools
import json
import signal

import numpy as np
import pytest

import manifoldmrf as mm
from experiments import false_measurements
from manifoldmrf.manifolds import rigid
from manifoldmrf.solvers.pose.outliers.least_squares import LeastSquares
from tests.solvers.pose.helpers import save_graph


def assert_rejects_added_edges(clean, count, seed):
    rejected = mm.pose.false_closures(mm.pose.add_false_closures(clean, count, seed))
    assert rejected.tolist() == list(range(len(clean.edges), len(clean.edges) + count))


def assert_errors_at_most(graph, is_false, max_count=0, **options):
    errors = np.setxor1d(mm.pose.false_closures(graph, **options), np.flatnonzero(is_false))
    assert len(errors) <= max_count


@pytest.mark.parametrize("name", ["MIT", "CSAIL", "smallGrid3D", "intel"])
def test_half_false_closures_in_real_graphs(shared_data, name):
    clean = mm.pose.read_g2o(shared_data / "pose" / f"{name}.g2o")
    assert not len(mm.pose.false_closures(clean))
    assert_errors_at_most(*false_measurements.add_random_closures(clean, 0.5, 3))
    assert_errors_at_most(*false_measurements.add_consistent_groups(clean, mm.solve(clean).x, 0.5, 3))


@pytest.mark.parametrize(("name", "count"), [("two_robots", 1), ("half_false_3d", 29), ("gps_edges", 0)])
def test_example_files(shared_data, name, count):
    graph = mm.pose.read_g2o(shared_data.parent / "cases" / "pose" / f"{name}.g2o")
    assert_errors_at_most(graph, np.arange(len(graph.edges)) >= len(graph.edges) - count)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_half_false_closures_and_groups(dim, seed):
    clean, truth = mm.pose.simulate(
        300, dim, rotation_noise=0.01, translation_noise=0.02, closures=0.25, seed=seed
    )
    assert not len(mm.pose.false_closures(clean))
    assert_errors_at_most(*false_measurements.add_random_closures(clean, 0.5, seed))
    assert_errors_at_most(*false_measurements.add_consistent_groups(clean, truth, 0.5, seed))


@pytest.mark.parametrize("dim", [2, 3])
def test_noise_free_graph(dim):
    clean = mm.pose.simulate(80, dim, rotation_noise=0, translation_noise=0)[0]
    for count in (0, 8):
        assert_rejects_added_edges(clean, count, 0)


def test_biased_odometry_keeps_its_closures():
    """Each long loop contradicts the odometry by far more than its stated noise."""
    poses = rigid.from_rows(
        np.array([(30 * np.sin(a), 30 - 30 * np.cos(a), a) for a in np.arange(1200) * np.pi / 100])
    )
    tails = np.flatnonzero(np.arange(1000) % 40 < 3)
    edges = np.concatenate([np.arange(1199)[:, None] + [0, 1], tails[:, None] + [0, 200]])
    rows = rigid.to_rows(rigid.invert_poses(poses[edges[:, 0]]) @ poses[edges[:, 1]])
    rows += np.random.default_rng(0).normal(0, [0.02, 0.02, 0.002], rows.shape)
    rows[:1199, 2] += 0.001
    graph = mm.pose.pose_graph(edges, rows, information=np.diag([2500, 2500, 250_000]))
    assert not len(mm.pose.false_closures(graph))


@pytest.mark.parametrize("second_id", [ord("b") << 56, 10_000])
def test_edge_between_two_robots_is_not_odometry(second_id):
    clean = mm.pose.simulate(100, closures=0.5)[0]
    ids = np.concatenate([np.arange(50), second_id + np.arange(50)])
    rows = clean.given.copy()
    rows[49] = 0.3, 0.1, 3
    graph = mm.pose.pose_graph(ids[clean.edges], rows, information=clean.information)
    assert mm.pose.false_closures(graph).tolist() == [49]


def test_odometry_is_rejected_only_if_it_is_not_trusted():
    clean = mm.pose.simulate(100, closures=1)[0]
    rows = clean.given.copy()
    rows[44] = 3, 2, 1
    graph = dataclasses.replace(clean, given=rows)
    assert 44 not in mm.pose.false_closures(graph)
    assert mm.pose.false_closures(graph, trusted=[]).tolist() == [44]


@pytest.mark.parametrize(("size", "degree", "bandwidth"), [(60, 16, None), (300, 16, None), (100, 24, 25)])
@pytest.mark.parametrize("fraction", [0, 0.4])
def test_rotation_averaging(size, degree, bandwidth, fraction):
    graph, is_false = false_measurements.generate_view_graph(size, degree, fraction, 0, bandwidth=bandwidth)
    # A false measurement can lie within the noise by chance.
    assert_errors_at_most(graph, is_false, is_false.sum() // 100)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("stride", "burst_length"), [(5, 1), (1, 10)])
@pytest.mark.parametrize("fraction", [0, 0.4])
def test_wrong_gps_fixes(dim, stride, burst_length, fraction):
    assert_errors_at_most(*false_measurements.generate_gps_graph(300, fraction, 1, dim, stride, burst_length))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("fraction", [0, 0.3])
def test_wrong_landmark_observations(dim, fraction):
    clean = false_measurements.generate_landmark_graph(160, 1, dim)
    graph, is_false = false_measurements.misassociate_observations(clean, fraction, 1)
    assert_errors_at_most(graph, is_false, is_false.sum() // 100)


@pytest.mark.parametrize("name", ["intel", "CSAIL", "kitti_07"])
def test_false_closures_in_real_graphs_are_rejected(shared_data, name):
    clean = mm.pose.read_g2o(shared_data / "pose" / f"{name}.g2o")
    assert mm.pose.implausibility(clean, mm.solve(clean).x) is None
    for count, seed in [(0, 0), (1, 0), (10, 2), (10, 5)]:
        assert_rejects_added_edges(clean, count, seed)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("confidence", [None, 1e-4, 1, 100])
@pytest.mark.parametrize("count", [0, 5])
def test_rejection_is_independent_of_the_stated_noise(dim, confidence, count):
    graph = mm.pose.simulate(120, dim, closures=0.5)[0]
    information = confidence and confidence * graph.information
    assert_rejects_added_edges(
        mm.pose.pose_graph(graph.edges, graph.given, information=information), count, 1
    )


@pytest.mark.parametrize("poses", [2, 4, 6, 12])
def test_small_graphs_keep_true_closures(poses):
    for seed in range(5):
        assert not len(mm.pose.false_closures(mm.pose.simulate(poses, closures=0.6, seed=seed)[0]))


def test_graph_without_free_poses():
    graph = mm.pose.rotation_graph([(0, 1), (0, 1)], [0.1, 0.2], vertices=[0, 0.1], fixed=[0, 1])
    assert not len(mm.pose.false_closures(graph))


def test_trust_threshold_and_time_limit():
    graph = mm.pose.add_false_closures(mm.pose.simulate(100)[0], 2)
    last = len(graph.edges) - 1
    assert last not in mm.pose.false_closures(graph, trusted=[*np.flatnonzero(graph.odometry), last])
    assert not len(mm.pose.false_closures(graph, threshold=1e9))
    with pytest.warns(UserWarning, match="aborted"):
        assert not len(mm.pose.false_closures(graph, time_limit=0))


@pytest.fixture
def abort_search(monkeypatch):
    """Send SIGINT, or exhaust the time limit, in the search's fit number `call_index`."""
    fit_edges = LeastSquares.fit_edges

    def install_hook(status, call_index):
        counter = itertools.count()

        def fit_and_abort(problem, *arguments):
            if next(counter) == call_index:
                if status == "interrupted":
                    signal.raise_signal(signal.SIGINT)
                else:
                    problem.run.abort_if_time_below(np.inf)
            return fit_edges(problem, *arguments)

        monkeypatch.setattr(LeastSquares, "fit_edges", fit_and_abort)
        return counter

    # A test runner that was started in the background ignores SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield install_hook
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(("status", "cause"), [("interrupted", "Ctrl-C"), ("time_limit", "the time limit")])
def test_aborted_search_rejects_no_edge(abort_search, command, tmp_path, status, cause):
    graph = mm.pose.add_false_closures(mm.pose.simulate(60)[0], 4)
    counter = abort_search(status, call_index=None)
    assert len(mm.pose.false_closures(graph)) == 4
    call_count = next(counter)
    for call_index in (0, call_count // 3, call_count - 1):
        abort_search(status, call_index)
        with pytest.warns(UserWarning, match=f"aborted by {cause}"):
            assert not len(mm.pose.false_closures(graph, time_limit=1e6))

        abort_search(status, call_index)
        options = ["--robust", "--refine", "chi2", "--time-limit", 1e6, "--json"]
        code, out, err = command("pose", save_graph(graph), "-o", "out.g2o", *options)
        report = json.loads(out)
        assert (code, report["status"], report["rejected"]) == (0, status, [])
        assert f"aborted by {cause}" in err
        assert mm.pose.read_g2o(tmp_path / "out.g2o").fingerprint == graph.fingerprint


def test_rotations_alone():
    graph = mm.pose.simulate(64, 3, rotation_noise=0.01, closures=1)[0].rotations_alone()
    measured = graph.given.copy()
    measured[[70, 90]] = [0, 1, 0, 1]
    assert mm.pose.false_closures(mm.pose.rotation_graph(graph.edges, measured)).tolist() == [70, 90]
