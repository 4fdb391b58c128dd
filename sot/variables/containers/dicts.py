"""Dicts, which also hold the attributes of instances, modules and classes, and their views."""

from __future__ import annotations

import builtins
import collections
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from sot.graph.guards import Applied, Fixed, Item, Source, Test, fixed
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, NeedsValue, WouldRaise
from sot.ops.signals import UnknownKey
from sot.variables.concrete.objects import Storage, call_method, discard
from sot.variables.concrete.questions import pairs_of
from sot.variables.containers.keys import is_constant_key, is_plain_key, key_of, key_recipe, objects_in, var_of
from sot.variables.containers.sequences import TupleVar
from sot.variables.iterators.collections import Collection, CollectionIterator
from sot.variables.state import limits
from sot.variables.state.base import Handle, Outcome, Raised, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import is_still_held, storable
from sot.variables.values.runtime_collections import RuntimeDict


class Entries(Var):
    """What the trace has stored in a dict, in order, and the keys of the original that it has removed."""

    def __init__(self, stored: dict[Any, Var], removed: frozenset[Any] = frozenset()) -> None:
        super().__init__()
        self.stored = stored
        self.removed = removed

    def kind(self) -> Hashable:
        return tuple(map(_spelling, self.stored)), self.removed

    def parts(self) -> Sequence[Var]:
        """The objects among the keys are listed only so that a merge keeps what they hold."""
        objects = (var for key in self.stored if type(key) is not str for var in objects_in(key))
        return [*self.stored.values(), *objects]

    def with_parts(self, parts: Sequence[Var]) -> Var:
        return Entries(dict(zip(self.stored, parts)), self.removed)


def _spelling(key: Any) -> Any:
    """Tells apart keys that are equal, such as 1 and 1.0."""
    if issubclass(type(key), tuple):
        return type(key), *map(_spelling, tuple.__iter__(key))
    return type(key), repr(key) if type(key) is float else key, *objects_in(key)


_UNTOUCHED = Entries({})


class DictVar(Handle):
    """A dict; the namespace of the class `owner`; or a part of the object `holder`, which `access` gets from it."""

    def __init__(
        self, cls: type, source: Source | None, real: Any = MappingProxyType({}), owner: type | None = None
    ) -> None:
        super().__init__(source)
        self.cls = cls
        self.real = real
        self.owner = owner
        self.access: Callable[[Any], Any] = vars
        #: How many keys have been removed on any path. An iterator notices one even if it has been put back.
        self.removals = 0
        #: The site that made it, as long as it has only had items assigned.
        self.origin: Hashable = None
        self._indexed_by: Var | None = None
        self._found: dict[Any, Var] = {}
        self._listing: dict[Any, Var] | None = None

    def initial(self, tr: Tracer) -> Var:
        return _UNTOUCHED

    def _entries(self, tr: Tracer) -> Entries:
        entries = tr.read(self).resolve(tr)
        assert isinstance(entries, Entries)
        return entries

    @cached_property
    def _has_plain_keys(self) -> bool:
        """If not, even looking up a constant could run the `__eq__` of a key."""
        if type(self.source) is Fixed or set(map(type, self.real)) <= {str, int}:
            return True
        by_identity: Any = object.__eq__
        return all(type(key).__eq__ is by_identity or is_plain_key(key) for key in self.real)

    def _original(self, tr: Tracer, key: Any) -> Var | None:
        if self.source is None:
            return None
        if not self._has_plain_keys or (type(key) is not str and not is_constant_key(key)):
            return self._listed(tr).get(key)
        if key not in self.real:
            tr.guard(self.source, Test.LACKS, key)
            return None
        if key not in self._found:
            name = key if isinstance(self.source, Fixed) and type(key) is str else ""
            tr.guard(source := Item(self.source, key, name), Test.PRESENT)
            self._found[key] = tr.lazy(self.real[key], source)
        return self._found[key]

    def _listed(self, tr: Tracer) -> dict[Any, Var]:
        """The original's entries by position, which is how a guard reaches keys that the cache must not hold."""
        assert self.source
        if self._listing is None:
            if len(self.real) > 2 * limits.SHORT_SEQUENCE:
                raise GraphBreak(
                    f"a dict with over {2 * limits.SHORT_SEQUENCE} entries is keyed by objects (the limit)"
                )
            tr.guard(self.source, Test.LENGTH, len(self.real))
            pairs = tr.wrap(pairs_of(self.real), Applied(self.source, pairs_of, f"list({self.source}.items())"))
            self._listing = {key_of(tr, key): value for key, value in (p.resolve(tr).parts() for p in pairs.parts())}
        return self._listing

    def find(self, tr: Tracer, key: Any) -> Var | None:
        entries = self._entries(tr)
        return entries.stored.get(key) or (None if key in entries.removed else self._original(tr, key))

    def keys(self, tr: Tracer, entries: Entries | None = None) -> list[Any]:
        entries = entries or self._entries(tr)
        if all(map(is_plain_key, self.real)):
            tr.guard(self.source, Test.KEYS, original := tuple(self.real))
        else:
            original = tuple(self._listed(tr))
        return list(dict.fromkeys([*(key for key in original if key not in entries.removed), *entries.stored]))

    def read(self, tr: Tracer) -> dict[Any, Var]:
        return {key: found for key in self.keys(tr) if (found := self.find(tr, key))}

    def store(self, tr: Tracer, items: Mapping[Any, Var]) -> None:
        self.origin = None
        self._store(tr, items)

    def _store(self, tr: Tracer, items: Mapping[Any, Var]) -> None:
        entries = self._entries(tr)
        if self.source and not (self._has_plain_keys and all(type(k) is str or is_constant_key(k) for k in items)):
            self._listed(tr)
        tr.write(self, Entries({**entries.stored, **items}, entries.removed))

    def remove(self, tr: Tracer, key: Any) -> Var | None:
        if self.real is vars(builtins):
            tr.evaluator.give_up("a builtin is deleted, which sot itself may need", "shadow it with a global")
        found, entries = self.find(tr, key), self._entries(tr)
        if found:
            self.removals += 1
            stored = dict(entries.stored)
            stored.pop(key, None)
            in_original = self._original(tr, key) is not None
            tr.write(self, Entries(stored, entries.removed | {key} if in_original else entries.removed))
        return found

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        """A path that has not written a key of the original has the original's value for it."""
        plain = [each for each in contents if isinstance(each, Entries)]
        if len(plain) < len(contents) or len({each.removed for each in plain}) > 1:
            return contents
        keys = dict.fromkeys(key for each in plain for key in each.stored if key not in each.removed)
        originals = {key: found for key in keys if (found := self._original(tr, key))}
        return [Entries(originals | each.stored, each.removed) for each in plain]

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(self.access, [self.holder]) if self.holder and out.changes(self.holder) else out.call(dict)

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        assert isinstance(contents, Entries)
        delete: Any = type.__delattr__ if self.owner is not None else operator.delitem
        store: Any = type.__setattr__ if self.owner is not None else operator.setitem
        target = out.constant(self.owner) if self.owner is not None else target
        return [
            *(out.call(discard, out.constant(delete), target, key_recipe(out, key)) for key in contents.removed),
            *(out.call(store, target, key_recipe(out, key), out.of(x)) for key, x in contents.stored.items()),
        ]

    def stores(self, contents: Var) -> list[Source] | None:
        assert isinstance(contents, Entries) and self.source
        is_plain = not contents.removed and all(map(is_constant_key, contents.stored))
        return [Item(self.source, key) for key in contents.stored] if is_plain and self._has_plain_keys else None

    def _lowered(self, tr: Tracer, convert: Callable[[Var], Any]) -> Any:
        items = self.read(tr)
        if not all(map(is_constant_key, items)):
            raise GraphBreak("a dict that is keyed by objects is passed to compiled code")
        return {tr.lift(key).lower(tr): convert(value.resolve(tr)) for key, value in items.items()}

    def lower(self, tr: Tracer) -> Any:
        return self._lowered(tr, lambda value: value.lower(tr))

    def passed(self, tr: Tracer) -> Any:
        return self._lowered(tr, lambda value: value.passed(tr))

    def listed(self, tr: Tracer) -> Any:
        """A new dict that nothing else has is made as the graph runs."""
        key = DictVar.listed, self
        if self.source is not None or not tr.has_objects or self.holder or tr.g.known.get(key):
            return super().listed(tr)
        if is_still_held(tr, self.born, lambda x: x is self) or not all(type(k) is str for k in self.keys(tr)):
            return super().listed(tr)
        tr.g.known[key] = True
        return {name: storable(tr, value) for name, value in self.read(tr).items()}

    def length(self, tr: Tracer) -> Any:
        if self.source and self._entries(tr) is _UNTOUCHED:
            tr.guard(self.source, Test.LENGTH, len(self.real))
            return len(self.real)
        return len(self.keys(tr))

    def _among_keys(self, tr: Tracer, var: Var) -> list[Any]:
        """The key that it equals, if any. An int or a string that only the run knows is a branch for each of a few."""
        try:
            return [key_of(tr, var)]
        except NeedsValue:
            var, limit = var.resolve(tr), limits.SMALL_SIZE
            cls = str if var.cls in (str, np.str_) else int if issubclass(var.cls, int | np.integer) else None
            if cls is None or len(self.real) > limit or tr.evaluator.may_unroll():
                raise
            keys = self.keys(tr)
            if not 0 < len(keys) <= limit or any(type(key) is not cls for key in keys):
                raise
        equals = tr.lift(operator.eq)
        return next(([key] for key in keys if tr.decide(tr.call(equals, [var, tr.lift(key)]))), [])

    def look_up(self, tr: Tracer, var: Var) -> Var | None:
        return next((self.find(tr, key) for key in self._among_keys(tr, var)), None)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        self._indexed_by = key
        return self.look_up(tr, key) or missing(tr, key)

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        # In `counts[key] += 1` the key is bound to be there. If it is not, CPython can add it.
        try:
            keys = self._among_keys(tr, key) if key is self._indexed_by else [key_of(tr, key)]
        except NeedsValue as error:
            raise UnknownKey(error, self.origin) from None
        if not keys:
            raise WouldRaise
        self._store(tr, {keys[0]: value})

    def del_item(self, tr: Tracer, key: Var) -> None:
        self.remove(tr, key_of(tr, key)) or missing(tr, key)

    def contains(self, tr: Tracer, item: Var) -> Any:
        return self.look_up(tr, item) is not None

    def iterate(self, tr: Tracer) -> Var:
        return DictView(self, "keys").iterate(tr)


def missing(tr: Tracer, key: Var) -> NoReturn:
    raise Raised(KeyError, [key])


def new_dict(tr: Tracer, items: Mapping[Any, Var]) -> DictVar:
    made = DictVar(dict, None)
    tr.write(made, Entries(dict(items)))
    return made


def empty_dict(tr: Tracer) -> Var:
    site = tr.evaluator.site()
    if tr.lessons.get((Lesson.RUN_TIME_DICT, site)):
        return RuntimeDict.made_by(tr, site)
    made = new_dict(tr, {})
    made.origin = site if tr.has_objects else None
    return made


class _Namespaces(dict[type, DictVar]):
    """The namespaces of the classes that the trace has looked into."""


def class_namespace(tr: Tracer, cls: type) -> DictVar:
    known = tr.notes(_Namespaces)
    if cls not in known:
        names = type.__dict__["__dict__"].__get__(cls)
        known[cls] = DictVar(dict, fixed(names, f"vars({cls.__name__})"), names, owner=cls)
    return known[cls]


class DictView(Collection):
    """What `keys()`, `values()` or `items()` returns. Parts: the dict, and any object that it is a part of."""

    def __init__(self, owner: DictVar, method: str) -> None:
        super().__init__([owner, *filter(None, [owner.holder])])
        self.owner = owner
        self.method = method
        ordered = owner.access is Storage and owner.holder and issubclass(owner.holder.cls, collections.OrderedDict)
        self.specimen = getattr(collections.OrderedDict() if ordered else {}, method)()
        self.cls = type(self.specimen)

    def kind(self) -> Hashable:
        return self.owner, self.method

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(call_method, out.of(self.owner), out.constant(self.method))

    def removals(self) -> int:
        return self.owner.removals

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        assert isinstance(contents, Entries)
        return tuple(self.owner.keys(tr, contents))

    def at(self, tr: Tracer, mark: Any) -> Var:
        if self.method == "keys":
            return var_of(tr, mark)
        value = self.owner.find(tr, mark)
        assert value
        return value if self.method == "values" else TupleVar([var_of(tr, mark), value])

    def length(self, tr: Tracer) -> Any:
        return self.owner.length(tr)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if self.method == "keys":
            return self.owner.contains(tr, item)
        if self.method == "values":
            return self.search(tr, item)
        if not isinstance(item, TupleVar) or len(item.items) != 2:
            return False
        found = self.owner.find(tr, key_of(tr, item.items[0]))
        return found is not None and TupleVar([found]).search(tr, item.items[1])

    def iterate(self, tr: Tracer) -> Var:
        return CollectionIterator.over(tr, self)


class _Backwards(Collection):
    """Parts: a dict, and a view of it."""

    def __init__(self, view: DictView) -> None:
        super().__init__([view.owner, view])
        self.view = view
        self.specimen = reversed(view.specimen)

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(reversed, [self.view])

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        return self.view.marks(tr, contents)[::-1]

    def at(self, tr: Tracer, mark: Any) -> Var:
        return self.view.at(tr, mark)


def reversed_view(tr: Tracer, view: DictView) -> Var:
    return CollectionIterator.over(tr, _Backwards(view))
