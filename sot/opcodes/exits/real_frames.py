"""Real frames that wait inside generators and calls: how an exit makes them, and what guards ask of them."""

from __future__ import annotations

import gc
import io
import itertools
import types
import weakref
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from sot.opcodes.decoding.flow import flow_of
from sot.opcodes.decoding.instructions import Undecodable
from sot.opcodes.exits.plans import Place
from sot.opcodes.resume import Mode, resume_function
from sot.variables.concrete.iterators import Parked

#: The classes of the real iterators that may be or hold a generator.
ITERATORS = frozenset(
    {types.GeneratorType, Parked, enumerate, zip, map, filter}
    | {each for each in vars(itertools).values() if isinstance(each, type) and hasattr(each, "__next__")}
)
#: How many iterators within each other are looked through.
_DEPTH = 8


def suspended_generator(place: Place, values: Sequence[Any], has_yielded: bool) -> Any:
    """A generator that stands at its `yield`, or else one whose first step starts at the place."""
    made = resume_function(place.flow, place.globals, place.pc, Mode.SUSPEND, values)(values)
    if has_yielded:
        next(made)
    return made


def remainder(place: Place, values: Sequence[Any]) -> Callable[..., Any]:
    """A function that ignores its arguments, and runs what remains of a frame."""
    return lambda *args, **kwargs: resume_function(place.flow, place.globals, place.pc, Mode.FINISH, values)(values)


def runs_code_when_dropped(value: Any, depth: int = _DEPTH) -> bool:
    if type(value) is types.GeneratorType and value.gi_frame:
        try:
            if flow_of(value.gi_code).protects_yields:
                return True
        except Undecodable:
            return True
    inner = (each for each in gc.get_referents(value) if type(each) in ITERATORS or type(each) is tuple)
    return depth > 0 and any(runs_code_when_dropped(each, depth - 1) for each in inner)


@lru_cache(maxsize=256)
def may_finalize(cls: type) -> bool:
    """Whether it has a `__del__` that the program could notice."""
    return cls not in (io.StringIO, io.BytesIO) and any("__del__" in vars(base) for base in cls.__mro__)


def _owner(value: Any) -> Any:
    return value.__self__ if type(value) in (types.MethodType, types.BuiltinMethodType) else value


def is_closed_by_with(value: Any, held: Sequence[Any]) -> bool:
    """Whether it is a file, or a method of one, whose `__exit__` is among what the frames hold."""
    exits = (x for x in held if type(x) is types.BuiltinMethodType and x.__name__ == "__exit__")
    return any(x.__self__ is _owner(value) and issubclass(type(x.__self__), io.IOBase) for x in exits)


def has_finalizer(value: Any) -> bool:
    """Whether it has `__del__`, as a file does, or a `weakref.finalize`, or is a method of something that has."""
    owner = _owner(value)
    cls: Any = type(owner)
    if cls is types.GeneratorType:
        return runs_code_when_dropped(owner)
    links = (link for link in weakref.getweakrefs(owner) if type(link) is weakref.ref)
    return may_finalize(cls) or any(type(link.__callback__) is weakref.finalize for link in links)


def runs_no_code(value: Any) -> bool:
    return not runs_code_when_dropped(value)
