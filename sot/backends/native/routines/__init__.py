"""Our own code for what NumPy and SciPy have routines for: products of dense and sparse matrices, and random draws."""

from importlib import import_module
from typing import Any

from sot.graph import Op

_MODULES = {Op.MATMUL: "products", Op.RANDOM: "draws"}


def for_op(op: Op) -> Any:
    """The module with `supports` and `emit`, if there is one. Most programs need neither, nor `np.random`."""
    return import_module(f"{__name__}.{_MODULES[op]}") if op in _MODULES else None
