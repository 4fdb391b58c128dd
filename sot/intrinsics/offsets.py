"""The levels of offsets of a ragged array: checking, making and cutting them. Each is int64 and read-only."""

from typing import Any, TypeAlias

import numpy as np

from sot.intrinsics.segments import Array

Lod: TypeAlias = tuple[Array, ...]


def frozen(offsets: Array) -> Array:
    """A read-only view of a new array, so that what has been checked stays true. A loop can trace this form."""
    return np.broadcast_to(offsets, offsets.shape)


def integers(given: Any, name: str) -> Array:
    """A new int64 vector."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise ValueError(f"{name} must be a flat sequence of integers") from None
    if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
        raise ValueError(f"{name} must be a flat sequence of integers, not {array.dtype} with shape {array.shape}")
    return array.astype(np.int64)


def checked(lod: Any, total: int) -> Lod:
    """Copies of the levels, if they cut `total` values into rows."""
    if not isinstance(lod, (tuple, list, np.ndarray)) or len(lod) == 0:
        raise ValueError(f"lod must be a sequence of offsets for level 0 and each further one, not {lod!r}")
    levels = [integers(lod[k], f"level {k} of lod") for k in range(len(lod))]
    for k, offsets in enumerate(levels):
        if len(offsets) == 0 or offsets[0] != 0:
            raise ValueError(f"level {k} of lod must start at 0, but is {offsets}")
        if (offsets[1:] < offsets[:-1]).any():
            at = np.argmax(offsets[1:] < offsets[:-1])
            raise ValueError(f"level {k} of lod decreases from {offsets[at]} to {offsets[at + 1]} at position {at + 1}")
    for k, offsets in enumerate(levels):
        end = total if k + 1 == len(levels) else len(levels[k + 1]) - 1
        if offsets[-1] != end:
            what = "the number of values" if k + 1 == len(levels) else "the number of rows of the next"
            raise ValueError(f"level {k} of lod must end at {end}, {what}, but ends at {offsets[-1]}")
    return tuple([frozen(offsets) for offsets in levels])


def from_lengths(lengths: Any) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = np.cumsum(lengths)
    return frozen(offsets)


def lengths_of(offsets: Array) -> Array:
    return offsets[1:] - offsets[:-1]


def cut(values: Array, lod: Lod, start: Any, stop: Any) -> tuple[Array, Lod]:
    """A view of the values of the rows from `start` up to `stop`, and their levels."""
    levels = []
    for offsets in lod:
        levels.append(frozen(offsets[start : stop + 1] - offsets[start]))
        start, stop = offsets[start], offsets[stop]
    return values[start:stop], tuple(levels)


def taken(values: Array, lod: Lod, rows: Array) -> tuple[Array, Lod]:
    """A copy of the values of these rows, whose numbers are not negative, and their levels."""
    levels = []
    for offsets in lod:
        starts = offsets[rows]
        lengths = offsets[rows + 1] - starts
        levels.append(new := from_lengths(lengths))
        shifts = np.repeat(starts - new[:-1], lengths)
        rows = shifts + np.arange(len(shifts))
    return values[rows], tuple(levels)


def differ(a: Array, b: Array) -> Any:
    return a is not b and (len(a) != len(b) or (a != b).any())


def require_same(ours: Lod, theirs: Lod) -> None:
    """As far as both go."""
    for k, (a, b) in enumerate(zip(ours, theirs)):
        if differ(a, b):
            raise ValueError(f"the ragged operands differ in level {k} of lod: {a} and {b}")
