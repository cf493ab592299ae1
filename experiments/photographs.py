"""Noisy chromaticity from a photograph, as in the experiments of Kenis, Laude and Patrinos."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import manifoldmrf as mm
from experiments import fields
from manifoldmrf import samples
from manifoldmrf._utils.files import translate_read_errors
from manifoldmrf.manifolds import sphere

WEIGHT = 0.3
NOISE = 75 / 256


class Photograph(NamedTuple):
    name: str
    clean: np.ndarray
    """(height, width, 3) from 0 to 1."""
    chroma: np.ndarray
    """Noisy unit vectors, and zero where there are no data."""

    def build_model(self) -> mm.TVModel:
        return mm.tv_model(self.chroma, "sphere", WEIGHT, "chordal", fill=True)

    def to_rgb(self, chroma: np.ndarray) -> np.ndarray:
        """Combine a chromaticity with the clean picture's brightness."""
        return np.clip(chroma * sphere.norm(self.clean)[..., None], 0, 1)


def add_chroma_noise(
    name: str,
    picture: Image.Image,
    size: tuple[int, int],
    keep: np.ndarray | None = None,
    noise: float = NOISE,
) -> Photograph:
    """Resize to (height, width), and add noise of `noise` times each pixel's brightness."""
    clean = np.asarray(picture.convert("RGB").resize(size[::-1], Image.Resampling.BICUBIC)) / 255
    chroma = samples.noisy(sphere.normalize(clean.reshape(-1, 3)).reshape(clean.shape), noise)
    chroma[~clean.any(axis=-1) | (False if keep is None else ~keep)] = 0
    return Photograph(name, clean, chroma)


def load_sample(name: str) -> Image.Image:
    """Load one of scikit-image's free photographs: coffee (Rachel Michetti), chelsea (Stefan van der Walt), astronaut (NASA)."""
    import skimage.data

    return Image.fromarray(getattr(skimage.data, name)())


def read_picture(path: Path) -> Image.Image:
    with translate_read_errors(path), Image.open(path) as picture:
        return picture.copy()


def load_experiments(args: argparse.Namespace) -> list[Photograph]:
    """Return the pictures of the paper's three experiments. The first has holes.

    Rooftop and Flowers are under --data. Freely licensed photographs replace them otherwise, and always Butterfly.
    """
    size = (24, 36) if args.quick else (200, 300)
    third = add_chroma_noise("astronaut", load_sample("astronaut").crop((0, 0, 512, 341)), size)
    if args.data is not None:
        photographs = []
        for name in ("rooftop", "flowers"):
            chroma = fields.load_field(f"{name}_chroma", args)
            clean = np.asarray(read_picture(args.data / "denoise" / f"{name}.png").convert("RGB")) / 255
            photographs.append(Photograph(name, clean[: chroma.shape[0], : chroma.shape[1]], chroma))
        return [*photographs, third]
    keep = samples.cells(size, np.arange(900) % 9 >= 2)
    return [
        add_chroma_noise("chelsea", load_sample("chelsea"), size, keep),
        add_chroma_noise("coffee", load_sample("coffee"), size),
        third,
    ]
