"""Users' own costs: piecewise-linear terms, polynomial data terms, and the hierarchy on small images."""

import argparse
import functools
import itertools

import numpy as np

import manifoldmrf as mm
from experiments import harness
from manifoldmrf import samples
from manifoldmrf.hierarchy import DataTerm
from manifoldmrf.models.base import Model

_DISTANCES = np.linspace(0, np.pi, 17)
_COSTS = {
    "Huber, truncated edges": {
        "data_term": "huber",
        "data_scale": 0.4,
        "edge_cost": "truncated",
        "edge_scale": 0.9,
    },
    "convex": {"data_term": mm.PiecewiseLinear([0, 0.3, 1, np.pi], [0, 0.05, 0.5, 3])},
    "Cauchy": {"data_term": mm.PiecewiseLinear(_DISTANCES, np.log1p(4 * _DISTANCES**2) / 2)},
    "truncated l1": {"data_term": mm.PiecewiseLinear([0, 1], [0, 1])},
    "non-convex edges": {"edge_cost": mm.PiecewiseLinear([0, 0.2, 1, np.pi], [0, 0.1, 1, 1.2])},
}
_LIGHTS = np.array([[0.6, 0, 0.8], [0, 0.6, 0.8], [-0.6, 0, 0.8]])


class Chordal(DataTerm):
    degree = 1

    def __init__(self, data: np.ndarray) -> None:
        self.data = data

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return 1 - self.data @ x


class Shading(DataTerm):
    degree = 2

    def __init__(self, normals: np.ndarray) -> None:
        self.images = np.random.default_rng(0).normal(normals @ _LIGHTS.T, 0.1)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return ((self.images - _LIGHTS @ x) ** 2).sum(axis=-1)


def add_solve(table: harness.Table, name: str, model: Model, **options: object) -> None:
    result, seconds = harness.measure_time(functools.partial(mm.solve, model, **options), warm_up=True)
    table.add_row(model=name, method=result.method, energy=result.energy, gap=result.gap, seconds=seconds)


def measure_distance_costs(args: argparse.Namespace, table: harness.Table) -> None:
    phase = samples.noisy_angles(samples.fringes((12, 12) if args.quick else (64, 64), 3), 0.6)
    for name, terms in _COSTS.items():
        add_solve(table, name, mm.tv_model(phase, "circle", 0.5, **terms), tol=1e-3)


def measure_data_terms(args: argparse.Namespace, table: harness.Table) -> None:
    data = samples.noisy(samples.balloons(64, 64), 0.1)
    add_solve(table, "chordal, built in", mm.tv_model(data, "sphere", 0.2, "chordal"))
    add_solve(table, "chordal, as a DataTerm", mm.polynomial_model(Chordal(data), "sphere", 0.2))
    normals = samples.balloons(*((20, 30) if args.quick else (200, 300)))
    add_solve(table, "shading", mm.polynomial_model(Shading(normals), "sphere", 0.2))


def measure_hierarchy(args: argparse.Namespace, table: harness.Table) -> None:
    data = np.random.default_rng(0).normal([0, 0, 1], 0.5, (6, 6, 3))
    data[:, 3:] += [1.5, 0, -1]
    for data_term, method, degree in itertools.product(
        ["squared"] if args.quick else ["squared", "chordal", "l1"],
        ["sdp", "first-order"],
        [1] if args.quick else [1, 2, 3],
    ):
        model = mm.tv_model(data, "sphere", 0.3, data_term)
        add_solve(table, f"{data_term}, degree {degree}", model, method=method, degree=degree, tol=1e-6)


if __name__ == "__main__":
    parts = {"distances": measure_distance_costs, "terms": measure_data_terms, "hierarchy": measure_hierarchy}
    harness.run_parts("benchmark_costs", __doc__, parts)
