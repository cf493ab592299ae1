"""A model's copy on an accelerator, where iterates are packed, rounded and checked without a transfer to the host.

The formulas are those of the host, applied to JAX arrays. The checker reads the model's own float64 arrays and
edge list, and not the solver's stencil.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from manifoldmrf._utils.namespace import Array, map_rows
from manifoldmrf._utils.threads import start_in_background
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.ball import compute_device_bound
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.pilot_layout import PilotLayout
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.solvers.field.ball.executables import CompiledFunction
from manifoldmrf.solvers.field.ball.packing import (
    Packing,
    create_initial_state,
    get_grid_shape,
    split_components,
    split_edge_mask,
)
from manifoldmrf.solvers.field.ball.rounding import find_flat_edges, round_to_sphere
from manifoldmrf.solvers.field.ball.stencil import GridStencil
from manifoldmrf.solvers.field.flat_regions import fuse_flat_regions
from manifoldmrf.terms.data_loss import DataLoss
from manifoldmrf.terms.registry import DATA_LOSSES, REGULARIZERS
from manifoldmrf.terms.regularizer import Regularizer

MIN_TOLERANCE = 1e-6
"""The device's rounding margin grows with the model's size, so smaller tolerances use the host's checker."""
# TPUs and Apple's GPUs have no IEEE float64.
_PLATFORMS = ("gpu",)
# These functions compile for each exact size, which a smaller model does not repay.
_MIN_NODES = 500_000
_TRACEABLE_TERMS = (DATA_LOSSES["chordal"], DATA_LOSSES["squared"], REGULARIZERS["tv"], REGULARIZERS["huber"])
"""The terms whose part in the bound also takes JAX arrays."""


def _static_field() -> Any:
    return field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _DeviceModel(Packing):
    """The float64 arrays of a grid's `TVModel`, and their conversion to slots."""

    loss: DataLoss
    regularizer: Regularizer
    data: Array
    confidence: Array
    ends: Array
    """(2, E)"""
    stored_weights: Array
    """(E,), or (1,) if all are equal."""
    offsets: Array | None
    positions: Array | None
    """Each node's index in the flattened grid, or None if no node is removed."""
    stencil: GridStencil
    scale: Array
    shape: tuple[int, ...] = _static_field()
    family_ends: tuple[int, ...] = _static_field()
    """The cumulative edge counts of the axes."""
    max_degree: int = _static_field()
    has_angles: bool = _static_field()

    @property
    def edges(self) -> Array:
        return self.ends.T

    @property
    def weights(self) -> Array:
        return jnp.broadcast_to(self.stored_weights, self.ends.shape[1:])

    @property
    def node_slots(self) -> Any:
        return slice(len(self.data)) if self.positions is None else self.positions

    def _split_by_family(self, values: Array) -> list[Array]:
        return jnp.split(values, self.family_ends[:-1], axis=-1)

    def _get_edge_slots(self) -> list[Array]:
        tails = self.ends[0] if self.positions is None else self.positions[self.ends[0]]
        return self._split_by_family(self.stencil.halo + tails)

    def pack_nodes(self, values: Array, dtype: Any) -> Array:
        return _scatter(values.astype(dtype), self.node_slots, self.stencil.nodes)

    def pack_edges(self, values: Array, dtype: Any) -> tuple[Array, ...]:
        parts = zip(self._split_by_family(values.astype(dtype)), self._get_edge_slots(), strict=True)
        return tuple(_scatter(part, slots, self.stencil.edge_slots) for part, slots in parts)

    def unpack_point(self, x: kernel.Vectors) -> Array:
        return jnp.vstack(x)[:, self.node_slots].T

    def unpack_duals(self, p: tuple[kernel.Vectors, ...]) -> Array:
        parts = zip(p, self._get_edge_slots(), strict=True)
        return jnp.concatenate([jnp.vstack(vectors)[:, slots].T for vectors, slots in parts])


def _scatter(values: Array, slots: Any, size: int) -> Array:
    return jnp.zeros((*values.shape[:-1], size), values.dtype).at[..., slots].set(values, unique_indices=True)


@CompiledFunction
def _pack_problem(model: _DeviceModel) -> tuple[kernel.Problem, kernel.State]:
    problem = model.pack_problem(model, model.scale, np.float32)
    return problem, create_initial_state(problem)


@CompiledFunction
def _pack_point(model: _DeviceModel, point: Array) -> kernel.Vectors:
    return model.pack_point(point, np.float32)


@CompiledFunction
def _unpack_state(model: _DeviceModel, state: kernel.State) -> tuple[Array, Array]:
    return model.unpack_point(state.x), model.unpack_duals(state.p) * model.scale.astype(np.float32)


@CompiledFunction
def _fuse_point(model: _DeviceModel, point: Array, duals: Array) -> Array:
    return fuse_flat_regions(model, point, find_flat_edges(duals, model.weights))


@CompiledFunction
def _evaluate_point(model: _DeviceModel, point: Array) -> tuple[Array, Array]:
    """`point` in the user's layout, and the energy of exactly those values."""
    values = circle.to_angles(point) if model.has_angles else point
    vectors = circle.to_vectors(values) if model.has_angles else point
    tails, heads = vectors[model.ends[0]], vectors[model.ends[1]]
    tails = tails if model.offsets is None else circle.rotate(tails, model.offsets)
    energy = (model.confidence * model.loss.evaluate(sphere.compute_distance(vectors, model.data))).sum()
    energy += (model.weights * model.regularizer.evaluate(sphere.compute_distance(tails, heads))).sum()
    x = jnp.full((np.prod(model.shape), *values.shape[1:]), jnp.nan).at[model.node_slots].set(values)
    return x.reshape(model.shape + values.shape[1:]), energy


_round_point, _compute_bound = CompiledFunction(round_to_sphere), CompiledFunction(compute_device_bound)


class ResidentModel:
    """Uploads `model` once. Arrays stay on `device`, except in the `fetch` methods.

    Args:
        model: A model that `supports` accepts.
        scale: The iteration's unit of energy.
        device: A JAX device.
    """

    def __init__(self, model: TVModel, scale: float, device: Any) -> None:
        shape, layout = get_grid_shape(model), model.layout
        assert shape is not None
        self._model, self._device = model, device
        # The certificate needs this hash of the host's arrays, which takes as long as the solve.
        self._fingerprint = start_in_background(lambda: model.fingerprint)
        arrays = _DeviceModel(
            loss=jax.tree.map(np.float64, model.loss),
            regularizer=jax.tree.map(np.float64, model.regularizer),
            data=model.data,
            confidence=model.confidence,
            ends=model.edges.T,
            stored_weights=model.weights[:1] if model.weights.strides == (0,) else model.weights,
            offsets=model.offsets,
            positions=None if layout.kept.all() else np.flatnonzero(layout.kept).astype(np.int32),
            stencil=GridStencil.from_shape(shape),
            scale=np.float64(scale),
            shape=layout.shape,
            family_ends=tuple(np.cumsum([*map(np.count_nonzero, split_edge_mask(model, shape))]).tolist()),
            max_degree=model.max_degree,
            has_angles=layout.manifold.has_angles,
        )
        with jax.enable_x64(True):
            self._arrays = jax.device_put(arrays, device)

    @staticmethod
    def supports(model: TVModel, scale: float, device: Any) -> bool:
        """Whether `model` is a large grid on a sphere, whose terms and `scale` the device can handle."""
        return (
            device.platform in _PLATFORMS
            and len(model.data) >= _MIN_NODES
            and get_grid_shape(model) is not None
            and model.layout.manifold.has_sphere_metric
            and not isinstance(model.layout, PilotLayout)  # Its points are converted on the host.
            and all(type(term) in _TRACEABLE_TERMS for term in (model.loss, model.regularizer))
            and 1e-20 < scale < 1e20
        )

    def pack_problem(self) -> tuple[kernel.Problem, kernel.State]:
        """The kernel's float32 problem and its initial state."""
        arrays = self._arrays
        vectors = (0,) * len(split_components(self._model.data[:1]))
        families = range(len(arrays.family_ends))
        rotations = None if arrays.offsets is None else tuple((0, 0) for _ in families)
        terms: Any = (arrays.loss, arrays.regularizer, arrays.stencil, vectors, 0, tuple(families), rotations)
        template = (kernel.Problem(*terms), kernel.State(vectors, (vectors,) * len(families)))
        return jax.tree.unflatten(jax.tree.structure(template), _pack_problem(self._device, arrays))

    def pack_point(self, point: Any) -> kernel.Vectors:
        """Unit vectors (N, d) in the stencil's slots."""
        return tuple(_pack_point(self._device, self._arrays, point))

    def unpack_state(self, state: kernel.State) -> list[Array]:
        """The primal iterate (N, d), and the dual vectors (E, d) as a certificate stores them."""
        return _unpack_state(self._device, self._arrays, state)

    def round_point(self, iterate: Array, perturbation: float) -> Array:
        return _round_point(self._device, iterate, self._arrays.data, np.float64(perturbation))[0]

    def fuse_point(self, point: Array, duals: Array) -> Array:
        return _fuse_point(self._device, self._arrays, point, duals)[0]

    def evaluate_point(self, point: Array) -> tuple[Array, float]:
        """Unit vectors (N, d) in the user's layout, and their energy."""
        x, energy = _evaluate_point(self._device, self._arrays, point)
        return x, float(jax.device_get(energy))

    def compute_bound(self, duals: Array) -> float:
        """The checker's lower bound for `duals` (E, d)."""
        return float(jax.device_get(_compute_bound(self._device, self._arrays, duals)[0]))

    @staticmethod
    def fetch(array: Array) -> np.ndarray:
        """A writable copy on the host."""
        values = jax.device_get(array)
        return map_rows(np.copy, values.reshape(-1)).reshape(values.shape)

    def fetch_certificate(self, duals: Array) -> Certificate:
        arrays = {"vectors": self.fetch(duals)}
        self._fingerprint.result()
        return Certificate.for_model(self._model, "potentials", arrays)
