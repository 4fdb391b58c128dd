"""The tracker of a wrapper, and what it needs of the model of its library."""

from __future__ import annotations

import operator
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sot.graph.guards import Applied, Source, Test, fixed
from sot.graph.printer import name_of
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, Sym
from sot.ops.signals import Unsupported
from sot.variables.concrete.wrappers.labels import has_signature, shadows
from sot.variables.objects.functions import MethodVar, OutsideFunction
from sot.variables.polyfills import wrappers
from sot.variables.state.base import Modelled, Outcome, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


@dataclass(frozen=True, eq=False)
class Wrapped:
    """A wrapper as rules see it."""

    data: Any
    labels: Any = None
    #: None for a masked array that has none, and for any other wrapper.
    mask: Any = None
    #: Whether the library would show that mask, or `nomask` in the place of one that is all false. It may be a `Sym`.
    has_mask: Any = np.False_


class Contents(Structure):
    """Parts: the data, and if there is a mask, that and `has_mask`."""

    def __init__(self, parts: Sequence[Var], labels: Hashable) -> None:
        super().__init__(parts)
        self.labels = labels

    @staticmethod
    def of(tr: Tracer, x: Wrapped) -> Contents:
        return Contents([*map(tr.lift, [x.data] if x.mask is None else [x.data, x.mask, x.has_mask])], x.labels)

    def kind(self) -> Hashable:
        return Contents, self.labels, *(part.kind() for part in self.items)

    def wrapped(self, tr: Tracer) -> Wrapped:
        data, *masking = (part.resolve(tr).lower(tr) for part in self.items)
        return Wrapped(data, self.labels, *masking)


def polyfill(name: str) -> OutsideFunction:
    return OutsideFunction(getattr(wrappers, name), None)


@contextmanager
def or_opaque(what: str, cls: type) -> Iterator[None]:
    """What a model does not cover is left to the library."""
    try:
        yield
    except Unsupported:
        raise GraphBreak(
            f"{what} is left to {cls.__module__.partition('.')[0]} for this {cls.__name__}",
            "the work around it is compiled; to compile this too, use plain arrays",
        ) from None


def signature(tr: Tracer, source: Source, real: Any, signature_of: Callable[[Any], Any], name: str = "") -> Any:
    found = signature_of(real)
    name = name or f"that {source} has {'no model' if found is None else 'labels of the same kinds'}"
    tr.guard(Applied(source, has_signature, name, (signature_of, found)), Test.IS, True)
    if found is None:
        raise Unsupported
    return found


def guarded_options(tr: Tracer, library: str, read: Callable[[Any], Any]) -> Any:
    return signature(tr, fixed(read, library), None, read, f"that {library} has the same options")


class LibraryVar(Modelled):
    """An object of a library whose code is never traced."""

    cls: Any

    def __init__(self, cls: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(source)
        self.cls, self.real = cls, real

    def is_unpatched(self, tr: Tracer, name: str) -> bool:
        """Whether the class has by that name what the library gave it, if anything."""
        found = tr.lookup(self.cls, name)
        real = getattr(found, "real", getattr(found, "value", None))
        if found is None or type(real) in (types.MethodDescriptorType, types.WrapperDescriptorType):
            return True
        tr.guard(found.source, Test.IS, real)
        real = real.fget if type(real) is property else real
        home = real.__globals__.get("__name__") if type(real) is types.FunctionType else type(real).__module__
        return str(home).partition(".")[0] in (self.cls.__module__.partition(".")[0], "builtins")

    def attribute(self, tr: Tracer, name: str) -> Outcome:
        with or_opaque(f"the attribute {name!r}", self.cls):
            if self.source and self.cls.__dictoffset__ and not name.startswith("_"):
                tr.g.require(not tr.ask(self.source, self.real, shadows, name))
            if name == "__class__":
                return ConstVar(self.cls)
            if self.is_unpatched(tr, name) and (known := self.modelled_attribute(tr, name)):
                return known
            # The call is what the library gets.
            found = tr.lookup(self.cls, name)
            if found and (isinstance(found, OutsideFunction) or found.cls is types.MethodDescriptorType):
                return MethodVar(found, self)
            raise Unsupported

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        return None

    def set_attribute(self, tr: Tracer, name: str, value: Var) -> None:
        with or_opaque(f"setting the attribute {name!r}", self.cls):
            tr.g.require(name == "name" and self.is_unpatched(tr, name) and self.is_unpatched(tr, "__setattr__"))
            self.rename(tr, value.resolve(tr))

    def rename(self, tr: Tracer, name: Var) -> None:
        raise Unsupported

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        """For a `BoundMethod`."""
        raise Unsupported

    def truth(self, tr: Tracer) -> Any:
        with or_opaque("the truth value", self.cls):
            raise Unsupported

    def override(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        with or_opaque(f"{name_of(function)}()", self.cls):
            return self.modelled_call(tr, function, args, kwargs)

    def modelled_call(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        raise Unsupported

    def get_item(self, tr: Tracer, key: Var) -> Var:
        with or_opaque("indexing", self.cls):
            tr.g.require(self.is_unpatched(tr, "__getitem__"))
            return self.select(tr, key)

    def set_item(self, tr: Tracer, key: Var, value: Var) -> Outcome | None:
        with or_opaque("assigning to items", self.cls):
            tr.g.require(self.is_unpatched(tr, "__setitem__"))
            return self.assign(tr, key, value.resolve(tr))

    def select(self, tr: Tracer, key: Var) -> Var:
        raise Unsupported

    def assign(self, tr: Tracer, key: Var, value: Var) -> Outcome | None:
        raise Unsupported


class WrapperVar(LibraryVar, ABC):
    """One that holds an array. Its contents are `Contents`."""

    #: The methods that have models.
    methods: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, cls: type, source: Source | None = None, real: Any = None) -> None:
        super().__init__(cls, source, real)
        #: For a column or the like, the object that has it and its key there. An exit takes it from that.
        self.member_of: tuple[Var, Hashable] | None = None
        #: Whether another wrapper would have to learn of a write.
        self.is_lent = False
        #: Whether the library's array may be another with the same values, so that a write to this one could be lost.
        self.is_copy = False
        self._original: Contents | None = None

    def holding(self, tr: Tracer, x: Wrapped) -> WrapperVar:
        """A new one of its class."""
        made = type(self)(self.cls)
        made.keep(tr, x)
        return made

    def keep(self, tr: Tracer, x: Wrapped) -> None:
        tr.is_process_bound = True
        tr.write(self, Contents.of(tr, x))

    def initial(self, tr: Tracer) -> Var:
        if self._original is None:
            assert self.source
            with or_opaque("arithmetic", self.cls):
                self._original = self.unpack(tr, self.source)
        return self._original

    @abstractmethod
    def unpack(self, tr: Tracer, source: Source) -> Contents:
        """The contents of an outside one."""

    @abstractmethod
    def build(self, out: Rebuilder, contents: Contents) -> Recipe: ...

    def wrapped(self, tr: Tracer) -> Wrapped:
        return expect(tr.read(self).resolve(tr), Contents).wrapped(tr)

    def data(self, tr: Tracer) -> Sym:
        data: Sym = self.wrapped(tr).data
        return data

    def recipe(self, out: Rebuilder) -> Recipe:
        if self.member_of:
            return out.call(operator.getitem, out.of(self.member_of[0]), out.constant(self.member_of[1]))
        return out.by_case(out.contents(self), lambda contents: self.build(out, contents))

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        return []

    def allocation(self, tr: Tracer) -> object:
        """A library may hand out the same member each time."""
        return None if self.member_of else super().allocation(tr)

    def likeness(self, contents: Var) -> Hashable:
        return None if self.member_of or self.is_lent or self.is_copy else (self.cls, contents.kind())

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        if name in ("shape", "ndim", "size", "dtype"):
            return tr.lift(getattr(self.data(tr), name))
        return BoundMethod([self, ConstVar(name)]) if name in self.methods else None

    def as_array(self, tr: Tracer) -> Any:
        return self.data(tr)

    def length(self, tr: Tracer) -> Any:
        return tr.lift(self.data(tr)).length(tr)


class BoundMethod(Structure):
    """Parts: a `LibraryVar`, and the name of one of its methods that has a model."""

    cls = types.MethodType

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(getattr, self.items)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        owner, name = self.items[0].resolve(tr), self.items[1].resolve(tr).constant(tr)
        assert isinstance(owner, LibraryVar)
        with or_opaque(f"{name}()", owner.cls):
            return owner.call_method(tr, name, [owner, *(x.resolve(tr) for x in args)], kwargs)
