"""The caches of executables."""

from collections import OrderedDict
from concurrent.futures import Future

import jax
import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.solvers.field.ball import executables
from manifoldmrf.solvers.field.ball.iteration import Iteration


def test_new_shapes_and_weights_do_not_compile(monkeypatch):
    rng = np.random.default_rng(0)
    mm.denoise(rng.normal(0, 0.2, (64, 64)), "circle", 0.1, method="ball")
    monkeypatch.setattr(executables.CompiledFunction, "_build", None)
    for shape in [(2, 3), (11, 11), (17, 240), (240, 17), (50, 1, 33)]:
        settings = {"confidence": rng.uniform(1, 2, shape), "method": "ball"}
        assert mm.denoise(rng.normal(0, 0.2, shape), "circle", 0.2, **settings).status == "certified"


@pytest.fixture
def double(monkeypatch, tmp_path):
    """A compiled function with empty caches, and the list of the shapes that it has traced."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    monkeypatch.setitem(jax.config.values, "jax_compilation_cache_dir", None)
    monkeypatch.setattr(executables, "_executables", OrderedDict())
    traced_shapes = []

    @executables.CompiledFunction
    def multiply(values, unused):
        traced_shapes.append(values.shape)
        return 2 * values

    return lambda values: np.asarray(
        multiply(executables.get_default_device(), values, values)[0]
    ), traced_shapes


def test_memory_is_bounded_and_the_disk_cache_needs_no_tracing(double, monkeypatch):
    (call, traced_shapes), settings = double, dict(jax.config.values)
    monkeypatch.setattr(executables, "MAX_LOADED_EXECUTABLES", 2)
    for size in (1, 2, 3, 1, 2, 3):
        values = np.arange(size) + 1e-12
        assert np.array_equal(call(values), 2 * values)
    assert len(executables._executables) == 2
    assert traced_shapes == [(1,), (2,), (3,)]
    assert dict(jax.config.values) == settings


def test_damaged_or_stale_entries_are_compiled_again(double, monkeypatch, tmp_path):
    call, traced_shapes = double
    monkeypatch.setattr(executables, "_MAX_STORED_EXECUTABLES", 1)
    call(np.ones(1))
    (entry,) = tmp_path.glob("jax/*")
    for change_state in (
        lambda: entry.write_bytes(entry.read_bytes()[:-1]),
        lambda: monkeypatch.setattr(executables, "_PACKAGE_HASH", b"another version"),
    ):
        change_state()
        executables._executables.clear()
        assert call(np.ones(1)) == 2
    assert len(traced_shapes) == 3
    assert len(list(tmp_path.glob("jax/*"))) == 1


def test_time_limit_holds_during_a_compilation(monkeypatch):
    monkeypatch.setattr(Iteration, "start_compilation", lambda _: [Future(), Future()])
    data = np.random.default_rng(0).normal(0, 0.2, (5, 5))
    result = mm.denoise(data, "circle", 0.1, time_limit=0.01)
    assert (result.status, result.lower_bound) == ("time_limit", 0)
    assert np.allclose(result.x, data)
