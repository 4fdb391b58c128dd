"""What a ufunc does not say itself: whose it is, since SciPy has some of NumPy's names, and its neutral element."""

import sys
from typing import Any, Literal, TypeAlias

import numpy as np

Library: TypeAlias = Literal["numpy", "scipy"]

#: The module that has all of a library's ufuncs under their own names.
MODULES: dict[Library, str] = {"numpy": "numpy._core.umath", "scipy": "scipy.special._ufuncs"}


def library_of(ufunc: np.ufunc) -> Library | None:
    """This imports nothing, since whoever has one of SciPy's has imported its module."""
    for library, module in MODULES.items():
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return library
    return None


def neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """The scalar that leaves any other as it is, for a ufunc that `reduce` takes."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    largest = ufunc in (np.maximum, np.fmax)
    if dtype.kind in "fc":
        return dtype.type(np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if largest else np.inf)
    if dtype.kind == "b":
        return np.bool_(not largest)
    return dtype.type(np.iinfo(dtype).min if largest else np.iinfo(dtype).max)


def is_scipy_strict() -> bool:
    """`scipy.special` has an error state of its own, under which its loops raise and warn through Python."""
    actions = sys.modules[MODULES["scipy"]].geterr()
    actions["memory"] = "ignore"  # It is "raise" from the start.
    return {*actions.values()} != {"ignore"}
