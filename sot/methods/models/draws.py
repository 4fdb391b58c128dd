"""Draws from a `Generator` or a `RandomState`, and so from the functions of `np.random`, on the caller's stream."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.support.distributions import DISTRIBUTIONS, INT
from sot.backends.native.support.draws import CHOOSING, Method, agrees_with_numpy, chooses_as_we_do
from sot.methods.lowlevel import primitives as p
from sot.methods.models import vectors
from sot.methods.models.arrays import Strided, expected_layout
from sot.methods.models.scalars import as_index, as_likely, as_real, typed
from sot.methods.support import arrays, draws
from sot.methods.support import vectors as support
from sot.methods.support.scalars import KINDS
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value

#: For more, NumPy lets other threads run.
_MOST_VALUES = 512


@model(getattr, tuple(DISTRIBUTIONS), str)
def method_of(b: Builder, generator: Value, name: Value) -> Value | None:
    found = vars(generator.cls).get(name.const)
    return b.virtual(kinds.Method(found), generator) if type(found) is type(vars(generator.cls)["random"]) else None


def _one(b: Builder, method: Method, generator: Value, *parameters: Value | int) -> Value:
    b.call(draws.drawing(method), generator, out := b.call(p.scratch, 1), 1, *parameters)
    return b.call(p.word if method.distribution.dtype == INT else p.double, out, 0)


def _draw(method: Method, b: Builder, generator: Value, /, *args: Value, **named: Value) -> Value | None:
    given = [None if each.const is None else each for each in (*args, *named.values())]
    bound = method.bind(given[: len(args)], dict(zip(named, given[len(args) :])))
    if not bound or None in bound[0]:
        return None
    distribution, size = method.distribution, bound[1]
    if size is None and b.expected == {np.ndarray}:
        return _for_each(b, method, generator, [x if isinstance(x, Value) else b.const(x) for x in bound[0]])
    known = [
        (as_index if dtype == INT else as_real)(b, each if isinstance(each, Value) else b.const(each))
        for each, dtype in zip(bound[0], distribution.parameter_dtypes)
    ]
    parameters = [each for each in known if each]
    if len(parameters) < len(known) or not agrees_with_numpy(method):
        return None
    if size is None:
        value = _one(b, method, generator, *parameters)
        return typed(b, value, np.int64) if method.name == "integers" else value
    if not (count := _count(b, size[0] if type(size) is tuple and len(size) == 1 else size)):
        return None
    made = b.call(arrays.new_vector, b.const(distribution.dtype), count, cls=np.ndarray)
    b.call(draws.drawing(method), generator, b.call(arrays.start_of, made), count, *parameters)
    return made


def _for_each(b: Builder, method: Method, generator: Value, parameters: list[Value]) -> Value | None:
    """For one or two parameters, which are numbers or vectors of one length."""
    dtype, is_served = method.distribution.dtype, 0 < len(parameters) < 3 and not method.distribution.whole
    if not (is_served and expected_layout(b) == (dtype.type, 1) and agrees_with_numpy(method)):
        return None
    given = [as_real(b, x) or vectors.vector_of(b, x, np.float64, flattens=False) for x in parameters]
    lengths = [each.shape[0] for each in given if isinstance(each, Strided)]
    if not (all(given) and lengths and (count := _count(b, lengths[0]))):
        return None
    b.guard(b.call(p.equal, count, lengths[-1]))
    made = b.call(arrays.new_vector, b.const(dtype), count, cls=np.ndarray)
    rows: list[Value | int] = []
    for each in filter(None, given):
        if isinstance(each, Strided):
            rows += each.place(b), each.strides[0]
        else:
            rows += b.call(draws.holding, b.call(p.scratch, 1), each), 0
    b.call(draws.for_each(method), generator, b.call(arrays.start_of, made), count, *(rows * 2)[:4])
    return made


def _count(b: Builder, size: Any) -> Value | None:
    """For the draw of a vector that has always been short."""
    if not isinstance(size, Value) or b.probe.longest > _MOST_VALUES or not (count := as_index(b, size)):
        return None
    b.guard(b.call(p.unsigned_less, count, 16 * _MOST_VALUES))
    return count


def _choice(
    cls: Any,
    b: Builder,
    generator: Value,
    /,
    a: Value,
    size: Value | None = None,
    replace: Value | None = None,
    p: Value | None = None,
) -> Value | None:
    chances, size = (each if each and each.const is not None else None for each in (p, size))
    method, replaces = Method(cls, CHOOSING[cls][bool(chances)]), replace.const if replace else True
    if type(replaces) is not bool or not (agrees_with_numpy(method) and chooses_as_we_do(cls)):
        return None
    if size and not chances:
        return _several(b, method, generator, a, size, replaces)
    return _single(b, method, generator, a, chances) if replaces and not size and len(b.expected) == 1 else None


def _single(b: Builder, method: Method, generator: Value, a: Value, chances: Value | None) -> Value | None:
    (wanted,) = b.expected
    if wanted is int and (count := as_index(b, a)):
        return _index(b, method, generator, count, chances)
    if wanted is np.ndarray and method.cls is np.random.Generator and (rows := as_likely(b, a, (list, tuple))):
        return _row(b, method, generator, rows, chances)
    if wanted is np.str_ and (names := as_likely(b, a, (list, tuple))):
        b.guard(b.call(support.are_plain_texts, names))
        index = _index(b, method, generator, operations.apply(b, len, names), chances)
        return index and b.invoke(np.str_, [b.call(support.item_of, names, index)], cls=np.str_)
    if wanted in KINDS and (items := vectors.vector_of(b, a, wanted, flattens=False)):
        index = _index(b, method, generator, items.shape[0], chances)
        return index and items._replace(data=b.call(arrays.further, items.data, index, items.strides[0])).load(b)
    return None


def _row(b: Builder, method: Method, generator: Value, rows: Value, chances: Value | None) -> Value | None:
    """From a list of tuples of ints, such as moves."""
    if expected_layout(b) != (np.int64, 1):
        return None
    made = b.call(arrays.new_vector, b.const(INT), b.call(draws.width_of_rows, rows), cls=np.ndarray)
    if index := _index(b, method, generator, operations.apply(b, len, rows), chances):
        b.call(draws.copy_row, made, b.call(support.item_of, rows, index))
    return index and made


def _several(b: Builder, method: Method, generator: Value, a: Value, size: Value, replaces: bool) -> Value | None:
    cls, rank = expected_layout(b) or (None, 0)
    if cls not in (np.int64, np.float64) or rank != 1 or not (replaces or draws.samples_as_we_do(method.cls)):
        return None
    whole = as_index(b, a)
    items = None if whole else vectors.vector_of(b, a, cls, flattens=False)
    if not ((total := items.shape[0] if items else whole) and (count := _count(b, size))):
        return None
    takes_all = not replaces and method.cls is np.random.RandomState
    indices = b.call(arrays.new_vector, b.const(INT), total if takes_all else count, cls=np.ndarray)
    made = b.call(arrays.new_vector, items.dtype, count, cls=np.ndarray) if items else indices
    out = b.call(arrays.start_of, indices)
    if replaces:
        b.call(draws.drawing(method), generator, out, count, 0, total)
    else:
        b.call(draws.sampling(method), generator, out, count, total)
    if items:
        b.call(draws.gather, b.call(arrays.start_of, made), out, count, items.place(b), items.strides[0])
    elif takes_all:
        return Strided.of(b, indices, [count], [b.const(INT.itemsize)])._replace(element=np.int64).view(b)
    return made


def _index(b: Builder, method: Method, generator: Value, count: Value, chances: Value | None) -> Value | None:
    if chances is None:
        return _one(b, method, generator, 0, count)
    if (row := vectors.vector_of(b, chances, np.float64, flattens=False)) is None:
        return None
    b.guard(b.call(p.equal, row.shape[0], count))
    total = b.call(draws.total_chance, *vectors.span(b, row))
    fraction = _one(b, method, generator)
    return b.call(draws.chosen, *vectors.span(b, row), total, fraction)


for _cls, _names in DISTRIBUTIONS.items():
    for _name in _names:
        model(vars(_cls)[_name], _cls)(partial(_draw, Method(_cls, _name)))
    model(vars(_cls)["choice"], _cls)(partial(_choice, _cls))
