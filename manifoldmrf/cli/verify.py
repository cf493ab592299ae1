"""Recompute the lower bound that a certificate proves for an input file, and check a solution against it."""

import argparse
import importlib

from manifoldmrf._utils.errors import CertificateError, ManifoldMRFError
from manifoldmrf.cli import solving

# For each kind of model, the module with its `load_problem(input_path, certificate)`. It may also define
# `evaluate_solution(model, solution, certificate, lower_bound)`, which returns the figures and a note on the gap.
_LOADERS = {"tv": "verify_field", "tiled": "verify_field", "discrete": "solve", "pose": "verify_pose"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="the file that was solved")
    parser.add_argument("certificate", metavar="CERTIFICATE", help="the file that --certificate wrote")
    parser.add_argument(
        "--solution", metavar="OUT", help="report this file's energy, gap and status; exit 1 outside --tol"
    )
    solving.add_tolerance_argument(parser)
    solving.add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    from manifoldmrf._utils.validation import validate_non_negative
    from manifoldmrf.certificates.certificate import load_certificate
    from manifoldmrf.certificates.verify import verify
    from manifoldmrf.models.gap import evaluate_point, is_certified
    from manifoldmrf.models.result import Status

    tol, certificate = validate_non_negative("tol", args.tol), load_certificate(args.certificate)
    if certificate.model_kind not in _LOADERS:
        raise CertificateError(
            f"{args.certificate} is for a {certificate.model_kind} model, which has no file format; "
            "check it in Python with manifoldmrf.verify"
        )
    loader = importlib.import_module(f"manifoldmrf.cli.{_LOADERS[certificate.model_kind]}")
    problem: solving.StoredProblem = loader.load_problem(args.input, certificate)
    lower_bound = verify(problem.model, certificate)
    if args.solution is None:
        solving.print_report(args, {**problem.settings, "lower_bound": lower_bound})
        return
    solution = problem.read_solution(args.solution)
    if hasattr(loader, "evaluate_solution"):
        figures, note = loader.evaluate_solution(problem.model, solution, certificate, lower_bound)
    else:
        energy, gap = evaluate_point(problem.model, solution, lower_bound)
        figures, note = {"energy": energy, "gap": gap}, ""
    gap = figures["gap"]
    status = Status.CERTIFIED if is_certified(gap, tol) else Status.GAP_REMAINS
    fields = {"energy": figures["energy"], "lower_bound": lower_bound, "gap": gap, "status": status}
    solving.print_report(args, {**problem.settings, **fields, **figures})
    if status != Status.CERTIFIED:
        raise ManifoldMRFError(
            f"the gap of {args.solution} is {gap:.2e}, which is outside --tol {tol:g}{note}"
        )
