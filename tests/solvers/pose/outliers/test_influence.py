import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.solvers.pose.outliers.selection import Selector
from manifoldmrf.solvers.state import SolverState


def fit_without(graph, rejected):
    selector = Selector(graph, graph.odometry, True, SolverState(graph, "robust", 0.0))
    return selector.fit_selection(~np.isin(np.arange(len(graph.edges)), rejected))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("has_positions", [True, False])
def test_influences_equal_differences_of_certified_minima(dim, has_positions):
    graph = mm.pose.simulate(40, dim, rotation_noise=0.002, translation_noise=0.005, closures=0.3)[0]
    closures = np.flatnonzero(~graph.odometry)[:4]
    graph = graph if has_positions else graph.rotations_alone()
    minimum, complete = mm.solve(graph).energy, fit_without(graph, [])
    assert complete.model.energy == pytest.approx(minimum, rel=0.02)
    for edge in closures:
        expected = minimum - mm.solve(graph.without([edge])).energy
        for selection in (complete, fit_without(graph, [edge])):
            assert selection.model.compute_exact_influence(np.array([edge])) == pytest.approx(
                expected, rel=0.03, abs=0.02
            )
            assert selection.influences[edge] == pytest.approx(expected, rel=0.6, abs=0.02)


@pytest.mark.parametrize("dim", [2, 3])
def test_prediction_without_an_edge_equals_a_refit(dim):
    graph = mm.pose.simulate(40, dim, rotation_noise=0.002, translation_noise=0.005, closures=0.3)[0]
    removed, *rejected = np.flatnonzero(~graph.odometry)[:4]
    predicted = fit_without(graph, rejected).model.predict_influences_without(
        np.array([removed]), np.array(rejected)
    )
    refit = fit_without(graph, [removed, *rejected]).model
    assert predicted == pytest.approx(
        [refit.compute_exact_influence(np.array([edge])) for edge in rejected], rel=0.4
    )
