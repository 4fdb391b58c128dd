"""The shapes that calls give, in terms of their arguments' sizes, so that the rest of the graph can relate them.

A rule takes the arguments by name and position, and returns a shape for each result, with None for a size that it
does not know. It may assume that the call succeeds, and raises `Unsupported` if it knows nothing.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot.ops.builder import Builder
from sot.ops.numbers import python, static, to_index
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, is_python_number, is_sequence, product, unwrap

Given: TypeAlias = Mapping[int | str, Any]
Shapes: TypeAlias = Sequence[Sequence[Any]]
Rule: TypeAlias = Callable[[Builder, Given], Shapes]


def shape_of(x: Any) -> tuple[Any, ...]:
    """A rule is also asked about stand-ins, which are real arrays."""
    return x.shape if isinstance(x, Sym | np.ndarray) else ()


def extents(x: Any) -> tuple[Any, ...]:
    """The shape that an argument has as an array."""
    if is_sequence(x):
        return (len(x), *extents(x[0])) if x else (0,)
    if not (is_python_number(x) or hasattr(class_of(x), "dtype")):
        raise Unsupported
    return shape_of(x)


def _stretched(sizes: list[Any]) -> Any:
    """The size that these broadcast to, if it is certain."""
    open_ = {unwrap(size): size for size in sizes if (size == 1) is not True}
    certain = [size for size in open_.values() if len(open_) == 1 or (size > 1) is True]
    return certain[0] if certain else None if open_ else 1


def broadcast(shapes: Shapes) -> list[Any]:
    rank = max(map(len, shapes), default=0)
    return [_stretched([shape[k] for shape in shapes if len(shape) >= -k]) for k in range(-rank, 0)]


def generalised(signature: str) -> Rule:
    """The rule for a signature such as `(m,n),(n)->(m)`, whose leading axes broadcast."""
    inputs, outputs = (
        [re.findall(r"[^,\s]+", core) for core in re.findall(r"\((.*?)\)", side)] for side in signature.split("->")
    )

    def rule(g: Builder, given: Given) -> Shapes:
        if "?" in signature or given.keys() & {"axis", "axes", "keepdims", "out", "where"}:
            raise Unsupported
        sizes: dict[str, Any] = {}
        leading = []
        for k, core in enumerate(inputs):
            shape = extents(given.get(k))
            leading.append(shape[: len(shape) - len(core)])
            sizes = dict(zip(core[::-1], shape[::-1])) | sizes
        return [[*broadcast(leading), *map(sizes.get, core)] for core in outputs]

    return rule


def of_ufunc(ufunc: Any) -> Rule:
    return generalised(ufunc.signature or f"{'()' * ufunc.nin}->{'()' * ufunc.nout}")


def like(name: int | str) -> Rule:
    """The shape of one argument, which `axis=None` flattens."""

    def rule(g: Builder, given: Given) -> Shapes:
        shape = extents(given.get(name))
        return [[product(shape)] if given.get("axis", 0) is None else shape]

    return rule


def _axes(g: Builder, axis: Any, rank: int) -> list[int]:
    if not rank or axis is None:
        return list(range(rank))
    return [static(g, k) % rank for k in (axis if is_sequence(axis) else [axis])]


def reduced(g: Builder, given: Given) -> Shapes:
    """Without `axis`, after the axes of `q` if there are quantiles."""
    shape, keepdims = extents(given.get(0)), given.get("keepdims", False)
    if type(keepdims) is not bool:
        raise Unsupported
    axes = _axes(g, given.get("axis"), len(shape))
    kept = [1 if k in axes else size for k, size in enumerate(shape) if keepdims or k not in axes]
    return [[*extents(given.get("q", 0)), *kept]]


def solution(g: Builder, given: Given) -> Shapes:
    return generalised("(m,m),(m)->(m)" if len(extents(given.get(1))) == 1 else "(m,m),(m,n)->(m,n)")(g, given)


def singular(g: Builder, given: Given) -> Shapes:
    *batch, m, n = extents(given.get(0))
    k, full = python(g, min, m, n), given.get("full_matrices", True)
    if given.get("compute_uv", True) is False:
        return [[*batch, k]]
    if type(full) is not bool:
        raise Unsupported
    return [[*batch, m, m if full else k], [*batch, k], [*batch, n if full else k, n]]


def spectrum(rank: int | None, halves: int = 0) -> Rule:
    """A transform of the last `rank` axes, or of all. `halves` is 1 from real values, and -1 to them."""

    def rule(g: Builder, given: Given) -> Shapes:
        shape, lengths = list(extents(given.get(0))), given.get(1)
        axes = _axes(g, given.get(2, list(range(-rank, 0)) if rank else None), len(shape))
        if not axes or (lengths is not None and rank != 1):
            raise Unsupported
        size = shape[axes[-1]]
        size = to_index(g, lengths) if lengths is not None else 2 * (size - 1) if halves < 0 else size
        shape[axes[-1]] = size // 2 + 1 if halves > 0 else size
        return [shape]

    return rule


def sliding(default: str) -> Rule:
    """A convolution or a correlation."""

    def rule(g: Builder, given: Given) -> Shapes:
        m, n, mode = product(extents(given.get(0))), product(extents(given.get(1))), given.get(2, default)
        if type(mode) is not str or mode not in ("full", "same", "valid"):
            raise Unsupported
        longer = python(g, max, m, n)
        return [[m + n - 1 if mode == "full" else longer if mode == "same" else longer - python(g, min, m, n) + 1]]

    return rule


def windows(g: Builder, given: Given) -> Shapes:
    shape, window = list(extents(given.get(0))), given.get(1, ())
    lengths = [to_index(g, n) for n in (window if is_sequence(window) or shape_of(window) else [window])]
    for axis, length in zip(_axes(g, given.get("axis"), len(shape)), lengths):
        shape[axis] = shape[axis] - length + 1
    return [[*shape, *lengths]]


def fitted(g: Builder, given: Given) -> Shapes:
    if given.keys() & {"full", "cov"}:
        raise Unsupported
    return [[to_index(g, given.get("deg")) + 1, *extents(given.get("y"))[1:]]]


def binned(g: Builder, given: Given) -> Shapes:
    bins = given.get("bins", 10)
    count = shape[0] - 1 if (shape := extents(bins)) else to_index(g, bins)
    return [[count], [count + 1]]


def drawn(g: Builder, given: Given) -> Shapes:
    """A draw of single numbers has the shape of `size`, or else that of its parameters."""
    size = given.get("size")
    if size is None:
        parameters = [x for key, x in given.items() if isinstance(key, str) and key != "self"]
        return [broadcast([extents(x) for x in parameters if isinstance(x, Sym | np.ndarray) or is_sequence(x)])]
    return [[to_index(g, n) for n in (size if is_sequence(size) or shape_of(size) else [size])]]
