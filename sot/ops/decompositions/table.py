"""The table of decompositions, and the two ways to use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import Block, Node, ObjectType, Op
from sot.graph.trees import leaves, map_tree
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.dispatch import LOWERINGS, F, entry_for, lower
from sot.ops.elementwise import as_array, primitive, usual, usual_dtype
from sot.ops.parameters import by_name, named
from sot.ops.signals import GraphBreak, Mismatch, Unsupported, WouldRaise
from sot.ops.sym import unwrap

#: Like lowerings, these take the builder and then the arguments that they cover, which NumPy is known to accept. The
#: result may have any layout and a wider dtype. For a function that writes, it is what the target holds afterwards.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def decomposes(*functions: Any) -> Callable[[F], F]:
    """A string stands for the NumPy functions that it names."""

    def register(decomposition: F) -> F:
        for function in (each for x in functions for each in (named(x) if type(x) is str else [x])):
            assert function not in DECOMPOSITIONS, f"{function} is decomposed twice"
            DECOMPOSITIONS[function] = decomposition
        return decomposition

    return register


def dtype_named(dtype: Any) -> np.dtype[Any]:
    """Like `primitive`, for values alone: of two equal dtypes, either will do."""
    return primitive(usual_dtype(np.dtype(dtype)))


def floats(g: Builder, x: Any) -> Any:
    """An array in a dtype in which a formula of several steps is as exact as its result."""
    x = as_array(g, x)
    return x.astype(np.result_type(x.dtype, np.float32) if x.dtype.kind in "fc" else np.float64, copy=False)


def _formula_for(node: Node, function: Any) -> Callable[..., Any] | None:
    """Without a decomposition the lowering may do, since it is given plainer arguments than it has refused."""
    if node.has_effect or any(isinstance(x.type, ObjectType) for x in node.outputs):
        return None
    key, _ = entry_for(function)
    return DECOMPOSITIONS.get(key) or (LOWERINGS.get(key) if node.outputs and not node.as_call.writes else None)


def _plainer(g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The arguments without an `out` of None, and with dtypes and numbers that primitives take."""
    dtype = by_name(function, args, kwargs).get("dtype")

    def plain(x: Any) -> Any:
        if x is dtype and isinstance(x, str | type | np.dtype):
            return usual_dtype(np.dtype(x))
        return np.uint64(x) if type(x) is int and 2**63 <= x < 2**64 else usual(g, x)

    return map_tree((tuple(args), {name: x for name, x in kwargs.items() if name != "out" or x is not None}), plain)


def decompose(g: Builder, node: Node, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Computes what the call does, from these arguments. Raises `Unsupported` for those that are not covered."""
    if (formula := _formula_for(node, function)) is None:
        raise Unsupported
    args, kwargs = _plainer(g, function, args, kwargs)
    start = len(g.block.nodes)
    result = lower(g, formula, (*entry_for(function)[1], *args), kwargs)
    added = Block(nodes=g.block.nodes[start:]).walk()
    if formula is LOWERINGS.get(function) and any(x.fn is function and x.op is Op.CALL and x.outputs for x in added):
        # It has made the same call again.
        raise Unsupported
    return result


def is_decomposed(node: Node, function: Any) -> bool:
    """Whether `decompose` takes the call for some arguments."""
    return _formula_for(node, function) is not None


def call_with_equivalents(
    g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], behaviour: Behaviour
) -> Any:
    """Like `call`, with the decomposition before it. The call is typed first, which shows that NumPy accepts it."""
    start, before = len(g.block.nodes), g.commit
    result = call(g, function, args, kwargs, behaviour)
    place = next((k for k, x in enumerate(g.block.nodes[start:], start) if x.op is Op.CALL and x.inputs), None)
    if place is None or not is_decomposed(node := g.block.nodes[place], function):
        return result
    tail, after, g.commit = g.block.nodes[place:], g.commit, before
    del g.block.nodes[place:]
    roll_back = g.savepoint()
    try:
        with g.ignoring("divide", "over", "under", "invalid"):
            values = [unwrap(x) for x in leaves(decompose(g, node, function, args, kwargs))]
    except (Unsupported, GraphBreak, WouldRaise) as signal:
        roll_back()
        if isinstance(signal, Mismatch):
            g.add(Op.CHECK, [False], [])
        values = []
    node.inputs, node.attrs = node.inputs + values, replace(node.as_call, equivalents=len(values))
    g.block.nodes += tail
    g.commit = after
    return result
