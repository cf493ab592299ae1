"""Separate the spectrum of noisy phase into a decaying signal and white or oversampled noise."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BIN_EDGES = np.array([0, 0.1, 0.2, 0.35, 0.55, 0.8, 1.1, 1.5, 2, 2.55, 3.15])
"""In radians per node, along each axis of an image. A volume uses every second one."""
_MIN_FREQUENCY = 0.3
# The signal's power is (k^2 + corner^2)^(-exponent / 2): turbulence and edges have no corner, and terrain has.
_SIGNAL_SHAPES = (
    *((exponent, 0.0) for exponent in (2, 2.33, 2.67, 3, 3.33, 3.67, 4.2, 5)),
    *((4, 0.3), (5, 0.3), (7, 0.3), (5, 0.6), (6, 0.6), (8, 0.6), (6, 0.9), (7, 0.9), (9, 0.9), (12, 1.2)),
)
_CORRELATION_PENALTY = 6.0
"""In units of chi-square. Correlated noise resembles signal, so it needs this much more evidence than white."""
_CREDIBLE_COST = 8.0
_MIN_PLATEAU_SHARE = 0.25
"""Correlated noise is hardly credible unless it has this share of the power somewhere on its spectrum's plateau."""
_SIGNAL_MISMATCHES = (0.003, 0.07)
"""The relative variance of a signal's spectrum about its shape: for turbulence, and for terrain."""
_CORRELATION_LAGS = np.arange(1, 14)


class NoiseSpectrum(NamedTuple):
    """Noise whose correlation at the lag l is (1 - white_fraction) correlation^(l^2) along each axis."""

    correlations: tuple[float, ...]
    white_fraction: float = 0.0
    """The argument of correlated speckle has a white part."""
    variance: float = 1.0
    signal_share: float = 0.0
    """The mean over the frequencies of the signal's share of the power, in a fitted spectrum."""

    @property
    def blurs(self) -> tuple[float, ...]:
        """Along each axis, the width of the Gaussian that would give white noise this correlation."""
        return tuple(value and 0.5 / math.sqrt(-math.log(value)) for value in self.correlations)

    def compute_power(self, frequencies: Sequence[np.ndarray]) -> np.ndarray:
        """The power for a variance of 1. `frequencies` are in radians per node, and broadcast together."""
        lags = _CORRELATION_LAGS
        factors = (
            np.maximum(1 + 2 * np.cos(np.multiply.outer(axis, lags)) @ correlation ** (lags**2), 1e-4)
            for axis, correlation in zip(frequencies, self.correlations, strict=True)
        )
        power = math.prod(factors, start=np.ones(()))
        return (self.white_fraction + (1 - self.white_fraction) * power).astype(np.float32)


def get_frequencies(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The frequencies of the cosine transform along each axis, in radians per node, as an open grid."""
    return np.ix_(*(np.arange(size, dtype=np.float32) * np.float32(np.pi / size) for size in shape))


def fit_noise_spectrum(power: np.ndarray) -> NoiseSpectrum:
    """The noise in `power`, the squared cosine transform of a field, by weighted least squares in bins."""
    table = _build_table(power.shape)
    for averages in table.averages:
        power = np.tensordot(power, averages, (0, 1))
    observed = power[table.is_used].astype(np.float64) + 1e-12
    noise, signal = table.noise_powers[:, None], table.signal_powers[None]
    sampling_variance = 2 / table.counts + 0.005
    fitted, relative_variance = observed, sampling_variance
    for _ in range(2):
        weights = 1 / (relative_variance * fitted * observed)
        nn, ns, ss, no, so = (
            np.einsum("...i,...i,...i->...", *np.broadcast_arrays(weights, first, second))[..., None]
            for first, second in (
                (noise, noise),
                (noise, signal),
                (signal, signal),
                (noise, observed),
                (signal, observed),
            )
        )
        determinant = np.maximum(nn * ss - ns**2, 1e-12 * nn * ss)
        signal_level = np.clip((nn * so - ns * no) / determinant, 1e-6 * so / ss, 0.999 * so / ss)
        noise_level = np.maximum(no - signal_level * ns, 1e-4 * no) / nn
        fitted = noise_level * noise + signal_level * signal
        signal_shares = signal_level * signal / fitted
        variances = [
            sampling_variance + mismatch * np.square(signal_shares) for mismatch in _SIGNAL_MISMATCHES
        ]
        relative_variance = variances[-1]
    # Minus twice the log-likelihood, under Student's t distribution of 4 degrees of freedom.
    squares = np.square(np.log(observed / fitted))
    costs = np.min([np.sum(5 * np.log1p(squares / (4 * each)) + np.log(each), -1) for each in variances], 0)
    is_plateau = noise >= 0.5 * noise.max(axis=-1, keepdims=True)
    is_hidden = np.max((1 - signal_shares) * is_plateau, axis=-1) < _MIN_PLATEAU_SHARE
    costs += table.penalties[:, None] * np.where(is_hidden, 10, 1)
    best = np.unravel_index(costs.argmin(), costs.shape)
    if table.penalties[best[0]]:
        # Correlated noise can imitate rough signal. Removing too little of it does less harm than removing that.
        is_credible = costs <= costs[best] + _CREDIBLE_COST
        best = np.unravel_index(np.where(is_credible, noise_level[..., 0], np.inf).argmin(), costs.shape)
    share = float(np.average(signal_shares[best], weights=table.counts))
    return table.candidates[best[0]]._replace(variance=float(noise_level[best][0]), signal_share=share)


class _Table(NamedTuple):
    averages: list[np.ndarray]
    """For each axis, the matrix (bins, frequencies) of the means."""
    is_used: np.ndarray
    counts: np.ndarray
    candidates: list[NoiseSpectrum]
    penalties: np.ndarray
    noise_powers: np.ndarray
    signal_powers: np.ndarray


@functools.lru_cache(8)
def _build_table(shape: tuple[int, ...]) -> _Table:
    frequencies = [axis.ravel() for axis in get_frequencies(shape)]
    indices = [np.digitize(axis, _BIN_EDGES[:: len(shape) - 1]) for axis in frequencies]
    members = [index == np.unique(index)[:, None] for index in indices]
    averages = [(member / member.sum(axis=1, keepdims=True)).astype(np.float32) for member in members]
    centers = np.ix_(*map(np.matmul, averages, frequencies))
    squares = functools.reduce(np.add, (np.square(axis, dtype=np.float64) for axis in centers))
    is_used = np.asarray(squares > _MIN_FREQUENCY**2)
    signals = np.array(
        [(squares + corner**2 + 1e-6)[is_used] ** (-power / 2) for power, corner in _SIGNAL_SHAPES]
    )
    candidates = _list_candidates(len(shape))
    correlations = np.array([candidate.correlations for candidate in candidates])
    steps = correlations.any(axis=1) + (np.ptp(correlations, axis=1) > 0) * 2.0
    return _Table(
        averages,
        is_used,
        math.prod(np.ix_(*(member.sum(axis=1) for member in members)), start=np.ones(()))[is_used],
        candidates,
        _CORRELATION_PENALTY * steps + 10 * correlations.mean(axis=1),
        np.array([candidate.compute_power(centers)[is_used] for candidate in candidates], np.float64),
        signals / signals.mean(axis=1, keepdims=True),
    )


def _list_candidates(axis_count: int) -> list[NoiseSpectrum]:
    isotropic = [
        *((correlation, 0.0) for correlation in (0, 0.7, 0.78, 0.84, 0.88, 0.9, 0.92)),
        *((correlation, 0.003) for correlation in (0.07, 0.14, 0.22, 0.3, 0.38, 0.46, 0.54, 0.62)),
        *itertools.product((0.22, 0.3, 0.38, 0.46, 0.54), (0.1, 0.3)),
    ]
    # Radar is often oversampled by different factors in range and in azimuth, and MRI only within its slices.
    anisotropic = [
        NoiseSpectrum(correlations, 0.05)
        for correlations in itertools.product((0, 0.2, 0.38, 0.54), repeat=axis_count)
        if len(set(correlations)) == 2 and (axis_count == 2 or 0 in correlations)
    ]
    return [NoiseSpectrum((value,) * axis_count, fraction) for value, fraction in isotropic] + anisotropic
