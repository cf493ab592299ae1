"""XLA executables, cached in memory up to a fixed count and on disk.

JAX's persistent cache is global to the process, so a library cannot enable it for its own functions alone. It is also
read only after tracing and lowering, which take a quarter of the time of a compilation. A stale, damaged or
unwritable entry here costs a compilation and nothing else.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import sys
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from manifoldmrf._utils.files import atomic_output
from manifoldmrf._utils.source_hash import compute_package_hash
from manifoldmrf._utils.threads import start_in_background

MAX_LOADED_EXECUTABLES = 24
_MAX_STORED_EXECUTABLES = 400
_SUFFIX = ".xla"
_PACKAGE_HASH = compute_package_hash()

Executable = Callable[[list[jax.Array]], list[jax.Array]]
_executables: OrderedDict[tuple, Future[Executable]] = OrderedDict()
_lock = threading.Lock()


def get_default_device() -> Any:
    """The device of a new array in this thread, which `jax.default_device` can change."""
    return jax.device_put(np.zeros((), np.float32)).device


class CompiledFunction:
    """`jax.jit` for a function of pytrees, which returns the leaves of its result.

    64-bit types are enabled exactly if an argument is float64. Static fields need a `repr` that identifies them.
    """

    def __init__(
        self, function: Callable[..., Any], compiler_options: Mapping[str, Any] | None = None
    ) -> None:
        self._function, self._options = function, dict(compiler_options or {})

    def __call__(self, device: Any, *arguments: Any) -> list[jax.Array]:
        leaves, structure = jax.tree.flatten(arguments)
        executable = self._request_executable(device, leaves, structure).result()
        with jax.enable_x64(_has_float64(leaves)):
            return executable(jax.device_put(leaves, device))

    def start_compilation(self, device: Any, *arguments: Any) -> Future[Executable]:
        """Load or compile the executable for these arguments in the background, unless it is in memory."""
        return self._request_executable(device, *jax.tree.flatten(arguments))

    def _request_executable(self, device: Any, leaves: list[Any], structure: Any) -> Future[Executable]:
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = (self, device, structure, types)
        with _lock:
            future = _executables.pop(key, None)
            if future is None or (future.done() and future.exception() is not None):
                future = start_in_background(functools.partial(self._build, device, structure, types))
            _executables[key] = future
            if len(_executables) > MAX_LOADED_EXECUTABLES:
                _executables.popitem(last=False)
        return future

    def _build(self, device: Any, structure: Any, types: tuple) -> Executable:
        name, path = self._function.__name__, None
        # Loading is not a stable interface of jaxlib, so any error falls back to compiling.
        with contextlib.suppress(Exception):
            path = _get_entry_path(name, device, self._options, structure, types)
            if path is not None:
                return device.client.deserialize_executable(
                    zlib.decompress(path.read_bytes()), [device]
                ).execute

        def call_with_leaves(*leaves: jax.Array) -> list[jax.Array]:
            return jax.tree.leaves(self._function(*jax.tree.unflatten(structure, leaves)))

        # An executable from JAX's own cache serializes without its machine code. A unique name rules out a hit.
        call_with_leaves.__name__ = f"{name}_{secrets.token_hex(8)}"
        sharding = jax.device_put(np.float32(0), device).sharding
        specifications = [jax.ShapeDtypeStruct(*leaf_type, sharding=sharding) for leaf_type in types]
        with jax.enable_x64(_has_float64(specifications)), _bypass_jax_cache():
            jitted = jax.jit(call_with_leaves, keep_unused=True, compiler_options=self._options)
            compiled = jitted.lower(*specifications).compile()
        if path is not None:
            with contextlib.suppress(Exception):
                _store_entry(path, compiled.runtime_executable().serialize())  # type: ignore[union-attr]
        return lambda leaves: compiled(*leaves)


def _bypass_jax_cache() -> contextlib.AbstractContextManager:
    """Keeps this thread's executables out of JAX's cache, which would never find them again."""
    set_enabled = getattr(sys.modules.get("jax._src.config"), "enable_compilation_cache", None)
    return set_enabled(False) if callable(set_enabled) else contextlib.nullcontext()


def _has_float64(leaves: list[Any]) -> bool:
    return any(leaf.dtype == np.float64 for leaf in leaves)


def _get_entry_path(name: str, device: Any, *signature: Any) -> Path | None:
    """The file of one executable, in the directory of JAX's own cache if there is one. None disables the cache."""
    import platformdirs
    from jaxlib.xla_client import get_topology_for_devices

    if _PACKAGE_HASH is None or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    directory = jax.config.values["jax_compilation_cache_dir"]
    if not directory or "://" in str(directory):
        directory = platformdirs.user_cache_path("manifoldmrf") / "jax"
    # The topology includes the processor's instruction set.
    target = (get_topology_for_devices([device]).fingerprint(), device.client.platform_version, device.id)
    versions = (jax.__version__, jaxlib.__version__, np.__version__, os.environ.get("XLA_FLAGS"))
    digest = hashlib.sha256(_PACKAGE_HASH + repr((target, versions, signature)).encode())
    return Path(directory) / f"{name}.{digest.hexdigest()[:32]}{_SUFFIX}"


def _store_entry(path: Path, code: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as scratch:
        scratch.write_bytes(zlib.compress(code, 1))  # The format has a checksum.
    entries = sorted(path.parent.glob(f"*.{'?' * 32}{_SUFFIX}"), key=lambda entry: entry.stat().st_mtime)
    for entry in entries[:-_MAX_STORED_EXECUTABLES]:
        entry.unlink()
