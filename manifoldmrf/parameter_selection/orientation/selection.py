"""Choose the edge cost, the weight and the replacements for axes and rotations."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.orientation.noise import Boundaries, estimate_deviation, find_boundaries
from manifoldmrf.parameter_selection.orientation.replacements import estimate_replacements
from manifoldmrf.parameter_selection.orientation.sampling import sample_model
from manifoldmrf.parameter_selection.orientation.search import Search, compute_edge_confidence
from manifoldmrf.parameter_selection.request import AutoSettings, Request


class OrientationChoice(NamedTuple):
    threshold: float
    """In radians: the distance beyond which a point is isolated from a neighbour."""
    settings: dict[str, Any]
    """The chosen arguments of `tv_model`. The weight is a factor on that of the model."""
    report: dict[str, Any]
    mean_confidence: float | None = None
    """The divisor in `compute_edge_confidence`, if the weights have that factor."""
    interrupted: bool = False


def select_orientation_settings(
    model: TVModel, request: Request, auto: AutoSettings, deadline: float
) -> OrientationChoice:
    """Choose for a whole model in memory. The settings include the arrays that follow from the choice."""
    choice = choose_on_sample(sample_model(model), request, auto, deadline)
    settings, report = choice.settings, choice.report
    if auto.replacements:
        arrays, is_misindexed = compute_replacement_settings(model, choice.threshold)
        report["replaced"] = int(is_misindexed.sum())
        settings |= {} if np.isnan(arrays["replacements"]).all() else arrays
    if choice.mean_confidence is not None:
        confidence, edges = (model.settings | settings)["confidence"], model.settings["edges"]
        axes = range(confidence.ndim) if edges is None else []
        ends = [get_edge_ends(confidence, axis) for axis in axes] or [confidence[edges.T]]
        weight, mean = settings["weight"], choice.mean_confidence
        settings["weight"] = [weight * compute_edge_confidence(first, second, mean) for first, second in ends]
    return choice


def get_edge_ends(values: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """A grid's `values` at the tails and at the heads of the edges along `axis`."""
    index = (slice(None),) * axis
    return values[*index, :-1], values[*index, 1:]


def compute_replacement_settings(
    model: TVModel, threshold: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The arguments "replacements" and "confidence" of `tv_model`, and the mask of the misindexed points."""
    layout = model.layout
    estimate = estimate_replacements(model, threshold)
    arrays = {
        "replacements": layout.scatter(np.where(estimate.is_replaced[:, None], estimate.data, np.nan)),
        "confidence": np.nan_to_num(layout.scatter(estimate.confidence)),
    }
    return arrays, layout.scatter(estimate.is_misindexed) == 1


def choose_on_sample(
    model: TVModel, request: Request, auto: AutoSettings, deadline: float
) -> OrientationChoice:
    """Choose on a small model, whose weight is 1 if it is automatic, by the `time.perf_counter()` value `deadline`."""
    boundaries, report = find_boundaries(model), auto.build_report()
    threshold = boundaries.threshold
    if not auto.weight:
        return OrientationChoice(threshold, {}, report)
    scale = float(model.confidence.sum() / max(np.count_nonzero(model.confidence), 1)) or 1.0
    model = dataclasses.replace(model, confidence=model.confidence / scale)
    deviation, is_scored = estimate_deviation(model, threshold), model.confidence > 0
    if auto.replacements:
        estimate = estimate_replacements(model, threshold)
        model = dataclasses.replace(model, data=estimate.data, confidence=estimate.confidence)
        is_scored &= ~estimate.is_replaced

    search = Search(model, _list_edge_costs(request, auto, boundaries), deviation, is_scored, deadline)
    interrupted = False
    try:
        search.run("edge_cost" in auto.unset_terms)
    except (TimeoutError, KeyboardInterrupt) as error:
        interrupted = isinstance(error, KeyboardInterrupt)
    weight, edge_cost, follows_confidence = search.best
    settings = {"weight": float(f"{weight * scale:.3g}")} | edge_cost
    report |= {name: value for name, value in settings.items() if value is not None}
    report |= {"noise": float(f"{deviation:.3g}")} | (
        {"weight_factor": "confidence"} if follows_confidence else {}
    )
    return OrientationChoice(threshold, settings, report, scale if follows_confidence else None, interrupted)


def _list_edge_costs(request: Request, auto: AutoSettings, boundaries: Boundaries) -> list[dict[str, Any]]:
    """The candidates, as arguments of `create_regularizer`."""
    settings = {name: value for name, value in request.term_settings.items() if name.startswith("edge_")}
    names = boundaries.edge_costs if "edge_cost" in auto.unset_terms else [settings["edge_cost"]]
    truncation = {"edge_scale": boundaries.truncation} if request.edge_scale is None else {}
    return [settings | {"edge_cost": name} | (truncation if name == "truncated" else {}) for name in names]
