"""Kenis et al.: primal and dual values under an equal time budget. It resumes from its finished rows."""

import argparse

import manifoldmrf as mm
from experiments import harness, kenis_methods, photographs
from manifoldmrf._utils.files import atomic_output

CONTINUOUS_METHODS = {
    "local descent": kenis_methods.LOCAL_DESCENT,
    "default": {},
    "degree 1": kenis_methods.get_hierarchy_options(1),
    "degree 2": kenis_methods.get_hierarchy_options(2),
}
METHODS = CONTINUOUS_METHODS | {
    "TRW-S, 150 labels": {"method": "trws", "labels": 150},
    "TRW-S, 200 labels": {"method": "trws", "labels": 200},
    "Frank-Wolfe, 150 labels": {"method": "frank-wolfe", "labels": 150},
    "Frank-Wolfe, 200 labels": {"method": "frank-wolfe", "labels": 200},
}
# The paper's primal and dual values after 1000 s, for its own draw of the noise, from degree 2 on.
PUBLISHED = {
    "rooftop": [
        "3228.25, 3228.17",
        "3288.05, 3287.37",
        "3266.50, 3256.48",
        "3287.44, 3287.44",
        "3402.78, 2782.90",
    ],
    "flowers": [
        "5565.06, 5565.82",
        "5635.22, 5634.19",
        "5650.13, 5623.32",
        "5634.27, 5634.24",
        "5815.74, 5104.79",
    ],
}


def run_method(model: mm.TVModel, options: dict, seconds: float, tol: float) -> dict:
    # The first solve compiles the kernels for this shape or these labels.
    kenis_methods.run_method(
        model, options | {"tol": 1e-3} | ({"iterations": 1} if "labels" in options else {})
    )
    result, row = kenis_methods.run_method(model, options | {"tol": tol, "time_limit": seconds})
    if "labels" in options:
        row["refined"] = kenis_methods.descend_locally(model, model.layout.to_vectors(result.x)).energy
    return row


def main(args: argparse.Namespace) -> None:
    seconds = args.seconds or (0.1 if args.quick else 1000 if args.data else 20)
    table = harness.Table(
        "kenis_table", args.out, resume=f"{seconds:g} s, quick={args.quick}, data={bool(args.data)}"
    )
    for photograph in photographs.load_experiments(args)[: 1 if args.quick else None]:
        model = photograph.build_model()
        for name, options in (CONTINUOUS_METHODS if args.no_labels else METHODS).items():
            if not any((row["picture"], row["method"]) == (photograph.name, name) for row in table.rows):
                row = run_method(model, options, seconds, 1e-3 if args.quick else 1e-7)
                table.add_row(picture=photograph.name, method=name, **row)
    with atomic_output(table.path.with_suffix(".md")) as temporary_path:
        temporary_path.write_text(format_markdown(table.rows, seconds))


def format_markdown(rows: list[dict], seconds: float) -> str:
    lines = [
        f"At most {seconds:g} s of wall time each. A dual value with labels bounds the discretized problem only.\n",
        "| Picture | Method | Solver | Primal | Dual | Primal, refined | CPU time (s) | Published primal, dual |",
        "| --- | --- | --- | --- | --- | --- | --- | --- |",
    ]
    for row in rows:
        published = dict(zip(list(METHODS)[3:], PUBLISHED.get(row["picture"], []), strict=False))
        values = [
            "" if row.get(name) is None else f"{row[name]:.2f}"
            for name in ("energy", "bound", "refined", "cpu_seconds")
        ]
        names = [row["picture"], row["method"], kenis_methods.describe_solver([row])]
        lines.append(f"| {' | '.join([*names, *values, published.get(row['method'], '')])} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    parser = harness.build_parser(__doc__)
    parser.add_argument("--seconds", type=float, help="the budget (default: 1000 with --data, else 20)")
    parser.add_argument("--no-labels", action="store_true", help="skip the discretized baselines")
    main(parser.parse_args())
