"""The search for the edge cost and the weight of least estimated error, among those whose gap is small."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.orientation.risk import TARGET_GAP, TrialRisk
from manifoldmrf.terms.registry import MAX_SCALE, MIN_SCALE, create_regularizer

MIN_DEVIATION = 1e-6
"""Noise-free data still get a positive weight, since `fill` needs edges."""
_SCALE_PER_GRADIENT = 2.0
_SMOOTH_WEIGHT_RATIO = 1.6
"""The typical factor on the best weight when the edge cost gets a quadratic part."""
_MAX_RELATIVE_LOSS = 0.25
"""The squared error may grow by this part of itself for a smaller gap."""
_MIN_ERROR = 0.01
"""As a part of the noise's. The estimate of a smaller squared error is unreliable."""


class Candidate(NamedTuple):
    weight: float
    edge_cost: dict[str, Any]
    """The arguments of `create_regularizer`."""
    follows_confidence: bool = False
    """Whether each weight has the factor `compute_edge_confidence`."""


class _Outcome(NamedTuple):
    candidate: Candidate
    risk: float
    trial: TrialRisk


def compute_edge_confidence(first: np.ndarray, second: np.ndarray, mean: float) -> np.ndarray:
    """The lesser confidence of each edge's ends, over `mean`. A node without confidence keeps its edges."""
    return np.minimum(*(np.where(confidence > 0, confidence / mean, 1.0) for confidence in (first, second)))


class Search:
    """`best` is the best candidate so far, also after a trial has raised an exception."""

    def __init__(
        self,
        model: TVModel,
        edge_costs: list[dict[str, Any]],
        deviation: float,
        is_scored: np.ndarray,
        deadline: float,
    ) -> None:
        """`model` has a weight and a mean confidence of 1. `TrialRisk` describes the last three arguments."""
        self._model, self._edge_costs, self._deviation = model, edge_costs, deviation
        self._is_scored, self._deadline = is_scored, deadline
        # At the first weight, half of a node's edges balance the slope of its data term at the noise.
        distance = np.array(max(deviation, MIN_DEVIATION) * math.sqrt(model.layout.dimension))
        degree = max(2 * float(model.weights.sum()) / max(len(model.data), 1), 1)
        self.best = Candidate(2 * float(model.loss.differentiate(distance)) / degree, edge_costs[0])

    def run(self, may_change_edge_cost: bool) -> None:
        if self._deviation < MIN_DEVIATION:
            return
        outcome = self._minimize_risk(self.best)
        self.best = outcome.candidate
        for edge_cost in self._edge_costs[1:]:
            outcome = self._keep_better(outcome, self.best._replace(edge_cost=edge_cost))
        if may_change_edge_cost and (smooth := self._add_quadratic_part(outcome)):
            outcome = self._keep_better(outcome, smooth)

        max_risk = outcome.risk + _MAX_RELATIVE_LOSS * max(
            outcome.risk, _MIN_ERROR * outcome.trial.noise_error
        )
        for alternative in self._list_tighter_candidates(may_change_edge_cost):
            if (gap := outcome.trial.measure_gap(self.best.weight)) <= TARGET_GAP:
                return
            other = self._minimize_risk(alternative)
            if other.risk <= max_risk and other.trial.measure_gap(other.candidate.weight) < gap:
                outcome, self.best = other, other.candidate
        for _ in range(4):
            if (gap := outcome.trial.measure_gap(self.best.weight)) <= TARGET_GAP:
                return
            # The gap grows about as the cube of the weight.
            weight = self.best.weight * max(0.95 * (TARGET_GAP / gap) ** (1 / 3), 0.7)
            if outcome.trial.evaluate(weight) > max_risk:
                return
            self.best = self.best._replace(weight=weight)

    def _minimize_risk(self, candidate: Candidate) -> _Outcome:
        model = dataclasses.replace(self._model, regularizer=create_regularizer(**candidate.edge_cost))
        if candidate.follows_confidence:
            first, second = model.confidence[model.edges.T]
            factors = compute_edge_confidence(first, second, mean=1.0)
            model = dataclasses.replace(model, weights=factors * model.weights)
        trial = TrialRisk(model, self._deviation, self._is_scored, self._deadline)
        weight, risk = trial.minimize(candidate.weight)
        return _Outcome(candidate._replace(weight=weight), risk, trial)

    def _keep_better(self, outcome: _Outcome, candidate: Candidate) -> _Outcome:
        other = self._minimize_risk(candidate)
        better = other if other.risk < outcome.risk - 3 * other.trial.resolution else outcome
        self.best = better.candidate
        return better

    def _add_quadratic_part(self, outcome: _Outcome) -> Candidate | None:
        """A quadratic part that just covers the signal's gradient keeps the weight, and with it the gap, small."""
        weight, edge_cost, _ = outcome.candidate
        scale = min(_SCALE_PER_GRADIENT * outcome.trial.measure_gradient(weight), self._deviation, MAX_SCALE)
        if scale < max(self._deviation / 100, MIN_SCALE):
            return None
        scale = float(f"{scale:.3g}")
        is_truncated = edge_cost["edge_cost"] == "truncated"
        changes = {"edge_smoothing": scale} if is_truncated else {"edge_cost": "huber", "edge_scale": scale}
        return Candidate(_SMOOTH_WEIGHT_RATIO * weight, edge_cost | changes)

    def _list_tighter_candidates(self, may_change_edge_cost: bool) -> list[Candidate]:
        """Variants of `best` that tend to have a smaller gap."""
        model, edge_cost, candidates = self._model, self.best.edge_cost, []
        if np.ptp(model.confidence[model.confidence > 0]) > 0:
            # The gap arises where the weights are large for the confidence.
            candidates.append(self.best._replace(follows_confidence=True))
        if (
            may_change_edge_cost
            and edge_cost["edge_cost"] == "truncated"
            and model.symmetry.operators is None
        ):
            smoothing = edge_cost.get("edge_smoothing")
            untruncated = {"edge_cost": "huber" if smoothing else "tv", "edge_scale": smoothing}
            candidates.append(self.best._replace(edge_cost=untruncated))
        return candidates
