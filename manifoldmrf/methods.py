"""The table of methods for each kind of model."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from manifoldmrf._utils.errors import InputError

# Each entry names a function `(model, run, *, options...) -> None`, which is imported on first use.
METHODS = {
    "tv": {
        "auto": "field.auto:solve",
        "ball": "field.ball.solver:solve",
        "branches": "field.branches.solver:solve",
        "lattice": "field.lattice.solver:solve",
        "sdp": "field.polynomial.methods:solve_sdp",
        "first-order": "field.polynomial.methods:solve_first_order",
    },
    "polynomial": {
        "auto": "field.polynomial.auto:solve",
        "sdp": "field.polynomial.methods:solve_sdp",
        "first-order": "field.polynomial.methods:solve_first_order",
    },
    "discrete": {
        "auto": "discrete.auto:solve",
        "tree": "discrete.message_passing.tree:solve",
        "elimination": "discrete.elimination.exact:solve",
        "bp": "discrete.message_passing.bp:solve",
        "trws": "discrete.message_passing.trws:solve",
        "graph-cut": "discrete.cuts.graph_cut:solve",
        "expansion": "discrete.cuts.expansion:solve",
        "swap": "discrete.cuts.swap:solve",
        "fastpd": "discrete.cuts.fastpd:solve",
        "qpbo": "discrete.persistency.qpbo:solve",
        "mqpbo": "discrete.persistency.mqpbo:solve",
        "kovtun": "discrete.persistency.kovtun:solve",
        "lp": "discrete.dual_decomposition.lp:solve",
        "subgradient": "discrete.dual_decomposition.subgradient:solve",
        "nesterov": "discrete.dual_decomposition.nesterov:solve",
        "frank-wolfe": "discrete.dual_decomposition.frank_wolfe:solve",
        "icm": "discrete.local_search.icm:solve",
        "mean-field": "discrete.local_search.mean_field:solve",
        "annealing": "discrete.local_search.annealing:solve",
    },
    "pose": {
        "auto": "pose.global_relaxation:solve",
        "global": "pose.global_relaxation:solve",
        "lifted": "pose.lifted:solve",
        "local": "pose.local:solve",
        "chordal": "pose.chordal:solve",
    },
}
_DISCRETIZED_SOLVER = "field.discretized:solve"
_METHODS_WITHOUT_BOUND = (
    "bp",
    "expansion",
    "swap",
    "kovtun",
    "icm",
    "mean-field",
    "annealing",
    "local",
    "chordal",
)


def bind_method(kind: str, method: str, options: Mapping[str, Any]) -> Callable[..., None]:
    """The solver `(model, run) -> None` for a kind of model, with its options validated and bound."""
    if _is_discretized(kind, method, options):
        label_options = {
            name: value
            for name, value in options.items()
            if name in _get_option_names(_load_solver(_DISCRETIZED_SOLVER))
        }
        solver_options = {name: value for name, value in options.items() if name not in label_options}
        return functools.partial(
            _load_solver(_DISCRETIZED_SOLVER),
            discrete_solver=bind_method("discrete", method, solver_options),
            **label_options,
        )
    if not isinstance(method, str) or method not in METHODS[kind]:
        raise InputError(
            f"a {kind} model has no method {method!r}; choose from {', '.join(list_methods(kind))}"
        )
    solver = _load_solver(METHODS[kind][method])
    accepted = _get_option_names(solver)
    for name in options:
        if name not in accepted:
            hint = f"its options are {', '.join(accepted)}" if accepted else "it has no options of its own"
            raise InputError(f"method {method!r} has no option {name!r}; {hint}")
    if kind == "discrete" and options.get("then") is not None:
        # A partial-optimality method passes its undecided nodes to the method named by `then`.
        options = {**options, "then": bind_method(kind, options["then"], {})}
    return functools.partial(solver, **options)


def select_method(model: Any, method: str, options: Mapping[str, Any]) -> str:
    """`method`, after a check that it supports the model's terms and manifold."""
    if model.kind != "tv" or method == "lattice":
        return method
    if model.has_tabulated_term and (method != "auto" or "labels" in options):
        raise InputError(
            f"only the methods auto and lattice, without labels, support a PiecewiseLinear term; got {method!r}"
        )
    if not model.has_branches:
        return method
    if method in ("auto", "branches") and "labels" not in options:
        return method
    manifold = model.layout.manifold
    setting = "edge_cost='truncated'" if manifold.has_sphere_metric else f"manifold={manifold.name!r}"
    raise InputError(f"only the methods auto and branches, without labels, support {setting}; got {method!r}")


def list_methods(kind: str) -> list[str]:
    """The names of the methods for this kind of model."""
    return list(METHODS[kind] | (METHODS["discrete"] if kind == "tv" else {}))


def proves_bound(kind: str, method: str, options: Mapping[str, Any]) -> bool:
    """Whether the method can return a certificate. A discretized model's bound does not hold for the continuous one."""
    return method not in _METHODS_WITHOUT_BOUND and not _is_discretized(kind, method, options)


def _is_discretized(kind: str, method: str, options: Mapping[str, Any]) -> bool:
    return kind == "tv" and method in METHODS["discrete"] and (method != "auto" or "labels" in options)


def _load_solver(entry: str) -> Callable[..., None]:
    return pkgutil.resolve_name(f"manifoldmrf.solvers.{entry}")


def _get_option_names(solver: Callable[..., None]) -> list[str]:
    parameters = inspect.signature(solver).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
