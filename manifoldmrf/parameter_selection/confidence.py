"""The confidence of phase from its coherence, and from the modulus, to which its concentration is proportional."""

import math
from typing import Any

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.errors import InputError
from manifoldmrf.parameter_selection.request import AutoSettings

_MAX_CONFIDENCE = 3.0
"""In medians. A bright scatterer may be no more coherent than its neighbours, and must not dominate them."""
_MAX_COHERENCE = 0.995
"""A coherence of 1 would give an infinite precision."""


def compute_median_amplitude(data: np.ndarray) -> float:
    """The median of the finite, nonzero moduli in `data`, or 1 if there are none."""
    modulus = np.abs(data)
    valid = modulus[(modulus > 0) & np.isfinite(modulus)]
    return float(np.median(valid)) if valid.size else 1.0


def write_confidence(
    data: Any, mask: Any, coherence: Any, auto: AutoSettings, output: Any, sample_size: int | None = None
) -> None:
    """Write the confidence that `auto` asks for into `output`. The arrays may be in memory or on disk.

    The amplitude is the clipped modulus over its median inside the boolean `mask`, or over that of about
    `sample_size` values there. A mask of the wrong shape is ignored here and rejected by `tv_model`.
    """
    if np.shape(coherence) not in ((), data.shape):
        raise InputError(f"coherence has shape {np.shape(coherence)}, but the data have {data.shape} nodes")
    slabs = boxes.partition_into_slabs(data.shape)
    stride = 1 if sample_size is None else math.prod(data.shape) // sample_size | 1

    def sample_moduli(slab: boxes.Box) -> np.ndarray:
        values = data[slab][mask[slab]] if mask is not None and np.shape(mask) == data.shape else data[slab]
        return np.abs(values.ravel()[::stride])

    median = compute_median_amplitude(np.concatenate([*map(sample_moduli, slabs)])) if auto.amplitude else 1.0
    for slab in slabs:
        confidence = np.ones(boxes.get_shape(slab))
        if auto.amplitude:
            modulus = np.abs(data[slab]).astype(np.float64)
            confidence = np.nan_to_num(np.minimum(modulus, _MAX_CONFIDENCE * median) / median)
        if auto.looks is not None:
            confidence *= compute_precision(coherence[slab] if np.shape(coherence) else coherence, auto.looks)
        output[slab] = confidence


def compute_precision(coherence: Any, looks: float) -> np.ndarray:
    """The Fisher information of multilook phase, in 1 / radian^2. A NaN in `coherence` counts as 0."""
    values = np.nan_to_num(np.asarray(coherence, np.float64), posinf=np.inf, neginf=-np.inf)
    is_invalid = (values < 0) | (values > 1.001)
    if is_invalid.any():
        raise InputError(f"coherence must be from 0 to 1, but it holds {values[is_invalid].flat[0]:g}")
    squared = np.minimum(values, _MAX_COHERENCE) ** 2
    return 2 * looks * squared / (1 - squared)
