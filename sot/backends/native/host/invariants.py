"""Remembers a product or a reduction that a loop would work out again from the same elements.

The node stays where it is, and runs when its result is first needed, so it fails and warns there and nowhere else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from sot.backends.native import elements
from sot.backends.native.host import places, scalars
from sot.backends.native.host.lanes import dtype_of
from sot.backends.native.host.lifetimes import is_array, is_object, is_view
from sot.backends.native.llvm.vectors import Variable, i64, offset, where
from sot.graph import INT, Block, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases, stored_to

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: How many results a table holds, and how many tables may take room on one function's stack.
_ENTRIES, _TABLES = 2048, 4
#: A result lasts for this many times the work that it took.
_LIFETIME = 32


class _Memory(NamedTuple):
    """The results for `length` successive keys from `first`. Without a key there is one result."""

    key: Value | None
    first: Variable
    length: Variable
    #: How much work the loop may do before they are forgotten.
    credit: Variable


class Invariants:
    def __init__(self, host: HostFunction) -> None:
        self.host = host
        self._open: dict[Node, _Memory] = {}
        self._tables = 0

    @contextmanager
    def during(self, loop: Node) -> Iterator[None]:
        """Around the writing of a loop, before its first iteration."""
        found = {node: key for node, key in _repeated(loop, self.host.aliases) if node not in self._open}
        for node, key in found.items():
            self._tables += len(node.outputs) * bool(key)
            if not key or self._tables <= _TABLES:
                self._open[node] = _Memory(key, *(Variable(i64(self.host.f, 0)) for _ in range(3)))
        yield
        for node in found:
            self._open.pop(node, None)

    def age(self, work: int) -> None:
        """At a poll. Others may write to the arrays, so a result is worked out again now and then."""
        for memory in self._open.values():
            memory.credit.set((memory.credit.get() - work).intrinsic("smax", 0))
            memory.length.set(where(memory.credit.get() > 0, memory.length.get(), 0))

    def once(self, node: Node, write: Callable[[], None]) -> None:
        """Calls `write`, and has its code skipped where the node's results are known."""
        if node not in self._open:
            write()
            return
        host, f, (key, first, length, credit) = self.host, self.host.f, self._open[node]
        now, room = i64(f, str(host.scalar(key)) if key else 0), _ENTRIES if key else 1
        first.set(where(length.get().eq(0), now, first.get()))
        position = now - first.get()
        is_known, is_next = position.compare("ult", length.get()), position.eq(length.get()) & (position < room)
        # A result that is not to be kept passes through the entry after the last.
        entry = where(is_known | is_next, position, room) if key else now
        sizes = {value: dtype_of(value).itemsize for value in node.outputs}
        cells = {x: offset(f.alloca(f"[{(room + 1) * size} x i8]"), entry * size) for x, size in sizes.items()}
        with f.when((~is_known).text):
            fuel = host.fuel.get()
            write()
            credit.set(credit.get() + (fuel - host.fuel.get()) * _LIFETIME)
            for value, cell in cells.items():
                elements.store(f, dtype_of(value), cell, host.scalar(value))
            length.set(length.get() + is_next.to(now.dtype))
        for value, cell in cells.items():
            host.define(value, elements.load(f, dtype_of(value), cell))


def _repeated(loop: Node, aliases: Aliases) -> Iterator[tuple[Node, Value | None]]:
    """The nodes whose results are the same throughout the loop, or follow from one int that an inner loop steps."""
    nests = list(_summaries(loop.blocks[0], loop))
    causes = {each: _causes(each, aliases) for each in {loop, *(inner for _, inner in nests)}} if nests else {}
    for node, innermost in nests:
        match list(causes[loop](node)):
            case []:
                yield node, None
            case [Value() as key] if key.type == INT and innermost is not loop and causes[innermost](node):
                yield node, key


def _summaries(block: Block, loop: Node) -> Iterator[tuple[Node, Node]]:
    """The nodes that only make scalars of arrays, each with the innermost loop around it."""
    for node in block.nodes:
        if _is_array_work(node) and node.outputs and not any(is_array(x) or is_object(x) for x in node.outputs):
            yield node, loop
        for inner in node.blocks:
            yield from _summaries(inner, node if node.op is Op.LOOP else loop)


def _is_array_work(node: Node) -> bool:
    return node.op in (Op.MATMUL, Op.KERNEL) and not stored_to(node)


def _causes(loop: Node, aliases: Aliases) -> Callable[[Node], frozenset[Value]]:
    """Gives, for a node in the loop, the values through which alone it may differ from one run to the next."""
    inside, written = places.defined_in(loop.blocks[0]), aliases.writes(loop)
    through: dict[Value, frozenset[Value]] = {}

    def of_operand(x: Operand) -> frozenset[Value]:
        if is_array(x) and aliases.roots(x) & written:
            return frozenset([x])
        return through.get(x, frozenset([x])) if isinstance(x, Value) and x in inside else frozenset()

    def of_node(node: Node) -> frozenset[Value]:
        return frozenset().union(*map(of_operand, node.reads()))

    for node in loop.blocks[0].walk():
        if node.op in (Op.LOAD, Op.DIM) or is_view(node) or _is_array_work(node) or _is_arithmetic(node):
            found = of_node(node)
            through.update({value: found for value in node.outputs if not found or is_array(value)})
    return of_node


def _is_arithmetic(node: Node) -> bool:
    return not node.blocks and scalars.supports(node)
