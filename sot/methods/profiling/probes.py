"""What a profiled function calls as it runs."""

from __future__ import annotations

import inspect
import itertools
import types
import weakref
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sot.methods import memoised
from sot.methods.profiling import special
from sot.methods.support import caches
from sot.opcodes.decoding.instructions import Instruction

#: How many values a probe looks at when it is new, and after an exit.
FIRST_LOOKS = 24
#: Past this many classes or callees, a site is taken to have any.
MOST_KINDS = 8
#: The lengths of the vectors that live in registers. From eight on, NumPy sums in another order.
_SHORT = range(2, 8)
_LOOK = object()
_LASTING = (type, types.MethodDescriptorType, np.ufunc, type(np.sum))
_NAMED = (type, types.BuiltinFunctionType, types.MethodDescriptorType)
_MOST_SPREAD, _MOST_LAYOUTS = 12, 3
#: Those that native code may inline with the function that they call, each with the place of that among its arguments.
_CALLING_BACK: dict[int, int | str] = {id(each): "key" for each in (min, max, sorted, list.sort)}
_CALLING_BACK |= {id(each): 0 for each in (map, filter, itertools.takewhile, reduce)} | {id(itertools.accumulate): 1}


class Big:
    """Stands for the class of an int that needs more than 64 bits."""


class Odd:
    """Stands for a class whose metaclass compares or hashes it, so that no set of ours may hold it."""


def class_of(value: Any) -> type:
    cls = type(value)
    meta: Any = type(cls)
    if meta is not type and (meta.__eq__ is not object.__eq__ or meta.__hash__ is not object.__hash__):
        return Odd
    return Big if cls is int and not -(1 << 63) < value < 1 << 63 else cls


def is_steady(function: types.FunctionType) -> bool:
    """Whether it holds none of a call's data, so that it may be kept."""
    has_defaults = function.__defaults__ or function.__kwdefaults__
    return not (function.__closure__ or (has_defaults and "<locals>" in function.__code__.co_qualname))


class Looks(list[object]):
    """What code holds of a probe, which it calls through this. CPython skips an empty list at little cost."""

    __slots__ = ("__call__",)
    __call__: Callable[[Any], Any]
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


class Vector(NamedTuple):
    element: Any
    length: int


class Sample(NamedTuple):
    """The first array that a probe has seen."""

    element: Any
    shape: tuple[int, ...]
    is_packed: bool = True
    #: Whether all have had its shape and class of elements.
    is_steady: bool = True
    #: Whether all have had at least its rank and class of elements.
    is_typical: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def vector(self) -> Vector | None:
        is_short = self.is_steady and len(self.shape) == 1 and self.shape[0] in _SHORT
        return Vector(self.element, *self.shape) if is_short else None


class Probe:
    """Notes the classes of one value. Now and then it shows the value to the `watcher`."""

    __slots__ = ("__weakref__", "classes", "longest", "looks", "sample", "watcher")

    def __init__(self, watcher: Callable[[Any], None] = lambda value: None) -> None:
        self.classes: set[type] = set()
        #: The greatest size of an array.
        self.longest = 0
        self.sample: Sample | None = None
        self.watcher, self.looks = watcher, Looks()
        self.looks.__call__ = weakref.proxy(self)
        self.arm(FIRST_LOOKS)

    def arm(self, looks: int) -> None:
        self.looks[:looks] = [_LOOK] * looks

    def __call__(self, value: Any) -> Any:
        del self.looks[-1:]
        if len(self.classes) <= MOST_KINDS:
            if (cls := class_of(value)) not in self.classes or len(self.looks) % 8 == 7:
                self.watcher(value)
            if self.classes and cls not in self.classes:
                # Where there are two classes there are often more.
                self.arm(10 * FIRST_LOOKS)
            self.classes.add(cls)
            if cls is np.ndarray:
                self.longest = max(self.longest, value.size)
                first = self.sample or Sample(value.dtype.type, value.shape, value.flags.c_contiguous)
                is_alike = (value.dtype.type, value.shape) == first[:2]
                is_typical = first.is_typical and (value.dtype.type, value.ndim) == (first.element, first.rank)
                self.sample = first if is_alike else first._replace(is_steady=False, is_typical=is_typical)

    @property
    def vector(self) -> Vector | None:
        return self.sample and self.sample.vector

    def swapped(self, value: Any, twin: special.Twin | None) -> Any:
        if twin and twin.is_lasting:
            self.arm(1)
        return twin.function if twin else value


class CatchProbe(Probe):
    """Shows every exception to the `watcher`."""

    __slots__ = ()

    def __call__(self, value: Any) -> Any:
        del self.looks[-1:]
        self.watcher(value)


class Layout(NamedTuple):
    cls: type
    size: int
    #: For a dict.
    names: tuple[str, ...]


class LayoutProbe(Probe):
    """Notes the few layouts of what a call spreads with `*` or `**`, each with the classes of its items."""

    __slots__ = ("has_others", "layouts")

    def __init__(self) -> None:
        super().__init__()
        self.layouts: dict[Layout, list[set[type]]] = {}
        self.has_others = False

    def __call__(self, value: Any) -> Any:
        del self.looks[-1:]
        cls = class_of(value)
        if cls not in (tuple, list, dict) or len(value) > _MOST_SPREAD:
            self.has_others = True
            return
        names = tuple(value) if cls is dict else ()
        if any(type(name) is not str for name in names):
            self.has_others = True
            return
        items = list(value.values() if cls is dict else value)
        layout = Layout(cls, len(items), names)
        # Code tells them apart by class and size alone.
        self.has_others |= any(each[:2] == layout[:2] and each != layout for each in self.layouts)
        self.has_others |= layout not in self.layouts and len(self.layouts) == _MOST_LAYOUTS
        if not self.has_others:
            for classes, item in zip(self.layouts.setdefault(layout, [set() for _ in items]), items):
                classes.add(class_of(item))


class Target(NamedTuple):
    """What a call has been made of: the code and globals of a function, or else any callable."""

    callee: Any
    globals: dict[str, Any] | None = None
    #: The class of what it was bound to, or None if it was not a method.
    owner: type | None = None

    @staticmethod
    def of(callee: Any) -> Target:
        """For what is no Python function. It keeps no instance alive, and so may have no callee."""
        if type(callee) is types.BuiltinMethodType and not isinstance(callee.__self__, types.ModuleType | type | None):
            owner = type(callee.__self__)
            found = (vars(cls).get(callee.__name__) for cls in owner.__mro__)
            methods = (each for each in found if type(each) is types.MethodDescriptorType)
            return Target(
                next((each for each in methods if each.__get__(callee.__self__, owner) == callee), None), None, owner
            )
        is_lasting = type(callee) is types.BuiltinFunctionType and not isinstance(callee.__self__, type)
        return Target(callee if is_lasting or issubclass(type(callee), _LASTING) else None)


class OperandProbe(Probe):
    """Gives what is to take the place of the first operand of an instruction that may call a special method."""

    __slots__ = ("instruction", "twin_of")

    def __init__(self, instruction: Instruction, twin_of: Callable[[Any], special.Twin | None]) -> None:
        super().__init__()
        self.instruction, self.twin_of = instruction, twin_of

    def __call__(self, value: Any) -> Any:
        del self.looks[-1:]
        return self.swapped(value, special.operand(self.instruction, value, self.twin_of))


class CallProbe(Probe):
    """Notes the callees of one call, and gives what is to be called instead. It stays armed if that is another."""

    __slots__ = (
        "cached",
        "calls",
        "has_bound",
        "has_twins",
        "held",
        "items",
        "known",
        "redirect",
        "special_twin",
        "substitute",
        "targets",
    )

    def __init__(
        self,
        redirect: Callable[[types.FunctionType, int], Any],
        substitute: Callable[[Any], Any],
        special_twin: Callable[[Any], special.Twin | None],
    ) -> None:
        super().__init__()
        self.redirect, self.substitute, self.calls = redirect, substitute, 0
        #: Whether it has sent calls to the twin of a function that is no generator.
        self.has_twins = False
        #: A few functions with no closure, each with its code and its twin.
        self.known: dict[types.FunctionType, tuple[types.CodeType, types.FunctionType]] = {}
        self.special_twin = special_twin
        #: For a callee that calls back: the classes of some items of each argument.
        self.items: dict[int, set[type]] = {}
        #: The function inside the `lru_cache` that it last called.
        self.cached: Target | None = None
        self.has_bound = False
        #: If it has called a `partial`: for the arguments and the keywords of that. The targets are its functions.
        self.held: tuple[LayoutProbe, ...] = ()
        self.targets: dict[tuple[int, bool], Target] = {}

    def __call__(self, callee: Any) -> Any:
        if type(callee) is partial and type(callee.func) is not partial:
            return self._through_partial(callee)
        is_bound = type(callee) is types.MethodType
        function = callee.__func__ if is_bound else callee
        if type(function) is types.FunctionType:
            code, twin = self.known.get(function, (None, function))
            if code is function.__code__ and twin.__defaults__ is function.__defaults__:
                self.calls += 1
                return types.MethodType(twin, callee.__self__) if is_bound else twin
            if (id(function.__code__), is_bound) not in self.targets:
                self._note(Target(function.__code__, function.__globals__, type(callee.__self__) if is_bound else None))
        elif type(function := self.substitute(function)) is types.FunctionType:
            self._note(Target(None if is_bound else callee))
        elif function is not (callee.__func__ if is_bound else callee):
            # A decorator of ours around a cache.
            self._into_cache(function)
            self._note(Target(None))
            return types.MethodType(function, callee.__self__) if is_bound else function
        else:
            del self.looks[-1:]
            self._note(target := Target.of(callee))
            if id(target.callee) in _CALLING_BACK:
                return partial(self._with_twin, _CALLING_BACK[id(target.callee)], callee)
            if caches.is_served(wrapper := callee.__func__ if is_bound else callee):
                self._into_cache(wrapper)
            stand_in = special.callee(callee, self.special_twin)
            self.has_twins |= bool(stand_in) and not issubclass(type(callee), type)
            self.calls += 1
            return self.swapped(callee, stand_in)
        self.calls += 1
        twin = self.redirect(function, self.calls)
        if twin is None:
            del self.looks[-1:]
            return callee
        has_room = len(self.known) < MOST_KINDS
        if has_room and twin is not function and is_steady(function) and not function.__code__.co_kwonlyargcount:
            self.known[function] = function.__code__, twin
        self.has_twins |= twin is not function and not function.__code__.co_flags & inspect.CO_GENERATOR
        return types.MethodType(twin, callee.__self__) if is_bound else twin

    def _through_partial(self, callee: partial[Any]) -> Any:
        self.held = self.held or (LayoutProbe(), LayoutProbe())
        if self.calls < FIRST_LOOKS or not self.calls % FIRST_LOOKS:
            for probe, value in zip(self.held, (callee.args, callee.keywords)):
                probe(value)
        function = self(callee.func)
        return callee if function is callee.func else partial(function, *callee.args, **callee.keywords)

    def _into_cache(self, cached: Any) -> None:
        function = self.substitute(own := memoised.function_of(cached))
        if type(function) is not types.FunctionType:
            return
        self.cached = Target(function.__code__, function.__globals__) if function is own else None
        self.has_bound = caches.is_bounded(cached)
        if id(cached) not in memoised.lent and (twin := self.redirect(function, FIRST_LOOKS)):
            memoised.lend(cached, twin)
            self.arm(FIRST_LOOKS)

    def _with_twin(self, place: int | str, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        for k, each in enumerate(args):
            if type(each) is list or type(each) is tuple:
                self.items.setdefault(k, set()).update(map(class_of, (*each[:4], *each[-2:])))
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        function = given.get(place)
        if type(function) is types.FunctionType:
            given[place] = self.redirect(function, FIRST_LOOKS) or function
        elif type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
            twin = self.redirect(function.__func__, FIRST_LOOKS) or function.__func__
            given[place] = types.MethodType(twin, function.__self__)
        elif caches.is_served(function):
            self._into_cache(function)
        return callee(*[given.pop(k) for k in range(len(args))], **given)

    def _note(self, target: Target) -> None:
        if len(self.targets) <= MOST_KINDS:
            self.targets.setdefault((id(target.callee), target.owner is not None), target)


class SpreadingCallProbe(CallProbe):
    """An error in spreading the arguments names the callee, and so what takes its place has its name."""

    __slots__ = ()

    def __call__(self, callee: Any) -> Any:
        found = super().__call__(callee)
        if type(found) is partial and issubclass(type(callee), _NAMED):
            vars(found).update(__qualname__=callee.__qualname__, __module__=getattr(callee, "__module__", None))
        return found


class Ticker:
    """`tick` is a C function that gives False a number of times, and True from then on."""

    def __init__(self) -> None:
        self.tick = partial(next, iter(()), True)
        self._wound, self._left = 0, itertools.repeat(False, 0)

    def wind(self, ticks: int) -> int:
        """Returns how many ticks have passed since the last time."""
        passed = self._wound - self._left.__length_hint__()
        self._wound, self._left = ticks, itertools.repeat(False, ticks)
        self.tick.__setstate__((next, (self._left, True), None, None))  # type: ignore[attr-defined]
        return passed
