"""The vectoriser: turns the scalar code of each `Spmd` into statements on vectors, be it a kernel's or the user's.

A value that is the same in all lanes stays a scalar, and so does one that grows by a constant step, which then stands
for its first lane. A branch on which the lanes disagree becomes masks.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sot.graph import UNDEF, Op, Operand, ScalarType, Value
from sot.graph.polynomials import ZERO, Poly
from sot.graph.ranges import function_of
from sot.loops.analysis.uniformity import Spread, Uniformity
from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import (
    BOOL,
    Expr,
    Fn,
    Measure,
    Ref,
    Register,
    Variable,
    bare,
    dtype_of,
    expr,
    growth,
    mapped,
    names_in,
    poly,
    same,
    select,
    substitute,
    within,
)
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import rewrite, walk
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Compute,
    Fail,
    For,
    If,
    Let,
    Load,
    Pack,
    Row,
    Spmd,
    Statement,
    Store,
    Vector,
    Watch,
    always_fails,
    is_op,
)
from sot.loops.ir.target import Target

#: An arm with more statements is skipped when no lane takes it.
_CHEAP_ARM = 12


def vectorize(program: Program, target: Target) -> Program:
    return rewrite(program, lambda each, _: _Vectorizer(each, target).block() if isinstance(each, Spmd) else None)


class _Vectorizer:
    """`None` for a mask means that all lanes run."""

    def __init__(self, spmd: Spmd, target: Target) -> None:
        self.spmd, self.lanes, self.b = spmd, spmd.lanes, Builder()
        self.spreads = Uniformity((*spmd.body, *spmd.commit), spmd.steps, spmd.carried)
        #: What has taken the place of each name and variable that varies.
        self.wide: dict[Value, Any] = {}
        #: For a variable of the user's, the mask under which it came into being.
        self.homes: dict[Value, Operand] = {}
        #: What the serial names and variables are in the lane whose turn it is.
        self.serial: dict[Value, Operand] = {}
        #: One register of ints, with a sign bit set if the round must fail. Masks would be packed at every step.
        signs = np.dtype(f"i{min(target.vector_bytes // spmd.register_lanes, 8)}")
        self.alarm, self.has_alarm = Variable(ScalarType(signs), min(self.lanes, spmd.register_lanes), "alarm"), False

    def block(self) -> Block:
        b, spmd = self.b, self.spmd
        with b.apart() as body:
            self.statements(spmd.body, None)
            if self.has_alarm:
                body.insert(0, Assign((self.alarm,), (dtype_of(self.alarm).type(0),)))
                b.fail_if((self.alarm < 0).any())
            self.serial = {x: b.register(x, x.name) for x in spmd.carried}
            for lane in range(self.lanes) if spmd.carried else ():
                self.serially(spmd.body, lane)
            self.serially(tuple(each for each in spmd.commit if isinstance(each, Watch)), 0)
            self.statements(spmd.commit, None)
            b.add(*([Assign(spmd.carried, tuple(self.serial[x] for x in spmd.carried))] if spmd.carried else ()))
        return (Vector(self.lanes, tuple(body)),)

    # Operands.

    def spread(self, x: Operand) -> Any:
        """Its value in all lanes, or in one if it is the same in all."""
        if isinstance(x, Value) and x not in self.spreads.steps:
            return self.wide.get(x, x)
        if isinstance(x, Value | Poly):
            first, step = substitute(x, self.wide), bare(growth(poly(x), self.spreads.steps))
            is_fixed = type(step) is int and not step
            return first if is_fixed else expr(Fn.LANE_NUMBERS, lanes=self.lanes) * step + first
        if isinstance(x, Expr):
            return self.lane(*x.operands) if x.fn is Fn.LANE else x.over(tuple(map(self.spread, x.operands)))
        return mapped(x, self.spread) if isinstance(x, tuple) and not isinstance(x, Ref) else x

    def lane(self, x: Operand, number: int) -> Operand:
        def value(name: Value) -> Operand:
            if name in self.serial:
                return self.serial[name]
            if name in self.wide:
                return expr(Fn.LANE, self.wide[name], number)
            return bare(poly(name) + number * self.spreads.steps[name]) if name in self.spreads.steps else name

        return substitute(x, {name: value(name) for name in names_in(x)})

    def define(self, name: Value) -> Value:
        if self.spreads.of(name) is not Spread.VARYING:
            return name
        self.wide[name] = wide = Register(dtype_of(name), self.lanes, name.name)
        return wide

    def variable(self, variable: Variable) -> Variable:
        if variable.lanes == 1 and variable not in self.wide and self.spreads.of(variable) is Spread.VARYING:
            self.wide[variable] = Variable(ScalarType(dtype_of(variable)), self.lanes, variable.name)
        return self.wide.get(variable, variable)  # type: ignore[no-any-return]

    # All lanes at once.

    def statements(self, block: Block, mask: Operand) -> None:
        for statement in block:
            match statement:
                case If():
                    self.branch(statement, mask)
                case For():
                    self.loop(statement, mask)
                case Assign(variables, values):
                    self.assign(zip(variables, map(_defined, variables, values)), mask)
                case Watch(floats):
                    self.watch(floats, mask)
                case _ if self.spreads.of(*statement.reads()) is Spread.SERIAL:
                    pass
                case Let(name) if self.spreads.of(name) is Spread.AFFINE:
                    self.b.add(statement)
                case Compute():
                    self.compute(statement, mask)
                case Load():
                    self.load(statement, mask)
                case Fail(condition):
                    self.b.fail_if(_any(within(mask, self.spread(condition))))
                case _:
                    self.b.add(self.widened(statement))

    def widened(self, statement: Statement) -> Statement:
        changes = {name: self.spread(getattr(statement, name)) for name in statement.READS}
        changes |= {name: self.define(getattr(statement, name)) for name in statement.BINDS}
        if isinstance(statement, Store) and (stride := statement.element.distance(self.spreads.steps)) != ZERO:
            changes["row"] = self.row(stride)
        return statement.but(**changes, **({"lanes": self.lanes} if isinstance(statement, Pack) else {}))

    def row(self, stride: Poly) -> Row:
        return Row(bare(stride), self.spmd.length or self.lanes, self.lanes)

    def assign(self, pairs: Iterable[tuple[Variable, Operand]], mask: Operand) -> None:
        variables, values = [], []
        for given, value in pairs:
            if self.spreads.of(given) is not Spread.SERIAL:
                variables.append(variable := self.variable(given))
                home = None if given.lanes > 1 else self.homes.setdefault(given, mask)
                is_whole = variable.lanes == 1 or home is mask
                values.append(bare(self.spread(value) if is_whole else select(mask, self.spread(value), variable)))
        if variables:
            self.b.add(Assign(tuple(variables), tuple(values)))

    def compute(self, statement: Compute, mask: Operand) -> None:
        # What was proved of an arm does not hold for the lanes that do not take it.
        statement = statement if mask is None else statement.but(facts=None)
        node, spread = statement.node, self.spreads.of(*statement.results or statement.inputs)
        if spread is Spread.VARYING or (spread is Spread.AFFINE and not statement.results):
            inputs, own = self.spread(statement.inputs), self.spread(statement.mask)
            sounds = statement.is_speculative and node.op in (Op.UFUNC, Op.CAST) and _has_integers(statement)
            self.has_alarm |= sounds
            results, alarm = tuple(map(self.define, statement.results)), self.alarm if sounds else None
            mask = own if mask is None else mask
            self.b.add(statement.but(inputs=inputs, results=results, lanes=self.lanes, mask=mask, alarm=alarm))
        elif spread is Spread.UNIFORM:
            self.b.add(statement)
        elif node.op is Op.INDEX or function_of(node) is operator.mod:
            index, size = statement.inputs
            if node.op is not Op.INDEX or not (statement.facts and statement.facts.is_safe):
                self.check(index, size if node.op is Op.INDEX else same(size).max(0))
            self.b.add(Let(statement.results[0], index))
        else:
            if not (statement.facts and statement.facts.is_safe):
                results = tuple(Register(dtype_of(x)) for x in statement.results)
                self.b.add(statement.but(inputs=self.lane(statement.inputs, self.lanes - 1), results=results))
            self.b.add(statement)

    def check(self, index: Operand, size: Operand) -> None:
        """For an index that is no lane's own."""
        for number in (0, self.lanes - 1)[: 1 + (self.spreads.of(index) is Spread.AFFINE)]:
            self.b.fail_if(~same(self.lane(index, number)).is_in_range(size))

    def load(self, load: Load, mask: Operand) -> None:
        """Lanes that are off load too, so their indices must be in range."""
        b, element = self.b, load.element
        sizes = [Poly.of(Measure(element.array, k)) for k in range(len(element.indices))]
        if self.spreads.of(*element.atoms()) is Spread.VARYING and mask is not None:
            indices = [b.register(select(mask, self.spread(index), 0)) for index in element.indices]
            b.add(*(Fail((~index.is_in_range(size)).any()) for index, size in zip(indices, sizes)))
            element = element._replace(indices=tuple(map(poly, indices)))
        elif mask is not None or load.is_checked:
            for index, size in zip(element.indices, sizes):
                self.check(index, size)
        name = self.define(load.name)
        row = self.row(element.distance(self.spreads.steps)) if name is not load.name else None
        b.add(
            Load(name, substitute(element, self.wide), row, self.spread(load.recall), load.splits, active=load.active)
        )

    def watch(self, floats: Sequence[Operand], mask: Operand) -> None:
        if uniform := [x for x in floats if self.spreads.of(x) is Spread.UNIFORM]:
            self.b.fail_if(_any(within(mask, expr(Fn.SUSPECT, *uniform))))
        if varying := tuple(self.spread(x) for x in floats if self.spreads.of(x) is Spread.VARYING):
            sign = Expr(Fn.SUSPECT, varying, BOOL, self.alarm.lanes if mask is None else self.lanes)
            sounded = Expr(Fn.SOUND, (self.alarm, within(mask, sign)), dtype_of(self.alarm), self.alarm.lanes)
            self.b.set(self.alarm, sounded)
            self.has_alarm = True

    def branch(self, statement: If, mask: Operand) -> None:
        b, spread = self.b, self.spreads.of(statement.condition)
        if spread is Spread.SERIAL:
            for arm in (arm for arm in statement.blocks if not always_fails(arm)):
                self.statements(arm, same(True, self.lanes) if mask is None else mask)
        elif spread is Spread.UNIFORM and not self.spreads.is_serial:
            then, otherwise = (self.nested(arm, mask) for arm in statement.blocks)
            b.add(If(self.spread(statement.condition), then, otherwise, is_rare=statement.is_rare))
        else:
            self.masked(statement, mask)

    def nested(self, block: Block, mask: Operand) -> Block:
        with self.b.apart() as statements:
            self.statements(block, mask)
        return tuple(statements)

    def masked(self, statement: If, mask: Operand) -> None:
        b, taken = self.b, same(self.spread(statement.condition))
        own = [(k, x) for k, x in enumerate(statement.merges) if self.spreads.of(x) is not Spread.SERIAL]
        sides = []
        for arm, condition in zip(statement.blocks, (taken, ~taken)):
            inner = bare(b.let(same(within(mask, condition), self.lanes), "mask")) if arm else None
            if always_fails(arm):
                b.fail_if(same(inner).any())
                continue
            body, last = (arm[:-1], arm[-1]) if statement.merges else (arm, None)
            results = [_defined(x, last.values[k]) for k, x in own] if isinstance(last, Assign) else []
            if body and not self.spreads.is_serial and (statement.skips or _is_dear(body)):
                sides.append([b.variable(_defined(x, UNDEF), x.name, self.variable(x).lanes) for _, x in own])
                with b.when(same(inner).any()):
                    self.statements(body, inner)
                    b.add(*(Assign((side,), (self.spread(x),)) for side, x in zip(sides[-1], results)))
            else:
                self.statements(body, inner)
                sides.append([self.spread(x) for x in results])
        sides = sides or [[_defined(x, UNDEF) for _, x in own]]
        for (_, variable), yes, no in zip(own, sides[0], sides[-1]):
            b.set(self.variable(variable), yes if yes is no else select(taken, yes, no))

    def loop(self, loop: For, mask: Operand) -> None:
        """Its count is the same in all lanes. It goes on while any has not left it."""
        b, last = self.b, loop.body[-1] if loop.body else None
        if not isinstance(last, Break):
            b.add(loop.but(body=self.nested(loop.body, mask), carried=()))
            return
        running = b.variable(True if mask is None else mask, "running", self.lanes)
        with b.apart() as body:
            self.statements(loop.body[:-1], active := b.register(running, "mask"))
            b.set(running, within(active, ~same(self.spread(last.condition))))
            b.add(Break(~running.any()))
        b.add(loop.but(body=tuple(body), carried=()))

    # Lane by lane.

    def serially(self, block: Block, number: int) -> None:
        """The serial statements of both arms of a branch run, and a failure in either counts."""
        b, serial = self.b, self.serial
        for statement in block:
            match statement:
                case If():
                    self.choose(statement, number)
                case Assign(variables, values):
                    pairs = [(x, y) for x, y in zip(variables, values) if self.spreads.of(x) is Spread.SERIAL]
                    serial |= {x: self.lane(_defined(x, y), number) for x, y in pairs}
                case Watch(floats) if own := [x for x in floats if self.spreads.of(x) is Spread.SERIAL]:
                    b.fail_if(expr(Fn.SUSPECT, *self.lane(tuple(own), number)))
                case Let(name, value) if self.spreads.of(name) is Spread.SERIAL:
                    serial[name] = self.lane(value, number)
                case Compute(_, inputs, results) if self.spreads.of(*inputs) is Spread.SERIAL:
                    inputs = self.lane(inputs, number)
                    serial |= {x: Register(dtype_of(x), 1, x.name) for x in results}
                    b.add(statement.but(inputs=inputs, results=self.lane(results, number), facts=None))

    def choose(self, statement: If, number: int) -> None:
        taken, sides = same(self.lane(statement.condition, number)), []
        own = [x for x in statement.merges if self.spreads.of(x) is Spread.SERIAL]
        for arm, condition in zip(statement.blocks, (taken, ~taken)):
            if not always_fails(arm):
                self.serially(arm, number)
                sides.append([self.serial[x] for x in own])
            elif self.spreads.of(statement.condition) is Spread.SERIAL:
                self.b.fail_if(condition)
        sides = sides or [[_defined(x, UNDEF) for x in own]]
        for x, yes, no in zip(own, sides[0], sides[-1]):
            self.serial[x] = yes if yes is no else self.b.register(select(taken, yes, no), x.name)


def _any(mask: Expr) -> Expr:
    return mask.any() if mask.lanes > 1 else mask


def _defined(variable: Variable, value: Operand) -> Operand:
    return dtype_of(variable).type(1) if value is UNDEF else value


def _has_integers(statement: Compute) -> bool:
    return any(dtype_of(x).kind in "iu" for x in statement.results)


def _is_dear(arm: Block) -> bool:
    statements = [each for each in walk(arm) if not isinstance(each, Watch) and not is_op(each, Op.CAST, Op.PART)]
    return len(statements) > _CHEAP_ARM or any(isinstance(each, For) for each in statements)
