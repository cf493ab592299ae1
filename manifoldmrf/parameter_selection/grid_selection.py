"""Parameter selection for a whole grid, in memory or on disk.

Slices that no edge links, such as bands or echoes, are independent problems with separate settings.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf._utils.errors import InputError
from manifoldmrf.parameter_selection import fringes
from manifoldmrf.parameter_selection.local_settings import LocalEstimator, estimate_local_settings
from manifoldmrf.parameter_selection.request import AutoSettings
from manifoldmrf.parameter_selection.sampling import MAX_UNSAMPLED_NODES, sample_problem
from manifoldmrf.parameter_selection.selection import Choice, choose_on_grid
from manifoldmrf.parameter_selection.source import SceneSource

_MIN_PILOT_SIDE = 16


class GridSelection(NamedTuple):
    """The selected settings of all independent problems."""

    report: dict[str, Any]
    """`result.chosen`."""
    terms: dict[str, Any]
    """The chosen entries of `TERM_SETTINGS`, which all problems share."""
    arrays: dict[str, list[Any]]
    """The chosen "weight" and "offsets", each with one entry per axis, and "confidence", with one entry."""
    interrupted: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        """The chosen arguments of `tv_model`. Each array of weights broadcasts to its edges."""
        settings = self.terms | {"offsets" if name == "pilot" else name: v for name, v in self.arrays.items()}
        return settings | {name: settings[name][0] for name in settings.keys() & {"confidence"}}


def select_grid_parameters(source: SceneSource, auto: AutoSettings, deadline: float) -> GridSelection:
    """Select the settings that `auto` asks for, by the `time.perf_counter()` value `deadline`."""
    sides = [size if factor else 1 for size, factor in zip(source.shape, source.factors, strict=True)]
    problems = boxes.partition_grid(source.shape, sides)
    choices = _choose_per_problem(source, problems, auto, deadline) if auto.needs_trials else []
    estimators: list[LocalEstimator | None] = [
        choice.estimate_local or (_estimate_fringes if choice.fringes else None) for choice in choices
    ] or [_estimate_fringes] * len(problems)
    arrays = (
        estimate_local_settings(source, list(zip(problems, estimators, strict=True)))
        if any(estimators)
        else {}
    )
    if auto.weight:
        weights = np.reshape([choice.weight for choice in choices], np.floor_divide(source.shape, sides))
        arrays["weight"] = _scale_weights(weights, source.factors, arrays.get("weight"))
    terms = dict(choices[0].terms) if choices else {}
    return GridSelection(auto.build_report(choices), terms, arrays, any(c.interrupted for c in choices))


def _choose_per_problem(
    source: SceneSource, problems: list[Box], auto: AutoSettings, deadline: float
) -> list[Choice]:
    """The first problem chooses the terms, since a model has one of each."""
    choices: list[Choice] = []
    for problem in problems:
        terms = dict(choices[0].terms) if choices else None
        choices.append(_choose_for_problem(source, problem, auto, deadline, terms))
        if choices[-1].interrupted:
            if source.is_resumable:
                raise KeyboardInterrupt
            deadline = -math.inf
    return choices


def _choose_for_problem(
    source: SceneSource, problem: Box, auto: AutoSettings, deadline: float, terms: dict[str, Any] | None
) -> Choice:
    """`terms` are those that an earlier problem has chosen, if any."""

    def search_weight(
        fringes: Sequence[bool], fixed_terms: dict[str, Any] | None, min_deviation: float = 0.0
    ) -> Choice:
        sample, unset_terms = sample_problem(source, problem), auto.unset_terms
        is_unsampled = all(source.factors) and math.prod(source.shape) <= MAX_UNSAMPLED_NODES
        model = source.unit_model if is_unsampled and not fixed_terms else None
        if fixed_terms is not None:
            term_settings, unset_terms = sample.term_settings | fixed_terms, frozenset()
            sample = dataclasses.replace(sample, term_settings=term_settings)
        choice = choose_on_grid(
            sample, auto.trial_weight, fringes, deadline, model, unset_terms, min_deviation
        )
        return dataclasses.replace(choice, terms=fixed_terms or choice.terms)

    sizes = sorted((size for size in boxes.get_shape(problem) if size > 1), reverse=True)
    if auto.allows_pilot and len(sizes) in (2, 3) and sizes[1] >= _MIN_PILOT_SIDE:
        from manifoldmrf.parameter_selection.phase.selection import choose_for_phase

        return choose_for_phase(source, problem, auto, deadline, terms, search_weight)
    if auto.requires_pilot:
        raise InputError(
            f"offsets='pilot' needs an image or a volume with two sides of {_MIN_PILOT_SIDE} or more, "
            f"not the shape {source.shape}; give offsets='fringes' instead"
        )
    return search_weight(auto.fringes, terms)


def _scale_weights(weights: np.ndarray, factors: Sequence[float], local: list[Any] | None) -> list[Any]:
    """For each axis, its factor times the problems' `weights`, times the arrays `local`, which are overwritten."""
    if local is None:
        return [factor and factor * (weights.item() if weights.size == 1 else weights) for factor in factors]
    for array, factor in zip(local, factors, strict=True):
        for slab in boxes.partition_into_slabs(array.shape) if factor and 0 not in array.shape else []:
            array[slab] = array[slab] * (factor * np.broadcast_to(weights, array.shape)[slab])
    return [factor and array for array, factor in zip(local, factors, strict=True)]


def _estimate_fringes(data: np.ndarray, confidence: np.ndarray) -> dict[str, list[np.ndarray]]:
    return {"offsets": fringes.estimate_fringe_offsets(fringes.to_phasors(data, confidence))}
