"""The factors of a discrete model on a subset of its labels."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from manifoldmrf._utils.ragged import compute_starts, reduce_segments
from manifoldmrf.models.discrete import DiscreteModel
from manifoldmrf.models.higher_order import Scope


class LabelSubset:
    """The labels that the mask `kept` marks, in the layout of the variables' unary costs.

    The kept labels of each variable are renumbered from 0. A variable that keeps only one is in no scope.
    """

    def __init__(self, model: DiscreteModel, kept: np.ndarray) -> None:
        self._model, self.kept = model, kept
        starts = model.node_starts[: model.variable_count + 1]
        counts = reduce_segments(np.add, kept.astype(np.int64), starts)
        self.label_counts: list[int] = counts.tolist()
        self.free_variables = np.flatnonzero(counts > 1)
        self._labels = np.flatnonzero(kept) - np.repeat(starts[:-1], counts)
        self._starts = compute_starts(counts)

    @cached_property
    def scopes(self) -> list[Scope]:
        counts = self.label_counts
        return [
            tuple(variable for variable in scope if counts[variable] > 1)
            for scope in self._model.list_scopes()
        ]

    def iterate_factors(self) -> Iterator[tuple[Scope, np.ndarray]]:
        model, labels = self._model, np.split(self._labels, self._starts[1:-1])
        for scope, variables, table in zip(
            self.scopes, model.list_scopes(), model.iterate_tables(), strict=True
        ):
            for axis, variable in enumerate(variables):
                if len(labels[variable]) < table.shape[axis]:
                    table = table.take(labels[variable], axis)
            yield scope, table.squeeze()

    def restore_labels(self, variables: Sequence[int], labels: Sequence[int]) -> np.ndarray:
        """The model's flat labelling, given the renumbered `labels` of the free `variables`."""
        indices = self._starts[:-1].copy()
        indices[np.array(variables, np.int64)] += np.array(labels, np.int64)
        return self._labels[indices]
