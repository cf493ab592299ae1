"""A model's edges, with their candidate equivalents, in the form that the kernels take."""

import numpy as np

from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf.certificates.field.branches.checker import count_linear_branches
from manifoldmrf.manifolds import circle
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel
from manifoldmrf.solvers.field.branches.kernels import LANES, BranchGraph


def select_codes(model: TVModel, point: np.ndarray) -> np.ndarray:
    """The codes (E, B) of each head's equivalents that are nearest to its tail at `point`, the nearest first."""
    codes, symmetry = np.empty((len(model.edges), count_linear_branches(model)), np.intp), model.symmetry
    for part in iterate_chunks(len(codes), 8192):
        ends, phases = model.get_edge_ends(point, part), select_phases(model.phases, model.edges[part, 0])
        codes[part, 0] = symmetry.find_nearest(*ends, phases)
        if codes.shape[1] > 1:
            cosines = symmetry.compute_cosines(*ends, phases)
            cosines[np.arange(len(cosines)), codes[part, 0]] = -np.inf
            codes[part, 1] = cosines.argmax(axis=1)
    return codes


def pad_vectors(vectors: np.ndarray) -> np.ndarray:
    """(..., d) -> (..., width), perhaps without a copy."""
    if vectors.shape[-1] % LANES == 0:
        return np.require(vectors, requirements=["C", "W"])
    padded = np.zeros((*vectors.shape[:-1], -(-vectors.shape[-1] // LANES) * LANES))
    padded[..., : vectors.shape[-1]] = vectors
    return padded


def build_graph(model: TVModel, codes: np.ndarray, incidence: Incidence) -> BranchGraph:
    """The graph whose linear branches have the equivalents `codes` (E, B)."""
    if model.offsets is None:
        count, indices = model.symmetry.count, codes.ravel()
        images = model.symmetry.apply(np.tile(np.eye(LANES), (count, 1)), np.repeat(np.arange(count), LANES))
        matrices = images.reshape(count, LANES, LANES)
    else:
        matrices, indices = np.zeros((len(codes) + 1, LANES, LANES)), np.arange(1, len(codes) + 1)
        matrices[1:, :2, :2] = circle.rotate(np.eye(2), -model.offsets[:, None])
    return BranchGraph(
        tuple(range(0, model.layout.components, LANES)),
        codes.shape[1],
        model.edges.astype(np.int64, order="C").ravel(),
        incidence.starts,
        incidence.slots,
        2 * indices.astype(np.int64),
        np.stack([matrices, matrices.mT], axis=1).ravel(),
    )


def order_edges(model: TVModel, edges: np.ndarray) -> np.ndarray:
    """Order `edges` so that nearby ones follow each other, but consecutive ones rarely share a node."""
    blocks = model.edges[edges, 0] >> max(11, len(model.data).bit_length() - 15)
    return edges[np.argsort((2 * blocks + (edges & 1)).astype(np.uint16), kind="stable")]
