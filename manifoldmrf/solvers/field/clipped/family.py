"""Clipped linear potentials on S^2 and S^3, with twice as many smoothing steps in each round."""

import math

import numpy as np

from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.solvers.field.ball.family import MIN_GAIN
from manifoldmrf.solvers.field.flat_regions import label_components
from manifoldmrf.solvers.field.potential_family import ActiveSet, PatchFamily, Progress, Schedule
from manifoldmrf.solvers.state import SolverState

_MAX_DIMENSION = 3
_INITIAL_STEPS, _MAX_ROUNDS = 8, 5


def supports_subtrees(model: TVModel) -> bool:
    """Whether `forest.tighten_forest` can follow the clipped potentials: the graph is a forest on S^2."""
    count, edges = len(model.data), model.edges
    if not (ClippedFamily.supports(model) and model.layout.dimension == 2 and len(edges) < count):
        return False
    roots, _ = label_components(count, edges, np.ones(len(edges), bool))
    return len(edges) + np.count_nonzero(roots == np.arange(count)) == count


class ClippedFamily(PatchFamily):
    """Newton sweeps on sampled node functions, then local descent and fusion.

    The arguments are those of `PatchFamily`. It starts from the certificate of `run`, and ignores `initial_duals`.
    """

    name = "clipped"
    method = "ball+clipped"
    min_ball_gain = MIN_GAIN

    def __init__(
        self,
        model: TVModel,
        run: SolverState,
        free: np.ndarray | bool = True,
        initial_duals: np.ndarray | None = None,
    ) -> None:
        from manifoldmrf.solvers.field.clipped.ascent import RegionAscent

        super().__init__(model, run, free)
        self._ascent = RegionAscent(model, run, self.incidence, self.free)
        self._precedes_subtrees = math.isfinite(run.remaining_seconds) and supports_subtrees(model)

    @classmethod
    def supports(cls, model: TVModel) -> bool:
        return 2 <= model.layout.dimension <= _MAX_DIMENSION and model.regularizer.is_metric

    @staticmethod
    def compile_kernels() -> None:
        model = tv_model(np.eye(3), "sphere", 1.0)
        run = SolverState(model, "", 0.0)
        run.update_primal(model.data)
        run.update_dual("potentials", {"vectors": np.zeros((2, 3))})
        family = ClippedFamily(model, run)
        family._ascent.ascend(ActiveSet(np.ones(3, bool), family.compute_slack()), 2, is_first_round=False)

    @property
    def bound(self) -> float:
        return float(self._ascent.dual.minima.sum())

    def get_schedule(self, progress: Progress) -> Schedule:
        return Schedule(
            target_gap=max(self._ascent.target_gap, self.model.resolution),
            ignored_slack=max(0.02 * progress.gap, 0.3 * self._ascent.target_gap),
            rings=1 + progress.round_index,  # Each region adds one more.
            max_rounds=_MAX_ROUNDS,
            max_timed_rounds=_MAX_ROUNDS if self._precedes_subtrees else math.inf,
            min_gain=2 / 3,
            min_timed_gain=0.005,
            lookahead_rounds=3,
            max_timed_stalls=3,
            can_stall=progress.round_index > 0,
        )

    def compute_slack(self) -> np.ndarray:
        return self._ascent.dual.compute_slack(self.model.layout.to_vectors(self.run.x))

    def ascend(self, active_set: ActiveSet | None, progress: Progress) -> None:
        assert active_set is not None
        step_count = _INITIAL_STEPS << min(progress.round_index, _MAX_ROUNDS - 1)
        self._ascent.ascend(active_set, step_count, is_first_round=progress.round_index == 0)
        if self._ascent.should_submit:
            self.submit_certificate()

    def estimate_reserved_seconds(self) -> float:
        return self._ascent.estimate_reserved_seconds()

    def submit_certificate(self) -> None:
        self._ascent.submit_certificate()
