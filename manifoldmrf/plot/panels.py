"""The image panels that the plots of fields share."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.image import AxesImage

MAX_IMAGE_SIDE = 1200
_NODATA_COLOUR = "0.85"


def format_panel(panel: Axes, title: str, aspect: float) -> None:
    panel.set(box_aspect=aspect, title=title, xticks=[], yticks=[], facecolor=_NODATA_COLOUR)


def add_colour_bar(panel: Axes, image: AxesImage, label: str) -> None:
    height = 0.04 / (panel.get_box_aspect() or 1)
    bar = panel.inset_axes((0.05, -2 * height, 0.9, height))
    panel.figure.colorbar(image, bar, orientation="horizontal", label=label)


def draw_gap_map(panel: Axes, gap: np.ndarray, aspect: float) -> None:
    """Draw the slack at each node on a logarithmic scale of four decades."""
    format_panel(panel, "gap map", aspect)
    max_gap = max(np.nan_to_num(gap).max(), 1e-12)
    image = panel.imshow(
        np.maximum(gap, max_gap * 1e-4), "magma", LogNorm(max_gap * 1e-4, max_gap), aspect="auto"
    )
    add_colour_bar(panel, image, "slack at the node")
