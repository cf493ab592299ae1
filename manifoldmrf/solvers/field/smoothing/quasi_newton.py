"""What the smoothed primal and dual problems share."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, sparse

from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.state import SolverState


def build_incidence_matrices(model: TVModel) -> list[sparse.csc_array]:
    """The matrices (N, E) that sum values of the edges at their tails, and at their heads."""
    count = len(model.edges)
    return [
        sparse.csc_array((np.ones(count), ends, np.arange(count + 1)), (len(model.data), count))
        for ends in model.edges.T
    ]


def minimize_function(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    unit: float,
    iterations: int,
    run: SolverState,
) -> np.ndarray:
    """Run L-BFGS on a function that returns its value and gradient. Its first step has the length `unit`."""

    def evaluate_scaled(variables: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evaluate(unit * variables.reshape(start.shape))
        return value, unit * gradient.ravel()

    def stop_if_aborted(_: np.ndarray) -> None:
        if run.is_aborted:
            raise StopIteration

    options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 5, "ftol": 0.0, "gtol": 0.0}
    result = optimize.minimize(
        evaluate_scaled,
        start.ravel() / unit,
        jac=True,
        method="L-BFGS-B",
        callback=stop_if_aborted,
        options=options,
    )
    return unit * result.x.reshape(start.shape) if np.isfinite(result.x).all() else start
