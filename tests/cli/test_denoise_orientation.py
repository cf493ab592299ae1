"""Orientation maps, eigenvectors and quaternions through `denoise` and `verify`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.io.ebsd import map_files
from tests.io.ebsd.map_files import CUBIC, HEXAGONAL, compute_misorientation

TRUE_AXIS = np.array([0.6, 0, 0.8])


@pytest.fixture
def denoise(command):
    """Denoise a file, and check that `verify --solution` reproduces the report from the files."""

    def run_denoise(source, output, *options):
        code, out, err = command(
            "denoise", source, "-o", output, "--certificate", "proof", "--json", *options
        )
        assert (code, err) == (0, "")
        report = json.loads(out)
        code, out, err = command("verify", source, "proof", "--solution", output, "--json", "--tol", 1e-2)
        assert (code, err) == (0, "")
        for name in ("energy", "lower_bound"):
            assert json.loads(out)[name] == pytest.approx(report[name], rel=1e-12)
        assert "note" not in report
        return report

    return run_denoise


@pytest.mark.parametrize(("suffix", "is_hexagonal"), [(".ctf", False), (".ang", False), (".ang", True)])
def test_map_is_denoised_with_no_options(denoise, suffix, is_hexagonal):
    positions = map_files.list_positions(14, 16, is_hexagonal)
    _, truth, noisy = map_files.generate_grains(positions)
    noisy[50] = Rotation.from_rotvec([0.3, 0.2, 0.1]) * noisy[50]
    is_indexed = np.arange(len(positions)) != 90
    map_files.write_map("in" + suffix, positions, noisy, is_unindexed=~is_indexed)
    report = denoise("in" + suffix, "out" + suffix)
    assert (report["symmetry"], report["edge_cost"], report["replaced"]) == ("m-3m", "truncated", 1)
    (header, cells, before), (new_header, new_cells, after) = (
        map_files.parse_map(stem + suffix) for stem in ("in", "out")
    )
    assert (new_header, new_cells.tolist()) == (header, cells.tolist())
    np.testing.assert_array_equal(after[90].as_quat(), before[90].as_quat())
    errors = compute_misorientation(after, truth, CUBIC)[is_indexed]
    assert errors.mean() < 0.25
    assert errors.max() < 1
    # Each output is the equivalent nearest to its input.
    np.testing.assert_allclose(
        np.degrees((before.inv() * after).magnitude()),
        compute_misorientation(before, after, CUBIC),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("suffix", "is_hexagonal", "phase_column", "options"),
    [(".ctf", False, 0, []), (".ctf", False, 0, ["--tile", 32]), (".ang", True, 4, ["--weight", 0.02])],
)
def test_phases_are_independent_and_filled(denoise, suffix, is_hexagonal, phase_column, options):
    positions = map_files.list_positions(10, 12, is_hexagonal)
    phases = 1 + (positions[:, 0] > 2.6)
    # The phases differ by 2 degrees, so an edge between them would move both.
    truth = Rotation.from_euler("ZXZ", [[20, 50, 300], [20, 52, 300]], degrees=True)[phases - 1]
    is_unindexed = np.isin(np.arange(len(phases)), [25, 33])
    noise = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 1e-3, (len(phases), 3)))
    map_files.write_map("in" + suffix, positions, truth * noise, phases, is_unindexed)
    assert set(phases[is_unindexed]) == {1, 2}
    report = denoise("in" + suffix, "out" + suffix, "--fill", *options)
    assert report["symmetry"] == "m-3m,6/mmm"
    _, cells, after = map_files.parse_map("out" + suffix)
    np.testing.assert_array_equal(cells[:, phase_column].astype(int), phases)
    assert b"-1.000" not in cells
    for phase, group in enumerate([CUBIC, HEXAGONAL], 1):
        assert compute_misorientation(after, truth, group)[phases == phase].max() < 0.15


def test_map_energy_matches_the_definition(denoise):
    positions = map_files.list_positions(5, 6)
    map_files.write_map("in.ctf", positions, map_files.generate_grains(positions)[2])
    mask = np.ones((5, 6), bool)
    mask[4] = False
    np.save("mask.npy", mask)
    options = ["--weight", 0.01, "--edge-cost", "truncated", "--edge-scale", 0.2, "--mask", "mask.npy"]
    report = denoise("in.ctf", "out.ctf", *options)
    before, after = (map_files.parse_map(name)[2] for name in ("in.ctf", "out.ctf"))
    nodes = np.arange(24).reshape(4, 6)
    tails, heads = np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:])
    lengths = np.radians(compute_misorientation(after[tails], after[heads], CUBIC))
    residuals = np.radians(compute_misorientation(before, after, CUBIC))
    assert report["energy"] == pytest.approx(residuals @ residuals / 2 + 0.01 * lengths.clip(max=0.2).sum())
    assert report["status"] == "certified"
    np.testing.assert_array_equal(after[24:].as_quat(), before[24:].as_quat())
    denoise("in.ctf", "out.npy", *options)
    assert Rotation.from_quat(np.load("out.npy")[:4].reshape(-1, 4)).approx_equal(after[:24], 1e-8).all()


def generate_axes(shape, has_random_signs=True):
    rng = np.random.default_rng(0)
    vectors = TRUE_AXIS + rng.normal(0, 0.1, (*shape, 3))
    signs = rng.choice([-1, 1], (*shape, 1)) if has_random_signs else 1
    return np.float32(signs * vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def test_eigenvectors_are_axes_with_their_anisotropy(denoise):
    nibabel = pytest.importorskip("nibabel")
    vectors = generate_axes((8, 8, 4))
    vectors[0] = 0
    nibabel.Nifti1Image(vectors, np.eye(4)).to_filename("dti_V1.nii")
    nibabel.Nifti1Image(np.full((8, 8, 4), 0.5, np.float32), np.eye(4)).to_filename("dti_FA.nii.gz")
    report = denoise("dti_V1.nii", "out.nii")
    assert (report["manifold"], report["confidence"]) == ("axis", "dti_FA.nii.gz")
    result = nibabel.load("out.nii").get_fdata()
    assert not result[0].any()
    assert np.degrees(np.arccos(np.abs(result[1:] @ TRUE_AXIS).clip(max=1))).mean() < 3
    assert np.vecdot(result, vectors)[1:].min() > 0.9


def test_streamed_quaternions_keep_their_order_and_symmetry(denoise):
    _, truth, noisy = map_files.generate_grains(map_files.list_positions(8, 40))
    np.save("in.npy", noisy.as_quat(scalar_first=True).reshape(8, 40, 4))
    denoise(
        "in.npy",
        "out.npy",
        "--symmetry",
        "432",
        "--quaternion-order",
        "wxyz",
        "--tile",
        32,
        "--plot",
        "a.svg",
    )
    result = Rotation.from_quat(np.load("out.npy").reshape(-1, 4), scalar_first=True)
    assert compute_misorientation(result, truth, CUBIC).mean() < 0.25
    assert "output: KAM" in Path("a.svg").read_text()


def test_random_signs_are_never_silently_a_sphere(command):
    np.save("in.npy", generate_axes((8, 8)))
    for options in ([], ["--tile", 32]):
        code, _, err = command("denoise", "in.npy", "-o", "out.npy", *options)
        assert code == 2
        assert "--manifold axis" in err
    code, _, err = command("denoise", "in.npy", "-o", "out.npy", "--manifold", "sphere", "--weight", 0)
    assert code == 0
    assert "flip sign" in err


def generate_attitude(count=120):
    rng = np.random.default_rng(0)
    truth = Rotation.from_rotvec(np.repeat([[0.2, 0.4, 1.0], [0.5, 0.1, 1.2]], count // 2, axis=0))
    noisy = (truth * Rotation.from_rotvec(rng.normal(0, 0.02, (count, 3)))).as_quat()
    return truth, noisy * rng.choice([-1, 1], (count, 1))


def test_tum_trajectory_changes_only_its_quaternions(denoise):
    truth, noisy = generate_attitude()
    rows = [f"{1305031102.1753 + index:.6f} 1.3405 0.6266 1.6575 " for index in range(len(noisy))]
    text = "".join(
        row + "{:.4f} {:.4f} {:.4f} {:.4f}\n".format(*q) for row, q in zip(rows, noisy, strict=True)
    )
    Path("in.txt").write_text("# ground truth trajectory\n" + text)
    assert denoise("in.txt", "out.txt")["status"] == "certified"
    assert all(map(str.startswith, Path("out.txt").read_text().splitlines(), ["# ground truth", *rows]))
    result = np.loadtxt("out.txt")[:, 4:]
    np.testing.assert_allclose(np.linalg.norm(result, axis=1), 1, atol=1e-12)
    assert np.vecdot(result, noisy).min() > 0.99
    assert (truth.inv() * Rotation.from_quat(result)).magnitude().mean() < 0.015


def test_symmetry_applies_in_either_order_and_to_matrices(denoise):
    rotations = map_files.generate_grains(map_files.list_positions(2, 20), (HEXAGONAL,) * 2)[2]
    quaternions, options = rotations.as_quat(), ["--weight", 0.01, "--symmetry", "6/mmm"]
    np.save("last.npy", quaternions)
    np.save("matrices.npy", rotations.as_matrix())
    np.savetxt("first.csv", np.roll(quaternions, 1, axis=1), delimiter=",", header="qw,qx,qy,qz", comments="")
    energies = [
        denoise(name, "out_" + name, *options)["energy"] for name in ("last.npy", "matrices.npy", "first.csv")
    ]
    np.testing.assert_allclose(energies, energies[0], rtol=2e-4)
    expected = Rotation.from_quat(np.load("out_last.npy"))
    table = np.loadtxt("out_first.csv", delimiter=",", skiprows=1)
    assert Rotation.from_quat(table, scalar_first=True).approx_equal(expected, 1e-3).all()
    assert Rotation.from_matrix(np.load("out_matrices.npy")).approx_equal(expected, 1e-3).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --manifold rotation for quaternions"),
        (["--symmetry", "-3m"], "give --quaternion-order"),
        (["--symmetry", "cube", "--quaternion-order", "wxyz"], "unknown symmetry 'cube'"),
        (["--symmetry", "m-3m", "--manifold", "axis"], "--symmetry does not apply"),
        (["--manifold", "rotation", "--column", "1,2,3"], "quaternions of 4 components"),
    ],
)
def test_ambiguous_quaternions_ask_for_the_option(command, options, message):
    np.savetxt("in.csv", generate_attitude()[1], delimiter=",")
    code, _, err = command("denoise", "in.csv", "-o", "out.csv", *options)
    assert code == 2
    assert message in err
