"""Run the methods that the experiments of Kenis et al. compare, and record what each one did."""

import math
import time
from typing import Any

import numpy as np

import manifoldmrf as mm
from experiments.figures import Row
from manifoldmrf.solvers.field.refine import refine_point
from manifoldmrf.solvers.state import SolverState

LOCAL_DESCENT = {"method": "local descent"}
"""The options of the baseline, which descends on the manifold from the noisy data and proves no bound."""


def get_hierarchy_options(degree: int) -> dict[str, Any]:
    return {"method": "first-order", "degree": degree}


def descend_locally(model: mm.TVModel, start: np.ndarray) -> mm.Result:
    """Descend from the unit vectors `start` until the energy changes by less than about 1e-6 of its value."""
    run = SolverState(model, LOCAL_DESCENT["method"], 1e-6)
    refine_point(model, run, start)
    return run.result()


def run_method(model: mm.TVModel, options: dict[str, Any]) -> tuple[mm.Result, Row]:
    """Return the result and its row. The time is that of all threads, so other processes hardly affect it."""
    start = time.process_time()
    is_local = options.get("method") == LOCAL_DESCENT["method"]
    result = descend_locally(model, model.data) if is_local else mm.solve(model, **options)
    cpu_seconds = time.process_time() - start
    bound = result.details.get("discrete_bound", result.lower_bound)
    return result, {
        "energy": result.energy,
        "bound": bound if math.isfinite(bound) else None,
        "gap": result.gap if math.isfinite(result.gap) else None,
        "cpu_seconds": cpu_seconds,
        "status": str(result.status),
        "solver": result.method,
        "iterations": result.details.get("iterations"),
    }


def describe_solver(rows: list[Row]) -> str:
    """Name what ran. Without an ADMM iteration, "first-order" returns its warm start from the ball relaxation."""
    solver = " or ".join(dict.fromkeys(row["solver"] for row in rows))
    if solver != "first-order":
        return solver
    fewest, most = (function(row["iterations"] for row in rows) for function in (min, max))
    if most == 0:
        return "warm start only"
    count = f"{most}" if fewest == most else f"{fewest} to {most}"
    return f"{count} ADMM iteration{'s' * (most > 1)}"
