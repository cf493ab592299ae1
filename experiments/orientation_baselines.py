"""Generated crystal orientation maps, and the half-quadratic filter that they are compared with."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse, spatial
from scipy.sparse import linalg
from scipy.spatial.transform import Rotation

from manifoldmrf.models.graph import build_grid_edges


class Grains(NamedTuple):
    """A map in which each pixel is its grain's orientation times a small rotation."""

    labels: np.ndarray
    orientations: Rotation
    true_deviations: np.ndarray
    """Rotation vectors (pixels, 3)."""
    noisy_deviations: np.ndarray

    def to_quaternions(self, deviations: np.ndarray) -> np.ndarray:
        rotations = self.orientations[self.labels.ravel()] * Rotation.from_rotvec(deviations)
        return rotations.as_quat().reshape(*self.labels.shape, 4)


def generate_grains(side: int, noise: float, gradient: float, texture: str, seed: int = 0) -> Grains:
    """Voronoi grains of about 600 pixels. `noise` (per component) and `gradient` (per pixel) are in degrees.

    `texture` is "linear" for one gradient per grain, or "bent" for a smooth random field.
    """
    rng, count = np.random.default_rng(seed), side * side // 600
    pixels, centres = np.indices((side, side)).reshape(2, -1).T, rng.uniform(0, side, (count, 2))
    labels = spatial.KDTree(centres).query(pixels)[1]
    if texture == "linear":
        slopes = rng.normal(size=(count, 3, 2)) / np.sqrt(3)
        field = np.einsum("nij,nj->ni", slopes[labels], pixels - centres[labels])
    else:
        field = ndimage.gaussian_filter(rng.normal(size=(side, side, 3)), (8, 8, 0))
        field = field.reshape(-1, 3) / np.sqrt(3 * np.mean(np.diff(field, axis=0) ** 2))
    truth = np.radians(gradient) * field
    noisy = truth + np.radians(noise) * rng.normal(size=truth.shape)
    return Grains(labels.reshape(side, side), Rotation.random(count, rng=rng), truth, noisy)


def filter_half_quadratic(grains: Grains, weight: float, epsilon: float) -> np.ndarray:
    """Minimize sum |x - y|^2 / 2 + weight sum sqrt(|x_u - x_v|^2 + epsilon^2) within the true grains."""
    edges, data = build_grid_edges(grains.labels.shape), grains.noisy_deviations
    edges = edges[np.equal(*grains.labels.ravel()[edges].T)]
    entries = np.tile([-1.0, 1.0], len(edges)), (np.arange(edges.size) // 2, edges.ravel())
    difference, x = sparse.csr_array(entries, (len(edges), len(data))), data
    for _ in range(8):
        stiffness = weight / np.hypot(np.linalg.norm(difference @ x, axis=1), epsilon)
        system = sparse.eye_array(len(data)) + difference.T @ (stiffness[:, None] * difference)
        x = linalg.splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A").solve(data)
    return x


def tune_half_quadratic(grains: Grains) -> float:
    """The least mean error in degrees over a grid of both parameters."""
    noise, best = np.std(grains.noisy_deviations - grains.true_deviations), np.inf
    for epsilon in noise * np.array([0.1, 0.5, 5.0]):
        previous = np.inf
        for weight in np.hypot(0.3 * noise, epsilon) * 1.6 ** np.arange(-1, 12):
            errors = filter_half_quadratic(grains, weight, epsilon) - grains.true_deviations
            if (error := np.linalg.norm(errors, axis=1).mean()) > 0.98 * previous:
                break
            previous = error
        best = min(best, previous, error)
    return float(np.degrees(best))
