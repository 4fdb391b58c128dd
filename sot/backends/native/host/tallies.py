"""Statements such as `totals[k] += w`, where `k` is computed from the data, in the wide form of a loop.

One iteration at a time, the CPU cannot tell early whether a load follows a store to the same place, and may come to
wait for every such address in turn. The wide form works out the addresses first, and then adds lane by lane, in order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sot.backends.native import elements
from sot.backends.native.host import places
from sot.backends.native.host.lanes import dtype_of, not_finite, with_overflow
from sot.backends.native.host.lifetimes import is_array
from sot.backends.native.host.places import Place
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.llvm.vectors import BOOL, Variable, Vec, i64, where
from sot.graph import Block, Node, Op, Operand, Value

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

_OPCODES: dict[np.ufunc, str] = {np.add: "add", np.subtract: "sub"}
_DTYPES = {np.dtype(code) for code in "bhiqBHIQfd"}


class Tally(NamedTuple):
    load: Node
    update: Node
    store: Node
    place: Place

    @property
    def amount(self) -> Operand:
        return self.update.inputs[1]

    @property
    def atoms(self) -> list[Value]:
        return [atom for form in self.place.exact for atom in form.terms]


def find(body: Block, ranges: Ranges) -> dict[Node, Tally]:
    """By their loads. Nothing else uses the element or its new value, and nothing is stored in between."""
    blocks = [body, *(block for node in body.walk() for block in node.blocks)]
    used = (x for block in blocks for operands in (block.results, *(n.inputs for n in block.nodes)) for x in operands)
    uses, found = Counter(x for x in used if isinstance(x, Value)), {}
    for block in blocks:
        recent: set[Node] = set()
        for node in block.nodes:
            if node.op is Op.STORE and (update := _maker(node.inputs[1], Op.UFUNC, recent, uses)):
                load = _maker(update.inputs[0], Op.LOAD, recent, uses) if update.ufunc in _OPCODES else None
                place = places.of_access(node, ranges)
                if load and places.of_access(load, ranges).key == place.key:
                    dtypes = {place.array.array.dtype, *map(dtype_of, update.inputs)}
                    if len(dtypes) == 1 and dtypes <= _DTYPES:
                        found[load] = Tally(load, update, node, place)
            recent = set() if node.op is Op.STORE or node.blocks else recent | {node}
    return found


def _maker(operand: Operand, op: Op, recent: set[Node], uses: Counter[Value]) -> Node | None:
    node = operand.node if isinstance(operand, Value) and uses[operand] == 1 else None
    return node if node in recent and node.op is op else None


def is_late(tally: Tally, inside: set[Value]) -> bool:
    """Whether the address waits for arithmetic on floats. Otherwise the ordinary loop is as quick."""
    seen: set[Value] = set()
    todo: list[Operand] = tally.atoms
    while todo:
        if isinstance(x := todo.pop(), Value) and x in inside and x not in seen and x.node and not is_array(x):
            seen.add(x)
            todo += [result for block in x.node.blocks for result in block.results] or x.node.inputs
    return any(dtype_of(x).kind == "f" for x in seen)


class Pending:
    """What each tally is to add in each lane of a round, and where. A lane that is off adds zero to a spare zero."""

    def __init__(self, host: HostFunction, tallies: Iterable[Tally], lanes: int) -> None:
        self.host, self.lanes, f = host, lanes, host.f
        self.is_due = Variable(Vec(f, BOOL, 1, "false"))
        self.entries: dict[Node, tuple[Tally, Variable, Variable]] = {}
        for tally in tallies:
            spare, zero = f.alloca("i64"), i64(f, 0).like(0, tally.place.array.array.dtype)
            elements.store(f, zero.dtype, spare, zero.text, 1, host.tags.of(tally.place.array))
            self.entries[tally.store] = tally, Variable(self._number(spare)), Variable(zero.splat(lanes))

    def _number(self, pointer: str) -> Vec:
        return i64(self.host.f, self.host.f.let(f"ptrtoint ptr {pointer} to i64")).splat(self.lanes)

    def note(self, store: Node, indices: Sequence[Vec], amount: Vec, mask: Vec | None) -> None:
        tally, addresses, amounts = self.entries[store]
        array = self.host.array(tally.place.array)
        steps = (x * i64(x.f, stride).splat(self.lanes) for x, stride in zip(indices, array.strides))
        for variable, x in ((addresses, sum(steps, self._number(array.data))), (amounts, amount)):
            variable.set(x if mask is None else where(mask, x, variable.get()))
        self.is_due.set(self.is_due.model.like(True))

    def add(self, escape: str) -> None:
        """If a sum overflows or is not finite, all of them are undone on the way to `escape`."""
        f, frame = self.host.f, self.host.frame
        floats: dict[np.dtype[np.generic], list[Vec]] = {}
        with f.when(self.is_due.get().text):
            for lane, (tally, addresses, amounts) in product(range(self.lanes), self.entries.values()):
                pointer = f.let(f"inttoptr {addresses.get().shuffle([lane])} to ptr")
                amount, opcode = amounts.get().shuffle([lane]), _OPCODES[tally.update.as_ufunc.ufunc]
                dtype, tag = amount.dtype, self.host.tags.of(tally.place.array)
                old = Vec(f, dtype, 1, str(elements.load(f, dtype, pointer, 1, tag)))
                if old.is_float:
                    floats.setdefault(dtype, []).append(new := old.binary(f"f{opcode}", amount))
                else:
                    new, wrapped = with_overflow(opcode, old, amount)
                    frame.leave_if(wrapped.text, escape)
                elements.store(f, dtype, pointer, new.text, 1, tag)
                with frame.aside(undo := f.fresh("undo")):
                    elements.store(f, dtype, pointer, old.text, 1, tag)
                    f.do(f"br label %{escape}")
                escape = undo
            for sums in floats.values():
                frame.leave_if(not_finite(sums).text, escape)
