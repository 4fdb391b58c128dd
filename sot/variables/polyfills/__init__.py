"""Python's own protocols and builtins, written in Python so that they can be traced.

A break or a side exit inside a function that one of these has called resumes it in CPython, so each must behave as
the original does. Where it would raise an error of its own, the original runs instead.
"""

import math
import operator
from typing import Any

#: Since 3.12, `sum` compensates for rounding where it adds floats.
_COMPENSATED = sum([0.1] * 10) == 1.0
_COMPENSATES_INTS = sum([0.5, 2**53, 1, 1]) != 0.5 + 2**53 + 1 + 1


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    return initialise(instance, *args, **kwargs) if cls in type(instance).__mro__ else instance


def initialise(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = type(instance).__init__(instance, *args, **kwargs)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def first_implemented(calls: Any, fallback: Any) -> Any:
    for method, other in calls:
        result = method(other)
        if result is not NotImplemented:
            return result
    if fallback is NotImplemented:
        raise TypeError("unsupported operand type(s)")
    return fallback


def inverted(equals: Any, other: Any) -> Any:
    result = equals(other)
    return result if result is NotImplemented else not result


def get_or_fall_back(getattribute: Any, getattr_: Any, name: str) -> Any:
    try:
        return getattribute(name)
    except AttributeError:
        pass
    return getattr_(name)


def getattr_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def has_attribute(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True


def match_attributes(subject: Any, names: Any) -> Any:
    found: Any = ()
    for name in names:
        try:
            found += (getattr(subject, name),)
        except AttributeError:
            return None
    return found


def next_or(advance: Any, default: Any) -> Any:
    try:
        return advance()
    except StopIteration:
        return default


def first_or(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    return default


def first(iterator: Any) -> Any:
    for item in iterator:
        return item
    raise StopIteration


def enumerate_next(iterator: Any, number: int, done: Any) -> Any:
    for item in iterator:
        return number, item
    return done


def zip_next(iterators: Any, strict: bool, done: Any) -> Any:
    items: Any = ()
    for iterator in iterators:
        for item in iterator:
            items += (item,)
            break
        else:
            if strict and (items or any(True for other in iterators[1:] for _ in other)):
                raise ValueError("zip() arguments differ in length")
            return done
    return items or done


def map_next(function: Any, iterators: Any, done: Any) -> Any:
    items = zip_next(iterators, False, None)
    return done if items is None else function(*items)


def filter_next(function: Any, iterator: Any, done: Any) -> Any:
    for item in iterator:
        if item if function is None else function(item):
            return item
    return done


def matches(a: Any, b: Any) -> Any:
    """How containers compare their items: `a is b or a == b`. The tracer answers this one itself."""
    return a is b or bool(a == b)


def contains(iterable: Any, wanted: Any) -> bool:
    for item in iterable:
        if matches(item, wanted):
            return True
    return False


def index(sequence: Any, wanted: Any, /) -> int:
    for position, item in enumerate(sequence):
        if matches(item, wanted):
            return position
    raise ValueError(f"{wanted!r} is not in list")


def count(sequence: Any, wanted: Any, /) -> int:
    found = 0
    for item in sequence:
        if matches(item, wanted):
            found += 1
    return found


def remove(items: Any, wanted: Any, /) -> None:
    del items[index(items, wanted)]


def compare_sequences(compare: Any, a: Any, b: Any) -> Any:
    equality = compare is operator.eq or compare is operator.ne
    if not (equality and type(a) is list and len(a) != len(b)):
        for x, y in zip(a, b):
            if not matches(x, y):
                return compare is operator.ne if equality else compare(x, y)
    return compare(len(a), len(b))


def dicts_equal(compare: Any, a: Any, b: Any) -> bool:
    if len(a) == len(b):
        for key in a:
            if key not in b or not matches(a[key], b[key]):
                break
        else:
            return compare is operator.eq
    return compare is operator.ne


def extend(items: Any, iterable: Any, /) -> None:
    for item in iterable:
        items.append(item)


def extended(items: Any, iterable: Any) -> Any:
    items.extend(iterable)
    return items


def to_list(iterable: Any) -> Any:
    items: list[Any] = []
    extend(items, iterable)
    return items


def update(target: Any, other: Any = (), /, **named: Any) -> Any:
    if hasattr(other, "keys"):
        for key in other.keys():
            target[key] = other[key]
    else:
        for key, value in other:
            target[key] = value
    for key in named:
        target[key] = named[key]
    return target


def any_of(iterable: Any, /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def all_of(iterable: Any, /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def total(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        raise TypeError("sum() can't sum strings")
    result, lost, exact = start, 0.0, _COMPENSATED
    for item in iterable:
        if exact and type(result) is float:
            if type(item) is float or (_COMPENSATES_INTS and type(item) in (int, bool)):
                rounded = result + item
                lost += (result - rounded) + item if abs(result) >= abs(item) else (item - rounded) + result
                result = rounded
                continue
            if type(item) not in (int, bool):
                result, lost, exact = _restored(result, lost), 0.0, False
        result = result + item
    return _restored(result, lost) if _COMPENSATED and type(result) is float else result


def _restored(result: float, lost: float) -> float:
    return result + lost if lost and math.isfinite(lost) else result


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def extreme(beats: Any, iterable: Any, key: Any, *default: Any) -> Any:
    iterator = iter(iterable)
    for best in iterator:
        score = best if key is None else key(best)
        for item in iterator:
            challenge = item if key is None else key(item)
            if beats(challenge, score):
                best, score = item, challenge
        return best
    if not default:
        raise ValueError("iterable argument is empty")
    return default[0]


def reduce(function: Any, iterable: Any, /, *initial: Any) -> Any:
    iterator = iter(iterable)
    (result,) = initial or (next(iterator),)
    for item in iterator:
        result = function(result, item)
    return result


def owns(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a module of polyfills."""
    return namespace.get("__package__") == __name__
