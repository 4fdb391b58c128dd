"""Sends the calls of a Python function elsewhere for a while, without anything about the function changing that shows.

A function has a slot for the C function that calls it. Callers in C go through that, and so does `f(*args)`. A plain
call in Python 3.11 does so only while the interpreter has a frame evaluator.
"""

import ctypes
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from sot.backends.native.llvm import symbols
from sot.backends.native.llvm.ir import Function
from sot.backends.native.support import shared

_WORD = 8
#: From `tp_vectorcall_offset`, which follows a type's size, name, two more sizes and `tp_dealloc`.
_SLOT = ctypes.c_ssize_t.from_address(id(types.FunctionType) + object.__basicsize__ + 5 * _WORD).value


class _Targets(dict[Any, Callable[..., Any]]):
    def __missing__(self, function: Any) -> Any:
        return function


_targets = _Targets()


def _slot(function: types.FunctionType) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(id(function) + _SLOT)


_USUAL = _slot(lambda: None).value  # type: ignore[arg-type]


def _write(f: Function, function: str, arguments: str, count: str, names: str) -> None:
    """The slot is the usual one while the target runs, so that this may call the function."""
    for name in ("sot.vectorcall.targets", "sot.vectorcall.usual"):
        f.module.declare(name, f"@{name} = external global i8")
    table, slot = ("ptr", "@sot.vectorcall.targets"), f.let(f"getelementptr i8, ptr {function}, i64 {_SLOT}")
    f.do(f"store ptr @sot.vectorcall.usual, ptr {slot}")
    target = f.call("ptr", "PyObject_GetItem", [table, ("ptr", function)])
    with f.when(f.let(f"icmp eq ptr {target}, null")):
        f.do("ret ptr null")
        f.start(f.fresh("unreached"))
    result = f.call("ptr", "PyObject_Vectorcall", [("ptr", target), ("ptr", arguments), ("i64", count), ("ptr", names)])
    with f.when(f.let(f"icmp ne ptr {target}, {function}")):
        f.do(f"store ptr @sot.vectorcall, ptr {slot}")
    f.call("void", "Py_DecRef", [("ptr", target)])
    f.do(f"ret ptr {result}")


@cache
def _stub() -> int:
    symbols.register("sot.vectorcall.targets", id(_targets))
    symbols.register("sot.vectorcall.usual", _USUAL)
    return shared.load("ptr", "sot.vectorcall", ["ptr", "ptr", "i64", "ptr"], _write)


def redirect(function: types.FunctionType, target: Callable[..., Any]) -> bool:
    """Returns whether it did, which it does not if someone else has."""
    stub, slot = _stub(), _slot(function)
    if slot.value not in (_USUAL, stub) or _targets.setdefault(function, target) is not target:
        return False
    slot.value = stub
    return True


def redirect_while(owner: object, function: types.FunctionType, target: Callable[..., Any]) -> None:
    """Until `owner` is dropped. That runs no Python code, in which what a signal handler raises would be lost."""
    if redirect(function, held := partial(target)):
        vars(held)["end"] = weakref.ref(owner, partial(_targets.pop, function))


def restore(function: types.FunctionType) -> None:
    """A call that is under way on another thread puts the stub back, which then removes itself."""
    del _targets[function]
    _slot(function).value = _USUAL


_API = ctypes.pythonapi
#: With an evaluator each call takes room on the C stack, which holds this many frames with ease.
_DEEPEST = 4000
#: An item for each `plain_calls_too` that is under way.
_users: list[None] = []


def _address(name: str) -> int:
    return ctypes.cast(_API[name], ctypes.c_void_p).value or 0


@cache
def _evaluator() -> int:
    """One that only calls the usual one."""

    def write(f: Function, thread: str, frame: str, throws: str) -> None:
        f.do(f"ret ptr {f.call('ptr', 'sot.evaluate.usual', [('ptr', thread), ('ptr', frame), ('i32', throws)])}")

    symbols.register("sot.evaluate.usual", _address("_PyEval_EvalFrameDefault"))
    return shared.load("ptr", "sot.evaluate", ["ptr", "ptr", "i32"], write)


@cache
def _evaluator_slot() -> tuple[Callable[[], int], Callable[[int], None], int]:
    """Its getter, its setter and its usual value. Each prototype is a class, which takes long to make."""
    pointer = ctypes.c_void_p
    interpreter = ctypes.PYFUNCTYPE(pointer)(("PyInterpreterState_Get", _API))()
    current = ctypes.PYFUNCTYPE(pointer, pointer)(("_PyInterpreterState_GetEvalFrameFunc", _API))
    install = ctypes.PYFUNCTYPE(None, pointer, pointer)(("_PyInterpreterState_SetEvalFrameFunc", _API))
    return partial(current, interpreter), partial(install, interpreter), _address("_PyEval_EvalFrameDefault")


@contextmanager
def plain_calls_too() -> Iterator[None]:
    """Every call of a Python function is some 30 ns slower meanwhile. A debugger's evaluator is left in place."""
    if hasattr(_API, "PyFunction_SetVectorcall") or sys.getrecursionlimit() > _DEEPEST:
        yield
        return
    current, install, usual = _evaluator_slot()
    ours = _evaluator()
    _users.append(None)
    try:
        if current() == usual:
            install(ours)
        yield
    finally:
        _users.pop()
        if not _users and current() == ours:
            install(usual)


def load() -> None:
    _stub()
    if not hasattr(_API, "PyFunction_SetVectorcall"):
        _evaluator()
