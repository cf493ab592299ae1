"""Branch and bound, and neighbourhood search, against enumeration."""

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.discrete import read_uai
from manifoldmrf.solvers.discrete.elimination.ordering import plan_elimination
from manifoldmrf.solvers.discrete.local_search import constrained_search
from manifoldmrf.solvers.discrete.local_search.neighbourhood_search import minimize_outside_cutset
from tests.discrete_cases import make_factor_case


@pytest.mark.parametrize(
    "limits",
    [
        {"neighbourhood_search._MAX_WORK": 0},
        {
            "constrained_search._MAX_PROGRAM_NONZEROS": -1,
            "neighbourhood_search._TABLE_SIZES": (8, 32),
            "neighbourhood_search._MAX_WORK": 2e6,
        },
    ],
    ids=["branch and bound", "neighbourhoods"],
)
def test_each_search_finds_the_optimum(limits, monkeypatch):
    monkeypatch.setattr("manifoldmrf.certificates.elimination.buckets.MAX_ADDITIONS", 0)
    for name, value in limits.items():
        monkeypatch.setattr(f"manifoldmrf.solvers.discrete.local_search.{name}", value)
    search_count = 0
    for seed in range(24):
        case = make_factor_case(seed, arities=[3] * 9, variable_count=9)
        model = read_uai(case.write_files("model.uai"))
        result = mm.solve(model, tol=1e-9)
        assert result.energy == pytest.approx(case.optimum)
        if "constrained_search._MAX_PROGRAM_NONZEROS" not in limits:
            proof = constrained_search.find_infeasibility_proof(model, result)
            assert (proof is not None) == (case.optimum == np.inf)
        search_count += "local-search" in result.method
    assert search_count >= 8


def test_elimination_is_exact_given_the_cutset():
    for seed in range(12):
        case, random = make_factor_case(seed), np.random.default_rng(seed)
        model = read_uai(case.write_files("model.uai"))
        factors = list(zip(model.list_scopes(), model.iterate_tables(), strict=True))
        plan = plan_elimination(case.label_counts, model.list_scopes(), 6, random, lambda: False)
        start, cutset = case.labellings[case.energies.argsort()[3]], np.setdiff1d(range(7), plan.order)
        labels = minimize_outside_cutset(case.label_counts, factors, plan.order, start, lambda: False)
        agrees = (case.labellings[:, cutset] == start[cutset]).all(axis=1)
        assert np.array_equal(labels[cutset], start[cutset])
        assert case.get_energy(labels) == pytest.approx(case.energies[agrees].min())
        assert plan.entry_count <= 6 * len(plan.order)
