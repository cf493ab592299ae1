"""Data terms of degree 1 and 2, against the built-in chordal term and brute force."""

import dataclasses

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.certificates.field.quadratic import build_chordal_model, build_quadratics
from manifoldmrf.hierarchy import DataTerm
from manifoldmrf.manifolds import sphere


class Quadratic(DataTerm):
    degree = 2

    def __init__(self, constant, linear, matrices):
        self.constant, self.linear, self.matrices, self.components = (
            constant,
            linear,
            matrices,
            linear.shape[-1],
        )

    def __call__(self, x):
        return self.constant + self.linear @ x + self.matrices @ x @ x


@pytest.mark.parametrize("degree", [1, 2])
def test_a_restated_chordal_term_gets_the_built_in_result(degree):
    data = mm.samples.noisy(mm.samples.balloons(8, 8), 0.05)
    term = Quadratic(0.99, -data, np.zeros((3, 3)))
    term.degree = degree
    result, expected = (
        mm.solve(mm.polynomial_model(term, "sphere", 0.02)),
        mm.denoise(data, "sphere", 0.02, "chordal"),
    )
    assert (result.status, result.certificate.kind) == ("certified", "quadratic")
    assert result.lower_bound <= expected.energy - 0.64
    assert result.energy >= expected.lower_bound - 0.64


@pytest.mark.parametrize("d", [2, 3, 5])
def test_tangent_planes_are_below_the_terms(d):
    rng = np.random.default_rng(d)
    model = mm.polynomial_model(
        Quadratic(1, rng.normal(size=(50, d)), rng.normal(size=(50, d, d))), "sphere", 1.0
    )
    centres, *points = sphere.normalize(rng.normal(size=(1000, d))).reshape(20, 50, d)
    for radius in (0.4, 1.0):
        chordal, constants = build_chordal_model(model, build_quadratics(model), radius * centres)
        excess = [
            model.compute_node_costs(x) - chordal.compute_node_costs(x) - constants
            for x in (centres, *points)
        ]
        assert np.min(excess) >= 0
    assert excess[0].max() < 1e-10


def test_a_quadratic_chain_with_offsets_matches_a_dynamic_program():
    rng, angles = np.random.default_rng(0), np.linspace(-np.pi, np.pi, 600, endpoint=False)
    term = Quadratic(3, rng.normal([2, 0], 0.5, (8, 2)), 0.3 * rng.normal(size=(8, 2, 2)))
    model = mm.polynomial_model(term, "circle", 0.4, offsets=0.1)
    result = mm.solve(model)
    unary = np.array([term(x) for x in np.c_[np.cos(angles), np.sin(angles)]]).T
    values, pairs = unary[0], 0.4 * np.abs(np.angle(np.exp(1j * (angles[:, None] - angles - 0.1))))
    for costs in unary[1:]:
        values = costs + (values + pairs).min(axis=1)
    assert (result.status, result.certificate.kind) == ("certified", "quadratic")
    assert values.min() - 0.02 < result.lower_bound <= values.min()
    assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, abs=1e-8)
    for scale in (1e-3, 1, 1e3):
        arrays = result.certificate.arrays
        arrays = {name: array + scale * rng.normal(size=array.shape) for name, array in arrays.items()}
        assert mm.verify(model, dataclasses.replace(result.certificate, arrays=arrays)) <= result.energy
