"""`assert_same_as_python`."""

import contextlib
import copy
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot import backends
from sot.runtime.jit import Jitted, jit
from sot.testing.differences import ULPS, first_difference


@dataclass
class Observed:
    arguments: Any
    result: Any = None
    error: Exception | None = None
    printed: str = ""
    warned: tuple[str, ...] = ()
    random_state: Any = None


def copied(arguments: Any) -> Any:
    """A deep copy in which views keep their strides, and share memory as the originals do."""
    found: dict[int, Any] = {}
    copy.deepcopy(arguments, found)
    memo: dict[int, Any] = {}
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
    seen, state = Observed(copied(args)), np.random.get_state()
    with contextlib.redirect_stdout(io.StringIO()) as text, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            seen.result = function(*seen.arguments)
        except Exception as error:  # It is compared with the other side's.
            seen.error = error
    seen.printed, seen.warned = text.getvalue(), tuple(sorted({each.category.__name__ for each in caught}))
    seen.random_state = np.random.get_state()
    np.random.set_state(state)
    return seen


def difference(want: Observed, got: Observed, ulps: float = ULPS) -> str | None:
    errors = [seen.error and f"{type(seen.error).__name__}: {seen.error}" for seen in (want, got)]
    if errors[0] != errors[1]:
        return f"the call raised {errors[1] or 'nothing'}, and Python raises {errors[0] or 'nothing'}"
    if want.printed != got.printed:
        return f"the call printed {got.printed!r:.400} instead of {want.printed!r:.400}"
    # Elements that nothing uses need not warn.
    if not set(want.warned) - {"RuntimeWarning"} <= set(got.warned) <= set(want.warned):
        return f"the call warned with {list(got.warned)} instead of {list(want.warned)}"
    pairs = [{"args": seen.arguments, "result": seen.result, "np.random": seen.random_state} for seen in (want, got)]
    found = first_difference(*pairs, "", ulps)
    return found and found.replace("['args']", "args").replace("['result']", "result")


def assert_same_as_python(
    fn: Callable[..., Any],
    /,
    *args: Any,
    breaks: int | None = None,
    backend: str | backends.Backend | None = None,
    ulps: float = ULPS,
) -> Any:
    """Runs `fn` with and without the JIT on copies of the arguments, and returns the JIT's result.

    Results, mutated arguments, printed text, warnings and exceptions must agree, both when `fn` is traced and when the
    trace is reused. With `breaks`, a call must take exactly that many and must not fall back; `breaks=0` also allows
    no side exit in a call that raises nothing. Floats may be off by `ulps` units of their array's largest element.
    """
    plain = fn.__wrapped__ if isinstance(fn, Jitted) else fn
    jitted = fn if isinstance(fn, Jitted) and backend is None else jit(fn, backend=backend)
    want = observe(plain, args)
    for call in ("first", "second"):
        before = jitted.cache_info()
        got = observe(jitted, args)
        if found := difference(want, got, ulps):
            raise AssertionError(f"on the {call} call, {found}") from got.error
        _, _, taken, exits, fallbacks = (new - old for new, old in zip(jitted.cache_info(), before))
        if breaks is not None and (taken != breaks or fallbacks or (exits and not breaks and not want.error)):
            from sot.report import explain

            causes = observe(lambda *given: explain(jitted, *given).breaks, args).result or []
            details = "".join(f"\n  {each.filename}:{each.lineno}: {each.reason}" for each in causes)
            counts = f"{taken} breaks, {exits} side exits and {fallbacks} fallbacks"
            raise AssertionError(f"expected {breaks} breaks, but the {call} call took {counts}{details}")
    return got.result
