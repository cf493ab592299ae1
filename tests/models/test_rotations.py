"""The forms of rotations, crystal phases, and vectors with random signs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from tests.orientation_cases import compute_misorientations, generate_map, scramble_equivalents

SETTINGS = {"manifold": "rotation", "weight": 0.01, "symmetry": "m-3m", "edge_cost": "truncated"}


def test_every_form_returns_in_that_form():
    quaternions = generate_map((40,))[1]
    rotations, mask = Rotation.from_quat(quaternions), np.arange(40) != 7
    expected = mm.denoise(quaternions, mask=mask, **SETTINGS)
    expected_matrices = Rotation.from_quat(expected.x[mask]).as_matrix()

    result = mm.denoise(rotations, mask=mask, **SETTINGS)
    np.testing.assert_allclose(result.x[mask].as_matrix(), expected_matrices, atol=1e-9)
    assert result.x[7].approx_equal(rotations[7])
    assert result.model.energy(result.x) == pytest.approx(expected.energy)

    matrices = np.where(mask[:, None, None], rotations.as_matrix(), np.nan)
    for result in (mm.denoise(matrices.tolist(), **SETTINGS), mm.solve(mm.tv_model(matrices, **SETTINGS))):
        np.testing.assert_allclose(result.x[mask], expected_matrices, atol=1e-9)
        assert np.isnan(result.x[7]).all()
        assert mm.verify(mm.tv_model(matrices, **result.certificate.settings), result.certificate) > 0


def test_labelled_and_lazy_matrices():
    xarray, dask_array = pytest.importorskip("xarray"), pytest.importorskip("dask.array")
    quaternions = generate_map((10, 12))[1]
    matrices = Rotation.from_quat(quaternions.reshape(-1, 4)).as_matrix().reshape(10, 12, 3, 3)
    expected = mm.denoise(matrices, **SETTINGS).x
    confidence = xarray.DataArray(np.ones((12, 10)), dims=("x", "y"))
    result = mm.denoise(
        xarray.DataArray(matrices, dims=("y", "x", "i", "j")), confidence=confidence, **SETTINGS
    )
    assert result.x.dims == ("y", "x", "i", "j")
    np.testing.assert_allclose(result.x, expected, atol=1e-9)
    np.testing.assert_allclose(
        mm.denoise(dask_array.from_array(matrices, 2), **SETTINGS).x, expected, atol=1e-4
    )


def test_phases_are_solved_separately_and_filled():
    data, phases = generate_map((10, 12), grain_count=1)[1], np.repeat([[0, 1]], 6, axis=1).repeat(10, axis=0)
    data[:, 6:] = scramble_equivalents(data[:, 6:], "6/mmm")
    settings = SETTINGS | {"symmetry": ["m-3m", "622"], "tol": 1e-8}
    result = mm.denoise(data, phases=phases, **settings)
    for columns, symmetry in ((slice(6), "m-3m"), (slice(6, 12), "6/mmm")):
        part = mm.denoise(data[:, columns], **settings | {"symmetry": symmetry})
        np.testing.assert_allclose(result.x[:, columns], part.x, atol=1e-5)

    holes, unknown = data.copy(), phases.copy()
    holes[3:5, 6:9], unknown[3:5, 7:9] = np.nan, -1
    filled = mm.denoise(holes, phases=unknown, fill=True, **settings | {"tol": 1e-4})
    np.testing.assert_array_equal(filled.model.settings["phases"], phases)
    assert compute_misorientations(filled.x[:, 6:], result.x[:, 6:], "6/mmm").max() < 0.02
    automatic = mm.denoise(holes, "rotation", symmetry=settings["symmetry"], phases=unknown, fill=True)
    np.testing.assert_array_equal(automatic.model.settings["phases"], phases)
    filled.certificate.save("proof")
    certificate = mm.load_certificate("proof")
    assert mm.verify(mm.tv_model(holes, **certificate.settings), certificate) == filled.lower_bound


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.ones((5, 3))}, "quaternions"),
        ({"data": np.ones((5, 3, 3))}, "orthogonal"),
        ({"data": [-np.eye(3)]}, "determinant 1"),
        ({"symmetry": ["m-3m", "6/mmm"]}, "several with phases"),
        ({"symmetry": ["m-3m", "6/mmm"], "phases": [0, 1, 2, 0, 0]}, r"phases\[2\] is 2"),
        ({"phases": [0, -1, 0, 0, 0]}, "at each node with data"),
        ({"phases": [0, 1]}, "phases has shape"),
        ({"manifold": "axis"}, "symmetry is for manifold='rotation'"),
        ({"replacements": np.ones((4, 4))}, "replacements has"),
        ({"replacements": "all"}, "unknown replacements"),
        ({"edge_cost": "tv", "edge_smoothing": 0.1}, "edge_smoothing is for"),
        ({"offsets": 0.1}, "need manifold='circle'"),
        ({"method": "ball"}, "only the methods auto and branches"),
        ({"labels": 10}, "without labels"),
    ],
)
@pytest.mark.parametrize("tiles", [{}, {"tile": 8}], ids=["whole", "tiles"])
def test_bad_input_names_its_cause(changes, message, tiles):
    if tiles and "labels" in changes:
        message = "tiles have no option"
    with pytest.raises(mm.InputError, match=message):
        mm.denoise(**{"data": np.ones((5, 4)), **SETTINGS, **changes, **tiles})


@pytest.mark.parametrize("shape", [(30,), (12, 12), (6, 6, 6)])
@pytest.mark.parametrize("components", [2, 3, 4])
def test_random_signs_are_refused_on_the_sphere(shape, components):
    rng = np.random.default_rng(0)
    coherent = rng.normal(1, 0.2, (*shape, components))
    flipped = coherent * rng.choice([-1, 1], (*shape, 1))
    for weight in ("auto", 0.1):
        with pytest.raises(mm.InputError, match="manifold='axis'"):
            mm.denoise(flipped, "sphere", weight)
    with pytest.raises(mm.InputError, match="flip sign"):
        mm.denoise(flipped, "sphere", 0.1, tile=8)
    assert len(mm.tv_model(flipped, "sphere", 0.1, signed=True).data) == np.prod(shape)
    for signed in (coherent, rng.normal(size=coherent.shape), rng.normal(0.5, 1, coherent.shape)):
        assert len(mm.tv_model(signed, "sphere", 0.1).data) == np.prod(shape)


def test_signs_are_compared_along_the_edges_and_inside_the_mask():
    vectors, is_even = np.tile([[1.0, 0, 0], [-1, 0, 0]], (20, 1)), np.arange(40) % 2 == 0
    edges = np.column_stack([np.arange(38), np.arange(2, 40)])
    assert len(mm.tv_model(vectors, "sphere", 0.1, edges=edges).edges) == 38
    assert len(mm.tv_model(vectors, "sphere", 0.1, mask=is_even).data) == 20
    with pytest.raises(mm.InputError, match="flip sign"):
        mm.tv_model(vectors, "sphere", 0.1, edges=edges - [0, 1])


def test_opposite_domains_are_signed_but_scattered_flips_are_not():
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, 0.2, (32, 32, 3))
    stripes = np.where(np.arange(32) // 6 % 2, -1, 1)[:, None, None]
    assert len(mm.tv_model(vectors * stripes, "sphere", 0.1).data) == 1024
    with pytest.raises(mm.InputError, match="flip sign"):
        mm.tv_model(vectors * np.where(rng.random((32, 32, 1)) < 0.03, -1, 1), "sphere", 0.1)
