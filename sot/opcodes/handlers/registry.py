"""The table of handlers.

A handler takes the tracer, the frame and the instruction's argument. What it returns is pushed, once any call that it
stands for has run. It may stop with any signal at any point: the stack and the heap are then wound back.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar

Handler = Callable[[Tracer, Frame, Any], Outcome | None]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[Opcode, Handler] = {}


def handles(op: Opcode) -> Callable[[H], H]:
    def register(handler: H) -> H:
        assert op not in HANDLERS, f"{op} is handled twice"
        HANDLERS[op] = handler
        return handler

    return register


def pop(tr: Tracer, frame: Frame) -> Var:
    return frame.stack.pop().resolve(tr)


def pop_many(tr: Tracer, frame: Frame, count: int) -> list[Var]:
    return [var.resolve(tr) for var in frame.pop_many(count)]


def call(tr: Tracer, function: Any, *args: Var) -> Outcome:
    """Calls a builtin."""
    return ConstVar(function).call(tr, args, {})
