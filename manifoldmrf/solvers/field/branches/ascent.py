"""Raise the bound where a node prefers other branches than the descent has chosen."""

from collections.abc import Callable

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks, select_largest
from manifoldmrf.certificates.field.branches import checker
from manifoldmrf.certificates.field.branches.edges import Branches
from manifoldmrf.manifolds import sphere
from manifoldmrf.solvers.field.branches import ascent_kernels
from manifoldmrf.solvers.field.branches.descent import Descent

_IMPOSSIBLE = 1e300
_NEGLECTED_SHARE = 0.01
"""Of the initial slack."""
_MAX_SPARSE_SEEDS = 2000
_POLLING_INTERVAL = 2**16
"""In edge updates."""


class Ascent:
    """The dual variables of all branches. They start at those of a descent, and leave it unchanged."""

    def __init__(self, descent: Descent, branches: Branches) -> None:
        model = self._model = descent.model
        self._descent, (edge_count, count), components = descent, descent.codes.shape, model.layout.components
        vectors, point = descent.vectors[..., :components], descent.get_point()
        terms = np.zeros((edge_count, 2, count + 1, descent.point.shape[1]))
        # A node without a data term could exploit any dual vector by switching branches.
        is_held = model.confidence > 0
        if not is_held.all():
            vectors = vectors * (is_held[model.edges].all(axis=1) | ~descent.is_free)[:, None, None]
        terms[:, 0, :count, :components] = vectors
        for branch in range(count):
            pulled = checker.pull_back_vectors(model, vectors[:, branch], descent.codes[:, branch])
            np.negative(pulled, terms[:, 1, branch, :components])
        # These shifts give each end half of the branch's value at the point.
        tail_products, head_products = (
            sphere.dot(terms[:, end, :count, :components], point.take(model.edges[:, end], 0)[:, None])
            for end in range(2)
        )
        shifts = np.where(descent.is_free[:, None], (tail_products - head_products) / 2, descent.shifts)
        halves = checker.compute_branch_values(model, sphere.norm(vectors), model.weights[:, None]) / 2
        constants = np.empty((edge_count, 2, count + 1))
        constants[:, 0, :count], constants[:, 1, :count] = halves + shifts, halves - shifts
        constants[..., count] = branches.constants[:, None] / 2
        constants += _IMPOSSIBLE * ~branches.is_possible[:, None]
        self._terms, self._constants = terms, constants
        is_valid = branches.is_possible[np.arange(edge_count), descent.chosen]
        self.chosen = np.where(is_valid, descent.chosen, branches.is_possible.argmax(axis=1)).astype(np.int8)

        self._options = ascent_kernels.Options(
            descent.pulls.ravel(),
            constants.ravel(),
            terms.ravel(),
            model.symmetry.angle_factor * model.weights,
        )
        self._duals = descent.duals._replace(chosen=self.chosen)
        option_counts = sphere.dot(branches.is_possible, np.ones(count + 1))
        self._ambiguous = np.flatnonzero((option_counts > 1) & descent.is_free)
        self._gains = np.zeros(edge_count)
        length, width = 1 << ascent_kernels.MAX_ALTERNATIVES, descent.point.shape[1]
        self._workspace = ascent_kernels.Workspace(
            np.zeros((length + ascent_kernels.MAX_CANDIDATES) * width),
            np.zeros((4, length)),
            np.zeros((3, length), np.int64),
            np.zeros((2 * count + 4) * width),
            np.zeros((2, count + 1, 2)),
        )
        forces = model.symmetry.angle_factor * model.weights[self._ambiguous]
        stiffness = np.maximum(descent.factors[model.edges[self._ambiguous]].min(axis=1), forces)
        self._scale = float(np.median(forces * forces / stiffness)) if len(forces) else 1.0
        """The typical gain of a node from switching one branch."""

    def run(self, target: float, effort: int, should_stop: Callable[[], bool]) -> None:
        """Anneal, on the edges that hold all but `target` of the slack."""
        if should_stop():
            return
        model, gains = self._model, self._gains
        self._update_edges(self._ambiguous, 1e-3 * self._scale, is_measuring=True)
        order, is_active = np.flatnonzero(gains > 0), np.zeros(len(gains), bool)
        target = max(target, _NEGLECTED_SHARE * gains.sum())
        for temperature in self._scale * np.geomspace(0.12, 0.015 / effort, 5 * effort):
            seeds = order[select_largest(gains[order], target)]
            if not len(seeds):
                return
            # Few seeds can afford a wider neighbourhood and more sweeps.
            is_sparse = len(seeds) < _MAX_SPARSE_SEEDS
            nodes = self._descent.incidence.dilate(model.edges[seeds].ravel(), int(is_sparse))
            is_active |= (nodes[model.edges[:, 0]] | nodes[model.edges[:, 1]]) & self._descent.is_free
            order = np.flatnonzero(is_active)
            for _ in range(2 + is_sparse):
                for part in iterate_chunks(len(order), _POLLING_INTERVAL):
                    if should_stop():
                        return
                    self._update_edges(order[part], temperature, is_measuring=False)
                order = order[::-1].copy()

    def pack_rows(self) -> np.ndarray:
        """The array `vectors` of a certificate."""
        differences = (self._constants[:, 0] - self._constants[:, 1]) / 2
        vectors = self._terms[:, 0, :-1, : self._model.layout.components]
        return checker.pack_rows(vectors, differences[:, :-1] - differences[:, -1:], self._descent.codes)

    def _update_edges(self, order: np.ndarray, temperature: float, is_measuring: bool) -> None:
        ascent_kernels.update_edges(
            self._descent.graph,
            self._duals,
            self._options,
            order,
            temperature,
            is_measuring,
            self._gains,
            self._workspace,
        )
