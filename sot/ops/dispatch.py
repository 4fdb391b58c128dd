"""The tables that say how a callable joins the graph, and `apply`, which consults them."""

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from sot.graph.immutable import immutable
from sot.graph.printer import name_of
from sot.graph.trees import leaves, map_tree
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.cases import learned
from sot.ops.numbers import to_index
from sot.ops.parameters import by_name, positional_names
from sot.ops.result_shapes import of_ufunc
from sot.ops.signals import GraphBreak, NeedsValue, Unsupported, WouldRaise
from sot.ops.sym import Sym, class_of, dtype_of, is_array, is_opaque, shape_of

F = TypeVar("F", bound=Callable[..., Any])


@immutable()
class Break:
    reason: str
    hint: str = "call it outside the jitted function"


#: Functions from the builder and the call's own arguments to its result.
LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: Likewise for single times, strings and records. They are tried where those of `LOWERINGS` do not cover a call.
ITEM_LOWERINGS: dict[Any, Callable[..., Any]] = {}
#: What a call does when NumPy runs it, which it does wherever no lowering covers the arguments.
BEHAVIOURS: dict[Any, Behaviour | Break] = {}
#: Functions for which an `out` with the result's own dtype and shape merely receives the result.
COMPUTE_THEN_WRITE: set[Any] = set()


def lowers(*functions: Any, behaviour: Behaviour | None = None) -> Callable[[F], F]:
    """Registers a lowering. It takes the builder and then the arguments that it covers, named as NumPy names them."""

    def register(lowering: F) -> F:
        for function in functions:
            assert function not in LOWERINGS, f"{function} is lowered twice"
            LOWERINGS[function] = lowering
            BEHAVIOURS.setdefault(function, behaviour or Behaviour())
        return lowering

    return register


def lowers_items(*functions: Any) -> Callable[[F], F]:
    def register(lowering: F) -> F:
        assert ITEM_LOWERINGS.keys().isdisjoint(functions)
        ITEM_LOWERINGS.update(dict.fromkeys(functions, lowering))
        return lowering

    return register


def knows(function: Any) -> bool:
    """Whether `apply` takes this callable, if only to say why it is a break."""
    return type(function) is np.ufunc or (type(function).__hash__ in _PLAIN_HASHES and function in BEHAVIOURS)


def _calls_python(function: Any) -> bool:
    """True of a ufunc that has only object loops, as those of `np.frompyfunc` have."""
    return isinstance(function, np.ufunc) and bool(function.types) and all("O" in loop for loop in function.types)


_PLAIN_HASHES: tuple[Any, ...] = (object.__hash__, types.BuiltinFunctionType.__hash__)
_signature = cache(inspect.signature)


def entry_for(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """Its key in the tables, and the arguments that come before the call's own. Most ufuncs share one entry."""
    is_shared = isinstance(function, np.ufunc) and function not in LOWERINGS
    return (np.ufunc.__call__, (function,)) if is_shared else (function, ())


def apply(g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Adds a call to the graph. Arguments and result are `Sym`s and constants, nested in Python's containers."""
    if _calls_python(function) or (args and _calls_python(args[0])):
        raise GraphBreak("this ufunc calls a Python function", hint="call that function directly")
    if type(function) is np.ufunc and not function.nout:
        raise GraphBreak(f"the ufunc {function.__name__} has no result, so it must write to its operands")
    key, bound = entry_for(function)
    behaviour = BEHAVIOURS.get(key, Break("has effects that are not known"))
    if isinstance(behaviour, Break):
        raise GraphBreak(f"{name_of(function)}() {behaviour.reason}", behaviour.hint)
    if opaque := g.has_opaque and any(map(is_opaque, leaves((tuple(args), dict(kwargs))))):
        if behaviour.effect:
            raise GraphBreak(f"{name_of(function)}() is given a matrix or records", "use a plain array")
        # Their methods may do what the table does not expect of an array's.
        behaviour = replace(behaviour, fresh=False, fresh_if=None, shapes=None)
    elif lowering := LOWERINGS.get(key):
        roll_back = g.savepoint()
        try:
            if key in COMPUTE_THEN_WRITE and (found := _without_out(function, args, kwargs)):
                return _write_out(g, found[0], lower(g, lowering, *found[1:]))
            return lower(g, lowering, (*bound, *args), kwargs)
        except Unsupported:
            pass
        except NeedsValue as error:
            # NumPy can take at run time what the lowering needed now, unless the type of the result hangs on it.
            deciding = [x for x in _deciding(function, args, kwargs, behaviour) if isinstance(x, Sym)]
            if deciding and not behaviour.sized_by_data:
                roll_back()
                return _apply_by_cases(g, function, args, kwargs, deciding, error)
            behaviour = replace(behaviour, sized_by_data=True)
        # What the lowering began is not NumPy's work, so it must neither warn nor fail.
        roll_back()
    if not opaque and g.runs_as_traced and (lowering := ITEM_LOWERINGS.get(function)):
        roll_back = g.savepoint()
        try:
            return lower(g, lowering, args, kwargs)
        except (Unsupported, WouldRaise):
            roll_back()
    if isinstance(function, np.ufunc) and not opaque:
        behaviour = replace(behaviour, shapes=of_ufunc(function))
    for number in _deciding(function, args, kwargs, behaviour):
        if class_of(number) is int and g.hint(number) is not None:
            g.specialise(number)
    return (g.leave_to_numpy or call)(g, function, args, kwargs, behaviour)


def _apply_by_cases(
    g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], numbers: list[Sym], error: NeedsValue
) -> Any:
    """With a constant in the place of each of these integers, such as the order of a difference."""
    if not all(x.cls is int or (issubclass(x.cls, np.integer) and x.dtype.kind in "iu") for x in numbers):
        raise error
    values = {x.value: x.cls(learned(g, to_index(g, x))) for x in numbers}
    given = map_tree((tuple(args), dict(kwargs)), lambda x: values.get(x.value, x) if isinstance(x, Sym) else x)
    return apply(g, function, *given)


def lower(g: Builder, lowering: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if kwargs or not _takes(lowering, len(args)):
        try:
            _signature(lowering).bind(g, *args, **kwargs)
        except TypeError:
            raise Unsupported from None
    return lowering(g, *args, **kwargs)


def _deciding(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], behaviour: Behaviour) -> list[Any]:
    """The arguments on which the type or the layout of a result depends."""
    given = by_name(function, args, kwargs)
    return leaves(
        [given.get(name) for name in ("axis", "axes", "axis1", "axis2", "source", "destination", *behaviour.fixed)]
    )


def _without_out(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The `out` of a call, if it has one, and its other arguments."""
    if "out" in kwargs:
        return kwargs["out"], args, {name: x for name, x in kwargs.items() if name != "out"}
    is_last = positional_names(function)[len(args) - 1 : len(args)] == ("out",)
    return (args[-1], args[:-1], kwargs) if is_last else None


def _write_out(g: Builder, out: Any, result: Any) -> Any:
    if out is None:
        return result
    if (
        not is_array(out)
        or not out.value.array.writable
        or (out.dtype, out.ndim) != (dtype_of(result), len(shape_of(result)))
    ):
        raise Unsupported
    for size, expected in zip(out.shape, shape_of(result)):
        g.require(size == expected)
    out[...] = result
    return out


@cache
def _takes(lowering: Callable[..., Any], count: int) -> bool:
    try:
        _signature(lowering).bind(*range(count + 1))
    except TypeError:
        return False
    return True
