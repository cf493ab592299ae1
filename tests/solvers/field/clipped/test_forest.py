import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.solvers.field.clipped import forest
from manifoldmrf.solvers.field.clipped.family import supports_subtrees
from manifoldmrf.solvers.state import SolverState


def start_run(model, tol):
    """A state with the data as its point and zero potentials."""
    run = SolverState(model, "ball", tol)
    run.update_primal(model.data.copy())
    run.update_dual("potentials", {"vectors": np.zeros((len(model.edges), 3))})
    return run


def test_chain_of_noise_at_a_large_weight_is_certified():
    model = mm.tv_model(np.random.default_rng(0).normal(size=(14, 3)), "sphere", 9, "l1")
    result = mm.solve(model)
    assert result.status == "certified"
    assert result.lower_bound <= mm.verify(model, result.certificate)
    assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, rel=1e-3)


def test_branching_forest_is_solved_from_zero_potentials():
    edges = np.array([[0, 1], [2, 1], [1, 3], [5, 4]])
    model = mm.tv_model(np.random.default_rng(1).normal(size=(7, 3)), "sphere", 0.6, edges=edges)
    run = start_run(model, 1e-3)
    forest.tighten_forest(model, run)
    assert 0 <= run.gap <= 1e-3


def test_too_many_nodes_leave_the_run_unchanged(monkeypatch):
    monkeypatch.setattr(forest, "MAX_NODES", 2)
    run = start_run(model := mm.tv_model(np.eye(3), "sphere", 1.0), 1e-3)
    forest.tighten_forest(model, run)
    assert (run.method, run.lower_bound) == ("ball", 0)


def test_cycles_and_other_spheres_are_not_supported():
    cycle = np.array([[0, 1], [1, 2], [2, 0]])
    assert supports_subtrees(mm.tv_model(np.ones((5, 3)), "sphere", 1.0, edges=cycle[:2]))
    assert not supports_subtrees(mm.tv_model(np.ones((5, 3)), "sphere", 1.0, edges=cycle))
    assert not supports_subtrees(mm.tv_model(np.eye(4), "sphere", 1.0))
