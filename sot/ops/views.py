"""The view primitives, with the layout that each gives."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sot.graph import INT, ArrayType, Layout, Op
from sot.graph.attrs import TransposeAttrs, ViewAttrs
from sot.graph.immutable import immutable
from sot.graph.layout import is_one
from sot.graph.types import INT_MAX, is_number
from sot.ops.builder import Builder
from sot.ops.elementwise import stretch
from sot.ops.numbers import python, select, to_index
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, unwrap


@immutable()
class Span:
    """A slice that has been fitted to its axis."""

    start: Any
    step: Any
    length: Any


def at_most(g: Builder, small: Any, large: Any) -> bool:
    """Whether one int never exceeds another. If that hangs on entry values alone and holds now, a guard keeps it so."""
    known = g.integers
    if known.compare(operator.le, unwrap(small), unwrap(large)):
        return True
    margin = known.least(known.form(unwrap(large)) - known.form(unwrap(small)))
    terms = [(value, weight) for (value,), weight in margin.in_order()]
    if not all(value in g.hints for value, _ in terms):
        return False
    if margin.offset + sum(g.hints[value] * weight for value, weight in terms) < 0:
        return False
    total = sum(g.wrap(value) * weight for value, weight in terms)
    return g.hint(total) is not None and is_number(margin.offset) and bool(total >= -margin.offset)


def checked_index(g: Builder, i: Any, size: Any) -> Any:
    """An index in `range(size)`."""
    i = to_index(g, i)
    if g.hint(i) is not None and g.hint(size) is not None:
        i = i + size if i < 0 else i
        g.require(i >= 0)
        g.require(i < size)
        return i
    if at_most(g, 0, i) and at_most(g, i + 1, size):
        return i
    result = g.compute(Op.INDEX, [i, size], INT)
    if g.integers.range_of(unwrap(i))[0] >= 0:
        g.integers.sums[result.value] = g.integers.form(unwrap(i))
    g.integers.bounds[result.value] = (0, INT_MAX)
    return result


def _clamp(g: Builder, bound: Any, size: Any, low: Any, high: Any) -> Any:
    """A slice's start or stop, counted from the front and kept within `low` and `high`."""
    bound = to_index(g, bound)
    if g.hint(bound) is None:
        bound = select(g, bound < 0, bound + size, bound) if not at_most(g, 0, bound) else bound
    elif bound < 0:
        bound = bound + size
    return lesser(g, greater(g, bound, low), high)


def lesser(g: Builder, a: Any, b: Any) -> Any:
    """`min(a, b)`. Where `a` is the lesser in this call, a guard keeps the result simple."""
    return a if _holds(g, a, b) else python(g, min, a, b)


def greater(g: Builder, a: Any, b: Any) -> Any:
    return a if _holds(g, b, a) else python(g, max, a, b)


def _holds(g: Builder, small: Any, large: Any) -> bool:
    low, high = g.hint(small), g.hint(large)
    if low is None or high is None:
        return at_most(g, small, large)
    return low <= high and bool(python(g, operator.le, small, large))


def range_length(g: Builder, start: Any, stop: Any, step: Any, guarded: bool = True) -> Any:
    """`len(range(start, stop, step))`, for a step that is not 0."""
    distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    reach = distance + (stride - 1)
    return (greater(g, reach, 0) if guarded else python(g, max, reach, 0)) // stride


def fit_slice(g: Builder, key: slice, size: Any) -> Span:
    """Long programs take the same few slices again and again."""
    bounds = key.start, key.stop, key.step
    if not (isinstance(size, Sym) and g.hint(size) and all(x is None or type(x) is int for x in bounds)):
        return _fit_slice(g, key, size)
    if (span := g.known.get(name := (fit_slice, size.value, *bounds))) is None:
        span = g.known[name] = _fit_slice(g, key, size)
    return Span(*(g.wrap(x.value) if isinstance(x, Sym) else x for x in (span.start, span.step, span.length)))


def _fit_slice(g: Builder, key: slice, size: Any) -> Span:
    step = 1 if key.step is None else to_index(g, key.step)
    g.require(step != 0)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (low, high) if step > 0 else (high, low)
    start = first if key.start is None else _clamp(g, key.start, size, low, high)
    stop = last if key.stop is None else _clamp(g, key.stop, size, low, high)
    length = range_length(g, start, stop, step)
    # Only the constant 1 broadcasts, so `x[k : k + 1]` gets a branch of its own for when it is in range.
    if g.hint(length) is None and is_one(step) and _is_one_apart(g, key) and length == 1:
        length = 1
    return Span(start, step, length)


def _is_one_apart(g: Builder, key: slice) -> bool:
    if key.start is None or key.stop is None:
        return False
    start, stop = (g.integers.form(unwrap(to_index(g, bound))) for bound in (key.start, key.stop))
    return (stop - start).constant == 1


def view(g: Builder, x: Sym, steps: Sequence[Any]) -> Sym:
    """`x[steps]`, with for each axis a `Span` or an index in range, and None for each new axis."""
    kind = x.value.array
    letters = ""
    ints: list[Any] = []
    shape: list[Any] = []
    moved: dict[int, int] = {}
    whole, unit = set(), set()
    axis = 0
    for step in steps:
        if step is None:
            letters, shape = letters + "n", [*shape, 1]
            continue
        if isinstance(step, Span):
            moved[axis] = len(shape)
            shape.append(unwrap(step.length))
            if is_one(step.step):
                unit.add(axis)
            if axis in unit and (step.start == 0) is True and (step.length == x.shape[axis]) is True:
                letters, shape[-1] = letters + ":", kind.shape[axis] if not is_one(shape[-1]) else 1
                whole.add(axis)
            else:
                letters, ints = letters + "s", [*ints, step.start, step.step, step.length]
        else:
            letters, ints = letters + "i", [*ints, step]
        axis += 1
    kept = [a for a in kind.layout.order if a in moved and not is_one(shape[moved[a]])]
    packed = 0
    for a in kind.layout.order[::-1][: kind.layout.packed]:
        packed += a in kept and a in unit
        if a not in whole:
            break
    layout = Layout(tuple(moved[a] for a in kept), packed)
    return g.emit(Op.VIEW, [x, *ints], replace(kind, shape=tuple(shape), layout=layout), ViewAttrs(letters))


def along(g: Builder, x: Sym, axis: int, span: Span) -> Sym:
    """A slice of one axis."""
    return view(g, x, [span if k == axis else Span(0, 1, size) for k, size in enumerate(x.shape)])


def transpose(g: Builder, x: Sym, axes: Sequence[int]) -> Sym:
    kind = x.value.array
    layout = Layout(tuple(axes.index(a) for a in kind.layout.order), kind.layout.packed)
    shape = tuple(kind.shape[a] for a in axes)
    return g.emit(Op.TRANSPOSE, [x], replace(kind, shape=shape, layout=layout), TransposeAttrs(tuple(axes)))


def is_contiguous(x: Sym, order: Sequence[int]) -> bool:
    """Whether an array fills a block of memory with its axes in `order`. Where only the run can tell, NumPy must."""
    g, kind = x.g, x.value.array
    wanted = Layout.dense(kind.shape, order)
    if kind.layout == wanted:
        return True
    # The guard of an input is exact. An axis with one element would be contiguous with any stride.
    exact = kind.layout.order != wanted.order or x.value in g.examples.inputs or _has_gaps(x)
    if exact and all(is_one(n) or (n > 1) is True or (g.hint(n) is not None and n > 1) for n in x.shape):
        return False
    raise Unsupported


def _has_gaps(x: Sym) -> bool:
    """Whether `x` is a slice of a dense array that is certain to skip or reverse elements."""
    node = x.value.node
    if node is None or node.op is not Op.VIEW or not node.inputs[0].array.is_dense:
        return False
    ints, sizes = iter(node.inputs[1:]), iter(Sym(x.g, node.inputs[0]).shape)
    for letter in node.as_view.axes.replace("n", ""):
        size = next(sizes)
        if letter == "s":
            _, step, length = (x.g.wrap(next(ints)) for _ in range(3))
            if type(step) is not int or (step == 1 and (length < size) is not True):
                return False
        elif letter == "i" and next(ints) is not None and (size > 1) is not True:
            return False
    return True


def reshape(g: Builder, x: Sym, shape: Sequence[Any]) -> Sym:
    """`x.reshape(shape)`, for sizes whose product is known to be right."""
    kind, sizes = x.value.array, tuple(map(unwrap, shape))
    old, new = ([a for a, size in enumerate(s) if not is_one(size)] for s in (kind.shape, sizes))
    if kind.is_c_contiguous:
        layout = Layout.dense(sizes)
    elif len(old) == len(new) and all((x.shape[a] == shape[b]) is True for a, b in zip(old, new)):
        layout = Layout(tuple(new[old.index(a)] for a in kind.layout.order), kind.layout.packed)
    elif not kind.writable:
        raise Unsupported
    elif kind.is_dense and len(new) == 1 and not is_contiguous(x, range(x.ndim)):
        layout = Layout.dense(sizes)
    elif len(new) == 1 or list(kind.layout.order) == old:
        layout = Layout(tuple(new), 0)
    else:
        raise Unsupported
    return g.emit(Op.RESHAPE, [x], replace(kind, shape=sizes, layout=layout))


def broadcast_to(g: Builder, x: Sym, shape: Sequence[Any]) -> Sym:
    x = stretch(g, x, shape, may_copy=False)
    kind, sizes = x.value.array, tuple(map(unwrap, shape))
    order = tuple(a + len(sizes) - kind.ndim for a in kind.layout.order)
    order = tuple(a for a in order if not is_one(sizes[a]))
    layout = Layout(order, min(kind.layout.packed, len(order)))
    return g.emit(Op.BROADCAST, [x], ArrayType(kind.dtype, sizes, layout, writable=False))
