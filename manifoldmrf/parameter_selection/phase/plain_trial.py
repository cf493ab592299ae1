"""The estimated error of total variation without offsets, which is best for piecewise constant phase."""

import dataclasses

import numpy as np

from manifoldmrf.parameter_selection.phase.estimator import PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import TINY
from manifoldmrf.parameter_selection.phase.risk import PhasorProbe
from manifoldmrf.parameter_selection.pilot import PilotSolver
from manifoldmrf.parameter_selection.scene import Scene

MIN_SHARP_FRACTION = 0.6
"""The trial is skipped if the pilot takes less from the two estimates that keep discontinuities."""
MIN_GAIN, PIECEWISE_FRACTION = 0.11, 0.7
"""The fraction of the pilot's error that the trial must remove. It may add as much instead if the pilot takes
PIECEWISE_FRACTION from the estimate with discontinuities."""
_WEIGHT_FACTOR = 1.6
"""Piecewise constant phase tolerates a large weight and other phase does not, which makes the trial specific."""


def estimate_plain_risk(window: Scene, estimator: PhaseEstimator, probe: PhasorProbe, weight: float) -> float:
    """The sum of `PhasorProbe.compute_risk_terms` for short solves. `weight` balances the noise's gradient."""
    model = dataclasses.replace(window, term_settings={"data_term": "chordal"}).build_model()
    layout = model.layout
    probed, original = (layout.gather(each.phasors.reshape(layout.shape)) for each in (probe, estimator))
    modulus = np.abs(probed) + TINY
    probed_model = dataclasses.replace(
        model,
        data=np.column_stack([probed.real + TINY, probed.imag]) / modulus[:, None],
        confidence=model.confidence * (modulus / (np.abs(original) + TINY)).clip(0, 10),
    )
    solutions = (
        PilotSolver(each, weight).get_solution(_WEIGHT_FACTOR * weight) for each in (model, probed_model)
    )
    phases = (np.nan_to_num(layout.scatter(np.arctan2(x[:, 1], x[:, 0]))) for x in solutions)
    return float(probe.compute_risk_terms(*phases).sum())
