import numpy as np
import pytest

import manifoldmrf as mm
from tests.solvers.pose.scenes import Scene, build_full_scene

gtsam = pytest.importorskip("gtsam")


@pytest.mark.parametrize("dim", [2, 3])
def test_gtsam_has_the_same_cost_and_minimum(dim):
    scene = build_full_scene(dim, noise=1e-4).add_record("prior", 3, unmeasured=range(dim, 3 * dim - 3))
    graph = mm.pose.read_g2o(scene.write_file("scene.g2o"))
    poses = mm.solve(graph).x
    factors, values = mm.pose.to_gtsam(graph, poses)
    assert 2 * factors.error(values) == pytest.approx(mm.pose.chi2(graph, poses), rel=1e-3)
    minimum = mm.pose.chi2(graph, mm.pose.refine_chi2(graph, poses))
    optimized = gtsam.LevenbergMarquardtOptimizer(factors, values).optimize()
    assert 2 * factors.error(optimized) == pytest.approx(minimum, rel=1e-3)

    restored = mm.pose.from_gtsam(factors, optimized)
    for name in ("ids", "landmark_ids", "edges", "fixed_landmarks"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(graph, name))
    assert mm.pose.chi2(restored, restored.vertices, restored.landmark_vertices) == pytest.approx(
        minimum, rel=1e-3
    )
    assert mm.solve(restored).status == "certified"


def test_native_factors_with_symbols_and_constraints():
    x, landmark, noise = gtsam.symbol_shorthand.X, gtsam.symbol_shorthand.L(0), gtsam.noiseModel
    factors, step, first = gtsam.NonlinearFactorGraph(), gtsam.Pose2(2, 0, 0), gtsam.Pose2(5, 5, np.pi / 2)
    factors.add(gtsam.PriorFactorPose2(x(0), first, noise.Constrained.All(3)))
    robust = noise.Robust.Create(noise.mEstimator.Huber(1), noise.Isotropic.Sigma(3, 0.1))
    factors.add(gtsam.BetweenFactorPose2(x(0), x(1), step, robust))
    factors.add(gtsam.BearingRangeFactor2D(x(1), landmark, gtsam.Rot2(np.pi / 2), 3, noise.Unit.Create(2)))
    with pytest.warns(UserWarning, match="1 robust noise models"):
        graph = mm.pose.from_gtsam(factors)
    result = mm.solve(graph)
    np.testing.assert_allclose(result.landmarks, [[2, 7]], atol=1e-12)
    values = mm.pose.to_gtsam(graph, result.x)[1]
    assert values.atPose2(x(1)).equals(first * step, 1e-12)
    assert factors.error(values) < 1e-20

    factors.add(gtsam.RangeFactor2D(x(0), landmark, 3, noise.Unit.Create(1)))
    with pytest.raises(mm.InputError, match="factor 3 is a RangeFactor2D"):
        mm.pose.from_gtsam(factors)


def test_gtsam_reader_gives_the_same_objective():
    graph = mm.pose.read_g2o(Scene(3).add_record("edge", 0, 4).write_file("scene.g2o"))
    converted = mm.pose.from_gtsam(gtsam.readG2o("scene.g2o", True)[0])
    assert mm.solve(converted).energy == pytest.approx(mm.solve(graph).energy)


def test_landmarks_with_pose_ids_get_symbols():
    graph = mm.pose.pose_graph([(0, 1)], [(1, 0, 0)], observations=([(1, 0)], [(0, 2)]))
    assert mm.pose.to_gtsam(graph)[1].atPoint2(gtsam.symbol("l", 0)).tolist() == [1, 2]
