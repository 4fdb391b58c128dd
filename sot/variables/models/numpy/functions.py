"""The parts of NumPy that `sot.ops` cannot take as they are: callbacks, index tricks and the global generator."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sot.graph.guards import Test, fixed
from sot.graph.trees import leaves
from sot.ops import GraphBreak, Sym, index_tricks
from sot.ops.calls import Behaviour, call, postpone_if_cold
from sot.ops.creation import axis_index
from sot.ops.elementwise import order_of
from sot.ops.parameters import named
from sot.ops.signals import Unsupported
from sot.ops.sym import class_of, is_array, is_python_number, is_sequence, shape_of
from sot.ops.table import TRACED
from sot.variables.concrete.calls import are_number_classes, are_numbers
from sot.variables.concrete.questions import spelled_setting
from sot.variables.containers.dicts import DictVar
from sot.variables.containers.sequences import TupleVar
from sot.variables.iterators.base import IteratorVar
from sot.variables.models.builtins.classes import construct
from sot.variables.objects.attributes import get_attr, get_ordinary
from sot.variables.objects.functions import FunctionVar, OutsideFunction
from sot.variables.objects.generators import GeneratorVar
from sot.variables.objects.instances import ObjectVar
from sot.variables.polyfills import callbacks, vectorize
from sot.variables.state import limits
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import apply
from sot.variables.values.constants import NONE
from sot.variables.values.folding import fold
from sot.variables.values.graph_values import TensorVar
from sot.variables.values.runtime_objects import OpaqueVar, RuntimeVar


def _require_plain(function: Any, given: Var) -> None:
    """Another kind of array may override the function."""
    if isinstance(given, ObjectVar | OpaqueVar):
        raise GraphBreak(f"{function.__name__}() is given a {given.cls.__name__}")


def _source_of(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    if function is np.piecewise or function is np.apply_over_axes:
        for given in (*args[:2], *kwargs.values()):
            _require_plain(function, given)
    return OutsideFunction(getattr(function, "_implementation", function), None).call(tr, args, kwargs)


for _function in TRACED:
    traces(_function)(partial(_source_of, _function))


def _in_place_of(function: Any, *args: Var, **kwargs: Var) -> Invoke:
    return Invoke(OutsideFunction(function, None), args, kwargs, whole=True)


@traces(np.apply_along_axis)
def apply_along_axis(tr: Tracer, func1d: Var, axis: Var, arr: Var, *args: Var, **kwargs: Var) -> Outcome:
    _require_plain(np.apply_along_axis, arr)
    # Libraries fall back on it for odd data, such as NaNs, with all that they have just done for a callback.
    postpone_if_cold(tr.g)
    return _in_place_of(callbacks.apply_along_axis, func1d, axis, arr, *args, **kwargs)


def _split(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """Many pieces are made in a loop, so that a loop over them need not be unrolled."""
    given = dict(zip(("ary", "indices_or_sections", "axis"), args)) | kwargs
    array, count, axis = given.get("ary"), given.get("indices_or_sections"), given.get("axis", tr.lift(0))
    is_bound = len(given) == len(args) + len(kwargs) == 2 + ("axis" in given)
    is_plain = isinstance(array, TensorVar) and array.cls is np.ndarray and axis.cls is int
    if is_bound and is_plain and array and count and count.cls is int and tr.g.runs_as_traced and tr.has_objects:
        x, n = array.lower(tr), count.lower(tr)
        with suppress(Unsupported):
            if (hint := tr.g.hint(n)) is None or hint > limits.SHORT_SEQUENCE:
                along = axis_index(tr.g, axis.lower(tr), x.ndim)
                tr.g.require(n > 0)
                tr.g.require(function is np.array_split or x.shape[along] % n == 0)
                return _in_place_of(callbacks.sections, array, count, tr.lift(along))
    return apply(tr, function, args, kwargs)


for _function in (np.array_split, np.split):
    traces(_function)(partial(_split, _function))


@traces(np.pad)
def pad(tr: Tracer, *args: Var, **kwargs: Var) -> Outcome:
    names = ("array", "pad_width", "mode")
    given = dict(zip(names, args)) | kwargs
    is_bound = given.keys() >= {*names} and len(given) == len(args) + len(kwargs)
    if not (is_bound and any("__call__" in vars(cls) for cls in given["mode"].cls.__mro__)):
        return apply(tr, np.pad, args, kwargs)
    array, width, mode = map(given.pop, names)
    x = apply(tr, np.asarray, [array], {}) if array.cls in (np.ndarray, list, tuple) else None
    if not isinstance(x, TensorVar) or x.sym(tr).dtype.kind not in "biufc" or not x.sym(tr).ndim:
        raise GraphBreak("np.pad() with a callback is traced only for arrays of numbers")
    return _in_place_of(callbacks.pad, x, tr.lift(_pairs(width.constant(tr), x.sym(tr).ndim)), mode, **given)


def _pairs(width: Any, rank: int) -> Any:
    """The widths for each axis, in the very types that NumPy hands to a callback."""
    with suppress(ValueError):
        if (widths := np.asarray(width)).dtype.kind == "i":
            return inspect.unwrap(np.pad).__globals__["_as_pairs"](widths, rank, as_index=True)
    raise GraphBreak("np.pad() with a callback is traced only for widths that are ints, or pairs of them")


@traces(np.vectorize._vectorize_call)  # type: ignore[attr-defined]
def vectorized(tr: Tracer, owner: Var, func: Var, args: Var) -> Outcome:
    def setting(name: str) -> Var:
        return tr.call(tr.lift(getattr), [owner, tr.lift(name)]).resolve(tr)

    if setting("signature").cls is not type(None):
        return _in_place_of(np.vectorize._vectorize_call_with_signature, owner, func, args)  # type: ignore[attr-defined]
    given = [x.resolve(tr).lower(tr) for x in tr.items(args)]
    if not given or not all(_is_row(tr, x) or _holds_plain_numbers(x) for x in given):
        raise GraphBreak("np.vectorize is traced only on numbers, arrays and lists of them, and tables of one type")
    return _in_place_of(vectorize.vectorized, setting("otypes"), setting("cache"), tr.lift(_order(given)), func, args)


def _is_row(tr: Tracer, x: Any) -> bool:
    """Whether it is a list or a tuple of numbers. For a list that the graph reads as it runs, that is checked."""
    if isinstance(x, Sym) and x.cls is list:
        return tr.g.decide(call(tr.g, are_numbers, [x], {}, Behaviour()))
    return is_sequence(x) and are_number_classes(map(class_of, x))


def _holds_plain_numbers(x: Any) -> bool:
    """NumPy hands the callback each item of a list as it is, where an array would give them all one type."""
    if is_sequence(x):
        classes = set(map(class_of, leaves(x)))
        return len(classes) < 2 and classes <= {bool, int, float, complex}
    numeric = is_array(x) or issubclass(class_of(x), np.generic)
    return x.dtype.char in "?bBhHiIlLqQefdFD" if numeric else is_python_number(x) or type(x) is range


def _order(given: list[Any]) -> str:
    """The order in which a ufunc goes through copies of these."""
    orders = [order for x in given if len(order := list(order_of(x))) > 1]
    if all(order == sorted(order) for order in orders):
        return "C"
    ranks = {len(shape_of(x)) for x in given} - {0}
    if (
        len(ranks) == 1
        and not any(class_of(x) in (list, tuple) for x in given)
        and all(o == list(range(*ranks))[::-1] for o in orders)
    ):
        return "F"
    raise GraphBreak("np.vectorize is given arrays whose axes lie in neither C's order nor Fortran's", "copy them")


_SIGNATURES = inspect.unwrap(np.vectorize.__call__).__globals__
traces(_SIGNATURES["_parse_gufunc_signature"])(
    lambda tr, signature, /: fold(tr, _SIGNATURES["_parse_gufunc_signature"], signature.constant(tr))
)
traces(_SIGNATURES["_parse_input_dimensions"])(
    lambda tr, *args: _in_place_of(vectorize.input_dimensions, tr.lift(_SIGNATURES["_update_dim_sizes"]), *args)
)


@traces(np.fromiter)
def fromiter(tr: Tracer, iter: Var, *args: Var, **kwargs: Var) -> Outcome:
    if iter.cls in (list, tuple, range) or isinstance(iter, TensorVar):
        return apply(tr, np.fromiter, [iter, *args], kwargs)
    if "like" in kwargs:
        raise GraphBreak("np.fromiter() is given an array that may override it")
    return _in_place_of(callbacks.fromiter, iter, *args, **kwargs)


@traces(*{type(trick).__getitem__ for trick in index_tricks.TRICKS})
def subscript(tr: Tracer, trick: Var, key: Var, /) -> Var:
    real = getattr(trick, "real", None)
    if not any(real is each for each in index_tricks.TRICKS):
        raise GraphBreak(f"this {trick.cls.__name__} is not one of NumPy's own")
    tr.guard(trick.source, Test.IS, real)
    return tr.lift(index_tricks.subscript(tr.g, real, key.lower(tr)))


@traces(np.indices)
def indices(tr: Tracer, dimensions: Var, *args: Var, **kwargs: Var) -> Var:
    """NumPy takes any iterable for a shape here."""
    is_lazy = isinstance(dimensions, GeneratorVar | IteratorVar)
    return apply(tr, np.indices, [TupleVar(tr.items(dimensions)) if is_lazy else dimensions, *args], kwargs)


@traces(np.bmat)
def block_matrix(tr: Tracer, obj: Var) -> Var:
    if issubclass(obj.cls, str):
        raise GraphBreak("np.bmat() looks up names in its caller's frame", "pass the arrays in lists")
    return apply(tr, np.bmat, [obj])


def _field_access(hook: Any, tr: Tracer, owner: Var, name: Var, /, *value: Var) -> Outcome:
    """Gets or sets an attribute of a record or an array of them. A name that the class lacks can only be a field."""
    if not isinstance(owner, OpaqueVar):
        return OutsideFunction(hook, None).call(tr, [owner, name, *value], {})
    which = name.constant(tr)
    if not hasattr(owner.cls, which) and not value:
        return apply(tr, getattr, [owner, name])
    if not value and (found := get_ordinary(tr, owner, which)):
        return found
    if hasattr(owner.cls, which) or which not in (owner.dtype(tr).names or ()):
        raise GraphBreak(f"this sets the attribute {which!r} of a {owner.cls.__name__}")
    call(tr.g, setattr, [owner.lower(tr), which, value[0].lower(tr)], {}, Behaviour(writes=(0,)), [])
    return NONE


for _cls in (np.recarray, np.record):
    for _hook in (vars(_cls)["__getattribute__"], vars(_cls)["__setattr__"]):
        traces(_hook)(partial(_field_access, _hook))


@traces(np.poly1d)
def polynomial(tr: Tracer, *args: Var, **kwargs: Var) -> Outcome:
    """It is an ordinary class, whose methods are traced like the user's."""
    return construct(tr, tr.lift(np.poly1d), *args, **kwargs)


def _of_polynomials(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    """The function on the coefficients of each `poly1d`. Most then make a `poly1d` of the result."""
    count = 1 if function in (np.roots, np.polyval, np.polyder, np.polyint) else 2
    given = [k for k, x in enumerate(args[:count]) if x.cls is np.poly1d]
    plain = [tr.settle(get_attr(tr, x, "coeffs")) if k in given else x for k, x in enumerate(args)]
    result = apply(tr, function, plain, kwargs)
    if not given or function in (np.roots, np.polyval):
        return result
    made = [tr.settle(polynomial(tr, x)) for x in (result.parts() if function is np.polydiv else [result])]
    return TupleVar(made) if function is np.polydiv else made[0]


for _function in named("roots polyval polyder polyint polyadd polysub polymul polydiv"):
    traces(_function)(partial(_of_polynomials, _function))


def _of_any_object(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """A question that NumPy's source can answer for an object that no graph can hold."""
    if any(isinstance(x, ObjectVar | FunctionVar | DictVar) for x in (*args, *kwargs.values())):
        return _in_place_of(function, *args, **kwargs)
    return apply(tr, function, args, kwargs)


for _function in (np.isscalar, np.iterable):
    traces(_function)(partial(_of_any_object, _function))


def _read_setting(read: Any, tr: Tracer, /) -> Var:
    """Whatever changes it is a break, so it is the same throughout a graph."""
    if spelled_setting(read) is None:
        raise GraphBreak(f"{read.__name__}() gives a callback", "call it outside the jitted function")
    tr.ask(fixed(read, f"np.{read.__name__}"), read, spelled_setting, name=f"np.{read.__name__}()")
    return tr.lift(read())


for _function in (np.get_printoptions, np.geterrcall, np.getbufsize):
    traces(_function)(partial(_read_setting, _function))


def _on_global_generator(method: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    real = np.random.random.__self__  # type: ignore[attr-defined]
    generator = tr.wrap(real, fixed(real, "np.random"))
    assert isinstance(generator, RuntimeVar)
    return apply(tr, method, [generator, *args], kwargs)


# The other functions of `np.random` are bound methods.
for _name, _method in (("seed", "seed"), ("sample", "random_sample"), ("ranf", "random_sample")):
    traces(getattr(np.random, _name))(partial(_on_global_generator, getattr(np.random.RandomState, _method)))
