"""The table of file formats for fields, and the detection of a file's format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from manifoldmrf._utils import files
from manifoldmrf._utils.errors import InputError
from manifoldmrf.io import arrays, netcdf, volumes
from manifoldmrf.io.ebsd import maps
from manifoldmrf.io.picture import pictures
from manifoldmrf.io.raster import rasters
from manifoldmrf.io.reader_types import TIFF_SUFFIXES, Reading, Stored


@dataclass(frozen=True)
class Format:
    """A family of files with one reader."""

    description: str
    """A noun phrase for error messages."""
    suffixes: tuple[str, ...]
    """Those that identify the format without the file's content."""
    read: Callable[[Path, Reading, bool], Stored]
    """Takes the path, the options, and whether the file is a mask or a confidence."""
    options: tuple[str, ...] = ()
    """The format-specific fields of `Reading` that apply."""
    is_streamable: bool = False
    """It can be read and written by window."""


ARRAY = Format("an array", (".npy",), arrays.read_npy, is_streamable=True)
TABLE = Format(
    "a table",
    arrays.TABLE_SUFFIXES,
    arrays.read_text,
    ("column", "decimal"),
)
PICTURE = Format("a picture", pictures.SUFFIXES, lambda path, *_: pictures.read_stored(path), ("mode",))
VOLUME = Format("a volume", volumes.SUFFIXES, volumes.read_volume)
NETCDF = Format("a NetCDF file", netcdf.SUFFIXES, netcdf.read_variable, ("variable",))
ORIENTATION_MAP = Format("an orientation map", maps.SUFFIXES, maps.read_map)
RASTER = Format(
    "a raster", (), rasters.read_stored, ("mode", "band", "width", "dtype", "byte_order"), is_streamable=True
)
FORMATS = (ARRAY, TABLE, PICTURE, VOLUME, NETCDF, ORIENTATION_MAP, RASTER)


def detect_format(path: Path, reading: Reading, is_auxiliary: bool = False) -> Format:
    """The format of a file of data, or with `is_auxiliary` of a mask or a confidence.

    For data, an option of another format in `reading` is an InputError.
    """
    file_format = _match_format(path, reading, is_auxiliary)
    if not is_auxiliary:
        names = [name for each in FORMATS for name in each.options if name not in file_format.options]
        reading.reject_options(names, f"{path} is {file_format.description}")
    return file_format


def has_raster_layout(path: Path, reading: Reading) -> bool:
    """Whether the file itself, a header or --width gives the shape of a raster."""
    return path.suffix.lower() in TIFF_SUFFIXES or reading.width is not None or rasters.has_header(path)


def _match_format(path: Path, reading: Reading, is_auxiliary: bool) -> Format:
    with files.translate_read_errors(path), path.open("rb"):
        name = path.name.lower()
    if name.endswith(TIFF_SUFFIXES):
        content = pictures.classify_tiff(path)
        is_picture = content == "colour" or (content == "grey" and (is_auxiliary or reading.mode is not None))
        return PICTURE if is_picture and reading.band is None else RASTER
    for file_format in FORMATS:
        if name.endswith(file_format.suffixes):
            return file_format
    if volumes.is_pair(path):
        return VOLUME
    if arrays.is_text_table(path, reading):
        return TABLE
    if name.endswith((".hdr", ".xml", ".rsc", ".vrt")):
        raise InputError(f"{path} is a header; give the raster that it describes")
    if not (is_auxiliary or has_raster_layout(path, reading)):
        suffixes = ", ".join(suffix for each in FORMATS for suffix in each.suffixes)
        raise InputError(
            f"cannot tell the format of {path}: it has no ENVI, ISCE or ROI_PAC header, and its name ends in "
            f"none of {suffixes}; for raw complex64 values give --width"
        )
    return RASTER
