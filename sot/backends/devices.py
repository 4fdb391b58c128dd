"""What a device's backend tells `explain`: where each piece of work ran, and what was moved."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sot.graph import Location
from sot.graph.nodes import users_line

#: A "wait" is a look at whether kernels have failed or must warn.
Kind: TypeAlias = Literal["kernel", "upload", "download", "wait", "cpu"]


@dataclass
class Placement:
    """One kind of thing that happened at one line, and how often."""

    kind: Kind
    #: Such as "gpu:0" or "cpu". For a transfer, the device.
    place: str
    what: str
    location: Location | None
    count: int = 0
    bytes: int = 0


#: Gets what the calls in this context do, if anyone is listening.
placements: ContextVar[dict[object, Placement] | None] = ContextVar("sot placements", default=None)


def note(kind: Kind, place: str, what: str, location: Location | None, size: int = 0) -> None:
    if (found := placements.get()) is not None:
        key = kind, place, what, location and users_line(location)
        each = found.setdefault(key, Placement(*key))
        each.count += 1
        each.bytes += size
