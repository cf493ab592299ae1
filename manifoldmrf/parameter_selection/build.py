"""Build the model of an array in memory, selecting its automatic settings."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, as_mask
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models import graph
from manifoldmrf.models.field import check_has_data
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.parameter_selection.confidence import write_confidence
from manifoldmrf.parameter_selection.request import AutoSettings, Request


class ModelSelection(NamedTuple):
    """A model, and the outcome of the parameter selection."""

    model: TVModel
    chosen: dict[str, Any]
    """Empty unless the request has an automatic setting."""
    interrupted: bool = False


def build_requested_model(data: Any, request: Request, deadline: float = math.inf) -> ModelSelection:
    """Build the model of `request`. Trial solves stop at the `time.perf_counter()` value `deadline`."""
    values = as_array("data", data, "iufc")
    auto = AutoSettings(request, is_complex=values.dtype.kind == "c")
    shape = get_manifold(request.manifold).get_node_shape(values.shape)
    factors = None if request.spacing is None else request.compute_axis_factors(shape)
    weight, offsets, confidence = map(request.get_explicit_value, ("weight", "offsets", "confidence"))
    if auto.amplitude or auto.looks is not None:
        confidence, mask = np.empty(values.shape), None if request.mask is None else as_mask(request.mask)
        coherence = auto.looks and as_array("coherence", np.ma.filled(request.coherence, 0))
        write_confidence(np.asarray(np.ma.filled(data, 0)), mask, coherence, auto, confidence)
    build_model: Callable[..., TVModel] = functools.partial(
        tv_model,
        data,
        request.manifold,
        **request.term_settings,
        confidence=confidence,
        mask=request.mask,
        fill=request.fill,
        edges=request.edges,
        symmetry=request.symmetry,
        phases=request.phases,
        replacements=request.get_explicit_value("replacements"),
    )
    trial_weight, trial_terms = (weight, {}) if auto.is_resolved else (1.0, request.trial_terms)
    model = build_model(_scale_weight(trial_weight, factors), offsets=offsets, **trial_terms)
    check_has_data("data", model.present.any())
    if auto.is_resolved:
        return ModelSelection(model, auto.build_report())

    if not model.layout.manifold.has_sphere_metric:
        from manifoldmrf.parameter_selection.orientation.selection import select_orientation_settings

        _, chosen, report, _, interrupted = select_orientation_settings(model, request, auto, deadline)
        del model
        weight = _scale_weight(chosen.pop("weight", weight), factors)
        return ModelSelection(build_model(weight, **chosen), report, interrupted)

    from manifoldmrf.parameter_selection.grid_selection import select_grid_parameters
    from manifoldmrf.parameter_selection.selection import choose_on_graph
    from manifoldmrf.parameter_selection.source import ArraySource

    if request.edges is not None or not shape:
        choice = choose_on_graph(model, deadline, auto.unset_terms, auto.fringes)
        report, interrupted = auto.build_report([choice]), choice.interrupted
        chosen = {"weight": choice.weight, "offsets": choice.offsets or offsets, **choice.terms}
    else:
        selection = select_grid_parameters(ArraySource(data, model), auto, deadline)
        report, interrupted, chosen = selection.report, selection.interrupted, selection.settings
        if auto.weight:
            chosen["weight"] = [
                np.broadcast_to(part, edge_shape) if np.ndim(part) else part
                for part, edge_shape in zip(chosen["weight"], graph.get_edge_shapes(shape), strict=True)
            ]
    del model  # Frees its memory before the next one is built.
    if not auto.weight:
        chosen["weight"] = _scale_weight(weight, factors)
    return ModelSelection(build_model(**({"offsets": offsets} | chosen)), report, interrupted)


def _scale_weight(weight: Any, factors: list[float] | None) -> Any:
    """`weight` times the spacing's factor along each axis."""
    if factors is None:
        return weight
    parts = (
        weight
        if isinstance(weight, list | tuple)
        else graph.validate_per_edge("weight", weight, [()] * len(factors))
    )
    if len(parts) != len(factors):
        raise InputError(f"with spacing, weight must be a number or {len(factors)} arrays, one per axis")
    return [factor and factor * as_array("weight", part) for factor, part in zip(factors, parts, strict=True)]
