"""Small models that stand for a large one in trial solves. They are graphs, without a layout of their own."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from manifoldmrf._utils.ragged import compute_starts
from manifoldmrf.manifolds.symmetry import select_phases
from manifoldmrf.models.tv import TVModel

SAMPLE_NODES = 16_000
REGION_COUNT = 4
_MAX_SEEDS = 32


def build_adjacency(edges: np.ndarray, node_count: int) -> sparse.csr_array:
    """The symmetric adjacency matrix of `edges` (E, 2)."""
    ends = edges.ravel(), edges[:, ::-1].ravel()
    return sparse.csr_array((np.ones(edges.size), ends), shape=(node_count, node_count))


def sample_model(model: TVModel) -> TVModel:
    """`model` if it is small, or else the subgraph of a few compact regions around nodes with data."""
    node_count, seeds = len(model.data), np.flatnonzero(model.confidence)
    if node_count <= 1.5 * SAMPLE_NODES or not len(seeds):
        return model
    adjacency, is_sampled = build_adjacency(model.edges, node_count), np.zeros(node_count, bool)
    for fraction in (0.13 + 0.618034 * np.arange(_MAX_SEEDS)) % 1:
        order = csgraph.breadth_first_order(adjacency, seeds[int(fraction * len(seeds))], True, False)
        is_sampled[order[: SAMPLE_NODES // REGION_COUNT]] = True
        if np.count_nonzero(is_sampled) > 0.9 * SAMPLE_NODES:
            break
    is_inside = is_sampled[model.edges[:, 0]] & is_sampled[model.edges[:, 1]]
    return dataclasses.replace(
        model,
        data=model.data[is_sampled],
        confidence=model.confidence[is_sampled],
        edges=(np.cumsum(is_sampled) - 1)[model.edges[is_inside]],
        weights=model.weights[is_inside],
        phases=select_phases(model.phases, is_sampled),
    )


def join_models(models: Sequence[TVModel]) -> TVModel:
    """The disjoint union of models with the same settings."""
    starts = compute_starts(np.array([len(model.data) for model in models]))
    names = [
        name for name in ("data", "confidence", "weights", "phases") if getattr(models[0], name) is not None
    ]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(model, name) for model in models]) for name in names
    }
    edges = np.concatenate([model.edges + start for model, start in zip(models, starts, strict=False)])
    return dataclasses.replace(models[0], edges=edges, **arrays)
