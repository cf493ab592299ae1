"""The README's figure: an interferogram, an orientation map and a trajectory, before and after, with no settings."""

import argparse

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import manifoldmrf as mm
from experiments import harness, phase_scenes, scenes
from manifoldmrf.plot.inverse_pole_figure import compute_ipf_colours
from manifoldmrf.plot.orientation_fields import extract_fields

SIZE = 128


def draw_phase(before: Axes, after: Axes) -> mm.Result:
    truth = phase_scenes.generate_terrain(np.random.default_rng(2), SIZE, 400)
    data = scenes.simulate_interferogram(truth, 0.6, 3)
    result = mm.denoise(data, "circle")
    for axes, phase in ((before, np.angle(data)), (after, result.x)):
        axes.imshow(phase, "twilight", vmin=-np.pi, vmax=np.pi, interpolation="nearest")
    return result


def draw_orientations(before: Axes, after: Axes) -> mm.Result:
    rng, shape = np.random.default_rng(0), (SIZE, SIZE)
    noise = Rotation.from_rotvec(rng.normal(0, np.radians(0.5), (*shape, 3)))
    quaternions = (Rotation.random(25, rng=rng)[mm.samples.cells(shape, np.arange(25))] * noise).as_quat()
    is_misindexed = rng.random(shape) < 0.03
    quaternions[is_misindexed] = Rotation.random(int(is_misindexed.sum()), rng=rng).as_quat()
    result = mm.denoise(quaternions, "rotation", symmetry="m-3m")
    fields = extract_fields(result.model, result, SIZE)
    for axes, vectors in ((before, fields.before), (after, fields.after)):
        colours = compute_ipf_colours(vectors, fields.laue_classes[0])
        axes.imshow(colours.clip(0, 1).reshape(*shape, 3), interpolation="nearest")
    return result


def draw_trajectory(before: Axes, after: Axes) -> mm.Result:
    graph, _ = mm.pose.simulate(256, rotation_noise=0.03, translation_noise=0.03, closures=0.5)
    result = mm.solve(graph)
    for axes, poses in ((before, mm.pose.chain_odometry(graph)), (after, result.x)):
        axes.plot(*poses[:, :2, 2].T, linewidth=1)
        axes.set_aspect("equal", adjustable="datalim")
    return result


def main(args: argparse.Namespace) -> None:
    figure = Figure(figsize=(12, 2.2), layout="constrained")
    panels = {
        "Interferogram": draw_phase,
        "Crystal orientations": draw_orientations,
        "Odometry": draw_trajectory,
    }
    for pair, (title, draw) in zip(figure.subplots(1, 6).reshape(3, 2), panels.items(), strict=True):
        result = draw(*pair)
        for axes, text in zip(pair, (title, f"{result.status}, gap {result.gap:.0e}"), strict=True):
            axes.set(xticks=[], yticks=[], box_aspect=1)
            axes.set_title(text, fontsize=10)
    args.out.mkdir(parents=True, exist_ok=True)
    mm.plot.save(figure, args.out / "overview.png")


if __name__ == "__main__":
    main(harness.build_parser(__doc__).parse_args())
