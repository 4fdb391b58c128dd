"""The trackers of NumPy's own subclasses of its array: masked arrays and `np.memmap`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot import ops
from sot.graph import INT, Op
from sot.graph.guards import Applied, Attribute, Source, fixed
from sot.graph.recipes import Recipe
from sot.ops import Sym
from sot.ops.elementwise import same_size
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.sym import is_array
from sot.variables.concrete.wrappers import subclasses as concrete
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.models.wrappers import masked_rules
from sot.variables.models.wrappers.labelled import require_all
from sot.variables.models.wrappers.labels import NO_LABEL, Label, Tokens
from sot.variables.models.wrappers.masked_rules import full_mask, masked
from sot.variables.models.wrappers.operations import CONVERTING, DELEGATING, Operation, ProbedVar, lowered, on_arrays
from sot.variables.models.wrappers.trackers import BoundMethod, Contents, Wrapped, WrapperVar, polyfill, signature
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values.constants import ConstVar

_RESHAPING = ("reshape", "ravel")


class SubclassVar(WrapperVar):
    def data_at(self, tr: Tracer, source: Source) -> Var:
        return tr.wrap(np.asarray(self.real), Applied(source, np.asarray, str(source)))

    def iterate(self, tr: Tracer) -> Var:
        self.length(tr)
        return SequenceIterator(tr, self)


@dataclass(frozen=True)
class MaskLabels:
    #: An array with no axes, or None until something asks for the default.
    fill: Label
    is_hard: bool
    is_shared: bool


def masked_constant(tr: Tracer) -> Var:
    real = sys.modules["numpy.ma"].masked
    return tr.wrap(real, fixed(real, "np.ma.masked"))


class MaskedVar(SubclassVar, ProbedVar):
    methods = masked_rules.METHODS
    operator_rule, in_place_rule, ufunc_rule = masked_rules.arithmetic, masked_rules.in_place, masked_rules.ufunc

    def unpack(self, tr: Tracer, source: Source) -> Contents:
        real, (has_mask, fill, *flags) = self.real, signature(tr, source, self.real, concrete.masked_signature)
        parts = [self.data_at(tr, source)]
        if has_mask:
            parts += [tr.wrap(real._mask, Attribute(source, "_mask")), tr.lift(np.True_)]
            for sizes in zip(*(part.lower(tr).shape for part in parts[:2])):
                same_size(tr.g, *sizes)
        return Contents(
            parts, MaskLabels(Label(real._fill_value, Attribute(source, "_fill_value")) if fill else NO_LABEL, *flags)
        )

    def _state(self, out: Rebuilder, contents: Any) -> list[Recipe]:
        labels, masking = contents.labels, [*map(out.of, contents.items[1:])] or [out.constant(None)] * 2
        return [*masking, out.of(labels.fill.tracker), out.constant(labels.is_hard), out.constant(labels.is_shared)]

    def build(self, out: Rebuilder, contents: Contents) -> Recipe:
        return out.call(
            concrete.new_masked, out.constant(self.cls), out.of(contents.items[0]), *self._state(out, contents)
        )

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.call(concrete.set_mask, target, *self._state(out, contents))]

    def specimen(self, x: Wrapped, values: np.ndarray[Any, Any], tokens: Tokens) -> Any:
        mask = np.arange(values.size).reshape(values.shape) == 0
        fill = None if x.labels.fill == NO_LABEL else tokens.remember(np.array(x.labels.fill.value), x.labels.fill)
        return concrete.new_masked(
            self.cls, values, mask, x.mask is not None, fill, x.labels.is_hard, x.labels.is_shared
        )

    def read_labels(self, specimen: Any, operation: Operation) -> MaskLabels:
        operation.g.require(concrete.masked_signature(specimen) is not None)
        fill = specimen._fill_value
        label = NO_LABEL if fill is None else operation.tokens.recall(fill) or Label(fill[()], copier=np.array)
        return MaskLabels(label, specimen._hardmask, specimen._sharedmask)

    def note_use(self, operation: Operation) -> None:
        """It keeps the default fill value once that has been asked for."""
        x = operation.operands[self]
        if (labels := self.read_labels(operation.specimens[x], operation)) != x.labels:
            if x.data.dtype.kind != "f":
                # With `nomask` it would not have been, and a quotient would then have another default.
                require_all(operation, x.has_mask)
            self.keep(operation.tr, replace(x, labels=labels))

    def update(self, tr: Tracer, x: Wrapped) -> None:
        before = self.wrapped(tr)
        if x.labels != before.labels or (x.mask is None) != (before.mask is None):
            self.keep(tr, x)

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        x = self.wrapped(tr) if name in ("data", "_data", "mask", "_mask") else None
        if x and name.endswith("data"):
            return tr.lift(x.data[...])
        if x:
            return tr.lift(np.False_ if x.mask is None or not x.has_mask else x.mask[...] if name == "mask" else x.mask)
        if name == "T":
            return self.call_method(tr, "transpose", [self], {})
        return BoundMethod([self, ConstVar(name)]) if name in _RESHAPING else super().modelled_attribute(tr, name)

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        """A specimen has other sizes, and these keep the labels."""
        if name not in _RESHAPING:
            return super().call_method(tr, name, args, kwargs)
        x, shape = self.wrapped(tr), [each.lower(tr) for each in args[1:]]
        tr.g.require(not kwargs and bool(shape) == (name == "reshape"))
        data, mask = (each if each is None else getattr(each, name)(*shape) for each in (x.data, x.mask))
        tr.g.require(data is not None and data.ndim > 0)
        return self.holding(tr, replace(x, data=data, mask=mask))

    def modelled_call(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        if function is operator.itruediv and args[0] is self:
            return self._divide_in_place(tr, args[1])
        if function in masked_rules.UPDATES and args[0] is self and isinstance(args[1], MaskedVar):
            x, other = self.wrapped(tr), args[1].wrapped(tr)
            if x.mask is not None and other.mask is not None:
                tr.g.require(self.is_unpatched(tr, f"__{function.__name__}__"))
                tr.g.require(tr.lift(x.has_mask).truth(tr))
                parts = map(tr.lift, (function, x.mask, other.mask, other.data))
                return Invoke(polyfill("update_masked"), [self, *parts])
        # Other functions that convert their arguments may keep a subclass.
        tr.g.require(function not in CONVERTING or function is np.where)
        return super().modelled_call(tr, function, args, kwargs)

    def _divide_in_place(self, tr: Tracer, other: Var) -> Outcome:
        x, given = self.wrapped(tr), masked_rules.split(tr.g, lowered(tr, other, lambda each: each.wrapped(tr)))
        tr.g.require(self.is_unpatched(tr, "__itruediv__") and x.mask is not None and x.data.dtype.kind == "f")
        tr.g.require(other.cls is self.cls or not isinstance(other, WrapperVar))
        tr.g.require(tr.lift(x.has_mask).truth(tr))
        outside = masked_rules.outside_domain(tr.g, np.divide, x.data, given.data)
        parts = (x.data, x.mask, given.data, outside if given.mask is None else outside | given.mask)
        return Invoke(polyfill("divide_masked"), [self, *map(tr.lift, parts)])

    def select(self, tr: Tracer, key: Var) -> Var:
        x, index = self.wrapped(tr), _key(tr, key)
        data, mask = x.data[index], None if x.mask is None else x.mask[index]
        if not is_array(data):
            return tr.lift(data) if mask is None else _either(tr, mask, masked_constant(tr), tr.lift(data))
        tr.g.require(data.ndim > 0)
        labels = x.labels if mask is None else replace(x.labels, is_shared=True)
        return self.holding(tr, replace(masked(data, mask, x.has_mask), labels=labels))

    def assign(self, tr: Tracer, key: Var, value: Var) -> Outcome | None:
        g, x, index = tr.g, self.wrapped(tr), _key(tr, key)
        g.require(not x.labels.is_hard and not (key.cls is self.cls is value.cls))
        is_constant = value.cls is masked_constant(tr).cls
        if is_constant:
            given = Wrapped(None, None, np.True_, np.True_)
        else:
            given = value.wrapped(tr) if isinstance(value, MaskedVar) else Wrapped(value.as_array(tr))
        for each in (x, given):
            if isinstance(each.has_mask, Sym) and given.mask is not None:
                g.require(tr.lift(each.has_mask).truth(tr))
        mask = x.mask
        if mask is None and given.mask is not None:
            self.keep(tr, replace(x, mask=(mask := full_mask(g, x)), has_mask=np.True_))
        if is_constant:
            mask[index] = np.True_
            return None
        if mask is None or key.cls is self.cls:
            with g.ignoring("over", "invalid"):
                x.data[index] = given.data
            return None
        parts = (x.data, mask, index, given.data, np.False_ if given.mask is None else given.mask)
        return Invoke(polyfill("assign_masked"), [*map(tr.lift, parts)])


def _either(tr: Tracer, condition: Sym, first: Var, second: Var) -> Var:
    """A union needs no branch until it is used, and the head of a loop can have none."""
    options = {tr.tags.setdefault(var.kind(), len(tr.tags)): var for var in (first, second)}
    return UnionVar(tr.g.compute(Op.SELECT, [tr.lift(condition).truth(tr), *options], INT).value, options)


def _key(tr: Tracer, key: Var) -> Any:
    """NumPy looks only at the data of an array in a key."""
    tr.g.require(key.cls is not str)
    return lowered(tr, key, lambda x: x.data(tr))


class MappedVar(SubclassVar):
    """Its labels are the outside `np.memmap` of which it is a part. Arithmetic gives plain arrays."""

    methods = dict.fromkeys("sum prod mean var std min max any all argmin argmax item".split())

    def unpack(self, tr: Tracer, source: Source) -> Contents:
        signature(tr, source, self.real, concrete.mapped_signature)
        return Contents([self.data_at(tr, source)], Label(self.real, source))

    def build(self, out: Rebuilder, contents: Any) -> Recipe:
        return out.call(concrete.part_of_file, out.of(contents.items[0]), out.of(contents.labels.tracker))

    def modelled_attribute(self, tr: Tracer, name: str) -> Var | None:
        return self._part(tr, self.data(tr).transpose()) if name == "T" else super().modelled_attribute(tr, name)

    def _part(self, tr: Tracer, data: Sym) -> Var:
        """An empty one shares no memory, and so is a plain array."""
        tr.g.require(data.ndim > 0)
        tr.g.require(data.size > 0)
        return self.holding(tr, Wrapped(data, self.wrapped(tr).labels))

    def modelled_call(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        is_ufunc = isinstance(function, np.ufunc) and len(args) == function.nin
        tr.g.require(not {"subok", "copy"} & {*kwargs})
        if function is np.asarray:
            result = on_arrays(tr, self.cls, function, args, kwargs)
            return tr.lift(result[...] if result.value is self.data(tr).value else result)
        is_reduction = DELEGATING.get(function) in self.methods and len(args) < 3
        tr.g.require(
            is_ufunc
            or is_reduction
            or function in (*UFUNCS, *IN_PLACE, np.where, np.count_nonzero, np.array, operator.matmul, np.shape)
        )
        if function in IN_PLACE and not issubclass(args[0].cls, np.ndarray):
            function = IN_PLACE[function]
        result = on_arrays(tr, self.cls, function, args, kwargs)
        return args[0] if function in IN_PLACE else tr.lift(result)

    def call_method(self, tr: Tracer, name: str, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Var:
        tr.g.require(len(args) < 3)
        result = on_arrays(tr, self.cls, getattr(np.ndarray, name), args, kwargs)
        tr.g.require(not (name.startswith("arg") and is_array(result)))
        return tr.lift(result)

    def select(self, tr: Tracer, key: Var) -> Var:
        index = _key(tr, key)
        result = self.data(tr)[index]
        is_basic = not any(
            is_array(x) or type(x) in (list, tuple, bool) for x in (index if type(index) is tuple else [index])
        )
        return self._part(tr, result) if is_basic and is_array(result) else tr.lift(result)

    def assign(self, tr: Tracer, key: Var, value: Var) -> None:
        ops.apply(tr.g, operator.setitem, [self.data(tr), _key(tr, key), value.as_array(tr)], {})
