"""`raise`, `except` and `with`."""

from typing import Any

from sot.opcodes.decoding.instructions import Opcode
from sot.opcodes.frames import Frame
from sot.opcodes.handlers.registry import handles, pop, pop_many
from sot.ops import GraphBreak, WouldRaise
from sot.variables import polyfills
from sot.variables.containers.sequences import TupleVar
from sot.variables.objects.exceptions import ExceptionVar, TracebackVar
from sot.variables.state.base import NULL, Outcome, Raised, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar
from sot.variables.values.unknown import ContextMethod, UnknownVar


def _instance(tr: Tracer, error: Var) -> ExceptionVar:
    if issubclass(error.cls, type) and issubclass(error.constant(tr), BaseException):
        error = tr.call(error).resolve(tr)
    if not isinstance(error, ExceptionVar):
        raise WouldRaise
    return error


def keeps_escaping(tr: Tracer, frame: Frame, pc: int) -> bool:
    """Whether this `raise` has been left to CPython from several callers, each of which cost a restart."""
    sites: list[Any] = [site for lesson, site in tr.lessons if lesson is Lesson.REAL_EXCEPTION]
    return not frame.hidden and sum(site[:2] == (frame.flow, pc) for site in sites) >= 2


@handles(Opcode.RAISE)
def raise_varargs(tr: Tracer, frame: Frame, count: int) -> None:
    if keeps_escaping(tr, frame, frame.pc):
        raise WouldRaise
    given, *causes = pop_many(tr, frame, count) or [frame.handling.resolve(tr)]
    error = _instance(tr, given)
    for cause in causes:
        error.set_cause(tr, cause if cause.cls is type(None) else _instance(tr, cause))
    # A polyfill does not have the message of its original.
    raise Raised(error.cls if count and polyfills.owns(frame.globals) else error)


@handles(Opcode.RERAISE)
def reraise(tr: Tracer, frame: Frame, _: Any) -> None:
    raise Raised(_instance(tr, pop(tr, frame)))


@handles(Opcode.PUSH_EXC_INFO)
def push_exc_info(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.stack.insert(-1, frame.handling)
    frame.handling = frame.stack[-1]


@handles(Opcode.POP_EXCEPT)
def pop_except(tr: Tracer, frame: Frame, _: Any) -> None:
    frame.handling = frame.stack.pop()


@handles(Opcode.CHECK_EXC_MATCH)
def check_exc_match(tr: Tracer, frame: Frame, _: Any) -> Var:
    wanted = pop(tr, frame)
    classes = [each.resolve(tr) for each in (wanted.items if isinstance(wanted, TupleVar) else [wanted])]
    if not all(issubclass(each.cls, type) and issubclass(each.constant(tr), BaseException) for each in classes):
        raise GraphBreak("an except clause names something other than exceptions")
    bases = tr.mro(frame.stack[-1].resolve(tr).cls)
    return ConstVar(any(base is each.constant(tr) for base in bases for each in classes))


@handles(Opcode.LOAD_SPECIAL)
def load_special(tr: Tracer, frame: Frame, name: str) -> Var:
    owner = frame.stack.pop()
    if isinstance(owner, UnknownVar) and name in ("__enter__", "__exit__"):
        return ContextMethod(owner, name)
    return tr.special(owner.resolve(tr), name)


@handles(Opcode.BEFORE_WITH)
def before_with(tr: Tracer, frame: Frame, _: Any) -> Outcome:
    manager = pop(tr, frame)
    enter = tr.special(manager, "__enter__")
    frame.push(tr.special(manager, "__exit__"))
    return enter.call(tr, [], {})


@handles(Opcode.WITH_EXCEPT_START)
def with_except_start(tr: Tracer, frame: Frame, width: int) -> Outcome:
    """The method takes `width` slots, below the offset, the previous exception and this one."""
    error = frame.stack[-1].resolve(tr)
    method, *first = (var for var in frame.stack[-3 - width : -3] if var is not NULL)
    return method.resolve(tr).call(tr, [*first, ConstVar(error.cls), error, TracebackVar([error])], {})
