import numpy as np
import pytest
from scipy.linalg import expm

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid
from manifoldmrf.solvers.pose import normal_equations
from tests.solvers.pose.scenes import build_full_scene


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("budget", [4, 10_000])
def test_iterative_steps_and_their_fallback_reach_the_factorized_minimum(monkeypatch, dim, budget):
    graph = mm.pose.read_g2o(build_full_scene(dim).write_file("scene.g2o"))
    start = mm.solve(graph).x
    expected = mm.pose.chi2(graph, mm.pose.refine_chi2(graph, start))
    monkeypatch.setattr(normal_equations, "_MIN_ITERATION_BUDGET", -1)
    solve, counts = normal_equations.solve_iteratively, []

    def solve_with_budget(*arguments):
        counts.append(budget)
        return solve(*arguments[:-1], budget)

    monkeypatch.setattr(normal_equations, "solve_iteratively", solve_with_budget)
    assert mm.pose.chi2(graph, mm.pose.refine_chi2(graph, start)) == pytest.approx(expected, rel=1e-7)
    assert counts


@pytest.mark.parametrize("scale", [0, 1e-9, 1e-3, 1])
def test_exp_is_the_matrix_exponential(scale):
    x, y, z, a, b, c = twist = np.random.default_rng(0).normal(size=6) * [1, 1, 1, scale, scale, scale]
    expected = expm([[0, -c, b, x], [c, 0, -a, y], [-b, a, 0, z], [0, 0, 0, 0]])
    np.testing.assert_allclose(rigid.exp(twist[None])[0], expected, atol=1e-14)
    np.testing.assert_allclose(
        rigid.exp(np.array([[x, y, c]]))[0], expm([[0, -c, x], [c, 0, y], [0, 0, 0]]), atol=1e-14
    )


@pytest.mark.parametrize(
    ("name", "gtsam_error"), [("CSAIL", 20.2754), ("MIT", 20.6035), ("manhattan", 1774.52)]
)
def test_benchmarks_reach_the_minimum_of_gtsam(shared_data, name, gtsam_error):
    graph = mm.pose.read_g2o(shared_data / "pose" / f"{name}.g2o")
    refined = mm.pose.refine_chi2(graph, mm.solve(graph).x)
    assert mm.pose.chi2(graph, refined) == pytest.approx(2 * gtsam_error, rel=2e-3)
