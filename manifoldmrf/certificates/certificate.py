"""A certificate and its stored form: a NumPy .npz archive with a JSON header, and no pickle."""

from __future__ import annotations

import json
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils.disk_array import open_arrays, save_arrays
from manifoldmrf._utils.errors import CertificateError
from manifoldmrf._utils.files import PathLike, atomic_output, translate_read_errors
from manifoldmrf.models.base import Model
from manifoldmrf.terms.piecewise_linear import PiecewiseLinear

FORMAT = "manifoldmrf certificate"
VERSION = 1
MAX_BYTES = 16 * 2**30


@dataclass(frozen=True, eq=False)
class Certificate:
    """Dual variables from which `verify` computes a lower bound for one model.

    A solve returns one as `Result.certificate`. `save` writes it, and `load_certificate` reads it.
    """

    kind: str
    """The name of the checker that reads `arrays`."""
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    """The dual variables by name."""
    model_kind: str
    """The `kind` of the model."""
    fingerprint: str
    """The hash of the model's data and settings."""
    settings: Mapping[str, Any] = field(repr=False)
    """The arguments that rebuild the model from its data."""
    reading: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The options with which the command read the input file."""

    @classmethod
    def for_model(cls, model: Model, kind: str, arrays: Mapping[str, np.ndarray]) -> Certificate:
        """Bind dual variables to a model.

        Args:
            model: The model whose fingerprint and settings are recorded.
            kind: The name of the checker, such as `"potentials"`.
            arrays: The dual variables by name. They are neither copied nor validated.

        Returns:
            A certificate for `verify`.
        """
        return cls(kind, dict(arrays), model.kind, model.fingerprint, model.settings)

    def get_array(self, name: str, shape: tuple[int | None, ...], kinds: str = "f") -> np.ndarray:
        """Return one validated array.

        Args:
            name: The key in `arrays`.
            shape: The expected shape, in which None matches any length.
            kinds: The permitted NumPy dtype kinds.

        Returns:
            A plain NumPy array of finite values.

        Raises:
            CertificateError: The array is missing, has another shape or dtype kind, or is not finite.
        """
        array = self.arrays.get(name)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in kinds:
            raise CertificateError(f"the certificate's array {name!r} is missing or has the wrong type")
        # A subclass such as a masked array would hide entries from some steps of a check and not from others.
        array = np.asarray(array, np.float64 if array.itemsize > 8 else None)
        if array.ndim != len(shape) or any(
            expected not in (None, size) for expected, size in zip(shape, array.shape, strict=True)
        ):
            raise CertificateError(f"the certificate's array {name!r} has shape {array.shape}, not {shape}")
        if not np.isfinite(array).all():
            raise CertificateError(f"the certificate's array {name!r} has values that are not finite")
        return array

    def save(self, path: PathLike) -> None:
        """Write the certificate atomically, as a NumPy `.npz` archive.

        Args:
            path: The output file. No suffix is appended.

        Raises:
            InputError: `path` cannot be written.
        """
        with atomic_output(path) as temporary_path:
            self.write_archive(temporary_path)

    def write_archive(self, path: Path) -> None:
        """Write the archive directly. `save` is the atomic form.

        Args:
            path: The output file.
        """
        stored: dict[str, Any] = {}

        def encode_value(value: np.ndarray | np.generic | PiecewiseLinear) -> Any:
            if isinstance(value, PiecewiseLinear):
                return {"$piecewise_linear": [value.distances, value.costs]}
            if isinstance(value, np.generic):
                return value.item()
            stored[name := f"array_{len(stored)}"] = value
            return {"$array": name}

        header = json.dumps({"format": FORMAT, "version": VERSION, **vars(self)}, default=encode_value)
        save_arrays(path, {"header": np.frombuffer(header.encode(), np.uint8), **stored})


def load_certificate(path: PathLike) -> Certificate:
    """Read a certificate that `Certificate.save` wrote.

    Args:
        path: The archive. The arrays of a tiled certificate are read lazily, so that file must remain.

    Returns:
        The certificate, whose arrays `verify` validates.

    Raises:
        CertificateError: The file is unreadable, damaged, too large, or of an unsupported format version.
    """
    try:
        with translate_read_errors(path) as file, zipfile.ZipFile(file) as archive:

            def check_size(size: int) -> None:
                if size > MAX_BYTES:
                    raise ValueError(f"it unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}")

            def read_array(name: str) -> np.ndarray:
                with archive.open(f"{name}.npy") as entry:
                    return np.lib.format.read_array(entry, allow_pickle=False)

            check_size(archive.getinfo("header.npy").file_size)
            text = read_array("header").tobytes()
            # The arrays of a tiled certificate stay on disk.
            is_tiled = json.loads(text)["kind"] == "tiled"
            check_size(0 if is_tiled else sum(entry.file_size for entry in archive.infolist()))
            get_array = open_arrays(file).__getitem__ if is_tiled else read_array

            def decode_value(item: dict[str, Any]) -> Any:
                if "$piecewise_linear" in item:
                    return PiecewiseLinear(*item["$piecewise_linear"])
                return get_array(item["$array"]) if "$array" in item else item

            header = json.loads(text, object_hook=decode_value)
        return _parse_header(header)
    except (
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,
        SyntaxError,
        OverflowError,
        KeyError,
        TypeError,
        EOFError,
        MemoryError,
        RuntimeError,
    ) as error:
        raise CertificateError(f"{path} is not a manifoldmrf certificate, or is damaged ({error})") from error
    except ValueError as error:
        raise CertificateError(f"cannot load the certificate {path}: {error}") from error


def _parse_header(header: Any) -> Certificate:
    if header["format"] != FORMAT:
        raise ValueError(f"its format is not {FORMAT!r}")
    if header["version"] != VERSION:
        raise ValueError(f"it has format version {header['version']}; upgrade manifoldmrf to read it")
    types = {
        "kind": str,
        "arrays": dict,
        "model_kind": str,
        "fingerprint": str,
        "settings": dict,
        "reading": dict,
    }
    for name, expected in types.items():
        if not isinstance(header[name], expected):
            raise TypeError(f"its {name} is not a {expected.__name__}")
    return Certificate(**{name: header[name] for name in types})
