"""NIfTI volumes in one file or as a header and an image, through nibabel."""

import contextlib
import gzip
import math
import re
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.optional_imports import import_optional
from manifoldmrf._utils.validation import as_array
from manifoldmrf.io import bids, eigenvectors
from manifoldmrf.io.reader_types import Output, Reading, Stored, check_size, check_suffix
from manifoldmrf.io.storage import Storage
from manifoldmrf.io.values import are_unit_vectors
from manifoldmrf.models.angle_checks import compute_extent

SUFFIXES = (".nii", ".nii.gz")
_PAIR_SUFFIXES = (".img", ".hdr", ".img.gz", ".hdr.gz")
_HEADER_SIZES = (348, 540)
"""The first field of a NIfTI-1 and of a NIfTI-2 header."""
# Phase that is scaled to [-1, 1], to [0, 1] or by a scanner's small factor stays within this.
_MAX_SCALED_MAGNITUDE = 1.01


def is_pair(path: Path) -> bool:
    """Whether `path` is either file of a two-file NIfTI. ENVI uses the same suffixes, with a header in text."""
    header_path = _get_paths(path).get("header")
    if header_path is None or not header_path.is_file():
        return False
    if header_path.suffix.lower() == ".gz":
        return True
    with files.translate_read_errors(header_path), header_path.open("rb") as file:
        field = file.read(4)
    return int.from_bytes(field, "little") in _HEADER_SIZES or int.from_bytes(field, "big") in _HEADER_SIZES


def read_volume(path: Path, reading: Reading, is_auxiliary: bool = False) -> Stored:
    """The first three axes are space. Echoes and time points lie along the others."""
    image, values = _load_image(path)
    storage = Storage(
        scale=float(image.dataobj.slope),
        offset=float(image.dataobj.inter),
        is_integer=values.dtype.kind in "iu",
    )
    manifold, anisotropy = reading.manifold or "circle", None
    if values.ndim > 3 and not is_auxiliary:
        numbers = storage.decode(values)
        if reading.manifold is None and (not reading.has_unit_option or are_unit_vectors(numbers)):
            manifold = eigenvectors.infer_manifold(path, image.header, numbers)
        anisotropy = eigenvectors.find_anisotropy(path, numbers) if manifold == "axis" else None
    voxel_size = [
        abs(float(size)) if 0 < abs(size) < math.inf else 1.0 for size in image.header.get_zooms()[:3]
    ]
    has_affine = image.header["sform_code"] or image.header["qform_code"]
    sidecars = bids.find_sidecars(path)
    needs_unit = not (is_auxiliary or reading.has_unit_option or reading.is_resolved)
    return Stored(
        values,
        [*_get_paths(path).values(), *sidecars],
        lambda target: _create_output(target, image, bids.get_sidecar_path(path)),
        storage,
        manifold=manifold,
        spacing=(*voxel_size, *[math.inf] * (values.ndim - 3)),
        affine=image.affine if has_affine else None,
        unit=bids.read_unit(sidecars) if needs_unit else None,
        anisotropy=anisotropy,
    )


def check_spans_radians(path: Path, stored: np.ndarray, storage: Storage) -> None:
    """Reject phase in a scanner's unit, which may be far smaller than radians as well as larger."""
    numbers = storage.decode(stored)
    minimum, maximum = compute_extent([numbers])
    if (max(-minimum, maximum) <= _MAX_SCALED_MAGNITUDE or storage.step >= 1) and not np.isnan(numbers).all():
        raise InputError(
            f"the values in {path} run from {minimum:g} to {maximum:g}, which does not look like phase in radians; "
            "give --range LOW HIGH for the values of -pi and pi, or --unit radians"
        )


def _get_paths(path: Path) -> dict[str, Path]:
    """The files of a volume, by the keys of nibabel's file map."""
    match = re.fullmatch(r"(?is)(.*\.)(img|hdr)(\.gz)?", path.name)
    if match is None:
        return {"image": path}
    suffixes = {"image": "IMG", "header": "HDR"} if match[2].isupper() else {"image": "img", "header": "hdr"}
    return {key: path.with_name(match[1] + suffix + (match[3] or "")) for key, suffix in suffixes.items()}


def _load_image(path: Path) -> tuple[Any, np.ndarray]:
    nibabel = import_optional("nibabel", "mri", path)
    format_errors = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
    data_path = _get_paths(path)["image"]
    with files.translate_read_errors(data_path):
        try:
            image = nibabel.load(path, mmap=False)
            if not isinstance(image, nibabel.Nifti1Pair):
                raise ValueError(f"it is a {type(image).__name__}")
            check_size(path, math.prod(image.shape))
            _check_data_size(data_path, image.dataobj)
            return image, as_array(str(path), image.dataobj.get_unscaled(), "iufc")
        except InputError:
            raise
        except (*format_errors, EOFError, ValueError, OverflowError, zlib.error) as error:
            raise InputError(f"{path} is not a whole NIfTI volume: {error}") from error


def _check_data_size(path: Path, proxy: Any) -> None:
    """nibabel allocates what the header claims before it reads."""
    expected_size = proxy.offset + math.prod(proxy.shape) * proxy.dtype.itemsize
    size = path.stat().st_size
    if path.suffix.lower() == ".gz":
        if expected_size <= 4 * size:  # Not worth decompressing twice
            return
        with gzip.open(path) as file:
            size = file.seek(expected_size)
    if size < expected_size:
        raise InputError(
            f"{path} is truncated: it holds {size:,} bytes, and its header needs {expected_size:,}"
        )


def _create_output(target: Path, image: Any, input_sidecar: Path) -> Output:
    import nibabel

    check_suffix(target, SUFFIXES + _PAIR_SUFFIXES)
    paths = _get_paths(target)
    is_nifti2 = isinstance(image, nibabel.Nifti2Pair | nibabel.Nifti2Image)
    image_class = getattr(nibabel, f"Nifti{2 if is_nifti2 else 1}{'Pair' if 'header' in paths else 'Image'}")
    sidecar = bids.get_sidecar_path(target)
    # The result has the input's unit and acquisition. An existing file may be unrelated, so it is not replaced.
    sidecars = [sidecar] if input_sidecar.is_file() and not sidecar.exists() else []

    def write_result(result: np.ndarray) -> None:
        # Without an affine the header's qform and sform are preserved, and with a slope nothing is rescaled.
        copy = image_class(result, None, image.header)
        copy.header.set_slope_inter(image.dataobj.slope, image.dataobj.inter)
        # Every file is written and closed before the first replaces its target.
        with contextlib.ExitStack() as outputs, contextlib.ExitStack() as open_files:
            for path in sidecars:
                shutil.copyfile(input_sidecar, outputs.enter_context(files.atomic_output(path)))
            streams = {}
            for key, path in paths.items():
                scratch = outputs.enter_context(files.atomic_output(path))
                streams[key] = open_files.enter_context(nibabel.openers.ImageOpener(str(scratch), "wb")).fobj
            copy.to_file_map(copy.make_file_map(streams))

    return Output([*paths.values(), *sidecars], write_result)
