"""Kenis et al.: CPU time and gap against the size of the picture."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import manifoldmrf as mm
from experiments import fields, figures, harness, kenis_methods, photographs

METHODS = {
    "default": {},
    **{f"degree {degree}": kenis_methods.get_hierarchy_options(degree) for degree in (1, 2, 3)},
    "degree 2, SCS": {"method": "sdp", "degree": 2, "solver": "SCS"},
    "150 labels, 10 iterations": {"method": "trws", "labels": 150, "iterations": 10},
}
_PAPER, _STRONG, _PHASE = "chromaticity, noise 0.29", "chromaticity, noise 0.6", "phase, noise 1 rad"
# For each input, the maximum picture height of each method.
_MAX_HEIGHTS = {
    _PAPER: {"default": 800, "degree 2": 200, "degree 2, SCS": 12, "150 labels, 10 iterations": 100},
    _STRONG: {"default": 100, "degree 1": 100, "degree 2": 25, "degree 3": 25},
    _PHASE: {"default": 100, "degree 1": 100, "degree 2": 50, "degree 3": 50},
}


def build_model(args: argparse.Namespace, input_name: str, height: int) -> mm.TVModel:
    if input_name == _PHASE:
        return fields.build_phase_model(height, 1.0)
    picture = (
        photographs.read_picture(args.data / "denoise/flowers.png")
        if args.data
        else photographs.load_sample("coffee")
    )
    noise = photographs.NOISE if input_name == _PAPER else 0.6
    return photographs.add_chroma_noise("", picture, (height, 3 * height // 2), noise=noise).build_model()


def main(args: argparse.Namespace) -> None:
    table = harness.Table("kenis_scaling", args.out)
    for input_name in [_PAPER] if args.quick else _MAX_HEIGHTS:
        for name, max_height in _MAX_HEIGHTS[input_name].items():
            options = METHODS[name] | {"tol": 1e-2 if args.quick else 2e-4}
            for height in (2,) if args.quick else (6, 12, 25, 50, 100, 200, 400, 800):
                if height > max_height:
                    break
                model = build_model(args, input_name, height)
                # JAX compiles for each shape. The other solvers need only load their kernels.
                if not args.quick and (height == 6 or options.get("method") not in ("sdp", "trws")):
                    mm.solve(model, **options)
                row = kenis_methods.run_method(model, options)[1]
                table.add_row(input=input_name, method=name, pixels=len(model.data), **row)
    figures.save_figure(table, draw_figure)


def draw_figure(rows: list[figures.Row]) -> Figure:
    inputs = figures.list_distinct(rows, "input")
    figure, grid = figures.create_panels(2, len(inputs))
    for input_name, (time_axes, gap_axes) in zip(inputs, grid.T, strict=True):
        gap_axes.sharex(time_axes)
        time_axes.sharey(grid[0, 0])
        gap_axes.sharey(grid[1, 0])
        for name, colour in zip(METHODS, figures.COLOURS, strict=False):
            if subset := figures.select_rows(rows, input=input_name, method=name):
                label = f"{name} ({kenis_methods.describe_solver(subset)})"
                for axes, key in ((time_axes, "cpu_seconds"), (gap_axes, "gap")):
                    points = np.array([(row["pixels"], row[key]) for row in subset], float)
                    axes.loglog(*points.T, "o-", color=colour, label=label, markersize=5)
                    is_warm_start = [row["iterations"] == 0 for row in subset]
                    axes.plot(
                        *points[is_warm_start].T, "o", color=colour, markersize=5, markerfacecolor="white"
                    )
        time_axes.set(ylabel="CPU time (s)", title=input_name)
        gap_axes.set(xlabel="pixels", ylabel="relative gap")
        gap_axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.22))
    figure.supxlabel("A hollow marker is the warm start alone, without an ADMM iteration.", fontsize="small")
    figure.set_figheight(7.5)
    return figure


if __name__ == "__main__":
    main(harness.build_parser(__doc__).parse_args())
