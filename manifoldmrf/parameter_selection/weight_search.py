"""Search for the weight and the offsets whose estimated error is least."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from manifoldmrf.manifolds import circle
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection import outliers
from manifoldmrf.parameter_selection.noise import Noise
from manifoldmrf.parameter_selection.patches import to_grid
from manifoldmrf.parameter_selection.risk import Probe, RiskEstimator, Trial, minimize_risk
from manifoldmrf.parameter_selection.traits import get_traits

_MIN_DEVIATION = 1e-4
"""Noise-free data still get a positive weight, since `fill` needs edges."""
_MIN_DEVIATION_WITH_OUTLIERS = 0.05
_SPECKLE_GRADIENT_FRACTION = 0.7
_MAX_SPIKE_FRACTION = 5e-4
_PILOT_WEIGHT_FACTOR = 1.3
"""A higher weight adds no bias to a pilot field, and passes less noise."""
_CONTENDER_MARGIN = 0.3
"""How much a better weight can lower the risk, as a fraction of the error."""
_FIRST_PILOT_MARGIN = 0.9
"""The same for a better pilot field."""


class WeightSearch:
    """Compares the candidates `fringes` for `Choice.fringes`, each at its best weight or at a fixed `weight`.

    Attributes:
        uses_offsets: The best candidate so far.
        interrupted: Whether Ctrl-C ended the search.
    """

    def __init__(self, model: TVModel, probe: Probe, fringes: Sequence[bool], weight: float | None) -> None:
        self._model, self._probe, self._fringes = model, probe, fringes
        self._is_phase, self._is_fixed = get_traits(model.layout).is_phase, weight is not None
        self._has_noise = len(model.edges) > 0 and (
            probe.has_outliers or probe.noise.deviation > _MIN_DEVIATION
        )
        min_deviation = _MIN_DEVIATION_WITH_OUTLIERS if probe.has_outliers else _MIN_DEVIATION
        self._guess = _guess_weight(model, probe.noise, min_deviation)
        start = self._guess if weight is None else weight
        self._weights = {False: start, True: start * (1 if self._is_phase else _PILOT_WEIGHT_FACTOR)}
        self._trials = {False: Trial(model, dataclasses.replace(model, data=probe.data))}
        self._risks: dict[bool, RiskEstimator] = {}
        self.uses_offsets, self.interrupted = fringes[0], False

    @property
    def weight(self) -> float:
        """The weight of the best candidate."""
        return self._weights[self.uses_offsets]

    @property
    def trial(self) -> Trial:
        """The models of the best candidate."""
        return self._trials.get(self.uses_offsets, self._trials[False])

    def run(self, build_offset_trial: Callable[[float], Trial | None], deadline: float) -> None:
        """Search until done, or until Ctrl-C or the `time.perf_counter()` value `deadline`.

        `build_offset_trial` takes the risk above which a first pilot field is not worth improving.
        """
        try:
            max_risk = math.inf
            if False in self._fringes:
                plain = self._risks[False] = RiskEstimator(
                    self._trials[False], self._probe, self._guess, deadline
                )
                if self._has_noise and not self._is_phase:
                    max_risk = plain(self.weight) + _FIRST_PILOT_MARGIN * plain.covariance_scale
            needs_trial = True in self._fringes and (self._is_phase or self._has_noise)
            if needs_trial and time.perf_counter() <= deadline and (trial := build_offset_trial(max_risk)):
                self._trials[True] = trial
                self._risks[True] = RiskEstimator(trial, self._probe, self._guess, deadline)
            contenders = self._select_contenders()
            if self._has_noise and not self._is_fixed and contenders:
                self._search_weights(contenders)
        except (TimeoutError, KeyboardInterrupt) as error:
            self.interrupted = isinstance(error, KeyboardInterrupt)
            if (risk := self._risks.get(self.uses_offsets)) and risk.cache:
                self._weights[self.uses_offsets] = min(risk.cache, key=risk.cache.__getitem__)

    def _select_contenders(self) -> list[bool]:
        """The candidates that may be best. The offsets mostly affect the risk more than the weight does."""
        # Constant data need no offsets, and estimated ones would differ from 0 by rounding.
        is_constant = self._model.compute_edge_costs(self._model.data).max(initial=0) <= 1e-12
        if len(self._risks) < 2 or not self.weight or is_constant:
            return sorted(self._risks)[:1]
        values = {option: self._risks[option](self._weights[option]) for option in sorted(self._risks)}
        best = self.uses_offsets = min(values, key=values.__getitem__)
        margin = 0 if self._is_phase else _CONTENDER_MARGIN * self._risks[best].covariance_scale
        return [option for option in values if option == best or values[option] < values[best] + margin]

    def _search_weights(self, contenders: list[bool]) -> None:
        model, probe = self._model, self._probe
        # With these terms the solution stays at a pilot field over a wide range of weights.
        is_flat = model.regularizer.has_kink and not model.loss.coefficients.slope and not probe.has_outliers
        for option in contenders:
            trial = self._trials[option]
            if trial.pilot_fields is None or not is_flat:
                self._weights[option] = _search_weight(
                    self._risks[option], trial.model, probe.noise, self._weights[option]
                )
        self.uses_offsets = min(
            contenders, key=lambda option: min(self._risks[option].cache.values(), default=0)
        )


def _search_weight(risk: RiskEstimator, model: TVModel, noise: Noise, guess: float) -> float:
    """Minimize `risk`. Stein's estimate is too low for speckle, so the noisiest patches set a minimum weight."""
    if not get_traits(model.layout).is_phase or model.grid_edge_mask is None:
        return minimize_risk(risk, guess)

    def compute_residual(weight: float) -> np.ndarray:
        return circle.wrap(circle.to_angles(model.data) - circle.to_angles(risk.get_solution(weight)))

    speckle = outliers.detect_speckle(
        to_grid(model.layout, compute_residual(guess)), to_grid(model.layout, model.confidence), model.loss
    )
    if speckle is None:
        return minimize_risk(risk, guess)
    assumed_variance = noise.confidence * max(noise.deviation, _MIN_DEVIATION) ** 2
    risk.scale_variance(np.maximum(model.layout.gather(speckle.variance) / assumed_variance, 1))
    if not speckle.gradient:
        return minimize_risk(risk, guess)
    min_weight = _compute_balancing_weight(model, noise, _SPECKLE_GRADIENT_FRACTION * speckle.gradient)
    # Only a loss whose slope still grows at a right angle has its largest gradient at the worst outliers.
    for _ in range(3 if model.loss.coefficients.threshold > np.pi / 2 else 0):
        # A node whose gradient equals the sum of its edges' weights is detached from its neighbours: a spike.
        gradients = model.confidence * model.loss.differentiate(np.abs(compute_residual(min_weight)))
        if np.mean(gradients > 0.97 * _compute_mean_degree(model) * min_weight) < _MAX_SPIKE_FRACTION:
            break
        min_weight *= 1.2
    return minimize_risk(risk, min_weight, only_increase=True)


def _guess_weight(model: TVModel, noise: Noise, min_deviation: float) -> float:
    """The initial weight, from the loss's slope at the noise's deviation."""
    loss = model.loss.coefficients
    gradient = max(noise.deviation, min_deviation) * (loss.chordal + loss.curvature)
    if loss.slope and (gradient > loss.slope / 2 or model.loss.has_kink):
        gradient = loss.slope / 2
    return _compute_balancing_weight(model, noise, noise.confidence * gradient)


def _compute_balancing_weight(model: TVModel, noise: Noise, gradient: float) -> float:
    """The approximate weight that balances `gradient`. It falls with the degree and rises with the blur."""
    return 1.2 * gradient * (4 / _compute_mean_degree(model)) ** 1.3 * (1 + 0.5 * max(noise.blur, default=0))


def _compute_mean_degree(model: TVModel) -> float:
    return max(2 * float(model.weights.sum()) / max(len(model.data), 1), 1)
