"""Moves frames between the driver, which has them as lists of values, and CPython, which runs them."""

from __future__ import annotations

import inspect
import operator
import sys
import types
from collections.abc import Callable, Container, Sequence
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from sot.opcodes.decoding.flow import Flow, flow_of
from sot.opcodes.decoding.instructions import Opcode, Undecodable
from sot.opcodes.exits.plans import Place
from sot.opcodes.resume import PAUSED, RETURNED, Mode, Region, resume_function
from sot.runtime.taking import Stack
from sot.variables.concrete.iterators import Parked, backward, forward, zip_of
from sot.variables.concrete.objects import EMPTY


def throw(error: BaseException) -> NoReturn:
    raise error


def is_hosted(place: Place) -> bool:
    """Whether a trace may begin anywhere in this frame. Our own functions it enters only at their start."""
    return not place.hidden and not str(place.globals.get("__name__")).startswith("sot.")


def parameter_count(code: types.CodeType) -> int:
    variadic = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_argcount + code.co_kwonlyargcount + variadic


@lru_cache(maxsize=256)
def _binder(flow: Flow) -> types.CodeType:
    """Code with the same parameters, which returns their values."""
    code = flow.code
    count = parameter_count(code)
    names = ", ".join(f"v{k}" for k in range(count))
    model: types.CodeType = eval(f"lambda {names}: [{names}]").__code__
    return model.replace(
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=model.co_flags | code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
        co_varnames=code.co_varnames[:count],
    )


def unwrapped(callable: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The function that a call comes down to, and its arguments."""
    if callable is operator.call and args:
        callable, *args = args
    return (callable.__func__, (callable.__self__, *args)) if type(callable) is types.MethodType else (callable, args)


def bound(function: types.FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
    """The values of its parameters. None if only CPython can make that call, or refuse it."""
    try:
        bind = types.FunctionType(_binder(flow_of(function.__code__)), {}, None, function.__defaults__)
        bind.__kwdefaults__ = function.__kwdefaults__
        return bind(*args, **kwargs)  # type: ignore[no-any-return]
    except (Undecodable, TypeError):
        return None


def first_frame(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Stack:
    """The frame of a call that has yet to do anything. Empty if only CPython can make that call, or refuse it."""
    if type(function) is not types.FunctionType or (given := bound(function, args, kwargs)) is None:
        return []
    flow, free = flow_of(function.__code__), function.__closure__ or ()
    values = [*given, *[EMPTY] * (len(flow.names) - len(given) - len(free)), *free]
    start = next(pc for pc, each in enumerate(flow.instructions) if flow.raws[each.raw or 0].name == "RESUME")
    for each in flow.instructions[:start]:
        if each.op is Opcode.MAKE_CELL:
            values[each.arg] = types.CellType() if values[each.arg] is EMPTY else types.CellType(values[each.arg])
    place = Place(flow, function.__globals__, start)
    return [(place, values)] if is_hosted(place) else []


def _resuming(place: Place, mode: Mode, values: Sequence[Any], region: Region | None = None) -> Callable[[], Any]:
    """The frame unpacks the iterator, which then lets go of the values."""
    return partial(resume_function(place.flow, place.globals, place.pc, mode, values, region), iter(values))


def _waiting(place: Place, values: Sequence[Any], inner: Callable[[], Any]) -> Callable[[], Any]:
    count = len(place.flow.names)
    return _resuming(place, Mode.WAIT, [*values[:count], inner, *values[count:]])


def hand_over(stack: Stack, mode: Mode, region: Region | None, error: BaseException | None) -> Callable[[], Any]:
    """Empties the stack into real frames. Each calls the next, so that handlers apply and tracebacks show them.

    Nothing else keeps their values, so a generator ends where the program drops it.
    """
    place, values = stack.pop()
    flow = place.flow
    if flow.instructions[place.pc].op is Opcode.LATCH:
        place = Place(flow, place.globals, flow.instructions[place.pc].arg, place.hidden)
    if error:
        # Iterators stay parked: to revive one may take as long as the loop did, and Ctrl-C must not wait for that.
        run = _waiting(place, values, partial(throw, error))
    else:
        for loop in flow.around[place.pc]:
            is_stepped = mode is Mode.FINISH or loop.header == place.pc or (region and loop.header in region.inside)
            if is_stepped and loop.iterator_slot is not None and type(values[k := -1 - loop.iterator_slot]) is Parked:
                values = list(values)
                values[k] = iter(values[k])
        run = _resuming(place, mode, values, region)
    return waiting_for(stack, run)


def revived(values: Sequence[Any]) -> list[Any]:
    return [iter(value) if type(value) is Parked else value for value in values]


def waiting_for(stack: Stack, run: Callable[[], Any]) -> Callable[[], Any]:
    """Empties the stack into real frames, of which the innermost calls `run`."""
    while stack:
        run = _waiting(*stack.pop(), run)
    return run


def paused(place: Place, values: Sequence[Any]) -> tuple[Any, ...]:
    """What a frame returns that hands itself back."""
    return PAUSED, place.pc, *values


def take_back(stack: Stack, places: Sequence[Place], result: Any) -> tuple[bool, Any]:
    """Fills the stack from what `hand_over` has returned. Gives whether the innermost frame has returned, and what."""
    for place in places:
        if type(result) is not tuple or not result or result[0] is not PAUSED:
            break
        if result[1] != RETURNED:
            stack.append((Place(place.flow, place.globals, result[1], place.hidden), list(result[2:])))
            return False, None
        top = 2 + len(place.flow.names)
        stack.append((place, [*result[2:top], *result[top + 1 :]]))
        result = result[top]
    if stack:
        stack[-1] = _after_call(*stack[-1], result)
    return True, result


def _after_call(place: Place, values: Sequence[Any], result: Any) -> tuple[Place, list[Any]]:
    instruction, count = place.flow.instructions[place.pc], len(place.flow.names)
    top = [result] * instruction.keeps_result
    if instruction.null_at is not None:
        top.insert(instruction.null_at, EMPTY)
    assert instruction.next is not None
    return Place(place.flow, place.globals, instruction.next, place.hidden), [*values[:count], *top, *values[count:]]


_SAMPLES: list[Any] = [[], (), range(0), "", "\xe9", b"", np.empty(0)]
_FORWARD = frozenset(type(iter(each)) for each in _SAMPLES)
_BACKWARD = frozenset(type(reversed(each)) for each in _SAMPLES[:2])
_PARKABLE = _FORWARD | _BACKWARD | {enumerate, zip}
_SEQUENCES = (range, list, tuple, str, bytes, np.ndarray)


def _references(holder: Sequence[Any], index: int) -> int:
    return sys.getrefcount(holder[index])


_ALONE = _references([object()], 0)


def park(place: Place, values: Any, skipped: Container[tuple[Flow, int]]) -> None:
    """Takes apart the real iterators of the frame's loops, where nothing else has them, so that a trace can go on."""
    for loop in place.flow.around[place.pc]:
        is_wanted = loop.iterator_slot is not None and (place.flow, loop.header) not in skipped
        if is_wanted and (parked := _parked(values, k := -1 - (loop.iterator_slot or 0), _ALONE)):
            values[k] = parked


def _parked(holder: Sequence[Any], index: int, references: int) -> Parked | None:
    cls = type(holder[index])
    if cls not in _PARKABLE or _references(holder, index) != references:
        return None
    _, parts, *state = holder[index].__reduce__()
    if cls is enumerate:
        return (inner := _parked(parts, 0, _ALONE + 1)) and Parked(enumerate, inner, parts[1])
    if cls is zip:
        # These are the iterator's own tuple.
        inners = [_parked(parts, k, _ALONE) for k in range(len(parts))]
        return Parked(zip_of, bool(state), True, *inners) if all(inners) else None
    if type(parts[0]) not in _SEQUENCES:
        return None
    position = state[0] if state and state[0] is not None else None
    if cls in _FORWARD:
        return Parked(forward, parts[0], position or 0)
    return None if position is None else Parked(backward, parts[0], position + 1)
