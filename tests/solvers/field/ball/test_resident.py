"""The device path on JAX's CPU back end, against the host's checker and energy."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.certificates.field.ball import compute_device_bound
from manifoldmrf.solvers import state
from manifoldmrf.solvers.field.ball import packing, resident
from manifoldmrf.solvers.field.ball.iteration import Iteration
from tests.certificates import oracles


@pytest.fixture
def model(monkeypatch):
    """Noisy phase with every kind of array, on which the relaxation is not tight and the descent runs."""
    monkeypatch.setattr(resident, "_PLATFORMS", ("cpu",))
    monkeypatch.setattr(resident, "_MIN_NODES", 0)
    rng = np.random.default_rng(0)
    data = np.where(
        rng.random((20, 30)) < 0.05, np.nan, samples.noisy_angles(samples.fringes((20, 30), 1), 0.9)
    )
    weights = [rng.uniform(0.3, 0.6, (19, 30)) * (rng.random((19, 30)) < 0.9), 0.5]
    confidence = rng.uniform(1, 2, data.shape)
    return mm.tv_model(data, "circle", weights, "chordal", confidence=confidence, offsets=[0.1, -0.2])


def test_only_scalars_leave_the_device_until_the_result(model, monkeypatch):
    downloads, uploads, device_get, device_put = [], [], jax.device_get, jax.device_put

    def record_download(array):
        downloads.append(array.size)
        return device_get(array)

    def record_upload(arrays, *arguments):
        uploads.append(sum(leaf.size for leaf in jax.tree.leaves(arrays) if not isinstance(leaf, jax.Array)))
        return device_put(arrays, *arguments)

    with monkeypatch.context() as patch, jax.transfer_guard("disallow"):
        patch.setattr(jax, "device_get", record_download)
        patch.setattr(jax, "device_put", record_upload)
        # The CPU back end lets NumPy read its arrays without a transfer, so the host's functions are disabled too.
        for owner, name in [(state, "verify"), (mm.TVModel, "energy"), (packing.HostPacking, "__init__")]:
            patch.setattr(owner, name, None)
        result = mm.solve(model, "ball")
    assert sorted(downloads[-2:]) == [model.layout.kept.size, 2 * len(model.edges)]
    assert max(downloads[:-2]) == 2
    assert len(downloads) < 60
    assert sum(size > 6 for size in uploads) == 1

    host_bound = mm.verify(model, result.certificate)
    assert host_bound * (1 - 1e-10) <= result.lower_bound <= host_bound
    assert result.energy == pytest.approx(model.energy(result.x), rel=1e-14)
    assert result.x.flags.writeable
    monkeypatch.setattr(resident, "_MIN_NODES", np.inf)
    on_host = mm.solve(model, "ball")
    assert on_host.status == result.status == "gap_remains"
    assert (result.energy, result.lower_bound) == pytest.approx(
        (on_host.energy, on_host.lower_bound), rel=1e-3
    )


def test_double_precision_continues_on_the_host(model):
    iteration = Iteration(model)
    iteration.advance(40)
    point, duals = iteration.get_point(), iteration.get_duals()
    iteration.use_float64()
    assert iteration.resident is None
    assert np.array_equal(iteration.get_point(), point)
    assert np.allclose(iteration.get_duals(), duals, atol=1e-6)


def compute_bound_with_jax(model, vectors):
    arrays = {name: getattr(model, name) for name in ("data", "confidence", "edges", "weights", "offsets")}
    with jax.enable_x64(True):
        return float(_compute_bound(model.loss, model.regularizer, arrays, model.max_degree, vectors))


@jax.jit
def _compute_bound(loss, regularizer, arrays, max_degree, vectors):
    model = SimpleNamespace(loss=loss, regularizer=regularizer, max_degree=max_degree, **arrays)
    return compute_device_bound(model, vectors)


@pytest.mark.parametrize("data_term", ["chordal", "squared"])
def test_compiled_bound_is_below_the_70_digit_dual_value(data_term):
    positive_count = 0
    for seed in range(30):
        problem, vectors = oracles.generate_problem(seed, data_term, 3)
        bound, (exact, magnitude) = (
            compute_bound_with_jax(problem.build_model(), vectors),
            problem.compute_dual(vectors),
        )
        assert exact - 1500 * oracles.EPS * magnitude <= bound <= problem.compute_bound(vectors=vectors)
        assert bound <= max(exact, 0)
        positive_count += bound > 0
    assert positive_count >= 25
    assert compute_bound_with_jax(problem.build_model(), vectors * np.nan) == -np.inf
