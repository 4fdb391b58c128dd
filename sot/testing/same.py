"""`assert_same_as_python`."""

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sot import backends
from sot.nn import Layer
from sot.opcodes.exits.plans import Break
from sot.report import explain
from sot.runtime.jit import Jitted, decorate, jit
from sot.testing.differences import ULPS, difference
from sot.testing.runs import Observed, arrays_in, recording


def copied(arguments: Any) -> Any:
    """A deep copy in which views keep their strides, and share memory as the originals do. Modules stay themselves."""
    memo: dict[int, Any] = {id(module): module for module in sys.modules.copy().values()}
    found = dict(memo)
    copy.deepcopy(arguments, found)
    buffers: dict[int, Any] = {}
    for array in found.get(id(found), ()):
        if type(array) is np.ndarray and not array.dtype.hasobject and array.size:
            owner: Any = array
            while isinstance(getattr(owner, "base", None), np.ndarray) or hasattr(owner.base, "__array_interface__"):
                owner = owner.base
            if isinstance(owner, np.ndarray) and owner.flags.forc:
                buffer = buffers.setdefault(id(owner), owner.ravel("K").view(np.uint8).copy())
                offset = array.ctypes.data - owner.ctypes.data
                memo[id(array)] = twin = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
                twin.flags.writeable = array.flags.writeable
    return copy.deepcopy(arguments, memo)


def observe(function: Callable[..., Any], args: tuple[Any, ...]) -> Observed:
    try:
        seen = Observed(copied(args))
    except TypeError as error:
        raise TypeError(f"assert_same_as_python runs on copies, but an argument cannot be copied: {error}") from error
    with recording(seen):
        seen.result = function(*seen.arguments)
    seen.snapshots = {id(array): array.copy() for array in arrays_in(seen.result)}
    return seen


def _unwrapped(function: Any) -> Any:
    return function.__wrapped__ if isinstance(function, Jitted) else function


def _owner(function: Any) -> Any:
    """The instance that a call may change as it may an argument: a method's `self`, or a layer."""
    instance = function.__self__ if isinstance(function, types.MethodType) else function
    is_method = isinstance(function, types.MethodType) and not isinstance(instance, type)
    return instance if is_method or isinstance(instance, Layer) else None


def _with_owner_first(function: Any) -> Any:
    return function.__func__ if isinstance(function, types.MethodType) else type(function).__call__


def _with_keywords(function: Callable[..., Any], keywords: Sequence[str]) -> Callable[..., Any]:
    """The function, with its last positional arguments passed by these names."""
    count = len(keywords)
    return (lambda *args: function(*args[:-count], **dict(zip(keywords, args[-count:])))) if count else function


def _deferred(jitted: Jitted[..., Any]) -> list[Break]:
    entries = (entry for cache in list(jitted._driver.caches.values()) for entry in cache.entries)
    return [cause for entry in entries for cause in entry.trace.deferred]


def assert_same_as_python(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    breaks: int | None = None,
    backend: str | backends.Backend | None = None,
    ulps: float = ULPS,
) -> Any:
    """Runs `fn` with and without the JIT on copies of the arguments, and returns the JIT's result.

    Results, mutated arguments, printed text, warnings and exceptions must agree, both when `fn` is traced and when the
    trace is reused. With `breaks`, a call must take exactly that many and must not fall back; `breaks=0` also allows
    no side exit in a call that raises nothing. Floats may be off by `ulps` units of their array's largest element.
    A layer, or the instance of a method, is copied and compared like an argument.
    """
    __tracebackhide__ = True
    kwargs = kwargs or {}
    names = [*(f"args[{k}]" for k in range(len(args))), *(f"kwargs[{key!r}]" for key in kwargs)]
    args = (*args, *kwargs.values())
    if (owner := _owner(inner := _unwrapped(fn))) is not None:
        unbound, args, names = _with_owner_first(inner), (owner, *args), ["self", *names]
        fn = decorate(unbound, fn._backend, fn._strictness) if isinstance(fn, Jitted) else unbound
    jitted = fn if isinstance(fn, Jitted) and backend is None else jit(fn, backend=backend)
    if breaks is not None and jitted is not fn:
        # As under the checking decorators, the count is of what cannot be captured, however long that takes.
        jitted._driver.is_thrifty = jitted._driver.remembers = False
    want = observe(_with_keywords(_unwrapped(fn), list(kwargs)), args)
    if breaks is not None and jitted._driver.is_generator:
        raise AssertionError(f"cannot count breaks: the generator {jitted.__name__}() breaks at each yield")
    for call in ("first", "second"):
        before = jitted.cache_info()
        got = observe(_with_keywords(jitted, list(kwargs)), args)
        if found := difference(want, got, ulps, names):
            for result in filter(inspect.iscoroutine, (want.result, got.result)):
                result.close()
            raise AssertionError(f"on the {call} call, {found}") from got.error
        _, _, taken, exits, fallbacks = (new - old for new, old in zip(jitted.cache_info(), before))
        if breaks is not None and (taken != breaks or fallbacks or (exits and not breaks and not want.error)):
            report = observe(_with_keywords(functools.partial(explain, jitted), list(kwargs)), args).result
            causes = report.breaks if report else []
            details = "".join(f"\n  {each.filename}:{each.lineno}: {each.reason}" for each in causes)
            counts = f"{taken} breaks, {exits} side exits and {fallbacks} fallbacks"
            raise AssertionError(f"expected {breaks} breaks, but the {call} call took {counts}{details}")
        if breaks is not None and (lazy := _deferred(jitted)):
            raise AssertionError(f"cannot count breaks: {lazy[0].filename}:{lazy[0].lineno}: {lazy[0].reason}")
    if got.drained.keys() == {id(got.result)}:
        return (item for item in items) if (items := got.drained[id(got.result)].items) else got.result
    # The comparison has used up the iterators inside this result.
    return observe(_with_keywords(jitted, list(kwargs)), args).result if got.drained else got.result
