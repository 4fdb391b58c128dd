"""Why a graph may have taken a side exit. All checks after one commit point share an exit, and a run does not say which
of them failed, so this lists those that could have, the likeliest first."""

import enum
import math
import operator

from sot.graph import INT, Exit, Location, Node, Op
from sot.graph.nodes import users_line
from sot.opcodes.exits.plans import Break, Then
from sot.report.tiers import is_plumbing
from sot.runtime.cache import Entry

_SUSPECTS_SHOWN = 3
_GROWING = (operator.mul, operator.pow, pow, operator.lshift, math.factorial, math.comb, math.perm)
_CREEPING = (operator.add, operator.sub, operator.neg, abs, int, round, math.floor, math.ceil, math.trunc)


class _Suspect(enum.Enum):
    """What happened, and what to do."""

    RAISE = "this raises an exception, or only a run can tell its type", "test for that case with `if` first"
    FAILED = "an opaque call raised an exception", "test for that case with `if` before the call"
    CHANGED = (
        "an opaque call changed a global, an attribute or an item that the graph uses",
        "have it return the new value, or keep that in an array, whose elements may change",
    )
    OVERFLOW = "an int outgrew 64 bits", "use a float, or keep the int small with % or &"
    INDEX = "an index was out of range", "test the index with `if` before it is used"
    ARITHMETIC = "arithmetic on Python's numbers raised or left their type", "test the operands with `if` first"
    ITEM = "an item of a list had another type than the first", "give all items one type, or use an array"
    CHECK = "sizes or values were not as the graph needs", "test for that case with `if`, or handle it before the call"
    CALL = "a call raised, or gave another type or shape", "test for that case with `if`, or convert the result"


class SideExit(Break):
    """A check that failed, after which CPython carried on. The line is that of the likeliest."""


def _suspect(node: Node, may_raise: bool) -> tuple[int, _Suspect] | None:
    """With its rank."""
    if node.op is Op.EXIT and node.exit and node.exit.plan.then is not Then.REPEAT:
        return 0, _Suspect.FAILED if node.exit.plan.then is Then.STEP else _Suspect.CHANGED
    if is_plumbing(node):
        return None
    if node.op is Op.EXIT:
        return 0 if may_raise else 4, _Suspect.RAISE
    if node.op is Op.PYTHON and node.output.type == INT and node.fn in (*_GROWING, *_CREEPING):
        return 1 if node.fn in _GROWING else 3, _Suspect.OVERFLOW
    if node.op is Op.PYTHON:
        is_power = node.fn in (operator.pow, pow)
        return (2 - is_power, _Suspect.ARITHMETIC) if may_raise or is_power else None
    if node.op in (Op.INDEX, Op.GATHER, Op.SCATTER):
        return (2, _Suspect.INDEX) if may_raise else None
    if node.op is Op.LIST_GET:
        return 2, _Suspect.ITEM
    if node.op is Op.CHECK:
        return 2, _Suspect.CHECK
    return (2, _Suspect.CALL) if node.op in (Op.CALL, Op.RANDOM) else None


def side_exit_of(entry: Entry, exit: Exit, may_raise: bool) -> SideExit:
    """Without `may_raise`, the call is known to have raised nothing that it could have caught."""
    assert entry.trace.graph
    ranked = [
        (*found, node.location)
        for node in entry.trace.graph.body.walk()
        if node.exit is exit and node.location and (found := _suspect(node, may_raise))
    ]
    suspects: dict[_Suspect, Location] = {}
    for _, suspect, line in sorted(ranked, key=operator.itemgetter(0)):
        suspects.setdefault(suspect, line)
    (first, line), *others = list(suspects.items())[:_SUSPECTS_SHOWN] or [(_Suspect.CHECK, entry.origin.location)]
    reason, hint = first.value
    if others and users_line(line) is line:
        rest = ", or ".join(f"{each.value[0]} on line {users_line(other).lineno}" for each, other in others)
        reason = f"probably {reason} (or else {rest})"
    return SideExit.at(line, reason, hint)
