"""Tuples and dicts that are made from arrays, long lists and loops, and whose length only the run knows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

from sot.graph import BOOL, INT, ObjectType
from sot.graph.types import INT_MAX
from sot.ops import GraphBreak, NeedsValue
from sot.ops.calls import Behaviour, call
from sot.variables.concrete.iterators import keys_from
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import Outcome, Var, expect
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import as_item, is_immutable, item_of, storable
from sot.variables.values.graph_values import GraphVar


def made_at_run_time(tr: Tracer, cls: type, function: Callable[..., Any], *args: Any) -> Var:
    return tr.lift(call(tr.g, function, args, {}, Behaviour(), [ObjectType(cls)]))


class RuntimeDict(GraphVar):
    """A real dict, whose keys and items the graph reads and assigns. Its methods are CPython's."""

    #: The site that would otherwise have made a `DictVar`.
    origin: Hashable = None

    @staticmethod
    def made_by(tr: Tracer, site: Hashable) -> RuntimeDict:
        made = expect(made_at_run_time(tr, dict, dict), RuntimeDict)
        made.origin = site
        return made

    def constant(self, tr: Tracer) -> Any:
        raise NeedsValue("a dict")

    def lower(self, tr: Tracer) -> Any:
        raise GraphBreak("a dict with keys from array data is passed to compiled code", "pass a list of its keys")

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return Var.native_attr(self, tr, name)

    def keys(self, tr: Tracer) -> Var:
        """A new list of them."""
        return made_at_run_time(tr, list, list, self.sym(tr))

    def length(self, tr: Tracer) -> Any:
        size = call(tr.g, len, [self.sym(tr)], {}, Behaviour(), [INT])
        tr.g.integers.bounds[size.value] = (0, INT_MAX)
        return size

    def truth(self, tr: Tracer) -> Any:
        return self.length(tr) != 0

    def contains(self, tr: Tracer, item: Var) -> Any:
        return call(tr.g, operator.contains, [self.sym(tr), as_item(tr, item)], {}, Behaviour(), [BOOL])

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return item_of(tr, self.sym(tr), _key(tr, key))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        call(tr.g, operator.setitem, [self.sym(tr), _key(tr, key), storable(tr, value)], {}, Behaviour(writes=(0,)), [])

    def del_item(self, tr: Tracer, key: Var) -> None:
        raise NeedsValue("a key")

    def iterate(self, tr: Tracer) -> Var:
        return KeyIterator(tr, self.keys(tr), tr.lift(0), self)


def _key(tr: Tracer, key: Var) -> Any:
    """Hashing and comparing it runs no code of the user's."""
    if not is_immutable(tr, key := key.resolve(tr)):
        raise NeedsValue("a key")
    return storable(tr, key)


class KeyIterator(SequenceIterator):
    """Parts: a list of the keys, the position, and the dict."""

    revive = keys_from
    parks = False

    def __init__(self, tr: Tracer, keys: Var, position: Var, owner: Var) -> None:
        super().__init__(tr, keys, position)
        super().keep(tr, keys, position, owner)
        self.cls = type(iter({}))

    def held(self, tr: Tracer) -> list[Var]:
        return super().held(tr)[:2]

    def keep(self, tr: Tracer, *parts: Var) -> None:
        super().keep(tr, *parts, *(tr.heap.get(self) or Var()).parts()[2:])

    def next(self, tr: Tracer) -> Var:
        keys, _, owner = super().held(tr)
        if keys.cls is list:
            # An opaque call may have changed the dict.
            tr.g.require(owner.length(tr) == keys.length(tr))
        return super().next(tr)
