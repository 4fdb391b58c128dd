# mypy: disable-error-code="empty-body"
"""The exception that is being handled."""

from __future__ import annotations

from sot.methods.lowlevel.routines import CInt, Effect, New, Obj, external, routine
from sot.methods.support.control import Py_DecRef


@external()
def PyErr_GetHandledException() -> New: ...
@external(Effect.MUTATES)
def PyErr_SetHandledException(error: Obj) -> None: ...
@external()
def PyErr_GivenExceptionMatches(error: Obj, classes: Obj) -> CInt: ...


@routine()
def is_handling_nothing() -> bool:
    error = PyErr_GetHandledException()
    Py_DecRef(error)
    return not error
