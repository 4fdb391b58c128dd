"""Compiles the Python functions that CPython calls on a jitted function's behalf: callbacks, and callees with loops.

Each code object has one cache, which takes the function as its first argument. So closures share their traces.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot import backends
from sot.opcodes.decoding.flow import flow_of
from sot.opcodes.decoding.instructions import Instruction, Opcode, Undecodable
from sot.opcodes.packages import package_of
from sot.runtime import watching
from sot.runtime.routing import NOT_PLAIN
from sot.runtime.strictness import Strictness
from sot.variables.concrete.objects import EMPTY

if TYPE_CHECKING:
    from sot.runtime.jit import Jitted

Decorator: TypeAlias = "Callable[[Callable[..., Any], str | backends.Backend, Strictness], Jitted[..., Any]]"

#: A function with no loop needs this many operations to repay a look at its guards: on numbers, and on arrays.
_OPERATIONS, _ARRAY_OPERATIONS = 10, 4
_WORK = (Opcode.BINARY, Opcode.UNARY, Opcode.BINARY_SUBSCR, Opcode.BINARY_SLICE, Opcode.STORE_SUBSCR, Opcode.CALL)
_ENDLESS = 1 << 20
#: How far into its callees a function is looked at, and into containers and closures for callbacks.
_DEPTH, _ITEMS = 3, 8
_DATA = frozenset({int, float, str, bool, type(None), np.ndarray, np.float64})
#: Each level of a recursion that goes through a cache takes several frames, so deeper ones call the plain function.
_MOST_LEVELS = 24
_depth = ContextVar("sot recursion", default=0)


def _descend(jitted: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _depth.set(_depth.get() + 1)
    try:
        return jitted(*args, **kwargs)
    finally:
        _depth.reset(token)


def function_of(callable: Any) -> types.FunctionType | None:
    function = callable.__func__ if type(callable) is types.MethodType else callable
    return function if type(function) is types.FunctionType else None


def _operations_in(code: types.CodeType) -> int:
    try:
        flow = flow_of(code)
    except Undecodable:
        return 0
    own = _ENDLESS * bool(flow.loops) + sum(each.op in _WORK for each in flow.instructions)
    return own + sum(_operations_in(inner) for inner in code.co_consts if type(inner) is types.CodeType)


def operations(function: types.FunctionType, owner: Any = None, depth: int = _DEPTH) -> int:
    """Roughly how many it has, with those of the functions that it names. A loop is worth any number."""
    total = _operations_in(function.__code__)
    if depth and total < _ENDLESS:
        for named in _named(function, owner):
            if type(named) is types.FunctionType and named is not function and not _is_foreign(named, function):
                total += operations(named, owner, depth - 1)
    return total


def _named(function: types.FunctionType, owner: Any) -> Iterator[Any]:
    for name in function.__code__.co_names:
        yield function.__globals__.get(name)
        yield from (vars(cls).get(name) for cls in type(owner).__mro__[:-1])
    yield from _cells(function)


def _cells(function: types.FunctionType) -> Iterator[Any]:
    return (cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType())


def _package(function: types.FunctionType) -> str | None:
    return package_of(function.__code__.co_filename, function.__globals__)


def _is_foreign(function: types.FunctionType, home: types.FunctionType | None) -> bool:
    is_ours = str(function.__globals__.get("__name__")).startswith("sot.")
    return is_ours or _package(function) not in (None, home and _package(home))


class Callees:
    """Those of one jitted function, and of its callees in turn."""

    def __init__(self, home: Callable[..., Any], backend: backends.Backend, jit: Decorator) -> None:
        self.home, self.backend, self._jit = function_of(home), backend, jit
        #: None for code that is not worth it.
        self._jitted: dict[tuple[int, int], tuple[types.CodeType, Jitted[..., Any] | None]] = {}
        #: How many calls have gone to a cache.
        self.redirections = 0
        self._looping: dict[int, tuple[types.CodeType, bool]] = {}

    def _for(
        self, function: types.FunctionType, owner: Any, least: int, *, is_recursive: bool = False
    ) -> Jitted[..., Any] | None:
        code = function.__code__
        if code.co_name in code.co_names and not is_recursive:
            return None
        if (key := (id(code), least)) not in self._jitted:
            is_plain = not (code.co_flags & NOT_PLAIN or _is_foreign(function, self.home))
            jitted = None
            if is_plain and operations(function, owner) >= least:
                jitted = self._jit(
                    operator.call, "native" if backends.is_native(self.backend) else self.backend, Strictness.LENIENT
                )
                jitted._driver.adopt(function.__name__, self, code)
            self._jitted[key] = code, jitted
        jitted = self._jitted[key][1]
        return None if jitted is None or jitted._driver.is_idle() else jitted

    def has_loops(self, function: Any, args: Sequence[Any]) -> bool:
        """Whether it has any, or names a function that has."""
        if type(function) is not types.FunctionType:
            return False
        if (key := id(code := function.__code__)) not in self._looping:
            self._looping[key] = code, operations(function, args[0] if args else None) >= _ENDLESS
        return self._looping[key][1]

    def redirect(self, callable: Any) -> Any:
        """What a frame that CPython runs should call instead."""
        function = function_of(callable)
        jitted = function and self._for(function, getattr(callable, "__self__", None), _ENDLESS)
        self.redirections += bool(jitted)
        return types.MethodType(jitted, callable) if jitted else callable

    def recursive_call(self, call: Instruction, stack: Sequence[Any]) -> list[Any]:
        """The stack, top first, with a callee that is compiled in turn if it has loops of its own."""
        count, slots = _arguments_of(call), list(stack)
        position = max(k for k in (count, count + 1) if slots[k] is not EMPTY)
        function = function_of(slots[position])
        if function and _depth.get() < _MOST_LEVELS and _operations_in(function.__code__) >= _ENDLESS:
            jitted = self._for(function, None, _ENDLESS, is_recursive=True)
            self.redirections += bool(jitted)
            slots[position] = functools.partial(_descend, jitted, slots[position]) if jitted else slots[position]
        return slots

    def callbacks(self, call: Instruction, stack: Sequence[Any]) -> dict[types.FunctionType, Jitted[..., Any]]:
        """The functions that a call is given, or that a library's wrapper holds, and that are worth compiling.

        The stack has its top first.
        """
        count = _arguments_of(call)
        *first, callee = (value for value in stack[count : count + 2] if value is not EMPTY)
        return self._callbacks_of(callee, (*stack[:count], *first))

    def loops(self, function: types.FunctionType) -> bool:
        return self.has_loops(function, ())

    def redirect_callbacks(self, callee: Any, *given: Any) -> Any:
        """What a frame that CPython runs should call instead. The callbacks are redirected until it drops that."""
        if not ((callbacks := self._callbacks_of(callee, given)) and callable(callee)):
            return callee
        instead = functools.partial(callee)
        if vectorcall := _vectorcall():
            for function, jitted in callbacks.items():
                vectorcall.redirect_while(instead, function, types.MethodType(jitted, function))
        return instead

    def _callbacks_of(self, callee: Any, given: Sequence[Any]) -> dict[types.FunctionType, Jitted[..., Any]]:
        arguments = [value for value in given if type(value) not in _DATA]
        wrapper = function_of(callee)
        held = _cells(wrapper) if wrapper and wrapper.__closure__ and _is_foreign(wrapper, self.home) else ()
        found = (each for value in (*arguments, *held) for each in _functions_in(value, _DEPTH))
        least = _ARRAY_OPERATIONS if np.ndarray in map(type, given) else _OPERATIONS
        return {function: jitted for function, owner in found if (jitted := self._for(function, owner, least))}


def _arguments_of(call: Instruction) -> int:
    """How many slots of the stack they take."""
    return int(call.arg[0] + (call.arg[1] is None) if call.op is Opcode.CALL else 1 + call.arg)


def _functions_in(value: Any, depth: int) -> Iterator[tuple[types.FunctionType, Any]]:
    """Each with its `self`."""
    cls = type(value)
    if function := function_of(value):
        yield function, getattr(value, "__self__", None)
    elif cls is functools.partial:
        yield from _functions_in(value.func, depth)
    elif cls in (tuple, list, dict):
        for item in islice(value.values() if cls is dict else value, _ITEMS if depth else 0):
            yield from _functions_in(item, depth - 1)
    elif callable(value) and not isinstance(value, type):
        method = next((vars(base)["__call__"] for base in cls.__mro__ if "__call__" in vars(base)), None)
        if type(method) is types.FunctionType:
            yield method, value


_loaded: list[Any] = []


def _vectorcall() -> Any:
    """That module with its native code loaded, or None while there can be no such code."""
    if not _loaded:
        from sot.backends import native
        from sot.backends.native.llvm import availability

        with availability.unless_unavailable(), watching.during(watching.Mark.COMPILING):
            native.require()
            from sot.backends.native import vectorcall

            vectorcall.load()
            _loaded.append(vectorcall)
    return _loaded[0] if _loaded else None


@contextmanager
def _redirected(callbacks: dict[types.FunctionType, Jitted[..., Any]]) -> Iterator[None]:
    with ExitStack() as undo:
        if vectorcall := _vectorcall():
            for function, jitted in callbacks.items():
                if vectorcall.redirect(function, types.MethodType(jitted, function)):
                    undo.callback(vectorcall.restore, function)
            if any(operations(function) >= _ENDLESS for function in callbacks):
                undo.enter_context(vectorcall.plain_calls_too())
        yield


def redirecting(
    callbacks: dict[types.FunctionType, Jitted[..., Any]], run: Callable[[], Any], is_generator: bool
) -> Any:
    """Calls `run`, during which calls of these functions go to their caches. A generator runs when it is stepped."""

    def steps() -> Generator[Any, Any, Any]:
        with _redirected(callbacks):
            return (yield from run())

    if is_generator:
        return steps()
    with _redirected(callbacks):
        return run()
