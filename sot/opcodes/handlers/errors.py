"""`raise`, `except` and `with`."""

from typing import Any

from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop, pop_many
from sot.opcodes.instructions import Op
from sot.ops import GraphBreak, WouldRaise
from sot.variables import NULL, Outcome, Tracer, Var
from sot.variables.base import Raised
from sot.variables.constants import ConstVar
from sot.variables.objects import ExceptionVar, TracebackVar
from sot.variables.sequences import TupleVar


def _raise(error: Var) -> None:
    if not isinstance(error, ExceptionVar):
        raise WouldRaise
    raise Raised(error)


@handles(Op.RAISE)
def raise_varargs(tr: Tracer, frame: Frame, count: int) -> None:
    error, *cause = pop_many(tr, frame, count) or [frame.handling.resolve(tr)]
    if cause and not (isinstance(cause[0], ExceptionVar) or cause[0].cls is type(None)):
        raise WouldRaise
    is_class = issubclass(error.cls, type) and issubclass(error.constant(tr), BaseException)
    _raise(tr.call(error).resolve(tr) if is_class else error)


@handles(Op.RERAISE)
def reraise(tr: Tracer, frame: Frame, _: Any) -> None:
    _raise(pop(tr, frame))


@handles(Op.PUSH_EXC_INFO)
def push_exc_info(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.stack.insert(-1, frame.handling)
    frame.handling = frame.stack[-1]


@handles(Op.POP_EXCEPT)
def pop_except(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.handling = frame.stack.pop()


@handles(Op.CHECK_EXC_MATCH)
def check_exc_match(tr: Tracer, frame: Frame, _: Any) -> Var:
    wanted = pop(tr, frame)
    classes = [each.resolve(tr).constant(tr) for each in (wanted.items if isinstance(wanted, TupleVar) else [wanted])]
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        raise GraphBreak("an except clause names something other than exceptions")
    return ConstVar(any(cls in classes for cls in tr.mro(frame.stack[-1].resolve(tr).cls)))


@handles(Op.LOAD_SPECIAL)
def load_special(tr: Tracer, frame: Frame, name: str) -> Var:
    return tr.special(pop(tr, frame), name)


@handles(Op.BEFORE_WITH)
def before_with(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    manager = pop(tr, frame)
    enter = tr.special(manager, "__enter__")
    frame.push(tr.special(manager, "__exit__"))
    return enter.call(tr, [], {})


@handles(Op.WITH_EXCEPT_START)
def with_except_start(tr: Tracer, frame: Frame, width: int) -> Outcome:
    """The method takes `width` slots, below the offset, the previous exception and this one."""
    error = frame.stack[-1].resolve(tr)
    assert isinstance(error, ExceptionVar)
    method, *first = (var for var in frame.stack[-3 - width : -3] if var is not NULL)
    return method.resolve(tr).call(tr, [*first, ConstVar(error.cls), error, TracebackVar([error])], {})
