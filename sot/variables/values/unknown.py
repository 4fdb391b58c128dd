"""The result of an opaque call, whose type only runs can tell. Until something looks at it, it needs none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from sot.graph import BOOL, ArrayType, ObjectType, Op, Slot, Type, Value
from sot.graph.attrs import CallAttrs
from sot.graph.opaque import ANY, fits, part
from sot.graph.probes import untyped
from sot.graph.recipes import Recipe
from sot.graph.types import DTYPES, is_number
from sot.ops import Opaque, Sym, Untyped
from sot.ops.calls import Behaviour, call
from sot.ops.result_types import sizes_of, type_of_result
from sot.ops.sketches import Sketch, is_tuple, sketched
from sot.variables.concrete.calls import tuple_if_list
from sot.variables.concrete.objects import context_method
from sot.variables.concrete.questions import holds_plain_data
from sot.variables.state import limits
from sot.variables.state.base import Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import GraphVar

#: How many kinds of result one place tells apart, and how many tuples within each other it looks into.
_MOST_KINDS, _DEEPEST = 4, 3


@dataclass(frozen=True)
class _Kind:
    """What a run has seen. It keeps no object of the user's alive."""

    cls: type
    #: None for an object that a graph can only hand on.
    example: Any = None
    items: tuple[_Kind, ...] | None = None


def _kind_of(value: Any, depth: int = _DEEPEST) -> _Kind:
    cls = type(value)
    if is_tuple(value) and not cls.__dictoffset__ and depth and len(value) <= limits.SHORT_SEQUENCE:
        is_plain = all(getattr(cls, name) is getattr(tuple, name) for name in ("__len__", "__iter__"))
        return _Kind(cls, items=tuple(_kind_of(item, depth - 1) for item in value) if is_plain else None)
    is_numpy = (cls is np.ndarray and value.flags.aligned) or (
        issubclass(cls, np.generic) and cls.__module__ == "numpy"
    )
    if (is_numpy and value.dtype in DTYPES) or (cls is list and holds_plain_data(value)):
        return _Kind(cls, sketched(value))
    return _Kind(cls, cls(1) if is_number(value) or cls is str else b"1" if cls is bytes else None)


class Origins(dict[Value, Hashable]):
    """The site of the call that gave each result."""


class UnknownVar(GraphVar):
    """Looking at it is a branch for each kind that runs have shown here. Any other refutes the trace."""

    def resolve(self, tr: Tracer) -> Var:
        g, key = tr.g, (UnknownVar, self.operand)
        if found := g.known.get(key):
            return found  # type: ignore[no-any-return]
        # What a merge gives is known by where it is used, and one instruction may look at several.
        which = next((k for k, var in enumerate(tr.evaluator.operands()[::-1]) if var is self), None)
        place, kinds = tr.notes(Origins).get(self.operand, (tr.evaluator.site(), which)), list[_Kind]()
        while g.guesses and (kind := g.guesses.feedback.seen.get((place, UnknownVar, len(kinds)))):
            kinds.append(kind)
        if not g.guesses or len(kinds) > _MOST_KINDS or not all(map(self._is_traced, kinds)):
            name = next((kind.cls.__name__ for kind in kinds if not self._is_traced(kind)), "result of many types")
            raise Opaque(f"this uses a {name} that an opaque call has returned", "return numbers, arrays or tuples")
        for kind in kinds:
            if g.decide(self._fits(tr, self._expected(kind)), (UnknownVar, which, kinds.index(kind))):
                g.known[key] = typed = tr.lift(self._typed(tr, kind, ()))
                return typed
        probe = g.guesses.trial((place, UnknownVar, len(kinds)), _kind_of)
        call(g, untyped, [self.sym(tr)], {}, Behaviour(), [])
        g.amend_call(probe=probe)
        raise Untyped

    def is_none(self, tr: Tracer) -> bool:
        return tr.g.decide(self._fits(tr, ObjectType(type(None))), (UnknownVar, None))

    def frozen(self, tr: Tracer) -> UnknownVar:
        """A tuple of its items if it is a list, and else itself. It is made once, like the answer of `_fits`."""
        if (value := tr.g.known.get(key := (tuple_if_list, self.operand, tr.evaluator.site()))) is None:
            value = tr.g.known[key] = call(tr.g, tuple_if_list, [self.sym(tr)], {}, Behaviour(), [ANY]).value
            tr.notes(Origins)[value] = tr.evaluator.site()
        return UnknownVar(value)

    def as_type(self, tr: Tracer, cls: type) -> Var:
        """For one that is known to be a number of this class."""
        return tr.lift(self._typed(tr, _Kind(cls, cls(1)), ()))

    def _is_traced(self, kind: _Kind) -> bool:
        """A list may be one that the trace holds in another way, unless it is declared to be new."""
        if kind.cls is list:
            node = self.operand.node
            return kind.example is not None and bool(node and node.op is Op.CALL and not node.as_call.writes)
        return kind.cls is type(None) or kind.example is not None or kind.items is not None

    def _type(self, kind: _Kind, new: list[Value]) -> Type:
        if kind.cls is type(None):
            return ObjectType(kind.cls)
        if kind.items is not None or not self._is_traced(kind):
            return ANY
        return type_of_result(
            kind.example, sizes_of(kind.example, None, True, new), part, fresh=False, sized_by_data=True
        )

    def _expected(self, kind: _Kind) -> Any:
        if kind.items is not None:
            return kind.cls, *map(self._expected, kind.items)
        found = self._type(kind, [])
        return found.constant_part if isinstance(found, ArrayType) else found

    def _fits(self, tr: Tracer, expected: Any) -> Sym:
        """It is asked once, so that the answer is known in the arms of a branch on it."""
        if (found := tr.g.known.get(key := (fits, self.operand, expected))) is None:
            found = tr.g.known[key] = call(tr.g, fits, [self.sym(tr), expected], {}, Behaviour(), [BOOL]).value
        return Sym(tr.g, found)

    def _typed(self, tr: Tracer, kind: _Kind, path: tuple[int, ...]) -> Any:
        if kind.cls is type(None):
            return None
        if kind.items is not None:
            return tuple.__new__(kind.cls, [self._typed(tr, item, (*path, k)) for k, item in enumerate(kind.items)])
        g, new = tr.g, list[Value]()
        attrs = CallAttrs(part, (Slot(0), *path))
        value = g.add(Op.CALL, [self.operand], [self._type(kind, new)], attrs).output
        g.examples.pending.pop()
        g.examples.values[value] = kind.example
        if isinstance(kind.example, Sketch):
            g.measure(value, new)
        return Sym(g, value)


class ContextMethod(Structure):
    """`__enter__` or `__exit__` of its one part, whose class the trace has not looked at."""

    def __init__(self, manager: Var, name: str) -> None:
        super().__init__([manager])
        self.name = name

    def kind(self) -> Hashable:
        return ContextMethod, self.name

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(context_method, out.of(self.items[0]), out.constant(self.name))

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> NoReturn:
        raise Opaque(f"{self.name}() of this context manager cannot be traced")
