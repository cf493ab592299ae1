"""The current point and potentials of a scene, assembled from its pieces."""

from collections.abc import Sequence

import numpy as np

from manifoldmrf._utils import boxes
from manifoldmrf._utils.boxes import Box
from manifoldmrf.certificates.field import tiled
from manifoldmrf.certificates.field.tile_arrays import Arrays, TileArrays, TileCollection
from manifoldmrf.models.tiled import TiledModel


class SceneState:
    """A snapshot of `pieces`. Later pieces override earlier ones."""

    def __init__(self, model: TiledModel, pieces: Sequence[TileArrays]) -> None:
        self.model, self._points = model, TileCollection(list(pieces))
        self.mosaic = TileCollection([piece for piece in pieces if "vectors" in piece.arrays])

    def read_point(self, box: Box) -> np.ndarray:
        """The point in `box`. Each node has the value of the last piece that contains it."""
        point = np.empty(boxes.get_shape(box) + self.model.data.shape[len(box) :])
        for piece in self._points.find_overlapping(box):
            shared = boxes.intersect_boxes(box, piece.box)
            point[boxes.to_relative(shared, box)] = piece.arrays["point"][
                boxes.to_relative(shared, piece.box)
            ]
        return point

    def read_window(self, window: Box) -> tuple[TiledModel, np.ndarray, Arrays]:
        """The model, the point and the potentials in `window`: the arguments of a task."""
        return self.model.read_part(window), self.read_point(window), self.mosaic.extract_potentials(window)

    def compute_slack(self, box: Box) -> np.ndarray:
        """The gap map in `box`."""
        window, owned = self.model.get_halo_window(box)
        part, point, potentials = self.read_window(window)
        model = part.build_model()
        slack = tiled.compute_slack(model, potentials, model.layout.to_vectors(point))
        return model.layout.scatter(slack)[owned]
