"""`yield from`, in a generator that runs inlined.

Where the items only go into a list, the inner generator *drains* into that list too, by a call that may recurse.
"""

from __future__ import annotations

import types
from typing import Any

from sot.methods.polyfills import consumers
from sot.methods.profiling.profiles import Guess
from sot.methods.translation import calls, iteration, kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.control import after, go_to
from sot.methods.translation.values import Iterating, Value
from sot.opcodes.decoding.decode import ITERATOR_DEPTH, SEND_POPS
from sot.opcodes.decoding.instructions import Opcode

_INNER = -1 - ITERATOR_DEPTH
#: From a `SEND` to its `SEND_AGAIN`.
_SPAN = 3


def send(b: Builder, _: Any) -> None:
    inner, consumer = b.stack[_INNER], b.outer[-1]
    kind = b.contents(inner)[0]
    is_draining = consumer.profile.flow.code is consumers.extended.__code__ and consumer.slots[0].cls is list
    if is_draining and (isinstance(kind, Iterating | kinds.Unstarted) or _is_plain_generator(b, inner)):
        _drain(b, consumer.slots[0])
    elif isinstance(kind, Iterating) or (kind and inner.cls is types.GeneratorType and _can_inline(b, inner)):
        iteration.advance(b, inner)
    else:
        # To drop the outer generator would be to close the inner one.
        b.attempt.learn(b.attempt.lessons.real, b.profile)
        b.leave(Guess.NOTHING)


def _is_plain_generator(b: Builder, inner: Value) -> bool:
    """And its result is not used."""
    following = b.profile.flow.instructions[after(b.profile, b.pc) + 1 - SEND_POPS]
    return inner.cls is types.GeneratorType and following.op is Opcode.POP


def _can_inline(b: Builder, inner: Value) -> bool:
    profile = getattr(b.heap[inner].kind, "profile", None)
    is_active = profile and not profile.is_ours and any(frame.profile is profile for frame in (*b.outer, b.frame))
    return not is_active and b.holders(inner) == 1


def _drain(b: Builder, target: Value) -> None:
    inner, b.stack[_INNER] = b.stack[_INNER], b.const(None)
    b.pop(1 + SEND_POPS)
    kind, fields = b.contents(inner)
    is_function = isinstance(kind, kinds.Unstarted) and not (kind.profile.is_ours or fields[0].is_virtual)
    if isinstance(kind, kinds.Unstarted) and is_function and not b.holders(inner):
        calls.call_procedure(b, kind.profile, [target, *fields])
    elif isinstance(kind, kinds.Unstarted) and any(x.profile is kind.profile for x in (*b.outer, b.frame)):
        calls.call(b, b.const(consumers.extended), [target, b.boxed(inner)], {})
    else:
        calls.call(b, b.const(consumers.extended), [target, inner], {})


def send_again(b: Builder, _: Any) -> None:
    go_to(b, b.pc - _SPAN)


def end_send(b: Builder, _: Any) -> None:
    b.stack.append(b.pop(ITERATOR_DEPTH + 1)[-1])
    go_to(b, b.pc + 1)
