"""Calls of NumPy's functions that run with no Python in between: our own loop, or the one underneath the function.

A routine covers the usual data, with NumPy's bits, and *declines* the rest before anything can be seen. NumPy then
makes the call after all, so its exceptions and warnings are its own. Only `elimination` and `filters` round otherwise.
"""

from __future__ import annotations

import inspect
from importlib import import_module

from sot.backends.native.host.function import Host
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import Uncovered
from sot.graph import ArrayType, Exit, Node, ObjectType
from sot.graph.routines import family_of
from sot.graph.types import DTYPES


def supports(node: Node) -> bool:
    return _body(node) is not None


def emit(host: Host, node: Node, exit: Exit | None) -> None:
    body, attempt = _body(node), Attempt(host, node)
    assert body
    body(attempt)
    attempt.finish(exit)


def _body(node: Node) -> Body | None:
    family = family_of(node)
    if family is None or not node.outputs or not all(_can_make(x.type) for x in node.outputs):
        return None
    routine = import_module(f"{__name__}.{family}").ROUTINES[node.as_call.fn.__name__]
    args, kwargs = node.arguments()
    try:
        bound = inspect.signature(routine).bind(node, *args, **kwargs)
    except TypeError:
        return None
    try:
        body: Body = routine(*bound.args, **bound.kwargs)
    except Uncovered:
        return None
    return body


def _can_make(kind: object) -> bool:
    if isinstance(kind, ArrayType):
        return kind.dtype in DTYPES and kind.writable and (kind.is_dense or kind.ndim == 1)
    return not isinstance(kind, ObjectType)
