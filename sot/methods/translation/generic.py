"""Has CPython do an operation that no model serves.

Unless it is one of Python's own data, the call is made from a *site*: a tiny function with the user's file, line and
globals, which is what warnings and logging then see.
"""

from __future__ import annotations

import array
import ast
import collections
import keyword
import operator
import types
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sot.methods.profiling.probes import Big
from sot.methods.translation.attempt import Opaque
from sot.methods.translation.builder import Builder
from sot.methods.translation.values import UNKNOWN, Value
from sot.opcodes.packages import DATA_MODULES

#: The callable of which a call of an unknown object is a call, for models.
CALL = operator.call
#: Among the constants of a site's code.
SITE = "a site of native code"
DATA = frozenset(
    {int, Big, float, complex, bool, str, bytes, bytearray, type(None), tuple, list, dict, set, frozenset, range, slice}
    | {collections.deque, collections.defaultdict, collections.Counter, collections.OrderedDict, array.array}
)
#: In ticks.
_WORK_PER_CALL = 2000
_WARNING = frozenset("numpy scipy pandas xarray".split())
_NOT_FOR_DATA = frozenset("open input eval exec compile breakpoint __import__".split())


def _module_of(callee: Any) -> str:
    owner = getattr(callee, "__objclass__", callee)
    module = getattr(owner, "__module__", None) or type(getattr(owner, "__self__", owner)).__module__
    return str(module).partition(".")[0]


def _is_for_data(callee: Any) -> bool:
    if type(callee).__name__ == "Pure":
        return True
    return _module_of(callee) in DATA_MODULES and getattr(callee, "__name__", "") not in _NOT_FOR_DATA


def note_opaque(b: Builder, reason: str) -> None:
    frames = [(x.profile, x.pc) for x in (*b.outer, b.frame) if not x.profile.is_ours]
    b.attempt.opaque.append(Opaque(*frames[-1], reason))


def note_if_opaque(b: Builder, callee: Value) -> None:
    real = callee.const
    is_class = isinstance(real, type) and real.__flags__ & 1 << 9 and real.__module__ != "_io"
    kind = b.contents(callee)[0]
    real = getattr(kind, "function", real)
    if real is UNKNOWN or not (is_class or _is_for_data(real)):
        probe = b.profile.calls.get(b.pc) if real is UNKNOWN else None
        seen = [each.callee for each in probe.targets.values()] if probe is not None else [real]
        names = [getattr(each, "__qualname__", None) or getattr(each, "co_qualname", None) for each in seen]
        note_opaque(b, f"CPython runs {next(filter(None, names), 'a function')}()")


def call(b: Builder, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    note_if_opaque(b, callee)
    if (stand_in := redirected(b, callee)) is not callee:
        return through_site(b, stand_in, args, kwargs)
    is_built_in = type(callee.const) in (types.BuiltinFunctionType, types.MethodDescriptorType, type)
    # A new class takes its module from the caller's frame.
    is_built_in &= callee.const is not type or len(args) == 1
    if is_built_in and _is_for_data(callee.const) and not _may_warn(callee.const, args):
        return b.invoke(callee, args, kwargs)
    return through_site(b, callee, args, kwargs)


def redirected(b: Builder, callee: Value) -> Value:
    """A rare call that does much work goes on being profiled, so that the loops below it get units of their own."""
    probe = b.profile.calls.get(b.pc)
    if probe is None or not probe.has_twins or probe.calls * _WORK_PER_CALL > b.attempt.program.work:
        return callee
    return callee if callee.is_const and _is_for_data(callee.const) else b.make(probe, [callee])


def through_site(b: Builder, callee: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    parameters, passed = forwarding(len(args) + len(kwargs), tuple(kwargs))
    return run(b, f"def site(f, {parameters}): return f({passed})", callee, *args, *kwargs.values())


def forwarding(count: int, keywords: Sequence[str]) -> tuple[str, str]:
    """The source of that many parameters, and of arguments that pass them on, the last ones by these keywords."""
    names, first = [f"v{k}" for k in range(count)], count - len(keywords)
    named = (f"{key}={x}" if _is_name(key) else f"**{{{key!r}: {x}}}" for key, x in zip(keywords, names[first:]))
    return ", ".join(names), ", ".join([*names[:first], *named])


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text) and text != "__debug__"


def _may_warn(callee: Any, args: Sequence[Value]) -> bool:
    """Python's own operations are silent, and a warning from a special method is as a rule at a line of that."""
    if _module_of(callee) == "numpy":
        return True
    is_operator = _module_of(callee) == "_operator" and callee.__name__ not in ("getitem", "contains")
    return any(_module_of(cls) in _WARNING for each in args for cls in each.classes) or (
        is_operator and not all(each.classes or each.is_virtual for each in args)
    )


def run(b: Builder, source: str, *args: Value) -> Value:
    """Calls the function `site` that the source defines. All its lines are that of the instruction."""
    profile, pc = next((x.profile, x.pc) for x in (b.frame, *b.outer[::-1]) if not x.profile.is_ours)
    home, template = profile.flow.code, _compiled(source)
    code = template.replace(
        co_filename=home.co_filename,
        co_name=home.co_name,
        co_qualname=home.co_qualname,
        co_firstlineno=profile.flow.instructions[pc].lineno,
        co_consts=(*template.co_consts, SITE),
    )
    return b.invoke(types.FunctionType(code, profile.globals), args)


@cache
def _compiled(source: str) -> types.CodeType:
    tree, names = ast.parse(source), dict[str, Any]()
    for node in ast.walk(tree):
        vars(node).update(lineno=1, end_lineno=1, col_offset=-1, end_col_offset=-1)
    exec(compile(tree, "<site>", "exec"), names)
    return names["site"].__code__  # type: ignore[no-any-return]
