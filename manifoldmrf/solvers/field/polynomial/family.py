"""Polynomial potentials for the first-order method: ADMM on the edges at the active nodes, which accumulate."""

import math
from collections.abc import Callable

import numpy as np

from manifoldmrf._utils.resources import get_available_bytes
from manifoldmrf._utils.subsets import select_largest
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.polynomial import CheckedPolynomials, check_certificate, compute_slacks
from manifoldmrf.certificates.field.polynomial_terms import find_lifted_nodes
from manifoldmrf.manifolds import sphere
from manifoldmrf.manifolds.sphere_squares import Level
from manifoldmrf.models.polynomial import PolynomialModel
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.potential_family import ActiveSet, PotentialFamily, Progress, Schedule
from manifoldmrf.solvers.sos import memory, warm_start
from manifoldmrf.solvers.sos.dual import PolynomialDual
from manifoldmrf.solvers.sos.levels import get_matrix_shapes
from manifoldmrf.solvers.sos.lifting import LiftedProgram
from manifoldmrf.solvers.sos.measures import compute_means
from manifoldmrf.solvers.state import SolverState

_MAX_EDGES_WITHOUT_ACTIVE_SET = 300
"""A model with at most this many edges is solved on all of them."""
_MAX_ITERATIONS = 30_000
_MIN_STALL_ITERATIONS, _MIN_SLOW_ITERATIONS = 1000, 200
_NEGLIGIBLE_SHARE = 0.01
"""Of the remaining gap."""
_DEFAULT_ACCURACY = 4e-5
"""The relative accuracy of the bound at the default `tol`."""


class PolynomialFamily(PotentialFamily):
    """Ascent on one level of the hierarchy.

    Args:
        dual: The warm start, which defines the model and the level.
        run: Receives the certificates.
        point: (N, d) unit vectors near which the warm start is tight.
        callback: Called with each iterate after it has been submitted.

    Attributes:
        dual: The last iterate.
    """

    name = "polynomial"

    def __init__(
        self,
        dual: PolynomialDual,
        run: SolverState,
        point: np.ndarray,
        callback: Callable[[PolynomialDual], None],
    ) -> None:
        super().__init__(dual.model.base, run)
        self.dual, self._point, self._callback = dual, point, callback
        self._is_active = np.zeros(len(self.model.edges), bool)

    @classmethod
    def supports(cls, model: TVModel) -> bool:
        return model.loss.has_polynomial_minorant and model.regularizer.is_metric

    def get_schedule(self, progress: Progress) -> Schedule:
        model = self.dual.model
        if (
            model.node_polynomials is not None
            or not model.geodesic
            or len(self.model.edges) <= _MAX_EDGES_WITHOUT_ACTIVE_SET
        ):
            return Schedule()
        accuracy, is_first_round = compute_accuracy(self.run), progress.round_index == 0
        min_gain = accuracy / 4 / progress.gap
        return Schedule(
            ignored_slack=accuracy if is_first_round else accuracy / 2,
            rings=0 if is_first_round else 1,
            max_degree_sum=compute_edge_capacity(model, self.dual.level) - int(self._is_active.sum()),
            max_rounds=math.inf,
            max_timed_rounds=math.inf,
            min_gain=min_gain,
            min_timed_gain=min_gain,
        )

    def compute_slack(self) -> np.ndarray:
        edge_slack = self._estimate_boundary_gains() if self._is_active.any() else self._compute_edge_slack()
        return np.bincount(self.model.edges.ravel(), np.repeat(edge_slack / 2, 2), len(self._point))

    def _compute_edge_slack(self) -> np.ndarray:
        """(E,) the slack of each edge, with a share of its nodes', that this level could remove."""
        base, point, degree = self.model, self._point, self.dual.level.degree
        node_slack, edge_slack = compute_slacks(self.dual.model, _check_dual(self.dual), point)
        if degree <= 3:
            ends = base.get_edge_ends(point)
            chords = sphere.norm(np.subtract(*ends))
            attainable = chords if degree <= 2 else _compute_cubic_distance(chords)
            edge_slack -= base.weights * (sphere.compute_distance(*ends) - attainable)
        shares = node_slack / np.maximum(np.diff(self.incidence.starts), 1)
        return np.maximum(edge_slack + shares[base.edges].sum(axis=1), 0)

    def _estimate_boundary_gains(self) -> np.ndarray:
        """(E,) the gain from activating each inactive edge, from how its nodes' measures have moved or spread."""
        base, point, nodes = self.model, self._point, self.dual.blocks["node"]
        centres = compute_means(nodes.moments[:, 0], self.dual.level.components)
        length, change = sphere.norm(centres), np.zeros(len(point))
        # An edge's other end can follow a displacement, but not a spread.
        change[nodes.indices] = (
            length - sphere.dot(centres, point[nodes.indices]) + 0.2 * np.maximum(1 - length, 0)
        )
        return np.where(self._is_active, 0, base.weights * change[base.edges].sum(axis=1))

    def ascend(self, active_set: ActiveSet | None, progress: Progress) -> None:
        self._is_active |= True if active_set is None else active_set.mask[self.model.edges].any(axis=1)
        edges = np.flatnonzero(self._is_active)
        if len(find_lifted_nodes(self.dual.model, edges)):
            self._run_admm(LiftedProgram(warm_start.initialize_blocks(self.dual, edges, self._point), edges))

    def _run_admm(self, lifting: LiftedProgram) -> None:
        from manifoldmrf.solvers.sos import admm

        run, checked = self.run, _check_dual(lifting.dual)
        fixed_part = checked.bound - checked.node_minima[lifting.nodes].sum() - checked.edge_minima.sum()
        solver = admm.Solver(
            lifting.program,
            lifting.build_initial_solution(),
            0.4 * lifting.estimate_residual_tolerance(run.energy, max(run.tol, 1e-9)),
        )
        # A check visits every block of the dual, and an iteration only those of the program.
        min_block_size = 10 + 2 * len(checked.edges) // max(len(lifting.edges), 1)
        count, best, was_close = 0, checked.bound, False
        best_by_count, initial_count = {0: best}, run.details["iterations"]
        while count < _MAX_ITERATIONS and not run.should_stop:
            count, *values = solver.advance(max(min_block_size, count // 3), run)
            self.dual = lifting.to_dual(solver.get_solution())
            best = best_by_count[count] = max(best, run.update_dual("polynomial", self.dual.to_arrays()))
            run.details["iterations"] = initial_count + count
            self._callback(self.dual)
            accuracy = compute_accuracy(run)
            error = max(abs(fixed_part + lifting.unit * value - best) for value in values) / accuracy
            # The estimates may never converge, as when the optimal potentials are unbounded.
            gain = best - max(bound for recorded, bound in best_by_count.items() if recorded <= count / 2)
            if (error <= 1 and was_close) or (count > _MIN_STALL_ITERATIONS and gain < accuracy / 4):
                return
            if count >= _MIN_SLOW_ITERATIONS and gain < self._compute_min_gain(best, error * accuracy):
                return
            was_close = error <= 3

    def _compute_min_gain(self, bound: float, error: float) -> float:
        """The gain in `bound`, as the iterations double, below which ADMM has stalled, given its estimated `error`."""
        gap, default_accuracy = (
            self.run.energy - bound,
            _DEFAULT_ACCURACY * max(abs(self.run.energy), abs(bound)),
        )
        # Beyond the default accuracy, only convergence faster than 1 / iterations ends in practical time.
        min_gain = min(gap, default_accuracy / 4) if error <= default_accuracy else 0.0
        is_small = len(self.model.edges) <= _MAX_EDGES_WITHOUT_ACTIVE_SET
        return max(
            min_gain, _NEGLIGIBLE_SHARE * gap if is_small and error <= 10 * _NEGLIGIBLE_SHARE * gap else 0.0
        )


def compute_accuracy(run: SolverState) -> float:
    """The allowed distance of the bound from the level's optimal value, in units of energy."""
    # Digits far below the remaining gap are not useful.
    relative = min(max(run.tol, 0.01 * run.gap, 1e-9), 1e-4)
    return 0.4 * relative * max(abs(run.energy), abs(run.lower_bound), 1e9 * run.model.resolution)


def add_ridge_potentials(
    dual: PolynomialDual, run: SolverState, point: np.ndarray, ball_vectors: np.ndarray
) -> PolynomialDual:
    """`dual` with cubic potentials on the edges where they exceed the chord, the limit of linear ones."""
    base = dual.model.base
    chords = sphere.norm(np.subtract(*base.get_edge_ends(point)))
    gains = base.weights * (_compute_cubic_distance(chords) - chords)
    edges = select_largest(gains, 0.25 * compute_accuracy(run), compute_edge_capacity(dual.model, dual.level))
    return warm_start.initialize_blocks(dual, np.flatnonzero(edges), point, ball_vectors)


def _compute_cubic_distance(chords: np.ndarray) -> np.ndarray:
    """The maximum rise of a 1-Lipschitz cubic ridge over each chord."""
    return chords / np.sqrt(1 - chords**2 / 12)


def compute_edge_capacity(model: PolynomialModel, level: Level) -> int:
    """The number of edges, each with one node, that fit in half of the available memory."""
    return get_available_bytes() // 2 // memory.estimate_admm_bytes(get_matrix_shapes(model, level, 1, 1))


def _check_dual(dual: PolynomialDual) -> CheckedPolynomials:
    return check_certificate(dual.model, Certificate.for_model(dual.model, "polynomial", dual.to_arrays()))
