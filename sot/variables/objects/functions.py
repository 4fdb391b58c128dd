"""Python functions, their cells, and bound methods."""

from __future__ import annotations

import inspect
import types
from collections.abc import Hashable, Sequence
from typing import Any

from sot.graph.guards import Attribute, Fixed, Item, Source, Test, fixed
from sot.graph.recipes import Recipe
from sot.variables import polyfills
from sot.variables.concrete.objects import bind_method, define_function, set_cell
from sot.variables.concrete.questions import is_empty_cell
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.sequences import TupleVar
from sot.variables.state.base import NULL, Handle, Invoke, Outcome, Raised, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar

#: What `functools.wraps` copies, which has no bearing on a call, and the classes that each takes.
_LABELS: dict[str, Any] = {
    "__name__": str,
    "__qualname__": str,
    "__doc__": object,
    "__module__": object,
    "__annotations__": dict,
    "__annotate__": (types.FunctionType, type(None)),
    "__type_params__": tuple,
}
#: A function with one of these codes is traced as its polyfill, which takes the values of the closure first.
STAND_INS: dict[types.CodeType, types.FunctionType] = {}


class CellVar(Handle):
    cls = types.CellType

    def __init__(self, source: Source | None = None, real: Any = None) -> None:
        super().__init__(source)
        self.real = real
        self._original: Var | None = None

    def initial(self, tr: Tracer) -> Var:
        if self._original is None:
            assert self.source
            if is_empty_cell(self.real):
                tr.guard(self.source, Test.SATISFIES, is_empty_cell)
                self._original = NULL
            else:
                tr.guard(source := Attribute(self.source, "cell_contents"), Test.PRESENT)
                self._original = tr.lazy(self.real.cell_contents, source)
        return self._original

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(types.CellType)

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.call(set_cell, target, out.of(contents))]

    def stores(self, contents: Var) -> list[Source] | None:
        assert self.source
        return [Attribute(self.source, "cell_contents")]


def new_cell(tr: Tracer, contents: Var) -> CellVar:
    cell = CellVar()
    tr.write(cell, contents)
    return cell


class FunctionVar(Var):
    cls = types.FunctionType
    code: types.CodeType
    globals: dict[str, Any]

    def attribute(self, tr: Tracer, name: str) -> Var:
        """`__defaults__`, `__kwdefaults__` or `__closure__`."""
        raise NotImplementedError

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        return Invoke(self, args, kwargs)

    def closure(self, tr: Tracer) -> list[Var]:
        return list(self.attribute(tr, "__closure__").parts()) if self.code.co_freevars else []

    def bind(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> list[Var]:
        """The values of the parameters, in the order of the code's variables."""
        code = self.code
        count, names = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        given, spare = dict(zip(names[:count], args)), {}
        for name, value in kwargs.items():
            if name not in names[code.co_posonlyargcount :]:
                spare[name] = value
            elif name in given:
                raise Raised(TypeError)
            else:
                given[name] = value
        values = [given.get(name) or self._default(tr, name, k - count) for k, name in enumerate(names)]
        if code.co_flags & inspect.CO_VARARGS:
            values.append(TupleVar(args[count:]))
        elif len(args) > count:
            raise Raised(TypeError)
        if code.co_flags & inspect.CO_VARKEYWORDS:
            values.append(new_dict(tr, spare))
        elif spare:
            raise Raised(TypeError)
        return values

    def _default(self, tr: Tracer, name: str, from_end: int) -> Var:
        defaults = self.attribute(tr, "__defaults__" if from_end < 0 else "__kwdefaults__")
        if isinstance(defaults, TupleVar) and 0 < -from_end <= len(defaults.items):
            return defaults.items[from_end]
        if isinstance(defaults, DictVar) and (found := defaults.find(tr, name)):
            return found
        raise Raised(TypeError)


class OutsideFunction(FunctionVar):
    """It is guarded by its code, so closures of one factory share a trace, and the cache holds none of them.

    With no source it is one of ours or NumPy's, and needs no guards.
    """

    def __init__(self, real: types.FunctionType, source: Source | None) -> None:
        super().__init__(source)
        self.real = real
        self.code, self.globals = real.__code__, real.__globals__

    def kind(self) -> Hashable:
        return self if self.source else self.real

    def permanent(self) -> Fixed:
        return fixed(self.real, "a constant function")

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.constant(self.real)

    def _base(self) -> Source:
        return self.source or fixed(self.real, self.real.__name__)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        if self.source:
            tr.guard(Attribute(self.source, "__code__"), Test.IS, self.code)
            if not hasattr(self.source, "identity"):
                tr.guard(Attribute(self.source, "__globals__"), Test.IS, self.globals)
        if stand_in := STAND_INS.get(self.code):
            values = [tr.read(expect(cell.resolve(tr), CellVar)) for cell in self.closure(tr)]
            return Invoke(OutsideFunction(stand_in, None), [*values, *args], kwargs)
        return Invoke(self, args, kwargs)

    def attribute(self, tr: Tracer, name: str) -> Var:
        value = getattr(self.real, name)
        if name == "__closure__":
            cells = Attribute(self._base(), name)
            return TupleVar([tr.lazy(cell, Item(cells, k)) for k, cell in enumerate(value)])
        trusted = polyfills.owns(self.globals) or (self.source is None and name == "__defaults__")
        return tr.wrap(value, None if trusted else Attribute(self._base(), name))

    def instance_dict(self, tr: Tracer) -> Var | None:
        return tr.wrap(vars(self.real), Attribute(self._base(), "__dict__"))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        # Reading annotations that have been put off evaluates them.
        deferred = name == "__annotations__" and getattr(self.real, "__annotate__", None)
        if deferred or name not in (*_LABELS, "__defaults__", "__kwdefaults__", "__code__", "__dict__", "__globals__"):
            return super().native_attr(tr, name)
        return tr.wrap(getattr(self.real, name), Attribute(self._base(), name))


class NewFunction(FunctionVar, Structure):
    """A function that the trace defined.

    Its parts are the attributes in `NAMES`, where "<labels>" is a dict of those among `_LABELS` that have been set.
    """

    NAMES = ("__defaults__", "__kwdefaults__", "__closure__", "__annotations__", "__annotate__", "<labels>", "__dict__")

    def __init__(self, tr: Tracer, code: types.CodeType, globals: dict[str, Any]) -> None:
        # No code can get hold of the function behind a comprehension, so it needs nothing in the heap.
        hidden = code.co_varnames[:1] == (".0",)
        Structure.__init__(self, [NONE] * 5 + [NONE if hidden else new_dict(tr, {}) for _ in range(2)])
        self.code, self.globals = code, globals

    def kind(self) -> Hashable:
        return id(self.code), id(self.globals)

    def allocation(self, tr: Tracer) -> object:
        return self.attribute(tr, "__dict__")

    def with_attribute(self, name: str, value: Var) -> Var:
        return self.with_parts([value if each == name else part for each, part in zip(self.NAMES, self.items)])

    def attribute(self, tr: Tracer, name: str) -> Var:
        return self.items[self.NAMES.index(name)].resolve(tr)

    def instance_dict(self, tr: Tracer) -> Var | None:
        return self.attribute(tr, "__dict__")

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name in ("__defaults__", "__kwdefaults__", "__dict__"):
            return self.attribute(tr, name)
        if name == "__code__":
            return ConstVar(self.code)
        if name not in _LABELS:
            return super().native_attr(tr, name)
        labels = expect(self.attribute(tr, "<labels>"), DictVar)
        if found := labels.find(tr, name):
            return found
        if name == "__annotate__":
            return self.attribute(tr, name)
        if name == "__annotations__":
            if self.attribute(tr, "__annotate__") is not NONE:
                return super().native_attr(tr, name)
            pairs = self.attribute(tr, name).parts()
            made = new_dict(tr, {key.constant(tr): value for key, value in zip(pairs[::2], pairs[1::2])})
            labels.store(tr, {name: made})
            return made
        cells = tuple(types.CellType() for _ in self.code.co_freevars)
        return tr.lift(getattr(types.FunctionType(self.code, self.globals, closure=cells), name))

    def native_set_attr(self, tr: Tracer, name: str, value: Var) -> Outcome | None:
        if value is NULL or name not in _LABELS or not issubclass(value.resolve(tr).cls, _LABELS[name]):
            return super().native_set_attr(tr, name, value)
        expect(self.attribute(tr, "<labels>"), DictVar).store(tr, {name: value})
        return None

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(define_function, out.constant(self.code), out.constant(self.globals), *map(out.of, self.items))


class MethodVar(Structure):
    """Parts: the function, and the object that it is bound to."""

    def __init__(self, function: Var, owner: Var, source: Source | None = None) -> None:
        super().__init__([function, owner], source)
        native = function.cls in (types.MethodDescriptorType, types.ClassMethodDescriptorType)
        wrapper = function.cls is types.WrapperDescriptorType
        self.cls = types.BuiltinMethodType if native else types.MethodWrapperType if wrapper else types.MethodType

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(bind_method, self.items)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        return self.items[0].resolve(tr).call(tr, [self.items[1], *args], kwargs)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        if name in ("__func__", "__self__"):
            return self.items[name == "__self__"]
        if name in ("__name__", "__doc__"):
            return tr.call(ConstVar(getattr), [self.items[0], ConstVar(name)])
        return super().native_attr(tr, name)
