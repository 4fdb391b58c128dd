"""Dicts and sets. Their keys are constants of the trace."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from sot.graph.guards import Fixed, Item, Source, Test
from sot.ops import GraphBreak
from sot.variables.base import Handle, Outcome, Raised, Var
from sot.variables.sequences import Structure, TupleVar

if TYPE_CHECKING:
    from sot.variables.rebuild import Fill, Make, Rebuilder
    from sot.variables.tracer import Tracer


def key_of(tr: Tracer, var: Var) -> Any:
    var = var.resolve(tr)
    if var.cls.__hash__ is None:
        raise Raised(TypeError)
    key = var.constant(tr)
    if key != key:
        raise GraphBreak("a NaN is used as a key")
    return key


def is_plain_key(key: object) -> bool:
    """Whether comparing and hashing it runs no user code."""
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return type(key).__module__ in ("builtins", "numpy", "numpy.dtypes", "enum") or hasattr(type(key), "_member_map_")


class Entries(Var):
    """What the trace has stored in a dict, in order, and the keys of the original that it has removed."""

    def __init__(self, stored: dict[Any, Var], removed: frozenset[Any] = frozenset()) -> None:
        super().__init__()
        self.stored = stored
        self.removed = removed

    def kind(self) -> Hashable:
        return tuple((type(key), key) for key in self.stored), self.removed

    def parts(self) -> Sequence[Var]:
        return list(self.stored.values())

    def with_parts(self, parts: Sequence[Var]) -> Var:
        return Entries(dict(zip(self.stored, parts)), self.removed)


_UNTOUCHED = Entries({})


class DictVar(Handle):
    """A dict, an `OrderedDict`, or the namespace of an instance, a module or the class `owner`."""

    def __init__(
        self,
        cls: type,
        source: Source | None,
        real: Mapping[Any, Any] = MappingProxyType({}),
        owner: type | None = None,
    ) -> None:
        super().__init__(source)
        self.cls = cls
        self.real = real
        self.owner = owner
        self._found: dict[Any, Var] = {}

    def initial(self, tr: Tracer) -> Var:
        return _UNTOUCHED

    def _entries(self, tr: Tracer) -> Entries:
        entries = tr.read(self).resolve(tr)
        assert isinstance(entries, Entries)
        return entries

    def _original(self, tr: Tracer, key: Any) -> Var | None:
        if self.source is None:
            return None
        if key not in self.real:
            tr.guard(self.source, Test.LACKS, key)
            return None
        if key not in self._found:
            name = key if isinstance(self.source, Fixed) and type(key) is str else ""
            tr.guard(source := Item(self.source, key, name), Test.PRESENT)
            self._found[key] = tr.lazy(self.real[key], source)
        return self._found[key]

    def find(self, tr: Tracer, key: Any) -> Var | None:
        entries = self._entries(tr)
        return entries.stored.get(key) or (None if key in entries.removed else self._original(tr, key))

    def keys(self, tr: Tracer) -> list[Any]:
        entries = self._entries(tr)
        if not all(map(is_plain_key, self.real)):
            raise GraphBreak("this dict has keys that are compared by Python code")
        tr.guard(self.source, Test.KEYS, tuple(self.real))
        return list(dict.fromkeys([*(key for key in self.real if key not in entries.removed), *entries.stored]))

    def read(self, tr: Tracer) -> dict[Any, Var]:
        return {key: found for key in self.keys(tr) if (found := self.find(tr, key))}

    def store(self, tr: Tracer, items: Mapping[Any, Var]) -> None:
        entries = self._entries(tr)
        tr.write(self, Entries({**entries.stored, **items}, entries.removed))

    def remove(self, tr: Tracer, key: Any) -> Var | None:
        found, entries = self.find(tr, key), self._entries(tr)
        if found:
            stored = dict(entries.stored)
            stored.pop(key, None)
            tr.write(self, Entries(stored, entries.removed | {key} if self.source else entries.removed))
        return found

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        """A path that has not written a key of the original has the original's value for it."""
        plain = [each for each in contents if isinstance(each, Entries)]
        if len(plain) < len(contents) or len({each.removed for each in plain}) > 1:
            return contents
        keys = dict.fromkeys(key for each in plain for key in each.stored if key not in each.removed)
        originals = {key: found for key in keys if (found := self._original(tr, key))}
        return [Entries(originals | each.stored, each.removed) for each in plain]

    def recipe(self, out: Rebuilder) -> Make:
        cls = self.cls
        return out.mutable(self, lambda run: cls())

    def effect(self, out: Rebuilder, contents: Var) -> Fill:
        assert isinstance(contents, Entries)
        keys, values, removed, owner = list(contents.stored), out.all(contents.parts()), contents.removed, self.owner

        def fill(run: Any, real: Any) -> None:
            for key in removed:
                if key in real:
                    real.pop(key) if owner is None else type.__delattr__(owner, key)
            for key, value in zip(keys, values(run)):
                real.__setitem__(key, value) if owner is None else type.__setattr__(owner, key, value)

        return fill

    def lower(self, tr: Tracer) -> Any:
        if self.cls is not dict:
            return super().lower(tr)
        return {key: value.resolve(tr).lower(tr) for key, value in self.read(tr).items()}

    def length(self, tr: Tracer) -> Any:
        return len(self.keys(tr))

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return self.find(tr, key_of(tr, key)) or missing(tr, key)

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        self.store(tr, {key_of(tr, key): value})

    def del_item(self, tr: Tracer, key: Var) -> None:
        self.remove(tr, key_of(tr, key)) or missing(tr, key)

    def contains(self, tr: Tracer, item: Var) -> Any:
        return self.find(tr, key_of(tr, item)) is not None

    def iterate(self, tr: Tracer) -> Var:
        return DictView(self, "keys").iterate(tr)


def missing(tr: Tracer, key: Var) -> Var:
    from sot.variables.objects import ExceptionVar

    raise Raised(ExceptionVar(KeyError, [key]))


def new_dict(tr: Tracer, items: Mapping[Any, Var], cls: type = dict) -> DictVar:
    made = DictVar(cls, None)
    tr.write(made, Entries(dict(items)))
    return made


class DictView(Structure):
    """What `keys()`, `values()` or `items()` returns."""

    def __init__(self, owner: DictVar, method: str) -> None:
        super().__init__([owner])
        self.owner = owner
        self.method = method
        self.cls = type(getattr(owner.cls(), method)())

    def kind(self) -> Hashable:
        return self.owner, self.method

    def recipe(self, out: Rebuilder) -> Make:
        return out.applied(getattr(self.owner.cls, self.method), self.items)

    def at(self, tr: Tracer, key: Any) -> Var:
        if self.method == "keys":
            return tr.lift(key)
        value = self.owner.find(tr, key)
        assert value
        return value if self.method == "values" else TupleVar([tr.lift(key), value])

    def length(self, tr: Tracer) -> Any:
        return self.owner.length(tr)

    def contains(self, tr: Tracer, item: Var) -> Any:
        if self.method == "keys":
            return self.owner.contains(tr, item)
        return tr.call(tr.polyfill("contains"), [self, item]).resolve(tr).truth(tr)

    def iterate(self, tr: Tracer) -> Var:
        from sot.variables.iterators import DictIterator

        return DictIterator(tr, self)


class History(Var):
    """The contents of a set: the calls that made it. A set's order depends on them, and not on its items alone."""

    def __init__(self, calls: tuple[tuple[Any, tuple[Any, ...]], ...]) -> None:
        super().__init__()
        self.calls = calls

    def kind(self) -> Hashable:
        return History, repr(self.calls)


def replay(calls: Sequence[tuple[Any, tuple[Any, ...]]], target: set[Any]) -> set[Any]:
    for method, args in calls:
        method(target, *args)
    return target


class SetVar(Handle):
    """A set of constants that the trace made."""

    cls = set

    def __init__(self, tr: Tracer) -> None:
        super().__init__()
        tr.write(self, History(()))

    def _calls(self, tr: Tracer) -> tuple[tuple[Any, tuple[Any, ...]], ...]:
        history = tr.read(self).resolve(tr)
        assert isinstance(history, History)
        return history.calls

    def change(self, tr: Tracer, method: Any, *args: Any) -> Var:
        from sot.variables.constants import fold

        result = fold(tr, method, self.lower(tr), *args)
        tr.write(self, History((*self._calls(tr), (method, args))))
        return result

    def lower(self, tr: Tracer) -> Any:
        return replay(self._calls(tr), set())

    def recipe(self, out: Rebuilder) -> Make:
        return out.mutable(self, lambda run: set())

    def effect(self, out: Rebuilder, contents: Var) -> Fill:
        assert isinstance(contents, History)
        calls = contents.calls
        return lambda run, real: replay(calls, real)

    def length(self, tr: Tracer) -> Any:
        return len(self.lower(tr))

    def contains(self, tr: Tracer, item: Var) -> Any:
        return key_of(tr, item) in self.lower(tr)

    def iterate(self, tr: Tracer) -> Var:
        from sot.variables.iterators import DictIterator

        return DictIterator(tr, self)
