"""Shared code of the benchmarks: arguments, timing, and a result table with hardware metadata."""

import argparse
import importlib.metadata
import json
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from experiments.metered import get_peak_memory
from manifoldmrf._utils.files import atomic_output
from manifoldmrf._utils.resources import get_core_count

_PACKAGES = (
    "manifoldmrf", "numpy", "scipy", "jax", "jaxlib", "numba", "cvxpy", "scs", "clarabel", "highspy", "qdldl",
    "scikit-image", "pymanopt", "l1tv", "gtsam", "gco-wrapper", "pymaxflow", "cholespy", "rasterio",
    "pytoulbar2", "snaphu",
)  # fmt: skip
"""The packages whose versions can change a result."""


def build_parser(description: str | None, part_names: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, metavar="DIR", help="real inputs (default: generated ones)")
    parser.add_argument("--out", type=Path, metavar="DIR", default=Path("results"), help="output directory")
    parser.add_argument("--quick", action="store_true", help="small sizes")
    if part_names:
        parser.add_argument(
            "--only", nargs="+", choices=part_names, default=part_names, help="the parts to run"
        )
    return parser


Part = Callable[[argparse.Namespace, "Table"], None]


def run_parts(
    name: str, description: str | None, parts: Mapping[str, Part], **options: dict[str, Any]
) -> None:
    """Parse the command line, and run the `parts` that --only names. `options` are extra argparse options."""
    parser = build_parser(description, list(parts))
    for option, keywords in options.items():
        parser.add_argument(f"--{option}", **keywords)
    args = parser.parse_args()
    table = Table(name, args.out)
    for part_name in args.only:
        parts[part_name](args, table)


def measure_time[T](job: Callable[[], T], repeats: int = 1, warm_up: bool = False) -> tuple[T, float]:
    """Return the result of `job`, and its median wall time in seconds."""
    if warm_up:
        job()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = job()
        times.append(time.perf_counter() - start)
    return value, statistics.median(times)


def run_command(*arguments: object, env: dict[str, str] | None = None) -> dict[str, Any]:
    """Run `manifoldmrf ARGUMENTS --json` in a subprocess. Returns its report, times and peak memory."""
    command_line = [sys.executable, "-m", "experiments.metered", *map(str, arguments), "--json"]
    process, seconds = measure_time(
        lambda: subprocess.run(
            command_line, capture_output=True, text=True, env=os.environ | (env or {}), check=False
        )
    )
    if process.returncode:
        raise RuntimeError(f"manifoldmrf {' '.join(command_line[3:])} failed: {process.stderr}")
    report, usage = map(json.loads, process.stdout.splitlines())
    return report | usage | {"wall_seconds": seconds}


def get_cache_variables(directory: Path) -> dict[str, str]:
    """Return the environment variables that store compiled kernels in `directory`."""
    return {"JAX_COMPILATION_CACHE_DIR": str(directory / "jax"), "NUMBA_CACHE_DIR": str(directory / "numba")}


def run_in_subprocess[T](job: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    """Run a module-level function in a subprocess. Returns its result, and the peak memory in bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_with_peak_memory, job, *arguments).result()


def _run_with_peak_memory[T](job: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    return job(*arguments), get_peak_memory()


def _get_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return match[1] if match else platform.processor()


class Table:
    """Result rows, printed when added and stored in OUT/NAME.json with the versions and the hardware."""

    def __init__(self, name: str, output_directory: Path, resume: str | None = None) -> None:
        """`resume` describes the run's settings. Stored rows with the same description are loaded."""
        output_directory.mkdir(parents=True, exist_ok=True)
        self.path = output_directory / f"{name}.json"
        self.rows: list[dict[str, Any]] = []
        if resume is not None and self.path.exists():
            stored = json.loads(self.path.read_text())
            self.rows = stored["rows"] if stored.get("run") == resume else []
        self.metadata = {
            "run": resume,
            "platform": f"{platform.system()} {platform.machine()}",
            "processor": _get_processor_name(),
            "cores": get_core_count(),
            "python": platform.python_version(),
            "packages": {
                package.name: package.version
                for package in importlib.metadata.distributions()
                if package.name.lower() in _PACKAGES
            },
        }

    def add_row(self, **row: Any) -> None:
        self.rows.append(row)
        cells = (
            f"{name}={value:.9g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in row.items()
            if not isinstance(value, list)
        )
        print("  ".join(cells), flush=True)
        with atomic_output(self.path) as temporary_path:
            temporary_path.write_text(
                json.dumps({"rows": self.rows, **self.metadata}, indent=1, default=lambda v: v.item())
            )
