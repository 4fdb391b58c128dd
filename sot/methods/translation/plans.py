"""An exit's plan: how to rebuild the frames of a state from the values that native code hands over."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sot.methods.ir import Exit, Register
from sot.methods.profiling.profiles import Profile
from sot.methods.translation.values import NULL, Number, State, Value


class Fixed(NamedTuple):
    value: Any


class Handed(NamedTuple):
    position: int


class Made(NamedTuple):
    """Each is made once, in one exit."""

    make: Callable[..., Any] | None
    parts: tuple[Recipe, ...]


Recipe = Fixed | Handed | Made


class FramePlan(NamedTuple):
    profile: Profile
    pc: int
    slots: tuple[Recipe, ...]
    stack: tuple[Recipe, ...]
    #: For the frame of a running generator, which the exit must make before the frames outside it.
    generator: Recipe | None
    awaits: bool


def _number(value: float, is_int: int) -> float:
    return int(value) if is_int else value


def _unsigned(bits: int) -> np.uint64:
    return np.uint64(bits % (1 << 64))


def exit_at(state: State, escaped: dict[Value, Value] | None = None) -> Exit:
    """`escaped` has the objects that stand for some of the state's virtual ones."""
    registers: dict[Register, int] = {}
    recipes: dict[Value, Recipe] = {frame.generator: Made(None, ()) for frame in state.frames if frame.generator}

    def handed(register: Register) -> Handed:
        return Handed(registers.setdefault(register, len(registers)))

    def describe(value: Value) -> Recipe:
        if value.is_const:
            return Fixed(value.const)
        if value.register is None:
            if escaped and value in escaped:
                return recipe(escaped[value])
            kind, fields = state.heap[value]
            return Made(kind.rebuild, tuple(map(recipe, fields)))
        if value.register.is_object or value.cls in (int, float):
            return handed(value.register)
        if value.is_int:
            assert value.cls is Number
            return Made(_number, (handed(value.register), handed(value.is_int)))
        return Made(_unsigned if value.cls is np.uint64 else value.cls, (handed(value.register),))

    def recipe(value: Value) -> Recipe:
        if value not in recipes:
            recipes[value] = describe(value)
        return recipes[value]

    plan = []
    for profile, pc, slots, stack, generator, awaits in state.frames:
        live = -1 if profile.keeps_dead else profile.flow.live[pc]
        kept = tuple(recipe(value if live >> slot & 1 else NULL) for slot, value in enumerate(slots))
        plan.append(
            FramePlan(profile, pc, kept, tuple(map(recipe, stack)), recipe(generator) if generator else None, awaits)
        )
    return Exit(tuple(plan), list(registers))
