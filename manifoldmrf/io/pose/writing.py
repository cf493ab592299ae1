"""Writing g2o and TORO files."""

from typing import Any

from manifoldmrf._utils.files import PathLike
from manifoldmrf.io.pose.formatting import format_graph
from manifoldmrf.io.pose.records import (
    G2O,
    TORO,
)
from manifoldmrf.io.pose.text import write_lines
from manifoldmrf.models.pose import PoseGraph


def write_g2o(
    path: PathLike,
    graph: PoseGraph,
    x: Any = None,
    *,
    landmarks: Any = None,
    rejected: Any = (),
    convert: bool = False,
) -> None:
    """Write a graph atomically in the g2o format.

    Every record of the input file is preserved. A data record follows its vertex or edge. FIX lines, comments and
    other unused records go to the end, since GTSAM can drop the edges that follow them.

    Args:
        path: The output file.
        graph: A graph with positions.
        x: The vertices, as homogeneous matrices (poses, d + 1, d + 1). Default `graph.vertices`.
        landmarks: Positions (landmarks, d). By default `refine_landmarks(graph, x)`, or without `x` the vertices.
        rejected: Edges, as indices or a mask, that are written as comments, with their data records.
        convert: Whether to write ODOMETRY, LANDMARK and LANDMARK2 records, which g2o cannot read, as EDGE_SE2 and
            EDGE_SE2_XY. g2o also needs landmark ids that are not pose ids.

    Raises:
        InputError: The graph has no positions, an argument is invalid, or the file cannot be written.
    """
    write_lines(path, format_graph(G2O[graph.dim], graph, x, landmarks, rejected, convert))


def write_toro(
    path: PathLike, graph: PoseGraph, x: Any = None, *, landmarks: Any = None, rejected: Any = ()
) -> None:
    """Write a graph atomically in the TORO format, preserving records as `write_g2o` does.

    Args:
        path: The output file.
        graph: A graph with positions.
        x: The vertices, as homogeneous matrices (poses, d + 1, d + 1). Default `graph.vertices`.
        landmarks: Positions (landmarks, d). By default `refine_landmarks(graph, x)`, or without `x` the vertices.
        rejected: Edges, as indices or a mask, that are written as comments, with their data records.

    Raises:
        InputError: The graph has no positions, an argument is invalid, or the file cannot be written.
    """
    write_lines(path, format_graph(TORO[graph.dim], graph, x, landmarks, rejected))
