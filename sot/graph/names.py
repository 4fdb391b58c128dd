"""Names by which another process finds the outside objects that a trace holds, and knows them to be unchanged."""

import enum
import functools
import gc
import hashlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sot.graph.constants import spelling
from sot.graph.ufuncs import MODULES, library_of

_BOUND = (types.MethodType, types.BuiltinMethodType)
#: Where the classes have names that `builtins` claims but does not list.
_ANONYMOUS = ("builtins", "types", "_collections_abc", "sys")
#: The attributes in which objects of these classes keep what they wrap.
_WRAPPED: dict[type, tuple[str, ...]] = {
    types.FunctionType: ("__code__", "__globals__"),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    functools.partial: ("func",),
    type(np.sum): ("_implementation",),
    **dict.fromkeys((classmethod, staticmethod), ("__func__",)),
    types.MethodType: ("__func__", "__self__"),
}
#: No copy will do for these: a copy of a set could have another order.
_NAMED_CONSTANTS = (types.CodeType, frozenset)
_PLAIN = (bool, int, float, complex, str, bytes)
_CODE_FIELDS = """co_code co_names co_varnames co_cellvars co_freevars co_flags co_argcount co_posonlyargcount
    co_kwonlyargcount co_exceptiontable co_linetable co_firstlineno co_filename co_qualname""".split()


class Nameless(Exception):
    """Another process could not tell this object from others."""


class Stale(Exception):
    """A name leads to nothing, or to something other than it did."""


class Name(NamedTuple):
    #: Empty where the path starts from the function that was traced, which need have no name.
    module: str
    #: The parts of a qualified name. It may go on into a wrapper, a closure or a function's code.
    path: tuple[str, ...]
    #: A hash of what the object is, and of its code.
    digest: str

    def __str__(self) -> str:
        return ".".join([self.module or "<function>", *self.path])


def home_of(thing: Any) -> str | None:
    """The module of a function or a class, if it is found there under its own name."""
    if type(thing) is np.ufunc:
        return MODULES[library] if (library := library_of(thing)) else None
    if not (isinstance(thing, type) or (callable(thing) and hasattr(type(thing), "__get__")) or type(thing) in _BOUND):
        return None
    owner = thing.__objclass__ if type(thing) in (types.MethodDescriptorType, types.WrapperDescriptorType) else thing
    found = sys.modules.get(home := getattr(owner, "__module__", ""))
    for step in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return home if found is thing else None


def _members(thing: Any) -> dict[str, Any]:
    """What one step of a path leads to. No code of the user's runs for this."""
    cls: Any = type(thing)
    if issubclass(cls, types.ModuleType):
        return {**vars(thing), "vars()": vars(thing)}
    if issubclass(cls, type):
        names = type.__dict__["__dict__"].__get__(thing)
        return {**names, "vars()": names, "mro()": thing.__mro__}
    if cls is types.CodeType:
        return {f"co_consts[{k}]": x for k, x in enumerate(thing.co_consts) if type(x) in _NAMED_CONSTANTS}
    found = {name: getattr(thing, name) for name in _WRAPPED.get(cls, ())}
    if cls is types.FunctionType:
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or ())
        found |= {f"<{name}>": contents for name, cell in cells for contents in gc.get_referents(cell)}
    if callable(thing) and cls.__dictoffset__ and cls.__getattribute__ is object.__getattribute__:
        found |= {name: x for name, x in vars(thing).items() if name == "__wrapped__"}
    return found


def _identity(thing: object) -> int:
    """Each look at the namespace of a class gives a new proxy."""
    return id(gc.get_referents(thing)[0] if type(thing) is types.MappingProxyType else thing)


def _described(thing: Any) -> Any:
    cls = type(thing)
    if cls is types.CodeType:
        return [getattr(thing, field) for field in _CODE_FIELDS], [_constant(x) for x in thing.co_consts]
    if cls is types.FunctionType:
        return thing.__globals__.get("__name__"), thing.__qualname__, _described(thing.__code__)
    if issubclass(cls, type):
        methods = [(name, _described(x)) for name, x in vars(thing).items() if type(x) is types.FunctionType]
        members = [(x.name, _constant(x.value)) for x in thing] if cls is enum.EnumType else ()
        return list(map(_qualified, (cls, *thing.__mro__))), thing.__basicsize__, thing.__dictoffset__, methods, members
    if cls in _PLAIN:
        return spelling(thing)
    if cls in (tuple, set, frozenset):
        return list(map(_described, thing))
    if cls is dict:
        return thing.get("__name__")
    if issubclass(cls, types.ModuleType) or cls is np.ufunc:
        return thing.__name__
    inner = [_described(x) for x in _members(thing).values() if type(x) is types.FunctionType]
    is_native = cls.__module__ in ("builtins", "numpy") and hasattr(thing, "__qualname__")
    return _qualified(cls), _qualified(thing) if is_native else None, inner


def _qualified(thing: Any) -> tuple[str | None, str]:
    return getattr(thing, "__module__", None), thing.__qualname__


def _constant(value: Any) -> Any:
    """The hash of a function's code must not vary with the order that this process gives a set."""
    if type(value) in (tuple, frozenset):
        items = list(map(_constant, value))
        return items if type(value) is tuple else sorted(map(repr, items))
    return repr(value) if type(value) is slice else _described(value)


def digest_of(thing: object) -> str:
    """Alike in every process, until the source that makes the object changes."""
    return hashlib.sha256(ascii(_described(thing)).encode()).hexdigest()[:32]


class Directory:
    """Names objects, and finds them again. `function` is the one that was traced."""

    def __init__(self, function: object) -> None:
        self.function = function
        #: For each module that has been searched, the path to everything that it leads to, by identity.
        self._paths: dict[str, dict[int, tuple[str, ...]]] = {}
        #: The modules of what has been named. Code that was generated, as a dataclass's is, can only be found there.
        self._met: dict[str, None] = {}

    def name(self, thing: Any) -> Name:
        if issubclass(type(thing), type):
            self._met |= dict.fromkeys(base.__module__ for base in thing.__mro__)
        if home := home_of(thing):
            self._met[home] = None
            own = thing.__name__ if type(thing) is np.ufunc else thing.__qualname__
            return Name(home, tuple(own.split(".")), digest_of(thing))
        for module in self._places(thing):
            if (path := self._search(module).get(_identity(thing))) is not None:
                self._met[module] = None
                return Name(module, path, digest_of(thing))
        what = thing.__qualname__ if issubclass(type(thing), type | types.FunctionType) else type(thing).__name__
        raise Nameless(f"no name in a module leads to this {what}")

    def _places(self, thing: Any) -> Iterator[str]:
        cls: Any = type(thing)
        if cls is dict or issubclass(cls, types.ModuleType):
            own = [(thing if cls is dict else vars(thing)).get("__name__")]
        elif cls is types.CodeType:
            modules = [(name, x) for name, x in list(sys.modules.items()) if issubclass(type(x), types.ModuleType)]
            own = [name for name, module in modules if vars(module).get("__file__") == thing.co_filename]
        elif issubclass(cls, type) or cls.__module__ in ("builtins", "numpy"):
            own = [getattr(getattr(thing, "__objclass__", thing), "__module__", None)]
        else:
            own = [cls.__module__]
        for module in (*own, "", *reversed([*self._met]), *_ANONYMOUS):
            if type(module) is str and (not module or module in sys.modules):
                yield module

    def _search(self, module: str) -> dict[int, tuple[str, ...]]:
        if module not in self._paths:
            root = sys.modules[module] if module else self.function
            paths: dict[int, tuple[str, ...]] = {id(root): ()}
            reached = [root]
            for thing in reached:
                for step, member in _members(thing).items():
                    if type(step) is str and _identity(member) not in paths:
                        paths[_identity(member)] = *paths[_identity(thing)], step
                        reached += [member] * (not issubclass(type(member), types.ModuleType))
            self._paths[module] = paths
        return self._paths[module]

    def find(self, name: Name) -> Any:
        """Only our own modules and NumPy's are imported for it, since another could run the user's code."""
        try:
            if name.module.partition(".")[0] in ("sot", "numpy"):
                importlib.import_module(name.module)
            found: Any = sys.modules[name.module] if name.module else self.function
            for step in name.path:
                found = _members(found)[step]
        except (KeyError, ModuleNotFoundError):
            raise Stale(f"there is no {name}") from None
        if digest_of(found) != name.digest:
            raise Stale(f"{name} has changed")
        return found
