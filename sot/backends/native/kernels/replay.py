"""Finds the floating-point errors of one suspect step exactly, by running NumPy's own loops on a copy of its operands.

The operations are rows of a constant table, so that this rare path adds almost nothing to compile time.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sot.backends.native import elements
from sot.backends.native.contract import DIVIDE, INVALID, OVERFLOW
from sot.backends.native.elements.values import Element, parts, unwrap
from sot.backends.native.kernels.abilities import MOST_OPERANDS, own_loop
from sot.backends.native.kernels.suspicion import can_warn
from sot.backends.native.kernels.terms import BOOL, Kind, Term, dtype_of, walk
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.vectors import Variable, Vec, counting, i64, offset
from sot.backends.native.support import flags, shared
from sot.graph import ArrayType, Node, type_of

ERRORS = DIVIDE | OVERFLOW | INVALID
_REPLAYED = 1 << 8
#: Above the errors that have been found, and shifted by this much, are the flags that the search for them has cleared.
CLEARED = 16
_I32 = np.dtype(np.int32)
#: The loop and its data; then the site, the mask's place and stride, and the operands' places and strides.
_ROW = f"{{ ptr, ptr, [{3 + 2 * MOST_OPERANDS} x i64] }}"


class Lanes(NamedTuple):
    """Those from `low` up to `high` are active."""

    width: int
    low: Vec
    high: Vec


def replay(
    terms: Sequence[Term],
    value_of: Callable[[Term], Element],
    active: Lanes,
    found: str,
    status: str,
    site_of: Callable[[Node], int],
) -> None:
    """Adds each term's errors to its site's word of `status`, and to the `i32` at `found`.

    An error of a kind that has been found is not looked for again.
    """
    f, lanes = active.low.f, active.width
    computed = {term for term in terms if term.kind is Kind.APPLY}
    given = {x for term in computed for x in term.needs} - computed
    places: dict[Term, tuple[int, int]] = {}
    frame, end, rows = f"%{f.fresh('frame')}", 1, []

    def reserve(itemsize: int) -> int:
        nonlocal end
        start = -(-end // 16) * 16
        end = start + itemsize * lanes + 1
        return start

    # The first byte is the mask of the terms that have none.
    elements.store(f, BOOL, frame, "true")
    for term in walk([term for term in terms if term in computed and can_warn(term)], given):
        assert term.node
        for x in term.needs:
            if x not in places:
                value = value_of(x)
                width = parts(value)[0].lanes
                places[x] = reserve(x.dtype.itemsize), x.dtype.itemsize * (width > 1)
                elements.store(f, x.dtype, offset(frame, i64(f, places[x][0])), unwrap(value), width)
        results = [(reserve(size := dtype_of(x).itemsize), size) for x in term.node.outputs]
        places[term] = results[term.output]
        operands = [*(places[x] for x in term.operands), *results]
        operands += [(0, 0)] * (MOST_OPERANDS - len(operands))
        site = site_of(term.node) if can_warn(term) else -1
        words = [site, *(places[term.mask] if term.mask else (0, 0)), *(x for pair in zip(*operands) for x in pair)]
        loop = ", ".join(f"ptr {symbol}" for symbol in _loop_of(f.module, term.node))
        rows.append(f"{_ROW} {{ {loop}, [{len(words)} x i64] [{', '.join(f'i64 {word}' for word in words)}] }}")
    f.allocas.append(f"  {frame} = alloca [{end} x i8], align 16")
    table = define_once(f.module, "table", f"@NAME = private constant [{len(rows)} x {_ROW}] [{', '.join(rows)}]")
    arguments = [("ptr", x) for x in (f"@{table}", frame, found, status)]
    arguments += [("i64", str(len(rows))), active.low.argument, active.high.argument]
    shared.call(f, "void", "sot.kernel.replay", arguments, _write_replay)


def define_once(module: Module, stem: str, text: str) -> str:
    """Adds a definition of `@NAME`, unless there is an equal one, and returns the name that it got."""
    name = f"{stem}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    module.definitions.setdefault(name, text.replace("@NAME", f"@{name}", 1))
    return name


def is_uniform(node: Node, position: int) -> bool:
    """Whether NumPy's loop would get that operand with a stride of 0."""
    kind = type_of(node.inputs[position])
    return not isinstance(kind, ArrayType) or not kind.layout.order


def _loop_of(module: Module, node: Node) -> tuple[str, str]:
    """A function that is called as a ufunc's loop is, and its data."""
    if loop := own_loop(node):
        for symbol in {loop.function, loop.data} - {"null"}:
            module.declare(symbol[1:], f"declare void {symbol}()")
        return loop.function, loop.data
    f = Function(module, "internal void @NAME(ptr %operands, ptr %count, ptr %strides, ptr %data) nounwind cold")
    dtypes = [dtype_of(x) for x in (*node.inputs, *node.outputs)]
    with counting(i64(f, 0), _word(f, "%count", 0)) as i:
        starts = (f.let(f"load ptr, ptr {offset('%operands', i64(f, 8 * k))}") for k in range(len(dtypes)))
        pointers = [offset(start, i * _word(f, "%strides", k)) for k, start in enumerate(starts)]
        inputs = [elements.load(f, dtype, pointer) for dtype, pointer in zip(dtypes, pointers[: len(node.inputs)])]
        for k, result in enumerate(elements.emit(f, node, inputs, 1), len(inputs)):
            elements.store(f, dtypes[k], pointers[k], result)
    f.do("ret void")
    return "@" + define_once(module, "loop", str(f)), "null"


def _word(f: Function, pointer: str, position: int) -> Vec:
    return i64(f, f.let(f"load i64, ptr {offset(pointer, i64(f, 8 * position))}"))


def _write_replay(f: Function, table: str, frame: str, found: str, status: str, *ints: str) -> None:
    length, low, high = (i64(f, x) for x in ints)
    known = Variable(Vec(f, _I32, 1, f.let(f"load i32, ptr {found}")))
    # A NaN that was there before raises no flag. The first suspect is replayed whatever the flags say, since LLVM may
    # have worked out a constant's quotient itself.
    raised = Vec(f, _I32, 1, flags.read(f)) & ERRORS
    with f.when(((raised | _REPLAYED) & ~known.get()).ne(0).text):
        with counting(i64(f, 0), length) as number:
            row = f.let(f"getelementptr {_ROW}, ptr {table}, {number}")
            site, bits = _word(f, row, 2), _run_row(row, frame, low, high)
            with f.when((bits.ne(0) & (site >= 0)).text):
                known.set(known.get() | bits)
                note(status, site, bits)
        flags.clear(f)
        f.do(f"store {known.get() | _REPLAYED | raised << CLEARED}, ptr {found}")
    f.do("ret void")


def _run_row(row: str, frame: str, low: Vec, high: Vec) -> Vec:
    """As with NumPy's `where=`, the loop is called for each run of active lanes. Returns the errors."""
    f = low.f
    operands, count = f.alloca(f"[{MOST_OPERANDS} x ptr]"), f.alloca("i64")
    loop, data = (f.let(f"load ptr, ptr {offset(row, i64(f, at))}") for at in (0, 8))
    start, bits = Variable(low), Variable(Vec(f, _I32, 1, "0"))
    with counting(low, high + 1) as lane:
        byte = offset(frame, _word(f, row, 3) + lane * _word(f, row, 4))
        with f.when((~Vec(f, BOOL, 1, str(elements.load(f, BOOL, byte))) | lane.eq(high)).text):
            first = start.get()
            start.set(lane + 1)
            with f.when((first < lane).text):
                for k in range(MOST_OPERANDS):
                    place = _word(f, row, 5 + k) + first * _word(f, row, 5 + MOST_OPERANDS + k)
                    f.do(f"store ptr {offset(frame, place)}, ptr {offset(operands, i64(f, 8 * k))}")
                f.do(f"store {lane - first}, ptr {count}")
                flags.clear(f)
                strides = offset(row, i64(f, 8 * (5 + MOST_OPERANDS)))
                f.do(f"call void {loop}(ptr {operands}, ptr {count}, ptr {strides}, ptr {data})")
                bits.set(bits.get() | Vec(f, _I32, 1, flags.read(f)) & ERRORS)
    return bits.get()


def note(status: str, site: Vec, bits: Vec) -> None:
    """Word 0 of `status` has the bits of all the others."""
    for word in (status, offset(status, site * 4)):
        site.f.let(f"atomicrmw or ptr {word}, {bits} monotonic")
