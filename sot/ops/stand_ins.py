"""Finds the type of a call's result by making the call on stand-ins: small, benign operands of the real ones' types.

Stand-ins are made from sketches alone, so no element of the user's reaches the call. Large sizes and ints are scaled
down together, in ways that keep fewer and fewer of their relations, until the call succeeds.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np

from sot.backends import signal_handlers
from sot.graph import Slot
from sot.graph.trees import leaves, map_tree
from sot.graph.types import INT_MAX
from sot.ops.costs import is_cheap, is_long_text, ranges_of
from sot.ops.silencing import silence
from sot.ops.sketches import Blank, Sample, Sketch, is_tuple, sketched

#: The elements of one operand, and the product of the largest operands and ints, which is what an outer product makes.
_MOST_ELEMENTS, _MOST_COMBINED = 1 << 10, 1 << 18
#: An array with very many axes cannot be scaled down that far.
_MOST_AT_LEAST_SCALE = 1 << 20
_MOST_ANCHORS = 6


class Scale:
    """Numbers up to `kept` stay. The `anchors` above it keep their order, and differences of 1. Others fall between."""

    def __init__(self, kept: int, anchors: Iterable[int] = (), rank: int = 0) -> None:
        self.kept, self.rank = kept, rank
        self.real = [kept, *sorted({n for n in anchors if n > kept})[:_MOST_ANCHORS]]
        self.small = [kept]
        for lower, upper in zip(self.real, self.real[1:]):
            self.small.append(self.small[-1] + min(upper - lower, 2))

    def size(self, n: int) -> int:
        if n <= self.kept or len(self.real) == 1:
            return min(n, self.kept)
        k = bisect_left(self.real, n)
        return self.small[k] - (self.real[k] != n) if k < len(self.real) else self.small[-1] + 1

    def number(self, n: int) -> int:
        """It may be an axis. One beyond 64 bits is no count, and decides a dtype."""
        return n if abs(n) <= self.rank or abs(n) > INT_MAX else self.size(abs(n)) * (1 if n > 0 else -1)

    def length(self, items: Sample) -> int:
        """The example of a list that a loop fills has few of its items, so the last resort is to ignore how many."""
        return self.size(items.length) if self.kept > 3 or not items.length else self.kept

    def restore(self, n: int) -> int:
        return self.real[self.small.index(n)] if n in self.small else n


#: From a dtype's kind, the number of elements and the operand's position to its elements. Between them they suit
#: matrices to invert, indices, probabilities, permutations, and bounds in either order.
Filling = Callable[[str, int, int], Any]
_FILLINGS: tuple[Filling, ...] = (
    lambda kind, size, place: 2 if kind in "iu" else 1,
    lambda kind, size, place: 1 / max(size, 1 + (size == 1)) if kind in "fc" else 0,
    lambda kind, size, place: np.arange(size) + (size == 1),
    lambda kind, size, place: np.arange(size) + 2 + place,
    lambda kind, size, place: max(8 - place, 1),
)


class _Maker:
    def __init__(self, scale: Scale, filling: Filling) -> None:
        self.scale, self.filling = scale, filling

    def make(self, x: Any, place: int) -> Any:
        cls = type(x)
        if cls is Sketch:
            return self.array(x, place)
        if cls is Blank:
            return self.blank(x.example, place)
        if cls is Sample:
            return [self.make(item, place) for item in islice(cycle(x.items), self.scale.length(x))]
        if is_tuple(x):
            return tuple.__new__(cls, [self.make(item, place) for item in x])
        if _is_int(x):
            return cls(self.scale.number(int(x)))
        if cls is range:
            return x[: self.scale.size(_length_of(x))]
        if cls is np.random.Generator or cls is np.random.RandomState:
            return np.random.default_rng(0) if cls is np.random.Generator else np.random.RandomState(0)
        return sketched(x) if isinstance(x, np.void) or is_long_text(x) else x

    def blank(self, example: Any, place: int) -> Any:
        if _is_int(example) and self.filling is _FILLINGS[0]:
            return self.make(example, place)
        number = self.array(_sketch_of_number(np.asarray(example).dtype), place)[()]
        return number if isinstance(example, np.generic) else number.item()

    def array(self, x: Sketch, place: int) -> Any:
        x = replace(x, shape=tuple(map(self.scale.size, x.shape)))
        size, kind, strides = math.prod(x.shape), x.dtype.kind, x.strides
        memory = np.zeros(sum(n * step for n, step in zip(x.shape, strides)) + x.dtype.itemsize, np.uint8)
        array: Any = np.ndarray(x.shape, x.dtype, None if x.dtype.hasobject else memory, 0, strides if size else None)
        if kind in "biufcmM":
            elements = np.asarray(self.filling(kind, size, place))
            array[...] = (elements.reshape(x.shape) if elements.ndim else elements).astype(x.dtype)
        elif kind in "SU":
            array[...] = "1" * min(x.dtype.itemsize, 8)
        if kind in "iufc" and array.ndim > 1 and size and self.filling is _FILLINGS[0]:
            # That makes a matrix positive definite.
            array[...] = array + np.eye(*array.shape[-2:], dtype=x.dtype)
        array = array.copy("K") if x.type.is_dense else array
        array.flags.writeable = x.writable
        return array.flat if x.cls is np.flatiter else array if x.cls is np.ndarray else array.view(x.cls)


def _sketch_of_number(dtype: np.dtype[Any]) -> Sketch:
    return Sketch.of(np.zeros((), dtype))


def _is_int(x: Any) -> bool:
    return type(x) is int or (isinstance(x, np.integer) and not isinstance(x, np.timedelta64))


def _length_of(x: range) -> int:
    return len(x[:INT_MAX])


def _parts(x: Any) -> Iterator[Any]:
    yield x
    for part in x.items if type(x) is Sample else x if is_tuple(x) else [x.example] if type(x) is Blank else ():
        yield from _parts(part)


def _sizes(x: Any) -> Sequence[int]:
    if type(x) is Sketch:
        return x.shape
    return [x.length] if type(x) is Sample else [_length_of(x)] if type(x) is range else ()


def _elements(x: Any, scale: Scale) -> int:
    """How many its stand-in has, with a wide dtype counted as several."""
    if type(x) is Sample:
        return scale.length(x) * max((_elements(item, scale) for item in x.items), default=0)
    width = x.dtype.itemsize // 256 + 1 if type(x) is Sketch else 1
    return sum(_elements(item, scale) for item in x) if is_tuple(x) else width * math.prod(map(scale.size, _sizes(x)))


def _scales(given: list[Any]) -> Iterator[Scale]:
    parts = [part for x in given for part in _parts(x)]
    sizes, ints = {n for x in parts for n in _sizes(x)}, [int(x) for x in parts if _is_int(x)]
    ints = [n for n in ints if abs(n) <= INT_MAX]
    rank = max((len(x.shape) for x in parts if type(x) is Sketch), default=0)
    # The ints in a list are data, as a rule.
    counts = [int(n) for x in given if _is_int(n := x.example if type(x) is Blank else x) and abs(int(n)) <= INT_MAX]
    magnitudes = sizes | {abs(n) for n in ints}
    tried = -1
    for kept in (256, 32, 4):
        large = {n for n in magnitudes if n > kept}
        scale = Scale(kept, large if len(large) <= _MOST_ANCHORS else sizes, rank)
        elements = sorted(max(_elements(x, scale), 1) for x in given)
        factors = elements[-4:] + sorted(max(abs(scale.number(n)), 1) for n in counts)[-4:]
        if max(elements, default=1) <= _MOST_ELEMENTS and math.prod(factors) <= _MOST_COMBINED and len(large) != tried:
            tried = len(large)
            yield scale
    for kept, most in ((3, _MOST_ELEMENTS), (2, _MOST_AT_LEAST_SCALE)):
        scale = Scale(kept, (), rank)
        if all(_elements(x, scale) <= most for x in given):
            yield scale


@dataclass
class Trial:
    """A call that has succeeded on stand-ins."""

    #: For each slot.
    operands: list[Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    scale: Scale

    def sketch(self, x: Any) -> Any:
        """With the real sizes, as far as they are those of operands."""
        return sketched(x, self.scale.restore)


def try_out(function: Any, template: Any, operands: Sequence[Any]) -> Trial | None:
    """`template` has the arguments and the keywords, with slots for `operands`. None if no stand-ins will do."""
    constants = [leaf for leaf in leaves(template) if type(leaf) is not Slot]
    # The print options may hold callbacks, which this drops.
    with silence(), np.printoptions():
        for scale in _scales([*operands, *constants]):
            for filling in _FILLINGS:
                maker = _Maker(scale, filling)
                made = [maker.make(x, place) for place, x in enumerate(operands)]
                args, kwargs = _filled(template, made, maker)
                if not is_cheap(function, args, kwargs):
                    args, kwargs = _tamed(function, args, kwargs)
                    if not is_cheap(function, args, kwargs):
                        break
                try:
                    return Trial(made, args, kwargs, function(*args, **kwargs), scale)
                except Exception as error:  # NumPy may refuse them in any way. Other stand-ins may suit it.
                    signal_handlers.pass_on(error)
                    continue
    return None


def _filled(template: Any, operands: list[Any], maker: _Maker) -> Any:
    return map_tree(template, lambda x: operands[x.index] if type(x) is Slot else maker.make(x, 0))


def _tamed(function: Any, args: Any, kwargs: Any) -> Any:
    """The arguments with short ranges in place of long ones, and with finite numbers in their lists."""
    if function is np.arange and (ranges := ranges_of(function, args, kwargs)):
        rest = {name: x for name, x in kwargs.items() if name not in ("start", "stop", "step")}
        return (*_short(*ranges[0]), *args[3:]), rest
    if ranges_of(function, args, kwargs):
        key = args[0] if type(args[0]) is tuple else args
        tamed = tuple(slice(*_short(x.start, x.stop, x.step)) if type(x) is slice else x for x in key)
        return (tamed,) if type(args[0]) is tuple else tamed, kwargs

    def finite(x: Any) -> Any:
        return type(x)(1) if isinstance(x, float | complex | np.inexact) and not np.isfinite(x) else x

    return tuple(map_tree(x, finite) if type(x) in (list, tuple) else x for x in args), kwargs


def _short(start: Any, stop: Any, step: Any) -> tuple[Any, ...]:
    """A range of these types with few points."""
    if not all(x is None or isinstance(x, int | float | complex | np.number) for x in (start, stop)):
        return (stop, stop, step)
    step = 3j if isinstance(step, complex | np.complexfloating) else None if step is None else type(step)(1)
    return 0 if start is None else type(start)(0), None if stop is None else type(stop)(3), step
