"""The parallel form of the circle's message passing, on JAX's CPU back end."""

import itertools

import jax
import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.solvers.field.piecewise_linear import block, dual
from manifoldmrf.solvers.field.piecewise_linear.family import PiecewiseLinearFamily
from manifoldmrf.solvers.field.piecewise_linear.messages import SequentialSweeper
from manifoldmrf.solvers.field.piecewise_linear.parallel_messages import ParallelSweeper, Shape
from tests.solvers.field import oracles

PHASE = samples.noisy_angles(samples.fringes((11, 11), 1), 1.2, seed=2)
WHEEL = [(0, k) for k in range(1, 50)] + [(k, k % 49 + 1) for k in range(1, 50)] + [(2, 1)]
MODELS = {
    "squared": {"data": PHASE},
    "l1 with offsets": {"data": PHASE, "data_term": "l1", "offsets": [0.21, -0.37]},
    "odd cycles and a hub": {"data": PHASE.ravel()[:50], "edges": WHEEL, "data_term": "l1"},
}


@pytest.fixture
def parallel_blocks(monkeypatch):
    """Simulate an accelerator. Returns the list of each parallel block's initial state."""
    blocks = []

    def record_block(tables, *arguments):
        blocks.append((copy_tables(tables), *arguments))
        return ParallelSweeper(tables, *arguments)

    PiecewiseLinearFamily.compile_kernels()
    monkeypatch.setattr(dual, "has_accelerator", lambda: True)
    monkeypatch.setattr(dual, "_MIN_PARALLEL_ENTRIES", 5 * dual.MIN_KNOTS)
    monkeypatch.setattr(block, "ParallelSweeper", record_block)
    return blocks


def copy_tables(tables):
    return tables._replace(messages=tables.messages.copy())


def assert_passes_match(tables, forward, backward, colours, shape):
    expected_tables, actual_tables = copy_tables(tables), copy_tables(tables)
    sequential = SequentialSweeper(expected_tables, forward, backward)
    expected_sent, actual_sent = np.empty((2, len(tables.messages)), np.float32)
    with jax.transfer_guard("disallow"):
        parallel = ParallelSweeper(actual_tables, forward, backward, colours, shape)
        for retained_shares, is_forward in itertools.product((0.0, 0.0, 2.0), (True, False)):
            expected_bound = sequential.run_pass(is_forward, retained_shares, expected_sent)
            actual_bound = parallel.run_pass(is_forward, retained_shares, actual_sent)
            parallel.store_messages()
            assert actual_bound == pytest.approx(expected_bound, rel=1e-5)
            np.testing.assert_allclose(actual_sent, expected_sent, atol=5e-5)
            np.testing.assert_allclose(actual_tables.messages, expected_tables.messages, atol=5e-5)


@pytest.mark.parametrize("name", MODELS)
def test_passes_match_the_sequential_form_and_certify(name, parallel_blocks, monkeypatch):
    model = mm.tv_model(manifold="circle", weight=0.4, **MODELS[name])
    result = mm.solve(model, tol=3e-4)
    assert result.status == "certified"
    assert mm.verify(model, result.certificate) == result.lower_bound
    for state in (parallel_blocks[0], parallel_blocks[-1]):
        assert_passes_match(*state)

    monkeypatch.setattr(dual, "has_accelerator", lambda: False)
    parallel_blocks.clear()
    sequential_result = mm.solve(model, tol=3e-4)
    assert not parallel_blocks
    assert result.lower_bound <= sequential_result.energy
    assert sequential_result.lower_bound <= result.energy


def test_blocks_of_a_round_share_one_shape(parallel_blocks, monkeypatch):
    monkeypatch.setattr(dual, "_MAX_PARALLEL_ENTRIES", 80 * dual.MIN_KNOTS)
    model = mm.tv_model(PHASE, "circle", 0.4)
    assert mm.solve(model, tol=3e-3).lower_bound > mm.solve(model, "ball").lower_bound
    shapes = [shape for *_, shape in parallel_blocks if shape.knot_count == dual.MIN_KNOTS]
    assert len(shapes) > 1
    assert set(shapes) == {Shape(256, 256, dual.MIN_KNOTS, False)}


def test_bound_reaches_the_value_of_the_relaxation(parallel_blocks):
    rng = np.random.default_rng(0)
    offsets = [rng.integers(-14, 15, shape) * np.pi / 32 for shape in ((3, 4), (4, 3))]
    model = mm.tv_model(rng.normal(0, 1, (4, 4)), "circle", 4, "chordal", offsets=offsets)
    relaxed = oracles.compute_relaxed_minimum(model, 64)
    assert 0.99 * relaxed <= mm.solve(model, tol=3e-3).lower_bound <= relaxed
    assert parallel_blocks


def test_graph_with_many_colours_uses_the_sequential_form(parallel_blocks):
    edges = list(itertools.combinations(range(12), 2))
    result = mm.denoise(np.linspace(0, 6, 12), "circle", 0.3, edges=edges)
    assert result.method == "ball+knots"
    assert not parallel_blocks


@pytest.mark.parametrize(("count", "expected"), [(1, 256), (256, 256), (257, 512), (4096, 4096)])
def test_counts_are_padded_to_powers_of_two(count, expected):
    assert Shape.create(count, count, 32, False) == (expected, expected, 32, False)
