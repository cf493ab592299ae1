"""Certificates for data terms of degree 1 or 2: tangent planes reduce the model to one with the chordal term.

On the sphere, subtracting its smallest eigenvalue from a quadratic form changes it by a constant, and makes it
convex. It is then above its tangent plane at any centre, and a plane is a constant plus a chordal term. The array
`centres` (N, d) holds those points. The other arrays are a `potentials` certificate of the chordal model.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field import potentials
from manifoldmrf.certificates.field.polynomial import MARGIN
from manifoldmrf.manifolds import harmonics, sphere
from manifoldmrf.models.polynomial import PolynomialModel
from manifoldmrf.models.tv import TVModel
from manifoldmrf.terms.losses.chordal import ChordalLoss


class Quadratics(NamedTuple):
    """Minorants `constant + <linear, x> + x^T matrix x` of the data terms, equal to them up to rounding."""

    constants: np.ndarray
    linear: np.ndarray
    matrices: np.ndarray | None
    """(N, d, d), positive semidefinite; None if all terms are linear."""


def supports_model(model: PolynomialModel) -> bool:
    return model.geodesic and model.data_degree in (1, 2)


def build_quadratics(model: PolynomialModel) -> Quadratics:
    assert model.node_polynomials is not None
    coefficients, d = model.node_polynomials, model.layout.components
    margins = MARGIN / 16 * d * np.abs(coefficients).sum(axis=1)
    constants, linear = coefficients[:, 0] - margins, math.sqrt(d) * coefficients[:, 1 : d + 1]
    if model.data_degree == 1:
        return Quadratics(constants, linear, None)
    matrices = np.einsum("nk,kij->nij", coefficients[:, d + 1 :], _get_harmonic_matrices(d))
    # A quadratic part that is only the rounding error of a fit is bounded by its entries.
    if ((sizes := np.abs(matrices).sum(axis=(1, 2))) <= margins).all():
        return Quadratics(constants - sizes, linear, None)
    shifts = np.linalg.eigvalsh(matrices)[:, 0] - margins
    return Quadratics(constants + shifts, linear, matrices - shifts[:, None, None] * np.eye(d))


def build_chordal_model(
    model: PolynomialModel, quadratics: Quadratics, centres: np.ndarray
) -> tuple[TVModel, np.ndarray]:
    """Return a TV model, and constants (N,) whose sum with its energy is nowhere above that of `model`."""
    constants, slopes, matrices = quadratics
    if matrices is not None:
        products = np.einsum("nij,nj->ni", matrices, centres)
        constants, slopes = constants - sphere.dot(products, centres), slopes + 2 * products
    # Below this limit the norm is inexact, and the constant covers the whole term.
    lengths = sphere.norm(slopes)
    has_data = lengths > 1e-145
    data = np.where(has_data[:, None], sphere.normalize(-slopes), np.eye(1, slopes.shape[1]))
    chordal = dataclasses.replace(model.base, loss=ChordalLoss(), data=data, confidence=lengths * has_data)
    return chordal, constants - lengths - 1e-140


def compute_lower_bound(model: PolynomialModel, certificate: Certificate) -> float:
    chordal, constants = _read_chordal_model(model, certificate)
    total = math.fsum([potentials.compute_lower_bound(chordal, certificate), *constants])
    return math.nextafter(total, -math.inf)


def compute_gap_map(model: PolynomialModel, certificate: Certificate, x: Any) -> np.ndarray:
    (chordal, constants), point = _read_chordal_model(model, certificate), model.layout.to_vectors(x)
    excess = np.maximum(model.compute_node_costs(point) - chordal.compute_node_costs(point) - constants, 0)
    return potentials.compute_gap_map(chordal, certificate, x) + model.layout.scatter(excess)


def _read_chordal_model(model: PolynomialModel, certificate: Certificate) -> tuple[TVModel, np.ndarray]:
    if not supports_model(model):
        raise CertificateError("a quadratic certificate needs a DataTerm of degree 1 or 2, and no EdgeCost")
    centres = certificate.get_array("centres", model.base.data.shape).astype(np.float64).clip(-1, 1)
    centres /= np.maximum(sphere.norm(centres), 1)[:, None]
    return build_chordal_model(model, build_quadratics(model), centres)


@functools.cache
def _get_harmonic_matrices(d: int) -> np.ndarray:
    """(K, d, d): the harmonics of degree 2 as quadratic forms, by polarization."""
    directions = sphere.normalize((np.eye(d)[:, None] + np.eye(d)).reshape(-1, d))
    values = harmonics.evaluate(directions, 2)[:, d + 1 :].T.reshape(-1, d, d)
    diagonal = np.einsum("kii->ki", values)
    return values - (diagonal[:, :, None] + diagonal[:, None, :]) / 2 * (1 - np.eye(d))
