import dataclasses
from pathlib import Path

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf.certificates.pose.basis import get_basis
from manifoldmrf.certificates.pose.lifted import build_residual_rows, compute_radii
from manifoldmrf.certificates.pose.quadratic_form import to_blocks
from manifoldmrf.manifolds import rigid
from manifoldmrf.solvers.pose.charts import compute_multipliers
from manifoldmrf.solvers.pose.objective import Objective

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("method", ["global", "lifted"])
@pytest.mark.parametrize("dim", [2, 3])
def test_perturbed_certificate_does_not_exceed_the_optimum(method, dim):
    graph = mm.pose.simulate(6, dim, rotation_noise=0.2, closures=1)[0]
    result, generator = mm.solve(graph, method), np.random.default_rng(0)
    assert result.gap < 1e-3
    arrays = result.certificate.arrays
    for name in (name for name, array in arrays.items() if array.dtype.kind == "f"):
        for size in (1e-12, 1e-8, 1e-4, 1e-2, 1, 1e9, 1e200):
            noise = generator.normal(0, size, arrays[name].shape)
            for perturbed in (arrays[name] + noise, arrays[name] * (1 + size), arrays[name] * (1 - size)):
                modified = dataclasses.replace(result.certificate, arrays={**arrays, name: perturbed})
                assert mm.verify(graph, modified) <= result.energy


def test_local_minimum_is_not_certified():
    graph = mm.pose.simulate(100, rotation_noise=0.3, closures=0.15, seed=7)[0]
    state = Objective(graph).evaluate_rotations(mm.solve(graph, "local").x[:, :2, :2])
    arrays = {
        "multipliers": compute_multipliers(state.frames, state.gradient),
        "point": np.concatenate([state.frames, state.positions], axis=1),
    }
    assert mm.verify(graph, mm.Certificate.for_model(graph, "pose_global", arrays)) == -np.inf


@pytest.mark.parametrize("origin", [0.0, 4.6e6])
@pytest.mark.parametrize("has_landmark", [False, True])
@pytest.mark.parametrize("dim", [2, 3])
def test_graph_with_all_poses_fixed_is_certified(dim, has_landmark, origin):
    vertices = np.tile(np.eye(dim + 1), (2, 1, 1))
    vertices[:, :dim, dim] = origin
    vertices[1, 0, dim] += 1
    # The edge misses by 1. The observations differ by 2, so the best landmark misses each by 1.
    observations = ([(0, 0), (1, 0)], np.eye(dim)[0] * [[3], [0]]) if has_landmark else None
    graph = mm.pose.pose_graph(
        [(0, 1)], [np.eye(dim + 1)], vertices=vertices, fixed=[0, 1], observations=observations
    )
    result, minimum = mm.solve(graph), 1 + 2 * has_landmark
    assert result.status == "certified"
    assert minimum * (1 - 1e-9) < result.lower_bound <= minimum
    arrays = result.certificate.arrays
    for shift in (1e-3, 1, 1e9, 1e200):
        modified = dataclasses.replace(
            result.certificate, arrays={**arrays, "point": arrays["point"] + shift}
        )
        assert 0 <= mm.verify(graph, modified) <= minimum


def test_certificate_rejects_another_graph():
    graph = mm.pose.simulate(9, closures=1)[0]
    certificate = mm.solve(graph).certificate
    with pytest.raises(mm.CertificateError, match="another model"):
        mm.verify(dataclasses.replace(graph, kappa=graph.kappa / 2), certificate)
    with pytest.raises(mm.CertificateError, match="shape"):
        mm.verify(graph, dataclasses.replace(certificate, arrays={"point": np.zeros(3)}))


@pytest.mark.parametrize(
    ("graph", "certificate", "bound"),
    [
        ("plane.g2o", "plane_global.npz", 3.24797120),
        ("plane.g2o", "plane_lifted.npz", 3.24777275),
        ("space.g2o", "space_global.npz", 1.66370095),
        ("space.g2o", "space_lifted.npz", 1.66365025),
    ],
)
def test_released_certificates_verify_to_their_bounds(graph, certificate, bound):
    verified_bound = mm.verify(mm.pose.read_g2o(STORED / graph), mm.load_certificate(STORED / certificate))
    assert verified_bound == pytest.approx(bound, rel=1e-6)


@pytest.mark.parametrize(("dim", "order"), [(2, 1), (2, 3), (3, 1), (3, 2)])
def test_basis_expands_squares_and_represents_the_energy(dim, order):
    graph, generator = mm.pose.simulate(3, dim)[0], np.random.default_rng(0)
    x = rigid.from_rows(generator.normal(size=(3, 4 * dim - 5)))
    x[0], centers, basis = np.eye(dim + 1), generator.normal(size=(3, dim)), get_basis(dim, True, order)
    rows = rigid.to_rows(x)
    units = to_blocks(graph, x)[:, :2, 0] if dim == 2 else rows[:, 3:]
    variables = np.hstack([units, rows[:, :dim] - centers])
    coefficients, weights = build_residual_rows(graph, centers, len(basis.functions))
    for edge, ends in enumerate(graph.edges):
        flat = variables[ends].ravel()
        values = np.array(
            [sum(c * np.prod(flat**powers) for powers, c in f.items()) for f in basis.functions]
        )
        assert weights[edge, :, 0] @ (coefficients[edge] @ values) ** 2 == pytest.approx(
            graph.compute_edge_energies(x)[edge]
        )
        monomials = (variables[ends] ** basis.exponents).prod(axis=(1, 2))
        np.testing.assert_allclose(monomials @ basis.expansion, np.outer(values, values).ravel(), atol=1e-10)


def test_radii_contain_the_sublevel_set():
    graph, truth = mm.pose.simulate(16, closures=0)
    graph = mm.pose.pose_graph(graph.edges, graph.given, kappa=1e-6)
    generator = np.random.default_rng(0)
    for _ in range(20):
        steps = graph.measurements @ rigid.from_rows(generator.normal(0, [0.2, 0.2, 2], (15, 3)))
        x = mm.pose.chain_odometry(mm.pose.pose_graph(graph.edges, steps))
        distances = np.linalg.norm(x[:, :2, 2] - truth[:, :2, 2], axis=1)
        assert (distances <= compute_radii(graph, truth[:, :2, 2], graph.energy(x)) + 1e-12).all()
