"""A view of numba's typing context in which the kernels' operators and builtins are cheap to resolve.

numba tries dozens of templates for each occurrence of an operator, in each pass of its type inference and again when
it lowers it. It also compiles a separate function for each signature of `min`, `max` and `int`.
"""

import copy
import functools
import operator
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_OPERATORS = {id(value) for value in (bool, len, range, *vars(operator).values()) if callable(value)}


class _MemoizedFunction(types.Function):
    """An operator's type, which resolves each tuple of argument types once."""

    def __init__(self, templates: tuple[Any, ...]) -> None:
        super().__init__(templates)
        self._signatures: dict[tuple[Any, ...], Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if kws or (signature := self._signatures.get(tuple(args))) is None:
            signature = super().get_call_type(context, args, kws)
            # An overload has its own implementation key, since it is compiled with its caller's fastmath flags.
            if not kws and signature is not None and self.get_impl_key(signature) is self.typing_key:
                self._signatures[tuple(args)] = signature
        return signature


register_model(_MemoizedFunction)(models.OpaqueModel)


def _create_extremum(comparison: Any) -> Any:
    """Python's `min` or `max` of two or more numbers: a later one is selected only if it compares as better."""

    def select_extremum(typing_context: Any, *operands: Any) -> Any:
        result_type = typing_context.unify_types(*map(types.unliteral, operands))
        if not isinstance(result_type, types.Number | types.Boolean):
            return None

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            compare = context.get_function(comparison, types.boolean(result_type, result_type))
            return functools.reduce(
                lambda best, value: builder.select(compare(builder, (value, best)), value, best),
                cgutils.unpack_tuple(builder, values[0]),
            )

        return result_type(types.StarArgTuple.from_types([result_type] * len(operands))), emit

    return intrinsic(select_extremum)


@intrinsic
def _truncate(_: Any, number: Any) -> Any:
    """Python's `int` of a number."""
    result_type = number if isinstance(number, types.Integer) else types.int64
    return result_type(number), lambda context, builder, _, values: context.cast(
        builder, values[0], number, result_type
    )


_INTRINSICS = {
    id(min): _create_extremum(operator.lt),
    id(max): _create_extremum(operator.gt),
    id(int): _truncate,
}
_create_memoized_function = functools.cache(_MemoizedFunction)


def create_typing_view(context: Any) -> Any:
    """A shallow copy of the typing `context`, which is not modified since other users of numba share it."""

    def resolve_value_type(value: Any) -> Any:
        value_type = context.resolve_value_type(_INTRINSICS.get(id(value), value))
        return _create_memoized_function(value_type.templates) if id(value) in _OPERATORS else value_type

    def resolve_function_type(function: Any, args: Any, kws: Any) -> Any:
        # A callee would otherwise be compiled again for each constant that is passed to it.
        if isinstance(function, types.Dispatcher):
            args = tuple(map(types.unliteral, args))
        return context.resolve_function_type(function, args, kws)

    view = copy.copy(context)
    view.resolve_value_type, view.resolve_function_type = resolve_value_type, resolve_function_type
    return view
