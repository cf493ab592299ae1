"""Generated orientation maps, and distances that use SciPy's rotation groups instead of the package's."""

import numpy as np
from scipy import spatial
from scipy.spatial.transform import Rotation

GROUPS = {None: "C1", "mmm": "D2", "6/mmm": "D6", "m-3m": "O"}


def get_equivalents(quaternions, symmetry):
    """(n, 4) -> (n, G, 4)."""
    rotations = Rotation.from_quat(np.array(quaternions))
    return np.stack(
        [(rotations * operator).as_quat() for operator in Rotation.create_group(GROUPS[symmetry])], 1
    )


def compute_misorientations(first, second, symmetry):
    """Radians (n,) between the rows of two arrays of quaternions."""
    first, equivalents = first.reshape(-1, 1, 4), get_equivalents(second.reshape(-1, 4), symmetry)
    chords = np.minimum(*(np.linalg.norm(first - sign * equivalents, axis=-1) for sign in (1, -1)))
    return 4 * np.arcsin(chords.min(axis=1) / 2)


def scramble_equivalents(quaternions, symmetry, seed=0):
    rng, equivalents = np.random.default_rng(seed), get_equivalents(quaternions.reshape(-1, 4), symmetry)
    chosen = equivalents[
        np.arange(len(equivalents)), rng.integers(equivalents.shape[1], size=len(equivalents))
    ]
    return (chosen * rng.choice([-1, 1], (len(chosen), 1))).reshape(quaternions.shape)


def generate_map(shape=(24, 28), noise=0.01, gradient=0.0, grain_count=4, seed=1):
    """Voronoi grains: the true quaternions, the noisy ones and the labels. Angles are in radians."""
    rng, pixels = np.random.default_rng(seed), np.indices(shape).reshape(len(shape), -1).T
    labels = spatial.KDTree(rng.uniform(0, shape, (grain_count, len(shape)))).query(pixels)[1]
    bending = Rotation.from_rotvec(gradient * pixels @ rng.normal(size=(len(shape), 3)))
    truth = Rotation.random(grain_count, rng=rng)[labels] * bending
    noisy = truth * Rotation.from_rotvec(rng.normal(0, noise, (len(pixels), 3)))
    return truth.as_quat().reshape(*shape, 4), noisy.as_quat().reshape(*shape, 4), labels.reshape(shape)
