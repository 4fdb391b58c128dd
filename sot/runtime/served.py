"""How a guard table tells the driver what became of the calls that it served."""

import enum
from dataclasses import dataclass


class Served(enum.IntEnum):
    """The ways in which a table serves calls, each of which it counts."""

    HIT = 0
    #: By a trace that says to fall back.
    FELL_BACK = 1
    #: By no trace of a full cache.
    OVERFLOWED = 2
    BYPASSED = 3
    #: By the driver, which counts them itself.
    DRIVEN = 4


@dataclass
class Counts:
    hits: int = 0
    traces: int = 0
    breaks: int = 0
    exits: int = 0
    fallbacks: int = 0
