"""Local descent: alternate between the cheapest branch of each edge, and the convex problem that they leave."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from manifoldmrf.certificates.field.branches.checker import unpack_rows
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.neighbour_fill import fill_from_neighbours
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.branches import kernels
from manifoldmrf.solvers.field.branches.graph import build_graph, order_edges, pad_vectors, select_codes

_FIRST_SWEEPS = 9
_MAX_BATCH_UPDATES = 30_000_000
"""Edge updates between two polls of the time limit."""
_MAX_UNALIGNED_CHORD = 0.25
"""No other equivalent is nearer than one within this chord."""
_MAX_MERGING_SLACK = 0.02
"""As a part of the energy."""
_FILL_RADIUS = math.radians(10)


class Descent:
    """A point, a branch for each edge, and their dual vectors."""

    def __init__(
        self,
        model: TVModel,
        point: np.ndarray | None = None,
        rows: np.ndarray | None = None,
        is_free: np.ndarray | None = None,
    ) -> None:
        """Start at `point` (N, d) with a certificate's `rows`, or at the data. Only the nodes in `is_free` change."""
        self.model, self.incidence = model, Incidence.from_edges(model.edges, len(model.data))
        if point is None:
            point = fill_from_neighbours(model, model.data, model.confidence > 0, _FILL_RADIUS)[0]
        self._is_free_node = np.ones(len(point), bool) if is_free is None else is_free
        self.is_free = self._is_free_node[model.edges[:, 0]] & self._is_free_node[model.edges[:, 1]]
        """The mask of the edges that can change."""
        self.codes = select_codes(model, point)
        vectors, self.shifts = np.zeros((*self.codes.shape, point.shape[1])), np.zeros(self.codes.shape)
        if rows is not None:
            given_vectors, self.shifts, codes = unpack_rows(model, rows)
            is_kept = (codes == self.codes) | ~self.is_free[:, None]
            vectors[is_kept], self.codes[is_kept] = given_vectors[is_kept], codes[is_kept]
        self.graph, self.point = build_graph(model, self.codes, self.incidence), pad_vectors(point)
        self._order = order_edges(model, np.flatnonzero(self.is_free))
        self.chosen, self.vectors = np.zeros(len(model.edges), np.int8), pad_vectors(vectors)
        self.limits, self.compliances = np.ones(self.codes.shape), np.zeros(self.codes.shape)
        self._sweep_count = 0
        self.set_weights(model.weights)
        edge_cost, _ = self._choose_branches(self._compute_allowance() if rows is None else 0.0)
        self.energy = edge_cost + self._linearize_data_terms()[0]
        """An estimate of the energy at the point."""

    @property
    def duals(self) -> kernels.Duals:
        return kernels.Duals(self.chosen, self.vectors.ravel(), self.limits.ravel(), self.compliances.ravel())

    def get_point(self) -> np.ndarray:
        """Unit vectors (N, d)."""
        return self.point[:, : self.model.layout.components]

    def set_weights(self, weights: np.ndarray) -> None:
        """Use `weights` (E,) instead of the model's, and reconnect the edges that they may shorten enough."""
        model, factor = self.model, self.model.symmetry.angle_factor
        self.weights = weights
        self.total_limits = factor * sum(
            np.bincount(ends, weights, len(model.data)) for ends in model.edges.T
        )
        self._measure_edges(resets=False)
        self._choose_branches(self._compute_allowance())

    def _linearize_data_terms(self) -> tuple[float, np.ndarray]:
        """Set the chordal terms with the true gradient at the point: their `factors` (N,) and `pulls` (N, width).

        Returns the sum of the true data terms, and the angles (N,) from the data.
        """
        model, factor = self.model, self.model.symmetry.angle_factor
        point = self.get_point()
        data, chords = model.data, sphere.norm(point - model.data)
        if chords.max() > _MAX_UNALIGNED_CHORD:
            data = model.symmetry.align(point, data, model.phases)
            chords = sphere.norm(point - data)
        half_sines = np.minimum(chords / 2, 1 - 1e-7)
        angles = 2 * np.arcsin(half_sines)
        cost = float(model.confidence @ model.loss.evaluate(factor * angles))
        # At a kink the factor is unbounded, so the limit falls as the descent proceeds.
        floor = 0.1 / (1 + self._sweep_count) ** 2 if model.loss.has_kink else 1e-12
        slopes = np.maximum(model.loss.differentiate(factor * np.maximum(angles, floor)), 0)
        sines = np.maximum(2 * half_sines * np.sqrt(1 - half_sines * half_sines), floor)
        self.factors = factor * model.confidence * slopes / sines
        self.pulls = pad_vectors(self.factors[:, None] * data)
        return cost, angles

    def converge(self, tol: float, should_stop: Callable[[], bool] = bool, max_sweeps: int = 40_000) -> None:
        """Descend until the estimated relative gap of the convex problem is at most `tol`, or stops falling."""
        count, batch, gaps = 0, _FIRST_SWEEPS, [math.inf]
        max_batch = max(_MAX_BATCH_UPDATES // max(self.vectors[:, 0].size // kernels.LANES, 1), 3)
        while count < max_sweeps and not should_stop():
            previous_point, previous_factors = self.point, self.factors
            proximal = self._compute_proximal_factors()
            gap = self._run_sweeps(proximal, count, batch) + self._measure_edges(resets=True)
            count += batch
            data_cost, residuals = self._linearize_data_terms()
            edge_cost, gain = self._choose_branches(0.0)
            self.energy = data_cost + edge_cost
            # The work of the forces that the next batch's chordal and proximal terms will change.
            steps = sphere.norm(self.point - previous_point)
            outer_gap = (
                2 * gain
                + 4 * (proximal * steps + np.abs(self.factors - previous_factors) * residuals) @ steps
            )
            gap, target = gap + outer_gap, tol * self.energy + self.model.resolution
            if gap <= target or (len(gaps) > 12 and min(*gaps[-6:], gap) > 0.9 * min(gaps[:-6])):
                return
            gaps.append(gap)
            # The gap falls about as the 2.5th power of the sweep count.
            needed = count * ((gap / target) ** 0.4 - 1) + 3 if target else math.inf
            is_outer_dominant = outer_gap > gap / 2
            batch = int(
                min(max(needed, count / 8), 8 + count / 8 if is_outer_dominant else 2 * count, max_batch)
            )
            batch = min(batch, max(max_sweeps - count, 3))

    def _compute_proximal_factors(self) -> np.ndarray:
        """A proximal term holds the nodes whose data terms are too weak to keep their sums away from 0."""
        model = self.model
        typical = min(model.confidence.mean() * model.symmetry.angle_factor**2, self.factors.mean())
        return np.maximum(np.maximum(0.3 * self.total_limits, 0.05 * typical) - self.factors, 0)

    def _run_sweeps(self, proximal: np.ndarray, start: int, count: int) -> float:
        """Run `count` sweeps after `start` earlier ones, and update the point. Returns the nodes' slack."""
        sums, node_count = self.pulls.copy(), len(proximal)
        if proximal.any():
            sums += proximal[:, None] * self.point
        # Over-relaxation grows with the size of the flat regions that remain. The last sweeps damp its oscillation.
        sweeps = np.arange(count)
        excess = 2 / (1 + 3 / (5 + start + sweeps) ** 0.7) - 1
        relaxations = 1 + excess * np.minimum((count - sweeps) / min(8, count / 3), 1)
        min_norms = 0.2 * (self.factors + proximal) + 1e-150
        scratch = np.empty(node_count), np.empty(sums.shape[1])
        kernels.run_sweeps(
            self.graph, self.duals, self._order, relaxations, sums.ravel(), min_norms, *scratch
        )
        self._sweep_count += count
        norms = sphere.norm(sums)
        if self.model.regularizer.untruncated.has_kink:
            merged, entry_slots = sums.copy(), np.where(self._is_free_node, -2, -1)
            kernels.merge_flat_regions(
                self.graph, self.duals, merged.ravel(), entry_slots.copy(), entry_slots
            )
            point = self._normalize_sums(merged, sphere.norm(merged))
            deviations = sums - norms[:, None] * point
            slack = float(sphere.dot(deviations, deviations) @ (self._is_free_node / (2 * norms + 1e-150)))
            # Early on, edges look flat only because their dual vectors have not grown yet.
            if slack <= _MAX_MERGING_SLACK * self.energy:
                self.point = point
                return slack
        self.point = self._normalize_sums(sums, norms)
        return 0.0

    def _normalize_sums(self, sums: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Scale `sums` to the new point, in place. Fixed nodes and those without a direction stay."""
        is_kept = (norms < 1e-150) | ~self._is_free_node
        sums /= np.maximum(norms, 1e-150)[:, None]
        sums[is_kept] = self.point[is_kept]
        return sums

    def _measure_edges(self, resets: bool) -> float:
        """Update the branches' angles and local models. Returns the slack of the chosen ones."""
        squared_chords, products = np.empty(self.codes.shape), np.empty(self.codes.shape)
        kernels.measure_branches(
            self.graph,
            self.duals,
            self.point.ravel(),
            self.is_free & resets,
            squared_chords.ravel(),
            products.ravel(),
        )
        chords, regularizer = np.sqrt(squared_chords), self.model.regularizer.untruncated
        slack = self.limits * chords - products
        if not regularizer.has_kink:
            slopes = np.minimum(self.limits, chords / (self.compliances + 1e-300))
            slack = slopes * chords - products
            slack += self.compliances * (sphere.dot(self.vectors, self.vectors) - slopes * slopes) / 2
        is_chosen = (self.chosen[:, None] == np.arange(chords.shape[1])) & self.is_free[:, None]

        factor, weights = self.model.symmetry.angle_factor, self.weights[:, None]
        half_cosines = np.sqrt(np.maximum(1 - squared_chords / 4, 0.04))
        self.angles = 2 * np.arcsin(np.minimum(chords / 2, 1))
        # A steep tangent on a distant alternative would reward its node for moving to the antipode.
        self.limits = factor * weights / np.where(is_chosen | (half_cosines > 0.6), half_cosines, 1)
        if not regularizer.has_kink:
            curvature = regularizer.differentiate(np.array(1e-9)) / 1e-9
            sine_ratios = (chords * half_cosines + 1e-30) / (self.angles + 1e-30)
            self.compliances = sine_ratios / (factor * factor * curvature * weights)
        return float(slack.ravel() @ is_chosen.ravel())

    def _choose_branches(self, allowance: np.ndarray | float) -> tuple[float, float]:
        """Choose the cheapest branches, truncating only beyond `allowance`. Returns their cost, and the gain."""
        regularizer, count = self.model.regularizer, self.codes.shape[1]
        costs = regularizer.untruncated.evaluate(self.model.symmetry.angle_factor * self.angles)
        constant = regularizer.maximum
        first, last = costs[:, 0], costs[:, -1]
        previous = np.where(self.chosen == count, constant, np.where(self.chosen == 0, first, last))
        least = np.minimum(first, last)
        chosen = np.where(least > constant + allowance, count, last < first)
        self.chosen = chosen.astype(np.int8)
        least = np.minimum(least, constant)
        return float(self.weights @ least), float(self.weights @ ((previous - least) * self.is_free))

    def _compute_allowance(self) -> np.ndarray:
        """How much smoothing may shorten each edge."""
        model = self.model
        mobility = (model.confidence > 0) / np.maximum(model.confidence, 1e-100)
        reach = self.weights * (mobility[model.edges[:, 0]] + mobility[model.edges[:, 1]])
        # Moving the ends further would cost more than the truncation does.
        return 2 * np.minimum(reach, np.sqrt(reach * min(model.regularizer.maximum, np.pi)))
