"""The state of a primal-dual iteration on one model, with adaptive step sizes."""

import copy
import dataclasses
import math
import time
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from manifoldmrf._utils.forking import check_jax_is_usable
from manifoldmrf._utils.namespace import Array
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.ball import kernel
from manifoldmrf.solvers.field.ball.executables import get_default_device
from manifoldmrf.solvers.field.ball.flat_start import compute_flat_start
from manifoldmrf.solvers.field.ball.packing import HostPacking, create_initial_state, get_grid_shape
from manifoldmrf.solvers.field.ball.resident import ResidentModel
from manifoldmrf.solvers.field.ball.windows import MAX_BLOCK_ITERATIONS, Windows

_MAX_SINGLE_CORE_SIZE = 300_000
_BLOCK_SECONDS = 0.15
# The step rule's dimensionless constants. Scales come from the model and from the iterates.
_INITIAL_LEVEL, _LEVEL_GROWTH = 0.5, 0.1
_LEVEL_PER_WAVELENGTH = 1.5
_DAMPING_GROWTH = 0.02
# With larger steps, nodes that only the constraint keeps on the sphere oscillate.
_DESCENT_LEVEL, _MIN_DESCENT_AGE = 3.0, 500


def compute_damping(age: Array, level: Array) -> Array:
    """`StepParameters.damping` after `age` iterations. It sets the steps where a gradient has no normal component."""
    return _DAMPING_GROWTH * age / (1 + age / 2000) / level


class Iteration:
    """The relaxation in the ball or, with `min_norm` = 1, the local descent on the sphere.

    Args:
        model: A TV model with at least one edge.
        start: (N, d) initial point. By default the data.
        duals: (E, d) initial dual vectors. By default 0.
        capped: Limit each dual vector's length to its edge's weight.
        linear_term: (N, d) coefficients of a linear term that is added to each node's cost.

    Attributes:
        min_norm: The minimum norm of a node's vector.
        count: The number of completed iterations.
        has_flat_start: Whether it started from `compute_flat_start`, which is nearly optimal.
        state: The iterates, in the stencil's slots.
        resident: The model's copy on an accelerator, or None if the host packs and checks the iterates.
    """

    def __init__(
        self,
        model: TVModel,
        start: np.ndarray | None = None,
        duals: np.ndarray | None = None,
        capped: bool = False,
        linear_term: np.ndarray | None = None,
    ) -> None:
        check_jax_is_usable()
        self._linear_term = linear_term
        self.model = model
        self.min_norm = 0.0
        self.count = 0
        self.has_flat_start = False
        self.seconds_per_iteration = 0.0
        """The wall time of one iteration, or 0 until it has been measured."""
        self._curved = float(not capped)
        self._level = _INITIAL_LEVEL
        self._max_level = np.inf
        self._device, shape = get_default_device(), get_grid_shape(model)
        self._windows = (
            Windows(shape, self._device) if shape and Windows.supports(shape, self._device) else None
        )
        sample = model.confidence[:: len(model.confidence) // 1000 + 1]
        sample = sample[sample > 0] if sample.any() else model.confidence[model.confidence > 0]
        self._scale = float(np.median(sample)) if sample.size else float(model.weights.max())
        self.resident: ResidentModel | None = None
        is_fresh = start is None and duals is None and linear_term is None
        if is_fresh and self._windows is None and ResidentModel.supports(model, self._scale, self._device):
            self._dtype: Any = np.float32
            self.resident = ResidentModel(model, self._scale, self._device)
            self._problem, self.state = self.resident.pack_problem()
        else:
            if is_fresh and (flat_start := compute_flat_start(model)):
                (start, duals), self.has_flat_start, self._level = flat_start, True, _DESCENT_LEVEL
            self._load_problem(np.float32, start, duals)

    def start_descent(self, start: Array) -> "Iteration":
        """A new iteration on the sphere, from the unit vectors `start` (N, d) and this iteration's dual vectors."""
        local = copy.copy(self)
        local.min_norm = 1.0
        local._level = max(self._level, _DESCENT_LEVEL)
        x = self.resident.pack_point(start) if self.resident else self._packing.pack_point(start, self._dtype)
        local.state = self.state._replace(x=self._upload(x))
        return local

    def create_reweighted(self, factor: float) -> "Iteration":
        """A new iteration from this one's state, with the weights times `factor`.

        Its `model` keeps the old weights.
        """

        def scale_arrays(arrays: Any, multiplier: float) -> Any:
            return self._upload(jax.tree.map(lambda part: np.asarray(part) * self._dtype(multiplier), arrays))

        new = copy.copy(self)
        new._problem = dataclasses.replace(self._problem, weights=scale_arrays(self._problem.weights, factor))
        new.state = self.state._replace(p=scale_arrays(self.state.p, math.sqrt(factor)))
        new.count, new._level, new._max_level = 0, _INITIAL_LEVEL, math.inf
        return new

    @property
    def is_float64(self) -> bool:
        return self._dtype is np.float64

    def use_float64(self) -> None:
        """Continue in double precision."""
        self._load_problem(np.float64, self.get_point(), self.get_duals())

    def _load_problem(self, dtype: type, start: np.ndarray | None, duals: np.ndarray | None) -> None:
        self._dtype, self.resident = dtype, None
        self._packing = packing = HostPacking(self.model)
        problem = packing.pack_problem(self.model, self._scale, dtype)
        if self._linear_term is not None:
            linear_term = packing.pack_point(self._linear_term / self._scale, dtype)
            problem = dataclasses.replace(problem, linear_term=linear_term)
        x, p = create_initial_state(problem)
        state = kernel.State(
            x if start is None else packing.pack_point(start, dtype),
            p if duals is None else packing.pack_duals(duals / self._scale, dtype),
        )
        self._problem, self.state = self._upload((problem, state))

    def _upload(self, arrays: Any) -> Any:
        """Windows are cut from NumPy arrays. Otherwise the arrays stay on the device between blocks."""
        with jax.enable_x64(self.is_float64):
            return arrays if self._windows else jax.device_put(arrays, self._device)

    @property
    def _iterate(self) -> kernel.CompiledFunction:
        is_small = self._windows is not None or self.model.data.size <= _MAX_SINGLE_CORE_SIZE
        return kernel.iterate_on_one_core if is_small else kernel.iterate

    def start_compilation(self) -> list[Future]:
        """Compile the kernels of `advance` and `estimate_progress` concurrently, in the background."""
        arguments = (self._problem, self.state)
        arguments = self._windows.extract_window(*arguments) if self._windows else arguments
        parameters = np.empty(len(kernel.StepParameters._fields), self._dtype)
        return [
            self._iterate.start_compilation(self._device, *arguments, parameters),
            kernel.estimate_gap.start_compilation(self._device, *arguments),
        ]

    def advance(self, max_iterations: int) -> None:
        """Run at most `max_iterations`, in a block short enough to adapt the steps and to respond to an abort."""
        seconds_per_iteration = self.seconds_per_iteration or (
            self.model.data.size / 3 * (1e-8 if self._device.platform == "cpu" else 3e-10)
        )
        count = min(
            max_iterations, max(40, self.count // 4), max(10, int(_BLOCK_SECONDS / seconds_per_iteration))
        )
        if self._windows is not None:
            count = min(max_iterations, MAX_BLOCK_ITERATIONS)
        # The level rises as in accelerated PDHG, until it damps the slowest mode critically.
        first, last = (min(self._level + _LEVEL_GROWTH * elapsed, self._max_level) for elapsed in (0, count))
        damping = compute_damping(max(self.count + count + 10, self.min_norm * _MIN_DESCENT_AGE), last)
        parameters = np.array([count, first, last, damping, self.min_norm, self._curved], self._dtype)
        started = time.perf_counter()
        if self._windows is not None:
            self.state, changes = self._windows.iterate(self._problem, self.state, parameters)
        else:
            *leaves, device_changes = self._iterate(self._device, self._problem, self.state, parameters)
            self.state = jax.tree.unflatten(jax.tree.structure(self.state), leaves)
            changes = jax.device_get(device_changes)
        divergence_change, dual_change = changes.astype(np.float64) + 1e-30
        if count >= 10:
            self._max_level = max(_LEVEL_PER_WAVELENGTH * math.sqrt(dual_change / divergence_change), 0.1)
        if self.count and count >= 10:  # The first block may include the compilation.
            self.seconds_per_iteration = (time.perf_counter() - started) / count
        self._level = last
        self.count += count

    def estimate_progress(self) -> tuple[float, float]:
        """The part of the relative gap that lies on the edges, and the Lagrangian's value in a fixed unit.

        Both are estimates, which cost as much as a few iterations.
        """
        if self._windows is not None:
            estimate = self._windows.estimate_gap(self._problem, self.state)
        else:
            estimate = jax.device_get(kernel.estimate_gap(self._device, self._problem, self.state)[0])
        energy, slack = map(float, estimate)
        return max(slack, 0.0) / energy if energy > 0 else 0.0, energy - slack

    def get_point(self) -> np.ndarray:
        """The primal iterate (N, d), in the unit ball."""
        if self.resident:
            return self.resident.fetch(self.resident.unpack_state(self.state)[0])
        return self._packing.unpack_point(self.state.x)

    def get_duals(self) -> np.ndarray:
        """The dual vectors (E, d), as a certificate stores them."""
        if self.resident:
            return self.resident.fetch(self.resident.unpack_state(self.state)[1])
        duals = self._packing.unpack_duals(self.state.p)
        if not 1e-20 < self._scale < 1e20:
            duals = duals.astype(np.float64)
        duals *= self._scale
        return duals
