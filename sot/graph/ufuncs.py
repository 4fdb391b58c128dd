"""What a ufunc does not say itself: whose it is, since SciPy has some of NumPy's names, and its neutral element."""

import sys
from typing import Literal, TypeAlias

import numpy as np

from sot.intrinsics.segments import neutral as neutral

Library: TypeAlias = Literal["numpy", "scipy"]

#: The module that has all of a library's ufuncs under their own names.
MODULES: dict[Library, str] = {"numpy": "numpy._core.umath", "scipy": "scipy.special._ufuncs"}
#: The ufuncs whose reductions are primitives. All are associative and commutative, rounding aside.
REDUCIBLE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin),
    *(np.logical_and, np.logical_or, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


def library_of(ufunc: np.ufunc) -> Library | None:
    """This imports nothing, since whoever has one of SciPy's has imported its module."""
    for library, module in MODULES.items():
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return library
    return None


def is_scipy_strict() -> bool:
    """`scipy.special` has an error state of its own, under which its loops raise and warn through Python."""
    actions = sys.modules[MODULES["scipy"]].geterr()
    actions["memory"] = "ignore"  # It is "raise" from the start.
    return {*actions.values()} != {"ignore"}
