"""Rejection thresholds, from the stated noise and from the influences of the accepted edges."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manifoldmrf.solvers.pose.outliers.noise_level import MIN_SAMPLE_COUNT, NoiseLevel, estimate_noise_level
from manifoldmrf.solvers.pose.outliers.selection import Selection, Selector

# The probabilities of rejecting any true edge under Gaussian noise: in a clean graph, and among many false edges.
_CLEAN_RATE, _CONTAMINATED_RATE = 1e-3, 1e-2
# The expected number of accepted false edges to which a threshold is lowered.
_FALSE_PASS_COUNT = 0.03
# With fewer groups, the observed noise says too little about the drift around long loops.
_MIN_GROUP_COUNT = 12
# Per degree of freedom, the log volume of a prediction whose standard deviation is 7 times the edge's.
_LONG_LOOP_LOG_VOLUME = 4
# In the benchmark graphs the largest influence is up to 30 times that of Gaussian noise with the same median.
_HEAVY_TAIL_FACTOR = 40
# The largest threshold of an edge, relative to that of the observed noise. False edges below it bias the estimate.
_OBSERVED_FACTOR = 6
# Below this relative variance, the weights are taken to be arbitrary.
_MIN_CREDIBLE_SCALE = 2e-4


class Thresholds(NamedTuple):
    """Arrays (edges,)."""

    edges: np.ndarray
    """The largest influence of an accepted edge."""
    groups: np.ndarray
    """The largest influence of the edge's group."""
    scales: np.ndarray
    """The variance of the edge's noise, relative to its information matrix."""


class Calibrator:
    """Estimates the thresholds, separately for each kind of measurement."""

    def __init__(self, selector: Selector, fixed_threshold: float | None, uses_stated_noise: bool) -> None:
        self._selector, self._fixed_threshold = selector, fixed_threshold
        self._uses_stated_noise = uses_stated_noise
        self._tested_count = max(int(selector.is_candidate.sum()), 40)

    def compute_initial_thresholds(self, start: Selection) -> Thresholds:
        """Return thresholds for the growth from `start`, which need not test any edge."""
        selector, limits = self._selector, np.ones((3, len(start.accepted)))
        for kind, mask, rank in self._iterate_kinds():
            noise = self._estimate_initial_noise(start, kind, mask, rank)
            gaussian = noise.uncertainty * noise.compute_quantile(_CLEAN_RATE / self._tested_count)
            if self._is_within_stated_noise(noise):
                upper = self._compute_upper_threshold(noise)
            else:
                # The cycles' translation variances are approximate.
                upper = gaussian * (3 if selector.graph.has_positions else 1)
            limits[0, mask] = min(upper, _OBSERVED_FACTOR * gaussian)
            limits[1, mask], limits[2, mask] = upper * selector.group_weights[mask], noise.scale
        return self._finalize_thresholds(limits)

    def _estimate_initial_noise(self, start: Selection, kind: int, mask: np.ndarray, rank: int) -> NoiseLevel:
        """Use the short cycles, or else the stated noise, or else the edges that fit `start` best."""
        selector, cycle_count = self._selector, self._selector.cycle_count
        if len(errors := selector.groups.errors[selector.groups.kinds == kind]) < 2 * MIN_SAMPLE_COUNT:
            if self._uses_stated_noise:
                return NoiseLevel(rank, 1.0, 2.0)
            influences = np.sort(start.influences[mask & ~start.is_bridge])
            if len(influences) < 2 * MIN_SAMPLE_COUNT:
                return NoiseLevel(rank, influences.max(initial=1e-100), 2.0)
            # These influences overestimate the noise if some of the edges are false.
            return estimate_noise_level(influences[: len(influences) // 2], rank, cycle_count)._replace(
                uncertainty=0.4
            )
        noise = estimate_noise_level(rank * errors, rank, cycle_count)
        # Many cycles with a false edge appear consistent if the noise is large, or if they test only a distance.
        if self._uses_stated_noise and np.quantile(errors, 0.2) < 1.5 and noise.scale > 1:
            return noise._replace(scale=1.0)
        members = selector.labels == selector.labels[np.argmax(mask * selector.group_sizes)]
        if noise.scale < _MIN_CREDIBLE_SCALE and members.sum() >= 2 * MIN_SAMPLE_COUNT:
            # Such weights can also misstate the ratio of rotation to translation noise, which the cycles rely on.
            # A single group has no other group to conflict with, so its fit shows the noise even if it is false.
            pilot = selector.fit_selection(start.accepted | members, start)
            scale = estimate_noise_level(pilot.influences[members], rank, cycle_count).scale
            return noise._replace(scale=max(noise.scale, scale))
        return noise

    def update_thresholds(self, selection: Selection, previous: Thresholds) -> Thresholds:
        """Estimate the noise from the accepted edges, which must be consistent under `previous`."""
        selector, limits = self._selector, np.array(previous)
        for _, mask, rank in self._iterate_kinds():
            tested = np.flatnonzero(mask & selection.accepted & ~selection.is_bridge)
            if len(tested) >= MIN_SAMPLE_COUNT:
                noise = estimate_noise_level(
                    selection.influences[tested], rank, selector.cycle_count, selector.group_sizes[tested] > 1
                )
                limits[0, mask], limits[1, mask] = self._adapt_thresholds(selection, mask, tested, noise)
                limits[2, mask] = noise.scale
            else:
                limits[0, mask] = (previous.groups / selector.group_weights)[mask]
                limits[1, mask] = limits[0, mask] * selector.group_sizes[mask]
        return self._finalize_thresholds(limits)

    def _iterate_kinds(self) -> Iterator[tuple[int, np.ndarray, int]]:
        """Yield each kind of candidate, with its mask and its degrees of freedom."""
        selector = self._selector
        for kind in np.unique(selector.kinds[selector.is_candidate]):
            mask = selector.is_candidate & (selector.kinds == kind)
            yield kind, mask, int(selector.ranks[mask][0])

    def _finalize_thresholds(self, limits: np.ndarray) -> Thresholds:
        if self._fixed_threshold is not None:
            limits[0], limits[1] = self._fixed_threshold, self._fixed_threshold * self._selector.group_sizes
        return Thresholds(*np.maximum(limits, max(1e6 * self._selector.graph.resolution, 1e-100)))

    def _is_within_stated_noise(self, noise: NoiseLevel) -> bool:
        return self._uses_stated_noise and noise.scale < 1.3 * noise.uncertainty

    def _compute_upper_threshold(self, noise: NoiseLevel) -> float:
        """Return the threshold for a graph that may have no false edge."""
        probability = _CLEAN_RATE / self._tested_count
        stated = NoiseLevel(noise.rank, 1.0).compute_quantile(probability)
        observed = max(noise.scale * stated, min(noise.compute_quantile(probability), noise.max_threshold))
        if not self._is_within_stated_noise(noise):
            return 1.3 * noise.uncertainty * observed
        threshold = max(stated, observed) if noise.uncertainty < 1.6 else stated
        return min(threshold, _HEAVY_TAIL_FACTOR * noise.uncertainty * noise.scale * stated)

    def _compute_lower_threshold(self, noise: NoiseLevel, own_shares: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the threshold among many false edges, of which some fit the stated noise by chance.

        A tail beyond the stated noise applies only to `own_shares`, the edges' own parts of their residuals'
        variances. The remainder is the prediction's error, which is a sum over many edges.
        """
        probability = _CONTAMINATED_RATE / self._tested_count
        observed = bulk = noise.tail_exponent * noise.compute_quantile(probability)
        if self._is_within_stated_noise(noise):
            bulk = min(observed, NoiseLevel(noise.rank, max(noise.scale, 1)).compute_quantile(probability))
        return np.asarray(bulk + (observed - bulk) * own_shares)

    def _adapt_thresholds(
        self, selection: Selection, mask: np.ndarray, tested: np.ndarray, noise: NoiseLevel
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the thresholds of the edges in `mask` and of their groups. They fall as false edges are found."""
        selector, sizes = self._selector, self._selector.group_sizes[mask]
        observed = noise.uncertainty * noise.compute_quantile(_CLEAN_RATE / self._tested_count)
        upper = min(self._compute_upper_threshold(noise), _OBSERVED_FACTOR * observed)
        lower = self._compute_lower_threshold(noise, np.exp(-selection.log_volumes[mask] / noise.rank))
        groups = tested[np.unique(selector.labels[tested], return_index=True)[1]]
        groups = groups[~selection.is_bridge_group[groups]]
        group_upper, group_lower = upper, 2 * self._compute_lower_threshold(noise)
        is_long_loop = selection.group_log_volumes[mask] > _LONG_LOOP_LOG_VOLUME * noise.rank
        weights = selector.group_weights[mask]
        if len(groups) > MIN_SAMPLE_COUNT:
            group_noise = estimate_noise_level(
                selection.group_influences[groups], noise.rank, selector.cycle_count
            )
            group_upper = max(upper, self._compute_upper_threshold(group_noise))
            group_lower = np.maximum(group_lower, 2 * self._compute_lower_threshold(group_noise))
        else:
            # Nothing shows how far the odometry drifts, so each edge of a group counts as independent evidence.
            weights = np.where(is_long_loop, sizes, weights)
        is_rejected = mask & ~selection.accepted
        thresholds = np.maximum(self._limit_false_passes(selection, is_rejected, upper), lower)
        group_thresholds = np.maximum(
            self._limit_false_passes(selection, is_rejected, group_upper), group_lower
        )
        is_uncalibrated = is_long_loop & (len(groups) < _MIN_GROUP_COUNT)
        thresholds = np.where(is_uncalibrated, upper, np.minimum(thresholds, upper))
        group_thresholds = np.where(is_uncalibrated, group_upper, np.minimum(group_thresholds, group_upper))
        return thresholds, np.where(sizes > 1, weights * group_thresholds, thresholds)

    def _limit_false_passes(self, selection: Selection, is_rejected: np.ndarray, upper: float) -> float:
        """Return the threshold below which `_FALSE_PASS_COUNT` false edges are expected.

        It extrapolates the number of rejected edges up to 10 times `upper`, whose residuals are about uniform. That
        number is often small, so a quarter of all the rejected edges is a lower limit on it.
        """
        is_false = is_rejected & (selection.influences > upper)
        if not is_false.any():
            return upper
        near_count = self._selector.count_groups(is_false & (selection.influences < 10 * upper))
        count = max(near_count, self._selector.count_groups(is_false) / 4)
        return 10 * upper * (_FALSE_PASS_COUNT / count) ** (2 / min(self._selector.ranks[is_false][0], 3))
