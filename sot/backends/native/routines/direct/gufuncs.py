"""Inner loops in the form of a generalised ufunc's, ours or NumPy's, and running one over a stack of operands.

Such a loop declines by raising a floating-point flag.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64, rarely, stack_array
from sot.backends.native.routines.direct.attempts import Attempt
from sot.backends.native.routines.direct.operands import INT, Strided, covers, indices, upto
from sot.backends.native.support import flags, shared, ufunc_loops
from sot.backends.native.support.sharing import share_out
from sot.backends.native.support.ufunc_loops import Loop
from sot.graph.effects import INVALID

#: The work that is worth a thread's while, in elements.
_CHUNK = 2**12
#: No loop has more operands, or more sizes.
_WIDEST = 8
_STACK_BYTES = 2048


def numpys(module: str, name: str, *dtypes: np.dtype[Any]) -> Loop:
    loop = ufunc_loops.find_in(module, name, dtypes)
    covers(loop)
    assert loop
    return loop


@dataclass(frozen=True)
class Inner:
    """The function of a loop of ours, as it is being written."""

    f: Function
    operands: list[Strided]
    #: The `ptr` to free on the way out.
    heap: str

    def require(self, condition: Vec) -> None:
        self.f.leave_if((~condition).text, "declined")

    @contextmanager
    def each(self) -> Iterator[list[Strided]]:
        with upto(self.operands[0].shape[0]) as index:
            yield [x.at(index) for x in self.operands]

    def scratch(self, dtype: np.dtype[Any], length: Vec) -> Strided:
        """There can be one."""
        f, size = self.f, length * dtype.itemsize
        stack, is_long = f.alloca(f"[{_STACK_BYTES} x i8]", 64), size > _STACK_BYTES
        with rarely(f, is_long.text):
            f.do(f"store ptr {(block := f.call('ptr', 'malloc', [size.argument]))}, ptr {self.heap}")
            f.leave_if(f.let(f"icmp eq ptr {block}, null"), "declined")
        data = f.let(f"select {is_long}, ptr {f.let(f'load ptr, ptr {self.heap}')}, ptr {stack}")
        return Strided.dense(f, data, dtype, [length])


def ours(name: str, cores: str, dtypes: Sequence[np.dtype[Any]], write: Callable[[Inner], None]) -> Loop:
    """`cores` names the axes of each operand, as in `mm,mn,mn`. The name and the dtypes must settle the code."""

    def body(f: Function, pointers: str, sizes: str, steps: str, _: str) -> None:
        lengths, strides = _words(f, sizes), _words(f, steps)
        axes, later = list(dict.fromkeys(cores.replace(",", ""))), iter(range(len(dtypes), 64))
        operands = [
            Strided(
                f,
                f.let(f"load ptr, ptr {_words(f, pointers).at(k).data}"),
                dtype,
                (lengths[0], *(lengths[1 + axes.index(axis)] for axis in core)),
                (strides[k], *(strides[next(later)] for _ in core)),
            )
            for k, (core, dtype) in enumerate(zip(cores.split(","), dtypes, strict=True))
        ]
        f.do(f"store ptr null, ptr {(heap := f.alloca('ptr'))}")
        write(Inner(f, operands, heap))
        f.do("br label %done")
        f.start("declined")
        flags.set_bits(f, str(INVALID))
        f.arrive("done")
        f.call("void", "free", [("ptr", f.let(f"load ptr, ptr {heap}"))])
        f.do("ret void")

    symbol = ".".join(["sot", name, *(dtype.name for dtype in dtypes)])
    shared.prepare("void", symbol, ["ptr"] * 4, body)
    return Loop(f"@{symbol}", "null")


def call_once(loop: Loop, operands: Sequence[Strided], sizes: Sequence[Vec]) -> None:
    steps = ["0"] * len(operands) + [stride.text for x in operands for stride in x.strides]
    loop.call(operands[0].f, [x.data for x in operands], steps, ["1", *(size.text for size in sizes)])


def run(
    t: Attempt,
    loop: Loop,
    operands: Sequence[tuple[Strided, int]],
    sizes: Sequence[Vec],
    grain: int | None = None,
    weight: Vec | int = 1,
) -> None:
    """Each operand comes with the number of its core axes. Before those it has the last operand's axes, or none.

    Given a `grain`, threads share a long stack, in multiples of so many items. An element counts `weight` times.
    """
    f, (last, core) = t.f, operands[-1]
    batch, work = last.shape[: last.ndim - core], last.size.intrinsic("smax", operands[0][0].size)
    for x, _ in operands:
        # NumPy gives its loops aligned copies of the fields of packed records.
        t.require((i64(f, f.let(f"ptrtoint ptr {x.data} to i64")) & x.dtype.alignment - 1).eq(0))
        for stride in x.strides:
            t.require((stride & x.dtype.itemsize - 1).eq(0))
    t.unlock(work)
    with t.quietly(), indices(f, batch[:-1]) as index:
        if not batch:
            return call_once(loop, [x for x, _ in operands], sizes)
        rows = [(x.at(*index) if x.ndim > core else x, core) for x, core in operands]
        steps = [x.strides[0].text if x.ndim > core else "0" for x, core in rows]
        steps += [stride.text for x, core in rows for stride in x.strides[x.ndim - core :]]
        pointers, lengths = [x.data for x, _ in rows], [size.text for size in (batch[-1], *sizes)]
        if grain is None:
            return loop.call(f, pointers, steps, lengths)
        padded = [(each + each[:1] * _WIDEST)[:_WIDEST] for each in (pointers, lengths)]
        tables = map(stack_array, [f] * 3, ["ptr", "i64", "i64"], [*padded, steps + ["0"] * _WIDEST])
        worth = (rows[0][0].size.intrinsic("smax", rows[-1][0].size) * weight).binary("udiv", _CHUNK)
        arguments = [*(("ptr", x) for x in (*loop.declared(f), *tables)), worth.argument, ("i64", str(grain))]
        shared.call(f, "void", "sot.share_rows", arguments, _write_sharing)


def _words(f: Function, pointer: str) -> Strided:
    return Strided.dense(f, pointer, INT, [i64(f, _WIDEST)])


def _write_sharing(f: Function, *given: str) -> None:
    """The context has the length of a chunk, the flags of all threads, and then the five pointers."""
    *pointers, worth, grain = given
    context = stack_array(f, "ptr", ["null", "null", *pointers])
    _write_task(f.module.define("rows", "internal void @rows(ptr %context, i64 %chunk, i64 %worker) nounwind"))
    earlier, chunks = flags.read(f), [i64(f, x) for x in (grain, worth, 3, 1, 0)]
    share_out(f, "rows", context, "null", _words(f, pointers[3])[0], chunks)
    flags.set_bits(f, (_words(f, context)[1].to(np.int32) | Vec(f, np.dtype(np.int32), 1, earlier)).text)
    f.do("ret void")


def _write_task(f: Function) -> None:
    context = _words(f, "%context")
    loop, data, pointers, sizes, steps = (f.let(f"load ptr, ptr {context.at(k).data}") for k in range(2, 7))
    start, own = context[0] * i64(f, "%chunk"), [_words(f, f.alloca(f"[{_WIDEST} x i64]")) for _ in range(2)]
    with upto(i64(f, _WIDEST)) as k:
        own[0][k] = _words(f, pointers)[k] + start * _words(f, steps)[k]
        own[1][k] = _words(f, sizes)[k]
    own[1][0] = (own[1][0] - start).intrinsic("smin", context[0])
    flags.clear(f)
    f.do(f"call void {loop}(ptr {own[0].data}, ptr {own[1].data}, ptr {steps}, ptr {data})")
    f.let(f"atomicrmw or ptr {context.at(1).data}, {Vec(f, np.dtype(np.uint32), 1, flags.read(f)).to(INT)} monotonic")
    f.do("ret void")
