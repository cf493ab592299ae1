"""Solve a box of a model with branches again, with its exterior fixed as in `seam_refinement`."""

import numpy as np

from manifoldmrf._utils.boxes import Box
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.tile_arrays import Arrays
from manifoldmrf.certificates.field.tiled import read_rows
from manifoldmrf.models.tiled import TiledModel, select_owned
from manifoldmrf.solvers.field.branches.solver import refine_nodes
from manifoldmrf.tiling.tasks import SolveOptions, TaskState


def refine_box(
    part: TiledModel, point: np.ndarray, potentials: Arrays, owned: Box, options: SolveOptions
) -> Arrays:
    """A new piece for the box `owned` of the window `read_part`, or no arrays if it has no edges."""
    model = part.build_model()
    is_free, run = select_owned(model, owned)[0], TaskState(model, options)
    if not is_free[model.edges].all(axis=1).any():
        return {}
    vectors, rows = model.layout.to_vectors(point), read_rows(model, potentials)
    run.x, rows = refine_nodes(model, vectors, rows, is_free, options.tol, lambda: run.is_aborted)
    run.certificate = Certificate("branches", {"vectors": rows}, model.kind, "", {})
    return run.extract_piece(owned)
