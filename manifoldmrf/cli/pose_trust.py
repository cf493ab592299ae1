"""The option --trust of the pose command."""

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.solvers.pose.robust import find_trusted_edges


def select_trusted_edges(graph: PoseGraph, arguments: list[str] | None) -> np.ndarray:
    """Return the mask of the edges that the comma-separated items of `arguments` name. Default: the odometry."""
    trusted = np.zeros(len(graph.edges), bool)
    masks = {
        "odometry": find_trusted_edges(graph),
        "priors": graph.is_prior,
        "observations": graph.is_observation,
        "none": trusted,
    }
    for item in ",".join(arguments or ["odometry"]).lower().split(","):
        trusted |= masks[name] if (name := item.strip()) in masks else _find_edges(graph, name)
    return trusted


def _find_edges(graph: PoseGraph, item: str) -> np.ndarray:
    """Return the mask of the edges and observations between the two ids of `item`, in either direction."""
    try:
        first_id, second_id = map(int, item.split(":"))
    except ValueError:
        raise InputError(
            f"--trust takes odometry, priors, observations, none or ID:ID, not {item!r}"
        ) from None
    is_prior_node = np.zeros(graph.node_count - graph.variable_count, bool)
    is_first, is_second = (
        np.concatenate([graph.ids == node_id, graph.landmark_ids == node_id, is_prior_node])[graph.edges]
        for node_id in (first_id, second_id)
    )
    if not (mask := (is_first & is_second[:, ::-1]).any(axis=1)).any():
        raise InputError(f"--trust {item}: no edge joins the ids {first_id} and {second_id}")
    return mask
