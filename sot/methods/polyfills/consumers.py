"""The builtins that use up an iterator."""

import functools
import itertools
import math
import struct
from typing import Any

from sot.methods.polyfills import rarely
from sot.opcodes.decoding.decode import VERSION

#: From this version on `sum` makes up for the rounding of floats, and from the next for that of ints among them.
COMPENSATES, _COMPENSATES_INTS = VERSION >= (3, 12), VERSION >= (3, 14)
#: That of a `long` in C.
_MOST = (1 << 8 * struct.calcsize("l") - 1) - 1
ABSENT = object()
#: A new one would be virtual, and have a polyfill inlined into itself.
_USED_UP: Any = iter(())


def is_a(value: Any, cls: type) -> bool:
    return type(value) is cls


def as_list(items: Any) -> list[Any]:
    found: list[Any] = []
    extended(found, items)
    return found


def exactly(items: Any, count: int) -> Any:
    """What is to be unpacked in its place."""
    found = []
    for item in items:
        found.append(item)
        if len(found) > count:
            break
    if len(found) == count:
        return found
    rarely()
    return iter(found)


def as_dict(pairs: Any) -> dict[Any, Any]:
    found = {}
    for key, value in pairs:
        found[key] = value
    return found


def reduced(function: Any, items: Any, total: Any) -> Any:
    if total is ABSENT:
        for total in items:  # noqa: B007
            break
        else:
            return functools.reduce(function, _USED_UP)
    for item in items:
        total = function(total, item)
    return total


def as_set(items: Any) -> set[Any]:
    found = set()
    for item in items:
        found.add(item)
    return found


def as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(as_list(items))


def in_order(items: Any, key: Any, reverse: Any) -> list[Any]:
    found = as_list(items)
    found.sort(key=key, reverse=reverse)
    return found


def joined(separator: Any, items: Any) -> Any:
    return separator.join(as_list(items))


def extended(target: Any, items: Any) -> None:
    for item in items:
        target.append(item)


def has_any(items: Any) -> bool:
    for item in items:
        if item:
            return True
    return False


def has_all(items: Any) -> bool:
    for item in items:
        if not item:
            return False
    return True


def first_of(items: Any, default: Any) -> Any:
    for item in items:
        return item
    return next(_USED_UP) if default is ABSENT else default


def plain_sum(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def exact_sum(items: Any) -> float:
    """`fsum` takes over at an item for which it might raise, or run any code."""
    found: list[Any] = []
    for item in items:
        if not (is_a(item, float) and abs(item) < 1e280):
            return math.fsum(itertools.chain(found, (item,), items))
        found.append(item)
    return math.fsum(found)


def product(items: Any, total: Any) -> Any:
    for item in items:
        total = total * item
    return total


def compensated_sum(items: Any, total: Any) -> Any:
    """At any other item than a float or an int that fits, `sum` itself takes over, in the state that it would have."""
    lost = 0.0
    for item in items:
        is_int = (is_a(item, int) or is_a(item, bool)) and _is_long(item)
        if is_a(total, float) and (is_a(item, float) or (is_int and _COMPENSATES_INTS)):
            item = float(item)
            added = total + item
            lost += (total - added) + item if abs(total) >= abs(item) else (item - added) + total
            total = added
        elif is_a(item, float) or (is_int and (is_a(total, float) or _is_long(total + item))):
            total = total + item
        else:
            return sum(itertools.chain((item,), items), _made_up(total, lost))
    return _made_up(total, lost)


def _is_long(value: Any) -> Any:
    return value <= _MOST and (value >= 0 or value + _MOST >= -1)


def _made_up(total: Any, lost: float) -> Any:
    return total + lost if lost and lost - lost == 0.0 else total


def extreme(items: Any, key: Any, default: Any, beats: Any, builtin: Any) -> Any:
    items = iter(items)
    for best in items:
        score = best if key is None else key(best)
        for item in items:
            value = item if key is None else key(item)
            if beats(value, score):
                best, score = item, value
        return best
    return builtin(()) if default is ABSENT else default


def lesser(best: Any, item: Any) -> Any:
    return item if item < best else best


def greater(best: Any, item: Any) -> Any:
    return item if item > best else best
