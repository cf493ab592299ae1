import dataclasses
from pathlib import Path

import numpy as np
import pytest

import manifoldmrf as mm
from tests.solvers.pose.scenes import build_full_scene

EDGE = "EDGE_SE2 0 1 1 0 0.5 1 0 0 1 0 1\n"
ODOMETRY = "ODOMETRY 0 1 1 0 0.5 0.5 0 0 0.25 0 0.125\nLANDMARK 1 1 2 3 2 1 1\nLANDMARK2 0 1 2 3 4 1 4\n"


def parse_graph(text, **options):
    Path("typed.g2o").write_text(text)
    return mm.pose.read_g2o("typed.g2o", **options)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("has_source", [True, False])
def test_round_trip(dim, has_source):
    graph = mm.pose.read_g2o(build_full_scene(dim).write_file("in.g2o"))
    result = mm.solve(graph)
    graph = graph if has_source else dataclasses.replace(graph, source=None)
    mm.pose.write_g2o("out.g2o", graph, result.x, landmarks=result.landmarks)
    restored = mm.pose.read_g2o("out.g2o")
    assert restored.fingerprint == graph.fingerprint
    np.testing.assert_array_equal(restored.information, graph.information)
    np.testing.assert_array_equal(restored.landmark_vertices, result.landmarks)
    assert Path("out.g2o").read_text().startswith("VERTEX_SE2" if dim == 2 else "PARAMS_SE3OFFSET")

    rejected = [np.flatnonzero(graph.is_prior)[0], np.flatnonzero(graph.is_observation)[0]]
    mm.pose.write_g2o("out.g2o", graph, result.x, rejected=rejected)
    assert mm.pose.read_g2o("out.g2o").fingerprint == graph.without(rejected).fingerprint != graph.fingerprint
    mm.pose.write_toro("out.graph", graph, result.x)
    assert mm.pose.chi2(mm.pose.read_toro("out.graph"), result.x) == pytest.approx(
        mm.pose.chi2(graph, result.x)
    )


def test_covariances_are_inverted_and_ids_are_separate():
    graph = parse_graph(ODOMETRY)
    assert (graph.ids.tolist(), graph.landmark_ids.tolist()) == ([0, 1], [1])
    expected = [np.diag([2, 4, 8]), [[1, -1, 0], [-1, 2, 0], [0, 0, 0]], [[4, 1, 0], [1, 4, 0], [0, 0, 0]]]
    np.testing.assert_allclose(graph.information, expected)
    mm.pose.write_g2o("out.g2o", parse_graph(ODOMETRY.replace(".", ",").lower()))
    assert Path("out.g2o").read_text() == ODOMETRY
    with pytest.warns(mm.pose.PoseFileWarning, match="g2o needs distinct ids"):
        mm.pose.write_g2o("out.g2o", graph, convert=True)
    assert [line.split()[0] for line in Path("out.g2o").read_text().splitlines()] == [
        "EDGE_SE2",
        *["EDGE_SE2_XY"] * 2,
    ]
    assert mm.pose.read_g2o("out.g2o").fingerprint == graph.fingerprint


@pytest.mark.parametrize(
    "record", ["BR 0 5 0.1 2 0.1 0.1", "EDGE_RANGE 0 1 2 1", "EDGE_BEARING_SE2_XY 0 5 1 1", "range 0 1 2"]
)
def test_unsupported_measurement_is_an_error_unless_ignored(record):
    tag = record.split()[0]
    with pytest.raises(mm.InputError, match=f"1 '{tag}' .from line 2.*--ignore {tag}"):
        parse_graph(EDGE + record)
    graph = parse_graph(EDGE + record, ignore=tag)
    assert graph.fingerprint == parse_graph(EDGE).fingerprint
    mm.pose.write_g2o("out.g2o", graph)
    assert record in Path("out.g2o").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EDGE + "EDGE_SE2_XY 0 5 1 2 1 0", "line 2: 3 information numbers expected, 2 found"),
        (EDGE + "EDGE_SE2_XY 0 5 1 2 1 2 1", "line 2: the information matrix is not positive definite"),
        (EDGE + "LANDMARK 0 5 1 2 0 0 1", "line 2: the covariance matrix is not positive definite"),
        (EDGE + "EDGE_PRIOR_SE2_XY 0 inf 2 1 0 1", "line 2: a number is not finite"),
        (EDGE + "VERTEX_TRACKXYZ 5 1 2 3", "line 2: .* one dimension"),
        (EDGE + "VERTEX_XY 5 1 2\nVERTEX_XY 5 1 3", "line 3: vertex 5 is already on line 2"),
        (EDGE + "EDGE_SE2_XY 0 5 1 2 1 0 1\nFIX 5", "line 3: FIX names the landmark 5, which has no vertex"),
        (EDGE + "EDGE_PRIOR_SE2_XY 0 1 2 1 0 1\nFIX 1", "line 3: FIX names the pose 1, which has no vertex"),
        (EDGE + "LANDMARK2;0;5;1;2;1;0;1", "line 2: .* separate fields by spaces"),
        ("EDGE_SE3_TRACKXYZ 0 5 3 1 2 3 1 0 0 1 0 1", "line 1: the file has no PARAMS_SE3OFFSET 3"),
        ("PARAMS_SE3OFFSET 3 0 0\nEDGE_SE3_TRACKXYZ 0 5 3 1 2 3 1 0 0 1 0 1", "line 1: 7 values expected"),
        ("EDGE_PRIOR_XY 5 1 2 1 0 1", "has no pose"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(mm.InputError, match=message):
        parse_graph(text)


def test_position_prior_ignores_its_offset_as_in_g2o():
    with pytest.warns(mm.pose.PoseFileWarning, match="line 2: as in g2o"):
        graph = parse_graph("PARAMS_SE3OFFSET 0 1 0 0 0 0 0 1\nEDGE_SE3_XYZ_PRIOR 4 0 5 6 7 1 0 0 1 0 1")
    assert mm.solve(graph).x[0, :3, 3].tolist() == [5, 6, 7]
