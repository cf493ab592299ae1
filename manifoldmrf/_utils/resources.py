"""The cores and the memory that are available to this process."""

import os
import sys
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_available_bytes() -> int:
    """The free memory, or a container's limit if that is less."""
    import psutil

    free = psutil.virtual_memory().available
    try:
        return min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    except (OSError, ValueError):  # There is no such file, or it says "max".
        return free


def release_free_memory() -> None:
    """glibc retains the memory that each thread has freed, in total hundreds of megabytes."""
    if sys.platform == "linux":
        import ctypes

        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
