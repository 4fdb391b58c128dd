"""Has profiled code call the twins of special methods, which CPython would call itself.

A probe swaps an operand, or the class that is called, for a stand-in. That is slow, so it stays armed only for a
method that does much work. Any other is sampled.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from sot.methods.polyfills import objects as polyfills
from sot.methods.support.layout import HEAP_TYPE
from sot.opcodes.decoding.instructions import Instruction, Opcode

_OURS = (__name__, polyfills.__name__, polyfills.__package__)
ARITHMETIC = "add sub mul matmul truediv floordiv mod pow and or xor lshift rshift".split()
MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_PROTOCOLS = {Opcode.BINARY_SUBSCR: "__getitem__", Opcode.STORE_SUBSCR: "__setitem__", Opcode.GET_ITER: "__iter__"}
_NAMES = {getattr(operator, f"__{name}__"): f"__{name}__" for name in (*ARITHMETIC, *MIRRORED)}
_NAMES |= {getattr(operator, f"__i{name}__"): f"__{name}__" for name in ARITHMETIC}


class Twin(NamedTuple):
    function: Any
    #: Whether it is to take every call.
    is_lasting: bool


def special(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def method_of(instruction: Instruction) -> str | None:
    """The one that it calls on its first operand."""
    is_operator = instruction.op in (Opcode.BINARY, Opcode.COMPARE_TO_BOOL)
    return _NAMES.get(instruction.arg) if is_operator else _PROTOCOLS.get(instruction.op)


def names_in(values: Iterable[Any]) -> set[str]:
    """Those of the Python methods of the classes among them."""
    bases = {id(base): base for each in values if issubclass(type(each), type) for base in each.__mro__}
    classes = [vars(base) for base in bases.values() if base.__flags__ & HEAP_TYPE]
    return {name for each in classes for name, value in list(each.items()) if type(value) is types.FunctionType}


def _unseen(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls one of ours, whose frames then leave the traceback."""
    try:
        return function(*args, **kwargs)
    except BaseException as error:
        entry = error.__traceback__
        while entry and entry.tb_frame.f_globals.get("__name__") in _OURS:
            entry = entry.tb_next
        error.__traceback__ = entry
        raise


def _operate(operation: Any, twin: Any, owner: Any, other: Any) -> Any:
    cls, name = type(owner), _NAMES[operation].strip("_")
    if type(other) is not cls and type(other) is not int and type(other) is not float:
        return operation(owner, other)
    result = twin(owner, other)
    if result is NotImplemented and name in MIRRORED and type(other) is cls:
        result = getattr(cls, f"__{MIRRORED[name]}__")(other, owner)
    if name in ("eq", "ne"):
        return polyfills.or_identity(result, owner, other, name == "eq")
    return polyfills.or_refuse(result, operation, owner, other)


def _iterate(twin: Any, owner: Any) -> Any:
    return polyfills.as_iterator(twin(owner), owner)


_SLOTS = {name: type("Operand", (), {"__slots__": (name,)}) for name in (*_NAMES.values(), *_PROTOCOLS.values())}


def operand(instruction: Instruction, owner: Any, twin_of: Callable[[Any], Twin | None]) -> Twin | None:
    """What takes the place of the instruction's first operand."""
    cls, name = type(owner), method_of(instruction)
    assert name
    if not cls.__flags__ & HEAP_TYPE or type(method := special(cls, name)) is not types.FunctionType:
        return None
    is_operator = instruction.op not in _PROTOCOLS
    if is_operator and not _has_one_way(cls, instruction.arg):
        return None
    if (twin := twin_of(method)) is None:
        return None
    made = _SLOTS[name]()
    if is_operator:
        call = partial(_unseen, _operate, instruction.arg, twin.function, owner)
    else:
        call = partial(_unseen, _iterate, twin.function, owner) if name == "__iter__" else partial(twin.function, owner)
    setattr(made, name, call)
    return twin._replace(function=made)


def _has_one_way(cls: type, operation: Any) -> bool:
    """Whether it has no method for the operation in place, and no built-in base that a number might know."""
    is_in_place = operation is not getattr(operator, _NAMES[operation])
    is_bare = all(base.__flags__ & HEAP_TYPE for base in cls.__mro__[:-1])
    return is_bare and not (is_in_place and special(cls, f"__{operation.__name__}__"))


def _initialised(cls: type, init: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = special(cls, "__new__")(cls)
    return polyfills.initialised(init(instance, *args, **kwargs), instance)


def _made(cls: type, new: Any, /, *args: Any, **kwargs: Any) -> Any:
    return polyfills.needing_no_init(new(cls, *args, **kwargs), cls, (*args, *kwargs.values()), tuple(kwargs))


def callee(called: Any, twin_of: Callable[[Any], Twin | None]) -> Twin | None:
    """What takes the place of an instance or a class that is called."""
    method, making = special(type(called), "__call__"), None
    if method is vars(type)["__call__"] and called.__flags__ & HEAP_TYPE:
        new, init = special(called, "__new__"), special(called, "__init__")
        if new is object.__new__ or (
            called.__module__ != "collections" and (new is list.__new__ or new is dict.__new__)
        ):
            method, making = init, _initialised
        elif type(new) is staticmethod and init is object.__init__:
            method, making = new.__func__, _made
    # A warning would be laid at a frame of ours.
    if type(method) is not types.FunctionType or "warn" in method.__code__.co_names or not (twin := twin_of(method)):
        return None
    function = partial(_unseen, making, called, twin.function) if making else partial(twin.function, called)
    return twin._replace(function=function)
