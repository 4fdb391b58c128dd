"""What a function's code, and that of the functions which it names, shows of its work before anything runs."""

from __future__ import annotations

import collections
import gc
import operator
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from sot.opcodes.decoding.flow import INTROSPECTIVE, Flow, flow_of
from sot.opcodes.decoding.instructions import Instruction, Opcode, Undecodable
from sot.opcodes.packages import DATA_MODULES, package_of
from sot.runtime.uses import Uses

_ARRAY_PACKAGES = frozenset("numpy scipy pandas xarray cupy dask".split())
#: Attributes that stand for no work on arrays.
_ARRAY_CONSTANTS = frozenset("inf nan pi e newaxis".split())
_ARRAY_METHODS = frozenset(
    "sum mean std var dot T reshape ravel astype any all argmax argmin argsort cumsum fill prod nonzero".split()
)
_DATA_NAMES = frozenset(
    """pop popleft appendleft add get setdefault insert remove discard items keys values sort sorted index split join
    heappush heappop heapreplace heappushpop bisect bisect_left bisect_right insort dict""".split()
)
_TABLE_NAMES = ("deque", "defaultdict", "Counter", "set")
_DATA_OPCODES = (Opcode.CONTAINS, Opcode.BUILD_MAP, Opcode.BUILD_SET, Opcode.MAP_ADD, Opcode.BUILD_CONST_KEY_MAP)
_SIZED_BY_ARGUMENT = frozenset("zeros ones empty full eye identity".split())
_OF_ANY_SIZE = frozenset("arange linspace logspace meshgrid mgrid tile repeat load loadtxt permutation".split())
_ON_OBJECTS = (Opcode.BINARY_SUBSCR, Opcode.STORE_SUBSCR, Opcode.STORE_ATTR)
_NAMING = (Opcode.LOAD_GLOBAL, Opcode.LOAD_ATTR)
_TABLES = (dict, set, frozenset, collections.deque)
#: How far into containers it looks, at how many items of each, and at how many functions.
_DEPTH, _ITEMS, _FUNCTIONS = 3, 3, 60
#: With more items than this, a container would not be traced item by item.
_BULK = 32
FEW, _SOME = 3, 30
#: On arrays of up to this many elements, a graph saves less than a break in each iteration costs.
SHORT = 256
_SIMPLE = frozenset({int, float, bool, complex, type(None)})


def _package_of(value: Any) -> str:
    cls = type(value)
    has_own = cls in (types.FunctionType, types.BuiltinFunctionType, type)
    module = vars(value).get("__name__") if cls is types.ModuleType else value.__module__ if has_own else cls.__module__
    return str(module).partition(".")[0]


def unwrapped(value: Any) -> Any:
    """The function inside a method, a cache or one of our decorators."""
    while True:
        cls = type(value)
        if cls in (types.MethodType, staticmethod, classmethod):
            value = value.__func__
        elif cls.__name__ in ("Jitted", "_lru_cache_wrapper") and cls.__module__ in ("sot.runtime.jit", "functools"):
            value = value.__wrapped__
        else:
            return value.fget if cls is property else value


@dataclass
class Survey:
    package: str | None
    #: Whether it has a loop or calls itself, and whether it does the latter.
    repeats: bool = False
    is_recursive: bool = False
    #: Other than comprehensions.
    has_loops: bool = False
    #: Whether what repeats uses dicts, sets, heaps and the like.
    uses_tables: bool = False
    #: Whether it is given many objects, or a long text.
    has_bulk: bool = False
    #: Whether it names a class other than Python's own, or what repeats uses items or sets attributes.
    uses_objects: bool = False
    #: Whether it is given an array or can make one before its last loop, and whether it is given one.
    has_arrays: bool = False
    is_given_arrays: bool = False
    #: How often what repeats names NumPy's functions and arrays' methods, and whether it may work on whole arrays.
    numpy_calls: int = 0
    array_methods: int = 0
    may_use_whole: bool = False
    #: Whether it may work on more of an array than a short row.
    may_use_long: bool = False
    #: Whether it names what only the tracer knows, such as `sot.psdb.in_sot`, or looks at its own frame.
    needs_tracer: bool = False
    #: Whether it names Python code of another package, which is not read.
    calls_library: bool = False
    #: Whether it names a function that the checking decorators are sure to refuse, which they do before it runs.
    has_effects: bool = False
    #: The variables, in any function, that hold lists or texts; arrays; and long arrays of short rows or of numbers.
    _lists: set[str] = field(default_factory=set)
    _arrays: set[str] = field(default_factory=set)
    _tall: set[str] = field(default_factory=set)
    #: The classes and modules in which attributes may be found.
    _classes: dict[int, Any] = field(default_factory=dict)
    _seen: set[tuple[int, bool]] = field(default_factory=set)
    _active: list[types.CodeType] = field(default_factory=list)

    @property
    def array_calls(self) -> int:
        """`np.sum` counts as a function and as a method."""
        return max(self.numpy_calls, self.array_methods * self.has_arrays)

    @property
    def has_array_work(self) -> bool:
        """A few calls gain less in a graph than a break in each iteration costs."""
        return self.array_calls > FEW * self.uses_tables or (self.has_arrays and self.may_use_whole)

    @property
    def has_little_array_work(self) -> bool:
        """So little that even all of it does not pay for a break in each iteration."""
        return not self.may_use_long and self.array_calls <= _SOME

    @property
    def has_instances(self) -> bool:
        return self.uses_objects and any(isinstance(each, type) for each in self._classes.values())

    @property
    def has_data(self) -> bool:
        """Whether its work is that of the method compiler."""
        return self.uses_tables or self.is_recursive or self.has_bulk or (self.uses_objects and not self.has_arrays)

    def look_at_variables(self, names: Iterable[str], values: Iterable[Any]) -> None:
        for name, value in zip(names, values):
            if type(value) in (list, tuple, str, bytes):
                self._lists.add(name)
            elif type(value) is np.ndarray:
                self._arrays.add(name)
                if SHORT < value.size <= SHORT * len(value):
                    self._tall.add(name)
                    value = value[:0]
            self.look_at(value)

    def look_at(self, value: Any, depth: int = _DEPTH) -> None:
        """It runs no code of the user's."""
        cls = type(value)
        if cls in _SIMPLE:
            return
        package = _package_of(value)
        self.has_arrays |= package in _ARRAY_PACKAGES
        if package in _ARRAY_PACKAGES and hasattr(cls, "ndim") and not issubclass(cls, np.generic):
            self.may_use_long |= cls is not np.ndarray or value.size > SHORT
        self.needs_tracer |= package == "sot" and cls.__name__ not in ("Jitted", "Pure", "Disable")
        items: Iterable[Any] = ()
        if cls in (str, bytes, bytearray):
            self.has_bulk |= len(value) > 8 * _BULK
        elif base := next((each for each in (list, tuple, *_TABLES) if issubclass(cls, each)), None):
            items = list(islice(dict.values(value) if base is dict else base.__iter__(value), _ITEMS))
            is_long = base.__len__(value) > _BULK
            self.has_bulk |= is_long and (base in _TABLES or type(next(iter(items))) not in _SIMPLE | {np.ndarray})
            self.uses_tables |= is_long and base in _TABLES
        owner = value if issubclass(cls, type) else cls
        if type.__getattribute__(owner, "__flags__") & 1 << 9 and package not in _ARRAY_PACKAGES:
            self._classes[id(owner)] = owner
            if owner is cls and not items:
                items = islice(_fields(value), 4 * _ITEMS)
        elif cls is types.ModuleType and package not in _ARRAY_PACKAGES:
            self._classes[id(value)] = value
        for each in items if depth else ():
            self.look_at(each, depth - 1)

    def read(self, flow: Flow, namespace: dict[str, Any], start: int = 0, *, repeats: bool = False) -> None:
        """The code from that instruction on. It `repeats` if it is called in a loop."""
        self._active.append(flow.code)
        self.needs_tracer |= bool((INTROSPECTIVE | {"globals"}) & set(flow.code.co_names))
        reachable = _reachable(flow, start)
        last = max(
            (flow.rank[pc] for pc in reachable if flow.around[pc] and flow.rank[pc] < len(flow.rank)), default=-1
        )
        is_top = len(self._active) == 1 and not repeats
        uses = Uses(flow)
        self._lists.update(uses.lists())
        for pc in sorted(reachable):
            each, in_loop = flow.instructions[pc], repeats or bool(flow.around[pc])
            self.repeats |= in_loop
            self.has_loops |= bool(flow.around[pc]) and not flow.code.co_name.startswith("<")
            self.uses_tables |= (each.op is Opcode.BUILD_MAP and not each.arg) or (
                each.op in _NAMING and each.arg in _TABLE_NAMES
            )
            if in_loop:
                self._note_repeated(each)
                self.may_use_whole |= uses.may_slice_an_array(pc, self._lists)
                self.may_use_whole |= is_top and uses.variable(pc) in self._arrays and uses.is_operand(pc)
            self.may_use_long |= (uses.variable(pc) in self._tall and not uses.takes_items(pc)) or _makes_long(uses, pc)
            if each.op is Opcode.LOAD_CONST and type(each.arg) is types.CodeType:
                self._read_code(each.arg, namespace, in_loop)
                self.is_recursive |= each.arg.co_name in each.arg.co_freevars
            elif each.op is Opcode.LOAD_GLOBAL and each.arg in namespace:
                value, following = namespace[each.arg], flow.instructions[pc + 1]
                if type(value) is types.ModuleType and following.op is Opcode.LOAD_ATTR:
                    if following.arg in _ARRAY_CONSTANTS:
                        continue
                    value = value if _package_of(value) in _ARRAY_PACKAGES else vars(value).get(following.arg)
                if _package_of(value) not in _ARRAY_PACKAGES or not is_top or flow.rank[pc] <= last or last < 0:
                    self.name(value, in_loop)
            elif each.op is Opcode.LOAD_ATTR:
                for method in self._methods(each.arg):
                    self.name(method, in_loop)
        self._active.pop()

    def _note_repeated(self, each: Instruction) -> None:
        name = each.arg if each.op in _NAMING else None
        self.uses_tables |= each.op in _DATA_OPCODES or name in _DATA_NAMES
        self.uses_objects |= each.op in _ON_OBJECTS
        is_product = each.op is Opcode.BINARY and each.arg in (operator.matmul, operator.imatmul)
        self.may_use_whole |= is_product
        self.array_methods += each.op is Opcode.LOAD_ATTR and name in _ARRAY_METHODS

    def _methods(self, name: str) -> Iterator[Any]:
        for owner in list(self._classes.values()):
            homes = (owner,) if type(owner) is types.ModuleType else owner.__mro__[:-1]
            yield from (found for home in homes if (found := vars(home).get(name)) is not None)

    def name(self, value: Any, repeats: bool) -> None:
        function = unwrapped(value)
        self.look_at(function)
        is_built_in = type(function) is types.BuiltinFunctionType and type(function.__self__) is types.ModuleType
        self.has_effects |= type(function).__name__ == "Disable" or (
            is_built_in and _package_of(function) not in DATA_MODULES
        )
        if _package_of(function) in _ARRAY_PACKAGES:
            self.numpy_calls += repeats and (callable(function) or type(function) is types.ModuleType)
        elif issubclass(type(function), type):
            self.uses_objects |= bool(function.__flags__ & 1 << 9) and not issubclass(function, BaseException)
            for method in list(vars(function).items()):
                if method[0].startswith("__") and type(method[1]) is types.FunctionType:
                    self.name(method[1], repeats)
        elif type(function) is types.FunctionType:
            code, namespace = function.__code__, function.__globals__
            for cell in function.__closure__ or ():
                if cell != types.CellType():
                    self.look_at(cell.cell_contents, 0)
            self.uses_objects |= namespace.get("__name__") == "random"
            self.calls_library |= package_of(code.co_filename, namespace) not in (None, self.package)
            if package_of(code.co_filename, namespace) in (None, self.package) and self._read_code(
                code, namespace, repeats
            ):
                self._active.append(code)
                for cell in function.__closure__ or ():
                    if cell != types.CellType():
                        self.name(cell.cell_contents, repeats or bool(flow_of(code).loops))
                self._active.pop()

    def _read_code(self, code: types.CodeType, namespace: dict[str, Any], repeats: bool) -> bool:
        """Whether it was new."""
        if any(code is each for each in self._active) and code.co_name not in ("__init__", "forward", "__call__"):
            self.is_recursive = self.repeats = repeats = True
        if (id(code), repeats) in self._seen or (id(code), True) in self._seen:
            return False
        self._seen.add((id(code), repeats))
        self.needs_tracer |= len(self._seen) > 2 * _FUNCTIONS and self.has_arrays
        try:
            if len(self._seen) <= 2 * _FUNCTIONS:
                self.read(flow_of(code), namespace, repeats=repeats)
                return True
        except Undecodable:
            self.needs_tracer |= not self._active
        return False


def _fields(instance: Any) -> Iterator[Any]:
    """Asking for `__dict__` would make one, and so slow the instance down."""
    for each in gc.get_referents(instance):
        yield from each.values() if type(each) is dict else () if issubclass(type(each), type) else (each,)


def _reachable(flow: Flow, start: int) -> set[int]:
    if not start:
        return flow.reachable - {flow.end}
    found, pending = set[int](), [start]
    while pending:
        if (pc := pending.pop()) not in found and pc != flow.end:
            found.add(pc)
            each = flow.instructions[pc]
            pending += [each.arg] if each.op is Opcode.LATCH else flow.successors(pc)
    return found


def _makes_long(uses: Uses, pc: int) -> bool:
    each = uses.flow.instructions[pc]
    if each.op is Opcode.LOAD_ATTR and each.arg in _SIZED_BY_ARGUMENT:
        return not (type(size := uses.first_argument(pc)) is int and size <= SHORT)
    return each.op is Opcode.LOAD_ATTR and each.arg in _OF_ANY_SIZE


def of_call(function: types.FunctionType, values: Sequence[Any]) -> Survey:
    survey = Survey(package_of(function.__code__.co_filename, function.__globals__))
    count, defaults = function.__code__.co_argcount, function.__defaults__ or ()
    survey.look_at_variables(function.__code__.co_varnames[:count], values)
    for value in (*values[count:], *defaults):
        survey.look_at(value)
    survey.is_given_arrays = survey.has_arrays
    survey.name(function, False)
    for each in filter(callable, (*values, *defaults)):
        survey.name(each, survey.repeats)
    return survey


def of_frame(flow: Flow, namespace: dict[str, Any], pc: int, values: Sequence[Any]) -> Survey:
    survey = Survey(package_of(flow.code.co_filename, namespace))
    contents = [x.cell_contents if type(x) is types.CellType and x != types.CellType() else x for x in values]
    survey.look_at_variables(chain(flow.names, repeat("")), contents)
    survey.uses_tables |= any(issubclass(type(each), _TABLES) for each in contents)
    survey.read(flow, namespace, pc)
    for each in filter(callable, contents):
        survey.name(each, survey.repeats)
    return survey
