"""Choose between plain total variation and a model around a pilot phase."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf.parameter_selection.confidence import compute_median_amplitude
from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.phase.estimator import calibrate_estimator
from manifoldmrf.parameter_selection.phase.local_pilot import LocalPilot
from manifoldmrf.parameter_selection.phase.mixture import select_mixture
from manifoldmrf.parameter_selection.phase.plain_trial import (
    MIN_GAIN,
    MIN_SHARP_FRACTION,
    PIECEWISE_FRACTION,
    estimate_plain_risk,
)
from manifoldmrf.parameter_selection.phase.risk import PhasorProbe
from manifoldmrf.parameter_selection.phase.weighting import Weighting
from manifoldmrf.parameter_selection.request import AutoSettings
from manifoldmrf.parameter_selection.sampling import read_windows
from manifoldmrf.parameter_selection.scene import Scene
from manifoldmrf.parameter_selection.selection import Choice
from manifoldmrf.parameter_selection.source import SceneSource
from manifoldmrf.terms.registry import create_loss

_WINDOW_SIDES = {2: 112, 3: 28}
_SAMPLE_FRACTION = 1 / 24
_MIN_NODES = 100
_PILOT_WEIGHT = 4.0
"""Summed over the axes, in units of the noise's gradient. It leaves only strong deviations from the pilot."""
_MIN_DEVIATION, _MIN_CHORDAL_DEVIATION = 1e-3, 0.4
_MAX_SPECKLE_CORRELATION, _MIN_SMOOTH_DEVIATION = 0.65, 0.05
"""Smoother noise has spectral peaks of its own, which the pilot would keep."""
_MAX_INFLUENCE = 0.95
"""A pilot that keeps more of the noise is no better than the data."""
_CHORDAL_TERMS = {"data_term": "chordal", "data_scale": None}


def choose_for_phase(
    source: SceneSource,
    problem: Box,
    auto: AutoSettings,
    deadline: float,
    terms: dict[str, Any] | None,
    search_weight: Callable[..., Choice],
) -> Choice:
    """Choose the settings of an image or a volume of phase.

    Args:
        source: The grid.
        problem: One of its independent problems.
        auto: The settings to choose.
        deadline: The `time.perf_counter()` value after which no trial starts.
        terms: The terms that an earlier problem has chosen, if any.
        search_weight: Chooses without a pilot, given the candidates for `Choice.fringes`, any fixed terms and
            a lower limit on the noise's deviation.
    """
    started, shape = time.perf_counter(), boxes.get_shape(problem)
    axis_count = sum(size > 1 for size in shape)
    windows = read_windows(source, problem, _WINDOW_SIDES[axis_count], _SAMPLE_FRACTION)
    windows = [window for window in windows if window.confidence.any()]
    pilot_terms = terms if terms is not None else _CHORDAL_TERMS if "data_term" in auto.unset_terms else {}
    # Other problems may need a pilot, and will share these terms.
    plain_terms = terms if shape == source.shape else pilot_terms
    if sum(np.count_nonzero(window.confidence) for window in windows) < _MIN_NODES:
        return search_weight((False,), plain_terms)

    weighting = _select_weighting(windows, auto)
    calibration, estimators = calibrate_estimator(
        [weighting.to_phasors(window.data.squeeze(), window.confidence.squeeze()) for window in windows]
    )
    node_seconds = (time.perf_counter() - started) / sum(each.phase.size for each in estimators) / 2
    spectrum = calibration.noises[-1]
    probes = [PhasorProbe(estimator, spectrum, seed) for seed, estimator in enumerate(estimators)]
    deviation = float(np.median(np.concatenate([probe.angle_deviations for probe in probes])))
    confidence = compute_median_amplitude(np.concatenate([window.confidence.ravel() for window in windows]))
    noise, angle = Noise(deviation, confidence, spectrum.blurs), np.clip(deviation, _MIN_DEVIATION, 0.8)
    chordal_weight = 2 / axis_count * confidence * angle * calibration.threshold_factor**0.25

    # The loss's slope at the noise's deviation, over that of the chordal loss.
    settings = windows[0].term_settings | pilot_terms
    loss = create_loss(settings["data_term"], settings["data_scale"])
    slope = float(loss.differentiate(np.array(angle)) / np.sin(angle))

    def create_plain_choice(weight_fraction: float, interrupted: bool = False) -> Choice:
        weight = float(f"{weight_fraction * slope * chordal_weight:.3g}")
        return Choice(weight, False, noise, interrupted, plain_terms or {})

    if not auto.requires_pilot:
        if min(spectrum.correlations) > _MAX_SPECKLE_CORRELATION and deviation > _MIN_SMOOTH_DEVIATION:
            return search_weight(auto.fringes, plain_terms)
        if deviation < _MIN_DEVIATION or min(each.influence or 0 for each in estimators) > _MAX_INFLUENCE:
            return create_plain_choice(0.1)
        if time.perf_counter() + node_seconds * math.prod(shape) > deadline:
            return create_plain_choice(0.5)
    try:
        mixture, risk, error = select_mixture(estimators, probes, calibration, deviation)
        # Constant windows say nothing about the rest of a scene, where plain total variation would damage fringes.
        is_representative = calibration.is_rough or estimators[0].phase.size == math.prod(shape)
        if sum(mixture) >= MIN_SHARP_FRACTION and is_representative and not auto.requires_pilot:
            trials = zip(windows, estimators, probes, strict=True)
            margin = MIN_GAIN * error * (1 if mixture.discontinuous < PIECEWISE_FRACTION else -1)
            if sum(estimate_plain_risk(*trial, chordal_weight) for trial in trials) < risk - margin:
                is_strong = deviation > _MIN_CHORDAL_DEVIATION
                return search_weight((False,), pilot_terms if is_strong else plain_terms, 0.8 * angle)
    except KeyboardInterrupt:
        return create_plain_choice(0.5, interrupted=True)
    adapts: Any = "confidence" if auto.confidence else "weight" if auto.weight else None
    local = LocalPilot(weighting, calibration, mixture, adapts, auto.weight and windows[0].fill)
    report = {"offsets": "pilot"} | ({"confidence": "estimated"} if auto.confidence else {})
    return Choice(
        float(f"{_PILOT_WEIGHT / axis_count * slope:.3g}"), False, noise, False, pilot_terms, local, report
    )


def _select_weighting(windows: Sequence[Scene], auto: AutoSettings) -> Weighting:
    if auto.confidence:
        return Weighting("presence", uses_modulus=True)
    if auto.amplitude:
        return Weighting("modulus", uses_modulus=False)
    if auto.looks is not None:
        return Weighting("precision", uses_modulus=True, looks=auto.looks)
    if not auto.has_confidence_array:
        return Weighting("presence", uses_modulus=False)
    if max(window.confidence.max() for window in windows) <= 1.001:
        return Weighting("coherence", uses_modulus=True)
    return Weighting("modulus", uses_modulus=False)
