"""Conversion of scanned records to arrays."""

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf.io.pose.records import G2O, MEASUREMENT_TYPES, OFFSET_TAG, Layout, euler_to_quaternions
from manifoldmrf.io.pose.scanning import Records, ScannedFile
from manifoldmrf.io.pose.text import parse_numbers
from manifoldmrf.models.pose_arrays import check_magnitudes, check_motions, raise_at_first
from manifoldmrf.models.pose_assembly import (
    MeasurementGroup,
    find_indices,
    merge_ids,
    pad_information,
    pad_positions,
)
from manifoldmrf.models.pose_information import compute_chordal_weights, invert_definite


def parse_edges(edges: Records, layout: Layout) -> tuple[MeasurementGroup, np.ndarray]:
    """Return the layout's own edges, and their pose numbers as read."""
    values, information = _parse_values(edges, layout.pose_width, layout.triangle)
    check_motions(values, True, edges.locate_record)
    # kappa weights the squared rotation angle, which is what TORO's information refers to: it is not converted.
    kappa, tau = compute_chordal_weights(information, edges.locate_record)
    information *= layout.information_scale
    rows = convert_to_rows(values, layout)
    return MeasurementGroup(("pose", "pose"), edges.parse_ids(), rows, kappa, tau, information), values


def parse_measurements(file: ScannedFile, tag: str) -> MeasurementGroup:
    """Return the records of one of `MEASUREMENT_TYPES`."""
    records, kind = file.measurements[tag], MEASUREMENT_TYPES[tag]
    values, information = _parse_values(records, kind.value_count, np.triu_indices(kind.matrix_size))
    if kind.has_covariance:
        information = invert_definite(information)
        raise_at_first(
            np.isnan(information), records.locate_record, "the covariance matrix is not positive definite"
        )
    if not kind.has_rotation:
        values, information = pad_positions(values), pad_information(information)
    check_motions(values, True, records.locate_record)
    kappa, tau = compute_chordal_weights(information, records.locate_record)
    ids, node_kinds = records.parse_ids(), kind.node_kinds
    # g2o's error for EDGE_SE3_XYZ_PRIOR does not depend on the offset that the record names.
    offsets = look_up_offsets(file, records) if kind.has_parameter and tag != "EDGE_SE3_XYZ_PRIOR" else None
    return MeasurementGroup(node_kinds, ids[:, : len(node_kinds)], values, kappa, tau, information, offsets)


def _parse_values(
    records: Records, width: int, triangle: tuple[np.ndarray, ...]
) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = triangle
    numbers = parse_numbers(records.tokens, width + len(rows), records.locate_record)
    check_magnitudes(numbers, records.locate_record)
    matrices = np.empty((len(numbers), rows.max() + 1, rows.max() + 1))
    matrices[:, rows, columns] = matrices[:, columns, rows] = numbers[:, width:]
    return numbers[:, :width], matrices


def look_up_offsets(file: ScannedFile, records: Records, is_required: bool = True) -> np.ndarray:
    """Return the sensor offset that each record's last id names, or NaN if it is neither defined nor required."""
    offsets, width = file.offsets, G2O[3].pose_width
    is_malformed = np.array([len(tokens) != width for tokens in offsets.tokens], bool)
    raise_at_first(is_malformed, offsets.locate_record, f"{width} values expected after the id")
    parameter_ids = records.parse_ids()[:, -1]
    ids = merge_ids([offsets.parse_ids(), parameter_ids])
    rows = parse_vertices(offsets, width, ids, "parameter")[find_indices(ids, parameter_ids)]
    if is_required and len(missing := np.flatnonzero(np.isnan(rows[:, 0]))):
        raise InputError(
            f"{records.locate_record(missing[0])}: the file has no {OFFSET_TAG} {parameter_ids[missing[0]]}, "
            "which this record names as its sensor offset"
        )
    return rows


def parse_vertices(vertices: Records, width: int, ids: np.ndarray, name: str = "vertex") -> np.ndarray:
    """Return the `width` numbers of the record of each of `ids`, with NaN for an id without a record."""
    numbers = parse_numbers(vertices.tokens, width, vertices.locate_record)
    check_motions(numbers, True, vertices.locate_record)
    indices = find_indices(ids, vertices.parse_ids()[:, 0])
    present, first, inverse = np.unique(indices, return_index=True, return_inverse=True)
    if len(conflicts := np.flatnonzero((numbers != numbers[first[inverse]]).any(axis=1))):
        index = conflicts[0]
        raise InputError(
            f"{vertices.locate_record(index)}: {name} {vertices.ids[index]} is already on line "
            f"{vertices.lines[first[inverse[index]]]}, with other values"
        )
    result = np.full((len(ids), width), np.nan)
    result[present] = numbers[first]
    return result


def convert_to_rows(numbers: np.ndarray, layout: Layout) -> np.ndarray:
    """Convert a layout's pose numbers to rows `x y angle` or `x y z qx qy qz qw`. Rows of NaN stay NaN."""
    if not layout.has_euler_angles:
        return np.ascontiguousarray(numbers)
    rows = np.column_stack([numbers[:, :3], euler_to_quaternions(np.nan_to_num(numbers[:, 3:]))])
    rows[np.isnan(numbers[:, 0])] = np.nan
    return rows
