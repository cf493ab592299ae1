import numpy as np
import pytest

import manifoldmrf as mm

ROWS = [[1, 0, 0.1], [1, 0, 0.2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": [[0, 1], [1, 1]]}, r"edges\[1\].*itself"),
        ({"edges": [[0.0, 1.0], [1.0, 2.0]]}, "integers"),
        ({"edges": []}, "at least one edge"),
        ({"measurements": ROWS[:1]}, "2 edges but 1"),
        ({"measurements": [[1, 0, np.nan]] * 2}, "not finite"),
        ({"measurements": np.zeros((2, 7))}, "quaternion is zero"),
        ({"measurements": [np.diag([1, -1, 1])] * 2}, "reflection"),
        ({"kappa": [1, 0]}, r"kappa\[1\] is 0"),
        ({"information": np.eye(3), "tau": 1}, "not both"),
        ({"information": np.triu(np.ones((3, 3)))}, "not symmetric"),
        ({"fixed": [1]}, "need vertices"),
    ],
)
def test_errors_name_the_invalid_array(changes, message):
    with pytest.raises(mm.InputError, match=message):
        mm.pose.pose_graph(**{"edges": [[0, 1], [1, 2]], "measurements": ROWS} | changes)


def test_landmarks_and_priors_from_arrays():
    graph = mm.pose.pose_graph(
        [(5, 6)],
        [(2, 0, 0)],
        observations=([(5, 5), (6, 5), (6, 9)], [(1, 1), (-1, 1), (0, -3)], 4 * np.eye(2)),
        priors=([5], [(10, 20, np.pi / 2)]),
        position_priors=([6], [(10, 22)]),
        landmark_priors=([5], [(9, 21)]),
        landmarks=[(np.nan, np.nan), (13, 22)],
        fixed_landmarks=[9],
    )
    result = mm.solve(graph)
    assert (result.status, graph.tau.tolist()) == ("certified", [1, 4, 4, 4, 1, 1, 1])
    np.testing.assert_allclose(mm.pose.to_rows(result.x), [(10, 20, np.pi / 2), (10, 22, np.pi / 2)])
    np.testing.assert_allclose(result.landmarks, [(9, 21), (13, 22)])
    assert [graph.get_edge_ids(edge) for edge in (0, 3, 5)] == [[5, 6], [6, 9], [6]]
    assert len(graph.rotations_alone().edges) == 1


def test_graph_needs_no_edges_between_poses():
    sightings = [(0, 1), (0, 2)], [(1, 0), (0, 1)]
    graph = mm.pose.pose_graph(
        [], [], observations=sightings, landmarks=[(5, 6), (4, 5)], fixed_landmarks=[1, 2]
    )
    np.testing.assert_allclose(mm.pose.to_rows(mm.solve(graph).x), [(5, 5, np.pi / 2)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": np.zeros((2, 2))}, "must be a tuple"),
        ({"observations": ([0], [(1, 2)])}, r"ids of observations must have shape \(1, 2\)"),
        ({"position_priors": ([0], [(1, 2, 3)])}, "measurements are 2-D, position_priors are 3-D"),
        ({"position_priors": ([0], [(1, np.nan)])}, r"position_priors\[0\]: a number is not finite"),
        ({"priors": ([0], [(1, 2, 3)], np.eye(2))}, "information of priors must have shape"),
        ({"observations": ([(0, 3)], [(1, 2)]), "fixed_landmarks": [3]}, "needs a value in landmarks"),
        ({"fixed_landmarks": [3]}, "names the landmark 3"),
    ],
)
def test_invalid_landmarks_and_priors_are_rejected(options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.pose.pose_graph([(0, 1)], [(1, 0, 0)], **options)
