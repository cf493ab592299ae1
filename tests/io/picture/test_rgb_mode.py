"""--mode rgb, through the command."""

import json

import numpy as np
import pytest
from PIL import Image

import manifoldmrf as mm
from experiments import direction_scenes

restoration = pytest.importorskip("skimage.restoration")


@pytest.mark.parametrize("is_grey", [False, True])
def test_the_error_is_below_that_of_tuned_total_variation(command, is_grey):
    truth = direction_scenes.load_photograph("chelsea", 96)[..., 1 if is_grey else slice(None)]
    noisy = np.uint8(np.random.default_rng(0).normal(truth, 15).round().clip(0, 255))
    alpha = np.uint8(1 + np.indices(truth.shape[:2])[0])
    Image.fromarray(np.dstack([noisy, alpha])).save("in.png")
    exit_code, stdout, _ = command("denoise", "in.png", "-o", "out.png", "--mode", "rgb", "--json")
    report, written = json.loads(stdout), np.asarray(Image.open("out.png"))
    assert (exit_code, report.get("status_before_rounding", report["status"])) == (0, "certified")
    np.testing.assert_array_equal(written[..., -1], alpha)
    peers = (
        255 * restoration.denoise_tv_chambolle(noisy, weight, channel_axis=None if is_grey else -1)
        for weight in np.geomspace(0.015, 0.1, 8)
    )
    assert np.std(written[..., :-1].squeeze() - 1.0 * truth) < min(np.std(peer - truth) for peer in peers)


def test_verify_checks_the_written_files(command):
    truth = direction_scenes.load_photograph("chelsea", 96)
    noisy = np.uint8(np.random.default_rng(0).normal(truth, 15).round().clip(0, 255))
    Image.fromarray(noisy).save("in.png")
    for output in ("out.png", "out.npy"):
        denoised = command(
            "denoise", "in.png", "-o", output, "--mode", "rgb", "--certificate", "proof.npz", "--json"
        )
        exit_code, stdout, _ = command("verify", "in.png", "proof.npz", "--solution", output, "--json")
        assert json.loads(stdout)["energy"] == pytest.approx(json.loads(denoised[1])["energy"])
    assert (exit_code, json.loads(stdout)["status"]) == (0, "certified")
    expected = mm.extract_rgb(mm.denoise(mm.embed_rgb(noisy), "sphere").x)
    np.testing.assert_allclose(mm.extract_rgb(np.load("out.npy")), expected, atol=1e-3)
    np.testing.assert_allclose(Image.open("out.png"), 255 * expected.clip(0, 1), atol=0.6)
