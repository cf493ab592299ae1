"""Conversions between GTSAM's conventions and g2o's."""

from types import ModuleType
from typing import Any

import numpy as np

from manifoldmrf._utils.optional_imports import import_optional

# GTSAM's tangent vector in space is (rotation vector, translation), and g2o's error is (translation, half of it).
TANGENT_ORDER = {2: np.ix_([0, 1, 2], [0, 1, 2]), 3: np.ix_([3, 4, 5, 0, 1, 2], [3, 4, 5, 0, 1, 2])}


def import_gtsam(function_name: str) -> ModuleType:
    return import_optional("gtsam", "gtsam", function_name)


def compute_polar_jacobian(bearing: Any, distance: float) -> np.ndarray:
    """Differentiate a position with respect to GTSAM's coordinates (bearing, range). The last column is the unit direction."""
    if hasattr(bearing, "theta"):
        return np.array([[-distance * bearing.s(), bearing.c()], [distance * bearing.c(), bearing.s()]])
    return np.column_stack([distance * bearing.basis(), bearing.point3()])
