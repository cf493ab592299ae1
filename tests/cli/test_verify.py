"""The report describes the file as written, and `verify --solution` recomputes it from the files alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import manifoldmrf as mm
from manifoldmrf import samples
from tests.size_limit import limit_file_size

REPORT_FIELDS = ("energy", "lower_bound", "gap", "status")


@pytest.fixture
def solve_and_verify(command):
    """Returns the solving command's report, after checking that `verify --solution` repeats its fields."""

    def run(subcommand, source, output, *options):
        code, out, err = command(
            subcommand, source, "-o", output, "--certificate", "proof", "--json", *options
        )
        assert code == 0, err
        report = json.loads(out)
        code, out, err = command("verify", source, "proof", "--solution", output, "--json")
        verified, expected = (
            {name: fields[name] for name in REPORT_FIELDS} for fields in (json.loads(out), report)
        )
        assert verified.pop("status") == expected.pop("status")
        assert verified == pytest.approx(expected, rel=1e-9, abs=1e-11)
        assert (code, "outside --tol" in err) == (
            (0, False) if report["status"] == "certified" else (1, True)
        )
        return report

    return run


@pytest.fixture
def angles():
    angles = samples.noisy_angles(samples.fringes((14, 18), cycles=0.4), 0.3).astype(np.float32)
    np.save("in.npy", angles)
    return angles


@pytest.fixture
def pixels():
    pixels = np.random.default_rng(0).normal([90, 60, 40], 8, (12, 16, 3)).astype(np.uint8)
    Image.fromarray(pixels).save("in.png")
    return pixels


@pytest.mark.parametrize("tiles", [[], ["--tile", 8]])
@pytest.mark.parametrize("output", ["out.png", "out.jpg"])
def test_rounding_to_8_bits_is_reported(solve_and_verify, pixels, output, tiles):
    report = solve_and_verify("denoise", "in.png", output, "--mode", "chroma", "--weight", 0.02, *tiles)
    written = np.asarray(Image.open(output), float)
    assert report["energy"] == pytest.approx(mm.tv_model(pixels, "sphere", 0.02).energy(written), rel=1e-12)
    assert (report["status"], report["status_before_rounding"]) == ("gap_remains", "certified")
    assert report["gap"] > 1e-4 >= report["gap_before_rounding"]
    assert report["lower_bound"] <= report["energy_before_rounding"] < report["energy"]
    assert ("8-bit" if output == "out.png" else "JPEG") in report["note"]


@pytest.mark.usefixtures("pixels")
def test_plain_floats_keep_the_certified_status(solve_and_verify):
    report = solve_and_verify("denoise", "in.png", "out.npy", "--mode", "chroma", "--weight", 0.02)
    assert report["status"] == "certified"
    assert "note" not in report


def test_filled_grey_pixels_have_an_energy(solve_and_verify, pixels):
    pixels[3:6, 4:9] = 80
    Image.fromarray(pixels).save("in.png")
    report = solve_and_verify("denoise", "in.png", "out.png", "--mode", "hue", "--weight", 0.05, "--fill")
    assert report["lower_bound"] < report["energy"] < 2 * report["lower_bound"]


@pytest.mark.parametrize("tiles", [[], ["--tile", 10]])
def test_another_solution_is_not_certified(solve_and_verify, command, angles, tiles):
    report = solve_and_verify("denoise", "in.npy", "out.npy", "--weight", 0.3, *tiles)
    model = mm.tv_model(angles, "circle", 0.3)
    assert report["status"] == "certified"
    assert report["energy"] == pytest.approx(model.energy(np.load("out.npy")), rel=1e-12)

    code, out, _ = command("verify", "in.npy", "proof", "--solution", "in.npy", "--json")
    assert (code, json.loads(out)["status"]) == (1, "gap_remains")
    assert json.loads(out)["energy"] == pytest.approx(model.energy(angles), rel=1e-12)
    assert command("verify", "in.npy", "proof", "--solution", "in.npy", "--tol", 0.99)[0] == 0

    incomplete = np.load("out.npy")
    incomplete[9, 11] = np.nan
    for solution, message in [(incomplete, "no value at index [9, 11]"), (angles[1:], "shape")]:
        np.save("other.npy", solution)
        code, _, err = command("verify", "in.npy", "proof", "--solution", "other.npy")
        assert (code, message in err) == (2, True)


@pytest.mark.usefixtures("angles")
def test_a_solve_just_inside_the_tolerance_is_certified_as_written(command, monkeypatch):
    from manifoldmrf.cli import denoise_output

    evaluate, gaps = denoise_output.evaluate_point, []

    def evaluate_with_first_gap_above_tol(model, point, lower_bound):
        energy, gap = evaluate(model, point, lower_bound)
        gaps.append(gap)
        return energy, 1.001e-4 if len(gaps) == 1 else gap

    monkeypatch.setattr(denoise_output, "evaluate_point", evaluate_with_first_gap_above_tol)
    code, out, _ = command("denoise", "in.npy", "-o", "out.npy", "--weight", 0.3, "--json")
    assert (code, json.loads(out)["status"]) == (0, "certified")
    assert json.loads(out)["gap"] == gaps[1] < gaps[0]


@pytest.mark.usefixtures("angles")
def test_verify_prints_the_settings(command):
    np.save("confidence.npy", np.linspace(0.5, 2, 14 * 18).reshape(14, 18))
    options = [
        "--weight",
        0.25,
        "--data-term",
        "chordal",
        "--confidence",
        "confidence.npy",
        "--unit",
        "radians",
    ]
    assert command("denoise", "in.npy", "-o", "out.npy", "--certificate", "proof", *options)[0] == 0
    report = json.loads(command("verify", "in.npy", "proof", "--json")[1])
    expected = {
        "manifold": "circle",
        "weight": 0.25,
        "data_term": "chordal",
        "confidence": "0.5 to 2",
        "unit": "radians",
    }
    assert {name: report[name] for name in expected} == expected
    assert "chordal" in command("verify", "in.npy", "proof")[1]


def test_poses_and_labels_are_verified(solve_and_verify, command):
    graph = mm.pose.pose_graph([(0, 1), (1, 2), (2, 0)], [(1, 0, 2.1), (1, 0, 2.1), (1.2, 0, 2.0)])
    mm.pose.write_g2o("in.g2o", graph, mm.pose.chain_odometry(graph))
    assert solve_and_verify("pose", "in.g2o", "out.g2o", "--refine", "none")["status"] == "certified"
    assert command("verify", "in.g2o", "proof", "--solution", "in.g2o")[0] == 1

    mm.discrete.write_uai(mm.discrete.graph_model([[1, 2], [3, 1.5]], [(0, 1)], [[0, 1], [1, 0]]), "in.uai")
    assert solve_and_verify("solve", "in.uai", "labels.txt")["status"] == "certified"
    Path("labels.txt").write_text("1\n0\n")
    code, out, _ = command("verify", "in.uai", "proof", "--solution", "labels.txt", "--json")
    assert (code, json.loads(out)["energy"]) == (1, pytest.approx(6))


@pytest.mark.usefixtures("angles")
@pytest.mark.parametrize("options", [["--certificate", "proof"], ["--tile", 8], ["--plot", "view.png"]])
def test_a_size_limit_keeps_the_old_files(command, options):
    np.save("in.npy", np.load("in.npy").astype(float if "--tile" in options else np.float32))
    assert command("denoise", "in.npy", "-o", "out.npy", "--weight", 0.3, *options)[0] == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with limit_file_size(2000):
        code, _, err = command("denoise", "in.npy", "-o", "out.npy", "--weight", 0.2, *options)
    assert (code, "too large" in err) == (2, True)
    unchanged_paths = [path for path in before if path.name != "out.npy" or "--plot" not in options]
    assert [path.read_bytes() for path in unchanged_paths] == [before[path] for path in unchanged_paths]
