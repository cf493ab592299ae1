"""Colours as points in a small cap of the sphere S^3, where the geodesic model is vectorial total variation.

The map is the inverse stereographic projection of the RGB cube, with middle grey at the pole. It is conformal, and
its scale varies by under 5% within the cube.
"""

from typing import Any

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, raise_where
from manifoldmrf.manifolds import sphere

_RADIANS_PER_UNIT = 0.5


def embed_rgb(image: Any) -> np.ndarray:
    """Convert colours to unit vectors, so that `denoise(vectors, "sphere")` denoises chromaticity and brightness.

    A change from 0 to the maximum in one channel is a distance of about 0.5 radians.

    Args:
        image: Colours (..., 3), as uint8, uint16, or floats from 0 to 1. NaN or a masked entry means no data.

    Returns:
        Unit vectors (..., 4).

    Raises:
        InputError: `image` has another shape or type, or floats outside -1 to 2, which leaves room for noise.
    """
    colours = as_array("image", image, "iuf")
    if colours.shape[-1:] != (3,):
        raise InputError(f"image must have shape (..., 3), not {colours.shape}")
    if colours.dtype.kind != "f":
        if colours.dtype.kind == "i" or colours.itemsize > 2:
            raise InputError(f"image must hold uint8, uint16 or floats from 0 to 1, not {colours.dtype}")
        colours = colours / np.iinfo(colours.dtype).max
    colours = np.where(np.ma.getmask(image), np.nan, colours)
    raise_where((colours < -1) | (colours > 2), "image", colours, "from 0 to 1, apart from its noise")
    half = (colours.astype(np.float64) - 0.5) * (_RADIANS_PER_UNIT / 2)
    squares = sphere.dot(half, half)[..., None]
    return np.concatenate([2 * half, 1 - squares], axis=-1) / (1 + squares)


def extract_rgb(vectors: Any) -> np.ndarray:
    """Convert unit vectors back to colours. This is the inverse of `embed_rgb`.

    Args:
        vectors: Unit vectors (..., 4), such as `result.x`.

    Returns:
        Colours (..., 3) as floats, with 0 for black and 1 for white. They are not clipped to that range.

    Raises:
        InputError: `vectors` has another shape.
    """
    points = as_array("vectors", vectors, "f")
    if points.shape[-1:] != (4,):
        raise InputError(f"vectors must have shape (..., 4), not {points.shape}")
    return 0.5 + (2 / _RADIANS_PER_UNIT) * points[..., :3] / (1 + points[..., 3:])
