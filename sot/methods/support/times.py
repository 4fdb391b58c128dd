"""NumPy's dates and durations. The word of a NaT is `FAILED`, so all of these decline one."""

from __future__ import annotations

import numpy as np

from sot.methods.lowlevel.primitives import int32, product_fits, set_int32, set_word, word
from sot.methods.lowlevel.routines import FAILED, Fails, New, Obj, address, routine
from sot.methods.support.layout import VALUE
from sot.methods.support.numbers import floor_divide
from sot.methods.support.objects import has_class
from sot.methods.support.scalars import PyType_GenericAlloc

TIMES = (np.datetime64, np.timedelta64)
#: The unit, and how many of that make one step.
_UNIT, _STEP = 24, 28
#: As `NPY_DATETIMEUNIT` numbers them.
UNITS = {"Y": 0, "M": 1, "W": 2, "D": 4, "h": 5, "m": 6, "s": 7, "ms": 8, "us": 9, "ns": 10}


@routine(inline=True)
def is_time(value: Obj) -> bool:
    is_either = has_class(value, address(np.datetime64)) or has_class(value, address(np.timedelta64))
    return is_either and int32(value, _UNIT) <= UNITS["ns"] and int32(value, _STEP) == 1


@routine(inline=True)
def finer_unit(first: Obj, second: Obj) -> int:
    return int32(first, _UNIT) if int32(first, _UNIT) > int32(second, _UNIT) else int32(second, _UNIT)


@routine()
def _ratio(coarse: int, fine: int) -> int:
    ratio = 1
    for unit in range(coarse, fine):
        factor = 7 if unit == UNITS["W"] else 1 if unit < UNITS["D"] else 24 if unit == UNITS["D"] else 60
        ratio *= factor if unit < UNITS["s"] else 1000
    return ratio


@routine(fails=Fails.DECLINES)
def counted_in(value: Obj, unit: int) -> int:
    """For a unit that is no coarser than its own. Years and months have no fixed length."""
    count, own = word(value, VALUE), int32(value, _UNIT)
    if not is_time(value) or unit > UNITS["ns"] or (own != unit and own < UNITS["W"]):
        return FAILED
    ratio = _ratio(own, unit)
    return count * ratio if product_fits(count, ratio) else FAILED


@routine(fails=Fails.DECLINES)
def rounded_down(value: Obj, unit: int) -> int:
    """For any unit of a fixed length."""
    if not is_time(value) or word(value, VALUE) < -(1 << 62):
        return FAILED
    own = int32(value, _UNIT)
    return counted_in(value, unit) if own <= unit else floor_divide(word(value, VALUE), _ratio(unit, own))


@routine(fails=Fails.DECLINES)
def new_time(cls: Obj, count: int, unit: int) -> New:
    made = PyType_GenericAlloc(cls, 0) if count != FAILED else 0
    if made:
        set_word(made, VALUE, count)
        set_int32(made, _UNIT, unit)
        set_int32(made, _STEP, 1)
    return made
