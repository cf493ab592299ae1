"""Min-sum variable elimination in a given order (Dechter, 1999), and its cost in time and memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from manifoldmrf.certificates.elimination.contraction import contract_tables
from manifoldmrf.models.higher_order import Scope, align_table

MAX_TABLE_SIZE = 2**27
"""The limit on the label combinations of a variable and its neighbours, when it is eliminated."""
MAX_ADDITIONS = 2**31
MAX_BYTES = 2**31
"""The limit on the intermediate tables and minimizers that exist at one time."""


class _Step(NamedTuple):
    """Add one or two tables, and append the result to the list of tables. Variables are ranks in the order."""

    operands: list[int]
    scope: Scope
    shape: tuple[int, ...]
    eliminates: bool
    """Whether the result is minimized over the first variable of `scope`."""


def _schedule_steps(
    label_counts: Sequence[int], scopes: Sequence[Scope], order: Sequence[int]
) -> Iterator[_Step]:
    """Add each bucket's tables from the smallest to the largest, which keeps the partial sums small."""
    ranks, counts = _rank_variables(order), [label_counts[variable] for variable in order]
    buckets: list[list[tuple[int, int, Scope]]] = [[] for _ in order]

    def add_to_bucket(table: int, scope: Scope) -> None:
        if scope:
            buckets[scope[0]].append((math.prod(map(counts.__getitem__, scope)), table, scope))

    for table, scope in enumerate(scopes):
        add_to_bucket(table, tuple(sorted(ranks[variable] for variable in scope)))
    result = len(scopes) - 1
    for bucket in filter(None, buckets):
        (_, partial_sum, union), *others = sorted(bucket)
        if not others:
            yield _Step([partial_sum], union, tuple(map(counts.__getitem__, union)), True)
            result += 1
        for index, (_, table, scope) in enumerate(others, 1):
            union = tuple(sorted({*union, *scope}))
            yield _Step(
                [partial_sum, table], union, tuple(map(counts.__getitem__, union)), index == len(others)
            )
            partial_sum = result = result + 1
        add_to_bucket(result, union[1:])


def _rank_variables(order: Sequence[int]) -> dict[int, int]:
    return {variable: rank for rank, variable in enumerate(order)}


def count_additions(label_counts: Sequence[int], scopes: Sequence[Scope], order: Sequence[int]) -> float:
    """The additions that `eliminate_variables` needs, or inf if it would exceed one of this module's limits."""
    table_bytes = [0] * len(scopes)
    addition_count = live_bytes = 0
    for step in _schedule_steps(label_counts, scopes, order):
        size = math.prod(step.shape)
        result_size = size // step.shape[0] if step.eliminates else size
        table_bytes.append(8 * result_size)
        addition_count += size
        live_bytes += result_size * (8 + np.min_scalar_type(step.shape[0]).itemsize * step.eliminates)
        if size > MAX_TABLE_SIZE or addition_count > MAX_ADDITIONS or live_bytes > MAX_BYTES:
            return math.inf
        live_bytes -= sum(table_bytes[operand] for operand in step.operands)
    return addition_count


def eliminate_variables(
    label_counts: Sequence[int],
    factors: Sequence[tuple[Scope, np.ndarray]],
    order: Sequence[int],
    is_cancelled: Callable[[], bool] = lambda: False,
) -> tuple[float, list[int]] | None:
    """Return the minimum of the sum of `factors` and the minimizing labels of `order`, or None if cancelled.

    `order` must contain every variable of the factors. Each sum is a floating-point sum of one entry per factor.
    """
    ranks, tables = _rank_variables(order), {}
    for index, (scope, table) in enumerate(factors):
        axes = sorted(range(len(scope)), key=lambda axis: ranks[scope[axis]])
        tables[index] = tuple(ranks[scope[axis]] for axis in axes), table.transpose(axes)
    steps, minimizers = _schedule_steps(label_counts, [scope for scope, _ in factors], order), []
    for index, step in enumerate(steps, len(factors)):
        if is_cancelled():
            return None
        operands = [align_table(table, scope, step.scope) for scope, table in map(tables.pop, step.operands)]
        table, minimizer = contract_tables(operands, step.shape, step.eliminates)
        tables[index] = step.scope[step.eliminates :], table
        if minimizer is not None:
            minimizers.append((step.scope, minimizer))
    labels = [0] * len(order)
    for scope, minimizer in reversed(minimizers):
        labels[scope[0]] = int(minimizer[tuple(labels[rank] for rank in scope[1:])])
    return math.fsum(float(table) for _, table in tables.values()), labels
