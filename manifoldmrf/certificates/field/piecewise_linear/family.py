"""The piecewise-linear family, on the circle. `Potentials` describes the stored arrays."""

from typing import Self

import numpy as np

from manifoldmrf._utils.compilation import scalar_kernel
from manifoldmrf._utils.errors import CertificateError
from manifoldmrf._utils.ragged import compute_starts
from manifoldmrf._utils.subsets import iterate_chunks
from manifoldmrf._utils.threads import map_in_threads
from manifoldmrf.certificates.certificate import Certificate
from manifoldmrf.certificates.field.family import PotentialFamily, read_active_edges
from manifoldmrf.certificates.field.piecewise_linear import minima
from manifoldmrf.certificates.field.piecewise_linear.kinks import Potentials, append_kinks, evaluate_at_origin
from manifoldmrf.manifolds import circle, sphere
from manifoldmrf.models.graph import Incidence
from manifoldmrf.models.tv import TVModel

_NODES_PER_JOB = 4096


class PiecewiseLinearPotentials(PotentialFamily):
    """Piecewise-linear potentials, which use the whole weight of their edges."""

    def __init__(self, model: TVModel, edges: np.ndarray, potentials: Potentials) -> None:
        self.model, self.edges, self.potentials = model, edges, potentials
        self.used_weights = potentials.weights
        self.incidence = Incidence.from_edges(model.edges[edges], len(model.data))
        self.nodes = np.flatnonzero(np.diff(self.incidence.starts))

    @staticmethod
    def supports_model(model: TVModel) -> bool:
        return model.regularizer.is_metric and model.layout.dimension == 1

    @classmethod
    def from_certificate(cls, model: TVModel, certificate: Certificate) -> Self:
        edges = read_active_edges(model, certificate)
        counts, first_knots = (
            certificate.get_array(name, edges.shape, "iu").astype(np.int64)
            for name in ("patch_counts", "patch_first_knots")
        )
        knots = np.require(certificate.get_array("patch_knots", (None,)), np.float64, ["C", "W"])
        if np.any(
            (counts < 1) | (counts > len(knots)) | (first_knots < 0) | (first_knots > len(knots) - counts)
        ):
            raise CertificateError("the certificate's patch_counts and patch_first_knots exceed patch_knots")
        # An edge's knots are sorted if no decrease lies between its first and its last index.
        decreases, last_knots = np.flatnonzero(knots[1:] < knots[:-1]), first_knots + counts - 1
        is_sorted = np.searchsorted(decreases, first_knots) == np.searchsorted(decreases, last_knots)
        if not is_sorted.all() or knots.min(initial=0) < 0 or knots.max(initial=0) > circle.TWO_PI:
            raise CertificateError("the certificate's patch_knots must be sorted, in [0, 2 pi], on each edge")
        starts = compute_starts(counts)
        slopes = certificate.get_array("patch_slopes", (int(starts[-1]),))
        if slopes.min(initial=0) < -1 or slopes.max(initial=0) > 1:
            slopes = slopes.clip(-1, 1)
        slopes = np.require(slopes, np.float32 if slopes.itemsize == 4 else np.float64, ["C", "W"])
        anchors = circle.wrap(certificate.get_array("patch_anchors", edges.shape).astype(np.float64)).clip(
            -4, 4
        )
        offsets = wrap_edge_offsets(model, edges)
        potentials = Potentials(
            model.weights[edges], offsets, anchors, counts, first_knots, starts[:-1], knots, slopes
        )
        return cls(model, edges, potentials)

    def compute_node_minima(self, forces: np.ndarray, nodes: np.ndarray | None = None) -> np.ndarray:
        selected = self.nodes if nodes is None else nodes
        loss = self.model.loss.coefficients

        def compute_chunk_minima(part: slice) -> np.ndarray:
            terms = build_node_terms(self.model, selected[part], forces[part])
            return minima.compute_node_minima(self.potentials, self.incidence, selected[part], loss, terms)

        parts = map_in_threads(compute_chunk_minima, iterate_chunks(len(selected), _NODES_PER_JOB))
        return np.concatenate([np.empty(0), *parts])

    def evaluate_at_ends(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        angles = circle.to_angles(point)[self.model.edges[self.edges].ravel()]
        values, max_kinks = np.empty(len(angles)), self.potentials.counts.max(initial=0)

        def evaluate_chunk(part: slice) -> None:
            kinks = np.empty((max_kinks + 1, 2))
            _evaluate_signed_potentials(self.potentials, part.start, angles[part], kinks, values[part])

        map_in_threads(evaluate_chunk, iterate_chunks(len(angles)))
        return -values[0::2], values[1::2]


def wrap_edge_offsets(model: TVModel, edges: np.ndarray) -> np.ndarray:
    """Return the offsets in [-pi, pi], reduced through their sines and cosines as in the energy."""
    if model.offsets is None:
        return np.zeros(len(edges))
    return circle.wrap_exactly(model.offsets[edges])


def build_node_terms(model: TVModel, nodes: np.ndarray, forces: np.ndarray) -> np.ndarray:
    """Return a row per node: the datum's angle, the confidence, and the force along and across the datum."""
    data = model.data[nodes]
    across = data[:, 0] * forces[:, 1] - data[:, 1] * forces[:, 0]
    return np.stack(
        [circle.to_angles(data), model.confidence[nodes], sphere.dot(data, forces), across], axis=1
    )


@scalar_kernel
def _evaluate_signed_potentials(
    potentials: Potentials, first_slot: int, angles: np.ndarray, kinks: np.ndarray, values: np.ndarray
) -> None:
    """Write +phi at each head and -phi at each tail to `values`, for the slots from `first_slot` on at `angles`."""
    for entry in range(len(angles)):
        size = append_kinks(potentials, first_slot + entry, angles[entry], kinks, 0)
        values[entry] = evaluate_at_origin(kinks[:size])[0]
