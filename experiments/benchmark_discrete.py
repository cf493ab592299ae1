"""Time the discrete solvers, compared with gco-wrapper, PyMaxflow and pytoulbar2 where those are installed."""

import argparse
import csv
import importlib.util
import time
from functools import partial
from pathlib import Path

import numpy as np

import manifoldmrf as mm
from experiments import discrete_models, fields, harness
from manifoldmrf.solvers.discrete.cuts.maxflow import FlowNetwork

_TOULBAR2_TIMEOUT = 10
"""In CPU seconds."""


def time_message_passing(args: argparse.Namespace, table: harness.Table) -> None:
    name, grid = discrete_models.load_stereo(args)
    for method, options in (("auto", {"tol": 1e-5}), ("trws", {"tol": 1e-3}), ("trws", {"iterations": 50})):
        mm.solve(grid.build_model(), method, tol=0.01)
        result, seconds = harness.measure_time(
            lambda m=method, o=options: mm.solve(grid.build_model(), m, **o)
        )
        metrics = {"energy": result.energy, "bound": result.lower_bound, "seconds": seconds}
        per_iteration = {"ms_per_iteration": 1000 * seconds / result.iterations}
        table.add_row(
            model=name,
            method=method,
            **({"iterations": result.iterations} | options),
            **metrics,
            **per_iteration,
        )


def compare_move_making(args: argparse.Namespace, table: harness.Table) -> None:
    name, grid = discrete_models.load_stereo(args)
    solvers = {m: lambda m=m: mm.solve(grid.build_model(), m).x for m in ("fastpd", "expansion", "swap")}
    if importlib.util.find_spec("gco"):
        import gco

        arrays = [np.ascontiguousarray(grid[part], np.int32) for part in (0, 1, 3, 2)]
        for move in ("expansion", "swap"):
            solvers[f"gco {move}"] = partial(gco.cut_grid_graph, *arrays, algorithm=move)
    for method, job in solvers.items():
        labels, seconds = harness.measure_time(job, warm_up=not method.startswith("gco"))
        table.add_row(model=name, method=method, energy=grid.build_model().energy(labels), seconds=seconds)


def compare_max_flow(args: argparse.Namespace, table: harness.Table) -> None:
    """Time the construction of the network, the max-flow and the extraction of the cut."""
    name, grid = discrete_models.load_stereo(args)
    model, generator, side = grid.build_model(), np.random.default_rng(0), 10 if args.quick else 64
    near, far = (grid.unary[..., part].min(axis=-1).ravel() for part in (slice(8), slice(8, None)))
    networks = {f"{name}, near or far": (near - far.astype(float), model.edges, model.weights)}
    for title, shape, weight in (("noise, 2-D", (8 * side, 8 * side), 1.0), ("noise, 3-D", (side,) * 3, 0.6)):
        edges = mm.tv_model(np.zeros(shape), "circle", 1.0).edges
        networks[title] = (
            generator.normal(size=np.prod(shape)),
            edges,
            weight * generator.random(len(edges)),
        )
    solvers = {"max-flow": _cut_with_network} | (
        {"PyMaxflow": _cut_with_pymaxflow} if importlib.util.find_spec("maxflow") else {}
    )
    for title, (excess, edges, weights) in networks.items():
        for method, solver in solvers.items():
            source, seconds = harness.measure_time(partial(solver, excess, edges, weights), 3, warm_up=True)
            cut = weights[source[edges[:, 0]] != source[edges[:, 1]]].sum() - excess[source].sum()
            table.add_row(model=title, method=method, energy=cut, seconds=seconds)


def _cut_with_network(excess: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    network = FlowNetwork(len(excess), *edges.T)
    network.set_capacities(excess, weights, weights)
    network.solve()
    return network.source_side


def _cut_with_pymaxflow(excess: np.ndarray, edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    import maxflow

    graph = maxflow.Graph[float](len(excess), len(edges))
    nodes = graph.add_nodes(len(excess))
    graph.add_edges(*edges.T, weights, weights)
    graph.add_grid_tedges(nodes, np.maximum(excess, 0), np.maximum(-excess, 0))
    graph.maxflow()
    return ~graph.get_grid_segments(nodes)


def time_many_labels(args: argparse.Namespace, table: harness.Table) -> None:
    row, peak = harness.run_in_subprocess(_run_sphere_trws, fields.load_field("flowers_chroma", args))
    table.add_row(model="flowers", method="trws, 200 labels", **row, peak_gb=peak / 1e9)


def _run_sphere_trws(data: np.ndarray) -> dict[str, float]:
    result = mm.denoise(data, "sphere", 0.3, "chordal", method="trws", labels=200, iterations=20)
    iterating = result.discrete_history[-1].seconds - result.discrete_history[0].seconds
    return {
        "energy": result.energy,
        "seconds": result.seconds,
        "ms_per_iteration": 1000 * iterating / result.iterations,
    }


def solve_uai_files(args: argparse.Namespace, table: harness.Table) -> None:
    if args.data is None:
        return
    for row in csv.DictReader((args.data / "discrete/reference.csv").read_text().splitlines()):
        model = mm.discrete.read_uai(args.data / "discrete" / row["file"])
        for method in ("auto", "lp", "frank-wolfe", "nesterov"):
            result = mm.solve(model, method)
            table.add_row(
                model=row["file"],
                method=method,
                above_optimum=result.energy - float(row["optimum"]),
                share_below_lp=(float(row["lp_value"]) - result.lower_bound) / abs(float(row["lp_value"])),
                status=str(result.status),
                seconds=result.seconds,
            )


def compare_exact_solvers(args: argparse.Namespace, table: harness.Table) -> None:
    """Measure the CPU time to read each UAI file and prove its optimum, after a first solve has loaded the kernels."""
    paths = [] if args.data is None else sorted(args.data.glob("discrete/[hu]*/*.uai"))
    for path in paths:
        model = mm.discrete.read_uai(path)
        mm.solve(model)
        start = time.process_time()
        result = mm.solve(mm.discrete.read_uai(path))
        row = {"is_proved": result.status == "certified", "cpu_seconds": time.process_time() - start}
        table.add_row(model=path.stem, method=result.method, energy=result.energy, **row)
        if importlib.util.find_spec("pytoulbar2"):
            (labels, row), _ = harness.run_in_subprocess(_run_toulbar2, path)
            energy = None if labels is None else model.energy(labels)
            table.add_row(model=path.stem, method="toulbar2", energy=energy, **row)


def _run_toulbar2(path: Path) -> tuple[list[int] | None, dict[str, object]]:
    """Return its labels, since it shifts the objective. It reads the evidence file beside the model."""
    import pytoulbar2

    start, network = time.process_time(), pytoulbar2.CFN(resolution=7)
    network.Read(str(path))
    solution = network.Solve(timeLimit=_TOULBAR2_TIMEOUT)
    seconds = time.process_time() - start
    is_proved = solution is not None and network.GetDDualBound() >= solution[1] - 1e-6
    return solution and solution[0], {"is_proved": is_proved, "cpu_seconds": seconds}


if __name__ == "__main__":
    parts = {
        "message_passing": time_message_passing,
        "moves": compare_move_making,
        "max_flow": compare_max_flow,
        "many_labels": time_many_labels,
        "uai_files": solve_uai_files,
        "exact": compare_exact_solvers,
    }
    harness.run_parts("benchmark_discrete", __doc__, parts)
