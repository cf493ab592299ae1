"""The options that describe an input file's values, on the command line and in a certificate."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from manifoldmrf.certificates.certificate import Certificate
    from manifoldmrf.io.reader_types import Reading

_TRANSIENT_FIELDS = ("is_resolved", "auxiliary_paths")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add one option for each stored field of `Reading`."""
    group = parser.add_argument_group("input values")
    group.add_argument(
        "--manifold",
        choices=["circle", "sphere", "axis", "rotation"],
        help="angles; or on the last axis vectors, vectors without a sign, or quaternions",
    )
    group.add_argument(
        "--symmetry", metavar="GROUP", help="a crystal's point group, such as m-3m; one for each phase as A,B"
    )
    group.add_argument("--quaternion-order", choices=["wxyz", "xyzw"], help="where w is the scalar")
    group.add_argument("--unit", choices=["radians", "degrees"], help="of angles, in IN and OUT")
    group.add_argument(
        "--period", type=float, metavar="P", help="values repeat after P: 180 for axes in degrees"
    )
    group.add_argument(
        "--range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the values of -pi and pi"
    )
    group.add_argument(
        "--nodata",
        type=_parse_nodata,
        action="extend",
        metavar="VALUES",
        help="values that mark no data, separated by commas; none if zeros and outliers are data",
    )
    group.add_argument(
        "--mode", choices=["rgb", "chroma", "hue", "normals", "phase"], help="what to denoise in a picture"
    )
    group.add_argument(
        "--column", metavar="NAME", help="a table's column, by name or number; x,y,z for vectors"
    )
    group.add_argument(
        "--decimal", choices=["point", "comma"], help="a table's decimal mark, if it is ambiguous"
    )
    group.add_argument("--variable", metavar="NAME", help="a NetCDF variable, as GROUP/NAME in a group")
    group.add_argument("--band", metavar="N", help="a raster's band of phase, or all")
    group.add_argument("--width", type=int, metavar="N", help="values in a row of a raster without a header")
    group.add_argument(
        "--dtype", choices=["complex64", "float32"], help="of such a raster (default complex64)"
    )
    group.add_argument("--byte-order", choices=["little", "big"], help="of such a raster (default little)")


def _parse_nodata(text: str) -> list[float]:
    try:
        return [] if text.lower() == "none" else [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers separated by commas, or none, not {text!r}") from None


def parse_reading(args: argparse.Namespace) -> Reading:
    """The `Reading` of the parsed arguments of `denoise`."""
    from manifoldmrf.io.reader_types import Reading

    names = [field.name for field in dataclasses.fields(Reading) if field.name not in _TRANSIENT_FIELDS]
    options = {name: getattr(args, name) for name in names}
    if args.nodata is not None and len(args.nodata) == 1:
        options["nodata"] = args.nodata[0]
    if args.manifold is None and (args.symmetry is not None or args.quaternion_order):
        options["manifold"] = "rotation"
    reading = Reading(**options, auxiliary_paths=_get_auxiliary_paths(args))
    if reading.manifold != "rotation":
        reading.reject_options(["symmetry", "quaternion_order"], "it is for --manifold rotation")
    return reading


def _get_auxiliary_paths(args: argparse.Namespace) -> dict[str, str]:
    paths = {"mask": args.mask, "confidence": args.confidence, "coherence": args.coherence}
    return {
        name: path
        for name, path in paths.items()
        if path not in (None, "auto", "amplitude", "estimated", "none")
    }


def serialize_reading(reading: Reading) -> dict[str, Any]:
    """The JSON values that a certificate stores."""
    return {
        name: value for name, value in dataclasses.asdict(reading).items() if name not in _TRANSIENT_FIELDS
    }


def restore_reading(certificate: Certificate) -> Reading:
    """The options that reproduce the certificate's model from its input file."""
    from manifoldmrf.io.reader_types import Reading

    # A certificate that was saved from Python has no reading options, and its angles are radians.
    manifold = certificate.settings["manifold"]
    options = certificate.reading or {
        "manifold": manifold,
        "unit": "radians" if manifold == "circle" else None,
    }
    if options.get("mode") is None and manifold != "circle":
        # The manifold that a file implies may change between versions.
        options = {**options, "manifold": manifold}
    return Reading(**{**options, "is_resolved": True})
