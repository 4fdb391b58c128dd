"""Operators and protocols of instances: special methods that are written in Python, and what `object` and tuples do."""

from __future__ import annotations

import operator
from collections import deque
from functools import partial
from typing import Any, NamedTuple

from sot.methods.lowlevel import primitives as p
from sot.methods.models import lookup
from sot.methods.models.lookup import INSTANCES, KNOWN
from sot.methods.polyfills import is_true, rarely
from sot.methods.polyfills import objects as polyfills
from sot.methods.profiling.special import ARITHMETIC, MIRRORED
from sot.methods.support import objects
from sot.methods.support.layout import HEAP_TYPE
from sot.methods.translation import generic, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.handlers import is_same
from sot.methods.translation.registry import Outcome, Where, model
from sot.methods.translation.values import Inline, Number, Value
from sot.methods.watch import MISSING

#: Their operators, and the comparisons of the others, refuse an instance that is of no built-in class but `object`.
_SCALARS = (int, float, bool, Number, type(None))
_COMPARABLES = (*_SCALARS, str, bytes, tuple, list, dict, set, frozenset, deque)


class Try(NamedTuple):
    """One call of a method that may return `NotImplemented`."""

    method: Any
    first: Value
    second: Value
    inverts: bool = False


def _class(value: Value) -> type:
    assert value.cls
    return value.cls


def _special(b: Builder, value: Value, name: str) -> Any:
    return b.watch.attribute(_class(value), f"__{name}__")


def _is_bare(cls: type) -> bool:
    return not issubclass(cls, _COMPARABLES)


def _is_undecided(first: Value, second: Value) -> bool:
    """An int and a float may treat the instance differently."""
    return Number in (first.cls, second.cls) and any(issubclass(_class(x), int | float) for x in (first, second))


def _overrides(b: Builder, first: Value, second: Value) -> bool:
    return first.cls is not second.cls and any(base is first.cls for base in b.watch.bases_of(_class(second)))


def _chained(b: Builder, tries: list[Try]) -> Inline:
    (method, first, second, inverts), *others = tries
    for each in (first, second):
        lookup.confirm_class(b, each)
    call = Inline(b.const(method), [first, second])
    call = call.followed_by(polyfills.inverted) if inverts else call
    for method, first, second, inverts in others:
        call = call.followed_by(polyfills.or_unequal if inverts else polyfills.or_call, b.const(method), first, second)
    return call


def _error(b: Builder) -> Inline:
    return Inline(b.const(rarely), [])


def _refused(b: Builder, call: Inline, operation: Any, first: Value, second: Value) -> Inline:
    return call.followed_by(polyfills.or_refuse, b.const(operation), first, second)


def _arithmetic(stem: str, in_place: bool, b: Builder, first: Value, second: Value) -> Outcome:
    if _is_undecided(first, second):
        return None
    tries = [Try(_special(b, first, stem), first, second)]
    if first.cls is not second.cls:
        reflected = Try(_special(b, second, "r" + stem), second, first)
        goes_first = _overrides(b, first, second) and reflected.method is not _special(b, first, "r" + stem)
        tries.insert(not goes_first, reflected)
    tries[:0] = [Try(_special(b, first, "i" + stem), first, second)] * in_place
    tries = [
        x for x in tries if x.method is not MISSING and not (x.first.cls in _SCALARS and _is_bare(_class(x.second)))
    ]
    if not tries:
        return _error(b)
    operation = getattr(operator, f"__{'i' * in_place}{stem}__")
    if not all(lookup.is_python(each.method) for each in tries):
        return _on_built_in_bases(b, operation, first, second, tries, (int,))
    return _refused(b, _chained(b, tries), operation, first, second)


def _comparing(b: Builder, name: str, first: Value, second: Value) -> Try | None:
    """None if it would only return `NotImplemented`, or compare identities."""
    if first.cls in _COMPARABLES and _is_bare(_class(second)):
        return None
    method = _special(b, first, name)
    if method is object.__ne__:
        equals = _comparing(b, "eq", first, second)
        return equals and equals._replace(inverts=True)
    return None if method is vars(object)[f"__{name}__"] else Try(method, first, second)


def _compare(name: str, b: Builder, first: Value, second: Value) -> Outcome:
    if _is_undecided(first, second):
        return None
    both = [_comparing(b, name, first, second), _comparing(b, MIRRORED[name], second, first)]
    tries = [each for each in (both[::-1] if _overrides(b, first, second) else both) if each]
    if not all(lookup.is_python(each.method) for each in tries):
        return _on_built_in_bases(b, getattr(operator, name), first, second, tries, (tuple, int))
    if name not in ("eq", "ne"):
        return _refused(b, _chained(b, tries), getattr(operator, name), first, second) if tries else _error(b)
    if tries:
        return _chained(b, tries).followed_by(polyfills.or_identity, first, second, b.const(name == "eq"))
    same = is_same(b, first, second)
    return same if name == "eq" else b.const(not same.const) if same.is_const else b.call(p.negation, same)


def _on_built_in_bases(
    b: Builder, operation: Any, first: Value, second: Value, tries: list[Try], bases: tuple[type, ...]
) -> Outcome:
    """Named tuples compare as tuples, and the members of an `IntEnum` work as ints."""
    for base in bases:
        inherits = all(getattr(each.method, "__objclass__", None) is base and not each.inverts for each in tries)
        if inherits and issubclass(_class(first), base) and issubclass(_class(second), base):
            return operations.modelled(b, operation, [_as_base(b, x, base) for x in (first, second)])
    return None


def _as_base(b: Builder, value: Value, base: type) -> Value:
    """For a model that only looks inside it."""
    kind, fields = b.contents(value)
    if not _class(value).__flags__ & HEAP_TYPE:
        return value
    if base is int:
        return b.call(objects.unbox_int, value)
    return b.virtual(kinds.Tuple(), *fields) if kind else Value(value.register, base)


for _patterns in ((INSTANCES, KNOWN), (Where(lambda cls: KNOWN.test(cls) and not INSTANCES.test(cls)), INSTANCES)):
    for _name in ARITHMETIC:
        model(getattr(operator, f"__{_name}__"), *_patterns)(partial(_arithmetic, _name, False))
        model(getattr(operator, f"__i{_name}__"), *_patterns)(partial(_arithmetic, _name, True))
    for _name in MIRRORED:
        model(getattr(operator, _name), *_patterns)(partial(_compare, _name))


def _calling(name: str, then: Any, b: Builder, owner: Value, /, *args: Value, **kwargs: Value) -> Inline | None:
    """`then` takes the result, and may take the instance."""
    if not lookup.is_python(method := _special(b, owner, name)):
        return None
    lookup.confirm_class(b, owner)
    call = Inline(b.const(method), [owner, *args], kwargs)
    return call.followed_by(then, *[owner] * (then.__code__.co_argcount - 1)) if then else call


def _unary(name: str, then: Any, b: Builder, owner: Value, /) -> Inline | None:
    return _calling(name, then, b, owner)


for _callee, _name, _then in (
    (operator.neg, "neg", None),
    (operator.pos, "pos", None),
    (operator.invert, "invert", None),
    (abs, "abs", None),
    (next, "next", None),
    (len, "len", polyfills.as_length),
    (iter, "iter", polyfills.as_iterator),
):
    model(_callee, INSTANCES)(partial(_unary, _name, _then))
model(generic.CALL, INSTANCES)(partial(_calling, "call", None))


def _converting(cls: type, b: Builder, owner: Value, /) -> Outcome:
    if cls is int and _special(b, owner, "int") is int.__int__:
        return _as_base(b, owner, int)
    call = _calling(cls.__name__, None, b, owner)
    return call and call.followed_by(polyfills.as_number, owner, b.const(cls))


def _at_member(callee: Any, b: Builder, items: Value, index: Value, /, *value: Value) -> Outcome:
    return operations.modelled(b, callee, [items, _as_base(b, index, int), *value])


for _cls in (int, float):
    model(_cls, INSTANCES)(partial(_converting, _cls))
for _access in (operator.getitem, operator.setitem):
    model(_access, (list, tuple), Where(lambda cls: INSTANCES.test(cls) and issubclass(cls, int)))(
        partial(_at_member, _access)
    )


@model(operator.getitem, INSTANCES)
def get_item(b: Builder, owner: Value, key: Value, /) -> Outcome:
    if _special(b, owner, "getitem") is tuple.__getitem__ and operations.likely(b, key) is int:
        return operations.modelled(b, operator.getitem, [_as_base(b, owner, tuple), key])
    return _calling("getitem", None, b, owner, key)


@model(operator.setitem, INSTANCES)
def set_item(b: Builder, owner: Value, key: Value, value: Value, /) -> Outcome:
    return _calling("setitem", polyfills.as_none, b, owner, key, value)


@model(operator.delitem, INSTANCES)
def delete_item(b: Builder, owner: Value, key: Value, /) -> Outcome:
    return _calling("delitem", polyfills.as_none, b, owner, key)


@model(operator.contains, INSTANCES)
def contains(b: Builder, owner: Value, item: Value, /) -> Outcome:
    return _calling("contains", is_true, b, owner, item)


def _of_record(callee: Any, b: Builder, owner: Value, /) -> Outcome:
    is_inherited = _special(b, owner, callee.__name__) is vars(tuple)[f"__{callee.__name__}__"]
    return operations.modelled(b, callee, [_as_base(b, owner, tuple)]) if is_inherited else None


for _callee in (len, iter):
    model(_callee, INSTANCES)(partial(_of_record, _callee))


@model((operator.truth, bool), INSTANCES)
def truth(b: Builder, owner: Value, /) -> Outcome:
    if (method := _special(b, owner, "bool")) is int.__bool__:
        return b.call(p.unequal, _as_base(b, owner, int), 0)
    if method is not MISSING:
        return _calling("bool", polyfills.as_truth, b, owner)
    if (length := _special(b, owner, "len")) is MISSING:
        return b.const(True)
    if length is tuple.__len__:
        return operations.modelled(b, operator.truth, [_as_base(b, owner, tuple)])
    call = _calling("len", polyfills.as_length, b, owner)
    return call and call.followed_by(is_true)
