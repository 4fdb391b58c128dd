"""Remembers a product or a reduction that a loop would work out again from the same elements.

The statement stays where it is, and runs when its result is first needed, so it fails and warns there and nowhere else.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sot.graph import INT, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.nodes import VIEWS
from sot.loops.analysis.costs import FUEL, work_done
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import INDEX, Ref, Variable, dtype_of, is_array, is_counted, same, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite, rewrite_inside, roots_written, walk
from sot.loops.ir.statements import (
    Assign,
    Block,
    Compute,
    For,
    If,
    Let,
    Load,
    Parallel,
    Primitive,
    Statement,
    Store,
    is_op,
)
from sot.loops.ir.target import Target

#: How many results a table holds, and how many tables may take room on one function's stack.
_ENTRIES, _TABLES = 2048, 4
#: A result lasts for this many times the work that it took, since others may write to the arrays.
_LIFETIME = 32


def memoize(program: Program, target: Target) -> Program:
    return rewrite(program, _Memos(program.aliases).rule)


class _Memo(NamedTuple):
    """The results for `length` successive keys from `first`. Without a key there is one result."""

    key: Value | None
    first: Variable
    length: Variable
    #: How much work the loop may do before they are forgotten.
    credit: Variable


class _Memos:
    """Of one function."""

    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.open: dict[Statement, _Memo] = {}
        self.tables = 0

    def rule(self, statement: Statement, around: Around) -> Block | None:
        if isinstance(statement, Parallel):
            return (rewrite_inside(statement, _Memos(self.aliases).rule),)
        if isinstance(statement, For):
            return self.loop(statement)
        if statement in self.open:
            return _recalled(statement, self.open[statement])
        return (statement,) if isinstance(statement, Launch) else None

    def loop(self, loop: For) -> Block | None:
        b, ageing, found = Builder(), Builder(), {}
        for statement, key in _repeated(loop, self.aliases):
            self.tables += len(statement.outputs) * bool(key) * (statement not in self.open)
            if statement not in self.open and (not key or self.tables <= _TABLES):
                found[statement] = memo = _Memo(key, *(b.variable(0, name) for name in _Memo._fields[1:]))
                ageing.set(memo.credit, (memo.credit - FUEL).max(0))
                ageing.set(memo.length, select(memo.credit > 0, memo.length, 0))
        if not found:
            return None
        self.open |= found
        b.add(rewrite_inside(loop, self.rule).but(after_polls=ageing.block))
        self.open = {statement: memo for statement, memo in self.open.items() if statement not in found}
        return b.block


def _recalled(statement: Statement, memo: _Memo) -> Block:
    b, (key, first, length, credit) = Builder(), memo
    room = _ENTRIES if key else 1
    if key:
        b.set(first, select(length.eq(0), key, first))
    position = b.let(same(key) - first if key else 0, "position")
    is_known = b.let(position.is_in_range(length), "is_known")
    is_next = b.let(position.eq(length) & (position < room), "is_next")
    # A result that is not to be kept passes through the entry after the last.
    entry = b.let(select(is_known | is_next, position, room) if key else 0, "entry")
    cells = {x: Ref.at(b.stack(dtype_of(x), room + 1, "memo"), entry) for x in statement.outputs}
    with b.when(~is_known):
        b.add(statement, *(Store(cell, (x,)) for x, cell in cells.items()))
        b.add(Assign((credit, length), (credit + work_done(statement) * _LIFETIME, length + is_next.to(INDEX))))
    b.add(*(Load(x, cell) for x, cell in cells.items()))
    return b.block


def _repeated(loop: For, aliases: Aliases) -> Iterator[tuple[Statement, Value | None]]:
    """Those whose results are the same throughout the loop, or follow from one int that an inner loop steps."""
    nests = list(_summaries(loop.body, loop))
    causes = {each: _causes(each, aliases) for each in {loop, *(inner for _, inner in nests)}} if nests else {}
    for statement, nearest in nests:
        match list(causes[loop](statement)):
            case []:
                yield statement, None
            case [Value() as key] if key.type == INT and nearest is not loop and causes[nearest](statement):
                yield statement, key


def _summaries(block: Block, loop: For) -> Iterator[tuple[Statement, For]]:
    """The statements that only make scalars of arrays, each with the innermost loop around it."""
    for statement in block:
        if _is_array_work(statement) and statement.outputs and not any(map(is_counted, statement.outputs)):
            yield statement, loop
        for inner in statement.blocks if isinstance(statement, For | If) else ():
            yield from _summaries(inner, statement if isinstance(statement, For) else loop)


def _is_array_work(statement: Statement) -> bool:
    return (isinstance(statement, Launch) or is_op(statement, Op.MATMUL)) and not statement.writes()


def _causes(loop: For, aliases: Aliases) -> Callable[[Statement], frozenset[Value]]:
    """Gives, for a statement in the loop, the values through which alone it may differ from one run to the next."""
    inside, written = {loop.index, *bound_in(loop.body)}, roots_written(loop.body, aliases)
    through: dict[Value, frozenset[Value]] = {}

    def of_name(x: Value) -> frozenset[Value]:
        if isinstance(x, Variable) or (is_array(x) and aliases.roots(x) & written):
            return frozenset([x])
        return through.get(x, frozenset([x])) if x in inside else frozenset()

    def of_statement(statement: Statement) -> frozenset[Value]:
        return frozenset().union(*map(of_name, statement.reads()))

    for statement in walk(loop.body):
        is_alias = isinstance(statement, Let) and not isinstance(statement.value, Variable)
        is_view = isinstance(statement, Primitive) and is_op(statement, Op.DIM, *VIEWS)
        if is_alias or is_view or isinstance(statement, Load | Compute) or _is_array_work(statement):
            found = of_statement(statement)
            through.update({value: found for value in statement.outputs if not found or is_array(value)})
    return of_statement
