"""Write a denoised field, and report the energy, gap and status of the file rather than of the solver's point."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from manifoldmrf.cli import reading_options, solving
from manifoldmrf.io.loading import Source
from manifoldmrf.io.reader_types import Output
from manifoldmrf.io.solutions import read_point
from manifoldmrf.models.gap import evaluate_point, is_certified
from manifoldmrf.models.result import Result, Status


def solve_and_write(
    args: argparse.Namespace,
    solve: Callable[..., Result],
    source: Source,
    output: Output,
    workdir: Path | None,
) -> tuple[Result, dict[str, Any]]:
    """Call `solve(time_limit, tol=...)`, and write the output and the certificate.

    Returns:
        The solver's result, and the report fields that describe the written file and override the result's.
    """

    def write_and_evaluate(result: Result) -> tuple[float, float]:
        with solving.stage_certificate(args, result, reading_options.serialize_reading(source.reading)):
            output.write(result.x, phases=result.model.settings.get("phases"))
        point = read_point(args.output, source, result.model, workdir)
        return evaluate_point(result.model, point, result.lower_bound)

    result = solve(args.time_limit, tol=args.tol)
    energy, gap = write_and_evaluate(result)
    rounding_gap = gap - result.gap
    if result.gap <= args.tol < gap and rounding_gap < 0.9 * args.tol:
        # Rounding moved the gap just above `tol`. A tighter tolerance leaves a margin for it.
        time_limit = args.time_limit and max(args.time_limit - result.seconds, 0.0)
        refined = solve(time_limit, tol=0.7 * (args.tol - rounding_gap))
        seconds = result.seconds + refined.seconds
        if refined.gap < result.gap:
            result, (energy, gap) = refined, write_and_evaluate(refined)
        result = dataclasses.replace(result, seconds=seconds)
    return result, _describe_file(result, energy, gap, args.tol, source.describe_rounding(args.output))


def _describe_file(
    result: Result, energy: float, gap: float, tol: float, rounding: str | None
) -> dict[str, Any]:
    if is_certified(gap, tol):
        return {"energy": energy, "gap": gap, "status": Status.CERTIFIED}
    was_certified = is_certified(result.gap, tol)
    fields = {"energy": energy, "gap": gap, "status": Status.GAP_REMAINS if was_certified else result.status}
    if was_certified or gap > 1.1 * result.gap:
        effect = "leaves" if was_certified else "widens"
        fields |= {
            "note": f"rounding by the output's format ({rounding or 'float64'}) {effect} the gap",
            "energy_before_rounding": result.energy,
            "gap_before_rounding": result.gap,
            "status_before_rounding": Status.CERTIFIED if was_certified else result.status,
        }
    return fields
