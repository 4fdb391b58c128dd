# mypy: disable-error-code="empty-body"
"""Goes along a vector, which routines take as a place, a count of elements and a stride, with the kind of those."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from sot.methods.lowlevel.primitives import (
    bits_of,
    byte,
    double,
    magnitude,
    scratch,
    set_double,
    set_word,
    sum_fits,
    unsigned_less,
    word,
)
from sot.methods.lowlevel.routines import (
    FAILED,
    Address,
    Effect,
    Fails,
    New,
    Obj,
    address,
    instruction,
    routine,
)
from sot.methods.support import ufuncs
from sot.methods.support.allocation import blank_tuple
from sot.methods.support.arrays import (
    ALIGNED,
    C_CONTIGUOUS,
    PyArray_NewFromDescr,
    data_of,
    dtype_of,
    extent,
    flags_of,
    item_size,
    kind_of,
    new_vector,
    of_numpy,
    rank,
    scalar_class,
    size,
    stride,
)
from sot.methods.support.buffers import DOUBLE, SINGLE, TRUTH, holds_floats, load_float, load_int, store_int
from sot.methods.support.comparisons import is_ascii
from sot.methods.support.control import PyList_New
from sot.methods.support.fp_errors import LEAST_DOUBLE, is_silent
from sot.methods.support.layout import ASCII_ITEMS, SIZE, TYPE, VALUE
from sot.methods.support.lists import row_of
from sot.methods.support.objects import (
    EXACT,
    PyObject_Vectorcall,
    box_bool,
    box_float,
    box_int,
    decref,
    has_class,
    held,
    unbox_int,
)
from sot.methods.support.scalars import bits_of_single, box_truth, narrowed, with_bits
from sot.methods.support.sorting import PyMem_Free, PyMem_Malloc
from sot.methods.support.vector_writes import copy

_FLOAT, _INT = np.dtype(np.float64), np.dtype(np.int64)
#: Where `PyArray_ArrFuncs` has these.
_ARGMAX, _SORT, _ARGMIN = 8 * 26, 8 * 33, 8 * 46
#: From this length on, NumPy's own search is the quicker.
_LONG = 24


@of_numpy
def _PyDataType_GetArrFuncs(dtype: Obj) -> int: ...
@instruction("{t} = inttoptr i64 {0} to ptr\n{r} = call i64 {t}(i64 {1}, i64 {2}, i64 {3}, i64 0)")
def _run(function: int, data: int, count: int, last: int) -> int: ...


@routine(fails=Fails.DECLINES, inline=True)
def flat_count(array: Obj) -> int:
    """For one whose elements are evenly spaced."""
    if rank(array) == 1:
        return extent(array, 0)
    return size(array) if flags_of(array) & C_CONTIGUOUS else FAILED


@routine(inline=True)
def flat_stride(array: Obj) -> int:
    return stride(array, 0) if rank(array) == 1 else item_size(dtype_of(array))


@routine(inline=True)
def is_aligned(flags: int) -> bool:
    return flags & ALIGNED != 0


@routine(inline=True)
def item_of(sequence: Obj, index: int) -> Obj:
    return word(row_of(sequence), 8 * index)


@routine()
def are_all(sequence: Obj, cls: Obj) -> bool:
    for k in range(word(sequence, SIZE)):
        if word(item_of(sequence, k), TYPE) != cls:
            return False
    return True


@routine()
def are_plain_texts(sequence: Obj) -> bool:
    """An array would drop a NUL at the end of one."""
    for k in range(word(sequence, SIZE)):
        text = item_of(sequence, k)
        if not (has_class(text, address(str)) and is_ascii(text)):
            return False
        if word(text, SIZE) and not byte(text, ASCII_ITEMS + word(text, SIZE) - 1):
            return False
    return True


@routine(inline=True)
def _is_real(item: Obj) -> bool:
    return has_class(item, address(float)) or has_class(item, address(np.float64))


@routine(fails=Fails.DECLINES)
def from_numbers(sequence: Obj) -> New:
    """`np.array` of a list or a tuple of ints and floats, of 64 bits."""
    count = word(sequence, SIZE)
    is_real = count == 0
    for k in range(count):
        is_real |= _is_real(item_of(sequence, k))
    made = new_vector(address(_FLOAT) if is_real else address(_INT), count)
    for k in range(count if made else 0):
        item, whole = item_of(sequence, k), FAILED
        if _is_real(item):
            set_word(data_of(made), 8 * k, word(item, VALUE))
            continue
        if has_class(item, address(int)) or has_class(item, address(np.int64)):
            whole = unbox_int(item) if has_class(item, address(int)) else word(item, VALUE)
        if whole == FAILED:
            decref(made)
            return 0
        set_word(data_of(made), 8 * k, bits_of(float(whole)) if is_real else whole)
    return made


@routine(inline=True)
def _element(at: int, kind: int, cls: int) -> New:
    """A scalar of that class, or without one a Python number."""
    if holds_floats(kind):
        real = load_float(at, kind)
        return with_bits(cls, bits_of(real) if kind == DOUBLE else bits_of_single(real)) if cls else box_float(real)
    whole = load_int(at, kind)
    if kind == TRUTH:
        return held(box_truth(whole != 0) if cls else box_bool(whole != 0))
    return 0 if whole == FAILED else with_bits(cls, whole) if cls else box_int(whole)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def elements(at: int, count: int, step: int, kind: int, cls: Obj, as_list: bool, owner: Obj) -> New:
    """A list or a tuple of them."""
    if not (count or as_list):
        return held(address(()))
    made = PyList_New(count) if as_list else blank_tuple(count)
    is_whole = made != 0
    for k in range(count if made else 0):
        item = _element(at + k * step, kind, cls)
        set_word(row_of(made), 8 * k, item)
        is_whole &= item != 0
    if made and not is_whole:
        decref(made)
    return made if is_whole else 0


@routine(Effect.ALLOCATES, Fails.DECLINES)
def items_of(array: Obj, cls: Obj) -> New:
    """`list` or `tuple` of any array."""
    dtype = dtype_of(array)
    kind = kind_of(dtype)
    if rank(array) == 1 and kind != FAILED and kind != 8:
        count, as_list = extent(array, 0), cls == address(list)
        return elements(data_of(array), count, stride(array, 0), kind, scalar_class(dtype), as_list, array)
    args = scratch(1)
    set_word(args, 0, array)
    return PyObject_Vectorcall(cls, args, 1, 0)


@routine(fails=Fails.DECLINES)
def position_of_extreme(at: Address, count: int, step: int, kind: int, dtype: Obj, is_greatest: bool) -> int:
    """The first such, where a NaN beats all."""
    if count >= _LONG and step == item_size(dtype):
        index = scratch(1)
        _run(word(_PyDataType_GetArrFuncs(dtype), _ARGMAX if is_greatest else _ARGMIN), at, count, index)
        return word(index)
    found, best, best_whole = FAILED, 0.0, 0
    for k in range(count):
        if holds_floats(kind):
            real = load_float(at + k * step, kind)
            if real != real:
                return k
            if not k or (real > best if is_greatest else real < best):
                found, best = k, real
        else:
            whole = int(byte(at + k * step) != 0) if kind == TRUTH else load_int(at + k * step, kind)
            if whole == FAILED:
                return FAILED
            if not k or (whole > best_whole if is_greatest else whole < best_whole):
                found, best_whole = k, whole
    return found


@routine(fails=Fails.DECLINES)
def whole_total(at: Address, count: int, step: int, kind: int) -> int:
    """For ints and bools. It wraps."""
    total = 0
    if kind == TRUTH and step == 1:
        for k in range(count):
            total += int(byte(at, k) != 0)
    elif kind == TRUTH:
        for k in range(count):
            total += int(byte(at + k * step) != 0)
    elif kind == -8 or kind == 8:
        for k in range(count):
            total += word(at + k * step)
    elif not holds_floats(kind):
        for k in range(count):
            total += load_int(at + k * step, kind)
    else:
        return FAILED
    return total


@routine(inline=True)
def _is_nonzero(at: int, kind: int) -> bool:
    return load_float(at, kind) != 0.0 if holds_floats(kind) else load_int(at, kind) != 0


@routine()
def count_nonzero(at: Address, count: int, step: int, kind: int) -> int:
    if kind == TRUTH:
        return whole_total(at, count, step, kind)
    found = 0
    for k in range(count):
        found += int(_is_nonzero(at + k * step, kind))
    return found


@cache
def testing(ufunc: np.ufunc) -> Callable[..., bool]:
    """`any` for `logical_or`, and `all` for `logical_and`."""
    reduce, neutral = ufuncs.reducing(ufunc, np.bool_), ufunc is np.logical_and

    @routine()
    def test(at: Address, count: int, step: int, kind: int) -> bool:
        if kind == TRUTH and count >= _LONG:
            out = scratch(1)
            reduce(out, int(neutral), at, count, step)
            return byte(out) != 0
        for k in range(count):
            if _is_nonzero(at + k * step, kind) != neutral:
                return not neutral
        return neutral

    return test


@cache
def averaging() -> Callable[..., bool]:
    add = ufuncs.reducing(np.add, np.float64)

    @routine(fails=Fails.DECLINES)
    def mean(out: int, at: Address, count: int, step: int, kind: int) -> bool:
        """Ints must be so small that the order of their sum makes no difference."""
        if kind == DOUBLE:
            if not add(out, 0, at, count, step):
                return False
        elif holds_floats(kind) or count >> 21:
            return False
        else:
            total = 0
            for k in range(count):
                whole = int(byte(at + k * step) != 0) if kind == TRUTH else load_int(at + k * step, kind)
                if not unsigned_less(whole + (1 << 32), 1 << 33):
                    return False
                total += whole
            set_double(out, 0, float(total))
        total_real = double(out)
        set_double(out, 0, total_real / float(count))
        return count != 0 and is_silent(double(out), total_real, 1.0, LEAST_DOUBLE)

    return mean


@routine(fails=Fails.DECLINES)
def squared_deviations(at: Address, count: int, step: int, kind: int, mean: float) -> New:
    made = new_vector(address(_FLOAT), count)
    for k in range(count if made else 0):
        real = double(at + k * step) if kind == DOUBLE else float(load_int(at + k * step, kind))
        gap = (float(int(real != 0.0)) if kind == TRUTH else real) - mean
        if not (magnitude(gap) < math.inf and is_silent(gap * gap, gap, gap, LEAST_DOUBLE)):
            decref(made)
            return 0
        set_double(data_of(made), 8 * k, gap * gap)
    return made


@routine(fails=Fails.DECLINES)
def median(at: Address, count: int, step: int, kind: int) -> float:
    """For doubles other than NaNs, and ints that those hold."""
    row, is_plain = PyMem_Malloc(8 * count), count > 0 and kind != TRUTH and kind != SINGLE
    for k in range(count if row and is_plain else 0):
        real = double(at + k * step) if kind == DOUBLE else float(load_int(at + k * step, kind))
        is_plain &= real == real if kind == DOUBLE else magnitude(real) < EXACT
        set_double(row, 8 * k, real)
    found = math.nan
    if (
        row
        and is_plain
        and _run(word(_PyDataType_GetArrFuncs(address(_FLOAT)), _SORT), row, count, 0) & 0xFFFFFFFF == 0
    ):
        low, high = double(row, 8 * ((count - 1) >> 1)), double(row, 8 * (count >> 1))
        total = 0.0 + low if count & 1 else 0.0 + low + high
        if total == 0.0 or (magnitude(total) > 1e-300 and magnitude(total) < math.inf):
            found = total if count & 1 else total / 2.0
    PyMem_Free(row)
    return found


@routine(fails=Fails.DECLINES)
def filled(dtype: Obj, count: int, kind: int, value: int) -> New:
    made = new_vector(dtype, count) if unsigned_less(count, 1 << 16) else 0
    for k in range(count if made else 0):
        store_int(data_of(made) + k * item_size(dtype), kind, value)
    return made


@routine(fails=Fails.DECLINES)
def running_total(out: int, at: Address, count: int, step: int, kind: int) -> bool:
    """As the builtin `sum` has it, for floats or ints of 64 bits."""
    total, whole = 0.0, 0
    for k in range(count):
        if kind == -8:
            if not sum_fits(whole, word(at + k * step)):
                return False
            whole += word(at + k * step)
        else:
            before, item = total, load_float(at + k * step, kind)
            total = before + item if kind == DOUBLE else narrowed(before + item)
            if not is_silent(total, before, item, -1.0):
                return False
    set_word(out, 0, whole if kind == -8 else bits_of(total) if kind == DOUBLE else bits_of_single(total))
    return True


@routine(inline=True)
def is_unsigned(kind: int) -> bool:
    return 0 < kind <= 8


@routine(fails=Fails.DECLINES)
def flattened(dtype: Obj, at: Address, rows: int, columns: int, row_step: int, step: int) -> New:
    made, size = new_vector(dtype, rows * columns), item_size(dtype)
    for k in range(rows if made else 0):
        copy(data_of(made) + k * columns * size, columns, size, at + k * row_step, step, size)
    return made


@routine(fails=Fails.DECLINES)
def nonzero(at: Address, count: int, step: int, kind: int) -> New:
    """A column of indices, of which NumPy gives a view."""
    shape, found = scratch(2), 0
    set_word(shape, 0, count_nonzero(at, count, step, kind))
    set_word(shape, 8, 1)
    made = PyArray_NewFromDescr(address(np.ndarray), held(address(_INT)), 2, shape, 0, 0, 0, 0)
    index, wanted, out = 0, word(shape) if made else 0, data_of(made) if made else 0
    while found < wanted and index < count:
        set_word(out, 8 * found, index)
        found += int(byte(at + index * step) != 0 if kind == TRUTH else _is_nonzero(at + index * step, kind))
        index += 1
    return made
