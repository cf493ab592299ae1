"""The automatic settings for normals, meshes, series and photographs, against peers tuned by the ground truth.

The settings' constants were tuned with --split tuning. The default split has other seeds, sizes, noise and scenes.
"""

import argparse
import itertools
import time
from typing import Any

import numpy as np
from skimage.restoration import denoise_tv_chambolle

import manifoldmrf as mm
from experiments import direction_scenes, harness, scenes
from experiments.benchmark_quality import SOLVER_OPTIONS, search_best_weight
from experiments.direction_scenes import apply_gaussian_filter, create_error_function, find_creases

SPLITS: dict[str, dict[str, Any]] = {
    "tuning": {
        "seed": 0,
        "size": 96,
        "deviations": (0, 0.02, 0.1, 0.3),
        "meshes": (("ball", "blob", "cube", "cylinder"), 44, (0, 0.03, 0.1, 0.3)),
        "photographs": (("astronaut", "coffee"), (0, 5, 15, 40)),
    },
    "report": {
        "seed": 23,
        "size": 192,
        "deviations": (0, 0.04, 0.15, 0.25),
        "meshes": (("ball", "blob", "cube", "cylinder", "torus", "terrain"), 52, (0, 0.04, 0.17)),
        "photographs": (
            ("chelsea", "rocket", "immunohistochemistry", "hubble_deep_field"),
            (0, 5, 10, 25, 50),
        ),
    },
}
NORMAL_MAPS = ("elevation", "hills", "dunes", "mountains", "roofs", "ridges", "spheres")
SERIES = ("steps", "walk", "turns", "spin", "oscillation")


def denoise_with_defaults(
    data: np.ndarray, manifold: str, **options: Any
) -> tuple[mm.Result, dict[str, Any]]:
    """Return the result, and its columns of the table."""
    start = time.process_time()
    result = mm.denoise(data, manifold, **options)
    columns = {name: result.chosen[name] for name in ("noise", "offsets", "weight")}
    return result, columns | {
        "status": str(result.status),
        "cpu_seconds": round(time.process_time() - start, 2),
    }


def compare_normal_maps(args: argparse.Namespace, table: harness.Table) -> None:
    split = SPLITS[args.split]
    for name, deviation in itertools.product(NORMAL_MAPS, split["deviations"][:: 3 if args.quick else 1]):
        truth = direction_scenes.generate_normal_map(name, 64 if args.quick else split["size"], split["seed"])
        data, compute_error = (
            scenes.add_noise(truth, "sphere", deviation, 0, split["seed"]),
            create_error_function(truth),
        )
        result, columns = denoise_with_defaults(data, "sphere")
        gaussian = min(
            (apply_gaussian_filter(data, width) for width in np.geomspace(0.2, 6, 30)), key=compute_error
        )
        errors = {
            "input": compute_error(data),
            "auto": compute_error(result.x),
            "gaussian": compute_error(gaussian),
        }
        if name in ("roofs", "ridges", "spheres"):
            is_crease = find_creases(truth)
            compute_error = create_error_function(truth[is_crease])
            errors |= {
                "crease_auto": compute_error(result.x[is_crease]),
                "crease_gaussian": compute_error(gaussian[is_crease]),
            }
        table.add_row(part="normals", scene=name, deviation=deviation, **errors, **columns)


def compare_meshes(args: argparse.Namespace, table: harness.Table) -> None:
    names, side, vertex_noises = SPLITS[args.split]["meshes"]
    for name, vertex_noise in itertools.product(names[:: 2 if args.quick else 1], vertex_noises):
        mesh = direction_scenes.generate_mesh(name, 24 if args.quick else side)
        data, edges = (
            mesh.compute_face_normals(vertex_noise, SPLITS[args.split]["seed"]),
            mesh.find_adjacent_faces(),
        )
        compute_error = create_error_function(mesh.compute_face_normals())
        result, columns = denoise_with_defaults(data, "sphere", edges=edges)

        def compute_weight_error(weight: float) -> float:
            return compute_error(mm.denoise(data, "sphere", weight, edges=edges, **SOLVER_OPTIONS).x)  # noqa: B023

        best = (
            compute_weight_error(search_best_weight(compute_weight_error, 2 * vertex_noise))
            if vertex_noise
            else 0
        )
        errors = {"input": compute_error(data), "auto": compute_error(result.x), "best_weight": best}
        table.add_row(part="meshes", scene=name, vertex_noise=vertex_noise, **errors, **columns)


def compare_series(args: argparse.Namespace, table: harness.Table) -> None:
    split = SPLITS[args.split]
    for name, deviation in itertools.product(SERIES, split["deviations"]):
        truth = direction_scenes.generate_series(name, 20 * split["size"], split["seed"])
        data, compute_error = (
            scenes.add_noise(truth, "circle", deviation, 0, split["seed"]),
            create_error_function(truth, "circle"),
        )
        result, columns = denoise_with_defaults(data, "circle")
        errors = {"input": compute_error(data), "auto": compute_error(result.x)}
        table.add_row(part="series", scene=name, deviation=deviation, **errors, **columns)


def compare_photographs(args: argparse.Namespace, table: harness.Table) -> None:
    """The deviation is in 8-bit levels, and the columns are PSNRs in decibels."""
    split = SPLITS[args.split]
    names, deviations = split["photographs"]
    for name, deviation in itertools.product(names[: 1 if args.quick else None], deviations):
        truth = direction_scenes.load_photograph(name, 64 if args.quick else split["size"])
        noise = np.random.default_rng(split["seed"]).normal(0, deviation, truth.shape)
        noisy = np.clip(np.rint(truth + noise), 0, 255).astype(np.uint8)

        def compute_psnr(image: np.ndarray) -> float:
            squares = np.square(np.rint(255 * image.clip(0, 1)) - truth)  # noqa: B023
            return round(float(10 * np.log10(255**2 / max(squares.mean(), 1e-5))), 2)

        result, columns = denoise_with_defaults(mm.embed_rgb(noisy), "sphere")
        weights = max(deviation, 1) / 255 * np.geomspace(0.2, 2, 12)
        peer = max(compute_psnr(denoise_tv_chambolle(noisy, weight, channel_axis=-1)) for weight in weights)
        ratios = {
            "input": compute_psnr(noisy / 255),
            "auto": compute_psnr(mm.extract_rgb(result.x)),
            "skimage": peer,
        }
        table.add_row(part="photographs", scene=name, deviation=deviation, **ratios, **columns)


if __name__ == "__main__":
    parts = {
        "normals": compare_normal_maps,
        "meshes": compare_meshes,
        "series": compare_series,
        "photographs": compare_photographs,
    }
    harness.run_parts(
        "benchmark_directions", __doc__, parts, split={"choices": list(SPLITS), "default": "report"}
    )
