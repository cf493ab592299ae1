import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from manifoldmrf.manifolds import rigid

EDGE = "EDGE_SE2 0 1 1 0 0.5 1 0 0 1 0 1\n"


@pytest.fixture
def parse_graph(tmp_path):
    def parse_text(text):
        (tmp_path / "typed.g2o").write_bytes(text.encode())
        return mm.pose.read_g2o(tmp_path / "typed.g2o")

    return parse_text


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("write", [mm.pose.write_g2o, mm.pose.write_toro])
def test_round_trip(tmp_path, dim, write):
    graph, truth = mm.pose.simulate(12, dim)
    roots = np.random.default_rng(0).normal(size=graph.information.shape)
    graph = mm.pose.pose_graph(
        graph.edges * 3 + 2**62, graph.given, information=roots @ roots.mT + np.eye(3 * dim - 3)
    )
    write(tmp_path / "graph", graph, truth)
    restored = mm.pose.read_g2o(tmp_path / "graph")
    for name in ("ids", "edges", "information"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(graph, name))
    np.testing.assert_allclose(restored.measurements, graph.measurements, atol=1e-14)
    np.testing.assert_allclose(restored.vertices, truth, atol=1e-14)


def test_toro_conventions(parse_graph):
    assert parse_graph("EDGE2 0 1 1 0 0 10 1 20 30 2 3\n").information[0].tolist() == [
        [10, 1, 2],
        [1, 20, 3],
        [2, 3, 30],
    ]
    information = " ".join(map(str, np.eye(6)[np.triu_indices(6)]))
    rotation = parse_graph(f"EDGE3 0 1 1 2 3 0.1 0.2 0.3 {information}\n").measurements[0, :3, :3]
    np.testing.assert_allclose(rotation, Rotation.from_euler("xyz", [0.1, 0.2, 0.3]).as_matrix())


def test_writer_preserves_unused_records(parse_graph, tmp_path):
    unused_records = ["# a comment", "FIX 1 9", "VERTEX_SEGMENT2D 9 1 2 3 4", "EQUIV 0 1"]
    with pytest.warns(mm.pose.PoseFileWarning, match="1 'VERTEX_SEGMENT2D' .from line 3"):
        graph = parse_graph(
            "\n".join([*unused_records, "VERTEX_SE2 1 0.1 0.2 7", "VERTEX_SE2 5 3 3 3", EDGE])
        )
    mm.pose.write_g2o(tmp_path / "out.g2o", graph, mm.solve(graph).x)
    lines = (tmp_path / "out.g2o").read_text().splitlines()
    assert {*unused_records, "VERTEX_SE2 1 0.1 0.2 7.0", "VERTEX_SE2 5 3.0 3.0 3.0"} < set(lines)
    assert len(lines) == len(unused_records) + 4


@pytest.mark.parametrize(
    "text",
    [
        EDGE.lower(),
        "\ufeff" + EDGE,
        EDGE.replace(" ", "\t "),
        EDGE.replace(".", ","),
        f"\r\r{EDGE[:-1]} # why\r",
    ],
)
def test_syntax_variants_give_the_same_graph(parse_graph, text):
    assert parse_graph(text).fingerprint == parse_graph(EDGE).fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no EDGE_SE2"),
        ("EDGE3 0 1 0 0 0 0 0 0 1 0", "line 1: 21 information numbers expected, 2 found"),
        (EDGE + EDGE[:-3], "line 2: 6 information numbers expected, 5 found"),
        (EDGE.replace("0.5", "nan"), "line 1: a number is not finite"),
        (EDGE.replace("0.5", "half"), "line 1: 'half' is not a number"),
        (EDGE.replace("0 1 1", "0.5 1 1"), "line 1: ids must be whole numbers"),
        (EDGE.replace("0 1 1", f"0 {2**64} 1"), "line 1: the id exceeds 64 bits"),
        (EDGE + EDGE.replace(" ", ";"), "line 2: .* separate fields by spaces"),
        (EDGE + "VERTEX_SE3:QUAT 0 0 0 0 0 0 0 1", "line 2: .* one dimension"),
        (EDGE + "FIX 4", "line 2: FIX names the pose 4"),
        (EDGE.replace("0 1\n", "0 -1\n"), "line 1: the information matrix is not positive definite"),
    ],
)
def test_parse_errors_name_the_line(parse_graph, text, message):
    with pytest.raises(mm.InputError, match=message):
        parse_graph(text)


@pytest.mark.parametrize("dim", [2, 3])
def test_tum_round_trip(tmp_path, dim):
    poses = mm.pose.simulate(9, dim)[1]
    mm.pose.write_tum(tmp_path / "poses.tum", poses, 1305031102.175304 + np.arange(9))
    table = np.loadtxt(tmp_path / "poses.tum")
    matrices = Rotation.from_quat(table[:, 4:]).as_matrix()
    np.testing.assert_allclose(
        rigid.assemble_poses(matrices[:, :dim, :dim], table[:, 1 : dim + 1]), poses, atol=1e-14
    )
    timestamps, restored = mm.pose.read_tum(tmp_path / "poses.tum")
    assert timestamps[0] == 1305031102.175304
    np.testing.assert_allclose(restored, rigid.assemble_poses(matrices, table[:, 1:4]), atol=1e-14)


def test_toro_information_refers_to_euler_angles(parse_graph, tmp_path):
    generator = np.random.default_rng(1)
    root, error = generator.normal(size=(6, 6)), generator.normal(0, 1e-4, 6)
    information = root @ root.T + np.eye(6)
    numbers = " ".join(map(str, information[np.triu_indices(6)]))
    graph = parse_graph(f"EDGE3 0 1 1 2 3 0.4 -0.7 2.1 {numbers}\n")
    offset = rigid.assemble_poses(Rotation.from_euler("xyz", error[3:]).as_matrix(), error[:3])
    poses = np.array([np.eye(4), graph.measurements[0] @ offset])
    expected = pytest.approx(error @ information @ error, rel=1e-3)
    assert mm.pose.chi2(graph, poses) == expected

    mm.pose.write_g2o(tmp_path / "converted.g2o", graph)
    converted = mm.pose.read_g2o(tmp_path / "converted.g2o")
    assert mm.pose.chi2(converted, poses) == expected
    mm.pose.write_toro(tmp_path / "back.graph", converted)
    assert (tmp_path / "back.graph").read_text().endswith(f" {numbers}\n")


def test_toro_information_defaults_to_the_identity(parse_graph):
    identity = " ".join(map(str, np.eye(6)[np.triu_indices(6)]))
    graph, explicit = (
        parse_graph("EDGE3 0 1 1 2 3 0 0 0.2\n"),
        parse_graph(f"EDGE3 0 1 1 2 3 0 0 0.2 {identity}\n"),
    )
    assert graph.fingerprint == explicit.fingerprint
    np.testing.assert_array_equal(graph.information[0], np.diag([1, 1, 1, 4, 4, 4]))
    # Stored certificates depend on these weights.
    assert (graph.kappa[0], graph.tau[0]) == (0.5, 1)


DATA_RECORDS = ["VERTEX_TAG {} 1 0 0", "ROBOTLASER1 0 {}", "VERTEX_ELLIPSE {} 0", "CUSTOM_DATA {} # note"]
STANDALONE_RECORDS = ["# comment {}", "PARAMS_SE2OFFSET {} 0 0 0", "EQUIV {} 1", "FIX 0"]


def list_attachments(lines):
    """Each data record with the element that g2o attaches it to."""
    attachments, element = [], None
    for line in lines:
        if line.startswith(tuple(record.split()[0] for record in DATA_RECORDS)):
            attachments.append((element, line))
        elif line.startswith(("VERTEX", "EDGE")):
            element = line
    return sorted(attachments, key=lambda attachment: attachment[0] or "")


@pytest.mark.filterwarnings("ignore::manifoldmrf.pose.PoseFileWarning")
@given(dim=st.sampled_from([2, 3]), is_toro=st.booleans(), seed=st.integers(0, 1000))
def test_rewriting_preserves_records_and_attachments(parse_graph, tmp_path, dim, is_toro, seed):
    write, path = mm.pose.write_toro if is_toro else mm.pose.write_g2o, tmp_path / "out"
    generator = np.random.default_rng(seed)
    write(path, *mm.pose.simulate(6, dim, closures=1, seed=seed))
    elements = [*path.read_text().splitlines(), "VERTEX_SEGMENT2D 98 1 2 3 4"]
    if dim == 2:
        elements += ["VERTEX_XY 99 1.0 2.0", "EDGE_SE2_XY 0 99 1 1 1 0 1"]
    extras = generator.choice(DATA_RECORDS + STANDALONE_RECORDS, 25)
    extras = [record.format(index) for index, record in enumerate(extras)]
    lines = generator.permutation(elements + extras).tolist()
    graph = parse_graph("\n".join(lines))
    write(path, graph)
    written = path.read_text().splitlines()
    assert sorted(written) == sorted(lines)
    assert list_attachments(written) == list_attachments(lines)

    edge = lines[graph.source.edge_lines[2] - 1]
    removed = [edge, *(record for element, record in list_attachments(lines) if element == edge)]
    expected = [attachment for attachment in list_attachments(lines) if attachment[0] != edge]
    write(path, graph, rejected=[2])
    written = path.read_text().splitlines()
    assert list_attachments(written) == expected
    assert written[-len(removed) :] == [f"# rejected: {line}" for line in removed]
    write(path, graph.without([2]))
    assert path.read_text().splitlines() == written[: -len(removed)]
