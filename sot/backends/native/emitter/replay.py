"""Finds the floating-point errors of one suspect step exactly, by running NumPy's own loops on a copy of its operands.

The operations are rows of a constant table, so that this rare path adds almost nothing to compile time.
"""

from collections.abc import Sequence

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, parts, unwrap
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, offset
from sot.backends.native.support import flags, shared, ufunc_loops
from sot.graph import Node
from sot.loops.ir.operands import BITS, dtype_of
from sot.loops.ir.statements import CLEARED, ERRORS, MOST_OPERANDS, Replay

_REPLAYED = 1 << 8
#: The loop and its data; then the site, the mask's place and stride, and the operands' places and strides.
_ROW = f"{{ ptr, ptr, [{3 + 2 * MOST_OPERANDS} x i64] }}"


def replay(statement: Replay, given: Sequence[Element], low: Vec, high: Vec, found: str, status: str) -> None:
    """`found` is a `ptr` to an `i32`."""
    f, lanes = low.f, statement.lanes
    frame, end, rows, places = f"%{f.fresh('frame')}", 1, [], []

    def reserve(itemsize: int) -> int:
        nonlocal end
        start = -(-end // 16) * 16
        end = start + itemsize * lanes + 1
        return start

    # The first byte is the mask of the steps that have none.
    elements.store(f, BOOL, frame, "true")
    for value, dtype in zip(given, map(dtype_of, statement.given)):
        width = parts(value)[0].lanes
        places.append((reserve(dtype.itemsize), dtype.itemsize * (width > 1)))
        elements.store(f, dtype, offset(frame, i64(f, places[-1][0])), unwrap(value), width)
    for node, positions, mask, site in statement.steps:
        places += (results := [(reserve(size := dtype_of(x).itemsize), size) for x in node.outputs])
        operands = [*(places[k] for k in positions), *results]
        operands += [(0, 0)] * (MOST_OPERANDS - len(operands))
        words = [site or -1, *((0, 0) if mask is None else places[mask]), *(x for pair in zip(*operands) for x in pair)]
        loop = ", ".join(f"ptr {symbol}" for symbol in _loop_of(f.module, node))
        rows.append(f"{_ROW} {{ {loop}, [{len(words)} x i64] [{', '.join(f'i64 {word}' for word in words)}] }}")
    f.allocas.append(f"  {frame} = alloca [{end} x i8], align 16")
    table = f.module.define_once("table", f"@NAME = private constant [{len(rows)} x {_ROW}] [{', '.join(rows)}]")
    arguments = [("ptr", x) for x in (f"@{table}", frame, found, status)]
    arguments += [("i64", str(len(rows))), low.argument, high.argument]
    shared.call(f, "void", "sot.kernel.replay", arguments, _write_replay)


def _loop_of(module: Module, node: Node) -> tuple[str, str]:
    """A function that is called as a ufunc's loop is, and its data."""
    if loop := ufunc_loops.of_node(node):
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
    return "@" + module.define_once("loop", str(f)), "null"


def _word(f: Function, pointer: str, position: int) -> Vec:
    return i64(f, f.let(f"load i64, ptr {offset(pointer, i64(f, 8 * position))}"))


def _write_replay(f: Function, table: str, frame: str, found: str, status: str, *ints: str) -> None:
    length, low, high = (i64(f, x) for x in ints)
    known = Local(Vec(f, BITS, 1, f.let(f"load i32, ptr {found}")))
    # A NaN that was there before raises no flag. The first suspect is replayed whatever the flags say, since LLVM may
    # have worked out a constant's quotient itself.
    raised = Vec(f, BITS, 1, flags.read(f)) & ERRORS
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
    start, bits = Local(low), Local(Vec(f, BITS, 1, "0"))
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
                bits.set(bits.get() | Vec(f, BITS, 1, flags.read(f)) & ERRORS)
    return bits.get()


def note(status: str, site: Vec, bits: Vec) -> None:
    """Word 0 of `status` has the bits of all the others."""
    for word in (status, offset(status, site * 4)):
        site.f.let(f"atomicrmw or ptr {word}, {bits} monotonic")
