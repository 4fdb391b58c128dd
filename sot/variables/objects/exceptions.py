"""Exceptions that the trace makes, raises and catches. One that leaves the trace is raised again by CPython."""

from __future__ import annotations

import builtins
import sys
import types
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from sot.graph.guards import Applied, fixed
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.concrete.questions import nothing_is_handled
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.instances import ObjectVar, native_base
from sot.variables.state.base import NULL, Outcome, Raised, Structure, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import FALSE, NONE, TRUE, ConstVar

ARGS, CAUSE, SUPPRESSES = (vars(BaseException)[name] for name in ("args", "__cause__", "__suppress_context__"))
#: The field in which a class keeps its one argument.
_FIELDS = {StopIteration: "value", SystemExit: "code", ImportError: "msg"}
#: These take their arguments apart.
_PARSING = (SyntaxError, UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError, BaseExceptionGroup)


class ExceptionVar(ObjectVar):
    """Its arguments are `NULL` where the trace does not know the message that CPython would give."""

    #: Where the traced code first raised it.
    raised_at: Hashable = None

    def recipe(self, out: Rebuilder) -> Recipe:
        if self.raised_at is not None:
            # Only CPython can give it its traceback and its context.
            out.tr.learn(Lesson.REAL_EXCEPTION, self.raised_at)
        return super().recipe(out)

    def has_slot(self, field: Any, *, writable: bool = False) -> bool:
        return super().has_slot(field) or (field in (CAUSE, SUPPRESSES) and not writable)

    def arguments(self, tr: Tracer) -> Var:
        found = self.get_slot(tr, ARGS)
        if found is None:
            raise GraphBreak(f"the message of a {self.cls.__name__} is read")
        return found.resolve(tr)

    def set_arguments(self, tr: Tracer, args: Sequence[Var]) -> None:
        if issubclass(self.cls, _PARSING) or (len(args) > 1 and issubclass(self.cls, OSError | SystemExit)):
            raise GraphBreak(f"a {self.cls.__name__} is made, which takes its arguments apart in C")
        self.set_slot(tr, ARGS, TupleVar(args))

    def set_cause(self, tr: Tracer, cause: Var) -> None:
        self.set_slot(tr, CAUSE, cause)
        self.set_slot(tr, SUPPRESSES, TRUE)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "args":
            return self.arguments(tr)
        if name in ("__context__", "__traceback__") and self.raised_at is None:
            return NONE
        if name == "__traceback__":
            return TracebackVar([self])
        for cls, field in _FIELDS.items():
            if issubclass(self.cls, cls) and name == field and self.arguments(tr):
                return self.get_slot(tr, vars(cls)[field]) or NONE
        return super().native_attr(tr, name)

    def native_set_attr(self, tr: Tracer, name: str, value: Var) -> Outcome | None:
        value = value.resolve(tr)
        if name == "args" and value.cls is tuple and isinstance(value, TupleVar):
            self.set_slot(tr, ARGS, value)
        elif name == "__cause__" and issubclass(value.cls, BaseException | None):
            self.set_cause(tr, value)
        elif not (name == "__traceback__" and isinstance(value, TracebackVar) and value.items == (self,)):
            return super().native_set_attr(tr, name, value)
        return None


class TracebackVar(Structure):
    """Its one part is the exception, which no exit can rebuild."""

    cls = types.TracebackType


def _blank(tr: Tracer, cls: type) -> ExceptionVar:
    made = ExceptionVar(cls, None)
    made.start(tr, {ARGS: NULL, CAUSE: NONE, SUPPRESSES: FALSE})
    return made


def allocate(tr: Tracer, cls: type, args: Sequence[Var]) -> ExceptionVar:
    """`BaseException.__new__`."""
    if native_base(cls).__module__ != "builtins":
        raise GraphBreak(f"{cls.__name__}() is made in C", "make it outside the jitted function")
    made = _blank(tr, cls)
    made.set_arguments(tr, args)
    return made


def initialise(cls: type, tr: Tracer, error: Var, /, *args: Var) -> Var:
    error = expect(error, ExceptionVar)
    if not issubclass(error.cls, cls) or (cls is OSError and error.cls.__module__ != "builtins"):
        raise GraphBreak(f"{cls.__name__}.__init__ is applied to a {error.cls.__name__}")
    error.set_arguments(tr, args)
    for owner, field in _FIELDS.items():
        if issubclass(cls, owner) and (len(args) == 1 or (args and owner is StopIteration)):
            error.set_slot(tr, vars(owner)[field], args[0])
    return NONE


def site_of(error: object) -> Hashable:
    """Where the traced code first raised this, if it is an exception that has been caught."""
    return error.raised_at if isinstance(error, ExceptionVar) else None


def caught(tr: Tracer, raised: Raised, site: Hashable) -> Var:
    """The exception as a handler gets it."""
    if isinstance(raised.error, ExceptionVar):
        error = raised.error
    elif raised.arguments is None or issubclass(raised.cls, _PARSING):
        error = _blank(tr, raised.cls)
    else:
        initialise(raised.cls, tr, error := allocate(tr, raised.cls, raised.arguments), *raised.arguments)
    error.raised_at = site
    return error


def _describe(cls: type, tr: Tracer, error: Var, /) -> Outcome:
    args = expect(error, ExceptionVar).arguments(tr)
    if len(args.parts()) != 1:
        return ConstVar(str).call(tr, [args] if args.parts() else [], {})
    return ConstVar(repr if cls is KeyError else str).call(tr, args.parts(), {})


@traces(BaseException.__repr__)
def represent(tr: Tracer, error: Var, /) -> Outcome:
    return tr.polyfill("exception_repr").call(tr, [error, expect(error, ExceptionVar).arguments(tr)], {})


@traces(BaseException.with_traceback)
def with_traceback(tr: Tracer, error: Var, traceback: Var, /) -> Var:
    expect(error, ExceptionVar).native_set_attr(tr, "__traceback__", traceback)
    return error


@traces(sys.exception)
def current(tr: Tracer) -> Var:
    if (error := tr.evaluator.handled()) is not NULL:
        return error
    if not tr.wrap(nothing_is_handled(sys), Applied(fixed(sys, "sys"), nothing_is_handled)).constant(tr):
        raise GraphBreak("this asks for an exception that a caller of the jitted function is handling")
    return NONE


@traces(sys.exc_info)
def current_in_full(tr: Tracer) -> Var:
    error = current(tr)
    return TupleVar([NONE] * 3 if error is NONE else [ConstVar(error.cls), error, TracebackVar([error])])


for _cls in {cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, BaseException)}:
    if "__init__" in vars(_cls):
        traces(vars(_cls)["__init__"])(partial(initialise, _cls))
    if "__str__" in vars(_cls) and _cls is not ImportError:
        traces(vars(_cls)["__str__"])(partial(_describe, _cls))
