"""The rule for routines that are linear in each of their arrays, as a filter is in its signal and in its weights.

The sum of such a routine's result times a cotangent is a *form*, linear in those arrays and in the cotangent. Every
derivative, of any order and in either mode, is the form's partial derivative by one of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.transforms.autodiff.rules.calls import Call, rule_for

#: From the position of an array, all of them and the options, to the derivative by that one. Its place holds its shape.
#: The cotangent comes last, so the derivative by that is the routine itself, less any constant term.
Form: TypeAlias = Callable[..., Any]


def partial_derivative(form: Form, position: int, arrays: Sequence[Any], options: dict[str, Any]) -> Any:
    dtype = np.result_type(*(x for k, x in enumerate(arrays) if k != position))
    with np.errstate(all="ignore"):
        result = form(
            position, *(x if k == position else np.asarray(x, dtype) for k, x in enumerate(arrays)), **options
        )
    return np.ascontiguousarray(result, dtype).reshape(arrays[position])


def differentiate_form(c: Call, form: Form, arguments: Sequence[Any], ct: Any, place: int, options: Any) -> None:
    """The cotangent takes the place of one of the arguments."""
    for position, argument in enumerate(arguments):
        if position != place and c.wants(argument):
            shape = tuple(c.shape(argument) or c.real(argument).shape)
            arrays: list[Any] = [
                shape if k == position else ct if k == place else c.real(x) for k, x in enumerate(arguments)
            ]
            dtype = np.result_type(*(x.dtype for k, x in enumerate(arrays) if k != position))
            if dtype.kind == "c":
                c.real(c.node.outputs[0])
            given = [form, position, arrays, c.value(options)]
            c.give(
                argument, call(c.g, partial_derivative, given, {}, Behaviour(fresh=True), [array_type(dtype, shape)])
            )


def is_linear(c: Call, ct: Any, form: Form, *arguments: Any, **options: Any) -> None:
    differentiate_form(c, form, [*arguments, None], ct, len(arguments), options)


@rule_for(partial_derivative)
def of_partial_derivative(c: Call, ct: Any, form: Form, position: int, arrays: Any, options: Any) -> None:
    differentiate_form(c, form, arrays, ct, position, options)
