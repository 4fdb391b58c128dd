"""Joins the paths that meet at an instruction.

Virtual objects stay virtual where all paths have them in the same places, and are made otherwise. The head of a loop is
written before its back edges are known. One that does not fit teaches the next attempt.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from sot.methods.ir import Block, Jump, Register, Role
from sot.methods.profiling.profiles import Guess
from sot.methods.translation.attempt import Attempt, Form
from sot.methods.translation.builder import Builder
from sot.methods.translation.control import after
from sot.methods.translation.values import NULL, UNBOXED, Contents, Iterating, Kind, Number, Value
from sot.opcodes.decoding.instructions import Opcode

#: A frame's index, 0 for its variables or 1 for its stack, a position there, and then positions of fields.
Path = tuple[int, ...]
_TRIPS: Path = (-1, 0, 0)
_FORESIGHT = 7
#: By their `id`.
_ALWAYS_TESTED = {id(each): id(each) for each in (NULL.const, NotImplemented)}
_TESTED = _ALWAYS_TESTED | {id(each): id(each) for each in (None, True, False)}
_MOVES = frozenset(Opcode[name] for name in "NOP COPY LOAD_FAST STORE_FAST LOAD_CONST UNARY JUMP RETURN".split())


class Item(NamedTuple):
    value: Value
    #: None for a register. For a virtual object its kind and size, or the path at which it came up before.
    structure: Hashable


class Header(NamedTuple):
    block: Block
    items: dict[Path, Item]
    forms: dict[Path, Form]


def _items(b: Builder) -> dict[Path, Item]:
    found = {_TRIPS: Item(b.trips, None)}
    seen: dict[Value, Path] = {}

    def visit(value: Value, path: Path) -> None:
        if not value.is_virtual:
            found[path] = Item(value, NULL if value is NULL else None)
        elif value in seen:
            found[path] = Item(value, seen[value])
        else:
            kind, fields = b.heap[value]
            found[path] = Item(value, (kind, len(fields)))
            if kind.has_identity:
                seen[value] = path
            for k, each in enumerate(fields):
                visit(each, (*path, k))

    for depth, frame in enumerate((*b.outer, b.frame)):
        for part, values in enumerate((frame.slots, frame.stack)):
            for k, value in enumerate(values):
                visit(value, (depth, part, k))
    return found


def _is_near_test(b: Builder) -> bool:
    """Whether only a few moves of values come before a conditional jump or an `is`, and no head of a loop."""
    frames, profile, pc = list(b.outer), b.profile, b.pc
    for _ in range(_FORESIGHT):
        instruction = profile.flow.instructions[pc]
        if pc in profile.flow.loops or instruction.op not in _MOVES:
            return instruction.op in (Opcode.JUMP_IF, Opcode.IS) and pc not in profile.flow.loops
        if instruction.op is not Opcode.RETURN:
            pc = (instruction.target if instruction.op is Opcode.JUMP else instruction.next) or 0
        elif frames:
            caller = frames.pop()
            profile, pc = caller.profile, caller.pc if caller.awaits else after(caller.profile, caller.pc)
        else:
            break
    return False


def _variants(b: Builder, value: Value, path: Path) -> Iterator[Hashable]:
    kind, fields = b.heap[value]
    if (variant := kind.variant(on_stack=path[1] == 1)) is not None:
        yield path, variant
    for k, each in enumerate(fields):
        if each.register is None and each is not NULL:
            yield from _variants(b, each, (*path, k))


def key_of(b: Builder) -> Hashable:
    """Only paths with the same key merge. It also forgets the variables that are dead."""
    b.forget_dead()
    # A constant that is about to be tested would cost the other paths their classes, and box their values.
    tested = _TESTED if _is_near_test(b) else _ALWAYS_TESTED
    key: list[Hashable] = [b.procedure.name]
    for depth, frame in enumerate((*b.outer, b.frame)):
        key += frame.profile, frame.pc
        for part, values in enumerate((frame.slots, frame.stack)):
            key.append(tuple([tested.get(id(value.const)) for value in values]))
            for k, value in enumerate(values):
                if value.register is None and value is not NULL:
                    key += _variants(b, value, (depth, part, k))
    return tuple(key)


def form_of(value: Value) -> Form:
    return Form(value.cls, not value.is_unboxed, value.classes)


def joined(first: Form, second: Form, *, mixes_numbers: bool) -> Form:
    hint, is_boxed = first.hint | second.hint, first.is_boxed or second.is_boxed
    if not is_boxed and first.cls is not second.cls and hint == {int, float} and mixes_numbers:
        return Form(Number, False, hint)
    if first.cls is second.cls and not (is_boxed and first.cls is Number):
        return Form(first.cls, is_boxed, hint)
    return Form(None, True, hint)


def parameter(attempt: Attempt, form: Form, role: Role) -> Value:
    if form.is_boxed:
        register = attempt.register("i64")
        register.role, register.is_object = role, True
        return Value(register, form.cls, form.hint)
    assert form.cls
    flag = attempt.register("i1") if form.cls is Number else None
    return Value(attempt.register(UNBOXED[form.cls].type), form.cls, is_int=flag)


def registers_of(value: Value) -> list[Register]:
    return [each for each in (value.register, value.is_int) if each]


def passed(b: Builder, value: Value, form: Form) -> Value:
    if form.is_boxed:
        return b.boxed(value)
    return b.as_number(value, Guess.NUMBER) if form.cls is Number else b.current(value)


def _is_same(first: Value, second: Value) -> bool:
    """Whether the second is the first, of which more may have come to be known."""
    if first.is_const or second.is_const:
        return first.const is second.const
    if first.box not in (None, second.box) or (first.hint and not second.cls and second.hint - first.hint - {object}):
        return False
    return first.register in (second.register, second.box) and (first.cls in (None, second.cls) or first.cls is Number)


def _open(key: Hashable, arrivals: Sequence[Builder], header: Header | None) -> None:
    """Gives the innermost frame virtual objects for real ones, where other paths have them."""
    attempt, top = arrivals[0].attempt, len(arrivals[0].outer)
    openings = attempt.lessons.openings.setdefault(key, {})
    for b in arrivals:
        for part, values in enumerate((b.slots, b.stack)):
            for k, value in enumerate(values):
                kind, path = b.contents(value)[0], (top, part, k)
                if kind and type(kind).opened is not Kind.opened and path not in openings:
                    openings[path] = kind
                    attempt.has_learned |= header is not None and not header.items[path].value.is_virtual
    for path, kind in openings.items():
        if (key, path) not in attempt.lessons.escapes and (not header or header.items[path].value.is_virtual):
            for b in arrivals:
                value = (b.slots, b.stack)[path[1]][path[2]]
                if value.register and (opened := kind.opened(b, value)):
                    (b.slots, b.stack)[path[1]][path[2]] = opened


def _align(key: Hashable, arrivals: Sequence[Builder], header: Header | None) -> list[dict[Path, Item]] | None:
    """Makes virtual objects until all have the same structure. None if that of the header has to change."""
    attempt = arrivals[0].attempt
    while True:
        states = [_items(b) for b in arrivals]
        compared = [header.items, *states] if header else states
        for path, (_, structure) in compared[0].items():
            if any(each[path].structure != structure for each in compared) or (
                structure and (key, path) in attempt.lessons.escapes
            ):
                break
        else:
            return states
        if any(each[path].value is NULL for each in compared):
            path = path[:-1]
        if header and header.items[path].value.is_virtual:
            attempt.learn(attempt.lessons.escapes, (key, path))
            return None
        for b, state in zip(arrivals, states):
            if state[path].value.is_virtual:
                b.boxed(state[path].value)


def _changes_in_loop(b: Builder, items: dict[Path, Item]) -> Iterator[Path]:
    """A first guess, which saves attempts."""
    top, assigned = len(b.outer), b.profile.flow.loops[b.pc].assigned
    for path, (value, _) in items.items():
        if path == _TRIPS or (path[:2] == (top, 0) and path[2] in assigned):
            yield path
        elif path[:2] == (top, 1) and path[2] >= len(b.stack) - 2 and value.cls is int:
            holder = items.get(path[:-1])
            if holder and isinstance(b.heap[holder.value].kind, Iterating) and not value.is_const:
                yield path


def merge(key: Hashable, arrivals: Sequence[Builder]) -> Builder | None:
    """The builder that goes on from there, unless that code is written already."""
    first, attempt = arrivals[0], arrivals[0].attempt
    is_head = first.pc in first.profile.flow.loops
    if not is_head and len(arrivals) == 1:
        return first
    for b in arrivals:
        b.begin()
    header = attempt.headers.get(key)
    _open(key, arrivals, header)
    if (states := _align(key, arrivals, header)) is None:
        return None
    forms: dict[Path, Form] = attempt.lessons.forms.setdefault(key, {}) if is_head else {}  # type: ignore[assignment]
    varied = set(_changes_in_loop(first, states[0])) if is_head and not header else set()
    items = header.items if header else states[0]
    mixes = first.may_guess(Guess.NUMBER)
    for path, (value, structure) in items.items():
        values = [state[path].value for state in states]
        if structure is None and (path in forms or path in varied or not all(_is_same(value, x) for x in values)):
            all_forms = [forms.get(path) or form_of(value), *map(form_of, values)]
            forms[path] = reduce(lambda a, b: joined(a, b, mixes_numbers=mixes), all_forms)
    used = {path: forms[path] for path, item in items.items() if item.structure is None and path in forms}
    if header and used != header.forms:
        attempt.has_learned = True
        return None
    rows = [[passed(b, state[path].value, form) for path, form in used.items()] for b, state in zip(arrivals, states)]
    block = header.block if header else attempt.block(first.procedure)
    for b, row in zip(arrivals, rows):
        b.block.end = Jump(block, [each for value in row for each in registers_of(value)])
    if header:
        return None
    fresh = {path: parameter(attempt, form, Role.OWNED) for path, form in used.items()}
    block.parameters = [each for value in fresh.values() for each in registers_of(value)]
    _adopt(first, items, fresh)
    first.block, first.checkpoint = block, None
    if is_head:
        attempt.headers[key] = Header(block, _items(first), used)
    return first


def _adopt(b: Builder, items: dict[Path, Item], fresh: dict[Path, Value]) -> None:
    """Gives the builder the merged state. It takes nothing from the code on its own edge."""
    heap: dict[Value, Contents] = {}

    def at(path: Path) -> Value:
        value, structure = items[path]
        if path in fresh:
            b.attempt.note_array(fresh[path], b.attempt.sample(value))
            return fresh[path]
        if isinstance(structure, tuple) and not isinstance(structure[0], int):
            kind, size = structure
            value = value if kind.has_identity else dataclasses.replace(value)
            heap[value] = Contents(kind, tuple(at((*path, k)) for k in range(size)))
        return value

    *outer, top = [
        frame._replace(
            slots=tuple(at((depth, 0, k)) for k in range(len(frame.slots))),
            stack=tuple(at((depth, 1, k)) for k in range(len(frame.stack))),
        )
        for depth, frame in enumerate((*b.outer, b.frame))
    ]
    b.outer, b.heap, b.trips = tuple(outer), heap, at(_TRIPS)
    b.switch_to(top)
