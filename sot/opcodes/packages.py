"""Tells the code of installed packages from the user's own."""

import site
import sysconfig
from functools import cache, lru_cache
from pathlib import PurePath
from typing import Any

#: The modules whose functions and methods only work on data.
DATA_MODULES = frozenset(
    "builtins math cmath operator _operator itertools _functools collections _collections _heapq _bisect random "
    "_random array copy numpy".split()
)


@cache
def _homes() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return (
        paths["stdlib"],
        paths["purelib"],
        paths["platlib"],
        *site.getsitepackages(),
        site.getusersitepackages(),
        "<frozen ",
    )


@lru_cache(maxsize=1024)
def is_installed(filename: str) -> bool:
    return filename.startswith(_homes()) or not {"site-packages", "dist-packages"}.isdisjoint(PurePath(filename).parts)


def package_of(filename: str, namespace: dict[str, Any]) -> str | None:
    """None for the user's own code. What `exec` has made belongs to the module whose globals it has."""
    if filename.startswith("<") and type(file := namespace.get("__file__")) is str:
        filename = file
    return str(namespace.get("__name__")).partition(".")[0] if is_installed(filename) else None
