"""The default method where the ball relaxation leaves a gap on the sphere."""

import numpy as np
import pytest

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.manifolds import sphere
from manifoldmrf.solvers.field.auto import tighten_relaxation
from manifoldmrf.solvers.field.ball import solver as ball
from manifoldmrf.solvers.field.clipped import ascent
from manifoldmrf.solvers.field.clipped.dual import Dual
from manifoldmrf.solvers.state import SolverState
from manifoldmrf.terms.registry import DATA_LOSSES, create_loss

SHAPE = (20, 20)


def generate_jumps(degrees, components=3, noise=0.3):
    half = np.radians(degrees) / 2
    values = np.zeros((4, components))
    values[:, 0], values[:, 1] = np.cos(half), np.sin(half) * np.array([1, -1, 1, -1])
    return samples.noisy(samples.cells(SHAPE, values), noise)


def create_initial_run(model, tol, time_limit=np.inf):
    """A run that holds the data and zero vectors. It avoids compiling the ball's iteration for another shape."""
    run = SolverState(model, "auto", tol, time_limit)
    run.update_primal(model.layout.to_field(model.data.copy()))
    run.update_dual("potentials", {"vectors": np.zeros((len(model.edges), model.data.shape[1]))})
    return run


@pytest.mark.parametrize(
    ("degrees", "data_term", "tol"), [(150, "squared", 1e-4), (150, "l1", 3e-4), (180, "squared", 2e-3)]
)
def test_large_jumps_are_certified(degrees, data_term, tol, tmp_path):
    model = mm.tv_model(generate_jumps(degrees), "sphere", 0.3, data_term)
    ball_result, result = mm.solve(model, "ball", tol=tol), mm.solve(model, tol=tol)
    assert ball_result.gap > 5 * tol
    assert result.status == "certified"
    assert result.energy <= ball_result.energy
    assert result.energy == model.energy(result.x)
    result.certificate.save(tmp_path / "proof.npz")
    assert mm.verify(model, mm.load_certificate(tmp_path / "proof.npz")) == result.lower_bound
    _, energies, bounds = np.array(result.history).T
    assert np.all(energies[1:] <= energies[:-1])
    assert np.all(bounds[1:] >= bounds[:-1])


def test_descent_converges_at_antipodal_jumps():
    run = create_initial_run(mm.tv_model(generate_jumps(180), "sphere", 0.3), 1e-4)
    tighten_relaxation(run.model, run)
    assert run.energy <= mm.solve(run.model).lower_bound * (1 + 2e-3)


def test_a_hole_is_certified():
    data = generate_jumps(60, noise=0.1)
    data[5:15, 3:17] = 0
    model = mm.tv_model(data, "sphere", 0.3, fill=True)
    assert mm.solve(model, tol=1e-6).gap < mm.solve(model, "ball", tol=1e-6).gap / 10


def test_pure_noise_terminates_deterministically():
    model = mm.tv_model(np.random.default_rng(0).normal(size=(*SHAPE, 3)), "sphere", 0.3)
    first, second = (mm.solve(model, tol=0) for _ in range(2))
    assert first.status == "gap_remains"
    assert first.gap < 1e-3
    assert (first.energy, first.lower_bound) == (second.energy, second.lower_bound)


def test_an_easy_input_gets_no_patch():
    result = mm.denoise(generate_jumps(40, noise=0.1), "sphere", 0.3)
    assert result.status == "certified"
    assert "patch_edges" not in result.certificate.arrays


def test_small_regions_close_the_gap_across_their_boundaries(monkeypatch):
    monkeypatch.setattr(ascent, "_MAX_REGION_SIZE", 100)
    assert mm.denoise(generate_jumps(150), "sphere", 0.3, "l1", tol=3e-4).status == "certified"


@pytest.mark.parametrize("components", [3, 4])
@pytest.mark.parametrize("data_term", DATA_LOSSES)
def test_one_edge_reaches_the_optimum_on_its_geodesic(data_term, components):
    data, weight = np.zeros((2, components)), 0.4
    data[:, :2] = [[1, 0], [np.cos(2.9), np.sin(2.9)]]
    displacement = np.linspace(0, 1.45, 200001)
    optimum = np.min(2 * create_loss(data_term).evaluate(displacement) + weight * (2.9 - 2 * displacement))
    run = create_initial_run(mm.tv_model(data, "sphere", weight, data_term), 1e-6)
    tighten_relaxation(run.model, run)
    assert run.lower_bound <= optimum <= run.energy + 1e-9
    assert run.is_certified


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_graph_with_a_hub_parallel_edges_and_isolated_and_fixed_nodes(scale):
    rng = np.random.default_rng(0)
    edges = np.array([[0, leaf] for leaf in range(1, 30)] + [[1, 2], [2, 1]])
    confidence = np.ones(31)
    confidence[[0, 5]] = 0, 1e4
    data = sphere.normalize(rng.normal(size=(31, 3)) + np.array([0, 0, 1]))
    run = create_initial_run(
        mm.tv_model(data, "sphere", 0.3 * scale, confidence=scale * confidence, edges=edges), 1e-3
    )
    tighten_relaxation(run.model, run)
    assert run.result().status == "certified"


def test_second_call_continues_from_the_first_and_changes_only_free_nodes():
    model = mm.tv_model(generate_jumps(150), "sphere", 0.3, "l1")
    run, free = create_initial_run(model, 3e-3), np.arange(len(model.data)) < len(model.data) // 2
    tighten_relaxation(model, run)
    before, vectors = run.lower_bound, Dual(model, run.certificate).vectors
    run.tol = 1e-5
    tighten_relaxation(model, run, free)
    assert run.lower_bound > before
    fixed = ~free[model.edges].all(axis=1)
    assert np.array_equal(Dual(model, run.certificate).vectors[fixed], vectors[fixed])


def test_higher_spheres_keep_the_ball_certificate():
    run = create_initial_run(mm.tv_model(generate_jumps(150, components=6), "sphere", 0.3), 1e-4)
    tighten_relaxation(run.model, run)
    assert "patch_edges" not in run.certificate.arrays


@pytest.mark.parametrize("poll_count", [0, 3, 8, 20, 60])
def test_timeout_at_any_poll_returns_a_verified_bound(poll_count, monkeypatch):
    model = mm.tv_model(generate_jumps(180), "sphere", 0.3)
    run = SolverState(model, "auto", 1e-6, time_limit=1e6)
    ball.solve(model, run)
    before, remaining_polls = run.gap, iter(range(poll_count))
    monkeypatch.setattr(
        SolverState,
        "remaining_seconds",
        property(lambda _: 0.0 if next(remaining_polls, None) is None else 1e6),
    )
    tighten_relaxation(model, run)
    result = run.result()
    assert result.status == "time_limit"
    assert 0 < result.gap <= before
    assert mm.verify(model, result.certificate) == result.lower_bound


@pytest.mark.parametrize(
    ("name", "tol", "known_energy"), [("flowers", 1e-7, 5543.0252), ("rooftop", 1e-6, 3230.9981)]
)
def test_published_images_are_certified(shared_data, name, tol, known_energy):
    data = np.load(shared_data / "denoise" / f"{name}_chroma.npy")
    result = mm.denoise(data, "sphere", 0.3, "chordal", fill=True, tol=tol)
    assert result.status == "certified"
    assert result.lower_bound <= known_energy


def test_hub_does_not_slow_the_ascent(monkeypatch):
    from manifoldmrf.solvers.field.clipped.region import Region

    count, steps, ascend = 1000, [], Region.ascend
    data = mm.samples.noisy(np.tile([0, 0, 1.0], (count, 1)), 0.5)
    edges = [(node, node + 1) for node in range(1, count - 1)] + [(0, node) for node in range(1, count)]
    monkeypatch.setattr(
        Region, "ascend", lambda region, *args: steps.append(len(args[0])) or ascend(region, *args)
    )
    assert mm.denoise(data, "sphere", 0.1, edges=edges).status == "certified"
    assert 1 <= steps.count(count) <= 3
