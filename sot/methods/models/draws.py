"""Draws from a `Generator` or a `RandomState`, and so from the functions of `np.random`, on the caller's stream."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.support.distributions import DISTRIBUTIONS, INT
from sot.backends.native.support.draws import CHOOSING, Method, agrees_with_numpy, chooses_as_we_do
from sot.methods.lowlevel import primitives as p
from sot.methods.models import vectors
from sot.methods.models.scalars import as_likely, plain, typed
from sot.methods.support import arrays, draws
from sot.methods.support import vectors as support
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import MODELS, model
from sot.methods.translation.values import Number, Value

_WHOLE = (int, *WHOLE)
_REAL = (*_WHOLE, float, Number, *FLOATS)
#: For more, NumPy lets other threads run.
_MOST_VALUES = 512


@model(getattr, tuple(DISTRIBUTIONS), str)
def method_of(b: Builder, generator: Value, name: Value) -> Value | None:
    found = vars(generator.cls).get(name.const)
    return b.virtual(kinds.Method(found), generator) if id(found) in MODELS else None


def _one(b: Builder, method: Method, generator: Value, *parameters: Value | int) -> Value:
    b.call(draws.drawing(method), generator, out := b.call(p.scratch, 1), 1, *parameters)
    return b.call(p.word if method.distribution.dtype == INT else p.double, out, 0)


def _draw(method: Method, b: Builder, generator: Value, /, *args: Value, **named: Value) -> Value | None:
    given = [None if each.const is None else each for each in (*args, *named.values())]
    bound = method.bind(given[: len(args)], dict(zip(named, given[len(args) :])))
    if not bound or None in bound[0]:
        return None
    distribution, size = method.distribution, bound[1]
    classes = _WHOLE if distribution.parameter_dtype == INT else _REAL
    known = [as_likely(b, each if isinstance(each, Value) else b.const(each), classes) for each in bound[0]]
    parameters = [plain(b, each) for each in known if each]
    if len(parameters) < len(known) or not agrees_with_numpy(method):
        return None
    if size is None:
        value = _one(b, method, generator, *parameters)
        return typed(b, value, np.int64) if method.name == "integers" else value
    size = size[0] if type(size) is tuple and len(size) == 1 else size
    if not (isinstance(size, Value) and size.is_const and size.cls is int and 0 <= size.const <= _MOST_VALUES):
        return None
    made = b.call(arrays.new_vector, b.const(distribution.dtype), size, cls=np.ndarray)
    b.call(
        draws.drawing(method), generator, b.call(arrays.place, made, b.call(arrays.data_of, made)), size, *parameters
    )
    return made


def _choice(cls: Any, b: Builder, generator: Value, /, a: Value, *, p: Value | None = None) -> Value | None:
    chances = p if p and p.const is not None else None
    method = Method(cls, CHOOSING[cls][bool(chances)])
    if len(b.expected) != 1 or not (agrees_with_numpy(method) and chooses_as_we_do(cls)):
        return None
    (wanted,) = b.expected
    count, items = as_likely(b, a, _WHOLE), None
    if count and wanted is int:
        count = plain(b, count)
    elif wanted is np.str_ and (names := as_likely(b, a, (list, tuple))):
        b.guard(b.call(support.are_plain_texts, names))
        count = operations.apply(b, len, names)
    elif wanted in KINDS and (items := vectors.vector_of(b, a, wanted, flattens=False)):
        count = items.shape[0]
    else:
        return None
    if (index := _index(b, method, generator, count, chances)) is None or wanted is int:
        return index
    if items:
        return items._replace(data=b.call(arrays.further, items.data, index, items.strides[0])).load(b)
    return b.invoke(np.str_, [b.call(support.item_of, names, index)], cls=np.str_)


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
