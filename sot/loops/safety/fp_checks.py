"""Adds the tests that find floating-point errors, at the results that `fp_errors` names as witnesses.

What follows a suspect value depends on where it is. The user's scalar code records its operands, for NumPy to judge at
the end of the call. Lanes that stand for the user's iterations fail. A kernel replays its step, as `replays` says.
"""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from sot.graph import Op, Operand, Value
from sot.loops.analysis.fp_errors import heeded, passed_on, step_can_warn, witnesses
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Invoke, Launch
from sot.loops.ir.operands import Fn, Variable, dtype_of, expr, names_in
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk, with_blocks
from sot.loops.ir.statements import (
    Assign,
    Block,
    Break,
    Compute,
    Fail,
    For,
    GiveWarnings,
    Let,
    Opaque,
    Record,
    Safepoint,
    Spmd,
    Statement,
    Watch,
)
from sot.loops.ir.target import Target
from sot.loops.safety.replays import with_replays

#: The operands of a longer chain would not stay in registers until its test.
_LONGEST_CHAIN = 8


def check_floats(program: Program, target: Target) -> Program:
    def scalars(block: Block) -> Block:
        """A chain lies in one block, and after one commit point."""
        b, chain = Builder(), list[Compute]()

        def flush() -> None:
            if chain:
                b.branch(expr(Fn.SUSPECT, *_ends(chain)), [Record(tuple(chain))], rare=True)
                chain.clear()

        for statement in block:
            is_seen = isinstance(statement, Opaque) and statement.node.op is Op.CALL and statement.node.has_effect
            is_boundary = statement.NESTS or isinstance(statement, Assign | Fail | Break | Safepoint) or is_seen
            if chain and (is_boundary or len(chain) == _LONGEST_CHAIN or statement.exit not in (None, chain[0].exit)):
                flush()
            b.add(*[GiveWarnings(statement.exit)] * bool(is_seen), inside(statement))
            chain += [statement] if isinstance(statement, Compute) and _is_watched(statement) else []
        flush()
        return b.block

    def inside(statement: Statement) -> Statement:
        if isinstance(statement, Launch) and not any(isinstance(each, Invoke) for each in statement.body):
            return with_replays(statement, program, target)
        return _speculative(statement) if isinstance(statement, Spmd) else with_blocks(statement, scalars)

    return program.but(body=scalars(program.body))


def _is_watched(step: Compute) -> bool:
    """Whether a result that is not finite may mean a warning."""
    is_float = bool(step.results) and dtype_of(step.results[0]).kind in "fc"
    return is_float and len(step.inputs) <= 2 and step_can_warn(step) and bool(heeded(step.node.errors))


def _ends(chain: Sequence[Compute]) -> list[Value]:
    """The floats of which one is not finite if any result of the chain is not."""
    return [x for step in witnesses(chain, (x for each in chain for x in each.results)) for x in step.results]


def _speculative(spmd: Spmd) -> Spmd:
    sticky = {x: variable for x, variable in _sticky(spmd.body).items() if variable in spmd.carried}
    return spmd.but(body=_watched(spmd.body, sticky), commit=(*_watch(sticky.values()), *spmd.commit))


def _watched(block: Block, later: Container[Value] = ()) -> Block:
    """What is tested `later` is left out."""
    b = Builder()
    for statement in block:
        if isinstance(statement, For):
            sticky = _sticky(statement.body)
            b.add(statement.but(body=_watched(statement.body, sticky)), *_watch(sticky.values()))
        elif isinstance(statement, Compute):
            b.add(statement.but(is_speculative=True))
        else:
            b.add(with_blocks(statement, _watched))
    chain = [each for each in block if isinstance(each, Compute) and _is_watched(each)]
    end = next((k for k in range(len(b.block), 0, -1) if not isinstance(b.statements[k - 1], Assign | Break)), 0)
    return *b.block[:end], *_watch(x for x in _ends(chain) if x not in later), *b.block[end:]


def _watch(floats: Iterable[Operand]) -> Block:
    return (Watch(listed),) if (listed := tuple(floats)) else ()


def _sticky(body: Block) -> dict[Value, Variable]:
    """The results that a loop's variables get, where those stay not finite once they are, as a running sum does."""
    assigned = Counter(x for each in walk(body) if isinstance(each, Assign) for x in each.variables)
    sources: dict[Value, set[Value]] = {}
    computed = {x for each in body if isinstance(each, Compute) for x in each.results}
    found: dict[Value, Variable] = {}
    for each in body:
        if isinstance(each, Let) and isinstance(each.value, Variable) and each.value not in found.values():
            sources[each.name] = {each.value}
        elif isinstance(each, Compute) and _is_watched(each):
            sources[each.results[0]] = {y for x in names_in(tuple(passed_on(each))) for y in sources.get(x, ())}
        elif isinstance(each, Assign):
            given = ((x, y) for x, y in zip(each.variables, each.values) if isinstance(y, Value) and assigned[x] == 1)
            found |= {y: x for x, y in given if y in computed and x in sources.get(y, ())}
    return found
