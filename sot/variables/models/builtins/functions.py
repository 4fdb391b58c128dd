"""How the builtins for numbers, operators and sequences are traced, with their kin in `operator` and `math`."""

from __future__ import annotations

import functools
import math
import operator
from functools import partial
from typing import Any

import numpy as np

from sot import intrinsics
from sot.ops import GraphBreak, NeedsValue, WouldRaise
from sot.ops.numbers import python
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.variables import polyfills
from sot.variables.containers.dicts import DictVar, DictView
from sot.variables.containers.identity import is_same
from sot.variables.containers.keys import AddressVar, is_constant_key, key_of
from sot.variables.containers.sequences import (
    EMPTY_TUPLE,
    ListVar,
    RangeVar,
    SliceVar,
    TupleVar,
    index_of,
    is_numeric,
    new_list,
)
from sot.variables.objects import operators
from sot.variables.objects.attributes import discarded
from sot.variables.objects.functions import FunctionVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.state import limits
from sot.variables.state.base import Modelled, Outcome, Raised, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer, UnknownCount
from sot.variables.values.calls import apply, by_polyfill, pure_call
from sot.variables.values.constants import FALSE, NONE, TRUE, ZERO, ConstVar
from sot.variables.values.folding import fold
from sot.variables.values.graph_values import GraphVar, NumberVar, TensorVar
from sot.variables.values.runtime_collections import RuntimeDict, made_at_run_time
from sot.variables.values.runtime_objects import RuntimeVar

_function: Any
for _function, _name in {
    any: "any_of",
    all: "all_of",
    math.prod: "product",
    functools.reduce: "reduce",
    operator.countOf: "count",
    operator.indexOf: "index",
    operator.call: "call",
}.items():
    traces(_function)(partial(by_polyfill, _name))


@traces(sum)
def total(tr: Tracer, items: Var, /, start: Var = ZERO) -> Outcome:
    if isinstance(items, TupleVar | ListVar) and items.cls in (tuple, list):
        terms = [start, *(item.resolve(tr) for item in tr.items(items))]
        if all(isinstance(x, ConstVar) and x.cls in (bool, int, float, complex) for x in terms):
            return fold(tr, sum, [x.constant(tr) for x in terms[1:]], start.constant(tr))
    return by_polyfill("total", tr, items, start)


@traces(math.fsum)
def exact_total(tr: Tracer, items: Var, /) -> Var:
    collected = items if isinstance(items, GraphVar) else tr.call(ConstVar(list), [items])
    return pure_call(tr, math.fsum, [collected])


# Operators.


def _operator(fn: Any, tr: Tracer, /, *args: Var) -> Outcome:
    if len(args) != (1 if fn in (operator.neg, operator.pos, operator.invert, abs) else 2):
        raise Raised(TypeError)
    return operators.unary(tr, fn, *args) if len(args) == 1 else operators.binary(tr, fn, *args)


for _function in (*UFUNCS, *IN_PLACE, operator.matmul, divmod):
    traces(_function)(partial(_operator, _function))
traces(operator.abs)(partial(_operator, abs))
traces(operator.inv)(partial(_operator, operator.invert))


@traces(operator.concat)
def concatenate(tr: Tracer, a: Var, b: Var, /) -> Outcome:
    if a.cls is not b.cls or a.cls not in (str, bytes, tuple, list):
        raise GraphBreak(f"concat() is given a {a.cls.__name__} and a {b.cls.__name__}", "use +")
    return operators.binary(tr, operator.add, a, b)


@traces(pow)
def power(tr: Tracer, base: Var, exp: Var, mod: Var = NONE) -> Outcome:
    if mod.cls is type(None):
        return operators.binary(tr, operator.pow, base, exp)
    if not base.cls is exp.cls is mod.cls is int:
        raise GraphBreak("pow() is given a modulus and something other than ints")
    return pure_call(tr, pow, [base, exp, mod])


@traces(operator.getitem)
def getitem(tr: Tracer, container: Var, key: Var, /) -> Outcome:
    return container.get_item(tr, key)


@traces(operator.setitem)
def setitem(tr: Tracer, container: Var, key: Var, value: Var, /) -> Var:
    return discarded(tr, container.set_item(tr, key, value))


@traces(operator.delitem)
def delitem(tr: Tracer, container: Var, key: Var, /) -> Var:
    return discarded(tr, container.del_item(tr, key))


@traces(operator.contains)
def contains(tr: Tracer, container: Var, item: Var, /) -> Var:
    return tr.lift(container.contains(tr, item))


@traces(polyfills.matches)
def matches(tr: Tracer, a: Var, b: Var, /) -> Var:
    """Identity matters only for what may differ from itself, or whose `==` runs code."""
    reflexive = any(x.cls in (bool, int, str, bytes, tuple, list) or issubclass(x.cls, np.integer) for x in (a, b))
    numbers = all(is_numeric(x) and x.cls is not np.ndarray for x in (a, b))
    by_value = reflexive or numbers or isinstance(a, TupleVar | SliceVar | RangeVar)
    if a is b or (not by_value and is_same(tr, a, b) is True):
        return TRUE
    equal = tr.settle(operators.binary(tr, operator.eq, a, b)).resolve(tr).truth(tr)
    if numbers and a.cls is b.cls and issubclass(a.cls, float | complex | np.inexact):
        # Two NaNs match only if they are one object, which CPython must tell.
        first, second = (tr.settle(operators.binary(tr, operator.eq, x, x)).truth(tr) for x in (a, b))
        tr.compares_items |= first is not True and second is not True and tr.has_objects
        if (either := first | second) is False:
            raise GraphBreak("two NaNs are compared by identity")
        if not either:
            raise WouldRaise
    return tr.lift(equal)


@traces(polyfills.decline)
def decline(tr: Tracer, case: Var, /) -> Var:
    raise GraphBreak(case.constant(tr))


@traces(operator.truth, bool)
def truth(tr: Tracer, x: Var = FALSE, /) -> Var:
    return tr.lift(x.truth(tr))


@traces(operator.not_)
def negation(tr: Tracer, x: Var, /) -> Var:
    outcome = truth(tr, x)
    return ConstVar(not outcome.value) if isinstance(outcome, ConstVar) else apply(tr, operator.not_, [outcome])


@traces(operator.is_)
def identical(tr: Tracer, a: Var, b: Var, /) -> Var:
    return tr.lift(is_same(tr, a, b))


@traces(operator.is_not)
def distinct(tr: Tracer, a: Var, b: Var, /) -> Var:
    return negation(tr, identical(tr, a, b))


@traces(id)
def address(tr: Tracer, x: Var, /) -> Var:
    return AddressVar([x])


@traces(hash)
def hash_of(tr: Tracer, x: Var, /) -> Var:
    if isinstance(x, NumberVar) and x.cls in (bool, int):
        return pure_call(tr, hash, [x])
    if not is_constant_key(key := key_of(tr, x)):
        raise GraphBreak(f"hash() is given a {x.cls.__name__}, whose hash follows from an address")
    return fold(tr, hash, key)


# Numbers.


@traces(operator.index)
def index(tr: Tracer, x: Var, /) -> Var:
    return tr.lift(index_of(tr, x))


def _convert(cls: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """`int`, `float`, `complex`, `round`, or a rounding function of `math`."""
    if len(args) == 1:
        args = (operators.plain_number(tr, args[0], f"__{cls.__name__}__"),)
    if args and isinstance(args[0], ObjectVar):
        method = tr.lookup(args[0].cls, f"__{cls.__name__}__")
        if not isinstance(method, FunctionVar) or kwargs or (cls is not round and len(args) > 1):
            raise GraphBreak(f"{cls.__name__}() is given a {args[0].cls.__name__}")
        result = tr.call(method, [x for x in args if x.cls is not type(None)]).resolve(tr)
        if isinstance(cls, type) and result.cls is not cls:
            raise GraphBreak(f"__{cls.__name__}__ returns a {result.cls.__name__}")
        return result
    if any(isinstance(x, NumberVar | TensorVar | Modelled) for x in args) or cls.__module__ == "math":
        return apply(tr, cls, args, kwargs)
    return pure_call(tr, cls, args, kwargs)


for _function in (int, float, complex, round, math.floor, math.ceil, math.trunc):
    traces(_function)(partial(_convert, _function))


def _extreme(
    function: Any, tr: Tracer, /, first: Var, *others: Var, key: Var = NONE, default: Var | None = None
) -> Outcome:
    if others and default is not None:
        raise Raised(TypeError)
    if others and key.cls is type(None) and all(x.cls is int for x in (first, *others)):
        return tr.lift(functools.reduce(partial(python, tr.g, function), (x.lower(tr) for x in (first, *others))))
    beats = ConstVar(operator.lt if function is min else operator.gt)
    items = TupleVar([first, *others]) if others else first
    return by_polyfill("extreme", tr, beats, items, key, *filter(None, [default]))


for _function in (min, max):
    traces(_function)(partial(_extreme, _function))


# Sequences.


@traces(len)
def length(tr: Tracer, x: Var, /) -> Var:
    return tr.lift(x.length(tr))


@traces(slice)
def make_slice(tr: Tracer, first: Var, second: Var | None = None, step: Var = NONE, /) -> Var:
    return SliceVar([NONE, first, NONE] if second is None else [first, second, step])


@traces(range)
def make_range(tr: Tracer, first: Var, second: Var | None = None, step: Var | None = None, /) -> Var:
    bounds = [index_of(tr, x) for x in ([ZERO, first] if second is None else [first, second])]
    stride = 1 if step is None else index_of(tr, step)
    if stride == 0:
        raise Raised(ValueError)
    # Deciding the direction now keeps it from being a branch at the head of a loop.
    bool(stride > 0)
    return RangeVar([tr.lift(x) for x in (*bounds, stride)])


def ask_length(tr: Tracer, items: Var) -> None:
    """`list` and `tuple` ask how many items to expect, which user code could notice."""
    if isinstance(items, ObjectVar) and isinstance(tr.lookup(items.cls, "__length_hint__"), FunctionVar):
        raise GraphBreak(f"{items.cls.__name__} has a __length_hint__")
    if isinstance(items, ObjectVar) and isinstance(tr.lookup(items.cls, "__len__"), FunctionVar):
        items.length(tr)


@traces(tuple)
def make_tuple(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Var:
    ask_length(tr, items)
    if items.cls is tuple:
        return items
    items = items.keys(tr) if isinstance(items, RuntimeDict) else items
    try:
        return TupleVar(tr.items(items))
    except (NeedsValue, UnknownCount) as error:
        is_sized = isinstance(items, TensorVar | RuntimeVar)
        if not tr.has_objects or tr.evaluator.may_unroll() or not (is_sized or isinstance(error, UnknownCount)):
            raise
    collected = items if is_sized else tr.settle(make_list(tr, items)).resolve(tr)
    if isinstance(collected, ListVar):
        return TupleVar(collected.read(tr))
    return made_at_run_time(tr, tuple, tuple, collected.lower(tr))


@traces(list)
def make_list(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Outcome:
    ask_length(tr, items)
    if isinstance(items, RuntimeDict):
        return items.keys(tr)
    if isinstance(items, RuntimeVar):
        return pure_call(tr, list, [items])
    short = isinstance(items, RangeVar) and type(size := items.length(tr)) is int and size <= limits.SHORT_SEQUENCE
    if short or isinstance(items, TupleVar | ListVar | DictVar | DictView | ConstVar):
        return new_list(tr, tr.items(items))
    return by_polyfill("to_list", tr, items)


@traces(intrinsics.breakgraph)
def forced_break(tr: Tracer) -> Var:
    raise GraphBreak("breakgraph() was called", hint="remove the call")


@traces(intrinsics.in_sot)
def in_sot(tr: Tracer) -> Var:
    return TRUE
