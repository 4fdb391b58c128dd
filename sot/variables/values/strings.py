"""Outside strings that have been seen to vary."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from sot.graph import Value
from sot.graph.guards import Applied, Source, Test
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import pure_call
from sot.variables.values.constants import ConstVar
from sot.variables.values.runtime_objects import RuntimeVar


class OutsideText(RuntimeVar):
    """A string that the graph takes as an input, such as a label.

    Where it is compared with a constant, as an option is, the outcome is a guard. Where Python or NumPy needs the
    text itself, that is.
    """

    source: Source

    def __init__(self, value: Value, source: Source, text: str) -> None:
        super().__init__(value, source)
        self.text = text

    def passed(self, tr: Tracer) -> Any:
        return self.sym(tr)

    def constant(self, tr: Tracer) -> Any:
        tr.guard(self.source, Test.EQUALS, self.text)
        return self.text

    lower = constant

    def ask(self, tr: Tracer, function: Callable[[Any, Any], bool], operand: Any) -> Var:
        name = f"{function.__name__}({self.source}, {operand!r})"
        return tr.lift(tr.ask(self.source, self.text, function, operand, name=name))

    def truth(self, tr: Tracer) -> Any:
        return self.ask(tr, operator.ne, "").constant(tr)

    def length(self, tr: Tracer) -> Any:
        return tr.wrap(len(self.text), Applied(self.source, len)).lower(tr)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return pure_call(tr, operator.getitem, [self, key])

    def contains(self, tr: Tracer, item: Var) -> Any:
        if isinstance(item, ConstVar) and item.cls is str:
            return self.ask(tr, operator.contains, item.value).constant(tr)
        return pure_call(tr, operator.contains, [self, item]).lower(tr)
