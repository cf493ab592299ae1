"""Information matrices, and the weights of F that they yield."""

import numpy as np

from manifoldmrf.models.pose_arrays import MIN_MAGNITUDE, ItemLocator, check_magnitudes, raise_at_first

# A singular matrix that was written with six digits can have a negative eigenvalue of this relative size.
_SEMIDEFINITE_TOLERANCE = 1e-5


def compute_chordal_weights(information: np.ndarray, locate: ItemLocator) -> tuple[np.ndarray, np.ndarray]:
    """Return SE-Sync's (kappa, tau), from the two diagonal blocks of symmetric information matrices.

    The weight of a singular block is 0, which is the limit of the formula.
    """
    check_magnitudes(information, locate)
    dim = 2 if information.shape[1] == 3 else 3
    blocks = information[:, dim:, dim:], information[:, :dim, :dim]
    kappa, tau = (
        _compute_harmonic_eigenvalue_mean(blocks[0]) / (dim - 1),
        _compute_harmonic_eigenvalue_mean(blocks[1]),
    )
    is_indefinite = np.zeros(len(information), bool)
    for weights, block in zip((kappa, tau), blocks, strict=True):
        if len(singular := np.flatnonzero(~(weights >= MIN_MAGNITUDE))):
            weights[singular], is_indefinite[singular[find_indefinite(block[singular])]] = 0, True
    raise_at_first(is_indefinite, locate, "the information matrix is not positive definite or semidefinite")
    return kappa, tau


def build_diagonal_information(kappa: np.ndarray, tau: np.ndarray, dim: int) -> np.ndarray:
    """Return the diagonal information matrices that yield `kappa` and `tau`."""
    diagonal = np.column_stack([tau] * dim + ([kappa] if dim == 2 else [2 * kappa] * 3))
    return diagonal[:, :, None] * np.eye(diagonal.shape[1])


def invert_definite(matrices: np.ndarray) -> np.ndarray:
    """Invert symmetric matrices, with NaN for one that is not positive definite. Avoids LAPACK, to be reproducible."""
    # In-place Gauss-Jordan inversion. All pivots are positive if and only if the matrix is positive definite.
    work = matrices.transpose(1, 2, 0).copy()
    with np.errstate(all="ignore"):
        for k in range(len(work)):
            pivot = np.where(work[k, k] > 0, work[k, k], np.nan)
            row = work[k] / pivot
            work -= work[:, k, None] * row
            work[k], work[:, k], work[k, k] = row, row, -1 / pivot
    return (0.0 - work).transpose(2, 0, 1)


def _compute_harmonic_eigenvalue_mean(blocks: np.ndarray) -> np.ndarray:
    """Return size / trace(inverse), or NaN unless positive definite."""
    size = blocks.shape[1]
    if size == 1:
        return blocks[:, 0, 0].copy()
    inverses = invert_definite(blocks)
    with np.errstate(all="ignore"):
        return size / sum(inverses[:, k, k] for k in range(size))


def find_indefinite(information: np.ndarray) -> np.ndarray:
    """Return the indices of matrices with a negative eigenvalue beyond rounding."""
    diagonal = np.diagonal(information, axis1=1, axis2=2)
    if np.count_nonzero(information) == np.count_nonzero(diagonal):
        return np.flatnonzero((diagonal < 0).any(axis=1))
    scale = np.sqrt(
        np.maximum(np.abs(diagonal), 1e-12 * np.abs(diagonal).max(axis=1, keepdims=True)) + MIN_MAGNITUDE
    )
    unit = information / (scale[:, :, None] * scale[:, None, :])
    return np.flatnonzero(
        np.isnan(invert_definite(unit + _SEMIDEFINITE_TOLERANCE * np.eye(unit.shape[1]))[:, 0, 0])
    )
