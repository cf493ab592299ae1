"""Kenis et al.: local descent against the relaxations on noisy phase, which has many poor local minima."""

import argparse
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from experiments import fields, figures, harness, kenis_methods

METHODS = {
    "local descent": kenis_methods.LOCAL_DESCENT,
    **{f"degree {degree}": kenis_methods.get_hierarchy_options(degree) for degree in (1, 2, 3)},
    "default": {},
}
_NOISE_LEVELS = (0.4, 0.7, 1.0)


def main(args: argparse.Namespace) -> None:
    table, pictures = harness.Table("kenis_phase", args.out), {}
    for noise in _NOISE_LEVELS[:1] if args.quick else _NOISE_LEVELS:
        for seed in range(1 if args.quick else args.seeds):
            model = fields.build_phase_model(12 if args.quick else 24, noise, seed)
            solutions = {"noisy": model.layout.to_field(model.data)}
            for name, options in METHODS.items():
                result, row = kenis_methods.run_method(model, options | ({"tol": 0.5} if args.quick else {}))
                table.add_row(noise=noise, seed=seed, method=name, **row)
                solutions[name] = result.x
            if seed == 0:
                pictures = solutions
    figures.save_figure(table, lambda rows: draw_figure(rows, pictures))


def draw_figure(rows: list[figures.Row], pictures: Mapping[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(12, 6.2), layout="constrained")
    upper, lower = figure.subfigures(2, 1, height_ratios=(2.3, 3.9))
    shown = {
        row["method"]: row["energy"] for row in figures.select_rows(rows, noise=rows[-1]["noise"], seed=0)
    }
    for axes, (name, picture) in zip(upper.subplots(1, len(pictures)), pictures.items(), strict=True):
        axes.imshow(picture, cmap="twilight", vmin=-np.pi, vmax=np.pi)
        title = f"{name}: {shown[name]:.1f}" if name in shown else f"noise of {rows[-1]['noise']} rad"
        axes.set(title=title, xticks=[], yticks=[])
    energy_axes, bound_axes = lower.subplots(1, 2)
    levels = figures.list_distinct(rows, "noise")
    for index, (name, colour) in enumerate(zip(METHODS, figures.COLOURS, strict=False)):
        subset = figures.select_rows(rows, method=name)
        positions = [levels.index(row["noise"]) + 0.12 * (index - 2) for row in subset]
        best = np.array(
            [
                min(
                    other["energy"]
                    for other in figures.select_rows(rows, noise=row["noise"], seed=row["seed"])
                )
                for row in subset
            ]
        )
        for axes, key in ((energy_axes, "energy"), (bound_axes, "bound")):
            if subset[0][key] is not None:
                distances = np.abs([row[key] for row in subset] / best - 1)
                axes.semilogy(positions, np.maximum(distances, 1e-6), "o", color=colour, label=name)
    for axes, label in ((energy_axes, "energy above"), (bound_axes, "bound below")):
        axes.set(xlabel="noise (rad)", ylabel=f"{label} the lowest energy, relative", ylim=(6e-7, 0.3))
        axes.set_xticks(range(len(levels)), list(map(str, levels)))
        axes.grid(alpha=0.25)
    lower.legend(*energy_axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS))
    return figure


if __name__ == "__main__":
    parser = harness.build_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="the number of noise realizations at each level")
    main(parser.parse_args())
