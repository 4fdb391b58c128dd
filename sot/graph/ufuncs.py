"""Whose a ufunc is. It does not say so itself, and its name may be taken: SciPy has some of NumPy's."""

import sys
from typing import Literal, TypeAlias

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
