"""`PiecewiseLinear`: its validation, its closed-form minima, and its path through certificates and the command."""

import json

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.terms.registry import create_loss, create_regularizer

ROBUST = mm.PiecewiseLinear([0, 0.3, 1], [0, 0.1, 0.8])
PHASE = mm.samples.noisy_angles(mm.samples.fringes((6, 6), 1), 0.5)


@pytest.mark.parametrize("seed", range(8))
def test_closed_form_minima_match_dense_sampling(seed):
    rng = np.random.default_rng(seed)
    distances, costs = np.sort(rng.uniform(0, 3.6, 5)), rng.uniform(0, 2, 5)
    function = mm.PiecewiseLinear(distances, costs)
    t = np.union1d(np.linspace(0, np.pi, 4001), distances[distances < np.pi])[:, None]
    factor, along, across = rng.exponential(size=40), 3 * rng.normal(size=40), 3 * rng.exponential(size=40)
    values = factor * np.interp(t, distances, costs)

    minima = create_loss(function).minimize_with_linear_term(factor, along, across)
    conjugates = create_regularizer(function).compute_conjugate(across, factor)
    for excess in (
        (values + along * np.cos(t) - across * np.sin(t)).min(axis=0) - minima,
        conjugates - (2 * across * np.sin(t / 2) - values).max(axis=0),
    ):
        assert 0 <= excess.min() <= excess.max() < 1e-5


@pytest.mark.parametrize(
    ("distances", "costs", "message"),
    [
        ([0, 1], [0, 1, 2], "one length"),
        ([0], [0], "one length"),
        ([0, 1, 1], [0, 1, 2], "increasing"),
        ([0, 90, 180], [0, 1, 2], "radians"),
        ([0, np.nan], [0, 1], "radians"),
        ([0, 1], [0, -1], "costs"),
        ([0, 1], [0, np.inf], "costs"),
    ],
)
def test_invalid_tables_are_refused(distances, costs, message):
    with pytest.raises(mm.InputError, match=message):
        mm.PiecewiseLinear(distances, costs)


@pytest.mark.parametrize("parameter", ["data_term", "edge_cost"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "auto"}, "weight must be numeric"),
        ({"data_scale": 1, "edge_scale": 1}, "has no scale"),
        ({"tile": 4}, "tiles"),
        ({"method": "ball"}, "PiecewiseLinear"),
        ({"method": "sdp"}, "PiecewiseLinear"),
        ({"manifold": "axis"}, "'circle' or 'sphere'"),
    ],
)
def test_unsupported_settings_are_refused(parameter, options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.denoise(PHASE, **{"manifold": "circle", "weight": 0.5, parameter: ROBUST} | options)


def test_the_command_verifies_a_certificate_with_stored_costs(command):
    np.save("in.npy", PHASE)
    result = mm.denoise(PHASE, "circle", 0.5, ROBUST, edge_cost=ROBUST, tol=1e-3)
    result.certificate.save("proof.npz")
    np.save("out.npy", result.x)
    assert mm.load_certificate("proof.npz").settings["edge_cost"] == ROBUST

    code, output, _ = command(
        "verify", "in.npy", "proof.npz", "--solution", "out.npy", "--tol", "1e-3", "--json"
    )
    assert code == 0
    assert json.loads(output)["lower_bound"] == result.lower_bound

    other = mm.PiecewiseLinear(ROBUST.distances, [0, 0.1, 0.7])
    with pytest.raises(mm.CertificateError, match=r"data_term is .*0\.8.* in the certificate"):
        mm.verify(mm.tv_model(PHASE, "circle", 0.5, other, edge_cost=ROBUST), result.certificate)


def test_a_cost_that_is_positive_at_the_datum_is_not_zero_to_rounding():
    model = mm.tv_model(np.zeros(3), "circle", 1.0, mm.PiecewiseLinear([0, 1], [1, 0.5]))
    assert not model.is_zero_to_rounding(np.zeros(3), 3.0, 0.0)
    assert mm.solve(model).energy == pytest.approx(1.5)


@pytest.mark.parametrize("seed", range(4))
def test_bound_and_energy_enclose_the_minimum_on_the_sphere(seed):
    rng = np.random.default_rng(seed)
    data, points = rng.normal([0, 0, 1], 0.4, (2, 3)), rng.normal(size=(200, 3))
    data /= np.linalg.norm(data, axis=1, keepdims=True)
    # A minimizer of non-decreasing costs lies on the geodesic between the two data.
    points = np.r_[points, np.linspace(*data, 400)]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    loss = mm.PiecewiseLinear([0, 0.2, 0.6, np.pi], np.cumsum([0, *rng.uniform(0, 1, 3)]))
    edge_cost = [ROBUST, "tv", "huber", "truncated"][seed]
    model = mm.tv_model(data, "sphere", 0.7, loss, edge_cost=edge_cost)
    unary, pairs = (np.arccos(np.clip(first @ points.T, -1, 1)) for first in (data, points))
    minimum = (loss(unary[0, :, None]) + loss(unary[1]) + 0.7 * model.regularizer.evaluate(pairs)).min()

    result = mm.solve(model, tol=1e-3)
    assert 0 < result.lower_bound <= minimum + 1e-7
    assert result.energy <= minimum * 1.01


def test_term_is_not_negative_just_before_a_zero_cost():
    # numpy.interp rounds this cost to -3.6e-12, which is below the trivial bound 0.
    cost, distance = mm.PiecewiseLinear([0.37, 1.69], [30000, 0]), np.nextafter(1.69, 0)
    for term in (create_loss(cost), create_regularizer(cost)):
        assert 0 <= term.evaluate(distance) < 1e-11
