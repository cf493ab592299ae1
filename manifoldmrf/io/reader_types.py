"""The argument and result types of every format's reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.storage import Storage
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.field import MAX_VALUES

TIFF_SUFFIXES = (".tif", ".tiff")


@dataclass(frozen=True)
class Reading:
    """The options that describe a file's values. None defers to the file, where that is unambiguous."""

    manifold: str | None = None
    unit: str | None = None
    period: float | None = None
    range: Sequence[float] | None = None
    nodata: float | Sequence[float] | None = None
    """One or more no-data values. An empty sequence states that the file has no undeclared one."""
    mode: str | None = None
    column: str | None = None
    decimal: str | None = None
    band: str | None = None
    width: int | None = None
    dtype: str | None = None
    byte_order: str | None = None
    variable: str | None = None
    symmetry: str | None = None
    quaternion_order: str | None = None
    is_resolved: bool = False
    """The options come from a certificate. Its fingerprint validates them, so ambiguity checks are skipped."""
    auxiliary_paths: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The files of the "mask", the "confidence" and the "coherence". The data are not ambiguous where the mask
    is 0, nor are zeros where one of the others is 0."""

    @property
    def has_unit_option(self) -> bool:
        """Whether --unit, --period or --range is set."""
        return any(option is not None for option in (self.unit, self.period, self.range))

    @property
    def has_vectors(self) -> bool:
        """Whether --manifold names a manifold whose values are vectors along the last axis."""
        return self.manifold is not None and get_manifold(self.manifold).value_ndim > 0

    @property
    def allows_rotations(self) -> bool:
        """Whether --manifold is rotation, or no option implies another manifold."""
        return self.manifold == "rotation" or (self.manifold is None and not self.has_unit_option)

    @property
    def allows_codes(self) -> bool:
        """Whether --nodata none states that values which look like no-data codes are data."""
        return self.nodata is not None and not np.size(self.nodata)

    def reject_options(self, names: Sequence[str], reason: str) -> None:
        """Raise an InputError if any of the options in `names` is set."""
        for name in names:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} does not apply: {reason}")


class Output(NamedTuple):
    """A result's files, which are known before anything is solved."""

    paths: Sequence[Path]
    write: Callable[..., None]
    """Writes all of them atomically, from a point. That of an orientation map also takes the model's `phases`."""


@dataclass(frozen=True)
class Stored:
    """A file's values as they are stored, and a writer of the same file with other values."""

    values: np.ndarray
    """Masked where a mask band or transparency hides them."""
    files: Sequence[Path]
    """The file and its headers."""
    plan_output: Callable[[Path], Output]
    """Plans the output files, and rejects a path whose format cannot hold the values."""
    storage: Storage = field(default_factory=Storage)
    manifold: str | None = None
    """The manifold, if the format determines it."""
    spacing: tuple[float, ...] | None = None
    """The distance between neighbours along each axis; infinite between separate problems."""
    affine: np.ndarray | None = None
    """The affine map from indices to the world, if the file has one."""
    unit: str | None = None
    """The unit that the file's metadata declare, as written there."""
    variable: str | None = None
    """The NetCDF variable that was read."""
    coordinates: Mapping[str, np.ndarray | None] | None = None
    """The name of each axis in order and its coordinate values, if the format names its axes."""
    quaternion_order: str | None = None
    """The components of a quaternion in the order of `values`, such as "wxyz", if the file states them."""
    model_settings: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `tv_model` that the file determines: `symmetry`, `phases` and `edges`."""
    positions: np.ndarray | None = None
    """The coordinates (nodes, 2 or 3) of a graph's nodes, for plots."""
    anisotropy: Path | np.ndarray | None = None
    """The automatic confidence of eigenvectors, or its file."""


def is_npy(path: Path) -> bool:
    """Whether `path` has the suffix .npy, in any case."""
    return path.suffix.lower() == ".npy"


def check_size(path: Path, count: int) -> None:
    """Raise an InputError unless a file with `count` values can be read whole."""
    if not 0 < count <= MAX_VALUES:
        raise InputError(f"{path} has {count:,} values; it may be neither empty nor over {MAX_VALUES:,}")


def check_suffix(output: Path, suffixes: Sequence[str]) -> None:
    """Raise an InputError unless the name of `plan_output` ends in one of `suffixes`."""
    if not output.name.lower().endswith(tuple(suffixes)):
        raise InputError(f"cannot write {output}: its name must end in one of {', '.join(suffixes)}, .npy")
