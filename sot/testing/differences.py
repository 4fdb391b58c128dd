"""Finds the first place where two results differ by more than the promise allows."""

import collections
import io
import random
import types
from collections.abc import Callable, Iterable, Iterator, MappingView
from typing import Any

import numpy as np

#: How many units in the last place a float may be off, relative to the largest finite magnitude in its array.
#: Sums may be reordered and transcendental functions may be off by 2, and a program can compound both.
ULPS = 16


def first_difference(want: Any, got: Any, at: str, ulps: float = ULPS) -> str | None:
    return first_difference_among([(want, got, at)], ulps)


def first_difference_among(parts: Iterable[tuple[Any, Any, str]], ulps: float = ULPS) -> str | None:
    """Each part is what is wanted, what came, and its name. Both sides must share objects and memory alike."""
    comparison = _Comparison(ulps)
    return next((found for part in parts for found in comparison.differences(*part)), None)


class _Comparison:
    def __init__(self, ulps: float) -> None:
        self.ulps = ulps
        #: The mutable objects seen so far on each side, with where, so that both sides must share alike.
        self.seen: tuple[dict[int, str], dict[int, str]] = {}, {}
        self.arrays: list[tuple[Any, Any, str]] = []
        self.held: list[Any] = []

    def differences(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if type(want) is not type(got):
            yield f"{at} is a {type(got).__name__} instead of a {type(want).__name__}: {got!r:.80} and {want!r:.80}"
        elif isinstance(want, np.generic | float | complex):
            yield from self.elements(np.asarray(want), np.asarray(got), at)
        elif isinstance(want, tuple):
            yield from self.items(want, got, at)
        elif isinstance(want, MappingView):
            yield from self.items(list(want), list(got), f"list({at})")  # type: ignore[call-overload]
        elif isinstance(want, type | types.FunctionType | types.BuiltinFunctionType):
            # By name, since each call may have made its own.
            if want.__qualname__ != got.__qualname__:
                yield f"{at} is {got.__qualname__} instead of {want.__qualname__}"
        elif isinstance(want, np.ndarray | list | dict | collections.deque) or _is_instance(want):
            self.held += [want, got]
            first = [seen.setdefault(id(x), at) for seen, x in zip(self.seen, (want, got))]
            if first[0] != first[1]:
                yield f"{at} is the same object as {first[1]} instead of as {first[0]}"
            elif first[0] == at:
                yield from self.contents(want, got, at)
        elif isinstance(want, np.random.Generator):
            yield from self.differences(want.bit_generator.state, got.bit_generator.state, f"the state of {at}")
        elif isinstance(want, np.random.RandomState):
            yield from self.differences(want.get_state(), got.get_state(), f"the state of {at}")
        elif _compares_by_value(type(want)) and not callable(want) and want != got:
            yield f"{at} is {got!r:.120} instead of {want!r:.120}"

    def contents(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if isinstance(want, np.ndarray):
            yield from self.array(want, got, at)
        elif isinstance(want, list | collections.deque):
            yield from self.items(want, got, at)
        elif isinstance(want, dict):
            yield from self.named(want, got, at, "{}[{!r}]")
        else:
            for cls, spelling, read in _HIDDEN_STATE:
                if isinstance(want, cls):
                    yield from self.differences(read(want), read(got), spelling.format(at))
            yield from self.named(_attributes(want), _attributes(got), at, "{}.{}")

    def items(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if len(want) != len(got):
            yield f"{at} has {len(got)} items instead of {len(want)}"
        for k, pair in enumerate(zip(want, got)):
            yield from self.differences(*pair, f"{at}[{k}]")

    def named(self, want: dict[Any, Any], got: dict[Any, Any], at: str, spelling: str) -> Iterator[str]:
        if list(want) != list(got):
            yield f"{at} has the keys {list(got)!r:.120} instead of {list(want)!r:.120}"
        for key in want:
            yield from self.differences(want[key], got[key], spelling.format(at, key))

    def array(self, want: Any, got: Any, at: str) -> Iterator[str]:
        yield from self.elements(want, got, at)
        for flag in ("c_contiguous", "f_contiguous"):
            if getattr(want.flags, flag) != getattr(got.flags, flag):
                strides = f"with strides {got.strides} instead of {want.strides}"
                yield f"{at} has {flag}={getattr(got.flags, flag)}, {strides}"
        for other_want, other_got, other in self.arrays[:_MOST_PAIRS]:
            if np.may_share_memory(want, other_want) != (shares := np.may_share_memory(got, other_got)):
                yield f"{at} {'shares' if shares else 'does not share'} memory with {other}"
        self.arrays.append((want, got, at))

    def elements(self, want: Any, got: Any, at: str) -> Iterator[str]:
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            yield f"{at} is {got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
        elif want.dtype.hasobject or isinstance(want, np.ma.MaskedArray):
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
#: What instances of these classes hold besides their attributes.
_HIDDEN_STATE: list[tuple[Any, str, Callable[[Any], Any]]] = [
    (BaseException, "{}.args", lambda error: error.args),
    (random.Random, "the state of {}", random.Random.getstate),
    (io.StringIO | io.BytesIO, "{}.getvalue()", lambda stream: None if stream.closed else stream.getvalue()),
]


def _compares_by_value(cls: Any) -> bool:
    return cls.__eq__ is not object.__eq__


def _attributes(instance: Any) -> dict[str, Any]:
    """Those in its `__dict__` and those in its slots."""
    slots = (
        name
        for cls in type(instance).__mro__
        if "__slots__" in vars(cls)
        for name, field in vars(cls).items()
        if isinstance(field, types.MemberDescriptorType)
    )
    return {
        **getattr(instance, "__dict__", {}),
        **{name: getattr(instance, name) for name in slots if hasattr(instance, name)},
    }


def _is_instance(value: Any) -> bool:
    opaque = (type, types.ModuleType, types.FunctionType, types.MethodType)
    has_fields = hasattr(value, "__dict__") or bool(getattr(type(value), "__slots__", ()))
    return has_fields and not isinstance(value, opaque) and not isinstance(value, _SELF_COMPARING)


_SELF_COMPARING: tuple[type, ...] = (np.random.Generator, np.random.RandomState, set, str, int)
