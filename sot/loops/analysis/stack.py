"""Which new arrays are small enough for the stack."""

import math

from sot.graph import ArrayType

#: The most bytes that one array, and all arrays of a function, may take there.
_SMALL, STACK_BYTES = 1024, 32 << 10


def least_bytes(kind: ArrayType) -> int:
    return math.prod(n for n in kind.shape if type(n) is int) * kind.dtype.itemsize


def fixed_room(kind: ArrayType) -> int:
    """The bytes of an array that is sure to be small, or else 0."""
    return size if all(type(n) is int for n in kind.shape) and (size := least_bytes(kind)) <= _SMALL else 0


def room_for(kind: ArrayType, *, is_repeated: bool) -> int:
    """In a loop, an array that may turn out to be small gets room too."""
    may_be_small = is_repeated and kind.ndim <= 2 and 0 < least_bytes(kind) <= _SMALL
    return fixed_room(kind) or _SMALL * may_be_small
