"""Constants and formulas that the checkers' rounding margins share."""

import math
from typing import Any

EPS = 2.0**-52
"""Twice the unit roundoff of float64, which also covers higher-order terms and the margins' own rounding."""


def compute_summation_margin(count: int, magnitude: Any) -> Any:
    """Bound the rounding error of a sum of `count` terms in any order, given the sum of their absolute values."""
    return count * EPS * magnitude


def subtract_drift(value: float, drift: float) -> float:
    """Bound a sum of squares, given the bound `value` for residuals that differ by at most `drift` in norm."""
    # The margin precedes the subtraction, which can amplify the square root's rounding error.
    return max(math.sqrt(max(value, 0.0)) * (1 - 8 * EPS) - drift, 0.0) ** 2
