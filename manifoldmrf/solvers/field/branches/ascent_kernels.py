"""Compiled block-coordinate ascent on the smoothed dual of the branch relaxation.

A node's value is the soft minimum, over the combinations of its edges' branches, of their constants minus the
norm of its sum. Only the alternatives to the chosen branches that can compete with them are enumerated.
"""

import math
from typing import NamedTuple

import numpy as np

from manifoldmrf._utils.compilation import broadcast_scalar, load_vector, store_vector
from manifoldmrf.solvers.field.branches.kernels import (
    LANES,
    BranchGraph,
    Duals,
    add_transformed,
    dot_rows,
    get_width,
    inline_function,
    internal_function,
    kernel,
)

MAX_ALTERNATIVES = 9
MAX_CANDIDATES = 64
_CUTOFF = 10.0
"""In temperatures. A combination this far above the best is neglected."""


class Options(NamedTuple):
    """The B + 1 options of each slot. Option b of slot s has the index s (B + 1) + b."""

    pulls: np.ndarray
    """Rows, one per node."""
    constants: np.ndarray
    """Above 1e299 for an impossible branch."""
    terms: np.ndarray
    """Rows: what each option adds to its node's sum."""
    slopes: np.ndarray
    """(E,) each edge's cost per angle."""


class Workspace(NamedTuple):
    rows: np.ndarray
    """The sums of the combinations, followed by the candidates' differences."""
    numbers: np.ndarray
    """(4, length)"""
    integers: np.ndarray
    """(3, length)"""
    means: np.ndarray
    """Rows: for each end of the edge and each of its branches the mean point, followed by two scratch rows."""
    statistics: np.ndarray
    """(2, B + 1, 2): for each end and branch, the value and the curvature."""


@inline_function
def _combine_rows(
    width: int,
    target: np.ndarray,
    to: int,
    a: float,
    first: np.ndarray,
    i: int,
    b: float,
    second: np.ndarray,
    j: int,
) -> None:
    """target[to] = a first[i] + b second[j], for rows."""
    for lane in range(0, width, LANES):
        left = broadcast_scalar(a) * load_vector(first, i * width + lane)
        store_vector(
            target, to * width + lane, left + broadcast_scalar(b) * load_vector(second, j * width + lane)
        )


@internal_function
def _enumerate_node(
    graph: BranchGraph,
    chosen: np.ndarray,
    options: Options,
    node: int,
    focus: int,
    cutoff: float,
    work: Workspace,
) -> int:
    """Write the competitive combinations, with every branch of the slot `focus`, and return their count.

    The first is the chosen one. Their values, norms and branches at `focus` are numbers[0], numbers[1] and integers[0].
    """
    width, stride, rows, first = get_width(graph), graph.branch_count + 1, work.rows, 1 << MAX_ALTERNATIVES
    numbers, integers, terms = work.numbers, work.integers, options.terms
    _combine_rows(width, rows, 0, 1.0, options.pulls, node, 0.0, options.pulls, node)
    constant, candidate_count = 0.0, 0
    for index in range(graph.starts[node], graph.starts[node + 1]):
        slot = graph.slots[index]
        current = slot * stride + chosen[slot >> 1]
        _combine_rows(width, rows, 0, 1.0, rows, 0, 1.0, terms, current)
        constant += options.constants[current]
        for option in range(slot * stride, (slot + 1) * stride):
            has_room = candidate_count < MAX_CANDIDATES - stride or slot == focus
            if option != current and options.constants[option] < 1e299 and has_room:
                _combine_rows(width, rows, first + candidate_count, 1.0, terms, option, -1.0, terms, current)
                numbers[2, candidate_count] = options.constants[option] - options.constants[current]
                integers[2, candidate_count] = option
                candidate_count += 1
    norm = math.sqrt(dot_rows(width, rows, 0, rows, 0)) + 1e-150
    # An alternative's excess is about the least that it adds to any combination of the others.
    for candidate in range(candidate_count):
        row = first + candidate
        excess = numbers[2, candidate] - dot_rows(width, rows, row, rows, 0) / norm
        excess += dot_rows(width, rows, row, rows, row) / (2 * norm)
        for other in range(first, first + candidate_count):
            excess -= max(dot_rows(width, rows, row, rows, other), 0.0) / norm
        numbers[3, candidate] = -1e300 if integers[2, candidate] // stride == focus else excess
    remaining = candidate_count
    while remaining:
        worst = 0
        for candidate in range(remaining):
            worst = candidate if numbers[3, candidate] > numbers[3, worst] else worst
        if numbers[3, worst] <= cutoff and remaining <= MAX_ALTERNATIVES:
            break
        for candidate in range(remaining):
            numbers[3, candidate] += (
                max(dot_rows(width, rows, first + candidate, rows, first + worst), 0.0) / norm
            )
        remaining -= 1
        _combine_rows(width, rows, first + worst, 1.0, rows, first + remaining, 0.0, rows, 0)
        integers[2, worst] = integers[2, remaining]
        numbers[2, worst], numbers[3, worst] = numbers[2, remaining], numbers[3, remaining]

    numbers[0, 0], integers[0, 0], integers[1, 0], count = constant, chosen[focus >> 1], 0, 1
    for candidate in range(remaining):
        slot, conflicts = integers[2, candidate] // stride, 0
        for other in range(candidate):
            conflicts |= (integers[2, other] // stride == slot) << other
        for parent in range(count):
            if not integers[1, parent] & conflicts:
                _combine_rows(width, rows, count, 1.0, rows, parent, 1.0, rows, first + candidate)
                numbers[0, count] = numbers[0, parent] + numbers[2, candidate]
                integers[0, count] = integers[2, candidate] % stride if slot == focus else integers[0, parent]
                integers[1, count] = integers[1, parent] | 1 << candidate
                count += 1
    for index in range(count):
        numbers[1, index] = math.sqrt(dot_rows(width, rows, index, rows, index)) + 1e-150
        numbers[0, index] -= numbers[1, index]
    return count


@internal_function
def _summarize_slot(
    graph: BranchGraph, chosen: np.ndarray, options: Options, slot: int, temperature: float, work: Workspace
) -> float:
    """Write the statistics and the mean point of each branch of `slot`. Returns the node's slack at `chosen`."""
    count = _enumerate_node(graph, chosen, options, graph.ends[slot], slot, _CUTOFF * temperature, work)
    width, stride, end, numbers, means = (
        get_width(graph),
        graph.branch_count + 1,
        slot & 1,
        work.numbers,
        work.means,
    )
    slack = 0.0
    for branch in range(stride):
        least, row = 1e300, end * stride + branch
        for index in range(count):
            if work.integers[0, index] == branch:
                least = min(least, numbers[0, index])
        slack = max(slack, numbers[0, 0] - least)
        total = curvature = 0.0
        _combine_rows(width, means, row, 0.0, work.rows, 0, 0.0, work.rows, 0)
        for index in range(count):
            if work.integers[0, index] == branch and numbers[0, index] < least + _CUTOFF * temperature:
                weight = math.exp((least - numbers[0, index]) / temperature)
                total += weight
                curvature += weight / numbers[1, index]
                _combine_rows(
                    width, means, row, 1.0, means, row, weight / numbers[1, index], work.rows, index
                )
        total = max(total, 1.0)
        _combine_rows(width, means, row, 1 / total, means, row, 0.0, means, row)
        # A step also shifts the combinations that have no weight yet. Their term is that of a logistic majorant.
        squared_length = dot_rows(width, means, row, means, row)
        switching = max(1 - squared_length - 1e-15, 0.0) / temperature
        for index in range(count):
            if work.integers[0, index] == branch:
                spread = (
                    1 + squared_length - 2 * dot_rows(width, means, row, work.rows, index) / numbers[1, index]
                )
                switching = max(
                    switching, (spread - 1e-15) / (2 * (numbers[0, index] - least) + 4 * temperature)
                )
        work.statistics[end, branch, 0] = least - temperature * math.log(total)
        work.statistics[end, branch, 1] = curvature / total + switching
    return slack


@internal_function
def _shorten_dual(length: float, slope: float, step: float) -> float:
    """The proximal step of total variation's conjugate: q = slope / sqrt(1 - r^2 / 4), where q + step r = length."""
    if length <= slope:
        return length
    chord = min(2 * math.sqrt(1 - (slope / length) ** 2), (length - slope) / step, 1.99)
    secant = 1 / math.sqrt(1 - chord * chord / 4)
    for _ in range(3):
        chord -= max(slope * secant + step * chord - length, 0.0) / (slope * chord * secant**3 / 4 + step)
        secant = 1 / math.sqrt(1 - chord * chord / 4)
    return slope * secant


@internal_function
def _estimate_conjugate(length: float, slope: float, compliance: float) -> float:
    excess = math.sqrt(max(length * length - slope * slope, 0.0))
    return 2 * (excess - slope * math.atan(excess / slope)) + compliance * min(length, slope) ** 2 / 2


@kernel
def update_edges(
    graph: BranchGraph,
    duals: Duals,
    options: Options,
    order: np.ndarray,
    temperature: float,
    is_measuring: bool,
    gains: np.ndarray,
    work: Workspace,
) -> None:
    """Update the vectors and shifts of each edge in `order`, and choose its best branch.

    If `is_measuring`, nothing changes. `gains` (E,) receives the slack of the edge's ends at the chosen
    branches, plus the gain of its update.
    """
    width, count, means, statistics = get_width(graph), graph.branch_count, work.means, work.statistics
    stride = count + 1
    step_row, constants = 2 * stride, options.constants
    for edge in order:
        gain = 0.0
        for slot in range(2 * edge, 2 * edge + 2):
            gain += _summarize_slot(graph, duals.chosen, options, slot, temperature, work)
        gains[edge] = gain
        if is_measuring:
            continue
        best_value, reference = 1e300, duals.chosen[edge]
        reference_difference = statistics[1, reference, 0] - statistics[0, reference, 0]
        reference_value = statistics[1, reference, 0] + statistics[0, reference, 0]
        for choice in range(stride):
            tail, head = 2 * edge * stride + choice, (2 * edge + 1) * stride + choice
            if constants[tail] > 1e299:
                continue
            tail_value, head_value = statistics[0, choice, 0], statistics[1, choice, 0]
            if choice < count and tail_value + head_value < reference_value + 2 * _CUTOFF * temperature:
                branch = edge * count + choice
                transform, compliance = graph.transforms[branch], duals.compliances[branch]
                step = 1 / (statistics[0, choice, 1] + statistics[1, choice, 1] + compliance)
                _combine_rows(
                    width, means, step_row, 1 - step * compliance, options.terms, tail, -step, means, choice
                )
                add_transformed(graph, transform, step, means, stride + choice, means, step_row)
                proposed = math.sqrt(dot_rows(width, means, step_row, means, step_row) + 1e-300)
                length = _shorten_dual(proposed, options.slopes[edge], step)
                previous = math.sqrt(dot_rows(width, options.terms, tail, options.terms, tail))
                shrink = length / proposed
                cost = (
                    _estimate_conjugate(length, options.slopes[edge], compliance)
                    - _estimate_conjugate(previous, options.slopes[edge], compliance)
                ) / 2
                constants[tail] -= cost
                constants[head] -= cost
                _combine_rows(width, means, step_row, shrink, means, step_row, -1.0, options.terms, tail)
                _combine_rows(width, options.terms, tail, 1.0, options.terms, tail, 1.0, means, step_row)
                tail_value -= dot_rows(width, means, step_row, means, choice) + cost
                head_value += dot_rows(width, options.terms, head, means, stride + choice) - cost
                add_transformed(graph, transform + 1, -1.0, means, step_row, options.terms, head)
                head_value -= dot_rows(width, options.terms, head, means, stride + choice)
                if choice == reference:
                    gains[edge] += dot_rows(width, means, step_row, means, step_row) / step
            shift = (head_value - tail_value - reference_difference) / 2
            constants[tail] += shift
            constants[head] -= shift
            if tail_value + head_value < best_value:
                best_value, duals.chosen[edge] = tail_value + head_value, choice
