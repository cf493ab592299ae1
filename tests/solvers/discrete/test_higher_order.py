"""Factors over three or more variables, with zeros and evidence, against enumeration."""

import re

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.discrete import read_uai
from manifoldmrf.methods import METHODS
from manifoldmrf.solvers.discrete.local_search import constrained_search
from tests.discrete_cases import make_factor_case, write_parity_model

SUPPORTED_METHODS = ["auto", "elimination", "bp", "trws", "lp", "subgradient", "nesterov", "frank-wolfe"]


@pytest.mark.parametrize("method", SUPPORTED_METHODS)
def test_energy_and_bound_enclose_the_optimum(method):
    options = {"iterations": 30} if method in ("subgradient", "nesterov", "frank-wolfe") else {}
    for seed in range(24):
        case = make_factor_case(seed)
        model = read_uai(case.write_files("model.uai"))
        result = mm.solve(model, method, **options)
        assert result.energy == pytest.approx(case.get_energy(result.x))
        assert result.history[-1].lower_bound <= case.optimum + 1e-12
        if method != "bp" and np.isfinite(case.optimum):
            assert mm.verify(model, result.certificate) == result.lower_bound <= case.optimum + 1e-12
        if result.certificate is not None and np.isfinite(result.gap):
            assert result.gap_map.shape == result.x.shape
            assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, abs=1e-9)
        if "marginals" in result.details:
            assert [len(marginal) for marginal in result.marginals] == case.label_counts
        if constrained_search.find_infeasibility_proof(model, result):
            assert case.optimum == np.inf


@pytest.mark.parametrize("method", ["tree", "trws", "bp"])
def test_rounding_respects_hard_constraints_on_a_factor_tree(method):
    model = read_uai(write_parity_model([(0, 1, 2), (2, 3, 4), (4, 5, 6)], [1, 1, 1]))
    assert mm.solve(model, method).energy == 0


@pytest.mark.parametrize("method", sorted(METHODS["discrete"].keys() - {*SUPPORTED_METHODS, "tree"}))
def test_pairwise_methods_name_the_factor(method):
    model = read_uai(write_parity_model([(3, 0, 2)], [1]))
    with pytest.raises(mm.InputError, match=f"method '{method}' needs .* factor on variables 0, 2, 3"):
        mm.solve(model, method)


def test_zero_time_limit_returns_the_variables_of_the_file():
    result = mm.solve(read_uai(make_factor_case(0).write_files("model.uai")), time_limit=0)
    assert (result.x.shape, result.status) == ((7,), "time_limit")


def test_competition_models_reach_their_optima(shared_data):
    directory = shared_data / "discrete/higher_order"
    optima = re.findall(r"\| `(\w+\.uai)`.*?\| ([\d.]+) \|", (directory / "SOURCES.md").read_text())
    assert len(optima) == len(list(directory.glob("*.uai")))
    for name, optimum in optima:
        result = mm.solve(read_uai(directory / name))
        assert result.energy == pytest.approx(float(optimum), abs=1e-6)
        assert 0.6 * result.energy < result.lower_bound <= result.energy
