"""The properties of a picture that can be denoised: its colour, chroma, hue, normals or phase."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io import values
from manifoldmrf.io.angles import Angles, infer_angles
from manifoldmrf.io.reader_types import Reading
from manifoldmrf.io.storage import Storage
from manifoldmrf.manifolds import rgb, sphere
from manifoldmrf.manifolds.circle import TWO_PI
from manifoldmrf.models.angle_checks import Parts, compute_extent

_MODE_MANIFOLDS = {
    "rgb": "sphere",
    "chroma": "sphere",
    "hue": "circle",
    "normals": "sphere",
    "phase": "circle",
}


@dataclass(frozen=True)
class Colours:
    """Chromaticity and brightness together. A grey level is a colour with three equal channels."""

    white: int

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        colours = numbers if numbers.ndim == 3 else np.dstack([numbers] * 3)
        return rgb.embed_rgb(colours.astype(np.float64) / self.white)

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        colours = self.white * rgb.extract_rgb(x)
        return np.clip(colours if numbers.ndim == 3 else colours.mean(axis=-1), 0, self.white)


@dataclass(frozen=True)
class Chroma:
    """The direction of the colour. Its length, the brightness, is preserved."""

    white: int

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        brightness = sphere.norm(numbers)
        colours = np.maximum(x, 0) * brightness[..., None]
        # Colours too bright to store lose saturation, as clipping would darken them.
        is_too_bright = colours.max(axis=-1) > self.white
        chroma, length = x[is_too_bright], brightness[is_too_bright][:, None]

        def desaturate(grey_fraction: np.ndarray) -> np.ndarray:
            return sphere.normalize((1 - grey_fraction) * chroma + grey_fraction) * length

        grey = np.zeros_like(length)
        for iteration in range(1, self.white.bit_length() + 5):
            grey += 0.5**iteration * (
                desaturate(grey + 0.5**iteration).max(axis=-1, keepdims=True) > self.white
            )
        colours[is_too_bright] = np.minimum(
            desaturate(grey), self.white
        )  # The bisection ends slightly above white.
        return colours


@dataclass(frozen=True)
class Hue:
    """HSV's hue. Saturation and value are preserved, and a grey pixel has no data."""

    white: int

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        hsv = self._convert_to_hsv(numbers)
        return np.where(hsv[..., 1] > 0, TWO_PI * hsv[..., 0], np.nan)

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        from matplotlib.colors import hsv_to_rgb

        hsv = self._convert_to_hsv(numbers)
        hsv[..., 0] = np.nan_to_num(x) / TWO_PI % 1
        return np.where(np.isnan(x[..., None] + numbers), numbers, self.white * hsv_to_rgb(hsv))

    def _convert_to_hsv(self, numbers: np.ndarray) -> np.ndarray:
        from matplotlib.colors import rgb_to_hsv

        return rgb_to_hsv(np.nan_to_num(numbers) / self.white)


@dataclass(frozen=True)
class Normals:
    """n = 2 colour / white - 1. Black, white and the middle grey are backgrounds: no normal has those colours."""

    white: int

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        normals = 2 * numbers / self.white - 1
        is_grey = (numbers == numbers[..., :1]).all(axis=-1)
        normals[is_grey & ((np.abs(normals[..., 0]) == 1) | (np.abs(normals[..., 0]) < 0.01))] = np.nan
        return normals

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return (x + 1) / 2 * self.white


@dataclass(frozen=True)
class GreyPhase:
    """Angles as grey levels, in one channel or in three equal ones."""

    angles: Angles
    white: int

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        return self.angles.decode(numbers[..., 0] if numbers.ndim == 3 else numbers)

    def encode(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        levels = self.angles.encode(np.broadcast_to(x.T, numbers.T.shape).T, numbers)
        return self.angles.wrap_into(levels, 0, self.white)


def infer_coding(
    path: Path, sample: np.ndarray, storage: Storage, reading: Reading, parts: Parts | None = None
) -> values.Coding:
    """The coding of the property of a picture that `reading.mode` names."""
    mode = reading.mode
    if mode not in _MODE_MANIFOLDS:
        raise InputError(
            f"{path} is a picture; select what to denoise with --mode {'|'.join(_MODE_MANIFOLDS)}"
        )
    manifold, has_channels = _MODE_MANIFOLDS[mode], sample.ndim == 3
    if reading.manifold not in (None, manifold):
        raise InputError(f"--mode {mode} is on the {manifold}, so it takes no other --manifold")
    if sample.dtype.kind != "u" or sample.dtype.itemsize > 2 or sample.shape[2:] not in ((), (3,)):
        raise InputError(f"--mode is for grey or RGB pictures of 8 or 16 bits, and {path} is not one")
    white, storage = int(np.iinfo(sample.dtype).max), values.apply_nodata_option(storage, reading)
    if mode == "phase":
        if has_channels and np.any(sample != sample[..., :1]):
            raise InputError(f"{path} is not grey, so its levels are no phase; for colours use --mode hue")
        if not reading.has_unit_option:
            if white > 255 and not reading.is_resolved:
                _check_bit_depth(path, storage.decode(sample))
            reading = dataclasses.replace(reading, range=(0, white + 1))
        angles = infer_angles(path, sample, storage, reading, parts)
        return values.Coding(manifold, GreyPhase(angles, white), storage, has_channels)
    reading.reject_options(["unit", "period", "range"], f"--mode {mode} takes no unit")
    if mode == "rgb":
        return values.Coding(manifold, Colours(white), storage, has_channels)
    if not has_channels:
        raise InputError(f"{path} is a grey picture, so it has no {mode}; for angles use --mode phase")
    converters: dict[str, values.Converter] = {
        "chroma": Chroma(white),
        "hue": Hue(white),
        "normals": Normals(white),
    }
    return values.Coding(manifold, converters[mode], storage, has_channels=True)


def _check_bit_depth(path: Path, levels: np.ndarray) -> None:
    """Reject levels of fewer bits in a 16-bit picture, as cameras and scanners store 10, 12 or 14."""
    minimum, maximum = compute_extent([levels])
    bit_count = int(maximum).bit_length()
    if minimum < maximum and (bit_count <= 14 or (bit_count == 15 and maximum - minimum > 0.99 * 2**15)):
        raise InputError(
            f"the levels in {path} run from {minimum:g} to {maximum:g}, which needs only {bit_count} of its 16 "
            f"bits; give --range 0 {2**bit_count} for {bit_count}-bit data, or --range 0 65536"
        )
