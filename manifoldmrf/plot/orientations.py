"""Axes and rotations before and after denoising: their colours and their kernel average misorientation (KAM)."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manifoldmrf.manifolds import sphere
from manifoldmrf.plot import inverse_pole_figure
from manifoldmrf.plot.orientation_fields import OrientationFields
from manifoldmrf.plot.panels import MAX_IMAGE_SIDE, add_colour_bar, draw_gap_map, format_panel

_KAM_THRESHOLD = 5.0
"""In degrees. A neighbour that differs by more is in another grain."""


def draw_orientations(fields: OrientationFields, positions: np.ndarray | None) -> Figure:
    """Maps for an image or a graph with `positions` (n, 2), and otherwise curves."""
    if len(fields.shape) == 2:
        step = -(-max(fields.shape) // MAX_IMAGE_SIDE)
        return _draw_maps(fields, np.arange(len(fields.gap)).reshape(fields.shape)[::step, ::step])
    if positions is not None and len(fields.edges) and np.ptp(positions[:, :2], axis=0).all():
        return _draw_maps(fields, _rasterize_nodes(positions, fields.edges))
    return _draw_series(fields)


def _rasterize_nodes(positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The index of the nearest node at each pixel, or -1 where none is near."""
    from scipy.spatial import KDTree

    step = np.median(sphere.norm(positions[edges[:, 0]] - positions[edges[:, 1]]))
    low, high = positions.min(axis=0)[:2] - step / 2, positions.max(axis=0)[:2] + step / 2
    pixel_size = max(step / 8, (high - low).max() / MAX_IMAGE_SIDE)
    x, y = np.meshgrid(*(np.arange(start, stop, pixel_size) for start, stop in zip(low, high, strict=True)))
    middle_slice = [np.full_like(x, np.quantile(z, 0.5, method="lower")) for z in positions.T[2:]]
    distances, nodes = KDTree(positions).query(
        np.dstack([x, y, *middle_slice]), distance_upper_bound=0.72 * step
    )
    return np.where(np.isfinite(distances), nodes, -1)


def _draw_maps(fields: OrientationFields, pixel_nodes: np.ndarray) -> Figure:
    def to_image(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, np.full_like(values[:1], np.nan)])[pixel_nodes]

    aspect = float(np.clip(pixel_nodes.shape[0] / pixel_nodes.shape[1], 0.3, 1.4))
    height = 2.1 + 7.6 * aspect
    figure = Figure(figsize=(12, height))
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.95 / height, "top": 1 - 0.8 / height}
    axes = figure.subplots(2, 3, gridspec_kw=margins | {"wspace": 0.04, "hspace": 0.09 / aspect})
    angles = [fields.compute_misorientations(vectors) for vectors in (fields.before, fields.after)]
    threshold, label = np.inf, "mean angle to the neighbours (degrees)"
    if fields.laue_classes:
        threshold = max(_KAM_THRESHOLD, round(3 * _compute_quantile(angles[0], 0.5)))
        label = f"kernel average misorientation (degrees, up to {threshold:g})"
    averages = [fields.average_over_neighbours(part, threshold) for part in angles]
    limit = _compute_quantile(averages[0], 0.98) or 1.0
    colour_name, average_name = (
        ("IPF z", "KAM") if fields.laue_classes else ("axes", "angle to the neighbours")
    )
    for column, (title, vectors) in enumerate({"input": fields.before, "output": fields.after}.items()):
        format_panel(axes[0, column], f"{title}: {colour_name}", aspect)
        colours = np.nan_to_num(to_image(_compute_colours(fields, vectors)))
        axes[0, column].imshow(colours, interpolation="nearest", aspect="auto")
        format_panel(axes[1, column], f"{title}: {average_name}", aspect)
        image = axes[1, column].imshow(
            to_image(averages[column]), "viridis", vmin=0, vmax=limit, interpolation="nearest", aspect="auto"
        )
        add_colour_bar(axes[1, column], image, label)
    _draw_keys(axes[0, 2], fields)
    draw_gap_map(axes[1, 2], to_image(fields.gap), aspect)
    return figure


def _compute_quantile(values: np.ndarray, quantile: float) -> float:
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, quantile)) if finite.size else 0.0


def _compute_colours(fields: OrientationFields, vectors: np.ndarray) -> np.ndarray:
    """RGBA, transparent without data. An axis has the magnitudes of its first three components."""
    colours, has_data = np.zeros((len(vectors), 4)), ~np.isnan(vectors[:, 0])
    colours[has_data, 3] = 1
    if not fields.laue_classes:
        colours[:, : min(vectors.shape[1], 3)] = np.abs(vectors[:, :3])
    for phase, laue_class in enumerate(fields.laue_classes):
        nodes = has_data & (fields.phases == phase)
        colours[nodes, :3] = inverse_pole_figure.compute_ipf_colours(vectors[nodes], laue_class)
    return colours.clip(0, 1)


def _draw_keys(panel: Axes, fields: OrientationFields) -> None:
    panel.set_axis_off()
    classes = list(dict.fromkeys(fields.laue_classes))
    if not classes:
        for index, (name, colour) in enumerate(zip("xyz", ("red", "green", "blue"), strict=True)):
            panel.text(0.5, 0.62 - 0.12 * index, f"along {name}", color=colour, ha="center", size="x-large")
    column_count = math.ceil(len(classes) / max(round(len(classes) ** 0.5 + 0.25), 1))
    for index, laue_class in enumerate(classes):
        (row, column), height = divmod(index, column_count), 1 / math.ceil(len(classes) / column_count)
        bounds = (column / column_count, 1 - (row + 0.95) * height, 1 / column_count, 0.85 * height)
        inverse_pole_figure.draw_key(panel.inset_axes(bounds), laue_class)


def _draw_series(fields: OrientationFields) -> Figure:
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplots(4, sharex=True)
    size = 2 if len(fields.gap) > 200 else 5
    after = _make_continuous(fields.after)
    # The input is drawn with the sign of the output, since a change of sign is no jump.
    before = fields.before * np.where(sphere.dot(fields.before, after) < 0, -1, 1)[:, None]
    for panel, (title, vectors) in zip(axes, {"input": before, "output": after}.items(), strict=False):
        panel.plot(vectors, ".", markersize=size)
        panel.set(title=title, ylim=(-1.05, 1.05), ylabel="components")
        angles = fields.average_over_neighbours(fields.compute_misorientations(vectors), np.inf)
        axes[2].plot(
            angles, ".", markersize=size, label=title, color="0.6" if title == "input" else "tab:blue"
        )
    axes[2].set(title="mean angle to the neighbours", ylabel="degrees")
    axes[2].legend(loc="upper right", markerscale=3)
    axes[3].plot(fields.gap, color="tab:red", linewidth=0.8)
    axes[3].set(title="gap map", xlabel="node", ylabel="slack")
    return figure


def _make_continuous(vectors: np.ndarray) -> np.ndarray:
    result, has_data = vectors.copy(), ~np.isnan(vectors[:, 0])
    valid = vectors[has_data]
    flips = np.cumsum(sphere.dot(valid[1:], valid[:-1]) < 0) % 2
    result[np.flatnonzero(has_data)[1:][flips == 1]] *= -1
    return result
