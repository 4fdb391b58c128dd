"""Writes the wide form of a loop, as `widening` has planned it. Branches become masks, and stores wait for the end."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import Element, choose, join, parts, unwrap, wrap
from sot.backends.native.host import arrays, costs, hazards, places, scalars, tallies
from sot.backends.native.host.lanes import dtype_of, within
from sot.backends.native.host.places import Key
from sot.backends.native.host.ranges import NO_FACTS, Ranges, function_of
from sot.backends.native.host.widening import Kind, Plan, Spot, TileRows
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.vectors import BOOL, Variable, Vec, i64, offset, where
from sot.graph import UNDEF, Block, Node, Op, Operand, Value

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: An arm with more nodes is skipped when no lane takes it.
_CHEAP_ARM = 12


class Cell:
    """A variable for an element of any dtype."""

    def __init__(self, initial: Element) -> None:
        self.pieces = [Variable(part) for part in parts(initial)]

    def get(self) -> Element:
        return join([piece.get() for piece in self.pieces])

    def set(self, value: Element) -> None:
        for piece, part in zip(self.pieces, parts(value)):
            piece.set(part)


class _Surroundings:
    """The `Lanes` of the wide loop, or of one lane of it: whatever is unusual ends the attempt."""

    def __init__(self, loop: Iterations, lane: int | None, mask: Vec | None, ranges: Ranges) -> None:
        self.loop, self.lane, self.mask, self.ranges = loop, lane, mask, ranges
        self.f = loop.f
        self.lanes = loop.lanes if lane is None else 1

    def element(self, operand: Operand) -> Element:
        return self.loop.all_lanes(operand) if self.lane is None else self.loop.one_lane(operand, self.lane)

    def fail(self, mask: Vec, node: Node) -> None:
        self.loop.give_up(within(self.mask, mask))

    def unless(self, mask: Vec, result: Element, node: Node) -> Element:
        self.fail(mask, node)
        return result

    def doubt(self, mask: Vec, node: Node) -> None:
        if self.lane is None:
            self.loop.sound(within(self.mask, mask))
        else:
            self.fail(mask, node)


class Iterations:
    """One round of the wide loop. `None` for a mask means that all lanes run."""

    def __init__(self, host: HostFunction, plan: Plan, escape: str) -> None:
        self.host, self.plan, self.escape = host, plan, escape
        self.f, self.lanes = host.f, plan.lanes
        (self.body,) = plan.loop.blocks
        #: One lane of uniform values, the first of affine ones, all of wide ones, and the current one of serial ones.
        self.values: dict[Value, Element] = {}
        self.pointers: dict[Key, str] = {}
        #: For the stored spots that are open, what they hold now and which lanes have been written.
        self.held: dict[Key, tuple[Cell, Variable]] = {}
        self.none = Vec(self.f, BOOL, self.lanes, "zeroinitializer")
        #: One register of ints, with a sign bit set if the round must give up. Masks would be packed at every step.
        signs = np.dtype(f"i{engine.vector_bytes() // plan.register_lanes}")
        self.alarm = Variable(Vec(self.f, signs, min(self.lanes, plan.register_lanes), "zeroinitializer"))
        self.pending = tallies.Pending(host, [x for node, x in plan.tallies.items() if node is x.store], self.lanes)
        self.tested = {key for pair in plan.tests for key in pair}

    def write(self, index: Vec, carried: Sequence[Element]) -> list[Element]:
        """Returns what the last lane carries on."""
        self.values[self.body.params[0]] = index
        self._block(self.body, None)
        self.give_up(self.alarm.get() < 0)
        self._test_spots(self.plan.tests)
        params = self.body.params[1:]
        for lane in range(self.lanes) if params else ():
            self.values.update(zip(params, carried))
            if self.plan.is_serial:
                self._serially(self.body, lane)
            carried = [self._fetch(value, x, lane) for value, x in zip(params, self.body.results[1:])]
        if self.plan.tallies:
            self.pending.add(self.escape)
        for key in self.held:
            self._store(key)
        return list(carried)

    def test_once(self, first: Vec) -> None:
        """Before the first round."""
        self.values[self.body.params[0]] = first
        for key in dict.fromkeys(key for pair in self.plan.early_tests for key in pair):
            self._locate(key, check=False)
        self._test_spots(self.plan.early_tests)

    def give_up(self, mask: Vec) -> None:
        self.host.frame.leave_if(mask.any(), self.escape)

    def sound(self, mask: Vec) -> None:
        """Gives up at the end of the round."""
        model = self.alarm.model
        for signs in mask.convert("sext", model.dtype).pieces(model.lanes):
            self.alarm.set(self.alarm.get() | signs)

    # Values.

    def one_lane(self, operand: Operand, lane: int) -> Element:
        if not isinstance(operand, Value) or operand not in self.values:
            return self.host.element(operand)
        x, kind = self.values[operand], self.plan.kind(operand)
        if kind is Kind.WIDE:
            return join([part.shuffle([lane]) for part in parts(x)])
        return parts(x)[0] + lane * self.plan.steps[operand] if kind is Kind.AFFINE and lane else x

    def all_lanes(self, operand: Operand) -> Element:
        if not isinstance(operand, Value):
            return wrap(self.f, dtype_of(operand), elements.constant(operand, self.lanes), self.lanes)
        if self.plan.kind(operand) is Kind.WIDE:
            return self.values[operand]
        x = join([part.splat(self.lanes) for part in parts(self.one_lane(operand, 0))])
        if step := self.plan.step(operand):
            growth = f"<{', '.join(f'i64 {lane * step}' for lane in range(self.lanes))}>"
            return parts(x)[0] + Vec(self.f, np.dtype(np.int64), self.lanes, growth)
        return x

    def _fetch(self, value: Value, operand: Operand, lane: int | None) -> Element:
        """An operand, perhaps `UNDEF`, that is given to `value`."""
        operand = dtype_of(value).type(1) if operand is UNDEF else operand
        return self.all_lanes(operand) if lane is None else self.one_lane(operand, lane)

    # Nodes.

    def _block(self, block: Block, mask: Vec | None) -> None:
        watched: list[Node] = []
        for node in block.nodes:
            if block is self.body and (node.blocks or node.op in (Op.LOAD, Op.STORE)):
                self._open_spots(node)
            if node.op is Op.COND:
                self._cond(node, mask)
            elif node.op is Op.LOOP:
                self._loop(node, mask)
            elif tally := self.plan.tallies.get(node):
                if node is tally.store:
                    indices = [places.evaluate(form, self.all_lanes) for form in tally.place.exact]
                    self.pending.note(node, indices, parts(self.all_lanes(tally.amount))[0], mask)
            elif node.op in (Op.LOAD, Op.STORE):
                self._access(node, mask)
            elif node.op not in (Op.VIEW, Op.TRANSPOSE) and self.plan.kind(*node.inputs) is not Kind.SERIAL:
                self._compute(node, mask)
                watched += [node] * scalars.is_watched(node)
        is_inner_loop = block.params and block is not self.body
        if ends := hazards.ends(watched, {*hazards.sticky(block), *self._totals(block)} if is_inner_loop else ()):
            self._listen([*map(self.all_lanes, ends)], mask)

    def _totals(self, body: Block) -> dict[Value, Key]:
        """What an inner loop stores, where that stays not finite once it is, each with its spot."""
        accesses = self.plan.accesses
        stores = [node for node in body.walk() if node.op is Op.STORE and node in accesses]
        sole = [x for x in stores if x in body.nodes and sum(accesses[y] == accesses[x] for y in stores) == 1]
        loads = [(x, y) for x in body.nodes for y in sole if x.op is Op.LOAD and accesses[x] == accesses[y]]
        lasting = hazards.sticky(body, [(load.output, store.inputs[1]) for load, store in loads])
        return {x: accesses[store] for store in sole if isinstance(x := store.inputs[1], Value) and x in lasting}

    def _listen(self, values: Sequence[Element], mask: Vec | None) -> None:
        floats = [part for value in values for part in parts(value)]
        if mask is None:
            floats = [piece for part in floats for piece in part.pieces(self.alarm.model.lanes)]
        self.sound(within(mask, hazards.alarm(floats)))

    def _compute(self, node: Node, mask: Vec | None) -> None:
        # What was proved of an arm does not hold for the lanes that do not take it.
        ranges = self.host.ranges if mask is None else NO_FACTS
        kind = self.plan.kind(*node.outputs, *node.inputs)
        if kind is Kind.AFFINE and node.outputs:
            if node.op is Op.INDEX or function_of(node) is operator.mod:
                for lane in (0, self.lanes - 1) if node not in ranges.safe or node.op is not Op.INDEX else ():
                    x, size = (parts(self.one_lane(x, lane))[0] for x in node.inputs)
                    self.give_up(x.compare("uge", size) if node.op is Op.INDEX else (x < 0) | (x >= size))
                self.values[node.output] = self.one_lane(node.inputs[0], 0)
                return
            scalars.emit(_Surroundings(self, self.lanes - 1, None, ranges), node)
        code = _Surroundings(self, None, mask, ranges) if kind is Kind.WIDE else _Surroundings(self, 0, None, ranges)
        self.values.update(zip(node.outputs, scalars.emit(code, node)))

    def _cond(self, node: Node, mask: Vec | None) -> None:
        plan, condition = self.plan, node.inputs[0]
        if plan.kind(condition) is Kind.SERIAL:
            for arm in (arm for arm in node.blocks if arm not in plan.refused):
                self._block(arm, ~self.none if mask is None else mask)
            return
        taken = parts(self.all_lanes(condition))[0]
        own = [(k, value) for k, value in enumerate(node.outputs) if plan.kind(value) is not Kind.SERIAL]
        lanes = {value: None if plan.kind(value) is Kind.WIDE else 0 for _, value in own}
        sides = [{value: Cell(self._fetch(value, UNDEF, lanes[value])) for _, value in own} for _ in node.blocks]
        for arm, side, inner in zip(node.blocks, sides, (within(mask, taken), within(mask, ~taken))):
            if arm in plan.refused:
                self.give_up(inner)
                continue
            with self.f.when(inner.any()) if self._may_skip(arm, condition) else nullcontext():
                self._block(arm, inner)
                for k, value in own:
                    side[value].set(self._fetch(value, arm.results[k], lanes[value]))
        for _, value in own:
            choice = parts(self._fetch(value, condition, lanes[value]))[0]
            self.values[value] = choose(choice, sides[0][value].get(), sides[1][value].get())

    def _may_skip(self, arm: Block, condition: Operand) -> bool:
        """Nothing after the arm may need its registers."""
        plan, nodes = self.plan, list(arm.walk())
        if plan.is_serial:
            return False
        if any(plan.accesses.get(node) in self.tested - self.held.keys() for node in nodes):
            return False
        is_dear = len(nodes) > _CHEAP_ARM or any(node.op is Op.LOOP or node in plan.tallies for node in nodes)
        return plan.kind(condition) is Kind.UNIFORM or is_dear

    def _loop(self, node: Node, mask: Vec | None) -> None:
        f, (body,) = self.f, node.blocks
        (index, *params), (again, *following) = body.params, body.results
        cells = [Cell(self._fetch(value, x, None)) for value, x in zip(params, node.inputs[1:])]
        rows = node.attrs if isinstance(node.attrs, TileRows) else None
        count, first = (parts(self.one_lane(x, 0))[0] for x in (node.inputs[0], rows.first if rows else 0))
        counter = Variable(first)
        running = Variable(~self.none if mask is None else mask)
        head, start, after = f.fresh("loop"), f.fresh("body"), f.fresh("end")
        f.do(f"br label %{head}")
        f.start(head)
        self.values[index] = position = counter.get()
        f.do(f"br i1 {(position < count).text}, label %{start}, label %{after}")
        f.start(start)
        if not costs.is_brief(node) and not rows:
            self.host.poll(node, self.lanes // 2, lambda: self.escape, midway=True)
        active = mask if again is True else running.get()
        self.values.update({value: cell.get() for value, cell in zip(params, cells)})
        self._block(body, active)
        for value, cell, x in zip(params, cells, following):
            result = self._fetch(value, x, None)
            cell.set(result if again is True or active is None else choose(active, result, self.values[value]))
        counter.set(position.binary("add nsw nuw", 1))
        if again is True:
            f.do(f"br label %{head}")
        else:
            running.set(still := within(active, parts(self.all_lanes(again))[0]))
            f.do(f"br i1 {still.any()}, label %{head}, label %{after}")
        f.start(after)
        self.values.update({value: cell.get() for value, cell in zip(node.outputs, cells)})
        sticky = hazards.sticky(body)
        lasting = [cell.get() for cell, x in zip(cells, following) if isinstance(x, Value) and x in sticky]
        if lasting := lasting + [self.held[key][0].get() for key in self._totals(body).values()]:
            self._listen(lasting, mask)

    def _serially(self, block: Block, lane: int) -> None:
        """The serial nodes of both arms run, and a failure in either gives up."""
        plan, code, watched = self.plan, _Surroundings(self, lane, None, NO_FACTS), []
        for node in block.nodes:
            if node.op is Op.COND:
                taken = parts(self.one_lane(node.inputs[0], lane))[0]
                arms = [arm for arm in node.blocks if arm not in plan.refused]
                if len(arms) == 1 and plan.kind(node.inputs[0]) is Kind.SERIAL:
                    self.give_up(taken if arms[0] is node.blocks[1] else ~taken)
                for arm in arms:
                    self._serially(arm, lane)
                for value, *results in zip(node.outputs, arms[0].results, arms[-1].results):
                    if plan.kind(value) is Kind.SERIAL:
                        self.values[value] = choose(taken, *(self._fetch(value, x, lane) for x in results))
            elif node.op not in (Op.VIEW, Op.TRANSPOSE) and plan.kind(*node.inputs) is Kind.SERIAL:
                self.values.update(zip(node.outputs, scalars.emit(code, node)))
                watched += [node] * scalars.is_watched(node)
        last = lane == self.lanes - 1
        if ends := hazards.ends(watched, () if last or block is not self.body else hazards.sticky(block)):
            self.give_up(hazards.alarm(map(code.element, ends)))

    # Memory.

    def _address(self, spot: Spot, lane: int, check: bool) -> str:
        array = self.host.array(spot.place.array)
        indices = [places.evaluate(form, lambda x: self.one_lane(x, lane)) for form in spot.place.exact]
        for index, size in zip(indices, array.shape) if check else ():
            self.give_up(index.compare("uge", i64(self.f, size)))
        return arrays.element(self.f, array, [index.text for index in indices])

    def _locate(self, key: Key, check: bool) -> None:
        self.pointers[key] = self._address(self.plan.spots[key], 0, check)
        if check:
            self._address(self.plan.spots[key], self.lanes - 1, True)

    def _stride(self, spot: Spot) -> Vec:
        strides = self.host.array(spot.place.array).strides
        return sum(
            (i64(self.f, stride) * step for stride, step in zip(strides, spot.steps or ()) if step), i64(self.f, 0)
        )

    def _open_spots(self, node: Node) -> None:
        """Before a node of the body itself: the stored spots that it touches start to live in registers."""
        for inner in (node, *(inner for block in node.blocks for inner in block.walk())):
            key = self.plan.accesses.get(inner)
            if key and key not in self.held and self.plan.spots[key].is_stored:
                self._locate(key, check=inner is not node)
                self.held[key] = Cell(self._load(key)), Variable(self.none)

    def _access(self, node: Node, mask: Vec | None) -> None:
        key = self.plan.accesses[node]
        spot = self.plan.spots[key]
        if node.op is Op.STORE:
            (cell, written), value = self.held[key], self.all_lanes(node.inputs[1])
            cell.set(value if mask is None else choose(mask, value, cell.get()))
            written.set(~self.none if mask is None else written.get() | mask)
        elif key in self.held:
            self.values[node.output] = self.held[key][0].get()
        elif spot.steps is None:
            self.values[node.output] = self._gather(spot, mask)
        else:
            self._locate(key, check=mask is not None)
            self.values[node.output] = self._load(key)

    def _load(self, key: Key) -> Element:
        spot, pointer = self.plan.spots[key], self.pointers[key]
        if spot.is_uniform or spot.is_contiguous:
            return self._read(spot, pointer, 1 if spot.is_uniform else self.lanes)
        stride = self._stride(spot)
        if spot.is_reversed:
            return self._reversed(self._read(spot, offset(pointer, stride * (self.lanes - 1)), self.lanes))
        return self._assemble([self._read(spot, offset(pointer, stride * lane), 1) for lane in range(self.lanes)])

    def _reversed(self, x: Element) -> Element:
        return join([part.shuffle(range(self.lanes)[::-1]) for part in parts(x)])

    def _read(self, spot: Spot, pointer: str, lanes: int) -> Element:
        array = spot.place.array
        registers = elements.load(self.f, array.array.dtype, pointer, lanes, self.host.tags.of(array))
        return wrap(self.f, array.array.dtype, registers, lanes)

    def _gather(self, spot: Spot, mask: Vec | None) -> Element:
        array, indices = self.host.array(spot.place.array), []
        for form, size in zip(spot.place.exact, array.shape):
            index = places.evaluate(form, self.all_lanes)
            if mask is not None:
                index = where(mask, index, 0)
                self.give_up(index.compare("uge", i64(self.f, size).splat(self.lanes)))
            indices.append(index)
        pointers = [arrays.element(self.f, array, [x.shuffle([k]).text for x in indices]) for k in range(self.lanes)]
        return self._assemble([self._read(spot, pointer, 1) for pointer in pointers])

    def _assemble(self, singles: Sequence[Element]) -> Element:
        pieces = [part.splat(self.lanes) for part in parts(singles[0])]
        for lane, single in enumerate(singles[1:], 1):
            pieces = [x.let(f"insertelement {x}, {part}, i32 {lane}") for x, part in zip(pieces, parts(single))]
        return join(pieces)

    def _test_spots(self, pairs: Sequence[tuple[Key, Key]]) -> None:
        for pair in pairs:
            (a, b), (c, d) = map(self._bounds, pair)
            self.give_up((a < d) & (c < b))

    def _bounds(self, key: Key) -> tuple[Vec, Vec]:
        first = i64(self.f, self.f.let(f"ptrtoint ptr {self.pointers[key]} to i64"))
        reach = self._stride(self.plan.spots[key]) * (self.lanes - 1)
        return first + reach.intrinsic("smin", 0), first + reach.intrinsic("smax", 0) + key[0].array.dtype.itemsize

    def _store(self, key: Key) -> None:
        f, spot, pointer = self.f, self.plan.spots[key], self.pointers[key]
        value, written = (each.get() for each in self.held[key])
        assert isinstance(written, Vec)
        dtype, tag = key[0].array.dtype, self.host.tags.of(key[0])
        always = (
            x
            for node in self.body.nodes
            for x in (node.blocks[0].nodes if isinstance(node.attrs, TileRows) else [node])
        )
        certain = any(self.plan.accesses.get(node) == key and node.op is Op.STORE for node in always)
        some = "false" if certain else (~written).any()
        stride, is_dense = self._stride(spot), spot.is_contiguous or spot.is_reversed
        if is_dense:
            with f.when(f.let(f"xor i1 {some}, true")):
                lowest = offset(pointer, stride * (self.lanes - 1)) if spot.is_reversed else pointer
                upwards = self._reversed(value) if spot.is_reversed else value
                elements.store(f, dtype, lowest, unwrap(upwards), self.lanes, tag)
            if certain:
                return
        # An element that the loop leaves alone may be another thread's, so its lane goes to a spare place instead.
        spare = f.alloca("[16 x i8]", 16)
        with f.when(f.let(f"and i1 {some}, {written.any()}")) if is_dense else nullcontext():
            for lane in range(self.lanes):
                target = f.let(f"select {written.shuffle([lane])}, ptr {offset(pointer, stride * lane)}, ptr {spare}")
                elements.store(f, dtype, target, unwrap(join([part.shuffle([lane]) for part in parts(value)])), 1, tag)
