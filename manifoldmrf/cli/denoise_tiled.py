"""The tile options of `denoise`, the choice of a tiled solve, and its working directory."""

from __future__ import annotations

import argparse
import contextlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.resources import get_available_bytes

if TYPE_CHECKING:
    from manifoldmrf.io.loading import Source
    from manifoldmrf.io.reader_types import Reading

MAX_UNTILED_VALUES = 2**22
"""A raster or array with more values is solved in tiles, as is a smaller one that might exceed the memory."""
_MIN_TILED_VALUES = 2**19
_MAX_BYTES_PER_VALUE = 4000
"""The peak memory of an untiled solve, which is highest for noisy phase with fringe offsets."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "tiles", "for rasters and arrays that are too large to solve whole, or with any of these options"
    )
    group.add_argument(
        "--tile", type=int, metavar="N", help="the longest side of a tile (default: 512 in an image)"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster (default: local threads)")
    group.add_argument("--workers", type=int, metavar="N", help="the number of tiles solved concurrently")
    group.add_argument(
        "--workdir", metavar="DIR", help="for intermediate tiles (default: the directory of OUT)"
    )


def read_source(args: argparse.Namespace, reading: Reading) -> Source:
    """Open the input. It is streamed by window if it is large or a tile option is set."""
    from manifoldmrf import tiling
    from manifoldmrf.io import loading, streams

    streamed_source = None
    if _has_tile_options(args) or (args.method in tiling.METHODS and args.labels is None):
        min_value_count = 0 if _has_tile_options(args) else _get_max_untiled_values() + 1
        streamed_source = streams.open_streamed(args.input, reading, min_value_count)
    return streamed_source or loading.read_source(args.input, reading)


def _get_max_untiled_values() -> int:
    return min(max(get_available_bytes() // _MAX_BYTES_PER_VALUE, _MIN_TILED_VALUES), MAX_UNTILED_VALUES)


def _has_tile_options(args: argparse.Namespace) -> bool:
    from manifoldmrf import tiling

    return any(getattr(args, name) is not None for name in tiling.OPTIONS)


@contextlib.contextmanager
def prepare_tile_options(args: argparse.Namespace, source: Source) -> Iterator[dict[str, Any]]:
    """Yield the tile options of `denoise`, if any. The working directory is removed unless the run can resume."""
    from manifoldmrf.io.streams import StreamedSource

    if not (_has_tile_options(args) or isinstance(source, StreamedSource)):
        yield {}
        return
    if source.stored.model_settings.get("edges") is not None:
        raise InputError(f"{args.input} is hexagonal or has omitted points, so it cannot be solved in tiles")
    from manifoldmrf.tiling.tile_store import PREFIX, lock_store

    output = Path(args.output)
    path, is_complete = Path(args.workdir or output.parent) / f"{output.name}.partial", False
    with lock_store(path):
        try:
            yield {
                "tile": args.tile,
                "scheduler": args.scheduler or "threads",
                "workers": args.workers,
                "workdir": path,
            }
            is_complete = True
        finally:
            if not is_complete and any(path.glob(f"{PREFIX}-*/tile-*.npz")):
                print(f"manifoldmrf: the same command resumes from the tiles in {path}", file=sys.stderr)
            else:
                for directory in path.glob(f"{PREFIX}-*"):
                    shutil.rmtree(directory)
                with contextlib.suppress(OSError):
                    (path / f"{PREFIX}.lock").unlink()
                    path.rmdir()
