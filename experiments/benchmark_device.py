"""The ball relaxation's overheads: new shapes, the command's start, time limits, hubs, and a GPU."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import manifoldmrf as mm
from experiments import harness, scenes
from manifoldmrf import samples


def generate_interferogram(shape: tuple[int, int]) -> np.ndarray:
    return scenes.simulate_interferogram(samples.fringes(shape, shape[0] / 24), 0.6, 2).astype(np.complex64)


def _solve_shapes(count: int) -> dict[str, Any]:
    import jax.numpy  # noqa: F401  (Its import is no cost of a shape.)

    shapes = np.random.default_rng(0).integers(24, 129, (count, 2))
    images, row = [samples.noisy(samples.balloons(*shape), 0.2) for shape in shapes], {}
    for name in ("first", "repeated"):
        start = time.process_time()
        _, row[name] = harness.measure_time(lambda: [mm.denoise(x, "sphere", 0.3, "chordal") for x in images])
        row[f"{name}_cpu"] = time.process_time() - start
    return row


def time_shapes(args: argparse.Namespace, table: harness.Table) -> None:
    with tempfile.TemporaryDirectory() as directory:
        for cache, count in (("empty", 20), ("filled", 20), ("filled", 100))[: 1 if args.quick else None]:
            with mock.patch.dict(os.environ, harness.get_cache_variables(Path(directory))):
                row, peak = harness.run_in_subprocess(_solve_shapes, 2 if args.quick else count)
            table.add_row(job="shapes", count=count, cache=cache, **row, peak_mb=peak // 10**6)


def time_command(args: argparse.Namespace, table: harness.Table) -> None:
    """Times are also given as multiples of the time of `import jax.numpy`."""
    import_jax = partial(subprocess.run, [sys.executable, "-c", "import jax.numpy"], check=True)
    _, import_seconds = harness.measure_time(import_jax, 3)
    jobs = {
        "default": (128, ()),
        "ball": (128, ("--weight", 0.3, "--data-term", "chordal", "--method", "ball")),
        "time limit 2": (300, ("--time-limit", 2, "--tol", 1e-9)),
    }
    for name, (size, options) in jobs.items():
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            np.save(directory / "in.npy", generate_interferogram((16, 16) if args.quick else (size, size)))
            arguments = ("denoise", directory / "in.npy", "-o", directory / "out.npy", *options)
            for cache in ("empty", "filled"):
                report = harness.run_command(*arguments, env=harness.get_cache_variables(directory))
                row = {key: report[key] for key in ("status", "seconds", "wall_seconds")}
                table.add_row(job=name, cache=cache, **row, imports=report["wall_seconds"] / import_seconds)


def time_hub(args: argparse.Namespace, table: harness.Table) -> None:
    for count in (200,) if args.quick else (2000, 20_000):
        data = samples.noisy(np.tile([0, 0, 1.0], (count, 1)), 0.5)
        leaves = np.arange(1, count)
        edges = np.r_[np.c_[leaves[:-1], leaves[1:]], np.c_[0 * leaves, leaves]]
        solve = partial(mm.denoise, data, "sphere", 0.1, edges=edges)
        result, seconds = harness.measure_time(solve, warm_up=True)
        table.add_row(job="hub", nodes=count, seconds=seconds, status=str(result.status), gap=result.gap)


def time_default_device(args: argparse.Namespace, table: harness.Table) -> None:
    """Large images on JAX's default device, with the result checked on the host."""
    import jax

    shape = (40, 60) if args.quick else (2000, 3000)
    colour = {"manifold": "sphere", "weight": 0.3, "data_term": "chordal"}
    jobs = {
        "colour": (samples.noisy(samples.balloons(*shape), 0.2), colour),
        "phase": (generate_interferogram(shape), {"manifold": "circle"}),
    }
    for name, (data, settings) in jobs.items():
        for call in ("first", "second", "third"):
            model, model_seconds = harness.measure_time(partial(mm.tv_model, data, **settings))
            result, seconds = harness.measure_time(partial(mm.solve, model))
            row = {"model_seconds": model_seconds, "solve_seconds": seconds, "status": str(result.status)}
            table.add_row(job=name, device=jax.devices()[0].device_kind, call=call, **row, gap=result.gap)
        bound_difference = mm.verify(model, result.certificate) / result.lower_bound - 1
        energy_difference = model.energy(result.x) / result.energy - 1
        table.add_row(job=name, host_bound_excess=bound_difference, host_energy_excess=energy_difference)


if __name__ == "__main__":
    parts = {
        "shapes": time_shapes,
        "command": time_command,
        "hub": time_hub,
        "device": time_default_device,
    }
    harness.run_parts("benchmark_device", __doc__, parts)
