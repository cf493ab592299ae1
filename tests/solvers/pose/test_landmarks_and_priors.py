import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid, rotations
from tests.solvers.pose.scenes import UTM_ORIGIN, Scene, build_full_scene


def solve_scene(scene):
    graph = mm.pose.read_g2o(scene.write_file("scene.g2o"))
    return graph, mm.solve(graph)


@pytest.mark.parametrize("dim", [2, 3])
def test_both_minima_match_scipy_in_local_and_utm_coordinates(dim):
    scene = build_full_scene(dim, pose_count=5)
    expected_energy, expected_chi2 = scene.minimize_cost("F"), scene.minimize_cost("chi2")
    for candidate in (scene, build_full_scene(dim, pose_count=5, origin=UTM_ORIGIN)):
        graph, result = solve_scene(candidate)
        assert result.status == "certified"
        assert [result.lower_bound, result.energy] == pytest.approx([expected_energy] * 2, rel=1e-6)
        assert candidate.compute_cost("F", result.x, result.landmarks) == pytest.approx(
            result.energy, rel=1e-6
        )
        poses = mm.pose.refine_chi2(graph, result.x)
        landmarks = mm.pose.refine_landmarks(graph, poses)
        costs = [mm.pose.chi2(graph, poses), candidate.compute_cost("chi2", poses, landmarks)]
        assert costs == pytest.approx([expected_chi2] * 2, rel=1e-6)
        np.testing.assert_array_equal(landmarks[1], candidate.landmarks[1])


@settings(max_examples=25)
@given(dim=st.sampled_from([2, 3]), seed=st.integers(0, 10_000))
def test_underdetermined_graphs_reach_a_cost_below_the_truth(dim, seed):
    """Few priors, missing odometry and zero blocks leave rotations and translations free."""
    generator = np.random.default_rng(seed)
    scene = Scene(dim, seed=seed, origin=UTM_ORIGIN if seed % 2 else (0, 0, 0)).observe_landmarks(2)
    scene.fixed_landmarks = list(range(generator.integers(3)))
    for index in generator.choice(5, generator.integers(3), replace=False):
        del scene.records[
            next(k for k, record in enumerate(scene.records) if record[:2] == ("edge", (index, index + 1)))
        ]
        scene.add_record(
            "edge",
            index,
            index + 1,
            unmeasured=[range(dim), range(dim, 3 * dim - 3), [0]][generator.integers(3)],
        )
    for kind in generator.choice(["gps", "gps", "prior", "survey"], generator.integers(4)):
        scene.add_record(str(kind), generator.integers(3))
    graph, result = solve_scene(scene)
    assert result.lower_bound <= result.energy <= scene.compute_cost("F", scene.poses, scene.landmarks)
    assert scene.compute_cost("F", result.x, result.landmarks) == pytest.approx(
        result.energy, rel=1e-5, abs=1e-9
    )
    # In space, a pose that only two positions constrain can have a mirror image that the relaxation admits.
    assert result.status == "certified" or (dim == 3 and graph.has_rotation[graph.rotation_roots].any())
    refined = mm.pose.chi2(graph, mm.pose.refine_chi2(graph, result.x))
    assert refined <= scene.compute_cost("chi2", scene.poses, scene.landmarks)


@pytest.mark.parametrize("seed", range(4))
def test_coplanar_gps_fixes_are_certified_despite_the_mirror_image(seed):
    generator, (planar, planar_truth) = np.random.default_rng(seed), mm.pose.simulate(40, seed=seed)
    truth = np.tile(np.eye(4), (40, 1, 1))
    truth[:, :2, :2], truth[:, :2, 3] = planar_truth[:, :2, :2], planar_truth[:, :2, 2] + UTM_ORIGIN[:2]
    noise = rigid.exp(generator.normal(0, 0.02, (len(planar.edges), 6)))
    measurements = rigid.compute_relative_poses(*truth[planar.edges.T]) @ noise
    fixes = np.arange(0, 40, 4), truth[::4, :3, 3] + generator.normal(0, 0.3, (10, 3)), np.eye(3) / 0.09
    result = mm.solve(
        mm.pose.pose_graph(planar.edges, measurements, information=2500 * np.eye(6), position_priors=fixes)
    )
    assert (result.status, result.rank) == ("certified", 3)
    assert np.abs(result.x - truth).max() < 0.7


def test_horizontal_gps_fixes_set_the_frame_of_the_refinement():
    scene = Scene(3, pose_count=12, landmark_count=0, origin=UTM_ORIGIN)
    for index in range(12):
        scene.add_record("gps", index, unmeasured=[2])
    graph, result = solve_scene(scene)
    assert np.abs(mm.pose.refine_chi2(graph, result.x) - scene.poses)[:, :2, 3].max() < 0.2


@pytest.mark.parametrize("dim", [2, 3])
def test_robots_are_joined_by_landmarks_or_priors(dim):
    scene = Scene(dim, pose_count=8, landmark_count=4)
    del scene.records[3]
    assert solve_scene(scene)[1].components == 2
    graph, result = solve_scene(scene.observe_landmarks(6))
    assert (result.status, result.components) == ("certified", 1)
    assert np.abs(scene.poses[0] @ result.x - scene.poses).max() < 1
    del scene.records[6:]
    graph, result = solve_scene(scene.add_record("prior", 0).add_record("prior", 7))
    assert (result.status, result.components, result.energy) == ("certified", 1, pytest.approx(0, abs=1e-15))
    assert np.abs(mm.pose.refine_chi2(graph, result.x) - scene.poses).max() < 1


@pytest.mark.parametrize("dim", [2, 3])
def test_arbitrary_certificates_stay_below_the_minimum(dim):
    scene = Scene(dim).observe_landmarks().add_record("gps", 0).add_record("gps", 2).add_record("gps", 5)
    (graph, result), generator = solve_scene(scene), np.random.default_rng(0)
    bounds = []
    for scale in np.geomspace(1e-6, 10, 60):
        arrays = {"linear_terms": np.zeros((graph.node_count, 3, 3)), **result.certificate.arrays}
        arrays = {name: array + generator.normal(0, scale, array.shape) for name, array in arrays.items()}
        bounds.append(mm.verify(graph, mm.Certificate.for_model(graph, "pose_global", arrays)))
    assert 0.99 * result.energy < max(bounds) <= result.energy


def test_quaternion_form_gives_the_support_function_of_the_rotations():
    matrices = np.random.default_rng(0).normal(size=(50, 3, 3))
    values = np.linalg.svd(matrices, compute_uv=False)
    expected = values[:, :2].sum(axis=1) + np.sign(np.linalg.det(matrices)) * values[:, 2]
    np.testing.assert_allclose(
        np.linalg.eigvalsh(rotations.build_quaternion_forms(matrices))[:, -1], expected
    )


def test_lifted_method_refuses_landmarks():
    with pytest.raises(mm.InputError, match="does not support landmarks"):
        mm.solve(solve_scene(Scene(2).observe_landmarks())[0], "lifted")


@pytest.mark.parametrize(
    ("name", "minimum"),
    [
        ("victoriaPark_reduced_1k", 93.75438),
        ("cityTrees_reduced_1k", 47.50114),
        ("known_landmark_localization_20", 286.1751),
    ],
)
def test_real_landmark_files_reach_their_minima(shared_data, name, minimum):
    result = mm.solve(mm.pose.read_g2o(shared_data / "pose" / "landmarks" / f"{name}.g2o"))
    assert (result.status, result.energy) == ("certified", pytest.approx(minimum, rel=1e-6))


def test_victoria_park_is_certified_at_the_base_rank(shared_data):
    result = mm.solve(mm.pose.read_g2o(shared_data / "pose" / "landmarks" / "victoria_park.txt"))
    assert (result.status, result.rank, result.landmarks.shape) == ("certified", 1, (151, 2))
