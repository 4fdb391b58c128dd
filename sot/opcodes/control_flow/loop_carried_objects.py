"""Lets a loop hand each iteration a new object, such as the next state or the iterator of an inner loop.

A handle is only a name for contents in the heap. Where one path has made a new object in the place of one that it no
longer has, the new one can take the old name, and then the paths merge as if one object had been changed in place.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sot.graph import BOOL, INT, Block, Node, Op, Value
from sot.graph.attrs import PythonAttrs
from sot.opcodes.exits.commits import interrupts
from sot.opcodes.frames import Frame, State
from sot.variables.containers.dicts import DictVar, Entries
from sot.variables.containers.keys import objects_in
from sot.variables.containers.sequences import Appended, ListVar, TupleVar
from sot.variables.iterators.base import IteratorVar, Parts
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.models.stdlib.partials import Holder
from sot.variables.objects.functions import CellVar, MethodVar, NewFunction
from sot.variables.objects.generators import Finished, GeneratorVar, Suspended
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Handle, Modelled, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of

#: These know their parts by position alone, so that a part may be replaced.
_REWRITABLE = (TupleVar, Parts, Appended, Suspended, Finished, Entries, MethodVar, NewFunction, Holder)


def named_alike(
    tr: Tracer, states: Sequence[State | None], blocks: Sequence[Block], headers: Sequence[State]
) -> Sequence[State | None]:
    """The states at the ends of two arms, with the same names for their objects wherever they can have them.

    First come the names that the loops around them have at their heads, since a union would hide the need for those.
    """
    first, second = states
    if not (first and second):
        return states
    if _youngest(first) > _youngest(second):
        return named_alike(tr, states[::-1], blocks[::-1], headers)[::-1]
    for header in headers:
        first, second = (
            _renamed(tr, state, header, [(handle, handle) for handle in header.heap], block)
            for state, block in zip((first, second), blocks)
        )
    second = renamed(tr, second, first, blocks[1])
    return [renamed(tr, first, second, blocks[0]), second]


def _youngest(state: State) -> int:
    return max((handle.born for handle in state.heap), default=0)


def renamed(tr: Tracer, state: State, model: State, block: Block) -> State:
    """The state at the end of a block, with as many of the model's names as it can take. If none, the state itself."""
    outside = [(handle, handle) for handle in state.heap if handle.source is not None]
    return _renamed(tr, state, model, [*zip(_roots(state.frame), _roots(model.frame)), *outside], block)


def _renamed(tr: Tracer, state: State, model: State, places: list[tuple[Var, Var]], block: Block) -> State:
    pairs = list(_Pairing(state.heap, model.heap).of(places))
    if all(own is wanted for own, wanted in pairs):
        return state
    survey = _Survey(tr, state)
    pairs = [(own, wanted) for own, wanted in pairs if own in survey.reached]
    names = {own: own for own, wanted in pairs if own is wanted}
    for own, wanted in pairs:
        if own not in names and wanted not in names.values() and survey.may_rename(own, wanted):
            names[own] = wanted
    names = {own: wanted for own, wanted in names.items() if own is not wanted}
    while clashes := [own for own, wanted in names.items() if not _fits(own, wanted, names, survey.reached)]:
        for own in clashes:
            del names[own]
    return _Rewriter(tr, names, block).state(state, survey.reached) if names else state


def _fits(own: Handle, wanted: Handle, names: Mapping[Handle, Handle], reached: Mapping[Handle, None]) -> bool:
    """The name must be free, and an instance and its parts go together."""
    is_free = wanted in names or wanted not in reached
    return is_free and all(names.get(a) is b for a, b in zip(_attached(own), _attached(wanted)))


def _attached(handle: Handle) -> list[Handle]:
    if isinstance(handle.holder, Handle):
        return [handle.holder]
    return list(handle.attached.values()) if isinstance(handle, ObjectVar) else []


def _fixed(frame: Frame) -> list[Var]:
    """What the frames hold that a merge cannot replace."""
    waiting = [var for each in frame.outwards() if each is not frame for var in each.kept()]
    return [*waiting, *(var for each in frame.outwards() for var in (each.generator, each.function) if var)]


def _roots(frame: Frame) -> list[Var]:
    return [*frame.kept(), *_fixed(frame)]


def _shape(handle: Handle, contents: Var) -> Hashable:
    """Equal for two handles that differ in nothing but their contents. None for one that knows more than those."""
    if handle.source is not None:
        return None
    if type(handle) in (ObjectVar, CellVar):
        return type(handle), handle.cls
    if isinstance(handle, Modelled):
        return handle.likeness(contents)
    if isinstance(handle, DictVar):
        return DictVar, handle.cls, handle.holder and handle.access
    if isinstance(handle, GeneratorVar):
        return id(handle.function.code), id(handle.function.globals), *handle.names.values()
    if isinstance(handle, ListVar) and not handle.pinned:
        return ListVar, contents.kind(), handle.holder is None
    if isinstance(handle, IteratorVar) and handle.is_plain:
        over = contents.parts()[0].cls if isinstance(handle, SequenceIterator) else None
        return id(type(handle)), handle.cls, contents.kind(), over
    return None


class _Pairing:
    """Finds the handles that have the same place in two states."""

    def __init__(self, heap: Mapping[Handle, Var], model: Mapping[Handle, Var]) -> None:
        self.heap, self.model = heap, model

    def of(self, places: list[tuple[Var, Var]]) -> Iterator[tuple[Handle, Handle]]:
        pending, seen = places[::-1], set()
        while pending:
            if (pair := pending.pop()) in seen:
                continue
            seen.add(pair)
            options, others = map(options_of, pair)
            spare = [x for x in others if x not in options]
            for var in options:
                other = var if var in others else next((x for x in spare if self._alike(var, x)), None)
                spare = [x for x in spare if x is not other]
                if isinstance(var, Handle) and isinstance(other, Handle):
                    yield var, other
                    if var in self.heap and other in self.model:
                        pending.append((self.heap[var], self.model[other]))
                elif isinstance(var, Entries) and isinstance(other, Entries):
                    pending += [(part, other.stored[key]) for key, part in var.stored.items() if key in other.stored]
                elif other:
                    pending += zip(var.parts(), other.parts())

    def _alike(self, a: Var, b: Var) -> bool:
        if isinstance(a, Handle) and isinstance(b, Handle):
            shape = _shape(a, self.heap[a]) if a in self.heap and b in self.model else None
            return shape is not None and shape == _shape(b, self.model[b])
        return type(a) is type(b) and isinstance(a, _REWRITABLE) and (isinstance(a, Entries) or a.kind() == b.kind())


class _Survey:
    """Which handles a state still has, and which of them are referred to from where they cannot be replaced."""

    def __init__(self, tr: Tracer, state: State) -> None:
        self.heap = state.heap
        self.reached: dict[Handle, None] = {}
        self.pinned: set[Var] = set()
        #: The tracer itself may hold any older object, though no iterator that the frames could drop.
        self.floor = next((frame.born for frame in state.frame.outwards() if interrupts(frame)), -1)
        held = [h for h, contents in self.heap.items() if h.source or self._is_held(h) or h.is_due(tr, contents)]
        self._visit([*state.frame.kept(), *held], pin=False)
        self._visit(_fixed(state.frame), pin=True)

    def _is_held(self, handle: Handle) -> bool:
        return handle.born < self.floor and not isinstance(handle, IteratorVar | GeneratorVar)

    def may_rename(self, own: Handle, wanted: Handle) -> bool:
        return own not in self.pinned and own.born > self.floor and not self._is_held(wanted)

    def _visit(self, roots: Iterable[Var], pin: bool) -> None:
        pending, seen = [(var, pin) for var in roots], set()
        while pending:
            var, pin = step = pending.pop()
            if step in seen:
                continue
            seen.add(step)
            if isinstance(var, Handle):
                self.reached[var] = None
                self.pinned.update([var] * pin)
                pending += [(x, False) for x in (self.heap.get(var), *_attached(var)) if x]
            elif isinstance(var, UnionVar):
                pending += [(option, pin) for option in var.options.values()]
            else:
                pending += [(part, pin or not isinstance(var, _REWRITABLE)) for part in var.parts()]
            if isinstance(var, Entries):
                pending += [(x, True) for key in var.stored for x in objects_in(key)]


class _Rewriter:
    def __init__(self, tr: Tracer, names: Mapping[Handle, Handle], block: Block) -> None:
        self.tr, self.names, self.block = tr, names, block
        self.done: dict[Var, Var] = dict(names.items())

    def state(self, state: State, reached: Iterable[Handle]) -> State:
        frame = state.frame.copy()
        frame.slots, frame.stack = [*map(self.var, frame.needed_slots())], [*map(self.var, frame.stack)]
        heap = {handle: contents for handle, contents in state.heap.items() if handle not in self.names}
        heap |= {self.names.get(h, h): self.var(state.heap[h]) for h in reached if h in state.heap}
        return replace(state, frame=frame, heap=heap)

    def var(self, var: Var) -> Var:
        if var not in self.done:
            parts = options_of(var) if isinstance(var, UnionVar) else var.parts()
            new = [self.var(part) for part in parts]
            if all(a is b for a, b in zip(parts, new)):
                self.done[var] = var
            elif isinstance(var, UnionVar):
                self.done[var] = self._union(var, new)
            else:
                self.done[var] = var.with_parts(new)
        return self.done[var]

    def _union(self, old: UnionVar, options: Sequence[Var]) -> UnionVar:
        """The tag of a handle stands for that very handle, so it changes with the name."""
        tags, tag = self.tr.tags, old.tag
        keys = [
            tags.setdefault(x.kind(), len(tags)) if isinstance(x, Handle) else k for k, x in zip(old.options, options)
        ]
        for before, after in zip(old.options, keys):
            if before != after:
                test = Node(Op.PYTHON, [old.tag, before], [Value(BOOL)], PythonAttrs(operator.eq))
                choice = Node(Op.SELECT, [test.output, after, tag], [tag := Value(INT)])
                self.block.nodes += [test, choice]
        return UnionVar(tag, dict(zip(keys, options)))
