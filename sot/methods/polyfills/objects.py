"""What CPython does around the special methods of classes. The first argument of most is such a method's result."""

import operator
from typing import Any

from sot.methods.polyfills import rarely


def initialised(result: Any, instance: Any) -> Any:
    if result is not None:
        rarely()
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def construct(cls: type, init: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Profiled code calls it with the twin of `__init__`. It leaves no trace in a traceback."""
    try:
        instance: Any = object.__new__(cls)
        return initialised(init(instance, *args, **kwargs), instance)
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise


def needing_no_init(made: Any, cls: type, args: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    if type(made) is cls:
        return made
    rarely()
    return _initialise(made, cls, args, names)


def needing_init(made: Any, cls: type, init: Any, args: tuple[Any, ...]) -> Any:
    if type(made) is cls:
        return initialised(init(*prepended(made, args)), made)
    rarely()
    return _initialise(made, cls, args, ())


def prepended(first: Any, rest: tuple[Any, ...]) -> tuple[Any, ...]:
    return (first, *rest)


def _initialise(made: Any, cls: type, args: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    """`__new__` may give an instance of a subclass, or anything else."""
    if not type.__subclasscheck__(cls, type(made)):
        return made
    count = len(args) - len(names)
    return initialised(type(made).__init__(made, *args[:count], **dict(zip(names, args[count:]))), made)


def or_call(result: Any, method: Any, first: Any, second: Any) -> Any:
    return method(first, second) if result is NotImplemented else result


def or_unequal(result: Any, equals: Any, first: Any, second: Any) -> Any:
    return inverted(equals(first, second)) if result is NotImplemented else result


def inverted(result: Any) -> Any:
    """As `object.__ne__`."""
    return result if result is NotImplemented else False if result else True


def or_identity(result: Any, first: Any, second: Any, wanted: bool) -> Any:
    return (first is second) == wanted if result is NotImplemented else result


def or_refuse(result: Any, text: str, first: Any, second: Any) -> Any:
    if result is NotImplemented:
        rarely()
        raise TypeError(f"{text} '{type(first).__name__}' and '{type(second).__name__}'")
    return result


def as_length(result: Any) -> int:
    if type(result) is int and 0 <= result <= 0x7FFFFFFFFFFFFFFF:
        return result
    rarely()
    length = operator.index(result)
    if length < 0:
        raise ValueError("__len__() should return >= 0")
    if length >> 63:
        raise OverflowError("cannot fit 'int' into an index-sized integer")
    return int(length)


def as_truth(result: Any) -> bool:
    if type(result) is not bool:
        rarely()
        raise TypeError(f"__bool__ should return bool, returned {type(result).__name__}")
    return result


def as_iterator(result: Any) -> Any:
    if not is_iterator(result):
        rarely()
        raise TypeError(f"iter() returned non-iterator of type '{type(result).__name__}'")
    return result


def is_iterator(value: Any) -> bool:
    return any("__next__" in vars(base) for base in type(value).__mro__)


def as_none(result: Any) -> None:
    return None
