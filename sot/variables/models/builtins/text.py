"""Turning objects into text."""

from __future__ import annotations

from functools import partial
from typing import Any

from sot.ops import GraphBreak
from sot.variables.containers.sequences import ListVar, TupleVar
from sot.variables.objects.functions import CellVar, FunctionVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Outcome, Raised, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill, pure_call
from sot.variables.values.constants import ConstVar, inherits, is_annotation
from sot.variables.values.folding import fold
from sot.variables.values.strings import OutsideText
from sot.variables.values.text_items import TextItem


def _test_end(method: Any, tr: Tracer, text: Var, /, *args: Var) -> Var:
    if isinstance(text, OutsideText) and len(args) == 1 and isinstance(args[0], ConstVar) and args[0].cls is str:
        return text.ask(tr, method, args[0].value)
    is_plain = len(args) == 1 and issubclass(text.cls, method.__objclass__)
    if is_plain and isinstance(text, TextItem) and (outcome := text.has_end(tr, method.__name__, args[0])) is not None:
        return tr.lift(outcome)
    return pure_call(tr, method, [text, *args])


for _method in (str.startswith, str.endswith, bytes.startswith, bytes.endswith):
    traces(_method)(partial(_test_end, _method))


def _unguarded(tr: Tracer, method: FunctionVar) -> Var:
    """A dataclass's `__repr__` without its check for recursion, which the limit on inlining makes instead."""
    names = method.code.co_freevars
    if method.globals.get("__name__") in ("reprlib", "dataclasses") and "user_function" in names:
        cell = method.closure(tr)[names.index("user_function")].resolve(tr)
        assert isinstance(cell, CellVar)
        return tr.read(cell)
    return method


def _has_own_text(var: Var) -> bool:
    """Whether it may have methods in Python that make its text."""
    return isinstance(var, ObjectVar) or (
        var.cls.__module__ != "builtins" and not var.cls.__module__.startswith("numpy")
    )


def _by_method(tr: Tracer, name: str, x: Var, *spec: Var) -> Var:
    if name == "__format__" and inherits(tr, x.cls, name, int) and not tr.decide(spec[0]):
        name, spec = "__str__", ()
    if name == "__format__" and inherits(tr, x.cls, name, object):
        if tr.decide(spec[0]):
            raise Raised(TypeError)
        name, spec = "__str__", ()
    if name == "__str__" and inherits(tr, x.cls, name, object):
        name = "__repr__"
    method = tr.lookup(x.cls, name)
    assert method
    if isinstance(method, FunctionVar):
        result = tr.call(_unguarded(tr, method), [x, *spec]).resolve(tr)
    elif isinstance(x, ConstVar) and isinstance(method, ConstVar) and issubclass(x.cls, int | str | float):
        result = fold(tr, method.value, x.value, *(each.constant(tr) for each in spec))
    else:
        result = tr.call(tr.special(x, name), spec).resolve(tr)
    if result.cls is not str:
        raise GraphBreak(f"{name} returns a {result.cls.__name__}")
    return result


def _holds_objects(tr: Tracer, var: Var) -> bool:
    return isinstance(var, TupleVar | ListVar) and any(_has_own_text(x.resolve(tr)) for x in tr.items(var))


@traces(repr)
def to_repr(tr: Tracer, x: Var, /) -> Outcome:
    if _has_own_text(x) and not (isinstance(x, ConstVar) and is_annotation(x.value)):
        return _by_method(tr, "__repr__", x)
    if _holds_objects(tr, x):
        return tr.call(tr.polyfill("sequence_repr"), [x])
    return pure_call(tr, repr, [x])


@traces(str)
def to_str(tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    if len(args) == 1 and not kwargs:
        (x,) = args
        if x.cls is str:
            return x
        if _has_own_text(x):
            return _by_method(tr, "__str__", x)
        if _holds_objects(tr, x):
            return to_repr(tr, x)
    return pure_call(tr, str, args, kwargs)


@traces(format)
def to_format(tr: Tracer, x: Var, spec: Var = ConstVar(""), /) -> Outcome:  # noqa: B008
    if spec.cls is not str:
        raise GraphBreak(f"a format is a {spec.cls.__name__}")
    if _has_own_text(x):
        return _by_method(tr, "__format__", x, spec)
    if isinstance(spec, ConstVar) and not spec.value and (x.cls is str or _holds_objects(tr, x)):
        return to_str(tr, x)
    return pure_call(tr, format, [x, spec])


def as_text(tr: Tracer, x: Var) -> Var:
    """Something that compiled code can apply `str` to, with the same result."""
    return tr.settle(to_str(tr, x)) if _has_own_text(x) or _holds_objects(tr, x) else x


@traces(str.join)
def join(tr: Tracer, separator: Var, items: Var, /) -> Var:
    collected = items if items.cls in (list, tuple, str) else tr.settle(by_polyfill("to_list", tr, items))
    return pure_call(tr, str.join, [separator, collected])
