"""Varied interferograms and MRI phase with a known truth. Each seed draws a scene's shape and its noise."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib import cbook
from scipy import fft, ndimage

from experiments import scenes
from manifoldmrf.manifolds import circle

KINDS = ("terrain", "deformation", "terrain", "deformation", "fault", "lake", "thin", "mri")


class PhaseScene(NamedTuple):
    kind: str
    description: str
    data: np.ndarray
    """Complex numbers, or angles."""
    truth: np.ndarray
    """Unwrapped, in radians."""
    coherence: np.ndarray | None = None
    looks: int = 1


def generate_terrain(rng: np.random.Generator, size: int, ambiguity_height: float) -> np.ndarray:
    """The phase of a part of matplotlib's sample elevation model (USGS), mirrored where it is too small."""
    elevation = np.rot90(cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"], rng.integers(4))
    elevation = np.pad(elevation, [(0, max(size - side, 0)) for side in elevation.shape], "reflect")
    row, column = (rng.integers(side - size + 1) for side in elevation.shape)
    return 2 * np.pi / ambiguity_height * elevation[row : row + size, column : column + size]


def generate_turbulence(rng: np.random.Generator, size: int, step_deviation: float) -> np.ndarray:
    """A random field with a power-law spectrum, whose steps have the standard deviation `step_deviation`."""
    frequency = np.hypot(*np.ix_(fft.fftfreq(2 * size), fft.rfftfreq(2 * size))).clip(1 / size)
    spectrum = fft.rfft2(rng.normal(size=(2 * size, 2 * size))) * frequency ** (-rng.choice([8, 9, 11]) / 6)
    field = fft.irfft2(spectrum)[:size, :size]
    return field * step_deviation / np.diff(field).std()


def generate_subsidence(rng: np.random.Generator, size: int) -> np.ndarray:
    """One to three Mogi sources, with up to 2 radians a pixel."""
    rows, columns = np.ogrid[:size, :size]
    phase = np.zeros((size, size))
    for _ in range(rng.integers(1, 4)):
        (row, column), depth = rng.uniform(0.2, 0.8, 2) * size, rng.uniform(10, 45)
        radius = np.hypot(rows - row, columns - column) / depth
        phase += rng.choice([-1, 1]) * rng.uniform(0.2, 1.6) * depth * (1 + radius**2) ** -1.5
    return phase


def generate_mri_scene(rng: np.random.Generator, size: int, is_complex: bool) -> PhaseScene:
    """The dipole field of a susceptibility map, under complex Gaussian noise and a varying magnitude."""
    shape = (size, size, round(0.75 * size))
    tissue = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(2, 4))
    susceptibility = ndimage.gaussian_filter(np.tanh(3 * tissue / tissue.std()), 0.6)
    frequencies = np.ix_(*map(fft.fftfreq, shape))
    dipole = 1 / 3 - frequencies[2] ** 2 / np.maximum(sum(axis**2 for axis in frequencies), 1e-12)
    field = fft.ifftn(fft.fftn(susceptibility) * dipole).real
    axes = np.ix_(*(np.linspace(-1, 1, side) for side in shape))
    background = sum(rng.normal(0, 3) * axis + rng.normal(0, 2) * axis**2 for axis in axes)
    truth, ratio = rng.uniform(0.3, 2) * field / field.std() + background, rng.choice([1.5, 3, 6, 15])
    noise = rng.normal(size=(2, *shape)) / ratio
    data = (1 + 0.4 * susceptibility) * np.exp(1j * truth) + noise[0] + 1j * noise[1]
    return PhaseScene(
        "mri", f"signal-to-noise ratio {ratio:g}", data if is_complex else np.angle(data), truth
    )


def generate_scene(seed: int, size: int = 160) -> PhaseScene:
    """The kind of scene is `KINDS[seed % len(KINDS)]`."""
    rng, kind = np.random.default_rng([seed, 15]), KINDS[seed % len(KINDS)]
    is_complex, blur = rng.random() < 0.65, rng.choice([0, 0, 0, 0.5, 0.7, 0.9])
    if kind == "mri":
        return generate_mri_scene(rng, round(1.2 * size ** (2 / 3)), is_complex)
    looks, mean_coherence = int(rng.choice([1, 2, 4, 4, 9, 20])), rng.uniform(0.2, 0.95)
    variation = ndimage.gaussian_filter(rng.normal(size=(size, size)), rng.uniform(4, 14))
    coherence = np.clip(mean_coherence + rng.choice([0, 0.1, 0.2]) * variation / variation.std(), 0.2, 0.95)
    if kind == "terrain" or (kind == "lake" and rng.random() < 0.5):
        height = rng.choice([100, 150, 200, 300, 500, 1000])
        truth, description = generate_terrain(rng, size, height), f"{height} m"
    else:
        step_deviation = rng.choice(
            [0.02, 0.05, 0.1, 0.2, 0.4] if kind == "deformation" else [0.02, 0.05, 0.1]
        )
        truth, description = generate_turbulence(rng, size, step_deviation), f"turbulence {step_deviation}"
        if kind == "fault":
            fault = scenes.generate_phase_scene("fault", size, seed)
            left = np.unwrap(fault[:, :1], axis=0)
            truth += left + np.cumsum(circle.wrap(np.diff(fault, prepend=fault[:, :1])), axis=1)
        else:
            truth += generate_subsidence(rng, size)
    rows, columns = np.ogrid[:size, :size]
    if kind == "lake":
        is_water = ndimage.gaussian_filter(rng.normal(size=(size, size)), 12)
        coherence = np.where(is_water > np.quantile(is_water, 0.85), 0.0, coherence)
    for angle in rng.uniform(0, np.pi, 4) if kind == "thin" else []:
        distance = (rows - size / 2) * np.cos(angle) + (columns - size / 2) * np.sin(angle)
        is_line = np.abs(distance - rng.uniform(-0.3, 0.3) * size) < rng.choice([0.5, 1, 1.5])
        truth, coherence = truth + rng.uniform(-2, 2) * is_line, np.where(is_line, 0.95, coherence)
    data = scenes.simulate_interferogram(truth, coherence, looks, blur, seed)
    has_texture = is_complex and rng.random() < 0.4
    if has_texture:
        texture = ndimage.gaussian_filter(rng.normal(size=(size, size)), rng.uniform(1, 5))
        data *= np.exp(0.6 * texture / texture.std())
    form = "phase" if not is_complex else "textured" if has_texture else "complex"
    description += (
        f", coherence {coherence.mean():.2f}+-{coherence.std():.2f}, {looks} looks, blur {blur}, {form}"
    )
    data = data.astype(np.complex64) if is_complex else np.angle(data).astype(np.float32)
    return PhaseScene(kind, description, data, truth, coherence, looks)


def iterate_filters(data: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The name and the output of 10 boxcar filters and, for an image, of 40 Goldstein filters."""
    z = data if data.dtype.kind == "c" else np.exp(1j * data)
    for width in (1, 3, 5, 7, 9, 11, 13, 15, 19, 25):
        yield "boxcar", scenes.apply_boxcar_filter(z, width)
    settings = itertools.product((0.5, 1, 1.5, 2, 3), (8, 16, 32, 64), (1, 3))
    for setting in settings if z.ndim == 2 else []:
        yield "Goldstein", scenes.apply_goldstein_filter(z, *setting)
