"""Every loss and regularizer on every manifold, against brute force with independent formulas."""

import itertools
import json

import numpy as np
import pytest
from scipy import optimize

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.manifolds.registry import MANIFOLDS as ALL_MANIFOLDS
from manifoldmrf.terms.registry import DATA_LOSSES, REGULARIZERS, create_loss

# The branch relaxation covers the other manifolds and the truncated edge cost, and has its own tests.
MANIFOLDS = {name: manifold for name, manifold in ALL_MANIFOLDS.items() if manifold.has_sphere_metric}
CONVEX_REGULARIZERS = [name for name, regularizer in REGULARIZERS.items() if not regularizer.is_truncated]
SCALE = 0.3
FORMULAS = {
    "squared": lambda d: d * d / 2,
    "chordal": lambda d: 1 - np.cos(d),
    "l1": lambda d: d,
    "tv": lambda d: d,
    "huber": lambda d: np.where(d < SCALE, d * d / (2 * SCALE), d - SCALE / 2),
}
EDGES = [(0, 1), (1, 2), (2, 0)]
DISTANCES = np.linspace(0, np.pi, 20_001)


def get_settings(data_term, edge_cost):
    return {
        "data_term": data_term,
        "data_scale": DATA_LOSSES[data_term].default_scale and SCALE,
        "edge_cost": edge_cost,
        "edge_scale": REGULARIZERS[edge_cost].default_scale and SCALE,
    }


def to_vectors(values):
    vectors = np.column_stack([np.cos(values), np.sin(values)]) if values.ndim == 1 else values
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compute_distances(first, second):
    chords = np.linalg.norm(first[:, None] - second, axis=-1)
    return 2 * np.arcsin(np.minimum(chords / 2, 1))


def minimize_by_enumeration(data, weight, loss, regularizer):
    """The energy function, and its least value over all triples of 100 candidates after a local search."""

    def compute_energy(x):
        x = to_vectors(x.reshape(data.shape))
        return loss(compute_distances(x, data).diagonal()).sum() + weight * sum(
            regularizer(compute_distances(x, x)[edge]) for edge in EDGES
        )

    candidates = np.r_[data, to_vectors(np.random.default_rng(0).normal(size=(97, data.shape[1])))]
    unary = loss(compute_distances(data, candidates))
    pairs = weight * regularizer(compute_distances(candidates, candidates))
    energies = (
        unary[0, :, None, None] + unary[1, :, None] + unary[2] + pairs[..., None] + pairs + pairs[:, None]
    )
    start = candidates[list(np.unravel_index(energies.argmin(), energies.shape))]
    options = {"maxfev": 1500, "adaptive": True}
    return compute_energy, optimize.minimize(
        compute_energy, start.ravel(), method="Nelder-Mead", options=options
    ).fun


@pytest.mark.parametrize(
    ("manifold", "data_term", "edge_cost"),
    list(itertools.product(MANIFOLDS, DATA_LOSSES, CONVEX_REGULARIZERS)),
)
def test_bound_and_energy_enclose_the_minimum(manifold, data_term, edge_cost):
    for seed, (noise, weight) in enumerate([(0.1, 0.05), (0.2, 0.3), (1.5, 0.3), (3.0, 1.0)]):
        rng = np.random.default_rng(seed)
        data = rng.normal(1, noise, (3,) * (1 + MANIFOLDS[manifold].value_ndim)).clip(-3, 3)
        result = mm.denoise(data, manifold, weight, edges=EDGES, **get_settings(data_term, edge_cost))
        compute_energy, minimum = minimize_by_enumeration(
            to_vectors(data), weight, FORMULAS[data_term], FORMULAS[edge_cost]
        )
        assert result.energy == pytest.approx(compute_energy(to_vectors(result.x)), rel=1e-9)
        assert mm.verify(mm.tv_model(data, **result.certificate.settings), result.certificate) <= minimum
        assert result.energy <= minimum * (1.0002 if noise < 1 else 1.02)
        if noise < 1:
            assert result.gap <= (1e-4 if edge_cost == "tv" or data_term != "l1" else 0.01)


@pytest.mark.parametrize("data_term", DATA_LOSSES)
def test_every_form_of_a_loss_is_the_same_function(data_term):
    loss = create_loss(data_term, get_settings(data_term, "tv")["data_scale"])
    expected = FORMULAS[data_term](DISTANCES)
    chordal, curvature, threshold, slope = loss.coefficients
    piecewise = curvature * np.minimum(DISTANCES, threshold) ** 2 / 2 + slope * np.maximum(
        DISTANCES - threshold, 0
    )
    np.testing.assert_allclose(loss.evaluate(DISTANCES), expected, atol=1e-14)
    np.testing.assert_allclose(chordal * (1 - np.cos(DISTANCES)) + piecewise, expected, atol=1e-14)
    np.testing.assert_allclose(loss.differentiate(DISTANCES), np.gradient(expected, DISTANCES), atol=1e-3)

    rng = np.random.default_rng(0)
    confidence, along, across = rng.exponential(size=200), rng.normal(size=200), rng.exponential(size=200)
    sampled = np.column_stack([confidence, along, -across]) @ [expected, np.cos(DISTANCES), np.sin(DISTANCES)]
    margin = sampled.min(axis=1) - loss.minimize_with_linear_term(confidence, along, across)
    assert -1e-14 <= margin.min() <= margin.max() <= 1e-6


@pytest.mark.parametrize("options", [["--data-term", "huber", "--data-scale", 0.4], ["--edge-cost", "huber"]])
@pytest.mark.parametrize("manifold", MANIFOLDS)
def test_huber_terms_are_certified_whole_and_in_tiles(command, manifold, options):
    fields = {
        "circle": samples.noisy_angles(samples.fringes((24, 28), 0.5), 0.3),
        "sphere": samples.noisy(samples.balloons(24, 28), 0.1),
    }
    np.save("in.npy", fields[manifold])
    energies = []
    for tiles in ([], ["--tile", 16]):
        arguments = ["in.npy", "-o", "out.npy", "--weight", 0.1, "--certificate", "proof", *options, *tiles]
        assert command("denoise", *arguments)[0] == 0
        code, out, _ = command("verify", "in.npy", "proof", "--solution", "out.npy", "--json")
        report = json.loads(out)
        assert (code, report["status"]) == (0, "certified")
        assert report.get("data_scale", report.get("edge_scale")) == (
            0.4 if "--data-term" in options else 0.1
        )
        energies.append(report["energy"])
    assert energies[0] == pytest.approx(energies[1], rel=1e-4)


def test_a_certificate_is_bound_to_the_terms_and_their_scales():
    settings = {
        "data": [0.1, 0.5, 0.2],
        "manifold": "circle",
        "weight": 0.3,
        **get_settings("huber", "huber"),
    }
    certificate = mm.denoise(**settings).certificate
    for change in ({"data_scale": 0.31}, {"edge_scale": 0.31}, {"edge_cost": "tv", "edge_scale": None}):
        with pytest.raises(mm.CertificateError, match=next(iter(change))):
            mm.verify(mm.tv_model(**settings | change), certificate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_scale": 0.3}, "has no scale"),
        ({"data_term": "huber", "data_scale": 0}, "data_scale must be"),
        ({"edge_cost": "huber", "edge_scale": np.nan}, "edge_scale must be"),
        ({"edge_cost": "potts"}, "unknown edge_cost"),
        ({"data_term": "huber", "method": "sdp"}, "do not support data_term"),
        ({"edge_cost": "huber", "method": "first-order"}, "do not support edge_cost"),
        ({"edge_cost": "huber", "method": "trws"}, "do not support edge_cost"),
    ],
)
def test_unsupported_settings_are_refused(options, message):
    with pytest.raises(mm.InputError, match=message):
        mm.denoise([0.1, 0.5, 0.2], "circle", 0.3, **options)
