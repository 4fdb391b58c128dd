# mypy: disable-error-code="empty-body"
"""Whether NumPy would report a floating-point error. Routines decline one that it would, and CPython then does so."""

from __future__ import annotations

import ctypes
import math
import sys

import numpy as np

from sot.backends.native.host.strictness import ERROR_STATE
from sot.backends.native.llvm.symbols import capsule_pointer
from sot.graph.effects import DIVIDE, INVALID, OVERFLOW, UNDERFLOW
from sot.methods.lowlevel.primitives import int32, likely, magnitude, place_in, scratch, set_word, word
from sot.methods.lowlevel.routines import CInt, Obj, address, external, routine
from sot.methods.support.layout import BYTES_ITEMS

_CAPSULE = b"numpy.ufunc.extobj"
#: The least normal numbers.
LEAST_DOUBLE, LEAST_SINGLE = sys.float_info.min, 2.0**-126


def _actions(kind: str) -> int:
    with np.errstate(**{"all": "ignore", kind: "warn"}):  # type: ignore[arg-type]
        return ctypes.c_int.from_address(capsule_pointer(ERROR_STATE.get(), _CAPSULE)).value


#: The error state starts with three bits for the action at each flag, of which 0 is to ignore it. No header says so.
_IS_KNOWN = [_actions(kind) for kind in ("divide", "over", "under", "invalid")] == [1, 1 << 3, 1 << 6, 1 << 9]


@external()
def PyContextVar_Get(variable: Obj, default: int, value: int) -> CInt: ...
@external()
def PyCapsule_GetPointer(capsule: Obj, name: int) -> int: ...


@routine()
def _fields() -> int:
    """Those of the present error state, or NULL."""
    found = scratch(1)
    if not _IS_KNOWN or PyContextVar_Get(address(ERROR_STATE), 0, found) or not word(found):
        return 0
    state = word(found)
    # The context still holds it.
    set_word(state, 0, word(state) - 1)
    return PyCapsule_GetPointer(state, place_in(address(_CAPSULE), BYTES_ITEMS))


@routine(inline=True)
def buffer_size() -> int:
    """`np.getbufsize()`, which the error state holds too, or 0."""
    fields = _fields()
    return word(fields, 8) if fields else 0


@routine()
def are_ignored(flags: int) -> bool:
    fields = _fields()
    for k in range(4):
        if flags >> k & 1 and (not fields or int32(fields) >> 3 * k & 7):
            return False
    return True


@routine()
def _is_excused(result: float, first: float, second: float) -> bool:
    """For a result that is tiny or not finite. It may take an error for more kinds than it is."""
    has_infinity = magnitude(first) == math.inf or magnitude(second) == math.inf
    has_zero = first == 0.0 or second == 0.0
    if result != result:
        return first != first or second != second or are_ignored(INVALID)
    if magnitude(result) == math.inf:
        return has_infinity or are_ignored(DIVIDE if has_zero else OVERFLOW)
    return has_zero or has_infinity or are_ignored(UNDERFLOW)


@routine(inline=True)
def is_silent(result: float, first: float, second: float, least: float) -> bool:
    """An operation that cannot underflow has a negative `least`."""
    size = magnitude(result)
    return likely((least < size) & (size < math.inf)) or _is_excused(result, first, second)
