"""The solvers of the local-polytope relaxation, against an independently built linear program."""

import csv
import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import manifoldmrf as mm
from manifoldmrf.solvers.discrete.cost_preparation import get_costs
from manifoldmrf.solvers.discrete.dual_decomposition.chains import END, ChainDecomposition
from manifoldmrf.solvers.discrete.dual_decomposition.smoothing import SmoothedDual
from manifoldmrf.solvers.discrete.message_passing.sweeps import MessagePasser
from manifoldmrf.solvers.state import SolverState
from tests.discrete_cases import (
    EnumeratedCase,
    make_random_case,
)


def compute_transport_cost(table, tail, head):
    rows, columns = table.shape
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.kron(np.ones(rows), np.eye(columns))])
    return linprog(table.ravel(), A_eq=sums[:-1], b_eq=np.append(tail, head)[:-1]).fun


def make_spin_glass(seed=0, size=5, labels=4):
    random = np.random.default_rng(seed)
    edges = mm.discrete.grid_model(np.zeros((size, size, 1)), "potts").edges
    return mm.discrete.graph_model(
        random.random((size**2, labels)) / 4, edges, random.random((len(edges), labels, labels))
    )


@pytest.mark.parametrize(
    ("method", "precision"), [("lp", 1e-7), ("nesterov", 1e-4), ("frank-wolfe", 1e-4), ("subgradient", 3e-3)]
)
def test_bound_converges_to_the_lp_value(method, precision):
    for seed, forbidden_share in itertools.product(range(1, 8), (0, 0.1)):
        case = make_random_case(seed, nodes=7, labels=3, forbidden_share=forbidden_share)
        if np.isfinite(case.optimum):
            value, result = case.compute_lp_value(), mm.solve(case.model, method)
            assert value - precision * abs(value) - 1e-9 <= result.lower_bound <= value + 1e-8
            assert method == "subgradient" or result.relaxed_energy >= value - 1e-8


@pytest.mark.parametrize("method", ["nesterov", "frank-wolfe"])
@pytest.mark.parametrize("iterations", [20, None])
def test_relaxed_energy_is_that_of_a_feasible_point(method, iterations):
    model = make_spin_glass()
    result = mm.solve(model, method, iterations=iterations)
    marginals = result.marginals
    assert marginals.min() >= 0
    assert marginals.sum(axis=1) == pytest.approx(1)
    pairs = sum(
        compute_transport_cost(model.compute_edge_table(e), *marginals[ends])
        for e, ends in enumerate(model.edges)
    )
    assert result.relaxed_energy == pytest.approx(marginals.ravel() @ model.unary + pairs)
    if iterations is None:
        assert result.relaxed_energy - result.lower_bound <= 1e-4 * result.relaxed_energy
        assert result.status == "gap_remains"


@pytest.mark.parametrize("method", ["nesterov", "frank-wolfe"])
def test_small_duality_gap_is_reached_with_padded_labels(method):
    result = mm.solve(make_spin_glass(labels=5, size=6), method, tol=1e-5)
    assert result.relaxed_energy - result.lower_bound <= 1e-5 * result.relaxed_energy


def test_adaptive_rules_outperform_worst_case_rules():
    def compute_bound(**rules):
        return mm.solve(make_spin_glass(), "nesterov", iterations=100, tol=1e-3, **rules).lower_bound

    assert (
        compute_bound()
        > compute_bound(step="worst-case")
        > compute_bound(step="worst-case", smoothing="worst-case")
    )


def test_smoothed_dual_and_its_gradient_on_a_chain():
    random = np.random.default_rng(0)
    unary = [random.normal(size=count) for count in (3, 6, 2)]
    case = EnumeratedCase(unary, [(0, 1), (1, 2)], [random.normal(size=(3, 6)), random.normal(size=(6, 2))])
    chains = ChainDecomposition(case.model, SolverState(case.model, "", 0))
    for rho in (3.0, 0.3, 0.01):
        marginals, weights = np.zeros(chains.size), np.exp((case.optimum - case.energies) / rho)
        value = SmoothedDual(chains).compute_marginals(chains.create_even_split(), rho, marginals)
        assert value == pytest.approx(case.optimum - rho * np.log(weights.sum()), abs=1e-8)
        assert marginals[4:10] == pytest.approx(np.bincount(case.labellings[:, 1], weights) / weights.sum())


def test_chains_cover_each_edge_once_and_preserve_the_trws_bound():
    model = make_spin_glass()
    chains, passer = (
        ChainDecomposition(model, SolverState(model, "", 0)),
        MessagePasser(get_costs(model), reweighted=True),
    )
    assert sorted(chains.slots["edge"][chains.slots["edge"] != END]) == list(range(len(model.edges)))
    dual = [passer.run_iteration() for _ in range(5)][-1]
    assert chains.minimize(chains.create_split_from_messages(passer.messages)) >= dual - 1e-9


def test_trws_bound_is_monotonic():
    for model in [
        make_spin_glass(),
        *(make_random_case(seed, forbidden_share=0.05).model for seed in range(10)),
    ]:
        passer = MessagePasser(get_costs(model), reweighted=True)
        duals = [passer.run_iteration() for _ in range(40)]
        assert np.diff(duals).min() >= -1e-10
        assert mm.solve(model, "trws", iterations=40, tol=0).lower_bound >= duals[-1] - 1e-9


def test_oversized_linear_program_is_rejected():
    with pytest.raises(mm.InputError, match="frank-wolfe"):
        mm.solve(mm.discrete.grid_model(np.zeros((30, 30, 100)), "potts"), "lp")


@pytest.mark.parametrize("method", ["auto", "lp", "frank-wolfe", "nesterov", "trws", "fastpd", "mqpbo"])
def test_reference_files(method, shared_data):
    for row in csv.DictReader((shared_data / "discrete/reference.csv").read_text().splitlines()):
        if "wcsp" in row["file"] and method in ("nesterov", "lp", "auto"):
            continue  # takes seconds; the benchmark runs it
        result = mm.solve(mm.discrete.read_uai(shared_data / "discrete" / row["file"]), method)
        optimum, relaxed = float(row["optimum"]), float(row["lp_value"])
        assert result.lower_bound - 1e-6 <= (optimum if method == "auto" else relaxed)
        assert optimum <= result.energy + 1e-6
        if method in ("lp", "frank-wolfe", "nesterov"):
            assert result.lower_bound == pytest.approx(relaxed, rel=1e-4)
        if method == "auto":
            assert result.status == "certified"
