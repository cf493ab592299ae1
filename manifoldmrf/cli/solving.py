"""The options, the call to `solve` and the report that the solving commands share."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import atomic_output

if TYPE_CHECKING:
    from manifoldmrf.models.base import Model
    from manifoldmrf.models.result import Result

_FLOAT_FORMATS = {"gap": ".2e", "gap_before_rounding": ".2e", "gap_before_refining": ".2e", "seconds": ".2f"}


class StoredProblem(NamedTuple):
    """A model that was rebuilt from an input file and a certificate."""

    model: Model
    settings: Mapping[str, Any]
    """The settings that `verify` prints."""
    read_solution: Callable[[str], Any]
    """Reads an output file as a point of the model."""


def add_solver_arguments(parser: argparse.ArgumentParser, kind: str) -> None:
    """Add --method, --tol, --time-limit, --certificate and --json, for one kind of model."""
    from manifoldmrf import methods

    group = parser.add_argument_group("solving")
    names = methods.list_methods(kind)
    group.add_argument("--method", choices=names, default="auto", metavar="NAME", help=", ".join(names))
    add_tolerance_argument(group)
    group.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="stop after this time, with the best result so far",
    )
    group.add_argument("--certificate", metavar="FILE", help="save the certificate, for `manifoldmrf verify`")
    add_json_argument(parser)


def add_tolerance_argument(parser: Any) -> None:
    parser.add_argument(
        "--tol", type=float, default=1e-4, help="relative gap to certify (default %(default)g)"
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def solve_model(args: argparse.Namespace, model: Model, **options: Any) -> Result:
    """Solve `model` with the method, tolerance and time limit in `args`. None selects an option's default."""
    from manifoldmrf.api import solve

    explicit_options = {name: value for name, value in options.items() if value is not None}
    check_certificate_request(args, model.kind, explicit_options)
    return solve(
        model,
        args.method,
        tol=args.tol,
        time_limit=args.time_limit,
        progress=sys.stderr.isatty(),
        **explicit_options,
    )


def enable_compilation_cache() -> None:
    from manifoldmrf.cli import jax_cache

    jax_cache.enable_jax_cache()


def check_certificate_request(args: argparse.Namespace, kind: str, options: Mapping[str, Any]) -> None:
    """Raise InputError for --certificate with a method that proves no bound."""
    from manifoldmrf import methods

    if args.certificate is not None and not methods.proves_bound(kind, args.method, options):
        labels = " with --labels" if args.method == "auto" else ""
        certifying_methods = [
            name for name in methods.list_methods(kind) if methods.proves_bound(kind, name, {})
        ]
        raise InputError(
            f"--method {args.method}{labels} proves no bound, so it cannot write --certificate "
            f"{args.certificate}; remove that option, or choose from {', '.join(certifying_methods)}"
        )


@contextlib.contextmanager
def stage_certificate(
    args: argparse.Namespace, result: Result, reading: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Write --certificate, and commit it only if the context, which writes the output, succeeds."""
    if args.certificate is None:
        yield
    elif result.certificate is None:
        yield
        # A stale certificate would appear to belong to the new output.
        Path(args.certificate).unlink(missing_ok=True)
        print(f"manifoldmrf: no bound was proved, so there is no {args.certificate}", file=sys.stderr)
    else:
        with atomic_output(args.certificate) as scratch:
            dataclasses.replace(result.certificate, reading=dict(reading or {})).write_archive(scratch)
            yield


def report_result(args: argparse.Namespace, result: Result, **extra_fields: Any) -> None:
    """Print the standard fields of `result`, then `extra_fields`."""
    names = ("energy", "lower_bound", "gap", "status", "method", "seconds")
    print_report(args, {name: getattr(result, name) for name in names} | extra_fields)


def print_report(args: argparse.Namespace, fields: Mapping[str, Any]) -> None:
    """Print `fields` as a table or, with --json, as an object in which non-finite numbers are null."""
    if args.json:
        finite = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in fields.items()
        }
        print(json.dumps(finite))
        return
    width = max(map(len, fields))
    for name, value in fields.items():
        format_spec = _FLOAT_FORMATS.get(name, ".10g") if isinstance(value, float) else ""
        print(f"{name.replace('_', ' '):{width}}  {value:{format_spec}}")
