"""Pose graphs from GTSAM's factor graphs."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.pose.gtsam_conventions import TANGENT_ORDER, compute_polar_jacobian, import_gtsam
from manifoldmrf.io.pose.records import TORO
from manifoldmrf.manifolds import rigid
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import check_motions, raise_at_first
from manifoldmrf.models.pose_assembly import (
    MeasurementGroup,
    NodeKind,
    assemble_graph,
    collect_ids,
    find_indices,
    pad_positions,
)
from manifoldmrf.models.pose_information import compute_chordal_weights

_NODE_KINDS: dict[str, tuple[NodeKind, ...]] = {
    "BetweenFactorPose{}": ("pose", "pose"),
    "BearingRangeFactor{}D": ("pose", "landmark"),
    "PriorFactorPose{}": ("pose",),
    "PoseTranslationPrior{}D": ("pose",),
    "PoseRotationPrior{}D": ("pose",),
    "PriorFactorPoint{}": ("landmark",),
    "NonlinearEqualityPose{}": ("pose",),
    "NonlinearEqualityPoint{}": ("landmark",),
}
_FACTOR_TYPES = {name.format(dim): (dim, kinds) for dim in (2, 3) for name, kinds in _NODE_KINDS.items()}
_FACTOR_TYPES["GPSFactor"] = _FACTOR_TYPES["GPSFactorArm"] = _FACTOR_TYPES["PoseTranslationPrior3D"]


class _Measurement(NamedTuple):
    factor_index: int
    keys: list[int]
    motion: np.ndarray
    information: np.ndarray
    """Translation first, with the rotation in radians."""
    lever_arm: np.ndarray


def from_gtsam(factors: Any, values: Any = None) -> PoseGraph:
    """Convert a GTSAM factor graph. The ids are its keys, and the edges are in the order of its factors.

    Args:
        factors: A `NonlinearFactorGraph` in 2-D or 3-D of `BetweenFactorPose`, `BearingRangeFactor`,
            `PriorFactorPose`, `PriorFactorPoint`, `PoseTranslationPrior`, `PoseRotationPrior`, `GPSFactor`,
            `GPSFactorArm` and `NonlinearEquality` factors. A bearing and a range become a position, whose
            information is equal to first order. An equality, or a prior whose sigmas are all 0, fixes its variable.
        values: `Values` with the initial poses and landmarks. They must hold the variable of each equality.

    Returns:
        The graph.

    Raises:
        InputError: GTSAM is not installed, a factor has another type or dimension, or a number is invalid.

    Warns:
        UserWarning: A noise model is robust. Only its Gaussian part is used.
    """
    gtsam = import_gtsam("from_gtsam")
    if not isinstance(factors, gtsam.NonlinearFactorGraph) or not isinstance(values, gtsam.Values | None):
        raise InputError(
            f"from_gtsam takes a NonlinearFactorGraph and Values, not {type(factors).__name__} and {type(values).__name__}"
        )
    items = {index: factor for index in range(factors.size()) if (factor := factors.at(index)) is not None}
    dim, values = _find_dimension(items), gtsam.Values() if values is None else values
    measurements: dict[tuple[NodeKind, ...], list[_Measurement]] = {}
    fixed: dict[NodeKind, dict[int, np.ndarray]] = {"pose": {}, "landmark": {}}
    robust_count = 0
    for index, factor in items.items():
        name, keys, noise = type(factor).__name__, list(factor.keys()), factor.noiseModel()
        node_kinds = _FACTOR_TYPES[name][1]
        if isinstance(noise, gtsam.noiseModel.Robust):
            noise, robust_count = noise.noise(), robust_count + 1
        if isinstance(noise, gtsam.noiseModel.Constrained) and not noise.sigmas().all():
            fixed[node_kinds[0]][keys[0]] = _get_fixed_value(index, factor, noise, values, dim)
        else:
            measurement = _Measurement(index, keys, *_convert_factor(factor, noise.information(), dim))
            measurements.setdefault(node_kinds, []).append(measurement)
    if robust_count:
        message = (
            f"{robust_count} robust noise models are used without their loss; false_closures rejects outliers"
        )
        warnings.warn(message, stacklevel=2)
    groups = [_build_group(node_kinds, group, dim) for node_kinds, group in measurements.items()]
    fixed_keys = {kind: _convert_keys(sorted(fixed[kind])) for kind in fixed}
    ids, landmark_ids = (collect_ids(groups, kind, fixed_keys[kind]) for kind in fixed)
    if not groups or not len(ids):
        raise InputError("the factor graph has no measurement of a pose")
    return assemble_graph(
        dim,
        groups,
        ids,
        landmark_ids,
        np.argsort([item.factor_index for group in measurements.values() for item in group]),
        raw_vertices=_collect_values(values, "pose", dim, ids, fixed["pose"]),
        landmark_vertices=_collect_values(values, "landmark", dim, landmark_ids, fixed["landmark"]),
        fixed=find_indices(ids, fixed_keys["pose"]),
        fixed_landmarks=find_indices(landmark_ids, fixed_keys["landmark"]),
    )


def _find_dimension(factors: dict[int, Any]) -> int:
    dim = None
    for index, factor in factors.items():
        if (name := type(factor).__name__) not in _FACTOR_TYPES:
            raise InputError(
                f"factor {index} is a {name}, which the model cannot represent; remove it to ignore it"
            )
        if _FACTOR_TYPES[name][0] != (dim := dim or _FACTOR_TYPES[name][0]):
            raise InputError(f"factor {index} is a {name}, but the factors before it are {dim}-D")
    if dim is None:
        raise InputError("the factor graph is empty")
    return dim


def _convert_factor(
    factor: Any, information: np.ndarray, dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `motion`, `information` and `lever_arm` of a `_Measurement`."""
    name, lever_arm = type(factor).__name__, np.zeros(dim)
    value = (
        factor.prior()
        if name.startswith("Prior")
        else factor.measurementIn()
        if "GPS" in name
        else factor.measured()
    )
    if "FactorPose" in name:
        return value.matrix(), information[TANGENT_ORDER[dim]], lever_arm
    motion, padded = np.eye(dim + 1), np.zeros((3 * dim - 3, 3 * dim - 3))
    if name.startswith("PoseRotation"):
        motion[:dim, :dim], padded[dim:, dim:] = value.matrix(), information
        return motion, padded, lever_arm
    if name.startswith("BearingRange"):
        jacobian = compute_polar_jacobian(value.bearing(), value.range())
        inverse = np.linalg.pinv(jacobian)
        value, information = value.range() * jacobian[:, -1], inverse.T @ information @ inverse
    elif name == "GPSFactorArm":
        # The bindings do not expose the lever arm, which is the error at the measured position.
        gtsam = import_gtsam("from_gtsam")
        lever_arm = factor.evaluateError(gtsam.Pose3(gtsam.Rot3(), value))
    motion[:dim, dim], padded[:dim, :dim] = value, information
    return motion, padded, lever_arm


def _get_fixed_value(index: int, factor: Any, noise: Any, values: Any, dim: int) -> np.ndarray:
    name, key = type(factor).__name__, factor.keys()[0]
    if name.startswith("NonlinearEquality"):
        # The bindings do not expose the feasible value.
        if not values.exists(key) or factor.error(values) != 0:
            raise InputError(
                f"factor {index} is a {name}, so values must hold its feasible value for the key {key}"
            )
        return _get_value(values, _FACTOR_TYPES[name][1][0], dim, key)
    if not name.startswith("PriorFactor") or noise.sigmas().any():
        raise InputError(
            f"factor {index} has a sigma of 0; only a prior whose sigmas are all 0 can be a constraint"
        )
    return factor.prior().matrix() if "Pose" in name else factor.prior()


def _get_value(values: Any, kind: NodeKind, dim: int, key: int) -> np.ndarray:
    type_name = f"{'Pose' if kind == 'pose' else 'Point'}{dim}"
    try:
        value = getattr(values, f"at{type_name}")(key)
    except RuntimeError:
        raise InputError(f"the value of the key {key} is not a {type_name}") from None
    return value.matrix() if kind == "pose" else value


def _collect_values(
    values: Any, kind: NodeKind, dim: int, ids: np.ndarray, fixed: dict[int, np.ndarray]
) -> np.ndarray | None:
    """Return each id's initial value, with NaN for one that has none. None if no id has one."""
    items = np.full((len(ids), dim + 1, dim + 1) if kind == "pose" else (len(ids), dim), np.nan)
    present = [(index, key) for index, key in enumerate(ids.tolist()) if key in fixed or values.exists(key)]
    for index, key in present:
        items[index] = fixed[key] if key in fixed else _get_value(values, kind, dim, key)
    check_motions(
        items[[index for index, _ in present]], True, lambda k: f"the value of the key {present[k][1]}"
    )
    return items if present else None


def _convert_keys(keys: Any) -> np.ndarray:
    array = np.array(keys, np.uint64)
    return array.astype(np.int64) if array.max(initial=0) < 2**63 else array


def _build_group(node_kinds: tuple[NodeKind, ...], items: list[_Measurement], dim: int) -> MeasurementGroup:
    indices, keys, *arrays = zip(*items, strict=True)
    motions, information, lever_arms = map(np.array, arrays)

    def locate_factor(index: int) -> str:
        return f"factor {indices[index]}"

    ids = _convert_keys(keys)
    if ids.shape[1] == 2:
        raise_at_first(ids[:, 0] == ids[:, 1], locate_factor, "the factor joins a key to itself")
    check_motions(motions, True, locate_factor)
    information = (information + information.mT) / 2
    # As in TORO, the information refers to the rotation angle, which is what kappa weights.
    kappa, tau = compute_chordal_weights(information, locate_factor)
    information *= TORO[dim].information_scale
    return MeasurementGroup(
        node_kinds, ids, rigid.to_rows(motions), kappa, tau, information, pad_positions(lever_arms)
    )
