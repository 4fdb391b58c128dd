"""Finds the floating-point errors of scalar code by its values, since the optimiser makes the CPU's flags unreliable.

A NaN or an infinity spreads through most arithmetic, so one test at the end of a chain of operations covers them all.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from sot.backends.native.elements.values import Element, parts
from sot.backends.native.host.boxing import Boxes
from sot.backends.native.host.lanes import dtype_of, not_finite
from sot.backends.native.host.reports import Site
from sot.backends.native.host.scalars import is_watched, supports
from sot.backends.native.llvm.vectors import Variable, Vec, i64
from sot.graph import Block, Node, Op, Operand, Value
from sot.graph.constants import spelling

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: How many of its first operands a ufunc passes any NaN or infinity on from.
_SPREADS = {np.add: 2, np.subtract: 2, np.multiply: 2, np.divide: 1, np.square: 1, np.sqrt: 1, np.log: 1}
#: The operands of a longer chain would not stay in registers until its test.
_LONGEST = 8


def _spreading(node: Node) -> list[Value]:
    count = 1 if node.op is Op.CAST else _SPREADS.get(node.as_ufunc.ufunc, 0)
    if node.ufunc is np.power and isinstance(exponent := node.inputs[1], np.floating):
        count = int(0 < exponent < np.inf)
    return [x for x in node.inputs[:count] if isinstance(x, Value)]


def ends(chain: Sequence[Node], later: Collection[Value] = ()) -> list[Value]:
    """The floats of which one is not finite if any result of the nodes is not, without those to be tested `later`."""
    covered = {*later, *(x for node in chain for x in _spreading(node))}
    return [x for node in chain for x in node.outputs if x not in covered and dtype_of(x).kind in "fc"]


def sticky(body: Block, passed: Iterable[tuple[Value, Operand]] | None = None) -> set[Value]:
    """The results of a loop's block that stay not finite once they are, as a running sum does.

    `passed` pairs a value with the result that it is in the next iteration, if not through the block's parameters.
    """
    sources: dict[Value, set[Value]] = {}
    for node in body.nodes:
        if supports(node) and is_watched(node):
            sources[node.outputs[0]] = {y for x in _spreading(node) for y in sources.get(x, {x})}
    pairs = zip(body.params[1:], body.results[1:]) if passed is None else passed
    return {x for param, x in pairs if isinstance(x, Value) and param in sources.get(x, ())}


def alarm(floats: Iterable[Element]) -> Vec:
    """A mask that is true at least where one of them is not finite."""
    by_dtype: dict[np.dtype[np.generic], list[Vec]] = {}
    for part in (part for x in floats for part in parts(x)):
        by_dtype.setdefault(part.dtype, []).append(part)
    return reduce(operator.or_, map(not_finite, by_dtype.values()))


class Hazards:
    def __init__(self, host: HostFunction) -> None:
        self.host = host
        self.frame = host.frame
        self.chain: list[Node] = []

    def watch(self, node: Node) -> None:
        self.chain.append(node)
        if len(self.chain) >= _LONGEST:
            self.flush()

    def before(self, node: Node) -> None:
        """A chain lies in one block, and after one commit point."""
        if node.op is Op.CALL and node.as_call.effect:
            self.give(node)
        if self.chain and (
            node.blocks or node.op in (Op.EXIT, Op.KERNEL) or node.exit not in (None, self.chain[0].exit)
        ):
            self.flush()

    def flush(self) -> None:
        chain, self.chain = self.chain, []
        if not chain:
            return
        host, frame = self.host, self.frame
        with frame.rarely(alarm(map(host.element, ends(chain))).text):
            words, count = self._record(x for node in chain for x in (*node.inputs, *node.outputs))

            def indices(operands: Iterable[Operand], wanted: int) -> list[int]:
                widths = [(x, {"f": 1, "c": 2}.get(dtype_of(x).kind, 0)) for x in operands]
                # The word after the last holds a 1.0, for an operation that has no floats.
                found = [words[_key(x)] + k for x, width in widths for k in range(width)] or [count]
                return (found * wanted)[:wanted]

            frame.put(count, "double", "1.0")
            table = [len(chain), count]
            for node in chain:
                table += [self._site(node, words), *indices(node.outputs, 2), *indices(node.inputs, 4)]
            stamp = host.exits.stamp(chain[0].exit)
            frame.call("sot.suspect", self.frame.reports_to, "%seen", frame.statics.table(table), stamp, "%words")

    def doubt(self, mask: Vec, node: Node) -> None:
        with self.frame.rarely(mask.text):
            site = self._site(node, words := {})
            # Some code overflows on purpose in every iteration.
            with self.frame.f.when(self.frame.f.let(f"icmp eq i8 {self.frame.read('i8', '%seen', site)}, 0")):
                found, count = self._record(node.inputs)
                words.update(found)
                self.frame.call(
                    "sot.event",
                    self.frame.reports_to,
                    "%seen",
                    site,
                    1,
                    self.host.exits.stamp(node.exit),
                    "%words",
                    count,
                )

    def warn(self, bits: str, node: Node) -> None:
        frame = self.frame
        site, narrow = frame.statics.reporter.add(Site(node)), frame.f.let(f"trunc i32 {bits} to i8")
        frame.call(
            "sot.event",
            self.frame.reports_to,
            "%seen",
            site,
            narrow,
            self.host.exits.stamp(self.host.exit),
            "%words",
            0,
        )

    def give(self, call: Node) -> None:
        """Gives the warnings so far, before a call that may change the filters or show what has been recorded."""
        frame, f = self.frame, self.frame.f
        self.flush()
        events, pending = (frame.read("ptr", "%frame", name) for name in ("events", "pending"))
        any_waits = Variable(i64(f, f.let(f"ptrtoint ptr {events} to i64")))
        with f.when(f.let(f"icmp ne ptr {pending}, null")):
            any_waits.set(any_waits.get() | i64(f, frame.read("i64", pending, "size")))
        with frame.rarely(any_waits.get().ne(0).text):
            boxes = Boxes(self.host.storage)
            boxes.add(None)
            table = boxes.table(frame.statics.index(frame.statics.reporter.give))
            returned = frame.call("sot.call", "%frame", table, "%words", "false")
            self.host.fail_if(f.let(f"icmp eq ptr {returned}, null"), call)
            frame.call("Py_DecRef", returned)
            frame.call("llvm.memset.p0.i64", "%seen", 0, "%sites", "false")

    def _site(self, node: Node, words: dict[Value | str, int]) -> int:
        return self.frame.statics.reporter.add(Site(node, words))

    def _record(self, operands: Iterable[Operand]) -> tuple[dict[Value | str, int], int]:
        """Puts the operands in words, at the greatest width of their kind. Returns where each is, and how many."""
        words: dict[Value | str, int] = {}
        count = 0
        for x in operands:
            if _key(x) not in words:
                words[_key(x)] = count
                for part in parts(self.host.element(x)):
                    count = self.frame.put(count, *part.to(np.float64 if part.is_float else np.int64).argument)
        return words, count


def _key(operand: Operand) -> Value | str:
    return operand if isinstance(operand, Value) else spelling(operand)
