"""Recompute a lower bound from a certificate."""

import importlib
import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.binding import check_binding
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.models.base import Model


class _Checker(NamedTuple):
    module: str
    """It defines `compute_lower_bound`, and `compute_gap_map` if the gap decomposes over the nodes."""
    model_kinds: tuple[str, ...]


# The keys are stored in certificates, and never change.
_CHECKERS = {
    "potentials": _Checker("field.potentials", ("tv",)),
    "branches": _Checker("field.branches.checker", ("tv",)),
    "lattice": _Checker("field.lattice.checker", ("tv",)),
    "polynomial": _Checker("field.polynomial", ("tv", "polynomial")),
    "quadratic": _Checker("field.quadratic", ("polynomial",)),
    "reparametrization": _Checker("reparametrization", ("discrete",)),
    "elimination": _Checker("elimination.checker", ("discrete",)),
    "pose_global": _Checker("pose.global_relaxation", ("pose",)),
    "pose_lifted": _Checker("pose.lifted", ("pose",)),
    "tiled": _Checker("field.tiled", ("tiled", "tv")),
}


def verify(model: Model, certificate: Certificate) -> float:
    """Compute the lower bound on the model's global minimum that a certificate proves.

    The check reads no solver state, and the bound is valid for any numbers in the certificate.

    Args:
        model: The model that was solved, or one rebuilt from the same data and settings.
        certificate: From `Result.certificate` or `load_certificate`.

    Returns:
        The lower bound in units of the energy, with the rounding margin subtracted. It may be `-inf`.

    Raises:
        CertificateError: `certificate` is malformed, was made for another model, or exceeds a limit of its checker.
    """
    checker = _load_checker(model, certificate)
    # Extreme values can overflow, which gives a trivial bound.
    with np.errstate(all="ignore"):
        bound = float(checker.compute_lower_bound(model, certificate))
    return -math.inf if math.isnan(bound) else bound


def compute_gap_map(model: Model, certificate: Certificate | None, x: Any) -> np.ndarray | None:
    """Return each node's contribution to energy(x) - bound, or None if the gap has no such decomposition."""
    if certificate is None:
        return None
    checker = _load_checker(model, certificate)
    return checker.compute_gap_map(model, certificate, x) if hasattr(checker, "compute_gap_map") else None


def _load_checker(model: Model, certificate: Certificate) -> ModuleType:
    if not isinstance(certificate, Certificate):
        raise CertificateError(f"expected a Certificate, not {type(certificate).__name__}")
    if certificate.kind not in _CHECKERS:
        raise CertificateError(f"unknown kind of certificate {certificate.kind!r}; upgrade manifoldmrf")
    checker = _CHECKERS[certificate.kind]
    if getattr(model, "kind", None) not in checker.model_kinds:
        raise CertificateError(
            f"the certificate was made for another model: a {certificate.kind} certificate cannot bound "
            f"a {type(model).__name__}"
        )
    if certificate.kind in ("potentials", "polynomial"):
        _check_sphere_metric(model)
    check_binding(model, certificate)
    return importlib.import_module(f"manifoldmrf.certificates.{checker.module}")


def _check_sphere_metric(model: Any) -> None:
    if getattr(model, "base", model).has_branches:
        raise CertificateError(
            "this kind of certificate needs a sphere's metric and an edge cost that is not truncated"
        )
