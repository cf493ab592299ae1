"""One check of an iteration: its dual vectors and its rounded points, evaluated on the host or on the device."""

import abc
import functools
from concurrent.futures import Future

from manifoldmrf._utils.namespace import Array, map_rows
from manifoldmrf._utils.threads import start_once_in_background
from manifoldmrf.solvers.field import flat_regions
from manifoldmrf.solvers.field.ball.iteration import Iteration
from manifoldmrf.solvers.field.ball.resident import MIN_TOLERANCE, ResidentModel
from manifoldmrf.solvers.field.ball.rounding import find_flat_edges, round_to_sphere
from manifoldmrf.solvers.state import SolverState


class Proposal(abc.ABC):
    """Submits the present iterates of `iteration` to `run`."""

    def __init__(self, iteration: Iteration, run: SolverState) -> None:
        self._iteration, self._run = iteration, run

    @abc.abstractmethod
    def submit_duals(self) -> float:
        """Submit the dual vectors, and return their bound."""

    @abc.abstractmethod
    def round_point(self, perturbation: float = 1e-4) -> Array:
        """The primal iterate as unit vectors (N, d). `round_to_sphere` describes `perturbation`."""

    @abc.abstractmethod
    def _fuse_point(self, point: Array) -> Array:
        """`point`, with one value in each flat region."""

    @abc.abstractmethod
    def _submit_point(self, point: Array) -> float:
        """Submit unit vectors (N, d), and return their energy."""

    def submit_points(self, fuse_first: bool = False) -> float:
        """Submit the rounded point and the same with flat regions fused, or only the first that is certified.

        Returns the lower energy.
        """
        model, run, point = self._iteration.model, self._run, self.round_point()
        kernel = start_fusion_compilation(self._iteration) if self._iteration.count else None
        can_fuse = self._iteration.count > 0 and (kernel is None or run.wait_for_job(kernel))
        choices = [fuse_first, not fuse_first] if can_fuse and model.regularizer.has_kink else [False]
        energies = []
        for is_fused in choices:
            energies.append(self._submit_point(self._fuse_point(point) if is_fused else point))
            if run.is_certified:
                return min(energies)
        if can_fuse and run.lower_bound == 0:
            # The minimum may be 0, which a float32 iterate never reaches.
            run.update_primal(model.layout.to_field(flat_regions.propagate_data(model)))
        return min(energies)


class _HostProposal(Proposal):
    @functools.cached_property
    def _duals(self) -> Array:
        return self._iteration.get_duals()

    def submit_duals(self) -> float:
        return self._run.update_dual("potentials", {"vectors": self._duals})

    def round_point(self, perturbation: float = 1e-4) -> Array:
        return round_to_sphere(self._iteration.get_point(), self._iteration.model.data, perturbation)

    def _fuse_point(self, point: Array) -> Array:
        model = self._iteration.model
        return flat_regions.fuse_flat_regions(model, point, find_flat_edges(self._duals, model.weights))

    def _submit_point(self, point: Array) -> float:
        layout = self._iteration.model.layout
        if not layout.manifold.has_angles:
            return self._run.update_primal(layout.to_field(point))
        return self._run.update_primal(layout.scatter(map_rows(layout.manifold.from_vectors, point)))


class _DeviceProposal(Proposal):
    """Only energies and bounds reach the host, until `run.x` or `run.certificate` is read."""

    def __init__(self, iteration: Iteration, run: SolverState, resident: ResidentModel) -> None:
        super().__init__(iteration, run)
        self._resident = resident
        self._iterate, self._duals = resident.unpack_state(iteration.state)

    def submit_duals(self) -> float:
        bound = self._resident.compute_bound(self._duals)
        self._run.update_dual_on_device(
            bound, functools.partial(self._resident.fetch_certificate, self._duals)
        )
        return bound

    def round_point(self, perturbation: float = 1e-4) -> Array:
        return self._resident.round_point(self._iterate, perturbation)

    def _fuse_point(self, point: Array) -> Array:
        return self._resident.fuse_point(point, self._duals)

    def _submit_point(self, point: Array) -> float:
        x, energy = self._resident.evaluate_point(point)
        self._run.update_primal_on_device(x, energy, functools.partial(self._resident.fetch, x))
        return energy


def create_proposal(iteration: Iteration, run: SolverState) -> Proposal:
    """The proposal on the device if the model is resident there, and otherwise on the host."""
    if iteration.resident is not None and run.model is iteration.model and run.tol >= MIN_TOLERANCE:
        return _DeviceProposal(iteration, run, iteration.resident)
    return _HostProposal(iteration, run)


def start_fusion_compilation(iteration: Iteration) -> Future | None:
    """Load the numba kernel that fuses flat regions in the background, if the model needs it."""
    model = iteration.model
    is_large = len(model.data) >= flat_regions.MIN_SEQUENTIAL_NODES
    if is_large and model.regularizer.has_kink and iteration.resident is None:
        return start_once_in_background(flat_regions.compile_kernel)
    return None
