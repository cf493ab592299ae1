"""Kenis et al.: the hierarchy's bound against the degree of its potentials."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import manifoldmrf as mm
from experiments import figures, harness
from manifoldmrf.manifolds import labels, sphere

JUMPS = (60, 90, 135, 180)
_CIRCLE, _JUMP, _SPHERE = "12 x 12 ramp on the circle", "one jump on the circle", "3 x 3 on the sphere"


def build_ramp_model(step: float = 0.0) -> mm.TVModel:
    """Build the model of 0.4 (i + j) with noise 0.5, plus a jump of `step` degrees at the middle column."""
    i, j = np.indices((12, 12))
    noise = np.random.default_rng(0).normal(0, 0.5, i.shape)
    return mm.tv_model(
        0.4 * (i + j) + np.radians(step) * (j >= 6) + noise, "circle", 0.3, "chordal", unit="radians"
    )


def solve_local_polytope(model: mm.TVModel, rounds: int) -> float:
    """Solve the local polytope's LP on S^2, refining the labels around those with positive marginals.

    Any label set gives an upper bound on the continuous relaxation. These labels are independent of the hierarchy.
    """
    generator, coarse = np.random.default_rng(0), labels.generate_uniform(40, 3)
    sets, value = [coarse] * len(model.data), np.inf
    for spacing in np.geomspace(0.4, 1e-3, rounds):
        unary = [
            confidence * model.loss.evaluate(sphere.compute_distance(subset, datum))
            for subset, datum, confidence in zip(sets, model.data, model.confidence, strict=True)
        ]
        tables = [sphere.compute_distance(sets[tail][:, None], sets[head]) for tail, head in model.edges]
        result = mm.solve(mm.discrete.graph_model(unary, model.edges, tables, model.weights), "lp")
        value = min(value, result.relaxed_energy)
        # All nodes use the same steps and share labels, so that a constant region can form and move jointly.
        steps = np.vstack([np.zeros(3), spacing * generator.normal(size=(12, 3))])
        active = [
            subset[mass[: len(subset)] > 1e-7] for subset, mass in zip(sets, result.marginals, strict=True)
        ]
        perturbed = [sphere.normalize((subset[:, None] + steps).reshape(-1, 3)) for subset in active]
        sets = [np.unique(np.vstack([coarse[::3], subset, *active]), axis=0) for subset in perturbed]
    return value


def main(args: argparse.Namespace) -> None:
    table = harness.Table("kenis_degree", args.out)
    for step in (0,) if args.quick else (0, 150):
        model = build_ramp_model(step)
        best = mm.solve(model, tol=1e-6).energy
        for degree in (1,) if args.quick else (1, 2, 3, 4, 5, 7, 9):
            bound = mm.solve(model, "sdp", degree=degree, solver="clarabel").lower_bound
            label = f"step of {step} degrees" if step else "no step"
            table.add_row(
                panel=_CIRCLE, curve=label, degree=degree, bound=bound, reference=best, gap=1 - bound / best
            )
    for jump in JUMPS:
        # At a small weight both nodes stay near their data, so the energy is the jump's cost.
        model = mm.tv_model([0, np.radians(jump)], "circle", 0.01, "chordal")
        for degree in (1, 3) if args.quick else (1, 2, 3, 4, 5, 7, 9, 13, 17, 25):
            result = mm.solve(model, "sdp", degree=degree, solver="clarabel", tol=1e-7)
            table.add_row(
                panel=_JUMP,
                curve=f"{jump} degrees",
                degree=degree,
                bound=result.lower_bound,
                reference=result.energy,
                gap=result.gap,
            )
            if result.gap < 1e-4:  # Below this gap the solver's error dominates.
                break
    model = mm.tv_model(mm.samples.noisy(np.tile([0.0, 0, 1], (3, 3, 1)), 0.7), "sphere", 0.3, "chordal")
    polytope = solve_local_polytope(model, 5 if args.quick else 40)
    for degree in (1, 2) if args.quick else range(1, 6):
        bound = mm.solve(model, "first-order", degree=degree, tol=1e-5).lower_bound
        table.add_row(
            panel=_SPHERE,
            curve="noise 0.7",
            degree=degree,
            bound=bound,
            reference=polytope,
            gap=1 - bound / polytope,
        )
    figures.save_figure(table, draw_figure)


def draw_figure(rows: list[figures.Row]) -> Figure:
    figure, (grid,) = figures.create_panels(1, 3)
    y_labels = {
        _CIRCLE: "relative gap to the best energy",
        _JUMP: "share of the jump's cost not proved",
        _SPHERE: "relative gap to the local polytope's LP",
    }
    for axes, (panel, height) in zip(grid, y_labels.items(), strict=True):
        subset = figures.select_rows(rows, panel=panel)
        for curve in figures.list_distinct(subset, "curve"):
            points = [(row["degree"], row["gap"]) for row in figures.select_rows(subset, curve=curve)]
            axes.semilogy(*np.transpose(points), marker="o", markersize=4, label=curve)
        axes.set(title=panel, xlabel="degree of the potentials", ylabel=height)
        axes.locator_params("x", integer=True)
        axes.legend(fontsize="small", loc="center right" if panel == _JUMP else "best")
    return figure


if __name__ == "__main__":
    main(harness.build_parser(__doc__).parse_args())
