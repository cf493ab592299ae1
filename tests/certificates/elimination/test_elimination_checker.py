"""The checker of variable elimination against rational arithmetic, and its limits."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.certificates.elimination import buckets, checker, contraction
from tests.discrete_cases import make_factor_case, make_random_case


def build_certificate(model, kept=None, order=None, **arrays):
    starts = model.node_starts[: model.variable_count + 1]
    kept = np.ones(starts[-1], bool) if kept is None else kept
    order = np.flatnonzero(np.add.reduceat(kept, starts[:-1]) > 1) if order is None else order
    return mm.Certificate.for_model(model, "elimination", {"kept": kept, "order": np.array(order), **arrays})


def test_bound_is_below_the_exact_minimum_under_cancellation():
    edges = np.array(list(itertools.combinations(range(4), 2)))
    for seed in range(40):
        random = np.random.default_rng(seed)
        unary, tables, weights = random.normal(size=(4, 2)), random.normal(size=(6, 2, 2)), random.random(6)
        offset = 10.0 ** random.integers(16)
        tables[0] += offset
        unary[3] -= offset * weights[0]
        minimum = min(
            sum(Fraction(unary[node, label]) for node, label in enumerate(x))
            + sum(
                Fraction(w) * Fraction(t[x[u], x[v]])
                for (u, v), t, w in zip(edges, tables, weights, strict=True)
            )
            for x in itertools.product(range(2), repeat=4)
        )
        model = mm.discrete.graph_model(unary, edges, tables, weights)
        bound = mm.verify(model, build_certificate(model, order=random.permutation(4)))
        assert 0 <= minimum - Fraction(bound) <= 1e-14 * (offset + 10)


def test_bound_is_valid_for_any_labels_and_messages():
    for seed in range(30):
        random = np.random.default_rng(seed)
        case = make_factor_case(seed) if seed % 2 else make_random_case(seed, forbidden_share=0.1)
        model = mm.discrete.read_uai(case.write_files("model.uai")) if seed % 2 else case.model
        assert mm.verify(model, build_certificate(model)) == pytest.approx(case.optimum, abs=1e-12)
        dual = mm.solve(model, "trws", iterations=10).certificate
        starts = model.node_starts[: model.variable_count + 1]
        for noise in () if dual is None else (0, 1, 1e300):
            messages = dual.arrays["messages"] + noise * random.normal(size=dual.arrays["messages"].shape)
            bounds = checker.compute_label_bounds(model, build_certificate(model, messages=messages))
            assert (bounds[starts[:-1] + case.labellings].max(axis=1) <= case.energies + 1e-13).all()
            kept = random.random(starts[-1]) < 0.5
            kept[starts[:-1]] = True
            for arrays in ({}, {"messages": messages}):
                assert mm.verify(model, build_certificate(model, kept, **arrays)) <= case.optimum + 1e-13


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"order": [0, 1, 2]}, "must list each variable"),
        ({"order": [0, 1, 2, 2]}, "must list each variable"),
        ({"order": [0, 1, 2, -1]}, "must list each variable"),
        ({"order": [0.0, 1, 2, 3]}, "'order' is missing or has the wrong type"),
        ({"kept": np.arange(8) > 1}, "keeps no label of variable 0"),
        ({"kept": np.ones(7, bool)}, "'kept' has shape"),
        ({"messages": np.zeros(3)}, "'messages' has shape"),
    ],
)
def test_malformed_certificate_is_rejected(arrays, message):
    model = mm.discrete.grid_model(np.zeros((2, 2, 2)), "potts")
    with pytest.raises(mm.CertificateError, match=message):
        mm.verify(model, build_certificate(model, **arrays))


def test_order_with_a_huge_table_is_rejected():
    star = mm.discrete.graph_model(np.zeros((200, 2)), [(0, leaf) for leaf in range(1, 200)], "potts")
    assert mm.verify(star, build_certificate(star, order=np.arange(200)[::-1])) == 0
    with pytest.raises(mm.CertificateError, match="'order' exceeds a limit"):
        mm.verify(star, build_certificate(star))


@pytest.mark.parametrize(
    ("module", "limit"),
    [(buckets, "MAX_ADDITIONS"), (buckets, "MAX_BYTES"), (checker, "MAX_FACTOR_ENTRIES")],
)
def test_each_limit_is_enforced(module, limit, monkeypatch):
    model = mm.discrete.grid_model(np.zeros((4, 4, 2)), "potts")
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(mm.CertificateError, match="exceeds a limit"):
        mm.verify(model, build_certificate(model))


@pytest.mark.parametrize("eliminates", [False, True])
def test_kernel_matches_broadcasting(eliminates, monkeypatch):
    monkeypatch.setattr(contraction, "_MAX_NUMPY_SIZE", 0)
    random = np.random.default_rng(0)
    for shape in [(3,), (300, 2), *(random.integers(2, 5, 5) for _ in range(20))]:
        first, second = (
            random.choice([*random.normal(size=999), *[np.inf] * 200], np.where(mask, shape, 1)[::-1]).T
            for mask in random.random((2, len(shape))) < 0.8
        )
        total = first + second
        table, minimizer = contraction.contract_tables([first, second], total.shape, eliminates)
        assert np.array_equal(table, total.min(axis=0) if eliminates else total)
        assert np.array_equal(minimizer, total.argmin(axis=0) if eliminates else None)
