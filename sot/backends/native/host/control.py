"""Blocks, branches and loops: the values that they merge, releasing what dies in them, and looking for signals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from sot.backends.native.elements.values import part_dtype, parts
from sot.backends.native.host import arrays, costs
from sot.backends.native.host.lanes import dtype_of
from sot.backends.native.host.lifetimes import header_position, is_array, is_object
from sot.backends.native.vectors import Variable, Vec, i64
from sot.graph import INT, UNDEF, Block, Node, Operand, Value
from sot.graph.nodes import CALLS
from sot.graph.types import INT_MAX

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: Roughly how many operations on elements run between two looks at the clock.
FUEL = 1 << 20


class Merged:
    """Stack variables for values that several paths give, which the optimiser turns into registers."""

    def __init__(self, host: HostFunction, values: Sequence[Value]) -> None:
        self.host = host
        self.values = values
        self.places = {value: [(kind, host.f.alloca(kind)) for kind in self._kinds(value)] for value in values}

    def _kinds(self, value: Value) -> list[str]:
        if is_array(value):
            return ["ptr", *["i64"] * (2 * value.array.ndim)]
        if is_object(value):
            return []
        dtype = dtype_of(value)
        return [Vec(self.host.f, part_dtype(dtype), 1, "").type] * (1 + (dtype.kind == "c"))

    def give(self, operands: Sequence[Operand], dying: Sequence[Value]) -> None:
        """All at once, so that values may swap. What is `dying` is handed over or released."""
        host, storage, f = self.host, self.host.storage, self.host.f
        owners = {v: storage.owner(x) for v, x in zip(self.values, operands) if is_array(v) or is_object(v)}
        left = list(dying)
        for value, operand in zip(self.values, operands):
            if value in owners:
                if any(operand is x for x in left):
                    left.remove(operand)
                    f.do(f"store ptr null, ptr {storage.slot(operand)}")
                elif isinstance(operand, Value) and operand not in storage.given:
                    host.frame.call("sot.retain", owners[value])
            for (kind, place), register in zip(self.places[value], self._registers(value, operand)):
                f.do(f"store {kind} {register}, ptr {place}")
        storage.drop(left)
        for value, owner in owners.items():
            f.do(f"store ptr {owner}, ptr {storage.slot(value)}")

    def _registers(self, value: Value, operand: Operand) -> list[str]:
        if operand is UNDEF or is_object(value):
            return ["1" if value.type == INT else "zeroinitializer"] * len(self.places[value])
        if is_array(value):
            array = self.host.array(operand)
            return [array.data, *array.shape, *array.strides]
        return [part.text for part in parts(self.host.element(operand))]

    def define(self, targets: Sequence[Value]) -> None:
        storage, f = self.host.storage, self.host.f
        for value, target in zip(self.values, targets):
            loaded = [f.let(f"load {kind}, ptr {place}") for kind, place in self.places[value]]
            if is_array(value):
                sizes, strides = loaded[1:], loaded[1 + value.array.ndim :]
                storage.arrays[target] = arrays.described(f, value.array, loaded[0], sizes.__getitem__, strides.__getitem__)
            elif loaded:
                storage.registers[target] = loaded[0] if len(loaded) == 1 else (loaded[0], loaded[1])
            if is_array(value) or is_object(value):
                storage.slot(value)
                storage.slots[target] = storage.slots[value]


def block(
    host: HostFunction, body: Block, given: Sequence[Value] = (), at_header: Callable[[], None] | None = None
) -> list[Value]:
    """Writes the nodes, releasing their values and those `given`. Returns the ones that the results still need."""
    dying = host.storage.lifetimes.last_uses(body, given)
    header = header_position(body) if at_header else -1
    host.storage.drop(dying[0])
    for position, node in enumerate(body.nodes):
        if at_header and position == header:
            at_header()
        host.node(node, dying[position + 1])
    if at_header and header == len(body.nodes):
        at_header()
    host.hazards.flush()
    return dying[-1]


def cond(host: HostFunction, node: Node, dying: Sequence[Value]) -> None:
    f, merged = host.f, Merged(host, node.outputs)
    given = [value for value in dying if value not in node.outputs]
    labels, after = [f.fresh("if"), f.fresh("else")], f.fresh("end")
    f.do(f"br i1 {host.scalar(node.inputs[0])}, label %{labels[0]}, label %{labels[1]}")
    for label, arm in zip(labels, node.blocks):
        f.start(label)
        left = block(host, arm, given)
        if not arm.exits:
            merged.give(arm.results, left)
        f.do(f"br label %{after}")
    f.start(after)
    merged.define(node.outputs)
    host.storage.drop(value for value in dying if value in node.outputs)


def loop(host: HostFunction, node: Node, dying: Sequence[Value]) -> None:
    f, storage, (body,) = host.f, host.storage, node.blocks
    (index, *params), (limit, *initial) = body.params, node.inputs
    count, carried = i64(f, str(host.scalar(limit))), Merged(host, params)
    inside = storage.lifetimes.holders(x for inner in body.nodes for x in inner.uses())
    inside |= storage.lifetimes.holders([*body.results, *(body.header.values if body.header else ())])
    handed = [value for value in dying if value not in inside and value not in node.outputs]
    carried.give(initial, handed)
    counter = Variable(i64(f, 0))
    head, start, after = f.fresh("loop"), f.fresh("body"), f.fresh("end")
    f.do(f"br label %{head}")
    f.start(head)
    position = counter.get()
    f.do(f"br i1 {'true' if limit == INT_MAX else (position < count).text}, label %{start}, label %{after}")
    f.start(start)
    host.define(index, position.text)
    carried.define(params)
    host.depth += 1
    left = block(host, body, params, None if costs.is_brief(node) else partial(_poll, host, body))
    host.depth -= 1
    if body.results:
        again = host.scalar(body.results[0])
        carried.give(body.results[1:], left)
        counter.set(position.binary("add nsw nuw", 1))
        f.do(f"br i1 {again}, label %{head}, label %{after}")
    else:
        f.do("unreachable")
    f.start(after)
    carried.define(node.outputs)
    storage.drop(value for value in dying if value not in handed)


def _poll(host: HostFunction, body: Block) -> None:
    if body.header is None:
        return
    host.fuel.set(left := host.fuel.get() - costs.weight(body))
    with host.frame.rarely((left < 0).text):
        host.fuel.set(left.like(FUEL))
        eager = not any(node.op in CALLS for node in body.walk())
        host.frame.leave_if(host.frame.call("sot.poll", "%frame", int(eager)), host.exits.label(body.header))
