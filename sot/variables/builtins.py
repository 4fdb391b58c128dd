"""How the builtins, and a few of their kin from the standard library and NumPy, are traced."""

from __future__ import annotations

import abc
import collections
import functools
import math
import operator
import sys
import types
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot import intrinsics
from sot.graph.guards import Applied, Test, fixed
from sot.ops import GraphBreak
from sot.ops.calls import Behaviour, call
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.variables import attributes, operators, polyfills
from sot.variables.base import NULL, Outcome, Raised, Var
from sot.variables.calls import apply, instantiate, pure_call, traces
from sot.variables.constants import NONE, ConstVar, fold, is_value
from sot.variables.dicts import DictVar, SetVar, key_of, new_dict
from sot.variables.functions import FunctionVar, MethodVar
from sot.variables.graph_values import GraphVar, NumberVar, RuntimeVar, TensorVar
from sot.variables.iterators import (
    Counted,
    EnumerateIterator,
    FilterIterator,
    MapIterator,
    NdindexIterator,
    ReversedIterator,
    ZipIterator,
)
from sot.variables.objects import ObjectVar, SuperVar
from sot.variables.sequences import ListVar, RangeVar, SliceVar, TupleVar, index_of, new_list

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer

FALSE, ZERO, EMPTY_TUPLE = ConstVar(False), ConstVar(0), TupleVar(())


def by_polyfill(name: str, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    return tr.polyfill(name).call(tr, args, kwargs)


for _function, _name in {
    any: "any_of",
    all: "all_of",
    sum: "total",
    math.prod: "product",
    functools.reduce: "reduce",
}.items():
    traces(_function)(partial(by_polyfill, _name))


def _operator(fn: Any, tr: Tracer, /, *args: Var) -> Outcome:
    if len(args) != (1 if fn in (operator.neg, operator.pos, operator.invert, abs) else 2):
        raise Raised(TypeError)
    return operators.unary(tr, fn, *args) if len(args) == 1 else operators.binary(tr, fn, *args)


for _function in (*UFUNCS, *IN_PLACE, operator.matmul, divmod):
    traces(_function)(partial(_operator, _function))


@traces(operator.getitem)
def getitem(tr: Tracer, container: Var, key: Var, /) -> Outcome:
    return container.get_item(tr, key)


@traces(operator.setitem)
def setitem(tr: Tracer, container: Var, key: Var, value: Var, /) -> Outcome:
    return _discard(tr, container.set_item(tr, key, value))


def _discard(tr: Tracer, outcome: Outcome | None) -> Var:
    if outcome is not None:
        tr.settle(outcome)
    return NONE


@traces(operator.contains)
def contains(tr: Tracer, container: Var, item: Var, /) -> Var:
    return tr.lift(container.contains(tr, item))


@traces(polyfills.matches)
def matches(tr: Tracer, a: Var, b: Var, /) -> Var:
    """Identity matters only for what may differ from itself, or whose `==` runs code."""
    reflexive = any(x.cls in (bool, int, str, bytes, tuple, list) or issubclass(x.cls, np.integer) for x in (a, b))
    numbers = all(isinstance(x, NumberVar | ConstVar | TensorVar) and x.cls is not np.ndarray for x in (a, b))
    if a is b or (not reflexive and not numbers and operators.is_same(tr, a, b) is True):
        return ConstVar(True)
    equal = tr.settle(operators.binary(tr, operator.eq, a, b)).resolve(tr).truth(tr)
    if numbers and not reflexive and a.cls is b.cls and issubclass(a.cls, float | complex | np.inexact):
        # Two NaNs match only if they are one object, which CPython must tell.
        either = [tr.settle(operators.binary(tr, operator.eq, x, x)).truth(tr) for x in (a, b)]
        if not (either[0] | either[1]):
            raise GraphBreak("two NaNs are compared by identity")
    return tr.lift(equal)


@traces(operator.truth, bool)
def truth(tr: Tracer, x: Var = FALSE, /) -> Var:
    return tr.lift(x.truth(tr))


@traces(operator.not_)
def negation(tr: Tracer, x: Var, /) -> Var:
    return apply(tr, operator.not_, [truth(tr, x)])


@traces(operator.is_)
def identical(tr: Tracer, a: Var, b: Var, /) -> Var:
    return tr.lift(operators.is_same(tr, a, b))


@traces(operator.index)
def index(tr: Tracer, x: Var, /) -> Var:
    return tr.lift(index_of(tr, x))


def _convert(cls: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """`int`, `float`, `complex` or `round`."""
    if args and isinstance(args[0], ObjectVar):
        method = tr.lookup(args[0].cls, f"__{cls.__name__}__")
        if not isinstance(method, FunctionVar) or kwargs or (cls is not round and len(args) > 1):
            raise GraphBreak(f"{cls.__name__}() is given a {args[0].cls.__name__}")
        result = tr.call(method, args).resolve(tr)
        if cls is not round and result.cls is not cls:
            raise GraphBreak(f"__{cls.__name__}__ returns a {result.cls.__name__}")
        return result
    if any(isinstance(x, NumberVar | TensorVar) for x in args):
        return apply(tr, cls, args, kwargs)
    return pure_call(tr, cls, args, kwargs)


for _function in (int, float, complex, round):
    traces(_function)(partial(_convert, _function))


def to_text(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """`str`, `repr` or `format`."""
    if args and not kwargs and isinstance(method := tr.lookup(args[0].cls, f"__{function.__name__}__"), FunctionVar):
        given = [*args, ConstVar("")] if function is format and len(args) == 1 else args
        if (result := tr.call(method, given).resolve(tr)).cls is not str:
            raise GraphBreak(f"__{function.__name__}__ returns a {result.cls.__name__}")
        return result
    if function is not repr and len(args) == 1 and not kwargs and args[0].cls is str:
        return args[0]
    return pure_call(tr, function, args, kwargs)


for _function in (str, repr, format):
    traces(_function)(partial(to_text, _function))


@traces(len)
def length(tr: Tracer, x: Var, /) -> Var:
    return tr.lift(x.length(tr))


@traces(type)
def type_of(tr: Tracer, x: Var, /) -> Var:
    return ConstVar(x.cls)


@traces(callable)
def is_callable(tr: Tracer, x: Var, /) -> Var:
    return ConstVar(tr.lookup(x.cls, "__call__") is not None)


def _classes(tr: Tracer, spec: Var) -> list[Any]:
    spec = spec.resolve(tr)
    if isinstance(spec, TupleVar):
        return [cls for item in spec.items for cls in _classes(tr, item)]
    value = spec.constant(tr)
    if isinstance(value, types.UnionType):
        return list(value.__args__)
    if not isinstance(value, type):
        raise GraphBreak(f"a {spec.cls.__name__} is used as a class")
    return [value]


def _cache_token(_: object) -> object:
    return abc.get_cache_token()


def is_subclass(tr: Tracer, cls: type, spec: Var, hook: str) -> bool:
    for wanted in _classes(tr, spec):
        check = getattr(type(wanted), hook)
        if check is getattr(abc.ABCMeta, hook):
            # Registering a class with any ABC changes the token.
            tr.guard(
                Applied(fixed(abc, "abc"), _cache_token, "the registry of ABCs"), Test.EQUALS, abc.get_cache_token()
            )
        elif check is not getattr(type, hook):
            raise GraphBreak(f"{wanted.__name__} has its own {hook}")
        if wanted in tr.mro(cls) or issubclass(cls, wanted):
            return True
    return False


@traces(isinstance)
def is_instance(tr: Tracer, x: Var, spec: Var, /) -> Var:
    if is_subclass(tr, x.cls, spec, "__instancecheck__"):
        return ConstVar(True)
    if not isinstance(tr.lookup(x.cls, "__class__"), ConstVar) or x.cls.__module__ == "weakref":
        raise GraphBreak(f"{x.cls.__name__} has its own __class__")
    return FALSE


@traces(issubclass)
def subclass(tr: Tracer, cls: Var, spec: Var, /) -> Var:
    if not issubclass(cls.cls, type):
        raise GraphBreak("issubclass() is given something other than a class")
    return ConstVar(is_subclass(tr, cls.constant(tr), spec, "__subclasscheck__"))


def _attribute_name(tr: Tracer, name: Var) -> str:
    if name.cls is not str:
        raise GraphBreak("the name of an attribute is not a plain string")
    return str(name.constant(tr))


@traces(getattr)
def get_attribute(tr: Tracer, owner: Var, name: Var, default: Var | None = None, /) -> Outcome:
    if default is not None:
        return by_polyfill("getattr_or", tr, owner, name, default)
    return attributes.get_attr(tr, owner, _attribute_name(tr, name))


@traces(hasattr)
def has_attribute(tr: Tracer, owner: Var, name: Var, /) -> Outcome:
    if isinstance(owner, GraphVar) and name.cls is str:
        return ConstVar(tr.lookup(owner.cls, name.constant(tr)) is not None)
    return by_polyfill("has_attribute", tr, owner, name)


@traces(setattr)
def set_attribute(tr: Tracer, owner: Var, name: Var, value: Var, /) -> Var:
    return _discard(tr, attributes.set_attr(tr, owner, _attribute_name(tr, name), value))


@traces(delattr)
def delete_attribute(tr: Tracer, owner: Var, name: Var, /) -> Var:
    return set_attribute(tr, owner, name, NULL)


@traces(object.__getattribute__)
def get_ordinary(tr: Tracer, owner: Var, name: Var, /) -> Outcome:
    if issubclass(owner.cls, type):
        raise GraphBreak("object.__getattribute__ is applied to a class")
    if found := attributes.get_ordinary(tr, owner, _attribute_name(tr, name)):
        return found
    raise Raised(AttributeError)


@traces(object.__setattr__)
def set_ordinary(tr: Tracer, owner: Var, name: Var, value: Var, /) -> Var:
    return _discard(tr, attributes.set_ordinary(tr, owner, _attribute_name(tr, name), value))


@traces(vars)
def namespace(tr: Tracer, owner: Var, /) -> Outcome:
    return attributes.get_attr(tr, owner, "__dict__")


@traces(object.__new__)
def new_instance(tr: Tracer, cls: Var, /) -> Var:
    made = cls.constant(tr)
    if not isinstance(made, type) or any(base is not object and not base.__flags__ & 1 << 9 for base in made.__mro__):
        raise GraphBreak("object.__new__ is given a class that is written in C")
    return instantiate(tr, made)


@traces(object.__init__)
def initialise_nothing(tr: Tracer, instance: Var, /, *args: Var, **kwargs: Var) -> Var:
    if (args or kwargs) and not isinstance(tr.lookup(instance.cls, "__init__"), ConstVar):
        raise Raised(TypeError)
    return NONE


@traces(types.SimpleNamespace.__init__)
def initialise_namespace(tr: Tracer, instance: Var, /, **kwargs: Var) -> Var:
    names = instance.instance_dict(tr)
    assert isinstance(names, DictVar)
    names.store(tr, kwargs)
    return NONE


@traces(tuple.__new__)
def new_tuple(tr: Tracer, cls: Var, items: Var, /) -> Var:
    made = cls.constant(tr)
    if not (isinstance(made, type) and issubclass(made, tuple)) or made.__dictoffset__:
        raise GraphBreak("this makes a tuple that has a __dict__")
    return TupleVar(tr.items(items), cls=made)


@traces(super)
def make_super(tr: Tracer, *args: Var) -> Var:
    if len(args) not in (0, 2):
        raise GraphBreak("super() is given one argument")
    return SuperVar(tr, *(args or tr.evaluator.implicit_super()))


@traces(functools.partial.__call__)
def call_partial(tr: Tracer, bound: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    from sot.graph.guards import Attribute

    assert isinstance(bound, ObjectVar) and bound.source
    function, leading, named = (
        tr.wrap(getattr(bound.real, n), Attribute(bound.source, n)) for n in ("func", "args", "keywords")
    )
    assert isinstance(named, DictVar)
    return function.call(tr, [*leading.parts(), *args], named.read(tr) | kwargs)


@traces(types.MethodType)
def make_method(tr: Tracer, function: Var, owner: Var, /) -> Var:
    if function.cls in (types.MethodDescriptorType, types.WrapperDescriptorType) or owner.cls is type(None):
        raise GraphBreak("this binds a function that is written in C, or binds to None")
    return MethodVar(function, owner)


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


@traces(tuple)
def make_tuple(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Var:
    return items if items.cls is tuple else TupleVar(tr.items(items))


@traces(list)
def make_list(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Outcome:
    if isinstance(items, RuntimeVar):
        return pure_call(tr, list, [items])
    if isinstance(items, TupleVar | ListVar) or (isinstance(items, RangeVar) and _is_short(tr, items)):
        return new_list(tr, tr.items(items))
    return by_polyfill("to_list", tr, items)


def _is_short(tr: Tracer, items: RangeVar) -> bool:
    from sot.variables.limits import SHORT_SEQUENCE

    size = items.length(tr)
    return type(size) is int and size <= SHORT_SEQUENCE


def _make_dict(cls: type, tr: Tracer, other: Var = EMPTY_TUPLE, /, **named: Var) -> Outcome:
    return by_polyfill("update", tr, new_dict(tr, {}, cls), other, **named)


for _cls in (dict, collections.OrderedDict):
    traces(_cls)(partial(_make_dict, _cls))


@traces(set)
def make_set(tr: Tracer, items: Var = EMPTY_TUPLE, /) -> Var:
    made = SetVar(tr)
    whole = isinstance(items, SetVar) or items.cls is frozenset
    made.change(tr, set.update, items.lower(tr) if whole else tuple(key_of(tr, item) for item in tr.items(items)))
    return made


@traces(iter)
def iterate(tr: Tracer, items: Var, /) -> Var:
    return items.iterate(tr)


@traces(next)
def advance(tr: Tracer, iterator: Var, default: Var | None = None, /) -> Outcome:
    if isinstance(iterator, ObjectVar) or not tr.lookup(iterator.cls, "__next__"):
        method = tr.special(iterator, "__next__")
        return method.call(tr, [], {}) if default is None else by_polyfill("next_or", tr, method, default)
    return by_polyfill("first", tr, iterator) if default is None else by_polyfill("first_or", tr, iterator, default)


@traces(enumerate)
def make_enumerate(tr: Tracer, iterable: Var, start: Var = ZERO) -> Var:
    return EnumerateIterator(tr, iterable.iterate(tr), tr.lift(index_of(tr, start)))


@traces(zip)
def make_zip(tr: Tracer, *iterables: Var, strict: Var = FALSE) -> Var:
    iterators = [each.iterate(tr) for each in iterables]
    private = all(isinstance(made, Counted) and made.born > given.born for made, given in zip(iterators, iterables))
    return ZipIterator(tr, ConstVar(tr.decide(strict)), ConstVar(private), *iterators)


@traces(reversed)
def make_reversed(tr: Tracer, sequence: Var, /) -> Outcome:
    if isinstance(sequence, GraphVar | RangeVar | ListVar) or sequence.cls in (tuple, str, bytes):
        return ReversedIterator(tr, sequence)
    if not isinstance(tr.lookup(sequence.cls, "__reversed__"), FunctionVar):
        raise GraphBreak(f"reversed() is given a {sequence.cls.__name__}")
    return tr.special(sequence, "__reversed__").call(tr, [], {})


@traces(map)
def make_map(tr: Tracer, function: Var, first: Var, /, *others: Var) -> Var:
    return MapIterator(tr, function, *(each.iterate(tr) for each in (first, *others)))


@traces(filter)
def make_filter(tr: Tracer, function: Var, items: Var, /) -> Var:
    return FilterIterator(tr, function, items.iterate(tr))


@traces(np.ndindex)
def make_ndindex(tr: Tracer, *shape: Var) -> Var:
    given = shape[0].parts() if len(shape) == 1 and shape[0].cls is tuple else shape
    sizes = [index_of(tr, size) for size in given]
    if any(size < 0 for size in sizes):
        raise Raised(ValueError)
    return NdindexIterator(tr, tr.lift(tuple(sizes)), ZERO)


def _extreme(
    function: Any, tr: Tracer, /, first: Var, *others: Var, key: Var = NONE, default: Var | None = None
) -> Outcome:
    if others and default is not None:
        raise Raised(TypeError)
    if others and key is NONE and all(x.cls is int for x in (first, *others)):
        from sot.ops.numbers import python

        return tr.lift(functools.reduce(partial(python, tr.g, function), (x.lower(tr) for x in (first, *others))))
    beats = ConstVar(operator.lt if function is min else operator.gt)
    return by_polyfill(
        "extreme", tr, beats, TupleVar([first, *others]) if others else first, key, *filter(None, [default])
    )


for _function in (min, max):
    traces(_function)(partial(_extreme, _function))


def sort_items(tr: Tracer, items: list[Var], key: Var, reverse: Var) -> list[Var]:
    """The order must follow from constants, or from numbers that can be fixed."""
    keys = items if key.cls is type(None) else [tr.call(key, [item]) for item in items]
    values = [each.resolve(tr).constant(tr) for each in keys]
    if not all(is_value(leaf) for value in values for leaf in (value if type(value) is tuple else [value])):
        raise GraphBreak("this sorts objects that are compared by Python code")
    order = fold(tr, lambda: tuple(sorted(range(len(items)), key=values.__getitem__, reverse=tr.decide(reverse))))
    return [items[k] for k in order.constant(tr)]


@traces(sorted)
def make_sorted(tr: Tracer, iterable: Var, /, *, key: Var = NONE, reverse: Var = FALSE) -> Var:
    if key is NONE and isinstance(iterable, GraphVar):
        return pure_call(tr, sorted, [iterable], {"reverse": reverse})
    items = [item.resolve(tr) for item in tr.items(iterable)]
    if key is NONE and any(isinstance(item, GraphVar) for item in items):
        return pure_call(tr, sorted, [TupleVar(items)], {"reverse": reverse})
    return new_list(tr, sort_items(tr, items, key, reverse))


def _is_unchanged(tr: Tracer, module: types.ModuleType) -> bool:
    """Whether the trace has left the module alone, so that the graph sees what the traced code would."""
    return all(getattr(var, "real", None) is not vars(module) for var in tr.changed)


@traces(print)
def print_at_run_time(tr: Tracer, *args: Var, **kwargs: Var) -> Var:
    if not _is_unchanged(tr, sys):
        raise GraphBreak("print() follows a change to the module sys")
    texts = [tr.settle(to_text(str, tr, x)) if isinstance(x, ObjectVar) else x for x in args]
    call(tr.g, print, [x.lower(tr) for x in texts], {k: x.lower(tr) for k, x in kwargs.items()}, Behaviour(effect=True))
    return NONE


@traces(intrinsics.breakgraph)
def forced_break(tr: Tracer) -> Var:
    raise GraphBreak("breakgraph() was called", hint="remove the call")


@traces(intrinsics.in_sot)
def in_sot(tr: Tracer) -> Var:
    return ConstVar(True)
