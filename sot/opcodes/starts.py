"""Where a trace starts. The runtime needs these whether or not it imports the tracer."""

import types
from collections.abc import Mapping, Sequence
from typing import Any

from sot.graph import Location
from sot.graph.immutable import immutable
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.exits.plans import Break, Place


@immutable()
class Call:
    """The start of a call. Its values are the positional arguments, and then those with these names."""

    function: Any
    keywords: tuple[str, ...]
    #: Of the function that does the work, where `function` only passes the call on.
    code: types.CodeType | None = None


@immutable()
class Frames:
    """What a break left."""

    #: Outermost first, each with how many of the values are its own.
    places: Sequence[tuple[Place, int]]
    #: The loops, by their headers, in which CPython goes from each iteration to the next.
    interpreted: Mapping[tuple[Flow, int], Break]


def code_of(function: Any) -> types.CodeType | None:
    function = function.__func__ if type(function) is types.MethodType else function
    return function.__code__ if type(function) is types.FunctionType else None


def line_of(places: Sequence[Place]) -> Location:
    """The one to show for real frames, outermost first."""
    from sot.opcodes.frames import Frame, Role

    frame = None
    for place in places:
        frame = Frame(place.flow, place.globals, [], frame, Role.ORDINARY, pc=place.pc, hidden=place.hidden)
    assert frame
    return frame.location


def location_of(start: Call | Frames) -> Location:
    if not isinstance(start, Call):
        return line_of([place for place, _ in start.places])
    code = start.code or code_of(start.function)
    return Location(code.co_filename, code.co_firstlineno, code.co_name) if code else Location("<unknown>", 0, "")
