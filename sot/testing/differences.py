"""Finds the first place where two results differ by more than the promise allows."""

import collections
import io
import itertools
import types
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from typing import Any

import numpy as np

from sot.nn.members import slots_of
from sot.nn.ties import neighbours
from sot.testing.parts import Attributes, Opaque, parts_of
from sot.testing.runs import Observed, recording

#: How many units in the last place a float may be off, relative to the largest finite magnitude in its array.
#: Sums may be reordered and transcendental functions may be off by 2, and a program can compound both.
ULPS = 16


_NAMED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodWrapperType)
_VALUES = (int, str, bytes, bytearray, set, frozenset, range, np.dtype, types.CodeType)


def first_difference(want: Any, got: Any, at: str, ulps: float = ULPS) -> str | None:
    return next(_Comparison(Observed(()), Observed(()), ulps).differences(want, got, at), None)


def difference(want: Observed, got: Observed, ulps: float = ULPS, names: Sequence[str] = ()) -> str | None:
    """The first difference in words. `names` are what to call the arguments."""
    names = names or [f"args[{k}]" for k in range(len(want.arguments))]
    found = next(_Comparison(want, got, ulps).calls(names), None)
    if not want.drained:
        return found
    # An iterator may change the arguments, so what counts is a comparison after all of them have run.
    for pair in zip((want.result, *want.arguments), (got.result, *got.arguments)):
        next(_Comparison(want, got, ulps).differences(*pair, ""), None)
    return next(_Comparison(want, got, ulps).calls(names), None)


def _effects(want: Observed, got: Observed, subject: str) -> Iterator[str]:
    errors = [seen.error and f"{type(seen.error).__name__}: {seen.error}" for seen in (want, got)]
    if errors[0] != errors[1]:
        yield f"{subject} raised {errors[1] or 'nothing'}, and Python raises {errors[0] or 'nothing'}"
    if want.printed != got.printed:
        lines = itertools.zip_longest(*(seen.printed.splitlines(keepends=True) for seen in (want, got)), fillvalue="")
        number, (wanted, printed) = next((k, pair) for k, pair in enumerate(lines, 1) if pair[0] != pair[1])
        yield f"line {number} of the printed text is {printed!r:.400} instead of {wanted!r:.400}"
    # Elements that nothing uses need not warn.
    if not set(want.warned) - {"RuntimeWarning"} <= set(got.warned) <= set(want.warned):
        yield f"{subject} warned with {list(got.warned)} instead of {list(want.warned)}"
    if want.standard_random_state != got.standard_random_state:
        yield "the state of the module random differs"


class _Comparison:
    """Both sides must share objects and memory alike. What cannot be compared counts as a difference."""

    def __init__(self, want: Observed, got: Observed, ulps: float) -> None:
        self.sides, self.ulps = (want, got), ulps
        #: The mutable objects seen so far on each side, with where, so that both sides must share alike.
        self.seen: tuple[dict[int, str], dict[int, str]] = {}, {}
        self.arrays: list[tuple[Any, ...]] = []
        self.held: list[Any] = []
        #: Whether this is inside a cache or a handle of an object whose state has been compared.
        self.is_incidental = False

    def calls(self, names: Sequence[str]) -> Iterator[str]:
        want, got = self.sides
        yield from _effects(want, got, "the call")
        for part in (*zip(want.arguments, got.arguments, names), (want.result, got.result, "result")):
            yield from self.differences(*part)
        if want.error and got.error:
            yield from self.differences(want.error.args, got.error.args, "the exception's args")
            yield from self.differences(want.error.__cause__, got.error.__cause__, "the exception's cause")
        yield from self.differences(want.random_state, got.random_state, "the state of np.random")
        if len(self.arrays) > _MOST_PAIRS:
            groups = [sorted(neighbours([each[side] for each in self.arrays])) for side in (0, 1)]
            for wanted, found in itertools.zip_longest(*groups):
                if wanted != found:
                    yield f"{self.arrays[(wanted or found)[0]][2]} does not share memory with the same arrays"

    def differences(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if type(want) is not type(got):
            yield f"{at} is a {type(got).__name__} instead of a {type(want).__name__}: {got!r:.80} and {want!r:.80}"
        elif want is got and not isinstance(want, np.ndarray | list | dict | tuple):
            return
        elif isinstance(want, np.generic | float | complex | tuple | int | str | bytes | frozenset | types.MethodType):
            yield from self.contents(want, got, at)
        else:
            self.held += [want, got]
            first = [seen.setdefault(id(x), at) for seen, x in zip(self.seen, (want, got))]
            if first == [at, at] or (first[0] != first[1] and not _has_identity(want)):
                yield from self.contents(want, got, at)
            elif first[0] != first[1]:
                yield f"{at} is the same object as {first[1]} instead of as {first[0]}"

    def contents(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if isinstance(want, np.ndarray):
            yield from self.array(want, got, at)
        elif isinstance(want, np.generic | float | complex):
            yield from self.elements(np.asarray(want), np.asarray(got), at)
        elif isinstance(want, tuple | list | collections.deque):
            yield from self.items(want, got, at)
        elif isinstance(want, dict):
            # A subclass may override every method, and keep its entries elsewhere.
            base: Any = collections.OrderedDict if isinstance(want, collections.OrderedDict) else dict
            yield from self.named(dict(base.items(want)), dict(base.items(got)), at, "{}[{!r}]")
        elif isinstance(want, _NAMED):
            # By name, since each call may have made its own.
            wanted, found = (getattr(x, "__qualname__", x.__name__) for x in (want, got))
            if wanted != found:
                yield f"{at} is {found} instead of {wanted}"
        elif isinstance(want, _VALUES) and (want != got or (type(want) is range and repr(want) != repr(got))):
            yield f"{at} is {got!r:.120} instead of {want!r:.120}"
        elif _is_iterator(want):
            yield from self.iterators(want, got, at)
        elif isinstance(want, Coroutine | AsyncIterator):
            yield f"{at} is a {type(want).__name__}, which cannot be compared: run it to its end inside the function"
        is_whole = type(want) in _PLAIN or isinstance(want, (types.ModuleType, range, np.dtype, types.CodeType))
        if not is_whole:
            yield from self.parts(want, got, at)

    def parts(self, want: Any, got: Any, at: str) -> Iterator[str]:
        is_iterator = _is_iterator(want)
        try:
            pairs = [] if is_iterator else list(zip(parts_of(want), parts_of(got)))
        except Opaque:
            if not self.is_incidental and (want == got) is not True:
                yield f"{at} is a {type(want).__name__}, whose state cannot be read, so it cannot be compared"
            return
        for wanted, found in pairs:
            outer, self.is_incidental = self.is_incidental, self.is_incidental or wanted.is_incidental
            if type(wanted.value) is Attributes:
                yield from self.named(wanted.value, found.value, at, "{}.{}")
            else:
                yield from self.differences(wanted.value, found.value, _once(wanted.spelling.format(at)))
            self.is_incidental = outer

    def iterators(self, want: Any, got: Any, at: str) -> Iterator[str]:
        first, second = (_drained(side, iterator) for side, iterator in zip(self.sides, (want, got)))
        yield from _effects(first, second, at)
        yield from self.items(first.items, second.items, f"list({at})")
        yield from self.differences(first.result, second.result, f"what {at} returns")
        yield from self.differences(first.random_state, second.random_state, f"the state of np.random after {at}")
        if first.is_cut_short:
            yield f"{at} goes on after {len(first.items):,} items, which are all that can be compared: use islice()"

    def items(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if len(want) != len(got):
            yield f"{at} has {len(got)} items instead of {len(want)}"
        for k, pair in enumerate(zip(want, got)):
            yield from self.differences(*pair, f"{at}[{k}]")

    def named(self, want: dict[Any, Any], got: dict[Any, Any], at: str, spelling: str) -> Iterator[str]:
        if list(want) != list(got) or list(map(type, want)) != list(map(type, got)):
            yield f"{at} has the keys {list(got)!r:.120} instead of {list(want)!r:.120}"
        for key in want:
            yield from self.differences(want[key], got[key], spelling.format(at, key))

    def array(self, want: Any, got: Any, at: str) -> Iterator[str]:
        # An array from outside may be the result on both sides.
        wanted, found = (side.snapshots.get(id(x), x) for side, x in zip(self.sides, (want, got)))
        yield from self.elements(np.asarray(wanted), np.asarray(found), at)
        for flag in ("c_contiguous", "f_contiguous", "writeable"):
            if getattr(want.flags, flag) != getattr(got.flags, flag):
                strides = f", with strides {got.strides} instead of {want.strides}" * (flag != "writeable")
                yield f"{at} has {flag}={getattr(got.flags, flag)}{strides}"
        for other_want, other_got, other in self.arrays[:_MOST_PAIRS]:
            if np.may_share_memory(want, other_want) != (shares := np.may_share_memory(got, other_got)):
                yield f"{at} {'shares' if shares else 'does not share'} memory with {other}"
        self.arrays.append((want, got, at))

    def elements(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            yield f"{at} is {got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
        elif want.dtype.hasobject:
            yield from self.differences(want.tolist(), got.tolist(), f"{at}.tolist()")
        elif want.dtype.names:
            for name in want.dtype.names:
                yield from self.elements(want[name], got[name], f"{at}[{name!r}]")
        elif (wrong := np.argwhere(~self.close(np.asarray(want), np.asarray(got)))).shape[0]:
            index = tuple(wrong[0].tolist())
            count = f" ({len(wrong)} of {want.size} elements differ)" if want.ndim else ""
            yield f"{at}{list(index) or ''} is {got[index]!r} instead of {want[index]!r}{count}"

    def close(self, want: Any, got: Any) -> Any:
        if want.dtype.kind not in "fc":
            return np.asarray((want == got) | ((want != want) & (got != got)))
        with np.errstate(all="ignore"):
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            near = np.abs(got - want) <= self.ulps * np.finfo(want.dtype).eps * scale if self.ulps else False
            signs = np.signbit(want) == np.signbit(got) if want.dtype.kind == "f" else True
            return np.asarray(np.where(want == got, signs, near) | (np.isnan(want) & np.isnan(got)))


_MOST_PAIRS = 64
_PLAIN = frozenset({tuple, list, dict, int, bool, float, complex, str, bytes, np.ndarray, *np.sctypeDict.values()})


def _has_identity(value: Any) -> bool:
    """Whether it can change, so that it matters who else has it."""
    has_fields = hasattr(value, "__dict__") or bool(slots_of(type(value)))
    return isinstance(value, np.ndarray | list | dict | set | collections.deque) or (
        has_fields and not isinstance(value, _NAMED)
    )


def _once(path: str) -> str:
    return path.replace("the state of the state of ", "the state of ")


def _is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


def _drained(side: Observed, iterator: Iterator[Any]) -> Observed:
    if id(iterator) not in side.drained:
        side.drained[id(iterator)] = seen = Observed(iterator)
        with recording(seen):
            seen.result = seen.drain(iterator)
    return side.drained[id(iterator)]
