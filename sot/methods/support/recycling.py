"""Keeps the memory of a few dead numbers, strings, tuples and lists for the next of their kind, like free lists.

This is for 3.11, whose own allocation is a chain of calls. A *bin* has its first object and their number. Each object
has the next in place of its count of references.
"""

from __future__ import annotations

from sot.methods.lowlevel.primitives import place_in, set_word, word
from sot.methods.lowlevel.routines import address, routine
from sot.methods.support.layout import BYTES_ITEMS, VERSION

RECYCLES = VERSION < (3, 12)
#: Tuples and strings have a bin for each size below this, and lists for each capacity.
SIZES = 17
#: NumPy's `SCALARS` share one, as they have the same size.
INTS, FLOATS, SCALARS, TUPLES, TEXTS, LISTS = 0, 1, 2, 3, 3 + SIZES, 3 + 2 * SIZES
_MOST = 128
_BINS = bytes(16 * (LISTS + SIZES))


@routine(inline=True)
def _bin(kind: int) -> int:
    return place_in(address(_BINS), BYTES_ITEMS + 16 * kind)


@routine(inline=True)
def reused(kind: int) -> int:
    """An object with one reference, or NULL."""
    if RECYCLES:
        place = _bin(kind)
        found = word(place)
        if found:
            set_word(place, 0, word(found))
            set_word(place, 8, word(place, 8) - 1)
            set_word(found, 0, 1)
        return found
    else:
        return 0


@routine(inline=True)
def has_room(kind: int) -> bool:
    return word(_bin(kind), 8) < _MOST


@routine(inline=True)
def keep(kind: int, dead: int) -> None:
    place = _bin(kind)
    set_word(dead, 0, word(place))
    set_word(place, 0, dead)
    set_word(place, 8, word(place, 8) + 1)


def blocks_held() -> int:
    """Of those that `sys.getallocatedblocks` counts. A list with room for items has two."""
    counts = memoryview(_BINS).cast("q")[1::2]
    return sum(counts) + sum(counts[LISTS + 1 :])
