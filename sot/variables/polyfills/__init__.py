"""Python's own protocols and builtins, written in Python so that they can be traced.

A break or a side exit inside a function that one of these has called resumes it in CPython, so each must behave as
the original does. Where it would raise an error of its own, the original runs instead.
"""

# ruff: noqa: SIM110 - `any` and `all` are among what these loops stand for

import collections
import math
import operator
from importlib import import_module
from typing import Any

#: Where NumPy words its errors.
_NUMPY = import_module("numpy._core._internal")
#: Since 3.12, `sum` compensates for rounding where it adds floats.
_COMPENSATED = sum([0.1] * 10) == 1.0
_COMPENSATES_INTS = sum([0.5, 2**53, 1, 1]) != 0.5 + 2**53 + 1 + 1
_SUMMED = (int, float, complex) if sum([0.1j] * 10) == 1j else (int, float)
#: Since 3.13, `close` gives what the generator returns.
_CLOSE_RETURNS = "__static_attributes__" in vars(collections.Counter)


def decline(case: str) -> None:
    """Leaves the call to the original, before it has done anything. The tracer answers this one itself."""
    raise NotImplementedError(case)


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    return initialise(instance, *args, **kwargs) if cls in type(instance).__mro__ else instance


def initialise(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = type(instance).__init__(instance, *args, **kwargs)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return instance


def first_implemented(calls: Any, complaint: str) -> Any:
    for method, other in calls:
        result = method(other)
        if result is not NotImplemented:
            return result
    raise TypeError(complaint)


def array_ufunc(method: Any, ufunc: Any, /, *inputs: Any, **options: Any) -> Any:
    if "out" in options and type(options["out"]) is not tuple:
        options["out"] = (options["out"],)
    result = method(ufunc, "__call__", *inputs, **options)
    if result is NotImplemented:
        raise TypeError(_NUMPY.array_ufunc_errmsg_formatter(None, ufunc, "__call__", *inputs, **options))
    return result


def array_function(method: Any, function: Any, classes: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = method(function, classes, args, kwargs)
    if result is NotImplemented:
        raise TypeError(_NUMPY.array_function_errmsg_formatter(function, classes))
    return result


def equality(calls: Any, a: Any, b: Any, equal: bool) -> Any:
    for method, other in calls:
        result = method(other)
        if result is not NotImplemented:
            return result
    return a is b if equal else a is not b


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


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


def match_keys(subject: Any, keys: Any) -> Any:
    found: Any = ()
    absent = object()
    for key in keys:
        value = subject.get(key, absent)
        if value is absent:
            return None
        found += (value,)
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


def close_generator(generator: Any) -> Any:
    try:
        generator.throw(GeneratorExit)
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if _CLOSE_RETURNS else None
    raise RuntimeError("generator ignored GeneratorExit")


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


def index(sequence: Any, wanted: Any, start: int = 0, stop: int | None = None, /) -> int:
    if start < 0:
        start += len(sequence)
    if stop is not None and stop < 0:
        stop += len(sequence)
    for position, item in enumerate(sequence):
        if stop is not None and position >= stop:
            break
        if position >= start and matches(item, wanted):
            return position
    raise ValueError("x not in sequence")


def count(sequence: Any, wanted: Any, /) -> int:
    found = 0
    for item in sequence:
        if matches(item, wanted):
            found += 1
    return found


def remove(items: Any, wanted: Any, /) -> None:
    for position, item in (rest := enumerate(items)):
        if matches(item, wanted):
            if isinstance(items, collections.deque):
                next(rest, None)  # It raises if the comparison has changed the deque.
            if position < len(items):
                del items[position]
            return
    raise ValueError("list.remove(x): x not in list")


def compare_sequences(compare: Any, a: Any, b: Any) -> Any:
    equality = compare is operator.eq or compare is operator.ne
    if not (equality and type(a) is not tuple and len(a) != len(b)):
        for position, (x, y) in enumerate(zip(a, b)):
            # A comparison may have shortened a list.
            if not matches(x, y) and position < len(a) and position < len(b):
                return compare is operator.ne if equality else compare(a[position], b[position])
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


def sorted_with_keys(iterable: Any, key: Any, reverse: Any) -> Any:
    """The position breaks ties, so that items are never compared."""
    items = list(iterable)
    ranked = sorted([(key(item), -k if reverse else k) for k, item in enumerate(items)], reverse=reverse)
    return [items[abs(entry[1])] for entry in ranked]


def update(target: Any, other: Any) -> None:
    if hasattr(other, "keys"):
        for key in list(other.keys()):
            target[key] = other[key]
    else:
        for pair in other:
            key, value = pair
            target[key] = value


def from_keys(cls: Any, keys: Any, value: Any) -> Any:
    made = cls()
    for key in keys:
        made[key] = value
    return made


def supply_default(mapping: Any, key: Any, factory: Any) -> Any:
    mapping[key] = value = factory()
    return value


def count_elements(mapping: Any, iterable: Any, /) -> None:
    for item in iterable:
        mapping[item] = mapping.get(item, 0) + 1


def itemgetter(subject: Any, /, *keys: Any) -> Any:
    return subject[keys[0]] if len(keys) == 1 else tuple([subject[key] for key in keys])


def attrgetter(subject: Any, /, *paths: str) -> Any:
    found: Any = ()
    for path in paths:
        value = subject
        for name in path.split("."):
            value = getattr(value, name)
        found += (value,)
    return found[0] if len(paths) == 1 else found


def methodcaller(subject: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(subject, name)(*args, **kwargs)


def cached_property(descriptor: Any, instance: Any) -> Any:
    if instance is None:
        return descriptor
    name = descriptor.attrname
    if name is None or not hasattr(instance, "__dict__"):
        raise TypeError(f"cannot cache {name!r} on a {type(instance).__name__}")
    if name not in instance.__dict__:
        instance.__dict__[name] = descriptor.func(instance)
    return instance.__dict__[name]


def exception_repr(error: Any, args: Any) -> str:
    return f"{type(error).__name__}({args[0]!r})" if len(args) == 1 else f"{type(error).__name__}{args!r}"


def sequence_repr(sequence: Any) -> str:
    inside = ", ".join([repr(item) for item in sequence])
    return f"[{inside}]" if type(sequence) is list else f"({inside},)" if len(sequence) == 1 else f"({inside})"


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


def total(iterable: Any, start: Any) -> Any:
    """`sum` compensates while it has only met ints and then floats, and in some versions then complex numbers."""
    if isinstance(start, (str, bytes, bytearray)):
        raise TypeError("sum() can't sum strings")
    result, lost, exact = start, 0.0, _COMPENSATED and type(start) in _SUMMED
    for item in iterable:
        if exact and type(result) is float:
            if type(item) is float or (_COMPENSATES_INTS and isinstance(item, int)):
                result, lost = _added(result, lost, float(item))
                continue
            if not isinstance(item, int):
                result, lost = _restored(result, lost), 0.0
        elif exact and type(result) is complex:
            if type(item) is complex or isinstance(item, (int, float)):
                real, lost_real = _added(result.real, lost.real, float(item.real))
                imag, lost_imag = result.imag, lost.imag
                if type(item) is complex:
                    imag, lost_imag = _added(imag, lost_imag, item.imag)
                result, lost = complex(real, imag), complex(lost_real, lost_imag)  # type: ignore[assignment]
                continue
            result, lost = _restored(result, lost), 0.0
        result = result + item
        exact = exact and type(result) in _SUMMED
    return _restored(result, lost) if exact and type(result) in (float, complex) else result


def _added(result: float, lost: float, item: float) -> tuple[float, float]:
    rounded = result + item
    return rounded, lost + ((result - rounded) + item if abs(result) >= abs(item) else (item - rounded) + result)


def _restored(result: Any, lost: Any) -> Any:
    if type(result) is complex:
        return complex(_restored(result.real, lost.real), _restored(result.imag, lost.imag))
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


def reduce(function: Any, iterable: Any, /, *initial: Any, **named: Any) -> Any:
    if named:
        decline("reduce() is given keywords")
    iterator = iter(iterable)
    if not initial:
        for item in iterator:
            initial = (item,)
            break
    if len(initial) != 1:
        raise TypeError("reduce() of empty iterable with no initial value")
    (result,) = initial
    for item in iterator:
        result = function(result, item)
    return result


def owns(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of a module of polyfills."""
    return namespace.get("__package__") == __name__
