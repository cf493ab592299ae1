"""A TV problem as arrays with one entry per node, which can be sliced and concatenated."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manifoldmrf.models.field import read_field
from manifoldmrf.models.pilot_layout import takes_pilot
from manifoldmrf.models.tv import TVModel, tv_model
from manifoldmrf.terms.registry import TERM_SETTINGS


@dataclass(frozen=True)
class Scene:
    """The arguments of `tv_model` for a weight of 1."""

    data: np.ndarray
    """NaN at nodes without data."""
    manifold: str
    term_settings: dict[str, Any]
    confidence: np.ndarray
    """0 at nodes without data."""
    mask: np.ndarray
    fill: bool
    factors: Sequence[float]
    """The factor on the weight along each axis."""
    offsets: Sequence[np.ndarray] | None = None
    """For each axis, the step from every node to the next; the last slice is unused. Or a pilot's components."""
    window_count: int = 1
    """The windows concatenated along the first axis. If there are several, a masked slice follows each."""

    @classmethod
    def from_model(cls, data: Any, model: TVModel) -> Scene:
        """The scene of `data` and their grid `model`, whose weight must be one number per axis."""
        layout, settings = model.layout, model.settings
        values, present = read_field("data", data, layout.manifold.name, layout.kept)
        if not present.all():
            values = np.where(
                present.reshape(present.shape + (1,) * layout.manifold.value_ndim), values, np.nan
            )
        offsets = settings["offsets"]
        if offsets and not takes_pilot(layout.manifold.name):
            offsets = [np.zeros(layout.shape) for _ in layout.shape]
            for target, explicit in zip(to_edge_arrays(offsets), settings["offsets"], strict=True):
                target[...] = explicit
        confidence = present if settings["confidence"] is None else settings["confidence"]
        return cls(
            values,
            layout.manifold.name,
            {name: settings[name] for name in TERM_SETTINGS},
            confidence,
            layout.kept,
            settings["fill"],
            settings["weight"],
            offsets,
        )

    def build_model(self) -> TVModel:
        """The model for a weight of 1."""
        return tv_model(
            self.data,
            self.manifold,
            list(self.factors),
            **self.term_settings,
            confidence=self.confidence,
            mask=self.mask,
            fill=self.fill,
            offsets=self.offsets
            and (self.offsets if takes_pilot(self.manifold) else to_edge_arrays(self.offsets)),
        )

    def get_part(self, index: tuple[Any, ...]) -> Scene:
        """A view at `index`, which holds slices and integers. An integer drops its axis."""
        axes = [axis for axis, entry in enumerate(index) if isinstance(entry, slice)]
        offset_indices = range(self.data.shape[-1]) if takes_pilot(self.manifold) else axes
        return dataclasses.replace(
            self,
            data=self.data[index],
            confidence=self.confidence[index],
            mask=self.mask[index],
            factors=[self.factors[axis] for axis in axes],
            offsets=self.offsets and [self.offsets[part][index] for part in offset_indices],
        )


def concatenate_windows(windows: Sequence[Scene]) -> Scene:
    """Combine `windows` of one shape into a scene in which no edge links two of them."""
    if len(windows) == 1:
        return windows[0]

    def join_arrays(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([piece for part in parts for piece in (part, np.zeros_like(part[:1]))])

    offsets = [window.offsets for window in windows if window.offsets is not None]
    return dataclasses.replace(
        windows[0],
        data=join_arrays([window.data for window in windows]),
        confidence=join_arrays([window.confidence for window in windows]),
        mask=join_arrays([window.mask for window in windows]),
        offsets=[join_arrays(parts) for parts in zip(*offsets, strict=True)] or None,
        window_count=len(windows),
    )


def to_edge_arrays(per_node: Sequence[np.ndarray]) -> list[np.ndarray]:
    """For each axis, the values at the edges' tails, in the shapes that `tv_model` takes."""
    return [values[(slice(None),) * axis + (slice(-1),)] for axis, values in enumerate(per_node)]
