"""One tracker for each kind of Python value, and the state of a trace."""

from sot.variables.models.builtins import classes, dict_methods, functions, list_methods  # noqa: F401
from sot.variables.models.numpy import array_state, errstate  # noqa: F401
from sot.variables.models.numpy import functions as numpy_functions  # noqa: F401
from sot.variables.models.stdlib import lru_cache, partials  # noqa: F401
from sot.variables.state.base import DONE, NULL, Invoke, Outcome, Var
from sot.variables.tracer import Tracer

__all__ = ["DONE", "NULL", "Invoke", "Outcome", "Tracer", "Var"]
