"""The check that a certificate was made for a given model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.errors import CertificateError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.models.base import Model
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.models.tv import TVModel
from manifoldmrf.terms.piecewise_linear import PiecewiseLinear


def check_binding(model: Model, certificate: Certificate) -> None:
    """Raise a CertificateError unless the certificate's data and settings are the model's."""
    if certificate.kind == "tiled" and isinstance(model, TVModel):
        is_bound = _matches_tiled_model(model, certificate)
    else:
        is_bound = certificate.fingerprint == model.fingerprint
    if not is_bound:
        difference = _describe_difference(certificate.settings, model.settings)
        raise CertificateError(f"the certificate was made for another model: {difference}")


def _matches_tiled_model(model: TVModel, certificate: Certificate) -> bool:
    """The fingerprint covers the data and the stored settings, which must then give the same terms."""
    layout = model.layout
    data = layout.to_field(model.data.copy())
    data[~model.present] = np.nan
    if (replacements := model.settings.get("replacements")) is not None:
        data[~np.isnan(replacements)] = np.nan  # The certificate's own replacements must restore these.
    try:
        tiled = TiledModel(data, **certificate.settings)
        if tiled.compute_fingerprint(model.array_digest) != certificate.fingerprint:
            return False
        part = tiled.read_part(boxes.get_full_box(layout.shape))
        rebuilt = dataclasses.replace(part.build_model(), data_hash=model.data_hash)
    except (TypeError, ValueError, AttributeError, IndexError):
        return False
    stored_mask, model_mask = (
        np.broadcast_to(True if mask is None else mask, layout.shape)
        for mask in (part.mask, model.settings["mask"])
    )
    return (
        np.array_equal(stored_mask, model_mask)
        and np.array_equal(rebuilt.layout.kept, layout.kept)
        and rebuilt.fingerprint == model.fingerprint
        and rebuilt.settings.get("symmetry") == model.settings.get("symmetry")
        and np.array_equal(rebuilt.settings.get("phases", 0), model.settings.get("phases", 0))
        and np.allclose(rebuilt.data, model.data, rtol=0, atol=1e-12)
    )


def _describe_difference(stored: Mapping[str, Any], actual: Mapping[str, Any]) -> str:
    for name in actual:
        first, second = (_get_scalar(settings.get(name)) for settings in (stored, actual))
        if None not in (first, second) and first != second:
            return f"{name} is {first!r} in the certificate and {second!r} in the model"
    return "the data or the settings differ"


def _get_scalar(value: Any) -> Any:
    """Return `value` if it is a number, a string or a cost, also if repeated for each axis, and otherwise None."""
    values = value if isinstance(value, list) else [value]
    is_scalar = (
        all(isinstance(item, str | int | float | PiecewiseLinear) for item in values)
        and len(set(values)) == 1
    )
    return values[0] if is_scalar else None
