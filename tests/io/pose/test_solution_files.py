from pathlib import Path

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.cli.verify_pose import load_problem


@pytest.fixture
def solve_file(command):
    """Solve a graph with 64-bit ids and two pinned poses. Returns the `StoredProblem` and its minimum."""

    def solve(dim, *options, false_count=0):
        graph, truth = mm.pose.simulate(30, dim, closures=0.6)
        graph = mm.pose.add_false_closures(graph, false_count)
        graph = mm.pose.pose_graph(
            graph.edges + 2**62,
            graph.given,
            information=graph.information,
            vertices=truth,
            fixed=[2**62, 2**62 + 7],
        )
        mm.pose.write_g2o("in.g2o", graph)
        code, _, err = command(
            "pose", "in.g2o", "-o", "out", "--certificate", "proof", "--refine", "none", *options
        )
        assert code == 0, err
        problem = load_problem("in.g2o", mm.load_certificate("proof"))
        return problem, mm.solve(problem.model).energy

    return solve


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("output_format", ["g2o", "toro", "tum"])
def test_poses_are_matched_by_id(solve_file, dim, output_format):
    problem, minimum = solve_file(dim, "--format", output_format)
    lines = [line for line in Path("out").read_text().splitlines() if not line.startswith(("EDGE", "FIX"))]

    def read_lines(lines):
        Path("edited").write_text("\n".join(lines))
        return problem.read_solution("edited")[0]

    poses = problem.read_solution("out")[0]
    assert problem.model.energy(poses) == pytest.approx(minimum, rel=1e-12)
    np.testing.assert_array_equal(read_lines(lines[::-1]), poses)
    with pytest.raises(
        mm.InputError, match=f"lacks 1 of the 30 poses of in.g2o; the first has id {2**62 + 4}"
    ):
        read_lines(lines[:4] + lines[5:])
    tokens = lines[7].split()
    tokens[2] = repr(float(tokens[2]) + 1e-6)
    with pytest.raises(mm.InputError, match=f"pose {2**62 + 7} differs from its fixed value"):
        read_lines([*lines[:7], " ".join(tokens), *lines[8:]])


@pytest.mark.parametrize(
    ("output_format", "message"), [("g2o", "has 3-D poses"), ("tum", "not in the plane")]
)
def test_dimension_mismatch_is_rejected(solve_file, output_format, message):
    problem, _ = solve_file(2)
    solve_file(3, "--format", output_format)
    with pytest.raises(mm.InputError, match=message):
        problem.read_solution("out")


def test_duplicate_timestamp_is_rejected(solve_file):
    problem, _ = solve_file(2, "--format", "tum")
    Path("out").write_text(Path("out").read_text() * 2)
    with pytest.raises(mm.InputError, match="several poses with the timestamp"):
        problem.read_solution("out")


def test_settings_count_rejected_edges(solve_file):
    problem, _ = solve_file(2, "--robust", false_count=2)
    edge_count = len(mm.pose.read_g2o("in.g2o").edges)
    expected = {"group": "SE(2)", "poses": 30, "edges": edge_count - 2, "fixed_poses": 2, "rejected_edges": 2}
    assert problem.settings.items() >= expected.items()
