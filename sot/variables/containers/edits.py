"""Works out what a trace has done to the items of an outside list or deque, for an exit to replay."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from sot.graph.guards import Item, fixed
from sot.graph.recipes import Recipe
from sot.ops import Sym
from sot.ops.calls import Behaviour, call
from sot.variables.concrete.edits import remove_at, replay_edits
from sot.variables.concrete.objects import call_method
from sot.variables.concrete.questions import has_threads
from sot.variables.state import limits
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer


class Claims(Var):
    """The items of the original that the graph itself has removed."""

    def __init__(self, items: Sequence[Var]) -> None:
        super().__init__()
        self.items = items


class Original(Handle):
    """The items that an outside list or deque had at entry. Its contents, if it has any, are `Claims`."""

    def __init__(self, tr: Tracer, owner: Handle, real: Any) -> None:
        super().__init__()
        assert owner.source
        self.owner, self.real, self.values = owner, real, list(real)
        self.items = tuple(tr.lazy(item, Item(owner.source, k)) for k, item in enumerate(self.values))
        # It is as old as its owner, so that no merge takes it for something that one path has made.
        self.born = owner.born

    def _left(self, claims: Var | None) -> list[Var]:
        return [item for item in self.items if not isinstance(claims, Claims) or item not in claims.items]

    def claim(self, tr: Tracer, item: Var) -> None:
        """For an item that is popped. Another thread could pop it too before the exit, so the graph removes it."""
        claims = tr.heap.get(self)
        left, taken = self._left(claims), claims.items if isinstance(claims, Claims) else ()
        can_write = tr.has_objects and tr.evaluator.is_unconditional() and not self.owner.holder
        if item not in left or not can_write or len(taken) == limits.SHORT_SEQUENCE or not _has_threads(tr):
            return
        value = self.values[self.items.index(item)]
        given = [_as_input(tr, self.owner, self.real), left.index(item), _as_input(tr, item, value)]
        call(tr.g, remove_at, given, {}, Behaviour(effect=True), [])
        tr.write(self, Claims([*taken, item]))

    def replay(self, out: Rebuilder, target: Recipe, items: Sequence[Var]) -> list[Recipe]:
        before = self._left(out.changes(self))
        known = {
            x: k for k, item in enumerate(before) for x in (item, item.source and out.tr.by_source.get(item.source))
        }
        matcher = SequenceMatcher(None, range(len(before)), [known.get(item, -1) for item in items], autojunk=False)

        def edit(position: int, *involved: Var) -> Recipe:
            return out.tuple([out.constant(position), *map(out.of, involved)])

        replaced, removed, inserted, appended = [], [], [], []
        for tag, start, stop, first, last in matcher.get_opcodes():
            old, new = range(start, stop) if tag != "equal" else (), range(first, last) if tag != "equal" else ()
            replaced += [edit(k, before[k], items[j]) for k, j in zip(old, new)]
            removed += [edit(k, before[k]) for k in old[len(new) :]]
            if stop == len(before) and last == len(items):
                appended += [items[j] for j in new[len(old) :]]
            else:
                inserted += [edit(j, items[j]) for j in new[len(old) :]]
        edits = map(out.tuple, (replaced, removed[::-1], inserted))
        changed = [out.call(replay_edits, target, out.constant(len(before)), *edits)]
        return [*(changed if replaced or removed or inserted else ()), *extension(out, self.owner, target, appended)]


def _has_threads(tr: Tracer) -> bool:
    return bool(tr.ask(fixed(threading, "threading"), threading, has_threads, name="that there are other threads"))


def _as_input(tr: Tracer, var: Var, value: Any) -> Sym:
    assert var.source
    return tr.object_input(var.source, object, value)


def extension(out: Rebuilder, owner: Handle, target: Recipe, items: Sequence[Var]) -> list[Recipe]:
    """Appends to a list or a deque. The items of an instance of a subclass are reached through a `ListStorage`."""
    if not items:
        return []
    given = out.tuple(map(out.of, items))
    if owner.holder:
        return [out.call(call_method, target, out.constant("extend"), given)]
    return [out.call(vars(owner.cls)["extend"], target, given)]
