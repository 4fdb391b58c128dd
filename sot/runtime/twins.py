"""Copies of functions, for pickle.

`@jit` puts the wrapper where pickle looks for the function, so the function itself cannot be pickled by name. A twin
of it, named `f._twin`, can. The pickler then chooses as it would for any function: pickle by name, and cloudpickle
by value if it comes from `__main__`.
"""

import functools
import sys
import types
from typing import Any

SUFFIX = "._twin"
#: A class that holds one of these does not bind it to its instances, in any version of Python.
NEVER_BOUND = (types.MethodType, functools.partial)


def found_by_name(function: Any) -> Any:
    found: Any = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").removesuffix(SUFFIX).split("."):
        found = getattr(found, name, None)
    return found


def sync(twin: Any, function: Any) -> None:
    for name in ("__code__", "__defaults__", "__kwdefaults__", *functools.WRAPPER_ASSIGNMENTS):
        setattr(twin, name, getattr(function, name))
    vars(twin).update(vars(function))
    twin.__qualname__ += SUFFIX


def make(function: Any) -> Any:
    twin = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    sync(twin, function)
    return twin
