"""SciPy's compiled routines, as a gradient needs them: known by name, and with new results whose shapes are known."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sot.graph.trees import leaves
from sot.ops import result_shapes
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour
from sot.ops.numbers import python
from sot.ops.result_shapes import Given, Shapes, extents
from sot.ops.signals import Unsupported


@dataclass(frozen=True)
class Routine:
    """It takes every argument by name. Whatever the data, each array that it gives is new, and has one layout."""

    #: Such as "linalg.solve".
    name: str
    function: Callable[..., Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "__name__", f"scipy.{self.name}")

    def __call__(self, **given: Any) -> Any:
        home, _, name = f"scipy.{self.name}".rpartition(".")
        result = (self.function or getattr(sys.modules[home], name))(**given)
        arrays = [x for x in leaves(given) if type(x) is np.ndarray]
        # LAPACK would copy a factor in any other order, for each solve.
        order: Any = "F" if name.endswith("_factor") else "C"

        def new(x: Any) -> Any:
            if type(x) is not np.ndarray:
                return x
            is_shared = not x.flags.writeable or any(np.may_share_memory(x, other) for other in arrays)
            return np.array(x, order=order, copy=is_shared or None)

        return tuple(map(new, result)) if type(result) is tuple else new(result)

    @property
    def behaviour(self) -> Behaviour:
        return Behaviour(fresh=True, foldable=False, shapes=_SHAPES.get(self.name))


def routines(home: str, names: str) -> list[Routine]:
    return [Routine(f"{home}.{name}") for name in names.split()]


def _like(*names: str) -> result_shapes.Rule:
    return lambda g, given: [extents(given[name]) if name else () for name in names]


def _filtered(g: Builder, given: Given) -> Shapes:
    return [extents(given[name]) for name in ("x", "zi") if given.get(name) is not None]


def _convolved(g: Builder, given: Given) -> Shapes:
    first, second, mode = extents(given["in1"]), extents(given["in2"]), given.get("mode", "full")
    if given.get("axes") is not None or type(mode) is not str:
        raise Unsupported
    if mode == "same":
        return [first]
    return [[m + n - 1 if mode == "full" else python(g, abs, m - n) + 1 for m, n in zip(first, second)]]


def _by_position(rule: result_shapes.Rule, *names: str) -> result_shapes.Rule:
    return lambda g, given: rule(g, {k: given[name] for k, name in enumerate(names) if name in given})


def _spectrum(rank: int | None, halves: int = 0) -> result_shapes.Rule:
    return _by_position(result_shapes.spectrum(rank, halves), "x", *(("n", "axis") if rank == 1 else ("s", "axes")))


_GROUPS: Mapping[str, Mapping[str, result_shapes.Rule]] = {
    "linalg": {
        "solve solve_triangular": _by_position(result_shapes.solution, "a", "b"),
        "cho_solve lu_solve solve_banded": _like("b"),
        "cholesky inv": _like("a"),
        "cho_factor": _like("a", ""),
        "lu_factor": _by_position(result_shapes.generalised("(m,n)->(m,n),(k)"), "a"),
        "expm": _like("A"),
    },
    "fft": {
        "fft ifft dct idct dst idst": _spectrum(1),
        "fft2 ifft2": _spectrum(2),
        "fftn ifftn dctn idctn dstn idstn": _spectrum(None),
        **{"rfft ihfft": _spectrum(1, 1), "rfft2": _spectrum(2, 1), "rfftn": _spectrum(None, 1)},
        **{"irfft hfft": _spectrum(1, -1), "irfft2": _spectrum(2, -1), "irfftn": _spectrum(None, -1)},
    },
    "ndimage": {
        """convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
        gaussian_laplace laplace prewitt sobel uniform_filter uniform_filter1d""": _like("input")
    },
    "signal": {
        "convolve convolve2d correlate correlate2d fftconvolve oaconvolve": _convolved,
        "filtfilt lfilter savgol_filter sosfilt sosfiltfilt": _filtered,
        "detrend": _like("data"),
    },
}
_SHAPES = {
    f"{home}.{x}": rule for home, rules in _GROUPS.items() for names, rule in rules.items() for x in names.split()
}
