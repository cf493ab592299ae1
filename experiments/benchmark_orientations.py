"""Axes and rotations: real maps, a diffusion volume, an attitude series, and a tuned half-quadratic filter."""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from experiments import harness
from experiments.orientation_baselines import generate_grains, tune_half_quadratic

REFERENCE = {"weight": np.radians(0.5), "edge_cost": "truncated", "edge_scale": np.radians(10)}
GRAINS = [
    (0.5, 0.0, "linear"),
    (0.5, 0.03, "linear"),
    (0.5, 0.1, "linear"),
    (0.3, 0.2, "bent"),
    (1.0, 0.1, "bent"),
    (2.0, 0.1, "linear"),
]
"""The noise and the gradient in degrees, and the texture."""


def load_maps(directory: Path | None) -> dict[str, tuple[np.ndarray, str]]:
    """Quaternions and their symmetry, by name."""
    if directory is None:
        grains = generate_grains(200, 0.3, 0.05, "linear")
        return {"generated": (grains.to_quaternions(grains.noisy_deviations), "m-3m")}
    nickel = np.radians(np.loadtxt(directory / "orientation" / "nickel.ctf", skiprows=15, usecols=(5, 6, 7)))
    titanium = np.loadtxt(directory / "orientation" / "titanium.ang", usecols=(0, 1, 2))
    return {
        "nickel": (Rotation.from_euler("ZXZ", nickel).as_quat().reshape(243, 359, 4), "m-3m"),
        "titanium": (Rotation.from_euler("ZXZ", titanium).as_quat().reshape(200, 200, 4), "6/mmm"),
    }


def measure_solve(table: harness.Table, name: str, repeats: int, data: np.ndarray, **settings: Any) -> None:
    job = functools.partial(mm.denoise, data, **settings)
    result, seconds = harness.measure_time(job, repeats, warm_up=repeats > 1)
    table.add_row(
        input=name,
        weight=settings.get("weight", "auto"),
        status=str(result.status),
        energy=result.energy,
        lower_bound=result.lower_bound,
        gap=result.gap,
        seconds=seconds,
        microseconds_per_node=1e6 * seconds / len(result.model.data),
        chosen=result.chosen,
    )


def solve_maps(args: argparse.Namespace, table: harness.Table) -> None:
    for name, (data, symmetry) in load_maps(args.data).items():
        for settings in (REFERENCE, {}):
            measure_solve(
                table, name, 1 if args.quick else 3, data, manifold="rotation", symmetry=symmetry, **settings
            )


def solve_series(args: argparse.Namespace, table: harness.Table) -> None:
    if args.data is None:
        steps = np.random.default_rng(0).normal(0, 0.01, (9000, 3))
        data = Rotation.from_rotvec(np.sin(np.linspace(0, 20, 9000))[:, None] + steps).as_quat()
    else:
        path = args.data / "orientation" / "motion_capture.csv"
        data = np.loadtxt(path, delimiter=";", skiprows=2, usecols=(2, 3, 4, 1))
    for weight in ("auto", 0.01, 0.5):
        measure_solve(table, "series", 1 if args.quick else 3, data, manifold="rotation", weight=weight)


def solve_volume(args: argparse.Namespace, table: harness.Table) -> None:
    """It needs the real data."""
    if args.data is None:
        return
    import nibabel

    axes, anisotropy = (
        nibabel.load(args.data / "orientation" / f"dti_{name}.nii.gz").get_fdata() for name in ("V1", "FA")
    )
    measure_solve(table, "diffusion with FA", 1, axes.squeeze(), manifold="axis", confidence=anisotropy)
    measure_solve(table, "diffusion", 1, axes.squeeze(), manifold="axis")


def compare_with_half_quadratic(args: argparse.Namespace, table: harness.Table) -> None:
    for noise, gradient, texture in GRAINS:
        grains = generate_grains(64 if args.quick else 128, noise, gradient, texture)
        result = mm.denoise(grains.to_quaternions(grains.noisy_deviations), "rotation", symmetry="m-3m")
        truth = Rotation.from_quat(grains.to_quaternions(grains.true_deviations).reshape(-1, 4))
        errors = np.degrees((truth.inv() * Rotation.from_quat(result.x.reshape(-1, 4))).magnitude())
        table.add_row(
            noise=noise,
            gradient=gradient,
            texture=texture,
            error=errors.mean(),
            half_quadratic_error=tune_half_quadratic(grains),
            max_error=errors.max(),
            gap=result.gap,
        )


if __name__ == "__main__":
    parts = {
        "maps": solve_maps,
        "series": solve_series,
        "volume": solve_volume,
        "quality": compare_with_half_quadratic,
    }
    harness.run_parts("benchmark_orientations", __doc__, parts)
