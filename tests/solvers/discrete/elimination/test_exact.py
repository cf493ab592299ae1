"""Exact solves by variable elimination, against enumeration and known optima."""

import itertools

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.models.discrete_restriction import LabelSubset
from manifoldmrf.solvers.discrete.elimination.ordering import plan_elimination, select_order
from tests.discrete_cases import make_factor_case, make_random_case


def build_spin_glass(side):
    random = np.random.default_rng(0)
    edges = mm.discrete.grid_model(np.zeros((side, side, 2)), "potts").edges
    tables = random.normal(size=(len(edges), 1, 1)) * np.eye(2)
    return mm.discrete.graph_model(0.01 * random.normal(size=(side**2, 2)), edges, tables)


@pytest.mark.parametrize("method", ["elimination", "auto"])
def test_optimum_is_certified(method):
    elimination_count = 0
    for seed in range(32):
        if seed % 2:
            case = make_factor_case(seed // 2, arities=[3] * 9, variable_count=9)
            model = mm.discrete.read_uai(case.write_files("model.uai"))
        else:
            case = make_random_case(seed // 2, forbidden_share=0.1)
            model = case.model
        result = mm.solve(model, method, tol=1e-9)
        assert result.energy == pytest.approx(case.optimum)
        assert (result.status == "certified") == np.isfinite(case.optimum)
        elimination_count += "elimination" in result.method
    assert elimination_count >= 8


def test_dual_bound_removes_labels_until_the_tables_fit():
    """A frustrated triangle in a complete graph, whose other nodes prefer label 0."""
    edges = np.array(list(itertools.combinations(range(30), 2)))
    unary = np.where(np.arange(30)[:, None] < 3, [0.0, 0, 50], [0, 50, 50])
    model = mm.discrete.graph_model(unary, edges, np.eye(3), np.where(edges[:, 1] < 3, 1, 1e-3))
    for method in ("elimination", "auto"):
        result = mm.solve(model, method, tol=1e-9)
        assert result.energy == pytest.approx(1 + 1e-3 * (27 * 26 / 2 + 27))
        assert (result.status, sorted(result.certificate.arrays["order"])) == ("certified", [0, 1, 2])


def test_min_fill_order_fits_a_sparse_random_graph():
    edges = np.random.default_rng(0).integers(200, size=(270, 2))
    model = mm.discrete.graph_model(np.zeros((200, 2)), edges[edges[:, 0] != edges[:, 1]], np.eye(2))
    assert select_order(LabelSubset(model, np.ones(400, bool)), lambda: False)[0] < 2**27


def test_command_verifies_the_stored_certificate(command):
    mm.discrete.write_uai(build_spin_glass(6), "glass.uai")
    code, output, _ = command("solve", "glass.uai", "-o", "x.txt", "--certificate", "proof.npz")
    assert (code, "elimination" in output) == (0, True)
    assert command("verify", "glass.uai", "proof.npz", "--solution", "x.txt", "--tol", 1e-10)[0] == 0


@pytest.mark.parametrize("side", [25, 40])
def test_large_treewidth_is_rejected(side):
    with pytest.raises(mm.InputError, match="too densely connected for method 'elimination'"):
        mm.solve(build_spin_glass(side), "elimination")


def test_elimination_is_skipped_if_the_time_limit_is_too_short():
    result = mm.solve(build_spin_glass(22), "elimination", time_limit=1)
    assert result.status == "time_limit"


def test_min_fill_attains_the_treewidth_of_a_complete_bipartite_graph():
    scopes = list(itertools.product(range(10), range(10, 20)))
    plan = plan_elimination([2] * 20, scopes, 2**11, np.random.default_rng(0), lambda: False)
    assert len(plan.order) == 20


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("higher_order/CSP_12", 3.155394),
        ("higher_order/Pedigree_11", 65.744317),
    ],
)
def test_competition_models_are_certified(name, optimum, shared_data):
    result = mm.solve(mm.discrete.read_uai(shared_data / f"discrete/{name}.uai"))
    assert (result.energy, result.lower_bound) == pytest.approx((optimum, optimum), abs=1e-6)
