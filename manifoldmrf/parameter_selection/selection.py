"""Choose the weight and the offsets that minimize the estimated error on a sample of the data."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection import outliers
from manifoldmrf.parameter_selection.fringes import estimate_fringe_offsets
from manifoldmrf.parameter_selection.graph_noise import estimate_graph_noise
from manifoldmrf.parameter_selection.local_settings import LocalEstimator
from manifoldmrf.parameter_selection.noise import Noise, estimate_grid_noise
from manifoldmrf.parameter_selection.patches import to_grid
from manifoldmrf.parameter_selection.pilot_selection import build_graph_trial, build_grid_trial
from manifoldmrf.parameter_selection.risk import Probe, Trial
from manifoldmrf.parameter_selection.scene import Scene, to_edge_arrays
from manifoldmrf.parameter_selection.spectral_noise import refine_noise
from manifoldmrf.parameter_selection.traits import get_traits
from manifoldmrf.parameter_selection.weight_search import WeightSearch
from manifoldmrf.terms.registry import MIN_SCALE, create_loss

_MIN_CHORDAL_DEVIATION = 0.18
_PILOT_EDGE_SCALE = 0.03
"""In deviations of the noise."""


@dataclass(frozen=True)
class Choice:
    """The settings chosen for one problem."""

    weight: float
    """Rounded to three digits, so that the reported number reproduces the model."""
    fringes: bool
    """Whether the offsets are estimated: those of `estimate_fringe_offsets`, or on the sphere a pilot field."""
    noise: Noise
    interrupted: bool = False
    terms: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The chosen entries of `TERM_SETTINGS`. A term comes with its scale, which may be None."""
    estimate_local: LocalEstimator | None = None
    """Computes the settings that vary over the grid, if any."""
    report: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Entries of `result.chosen` that replace the usual ones."""
    offsets: list[np.ndarray] | None = None
    """On a graph, the components of the pilot field, if any."""


def choose_on_grid(
    scene: Scene,
    weight: float | None = None,
    fringes: Sequence[bool] = (False,),
    deadline: float = math.inf,
    model: TVModel | None = None,
    unset_terms: frozenset[str] = frozenset(),
    min_deviation: float = 0.0,
) -> Choice:
    """Choose the settings for a small scene, or for a sample of a large one.

    Args:
        scene: The result of `sample_problem`.
        weight: A fixed weight, or None to choose it.
        fringes: The candidates for `Choice.fringes`. With False, `scene.offsets` apply.
        deadline: The `time.perf_counter()` value at which to return the best choice so far.
        model: `scene.build_model()`, if it has been built.
        unset_terms: Which of "data_term" and "edge_cost" may be chosen.
        min_deviation: A lower limit on the noise's deviation, from another estimate.
    """
    model, scale = _normalize_confidence(model or scene.build_model())
    vectors, confidence = to_grid(model.layout, model.data), to_grid(model.layout, model.confidence)
    traits, offsets = get_traits(model.layout), None
    if traits.is_phase:
        offsets = _estimate_window_offsets(vectors, confidence, scene.window_count)
        is_incoherent = outliers.find_incoherent_regions(_to_phasors(vectors, confidence), offsets)
        if is_incoherent is not None:
            confidence, mask = confidence * ~is_incoherent, scene.mask & ~is_incoherent
            model = dataclasses.replace(scene, confidence=confidence, mask=mask).build_model()
    noise = estimate_grid_noise(vectors, confidence, offsets, traits.trim_ratio)
    noise = noise or estimate_graph_noise(model)
    noise = dataclasses.replace(noise, deviation=max(noise.deviation, min_deviation))
    medians = outliers.find_outlier_medians(vectors, confidence > 0, noise.deviation)
    if medians is None and (not traits.is_phase or sum(size > 1 for size in confidence.shape) == 1):
        noise = refine_noise(noise, vectors, confidence)
    model, terms = _choose_data_term(model, noise, unset_terms)
    probe = Probe.from_model(
        model, noise, None if medians is None else model.layout.gather(np.moveaxis(medians, 0, -1))
    )

    def build_offset_trial(max_risk: float) -> Trial | None:
        if offsets is None:
            return build_grid_trial(model, probe, scene.window_count, scale, max_risk)
        # The offsets depend on the noise too, so they are estimated again for the probe.
        probed_offsets = _estimate_window_offsets(
            to_grid(model.layout, probe.data), confidence, scene.window_count
        )
        probed = dataclasses.replace(model, data=probe.data)
        return Trial(_replace_offsets(model, offsets), _replace_offsets(probed, probed_offsets))

    if traits.is_phase and not model.layout.manifold.has_angles:
        fringes = (False,)
    search = WeightSearch(model, probe, fringes, weight and weight / scale)
    search.run(build_offset_trial, deadline)
    if search.trial.pilot_fields and scene.window_count > 1 and "edge_cost" in unset_terms:
        # Relative to a pilot field the solution is nearly constant. On a large grid, TV converges slowly to that.
        edge_scale = max(float(f"{_PILOT_EDGE_SCALE * noise.deviation:.2g}"), MIN_SCALE)
        terms |= {"edge_cost": "huber", "edge_scale": edge_scale}
    choice = _create_choice(search, noise, scale, terms)
    return choice if weight is None else dataclasses.replace(choice, weight=weight)


def choose_on_graph(
    model: TVModel,
    deadline: float = math.inf,
    unset_terms: frozenset[str] = frozenset(),
    fringes: Sequence[bool] = (False,),
) -> Choice:
    """Choose the factor on the weights of `model`, whose graph is arbitrary, and on the sphere its offsets."""
    model, scale = _normalize_confidence(model)
    noise = estimate_graph_noise(model)
    model, terms = _choose_data_term(model, noise, unset_terms)
    probe = Probe.from_model(model, noise)
    search = WeightSearch(model, probe, (False,) if get_traits(model.layout).is_phase else fringes, None)
    search.run(lambda _: build_graph_trial(model, probe), deadline)
    fields = search.trial.pilot_fields
    offsets = None if fields is None else list(to_grid(model.layout, fields[0]))
    return dataclasses.replace(_create_choice(search, noise, scale, terms), offsets=offsets)


def _choose_data_term(
    model: TVModel, noise: Noise, unset_terms: frozenset[str]
) -> tuple[TVModel, dict[str, Any]]:
    """For strong noise on directions, its likelihood, the chordal term. That also keeps the relaxation tight."""
    is_strong = noise.deviation >= _MIN_CHORDAL_DEVIATION and not get_traits(model.layout).is_phase
    if not is_strong or "data_term" not in unset_terms:
        return model, {}
    terms = {"data_term": "chordal", "data_scale": None}
    return dataclasses.replace(model, loss=create_loss(**terms)), terms


def _normalize_confidence(model: TVModel) -> tuple[TVModel, float]:
    """The model with a mean confidence of 1, and the divisor."""
    scale = float(model.confidence.sum() / max(np.count_nonzero(model.confidence), 1)) or 1.0
    return dataclasses.replace(model, confidence=model.confidence / scale), scale


def _create_choice(search: WeightSearch, noise: Noise, scale: float, terms: dict[str, Any]) -> Choice:
    weight, estimator = float(f"{search.weight * scale:.3g}"), search.trial.estimate_local
    has_offsets = search.uses_offsets and (
        get_traits(search.trial.model.layout).is_phase or bool(search.trial.pilot_fields)
    )
    return Choice(weight, has_offsets, noise, search.interrupted, terms, estimator)


def _to_phasors(vectors: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    return confidence * (vectors[0] + 1j * vectors[1])


def _estimate_window_offsets(
    vectors: np.ndarray, confidence: np.ndarray, window_count: int
) -> list[np.ndarray]:
    per_window = map(estimate_fringe_offsets, np.split(_to_phasors(vectors, confidence), window_count))
    return [np.concatenate(parts) for parts in zip(*per_window, strict=True)]


def _replace_offsets(model: TVModel, offsets: Sequence[np.ndarray]) -> TVModel:
    steps = np.concatenate([part.ravel() for part in to_edge_arrays(offsets)])
    return dataclasses.replace(model, offsets=steps[model.grid_edge_mask])
