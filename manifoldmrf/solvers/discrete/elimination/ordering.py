"""Elimination orders that keep the intermediate tables small."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from manifoldmrf.certificates.elimination import buckets
from manifoldmrf.models.discrete_restriction import LabelSubset
from manifoldmrf.models.higher_order import Scope

_MAX_RESTARTS = 30
_ADDITIONS_PER_FACTOR = 50_000
"""Planning an order takes about as long for each factor as this many additions."""
_MAX_INFEASIBLE_FACTORS = 10_000
"""Restarts end after this many factors in total while no order is within the limits."""
_MAX_REMAINING_VARIABLES = 50
"""If min-fill leaves more variables than this, other tie-breaks will not eliminate them all either."""
_MAX_MIN_DEGREE_WIDTH = 45
"""Min-fill is rarely so much better than min-degree that it would reduce this width to 26."""


class EliminationPlan(NamedTuple):
    order: list[int]
    """The variables to eliminate. All others are the cutset."""
    entry_count: int
    """The total size of all intermediate tables."""


def select_order(subset: LabelSubset, is_cancelled: Callable[[], bool]) -> tuple[float, list[int]]:
    """Return the addition count and the cheapest of several orders. The count is inf if all exceed a limit."""
    counts, scopes = subset.label_counts, [scope for scope in subset.scopes if scope]
    neighbours = _build_adjacency(len(counts), scopes)
    order = _order_breadth_first(neighbours, subset.free_variables.tolist())
    best, random = (buckets.count_additions(counts, scopes, order), order), np.random.default_rng(0)
    if best[0] == math.inf and not _has_small_min_degree_width(neighbours):
        return best
    for restart in range(_MAX_RESTARTS):
        budget = best[0] / _ADDITIONS_PER_FACTOR if best[0] < math.inf else _MAX_INFEASIBLE_FACTORS
        if (restart + (best[0] < math.inf)) * len(scopes) > budget or is_cancelled():
            break
        plan = plan_elimination(
            counts, scopes, buckets.MAX_TABLE_SIZE, random, is_cancelled, allow_cutset=False
        )
        if len(plan.order) == len(counts):
            order = [variable for variable in plan.order if counts[variable] > 1]
            best = min(best, (buckets.count_additions(counts, scopes, order), order))
        if plan.entry_count > 4 * best[0] or len(counts) - len(plan.order) > _MAX_REMAINING_VARIABLES:
            break
    return best


def _build_adjacency(variable_count: int, scopes: Sequence[Scope]) -> list[set[int]]:
    neighbours: list[set[int]] = [set() for _ in range(variable_count)]
    for scope in scopes:
        for variable in scope:
            neighbours[variable].update(scope)
    for variable, adjacent in enumerate(neighbours):
        adjacent.discard(variable)
    return neighbours


def _order_breadth_first(neighbours: list[set[int]], variables: list[int]) -> list[int]:
    """Reversed breadth-first search from a variable of lowest degree. On a grid it is far better than min-fill."""
    order: list[int] = []
    visited: set[int] = set()
    for root in sorted(variables, key=lambda variable: len(neighbours[variable])):
        queue = [] if root in visited else [root]
        visited.add(root)
        for variable in queue:
            queue += sorted(neighbours[variable] - visited)
            visited |= neighbours[variable]
        order += queue
    return order[::-1]


def _has_small_min_degree_width(neighbours: list[set[int]]) -> bool:
    """Eliminate by lowest degree, which consumes `neighbours`. It rejects a graph far sooner than min-fill does."""
    queue = sorted((len(adjacent), variable) for variable, adjacent in enumerate(neighbours))
    while queue:
        degree, variable = heapq.heappop(queue)
        if degree != len(adjacent := neighbours[variable]):
            continue
        if degree > _MAX_MIN_DEGREE_WIDTH:
            return False
        neighbours[variable] = set()
        for other in adjacent:
            neighbours[other] |= adjacent
            neighbours[other] -= {variable, other}
            heapq.heappush(queue, (len(neighbours[other]), other))
    return True


def plan_elimination(
    label_counts: list[int],
    scopes: Sequence[Scope],
    max_table_size: int,
    random: np.random.Generator,
    is_cancelled: Callable[[], bool],
    allow_cutset: bool = True,
) -> EliminationPlan:
    """A randomized min-fill order. Whenever every table would be too large, a variable joins the cutset.

    After cancellation, or unless `allow_cutset`, all remaining variables do.
    """
    neighbours = _build_adjacency(len(label_counts), scopes)
    noise, max_degree = random.random(len(label_counts)).tolist(), math.log2(max_table_size)

    cutset_priority = max_degree**2 + 2

    def compute_table_size(variable: int) -> int:
        return label_counts[variable] * math.prod(label_counts[other] for other in neighbours[variable])

    def compute_priority(variable: int) -> float:
        """Twice the fill-in if the variable can be eliminated; else larger, and decreasing in its degree."""
        adjacent = neighbours[variable]
        if adjacent and (len(adjacent) > max_degree or compute_table_size(variable) > max_table_size):
            return cutset_priority + 1 / (len(adjacent) * (0.25 + noise[variable]))
        return sum(len(adjacent - neighbours[other]) - 1 for other in adjacent) + noise[variable]

    priorities = {variable: compute_priority(variable) for variable in range(len(label_counts))}
    queue = sorted((priority, variable) for variable, priority in priorities.items())
    order, entry_count = [], 0
    while queue and not is_cancelled():
        priority, variable = heapq.heappop(queue)
        if priorities.get(variable) != priority:
            continue
        del priorities[variable]
        adjacent = neighbours[variable]
        if priority < cutset_priority:
            order.append(variable)
            entry_count += compute_table_size(variable)
            # A new edge lowers the fill-in of its endpoints' common neighbours.
            common = Counter[int]()
            for first in adjacent:
                for second in adjacent - neighbours[first] - {first}:
                    common.update(neighbours[first] & neighbours[second])
                    neighbours[first].add(second)
                    neighbours[second].add(first)
            for other in common.keys() - adjacent - {variable}:
                if priorities[other] < cutset_priority:
                    priorities[other] -= 2 * common[other]
                    heapq.heappush(queue, (priorities[other], other))
        elif not allow_cutset:
            break
        for other in adjacent:
            neighbours[other].remove(variable)
        for other in adjacent:
            priorities[other] = compute_priority(other)
            heapq.heappush(queue, (priorities[other], other))
    return EliminationPlan(order, entry_count)
