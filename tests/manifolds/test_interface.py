import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import manifoldmrf as mm
from manifoldmrf.manifolds.registry import MANIFOLDS


@pytest.mark.parametrize("manifold", MANIFOLDS.values(), ids=list(MANIFOLDS))
@given(seed=st.integers(0, 1000))
def test_conversions_and_geodesics_are_consistent(manifold, seed):
    values = np.random.default_rng(seed).normal(size=(2, 7, *[4] * manifold.value_ndim))
    points, targets = map(manifold.to_vectors, values)
    assert points.shape == (
        *manifold.get_node_shape(values[0].shape),
        manifold.get_component_count(values.shape),
    )
    np.testing.assert_allclose(manifold.to_vectors(manifold.from_vectors(points)), points, atol=1e-15)
    np.testing.assert_allclose(manifold.project(3 * points), points, atol=1e-15)
    tangents = manifold.log(points, targets)
    angle_factor = 1 if manifold.has_sphere_metric else manifold.symmetry.angle_factor
    if not manifold.has_sphere_metric:
        targets = targets * np.sign((points * targets).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(manifold.exp(points, tangents), targets, atol=1e-11)
    np.testing.assert_allclose(np.linalg.norm(tangents, axis=1), manifold.compute_distance(points, targets))
    np.testing.assert_allclose(
        np.cos(manifold.compute_distance(points, targets) / angle_factor),
        (points * targets).sum(axis=1),
        atol=1e-14,
    )


@pytest.mark.parametrize("method", ["ball", "sdp"])
def test_the_sphere_checkers_reject_other_metrics(method):
    data = np.random.default_rng(0).normal(1, 0.5, (2, 2, 3))
    certificate = mm.denoise(data, "sphere", 0.5, method=method).certificate
    for model in (mm.tv_model(data, "axis", 0.5), mm.tv_model(data, "sphere", 0.5, edge_cost="truncated")):
        with pytest.raises(mm.CertificateError, match="sphere's metric"):
            mm.verify(model, mm.Certificate.for_model(model, certificate.kind, certificate.arrays))
        with pytest.raises(mm.InputError, match="only the methods auto and branches"):
            mm.solve(model, method=method)
