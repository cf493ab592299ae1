"""Inverse-pole-figure (IPF) colours: the crystal direction along the specimen's z axis, in a fundamental sector."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb

from manifoldmrf.manifolds import rotations

# For each class that is not cubic: the sector's first azimuth and its width in degrees, and whether mirrors bound it.
_SECTORS = {
    "-1": (0, 360, False),
    "2/m": (0, 180, True),
    "2/m11": (-90, 180, True),
    "112/m": (0, 180, False),
    "mmm": (0, 90, True),
    "4/m": (0, 90, False),
    "4/mmm": (0, 45, True),
    "-3": (0, 120, False),
    "-3m": (-30, 60, True),
    "-31m": (0, 60, True),
    "6/m": (0, 60, False),
    "6/mmm": (0, 30, True),
}
_KEY_SIDE = 500


def compute_ipf_colours(quaternions: np.ndarray, laue_class: str) -> np.ndarray:
    """RGB colours (n, 3) of unit quaternions (n, 4). Equivalent orientations have the same colour."""
    return _colour_directions(rotations.from_quaternions(quaternions)[:, 2], laue_class)[0]


def draw_key(panel: Axes, laue_class: str) -> None:
    """Draw the sector in stereographic projection, with its corners labelled in the crystal's frame."""
    extent = 0.45 if laue_class in ("m-3", "m-3m") else 1.0
    v, u = np.mgrid[-extent : extent : _KEY_SIDE * 1j, -extent : extent : _KEY_SIDE * 1j]
    squared = u * u + v * v
    directions = (np.stack([2 * u, 2 * v, 1 - squared], axis=-1) / (1 + squared)[..., None]).reshape(-1, 3)
    colours, reduced = _colour_directions(directions, laue_class)
    is_inside = (np.abs(reduced - directions) < 1e-9).all(axis=1).reshape(u.shape)
    image = np.dstack([colours.reshape(*u.shape, 3), is_inside])
    panel.imshow(image, origin="lower", extent=(-extent, extent) * 2)
    labels = {"[001]": (0.0, 0.0), "[101]": (0.414, 0.0), "[111]": (0.366, 0.366)}
    if laue_class in _SECTORS:
        start, width, _ = _SECTORS[laue_class]
        labels = {"z": (0.0, 0.0)}
        for azimuth in {start % 360, (start + width) % 360}:
            name = {0: "x", 90: "y", 180: "-x", 270: "-y"}.get(azimuth, f"{(azimuth + 180) % 360 - 180}°")
            labels[name] = (np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth)))
    centre = np.array([u[is_inside].mean(), v[is_inside].mean()])
    for name, position in labels.items():
        offset = (position - centre) / max(np.linalg.norm(position - centre), 0.1 * extent)
        panel.annotate(name, position, 15 * offset, textcoords="offset points", ha="center", va="center")
    margin = 0.25 * extent
    panel.set_xlim(u[is_inside].min() - margin, u[is_inside].max() + margin)
    panel.set_ylim(v[is_inside].min() - margin, v[is_inside].max() + margin)
    panel.set_title(laue_class, fontsize="medium")
    panel.set_axis_off()


def _colour_directions(directions: np.ndarray, laue_class: str) -> tuple[np.ndarray, np.ndarray]:
    """The colours of unit vectors (n, 3), and their equivalents in the sector."""
    if laue_class == "m-3m":
        y, x, z = np.sort(np.abs(directions), axis=1).T
        return _saturate([z - x, np.sqrt(2) * (x - y), np.sqrt(3) * y]), np.stack([x, y, z], axis=-1)
    if laue_class == "m-3":
        cycle = (np.abs(directions).argmax(axis=1)[:, None] + np.arange(1, 4)) % 3
        x, y, z = np.take_along_axis(np.abs(directions), cycle, axis=1).T
        return _saturate([z - np.maximum(x, y), x, y]), np.stack([x, y, z], axis=-1)
    start, width, has_mirrors = _SECTORS[laue_class]
    x, y, z = np.where(directions[:, 2:] < 0, -directions, directions).T
    radius, position = np.hypot(x, y), (np.degrees(np.arctan2(y, x)) - start) / width
    position = 1 - np.abs(position % 2 - 1) if has_mirrors else position % 1
    azimuth, tilt = np.radians(start + width * position), np.arctan2(radius, z) / (np.pi / 2)
    reduced = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), z], axis=-1)
    if has_mirrors:
        return _saturate([1 - tilt, tilt * (1 - position), tilt * position]), reduced
    # The sector's two sides are equivalent, so the hue must be periodic.
    return hsv_to_rgb(np.stack([position, tilt.clip(0, 1), np.ones_like(z)], axis=-1)), reduced


def _saturate(channels: list[np.ndarray]) -> np.ndarray:
    weights = np.stack(channels, axis=-1).clip(0)
    return np.sqrt(weights / weights.max(axis=1, keepdims=True))
