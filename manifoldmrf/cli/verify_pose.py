"""The pose graph of a stored certificate, and the figures of a solution file."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

from manifoldmrf._utils.errors import CertificateError, InputError
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.cli import solving
from manifoldmrf.cli.pose_report import count_elements, evaluate_estimate, print_warning
from manifoldmrf.io.pose.reading import PoseFileWarning, read_g2o
from manifoldmrf.io.pose.records import LANDMARK_TAGS, MEASUREMENT_TYPES
from manifoldmrf.io.pose.scanning import ScannedFile
from manifoldmrf.io.pose.solution import read_solution
from manifoldmrf.models.pose import PoseGraph


def load_problem(input_path: str, certificate: Certificate) -> solving.StoredProblem:
    """Read the graph without the records that were ignored, and the rejected edges if the file still has them."""
    rejected = certificate.reading.get("rejected", [])
    with warnings.catch_warnings(action="ignore", category=PoseFileWarning):
        for full_graph in _read_candidates(input_path, certificate):
            if (
                graph := _remove_rejected(full_graph, certificate, input_path)
            ).fingerprint == certificate.fingerprint:
                break
    if graph.fingerprint == certificate.fingerprint:
        if removed_count := len(full_graph.edges) - len(graph.edges):
            print_warning(f"the bound is for the graph without its {removed_count} rejected edges")
        if graph.source is not None and graph.source.ignored_count:
            print_warning(f"the bound is for the graph without {graph.source.ignored_count} ignored records")
    settings = {
        "group": f"SE({graph.dim})",
        "objective": "the chordal objective F, not chi2",
        **count_elements(graph),
        "fixed_poses": len(graph.fixed),
        "rejected_edges": len(rejected) if isinstance(rejected, list) else 0,
    }
    return solving.StoredProblem(graph, settings, lambda path: read_solution(path, graph, input_path))


def _read_candidates(input_path: str, certificate: Certificate) -> Iterator[PoseGraph]:
    if "ignored" in certificate.reading:
        yield read_g2o(input_path, ignore=certificate.reading["ignored"])
        return
    # A certificate that does not list its ignored tags is from Python, or covers only the edges between poses.
    file = ScannedFile(input_path)
    yield read_g2o(input_path, ignore=file.unsupported_lines)
    if file.edges.lines and (file.measurements or file.landmarks.lines):
        yield read_g2o(
            input_path, ignore=[*file.unsupported_lines, *MEASUREMENT_TYPES, *LANDMARK_TAGS.values()]
        )


def _remove_rejected(graph: PoseGraph, certificate: Certificate, input_path: str) -> PoseGraph:
    if graph.fingerprint == certificate.fingerprint:
        return graph
    try:
        return graph.without(certificate.reading.get("rejected", []))
    except InputError as error:
        raise CertificateError(f"the certificate was made for another graph than {input_path}") from error


def evaluate_solution(
    graph: PoseGraph, solution: Any, certificate: Certificate, lower_bound: float
) -> tuple[dict[str, float], str]:
    """Return the `energy`, `gap` and `chi2` of a solution, and the explanation of a gap that is outside --tol."""
    poses, landmarks = solution
    figures = evaluate_estimate(graph, poses, landmarks, lower_bound)._asdict()
    refined_chi2 = certificate.reading.get("refined_chi2")
    if not isinstance(refined_chi2, float) or not math.isclose(refined_chi2, figures["chi2"], rel_tol=1e-6):
        return figures, ""
    return figures, (
        " for F. That is expected: this file was refined to minimize chi2, and the proof covers only F. "
        "`manifoldmrf pose --refine none` writes the minimizer of F"
    )
