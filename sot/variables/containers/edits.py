"""Replays on an outside list or deque what a trace has done to its items.

Another thread may have changed it meanwhile. So nothing is written back that the program left alone, and an item that
it replaced or removed is looked for by identity.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from difflib import SequenceMatcher
from operator import call as invoke
from typing import Any

from sot.graph.guards import Applied, Item, Test, fixed
from sot.ops import Sym
from sot.ops.calls import Behaviour, call
from sot.variables.state import limits
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Fill, Rebuilder, Run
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
        call(tr.g, _remove, given, {}, Behaviour(effect=True), [])
        tr.write(self, Claims([*taken, item]))

    def replay(self, out: Rebuilder, items: Sequence[Var]) -> Fill:
        before = self._left(out.heap.get(self))
        known = {
            x: k for k, item in enumerate(before) for x in (item, item.source and out.tr.by_source.get(item.source))
        }
        matcher = SequenceMatcher(None, range(len(before)), [known.get(item, -1) for item in items], autojunk=False)
        replaced, removed, inserted, appended = [], [], [], []
        for tag, start, stop, first, last in matcher.get_opcodes():
            old, new = range(start, stop) if tag != "equal" else (), range(first, last) if tag != "equal" else ()
            replaced += [(k, out.of(before[k]), out.of(items[j])) for k, j in zip(old, new)]
            removed += [(k, out.of(before[k])) for k in old[len(new) :]]
            if stop == len(before) and last == len(items):
                appended += [items[j] for j in new[len(old) :]]
            else:
                inserted += [(j, out.of(items[j])) for j in new[len(old) :]]
        length, more = len(before), out.all(appended)

        def fill(run: Run, real: Any) -> None:
            has_moved = len(real) != length or _is_full(real)
            lost = []
            for k, old, new in replaced:
                if (position := _find(real, k, old(run))) is not None or not has_moved:
                    real[k if position is None else position] = new(run)
                else:
                    lost.append((k, new))
            for k, old in reversed(removed):
                if (position := _find(real, k, old(run))) is not None:
                    del real[position]
            for k, new in (*inserted, *lost):
                _insert(real, k, new(run))
            if appended_any:
                real.extend(more(run))

        appended_any = bool(appended)
        return fill


def _has_threads(tr: Tracer) -> bool:
    source = Applied(fixed(threading.active_count, "threading.active_count"), invoke, "the number of threads")
    found = threading.active_count() > 1
    tr.guard(source, Test.SATISFIES, (1).__lt__ if found else (1).__eq__)
    return found


def _as_input(tr: Tracer, var: Var, value: Any) -> Sym:
    assert var.source
    return tr.object_input(var.source, object, value)


def _find(real: Any, position: int, item: object) -> int | None:
    """The place of the item that is nearest to where it was."""
    if position < len(real) and real[position] is item:
        return position
    places = (k for k, each in enumerate(list(real)) if each is item)
    return min(places, key=lambda k: abs(k - position), default=None)


def _remove(real: Any, position: int, item: object) -> None:
    """No other thread runs between the test and the removal. If it fails, CPython pops what is there now."""
    if real[position] is not item:
        raise LookupError
    del real[position]


def _is_full(real: Any) -> bool:
    return len(real) == getattr(real, "maxlen", None)


def _insert(real: Any, position: int, item: object) -> None:
    """What another thread has appended to a bounded deque pushes out its first item."""
    if _is_full(real):
        if not position:
            return
        del real[0]
        position -= 1
    real.insert(position, item)
