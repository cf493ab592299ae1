"""Kenis et al.: the discretization error on the sphere, against the number and the span of the labels."""

import argparse

from matplotlib.figure import Figure

import manifoldmrf as mm
from experiments import figures, harness, photographs

SPANS = {"whole": "on the whole sphere", "smoothed": "where the data lie"}


def main(args: argparse.Namespace) -> None:
    table, photograph = harness.Table("kenis_label_bias", args.out), photographs.load_experiments(args)[1]
    model = photograph._replace(chroma=photograph.chroma[::2, ::2]).build_model()
    optimum = mm.solve(model, tol=1e-3 if args.quick else 1e-6)
    for span in SPANS:
        for count in (10, 20) if args.quick else (12, 25, 50, 100, 200):
            result = mm.solve(model, "trws", labels=count, span=span, iterations=30)
            row = {"energy": result.energy, "discrete_bound": result.discrete_bound}
            table.add_row(span=span, labels=count, **row, optimum=optimum.energy, optimum_gap=optimum.gap)
    figures.save_figure(table, draw_figure)


def draw_figure(rows: list[figures.Row]) -> Figure:
    figure, grid = figures.create_panels(1, 1)
    figure.set_size_inches(6, 4)
    axes = grid[0, 0]
    for (span, description), colour in zip(SPANS.items(), figures.COLOURS, strict=False):
        subset = figures.select_rows(rows, span=span)
        for name, label, style in (("energy", "energy", "o-"), ("discrete_bound", "discrete bound", "x--")):
            excess = [100 * (row[name] / row["optimum"] - 1) for row in subset]
            axes.loglog(
                [row["labels"] for row in subset],
                excess,
                style,
                color=colour,
                label=f"{label}, labels {description}",
            )
    axes.set(xlabel="labels", ylabel="above the certified optimum (%)", title="TRW-S on a discretized sphere")
    counts = figures.list_distinct(rows, "labels")
    axes.set_xticks(counts, list(map(str, counts)))
    axes.set_xticks([], minor=True)
    axes.legend(fontsize="small")
    return figure


if __name__ == "__main__":
    main(harness.build_parser(__doc__).parse_args())
