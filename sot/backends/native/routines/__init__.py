"""Our own code for what NumPy and SciPy have routines for: products of dense and sparse matrices, random draws,
and the calls in `direct`.
"""

from importlib import import_module
from typing import Any

from sot.graph import Node, Op
from sot.graph.routines import family_of

_MODULES = {Op.MATMUL: "products", Op.RANDOM: "draws"}


def for_op(op: Op) -> Any:
    """The module with `supports` and `emit`, if there is one. Most programs need neither, nor `np.random`."""
    return import_module(f"{__name__}.{_MODULES[op]}") if op in _MODULES else None


def for_call(node: Node) -> Any:
    """Likewise for a call that a routine may make in NumPy's place."""
    return import_module(f"{__name__}.direct") if family_of(node) else None
