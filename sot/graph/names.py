"""Names by which another process finds the outside objects that a trace holds, and knows them to be unchanged."""

import collections
import contextlib
import enum
import functools
import gc
import hashlib
import importlib
import sys
import types
import zlib
from collections.abc import Iterator, Mapping, Sequence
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
TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])
_CACHED = type(functools.cache(id))
_DESCRIBED = (
    *(type(None), types.CodeType, types.FunctionType, types.MappingProxyType, TUPLE_FIELD),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, _CACHED),
)
#: Whether a class is a sequence or a mapping to `match`, is immutable, is made in Python and is abstract.
_CLASS_FLAGS = sum(1 << bit for bit in (5, 6, 8, 9, 20))
_IMMUTABLE = 1 << 8
#: What a class comes to hold when it is copied or looked at.
_CACHES = ("__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__")
#: The steps to what belongs to one object alone.
_PARTS = ("vars()", "mro()")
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


def _namespace(module: types.ModuleType) -> dict[str, Any]:
    """`vars` would make a lazy module load itself."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _members(thing: Any) -> Mapping[str, Any]:
    """What one step of a path leads to. No code of the user's runs for this."""
    cls: Any = type(thing)
    if issubclass(cls, types.ModuleType):
        return collections.ChainMap({"vars()": _namespace(thing)}, _namespace(thing))
    if issubclass(cls, type):
        names = type.__dict__["__dict__"].__get__(thing)
        # A class that C code has not yet readied has no namespace.
        return {} if names is None else {**names, "vars()": names, "mro()": thing.__mro__}
    if _is_globals(thing):
        # Those of a module are searched through the module.
        return {} if _is_modules(thing) else thing
    if cls is types.CodeType:
        return {f"co_consts[{k}]": x for k, x in enumerate(thing.co_consts) if type(x) in _NAMED_CONSTANTS}
    found = {name: getattr(thing, name) for name in _WRAPPED.get(cls, ())}
    if cls is type(np.sum):
        found["type()"] = cls
    if cls is types.FunctionType:
        cells = zip(thing.__code__.co_freevars, thing.__closure__ or ())
        found |= {f"<{name}>": contents for name, cell in cells for contents in gc.get_referents(cell)}
    is_wrapper = callable(thing) or issubclass(cls, types.DynamicClassAttribute)
    if is_wrapper and cls.__dictoffset__ and cls.__getattribute__ is object.__getattribute__:
        own = vars(thing).items()
        found |= {name: x for name, x in own if name in ("__wrapped__", "fget") or type(x) is types.FunctionType}
    return found


def _is_globals(thing: Any) -> bool:
    return type(thing) is dict and "__builtins__" in thing


def _is_modules(names: dict[str, Any]) -> bool:
    module = sys.modules.get(name) if type(name := names.get("__name__")) is str else None
    return issubclass(type(module), types.ModuleType) and vars(module) is names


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
        return _class(thing)
    if cls in _PLAIN:
        return spelling(thing)
    if cls in (tuple, set, frozenset):
        return list(map(_described, thing))
    if _is_globals(thing):
        builtins = x if type(x := thing["__builtins__"]) is dict else getattr(x, "__dict__", None)
        names = [_described(thing.get(name)) for name in ("__name__", "__package__")]
        return names, _is_modules(thing), builtins is vars(sys.modules["builtins"])
    if issubclass(cls, types.ModuleType):
        return thing.__name__, _qualified(cls)
    if cls is np.ufunc:
        return thing.__name__, thing.types
    if cls is _CACHED and type(parameters := vars(thing).get("cache_parameters")) is types.FunctionType:
        return _qualified(cls), parameters(), _described(vars(thing).get("__wrapped__"))
    if cls is TUPLE_FIELD:
        return _qualified(cls), thing.__reduce__()[1][0]
    if issubclass(cls, enum.Enum):
        return _qualified(cls), thing._name_
    inner = [_described(x) for x in _members(thing).values() if type(x) is types.FunctionType]
    is_native = cls.__module__ in ("builtins", "numpy") and hasattr(thing, "__qualname__")
    return _qualified(cls), _qualified(thing) if is_native else None, inner


def _class(cls: Any) -> Any:
    """A trace has guards on the attributes that it reads, but takes for granted which methods there are."""
    bases = [base for base in cls.__mro__ if not base.__flags__ & _IMMUTABLE]
    methods = [[(name, _member(x)) for name, x in vars(base).items() if name not in _CACHES] for base in bases]
    layout = cls.__name__, cls.__basicsize__, cls.__dictoffset__, cls.__flags__ & _CLASS_FLAGS
    members = vars(cls).get("_member_map_", {}) if issubclass(type(cls), enum.EnumType) else {}
    values = [(name, _constant(x._value_)) for name, x in members.items()]
    return list(map(_qualified, (type(cls), *cls.__mro__))), layout, values, methods


def _member(thing: Any) -> Any:
    """Guards cover the code that a trace follows, so a glance will do for the rest."""
    if type(thing) is types.FunctionType:
        return thing.__code__.co_qualname, zlib.crc32(thing.__code__.co_code)
    is_native = type(thing) in (types.WrapperDescriptorType, types.MethodDescriptorType)
    return type(thing).__name__, thing.__qualname__ if is_native else None


def is_described(thing: Any) -> bool:
    """Whether its digest and the guards of a trace cover all that the trace can know of it."""
    cls = type(thing)
    if cls in (tuple, frozenset):
        return all(map(is_described, thing))
    if cls is types.BuiltinFunctionType:
        return issubclass(type(thing.__self__), type)
    if issubclass(cls, enum.EnumType):
        return all(is_described(x._value_) for x in thing._member_map_.values())
    return cls in (*_PLAIN, *_DESCRIBED) or issubclass(cls, type | types.ModuleType) or _is_globals(thing)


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


def _digest_at(module: str, thing: object) -> str:
    """Our own classes need none, since nobody edits one without changing our source."""
    is_ours = module.startswith("sot.") and issubclass(type(thing), type) and thing.__module__ == module
    return "" if is_ours else digest_of(thing)


class Directory:
    """Names objects, and finds them again. `function` is the one that was traced."""

    def __init__(self, function: object, arguments: Sequence[object] = ()) -> None:
        self.function = function
        #: What paths can start from besides modules. Arguments lead to code alone, such as that of a lambda.
        self._roots = {"": function, **{f"<{k}>": x for k, x in enumerate(arguments) if callable(x)}}
        #: For each module that has been searched, the path to everything that it leads to, by identity.
        self._paths: dict[str, dict[int, tuple[str, ...]]] = {}
        #: The modules of what has been named. Code that was generated, as a dataclass's is, can only be found there.
        self._met: dict[str, None] = {}

    @functools.cached_property
    def _by_file(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name, module in list(sys.modules.items()):
            if issubclass(type(module), types.ModuleType) and type(file := _namespace(module).get("__file__")) is str:
                found[file].append(name)
        return found

    def name(self, thing: Any) -> Name:
        # In another process its name could lead to a twin of it, with other globals or another closure.
        if thing is self.function:
            return Name("", (), digest_of(thing))
        if type(self.function) is types.FunctionType and thing is self.function.__globals__:
            return Name("", ("__globals__",), digest_of(thing))
        if issubclass(type(thing), type):
            self._met |= dict.fromkeys(base.__module__ for base in thing.__mro__)
        if home := home_of(thing):
            self._met[home] = None
            own = thing.__name__ if type(thing) is np.ufunc else thing.__qualname__
            return Name(home, tuple(own.split(".")), _digest_at(home, thing))
        if type(thing) is tuple and thing and issubclass(type(thing[0]), type) and thing[0].__mro__ is thing:
            return self._part(thing[0], "mro()", thing)
        if thing is type(np.sum):
            return Name("numpy", ("sum", "type()"), digest_of(thing))
        for module in self._places(thing):
            if (path := self._path(module, thing)) is not None:
                self._met[module] = None
                if len(path) > 1 and path[-1] in _PARTS:
                    # The path may go through an alias, which can come to stand for something else.
                    return self._part(self._follow(module, path[:-1]), path[-1], thing)
                return Name(module, path, digest_of(thing))
        what = thing.__qualname__ if issubclass(type(thing), type | types.FunctionType) else type(thing).__name__
        raise Nameless(f"no name in a module leads to this {what}")

    def _part(self, owner: Any, step: str, thing: Any) -> Name:
        module, path, _ = self.name(owner)
        return Name(module, (*path, step), digest_of(thing))

    def _path(self, module: str, thing: Any) -> tuple[str, ...] | None:
        """Most things are where one would guess, which spares a search."""
        is_code = type(thing) is types.CodeType
        for guess in [(*thing.co_qualname.split("."), "__code__")] if is_code else [(), ("vars()",)]:
            with contextlib.suppress(KeyError):
                if self._follow(module, guess) is thing:
                    return guess
        return self._search(module).get(_identity(thing))

    def _places(self, thing: Any) -> Iterator[str]:
        cls: Any = type(thing)
        if cls is dict or issubclass(cls, types.ModuleType):
            own = [(thing if cls is dict else vars(thing)).get("__name__")]
        elif cls is types.CodeType:
            own = [*self._by_file.get(thing.co_filename, ())]
        elif cls is types.MappingProxyType:
            own = [thing.get("__module__")]
        elif issubclass(cls, type) or cls.__module__ in ("builtins", "numpy"):
            own = [getattr(getattr(thing, "__objclass__", thing), "__module__", None)]
        else:
            own = [cls.__module__]
        roots = self._roots if cls is types.CodeType else [""]
        met = [module for module in reversed([*self._met]) if module not in self._roots]
        for module in (*own, *roots, *met, *_ANONYMOUS):
            if type(module) is str and (module in roots or sys.modules.get(module)):
                yield module

    def _search(self, module: str) -> dict[int, tuple[str, ...]]:
        if module not in self._paths:
            root = self._follow(module, ())
            paths: dict[int, tuple[str, ...]] = {id(root): ()}
            reached = [root]
            for thing in reached:
                for step, member in list(_members(thing).items()):
                    if type(step) is str and _identity(member) not in paths:
                        paths[_identity(member)] = *paths[_identity(thing)], step
                        reached += [member] * (not issubclass(type(member), types.ModuleType))
            self._paths[module] = paths
        return self._paths[module]

    def _follow(self, module: str, path: tuple[str, ...]) -> Any:
        found: Any = self._roots[module] if module in self._roots else sys.modules[module]
        for step in path:
            found = _members(found)[step]
        return found

    def require(self, module: str) -> None:
        """Only our own modules and NumPy's are imported for it, since another could run the user's code."""
        if module.partition(".")[0] in ("sot", "numpy"):
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(module)
        if module not in self._roots and not sys.modules.get(module):
            raise Stale(f"there is no {module}")

    def find(self, name: Name) -> Any:
        self.require(name.module)
        try:
            found = self._follow(name.module, name.path)
        except KeyError:
            raise Stale(f"there is no {name}") from None
        if (digest_of(found) if name.digest else _digest_at(name.module, found)) != name.digest:
            raise Stale(f"{name} has changed")
        return found
