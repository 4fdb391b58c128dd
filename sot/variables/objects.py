"""Instances of classes, layers among them; exceptions; and `super()`."""

from __future__ import annotations

import types
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from sot.graph.guards import Applied, Attribute, Source, Test
from sot.ops import GraphBreak
from sot.variables.base import NULL, Handle, Outcome, Raised, Var
from sot.variables.dicts import DictVar, Entries, new_dict
from sot.variables.sequences import Structure, TupleVar

if TYPE_CHECKING:
    from sot.variables.rebuild import Fill, Make, Rebuilder
    from sot.variables.tracer import Tracer


def _namespace(instance: object) -> Any:
    return object.__getattribute__(instance, "__dict__")


class _Lacks:
    """Tests that a slot is empty."""

    def __init__(self, slot: Any) -> None:
        self.slot = slot
        self.__name__ = f"no {slot.__name__}"

    def __call__(self, instance: object) -> bool:
        try:
            self.slot.__get__(instance)
        except AttributeError:
            return True
        return False


class ObjectVar(Handle):
    """An instance of any class that has no tracker of its own. Its contents are the slots that the trace has set."""

    def __init__(self, cls: type, source: Source | None, real: object = None) -> None:
        super().__init__(source)
        self.cls = cls
        self.real = real
        self._untouched = Entries({})

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def _slots(self, tr: Tracer) -> dict[Any, Var]:
        entries = tr.read(self).resolve(tr)
        assert isinstance(entries, Entries)
        return entries.stored

    def instance_dict(self, tr: Tracer) -> Var | None:
        if not self.cls.__dictoffset__:
            return None
        if self.source is None:
            return self._slots(tr)["__dict__"]
        if not isinstance(getattr(tr.lookup(self.cls, "__dict__"), "value", None), _NATIVE_FIELDS):
            raise GraphBreak(f"{self.cls.__name__} hides its __dict__")
        plain = getattr(tr.lookup(self.cls, "__getattribute__"), "cls", None) is types.WrapperDescriptorType
        source = Attribute(self.source, "__dict__") if plain else Applied(self.source, _namespace)
        return tr.wrap(_namespace(self.real), source)

    def get_slot(self, tr: Tracer, slot: Any) -> Var | None:
        found = self._slots(tr).get(slot)
        if found is None and self.source is not None:
            if _Lacks(slot)(self.real):
                tr.guard(self.source, Test.SATISFIES, _Lacks(slot))
                return None
            tr.guard(source := Applied(self.source, slot.__get__, f"{self.source}.{slot.__name__}"), Test.PRESENT)
            return tr.lazy(slot.__get__(self.real), source)
        return None if found is None or (found.may_be(NULL) and found.resolve(tr) is NULL) else found

    def set_slot(self, tr: Tracer, slot: Any, value: Var) -> None:
        tr.write(self, Entries({**self._slots(tr), slot: value}))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "__dict__" and (names := self.instance_dict(tr)):
            return names
        return super().native_attr(tr, name)

    def recipe(self, out: Rebuilder) -> Make:
        cls: Any = self.cls
        create = types.SimpleNamespace.__new__ if issubclass(cls, types.SimpleNamespace) else object.__new__
        make = out.recipes[self] = out.once(lambda run: create(cls), fills := [])
        contents = out.heap[self]
        names = next(iter(getattr(contents, "options", {0: contents}).values())).stored.get("__dict__")
        if isinstance(names, DictVar):
            # The instance makes its own dict, which then is the one that everything else refers to.
            shared = out.of(names) if names in out.recipes else None
            if shared is None:
                out.recipes[names] = lambda run: _namespace(make(run))
                fill = out.by_case(out.heap[names], lambda each: names.effect(out, each))
                fills.append(lambda run, made: fill(run, _namespace(made)))
            else:
                fills.append(lambda run, made: object.__setattr__(made, "__dict__", shared(run)))
        fills.append(out.by_case(contents, lambda each: self.effect(out, each)))
        return make

    def effect(self, out: Rebuilder, contents: Var) -> Fill:
        assert isinstance(contents, Entries)
        slots = {slot: out.of(value) for slot, value in contents.stored.items() if slot != "__dict__"}
        empty = NULL.value

        def fill(run: Any, instance: object) -> None:
            for slot, make in slots.items():
                slot.__set__(instance, value := make(run))
                if value is empty:
                    slot.__delete__(instance)

        return fill


_NATIVE_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)


def new_object(tr: Tracer, cls: type) -> ObjectVar:
    made = ObjectVar(cls, None)
    tr.write(made, Entries({"__dict__": new_dict(tr, {})} if cls.__dictoffset__ else {}))
    return made


class ExceptionVar(Structure):
    """An exception of a class with no Python `__init__`. Its parts are its arguments."""

    def __init__(self, cls: type, args: Sequence[Var], known: bool = True, raised_at: Hashable = None) -> None:
        super().__init__(args)
        self.cls = cls
        self.known = known
        self.raised_at = raised_at

    def kind(self) -> Hashable:
        return self.cls, len(self.items), self.known, self.raised_at

    def recipe(self, out: Rebuilder) -> Make:
        if self.raised_at is not None:
            from sot.variables.tracer import Lesson

            # Only CPython can give it its traceback.
            out.tr.learn(Lesson.REAL_EXCEPTION, self.raised_at)
        return super().recipe(out)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return TupleVar(self.items) if name == "args" and self.known else super().native_attr(tr, name)


class TracebackVar(Structure):
    """Its one part is the exception, which no exit can rebuild."""

    cls = types.TracebackType


class SuperVar(Structure):
    """Parts: the class after which to look, and the instance or subclass."""

    cls = super

    def __init__(self, tr: Tracer, after: Var, owner: Var) -> None:
        super().__init__([after, owner])
        cls = after.constant(tr)
        self.on_class = issubclass(owner.cls, type) and isinstance(cls, type) and cls in tr.mro(owner.constant(tr))
        if not self.on_class and not (isinstance(cls, type) and cls in tr.mro(owner.cls)):
            raise Raised(TypeError)
