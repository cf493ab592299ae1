"""Inverse-pole-figure colours and the kernel average misorientation."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from manifoldmrf import samples
from manifoldmrf.manifolds.point_groups import get_operators
from manifoldmrf.plot.inverse_pole_figure import compute_ipf_colours

LAUE_CLASSES = "-1 2/m 2/m11 112/m mmm 4/m 4/mmm -3 -3m -31m 6/m 6/mmm m-3 m-3m"


@pytest.mark.parametrize("laue_class", LAUE_CLASSES.split())
def test_colours_are_invariant_under_the_class_and_nothing_more(laue_class):
    rotations, operators = Rotation.random(50, rng=0), Rotation.from_quat(get_operators(laue_class).copy())
    colours = compute_ipf_colours(rotations.as_quat(), laue_class)
    for operator in [*operators, *Rotation.create_group("O"), *Rotation.create_group("D6")]:
        moved = compute_ipf_colours((rotations * operator).as_quat(), laue_class)
        assert np.allclose(moved, colours, atol=1e-6) == operators.approx_equal(operator, 1e-6).any()


def test_cubic_poles_are_red_green_and_blue():
    rotations = [
        Rotation.align_vectors([0, 0, 1], pole)[0].as_quat() for pole in ([1, 0, 0], [0, 1, 1], [1, -1, 1])
    ]
    np.testing.assert_allclose(compute_ipf_colours(np.array(rotations), "m-3m"), np.eye(3), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"tile": 32}])
def test_kernel_average_excludes_grain_boundaries(options):
    degrees = np.tile([0.0, 1, 2, 32, 34, 36], (3, 1))
    rotations = Rotation.from_rotvec(degrees.reshape(-1, 1) * [0, 0, 1], degrees=True)
    result = mm.denoise(rotations.as_matrix().reshape(3, 6, 3, 3), "rotation", 0, symmetry="m-3m", **options)
    for panel in mm.plot.denoising(result.model, result).axes[3:5]:
        assert "KAM" in panel.get_title()
        np.testing.assert_allclose(
            panel.images[0].get_array()[1], [1 / 3, 1 / 2, 1 / 3, 2 / 3, 1, 2 / 3], atol=1e-5
        )


@pytest.mark.parametrize(
    ("manifold", "shape"), [("rotation", (30, 4)), ("axis", (30, 2)), ("axis", (5, 6, 3, 3))]
)
def test_signs_are_not_drawn_as_jumps(manifold, shape):
    data = samples.noisy(np.ones(shape), 0.02) * np.random.default_rng(0).choice([-1, 1], (*shape[:-1], 1))
    data[3] = np.nan
    result = mm.denoise(data, manifold, 0.05)
    for panel in mm.plot.denoising(result.model, result).axes[:2]:
        drawn = (
            panel.lines[0].get_ydata()
            if panel.lines
            else np.delete(panel.images[0].get_array()[..., 0], 3, 0)
        )
        assert np.nanmax(drawn) - np.nanmin(drawn) < 0.2
