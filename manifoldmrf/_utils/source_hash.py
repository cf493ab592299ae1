"""The hash of the package's source, which keys the disk caches of compiled code."""

import functools
import hashlib
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


@functools.cache
def compute_package_hash() -> bytes | None:
    """SHA-256 of every source file, or None if the source is unreadable. Call it first at import time."""
    digest = hashlib.sha256()
    try:
        for path in (paths := sorted(_PACKAGE_DIRECTORY.rglob("[!.]*.py"))):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    except OSError:
        return None
    return digest.digest() if paths else None
