"""The usual case of NumPy's normal deviates, in which one random word picks a layer, a sign and a point inside that.

NumPy branches on the sign, which no CPU can predict. Its tables are not exported, so its routine is asked for them.
"""

import ctypes
import itertools
from functools import cache

import numpy as np

from sot.backends.native.llvm.ir import Function, float_literal
from sot.backends.native.llvm.vectors import Local, Vec, i64, offset, rarely, stack_array
from sot.backends.native.support.generators import WORD, NotExported, exported, function_named

_LAYERS, _POINTS = 256, 2**52
#: The fields of a `bitgen_t` after its state, and what each of those functions returns.
_SOURCES = ("i64", "i32", "double", "i64")


def _outcome(word: int) -> tuple[float, int]:
    """What NumPy makes of that word if harmless ones follow it, and how many numbers it has taken in all."""
    taken = itertools.count()
    words = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p)(lambda _: 0 if next(taken) else word)
    doubles = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(lambda _: 0.5 if next(taken) > 1 else 0.0)
    bitgen = (ctypes.c_void_p * 5)(None, *(ctypes.cast(x, ctypes.c_void_p) for x in (words, words, doubles, words)))
    routine = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)(function_named("standard_normal"))
    return routine(bitgen), next(taken)


@cache
def _layers() -> list[tuple[float, int]]:
    """For each, the distance between its points, and a number of points that NumPy is sure to accept at once."""
    widths = [_outcome(1 << 9 | layer)[0] for layer in range(_LAYERS)]
    if min(widths) <= 0:
        raise NotExported("standard_normal")
    # What lies under the layer above is accepted, and the margin is for the rounding of NumPy's own limits.
    limits = [min(int(widths[k - 1] / widths[k] * _POINTS), _POINTS) - 16 for k in range(_LAYERS)]
    is_sure = (_outcome(limit << 9 | k) == (limit * widths[k], 1) for k, limit in enumerate(limits))
    return [(width, limit * sure) for width, limit, sure in zip(widths, limits, is_sure)]


def standard_normal(f: Function, bitgen: str) -> Vec:
    entries = ", ".join(f"{{double, i64}} {{double {float_literal(x)}, i64 {limit}}}" for x, limit in _layers())
    table = f.module.define_once("table", f"@NAME = private constant [{_LAYERS} x {{double, i64}}] [{entries}]")
    word = i64(f, _next(f, bitgen, 0))
    entry, point = offset(f"@{table}", (word & _LAYERS - 1) * 16), word >> 9 & _POINTS - 1
    size = point.to(np.float64) * Vec(f, np.dtype(np.float64), 1, f.let(f"load double, ptr {entry}"))
    result = Local((size.bits() | word >> 8 << 63).view(np.float64))
    with rarely(f, (point >= i64(f, f.let(f"load i64, ptr {offset(entry, i64(f, 8))}"))).text):
        state = stack_array(f, "ptr", [bitgen, f.let(f"inttoptr {word} to ptr"), bitgen])
        again = stack_array(f, "ptr", [state, *(_forwarded(f, k) for k in range(len(_SOURCES)))])
        result.set(Vec(f, size.dtype, 1, f.call("double", exported("standard_normal"), [("ptr", again)])))
    return result.get()


def _next(f: Function, bitgen: str, source: int) -> str:
    state, function = (f.let(f"load ptr, ptr {offset(bitgen, i64(f, WORD * k))}") for k in (0, source + 1))
    return f.let(f"call {_SOURCES[source]} {function}(ptr {state})")


def _forwarded(caller: Function, source: int) -> str:
    """A function of a `bitgen_t` whose state is another, a word of that, and null once that word has been given."""
    f = Function(caller.module, f"internal {_SOURCES[source]} @NAME(ptr %state) nounwind")
    word, is_due = (offset("%state", i64(f, WORD * k)) for k in (1, 2))
    if source == 0:
        with f.when(i64(f, f.let(f"load i64, ptr {is_due}")).ne(0).text):
            f.do(f"store i64 0, ptr {is_due}")
            f.do(f"ret i64 {f.let(f'load i64, ptr {word}')}")
            f.start(f.fresh("unreached"))
    f.do(f"ret {_SOURCES[source]} {_next(f, f.let('load ptr, ptr %state'), source)}")
    return "@" + caller.module.define_once("source", str(f))
