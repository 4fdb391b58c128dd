"""Checks that a program is well formed. The tests run it after every pass."""

from sot.graph import Value
from sot.loops.ir.kernel import Kernel, Launch, Nest, Subroutine
from sot.loops.ir.operands import Variable, lanes_of
from sot.loops.ir.printer import format_block, format_program
from sot.loops.ir.program import Program
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Do,
    For,
    Let,
    Parallel,
    Reduction,
    Release,
    Safepoint,
    Spmd,
    Statement,
    Try,
    Vector,
    While,
)


class InvalidProgram(AssertionError):
    pass


def verify(program: Program) -> None:
    """Raises `InvalidProgram` unless each name is bound on every way to its uses, and lanes and breaks make sense."""
    try:
        _block((*program.guards, *program.body), set(program.graph.inputs), ())
    except InvalidProgram as error:
        raise InvalidProgram(f"{error}\n{format_program(program)}") from None


def _require(condition: object, statement: Statement, message: str) -> None:
    if not condition:
        raise InvalidProgram(f"`{format_block([statement]).splitlines()[0]}` {message}")


def _block(block: Block, visible: set[Value], around: tuple[type, ...]) -> None:
    for statement in block:
        if isinstance(statement, Do):
            visible.update(x for x in statement.reads() if isinstance(x, Reduction))
        _statement(statement, visible, around)
        inside = (*around, type(statement))
        if isinstance(statement, Launch | Nest | Spmd | Vector):
            for inner in statement.blocks:
                _block(inner, visible, inside)
        elif isinstance(statement, Subroutine):
            _block(statement.body, set(statement.signature.parameters), ())
        else:
            own = [statement.index] if isinstance(statement, For) else getattr(statement, "part", None) or ()
            for inner in statement.blocks:
                _block(inner, {*visible, *own}, (Parallel,) if isinstance(statement, Parallel) else inside)
        visible.update(statement.outputs)


def _statement(statement: Statement, visible: set[Value], around: tuple[type, ...]) -> None:
    if isinstance(statement, Safepoint) and statement.prelude:
        _block(statement.prelude, visible := set(visible), around)
    needed = [] if isinstance(statement, Release) else [*statement.reads()]
    if statement.exit and Try not in around and Parallel not in around:
        needed += [x for x in statement.exit.values if isinstance(x, Value)]
    if isinstance(statement, Kernel):
        tabled = statement.time_tile.tables if statement.time_tile else ()
        needed += [x for x in statement.mentions() if x not in statement.defines and x not in tabled]
    _require(all(x in visible or isinstance(x, Variable) for x in needed), statement, "uses a name that is not bound")
    match statement:
        case Let(name, value) if Spmd not in around:
            _require(lanes_of(value) in (1, lanes_of(name)), statement, "has the wrong number of lanes")
        case Assign(variables, values):
            fits = all(lanes_of(x) in (1, variable.lanes) for variable, x in zip(variables, values, strict=True))
            _require(fits, statement, "has the wrong number of lanes")
        case Break():
            _require(For in around or While in around, statement, "is in no loop")
