"""Denoise angles, unit vectors, axes, rotations or a picture's colours, and prove how close the result is to optimal."""

import argparse
import functools
import sys
from typing import Any

from manifoldmrf._utils.files import check_outputs
from manifoldmrf.cli import denoise_orientation, denoise_tiled, reading_options, solving

# The names in `terms.registry`, for the help text. That module validates the options, but imports NumPy.
_DATA_TERM_FORMULAS = {
    "squared": "d^2/2",
    "chordal": "1 - cos d",
    "l1": "d",
    "huber": "d^2/(2S), linear beyond S",
}
_EDGE_COST_FORMULAS = {"tv": "d", "huber": _DATA_TERM_FORMULAS["huber"], "truncated": "min(d, S)"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", metavar="IN", help="an array (.npy), table, picture, raster, NIfTI volume or EBSD map"
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="the result, in the input's format"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw input, output and gap map (.png, .pdf or .svg)")

    reading_options.add_arguments(parser)

    group = parser.add_argument_group("the model")
    group.add_argument(
        "--weight",
        type=_parse_weight,
        default="auto",
        metavar="W",
        help="cost of a radian between neighbours (default auto)",
    )
    group.add_argument("--data-term", **_describe_choices(_DATA_TERM_FORMULAS))
    group.add_argument("--data-scale", type=float, metavar="S", help="of huber, in radians (default 0.5)")
    group.add_argument("--edge-cost", **_describe_choices(_EDGE_COST_FORMULAS))
    group.add_argument(
        "--edge-scale", type=float, metavar="S", help="of huber (default 0.1) or truncated, in radians"
    )
    group.add_argument(
        "--edge-smoothing", type=float, metavar="S", help="makes truncated quadratic below S, in radians"
    )
    group.add_argument(
        "--confidence",
        metavar="FILE",
        help="a factor on each node's data term; or amplitude, estimated or none",
    )
    group.add_argument(
        "--coherence", metavar="FILE", help="of an interferogram, from 0 to 1, as its noise model"
    )
    group.add_argument(
        "--looks", type=float, metavar="N", help="behind each pixel and its coherence (default 1)"
    )
    group.add_argument(
        "--offsets",
        choices=["auto", "pilot", "fringes", "none"],
        help="the expected step of phase between neighbours",
    )
    group.add_argument("--mask", metavar="FILE", help="zero at the nodes to remove")
    group.add_argument(
        "--fill", action="store_true", help="interpolate nodes without data instead of removing them"
    )

    solving.add_solver_arguments(parser, "tv")
    denoise_tiled.add_arguments(parser)
    group = parser.add_argument_group("options of some methods")
    group.add_argument("--degree", type=int, metavar="N", help="of the potentials, for sdp and first-order")
    group.add_argument("--solver", metavar="NAME", help="the conic solver, for sdp")
    group.add_argument("--labels", type=int, metavar="N", help="the label count, for the discrete methods")


def run(args: argparse.Namespace) -> None:
    from manifoldmrf.api import denoise_request
    from manifoldmrf.cli import denoise_output
    from manifoldmrf.io import streams
    from manifoldmrf.parameter_selection.request import Request
    from manifoldmrf.plot import saving

    check_outputs(
        [args.output, args.certificate, args.plot], [args.input, args.confidence, args.coherence, args.mask]
    )
    saving.check_format(args.plot)
    method_options = {
        name: value for name in ("degree", "solver", "labels") if (value := getattr(args, name)) is not None
    }
    solving.check_certificate_request(args, "tv", method_options)
    reading = reading_options.parse_reading(args)
    source = denoise_tiled.read_source(args, reading)
    output, inputs = source.plan_output(args.output), list(source.stored.files)
    auxiliary: dict[str, Any] = {"confidence": args.confidence, "mask": None}
    for name, path in sorted(reading.auxiliary_paths.items()):
        auxiliary[name], paths = streams.open_auxiliary(path, source, as_mask=name == "mask")
        inputs += paths
    file_settings, file_report, paths = denoise_orientation.collect_file_settings(args, source)
    inputs += paths
    check_outputs([*output.paths, args.certificate, args.plot], inputs)

    solving.enable_compilation_cache()
    request = Request(
        source.coding.manifold,
        args.weight,
        args.data_term,
        looks=args.looks,
        fill=args.fill,
        offsets=args.offsets,
        spacing=source.spacing,
        data_scale=args.data_scale,
        edge_cost=args.edge_cost,
        edge_scale=args.edge_scale,
        edge_smoothing=args.edge_smoothing,
        **(auxiliary | file_settings),
    )
    with denoise_tiled.prepare_tile_options(args, source) as tile_options:
        solve = functools.partial(
            denoise_request,
            source.data,
            request,
            method=args.method,
            progress=sys.stderr.isatty(),
            **tile_options,
            **method_options,
        )
        result, file_fields = denoise_output.solve_and_write(
            args, solve, source, output, tile_options.get("workdir")
        )
        if args.plot is not None:
            from manifoldmrf.plot.fields import denoising

            figure = denoising(result.model, result, args.mode == "hue", source.stored.positions)
            saving.save(figure, args.plot)
    details = {
        name: result.details[name]
        for name in ["discrete_bound", "tiles", "resumed"]
        if name in result.details
    }
    solving.report_result(args, result, **file_fields, **(result.chosen | file_report), **details)


def _describe_choices(formulas: dict[str, str]) -> dict[str, Any]:
    """The `metavar` and `help` of an option that selects a term."""
    descriptions = "; ".join(f"{name}: {formula}" for name, formula in formulas.items())
    default = f"default: chosen with the weight, or else {next(iter(formulas))}"
    return {"metavar": "{" + ",".join(formulas) + "}", "help": f"{descriptions} ({default})"}


def _parse_weight(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number or auto, not {text!r}") from None
