"""The disk cache of numba kernels. A stale, damaged or unwritable cache costs a compilation and nothing else.

numba's own cache checks only the file that defines a kernel, although the compiled code includes the functions
and constants that it takes from other files. It also updates its index before the code that the index names.
"""

import contextlib
import functools
import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import atomic_output
from manifoldmrf._utils.source_hash import compute_package_hash

_CHECKSUM_BYTES = 32


@functools.cache
def compute_source_hash() -> bytes:
    """SHA-256 of every source file of the package, and of the versions that compile it."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    return hashlib.sha256(repr((versions, compute_package_hash())).encode()).digest()


class _EntryFiles:
    """One file for each signature of a kernel. Its checksum covers the source hash, so one test validates both."""

    def __init__(self, directory: str, kernel_name: str) -> None:
        self._directory, self._kernel_name = Path(directory), kernel_name

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self._get_path(key).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(payload):
                stored_key, code = pickle.loads(payload)
                return code if stored_key == key else None
        return None

    def save(self, key: Any, code: Any) -> None:
        payload = serialize.dumps((key, code))
        with atomic_output(self._get_path(key)) as scratch:
            scratch.write_bytes(self._compute_checksum(payload) + payload)

    def _get_path(self, key: Any) -> Path:
        return (
            self._directory / f"{self._kernel_name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"
        )

    @staticmethod
    def _compute_checksum(payload: bytes) -> bytes:
        return hashlib.sha256(compute_source_hash() + payload).digest()


class _SourceKeyedCache(caching.FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _EntryFiles(self.cache_path, self._impl.filename_base)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError, InputError):
            super().save_overload(sig, data)


def enable_cache(dispatcher: Any) -> Any:
    """Give a numba dispatcher this cache, if the source is readable and some cache directory is writable."""
    # The source is hashed now, while the files on disk are those that were imported.
    # numba raises a RuntimeError where it finds no writable directory.
    with contextlib.suppress(RuntimeError, OSError):
        if hasattr(dispatcher, "py_func") and compute_package_hash() is not None:
            dispatcher._cache = _SourceKeyedCache(dispatcher.py_func)
    return dispatcher
