"""Choose the pilot field of directions whose estimated error is least."""

import math
import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection import patches
from manifoldmrf.parameter_selection.graph_noise import build_averaging_matrix
from manifoldmrf.parameter_selection.pilot import normalize_float32
from manifoldmrf.parameter_selection.pilot_filter import PilotFilter
from manifoldmrf.parameter_selection.risk import PROBE_SCALE, Probe, Trial

_SIDES = {1: (32, 128), 2: (16, 32), 3: (8,)}
"""The candidates for a patch's side, by the number of axes."""
_MIN_PATCHES = 16
_SMOOTHING_WIDTHS = (1.0, 2.0, 3.5, 6.0)
_RISK_TOLERANCE = 0.003
_DIFFUSION_STEPS = (1, 2, 4, 8, 16, 32)
_MIN_GRAPH_NODES = 200


class _Candidate(NamedTuple):
    risk: float
    pilot_filter: PilotFilter
    outputs: list[list[np.ndarray]]
    """The filtered windows, for the data and for the probe."""


class _Sample:
    """The windows of a sample, for the data and for the probe."""

    def __init__(self, model: TVModel, probe: Probe, window_count: int) -> None:
        self._model, self._probe, self._window_count = model, probe, window_count
        self.confidences = [window[0] for window in self._split_windows(model.confidence[:, None])]
        self._inputs = [self._split_windows(model.data), self._split_windows(probe.data)]

    def _split_windows(self, values: np.ndarray) -> list[np.ndarray]:
        """(N, k) -> for each window (k, *shape), without the slice that separates it from the next."""
        grids = np.split(patches.to_grid(self._model.layout, values), self._window_count, axis=1)
        return [grid[:, :-1] for grid in grids] if self._window_count > 1 else grids

    def join_windows(self, windows: list[np.ndarray]) -> np.ndarray:
        """The unit vectors (N, d) of `windows`."""
        parts = [part for window in windows for part in (window, window[:, : int(self._window_count > 1)])]
        return normalize_float32(self._model.layout.gather(np.moveaxis(np.concatenate(parts, axis=1), 0, -1)))

    def evaluate_filter(self, pilot_filter: PilotFilter) -> _Candidate:
        # The probe's data have more noise. A filter that took the excess for signal would seem too sensitive.
        noise = replace(
            pilot_filter.noise, deviation=pilot_filter.noise.deviation * math.hypot(1, PROBE_SCALE)
        )
        pairs = zip((pilot_filter, replace(pilot_filter, noise=noise)), self._inputs, strict=True)
        return self._create_candidate(
            pilot_filter, [part.filter_windows(windows, self.confidences) for part, windows in pairs]
        )

    def evaluate_postprocessing(self, linear: _Candidate, **changes: Any) -> _Candidate:
        """The candidate whose filter is that of `linear` with `changes`."""
        changed = replace(linear.pilot_filter, **changes)
        pairs = zip(linear.outputs, self._inputs, strict=True)
        return self._create_candidate(
            changed, [list(map(changed.postprocess_window, *pair, self.confidences)) for pair in pairs]
        )

    def _create_candidate(self, pilot_filter: PilotFilter, outputs: list[list[np.ndarray]]) -> _Candidate:
        x, probed_x = map(self.join_windows, outputs)
        return _Candidate(
            sum(self._probe.compute_risk_terms(self._model.confidence, x, probed_x)), pilot_filter, outputs
        )


def build_grid_trial(
    model: TVModel, probe: Probe, window_count: int, confidence_scale: float, max_risk: float
) -> Trial | None:
    """The trial of the best filter on a sample, or None if none suits its shape or the first exceeds `max_risk`.

    The confidence of `model` is that of the grid over `confidence_scale`.
    """
    sample, noise, get_risk = _Sample(model, probe, window_count), probe.noise, operator.attrgetter("risk")
    shape = sample.confidences[0].shape
    if not patches.supports_field(shape, model.layout.components):
        return None
    ndim, node_count = len(patches.find_patch_axes(shape)), np.count_nonzero(model.confidence)
    sides = [side for side in _SIDES[ndim] if node_count >= _MIN_PATCHES * (side // 2) ** ndim]
    candidates = (sample.evaluate_filter(PilotFilter(noise, side)) for side in sides)
    if (first := next(candidates, None)) is None or first.risk > max_risk:
        return None
    best = linear = min([first, *candidates], key=get_risk)
    for width in _SMOOTHING_WIDTHS:
        smoothed = sample.evaluate_postprocessing(linear, smoothing_width=width)
        # A difference this small may be sampling error, so a wider filter may still be better.
        if smoothed.risk > (1 + _RISK_TOLERANCE) * best.risk:
            break
        best = min(best, smoothed, key=get_risk)
    best = min(best, sample.evaluate_postprocessing(linear, sharpens=True), key=get_risk)
    blur = tuple(width for width, size in zip(noise.blur, shape, strict=False) if size > 1)
    pilot_filter = replace(
        best.pilot_filter, noise=replace(noise, confidence=noise.confidence * confidence_scale, blur=blur)
    )
    x, probed_x = map(sample.join_windows, best.outputs)
    return Trial(model, replace(model, data=probe.data), (x, probed_x), pilot_filter)


def build_graph_trial(model: TVModel, probe: Probe) -> Trial | None:
    """The trial of the best amount of diffusion, or None if the graph is small or has nodes without data."""
    if len(model.data) < _MIN_GRAPH_NODES or not model.confidence.all():
        return None
    averaging, values = build_averaging_matrix(model), np.hstack([model.data, probe.data], dtype=np.float32)
    best, min_risk, step_count, previous = None, np.inf, 0, None
    for steps in _DIFFUSION_STEPS:
        for _ in range(steps - step_count):
            values = (values + 2 * (averaging @ values)) / 3
        previous_min = min_risk
        # Extrapolating from two amounts of diffusion cancels the bias where the field is curved.
        for candidate in [values] if previous is None else [values, 2 * previous - values]:
            x, probed_x = map(normalize_float32, np.hsplit(candidate, 2))
            if (risk := sum(probe.compute_risk_terms(model.confidence, x, probed_x))) < min_risk:
                best, min_risk = (x, probed_x), risk
        if min_risk == previous_min:
            break
        step_count, previous = steps, values
    if best is None or sphere.norm(best[0]).min() < 0.5:  # Opposite directions cancel.
        return None
    return Trial(model, replace(model, data=probe.data), best)
