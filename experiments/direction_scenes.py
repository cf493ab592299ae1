"""Normal maps, meshes, series and photographs with a known ground truth, and the measures of error on them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

from experiments import photographs, scenes
from manifoldmrf import samples
from manifoldmrf.manifolds import circle, sphere


def compute_normals(heights: np.ndarray) -> np.ndarray:
    """Return the unit normals of a height field whose pixels have the side 1."""
    normals = np.dstack([*np.gradient(-heights), np.ones_like(heights)])
    return normals / sphere.norm(normals)[..., None]


def generate_heights(rng: np.random.Generator, size: int, scales: tuple[float, ...]) -> np.ndarray:
    """Generate random relief, to whose slopes of about 0.5 each of `scales` contributes equally."""
    fields = [ndimage.gaussian_filter(rng.normal(size=(size, size)), scale, mode="wrap") for scale in scales]
    return sum(field / np.std(np.gradient(field)) for field in fields) * 0.5 / len(scales) ** 0.5


def generate_normal_map(name: str, size: int, seed: int) -> np.ndarray:
    """Generate the normals of terrain ("elevation", "hills", "dunes", "mountains") or of creased objects.

    The objects are "roofs", which are planar, "ridges" in smooth terrain, and "spheres" before a background
    without data.
    """
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((size, size)) / size
    if name == "elevation":
        from matplotlib import cbook

        heights = cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"] / 40
        top, left = (rng.integers(0, side - size) for side in heights.shape)
        return compute_normals(heights)[top : top + size, left : left + size]
    if name == "roofs":
        return samples.cells((size, size), sphere.normalize(rng.normal([0, 0, 2], 0.7, (20, 3))), seed)
    if name == "ridges":
        normals = compute_normals(generate_heights(rng, size, (8,)))
        normals += samples.cells((size, size), rng.normal(0, 0.5, (10, 3)) * [1, 1, 0], seed)
        return normals / sphere.norm(normals)[..., None]
    if name == "spheres":
        normals, nearest = np.full((size, size, 3), np.nan), np.zeros((size, size))
        for row, column, radius in rng.uniform([0.2, 0.2, 0.12], [0.8, 0.8, 0.3], (7, 3)):
            depth = np.sqrt(np.maximum(radius**2 - (rows - row) ** 2 - (columns - column) ** 2, 0))
            is_visible, nearest = depth > nearest, np.maximum(depth, nearest)
            normals[is_visible] = np.dstack([rows - row, columns - column, depth])[is_visible] / radius
        return normals
    scales = {"hills": (8,), "dunes": (3,), "mountains": (1, 2, 4, 8, 16)}[name]
    return compute_normals(generate_heights(rng, size, scales))


class Mesh(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray

    def compute_face_normals(self, vertex_noise: float = 0.0, seed: int = 0) -> np.ndarray:
        """`vertex_noise` is the deviation of each coordinate, as a fraction of the mean edge length."""
        corners = self.vertices[self.faces]
        length = sphere.norm(corners - np.roll(corners, 1, axis=1)).mean()
        noise = np.random.default_rng([seed, 4]).normal(0, vertex_noise * length, self.vertices.shape)
        a, b, c = (corners + noise[self.faces]).transpose(1, 0, 2)
        return sphere.normalize(np.cross(b - a, c - a))

    def find_adjacent_faces(self) -> np.ndarray:
        """Return the pairs (E, 2) of faces that share a side."""
        sides = np.sort(np.dstack([self.faces, np.roll(self.faces, 1, axis=1)]), axis=-1).reshape(-1, 2)
        order = np.lexsort(sides.T)
        is_shared = (sides[order[1:]] == sides[order[:-1]]).all(axis=1)
        return np.column_stack([order[:-1][is_shared], order[1:][is_shared]]) // 3


def generate_mesh(name: str, side: int) -> Mesh:
    """Generate about 2 side^2 triangles of a "ball", "blob", "cube", "cylinder", "torus" or "terrain"."""
    if name in ("ball", "blob"):
        heights = 1 - (2 * np.arange(side**2) + 1) / side**2
        rings = circle.to_vectors(np.pi * (3 - 5**0.5) * np.arange(side**2))
        points = np.column_stack([rings * np.sqrt(1 - heights**2)[:, None], heights])
        hull = spatial.ConvexHull(points)
        is_inverted = np.linalg.det(points[hull.simplices]) < 0
        faces = np.where(is_inverted[:, None], hull.simplices[:, ::-1], hull.simplices)
        radii = 1 + 0.25 * (name == "blob") * np.prod(np.sin(4 * points + [1, 2, 3]), axis=1)
        return Mesh(points * radii[:, None], faces)
    if name == "cube":
        side = round(side / 6**0.5)
        u, v = np.indices((side + 1, side + 1)) * 2 - side
        top = np.dstack([u, v, np.full_like(u, side)])
        patches = [np.roll(patch, shift, -1) for patch in (top, -top[::-1]) for shift in range(3)]
        return _triangulate_patches(patches)
    u, v = np.indices((side + 1, side + 1)) / side
    if name == "terrain":
        heights = generate_heights(np.random.default_rng(side), side + 1, (5,))
        return _triangulate_patches([np.dstack([side * u, side * v, heights])])
    if name == "torus":
        radii, heights = 1 + 0.5 * np.cos(2 * np.pi * v), 0.5 * np.sin(2 * np.pi * v)
    else:
        radii, heights = np.interp(v, [0, 0.2, 0.8, 1], [0.4, 1, 1, 0.4]), np.interp(v, [0.2, 0.8], [0, 2])
    return _triangulate_patches([np.dstack([radii[..., None] * circle.to_vectors(2 * np.pi * u), heights])])


def _triangulate_patches(patches: list[np.ndarray]) -> Mesh:
    """Split the cells of grids of points (rows, columns, 3) into triangles, and merge coincident points."""
    points = np.stack(patches)
    vertices, indices = np.unique(points.reshape(-1, 3).round(9) + 0.0, axis=0, return_inverse=True)
    grid = indices.reshape(points.shape[:-1])
    a, b, c, d = grid[:, :-1, :-1], grid[:, 1:, :-1], grid[:, 1:, 1:], grid[:, :-1, 1:]
    return Mesh(vertices, np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3))


def generate_series(name: str, length: int, seed: int) -> np.ndarray:
    """Generate angles: "steps", a random "walk", smooth "turns", a "spin" with stops, or a fast "oscillation"."""
    rng, times = np.random.default_rng(seed), np.arange(length)
    levels = rng.uniform(-np.pi, np.pi, 20)[np.searchsorted(np.sort(rng.integers(0, length, 19)), times)]
    angles = {
        "steps": levels,
        "walk": np.cumsum(rng.normal(0, 0.15, length)),
        "turns": 20 * ndimage.gaussian_filter1d(rng.normal(size=length), 30),
        "spin": np.cumsum(0.3 * levels * (np.abs(levels) > 1)),
        "oscillation": np.sin(0.7 * times + 3 * np.sin(times / 50)),
    }
    return circle.wrap(angles[name])


def load_photograph(name: str, size: int) -> np.ndarray:
    """Return the central square of one of scikit-image's photographs, as 8-bit colours."""
    pixels = np.asarray(photographs.load_sample(name))
    top, left = ((side - size) // 2 for side in pixels.shape[:2])
    return pixels[top : top + size, left : left + size]


def apply_gaussian_filter(normals: np.ndarray, width: float) -> np.ndarray:
    smooth = ndimage.gaussian_filter(np.nan_to_num(normals), width, axes=(0, 1))
    return smooth / np.where(np.isnan(normals), np.nan, sphere.norm(smooth)[..., None])


def find_creases(normals: np.ndarray) -> np.ndarray:
    """Return the pixels next to a kink, where the second difference exceeds 0.3."""
    return np.any(
        [sphere.norm(ndimage.correlate1d(normals, [1, -2, 1], axis)) > 0.3 for axis in (0, 1)], axis=0
    )


def create_error_function(truth: np.ndarray, manifold: str = "sphere") -> Callable[[np.ndarray], float]:
    return lambda x: round(scenes.compute_rms_error(x, truth, manifold), 3)
