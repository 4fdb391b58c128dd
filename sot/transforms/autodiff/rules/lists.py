"""Rules for lists that exist when the graph runs: the user's, and the tapes of a gradient that is differentiated.

The shadow of a list always has the length that the list had. An entry is None for zero, a scalar, an array, or a dict
of entries by position for a tuple.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.graph import ArrayType, ObjectType, Op, ScalarType, Value
from sot.ops.builder import array_type
from sot.ops.signals import Unsupported
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.rules.calls import LIST_RULES, Call, rule_for
from sot.transforms.autodiff.tape import keep

list_rule = partial(rule_for, table=LIST_RULES)


# What the graph calls.


def add_at(shadow: list[Any], path: tuple[Any, ...], cotangent: Any) -> None:
    """Adds to the entry at a path of indices. With none, or with a slice, it adds an item to each entry."""
    if path and type(path[0]) is not slice:
        shadow[path[0]] = _added(shadow[path[0]], path[1:], cotangent)
        return
    for k, item in zip(range(len(shadow))[path[0] if path else slice(None)], cotangent):
        shadow[k] = _added(shadow[k], (), item)


def _added(entry: Any, path: tuple[int, ...], cotangent: Any) -> Any:
    if cotangent is None:
        return entry
    if not path and type(entry) is not dict and type(cotangent) is not dict:
        return np.array(cotangent) if entry is None else entry + cotangent
    parts = _parts(entry)
    for k, item in [(path[0], cotangent)] if path else _parts(cotangent).items():
        parts[k] = _added(parts.get(k), path[1:], item)
    return parts


def _parts(entry: Any) -> dict[int, Any]:
    return {} if entry is None else dict(entry if type(entry) is dict else enumerate(entry))


def read_at(shadow: list[Any], path: tuple[int, ...], shape: tuple[int, ...] | None, dtype: np.dtype[Any]) -> Any:
    """The entry at a path as a new array, or as a scalar where there is no shape."""
    entry: Any = shadow[path[0]] if path else dict(enumerate(shadow))
    for k in path[1:]:
        entry = _parts(entry).get(k)
    result = np.zeros(shape or (), dtype)
    _fill(result, entry)
    return result[()] if shape is None else result


def _fill(target: Any, entry: Any) -> None:
    if type(entry) is dict:
        for k, item in entry.items():
            _fill(target[k, ...], item)
    elif entry is not None:
        target[...] = entry if target.dtype.kind == "c" else np.real(entry)


def reopen_at(shadow: list[Any], index: int) -> None:
    """Puts back, as a zero, the entry that was deleted at this index."""
    shadow.insert(index % (len(shadow) + 1), None)


def shapes_of(items: list[Any]) -> list[tuple[int, ...]]:
    return [np.shape(item) for item in items]


def add_pieces(shadow: list[Any], join: Callable[..., Any], shapes: Any, cotangent: Any, options: Any) -> None:
    """Cuts the cotangent of a join into the pieces that were joined."""
    ends = np.cumsum([0, *map(math.prod, shapes)])
    origins = join([np.arange(a, b).reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes)], *options)
    flat = np.empty(ends[-1], cotangent.dtype)
    flat[origins] = cotangent
    add_at(shadow, (), [flat[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes)])


# The rules.


def _shadow(c: Call, items: Any) -> Any:
    if not isinstance(items, Value) or items.type != ObjectType(list):
        raise Unsupported
    c.ignore(items)
    return c.cotangents.shadow(items)


def _give_entry(c: Call, shadow: Any, path: tuple[Any, ...], item: Any) -> None:
    if type(item) in (tuple, list):
        for k, part in enumerate(item):
            _give_entry(c, shadow, (*path, k), part)
    elif c.wants(item):
        if isinstance(item.type, ObjectType):
            raise Unsupported
        dtype, shape = dtype_for(item), tuple(c.shape(item)) if isinstance(item.type, ArrayType) else None
        kind = ScalarType(dtype) if shape is None else array_type(dtype, shape)
        c.give(item, c.g.invoke(read_at, shadow, path, shape, dtype, gives=kind))


def _add_results(c: Call, shadow: Any, path: tuple[Any, ...], ct: Any) -> None:
    for k, (output, each) in enumerate(zip(c.node.outputs, ct if type(ct) is list else [ct])):
        if each is None:
            continue
        if isinstance(output.type, ObjectType) and path and type(path[-1]) is not slice:
            raise Unsupported
        each = each if isinstance(output.type, ObjectType) else c.spread(each, output)
        c.g.invoke(add_at, shadow, (*path, k) if type(ct) is list else path, each, changes=True)


@list_rule(Op.LIST_NEW)
def new_list(c: Call, ct: Any, items: Any = (), /) -> None:
    _give_entry(c, ct, (), items)


@list_rule(np.ndarray.tolist)
def to_list(c: Call, ct: Any, array: Any, /) -> None:
    _give_entry(c, ct, (), array)


@list_rule(Op.LIST_APPEND)
def append(c: Call, ct: None, items: Any, item: Any, /) -> None:
    _give_entry(c, shadow := _shadow(c, items), (-1,), item)
    c.g.invoke(list.pop, shadow, changes=True)


@list_rule(Op.LIST_POP)
def pop(c: Call, ct: Any, items: Any, /) -> None:
    c.g.invoke(list.append, shadow := _shadow(c, items), None, changes=True)
    _add_results(c, shadow, (-1,), ct)


@list_rule(Op.LIST_GET, operator.getitem)
def get_item(c: Call, ct: Any, items: Any, key: Any, /) -> None:
    _add_results(c, _shadow(c, items), (c.value(key),), ct)


@list_rule(Op.LIST_SET)
def set_item(c: Call, ct: None, items: Any, key: Any, item: Any, /) -> None:
    _give_entry(c, shadow := _shadow(c, items), (c.value(key),), item)
    c.g.invoke(operator.setitem, shadow, c.value(key), None, changes=True)


@list_rule(Op.LIST_DELETE)
def delete_item(c: Call, ct: None, items: Any, key: Any, /) -> None:
    c.g.invoke(reopen_at, _shadow(c, items), c.value(key), changes=True)


@list_rule(list, "array asarray asanyarray")
def convert(c: Call, ct: Any, items: Any, /, dtype: Any = None, *, copy: Any = None, order: Any = None) -> None:
    _add_results(c, _shadow(c, items), (), ct)


@list_rule(np.stack)
def stack(c: Call, ct: Any, items: Any, /, axis: Any = 0) -> None:
    moved = np.moveaxis(c.spread(ct, c.node.output), c.option(axis), 0)
    c.g.invoke(add_at, _shadow(c, items), (), moved, changes=True)


@list_rule("concatenate hstack vstack dstack column_stack")
def join(c: Call, ct: Any, items: Any, /, axis: Any = ...) -> None:
    g, replay, shadow = c.g, c.cotangents.replay, _shadow(c, items)
    shapes = keep(replay, replay.region.index[c.node], lambda: g.invoke(shapes_of, g.wrap(items), gives=items.type))
    options: Sequence[Any] = () if axis is ... else (c.value(axis),)
    g.invoke(add_pieces, shadow, c.function, shapes, c.spread(ct, c.node.output), options, changes=True)


@list_rule(read_at)
def read_again(c: Call, ct: Any, items: Any, path: Any, shape: Any, dtype: Any, /) -> None:
    _add_results(c, _shadow(c, items), c.value(path), ct)


@list_rule(add_at)
def add_again(c: Call, ct: None, items: Any, path: Any, cotangent: Any, /) -> None:
    _give_entry(c, _shadow(c, items), c.value(path), cotangent)


@list_rule(reopen_at)
def reopened_at(c: Call, ct: None, items: Any, key: Any, /) -> None:
    c.g.invoke(operator.delitem, _shadow(c, items), c.value(key), changes=True)
