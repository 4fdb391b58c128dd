"""The arguments and results of transformations: tuples, lists, dicts, dataclasses and `Ragged`s, nested at will."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sot.graph.guards import Item, Test
from sot.intrinsics import Ragged
from sot.ops import GraphBreak
from sot.variables.containers.dicts import DictVar
from sot.variables.containers.sequences import ListVar, TupleVar, new_list
from sot.variables.models import plain_trees
from sot.variables.models.plain_trees import described, name_of_part
from sot.variables.objects.attributes import get_as_object, set_as_object
from sot.variables.objects.instances import ObjectVar, native_base, new_object
from sot.variables.state.base import Var
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.runtime_objects import RuntimeVar


def is_dataclass(cls: type) -> bool:
    return plain_trees.is_dataclass(cls) and native_base(cls) is object


def parts_of(tr: Tracer, var: Var) -> dict[Any, Var] | None:
    """The items of a container, or the fields of a dataclass. None for a list whose length only the run knows, too."""
    if isinstance(var, DictVar):
        return dict(var.read(tr))
    if isinstance(var, ListVar | TupleVar):
        return dict(enumerate(var.read(tr) if isinstance(var, ListVar) else var.items))
    if isinstance(var, ObjectVar) and is_dataclass(var.cls):
        return {x.name: tr.settle(get_as_object(tr, var, ConstVar(x.name))) for x in dataclasses.fields(var.cls)}
    if issubclass(var.cls, Ragged):
        return {"values": tr.call(ConstVar(getattr), [var, ConstVar("values")])}
    if isinstance(var, RuntimeVar) and var.cls is list and var.source and var not in tr.changed:
        real = tr.g.examples.inputs[var.operand]
        tr.guard(var.source, Test.LENGTH, len(real))
        return {k: tr.lazy(item, Item(var.source, k)) for k, item in enumerate(real)}
    return None


def set_fields(tr: Tracer, instance: Var, fields: dict[str, Var]) -> None:
    for name, value in fields.items():
        set_as_object(tr, instance, ConstVar(name), value)


def container_of(tr: Tracer, cls: type, parts: dict[Any, Var], model: Var | None) -> Var:
    """A dataclass is made without its `__init__`, whose checks and conversions are not meant for derivatives."""
    if issubclass(cls, Ragged):
        assert model
        return tr.call(tr.special(model.resolve(tr), "with_values"), [parts["values"]]).resolve(tr)
    if issubclass(cls, dict):
        made = DictVar(cls, None)
        made.store(tr, parts)
        return made
    if is_dataclass(cls):
        set_fields(tr, instance := new_object(tr, cls), parts)
        return instance
    return TupleVar([*parts.values()], cls=cls) if issubclass(cls, tuple) else new_list(tr, [*parts.values()])


class StructureMismatch(GraphBreak):
    pass


@dataclasses.dataclass(frozen=True)
class Tree:
    """A structure without its leaves, which outlasts a trace. One with no `cls` is a leaf."""

    cls: type | None = None
    parts: dict[Any, Tree] = dataclasses.field(default_factory=dict)
    #: For a `Ragged`, one with its rows. This alone belongs to a trace.
    model: Var | None = dataclasses.field(default=None, compare=False)

    def models(self) -> list[Var]:
        if self.model and issubclass(self.model.cls, Ragged):
            return [self.model]
        return [model for part in self.parts.values() for model in part.models()]

    def with_models(self, models: Iterator[Var | None]) -> Tree:
        model = next(models) if self.cls and issubclass(self.cls, Ragged) else None
        return Tree(self.cls, {key: part.with_models(models) for key, part in self.parts.items()}, model)

    def without_rows(self) -> Tree:
        """With its values in the place of each `Ragged`."""
        is_ragged = self.cls and issubclass(self.cls, Ragged)
        return Tree() if is_ragged else Tree(self.cls, {key: part.without_rows() for key, part in self.parts.items()})

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts.values()) if self.cls else 1

    def build(self, tr: Tracer, leaves: Iterator[Var]) -> Var:
        if self.cls is None or self == BLANK:
            return NONE if self.cls else next(leaves)
        return container_of(tr, self.cls, {key: part.build(tr, leaves) for key, part in self.parts.items()}, self.model)

    def leaves_of(
        self, tr: Tracer, var: Var, name: str, check: Callable[[str, Var, Var], None]
    ) -> list[tuple[str, Var]]:
        """Those of something with this structure, with their names. None stands for itself in each of its leaves.

        `check` gets the name of each `Ragged`, itself and its model.
        """
        if self == BLANK:
            return []
        var = var.resolve(tr)
        if self.cls is None or var.cls is type(None):
            return [(name, var)] * self.size
        parts = parts_of(tr, var)
        if parts is None or _family(var.cls) is not _family(self.cls) or parts.keys() != self.parts.keys():
            reason = f"{name} is {described(var.cls, parts)}, where {described(self.cls, self.parts)} is due"
            raise StructureMismatch(reason, "give it the structure of what it belongs to")
        if self.model and issubclass(self.cls, Ragged):
            check(name, var, self.model)
        names = {key: name_of_part(name, self.cls, key) for key in parts}
        return [leaf for key, part in self.parts.items() for leaf in part.leaves_of(tr, parts[key], names[key], check)]

    def build_real(self, leaves: Iterator[Any]) -> Any:
        if self.cls is None or self == BLANK:
            return None if self.cls else next(leaves)
        return plain_trees.container(self.cls, (*self.parts,), [x.build_real(leaves) for x in self.parts.values()])


#: None, which is also what stands for a field that is no float.
BLANK = Tree(type(None))
_BUILT_IN = (dict, collections.OrderedDict, list, tuple)


def _family(cls: type) -> type:
    return dict if issubclass(cls, dict) else tuple if issubclass(cls, tuple | list) else cls


def take_apart(
    tr: Tracer, var: Var, name: str, is_blank: Callable[[Var, bool], bool], within: Sequence[Var] = ()
) -> tuple[Tree, list[tuple[str, Var]]]:
    """The structure, and the leaves with their names. `is_blank` is also told whether a leaf lies in a dataclass."""
    if (var := var.resolve(tr)) in within:
        raise StructureMismatch(f"{name} contains itself", "pass a tree of arrays")
    if (parts := parts_of(tr, var)) is None:
        is_left_out = var.cls is type(None) or is_blank(var, any(is_dataclass(x.cls) for x in within))
        return (BLANK, []) if is_left_out else (Tree(), [(name, var)])
    found = {k: take_apart(tr, x, name_of_part(name, var.cls, k), is_blank, (*within, var)) for k, x in parts.items()}
    return Tree(var.cls, {k: tree for k, (tree, _) in found.items()}, var), [
        x for _, each in found.values() for x in each
    ]


def take_real_apart(value: Any) -> tuple[Tree, list[Any]]:
    """Another subclass of a container is a leaf, since it could not be made again."""
    cls = type(value)
    is_known = cls in _BUILT_IN or is_dataclass(cls) or (isinstance(value, tuple) and hasattr(cls, "_fields"))
    if not is_known or (parts := plain_trees.parts_of(value)) is None:
        return (BLANK, []) if value is None else (Tree(), [value])
    found = {key: take_real_apart(part) for key, part in parts.items()}
    return Tree(cls, {k: tree for k, (tree, _) in found.items()}), [x for _, each in found.values() for x in each]
