"""A pilot field as the offsets of a model on the sphere."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import manifoldmrf as mm
from manifoldmrf.manifolds import sphere


def draw_directions(rng, *shape):
    vectors = rng.normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def build_map(direction):
    """The documented matrix: a reflection, and a sign on the last component."""
    sign, identity = (1 if direction[-1] >= 0 else -1), np.eye(len(direction))
    normal = direction + sign * identity[-1]
    return np.diag([*identity.diagonal()[1:], -sign]) @ (
        identity - 2 * np.outer(normal, normal) / (normal @ normal)
    )


def compute_chain_energy(x, data, pilot, weight):
    relative = np.array([build_map(direction) @ point for direction, point in zip(pilot, x, strict=True)])
    steps = sphere.compute_distance(relative[1:], relative[:-1])
    return np.sum(sphere.compute_distance(x, data) ** 2) / 2 + weight * steps.sum()


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_the_energy_is_the_documented_one(seed, components):
    data, pilot, x = draw_directions(np.random.default_rng(seed), 3, 6, components)
    model = mm.tv_model(data, "sphere", 0.4, offsets=list(3 * pilot.T))
    assert model.energy(x) == pytest.approx(compute_chain_energy(x, data, pilot, 0.4), rel=1e-12)
    assert model.energy(pilot) == pytest.approx(np.sum(sphere.compute_distance(pilot, data) ** 2) / 2)
    np.testing.assert_allclose(model.layout.to_field(model.data), data, rtol=0, atol=2e-15)


def test_the_bound_is_below_an_independent_minimum():
    rng = np.random.default_rng(0)
    pilot = draw_directions(rng, 4, 3)
    data = sphere.normalize(pilot + rng.normal(0, 0.3, pilot.shape))
    result = mm.denoise(data, "sphere", 0.1, offsets=list(pilot.T), method="ball", tol=1e-6)
    minimum = optimize.minimize(
        lambda x: compute_chain_energy(sphere.normalize(x.reshape(4, 3)), data, pilot, 0.1), data.ravel()
    ).fun
    assert result.status == "certified"
    assert result.lower_bound <= minimum <= result.energy * (1 + 1e-3)
    assert result.energy == pytest.approx(compute_chain_energy(result.x, data, pilot, 0.1))

    result.certificate.save("proof.npz")
    stored = mm.load_certificate("proof.npz")
    assert mm.verify(mm.tv_model(data, **stored.settings), stored) == pytest.approx(result.lower_bound)
    for offsets in (None, list(-pilot.T)):
        with pytest.raises(mm.CertificateError):
            mm.verify(mm.tv_model(data, "sphere", 0.1, offsets=offsets), stored)


def test_a_zero_pilot_changes_no_energy():
    data, x = draw_directions(np.random.default_rng(0), 2, 4, 5, 3)
    energies = [mm.tv_model(data, "sphere", 1, offsets=o).energy(x) for o in (None, [np.zeros((4, 5))] * 3)]
    assert energies[0] == pytest.approx(energies[1])


@pytest.mark.parametrize(
    ("offsets", "message"),
    [(0.1, "list of 3 arrays"), ([np.ones(3)] * 3, "shape"), ([np.full(4, np.nan)] * 3, "finite")],
)
def test_an_invalid_pilot_is_rejected(offsets, message):
    with pytest.raises(mm.InputError, match=message):
        mm.tv_model(np.ones((4, 3)), "sphere", 1, offsets=offsets)


def test_an_array_of_labels_is_rejected():
    model = mm.tv_model(np.ones((4, 3)), "sphere", 1, offsets=[np.ones(4)] * 3)
    with pytest.raises(mm.InputError, match="pilot"):
        mm.solve(model, "trws", labels=np.eye(3))
