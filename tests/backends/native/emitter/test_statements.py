"""The emitter has a rule for all that the passes can leave."""

from sot.backends.native.emitter import expressions, statements
from sot.loops.ir.operands import Fn
from sot.loops.ir.statements import Opaque, Statement


def kinds(base):
    return {x for each in base.__subclasses__() for x in (each, *kinds(each))}


def test_each_operation_has_a_rule():
    assert set(expressions.RULES) == set(Fn)


def test_each_statement_has_a_rule_or_says_which_pass_replaces_it():
    passing = {kind for kind in kinds(Statement) if (kind.__doc__ or "").startswith("Until `")}
    assert set(statements.RULES) == kinds(Statement) - passing - {Opaque}
