"""The arguments of a denoising call, which of them are automatic, and the report of the selection."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import as_array, check_choice, validate_non_negative
from manifoldmrf.manifolds.registry import get_manifold
from manifoldmrf.models.crystal import check_crystal_settings
from manifoldmrf.models.pilot_layout import takes_pilot
from manifoldmrf.terms.registry import create_loss, create_regularizer

if TYPE_CHECKING:
    from manifoldmrf.parameter_selection.selection import Choice

MAX_LOOKS = 10**6
_FRINGE_CANDIDATES = {"auto": (False, True), "fringes": (True,), "none": (False,), "pilot": (True,)}


class Request(NamedTuple):
    """The arguments of `api.tv_model` after the data."""

    manifold: str
    weight: Any = "auto"
    data_term: str | None = None
    data_scale: float | None = None
    edge_cost: str | None = None
    edge_scale: float | None = None
    confidence: Any = None
    coherence: Any = None
    looks: float | None = None
    mask: Any = None
    fill: bool = False
    offsets: Any = None
    edges: Any = None
    spacing: Any = None
    edge_smoothing: float | None = None
    symmetry: Any = None
    phases: Any = None
    replacements: Any = None
    check_staged_data: Callable[[Any, Any], None] | None = None
    """In tiles, validates the data and the mask after staging, so that a Dask array is computed only once."""

    @property
    def term_settings(self) -> dict[str, Any]:
        """The validated arguments that select the loss and the regularizer, with defaults for unset ones."""
        loss = create_loss("squared" if self.data_term is None else self.data_term, self.data_scale)
        regularizer = create_regularizer(
            "tv" if self.edge_cost is None else self.edge_cost, self.edge_scale, self.edge_smoothing
        )
        return {
            "data_term": loss.name,
            "data_scale": loss.scale,
            "edge_cost": regularizer.name,
            "edge_scale": regularizer.scale,
            **({} if self.edge_smoothing is None else {"edge_smoothing": self.edge_smoothing}),
        }

    @property
    def trial_terms(self) -> dict[str, Any]:
        """The terms that trial solves use instead: on a sphere, total variation for a truncated edge cost."""
        is_replaced = self.edge_cost == "truncated" and get_manifold(self.manifold).has_sphere_metric
        return {"edge_cost": "tv", "edge_scale": None, "edge_smoothing": None} if is_replaced else {}

    def get_explicit_value(self, name: str) -> Any:
        """The numeric value of the setting `name`, or None if it is a keyword such as 'auto'."""
        value = getattr(self, name)
        return None if isinstance(value, str) else value

    def compute_axis_factors(self, shape: tuple[int, ...]) -> list[float]:
        """The factor on the weight along each axis: inversely proportional to `spacing`, as in the TV integral."""
        if self.spacing is None:
            return [1.0] * len(shape)
        if self.edges is not None:
            raise InputError("spacing is for grids; with edges, give one weight per edge")
        steps = as_array("spacing", self.spacing)
        if steps.shape != (len(shape),) or not (steps > 0).all() or not np.isfinite(steps).any():
            raise InputError(
                f"spacing must be {len(shape)} numbers above 0, not all of them infinite, not {self.spacing}"
            )
        finite_steps = steps[(np.array(shape) > 1) & np.isfinite(steps)]
        return np.minimum((finite_steps if finite_steps.size else steps).min() / steps, 1).tolist()


class AutoSettings:
    """Which settings of a request are selected from the data."""

    def __init__(self, request: Request, is_complex: bool) -> None:
        weight, confidence, offsets = request.weight, request.confidence, request.offsets
        self._report: dict[str, Any] = {}
        self.weight = isinstance(weight, str)
        if self.weight:
            check_choice("weight", weight, ["auto"])
            confidence, offsets = ("auto" if value is None else value for value in (confidence, offsets))
            self._report = {"weight": None, "offsets": "given", "confidence": "given"}

        self.unset_terms = frozenset(
            name for name in ("data_term", "edge_cost") if self.weight and getattr(request, name) is None
        )
        """Which of the two terms the selection may choose, with their scales."""

        self.has_confidence_array = request.get_explicit_value("confidence") is not None
        keywords = [value if isinstance(value, str) else None for value in (offsets, confidence)]
        has_pilot_field = takes_pilot(request.manifold)
        self.requires_pilot = (keywords[0] == "pilot" and not has_pilot_field) or keywords[1] == "estimated"
        """Whether the offsets must be the differences of a pilot phase."""
        self.confidence = keywords[1] == "estimated" or (
            self.weight and keywords[1] == "auto" and request.coherence is None
        )
        """Whether the selection may estimate the confidence."""
        has_phase_grid = get_manifold(request.manifold).has_angles and request.edges is None
        self.allows_pilot = self.requires_pilot or (has_phase_grid and self.weight and keywords[0] == "auto")
        """Whether the offsets may be the differences of a pilot phase."""
        if self.requires_pilot and not has_phase_grid:
            raise InputError("offsets='pilot' and confidence='estimated' need angles on a grid")
        if keywords[1] == "estimated" and (
            keywords[0] not in ("auto", "pilot") or request.coherence is not None
        ):
            raise InputError("confidence='estimated' needs offsets='pilot', and excludes a coherence")

        self.amplitude = False
        """Whether the data's modulus is the confidence."""
        if isinstance(confidence, str):
            check_choice("confidence", confidence, ["auto", "amplitude", "estimated", "none"])
            if confidence == "amplitude" and not is_complex:
                raise InputError("confidence='amplitude' needs complex data")
            self.amplitude = (
                is_complex
                and confidence != "none"
                and (confidence == "amplitude" or request.coherence is None)
            )
            self._report["confidence"] = "amplitude" if self.amplitude else "none"

        self.replacements = _selects_replacements(request)
        """Whether misindexed and missing axes or rotations are replaced."""

        self.looks = _validate_looks(request)
        """The number of looks if the request has a coherence, and otherwise None."""
        if self.looks is not None:
            self._report |= {"confidence": "amplitude" if self.amplitude else "none", "looks": self.looks}

        self.fringes: tuple[bool, ...] = (False,)
        """The candidates: True for estimated offsets, False for none."""
        self._offsets_name = "pilot" if has_pilot_field else "fringes"
        if isinstance(offsets, str):
            check_choice("offsets", offsets, _FRINGE_CANDIDATES)
            if has_phase_grid:
                self.fringes = _FRINGE_CANDIDATES["none" if self.requires_pilot else offsets]
            elif offsets == "fringes":
                raise InputError("offsets='fringes' needs angles on a grid")
            elif has_pilot_field and (self.weight or offsets == "pilot"):
                self.fringes = _FRINGE_CANDIDATES[offsets]
            self._report["offsets"] = self._offsets_name if self.fringes == (True,) else "none"
        self._requires_pilot_field = has_pilot_field and self.fringes == (True,)

        self.trial_weight: float | None = None
        """The explicit weight at which the candidates in `fringes` are compared, if any."""
        if len(self.fringes) > 1 and not self.weight:
            if not isinstance(weight, numbers.Real):
                raise InputError(
                    "offsets='auto' needs one number as the weight; give offsets='fringes' instead"
                )
            self.trial_weight = validate_non_negative("weight", weight)

    @property
    def needs_trials(self) -> bool:
        """Whether the selection needs trial solves."""
        return self.weight or len(self.fringes) > 1 or self.requires_pilot or self._requires_pilot_field

    @property
    def is_resolved(self) -> bool:
        """Whether no weight, offsets or replacements remain to be selected."""
        return not self.needs_trials and True not in self.fringes and not self.replacements

    def build_report(self, choices: Sequence[Choice] = ()) -> dict[str, Any]:
        """`result.chosen`, from the choice for each independent problem."""
        per_problem: dict[str, list[Any]] = {}
        if len(self.fringes) > 1 or self._requires_pilot_field:
            per_problem["offsets"] = [self._offsets_name if choice.fringes else "none" for choice in choices]
        if self.weight and choices:
            per_problem["weight"] = [choice.weight for choice in choices]
            per_problem["noise"] = [float(f"{choice.noise.deviation:.3g}") for choice in choices]
            per_problem["noise_blur"] = [round(max(choice.noise.blur, default=0.0), 1) for choice in choices]
        for name in {name for choice in choices for name in choice.report}:
            defaults = per_problem.get(name, [self._report.get(name)] * len(choices))
            per_problem[name] = [
                choice.report.get(name, old) for choice, old in zip(choices, defaults, strict=True)
            ]
        merged = {name: values[0] if len(values) == 1 else values for name, values in per_problem.items()}
        terms = {name: value for choice in choices[:1] for name, value in choice.terms.items() if value}
        return self._report | merged | terms


def _selects_replacements(request: Request) -> bool:
    manifold, value = get_manifold(request.manifold), request.replacements
    if isinstance(value, str):
        check_choice("replacements", value, ["auto", "none"])
        check_crystal_settings(manifold, replacements=value if value == "auto" else None)
        return value == "auto"
    return value is None and isinstance(request.weight, str) and not manifold.has_sphere_metric


def _validate_looks(request: Request) -> float | None:
    if request.coherence is None:
        if request.looks is not None:
            raise InputError("looks describes a coherence, but no coherence is given")
        return None
    if not get_manifold(request.manifold).has_angles:
        raise InputError("coherence describes the noise of phase, so it needs manifold='circle'")
    if request.get_explicit_value("confidence") is not None:
        raise InputError("coherence determines the confidence; give only one of the two")
    looks = 1 if request.looks is None else request.looks
    if isinstance(looks, bool) or not isinstance(looks, numbers.Real) or not 1 <= float(looks) <= MAX_LOOKS:
        raise InputError(f"looks must be a number from 1 to {MAX_LOOKS:,}, not {looks!r}")
    return float(looks)
