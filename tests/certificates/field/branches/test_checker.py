"""The branch relaxation against brute force on a triangle, with independent distances and formulas."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from manifoldmrf.certificates.field.branches import nodes
from manifoldmrf.terms.registry import create_loss
from tests.orientation_cases import GROUPS

EDGES = [(0, 1), (1, 2), (2, 0)]
SCALE, SMOOTHING = 0.3, 0.05


def huber(distance, scale):
    return np.where(distance < scale, distance**2 / (2 * scale), distance - scale / 2)


LOSSES = {
    "squared": lambda d: d * d / 2,
    "chordal": lambda d: 1 - np.cos(d),
    "l1": lambda d: d,
    "huber": lambda d: huber(d, 0.5),
}
EDGE_COSTS = {
    "tv": ({"edge_cost": "tv"}, lambda d: d),
    "huber": ({"edge_cost": "huber", "edge_scale": SCALE}, lambda d: huber(d, SCALE)),
    "truncated": ({"edge_cost": "truncated", "edge_scale": SCALE}, lambda d: np.minimum(d, SCALE)),
    "smoothed": (
        {"edge_cost": "truncated", "edge_scale": SCALE, "edge_smoothing": SMOOTHING},
        lambda d: huber(np.minimum(d, SCALE), SMOOTHING),
    ),
}
SPACES = [("sphere", 3, None), ("axis", 2, None), ("axis", 3, None)] + [
    ("rotation", 4, symmetry) for symmetry in (None, "6/mmm", "m-3m")
]


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Oracle:
    def __init__(self, manifold, components, symmetry):
        self.maps, self.factor = np.eye(components)[None], 2 if manifold == "rotation" else 1
        if manifold == "rotation":
            basis = Rotation.from_quat(np.eye(4))
            self.maps = np.array([(basis * s).as_quat() for s in Rotation.create_group(GROUPS[symmetry])])
        if manifold != "sphere":
            self.maps = np.concatenate([self.maps, -self.maps])

    def compute_distances(self, first, second):
        equivalents = second @ self.maps
        nearest = equivalents[(equivalents @ first.T).argmax(axis=0), np.arange(len(second))[:, None]]
        return 2 * self.factor * np.arcsin(np.minimum(np.linalg.norm(nearest - first, axis=-1).T / 2, 1))

    def tabulate_energies(self, candidates, data, confidence, weight, loss, edge_cost):
        unary = confidence[:, None] * loss(self.compute_distances(data, candidates))
        pairs = weight * edge_cost(self.compute_distances(candidates, candidates))
        return (unary[0, :, None] + unary[1] + pairs)[..., None] + (unary[2] + pairs)[:, None] + pairs

    def minimize(self, data, *terms):
        """Enumerate all triples of candidates: first anywhere, then in shrinking clouds around the best."""
        rng, best = np.random.default_rng(0), data
        for radius in np.geomspace(1, 3e-4, 26):
            clouds = best + radius * rng.normal(size=(10, *data.shape))
            candidates = normalize(np.vstack([best, data, *clouds]))
            energies = self.tabulate_energies(candidates, data, *terms)
            best = candidates[list(np.unravel_index(energies.argmin(), energies.shape))]
        return energies.min()


@pytest.mark.parametrize(
    ("space", "edge_cost"),
    [
        case
        for case in itertools.product(SPACES, EDGE_COSTS)
        if case[0][0] != "sphere" or "sm" in case[1] or "tr" in case[1]
    ],
    ids=str,
)
def test_bound_and_energy_enclose_the_minimum(space, edge_cost):
    (manifold, components, symmetry), (settings, formula) = space, EDGE_COSTS[edge_cost]
    oracle, rng = Oracle(*space), np.random.default_rng([components, len(edge_cost)])
    cases = [(0.03, 0.01, 1), (0.1, 0.03, 1), (0.15, 0.1, 0.2), (2, 0.1, 1), (0.2, 0.05, 0), (2, 1.0, 1)]
    for index, (noise, weight, first_confidence) in enumerate(cases):
        data_term = "squared" if index < 2 else rng.choice(list(LOSSES))
        data = normalize(normalize(rng.normal(size=components)) + noise * rng.normal(size=(3, components)))
        data = np.einsum("ni,nij->nj", data, rng.choice(oracle.maps, 3))
        terms = np.array([first_confidence, 1, 1.5]), weight, LOSSES[data_term], formula
        result = mm.denoise(
            data, manifold, weight, data_term, edges=EDGES, confidence=terms[0], symmetry=symmetry, **settings
        )
        minimum, model = oracle.minimize(data, *terms), mm.tv_model(data, **result.certificate.settings)
        assert result.energy == pytest.approx(
            oracle.tabulate_energies(result.x, data, *terms)[0, 1, 2], rel=1e-9
        )
        assert mm.verify(model, result.certificate) == result.lower_bound <= minimum
        if index < 2:
            assert result.energy <= minimum * 1.0002
            assert result.gap <= (1e-4, 0.01)[index]

        # Any numbers give a valid bound.
        rows = result.certificate.arrays["vectors"].reshape(3, -1, components + 2)
        for size in (1e-3, 1e-1, 10):
            changed = rows + weight * size * rng.normal(size=rows.shape)
            codes = rng.integers(len(oracle.maps), size=rows.shape[:2])
            changed[..., -1] = np.where(rng.random(codes.shape) < 0.3, codes, rows[..., -1])
            certificate = mm.Certificate.for_model(model, "branches", {"vectors": changed.reshape(3, -1)})
            assert mm.verify(model, certificate) <= min(minimum, result.energy)


@pytest.mark.parametrize("seed", range(4))
def test_truncation_on_the_circle_with_offsets(seed):
    rng, labels = np.random.default_rng(seed), np.linspace(-np.pi, np.pi, 120, endpoint=False)
    data, offsets = labels[rng.integers(50, 70, 3)], rng.normal(0, 0.3, 3)
    result = mm.denoise(
        data, "circle", 0.1, edges=EDGES, offsets=offsets, edge_cost="truncated", edge_scale=0.5
    )

    def compute_energy(*x):
        steps = [x[v] - x[u] - offset for (u, v), offset in zip(EDGES, offsets, strict=True)]
        edge_cost = sum(np.minimum(np.abs(np.angle(np.exp(1j * step))), 0.5) for step in steps)
        return sum((value - datum) ** 2 / 2 for value, datum in zip(x, data, strict=True)) + 0.1 * edge_cost

    minimum = compute_energy(*np.ix_(*(datum + np.linspace(-0.2, 0.2, 81) for datum in data))).min()
    assert result.energy == pytest.approx(compute_energy(*result.x))
    assert 0.95 * minimum <= result.lower_bound <= result.energy <= 1.0002 * minimum


@pytest.mark.parametrize("slot_count", [0, 3, 8, 12])
def test_node_minima_enumerate_all_combinations_or_bound_them(slot_count):
    rng, angles = np.random.default_rng(slot_count), np.linspace(-np.pi, np.pi, 4001)
    points, data = np.column_stack([np.cos(angles), np.sin(angles)]), np.array([[1.0, 0.0]] * 2)
    constants, forces = rng.normal(0, 0.1, (slot_count, 3)), rng.normal(0, 0.2, (slot_count, 3, 2))
    constants[np.arange(slot_count), rng.integers(3, size=slot_count)] = np.inf
    base = rng.normal(0, 0.2, (2, 2))
    slots = nodes.Slots(np.ones(slot_count, np.intp), constants, forces)
    minima = nodes.compute_node_minima(create_loss("squared"), np.ones(2), data, base, slots)
    sampled = angles**2 / 2 + base @ points.T
    sampled[1] += (constants[..., None] + forces @ points.T).min(axis=1).sum(axis=0)
    margins = sampled.min(axis=1) - minima
    assert -1e-12 <= margins.min() <= margins.max() <= (1e-5 if slot_count <= 8 else 1)


def test_malformed_rows_and_other_models_are_rejected():
    data = Rotation.random(6, rng=0).as_quat()
    result = mm.denoise(data, "rotation", 0.1, symmetry="m-3m")
    rows = result.certificate.arrays["vectors"]
    for changed in (rows[:, :5], rows + 0.5, rows + 48, rows * np.nan, rows[1:]):
        with pytest.raises(mm.CertificateError):
            mm.verify(result.model, mm.Certificate.for_model(result.model, "branches", {"vectors": changed}))
    with pytest.raises(mm.CertificateError, match="symmetry is 'm-3m' in the certificate"):
        mm.verify(mm.tv_model(data, "rotation", 0.1, symmetry="6/mmm"), result.certificate)
    assert result.gap_map.sum() == pytest.approx(result.energy - result.lower_bound, rel=1e-6, abs=1e-12)
