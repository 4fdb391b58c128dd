"""The call that marks the results of a function with its own rule.

It copies the results, and hides from every derivative how they were computed. Its inputs are the results, the floats
among the function's arguments, the floats that the function got in other ways, and what else the rule reads.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, Block, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.attrs import NO_ATTRS, PythonAttrs
from sot.transforms.autodiff.refusals import NotDifferentiable

if TYPE_CHECKING:
    from sot.transforms.autodiff.emitter import Emitter
    from sot.transforms.autodiff.staging import Staged


@dataclass(eq=False)
class _Named:
    name: str

    def __post_init__(self) -> None:
        self.__name__ = self.name


@dataclass(eq=False)
class CustomRule(_Named):
    #: Whether it takes tangents to tangents, and not cotangents to cotangents.
    is_forward: bool
    #: How many of the inputs are results, arguments and other floats.
    results: int
    arguments: int
    captured: int
    staged: Staged = None  # type: ignore[assignment]
    #: For each outside value of `staged`, its position among the node's outputs and then its inputs.
    places: Sequence[int] = ()
    is_linear: bool = True
    #: Whether CPython runs the rule, so that the other mode needs a call of it for each element.
    is_in_python: bool = False

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return tuple(x.copy("K") if isinstance(x, np.ndarray) else x for x in inputs[: self.results])

    def primals(self, node: Node) -> list[Value]:
        return node.inputs[self.results :][: self.arguments]

    def sources(self, node: Node) -> list[Operand]:
        """The inputs that a derivative comes from."""
        return node.inputs[self.results :][: self.arguments + self.captured]

    def refuse_captured(self, node: Node, wants: Callable[[Operand], bool]) -> None:
        if any(map(wants, self.sources(node)[self.arguments :])):
            reason = f"{self.__name__}() has its own rule, but uses a differentiated value that the rule does not cover"
            raise NotDifferentiable(reason, "pass that value as an argument, outside nondiff_argnums", node.location)

    def require_linear(self, node: Node) -> None:
        if not self.is_linear:
            reason = f"the rule of {self.__name__}() is not linear in its derivatives, so it serves one mode only"
            mode = "jvp" if self.is_forward else "grad or vjp"
            raise NotDifferentiable(reason, f"differentiate it with {mode}", node.location)

    def bind(self, g: Emitter, node: Node, read: Callable[[Operand], Any], seeds: Sequence[Any]) -> dict[Value, Any]:
        operands = [*node.outputs, *node.inputs]
        return self.staged.bind(g, [*seeds, *(read(operands[k]) for k in self.places)])

    def apply(self, g: Emitter, node: Node, read: Callable[[Operand], Any], seeds: Sequence[Any]) -> list[Any]:
        return [*map(g.wrap, self.staged.splice(g, self.bind(g, node, read, seeds)))]


@dataclass(eq=False)
class PythonCall(_Named):
    """Of a function or of a part of its rule that cannot be traced. It gives a tuple."""

    run: Callable[..., tuple[Any, ...]]
    #: The positions of the arguments that are tangents or cotangents.
    linear: tuple[int, ...]

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        return self.run(*args)

    def transposed(self, args: Sequence[Any], position: int, cotangents: Sequence[Any]) -> Any:
        """The cotangent of one of those arguments, from a call for each of its elements."""
        given = [np.zeros_like(x)[()] if k in self.linear else x for k, x in enumerate(args)]
        found = np.zeros(np.shape(args[position]), args[position].dtype)
        for index in np.ndindex(found.shape):
            for part in (1, 1j) if np.iscomplexobj(found) else (1,):
                unit = np.zeros_like(found)
                unit[index] = part
                results = self.run(*given[:position], unit[()], *given[position + 1 :])
                found[index] += part * sum(np.vdot(ct, x).real for ct, x in zip(cotangents, results) if ct is not None)
        return found[()]


_COPIES = {
    ArrayType: (Op.FILL, NO_ATTRS),
    ScalarType: (Op.CAST, NO_ATTRS),
    NumberType: (Op.PYTHON, PythonAttrs(operator.pos)),
}


def remove_marks(block: Block, start: int = 0) -> None:
    """Leaves plain copies, once no further derivative can be taken."""
    nodes = []
    for node in block.nodes[start:]:
        for inner in node.blocks:
            remove_marks(inner)
        if isinstance(node.fn, CustomRule):
            for x, output in zip(node.inputs, node.outputs):
                op, attrs = _COPIES[type(output.type)]
                nodes.append(Node(op, [x], [output], attrs, [], node.exit, node.location))
        else:
            nodes.append(node)
    block.nodes[start:] = nodes
