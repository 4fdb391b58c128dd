"""Instances of classes, layers among them, and `super()`."""

from __future__ import annotations

import collections
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

from sot.graph.guards import Applied, Attribute, Field, Source, Test
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.variables.concrete.objects import ListStorage, Storage, namespace_of, set_slot
from sot.variables.concrete.questions import as_tuple, lacks_slot
from sot.variables.containers.dicts import DictVar, Entries, new_dict
from sot.variables.containers.sequences import ListVar, TupleVar
from sot.variables.state.base import IMMUTABLE_TYPE, NULL, Handle, Outcome, Raised, Structure, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.runtime_objects import RuntimeVar

NATIVE_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
DEFAULT_FACTORY = vars(collections.defaultdict)["default_factory"]
#: The classes written in C whose instances, and those of their subclasses, have nothing that the trace cannot hold.
PLAIN_BASES = (collections.OrderedDict, collections.defaultdict, dict, list, types.SimpleNamespace, object)


def native_base(cls: type) -> Any:
    """The nearest class written in C, which decides what instances hold."""
    while cls.__base__ and not cls.__flags__ & IMMUTABLE_TYPE:
        new = vars(cls).get("__new__")
        if type(new) is types.BuiltinFunctionType and new.__self__ is cls:
            break
        cls = cls.__base__
    return cls


class ObjectVar(Handle):
    """An instance of any class that has no tracker of its own.

    Its contents are the slots that the trace has set, by their descriptors. A new one also has its dicts and its list
    there, by the function that gets each from the real object, and its items under `tuple` if it is one.
    """

    def __init__(self, cls: type, source: Source | None, real: object = None) -> None:
        super().__init__(source)
        self.cls = cls
        self.real = real
        self._untouched = Entries({})
        self.attached: dict[Callable[[Any], Any], Handle] = {}
        self._originals: dict[Any, Var] = {}

    def start(self, tr: Tracer, slots: dict[Any, Var]) -> ObjectVar:
        """Gives a new instance its contents."""
        for access, present in ((namespace_of, self.cls.__dictoffset__), (Storage, issubclass(self.cls, dict))):
            if present:
                self._adopt(new_dict(tr, {}), access)
        if issubclass(self.cls, list):
            self._own_list(tr, (ListStorage, tr.evaluator.site())).replace(tr, [])
        tr.write(self, Entries({**self.attached, **slots}))
        return self

    def _adopt(self, part: DictVar, access: Callable[[Any], Any]) -> None:
        part.holder, part.access, self.attached[access] = self, access, part

    def _own_list(self, tr: Tracer, origin: Hashable, source: Source | None = None, real: Any = ()) -> ListVar:
        if (Lesson.RUN_TIME_LIST, origin) in tr.lessons:
            raise GraphBreak(f"this {self.cls.__name__} is a list that is long or varies in length", "use a plain list")
        part = self.attached[ListStorage] = ListVar(origin, source, real)
        part.holder = self
        return part

    def initial(self, tr: Tracer) -> Var:
        return self._untouched

    def _slots(self, tr: Tracer) -> dict[Any, Var]:
        entries = tr.read(self).resolve(tr)
        assert isinstance(entries, Entries)
        return entries.stored

    def instance_dict(self, tr: Tracer) -> Var | None:
        if self.cls is threading.local and self.source:
            # Each call gets that of its own thread.
            return tr.wrap(vars(self.real), Applied(self.source, vars))
        if self.source is None or not self.cls.__dictoffset__:
            return self.attached.get(namespace_of)
        field = tr.lookup(self.cls, "__dict__")
        if not (isinstance(field, ConstVar) and field.cls in NATIVE_FIELDS):
            raise GraphBreak(f"{self.cls.__name__} hides its __dict__")
        plain = getattr(tr.lookup(self.cls, "__getattribute__"), "cls", None) is types.WrapperDescriptorType
        source = Attribute(self.source, "__dict__") if plain else Applied(self.source, namespace_of)
        names = tr.wrap(namespace_of(self.real), source)
        if not isinstance(names, DictVar):
            raise GraphBreak(f"the __dict__ of a {self.cls.__name__} is not a plain dict")
        return names

    def storage(self, tr: Tracer) -> DictVar:
        """The entries of an instance of a subclass of `dict`."""
        if native_base(self.cls) not in PLAIN_BASES[:3]:
            raise GraphBreak(f"a method of dicts is called on a {self.cls.__name__}")
        if Storage not in self.attached:
            assert self.source
            self._adopt(DictVar(dict, Applied(self.source, Storage, str(self.source)), Storage(self.real)), Storage)
        return expect(self.attached[Storage], DictVar)

    def sequence(self, tr: Tracer) -> Var:
        """The items of an instance of a subclass of `list` or `tuple`, as a plain one."""
        if native_base(self.cls) is tuple:
            found = self.source and tr.wrap(as_tuple(self.real), Applied(self.source, as_tuple, str(self.source)))
            return found or self._slots(tr)[tuple].resolve(tr)
        if native_base(self.cls) is not list or self.cls is list:
            raise GraphBreak(f"a method that is written in C is called on a {self.cls.__name__}")
        if ListStorage not in self.attached:
            assert self.source
            source = Applied(self.source, ListStorage, str(self.source))
            self._own_list(tr, source, source, ListStorage(self.real))
        return self.attached[ListStorage]

    def has_slot(self, field: Any, *, writable: bool = False) -> bool:
        """Whether a descriptor written in C only stores and loads an object."""
        if type(field) is not types.MemberDescriptorType or not issubclass(self.cls, field.__objclass__):
            return False
        declared = field is DEFAULT_FACTORY or "__slots__" in vars(field.__objclass__)
        return declared or (self.source is not None and not writable and field.__name__ != "__dict__")

    def get_slot(self, tr: Tracer, slot: Any) -> Var | None:
        found = self._slots(tr).get(slot) or self._original(tr, slot)
        return None if found.may_be(NULL) and found.resolve(tr) is NULL else found

    def _original(self, tr: Tracer, slot: Any) -> Var:
        if self.source is None:
            return NULL
        if slot not in self._originals:
            if lacks_slot(self.real, slot):
                tr.ask(self.source, self.real, lacks_slot, slot, name=f"that {self.source} lacks {slot.__name__}")
                return NULL
            tr.guard(source := Field(self.source, slot), Test.PRESENT)
            self._originals[slot] = tr.lazy(slot.__get__(self.real), source)
        return self._originals[slot]

    def set_slot(self, tr: Tracer, slot: Any, value: Var) -> None:
        tr.write(self, Entries({**self._slots(tr), slot: value}))

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        """A path that has not set a slot has what was there before."""
        plain = [each.stored for each in contents if isinstance(each, Entries)]
        if len(plain) < len(contents):
            return contents
        slots = dict.fromkeys(slot for each in plain for slot in each)
        return [Entries({slot: each.get(slot) or self._original(tr, slot) for slot in slots}) for each in plain]

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name == "__dict__" and (names := self.instance_dict(tr)):
            return names
        return super().native_attr(tr, name)

    def recipe(self, out: Rebuilder) -> Recipe:
        given = [out.constant(self.cls)]
        if issubclass(self.cls, tuple):
            given.append(out.by_case(out.contents(self), lambda contents: out.of(contents.stored[tuple])))
        return out.call(native_base(self.cls).__new__, *given)

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        parts = [out.filling(part, out.call(get, made), out.contents(part)) for get, part in self.attached.items()]
        return [*parts, *super().fills(out, made)]

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        assert isinstance(contents, Entries)
        made_with = (*self.attached, tuple)
        return [
            out.call(set_slot if value.may_be(NULL) else type(slot).__set__, out.constant(slot), target, out.of(value))
            for slot, value in contents.stored.items()
            if slot not in made_with
        ]

    def stores(self, contents: Var) -> list[Source] | None:
        assert isinstance(contents, Entries) and self.source
        return [Field(self.source, slot) for slot in contents.stored]


def new_object(tr: Tracer, cls: type) -> ObjectVar:
    return ObjectVar(cls, None).start(tr, {DEFAULT_FACTORY: NONE} if issubclass(cls, collections.defaultdict) else {})


def plain_sequence(tr: Tracer, var: Var, cls: type) -> Var:
    """A list or a tuple with the same items, and without the methods that a subclass overrides."""
    if isinstance(var, ObjectVar) and issubclass(var.cls, cls):
        return var.sequence(tr)
    if cls is tuple:
        return expect(var, TupleVar) if var.cls is tuple else TupleVar(expect(var, TupleVar).items)
    return var if isinstance(var, RuntimeVar) and var.cls is list else expect(var, ListVar)


class SuperVar(Structure):
    """Parts: the class after which to look, and the instance or subclass."""

    cls = super

    def __init__(self, tr: Tracer, after: Var, owner: Var) -> None:
        super().__init__([after, owner])
        if not issubclass(after.cls, type):
            raise Raised(TypeError)
        cls = after.constant(tr)
        self.on_class = issubclass(owner.cls, type) and cls in tr.mro(owner.constant(tr))
        if not self.on_class and cls not in tr.mro(owner.cls):
            raise GraphBreak(f"super() is given a {owner.cls.__name__}, which is no {cls.__name__}")
