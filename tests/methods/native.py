"""Compares the method compiler with CPython."""

import copy
import types

import numpy as np
import pytest

from sot.methods.support import layout
from sot.methods.translation import generic
from sot.runtime.method_calls import MethodCalls
from sot.runtime.served import Counts

needs_known_layout = pytest.mark.skipif(not layout.IS_KNOWN, reason="this build of CPython has no method compiler")


def compiled(function):
    calls = MethodCalls(function.__name__, None, Counts())

    def call(*args, **kwargs):
        return calls.call(function, args, kwargs)

    call.calls = calls
    return call


def described(value, seen):
    """Text that differs wherever classes, bits, order or the sharing of mutable objects do."""
    if isinstance(value, tuple):
        return f"{type(value).__name__}({', '.join(described(each, seen) for each in value)})"
    if isinstance(value, int | float | complex | str | bytes | frozenset | range | type | None):
        return f"{type(value).__name__} {value!r}"
    if isinstance(value, np.generic):
        return repr(value)
    if id(value) in seen:
        return f"#{seen[id(value)][0]}"
    seen[id(value)] = len(seen), value
    if isinstance(value, types.FunctionType | types.GeneratorType):
        return value.__qualname__
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.tolist()}"
    if type(value) in (list, dict):
        return f"[{', '.join(described(each, seen) for each in (value.items() if type(value) is dict else value))}]"
    if isinstance(reduced := value.__reduce_ex__(2), str):
        return reduced
    _, args, *rest = reduced
    parts = [list(part) if k and part is not None else part for k, part in enumerate(rest)]
    return f"{type(value).__name__}{described((*args, *parts), seen)}"


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except Exception as error:
        result = type(error), str(error)
    return described((result, args), {})


def assert_native(function, args, *others, slow=()):
    """The first arguments are profiled, and must then run natively with no exit. The `others` may take exits.

    `slow` has the names of the callables that may go to CPython's own routines for want of a model.
    """
    calls, generic_calls, plain_call = (
        MethodCalls(function.__name__, None, Counts()),
        set(),
        generic.call,
    )

    def noting(b, callee, *rest):
        generic_calls.add(getattr(callee.const, "__name__", "unknown"))
        return plain_call(b, callee, *rest)

    def check(given):
        wanted, got = outcome(function, given), outcome(lambda *values: calls.call(function, values, {}), given)
        assert got == wanted, f"for {given}:\n{got}\ninstead of\n{wanted}"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generic, "call", noting)
        check(args)
    assert calls.tier.units, calls.tier.reason
    ticks = calls.tier.ticks
    check(args)
    assert (calls.tier.ticks, calls.tier.reason) == (ticks, ""), "native code has taken an exit"
    assert generic_calls <= set(slow), generic_calls - set(slow)
    for given in others:
        check(given)
    return calls
