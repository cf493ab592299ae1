"""Phase with no settings: its error beside filters tuned by the truth, unwrapping afterwards, time and memory."""

import argparse
import contextlib
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from skimage.restoration import denoise_tv_chambolle

import manifoldmrf as mm
from experiments import harness, phase_scenes, scenes
from experiments.metered import get_peak_memory
from manifoldmrf.manifolds import circle

FIRST_SEED = 2000
"""The selection's constants were tuned on the seeds 0 to 63 and 1000 to 1079."""


def compute_error(x: np.ndarray, truth: np.ndarray) -> float:
    """The root mean square in radians."""
    return float(np.radians(scenes.compute_rms_error(x, truth)))


def iterate_scenes(args: argparse.Namespace) -> Iterator[phase_scenes.PhaseScene]:
    count, size = (8, 64) if args.quick else (80, 160)
    return (phase_scenes.generate_scene(FIRST_SEED + index, size) for index in range(count))


def compare_with_filters(args: argparse.Namespace, table: harness.Table) -> None:
    """The ratios of the error to the best filter's, and to the input's."""
    outcomes = defaultdict(list)
    for scene in iterate_scenes(args):
        result = mm.denoise(scene.data, "circle")
        errors = [compute_error(x, scene.truth) for _, x in phase_scenes.iterate_filters(scene.data)]
        error, is_certified = compute_error(result.x, scene.truth), result.status == "certified"
        outcomes[scene.kind].append((error / min(errors), error / errors[0], is_certified))
        if error > min(errors) or not is_certified:
            row = {
                "scene": scene.description,
                "ratio": round(error / min(errors), 3),
                "status": result.status,
            }
            table.add_row(part="missed", kind=scene.kind, **row)
    for kind, rows in outcomes.items():
        ratios, input_ratios, certified = np.transpose(rows)
        table.add_row(
            part="filters",
            kind=kind,
            scenes=len(rows),
            certified=int(certified.sum()),
            below_filter=int((ratios <= 1).sum()),
            mean_ratio=round(gmean(ratios), 3),
            max_ratio=round(ratios.max(), 3),
            max_input_ratio=round(input_ratios.max(), 3),
        )


def measure_noise_free_terrain(args: argparse.Namespace, table: harness.Table) -> None:
    for height in (80, 100, 120, 200, 500):
        terrains = (
            phase_scenes.generate_terrain(np.random.default_rng(FIRST_SEED + index), 160, height)
            for index in range(1 if args.quick else 4)
        )
        changes = [compute_error(mm.denoise(circle.wrap(truth), "circle").x, truth) for truth in terrains]
        table.add_row(part="noise-free", ambiguity_height=height, max_change=round(max(changes), 3))


def compute_wrong_fraction(phase: np.ndarray, scene: phase_scenes.PhaseScene) -> float:
    """The fraction of the coherent pixels that snaphu unwraps to another cycle than most."""
    import snaphu

    with _silence_output():
        interferogram, coherence = np.exp(1j * phase).astype(np.complex64), scene.coherence.astype(np.float32)
        unwrapped, _ = snaphu.unwrap(
            interferogram, coherence, nlooks=max(scene.looks, 4), cost="smooth", init="mcf"
        )
    cycles = np.rint((unwrapped - scene.truth) / circle.TWO_PI)[coherence > 0]
    return 1 - np.unique_counts(cycles).counts.max() / cycles.size


@contextlib.contextmanager
def _silence_output() -> Iterator[None]:
    """snaphu's subprocess inherits the descriptor of standard output."""
    sys.stdout.flush()
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)


def compare_unwrapping(args: argparse.Namespace, table: harness.Table) -> None:
    """Needs `pip install snaphu`, whose licence is not permissive."""
    fractions = defaultdict(list)
    for scene in (each for each in iterate_scenes(args) if each.kind in ("terrain", "deformation")):
        filtered = (x for name, x in phase_scenes.iterate_filters(scene.data) if name == "Goldstein")
        outputs = (
            mm.denoise(scene.data, "circle").x,
            min(filtered, key=partial(compute_error, truth=scene.truth)),
        )
        fractions[scene.kind].append([compute_wrong_fraction(x, scene) for x in outputs])
    for kind, rows in fractions.items():
        own, goldstein = np.transpose(rows)
        table.add_row(
            part="unwrapping",
            kind=kind,
            scenes=len(rows),
            wrong_percent=round(100 * own.mean(), 2),
            goldstein_wrong_percent=round(100 * goldstein.mean(), 2),
            scenes_with_more=int((own > goldstein).sum()),
            max_excess_percent=round(100 * (own - goldstein).max(), 2),
        )


def compare_time(args: argparse.Namespace, table: harness.Table) -> None:
    """Against 200 iterations of scikit-image's TV on the real and imaginary parts, in float32."""
    for size in (128,) if args.quick else (384, 1000, 2000):
        rng = np.random.default_rng(FIRST_SEED)
        truths = {
            "terrain": phase_scenes.generate_terrain(rng, size, 300),
            "dense fringes": scenes.generate_phase_scene("dense", size, FIRST_SEED),
        }
        for name, truth in truths.items():
            data = scenes.simulate_interferogram(truth, 0.6, 4).astype(np.complex64)
            repeats, parts = 3 if size < 1000 else 1, np.stack([data.real, data.imag], axis=-1)
            result, seconds = harness.measure_time(partial(mm.denoise, data, "circle"), repeats, warm_up=True)
            run_peer = partial(denoise_tv_chambolle, parts, 0.5, eps=0, max_num_iter=200, channel_axis=-1)
            _, peer_seconds = harness.measure_time(run_peer, repeats)
            row = {"seconds": round(seconds, 2), "scikit_image": round(peer_seconds, 2)}
            table.add_row(part="time", scene=name, size=size, status=result.status, **row)


def _measure_memory(path: Path) -> int:
    data = np.load(path)
    mm.denoise(data[:400, :400], "circle")  # Imports and compiles.
    initial_peak = get_peak_memory()
    mm.denoise(data, "circle")
    return (get_peak_memory() - initial_peak) // data.size


def measure_memory(args: argparse.Namespace, table: harness.Table) -> None:
    """The peak above that of a solve of 400 x 400, in a new process."""
    size = 420 if args.quick else 1265
    truth = phase_scenes.generate_terrain(np.random.default_rng(FIRST_SEED), size, 300)
    with tempfile.TemporaryDirectory() as directory:
        np.save(
            path := Path(directory) / "in.npy",
            scenes.simulate_interferogram(truth, 0.6, 4).astype(np.complex64),
        )
        bytes_per_pixel, peak = harness.run_in_subprocess(_measure_memory, path)
    table.add_row(part="memory", size=size, bytes_per_pixel=bytes_per_pixel, peak_gb=round(peak / 1e9, 2))


if __name__ == "__main__":
    parts = {
        "filters": compare_with_filters,
        "noise_free": measure_noise_free_terrain,
        "unwrapping": compare_unwrapping,
        "time": compare_time,
        "memory": measure_memory,
    }
    harness.run_parts("benchmark_phase", __doc__, parts)
