"""The denoising inputs: the published ones under --data, or generated substitutes of the same kind."""

import argparse

import numpy as np

import manifoldmrf as mm
from manifoldmrf import samples


def load_field(name: str, args: argparse.Namespace) -> np.ndarray:
    """Load one of flowers_chroma, rooftop_chroma, bullseye39_normals, vesuvius_phase and wind_direction."""
    if args.data is None:
        field = _generate_field(name)
    elif name == "wind_direction":
        field = np.radians(np.loadtxt(args.data / "denoise" / f"{name}.csv"))
    else:
        field = np.load(args.data / "denoise" / f"{name}.npy")
    if args.quick:
        return field[:2000] if field.ndim == 1 else field[:36, :36]
    return field


def build_phase_model(side: int, noise: float, seed: int = 0) -> mm.TVModel:
    """Build the chordal model, with weight 0.6, of a hill of `side` / 16 fringes plus `noise` in radians."""
    phase = samples.noisy_angles(samples.fringes((side, side), side / 16), noise, seed)
    return mm.tv_model(phase, "circle", 0.6, "chordal", unit="radians")


def _generate_field(name: str) -> np.ndarray:
    if name == "vesuvius_phase":
        return samples.noisy_angles(samples.fringes((426, 432), 12), 1.0)
    if name == "wind_direction":
        walk = np.cumsum(np.random.default_rng(0).normal(0, 0.05, 26_272))
        return np.radians(np.degrees(samples.noisy_angles(walk, 0.3)).round() % 360)
    if name == "bullseye39_normals":
        return samples.noisy(samples.balloons(39, 39), 0.2)
    chroma = samples.noisy(samples.balloons(seed=name == "rooftop_chroma"), 0.25)
    if name == "rooftop_chroma":
        chroma[samples.cells(chroma.shape[:2], np.arange(900) % 9 < 2)] = 0
    return chroma
