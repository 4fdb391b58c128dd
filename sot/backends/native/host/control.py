"""Blocks, branches and loops: the values that they merge, releasing what dies in them, and looking for signals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from sot.backends.native.elements.values import choose, part_dtype, parts, unwrap
from sot.backends.native.host import arrays, costs, parallel, places, scalars, wavefronts, wide, widening
from sot.backends.native.host.lanes import dtype_of
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.nests import Band, Nest
from sot.backends.native.host.ranges import limits
from sot.backends.native.host.tiles import Tiles
from sot.backends.native.host.widening import Plan, Unsuited
from sot.backends.native.llvm.vectors import Variable, Vec, counting, i64, repeat, where
from sot.graph import INT, UNDEF, Block, Node, Op, Operand, Value
from sot.graph.types import INT_MAX

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: Roughly how many operations on elements run between two looks at the clock.
FUEL = 1 << 20
_SLIGHT = 4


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
                storage.arrays[target] = arrays.described(
                    f, value.array, loaded[0], sizes.__getitem__, strides.__getitem__
                )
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
    header = body.header_position() if at_header else -1
    host.storage.drop(dying[0])
    for position, node in enumerate(body.nodes):
        if at_header and position == header:
            at_header()
        host.node(node, dying[position + 1])
    if at_header and header == len(body.nodes):
        at_header()
    host.hazards.flush()
    return dying[-1]


def _is_slight(node: Node, dying: Sequence[Value]) -> bool:
    """Whether both arms are so little integer arithmetic that to run them costs less than a mispredicted branch."""
    nodes = [inner for arm in node.blocks for inner in arm.nodes]
    if dying or not 0 < len(nodes) <= _SLIGHT or any(x is UNDEF for arm in node.blocks for x in arm.results):
        return False
    plain = all(limits(x.type) for each in (node, *nodes) for x in each.outputs)
    return plain and all(scalars.is_slight(inner) for inner in nodes)


def _select(host: HostFunction, node: Node) -> None:
    """The optimiser would keep the branch, because of the checks in the arms."""
    taken = parts(host.element(node.inputs[0]))[0]
    for arm, guard in zip(node.blocks, (taken, ~taken)):
        host.guard = guard
        block(host, arm)
    host.guard = None
    for value, *results in zip(node.outputs, *(arm.results for arm in node.blocks)):
        host.define(value, unwrap(choose(taken, *map(host.element, results))))


def cond(host: HostFunction, node: Node, dying: Sequence[Value]) -> None:
    if _is_slight(node, dying):
        _select(host, node)
        return
    f, merged = host.f, Merged(host, node.outputs)
    given = [value for value in dying if value not in node.outputs]
    labels, after = [f.fresh("if"), f.fresh("else")], f.fresh("end")
    f.do(f"br i1 {host.scalar(node.inputs[0])}, label %{labels[0]}, label %{labels[1]}")
    for label, arm, outcome in zip(labels, node.blocks, (True, False)):
        f.start(label)
        if host.ranges.equals.get(node.inputs[0]) is (not outcome):
            f.do("unreachable")
            continue
        left = block(host, arm, given)
        if not arm.exits:
            merged.give(arm.results, left)
        f.do(f"br label %{after}")
    f.start(after)
    merged.define(node.outputs)
    host.storage.drop(value for value in dying if value in node.outputs)


def loop(host: HostFunction, node: Node, dying: Sequence[Value]) -> None:
    storage, (body,) = host.storage, node.blocks
    carried = Merged(host, body.params[1:])
    inside = storage.lifetimes.holders(x for inner in body.nodes for x in inner.uses())
    inside |= storage.lifetimes.holders([*body.results, *(body.header.values if body.header else ())])
    handed = [value for value in dying if value not in inside and value not in node.outputs]
    carried.give(node.inputs[1:], handed)
    count = i64(host.f, str(host.scalar(node.inputs[0])))
    threads, done = host.threads, parallel.run(host, node, count) if host.threads else None
    host.threads = threads and done is None
    iterate(host, node, carried, done or count.like(0), count)
    host.threads = threads
    carried.define(node.outputs)
    storage.drop(value for value in dying if value not in handed)


def iterate(host: HostFunction, node: Node, carried: Merged, first: Vec, stop: Vec) -> None:
    """Runs some iterations."""
    if host.widens and (band := _band(host, node)):
        host.widens = False
        _in_bands(host, node, band, first, stop)
        host.widens = True
        return
    with host.invariants.during(node):
        _in_stretches(host, node, carried, first, stop, node.blocks[0].header is not None and not costs.is_brief(node))


def _band(host: HostFunction, node: Node) -> Band | None:
    with suppress(Unsuited):
        nest = Nest(node, host.ranges, host.aliases)
        for plan in (Tiles, wavefronts.plan) if _header_prefix(host, node.blocks[0]) is not None else ():
            with suppress(Unsuited):
                band = plan(nest, host.ranges, host.aliases)
                return None if nest.may_fail() else band
    return None


def _in_bands(host: HostFunction, node: Node, band: Band, first: Vec, stop: Vec) -> None:
    """One copy of the ordinary loop does first the corner left of the wide form's part, and then all right of it."""
    f, (body,), nest, row = host.f, node.blocks, band.nest, Variable(first)
    width, nothing = places.evaluate(nest.width, host.element).intrinsic("smax", 0), Merged(host, [])
    with repeat(f, lambda: (row.get() < stop).text):
        top, done = row.get(), Variable(first.like(0))
        if body.header:
            host.poll(node, 1, partial(_header_exit, host, body, nothing, top))
        height, is_wide = band.height(stop - top, width)
        with counting((~is_wide).to(top.dtype), 2) as side:
            end = where(side.eq(0), band.start, width + height * band.lag)
            with counting(top.like(0), where(done.get() < end, height, 0)) as depth:
                host.define(nest.row, (top + depth).text)
                for each in nest.prefix:
                    host.node(each)
                host.hazards.flush()
                begin, until = (x - depth * band.lag for x in (done.get(), end))
                _in_stretches(
                    host, nest.inner, nothing, begin.intrinsic("smax", 0), until.intrinsic("smin", width), False
                )
            with f.when(side.eq(0).text):
                done.set(end)
                band.advance(host, top, height, done, width)
        host.fuel.set(host.fuel.get() - height * width * costs.weight(nest.inner.blocks[0]))
        row.set(top + height)


def _in_stretches(host: HostFunction, node: Node, carried: Merged, first: Vec, stop: Vec, polls: bool) -> None:
    """Before each stretch, the wide form does what it can, if there is one.

    A loop whose iterations all cost the same pays for each stretch at once, and looks for signals between them.
    """
    f, (body,) = host.f, node.blocks
    plan = widening.plan(node, host.ranges, host.aliases) if host.widens else None
    weight = costs.weight(body)
    is_steady = costs.is_even(body) and not body.exits and body.results[0] is True
    in_bulk = polls and is_steady and _header_prefix(host, body) is not None
    counter, patience = Variable(first), Variable(first.like(1))
    stretch, head, latch, paused, after = (f.fresh(name) for name in ("stretch", "loop", "latch", "paused", "end"))
    f.do(f"br i1 {(first < stop).text}, label %{stretch}, label %{after}")
    f.start(stretch)
    if in_bulk:
        host.poll(node, 0, partial(_header_exit, host, body, carried, counter.get()))
    if plan:
        _widely(host, plan, carried, counter, stop, patience)
    begin = counter.get()
    length = patience.get() if plan else max(FUEL // weight, 1) if in_bulk else INT_MAX
    pause = begin + (stop - begin).intrinsic("umin", length)
    f.do(f"br i1 {(begin < stop).text if plan else 'true'}, label %{head}, label %{after}")
    f.start(head)
    position = counter.get()
    host.forward(body, begin)
    host.define(body.params[0], position.text)
    carried.define(body.params[1:])
    widens, host.widens, host.depth = host.widens, host.widens and not plan, host.depth + 1
    left = block(host, body, body.params[1:], partial(host.poll, node, 1) if polls and not in_bulk else None)
    host.widens, host.depth = widens, host.depth - 1
    again = str(host.scalar(body.results[0])) if body.results else "false"
    if body.results:
        carried.give(body.results[1:], left)
    counter.set(following := position.binary("add nsw nuw", 1))
    f.do(f"br i1 {again}, label %{latch}, label %{paused}")
    f.start(latch)
    goes_on = "true" if stop.text == str(INT_MAX) and not in_bulk else following.ne(pause).text
    f.do(f"br i1 {goes_on}, label %{head}, label %{paused}, !prof {host.frame.statics.likely}")
    f.start(paused)
    if in_bulk:
        host.fuel.set(host.fuel.get() - (following - begin) * weight)
    more = f.let(f"and i1 {again}, {(following < stop).text}") if plan or in_bulk else "false"
    f.do(f"br i1 {more}, label %{stretch}, label %{after}, !prof {host.frame.statics.unlikely}")
    f.start(after)


def _header_prefix(host: HostFunction, body: Block) -> list[Node] | None:
    """The nodes that the header's exit needs, if they can be run once more outside the block."""
    prefix = body.nodes[: body.header_position()]
    sure = (each.op in (Op.DIM, Op.PYTHON) and (each.exit is None or each in host.ranges.safe) for each in prefix)
    return prefix if all(sure) else None


def _header_exit(host: HostFunction, body: Block, carried: Merged, position: Vec) -> str:
    """The label of the header's exit, from outside the block."""
    host.define(body.params[0], position.text)
    carried.define(body.params[1:])
    for node in _header_prefix(host, body) or ():
        host.node(node)
    return host.exits.write(body.header)


def _widely(host: HostFunction, plan: Plan, carried: Merged, counter: Variable, stop: Vec, patience: Variable) -> None:
    """Goes on as far as it can, or until a look for signals is due. Each failure doubles the wait for the next try."""
    f, (body,), lanes = host.f, plan.loop.blocks, plan.lanes
    params, weight, first = body.params[1:], max(costs.weight(body) // 2, 1), counter.get()
    last = first + (stop - first).intrinsic("smin", max(FUEL // weight, lanes)) - lanes
    head, start, failed, ended, after = (f.fresh(name) for name in ("wide", "round", "failed", "ended", "end"))
    wide.Iterations(host, plan, failed).test_once(first)
    f.do(f"br label %{head}")
    f.start(head)
    position = counter.get()
    f.do(f"br i1 {(position <= last).text}, label %{start}, label %{ended}, !prof {host.frame.statics.likely}")
    f.start(start)
    carried.define(params)
    results = wide.Iterations(host, plan, failed).write(position, [*map(host.element, params)])
    for value, result in zip(params, results):
        host.define(value, unwrap(result))
    carried.give(params, [])
    counter.set(position.binary("add nsw nuw", lanes))
    f.do(f"br label %{head}")
    f.start(failed)
    patience.set((patience.get() * 2).intrinsic("umin", 256 * lanes))
    f.do(f"br label %{after}")
    f.start(ended)
    patience.set(patience.get().like(lanes))
    f.do(f"br label %{after}")
    f.start(after)
    host.fuel.set(host.fuel.get() - (counter.get() - first) * weight)
