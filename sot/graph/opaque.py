"""Opaque calls: what only CPython can run, as `call` nodes of the functions here.

The first argument of one is the run's `Watch`, which stands for everything outside the graph, and the second is the
index of its *site*, the code that the runtime has written for it. The result has no type until `fits` has tested one.
"""

import _random
import enum
import time
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sot.graph.nodes import Graph, Node
from sot.graph.types import ObjectType, Type, conforms

#: The type of an object of any class.
ANY = ObjectType(object)
#: C functions that need no watch and no site, each with the class of its result. They warn of nothing, and change
#: nothing that Python can see.
HARMLESS: dict[Any, type] = {
    **{
        getattr(time, name + suffix): cls
        for name in ("time", "monotonic", "perf_counter", "process_time", "thread_time")
        for suffix, cls in (("", float), ("_ns", int))
        if hasattr(time, name + suffix)
    },
    _random.Random.random: float,
    _random.Random.getrandbits: int,
}


class Header(enum.IntEnum):
    """The positions of the first items of a `Watch`."""

    #: For each site, a `Site`.
    SITES = 0
    #: From the watch to whether the graph may go on.
    HOLDS = 1
    #: The `Row`s, as bytes of four int64 each, new in each run. If they and `REST` hold, so does `HOLDS`.
    ROWS = 2
    #: Like `HOLDS`, for what no row can say. None if there is nothing.
    REST = 3
    #: What a row expects where there must be no item, and where any will do.
    ABSENT = 4
    ANYTHING = 5
    #: What an iterator gives at its end.
    END = 6
    #: The positions of the arrays, as bytes of an int64 each. A call must change nothing of them but their elements.
    ARRAYS = 7


class Row(enum.IntEnum):
    """A test of `x`, `key` and `expected`, which the row names by their positions in the watch."""

    #: `x[key] is expected`, for a dict.
    ENTRY = enum.auto()
    #: The `key` rows that follow are entries of the dict `x`. They hold as long as it has not changed since they last
    #: did, which a backend may note in `expected`.
    NAMESPACE = enum.auto()
    #: `vars(x) is expected`, for an instance.
    VARS = enum.auto()
    #: `getattr(x, key) is expected`
    ATTRIBUTE = enum.auto()
    #: The pointer that lies `key` bytes into `x` is `expected`. Here `key` is that number itself.
    POINTER = enum.auto()
    #: `x[key] is expected`, for a list and the index itself.
    ITEM = enum.auto()
    #: `len(x) == key`, for the number itself.
    LENGTH = enum.auto()


#: The outside objects that one run of a graph depends on, as it takes them to be. A `Header` comes first.
Watch: TypeAlias = list[Any]


class Outside:
    """The type that a graph gives its watch, since no list primitive applies to it."""


class Site(NamedTuple):
    """Both functions take the watch and the node's other values."""

    #: Makes the call, from a frame that looks like the user's.
    call: Any
    #: Writes to the outside objects what the graph has held back, and notes that in the watch. It may be None.
    flush: Any
    has_effects: bool


def opaque_call(watch: Watch, index: int, *values: Any) -> tuple[Any, bool, bool, bool]:
    """The result or the exception; whether the graph must leave; whether it is an exception; whether it is `END`."""
    call, flush, has_effects = watch[Header.SITES][index]
    try:
        if flush:
            flush(watch, *values)
        before = has_effects and _outline(watch, values)
        result = call(watch, *values)
        is_stale = has_effects and not (watch[Header.HOLDS](watch) and _outline(watch, values) == before)
    except BaseException as error:  # The exit raises it again, from the user's frame.
        return error, True, True, False
    return result, is_stale, False, result is watch[Header.END]


def _outline(watch: Watch, values: tuple[Any, ...]) -> list[Any]:
    held = map(watch.__getitem__, memoryview(watch[Header.ARRAYS]).cast("q"))
    return [(x.shape, x.strides, x.dtype, x.flags.num) for x in (*held, *values) if type(x) is np.ndarray]


def pure_call(watch: Watch, index: int, *values: Any) -> Any:
    """For a call that may be repeated."""
    return watch[Header.SITES][index].call(watch, *values)


def fits(value: Any, expected: Type | tuple[Any, ...]) -> bool:
    """A tuple stands for one of its first item's class, whose items fit the others."""
    if not isinstance(expected, tuple):
        return conforms(value, expected)
    return type(value) is expected[0] and len(value) == len(expected) - 1 and all(map(fits, value, expected[1:]))


def part(value: Any, *path: int) -> Any:
    """An object that `fits`, or an item of it, as a node's typed result."""
    for index in path:
        value = tuple.__getitem__(value, index)
    return value


def is_harmless(node: Node) -> bool:
    return node.has_effect and any(node.fn is each for each in HARMLESS)


def overhead(node: Node) -> int | None:
    """What native code spends on a call besides the callee's own time, in nanoseconds. None if it needs a callback."""
    if node.fn is opaque_call:
        return 110 if node.as_call.writes else 50
    return 0 if node.fn is fits or node.fn is part or is_harmless(node) else None


def sites_in(graph: Graph) -> list[int]:
    calls = (node for node in graph.body.walk() if node.fn is opaque_call or node.fn is pure_call)
    return [node.as_call.args[1] for node in calls]
