"""Going through blocks of statements, and making changed copies of them."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from sot.graph import Value
from sot.graph.aliasing import Aliases
from sot.loops.ir.kernel import Launch
from sot.loops.ir.program import Program
from sot.loops.ir.statements import Block, For, Statement

#: The statements that lie around one, outermost first.
Around: TypeAlias = tuple[Statement, ...]
#: Gives what is to take the place of a statement, or None to keep it and go on inside it.
Rule: TypeAlias = Callable[[Statement, Around], Iterable[Statement] | None]
_Kind = TypeVar("_Kind", bound=Statement)


def walk(block: Iterable[Statement], *, into_launches: bool = False) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if statement.NESTS and (into_launches or type(statement) is not Launch):
            for inner in statement.blocks:
                yield from walk(inner, into_launches=into_launches)


def rewrite(program: Program, rule: Rule) -> Program:
    body = rewrite_block(program.body, rule)
    return program if body is program.body else program.but(body=body)


def rewrite_block(block: Block, rule: Rule, around: Around = ()) -> Block:
    """From the outside in. A block in which nothing changes is not copied."""
    done: list[Statement] = []
    for statement in block:
        if (new := rule(statement, around)) is None:
            done.append(rewrite_inside(statement, rule, around) if statement.NESTS else statement)
        else:
            done += new
    return block if len(done) == len(block) and all(map(operator.is_, done, block)) else tuple(done)


def rewrite_inside(statement: _Kind, rule: Rule, around: Around = ()) -> _Kind:
    return with_blocks(statement, lambda block: rewrite_block(block, rule, (*around, statement)))


def with_blocks(statement: _Kind, change: Callable[[Block], Block]) -> _Kind:
    for name in statement.NESTS:
        if (new := change(old := getattr(statement, name))) is not old:
            statement = statement.but(**{name: new})
    return statement


def innermost(around: Around, kind: type[_Kind]) -> _Kind | None:
    return next((each for each in reversed(around) if isinstance(each, kind)), None)


def is_in_loop(around: Around) -> bool:
    """Whether one of the user's loops lies around."""
    return any(isinstance(each, For) and each.cost for each in around)


def bound_in(block: Iterable[Statement]) -> set[Value]:
    found: set[Value] = set()
    for statement in walk(block):
        found.update([statement.index] if isinstance(statement, For) else statement.outputs)
    return found


def roots_written(block: Iterable[Statement], aliases: Aliases) -> frozenset[Value]:
    return frozenset(root for statement in walk(block) for x in statement.writes() for root in aliases.roots(x))


def backward_slice(block: Sequence[_Kind], names: Iterable[Value]) -> list[_Kind]:
    """Those of the statements that the names need."""
    needed, found = set(names), []
    for statement in reversed(block):
        if not needed.isdisjoint(statement.outputs):
            needed.update(statement.reads())
            found.append(statement)
    return found[::-1]
