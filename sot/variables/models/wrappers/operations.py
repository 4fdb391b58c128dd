"""One operation on wrappers. The library makes it on specimens, which gives the labels and the type of the result, and
a *rule* gives its values. Where the two disagree, or the library raises or warns, the call is left to the library.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from sot import ops
from sot.graph.nodes import next_id
from sot.graph.trees import leaves, map_tree
from sot.ops import Sym
from sot.ops.dispatch import lower
from sot.ops.elementwise import as_array
from sot.ops.numbers import item
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.parameters import named
from sot.ops.signals import Unsupported
from sot.ops.silencing import raising
from sot.ops.sym import class_of, dtype_of, is_array, is_python_number, shape_of
from sot.variables.concrete.wrappers.labels import is_plain_dtype
from sot.variables.containers.sequences import ListVar, TupleVar
from sot.variables.models.wrappers.labels import Tokens
from sot.variables.models.wrappers.trackers import LibraryVar, Wrapped, WrapperVar
from sot.variables.objects.operators import MIRRORED
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tracer import Tracer

#: From an `Operation` and the call's arguments, with `Wrapped` for wrappers, to the values of its result.
Rule: TypeAlias = Callable[..., Any]

#: Of each axis of a specimen.
SIZE = 3
_MOST_AXES = 8
#: NumPy's functions that call the method of the same name, or of the one given.
DELEGATING = {
    function: function.__name__ for function in named("sum prod mean var std min max any all clip round cumsum")
}
DELEGATING |= {np.amin: "min", np.amax: "max", np.around: "round"}
#: Those that take the array out of any wrapper, and give plain results.
CONVERTING = frozenset(
    named(
        """where select interp count_nonzero digitize bincount column_stack stack concatenate vstack hstack
        zeros_like ones_like full_like empty_like dot corrcoef cov polyfit median percentile quantile
        histogram linalg.norm"""
    )
)


def sample(dtype: np.dtype[Any], ndim: int) -> Any:
    """Some of its elements are false if they can be, and otherwise none is zero."""
    if ndim > _MOST_AXES or not is_plain_dtype(dtype):
        raise Unsupported
    numbers = np.arange(SIZE**ndim) % SIZE
    return (numbers + (dtype.kind != "b")).astype(dtype).reshape((SIZE,) * ndim)


def is_real(x: Any) -> bool:
    """Whether it is a number, a NumPy scalar or an array, of a dtype that the rules cover."""
    return (is_python_number(x) or is_array(x) or issubclass(class_of(x), np.generic)) and is_plain_dtype(dtype_of(x))


def is_int(x: Any) -> bool:
    return issubclass(class_of(x), int | np.integer) and class_of(x) is not bool


def lowered(tr: Tracer, var: Var, of_wrapper: Callable[[WrapperVar], Any]) -> Any:
    var = var.resolve(tr)
    if isinstance(var, WrapperVar):
        return of_wrapper(var)
    if isinstance(var, TupleVar | ListVar) and var.cls in (tuple, list):
        return var.cls(lowered(tr, x, of_wrapper) for x in tr.items(var))
    if isinstance(var, LibraryVar):
        raise Unsupported
    return var.lower(tr)


def on_arrays(tr: Tracer, cls: type, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Any:
    """Calls NumPy with the arrays in the place of their wrappers, which must all be of that class."""

    def array_of(wrapper: WrapperVar) -> Sym:
        tr.g.require(wrapper.cls is cls)
        return wrapper.data(tr)

    given, writes, began = [lowered(tr, x, array_of) for x in args], len(tr.g.effects), next_id()
    result = ops.apply(tr.g, function, given, {name: lowered(tr, x, array_of) for name, x in kwargs.items()})
    # An `out` would be handed back without its wrapper.
    tr.g.require(function in IN_PLACE or all(root >= began for root in tr.g.effects[writes:]))
    return result


class ProbedVar(WrapperVar):
    """A wrapper whose operations are tried on specimens."""

    #: The rule for operators, for augmented ones and for ufuncs. Each takes the function first.
    operator_rule: ClassVar[Rule]
    in_place_rule: ClassVar[Rule]
    ufunc_rule: ClassVar[Rule]

    @abstractmethod
    def specimen(self, x: Wrapped, values: np.ndarray[Any, Any], tokens: Tokens) -> Any: ...

    @abstractmethod
    def read_labels(self, specimen: Any, operation: Operation) -> Hashable: ...

    def check_options(self, operation: Operation) -> None:
        """Guards the library's settings."""

    def note_use(self, operation: Operation) -> None:
        """For an operand, whose specimen the library may have changed."""

    @abstractmethod
    def update(self, tr: Tracer, x: Wrapped) -> None:
        """Takes what an augmented assignment has left. The rule has made any writes to arrays."""

    def modelled_call(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        kind = type(self)
        if function in UFUNCS or function in IN_PLACE:
            name = function.__name__.rstrip("_")
            for each in (name, MIRRORED.get(name, f"r{name}")):
                tr.g.require(self.is_unpatched(tr, f"__{each}__"))
            if function in IN_PLACE and args[0] is not self:
                return self.update_array(tr, function, args)
            rule = kind.in_place_rule if function in IN_PLACE else kind.operator_rule
            return Operation(tr, self, function, args, kwargs).result(rule, function)
        if isinstance(function, np.ufunc) and function.nout == 1 and not function.signature:
            tr.g.require(len(args) == function.nin and self.is_unpatched(tr, "__array_ufunc__"))
            return Operation(tr, self, function, args, kwargs).result(kind.ufunc_rule, function)
        name = "round" if function is round else DELEGATING.get(function, "")
        if name in self.methods and args and args[0] is self and self.is_unpatched(tr, name):
            # Further arguments have other places in the method, and NumPy may not hand them on to it.
            tr.g.require(len(args) <= 2 + (name == "clip"))
            tr.g.require(not any(isinstance(x.resolve(tr), LibraryVar) for x in (*args[1:], *kwargs.values())))
            return Operation(tr, self, function, args, kwargs).result(self.methods[name])
        if function in (np.asarray, np.array) and args and args[0] is self:
            return Operation(tr, self, function, args, kwargs).result(exported)
        if function in (np.shape, np.ndim, np.size) or function in CONVERTING:
            # NumPy does not look at the memory order inside a wrapper.
            tr.g.require(not function.__name__.endswith("_like") or self.data(tr).ndim < 2)
            return tr.lift(on_arrays(tr, self.cls, function, args, kwargs))
        raise Unsupported

    def update_array(self, tr: Tracer, function: Any, args: Sequence[Var]) -> Outcome:
        """An augmented assignment whose left side is no wrapper."""
        tr.g.require(is_real(lowered(tr, args[0], lambda _: None)) and args[0].cls is not np.ndarray)
        return self.modelled_call(tr, IN_PLACE[function], args, {})

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        return Operation(tr, self, getattr(self.cls, name), args, kwargs).result(self.methods[name])

    def export(self, tr: Tracer, function: Callable[[Any], Any]) -> Var:
        """The array that a function takes out of the wrapper."""
        return Operation(tr, self, function, [self], {}).result(exported)


def exported(operation: Operation, x: Wrapped, dtype: Any = None, copy: Any = None) -> Any:
    """The array itself, a view of it or a copy, whichever the library hands out."""
    operation.constant(copy)
    if not np.shares_memory(operation.specimen, operation.samples[x]):
        return x.data.astype(operation.dtype)
    operation.g.require(not (operation.kind.is_copy and x.data.value.array.writable))
    if operation.specimen is operation.samples[x]:
        return x.data
    return x.data[...] if operation.specimen.flags.writeable else np.broadcast_to(x.data, x.data.shape)


class Operation:
    """`kind` is a wrapper of the library that makes it."""

    def __init__(self, tr: Tracer, kind: ProbedVar, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]):
        self.tr, self.g, self.kind, self.function = tr, tr.g, kind, function
        self.operands: dict[ProbedVar, Wrapped] = {}
        self.args = [lowered(tr, x, self._operand) for x in args]
        self.kwargs = {name: lowered(tr, x, self._operand) for name, x in kwargs.items()}
        self.tokens = Tokens(tr)
        #: The array of each operand's specimen, and the specimen.
        self.samples: dict[Wrapped, Any] = {}
        self.specimens: dict[Wrapped, Any] = {}

    def _operand(self, var: WrapperVar) -> Wrapped:
        if not isinstance(var, ProbedVar) or var.cls is not self.kind.cls:
            raise Unsupported
        if var not in self.operands:
            self.operands[var] = x = var.wrapped(self.tr)
            # Libraries have special cases for empty arrays.
            self.g.require(x.data.size > 0)
        return self.operands[var]

    def _stand_in(self, x: Any, specimens: Mapping[Wrapped, Any]) -> Any:
        if not isinstance(x, Sym):
            return specimens[x] if isinstance(x, Wrapped) else x
        if x.is_array:
            return sample(x.dtype, x.ndim)
        self.g.require(is_real(x))
        return x.cls(1) if (hint := self.g.hint(x)) is None else hint

    def _try(self, specimens: Mapping[Wrapped, Any]) -> Any:
        args, kwargs = map_tree((self.args, self.kwargs), lambda x: self._stand_in(x, specimens))
        with raising(), np.errstate(all="ignore"), suppress(Exception):  # The real call will raise or warn again.
            return self.function(*args, **kwargs)
        raise Unsupported

    @cached_property
    def specimen(self) -> Any:
        """The library's result."""
        self.kind.check_options(self)
        for x in self.operands.values():
            self.samples[x] = sample(x.data.dtype, x.data.ndim)
            self.specimens[x] = self.kind.specimen(x, self.samples[x], self.tokens)
        return self._try(self.specimens)

    def variant(self, x: Wrapped, values: np.ndarray[Any, Any]) -> Any:
        """The library's result for another first argument."""
        assert self.specimen is not None
        return self._try(self.specimens | {self.args[0]: self.kind.specimen(x, values, self.tokens)})

    def warns_of_nans(self, x: Wrapped) -> bool:
        """Whether the library warns if that first argument has no numbers but one, or none."""
        values = np.full_like(sample(x.data.dtype, x.data.ndim), np.nan)
        try:
            for first in (np.nan, 1.0):
                values.flat[0] = first
                self.variant(x, values)
        except Unsupported:
            return True
        return False

    @cached_property
    def labels(self) -> Any:
        """Those of the result, which must be a wrapper."""
        self.g.require(type(self.specimen) is self.kind.cls)
        return self.kind.read_labels(self.specimen, self)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the result."""
        dtype = np.asarray(self.specimen).dtype
        self.g.require(is_plain_dtype(dtype))
        return dtype

    def constant(self, x: Any) -> Any:
        """For an argument on whose value the result's type or labels depend."""
        self.g.require(not any(is_array(leaf) or isinstance(leaf, Wrapped) for leaf in leaves(x)))
        return map_tree(x, self.g.specialise)

    def result(self, rule: Rule, *first: Any) -> Var:
        values = lower(self, rule, [*first, *self.args], self.kwargs)  # type: ignore[arg-type]
        data = values.data if isinstance(values, Wrapped) else values
        self.g.require((dtype_of(data), len(shape_of(data))) == (self.dtype, np.ndim(self.specimen)))
        target = next((var for var, x in self.operands.items() if self.specimens[x] is self.specimen), None)
        for var in (var for var in self.operands if var is not target):
            var.note_use(self)
        if type(self.specimen) is not self.kind.cls:
            return self.tr.lift(self._as_plain(data))
        values = values if isinstance(values, Wrapped) else Wrapped(data)
        values = replace(values, data=as_array(self.g, data), labels=self.labels)
        # Where the library hands an operand back from another call, that is likely to depend on the data.
        self.g.require((target is not None) == (self.function in IN_PLACE))
        if target is None:
            return self.kind.holding(self.tr, values)
        target.update(self.tr, values)
        return target

    def _as_plain(self, data: Any) -> Any:
        cls = type(self.specimen)
        if cls is np.ndarray:
            return as_array(self.g, data)
        data = data[()] if is_array(data) else data
        if cls in (bool, int, float):
            return item(self.g, data)
        self.g.require(issubclass(cls, np.generic))
        return ops.apply(self.g, cls, [data], {}) if is_python_number(data) else data
