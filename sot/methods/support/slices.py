"""The bounds of slices, as `slice.indices` gives them."""

from __future__ import annotations

from sot.methods.lowlevel.routines import routine


@routine(inline=True)
def clamped(index: int, length: int, step: int) -> int:
    if index < 0:
        index += length
        return index if index >= 0 else -int(step < 0)
    return index if index < length else length - int(step < 0)


@routine(inline=True)
def default_start(length: int, step: int) -> int:
    return 0 if step > 0 else length - 1


@routine(inline=True)
def default_stop(length: int, step: int) -> int:
    return length if step > 0 else -1


@routine(inline=True)
def count(start: int, stop: int, step: int) -> int:
    if step > 0:
        return (stop - start - 1) // step + 1 if start < stop else 0
    return (stop - start + 1) // step + 1 if stop < start else 0
