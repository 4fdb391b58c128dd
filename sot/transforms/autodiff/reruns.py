"""Copies of nodes as graphs of their own, which Python runs at other points than that of the call.

They compute in double precision, since differences of their results would drown in single. Each is compiled only when
it is first needed, as it never is for ordinary data.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sot.backends import Compiled, resolve
from sot.graph import ArrayType, Block, Exit, ExitKind, Graph, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.copying import Copier
from sot.graph.effects import written
from sot.graph.nodes import CALLS
from sot.graph.opaque import is_harmless
from sot.graph.passes import remove_dead_code
from sot.graph.trees import map_tree
from sot.intrinsics import printing
from sot.transforms.autodiff.precision import doubled
from sot.transforms.autodiff.refusals import ignoring_refusals


def defined_by(nodes: Iterable[Node]) -> set[Value]:
    """By these nodes, but not by those in their blocks."""
    return {x for node in nodes for x in (*node.outputs, *(p for block in node.blocks for p in block.params))}


def outside_of(block: Block, given: Sequence[Value]) -> list[Value]:
    """The other values that a block reads but does not define, and the sizes of all its arrays."""
    used = [
        *given,
        *(x for node in block.nodes for x in node.uses()),
        *(x for x in block.results if isinstance(x, Value)),
    ]
    known = defined_by(block.walk())
    arrays = [x.type for x in (*used, *sorted(known, key=lambda x: x.id)) if isinstance(x.type, ArrayType)]
    sizes = [n for kind in arrays for n in kind.shape if isinstance(n, Value)]
    known.update(given)
    return [x for x in dict.fromkeys(used + sizes) if x not in known]


class Excerpt(Copier):
    """Copies without what is seen outside, and with one exit for every failure."""

    def __init__(self, only: set[Value]) -> None:
        super().__init__(only)
        self.failure = Exit(ExitKind.SIDE, [])

    def keeps(self, node: Node) -> bool:
        return not node.has_effect or bool(node.outputs or written(node))

    def exit(self, exit: Exit | None) -> Exit | None:
        return exit and self.failure

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        if node.fn is printing.tap:
            copy.attrs = replace(node.as_call, fn=untapped)
        elif quietly := getattr(node.fn, "quietly", None):
            copy.attrs = replace(node.as_call, fn=quietly)
        elif is_harmless(node):
            return copy
        elif node.op is Op.CALL and node.as_call.effect and node.outputs and type(node.output.type) is NumberType:
            # The number of characters that were written.
            copy.attrs = replace(node.as_call, fn=node.output.type.cls, args=(), kwargs={})
        return copy

    def block(self, block: Block) -> Block:
        nodes = [Node(Op.EXIT, [], [], exit=self.failure)] if block.exits else filter(self.keeps, block.nodes)
        return super().block(replace(block, nodes=[*nodes]))


def untapped(x: Any, site: Any, **options: Any) -> Any:
    return x.copy("K") if isinstance(x, np.ndarray) else x


class Rerun:
    """Takes the values for `given` and then those for `outside`. Gives the results, or None if it fails for these."""

    def __init__(
        self, nodes: list[Node], given: Sequence[Value], results: list[Operand], home: Graph | None = None
    ) -> None:
        """With a `home`, it is compiled like that graph, and otherwise for NumPy."""
        body = Block(nodes=[*nodes, Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, results))])
        self.graph, self.home = Graph("rerun", body=body), home
        self.outside = outside_of(body, given)
        self.graph.inputs = [*given, *self.outside]
        self.graph.hints = {x: home.hints[x] for x in self.outside if x in home.hints} if home else {}

    @cached_property
    def _compiled(self) -> tuple[Graph, Compiled]:
        graph = _InDouble().graph(self.graph)
        remove_dead_code(graph, keep_warnings=False)
        return graph, ((self.home and self.home.backend) or resolve("numpy"))(graph)

    @cached_property
    def is_narrow(self) -> bool:
        """Whether the original computes in less than double precision."""
        return any(map(_is_narrow, defined_by(self.graph.walk())))

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        graph, run = self._compiled
        with np.errstate(all="ignore"), ignoring_refusals():
            outcome = run(*map(double, inputs))
        return outcome[1:] if outcome and graph.exits[outcome[0]].kind is ExitKind.RETURN else None


def double(x: Any) -> Any:
    has_floats = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"
    return x.astype(doubled(x.dtype), copy=False) if has_floats else x


def _is_narrow(value: Value) -> bool:
    return isinstance(value.type, ArrayType | ScalarType) and value.type.dtype.char in "efF"


def _call_in_double(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return double(function(*args, **kwargs))


class _InDouble(Copier):
    def value(self, value: Value) -> Value:
        copy = super().value(value)
        if _is_narrow(copy):
            copy.type = replace(copy.type, dtype=doubled(copy.type.dtype))  # type: ignore[arg-type, union-attr]
        return copy

    def operands(self, operands: list[Operand]) -> list[Operand]:
        return [*map(double, super().operands(operands))]

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        copy.attrs, copy.errors = replace(node.attrs, **map_tree(node.attrs.by_name(), double)), ()
        if node.op in CALLS and any(map(_is_narrow, node.outputs)) and not node.as_call.unpack:
            # Its options may name the dtype, and they stay, since a draw in another would be another draw.
            copy.op, copy.attrs = Op.CALL, replace(copy.as_call, fn=partial(_call_in_double, node.as_call.fn))
        return copy
