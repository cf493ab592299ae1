"""Validation of users' arrays and numbers."""

import math
import numbers
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError


def check_not_traced(name: str, value: Any) -> None:
    """Raise an InputError if `value` is or contains a tracer of `jax.jit`, `jax.grad` or `jax.vmap`."""
    jax = sys.modules.get("jax")
    if jax is not None and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        raise InputError(
            f"{name} is a JAX tracer, and this function needs its values; under jax.jit, jax.grad or jax.vmap, "
            "call manifoldmrf.jax.denoise or manifoldmrf.jax.compute_energy"
        )


def as_array(name: str, value: Any, kinds: str = "biuf") -> np.ndarray:
    """`value` as a plain array whose dtype is of one of NumPy's `kinds`, without copying if possible."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        check_not_traced(name, value)
        raise InputError(f"{name} is not a regular array of numbers: {error}") from error
    if array.dtype.kind not in kinds and array.size:
        expected = "numbers" if "c" in kinds else "real numbers" if "f" in kinds else "integers"
        raise InputError(f"{name} must hold {expected}, not {array.dtype} values")
    return array


def stack_masked(value: Any) -> Any:
    """A nested list that contains masked arrays as one masked array. Any other value is returned unchanged."""
    if not isinstance(value, list | tuple):
        return value
    if not any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, value))):
        return value
    items = [stack_masked(item) for item in value]
    if (
        not any(map(np.ma.isMaskedArray, items))
        or len({np.shape(as_array("a list", item, "biufc")) for item in items}) > 1
    ):
        return value
    return np.ma.stack(items)


def raise_where(is_invalid: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
    """Raise an InputError that shows the first entry of `values` that violates `rule`, if there is one."""
    if np.any(is_invalid):
        index = np.unravel_index(np.argmax(is_invalid), np.shape(is_invalid))
        subscript = f"[{', '.join(str(i) for i in index)}]" if index else ""
        raise InputError(f"{name} must be {rule}, but {name}{subscript} is {values[index]}")


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Raise an InputError if `value` is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def validate_non_negative(name: str, value: Any) -> float:
    """`value` as a float, which may be infinite."""
    if not isinstance(value, numbers.Real) or math.isnan(value) or value < 0:
        check_not_traced(name, value)
        raise InputError(f"{name} must be a number that is 0 or more, not {value!r}")
    return float(value)


def validate_integer(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise InputError(f"{name} must be a whole number that is {least} or more, not {value!r}")
    return int(value)


def validate_time_limit(time_limit: Any) -> float:
    """A time limit as a number, which is infinite for None."""
    return math.inf if time_limit is None else validate_non_negative("time_limit", time_limit)


def as_mask(mask: Any) -> np.ndarray:
    """True where a mask keeps a node: not at 0, NaN or a masked entry."""
    mask = stack_masked(mask)
    values = as_array("mask", np.ma.filled(mask, 0) if np.ma.is_masked(mask) else mask)
    return np.asarray((values != 0) & ~np.isnan(values))
