"""Input, output and gap map of a denoising run."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array
from manifoldmrf.manifolds import circle
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.result import Result
from manifoldmrf.models.tiled import TiledModel
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.plot.orientation_fields import extract_fields
from manifoldmrf.plot.orientations import draw_orientations
from manifoldmrf.plot.panels import MAX_IMAGE_SIDE, add_colour_bar, draw_gap_map, format_panel
from manifoldmrf.plot.solution import convert_to_model_unit, subsample_field


def denoising(
    model: TVModel | TiledModel, result: Result, hue: bool = False, positions: Any = None
) -> Figure:
    """Plot the input, the output and the gap map of a field, with angles in radians.

    Signals and graphs are drawn as curves, images in colour, and volumes by their middle slice. A large image
    is subsampled to at most 1200 pixels a side.

    Rotations are drawn in inverse-pole-figure colours for the specimen's z axis, above their kernel average
    misorientation. Axes have the colours of their absolute components. Of a tiled model on either, the
    central 1200 pixels a side are drawn.

    Args:
        model: The model that was solved, such as `result.model`.
        result: From `solve` or `denoise`, in any unit.
        hue: Draw each angle in the colour of that hue.
        positions: For axes or rotations on a graph, such as a hexagonal grid, the x and y of each node (N, 2).
            They are then drawn as a map.

    Returns:
        A figure with three panels; for axes and rotations, with those of the misorientation too.
    """
    if get_manifold(model.settings["manifold"]).has_sphere_metric:
        figure = _draw_field(model, result, hue)
    else:
        fields = extract_fields(model, result, MAX_IMAGE_SIDE)
        if positions is not None:
            positions = as_array("positions", positions).astype(float)
            if (
                positions.shape not in [(*fields.shape, 2), (*fields.shape, 3)]
                or not np.isfinite(positions).all()
            ):
                raise InputError(
                    f"positions must be finite, of shape {(*fields.shape, 2)}, not {positions.shape}"
                )
        figure = draw_orientations(fields, positions)
    figure.suptitle(
        f"energy {result.energy:.7g}, lower bound {result.lower_bound:.7g}, gap {result.gap:.1e} ({result.status})"
    )
    return figure


def _draw_field(model: TVModel | TiledModel, result: Result, hue: bool) -> Figure:
    x, gap = result.x, result.gap_map
    if isinstance(model, TiledModel):
        data, x, gap = (
            subsample_field(field, model.shape, model.cover_shape, MAX_IMAGE_SIDE)
            for field in (model.data, x, gap)
        )
        model = tv_model(data, model.manifold, 0)
    layout, x = model.layout, convert_to_model_unit(x, result)
    data = layout.to_field(np.where(model.confidence[:, None] > 0, model.data, np.nan))
    gap = np.full(layout.shape, np.nan) if gap is None else np.asarray(gap)
    data, x, gap = (_select_displayed_values(field, layout.shape) for field in (data, x, gap))
    if layout.manifold.value_ndim and layout.dimension == 1:
        data, x = circle.to_angles(data), circle.to_angles(x)
    return _draw_curves(data, x, gap) if gap.ndim == 1 else _draw_images(data, x, gap, hue)


def _select_displayed_values(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Drop the axes of length 1, subsample an image, and take the middle slice of a volume."""
    long_axes = tuple(size for size in shape if size > 1) or (1,)
    field = np.reshape(field, long_axes + np.shape(field)[len(shape) :])
    if len(long_axes) == 1:
        return field
    step = -(-max(long_axes[:2]) // MAX_IMAGE_SIDE)
    return field[(slice(None, None, step),) * 2 + tuple(size // 2 for size in long_axes[2:])]


def _draw_curves(data: np.ndarray, x: np.ndarray, gap: np.ndarray) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots(3, sharex=True)
    for panel, values, title in zip(axes, (data, x), ("input", "output"), strict=False):
        panel.plot(values, ".", markersize=2 if len(values) > 200 else 5)
        limit = 1.05 * (np.pi if values.ndim == 1 else 1)
        panel.set(
            title=title, ylim=(-limit, limit), ylabel="angle (rad)" if values.ndim == 1 else "components"
        )
    axes[2].plot(gap, color="tab:red", linewidth=0.8)
    axes[2].set(title="gap map", xlabel="node", ylabel="slack")
    return figure


def _draw_images(data: np.ndarray, x: np.ndarray, gap: np.ndarray, hue: bool) -> Figure:
    aspect = float(np.clip(gap.shape[0] / gap.shape[1], 0.3, 1.6))
    # Fixed margins in inches align the panels, with or without a colour bar.
    height = 1.75 + 3.8 * aspect
    figure = Figure(figsize=(12, height))
    margins = {"left": 0.01, "right": 0.99, "bottom": 0.95 / height, "top": 1 - 0.8 / height, "wspace": 0.04}
    axes = figure.subplots(1, 3, gridspec_kw=margins)
    # Vectors in the positive octant are colours already; others get a normal map's colours.
    is_chroma = not np.any(x < -0.05)
    for panel, values, title in zip(axes, (data, x), ("input", "output"), strict=False):
        format_panel(panel, title, aspect)
        if values.ndim == 2:
            low = 0 if hue else -np.pi
            angles = (values - low) % circle.TWO_PI + low
            image = panel.imshow(
                angles,
                "hsv" if hue else "twilight_shifted",
                vmin=low,
                vmax=low + circle.TWO_PI,
                interpolation="nearest",
                aspect="auto",
            )
        else:
            colours = values[..., :3] * 1.15 if is_chroma else (values[..., :3] + 1) / 2
            panel.imshow(
                np.dstack([np.nan_to_num(colours).clip(0, 1), np.isfinite(values[..., 0])]), aspect="auto"
            )
    if x.ndim == 2:
        add_colour_bar(axes[1], image, "angle (rad)")
    draw_gap_map(axes[2], gap, aspect)
    return figure
