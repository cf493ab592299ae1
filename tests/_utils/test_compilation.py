"""Kernels from the package's compiler pipeline compute what Python and numba's own pipeline do."""

import gc
import itertools
import math

import numba
import numpy as np
import pytest

from manifoldmrf._utils import compilation
from manifoldmrf._utils.compilation import create_decorators, evaluate_polynomial, internal_function


@pytest.fixture(autouse=True)
def disable_disk_cache(monkeypatch):
    """The disk cache is keyed on the package's source, which excludes this file."""
    monkeypatch.setattr(compilation, "enable_cache", lambda dispatcher: dispatcher)


def apply_builtins(a, b, c):
    return min(a, b), max(a, b), min(a, b, c), max(a, b, c, -a), min(a, 0), max(c, 1), int(c), int(a > b)


def test_builtins_match_python_even_after_a_fastmath_kernel():
    create_decorators("nnan", "nsz", "reassoc").kernel(apply_builtins)(1.0, 2.0, 3.0)
    compiled = compilation.scalar_kernel(apply_builtins)
    numbers = (math.nan, -math.inf, -1.5, 0.0, 2.5, math.inf)
    for arguments in itertools.product(numbers, numbers, (-2.7, 0.5, 3.0)):
        np.testing.assert_array_equal(compiled(*arguments), apply_builtins(*arguments))


@pytest.mark.parametrize("dtypes", [("f4", "f4", "f4"), ("u4", "i8", "u4"), ("i4", "f4", "f8")])
def test_builtins_have_the_result_types_of_numba(dtypes):
    arguments = [np.dtype(dtype).type(value) for dtype, value in zip(dtypes, (3, 1, 2), strict=True)]
    actual, expected = compilation.kernel(apply_builtins), numba.njit(apply_builtins)
    assert actual(*arguments) == expected(*arguments)
    assert actual.nopython_signatures == expected.nopython_signatures


def test_callee_is_compiled_once_for_all_constants_and_callers():
    scale = internal_function(lambda value, factor: value * factor)
    assert compilation.kernel(lambda x: scale(x, 2) + scale(x, 3))(1.5) == 7.5
    assert compilation.allocating_kernel(lambda x: np.empty(int(scale(x, 4))))(1.5).shape == (6,)
    assert len(scale.signatures) == 1


@pytest.mark.parametrize("was_enabled", [False, True])
def test_failed_compilation_restores_the_garbage_collector(was_enabled):
    (gc.enable if was_enabled else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            compilation.kernel(lambda x: x.missing_attribute)(1.0)
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("count", [1, 7, 14])
def test_polynomial_matches_numpy(count):
    coefficients = tuple(np.random.default_rng(count).normal(size=count).tolist())
    compiled = compilation.scalar_kernel(lambda x: evaluate_polynomial(coefficients, x))
    for x in (-1.3, 0.0, 0.7):
        assert compiled(x) == pytest.approx(np.polynomial.Polynomial(coefficients)(x), rel=1e-12)
