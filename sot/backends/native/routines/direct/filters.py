"""`np.convolve` and `np.correlate` of floats. Vectors run along the result, and threads share it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, where
from sot.backends.native.routines.direct import gufuncs
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import Strided, covers, given, option, upto
from sot.backends.native.support import flags
from sot.graph import Node

#: So many taps are added one after the other. A total of such runs is as exact as that of BLAS, which has lanes.
_RUN = 16
#: With more taps, a product of BLAS's for each element is as quick.
_MOST_TAPS = 512
#: So many vectors of totals hide the wait for each addition.
_VECTORS = 4


def _total(signal: Strided, taps: Strided, lanes: int) -> Vec:
    """For the windows that start at the first so many elements of a dense signal."""
    f, (count,) = signal.f, taps.shape
    zero = Vec(f, signal.dtype, lanes, "").like(0)
    total = Local(zero)
    with counting(count.like(0), count, _RUN) as start:
        run = Local(zero)
        with counting(start, (start + _RUN).intrinsic("smin", count)) as k:
            window = replace(zero, text=str(elements.load(f, signal.dtype, signal.at(k).data, lanes)))
            run.set(run.get() + window * taps[k].splat(lanes))
        total.set(total.get() + run.get())
    return total.get()


def _write_whole(inner: gufuncs.Inner) -> None:
    """Where all the taps meet the signal. That and the result are dense."""
    f, (signal, taps, out) = inner.f, inner.operands
    (count,), lanes = out.shape, _VECTORS * f.cpu.vector_bytes // out.dtype.itemsize
    with counting(count.like(0), whole := count & -lanes, lanes) as k:
        total = _total(replace(signal, data=signal.at(k).data), taps.at(0), lanes)
        elements.store(f, out.dtype, out.at(k).data, total.text, lanes)
    with counting(whole, count) as k:
        out[k] = _total(replace(signal, data=signal.at(k).data), taps.at(0), 1)
    # NumPy looks at none.
    flags.clear(f)


def _reversed(vector: Strided) -> Strided:
    return replace(vector, data=vector.at(vector.shape[0] - 1).data, strides=(-vector.strides[0],))


def _slide(is_convolution: bool, node: Node, a: Any, v: Any, mode: Any) -> Body:
    first, second, dtype = given(a, ndim=1), given(v, ndim=1), node.output.array.dtype
    mode = option(mode, "full", "same", "valid")
    covers(dtype.char in "fd" and np.result_type(first.dtype, second.dtype) == dtype)

    def body(t: Attempt) -> None:
        f, signal, taps = t.f, t.read(first, dtype), t.read(second, dtype)
        if first.is_array and not first.source.type.is_dense:
            signal = t.copy(signal)
        (length,), (count,) = signal.shape, taps.shape
        t.require((count > 0) & (count <= length) & (count <= _MOST_TAPS))
        taps, whole, none = _reversed(taps) if is_convolution else taps, length - count + 1, i64(f, 0)
        before = {"full": count - 1, "same": count >> 1, "valid": none}[mode]
        after = count - 1 - before if mode == "same" else before
        out = t.result([before + whole + after])
        with upto(before + after) as k:
            place = where(k < before, k, k + whole)
            skipped, start = (x.intrinsic("smax", 0) for x in (before - place, place - before))
            met = replace(
                taps, data=taps.at(skipped).data, shape=((count - skipped).intrinsic("smin", length - start),)
            )
            out[place] = _total(replace(signal, data=signal.at(start).data), met, 1)
        inside = replace(out, data=out.at(before).data, shape=(whole,))
        loop = gufuncs.ours("correlate", ",k,", [dtype] * 3, _write_whole)
        gufuncs.run(
            t, loop, [(replace(signal, shape=(whole,)), 0), (taps, 1), (inside, 0)], [count], 256, count + 12 >> 4
        )

    return body


ROUTINES: dict[str, Any] = {
    "convolve": lambda node, a, v, mode="full": _slide(True, node, a, v, mode),
    "correlate": lambda node, a, v, mode="valid": _slide(False, node, a, v, mode),
}
