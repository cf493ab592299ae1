import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import manifoldmrf as mm
from tests.solvers.pose.scenes import UTM_ORIGIN, Scene, build_full_scene


@pytest.fixture
def run_json(command):
    def run(*arguments, expected_code=0):
        code, out, err = command(*arguments, "--json")
        assert code == expected_code, err
        return json.loads(out), err

    return run


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("output", ["out.g2o", "out.tum"])
def test_report_and_verify_describe_the_written_file(run_json, dim, output):
    scene = build_full_scene(dim, origin=UTM_ORIGIN)
    scene.write_file("in.g2o")
    report = run_json("pose", "in.g2o", "-o", output, "--certificate", "proof")[0]
    assert (report["status_before_refining"], report["status"]) == ("certified", "gap_remains")
    assert (report["landmarks"], report["observations"], report["priors"]) == (3, 9, 5)
    verified, err = run_json("verify", "in.g2o", "proof", "--solution", output, expected_code=1)
    expected = pytest.approx([report["energy"], report["gap"], report["chi2"]], rel=1e-6)
    assert [verified["energy"], verified["gap"], verified["chi2"]] == expected
    assert "refined to minimize chi2" in err
    if output == "out.g2o":
        written = mm.pose.read_g2o(output)
        costs = [
            scene.compute_cost(cost, written.vertices, written.landmark_vertices) for cost in ("F", "chi2")
        ]
        assert costs == pytest.approx([report["energy"], report["chi2"]], rel=1e-6)

    unrefined = run_json("pose", "in.g2o", "-o", output, "--refine", "none")[0]
    verified = run_json("verify", "in.g2o", "proof", "--solution", output)[0]
    assert [verified["energy"], verified["chi2"]] == pytest.approx(
        [report["energy_before_refining"], unrefined["chi2"]], rel=1e-6
    )
    assert unrefined["chi2"] > report["chi2"]


def test_verify_needs_every_landmark_and_the_fixed_values(command):
    build_full_scene(2).write_file("in.g2o")
    command("pose", "in.g2o", "-o", "out.g2o", "--certificate", "proof", "--refine", "none")
    lines = [
        line for line in Path("out.g2o").read_text().splitlines() if not line.startswith("VERTEX_XY 1001")
    ]
    for extra, message in [
        ("", "lacks 1 of the 3 landmarks"),
        ("VERTEX_XY 1001 0 0", "landmark 1001 differs"),
    ]:
        Path("edited.g2o").write_text("\n".join([*lines, extra]))
        code, _, err = command("verify", "in.g2o", "proof", "--solution", "edited.g2o")
        assert (code, message in err) == (2, True)


def test_ignored_records_are_counted_and_verified(command, run_json):
    path = Path(Scene(2).add_record("edge", 0, 4).write_file("in.g2o"))
    path.write_text(path.read_text() + "\nBR 0 9 1 2 1 1\nBR 1 9 1 2 1 1")
    code, _, err = command("pose", path, "-o", "out.g2o")
    assert (code, "--ignore BR" in err, Path("out.g2o").exists()) == (2, True, False)
    report = run_json("pose", path, "--ignore", "br", "--certificate", "proof")[0]
    verified, err = run_json("verify", path, "proof")
    assert (report["ignored_records"], verified["lower_bound"]) == (2, report["lower_bound"])
    assert "without 2 ignored records" in err


def test_certificate_of_the_pose_edges_alone_verifies_with_a_warning(run_json):
    scene = Scene(2).add_record("edge", 0, 4)
    result = mm.solve(mm.pose.read_g2o(scene.write_file("in.g2o")))
    dataclasses.replace(result.certificate, reading={"rejected": []}).save("proof")
    verified, err = run_json("verify", scene.observe_landmarks().write_file("in.g2o"), "proof")
    assert (verified["lower_bound"], "without 9 ignored records" in err) == (result.lower_bound, True)


def test_output_is_no_worse_than_the_input_vertices(run_json):
    """chi2 has several local minima in the angle, since it wraps each error."""
    edges = "EDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\nEDGE_SE2 0 1 1 0 3 1 0 0 1 0 0.5\n"
    graph_text = edges + "EDGE_SE2 0 1 1 0 -2 1 0 0 1 0 0.9\nVERTEX_SE2 0 0 0 0\n"
    for angle in np.linspace(-3, 3, 7):
        Path("in.g2o").write_text(f"{graph_text}VERTEX_SE2 1 1 0 {angle}")
        graph = mm.pose.read_g2o("in.g2o")
        assert run_json("pose", "in.g2o")[0]["chi2"] <= mm.pose.chi2(graph, graph.vertices) * (1 + 1e-12)


def test_expired_time_limit_skips_the_refinement(run_json):
    report, err = run_json("pose", build_full_scene(2).write_file("in.g2o"), "--time-limit", "0")
    assert ("status_before_refining" in report, "does not minimize chi2" in err) == (False, True)


@pytest.mark.parametrize("dim", [2, 3])
def test_plot_shows_landmarks_and_priors(command, dim):
    assert command("pose", build_full_scene(dim).write_file("in.g2o"), "--plot", "plot.png")[0] == 0
    with Image.open("plot.png") as picture:
        colours = np.asarray(picture.convert("RGB"), int)[: -picture.height // 8].reshape(-1, 3)
    for colour in ([44, 160, 44], [148, 103, 189]):
        assert (np.abs(colours - colour).sum(axis=1) < 60).any()


def test_robust_rejects_priors_and_observations_unless_trusted(command, run_json):
    scene = Scene(2, pose_count=12, landmark_count=4).observe_landmarks(8)
    for index in range(12):
        scene.add_record("gps", index)
    scene.add_record("gps", 5).add_record("observation", 3, 1).records[-1].value[:] += 9
    scene.records[-2].value[:] += 20
    scene.write_file("in.g2o")
    options = ["-o", "out.g2o", "--certificate", "proof", "--refine", "none"]
    report = run_json("pose", "in.g2o", "--robust", *options)[0]
    assert (report["rejected"], report["trusted"], report["status"]) == ([[5], [3, 1001]], 11, "certified")
    for name in ("in.g2o", "out.g2o"):
        assert run_json("verify", name, "proof", "--solution", "out.g2o")[0]["status"] == "certified"
    out = command("pose", "in.g2o", "--robust")[1]
    assert ("prior 5" in out, "observation 3 1001" in out) == (True, True)
    report = run_json("pose", "in.g2o", "--robust", "--trust", "odometry, priors", "--trust", "1001:3")[0]
    assert ([5] in report["rejected"], [3, 1001] in report["rejected"], report["trusted"] >= 25) == (
        False,
        False,
        True,
    )


@pytest.mark.parametrize(
    ("name", "pose_id", "position", "tolerance"),
    [
        ("gps_prior_records", 1, (500.613, 299.204), 1e-3),
        ("gps_edges", 1, (500.613, 299.204), 1e-3),
        ("ground_control_points_3d", 7, (114, 50 + np.sin(7), 10), 1e-6),
    ],
)
def test_priors_and_fixed_landmarks_set_the_frame(run_json, shared_data, name, pose_id, position, tolerance):
    """The planar positions are those of GTSAM's minimum."""
    run_json("pose", shared_data.parent / "cases" / "pose" / f"{name}.g2o", "-o", "out.g2o")
    written = mm.pose.read_g2o("out.g2o")
    assert np.linalg.norm(written.vertices[written.ids == pose_id][0, :-1, -1] - position) < tolerance


def test_plot_draws_edges_from_a_world_pose_as_priors():
    rows = [(5e5, 4e6, 0), (5e5, 4e6 + 2, 0), (2, 0, 0)]
    information = [np.diag([1, 1, 0]), np.diag([1, 1, 0]), np.eye(3)]
    graph = mm.pose.pose_graph(
        [(0, 1), (0, 2), (1, 2)], rows, information=information, vertices=np.zeros((3, 3)), fixed=[0]
    )
    axes = mm.plot.trajectories(graph, {"after": mm.solve(graph).x}, rejected=[1]).axes[0]
    points = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert (points["priors"], points["rejected priors"]) == ([[5e5, 4e6]], [[5e5, 4e6 + 2]])
    assert np.ptp(axes.get_xlim()) < 3
