"""Which calls are alike for `tiering`: those whose arguments have the same types, and sizes within a factor of four."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from sot.graph.guards import Applied, Argument, Attribute, Guard, Test

#: Sizes of up to this many bits are all alike.
_SMALL = 6
#: How many items or attributes of an argument are looked at for arrays.
_PEEKED = 16
_UNSIZED = frozenset({float, bool, complex, type(None), np.float64, np.float32})
_LIBRARIES = ("pandas", "xarray", "scipy")

SizeClass = tuple[tuple[type, int], ...]


def _elements(value: Any) -> int:
    """Those of an array, or of a library's wrapper around some. It runs none of the user's code."""
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return int(np.ndarray.__dict__["size"].__get__(value))
    if cls is int:
        return int(abs(value))
    if cls in _UNSIZED or not str(cls.__module__).startswith(_LIBRARIES):
        return 0
    shape = value.sizes.values() if hasattr(cls, "sizes") else value.shape if hasattr(cls, "shape") else None
    return math.prod(shape) if shape is not None else 0


def magnitude(value: Any) -> int:
    """The largest size among the value and the first few things that it holds."""
    cls = type(value)
    if cls in (str, bytes):
        return len(value)
    if cls in (list, tuple, dict):
        return max([len(value), *map(_elements, islice(value.values() if cls is dict else value, _PEEKED))])
    if (own := _elements(value)) or not cls.__dictoffset__:
        return own
    return max(map(_elements, list(object.__getattribute__(value, "__dict__").values())[:_PEEKED]), default=0)


def _bucket(size: int) -> int:
    return max(size.bit_length() - _SMALL + 1, 0) // 2


def size_class(values: Sequence[Any]) -> SizeClass:
    return tuple([(type(x), _bucket(x.size if type(x) is np.ndarray else magnitude(x))) for x in values])


def _test(bucket: int) -> Callable[[int], bool]:
    return range(bucket and 1 << 2 * bucket + _SMALL - 2, 1 << 2 * bucket + _SMALL).__contains__


def guards_of(sizes: SizeClass) -> Iterator[Guard]:
    for index, (cls, bucket) in enumerate(sizes):
        source = Argument(index, "")
        yield Guard(source, Test.TYPE, cls)
        if cls is np.ndarray:
            yield Guard(Attribute(source, "size"), Test.SATISFIES, _test(bucket))
        elif cls not in _UNSIZED:
            yield Guard(Applied(source, abs if cls is int else magnitude), Test.SATISFIES, _test(bucket))
