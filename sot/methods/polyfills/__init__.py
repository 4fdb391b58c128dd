"""Python functions that stand for C code which calls back into Python. They are inlined like the user's."""

from typing import Any


def is_true(value: Any) -> bool:
    return True if value else False


def is_false(value: Any) -> bool:
    return False if value else True


def context_methods(manager: Any) -> tuple[Any, Any]:
    """Its `__exit__` and `__enter__`, as `with` finds them."""
    found = [next((vars(cls)[name] for cls in type(manager).__mro__ if name in vars(cls)), None) for name in _WITH]
    if any(each is None for each in found):
        with manager:
            pass
    leave, enter = (type(x).__get__(x, manager, type(manager)) if hasattr(type(x), "__get__") else x for x in found)  # type: ignore[union-attr]
    return leave, enter


_WITH = ("__exit__", "__enter__")


def apply(function: Any, values: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    """The names are those of the last values."""
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:])))


def relay(function: Any, values: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    return apply(function, values, names)


class Departure:
    """Native code leaves to CPython at a call of one, until the `Guess` of that name is given up. It does nothing."""

    def __init__(self, guess: str) -> None:
        self.guess = guess

    def __call__(self) -> None:
        pass


rarely, unreached = Departure("MODEL"), Departure("UNREACHED")
