"""`mm.jax` against the certified solver, the model's energy and finite differences."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples

RNG = np.random.default_rng(0)
PHASE = samples.noisy_angles(samples.fringes((9, 11), 0.3), 0.2)
PHASE[4, 4] = np.nan
IMAGE_SETTINGS = {
    "weight": [RNG.uniform(0.1, 0.3, (8, 11)), 0.15],
    "confidence": RNG.uniform(0.5, 2, PHASE.shape),
    "offsets": [0.1, RNG.normal(0, 0.05, (9, 10))],
    "mask": np.tri(9, 11, 8),
}
VECTORS = samples.noisy(np.repeat(np.eye(5)[:2] + 1, 6, axis=0) / 8**0.5, 0.1).astype(float)
VECTORS[2] = 0
GRAPH_SETTINGS = {"weight": 0.2, "edges": [(i, (i + 1) % 12) for i in range(12)] + [(3, 3)], "fill": True}


@pytest.mark.parametrize(
    ("data", "manifold", "settings"),
    [
        (np.exp(1j * PHASE), "circle", IMAGE_SETTINGS | {"data_term": "chordal"}),
        (VECTORS, "sphere", GRAPH_SETTINGS | {"edge_cost": "huber"}),
    ],
    ids=["image", "graph"],
)
def test_result_reaches_the_certified_minimum(data, manifold, settings):
    expected = mm.denoise(data, manifold, **settings, method="ball", tol=1e-5)
    x = mm.jax.denoise(data, manifold, **settings, iterations=333)
    assert x.dtype == np.float32
    assert np.array_equal(np.isnan(x), np.isnan(expected.x))
    energy = expected.model.energy(np.asarray(x))
    assert expected.lower_bound <= energy <= expected.lower_bound * (1 + 1e-4)
    assert mm.jax.compute_energy(x, data, manifold, **settings) == pytest.approx(energy, rel=1e-5)


def compare_with_finite_differences(function, *arguments):
    gradients = jax.grad(function, range(len(arguments)))(*arguments)
    for index, (argument, gradient) in enumerate(zip(arguments, gradients, strict=True)):
        direction = np.random.default_rng(index).normal(size=np.shape(argument))
        forward, backward = (
            function(*arguments[:index], argument + step * direction, *arguments[index + 1 :])
            for step in (1e-6, -1e-6)
        )
        assert float((gradient * direction).sum()) == pytest.approx(
            float(forward - backward) / 2e-6, rel=1e-5, abs=1e-8
        )
        assert np.abs(gradient).max() > 1e-3


def test_gradients_match_finite_differences_before_convergence():
    def project_result(data, weight, confidence, offsets):
        x = mm.jax.denoise(data, "circle", weight, confidence=confidence, offsets=offsets, iterations=25)
        assert x.dtype == np.float64
        return jnp.nansum(jnp.sin(x) * np.arange(11))

    with jax.enable_x64(True):
        per_edge = np.linspace(0.05, 1.5, 10)
        compare_with_finite_differences(
            project_result, PHASE[4], per_edge, np.linspace(1, 2, 11), per_edge / 9
        )


def test_energy_gradients_match_finite_differences():
    def compute_energy(x, data, weight, confidence, scale):
        return mm.jax.compute_energy(
            x, data, "circle", weight, "huber", confidence=confidence, data_scale=scale
        )

    x = np.random.default_rng(1).normal(size=PHASE.shape)
    with jax.enable_x64(True):
        compare_with_finite_differences(compute_energy, x, PHASE, 0.3, IMAGE_SETTINGS["confidence"], 0.4)
        assert np.array_equal(jax.grad(compute_energy)(0 * x, 0 * x, 0.3, 1 + 0 * x, 0.4), 0 * x)


@pytest.mark.parametrize(("data_term", "edge_cost"), [("l1", "tv"), ("huber", "huber")])
def test_float32_gradients_are_finite_on_degenerate_input(data_term, edge_cost):
    """Equal and opposite neighbours, a hole, a zero weight and a zero confidence."""
    data = np.float32([0, 0, 0, np.pi, 0, np.nan, np.nan, 1, 1.2])
    weights, confidence = np.float32([1, 1, 1, 1, 1, 1, 0, 1]) / 3, np.float32([1, 0, 1, 1, 1, 1, 1, 1, 1])

    def sum_result(data, weights, confidence):
        settings = {"confidence": confidence, "edge_cost": edge_cost, "fill": True, "iterations": 20}
        return mm.jax.denoise(data, "circle", weights, data_term, **settings).sum()

    assert all(np.isfinite(part).all() for part in jax.grad(sum_result, (0, 1, 2))(data, weights, confidence))


def test_batch_keeps_the_precision_and_marks_invalid_values():
    signal = jnp.asarray(PHASE[0], jnp.float16)
    denoise_batch = jax.jit(jax.vmap(lambda weight: mm.jax.denoise(signal, "circle", weight)))
    with jax.transfer_guard_device_to_host("disallow"):
        x = denoise_batch(jnp.array([0, 20, -1.0]))
    assert (x.dtype, x.device) == (signal.dtype, signal.device)
    assert np.allclose(x[0], signal, atol=2e-3)
    assert np.allclose(x[1], PHASE[0].mean(), atol=2e-3)
    assert np.isnan(x[2]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight": "auto"}, "selects no settings"),
        ({"weight": -1}, "0 or more"),
        ({"weight": jnp.ones((9, 11))}, "have shape"),
        ({"confidence": np.ones(3)}, "have shape"),
        ({"iterations": 0}, "1 or more"),
        ({"manifold": "sphere", "offsets": 0.1}, "need manifold='circle'"),
        ({"edges": [(0, 1)]}, "one axis of nodes"),
        ({"data_scale": jnp.array(0.3)}, "has no scale"),
    ],
)
def test_invalid_arguments_are_named(settings, message):
    with pytest.raises(mm.InputError, match=message):
        mm.jax.denoise(PHASE, **{"manifold": "circle", "weight": 0.1} | settings)


@pytest.mark.parametrize("name", ["data", "weight", "confidence", "offsets", "mask", "tol"])
def test_tracer_passed_to_the_certified_solver_names_the_traceable_functions(name):
    arguments = {"data": PHASE, "weight": 0.1, "confidence": np.ones(PHASE.shape), "offsets": [0.1, 0.1]}
    arguments |= {"mask": np.ones(PHASE.shape), "tol": 0.1}
    with pytest.raises(mm.InputError, match=r"JAX tracer.*manifoldmrf\.jax\.denoise.*compute_energy"):
        jax.jit(lambda value: mm.denoise(manifold="circle", **arguments | {name: value}).x)(arguments[name])


def test_guide_learns_a_weight_and_certifies_a_batch():
    text = (Path(__file__).parents[2] / "docs" / "guides" / "jax.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    noisy, truth, weight, result = (names[name] for name in ("noisy", "truth", "weight", "result"))

    def compute_error(factor):
        x = mm.denoise(noisy, "circle", factor * weight, "chordal", spacing=(np.inf, 1, 1), method="ball").x
        return np.mean(1 - np.cos(x - truth))

    assert compute_error(1) < min(compute_error(0.75), compute_error(1.33))
    separate = [mm.denoise(image, "circle", weight, "chordal") for image in noisy]
    assert result.status == "certified"
    assert result.energy == pytest.approx(sum(single.energy for single in separate), rel=2e-4)
