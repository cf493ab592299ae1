"""The entry points: `solve` for any model, and `tv_model` and `denoise` for an array."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from manifoldmrf import methods, tiling
from manifoldmrf._utils.errors import InputError
from manifoldmrf._utils.validation import validate_non_negative, validate_time_limit
from manifoldmrf.models import data_arrays
from manifoldmrf.models.base import Model
from manifoldmrf.models.gap import compute_relative_gap
from manifoldmrf.models.inputs import FieldInput
from manifoldmrf.models.pilot_layout import takes_pilot
from manifoldmrf.models.result import Result, Status
from manifoldmrf.models.tv import TVModel
from manifoldmrf.parameter_selection.build import build_requested_model
from manifoldmrf.parameter_selection.request import Request
from manifoldmrf.solvers.state import SolverState


def solve(
    model: Model,
    method: str = "auto",
    *,
    tol: float = 1e-4,
    time_limit: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Result:
    """Minimize a model's energy, and bound its global minimum from below.

    Reaching `time_limit` and pressing Ctrl-C are not errors: both return the best point so far with a valid
    bound, and `result.status` gives the reason for stopping.

    Args:
        model: A model from `tv_model`, or a polynomial, discrete or pose model. It is not modified.
        method: The name of a method for that kind of model. "auto" selects one.
        tol: The solve stops, with the status "certified", once the relative gap
            `(energy - lower_bound) / |energy|` is at most this.
        time_limit: The time in seconds after which to stop. None sets no limit.
        progress: Whether to show a progress bar with the energy and the gap on standard error.
        **options: The options of `method`, such as `degree` or `labels`.

    Returns:
        A `Result` with the best point `x`, its `energy`, the proved `lower_bound`, their relative `gap`, the
        `status`, and the `certificate` that `verify` checks. If the method proves no bound, `lower_bound` is
        `-inf`. Angles in `x` are in radians.

    Raises:
        InputError: `model` is not a model, `method` is unknown or does not support it, or `tol`, `time_limit`
            or an option is invalid.
    """
    if getattr(model, "kind", None) not in methods.METHODS:
        raise InputError(f"solve takes a model, such as one from tv_model, not {type(model).__name__}")
    tol = validate_non_negative("tol", tol)
    time_limit = validate_time_limit(time_limit)
    method = methods.select_method(model, method, options)
    with _open_progress_bar(tol) if progress else contextlib.nullcontext() as callback:
        run = SolverState(model, method, tol, time_limit, callback)
        with run.catch_interrupts():
            methods.bind_method(model.kind, method, options)(model, run)
    result, form = run.result(), getattr(model, "rotation_form", None)
    return result if form is None else dataclasses.replace(result, x=form.restore(result.x))


def tv_model(
    data: Any,
    manifold: str,
    weight: Any = "auto",
    data_term: str | None = None,
    *,
    data_scale: float | None = None,
    edge_cost: str | None = None,
    edge_scale: float | None = None,
    edge_smoothing: float | None = None,
    confidence: Any = None,
    coherence: Any = None,
    looks: float | None = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
    spacing: Any = None,
    symmetry: str | Sequence[str] | None = None,
    phases: Any = None,
    replacements: Any = None,
    signed: bool = False,
    unit: str | None = None,
    nodata: Any = None,
) -> TVModel:
    """Build the geodesic total-variation model of a signal, image, volume or graph.

    With d the geodesic distance in radians and y the data, the energy of a field x is
    `sum_i confidence_i * data_term(d(x_i, y_i)) + sum_ij weight_ij * edge_cost(d(x_i, x_j))`.
    For axes d is the angle between lines, and for rotations the least rotation angle between equivalents.

    Args:
        data: On the circle, angles or complex numbers in the shape of the grid. On the sphere and for axes,
            vectors along a further last axis, which are normalized. For rotations, scalar-last quaternions
            (..., 4), matrices (..., 3, 3) or a SciPy `Rotation`. NaN, a masked entry, a zero vector and a
            complex zero mean no data.
            The CF attributes of a DataArray apply: units, fill values, valid range and packing.
        manifold: "circle", "sphere", "axis" or "rotation".
        weight: The cost of one radian between neighbours: a number, or one value per edge (on a grid, one
            array or number per axis). "auto" selects it from the data, and also selects `data_term`,
            `edge_cost`, `confidence` and `offsets` where they are None. With a number, nothing is selected by
            default.
        data_term: "squared" for `d^2 / 2`, "chordal" for `1 - cos d`, "l1" for `d`, or "huber" for
            `d^2 / (2 s)` up to s and `d - s / 2` beyond. With a numeric weight the default is "squared".
        data_scale: The threshold s of the Huber data term, in radians. The default is 0.5.
        edge_cost: "tv" for `d`, "huber", or "truncated" for `min(d, s)`. With a numeric weight the default is "tv".
        edge_scale: The threshold s of the edge cost, in radians. The default is 0.1 for "huber", and 10
            degrees for "truncated".
        edge_smoothing: Makes the truncated edge cost Huber's function of `min(d, s)` with this threshold, in
            radians, so that gradients do not become steps. It may be selected together with `edge_cost`.
        confidence: A non-negative factor on each node's data term, in the shape of the grid, where NaN counts
            as 0. "amplitude" is the modulus of complex data over its median, capped at 3; "none" is 1; "estimated"
            follows the local noise around a pilot phase; and "auto" is that, or else the amplitude of complex data.
        coherence: On the circle, the interferometric coherence from 0 to 1: a number, or an array in the shape
            of the grid, where NaN counts as 0. The confidence is then the precision of the phase,
            `2 looks g^2 / (1 - g^2)`, times the amplitude if `confidence` selects it.
        looks: The number of independent looks behind each pixel and its `coherence`. The default is 1.
        mask: False or 0 at the nodes to remove, in the shape of the grid.
        fill: Whether to interpolate the nodes without data from their neighbours. By default they are removed.
        offsets: On the circle, the expected step along each edge in radians, in the layout of `weight`;
            "pilot" for the differences of a pilot estimate; "fringes" for the local fringe frequency; "none";
            or "auto". On the sphere, a pilot field as a list with one array per component; "pilot"; "none"; or
            "auto".
        edges: Node indices of shape (E, 2), if the first axis of `data` lists the nodes of a graph. By default
            the indices of neighbours differ by 1 along one axis.
        spacing: The distance between neighbours along each axis, such as the voxel size. The weight along an
            axis is divided by the ratio of its spacing to the smallest. An infinite spacing separates
            independent problems, such as echoes.
        symmetry: For rotations from the crystal to the specimen, the Hermann-Mauguin name of a point group, such
            as "m-3m". The rotations of its Laue class act on the right. With `phases`, one name or a list.
        phases: For rotations, each node's crystal phase, as an index into the list `symmetry`. Edges between
            phases are removed. A node without data may have a negative index; `fill` gives it the nearest phase.
        replacements: For axes and rotations, an array like `data` that is NaN except where it replaces the data;
            "none"; or "auto", the default if `weight` is. That gives isolated misindexed rotations, filled nodes
            and nodes without confidence an estimate from their neighbours, at a low confidence.
        signed: On the sphere, states that opposite vectors differ. By default, data whose signs look random
            are an error, since they need "axis" or "rotation".
        unit: The unit of the angles in `data`, "radians" or "degrees". The default is a DataArray's `units`,
            or else radians; values that look like degrees or unwrapped phase are then an error.
        nodata: A number or a sequence of numbers that mark no data in `data`, in its unit and in addition to a
            DataArray's fill values. "none" states that all values are data. An undeclared value that looks
            like a no-data code, such as -9999, is an error unless `mask` removes it.

    Returns:
        The immutable model, in radians. `model.settings` holds the numbers in use, including selected ones.

    Raises:
        InputError: An argument has an invalid value, type or shape; `data` has no valid value; or its unit or
            no-data values are ambiguous, in which case the message names the argument to pass.
    """
    request = _create_request(locals())
    field = FieldInput(data, manifold, unit, nodata, signed=signed, edges=edges)
    model = build_requested_model(field.load_values(request.mask), request).model
    return dataclasses.replace(model, rotation_form=field.rotation_form) if field.rotation_form else model


def denoise(
    data: Any,
    manifold: str,
    weight: Any = "auto",
    data_term: str | None = None,
    *,
    data_scale: float | None = None,
    edge_cost: str | None = None,
    edge_scale: float | None = None,
    edge_smoothing: float | None = None,
    confidence: Any = None,
    coherence: Any = None,
    looks: float | None = None,
    mask: Any = None,
    fill: bool = False,
    offsets: Any = None,
    edges: Any = None,
    spacing: Any = None,
    symmetry: str | Sequence[str] | None = None,
    phases: Any = None,
    replacements: Any = None,
    signed: bool = False,
    unit: str | None = None,
    nodata: Any = None,
    time_limit: float | None = None,
    **options: Any,
) -> Result:
    """Denoise angles, unit vectors, axes or rotations by geodesic total variation, with a lower bound.

    This is `solve(tv_model(data, ...), **options)`. `tv_model` describes the energy and its arguments in full.

    Args:
        data: Angles or complex numbers in the shape of the grid, or vectors along a further last axis, as a
            NumPy, masked, xarray or Dask array. NaN means no data. A Dask array is solved in tiles.
            Rotations are scalar-last quaternions, matrices or a SciPy `Rotation`.
        manifold: "circle", "sphere", "axis" or "rotation".
        weight: The cost of one radian between neighbours: a number, one value per edge, or "auto".
        data_term: "squared", "chordal", "l1" or "huber".
        data_scale: The threshold of the Huber data term, in radians.
        edge_cost: "tv", "huber" or "truncated".
        edge_scale: The threshold of the Huber or truncated edge cost, in radians.
        edge_smoothing: The distance in radians below which the truncated edge cost is quadratic.
        confidence: A factor on each node's data term, or "amplitude", "estimated", "none" or "auto".
        coherence: The interferometric coherence from 0 to 1, as a model of the noise.
        looks: The number of independent looks behind each pixel and its `coherence`.
        mask: False or 0 at the nodes to remove.
        fill: Whether to interpolate the nodes without data. By default they are removed.
        offsets: On the circle, the expected step along each edge in radians, or "pilot", "fringes", "none"
            or "auto". On the sphere, a pilot field.
        edges: Node indices of shape (E, 2), for data on a graph.
        spacing: The distance between neighbours along each axis.
        symmetry: For rotations, the name of the crystal's point group, or one name per phase.
        phases: For rotations, each node's index into the list `symmetry`.
        replacements: For axes and rotations, "auto", "none", or values that replace misindexed or missing data.
        signed: On the sphere, states that opposite vectors differ, even if their signs look random.
        unit: The unit of the angles in `data` and in `result.x`, "radians" or "degrees".
        nodata: A number or a sequence of numbers that mark no data, or "none" if all values are data.
        time_limit: The time in seconds after which to stop, including that of parameter selection.
        **options: The arguments of `solve`: `method`, `tol`, `progress` and the method's options. Any of
            `tile`, `workdir`, `scheduler` and `workers` requests a solve in tiles, for any array.

    Returns:
        A `Result`, as from `solve`. `result.x` has the shape of `data`, with NaN at removed nodes; it holds
        angles, unit vectors, or rotations in the input's form, each the equivalent nearest to its input. A SciPy
        `Rotation` keeps the input at removed nodes. `result.x` is a DataArray with the input's coordinates for a
        DataArray, and a Dask array for a Dask array.
        `result.model` is the model that the certificate covers, and always takes radians.
        `result.chosen` holds the selected settings, and `result.seconds` includes their selection.

    Raises:
        InputError: As for `tv_model` and `solve`.
    """
    request = _create_request(locals())
    field = FieldInput(data, manifold, unit, nodata, signed=signed, edges=edges)
    if tiling.should_use_tiles(field.values, options):
        values, request = field.values, request._replace(check_staged_data=field.check_radians)
    else:
        values = field.load_values(request.mask)
    result = denoise_request(values, request, time_limit, **options)
    return dataclasses.replace(
        result,
        x=data_arrays.copy_metadata(data, field.restore_unit(result.x), field.unit),
        details={**result.details, "unit": field.unit},
    )


def denoise_request(data: Any, request: Request, time_limit: float | None = None, **options: Any) -> Result:
    """`denoise` for data whose unit and no-data values are resolved, such as a decoded file."""
    start_time = time.perf_counter()
    limit = validate_time_limit(time_limit)
    if "labels" in options and request.offsets is None and takes_pilot(request.manifold):
        request = request._replace(offsets="none")  # Labels would be relative to a pilot field.
    if tiling.should_use_tiles(data, options):
        from manifoldmrf.tiling.denoise import denoise_in_tiles

        return denoise_in_tiles(data, request, limit, **options)
    built = build_requested_model(data, request, deadline=start_time + limit / 2)
    selection_seconds = time.perf_counter() - start_time if built.chosen else 0.0
    result = solve(
        built.model, time_limit=0 if built.interrupted else max(limit - selection_seconds, 0), **options
    )
    return dataclasses.replace(
        result,
        status=Status.INTERRUPTED
        if built.interrupted and result.status != Status.CERTIFIED
        else result.status,
        seconds=selection_seconds + result.seconds,
        details={**result.details, **built.chosen, "chosen": built.chosen, "model": built.model},
    )


def _create_request(arguments: Mapping[str, Any]) -> Request:
    """The request in the `arguments` of `tv_model` or `denoise`, with DataArrays aligned with the data."""
    request = Request(**{name: arguments[name] for name in Request._fields if name in arguments})
    return request._replace(
        **{
            name: data_arrays.align_node_values(name, arguments[name], arguments["data"], request.manifold)
            for name in ("confidence", "coherence", "mask", "phases")
        }
    )


@contextlib.contextmanager
def _open_progress_bar(tol: float) -> Iterator[Callable[[SolverState], None]]:
    from tqdm import tqdm

    # The bar counts the gap's digits, from a gap of 1 down to the tolerance.
    digits = -math.log10(min(max(tol, 1e-15), 0.1))
    with tqdm(total=digits, leave=False, miniters=0, bar_format="{elapsed} |{bar}| {desc}") as bar:

        def update_bar(run: SolverState) -> None:
            _, energy, bound = run.history[-1]
            gap = compute_relative_gap(energy, bound)
            bar.set_description_str(f"energy {energy:.8g}, gap {gap:.1e}", refresh=False)
            bar.update(min(-math.log10(min(max(gap, 1e-15), 1)), digits) - bar.n)

        yield update_bar
