"""The distribution of true edges' influences: a scaled chi-squared variable, with a possibly heavier tail."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

MIN_SAMPLE_COUNT = 4
_MIN_TAIL_SAMPLE_COUNT = 40
_MAX_TAIL_GAP = 5


class NoiseLevel(NamedTuple):
    rank: int
    """The degrees of freedom."""
    scale: float
    """The variance of the noise, relative to the information matrices."""
    uncertainty: float = 1.0
    """A factor by which the estimate `scale` can be too small."""
    tail_exponent: float = 1.0
    """The power of the chi-squared variable; 1 for Gaussian noise."""
    max_threshold: float = math.inf
    """A limit on extrapolating the tail beyond the largest influences."""

    def compute_quantile(self, probability: float) -> float:
        """Return the influence that is exceeded with `probability`, with a margin that grows with the tail."""
        median, quantile = special.chdtri(self.rank, [0.5, probability])
        return float(self.tail_exponent * self.scale * median * (quantile / median) ** self.tail_exponent)


def estimate_noise_level(
    influences: np.ndarray, rank: int, cycle_count: int, is_confirmed: np.ndarray | None = None
) -> NoiseLevel:
    """Fit at least `MIN_SAMPLE_COUNT` influences, of which at most `cycle_count` are independent.

    The tail is fitted only to those that `is_confirmed` selects.
    """
    count = max(min(len(influences), cycle_count), 1)
    expected_median, expected_decile = special.chdtri(rank, [0.5, 0.1])
    exponent = 1.0
    if is_confirmed is not None and len(confirmed := influences[is_confirmed]) >= _MIN_TAIL_SAMPLE_COUNT:
        median, decile = np.maximum(np.quantile(confirmed, [0.5, 0.9]), 1e-100)
        # Subtracting the standard error keeps the exponent of Gaussian noise at 1.
        log_ratio = math.log(decile / median) - 2 / math.sqrt(len(confirmed) * rank)
        exponent = max(log_ratio / math.log(expected_decile / expected_median), 1.0)
    scale = max(float(np.median(influences)), 1e-100) / expected_median
    uncertainty = math.exp(4.5 / math.sqrt(count * rank) + 12 / (count * min(rank, 3)))
    return NoiseLevel(rank, scale, uncertainty, exponent, _MAX_TAIL_GAP * np.sort(influences)[-3])
