"""What an array object has besides its elements: a shape that can be changed in place, flags and a flat iterator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from sot.graph import Op, Value
from sot.graph.guards import Attribute
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, Sym, freezing, views
from sot.ops.calls import Behaviour, call
from sot.ops.creation import allocate, new_shape
from sot.ops.elementwise import write
from sot.ops.numbers import python
from sot.ops.signals import Unsupported
from sot.ops.silencing import raising
from sot.ops.sym import product
from sot.variables.concrete.calls import array_flag
from sot.variables.concrete.objects import freeze, reshaped
from sot.variables.models.numpy.flat_iterators import FlatIterator
from sot.variables.models.numpy.joint_iterators import Nditers
from sot.variables.state.base import NULL, Handle, Outcome, Structure, Var, expect
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import gets, sets, traces
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.graph_values import TensorVar


class ReshapedVar(TensorVar):
    """An array whose shape was changed in place. The graph has a view; an exit gives its shape to the owner."""

    def __init__(self, view: Value, owner: Value) -> None:
        super().__init__(view)
        self.owner = owner

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(reshaped, *map(out.operand, (self.owner, *self.operand.array.shape)))


def _within(variables: Iterable[Var]) -> Iterator[Var]:
    for var in variables:
        yield var
        yield from _within(var.options.values() if isinstance(var, UnionVar) else var.parts())


def _held(tr: Tracer) -> Iterator[Var]:
    """Every tracker that a variable, a stack or an object holds, once for each that does."""
    frames = tr.evaluator.frame.outwards()  # type: ignore[attr-defined,unused-ignore]
    return _within([*(var for frame in frames for var in (*frame.slots, *frame.stack)), *tr.heap.entries.values()])


def _locals_that_hold(tr: Tracer, array: Var, *, moves: bool) -> tuple[list[Var], list[int]]:
    """The current frame's variables, and which of them are the array. It is a break if anything else might be."""
    g, slots = tr.g, tr.evaluator.frame.slots  # type: ignore[attr-defined,unused-ignore]
    value = array.operand if isinstance(array, TensorVar) else None
    node = value.node if value and g.roots.get(value) is value and value.array.is_c_contiguous else None
    if value and node and node in g.block.nodes:
        later = g.block.nodes[g.block.nodes.index(node) + 1 :]
        escapes = any((each.op in CALLS or each.blocks) and value in each.uses() for each in later)
        held = [k for k, var in enumerate(slots) if isinstance(var, TensorVar) and var.operand is value]
        near = [x.operand for x in _held(tr) if isinstance(x, TensorVar) and g.roots.get(x.operand) is value]
        owns = node.op not in CALLS or not moves
        if owns and not escapes and (len(near) == len(held) == 1 if moves else near.count(value) == len(held)):
            return slots, held
    raise GraphBreak(
        "this changes in place the shape of an array that other code may hold", hint="use reshape() or np.resize()"
    )


def _set_shape(tr: Tracer, array: Var, shape: Sequence[Any]) -> None:
    """Gives the array another shape of the same size."""
    slots, held = _locals_that_hold(tr, array, moves=False)
    x = array.lower(tr)
    replacement = ReshapedVar(views.reshape(tr.g, x, shape).value, x.value)
    for k in held:
        slots[k] = replacement


@traces(np.ndarray.resize)
def resize(tr: Tracer, array: Var, /, *shape: Var, refcheck: Var = NONE) -> Var:
    g, given = tr.g, [size.lower(tr) for size in shape]
    try:
        sizes = new_shape(g, given[0] if len(given) == 1 else given or None)
    except Unsupported:
        raise GraphBreak("ndarray.resize() is not traced with this shape") from None
    _locals_that_hold(tr, array, moves=False)
    old: Sym = array.lower(tr)
    if old.size == product(sizes):
        _set_shape(tr, array, sizes)
        return NONE
    slots, held = _locals_that_hold(tr, array, moves=True)
    new, kept = allocate(g, sizes, old.dtype, None, 0), views.Span(0, 1, python(g, min, old.size, product(sizes)))
    write(g, *(views.view(g, x.reshape(-1), [kept]) for x in (new, old)))
    for k in held:
        slots[k] = tr.lift(new)
    return NONE


@sets(np.ndarray, "flat")
def set_flat(tr: Tracer, array: Var, value: Var) -> bool:
    FlatIterator(tr, array, ConstVar(0)).set_item(tr, tr.lift(slice(None)), value)
    return True


def _set_part(part: Any, tr: Tracer, array: Var, value: Var) -> bool:
    x = array.lower(tr)
    if is_writable := part is np.real or x.dtype.kind == "c":
        x.apply(part, x)[...] = value.resolve(tr).lower(tr)
    return bool(is_writable)


for _part in (np.real, np.imag):
    sets(np.ndarray, _part.__name__)(partial(_set_part, _part))


@sets(np.ndarray, "shape")
def set_shape(tr: Tracer, array: Var, value: Var) -> bool:
    if _may_set_shape():
        _locals_that_hold(tr, array, moves=False)
        _set_shape(tr, array, array.lower(tr).reshape(value.resolve(tr).lower(tr)).shape)
    return _may_set_shape()


@cache
def _may_set_shape() -> bool:
    """Newer versions of NumPy warn that this is deprecated."""
    with raising():
        try:
            np.empty(1).shape = (1,)  # type: ignore[misc,unused-ignore]
        except (DeprecationWarning, AttributeError):
            return False
    return True


@gets(np.ndarray, "flags")
def get_flags(tr: Tracer, array: Var) -> Var:
    return FlagsVar([array])


@gets(np.ndarray, "flat")
def get_flat(tr: Tracer, array: Var) -> Var:
    return FlatIterator(tr, array, ConstVar(0))


@gets(np.ndarray, "base")
def get_base(tr: Tracer, array: TensorVar) -> Var | None:
    if tr.notes(Nditers).are_used:
        tr.evaluator.give_up("the base of an array may be an np.nditer", "loop over np.ndindex")
    return _base(tr, array.operand)


def _base(tr: Tracer, value: Value) -> Var | None:
    g, origin = tr.g, value
    while origin.node and origin.node.op in VIEWS:
        if origin.node.op is Op.RESHAPE and not origin.node.inputs[0].array.is_c_contiguous:
            return None
        origin = origin.node.inputs[0]
    if origin in tr.inputs:
        base = tr.wrap(g.examples.inputs[origin].base, Attribute(tr.inputs[origin], "base"))
        if origin is value or base.cls is not type(None):
            return base if origin is value or base.cls is np.ndarray else None
    elif origin.node is None or origin.node.blocks or origin.node.op in CALLS:
        return None
    return NONE if origin is value else tr.lift(Sym(g, origin))


_FLAGS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata", "A": "aligned"}


class ReadOnly(Handle):
    """Its contents are an array, which every exit makes read-only."""

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        return True

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(freeze, out.of(out.contents(self)))


def _set_writeable(tr: Tracer, array: Var, flag: Var) -> None:
    g, value = tr.g, expect(array, TensorVar).operand
    if not tr.decide(flag):
        if tr.notes(Nditers).are_used:
            raise GraphBreak("this makes an array read-only that an np.nditer may write", "change the flag outside")
        freezing.freeze(g, value)
        tr.write(ReadOnly(), array)
    elif value in g.roots and value.array.writable and not freezing.frozen(g):
        # It is a new array or a view of one, and writable already.
        return
    elif _base(tr, value) is not NONE or not value.array.writable or freezing.may_be_frozen(g, value):
        raise GraphBreak("this makes writable an array that may be read-only or a view", "make a copy")


@traces(np.ndarray.setflags)
def setflags(tr: Tracer, array: Var, /, write: Var = NONE) -> Var:
    if array.cls is not np.ndarray:
        raise GraphBreak(f"setflags() is called on a {array.cls.__name__}")
    if write.cls is not type(None):
        _set_writeable(tr, array, write)
    return NONE


class FlagsVar(Structure):
    """Its one part is the array."""

    cls = type(np.empty(0).flags)

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(getattr, out.of(self.items[0]), out.constant("flags"))

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        x = self.items[0].lower(tr)
        if name in ("c_contiguous", "contiguous", "f_contiguous", "fortran"):
            with suppress(Unsupported):
                return tr.lift(views.is_contiguous(x, range(x.ndim)[:: 1 if name[0] == "c" else -1]))
        if name == "writeable" and x.value in freezing.frozen(tr.g):
            return tr.lift(False)
        if name not in ("aligned", "owndata", "forc", "fnc"):
            freezing.refuse_if_frozen(tr.g, x.value)
        if name == "aligned" or (name == "writeable" and x.value.array.writable):
            return tr.lift(True)
        return tr.lift(call(tr.g, array_flag, [x, name], {}, Behaviour(fresh=True)))

    def native_set_attr(self, tr: Tracer, name: str, value: Var) -> None:
        if name != "writeable" or value is NULL:
            raise GraphBreak(f"this sets the flag {name!r} of an array")
        _set_writeable(tr, self.items[0].resolve(tr), value)

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        name = key.constant(tr)
        self.native_set_attr(tr, "writeable" if name in ("W", "WRITEABLE") else repr(name), value)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        name = key.constant(tr)
        if name not in (*_FLAGS, *map(str.upper, _FLAGS.values()), "CONTIGUOUS", "FORTRAN"):
            raise GraphBreak(f"the flag {name!r} is not traced")
        return self.native_attr(tr, _FLAGS.get(name, name.lower()))
