"""Exceptions that a frame has been seen to catch stay in native code. Any other is an exit.

CPython runs the instruction that raises them, in a site that returns the exception, with that site in its traceback.
"""

from __future__ import annotations

import itertools
import operator
import types
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.profiles import Guess
from sot.methods.support import errors, sequences
from sot.methods.translation import calls, generic, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.control import go_to, instruction_of, proceed
from sot.methods.translation.values import NULL, Value
from sot.opcodes.decoding.instructions import Opcode

_BARE = [Opcode.PUSH_EXC_INFO, Opcode.LOAD_GLOBAL, Opcode.CHECK_EXC_MATCH, Opcode.JUMP_IF, Opcode.POP]
_GENERATOR = kinds.Finished().rebuild()
_REVEALING = (Opcode.CALL, Opcode.CALL_FUNCTION_EX, Opcode.RAISE, Opcode.RERAISE, Opcode.YIELD)


class Caught(tuple[BaseException]):
    __slots__ = ()


def takes(b: Builder) -> bool:
    """Each generator has its own exception that is being handled."""
    instruction = instruction_of(b)
    is_plain = instruction.handler and not instruction.handler.pushes_offset and instruction.op in _OPERATIONS
    in_generator = any(frame.generator for frame in (*b.outer, b.frame))
    return bool(is_plain) and b.pc in b.profile.raising and not in_generator


def _call(b: Builder, arg: tuple[int, tuple[str, ...] | None]) -> tuple[Value, list[Value], tuple[str, ...]]:
    count, known = arg
    keywords = b.stack.pop().const if known is None else known
    function, *args = (each for each in b.pop(count + 2) if each is not NULL)
    return function, args, keywords


_OPERATIONS: dict[Opcode, Any] = {
    Opcode.CALL: _call,
    Opcode.BINARY: lambda b, function: (b.const(function), b.pop(2), ()),
    Opcode.BINARY_SUBSCR: lambda b, _: (b.const(operator.getitem), b.pop(2), ()),
    Opcode.DELETE_SUBSCR: lambda b, _: (b.const(operator.delitem), b.pop(2), ()),
    Opcode.LOAD_ATTR: lambda b, name: (b.const(getattr), [*b.pop(1), b.const(name)], ()),
}


def tried(function: Any, *args: Any) -> Any:
    """Only its models matter. They give the `outcome` of a call, with no effect."""


def outcome(b: Builder, succeeds: Value, result: Value) -> Value:
    """Where it does not succeed, CPython makes the call."""
    return b.virtual(kinds.Tuple(), succeeds, result)


def attempt(b: Builder, arg: Any) -> None:
    instruction = instruction_of(b)
    function, args, keywords = _OPERATIONS[instruction.op](b, arg)
    is_lookup = function.const is operator.getitem and operations.likely(b, args[0]) is dict
    if is_lookup and isinstance(has_key := operations.modelled(b, operator.contains, args), Value):
        calls.perform(b.fork(has_key), operator.getitem, *args)
        if _is_dropped(b):
            _enter_handler(b, b.make(KeyError, args[1:], KeyError))
            return
    if not keywords and isinstance(pair := operations.modelled(b, tried, [function, *args]), Value):
        succeeds, result = b.heap[pair].fields
        proceed(b.fork(succeeds), result)
    if function.const is len and len(args) == 1 and args[0].is_virtual and args[0].cls is types.GeneratorType:
        # All are refused alike, and this one stays virtual.
        args = [b.const(_GENERATOR)]
    generic.note_if_opaque(b, function)
    parameters, passed = generic.forwarding(len(args), keywords)
    source = f"def site(c, e, f, {parameters}):\n try: return f({passed})\n except e as error: return c((error,))"
    result = generic.run(b, source, b.const(Caught), b.const(Exception), function, *args)
    failed = b.fork(b.has_class(result, Caught))
    _enter_handler(failed, failed.call(sequences.tuple_item, result, 0))
    proceed(b, result)


def _enter_handler(b: Builder, error: Value) -> None:
    handler = instruction_of(b).handler
    assert handler
    b.stack[handler.depth :] = [error]
    go_to(b, handler.target)


def _is_dropped(b: Builder) -> bool:
    """Whether the handler is an `except KeyError:` with no call in it, so that nothing looks at a traceback."""
    handler = instruction_of(b).handler
    assert handler
    rest = b.profile.flow.instructions[handler.target :]
    body = [x for x in itertools.takewhile(lambda x: x.op is not Opcode.POP_EXCEPT, rest) if x.op is not Opcode.NOP]
    is_bare = [each.op for each in body[:5]] == _BARE and body[1].arg == "KeyError"
    return is_bare and not any(each.op in _REVEALING for each in body)


def push_exc_info(b: Builder, _: Any) -> None:
    b.guard(b.call(errors.is_handling_nothing), Guess.NOTHING)
    b.call(errors.PyErr_SetHandledException, b.stack[-1])
    b.stack.insert(-1, b.const(None))
    proceed(b)


def pop_except(b: Builder, _: Any) -> None:
    b.call(errors.PyErr_SetHandledException, b.stack.pop())
    proceed(b)


def check_exc_match(b: Builder, _: Any) -> None:
    wanted = calls.items_of(b, b.stack[-1]) or [b.stack[-1]]
    if all(isinstance(each.const, type) and issubclass(each.const, BaseException) for each in wanted):
        b.pop(1)
        classes = b.const(tuple(each.const for each in wanted))
        proceed(b, b.call(p.low_bit, b.call(errors.PyErr_GivenExceptionMatches, b.stack[-1], classes)))
    else:
        b.leave(Guess.NOTHING)
