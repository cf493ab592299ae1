"""Rebuild the model of a denoised file from its certificate, tiled or not, for `manifoldmrf verify`."""

import functools
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.errors import CertificateError, InputError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.cli import reading_options
from manifoldmrf.cli.solving import StoredProblem
from manifoldmrf.io import loading, streams
from manifoldmrf.io.solutions import read_point
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.terms.piecewise_linear import PiecewiseLinear
from manifoldmrf.terms.registry import TERM_SETTINGS


def load_problem(input_path: str, certificate: Certificate) -> StoredProblem:
    try:
        source, model = _rebuild_model(input_path, certificate)
        settings = _describe_settings(source, model.settings)
    except InputError:
        raise
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        raise CertificateError(f"the certificate's settings are damaged: {error}") from error
    return StoredProblem(model, settings, functools.partial(read_point, source=source, model=model))


def _rebuild_model(path: str, certificate: Certificate) -> tuple[loading.Source, TVModel | TiledModel]:
    reading = reading_options.restore_reading(certificate)
    if certificate.model_kind == "tv":
        source = loading.read_source(path, reading)
        return source, tv_model(source.data, **certificate.settings)
    from manifoldmrf.tiling.staging import stage_data
    from manifoldmrf.tiling.tile_store import lock_store
    from manifoldmrf.tiling.workers import Workers

    source = streams.open_streamed(path, reading) or loading.read_source(path, reading)
    with lock_store(None) as directory:
        return source, TiledModel(stage_data(source.data, directory, Workers(1)), **certificate.settings)


def _describe_settings(source: loading.Source, settings: dict[str, Any]) -> dict[str, Any]:
    """The model's settings with each array summarized, then the options that the input is read with."""
    description = {
        "manifold": settings["manifold"],
        "shape": list(source.shape),
        **{
            name: _describe_term(settings[name])
            for name in (*TERM_SETTINGS, "edge_smoothing")
            if settings.get(name) is not None
        },
        **{name: _summarize_setting(settings[name]) for name in ("weight", "confidence", "offsets")},
        "mask": "none" if settings["mask"] is None else "stored in the certificate",
        "fill": settings["fill"],
    }
    if settings.get("edges") is not None:
        description["edges"] = len(settings["edges"])
    if settings.get("symmetry") is not None:
        description["symmetry"] = ",".join(np.ravel(settings["symmetry"]))
    if settings.get("phases") is not None:
        description["phases"] = "stored in the certificate"
    if settings.get("replacements") is not None:
        description["replacements"] = _count_replacements(settings["replacements"])
    options = reading_options.serialize_reading(source.reading).items()
    return description | {
        name: value for name, value in options if value is not None and name not in description
    }


def _describe_term(setting: Any) -> Any:
    return repr(setting) if isinstance(setting, PiecewiseLinear) else setting


def _count_replacements(replacements: Any) -> int:
    """The number of nodes whose datum comes from the certificate instead of the file."""
    slabs = boxes.partition_into_slabs(replacements.shape)
    return sum(int(np.count_nonzero(~np.isnan(replacements[slab][..., 0]))) for slab in slabs)


def _summarize_setting(value: Any) -> Any:
    """Summarize a setting as a number, a list with one entry per axis, or the range of an array."""
    if value is None:
        return "none"
    if isinstance(value, list):
        by_axis = [_summarize_setting(part) for part in value]
        return by_axis[0] if len(set(by_axis)) == 1 else by_axis
    if not np.shape(value):
        return float(value)
    slabs = (
        np.nan_to_num(value[slab]) for slab in boxes.partition_into_slabs(value.shape) if 0 not in value.shape
    )
    extremes = [float(extreme) for slab in slabs for extreme in (slab.min(), slab.max())] or [0.0]
    low, high = min(extremes), max(extremes)
    return low if low == high else f"{low:.6g} to {high:.6g}"
