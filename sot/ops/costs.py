"""Whether the tracer may make a call itself. It may be in code that never runs, so it must be quick and small."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sot.graph.trees import leaves
from sot.ops.parameters import by_name, named

#: Elements, characters, bits or steps.
_MOST_WORK = 1 << 20

#: NumPy's names for the parameters that say how much to make.
_COUNTS = frozenset(
    """M N bins count deg dimensions exp_digits i indices_or_sections k length_or_data m min_digits minlength n ndim
    new_shape num pad_left pad_right pad_width padding pool_size precision repeats reps s shape tabsize width""".split()
)
#: These have such a parameter, for another purpose.
_NOT_COUNTING = frozenset(named("binary_repr cov flip fliplr flipud reshape rot90 tril triu unravel_index"))
#: Any int that these are given may be a count.
_ALL_COUNTS = frozenset(
    [
        *named("bincount bytes_"),
        *(bytes, int.to_bytes, int.__round__),
        *(getattr(cls, name) for cls in (str, bytes) for name in ("center", "ljust", "rjust", "zfill", "expandtabs")),
    ]
)
#: These may make the square of a count, or of the length of a vector.
_SQUARING = frozenset(named("diag diagflat eye identity tri tril_indices triu_indices vander cov corrcoef poly roots"))
_POWERS = (operator.pow, pow, int.__pow__)
_PRODUCTS = (operator.mul, operator.imul, int.__mul__, str.__mul__, bytes.__mul__)
_SHIFTS = (operator.lshift, int.__lshift__)
#: Their results may have far more bits than their ints do.
GROWING = (*_POWERS, *_SHIFTS, math.factorial, math.comb, math.perm)
_FORMATS = (format, operator.mod, str.format, str.format_map, str.__mod__, *named("strings.mod"))
_WIDE = re.compile(r"[%:{][^%:{}\sa-zA-Z]*\d{7}|^\W*\d{7}")
_BOUNDS = ("start", "stop", "step")
_GRIDS = (type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid))
#: LAPACK's iterations may never end for an infinity.
_ITERATING = frozenset(named("poly polyfit roots"))


def is_cheap(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    given = [*args, *kwargs.values()]
    if function is not operator.getitem and any(map(is_long_text, given)):
        return False
    if any(function is each for each in _FORMATS):
        return _is_narrow(given[-1:] if function is format else given[:1], given if function is not format else ())
    if (ranges := ranges_of(function, args, kwargs)) is not None:
        return math.prod(_points(*bounds) for bounds in ranges) <= _MOST_WORK
    if (work := _of_python(function, given)) is not None:
        return work <= _MOST_WORK
    iterates = function in _ITERATING or getattr(function, "__module__", None) == "numpy.linalg"
    if iterates and not all(_is_finite(x) for each in given if _length(each) > 1 for x in leaves(each)):
        return False
    if function in _ALL_COUNTS:
        counts = given
    else:
        names = () if function in _NOT_COUNTING else by_name(function, args, kwargs).items()
        counts = [x for name, x in names if name in _COUNTS]
    work = math.prod(map(_count, counts)) * math.prod(_length(x) for x in given if not any(x is c for c in counts))
    return (work * work if function in _SQUARING else work) <= _MOST_WORK


def is_long_text(x: Any) -> bool:
    return type(x) in (str, bytes) and len(x) > _MOST_WORK


def ranges_of(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Sequence[Any]] | None:
    """The start, stop and step of each range of a call that makes arrays of ranges. For any other, None."""
    if function is np.arange:
        start, stop, step = map((dict(zip(_BOUNDS, args)) | dict(kwargs)).get, _BOUNDS)
        return [(None, start, step) if stop is None else (start, stop, step)]
    if isinstance(getattr(function, "__self__", None), _GRIDS):
        key = args[0] if type(args[0]) is tuple else args
        return [(x.start, x.stop, x.step) for x in key if type(x) is slice]
    return None


def _points(start: Any, stop: Any, step: Any) -> float:
    try:
        if isinstance(step, complex | np.complexfloating):
            return abs(complex(step)) + 1
        return abs((float(stop) - float(start or 0)) / float(step or 1)) + 1
    except (TypeError, ValueError, OverflowError):
        return 1 if start is stop else math.inf


def _of_python(function: Any, given: list[Any]) -> int | None:
    """The bits or items of the result, for the operations of Python that can make far more than they are given."""
    if any(function is each for each in GROWING):
        if len(given) > 2 or not given or not all(isinstance(x, int) for x in given):
            return 0
        first, last = int(given[0]), int(given[-1])
        if any(function is each for each in _SHIFTS):
            return first and last + first.bit_length()
        terms = min(last, first - last) if function is math.comb else last
        return int(terms * math.log2(abs(first) or 1)) if terms < _MOST_WORK or abs(first) < 2 else terms
    if any(function is each for each in _PRODUCTS) and len(given) == 2:
        if all(isinstance(x, int) for x in given):
            return sum(x.bit_length() for x in given)
        return math.prod(len(x) if isinstance(x, str | bytes | list | tuple) else _count(x) for x in given)
    if function is round and len(given) == 2 and isinstance(given[0], int):
        return _count(given[1])
    if function in (str.replace, bytes.replace) and len(given) > 2 and len({*map(type, given[:3])}) == 1:
        return given[0].count(given[1]) * len(given[2])  # type: ignore[no-any-return]
    return None


def _is_narrow(texts: Sequence[Any], values: Sequence[Any]) -> bool:
    """Whether no field of a format is very wide. A `*` or a nested field takes its width from the values."""
    text = "".join(x.decode("latin-1") if isinstance(x, bytes) else x for x in texts if isinstance(x, str | bytes))
    widths = leaves(list(values)) if re.search(r"%[-+ #0.]*\*|:[^{}]*\{", text) else ()
    return not _WIDE.search(text) and all(_count(x) <= _MOST_WORK for x in widths)


def _count(x: Any) -> int:
    """The most that it could ask for, as a count or as a shape."""
    if isinstance(x, int | np.integer) and not isinstance(x, np.timedelta64):
        return max(abs(int(x)), 1)
    if type(x) is np.ndarray:
        x = x.ravel().tolist() if x.dtype.kind in "iu" else ()
    if type(x) is range:
        return _length(x) * max(abs(x.start), abs(x.stop), 1)
    if type(x) not in (list, tuple):
        return 1
    # A long sequence is no shape.
    counts = list(map(_count, x))
    return math.prod(counts) if len(counts) <= 32 else sum(counts)


def _length(x: Any) -> int:
    """How many elements it has as an array."""
    if type(x) is range:
        return max((x.stop - x.start) // x.step, 1)
    if type(x) in (list, tuple):
        return max(sum(map(_length, x)), 1)
    return max(x.size, 1) if isinstance(x, np.ndarray) else 1


def _is_finite(x: Any) -> bool:
    is_inexact = isinstance(x, float | complex | np.inexact) or (isinstance(x, np.ndarray) and x.dtype.kind in "fc")
    return not is_inexact or bool(np.isfinite(x).all())
