"""How a guard table tells the driver what became of the calls that it served."""

import enum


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
