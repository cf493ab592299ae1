"""The metadata and unused records of a pose graph's file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Source:
    """The contents of a file other than its graph, for error messages and for rewriting the file.

    A data record, such as a laser scan or a tag, belongs to the last vertex or edge before it.
    """

    path: str
    edge_lines: np.ndarray
    """The line number of each edge."""
    other_records: tuple[str, ...]
    """Comments, FIX lines, parameters, and unused vertices and edges with their data records."""
    leading_data: Sequence[str]
    """The data records before the first vertex or edge."""
    vertex_data: Mapping[int, Sequence[str]]
    """The data records of the poses, by id."""
    landmark_data: Mapping[int, Sequence[str]]
    """The data records of the landmarks, by id."""
    edge_data: Mapping[int, Sequence[str]]
    """The data records of the edges, by the edge's line number."""
    edge_records: Mapping[int, str]
    """The text of each edge that is not a g2o or TORO edge between poses, by its line number."""
    vertex_euler_angles: np.ndarray | None
    """For 3-D TORO, each pose's Euler angles as read; 0 for a pose without a vertex."""
    edge_euler_angles: np.ndarray | None
    """For 3-D TORO, the Euler angles of the edges between poses, which precede all others, as read."""
    ignored_count: int
    """The number of records that the reader was told to ignore."""

    def select_edges(self, keep: np.ndarray) -> Source:
        """Return the source of the subgraph with the edges where `keep` is True."""
        angles = self.edge_euler_angles
        angles = None if angles is None else angles[keep[: len(angles)]]
        return dataclasses.replace(self, edge_lines=self.edge_lines[keep], edge_euler_angles=angles)
