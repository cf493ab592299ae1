import dataclasses

import pytest

import manifoldmrf as mm
from experiments import false_measurements


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("kind", ["closures", "priors", "observations"])
def test_energy_is_plausible_only_for_the_true_noise(dim, kind):
    graph = {
        "closures": lambda: mm.pose.simulate(200, dim, closures=1)[0],
        "priors": lambda: false_measurements.generate_gps_graph(200, 0, 0, dim, stride=1)[0],
        "observations": lambda: false_measurements.generate_landmark_graph(120, 0, dim),
    }[kind]()
    x = mm.solve(graph).x
    assert mm.pose.implausibility(graph, x) is None
    confident = dataclasses.replace(
        graph, kappa=5 * graph.kappa, tau=5 * graph.tau, information=5 * graph.information
    )
    assert "the energy" in mm.pose.implausibility(confident, x)
