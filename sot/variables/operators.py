"""Python's operators on any pair of trackers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph.guards import Test, fixed
from sot.ops import GraphBreak
from sot.ops.numbers import COMPARISONS
from sot.ops.operators import IN_PLACE
from sot.variables import limits
from sot.variables.base import Handle, Marker, Outcome, Raised, Var
from sot.variables.calls import apply, pure_call
from sot.variables.constants import ConstVar, fold, is_value
from sot.variables.dicts import DictVar, SetVar, new_dict
from sot.variables.functions import FunctionVar, MethodVar, OutsideFunction
from sot.variables.graph_values import GraphVar, NumberVar, RuntimeVar, TensorVar
from sot.variables.objects import ObjectVar
from sot.variables.sequences import ListVar, RangeVar, SliceVar, TupleVar, index_of, new_list, repeated_at_run_time

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer

_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_SINGLETONS = (type(None), bool, np.bool_, type(Ellipsis), type(NotImplemented))


def _is_numeric(var: Var) -> bool:
    return isinstance(var, NumberVar | TensorVar) or (isinstance(var, ConstVar) and var.is_numeric)


def _is_numpy(var: Var) -> bool:
    return _is_numeric(var) and issubclass(var.cls, np.ndarray | np.generic)


def _is_data(var: Var) -> bool:
    """Whether it is of a built-in class whose operators run no user code."""
    if isinstance(var, ConstVar):
        return is_value(var.value) or var.cls is type
    return isinstance(var, GraphVar | SetVar | RangeVar | SliceVar)


def _is_sequence(var: Var) -> bool:
    return isinstance(var, ListVar) or (isinstance(var, TupleVar) and var.cls is tuple)


def unary(tr: Tracer, fn: Callable[..., Any], x: Var) -> Outcome:
    if _is_numeric(x):
        return apply(tr, fn, [x])
    return pure_call(tr, fn, [x]) if _is_data(x) else tr.special(x, f"__{fn.__name__}__").call(tr, [], {})


def binary(tr: Tracer, fn: Callable[..., Any], a: Var, b: Var) -> Outcome:
    plain = IN_PLACE.get(fn, fn)
    if plain is operator.mul and (repeated := _repeat(tr, fn, a, b)):
        return repeated
    if (_is_numeric(a) and _is_numeric(b)) or _is_numpy_with_data(a, b, plain):
        if isinstance(a, ConstVar) and isinstance(b, ConstVar) and not _is_numpy(a) and not _is_numpy(b):
            return _fold(tr, plain, a.value, b.value)
        if fn is operator.iadd and a.cls is list:
            return _concatenate(tr, fn, a, b)
        return apply(tr, fn if a.cls is np.ndarray else plain, [a, b])
    if plain is operator.add and (a.cls is list and fn is not plain or _is_sequence(a) and _is_sequence(b)):
        return _concatenate(tr, fn, a, b)
    if isinstance(a, SetVar) and fn is not plain and isinstance(b, SetVar | ConstVar):
        a.change(tr, fn, b.lower(tr))
        return a
    if isinstance(a, ConstVar) and isinstance(b, ConstVar) and _is_data(a) and _is_data(b):
        return _fold(tr, plain, a.value, b.value)
    formats = plain is operator.mod and a.cls in (str, bytes) and (_is_sequence(b) or isinstance(b, DictVar))
    if formats or (_is_data(a) and _is_data(b)) or (a.cls is b.cls is list and RuntimeVar in (type(a), type(b))):
        return pure_call(tr, plain, [a, b])
    if fn in COMPARISONS and _compares_by_item(tr, fn, a, b):
        name = "dicts_equal" if isinstance(a, DictVar) else "compare_sequences"
        return tr.polyfill(name).call(tr, [ConstVar(fn), a, b], {})
    if plain is operator.or_ and isinstance(a, DictVar) and isinstance(b, DictVar) and a.cls is b.cls:
        target = a if fn is not plain else new_dict(tr, a.read(tr), a.cls)
        target.store(tr, b.read(tr))
        return target
    return _by_special_methods(tr, fn, plain, a, b)


def _fold(tr: Tracer, fn: Callable[..., Any], a: Any, b: Any) -> Var:
    if fn in (operator.pow, operator.lshift) and type(a) is type(b) is int and b > 10_000:
        raise GraphBreak("this makes a very large int")
    return fold(tr, fn, a, b)


def _is_numpy_with_data(a: Var, b: Var, fn: Any) -> bool:
    """Whether NumPy takes the operation, with a list, a string or `None` on the other side."""
    if fn is operator.mod and a.cls in (str, bytes):
        return False
    return any(
        _is_numpy(x) and (_is_sequence(y) or (_is_data(y) and not isinstance(y, ConstVar)) or _is_scalar(y))
        for x, y in ((a, b), (b, a))
    )


def _is_scalar(var: Var) -> bool:
    return isinstance(var, ConstVar) and is_value(var.value)


def _concatenate(tr: Tracer, fn: Callable[..., Any], a: Var, b: Var) -> Outcome:
    if fn is operator.iadd and a.cls is list:
        if _is_numpy(b):
            raise GraphBreak("a list is extended by an array with +=", hint="call extend()")
        return tr.polyfill("extended").call(tr, [a, b], {})
    if a.cls is not b.cls:
        raise Raised(TypeError)
    items = tr.items(a) + tr.items(b)
    return TupleVar(items) if a.cls is tuple else new_list(tr, items)


def _repeat(tr: Tracer, fn: Callable[..., Any], a: Var, b: Var) -> Var | None:
    sequence, count = (a, b) if _is_sequence(a) else (b, a)
    if not _is_sequence(sequence) or not issubclass(count.cls, int | np.integer) or not _is_numeric(count):
        return None
    times, items = index_of(tr, count), tr.items(sequence)
    hint = tr.g.hint(times)
    if hint is None or hint * len(items) > limits.SHORT_SEQUENCE:
        immutable = all(_is_numeric(item.resolve(tr)) or _is_scalar(item.resolve(tr)) for item in items)
        if sequence.cls is list and immutable and not (fn is operator.imul and sequence is a):
            return repeated_at_run_time(tr, items, times)
        if hint is not None and hint * len(items) > limits.UNROLLED:
            raise GraphBreak(f"this makes more than {limits.UNROLLED} items (the limit on unrolling)")
    items *= tr.g.specialise(times)
    if isinstance(a, ListVar) and fn is operator.imul:
        a.replace(tr, items)
        return a
    return TupleVar(items) if sequence.cls is tuple else new_list(tr, items)


def _compares_by_item(tr: Tracer, fn: Callable[..., Any], a: Var, b: Var) -> bool:
    if isinstance(a, DictVar) and isinstance(b, DictVar):
        return fn in (operator.eq, operator.ne) and dict in (a.cls, b.cls)
    if isinstance(a, TupleVar) and isinstance(b, TupleVar):
        return all(isinstance(tr.lookup(x.cls, f"__{fn.__name__}__"), ConstVar) for x in (a, b))
    return isinstance(a, ListVar) and isinstance(b, ListVar)


def _by_special_methods(tr: Tracer, fn: Callable[..., Any], plain: Callable[..., Any], a: Var, b: Var) -> Outcome:
    name = plain.__name__.rstrip("_")
    mirrored = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(a, f"__{name}__", b)]
    if a.cls is not b.cls or name in _MIRRORED:
        first = a.cls is not b.cls and a.cls in tr.mro(b.cls)
        if first and name not in _MIRRORED:
            first = getattr(a.cls, mirrored, None) is not getattr(b.cls, mirrored, None)
        attempts.insert(0 if first else 1, (b, mirrored, a))
    if fn is not plain:
        attempts.insert(0, (a, f"__i{name}__", b))
    calls = [
        TupleVar([method, other]) for owner, each, other in attempts if (method := _method(tr, owner, each, other))
    ]
    fallback: Var = ConstVar(NotImplemented)
    if name in ("eq", "ne"):
        same = is_same(tr, a, b)
        fallback = tr.lift(same if name == "eq" else same ^ True)
    if not calls:
        if name not in ("eq", "ne"):
            raise GraphBreak(f"the operator {name} is applied to a {a.cls.__name__} and a {b.cls.__name__}")
        return fallback
    return tr.polyfill("first_implemented").call(tr, [TupleVar(calls), fallback], {})


def _method(tr: Tracer, owner: Var, name: str, other: Var) -> Var | None:
    """The bound special method, unless there is none or it is sure to return `NotImplemented`."""
    found = tr.lookup(owner.cls, name)
    if found is None:
        return None
    if not isinstance(found, ConstVar):
        return tr.special(owner, name)
    defined_by = getattr(found.value, "__objclass__", None)
    if defined_by is object:
        if name == "__ne__" and isinstance(tr.lookup(owner.cls, "__eq__"), FunctionVar):
            return MethodVar(tr.polyfill("inverted"), tr.special(owner, "__eq__"))
        if (
            name != "__ne__"
            or getattr(getattr(tr.lookup(owner.cls, "__eq__"), "value", None), "__objclass__", None) is object
        ):
            return None
    exact = owner.cls in (bool, int, float, complex, str, bytes, tuple, list, dict, type(None))
    related = issubclass(other.cls, (int, float, complex) if _is_numeric(owner) else (owner.cls,))
    if (
        exact
        and not related
        and name not in ("__mod__", "__ior__", "__iadd__")
        and not ("mul" in name and not _is_numeric(owner))
    ):
        return None
    opt_out = tr.lookup(other.cls, "__array_ufunc__") if isinstance(owner, TensorVar) else None
    if opt_out and opt_out.cls is type(None) and not name.startswith("__i"):
        return None
    raise GraphBreak(
        f"an operator is applied to a {owner.cls.__name__} and a {other.cls.__name__}",
        hint="convert the operands to plain arrays or numbers first",
    )


def is_same(tr: Tracer, a: Var, b: Var) -> Any:
    """`a is b`, as a bool or a `Sym`."""
    if a is b:
        return True
    if a.cls is not b.cls or isinstance(a, Marker) or isinstance(b, Marker):
        return False
    if isinstance(a, GraphVar) and isinstance(b, GraphVar) and a.operand is b.operand:
        return True
    if isinstance(a, ConstVar) and isinstance(b, ConstVar) and not (a.source or b.source) or a.cls in _SINGLETONS:
        return a.value is b.value if isinstance(a, ConstVar) and isinstance(b, ConstVar) else a.truth(tr) == b.truth(tr)
    if isinstance(a, ConstVar) and isinstance(b, ConstVar):
        if not is_value(a.value) or a.value != b.value:
            return a.value is b.value
        sources = [x.source or fixed(x.value, repr(x.value)) for x in (a, b)]
        tr.guard(sources[0], Test.SAME if a.value is b.value else Test.DISTINCT, sources[1])
        return a.value is b.value
    if all(isinstance(x, Handle | OutsideFunction) or _is_own_array(tr, x) for x in (a, b)):
        if isinstance(a, OutsideFunction) and isinstance(b, OutsideFunction) and not (a.source and b.source):
            raise GraphBreak("functions are compared by identity")
        tr.guard_distinct(a, b)
        return False
    if (
        isinstance(a, ConstVar) != isinstance(b, ConstVar)
        and isinstance(a, FunctionVar | ObjectVar) != isinstance(b, FunctionVar | ObjectVar)
        and not is_value(getattr(a, "value", getattr(b, "value", None)))
    ):
        other, const = (b, a) if isinstance(a, ConstVar) else (a, b)
        tr.guard(other.source, Test.DISTINCT, fixed(const.constant(tr), "a library function"))
        return False
    raise GraphBreak(f"two objects of type {a.cls.__name__} are compared by identity", hint="compare them with ==")


def _is_own_array(tr: Tracer, var: Var) -> bool:
    """Whether it is an array that no other value of the graph can be."""
    if not isinstance(var, TensorVar) or var.cls is not np.ndarray:
        return False
    node = var.operand.node
    return var.source is not None or (node is not None and not node.blocks and node.attrs.get("fresh", True))
