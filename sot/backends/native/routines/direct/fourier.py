"""`np.fft`, by NumPy's own loops. Threads share the rows of each pass."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Vec
from sot.backends.native.routines.direct import gufuncs
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import FLOAT, INT, Strided, axis_in, covers, given, integer, option
from sot.backends.native.support.ufunc_loops import Loop
from sot.graph import Node
from sot.loops.ir.operands import dtype_of

COMPLEX = np.dtype(np.complex128)
#: The loops take several rows at once, in the lanes of a vector. Chunks of so many rows leave those groups whole.
_GRAIN = 8
#: A loop could not tell us that there is no memory for the plan of a longer transform.
_LONGEST = 2**16


@cache
def _rows_are_alike() -> bool:
    """Whether a row has the same bits in a vector's lane as alone. If not, it matters how NumPy walks a stack."""
    rows = np.sqrt(np.arange(8 * 210.0)).reshape(8, 210)
    return all(np.array_equal(fn(rows), [fn(row) for row in rows]) for fn in (np.fft.fft, np.fft.rfft, np.fft.irfft))


def _loops(name: str) -> list[Loop]:
    """For even and odd lengths, or for all."""
    names = ["rfft_n_even", "rfft_n_odd"] if name == "rfft" else [name]
    source, target = FLOAT if name == "rfft" else COMPLEX, FLOAT if name == "irfft" else COMPLEX
    return [gufuncs.numpys("numpy.fft._pocketfft_umath", each, source, FLOAT, target) for each in names]


def _factor(name: str, norm: str | None, length: Vec) -> Vec:
    if norm == "ortho":
        return 1 / length.to(FLOAT).sqrt()
    return 1 / length.to(FLOAT) if (norm == "forward") != name.startswith("i") else length.like(1, FLOAT)


def _transform(node: Node, a: Any, passes: list[tuple[str, Any, Any]], norm: Any) -> Body:
    """Each pass has the name of a transform, an axis, and a length or None."""
    x, norm = given(a, "iuf" if passes[0][0] == "rfft" else "iufc"), option(norm, None, "backward", "ortho", "forward")
    steps = [(name, axis_in(axis, x.ndim), n if n is None else integer(n), _loops(name)) for name, axis, n in passes]
    covers(dtype_of(node.output) in (FLOAT, COMPLEX) and (x.ndim < 3 or _rows_are_alike()))

    def body(t: Attempt) -> None:
        f, source = t.f, t.read(x, FLOAT if passes[0][0] == "rfft" else COMPLEX)
        t.require(source.size > 0)
        for position, (name, axis, n, loops) in enumerate(steps):
            size = source.shape[axis]
            length = t.number(n, INT) if n else (size - 1) * 2 if name == "irfft" else size
            # Where an axis of one element grows, its place in the result's layout hangs on a stride that no type has.
            t.require((length > 0) & (length <= _LONGEST) & (size > int(x.ndim > 1)))
            shape = [*source.shape[:axis], (length >> 1) + 1 if name == "rfft" else length, *source.shape[axis + 1 :]]
            if position and name != "irfft" and n is None:
                # Both are ours, and NumPy's loops can work in place.
                target = source
            else:
                is_last = all(later != "irfft" and m is None for later, _, m, _ in steps[position + 1 :])
                target = t.result(shape) if is_last else t.temporary(COMPLEX, shape)
            factor = Strided(f, f.alloca("double"), FLOAT, (), ())
            factor[()] = _factor(name, norm, length)
            operands = [(source.moved(axis), 1), (factor, 0), (target.moved(axis), 1)]
            for parity, loop in enumerate(loops):
                with f.when((length & len(loops) - 1).eq(parity).text):
                    gufuncs.run(t, loop, operands, [size, shape[axis]], _GRAIN)
            source = target

    return body


def _along(name: str, node: Node, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Body:
    return _transform(node, a, [(name, axis, n)], norm)


_ALL: Any = object()


def _over(name: str, rank: int | None, node: Node, a: Any, s: Any = None, axes: Any = _ALL, norm: Any = None) -> Body:
    """The last `rank` axes by default, or all of them."""
    covers(s is None or (axes is not None and (rank or axes is not _ALL)))
    if axes is None or axes is _ALL:
        axes = list(range(-((axes and rank) or given(a, "iufc").ndim), 0))
    covers(type(axes) in (list, tuple) and axes)
    covers(len({axis_in(axis, given(a, "iufc").ndim) for axis in axes}) == len(axes))
    covers(s is None or (type(s) in (list, tuple) and len(s) == len(axes) and None not in s))
    *others, last = list(zip(axes, s or [None] * len(axes)))
    if name == "irfft":
        return _transform(node, a, [*(("ifft", axis, n) for axis, n in others), (name, *last)], norm)
    return _transform(node, a, [(name, *last), *((name.lstrip("r"), axis, n) for axis, n in reversed(others))], norm)


ROUTINES: dict[str, Any] = {
    name + suffix: routine
    for name in ("fft", "ifft", "rfft", "irfft")
    for suffix, routine in (
        ("", partial(_along, name)),
        ("2", partial(_over, name, 2)),
        ("n", partial(_over, name, None)),
    )
}
