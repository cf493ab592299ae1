"""A start for phase whose offsets have no curl and whose weights are large, as around a pilot.

The minimizer is then nearly the integral of the offsets, and its dual vectors are a flow that balances the data
terms' gradients. A Poisson solve gives that flow, for which the iteration would need one step per node of its range.
"""

import functools
import math

import numpy as np

from manifoldmrf.manifolds import circle
from manifoldmrf.models.graph import get_edge_shapes
from manifoldmrf.models.tv import TVModel

_SCREENING = 0.003
"""Limits the flow's range to about 20 nodes. Over longer ones it would exceed the weights."""
_MAX_CURL_FRACTION, _MAX_SATURATED_FRACTION = 0.02, 0.1
_CURL_SAMPLE_STRIDE = 7


def compute_flat_start(model: TVModel) -> tuple[np.ndarray, np.ndarray] | None:
    """The point (N, 2) and the dual vectors (E, 2) in float32, or None if the minimizer is far from flat."""
    settings, layout = model.settings, model.layout
    if model.offsets is None or model.grid_edge_mask is None or settings["offsets"] is None:
        return None
    axes = [
        axis for axis, weight in enumerate(settings["weight"]) if layout.shape[axis] > 1 and np.any(weight)
    ]
    if len(axes) < 2 or not (model.loss.is_linear and model.regularizer.is_metric):
        return None
    steps = list(map(np.broadcast_to, settings["offsets"], get_edge_shapes(layout.shape)))
    if _has_curl(steps, *axes[-2:]):
        return None
    from scipy import fft

    scale = model.weights.max()
    point = _integrate_steps(steps, axes, layout.shape)
    forces = np.zeros(layout.shape, np.complex64)
    forces[layout.kept] = np.minimum(model.confidence / scale, 1e8) * (
        model.data[:, 0] + 1j * model.data[:, 1]
    )
    forces *= point.conj()
    rotation = np.exp(1j * np.angle(forces.sum(tuple(axes), np.complex128, keepdims=True))).astype(
        np.complex64
    )
    point *= rotation

    angles = np.ix_(*(np.arange(size, dtype=np.float32) * (math.pi / size) for size in layout.shape))
    spectrum = fft.dctn((forces * rotation.conj()).imag, axes=axes)
    spectrum /= functools.reduce(np.add, (2 - 2 * np.cos(angles[axis]) for axis in axes)) + _SCREENING
    potential = layout.gather(fft.idctn(spectrum, axes=axes, overwrite_x=True))
    (tails, heads), limits, point = (
        model.edges.T,
        (model.weights / scale).astype(np.float32),
        layout.gather(point),
    )
    flow = potential[heads] - potential[tails]
    if np.mean(np.abs(flow) > limits) > _MAX_SATURATED_FRACTION or not 1e-20 < scale < 1e20:
        return None
    duals = point[heads] * (np.complex64(1j * scale) * flow.clip(-limits, limits))
    return point.view(np.float32).reshape(-1, 2), duals.view(np.float32).reshape(-1, 2)


def _has_curl(steps: list[np.ndarray], first: int, second: int) -> bool:
    """Whether many of a sample of the four-node loops along the axes `first` and `second` do not close."""
    down, across = (np.moveaxis(steps[axis], (first, second), (0, 1)) for axis in (first, second))
    rows = np.arange(0, len(down), _CURL_SAMPLE_STRIDE)
    curl = np.diff(down[rows], axis=1) - (across[rows + 1] - across[rows])
    return bool(np.mean(np.abs(circle.wrap(curl)) > 1e-3) > _MAX_CURL_FRACTION)


def _integrate_steps(steps: list[np.ndarray], axes: list[int], shape: tuple[int, ...]) -> np.ndarray:
    """exp(i phase) in complex64, for the phase that is 0 at index 0 and follows `steps` along a spanning tree."""
    phase = np.zeros((1,) * len(shape))
    for position, axis in enumerate(axes):
        line = steps[axis][
            tuple(slice(1) if a in axes[position + 1 :] else slice(None) for a in range(len(shape)))
        ]
        phase = phase + np.cumulative_sum(line, axis=axis, dtype=np.float64, include_initial=True)
    reduced = (phase - circle.TWO_PI * np.rint(phase / circle.TWO_PI)).astype(np.float32)
    return np.cos(reduced) + 1j * np.sin(reduced)
