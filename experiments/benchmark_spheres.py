"""Hard inputs on the sphere: the default method compared with the ball relaxation alone."""

import argparse
from collections.abc import Iterator

import numpy as np

import manifoldmrf as mm
from experiments import fields, harness
from experiments.benchmark_families import Family, generate_model
from manifoldmrf import samples
from manifoldmrf.manifolds import sphere
from manifoldmrf.models.tv import TVModel


def generate_jumps(shape: tuple[int, ...], degrees: float, seed: int) -> np.ndarray:
    """Generate twelve regions with two values `degrees` apart, and noise of 0.3 on each component."""
    values = np.zeros((12, 3))
    values[:, 0] = np.cos(np.radians(degrees) / 2)
    values[:, 1] = np.sin(np.radians(degrees) / 2) * (-1) ** np.arange(12)
    return samples.noisy(samples.cells(shape, values, seed), 0.3, seed)


def generate_cases(args: argparse.Namespace) -> Iterator[tuple[str, TVModel, float]]:
    if args.data is not None:
        for name, tol in (("flowers", 1e-7), ("rooftop", 1e-6)):
            data = fields.load_field(f"{name}_chroma", args)
            yield name, mm.tv_model(data, "sphere", 0.3, "chordal", fill=True), tol
    shape = (32, 32) if args.quick else (128, 128)
    for degrees, data_term in ((150, "squared"), (180, "squared"), (150, "l1"), (180, "l1")):
        model = mm.tv_model(generate_jumps(shape, degrees, 0), "sphere", 0.3, data_term)
        yield f"jumps of {degrees} degrees, {data_term}", model, 1e-4


def compare_with_ball(args: argparse.Namespace, table: harness.Table) -> None:
    mm.denoise(generate_jumps((8, 8), 180, 0), "sphere", 0.3, signed=True)  # Loads the kernels.
    for name, model, tol in generate_cases(args):
        ball, ball_seconds = harness.measure_time(
            lambda m=model, t=tol: mm.solve(m, "ball", tol=t), warm_up=True
        )
        result, seconds = harness.measure_time(lambda m=model, t=tol: mm.solve(m, tol=t))
        _, verify_seconds = harness.measure_time(lambda m=model, r=result: mm.verify(m, r.certificate))
        table.add_row(
            model=name,
            tol=tol,
            ball_gap=ball.gap,
            ball_seconds=ball_seconds,
            energy=result.energy,
            gap=result.gap,
            seconds=seconds,
            verify_seconds=verify_seconds,
        )


def diagnose_gaps(args: argparse.Namespace, table: harness.Table) -> None:
    """Where a gap remains, run TRW-S on labels to search for a lower energy and to test the relaxation's tightness."""
    side, labels = (8, 50) if args.quick else (24, 300)
    noise = np.random.default_rng(0).normal(size=(side, side, 3))
    for name, model in {
        "jumps of 180 degrees": mm.tv_model(generate_jumps((side, side), 180, 0), "sphere", 0.3),
        "pure noise, weight 0.5": mm.tv_model(noise, "sphere", 0.5),
        "jumps of 150 degrees, weight 3, l1": mm.tv_model(
            generate_jumps((side, side), 150, 0), "sphere", 3, "l1"
        ),
        "70% in holes": generate_model("sphere", Family((side, side), missing=0.7), 560835),
    }.items():
        result = mm.solve(model, tol=1e-6)
        labelled = mm.solve(model, "trws", tol=1e-6, labels=labels, span="whole", refine=True)
        table.add_row(
            model=name,
            gap=result.gap,
            refined_labels_above=labelled.energy / result.energy - 1,
            gap_on_labels=labelled.discrete_gap,
        )


def solve_chains(args: argparse.Namespace, table: harness.Table) -> None:
    """Series on which the clipped potentials leave a gap, so that dynamic programming follows."""
    rng, length = np.random.default_rng(0), 8 if args.quick else 200
    noise = rng.normal(size=(length, 3))
    walk = samples.noisy(
        sphere.normalize(np.eye(3)[2] + np.cumsum(rng.normal(0, 0.1, (length, 3)), axis=0)), 0.2, 0
    )
    walk[::10] = noise[::10]
    for name, model in {
        "pure noise, weight 9, l1": mm.tv_model(noise[:14], "sphere", 9, "l1"),
        "random walk with outliers, weight 3, l1": mm.tv_model(walk, "sphere", 3, "l1"),
        "random walk with outliers, weight 3": mm.tv_model(walk, "sphere", 3),
    }.items():
        result, seconds = harness.measure_time(lambda m=model: mm.solve(m))
        table.add_row(
            model=name, nodes=len(model.data), method=result.method, gap=result.gap, seconds=seconds
        )


if __name__ == "__main__":
    parts = {"images": compare_with_ball, "chains": solve_chains, "causes": diagnose_gaps}
    harness.run_parts("benchmark_spheres", __doc__, parts)
