"""The lattice relaxation against dense sampling and dynamic programs."""

import dataclasses

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.certificates.field.lattice.convolution import convolve_rows
from manifoldmrf.certificates.field.lattice.minorants import tabulate_minorant
from manifoldmrf.terms.registry import DATA_LOSSES, REGULARIZERS, create_loss, create_regularizer


def create_random_cost(rng, is_monotone=False):
    costs = rng.uniform(0, 1, 5)
    return mm.PiecewiseLinear(np.sort(rng.uniform(0, 3.5, 5)), np.sort(costs) if is_monotone else costs)


def to_distances(angles):
    return np.abs(np.angle(np.exp(1j * angles)))


TERMS = [
    *map(create_loss, DATA_LOSSES),
    *map(create_regularizer, REGULARIZERS),
    create_loss("huber", 1e-3),
    create_regularizer("truncated", 0.9, 0.2),
    create_loss(mm.PiecewiseLinear([0.01, 0.02, 0.03, 0.04], [1, 0, 1, 0.5])),
    *(create_loss(create_random_cost(np.random.default_rng(seed))) for seed in range(4)),
]


@pytest.mark.parametrize("term", TERMS, ids=lambda term: term.name)
@pytest.mark.parametrize(("size", "radius"), [(16, 1e-12), (64, 1e-3), (16, 1.0)])
def test_interpolated_tables_are_below_the_term(term, size, radius):
    kinks = np.array([0, *term.kinks])
    shifts = np.r_[np.random.default_rng(0).uniform(-np.pi, np.pi, 12), kinks, 1e-13 - kinks, kinks - 1e-5]
    knots = np.arange(size) * 2 * np.pi / size
    for shift, table in zip(shifts, tabulate_minorant(term, shifts, size, radius), strict=True):
        angles = np.r_[np.linspace(-np.pi, np.pi, 1001), kinks, -kinks, shift + knots]
        interpolated = np.interp(angles - shift, knots, table, period=2 * np.pi)
        assert (interpolated <= term.evaluate(to_distances(angles))).all()
        assert radius > 1e-12 or table[0] == pytest.approx(term.evaluate(to_distances(shift)), abs=1e-9)


@pytest.mark.parametrize("size", [16, 48, 128])
def test_convolution_equals_the_full_search(size):
    rng, indices = np.random.default_rng(size), np.arange(size)
    values, tables = rng.normal(size=(2, 30, size)).cumsum(axis=2) * rng.exponential(size=(2, 30, 1))
    expected = (values[:, None] + tables[:, (indices[:, None] - indices) % size]).min(axis=2)
    np.testing.assert_array_equal(convolve_rows(values, tables), expected)


@pytest.mark.parametrize("seed", range(6))
def test_chains_are_certified_and_match_a_dynamic_program(seed):
    rng, count = np.random.default_rng(seed), 10
    loss, cost = create_random_cost(rng, seed % 2), create_random_cost(rng, seed % 3)
    data, offsets = rng.uniform(-3, 3, count), rng.normal(size=count - 1) * (seed > 2)
    confidence, weights, order = (
        rng.uniform(0, 2, count),
        rng.uniform(0.1, 2, count - 1),
        rng.permutation(count),
    )
    edges = np.c_[order[:-1], order[1:]]
    result = mm.denoise(
        data, "circle", weights, loss, edge_cost=cost, confidence=confidence, offsets=offsets, edges=edges
    )

    angles = np.linspace(-np.pi, np.pi, 400, endpoint=False)
    unary, steps = confidence[:, None] * loss(to_distances(angles - data[:, None])), angles - angles[0]
    values, differences = unary[order[0]], np.subtract.outer(np.arange(400), np.arange(400))
    for node, weight, offset in zip(order[1:], weights, offsets, strict=True):
        values = unary[node] + (values + weight * cost(to_distances(steps - offset))[differences]).min(axis=1)
    assert result.status == "certified"
    assert values.min() - 0.1 < result.lower_bound <= values.min() + 1e-12
    assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, abs=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_any_certificate_bounds_a_cycle(seed):
    rng, edges = np.random.default_rng(seed), [(0, 1), (2, 1), (2, 0)]
    loss = create_random_cost(rng) if seed else "huber"
    model = mm.tv_model(
        rng.uniform(-3, 3, 3), "circle", 0.8, loss, edge_cost="truncated", edge_scale=2.5, edges=edges
    )
    result = mm.solve(model, "lattice", tol=1e-3)
    angles = np.linspace(-np.pi, np.pi, 90, endpoint=False)
    unary = model.loss.evaluate(to_distances(angles - np.arctan2(*model.data.T[::-1])[:, None]))
    pairs = 0.8 * model.regularizer.evaluate(to_distances(angles - angles[:, None]))
    minimum = (
        unary[0, :, None, None] + unary[1, :, None] + unary[2] + pairs[..., None] + pairs + pairs[:, None]
    ).min()
    assert result.certificate.kind == "lattice"
    assert result.energy <= minimum * 1.001
    for scale in (0, 1e-6, 1e-2, 1e3):
        arrays = result.certificate.arrays
        arrays = {name: array + scale * rng.normal(size=array.shape) for name, array in arrays.items()}
        assert mm.verify(model, dataclasses.replace(result.certificate, arrays=arrays)) <= result.energy


def test_noisy_phase_with_truncated_edges_is_certified_by_default():
    phase = mm.samples.noisy_angles(mm.samples.fringes((20, 20), 1), 0.6)
    options = {"data_scale": 0.4, "edge_cost": "truncated", "edge_scale": 0.9, "tol": 1e-3}
    result = mm.denoise(phase, "circle", 0.5, "huber", **options)
    assert (result.method, result.status) == ("lattice", "certified")


@pytest.mark.parametrize("potentials", [np.zeros((2, 20)), np.zeros((2, 0)), np.full((2, 16), 1e200)])
def test_malformed_potentials_are_refused(potentials):
    model = mm.tv_model(np.arange(3.0), "circle", 1.0)
    arrays = {"anchors": np.zeros(3), "radius": np.ones(1), "potentials": potentials}
    with pytest.raises(mm.CertificateError, match="potentials must"):
        mm.verify(model, mm.Certificate.for_model(model, "lattice", arrays))
