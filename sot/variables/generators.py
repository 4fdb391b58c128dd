"""Generators, whose frames lie in the heap between their steps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from sot.ops import GraphBreak
from sot.variables.base import DONE, Handle, Marker, Var
from sot.variables.constants import NONE
from sot.variables.sequences import Structure
from sot.variables.unions import UnionVar

if TYPE_CHECKING:
    from sot.variables.functions import FunctionVar
    from sot.variables.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer

RUNNING = Marker("RUNNING", None)


class Suspended(Structure):
    """The variables and then the stack of a frame that has stopped at the instruction `pc`."""

    def __init__(self, pc: int, items: Sequence[Var], protected: bool) -> None:
        super().__init__(items)
        self.pc = pc
        #: Whether it stopped inside `try` or `with`, so that closing it runs code.
        self.protected = protected

    def kind(self) -> Hashable:
        return Suspended, self.pc, len(self.items)


class Finished(Structure):
    """Its one part is what the generator returned."""


def _spent() -> Any:
    def nothing() -> Any:
        yield

    generator = nothing()
    generator.close()
    return generator


class GeneratorVar(Handle):
    cls = type(_spent())

    def __init__(self, function: FunctionVar) -> None:
        super().__init__()
        self.function = function

    def iterate(self, tr: Tracer) -> Var:
        return self

    def next(self, tr: Tracer) -> Var:
        return self.send(tr, NONE)

    def send(self, tr: Tracer, value: Var) -> Var:
        state = tr.read(self).resolve(tr)
        if isinstance(state, Finished):
            tr.write(self, Finished([NONE]))
            return DONE
        if not isinstance(state, Suspended):
            raise GraphBreak("a generator is resumed while it runs")
        tr.write(self, RUNNING)
        return tr.evaluator.run_generator(self, state, value)

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        """CPython runs the `finally` blocks of a generator that is dropped, so it must get to drop this one."""
        states = contents.options.values() if isinstance(contents, UnionVar) else [contents]
        return any(isinstance(state, Suspended) and state.protected for state in states)

    def recipe(self, out: Rebuilder) -> Make:
        def of_state(state: Var) -> Make:
            return (
                out.tr.evaluator.generator_recipe(out, self, state)
                if isinstance(state, Suspended)
                else lambda run: _spent()
            )

        return out.once(out.by_case(out.heap[self], of_state))
