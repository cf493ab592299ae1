"""The start for curl-free offsets."""

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.manifolds import circle
from manifoldmrf.solvers.field.ball.flat_start import compute_flat_start


def build_model(shape, weight=0.6, curl=0.0, **options):
    rng = np.random.default_rng(0)
    pilot = rng.uniform(-3, 3, shape)
    steps = [circle.wrap(np.diff(pilot, axis=axis)) for axis in range(len(shape))]
    steps[0] += curl * rng.normal(size=steps[0].shape)
    data = samples.noisy_angles(pilot + 1, 0.2)
    return mm.tv_model(data, "circle", weight, "chordal", offsets=steps, **options), pilot


@pytest.mark.parametrize(
    ("shape", "options"), [((20, 24), {}), ((9, 8, 7), {}), ((12, 3, 14), {"spacing": (1, np.inf, 1)})]
)
def test_point_is_the_shifted_pilot_and_the_flow_balances_the_data(shape, options):
    model, pilot = build_model(shape, **options)
    point, duals = compute_flat_start(model)
    np.testing.assert_allclose(circle.wrap(circle.to_angles(point) - pilot.ravel()), 1, atol=0.05)
    forces = model.data.copy()
    np.subtract.at(forces, model.edges[:, 1], duals)
    np.add.at(forces, model.edges[:, 0], circle.rotate(duals, -model.offsets))
    tangential = forces[:, 1] * point[:, 0] - forces[:, 0] * point[:, 1]
    assert np.abs(tangential).max() < 0.01


@pytest.mark.parametrize("options", [{"curl": 0.1}, {"weight": 0.02}])
def test_no_start_where_the_minimizer_is_not_flat(options):
    assert compute_flat_start(build_model((20, 24), **options)[0]) is None
