"""The manifold and the confidence that a NIfTI volume of vectors implies."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from manifoldmrf import InputError, samples
from manifoldmrf.io.loading import read_source
from manifoldmrf.io.reader_types import Reading

nibabel = pytest.importorskip("nibabel")
VECTORS = samples.noisy(np.tile([0.6, 0, 0.8], (6, 6, 3, 1)), 0.1)
SIGNS = np.random.default_rng(0).choice([-1, 1], (6, 6, 3, 1))


def read_volume(values, name="in.nii", intent=0):
    image = nibabel.Nifti1Image(np.float32(values), np.eye(4))
    image.header["intent_code"] = intent
    image.to_filename(name)
    return read_source(name, Reading())


@pytest.mark.parametrize(
    ("values", "name", "intent", "expected"),
    [
        (VECTORS, "in.nii", 0, "sphere"),
        (VECTORS, "in.nii", 1007, "sphere"),
        (VECTORS, "in.nii", 2003, "axis"),
        (VECTORS, "dti_V1.nii.gz", 0, "axis"),
        (VECTORS * SIGNS, "in.nii", 0, "axis"),
        ((VECTORS * SIGNS)[:, :, :, None], "in.nii", 1007, "axis"),
        (np.full((6, 6, 3, 1, 4), 0.5), "in.nii", 1010, "rotation"),
        (3 * VECTORS, "echoes.nii", 0, "circle"),
    ],
)
def test_manifold_follows_the_intent_the_name_and_the_signs(values, name, intent, expected):
    source = read_volume(values, name, intent)
    assert (source.coding.manifold, source.stored.anisotropy) == (expected, None)


def test_lengths_of_scaled_eigenvectors_are_their_anisotropy():
    anisotropy = np.linspace(0.1, 0.9, 108).reshape(6, 6, 3)
    source = read_volume(VECTORS * SIGNS * anisotropy[..., None])
    assert source.coding.manifold == "axis"
    np.testing.assert_allclose(source.stored.anisotropy, anisotropy, rtol=1e-5)


def test_all_three_eigenvectors_are_rejected():
    with pytest.raises(InputError, match="all three eigenvectors"):
        read_volume(Rotation.random(24, rng=0).as_matrix().reshape(2, 3, 4, 3, 3))
