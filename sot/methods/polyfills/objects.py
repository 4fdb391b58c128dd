"""What CPython does around the special methods of classes. The first argument of most is such a method's result."""

from typing import Any

from sot.methods.polyfills import apply, rarely


def _likeness(value: Any, method: str = "", result: Any = None) -> Any:
    """An instance of a class with the same names, whose one method has that result, for CPython to complain of."""
    cls = type(value)
    return object.__new__(
        type(
            cls.__name__, (), {"__module__": cls.__module__, "__qualname__": cls.__qualname__, method: lambda _: result}
        )
    )


def initialised(result: Any, instance: Any) -> Any:
    if result is not None:
        rarely()
        type(_likeness(instance, "__init__", result))()
    return instance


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
    return initialised(apply(type(made).__init__, (made, *args), names), made)


def or_call(result: Any, method: Any, first: Any, second: Any) -> Any:
    return method(first, second) if result is NotImplemented else result


def or_unequal(result: Any, equals: Any, first: Any, second: Any) -> Any:
    return inverted(equals(first, second)) if result is NotImplemented else result


def inverted(result: Any) -> Any:
    """As `object.__ne__`."""
    return result if result is NotImplemented else False if result else True


def or_identity(result: Any, first: Any, second: Any, wanted: bool) -> Any:
    return (first is second) == wanted if result is NotImplemented else result


def or_refuse(result: Any, operation: Any, first: Any, second: Any) -> Any:
    if result is NotImplemented:
        rarely()
        operation(_likeness(first), _likeness(second))
    return result


def as_length(result: Any, owner: Any) -> int:
    if type(result) is int and 0 <= result <= 0x7FFFFFFFFFFFFFFF:
        return result
    rarely()
    return len(_likeness(owner, "__len__", result))


def as_truth(result: Any, owner: Any) -> bool:
    if type(result) is bool:
        return result
    rarely()
    return bool(_likeness(owner, "__bool__", result))


def as_number(result: Any, owner: Any, cls: type) -> Any:
    if type(result) is cls:
        return result
    rarely()
    return cls(_likeness(owner, f"__{cls.__name__}__", result))


def as_iterator(result: Any, owner: Any) -> Any:
    if not is_iterator(result):
        rarely()
        iter(_likeness(owner, "__iter__", result))
    return result


def is_iterator(value: Any) -> bool:
    return any("__next__" in vars(base) for base in type(value).__mro__)


def as_none(result: Any) -> None:
    return None
