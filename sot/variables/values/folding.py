"""Constants that can be computed with while tracing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sot.backends import signal_handlers
from sot.graph.guards import fixed
from sot.graph.printer import name_of
from sot.graph.trees import leaves
from sot.ops.settings import python_reads_settings
from sot.variables.concrete.questions import PureCall, outcome_of
from sot.variables.state.base import Raised, Var
from sot.variables.state.tracer import Tracer

#: Immutable, with operations that run no user code.
VALUES = (type(None), bool, int, float, complex, str, bytes, frozenset, type(Ellipsis), type(NotImplemented))


# Here and elsewhere, outside objects are classified by `type()`, since `isinstance` can run their `__class__`.


def is_value(value: object) -> bool:
    cls = type(value)
    if cls in VALUES or issubclass(cls, np.dtype):
        return True
    return issubclass(cls, np.number | np.bool_ | np.finfo | np.iinfo) and cls.__module__ == "numpy"


def fold(tr: Tracer, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Var:
    """Calls a function that has no effects, on constants, now. If it reads a setting, a guard calls it again."""
    if python_reads_settings(function, args, kwargs):
        call = PureCall(function, args, kwargs)
        tr.ask(fixed(call, ""), call, outcome_of, name=f"this {name_of(function)}()")
    try:
        result = function(*args, **kwargs)
    except Exception as error:  # It is the user's, and is raised in the traced code.
        signal_handlers.pass_on(error)
        is_known = type(error).__module__ == "builtins" and not isinstance(error, OSError | AttributeError)
        arguments = [tr.lift(x) for x in error.args] if is_known and all(map(is_value, error.args)) else None
        raise Raised(type(error), arguments) from None
    tr.is_process_bound |= _depends_on_process(function, args, result)
    return tr.lift(result)


def _depends_on_process(function: Callable[..., Any], args: tuple[Any, ...], result: Any) -> bool:
    """Whether the result may show a hash, an address or the order of a set."""
    if type(result) is bool:
        return False
    if function is hash or getattr(function, "__name__", None) == "__hash__":
        return True
    return (type(result) is str and " at 0x" in result) or any(type(x) in (set, frozenset) for x in leaves(args))
