"""Plots of the poses of a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection

from manifoldmrf._utils.errors import InputError
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import to_edge_mask


def trajectories(
    graph: PoseGraph,
    panels: Mapping[str, Any],
    *,
    landmarks: Mapping[str, Any] | None = None,
    rejected: Any = (),
) -> Figure:
    """Plot points of a pose graph side by side, with their edges, landmarks, priors and rejected measurements.

    Args:
        graph: A graph with positions.
        panels: Maps each panel's title to homogeneous matrices (poses, d + 1, d + 1).
        landmarks: Maps a title to positions (landmarks, d). By default those that minimize F for its poses.
        rejected: Edges to highlight, as indices or a mask.

    Returns:
        A Matplotlib figure with one panel for each entry of `panels`.

    Raises:
        InputError: The graph has no positions, `panels` is empty, or a point or `rejected` is invalid.
    """
    if not graph.has_positions:
        raise InputError("a graph of rotations alone has no trajectory")
    if not isinstance(panels, Mapping) or not panels:
        raise InputError("panels must map titles to poses, such as {'after': result.x}")
    rejected = to_edge_mask("rejected", rejected, len(graph.edges))
    is_drawn = ~_find_world_poses(graph)
    is_prior = graph.is_prior | ~is_drawn[graph.edges[:, 0]]
    is_odometry, line_width = graph.odometry & ~is_prior, 1.5 if graph.size < 500 else 0.7
    is_closure = ~(is_odometry | graph.is_observation | is_prior)
    edge_styles: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "observations": (
            graph.is_observation & ~rejected,
            {"color": "tab:green", "linewidth": 0.3, "alpha": 0.25},
        ),
        "loop closures": (is_closure & ~rejected, {"color": "tab:orange", "linewidth": line_width / 2}),
        "odometry": (is_odometry & ~rejected, {"color": "tab:blue", "linewidth": line_width}),
        "rejected": (rejected, {"color": "tab:red", "linewidth": 0.8, "linestyle": "dashed"}),
    }
    indices = np.flatnonzero(is_drawn[: graph.size])
    first_poses = indices[np.unique(graph.components[indices], return_index=True)[1]]
    figure = Figure(figsize=(4.5 * len(panels), 5), layout="constrained")
    for index, (title, x) in enumerate(panels.items(), 1):
        nodes = graph.to_nodes(x, None if landmarks is None else landmarks.get(title))
        positions, segments = (
            nodes[: graph.variable_count, :-1, -1],
            _compute_segments(graph, nodes, is_drawn),
        )
        axes: Any = figure.add_subplot(1, len(panels), index, projection="3d" if graph.dim == 3 else None)
        for label, (mask, style) in edge_styles.items():
            if not mask.any():
                continue
            if graph.dim == 2:
                axes.add_collection(LineCollection(segments[mask], label=label, **style))
            else:
                axes.add_collection3d(Line3DCollection(segments[mask], label=label, **style))
        for label, points, color, marker in (
            ("landmarks", positions[graph.size :], "tab:green", "*"),
            ("priors", segments[is_prior & ~rejected, 1], "tab:purple", "+"),
            ("rejected priors", segments[is_prior & rejected, 1], "tab:red", "x"),
            ("first pose", positions[first_poses], "black", "o"),
        ):
            if len(points):
                axes.plot(
                    *points.T, linestyle="none", color=color, marker=marker, markersize=4.5, label=label
                )
        _set_equal_limits(axes, positions[is_drawn[: graph.variable_count]])
        axes.set_title(str(title), parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _find_world_poses(graph: PoseGraph) -> np.ndarray:
    """Return a mask (nodes,) of the fixed poses whose edges only measure the positions of other poses."""
    tails, heads = graph.edges.T
    is_world = np.zeros(graph.node_count, bool)
    is_world[np.intersect1d(graph.fixed, tails)] = True
    is_world[heads] = is_world[tails[(graph.kappa > 0) | (heads >= graph.size)]] = False
    return is_world


def _compute_segments(graph: PoseGraph, nodes: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """Return each edge's end points (edges, 2, d). A prior ends at its measured position, or else at its pose."""
    segments, tails = nodes[:, :-1, -1][graph.edges], graph.edges[:, 0]
    has_no_position = graph.is_prior & ~graph.get_information_matrices()[:, : graph.dim].any(axis=(1, 2))
    segments[has_no_position, 1] = segments[has_no_position, 0]
    is_from_world = ~is_drawn[tails]
    segments[is_from_world, 0] = segments[is_from_world, 1]
    segments[is_from_world, 1] = (nodes[tails[is_from_world]] @ graph.measurements[is_from_world])[:, :-1, -1]
    return segments


def _set_equal_limits(axes: Any, positions: np.ndarray) -> None:
    """Set square or cubic axis limits around the positions, so that angles are not distorted."""
    low, high = np.nanmin(positions, axis=0), np.nanmax(positions, axis=0)
    half_width = 0.53 * (high - low).max() or 1.0
    for name, center in zip("xyz", (low + high) / 2, strict=False):
        axes.set(**{f"{name}lim": (center - half_width, center + half_width), f"{name}label": name})
    axes.set_aspect("equal")
