"""The table of manifolds, by the names that users and certificates give."""

from typing import Any

from manifoldmrf._utils.errors import InputError
from manifoldmrf.manifolds.circle import Circle
from manifoldmrf.manifolds.manifold import Manifold
from manifoldmrf.manifolds.quotients import Axis, Rotation
from manifoldmrf.manifolds.sphere import Sphere

MANIFOLDS: dict[str, Manifold] = {
    "circle": Circle(),
    "sphere": Sphere(),
    "axis": Axis(),
    "rotation": Rotation(),
}


def get_manifold(name: Any) -> Manifold:
    if not isinstance(name, str) or name not in MANIFOLDS:
        raise InputError(f"unknown manifold {name!r}; choose from {', '.join(MANIFOLDS)}")
    return MANIFOLDS[name]
