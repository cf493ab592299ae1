import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import manifoldmrf as mm
from tests.size_limit import limit_file_size
from tests.solvers.pose.helpers import save_graph

PLAIN_MINIMA = {2: (9.033503667, 5.867081395), 3: (35.459461939, 13.898562758)}
EQUIVALENT_FILES = (
    "plain_2d plain_3d fix_line_2d comments_2d blank_lines_2d crlf_3d id_gaps_2d ids_64bit_3d no_vertices_3d"
)
EQUIVALENT_FILES += " duplicate_edges_2d unnormalised_quaternions_3d decimal_comma_2d"
MINIMA = {name: PLAIN_MINIMA[int(name[-2])] for name in EQUIVALENT_FILES.split()} | {
    "reversed_edges_2d": (9.080713915, 5.549939579),
    "full_information_2d": (9.033503667, 4.567756485),
    "full_information_3d": (35.459461939, 18.838295345),
    "two_components_2d": (18.067007334, 2 * 5.867081395),
}


@pytest.fixture
def run_pose(command, tmp_path):
    """Run the command, and return its report and its messages."""

    def run(path, *options):
        code, out, err = command("pose", path, "-o", tmp_path / "out.g2o", "--json", *options)
        assert code == 0, err
        return json.loads(out), err

    return run


@pytest.mark.parametrize("name", MINIMA)
def test_edge_case_files_reach_their_minima(run_pose, shared_data, tmp_path, name):
    path, (energy, chi2) = shared_data / "pose" / "odd" / f"{name}.g2o", MINIMA[name]
    report = run_pose(path, "--refine", "none")[0]
    original, written = mm.pose.read_g2o(path), mm.pose.read_g2o(tmp_path / "out.g2o")
    assert (report["status"], report["components"]) == ("certified", 1 + name.startswith("two"))
    assert [report["energy"], original.energy(written.vertices)] == pytest.approx([energy] * 2, rel=1e-7)
    assert written.fingerprint == original.fingerprint
    assert (written.ids.tolist(), written.fixed.tolist()) == (original.ids.tolist(), original.fixed.tolist())
    if len(original.fixed):
        np.testing.assert_array_equal(written.vertices[original.fixed], original.vertices[original.fixed])
    report = run_pose(path)[0]
    refined = mm.pose.read_g2o(tmp_path / "out.g2o").vertices
    assert [report["chi2"], mm.pose.chi2(original, refined)] == pytest.approx([chi2] * 2, rel=1e-7)
    assert report["energy"] > report["energy_before_refining"] == pytest.approx(energy, rel=1e-7)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing_information_2d", "line 13: 6 information numbers expected, 0 found"),
        ("indefinite_information_2d", "line 12: the information matrix is not positive definite"),
        ("repeated_vertex_2d", "line 9: vertex 3 is already on line 4"),
        ("indefinite_cross_terms_3d", "line 12: the information matrix is not positive definite, so chi2"),
    ],
)
def test_invalid_files_are_rejected(command, shared_data, tmp_path, name, message):
    code, out, err = command(
        "pose", shared_data / "pose" / "odd" / f"{name}.g2o", "-o", tmp_path / "out", "--refine", "chi2"
    )
    assert (code, out) == (2, "")
    assert message in err
    assert not list(tmp_path.iterdir())


def test_indefinite_cross_terms_only_warn(run_pose, shared_data):
    report, err = run_pose(shared_data / "pose" / "odd" / "indefinite_cross_terms_3d.g2o")
    assert report["energy"] == pytest.approx(PLAIN_MINIMA[3][0], rel=1e-7)
    assert "warning" in err
    assert "line 12), so the output minimizes F" in err


@pytest.mark.parametrize("method", ["auto", "lifted"])
def test_verify_reproduces_the_bound(run_pose, command, tmp_path, method):
    path = save_graph(mm.pose.simulate(9, closures=1)[0])
    report = run_pose(path, "--method", method, "--refine", "none", "--certificate", tmp_path / "proof")[0]
    assert report["status"] == "certified"
    for graph in (path, tmp_path / "out.g2o"):
        code, out, _ = command("verify", graph, tmp_path / "proof", "--solution", "out.g2o", "--json")
        verified = json.loads(out)
        assert (code, verified["status"], verified["poses"]) == (0, "certified", 9)
        assert verified["lower_bound"] == report["lower_bound"]
        assert verified["energy"] == pytest.approx(report["energy"], rel=1e-12)
    assert command("verify", path, tmp_path / "proof", "--solution", path)[0] == 1
    code, _, err = command(
        "verify", save_graph(mm.pose.simulate(9, seed=1)[0], "other.g2o"), tmp_path / "proof"
    )
    assert code == 2
    assert "another" in err


@pytest.mark.parametrize("dim", [2, 3])
def test_robust_lists_and_plots_outliers_and_certifies_inliers(run_pose, command, tmp_path, dim):
    clean = mm.pose.simulate(64, dim)[0]
    graph = mm.pose.add_false_closures(clean, 3)
    path = save_graph(graph)
    report, err = run_pose(path)
    assert not report["plausible"]
    assert "try --robust" in err

    report, err = run_pose(
        path,
        "--robust",
        "--refine",
        "none",
        "--certificate",
        tmp_path / "proof",
        "--plot",
        tmp_path / "plot.png",
    )
    assert (report["rejected"], report["status"], err) == (graph.edges[-3:].tolist(), "certified", "")
    assert report["rejected_lines"][-1] == len(path.read_text().splitlines())
    assert report["energy"] == pytest.approx(mm.solve(clean).energy)
    assert mm.pose.read_g2o(tmp_path / "out.g2o").fingerprint == clean.fingerprint
    with Image.open(tmp_path / "plot.png") as picture:
        colours = np.asarray(picture.convert("RGB"), int).reshape(-1, 3)
    assert (np.abs(colours - [214, 39, 40]).sum(axis=1) < 60).any()
    _, out, err = command("verify", path, tmp_path / "proof", "--json")
    assert json.loads(out)["lower_bound"] == report["lower_bound"]
    assert "without its 3 rejected edges" in err
    assert "edge {} {}".format(*graph.edges[-1]) in command("pose", path, "--robust")[1]


def test_baselines_and_formats(run_pose, command, tmp_path):
    path = save_graph(mm.pose.simulate(9)[0])
    report = run_pose(path, "--method", "local", "--start", "odometry")[0]
    assert (report["lower_bound"], report["proof_covers"]) == (None, "nothing")
    for name, start in [("out.tum", "0 0.0 0.0 0.0"), ("out.graph", "VERTEX2 0")]:
        assert command("pose", path, "-o", tmp_path / name)[0] == 0
        assert (tmp_path / name).read_text().startswith(start)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--degree", "2"], "no option 'degree'"),
        (["--threshold", "5"], "needs --robust"),
        (["--trust", "none"], "--trust needs --robust"),
        (["--robust", "--trust", "0-1"], "or ID:ID, not '0-1'"),
        (["--robust", "--trust", f"0:{2**70}"], "no edge joins the ids 0 and"),
        (["--time-limit", "-1"], "time_limit"),
        (["--plot", "plot.txt"], "must end in"),
        (["-o", "in.g2o"], "also an input"),
    ],
)
def test_invalid_options_are_rejected(command, options, message):
    code, _, err = command("pose", save_graph(mm.pose.simulate(4)[0]), *options)
    assert code == 2
    assert message in err


def test_default_method_imports_no_compiler():
    script = "import sys; from manifoldmrf.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, "pose", save_graph(mm.pose.simulate(9, closures=1)[0])]
    modules = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout.split()
    assert not {"jax", "numba", "cvxpy", "matplotlib", "scipy.linalg"} & set(modules)


@pytest.mark.parametrize("name", ["out.g2o", "out.graph", "out.tum"])
def test_failed_write_preserves_the_previous_output(command, tmp_path, name):
    path = save_graph(mm.pose.simulate(30)[0])
    (tmp_path / name).write_text("old")
    with limit_file_size(600):
        code, out, err = command("pose", path, "-o", name)
    assert (code, out) == (2, "")
    assert f"cannot write {name}" in err
    assert (tmp_path / name).read_text() == "old"
    assert {file.name for file in tmp_path.iterdir()} == {path.name, name}
