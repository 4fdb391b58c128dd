"""Says where each new array goes, and releases every array and object after the last statement that needs it."""

from collections.abc import Container, Sequence
from functools import partial
from typing import TypeGuard, cast

from sot.graph import ExitKind, Node, Op, Value
from sot.graph.nodes import CALLS, PYTHON_CALLS, VIEWS
from sot.loops.analysis.stack import STACK_BYTES, room_for
from sot.loops.ir.kernel import Launch, Nest
from sot.loops.ir.operands import is_array, is_counted, is_object
from sot.loops.ir.program import Owners, Program
from sot.loops.ir.rewriting import Around, is_in_loop, rewrite_block, rewrite_inside, walk, with_blocks
from sot.loops.ir.statements import (
    Allocate,
    Assign,
    Block,
    Fail,
    If,
    Interpreted,
    Parallel,
    Primitive,
    Release,
    Statement,
    Vector,
    is_op,
)
from sot.loops.ir.target import Target


def manage_memory(program: Program, target: Target) -> Program:
    owners, shared = _survey(program.body)
    body = rewrite_block(program.body, _Allocations(shared).rule)
    return program.but(body=_Lifetimes(owners).block(body), owners=owners)


def _calls_numpy(statement: Statement) -> TypeGuard[Launch]:
    """Any other launch makes only its results, and releases its own buffers."""
    return isinstance(statement, Launch) and bool(statement.kernel.casts)


def _survey(body: Block) -> tuple[Owners, set[Value]]:
    """Also gives the arrays that must be on the heap, because something may keep them."""
    statements = [x for each in walk(body) for x in (walk(each.body) if _calls_numpy(each) else [each])]
    escaping: set[Value] = set()
    for each in statements:
        if isinstance(each, Assign):
            escaping.update(filter(is_counted, each.values))
        elif is_op(each, *CALLS) or (isinstance(each, Interpreted) and each.node.op is Op.RESHAPE):
            escaping.update(each.reads())
    holders, bases, frozen = dict[Value, Value](), dict[Value, Value](), set[Value]()
    for node in (each.node for each in statements if isinstance(each, Primitive) and each.node.op in VIEWS):
        base, view = cast(Value, node.inputs[0]), node.output
        bases[view] = bases.get(base, base)
        if view not in escaping:
            holders[view] = holders.get(base, base)
        if node.op is Op.BROADCAST or base in frozen:
            frozen.add(view)
    returns = (each.exit for each in statements if each.exit and each.exit.kind is ExitKind.RETURN)
    returned = (x for exit in returns for x in exit.values if is_array(x))
    return Owners(holders, frozenset(frozen)), {bases.get(x, x) for x in (*escaping, *returned)}


class _Allocations:
    """Of one function."""

    def __init__(self, shared: set[Value]) -> None:
        self.shared, self.room = shared, STACK_BYTES

    def rule(self, statement: Statement, around: Around) -> Block | None:
        match statement:
            case Nest() | Parallel(is_kernel=True):
                return (statement,)
            case Parallel():
                return (rewrite_inside(statement, _Allocations(self.shared).rule),)
            case Allocate():
                return (self.placed(statement, around),)
            case Primitive(Node(op=op, outputs=[value])) if op in PYTHON_CALLS and is_object(value):
                return (statement.but(lingers=is_in_loop(around)),)
            case Primitive(Node(op=op, outputs=[value]), exit) if is_array(value) and op not in (*VIEWS, Op.CALL):
                return self.placed(Allocate(value, exit), around), *[statement] * (op is not Op.EMPTY)
        return None

    def placed(self, new: Allocate, around: Around) -> Allocate:
        room = room_for(new.array.array, is_repeated=is_in_loop(around))
        if not 0 < room <= self.room or new.array in self.shared:
            return new
        self.room -= room
        return new.but(room=room)


class _Lifetimes:
    def __init__(self, owners: Owners) -> None:
        self.holder = owners.holder

    def block(self, block: Block, given: Sequence[Value] = (), kept: Container[Value] = ()) -> Block:
        """It releases what it is `given` and what it makes, except what is to be `kept`."""
        last, lingering = dict.fromkeys(given, -1), set[Value]()
        for position, statement in enumerate(block):
            if last:
                last.update(dict.fromkeys({*map(self.holder, statement.uses())} & last.keys(), position))
            made = (x for x in statement.outputs if is_counted(x) and self.holder(x) is x and x not in kept)
            last.update(dict.fromkeys(made, position))
            lingering.update(statement.outputs if isinstance(statement, Primitive) and statement.lingers else ())
        dying: dict[int, list[Value]] = {}
        for value, position in last.items():
            dying.setdefault(position, []).append(value)
        done = _release(dying.get(-1, []))
        for position, statement in enumerate(block):
            ending = [x for x in dying.get(position, ()) if x not in lingering]
            if isinstance(statement, Assign):
                done.append(statement.but(dying=tuple(ending)) if ending else statement)
            elif isinstance(statement, If) and not statement.is_rare:
                done.append(with_blocks(statement, partial(self.block, given=ending)))
            elif isinstance(statement, Release) or (isinstance(statement, Fail) and statement.condition is True):
                done.append(statement)
            else:
                done += [self.inside(statement), *_release(ending)]
        return tuple(done)

    def inside(self, statement: Statement) -> Statement:
        if isinstance(statement, Vector | Launch) and not _calls_numpy(statement):
            return statement
        return with_blocks(statement, partial(self.block, kept=statement.outputs))


def _release(values: list[Value]) -> list[Statement]:
    return [Release(tuple(values))] if values else []
