"""Which calls into installed packages are left to CPython whole if they break.

To resume inside one costs a trace for each of its breaks, and repays that only on large arrays.
"""

import math
from typing import Any

import numpy as np

from sot.opcodes.frames import Frame, Role
from sot.opcodes.packages import package_of
from sot.variables.objects.functions import FunctionVar, MethodVar
from sot.variables.state.base import Invoke, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import TensorVar

_LARGE = 20_000


def _package(frame: Frame) -> str | None:
    return package_of(frame.flow.code.co_filename, frame.globals)


def is_opaque(tr: Tracer, caller: Frame, call: Invoke) -> bool:
    """The package of the jitted function itself is the user's as far as this goes."""
    *_, root = caller.outwards()
    package = package_of(call.function.code.co_filename, call.function.globals)
    if package in (None, _package(root)):
        return False
    if caller.role is Role.TRANSPARENT and _package(caller):
        return True
    given = [_peek(var) for var in (*call.args, *call.kwargs.values())]
    return any(map(_is_function, given)) or not any(_is_large(tr, each) for each in given)


def _peek(var: Var) -> Any:
    """What an outside value is now, with no guard: this steers only speed."""
    return getattr(var, "value", var) if var.source else var


def _is_function(given: Any) -> bool:
    return isinstance(given, FunctionVar | MethodVar) or type(given) is type(_peek)


def _is_large(tr: Tracer, given: Any) -> bool:
    if isinstance(given, TensorVar) and given.cls is np.ndarray:
        sizes = [tr.g.hint(size) for size in given.sym(tr).shape]
        return None in sizes or math.prod(sizes) >= _LARGE
    return type(given) is np.ndarray and given.size >= _LARGE
