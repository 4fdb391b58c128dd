"""Makes the objects that a trace has made, and reaches into those whose classes override the usual ways."""

from __future__ import annotations

import collections
import enum
import types
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sot import places


class Sentinel(enum.Enum):
    #: An unbound variable or an empty slot of the stack, in the frames that an exit rebuilds.
    EMPTY = enum.auto()
    #: What a polyfill gets in place of the next item of an iterator that has ended.
    DONE = enum.auto()


EMPTY = Sentinel.EMPTY


class Storage:
    """The entries of an instance of a subclass of `dict`, reached without the methods that it overrides."""

    __slots__ = ("base", "mapping")

    def __init__(self, mapping: Any) -> None:
        self.mapping = mapping
        self.base: Any = collections.OrderedDict if issubclass(type(mapping), collections.OrderedDict) else dict

    def __contains__(self, key: object) -> bool:
        return dict.__contains__(self.mapping, key)

    def __getitem__(self, key: object) -> Any:
        if key not in self:
            raise KeyError(key)
        return dict.get(self.mapping, key)

    def __setitem__(self, key: object, value: object) -> None:
        self.base.__setitem__(self.mapping, key, value)

    def __delitem__(self, key: object) -> None:
        self.base.__delitem__(self.mapping, key)

    def __len__(self) -> int:
        return dict.__len__(self.mapping)

    def __iter__(self) -> Any:
        return iter(self.keys())

    def keys(self) -> Any:
        return self.base.keys(self.mapping)

    def values(self) -> Any:
        return self.base.values(self.mapping)

    def items(self) -> Any:
        return self.base.items(self.mapping)


class ListStorage:
    """The items of an instance of a subclass of `list`, reached without the methods that it overrides."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner


def _forwarding(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda storage, *args: method(storage.owner, *args)


for _name in "__len__ __iter__ __reversed__ __getitem__ __setitem__ __delitem__ append extend insert".split():
    setattr(ListStorage, _name, _forwarding(vars(list)[_name]))


#: Among the names of the code through which a graph makes an opaque call.
RELAY_MARK = "<sot relay>"


class Failure:
    """Takes the place of an operand of an instruction that has raised, so that CPython raises the same from there."""

    __slots__ = ("errors",)

    def __init__(self, error: BaseException) -> None:
        link = error.__traceback__
        while link and RELAY_MARK not in link.tb_frame.f_code.co_names:
            link = link.tb_next
        object.__setattr__(self, "errors", [error.with_traceback(link and link.tb_next)])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Unlike `raise`, `throw` leaves the context alone, and a bare `raise` adds no frame to the traceback."""
        try:
            spent_generator().throw(object.__getattribute__(self, "errors").pop())
        except BaseException as error:
            assert error.__traceback__
            error.__traceback__ = error.__traceback__.tb_next
            raise


for (
    _name
) in """getattribute setattr getitem setitem contains enter exit iter next bool format neg pos invert lt le eq ne gt ge
        add sub mul matmul truediv floordiv mod pow lshift rshift and or xor""".split():
    setattr(Failure, f"__{_name}__", Failure.__call__)


def namespace_of(instance: object) -> Any:
    return object.__getattribute__(instance, "__dict__")


def define_function(code: types.CodeType, namespace: dict[str, Any], *parts: Any) -> Any:
    defaults, kwdefaults, closure, annotations, annotate, labels, names = parts
    function: Any = types.FunctionType(code, namespace, None, defaults, closure)
    function.__kwdefaults__ = kwdefaults
    if annotations:
        function.__annotations__ = dict(zip(annotations[::2], annotations[1::2]))
    if annotate:
        function.__annotate__ = annotate
    if names is not None:
        function.__dict__ = names
        for name, value in labels.items():
            setattr(function, name, value)
    return function


def bind_method(function: Any, owner: Any) -> Any:
    native = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    if isinstance(function, types.ClassMethodDescriptorType):
        return function.__get__(None, owner)
    if native and (owner is None or places.is_on_device(owner)):
        return getattr(owner, function.__name__)
    # Without the class, CPython crashes on methods that are told which class defines them.
    return function.__get__(owner, type(owner)) if native else types.MethodType(function, owner)


def context_method(manager: Any, name: str) -> Any:
    """As a `with` statement finds it. If it is missing, calling the result raises what that would."""
    cls = type(manager)
    if not (hasattr(cls, "__enter__") and hasattr(cls, "__exit__")):
        return partial(_refuse, manager)
    for base in cls.__mro__:
        if name in (names := vars(base)):
            bind = getattr(type(names[name]), "__get__", None)
            return bind(names[name], manager, cls) if bind else names[name]
    return partial(_refuse, manager)


def _refuse(manager: Any) -> None:
    with manager:
        pass


def spent_generator() -> Any:
    def nothing() -> Any:
        yield

    generator = nothing()
    generator.close()
    return generator


def enter_error_states(*layers: Any) -> None:
    for layer in layers:
        if isinstance(layer, dict):
            np.seterr(**layer)
        else:
            layer.__enter__()


def call_with(function: Callable[..., Any], keywords: tuple[str, ...], *args: Any) -> Any:
    """The last arguments have these names."""
    count = len(args) - len(keywords)
    return function(*args[:count], **dict(zip(keywords, args[count:])))


def call_method(owner: Any, name: str, *args: Any) -> Any:
    return getattr(owner, name)(*args)


def reshaped(array: Any, *sizes: int) -> Any:
    if places.is_on_device(array):
        return array.reshape(sizes)
    array.resize(sizes, refcheck=False)
    return array


def freeze(array: Any) -> None:
    """An array on a device cannot be read-only."""
    if not places.is_on_device(array):
        array.setflags(False)


def set_cell(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value
    if value is EMPTY:
        del cell.cell_contents


def set_slot(slot: Any, instance: object, value: Any) -> None:
    slot.__set__(instance, value)
    if value is EMPTY:
        slot.__delete__(instance)


def discard(delete: Callable[[Any, Any], None], owner: Any, key: Any) -> None:
    """Deletes an entry or an attribute, unless another thread has been first."""
    with suppress(KeyError, AttributeError):
        delete(owner, key)
