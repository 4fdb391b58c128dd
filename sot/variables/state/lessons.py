"""What an abandoned attempt to trace has found out, so that the next one goes another way."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from typing import Any

from sot.ops.signals import Signal


class Lesson(enum.Enum):
    """What an abandoned attempt found out about a site, or about the source of an outside object."""

    #: This list must be a real one, which the graph reads and changes as it runs.
    RUN_TIME_LIST = enum.auto()
    #: The same for the dict that is made here. False if a loop has turned out to need more of it.
    RUN_TIME_DICT = enum.auto()
    #: The exception raised here is CPython's to handle.
    REAL_EXCEPTION = enum.auto()
    UNROLL = enum.auto()
    #: This loop hands each iteration new objects, which take the names of the old.
    CARRY_OBJECTS = enum.auto()
    #: This is CPython's to do: for a loop, to go from each iteration to the next.
    INTERPRET = enum.auto()
    #: This instruction is an opaque call. False if that has turned out not to pay.
    OPAQUE = enum.auto()
    #: This call of a library breaks, for the given cause. A trace that does not look into it needs none of its guards.
    BREAK = enum.auto()
    #: An exit could make two objects of one NaN, which a search of a container would tell apart.
    REFUSE_NANS = enum.auto()
    #: This list of numbers in a layer is no log, since a function that is differentiated reads it.
    PARAMETERS = enum.auto()
    #: Arrays whose dtypes are equal but two objects must not merge, since a conversion tells them apart.
    DTYPE_OBJECTS = enum.auto()
    #: An element of an `np.nditer` leaves the graph, so it must come from a real one, which is its `base`.
    REAL_NDITER = enum.auto()
    #: Likewise for a result of `np.broadcast_arrays`, which has a flag of its own.
    REAL_BROADCASTS = enum.auto()
    #: The Python code of this routine of SciPy's cannot be traced, so the graph calls it.
    WHOLE_ROUTINE = enum.auto()
    #: The function of this `vmap` cannot be batched, so its examples are computed one after another.
    MAP_IN_LOOP = enum.auto()
    #: A loop needs objects for the items of arrays of strings whose characters have so many bits.
    WHOLE_TEXT = enum.auto()
    #: The set that is made here gets sizes or shapes that only the run knows.
    SET_OF_SHAPES = enum.auto()


Lessons = dict[tuple[Lesson, Hashable], Any]


class Restart(Signal):
    """The trace has learned a lesson, and starts again."""
