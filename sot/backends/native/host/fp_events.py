"""Logs what may be floating-point errors, for `reports` to turn into warnings at the end of the call."""

from collections.abc import Iterable, Sequence

import numpy as np

from sot.backends.native.elements.values import parts
from sot.backends.native.host.boxing import Boxes
from sot.backends.native.host.function import Host
from sot.backends.native.host.reports import Site
from sot.backends.native.llvm.vectors import Local, Vec, counting, i64, offset, rarely
from sot.graph import Exit, Node, Operand, Value
from sot.graph.constants import spelling
from sot.loops.ir.operands import dtype_of
from sot.loops.ir.statements import Compute, WarnEach


def record(host: Host, chain: Sequence[Compute]) -> None:
    frame = host.frame
    words, count = _put(host, (x for step in chain for x in (*step.inputs, *step.results)))

    def indices(operands: Iterable[Operand], wanted: int) -> list[int]:
        widths = [(x, {"f": 1, "c": 2}.get(dtype_of(x).kind, 0)) for x in operands]
        # The word after the last holds a 1.0, for an operation that has no floats.
        found = [words[_key(x)] + k for x, width in widths for k in range(width)] or [count]
        return (found * wanted)[:wanted]

    frame.put(count, "double", "1.0")
    table = [len(chain), count]
    for step in chain:
        table += [
            frame.statics.reporter.add(Site(step.node, words)),
            *indices(step.results, 2),
            *indices(step.inputs, 4),
        ]
    frame.call(
        "sot.suspect", frame.reports_to, "%seen", frame.statics.table(table), host.exits.stamp(chain[0].exit), "%words"
    )


def doubt(host: Host, mask: Vec, step: Compute) -> None:
    """NumPy may warn of an operation on integers if the mask is true."""
    frame, f = host.frame, host.f
    with rarely(f, mask.text):
        site = frame.statics.reporter.add(Site(step.node, words := {}))
        # Some code overflows on purpose in every iteration.
        with f.when(f.let(f"icmp eq i8 {frame.read('i8', '%seen', site)}, 0")):
            found, count = _put(host, step.inputs)
            words.update(found)
            frame.call("sot.event", frame.reports_to, "%seen", site, 1, host.exits.stamp(step.exit), "%words", count)


def warn(host: Host, bits: str, node: Node, since: Exit | None) -> None:
    """For an `i32` of errors that are certain."""
    frame = host.frame
    site, narrow = host.first_site([node]).text, host.f.let(f"trunc i32 {bits} to i8")
    frame.call("sot.event", frame.reports_to, "%seen", site, narrow, host.stamp(since), "%words", 0)


def warn_each(host: Host, statement: WarnEach) -> None:
    frame, f = host.frame, host.f
    first, table = host.first_site(statement.nodes), frame.statics.table(statement.sites)
    stamp = host.stamp(statement.since)
    with counting(i64(f, 0), len(statement.sites)) as k:
        site = f.let(f"load i32, ptr {offset(table, k * 4)}")
        word = f.let(f"getelementptr i32, ptr {host.pointer(statement.words)}, i32 {site}")
        bits = f.let(f"trunc i32 {f.let(f'load i32, ptr {word}')} to i8")
        frame.call("sot.event", frame.reports_to, "%seen", (k + first).text, bits, stamp, "%words", 0)


def give(host: Host, exit: Exit | None) -> None:
    frame, f = host.frame, host.f
    events, pending = (frame.read("ptr", "%frame", name) for name in ("events", "pending"))
    any_waits = Local(i64(f, f.let(f"ptrtoint ptr {events} to i64")))
    with f.when(f.let(f"icmp ne ptr {pending}, null")):
        any_waits.set(any_waits.get() | i64(f, frame.read("i64", pending, "size")))
    with rarely(f, any_waits.get().ne(0).text):
        boxes = Boxes(host.storage)
        boxes.add(None)
        returned = frame.call(
            "sot.call", "%frame", boxes.table(frame.statics.index(frame.statics.reporter.give)), "%words", "false"
        )
        host.fail_if(f.let(f"icmp eq ptr {returned}, null"), exit)
        frame.call("Py_DecRef", returned)
        frame.call("llvm.memset.p0.i64", "%seen", 0, "%sites", "false")


def _put(host: Host, operands: Iterable[Operand]) -> tuple[dict[Value | str, int], int]:
    """Puts the operands in words, at the greatest width of their kind. Returns where each is, and how many."""
    words: dict[Value | str, int] = {}
    count = 0
    for x in operands:
        if _key(x) not in words:
            words[_key(x)] = count
            for part in parts(host.element(x)):
                count = host.frame.put(count, *part.to(np.float64 if part.is_float else np.int64).argument)
    return words, count


def _key(operand: Operand) -> Value | str:
    return operand if isinstance(operand, Value) else spelling(operand)
