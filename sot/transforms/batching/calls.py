"""The rule for the functions of NumPy and SciPy that take a stack as they do one array, so that one call serves all."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from sot.graph import Node, Op, Value
from sot.graph.trees import leaves, map_tree
from sot.ops import Sym, apply, calls
from sot.ops.builder import array_type
from sot.ops.elementwise import same_size
from sot.ops.parameters import by_name, named
from sot.ops.routines import Routine, routines
from sot.transforms.batching.rules import batches
from sot.transforms.batching.stacks import Stacks, rank_of
from sot.transforms.batching.variance import Variance

#: These work on the last two axes of their first argument.
_ON_MATRICES = tuple(
    named("linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.pinv linalg.slogdet linalg.svd")
)
#: These work along its `axis`, which is the last by default.
_ALONG_AXIS = tuple(named("argsort fft.fft fft.hfft fft.ifft fft.ihfft fft.irfft fft.rfft sort"))
#: With one matrix for all examples, their vectors are the columns of one right side.
_SOLVERS = routines("linalg", "cho_solve lu_solve solve solve_banded solve_triangular")


def _is_solver(node: Node) -> bool:
    return isinstance(node.fn, Routine) and node.fn in _SOLVERS


def takes_stacks(node: Node) -> bool:
    if _is_solver(node):
        return True
    return node.op is Op.CALL and any(node.fn is each for each in (np.linalg.solve, *_ON_MATRICES, *_ALONG_AXIS))


def _covers(v: Variance, node: Node) -> bool:
    if not takes_stacks(node) or node.as_call.writes:
        return False
    args, kwargs = node.arguments()
    if _is_solver(node):
        side, others = kwargs.pop("b"), leaves(kwargs)
        is_vector = isinstance(side, Value) and rank_of(side) == rank_of(node.output) == 1
        return is_vector and not any(map(v.varies, others))
    if node.fn is np.linalg.solve:
        return len(args) == 2 and all(isinstance(x, Value) for x in args) and [*map(rank_of, args)] in ([2, 1], [2, 2])
    if not args or not isinstance(args[0], Value) or not rank_of(args[0]):
        return False
    options = leaves((args[1:], kwargs))
    if any(isinstance(x, Value) and (v.varies(x) or rank_of(x)) for x in options):
        return False
    return node.fn in _ON_MATRICES or type(by_name(node.fn, args, kwargs).get("axis", -1)) is int


@batches(Op.CALL, when=_covers)
def call(s: Stacks, node: Node) -> list[Sym]:
    args, kwargs = node.arguments()
    if _is_solver(node):
        sides = np.transpose(s.of[kwargs["b"]])
        given = map_tree(kwargs, lambda x: s.g.wrap(x) if isinstance(x, Value) else x) | {"b": sides}
        kind = array_type(node.output.array.dtype, sides.shape)
        results: list[Any] = [
            np.transpose(calls.call(s.g, node.as_call.fn, [], given, calls.Behaviour(fresh=True), [kind]))
        ]
    elif node.fn is np.linalg.solve:
        results = [_solve(s, *args)]
    else:
        bound = inspect.signature(node.as_call.fn).bind(s.of[args[0]], *args[1:], **kwargs)
        if node.fn in _ALONG_AXIS:
            bound.arguments["axis"] = bound.arguments.get("axis", -1) % rank_of(args[0]) + 1
        args, kwargs = map_tree((bound.args, bound.kwargs), lambda x: s.g.wrap(x) if isinstance(x, Value) else x)
        result = apply(s.g, node.as_call.fn, args, kwargs)
        results = list(result) if isinstance(result, tuple) else [result]
    for stack, output in zip(results, node.outputs):
        for size, expected in zip(stack.shape, s.type_for(output).shape):
            same_size(s.g, size, s.g.wrap(expected))
    return results


def _solve(s: Stacks, a: Value, b: Value) -> Any:
    matrices, given = s.aligned(a, 2), s.aligned(b, rank_of(b))
    if rank_of(b) == 2:
        return np.linalg.solve(matrices, given)
    if not s.varies(a):
        return np.transpose(np.linalg.solve(matrices, np.transpose(given)))
    return np.linalg.solve(matrices, given[..., None])[..., 0]
