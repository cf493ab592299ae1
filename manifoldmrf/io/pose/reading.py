"""Reading g2o and TORO files."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.files import PathLike
from manifoldmrf.io.pose import parsing
from manifoldmrf.io.pose.scanning import Records, ScannedFile
from manifoldmrf.models.pose import PoseGraph
from manifoldmrf.models.pose_arrays import raise_at_first
from manifoldmrf.models.pose_assembly import assemble_graph, collect_ids, find_indices
from manifoldmrf.models.pose_source import Source


class PoseFileWarning(UserWarning):
    """A pose file has unused records, or an information matrix that `chi2` cannot use."""


def read_g2o(path: PathLike, *, ignore: str | Iterable[str] = ()) -> PoseGraph:
    """Read a 2-D or 3-D graph of poses, landmarks and priors from a g2o or TORO file.

    The record tags determine the format, and `read_toro` is the same function. The edges between poses come
    first, and then the observations and priors, each in the order of the file.

    Args:
        path: The file, of at most 2 GiB.
        ignore: The tags of records to leave out of the graph, such as "BR". The writers still preserve them.

    Returns:
        The graph, which also stores the file's other records for `write_g2o` and `write_toro`.

    Raises:
        InputError: The file is unreadable, has no measurement, has an invalid record, or has a measurement that the
            graph cannot represent and `ignore` does not name. The message names the line.

    Warns:
        PoseFileWarning: Records are not used, or an information matrix is indefinite through its cross terms.
    """
    file = ScannedFile(path, parse_tags(ignore))
    _check_records(file)
    layout, tables = file.layout, [file.edges, *file.measurements.values()]
    edges, edge_numbers = parsing.parse_edges(file.edges, layout)
    groups = [edges, *(parsing.parse_measurements(file, tag) for tag in file.measurements)]
    is_relative = [group.node_kinds == ("pose", "pose") for group in groups]
    for group, records, is_checked in zip(groups, tables, is_relative, strict=True):
        if is_checked:
            is_loop = group.ids[:, 0] == group.ids[:, 1]
            raise_at_first(is_loop, records.locate_record, "the edge joins a pose to itself")
    lines = np.concatenate([np.array(records.lines, np.int64) for records in tables])
    order = np.lexsort([lines, ~np.repeat(is_relative, [len(records.lines) for records in tables])])

    ids = collect_ids(groups, "pose", file.vertices.parse_ids())
    landmark_ids = collect_ids(groups, "landmark", file.landmarks.parse_ids())
    if not len(ids):
        raise InputError(f"{path} has no pose")
    vertex_numbers = parsing.parse_vertices(file.vertices, layout.pose_width, ids)
    landmarks = (
        parsing.parse_vertices(file.landmarks, layout.dim, landmark_ids) if file.landmarks.lines else None
    )
    fixed, fixed_landmarks = _find_fixed(
        file, ids, landmark_ids, any(len(group.node_kinds) == 1 for group in groups)
    )
    source = Source(
        path=file.path,
        edge_lines=lines[order],
        other_records=tuple(file.other_records),
        leading_data=file.leading_data,
        vertex_data=_collect_vertex_data(file.vertices),
        landmark_data=_collect_vertex_data(file.landmarks),
        edge_data={records.lines[index]: data for records in tables for index, data in records.data.items()},
        edge_records=_normalize_records(file.measurements),
        vertex_euler_angles=np.nan_to_num(vertex_numbers[:, 3:]) if layout.has_euler_angles else None,
        edge_euler_angles=edge_numbers[:, 3:].copy() if layout.has_euler_angles else None,
        ignored_count=file.ignored_count,
    )
    graph = assemble_graph(
        layout.dim,
        groups,
        ids,
        landmark_ids,
        order if file.measurements else None,
        raw_vertices=parsing.convert_to_rows(vertex_numbers, layout) if file.vertices.lines else None,
        fixed=fixed,
        landmark_vertices=landmarks,
        fixed_landmarks=fixed_landmarks,
        source=source,
    )
    for message in _list_warnings(file, graph):
        warnings.warn(message, PoseFileWarning, stacklevel=2)
    return graph


read_toro = read_g2o


def parse_tags(tags: str | Iterable[str]) -> list[str]:
    """Return the distinct upper-case tags in strings of comma-separated tags."""
    items = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"ignore must be a record tag or a sequence of tags, not {tags!r}")
    return sorted(set(" ".join(items).upper().replace(",", " ").split()))


def _check_records(file: ScannedFile) -> None:
    if not file.edges.lines and not file.measurements:
        tags = [*file.unsupported_lines, *file.unused_lines]
        detail = f"; it has {', '.join(map(repr, tags[:3]))} records" if tags else ""
        raise InputError(f"{file.path} has no EDGE_SE2, EDGE_SE3:QUAT or other supported measurement{detail}")
    if file.unsupported_lines:
        tags = list(file.unsupported_lines)[:5]
        raise InputError(
            f"{file.path}: the model cannot represent these measurements: {_describe_lines(file.unsupported_lines)}. "
            f"To solve without them, pass --ignore {','.join(tags)}, or ignore={tags} in Python"
        )


def _describe_lines(lines_by_tag: Mapping[str, list[int]]) -> str:
    kinds = [f"{len(lines)} {tag!r} (from line {lines[0]})" for tag, lines in list(lines_by_tag.items())[:5]]
    return ", ".join(kinds) + ", ..." * (len(lines_by_tag) > 5)


def _list_warnings(file: ScannedFile, graph: PoseGraph) -> Iterable[str]:
    if file.unused_lines:
        yield f"{file.path}: these records are kept but not used: {_describe_lines(file.unused_lines)}"
    if len(indefinite := graph.indefinite_edges):
        suffix = f" (and {len(indefinite) - 1} more)" if len(indefinite) > 1 else ""
        yield (
            f"{graph.describe_edge(indefinite[0])}{suffix}: the information matrix is not positive definite through "
            "its cross terms. F ignores those, but chi2 is no sum of squares here"
        )
    if priors := file.measurements.get("EDGE_SE3_XYZ_PRIOR"):
        lever_arms = np.nan_to_num(parsing.look_up_offsets(file, priors, is_required=False)[:, :3])
        if lever_arms.any():
            yield (
                f"{priors.locate_record(lever_arms.any(axis=1).argmax())}: as in g2o, EDGE_SE3_XYZ_PRIOR does not apply "
                "its sensor offset; to apply it, use EDGE_SE3_PRIOR with zero rotation information"
            )


def _collect_vertex_data(vertices: Records) -> dict[int, list[str]]:
    vertex_data: dict[int, list[str]] = {}
    for index, records in vertices.data.items():
        vertex_data.setdefault(vertices.ids[index], []).extend(records)
    return vertex_data


def _normalize_records(records_by_tag: Mapping[str, Records]) -> dict[int, str]:
    """Return each record's text by line number, with decimal points and single spaces."""
    texts = {}
    for tag, records in records_by_tag.items():
        ids = zip(*[map(str, records.ids)] * records.id_count, strict=True)
        for line, record_ids, tokens in zip(records.lines, ids, records.tokens, strict=True):
            texts[line] = (
                " ".join([tag, *record_ids, *tokens]).replace(", ", " ").removesuffix(",").replace(",", ".")
            )
    return texts


def _find_fixed(
    file: ScannedFile, ids: np.ndarray, landmark_ids: np.ndarray, has_priors: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the poses and the landmarks that FIX lines name. An id of both names the pose."""
    fixes = set(file.fixes.ids)
    fixed_poses = fixes.intersection(ids.tolist() if fixes else ())
    fixed_landmarks = (fixes - fixed_poses).intersection(landmark_ids.tolist())
    # FIX may also name an unused vertex.
    unused_ids = {
        " ".join(line.split()[1:2]) for line in file.other_records if line.upper().startswith("VERTEX")
    }
    missing = {node_id for node_id in fixes - fixed_poses - fixed_landmarks if str(node_id) not in unused_ids}
    missing |= fixed_landmarks.difference(file.landmarks.ids)
    # A single fixed pose only sets the frame, so it needs no vertex.
    if len(fixed_poses) > 1 or fixed_landmarks or has_priors:
        missing |= fixed_poses.difference(file.vertices.ids)
    if missing:
        node_id = min(missing)
        location = file.fixes.locate_record(file.fixes.ids.index(node_id))
        kind = "landmark" if node_id in fixed_landmarks else "pose"
        raise InputError(f"{location}: FIX names the {kind} {node_id}, which has no vertex")
    return (
        find_indices(ids, np.array(sorted(fixed_poses), ids.dtype)),
        find_indices(landmark_ids, np.array(sorted(fixed_landmarks), landmark_ids.dtype)),
    )
