"""`print_tensor`. In a graph it is one call of `tap`, and its gradient's is one of `tap_gradient`."""

import itertools
import operator
import os
import sys
import threading
from types import CodeType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from sot import places
from sot.intrinsics.ragged import Ragged

T = TypeVar("T")

PHASES = ("forward", "backward", "both")


class Site(NamedTuple):
    """A call in the source, which stays the same however its function is traced, resumed or inlined."""

    filename: str
    function: str
    #: The first and last line, and the first and last column.
    span: tuple[int | None, ...]

    @classmethod
    def at(cls, code: CodeType, offset: int) -> "Site":
        """The site of the instruction at this offset in bytes."""
        return cls(code.co_filename, code.co_name, next(itertools.islice(code.co_positions(), offset // 2, None)))

    def __repr__(self) -> str:
        return f"<{os.path.basename(self.filename)}:{self.span[0]}>"


#: How often each site with a `first_n` has printed, forward and backward.
_printed: dict[tuple[Site, bool], int] = {}
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def print_tensor(
    x: T,
    *,
    name: str = "",
    message: str = "",
    first_n: int = -1,
    summarize: int = 20,
    phase: Literal["forward", "backward", "both"] = "both",
    shape: bool = True,
    layout: bool = True,
    dtype: bool = True,
    lod: bool = True,
) -> T:
    """Prints `x` and returns a copy of it. Under the JIT it prints when the graph runs, and is no break.

    `summarize` is how many elements are shown, or -1 for all. A positive `first_n` limits how often this call site
    prints. `phase` chooses between `x` ("forward"), the gradient that flows through the result ("backward"), and both.
    `shape`, `layout` and `dtype` switch their lines, and `lod` that with the offsets of a `Ragged`.
    """
    caller = sys._getframe().f_back or sys._getframe()
    site = Site.at(caller.f_code, caller.f_lasti)
    lines: dict[str, Any] = {"shape": shape, "layout": layout, "dtype": dtype}
    options = {"name": name, "message": message, "first_n": first_n, "summarize": summarize, "phase": phase, **lines}
    if isinstance(x, Ragged):
        return x.with_values(tap(x.values, site, lod=x.lod if lod else (), **options))  # type: ignore[return-value]
    return tap(x, site, **options)  # type: ignore[no-any-return]


def tap(x: Any, site: Site, *, phase: str, first_n: int, summarize: int, **options: Any) -> Any:
    if phase not in PHASES:
        raise ValueError(f"print_tensor() needs phase to be 'forward', 'backward' or 'both', not {phase!r}")
    for name, count in (("first_n", first_n), ("summarize", summarize)):
        if not hasattr(count, "__index__"):
            raise TypeError(f"print_tensor() needs {name} to be an integer, not a {type(count).__name__}")
    if summarize < -1:
        raise ValueError(f"print_tensor() needs summarize to be -1, for all elements, or more, not {summarize}")
    if places.is_on_device(x):
        copy = x.copy("K")
    else:
        copy = x if isinstance(x, np.generic | int | float | complex) else np.array(x, subok=True)
    if phase != "backward":
        _print(x, (site, False), first_n, summarize=summarize, **options)
    return copy


def tap_gradient(gradient: Any, site: Site, *, phase: str, first_n: int, name: str, **options: Any) -> None:
    """Takes the options that `tap` has checked."""
    if phase != "forward":
        _print(gradient, (site, True), first_n, name=name and f"{name}@GRAD", **options)


def _print(x: Any, counter: tuple[Site, bool], first_n: int, **options: Any) -> None:
    with _lock:
        if 0 < first_n <= _printed.get(counter, 0):
            return
        # One write, so that no other thread's `print` can come between the lines.
        print(_describe(places.as_array(x, np.asanyarray), **options), end="")
        if first_n > 0:
            _printed[counter] = _printed.get(counter, 0) + 1


def _describe(
    x: Any, *, name: str, message: str, summarize: int, shape: bool, layout: bool, dtype: bool, lod: Any = ()
) -> str:
    shown = range(x.size if summarize == -1 else min(operator.index(summarize), x.size))
    elements = places.to_host(x).flat
    lines = [
        (name, f"Variable: {name}"),
        (message, f"  - message: {message}"),
        (lod, "  - lod: {" + "".join("{" + ", ".join(map(str, level.tolist())) + "}" for level in lod) + "}"),
        (True, f"  - place: {places.place_of(x)}"),
        (shape, f"  - shape: {list(x.shape)}"),
        (layout, f"  - layout: {'C' if x.flags.c_contiguous else 'F' if x.flags.f_contiguous else 'strided'}"),
        (dtype, f"  - dtype: {x.dtype}"),
        (True, f"  - data: [{' '.join(str(elements[k]) for k in shown)}]"),
    ]
    return "".join(f"{line}\n" for wanted, line in lines if wanted)
