"""The pilot as a mixture of three estimates, and the choice of that mixture by its estimated error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.parameter_selection.phase.discontinuities import estimate_with_discontinuities
from manifoldmrf.parameter_selection.phase.estimator import Calibration, PhaseEstimator
from manifoldmrf.parameter_selection.phase.filters import wrap_angles
from manifoldmrf.parameter_selection.phase.risk import PhasorProbe

_MIN_FRACTION = 0.18
"""Smaller ones are dropped, since the estimate with discontinuities costs a solve."""
# Differences of risk, as fractions of the error.
_DISCONTINUOUS_PENALTY, _MAX_SPARSE_LOSS = 0.1, 0.45


class Mixture(NamedTuple):
    """The fractions of the way from the Wiener estimate to the two others."""

    sparse: float
    discontinuous: float

    def combine_estimates(self, estimator: PhaseEstimator, discontinuous: np.ndarray | None) -> np.ndarray:
        """The pilot. `discontinuous` is the estimate with discontinuities, and may be None if its fraction is 0."""
        pilot = estimator.phase
        for fraction, phase in zip(self, (estimator.peaks.sparse, discontinuous), strict=True):
            if fraction:
                pilot = pilot + fraction * wrap_angles(phase - estimator.phase)
        return pilot


_MIXTURES = [Mixture(first / 4, second / 4) for first in range(5) for second in range(5 - first)]


def select_mixture(
    estimators: Sequence[PhaseEstimator],
    probes: Sequence[PhasorProbe],
    calibration: Calibration,
    deviation: float,
) -> tuple[Mixture, float, float]:
    """A mean of the mixtures of low risk, the least risk, and the covariance in it, which approximates the error."""
    probed = map_in_threads(lambda probe: PhaseEstimator.from_calibration(probe.phasors, calibration), probes)
    pairs = list(zip(estimators, probed, strict=True))

    def compute_terms(mixtures: Sequence[Mixture]) -> np.ndarray:
        terms = np.zeros((len(mixtures), 2))
        for pair, probe in zip(pairs, probes, strict=True):
            sharp = [
                estimate_with_discontinuities(each, calibration.threshold_factor)
                if any(mixture.discontinuous for mixture in mixtures)
                else None
                for each in pair
            ]
            terms += [
                probe.compute_risk_terms(*map(mixture.combine_estimates, pair, sharp)) for mixture in mixtures
            ]
        return terms

    # Where there are discontinuities the sparse estimate is competitive. Otherwise their trial is skipped.
    mixtures = [mixture for mixture in _MIXTURES if not mixture.discontinuous]
    terms = compute_terms(mixtures)
    if terms[-1].sum() - terms[0].sum() < _MAX_SPARSE_LOSS * abs(terms[0, 1]):
        mixtures, terms = _MIXTURES, compute_terms(_MIXTURES)
    risks = terms.sum(axis=1)
    error = abs(terms[risks.argmin(), 1])
    fractions = np.array(mixtures)
    # Under correlated noise the probe overstates the gain of the estimate with discontinuities.
    penalties = _DISCONTINUOUS_PENALTY * (calibration.threshold_factor**0.7 - 1) * fractions[:, 1]
    excess = (risks - risks.min()) / (error + 1e-30) + penalties
    # The risk is uncertain by about the inverse root of the estimate's degrees of freedom.
    uncertainty = 0.02 + 2 * deviation / math.sqrt(error + 1e-30)
    mean = np.average(fractions, 0, np.exp((excess.min() - excess) / uncertainty))
    mixture = Mixture(*(round(fraction, 2) * (fraction > _MIN_FRACTION) for fraction in mean.tolist()))
    return mixture, float(risks.min()), float(error)
