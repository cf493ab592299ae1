"""The steps of the JAX iteration, and its compilation."""

import numpy as np
import pytest
from scipy.optimize import brentq

import manifoldmrf as mm
from manifoldmrf.manifolds import circle
from manifoldmrf.solvers.field.ball.iteration import Iteration
from manifoldmrf.terms.data_loss import ProximalInput
from manifoldmrf.terms.registry import DATA_LOSSES, create_loss
from manifoldmrf.terms.regularizers.total_variation import TotalVariation


@pytest.mark.parametrize("sigma", [0.01, 0.3, 20])
@pytest.mark.parametrize("step_chord", [0.01, 0.5, 0.97, 1.0, 1.03, 3])
def test_dual_step_fixed_point_matches_root_finding(sigma, step_chord):
    weight = 0.3
    length = weight + 2 * sigma * step_chord
    chord = brentq(lambda r: weight / np.sqrt(1 - r * r / 4) + sigma * r - length, 0, 2 - 1e-15, xtol=1e-15)
    shrink = TotalVariation().apply_dual_step(
        *(np.array(value, np.float32) for value in (length, chord**2, weight, sigma))
    )
    assert float(shrink) * length == pytest.approx(length - sigma * chord, rel=1e-3)


def test_descent_converges_near_the_antipode_of_a_datum():
    """The node's edges keep it near the antipode, where the data term's gradient reverses."""
    data, confidence = np.zeros((9, 9)), np.ones((9, 9))
    data[4, 4], confidence[4, 4] = np.pi - 1e-3, 0.5
    model = mm.tv_model(data, "circle", 1.0, confidence=confidence)
    descent = Iteration(model).start_descent(circle.to_vectors(np.zeros(81)))
    while descent.count < 400:
        descent.advance(400 - descent.count)
    weighted_mean = 0.5 * data[4, 4] / 80.5
    assert circle.to_angles(descent.get_point()) == pytest.approx(weighted_mean, abs=1e-4)


@pytest.mark.parametrize("min_norm", [0, 1], ids=["ball", "sphere"])
@pytest.mark.parametrize("term", DATA_LOSSES)
def test_proximal_step_from_the_antipode_stays_in_the_ball(term, min_norm):
    length, step = np.meshgrid(np.float32([1, 1.5, 3, 20]), np.float32([1e-3, 0.05, 0.2]))
    a, b = create_loss(term).apply_proximal_step(
        ProximalInput(-length, length**2, -np.ones_like(step), step, np.float32(min_norm))
    )
    assert np.abs(b - a * length).max() <= 1.001
    assert np.abs(a).max() * np.finfo(np.float32).eps < 1e-3  # It multiplies the point's rounding errors.
