"""The tables of data losses and regularizers, by the names that users and certificates give."""

import numbers
from collections.abc import Mapping
from typing import Any

from manifoldmrf._utils.errors import InputError
from manifoldmrf.terms.data_loss import DataLoss
from manifoldmrf.terms.losses.chordal import ChordalLoss
from manifoldmrf.terms.losses.huber import HuberLoss
from manifoldmrf.terms.losses.l1 import L1Loss
from manifoldmrf.terms.losses.squared import SquaredLoss
from manifoldmrf.terms.piecewise_linear import PiecewiseLinear, TabulatedLoss, TabulatedRegularizer
from manifoldmrf.terms.regularizer import Regularizer
from manifoldmrf.terms.regularizers.huber import HuberRegularizer
from manifoldmrf.terms.regularizers.total_variation import TotalVariation
from manifoldmrf.terms.regularizers.truncated import TruncatedRegularizer
from manifoldmrf.terms.term import Term

DATA_LOSSES: dict[str, type[DataLoss]] = {
    "squared": SquaredLoss,
    "chordal": ChordalLoss,
    "l1": L1Loss,
    "huber": HuberLoss,
}
REGULARIZERS: dict[str, type[Regularizer]] = {
    "tv": TotalVariation,
    "huber": HuberRegularizer,
    "truncated": TruncatedRegularizer,
}
TERM_SETTINGS = ("data_term", "data_scale", "edge_cost", "edge_scale")
"""The arguments of `tv_model` that select the terms."""
MIN_SCALE, MAX_SCALE = 1e-6, 10.0
"""In radians. The checkers' margins hold in this range, and no distance exceeds pi."""


def create_loss(data_term: Any, data_scale: Any = None) -> DataLoss:
    if isinstance(data_term, PiecewiseLinear):
        _reject_scales(data_scale=data_scale)
        return TabulatedLoss(function=data_term)
    return _create_term(DATA_LOSSES, "data_term", data_term, "data_scale", data_scale)


def create_regularizer(edge_cost: Any, edge_scale: Any = None, edge_smoothing: Any = None) -> Regularizer:
    if isinstance(edge_cost, PiecewiseLinear):
        _reject_scales(edge_scale=edge_scale, edge_smoothing=edge_smoothing)
        return TabulatedRegularizer(function=edge_cost)
    regularizer = _create_term(REGULARIZERS, "edge_cost", edge_cost, "edge_scale", edge_scale)
    if edge_smoothing is None:
        return regularizer
    if not regularizer.is_truncated:
        raise InputError(f"edge_smoothing is for edge_cost='truncated', not {edge_cost!r}")
    return TruncatedRegularizer(regularizer.scale, _validate_scale("edge_smoothing", edge_smoothing))


def _create_term[T: Term](
    table: Mapping[str, type[T]], parameter: str, name: Any, scale_parameter: str, scale: Any
) -> T:
    if not isinstance(name, str) or name not in table:
        raise InputError(f"unknown {parameter} {name!r}; choose from {', '.join(table)}")
    term_class = table[name]
    if scale is None:
        return term_class(term_class.default_scale)
    if term_class.default_scale is None:
        raise InputError(f"{parameter} {name!r} has no scale, but {scale_parameter} is {scale!r}")
    return term_class(_validate_scale(scale_parameter, scale))


def _reject_scales(**scales: Any) -> None:
    for parameter, scale in scales.items():
        if scale is not None:
            raise InputError(f"a PiecewiseLinear term has no scale, but {parameter} is {scale!r}")


def _validate_scale(parameter: str, scale: Any) -> float:
    if not isinstance(scale, numbers.Real) or not MIN_SCALE <= float(scale) <= MAX_SCALE:
        raise InputError(f"{parameter} must be from {MIN_SCALE:g} to {MAX_SCALE:g} radians, not {scale!r}")
    return float(scale)
