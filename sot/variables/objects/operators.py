"""Python's operators on any pair of trackers."""

from __future__ import annotations

import collections
import enum
import operator
import types
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np

from sot.ops import GraphBreak
from sot.ops.calls import Behaviour, call
from sot.ops.costs import is_cheap
from sot.ops.numbers import COMPARISONS
from sot.ops.operators import IN_PLACE
from sot.variables.containers import sets
from sot.variables.containers.dicts import DictVar, new_dict
from sot.variables.containers.identity import is_same
from sot.variables.containers.keys import AddressVar, is_plain_key
from sot.variables.containers.sequences import (
    ListVar,
    RangeVar,
    SliceVar,
    TupleVar,
    index_of,
    is_numeric,
    new_list,
    repeated_at_run_time,
)
from sot.variables.objects.functions import MethodVar
from sot.variables.objects.instances import ObjectVar, plain_sequence
from sot.variables.state import limits
from sot.variables.state.base import Modelled, Outcome, Var
from sot.variables.state.tables import HANDLERS
from sot.variables.state.tracer import Tracer
from sot.variables.values import boxes, text_items
from sot.variables.values.boxes import storable
from sot.variables.values.calls import apply, by_polyfill, pure_call
from sot.variables.values.constants import ConstVar, inherits
from sot.variables.values.folding import fold, is_value
from sot.variables.values.graph_values import GraphVar, TensorVar
from sot.variables.values.overrides import overrides
from sot.variables.values.runtime_collections import made_at_run_time
from sot.variables.values.runtime_objects import RuntimeVar
from sot.variables.values.strings import OutsideText

Operator: TypeAlias = Callable[..., Any]

MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_SYMBOLS = dict(
    zip(
        "add sub mul matmul truediv floordiv mod lshift rshift and or xor lt le gt ge pow divmod".split(),
        [*"+ - * @ / // % << >> & | ^ < <= > >=".split(), "** or pow()", "divmod()"],
    )
)
#: What the operators of arrays call.
_UFUNCS = {
    f"__{name}__": getattr(np, ufunc)
    for name, ufunc in zip(
        "add sub mul matmul truediv floordiv mod lshift rshift and or xor lt le gt ge eq ne pow divmod".split(),
        """add subtract multiply matmul divide floor_divide remainder left_shift right_shift bitwise_and bitwise_or
        bitwise_xor less less_equal greater greater_equal equal not_equal power divmod""".split(),
    )
}
#: For each built-in class, the classes of the operands that its operators take.
_TAKES: dict[type, tuple[type, ...]] = {
    **dict.fromkeys((bool, int, float, complex), (int, float, complex)),
    **dict.fromkeys((set, frozenset), (set, frozenset)),
    **{cls: (cls,) for cls in (str, tuple, list, dict, range, slice, type(None), collections.deque)},
}
#: Values of different kinds are never equal.
_KINDS = {**dict.fromkeys((bool, int, float, complex), "number"), str: "text", type(None): "none", list: "list"}
_CALLABLES = (types.BuiltinFunctionType, types.MethodType, types.MethodWrapperType)


def plain_number(tr: Tracer, var: Var, *methods: str) -> Var:
    """The number or string in a member of an enum, where it has that class's methods of these names."""
    if isinstance(var, ConstVar) and not is_value(var.value):
        for cls, convert in ((int, int.__index__), (float, float.__float__), (str, str.__str__)):
            if _acts_as(tr, var, cls, *methods):
                return ConstVar(convert(var.value))
    return var


def _acts_as(tr: Tracer, var: Var, base: type, *methods: str) -> bool:
    """Whether it is of a subclass that neither overrides nor adds any of these methods."""
    return issubclass(var.cls, base) and all(
        inherits(tr, var.cls, name, base) if hasattr(base, name) else not tr.lookup(var.cls, name) for name in methods
    )


def _is_numpy(var: Var) -> bool:
    if isinstance(var, GraphVar) and issubclass(var.cls, np.ndarray | np.void):
        return True
    return is_numeric(var) and issubclass(var.cls, np.generic)


def _is_operand(var: Var) -> bool:
    return isinstance(var, Modelled) or is_numeric(var)


def _is_scalar(var: Var) -> bool:
    return isinstance(var, ConstVar) and is_value(var.value)


def _is_data(var: Var) -> bool:
    """Whether it is of a built-in class whose operators run no user code."""
    if isinstance(var, ConstVar):
        return is_plain_key(var.value) and not issubclass(var.cls, enum.Enum)
    return isinstance(var, GraphVar | RangeVar) and var.cls not in (dict, datetime)


def _is_sequence(var: Var) -> bool:
    return isinstance(var, ListVar) or (isinstance(var, TupleVar) and var.cls is tuple)


def _name(fn: Operator) -> str:
    return fn.__name__.rstrip("_")


def unary(tr: Tracer, fn: Operator, x: Var) -> Outcome:
    x = plain_number(tr, x, f"__{fn.__name__}__")
    if fn is operator.invert and x.cls is bool:
        raise GraphBreak("~ is applied to a bool, which is deprecated", "use `not`")
    if is_numeric(x) or isinstance(x, Modelled):
        return apply(tr, fn, [x])
    return pure_call(tr, fn, [x]) if _is_data(x) else tr.special(x, f"__{fn.__name__}__").call(tr, [], {})


def binary(tr: Tracer, fn: Operator, a: Var, b: Var) -> Outcome:
    for each in (a, b):
        if isinstance(each, Modelled) and _is_operand(a) and _is_operand(b):
            return each.override(tr, fn, [a, b], {})
    plain = IN_PLACE.get(fn, fn)
    names = (f"__{_name(plain)}__", f"__{MIRRORED.get(_name(plain), 'r' + _name(plain))}__")
    if not _is_numpy(a) and not _is_numpy(b) and not (plain is operator.mod and a.cls is str):
        a, b = plain_number(tr, a, *names), plain_number(tr, b, *names)
    for rule in (_on_subclasses, _on_sequences, _on_numbers, _on_text, _on_containers, _on_data):
        if (outcome := rule(tr, fn, plain, a, b)) is not None:
            return outcome
    return _by_special_methods(tr, fn, plain, a, b)


def _on_subclasses(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    """An instance of a subclass of `list` or `tuple` is its items, to the operators that it inherits."""
    if not any(isinstance(x, ObjectVar) and issubclass(x.cls, list | tuple) and x.cls is not list for x in (a, b)):
        return None
    if plain is operator.mod and a.cls in (str, bytes) and _acts_as(tr, b, tuple, "__rmod__"):
        return binary(tr, plain, a, plain_sequence(tr, b, tuple))
    if plain is not operator.add and plain not in COMPARISONS:
        return None
    name, base = _name(plain), list if issubclass(a.cls, list) else tuple
    if not _acts_as(tr, a, base, f"__{name}__", f"__{_name(fn)}__"):
        return None
    if fn is operator.iadd and base is list and not tr.lookup(b.cls, "__radd__"):
        tr.call(ConstVar(list.extend), [a, b])
        return a
    if _acts_as(tr, b, base, f"__{MIRRORED.get(name, 'r' + name)}__"):
        return binary(tr, plain, plain_sequence(tr, a, base), plain_sequence(tr, b, base))
    return None


def _on_numbers(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    if isinstance(a, AddressVar) and isinstance(b, AddressVar) and fn in (operator.eq, operator.ne):
        same = is_same(tr, a.items[0].resolve(tr), b.items[0].resolve(tr))
        return tr.lift(same ^ (fn is operator.ne))
    if _is_numpy(a) or _is_numpy(b):
        if plain is operator.mod and a.cls in (str, bytes):
            return None
        # NumPy also takes a list, a string or `None` on the other side.
        taken = all(isinstance(x, GraphVar | RangeVar) or _is_sequence(x) or _is_scalar(x) for x in (a, b))
        return apply(tr, fn if issubclass(a.cls, np.ndarray) else plain, [a, b]) if taken else None
    if is_numeric(a) and is_numeric(b) and not (isinstance(a, ConstVar) and isinstance(b, ConstVar)):
        return apply(tr, plain, [a, b])
    return None


def _on_text(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    if fn in COMPARISONS and (outcome := text_items.compared(tr, fn, a, b)):
        return outcome
    for text, other in ((a, b), (b, a)):
        if isinstance(text, OutsideText) and fn in (operator.eq, operator.ne) and _is_scalar(other):
            return text.ask(tr, fn, other.constant(tr)) if other.cls is str else None
    if plain is operator.mod and a.cls in (str, bytes) and isinstance(b, TupleVar | ListVar | DictVar):
        return pure_call(tr, plain, [a, TupleVar(b.items) if isinstance(b, TupleVar) else b])
    return None


def _on_data(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    if not (_is_data(a) and _is_data(b)):
        return None
    if fn in (operator.eq, operator.ne) and a.cls in _KINDS and _KINDS.get(b.cls, _KINDS[a.cls]) != _KINDS[a.cls]:
        return ConstVar(fn is operator.ne)
    if not (isinstance(a, ConstVar) and isinstance(b, ConstVar)):
        return pure_call(tr, plain, [a, b])
    return (
        fold(tr, plain, a.value, b.value) if is_cheap(plain, [a.value, b.value], {}) else pure_call(tr, plain, [a, b])
    )


def _on_sequences(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    if isinstance(a, RuntimeVar) and a.cls is list and fn is operator.imul:
        a.change(tr, operator.imul, [index_of(tr, b)])
        return a
    if plain is operator.mul:
        return _repeat(tr, fn, a, b)
    if plain is not operator.add:
        return None
    if fn is not plain and a.cls is list and not isinstance(a, ObjectVar):
        if tr.lookup(b.cls, "__radd__"):
            raise GraphBreak(f"a list is extended by a {b.cls.__name__} with +=", hint="call extend()")
        return by_polyfill("extended", tr, a, b)
    if a.cls is b.cls is list and RuntimeVar in (type(a), type(b)):
        sides = [x.lower(tr) if isinstance(x, RuntimeVar) else [storable(tr, y) for y in tr.items(x)] for x in (a, b)]
        return tr.lift(call(tr.g, operator.add, sides, {}, Behaviour(sized_by_data=True)))
    if a.cls is b.cls is tuple and RuntimeVar in (type(a), type(b)):
        return made_at_run_time(tr, tuple, operator.add, storable(tr, a), storable(tr, b))
    if isinstance(a, ListVar) and isinstance(b, ListVar):
        return new_list(tr, a.read(tr) + b.read(tr))
    if isinstance(a, TupleVar) and isinstance(b, TupleVar) and inherits(tr, a.cls, "__add__", tuple):
        return None if tr.lookup(b.cls, "__radd__") else TupleVar(a.items + b.items)
    return None


def _repeat(tr: Tracer, fn: Operator, a: Var, b: Var) -> Var | None:
    sequence, count = (a, b) if _is_sequence(a) else (b, a)
    if not _is_sequence(sequence) or not issubclass(count.cls, int | np.integer) or not is_numeric(count):
        return None
    times, items = index_of(tr, count), tr.items(sequence)
    hint, in_place = tr.g.hint(times), fn is operator.imul and isinstance(a, ListVar)
    if hint is None or hint * len(items) > limits.SHORT_SEQUENCE:
        immutable = all(is_numeric(item.resolve(tr)) or _is_scalar(item.resolve(tr)) for item in items)
        if sequence.cls is list and immutable and not in_place:
            return repeated_at_run_time(tr, items, times)
        if hint is not None and hint * len(items) > limits.UNROLLED:
            raise GraphBreak(f"this makes more than {limits.UNROLLED} items (the limit on unrolling)")
    times = tr.g.specialise(times)
    if in_place and isinstance(a, ListVar):
        a.replace(tr, items * times)
        return a
    if sequence.cls is list:
        return new_list(tr, items * times)
    return sequence if times == 1 else TupleVar(items * times)


def _on_containers(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome | None:
    if sets.is_set(a) and sets.is_set(b):
        return sets.combine(tr, fn, a, b)
    if isinstance(a, DictVar) and isinstance(b, DictVar):
        if fn in (operator.eq, operator.ne):
            return by_polyfill("dicts_equal", tr, ConstVar(fn), a, b)
        if plain is operator.or_:
            target = a if fn is not plain else new_dict(tr, a.read(tr))
            target.store(tr, b.read(tr))
            return target
    if fn not in COMPARISONS:
        return None
    if isinstance(a, SliceVar) and isinstance(b, SliceVar):
        a, b = TupleVar(a.items), TupleVar(b.items)
    if isinstance(a, TupleVar) and isinstance(b, TupleVar):
        names = (f"__{fn.__name__}__", f"__{MIRRORED[fn.__name__]}__")
        if all(inherits(tr, x.cls, name, tuple) for x, name in zip((a, b), names)):
            return by_polyfill("compare_sequences", tr, ConstVar(fn), TupleVar(a.items), TupleVar(b.items))
    if a.cls is b.cls and a.cls in (list, tuple) and RuntimeVar in (type(a), type(b)):
        return tr.lift(call(tr.g, fn, [boxes.as_item(tr, x) for x in (a, b)], {}, Behaviour()))
    if isinstance(a, ListVar) and isinstance(b, ListVar):
        return by_polyfill("compare_sequences", tr, ConstVar(fn), a, b)
    return None


def _by_special_methods(tr: Tracer, fn: Operator, plain: Operator, a: Var, b: Var) -> Outcome:
    name = _name(plain)
    mirrored = f"__{MIRRORED.get(name, 'r' + name)}__"
    attempts = [(a, f"__{name}__", b)]
    if a.cls is not b.cls or name in MIRRORED:
        first = a.cls is not b.cls and any(base is a.cls for base in tr.mro(b.cls))
        if first and name not in MIRRORED:
            first = getattr(a.cls, mirrored, None) is not getattr(b.cls, mirrored, None)
        attempts.insert(0 if first else 1, (b, mirrored, a))
    if fn is not plain:
        attempts.insert(0, (a, f"__i{name}__", b))
    calls = [TupleVar([method, y]) for x, each, y in attempts if (method := _method(tr, x, each, y))]
    if name in ("eq", "ne"):
        return by_polyfill("equality", tr, TupleVar(calls), a, b, ConstVar(name == "eq"))
    if name in ("add", "mul") and any(issubclass(x.cls, str | bytes | tuple | list) for x in (a, b)) and not calls:
        raise GraphBreak(f"{_SYMBOLS[name]} is applied to a {a.cls.__name__} and a {b.cls.__name__}")
    operands = f"'{a.cls.__name__}' and '{b.cls.__name__}'"
    if name in MIRRORED:
        message = f"'{_SYMBOLS[name]}' not supported between instances of {operands}"
    else:
        symbol = _SYMBOLS[name] if fn is plain else _SYMBOLS[name].split()[0] + "="
        message = f"unsupported operand type(s) for {symbol}: {operands}"
    return by_polyfill("first_implemented", tr, TupleVar(calls), ConstVar(message))


def _method(tr: Tracer, owner: Var, name: str, other: Var) -> Var | None:
    """The bound special method, unless there is none or it is sure to return `NotImplemented`."""
    found = tr.lookup(owner.cls, name)
    if found is None:
        return None
    if not isinstance(found, ConstVar) or found.value is None or found.value in HANDLERS:
        return tr.special(owner, name)
    defined_by: Any = getattr(found.value, "__objclass__", None)
    if defined_by is object:
        if name == "__ne__" and not inherits(tr, owner.cls, "__eq__", object):
            equals = _method(tr, owner, "__eq__", other)
            return equals and MethodVar(tr.polyfill("inverted"), equals)
        return None
    # These are tried last, and convert their operand or raise.
    converts = name in ("__mod__", "__ior__", "__iadd__") or ("mul" in name and not is_numeric(owner))
    declines = not converts or is_numeric(owner) or (name == "__mul__" and tr.lookup(other.cls, "__rmul__"))
    if declines and defined_by in _TAKES and not issubclass(other.cls, _TAKES[defined_by]):
        return None
    if _is_numpy(owner) and name in _UFUNCS and overrides(tr, other):
        return MethodVar(ConstVar(_UFUNCS[name]), owner)
    if isinstance(owner, TensorVar) and not name.startswith("__i"):
        opt_out = tr.lookup(other.cls, "__array_ufunc__")
        if opt_out.cls is type(None) if opt_out else _outranks_arrays(tr, other, name):
            return None
    if name in ("__eq__", "__ne__") and defined_by in _CALLABLES and other.cls is not owner.cls:
        return None
    return _Untraced(found, owner)


def _outranks_arrays(tr: Tracer, other: Var, name: str) -> bool:
    """Whether an array's operator yields to the reflected one of an object that knows nothing of ufuncs."""
    priority = tr.lookup(other.cls, "__array_priority__")
    if not (isinstance(other, ObjectVar) and priority and tr.lookup(other.cls, f"__r{name[2:]}")):
        return False
    own = tr.call(ConstVar(getattr), [other, ConstVar("__array_priority__")]).resolve(tr)
    return own.cls in (int, float) and tr.g.decide(own.lower(tr) > 0)


class _Untraced(MethodVar):
    """An operator that is written in C. It is a break only if the other operand's has declined."""

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        raise GraphBreak(
            f"an operator is applied to a {self.items[1].cls.__name__} and a {args[0].cls.__name__}",
            hint="convert the operands to plain arrays or numbers first",
        )
