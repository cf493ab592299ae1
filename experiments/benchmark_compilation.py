"""The CPU time that each job spends compiling numba kernels on its first run, and the kernels that take longest."""

import argparse
import os
import tempfile
import threading
import time
from collections import Counter, defaultdict
from typing import Any
from unittest import mock

from numba.core import event

from experiments import harness
from experiments.jobs import JOBS


class CompilationTimer(event.Listener):
    """Sums each function's compile time, excluding that of its callees, and counts its signatures."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.signature_counts: Counter[str] = Counter()
        self._start_times: defaultdict[int, list[float]] = defaultdict(list)

    def on_start(self, _: event.Event) -> None:
        self._start_times[threading.get_ident()].append(time.thread_time())

    def on_end(self, compilation: event.Event) -> None:
        start_times = self._start_times[threading.get_ident()]
        seconds = time.thread_time() - start_times.pop()
        start_times[:] = [start_time + seconds for start_time in start_times]
        function = compilation.data["dispatcher"].py_func
        name = f"{function.__module__.removeprefix('manifoldmrf.')}.{function.__qualname__}"
        self.seconds[name] += seconds
        self.signature_counts[name] += 1


def measure_compilation(name: str, scale: float) -> dict[str, Any]:
    job, timer = JOBS[name], CompilationTimer()
    with event.install_listener("numba:compile", timer):
        result = job.solve(job.generate_input(scale))
    return {
        "method": result.method,
        "compile_seconds": round(sum(timer.seconds.values()), 2),
        "signatures": timer.signature_counts.total(),
        "functions": [
            (function, timer.signature_counts[function], seconds)
            for function, seconds in sorted(timer.seconds.items(), key=lambda item: -item[1])
        ],
    }


def main(args: argparse.Namespace) -> None:
    table = harness.Table("benchmark_compilation", args.out)
    for name in args.only:
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
            row, _ = harness.run_in_subprocess(measure_compilation, name, 0.01 if args.quick else args.scale)
        table.add_row(job=name, **row)
        for function, signature_count, seconds in row["functions"][: args.functions]:
            print(f"  {seconds:5.2f} s  {signature_count} x {function}")


if __name__ == "__main__":
    parser = harness.build_parser(__doc__, list(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="input size factor")
    parser.add_argument("--functions", type=int, default=0, help="how many of the slowest functions to list")
    main(parser.parse_args())
