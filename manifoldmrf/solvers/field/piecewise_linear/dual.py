"""Block ascent on the dual: re-solve the potentials in the active set, and accept those that raise the bound."""

import functools
import math
import time

import jax
import numpy as np

from manifoldmrf._utils.compilation import FLOAT32_LANES
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.certificates.field import ball
from manifoldmrf.certificates.field.piecewise_linear.family import PiecewiseLinearPotentials
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials
from manifoldmrf.certificates.field.potentials import CheckedDual
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.solvers.field.piecewise_linear import block, storage
from manifoldmrf.solvers.field.piecewise_linear.colouring import colour_nodes
from manifoldmrf.solvers.field.piecewise_linear.parallel_messages import Shape, get_compilation_job
from manifoldmrf.solvers.field.piecewise_linear.partition import partition_nodes
from manifoldmrf.solvers.field.potential_family import ActiveSet
from manifoldmrf.solvers.state import SolverState

MIN_KNOTS, MAX_KNOTS = 2 * FLOAT32_LANES, 64 * FLOAT32_LANES
_MAX_SWEEPS = 600
_MAX_BLOCK_SIZE = 16_384
_MIN_PARALLEL_ENTRIES, _MAX_PARALLEL_ENTRIES = 2**21, 2**23
"""In nodes times knots: the smallest round that is worth a compilation for an accelerator, and its largest block."""
_PARALLEL_WORK_RATIO = 4
"""A parallel sweep carries information over two edges only, so a round may take this many times more of them."""


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


class KnotDual:
    """A dual solution in which each edge has either a ball vector or a potential on evenly spaced knots."""

    def __init__(self, dual: CheckedDual) -> None:
        self.model, self.dual = dual.model, dual
        # The knots of a potential that has n of them start at index n - MIN_KNOTS.
        counts = MIN_KNOTS << np.arange((MAX_KNOTS // MIN_KNOTS).bit_length())
        knots = np.concatenate([np.arange(count) * circle.TWO_PI / count for count in counts])
        potentials = storage.create_zero_potentials(self.model, knots, np.empty(0, np.float32))
        if isinstance(dual.active_set, PiecewiseLinearPotentials):
            potentials = _merge_patch(potentials, dual.active_set)
        self.patch = dual.active_set = PiecewiseLinearPotentials(
            self.model, np.arange(len(self.model.edges)), potentials
        )
        self._seconds_per_slope = 2e-8

    @functools.cached_property
    def _colours(self) -> np.ndarray | None:
        return colour_nodes(self.patch.incidence)

    @staticmethod
    def get_knot_count(round_index: int) -> int:
        """The number of knots per potential, which doubles in each round."""
        return min(MIN_KNOTS << round_index, MAX_KNOTS)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """The arrays of the certificate."""
        return {"vectors": self.dual.vectors, **storage.to_arrays(self.patch.potentials)}

    def estimate_check_seconds(self) -> float:
        """An estimate of the checker's time."""
        slopes = self.patch.potentials.counts.sum() + 8 * len(self.model.edges)
        return float(self._seconds_per_slope * slopes)

    def ascend(
        self,
        active_set: ActiveSet,
        angles: np.ndarray,
        gap: float,
        knots: int,
        work_budget: float,
        run: SolverState,
    ) -> np.ndarray:
        """Solve the edges within `active_set`, with `knots` knots around the best point's `angles` (N,).

        `gap` is in units of energy, and `work_budget` limits the product of edges, knots and sweeps.

        Returns:
            (2, N) the angles of two roundings.
        """
        model, (tails, heads), order = self.model, self.model.edges.T, np.argsort(-active_set.slack)
        seeds = order[active_set.mask[order]]
        colours = self._colours if len(seeds) * knots >= _MIN_PARALLEL_ENTRIES and has_accelerator() else None
        block_size = _MAX_BLOCK_SIZE if colours is None else _MAX_PARALLEL_ENTRIES // knots
        parts, blocks = partition_nodes(self.patch.incidence, active_set.mask, seeds, block_size)
        active_edges = np.flatnonzero((parts[tails] >= 0) & (parts[tails] == parts[heads]))
        active_edges = active_edges[np.argsort(blocks[tails[active_edges]], kind="stable")]
        region = np.flatnonzero(parts >= 0)
        region = region[np.argsort(blocks[region], kind="stable")]
        vectors = self.dual.vectors.copy()
        vectors[active_edges] = 0
        anchors, tangent_offsets = self._compute_anchors(
            angles, gap / max(model.confidence[region].sum(), 1e-300), knots
        )
        divergence = ball.compute_divergence(model, vectors)
        self.patch.potentials, new = storage.reserve_slopes(
            self.patch.potentials, active_edges, knots, knots - MIN_KNOTS
        )
        max_kinks, min_gain_per_node = (
            int(self.patch.potentials.counts.max()),
            0.015 * gap / max(len(region), 1),
        )
        sweeps = int(min(work_budget / (knots * max(len(active_edges), 1)), _MAX_SWEEPS))
        task = block.Task(
            self.patch,
            self.dual.vectors,
            divergence,
            parts,
            anchors,
            tangent_offsets,
            knots,
            max_kinks,
            sweeps,
            min_gain_per_node,
        )
        if colours is not None and len(active_edges):
            max_nodes, max_edges = (
                int(np.bincount(blocks[at]).max()) for at in (region, tails[active_edges])
            )
            shape = Shape.create(max_nodes, max_edges, knots, model.offsets is not None)
            run.wait_for_compilation(get_compilation_job(shape))
            task = task._replace(colours=colours, shape=shape, max_sweeps=_PARALLEL_WORK_RATIO * sweeps)
        rounded, solved = np.tile(angles, (2, 1)), np.zeros(len(angles), bool)
        slope_counts: list[int] = []

        def process_block(members: tuple[np.ndarray, np.ndarray]) -> None:
            nodes, edges = members
            # Each solved block is checked twice: for its acceptance, and in the certificate.
            if len(edges) and not run.abort_if_time_below(2 * self._seconds_per_slope * sum(slope_counts)):
                slope_counts.append(len(edges) * knots)
                best = block.solve_block(task, nodes, edges, new, run)
                # The minorants are flat up to the adjacent knots, so a move by one knot gains nothing.
                moved = (best > 1) & (best < knots - 1)
                rounded[:, nodes] = np.where(
                    moved, anchors[nodes] + best * (circle.TWO_PI / knots), angles[nodes]
                )
                solved[nodes] = True

        block_indices = np.arange(1, blocks.max() + 1)
        by_block = (
            np.split(items, np.searchsorted(blocks[at], block_indices))
            for items, at in ((region, region), (active_edges, tails[active_edges]))
        )
        with run.reserve_time(self.estimate_check_seconds()):
            map_in_threads(process_block, zip(*by_block, strict=True))
        self._accept_improved_parts(new, divergence, parts, region[solved[region]], active_edges)
        return rounded

    def _compute_anchors(
        self, angles: np.ndarray, gap_per_confidence: float, knots: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each node's anchor, and the distance in cells from there to where its minorant touches its data term."""
        step = circle.TWO_PI / knots
        if self.model.offsets is None:
            anchors = np.round(angles / step) * step
            return anchors, np.abs(angles - anchors) / step
        # With offsets no common set of knots fits all edges. These fit the flat ones, and tolerate small
        # angle errors.
        return angles, np.full(len(angles), min(0.15, math.sqrt(0.2 * gap_per_confidence) / step))

    def _accept_improved_parts(
        self, new: Potentials, divergence: np.ndarray, parts: np.ndarray, nodes: np.ndarray, edges: np.ndarray
    ) -> None:
        """Accept the `new` potentials of `edges` in each part where they raise the bound of its `nodes`."""
        dual, old = self.dual, self.patch.potentials
        self.patch.potentials = new
        started = time.perf_counter()
        minima = self.patch.compute_node_minima(divergence[nodes], nodes)
        if (slopes := len(edges) * int(new.counts[edges].max(initial=0))) > 2**20 and len(nodes):
            self._seconds_per_slope = min(1.3 * (time.perf_counter() - started) / slopes, 1e-7)

        edge_parts, count = parts[self.model.edges[edges, 0]], parts.max() + 1
        conjugates = self.model.regularizer.compute_conjugate(
            sphere.norm(dual.vectors[edges].astype(float)), self.model.weights[edges]
        )
        gains = np.bincount(parts[nodes], minima - dual.node_minima[nodes], count)
        is_improved = (gains + np.bincount(edge_parts, conjugates, count) > 0) & (
            np.bincount(parts[nodes], None, count) > 0
        )
        storage.restore_edges(new, old, edges[~is_improved[edge_parts]])
        # The run's certificate shares the initial array.
        dual.vectors = dual.vectors.copy()
        dual.vectors[edges[is_improved[edge_parts]]] = 0
        accepted = is_improved[parts[nodes]]
        dual.forces[nodes[accepted]], dual.node_minima[nodes[accepted]] = (
            divergence[nodes[accepted]],
            minima[accepted],
        )


def _merge_patch(zero_potentials: Potentials, patch: PiecewiseLinearPotentials) -> Potentials:
    """`zero_potentials` with the potentials of a certificate's `patch`, whose knots are appended."""
    stored = patch.potentials
    for name in ("anchors", "counts", "first_slopes"):
        getattr(zero_potentials, name)[patch.edges] = getattr(stored, name)
    zero_potentials.first_knots[patch.edges] = stored.first_knots + len(zero_potentials.knots)
    knots = np.concatenate([zero_potentials.knots, stored.knots])
    return zero_potentials._replace(knots=knots, slopes=stored.slopes.astype(np.float32, copy=False))
