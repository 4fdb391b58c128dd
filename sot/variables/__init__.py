"""One tracker for each kind of Python value, and the state of a trace."""

from sot.variables import (  # noqa: F401 - they fill the table of calls
    array_state,
    builtins,
    caches,
    classes,
    dict_methods,
    errstate,
    library,
    list_methods,
    numpy_objects,
)
from sot.variables.base import DONE, NULL, Invoke, Outcome, Var
from sot.variables.tracer import Tracer

__all__ = ["DONE", "NULL", "Invoke", "Outcome", "Tracer", "Var"]
