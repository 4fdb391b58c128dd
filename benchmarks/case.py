"""What a benchmark is, and when an engine's answer counts as right."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

#: From a seeded generator and a factor on the amount of work, to a function and its arguments.
Load: TypeAlias = Callable[[np.random.Generator, float], tuple[Callable[..., Any], tuple[Any, ...]]]


@dataclass(frozen=True)
class Case:
    load: Load
    #: The variable of the loops whose iterations are independent, for Numba's `prange`.
    independent: str | None = None

    def build(self, scale: float = 1) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.load(np.random.default_rng(0), scale)


class Suite(dict[str, Case]):
    def add(self, independent: str | None = None) -> Callable[[Load], Load]:
        def register(load: Load) -> Load:
            self[load.__name__.removeprefix("load_")] = Case(load, independent)
            return load

        return register


def grown(size: int, scale: float, dimensions: float = 1) -> int:
    """The size at which work that grows with this power of it is `scale` times as much."""
    return round(size * scale ** (1 / dimensions))


def agree(want: Any, got: Any) -> bool:
    if isinstance(want, dict):
        return want.keys() == got.keys() and all(agree(want[key], got[key]) for key in want)
    if isinstance(want, list | tuple):
        return len(want) == len(got) and all(map(agree, want, got))
    if not isinstance(want, np.ndarray | np.generic | float):
        return not isinstance(want, int | str | None) or bool(want == got)
    want, got = np.asarray(want), np.asarray(got)
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(want, got)
    return np.allclose(got, want, rtol=1e-4 if np.finfo(want.dtype).bits == 32 else 1e-7, atol=0, equal_nan=True)
