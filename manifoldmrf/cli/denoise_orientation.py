"""The settings of `denoise` that a file of axes or rotations determines."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manifoldmrf._utils.errors import InputError

if TYPE_CHECKING:
    from manifoldmrf.io.field_source import Source


def collect_file_settings(
    args: argparse.Namespace, source: Source
) -> tuple[dict[str, Any], dict[str, Any], list[Path]]:
    """The fields of the `Request`, the fields of the report that describe them, and the further files read."""
    manifold = source.coding.manifold
    if manifold == "rotation":
        settings = {"symmetry": args.symmetry, **source.stored.model_settings}
        symmetry = settings["symmetry"]
        report = (
            {"symmetry": ",".join(symmetry) if isinstance(symmetry, list) else symmetry} if symmetry else {}
        )
        return settings, {"manifold": manifold, **report}, []
    if manifold == "axis":
        settings, report, paths = _load_anisotropy(args, source)
        return settings, {"manifold": manifold, **report}, paths
    if args.manifold == "sphere" and args.mode is None:
        _warn_about_signs(args.input, source)
    return {}, {}, []


def _load_anisotropy(
    args: argparse.Namespace, source: Source
) -> tuple[dict[str, Any], dict[str, Any], list[Path]]:
    from manifoldmrf.io.auxiliary import read_auxiliary

    anisotropy = source.stored.anisotropy
    is_automatic = args.confidence == "auto" or (args.confidence is None and args.weight == "auto")
    if anisotropy is None or not is_automatic:
        return {}, {}, []
    if not isinstance(anisotropy, Path):
        return {"confidence": anisotropy}, {"confidence": "length"}, []
    try:
        confidence, paths = read_auxiliary(anisotropy, source)
    except InputError as error:
        raise InputError(
            f"{error}; it is the default confidence, so give another or --confidence none"
        ) from error
    return {"confidence": confidence.clip(0)}, {"confidence": str(anisotropy)}, paths


def _warn_about_signs(path: str, source: Source) -> None:
    from manifoldmrf.io.orientations import has_sign_flips

    if has_sign_flips(source.coding, lambda: (part for _, part in source.iterate_parts())):
        print(
            f"manifoldmrf: warning: the vectors in {path} flip sign between neighbours, and on the sphere each "
            "flip is a jump; if the sign has no meaning, give --manifold axis, or rotation for quaternions",
            file=sys.stderr,
        )
