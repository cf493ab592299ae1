"""A tiled certificate is accepted for exactly the data and the settings that it was made for."""

import numpy as np
import pytest

import manifoldmrf as mm

SHAPE = (12, 14)


@pytest.fixture(scope="module", params=["float32 with holes", "masked", "sphere", "complex"])
def solved(request):
    rng = np.random.default_rng(0)
    angles, holes = rng.normal(0, 0.3, SHAPE), rng.random(SHAPE) < 0.05
    settings = {
        "manifold": "circle",
        "weight": [rng.uniform(0.2, 0.3, (11, 14)), 0.3],
        "confidence": rng.uniform(0.5, 1, SHAPE).astype(np.float32),
        "mask": rng.random(SHAPE) > 0.05,
        "offsets": [0.05, rng.normal(0, 0.02, (12, 13))],
    }
    data, changes = {
        "float32 with holes": (np.where(holes, np.nan, angles).astype(np.float32), {"fill": True}),
        "masked": (np.ma.masked_array(angles, holes), {"mask": None}),
        "sphere": (rng.normal(1, 0.3, (*SHAPE, 3)), {"manifold": "sphere", "offsets": None}),
        "complex": (rng.uniform(1, 2, SHAPE) * np.exp(1j * angles), {"confidence": None}),
    }[request.param]
    settings |= changes
    return data, settings, mm.denoise(data, tile=8, tol=1e-2, method="ball", **settings)


def test_the_whole_model_of_the_same_scene_is_accepted(solved):
    data, settings, result = solved
    result.certificate.save("proof.npz")
    for certificate in (result.certificate, mm.load_certificate("proof.npz")):
        assert mm.verify(mm.tv_model(data, **settings), certificate) == pytest.approx(
            result.lower_bound, rel=1e-9
        )


@pytest.mark.parametrize("name", ["data", "confidence", "mask", "weight", "data_term"])
def test_any_difference_is_rejected(solved, name):
    data, settings, result = solved
    data, settings = data.copy(), dict(settings)
    index = tuple(np.argwhere(mm.tv_model(data, **settings).present)[20])
    if name == "data":
        data[index] += 1e-4
    elif name == "weight":
        settings["weight"] = [settings["weight"][0] * 1.001, 0.3]
    elif name == "data_term":
        settings["data_term"] = "chordal"
    else:
        settings[name] = np.ones(SHAPE) if settings[name] is None else settings[name].copy()
        settings[name][index] = 0
    with pytest.raises(mm.CertificateError, match="another model"):
        mm.verify(mm.tv_model(data, **settings), result.certificate)


def test_tiled_model_detects_modified_data():
    angles = np.random.default_rng(0).normal(0, 0.3, SHAPE)
    certificate = mm.denoise(angles, "circle", 0.3, tile=8, tol=1e-2, method="ball").certificate
    model = mm.TiledModel(angles, **certificate.settings)
    assert mm.verify(model, certificate) > 0
    angles[0, 0] += 0.1
    with pytest.raises(mm.CertificateError, match="another model"):
        mm.verify(model, certificate)
    with pytest.raises(mm.CertificateError, match=r"weight is 0\.3 in the certificate and 0\.6 in the model"):
        mm.verify(mm.tv_model(angles, "circle", 0.6), certificate)


def test_replacements_must_be_in_the_certificate():
    axes = np.random.default_rng(0).normal(1, 0.05, (*SHAPE, 3))
    replacements = np.full_like(axes, np.nan)
    replacements[2, 3] = axes[0, 0]
    settings = {"manifold": "axis", "weight": 0.02, "edge_cost": "tv"}
    model = mm.tv_model(axes, replacements=replacements, **settings)
    matching, other = (
        mm.denoise(axes, tile=8, tol=1e-2, replacements=value, **settings) for value in (replacements, "none")
    )
    assert mm.verify(model, matching.certificate) == pytest.approx(matching.lower_bound, rel=1e-9)
    with pytest.raises(mm.CertificateError, match="another model"):
        mm.verify(model, other.certificate)
