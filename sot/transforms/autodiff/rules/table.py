"""The table of rules, and what a rule works with.

For a complex value, the cotangent's real and imaginary parts are the derivatives by the value's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.effects import written
from sot.graph.nodes import CALLS
from sot.graph.printer import name_of
from sot.ops import Fork, GraphBreak
from sot.ops.elementwise import strong
from sot.ops.signals import Unsupported, WouldRaise
from sot.ops.sym import class_of, dtype_of, is_python_number
from sot.transforms.autodiff.cotangents import Cotangents, sizes_of
from sot.transforms.autodiff.emitter import Emitter, pick
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.zeros import times, zero_where

F = TypeVar("F", bound=Callable[..., Any])


class RuleContext:
    """The reversal of one node. Operands are the forward code's; all else belongs to the reverse code."""

    def __init__(self, cotangents: Cotangents, node: Node) -> None:
        self.cotangents, self.node, self.g = cotangents, node, cotangents.g
        self.shape, self.plan = cotangents.shape, cotangents.replay.plan

    def wants(self, operand: Operand) -> bool:
        return operand in self.cotangents.activity

    def raw(self, operand: Operand) -> Any:
        """An input or an output, as the node saw or made it. Asking may cost a tape, so rules ask only if they must."""
        return self.cotangents.replay.read(operand, self.node)

    def primal(self, operand: Operand) -> Any:
        """Like `raw`, with a NumPy scalar for a Python number, and in at least single precision."""
        x = self.raw(operand)
        return strong(self.g, x) if is_python_number(x) else widened(self.g, x)

    def narrowed(self, cotangent: Any, value: Value) -> Any:
        """A cotangent that may have been summed in double precision, in the usual."""
        is_wide = cotangent is not None and self.cotangents.is_wide(value)
        return self.g.converted(cotangent, dtype_for(value)) if is_wide else cotangent

    def spread(self, cotangent: Any, operand: Operand) -> Any:
        """The cotangent of an operand, in its full shape."""
        return self.g.spread(cotangent, self.shape(operand)) if sizes_of(operand) else self.g.scalar(cotangent)

    def add(self, operand: Operand, cotangent: Any, over: Operand = None) -> None:
        """Adds to an input's cotangent. `over` is the value to whose shape the input was broadcast, if it was."""
        self.cotangents.add_summed(operand, cotangent, sizes_of(operand if over is None else over))

    @property
    def is_below_steep(self) -> bool:
        return any(map(self.cotangents.activity.is_below_steep, (*self.node.outputs, *written(self.node))))

    def times(self, cotangent: Any, slope: Any) -> Any:
        """A cotangent of 0 wins against any slope. A slope of 0 wins against what a steep function gave."""
        return times(cotangent, slope) if self.is_below_steep else zero_where(cotangent == 0, cotangent * slope)

    def missing(self, what: str) -> NotDifferentiable:
        return missing_rule(what, self.node)


def missing_rule(what: str, node: Node) -> NotDifferentiable:
    hint = "write it with functions that have a rule, or keep what is differentiated out of its arguments"
    return NotDifferentiable(f"there is no gradient rule for {what}", hint, node.location)


@contextmanager
def refusing_unsupported(node: Node) -> Iterator[None]:
    """Around a rule, which may meet arguments that it or the operations that it uses do not cover."""
    try:
        yield
    except NotDifferentiable:
        raise
    except (Fork, GraphBreak, Unsupported, WouldRaise):
        what = name_of(node.fn) + "()" if node.fn else "this operation"
        raise missing_rule(f"{what} with these arguments", node) from None


def widened(g: Emitter, x: Any) -> Any:
    return (
        g.converted(x, np.dtype(np.float32)) if class_of(x) in (np.ndarray, np.float16) and x.dtype == np.float16 else x
    )


def conjugate(x: Any) -> Any:
    return np.conjugate(x) if dtype_of(x).kind == "c" else x


#: A rule takes the step and the cotangent of each output, which is None for zero if there are several.
GRADIENTS: dict[Op, Callable[..., None]] = {}
WITHOUT_RULE: dict[Op, str] = {
    **dict.fromkeys((Op.DIM, Op.INDEX, Op.IOTA, Op.ARGREDUCE, Op.COUNT), "it gives integers"),
    **dict.fromkeys((Op.CHECK, Op.EXIT), "it gives nothing"),
    **dict.fromkeys((Op.EMPTY, Op.LITERAL), "it has no inputs"),
    **dict.fromkeys((Op.VIEW, Op.TRANSPOSE, Op.BROADCAST), "its cotangent is the same view of its input's"),
    **dict.fromkeys((Op.COND, Op.LOOP), "the sweep reverses its blocks"),
    Op.FIELD: "a function that is differentiated leaves records to NumPy",
    Op.KERNEL: "only a backend makes one",
}


def gradient_of(*ops: Op) -> Callable[[F], F]:
    def register(rule: F) -> F:
        assert GRADIENTS.keys().isdisjoint(ops)
        GRADIENTS.update(dict.fromkeys(ops, rule))
        return rule

    return register


def apply_rule(cotangents: Cotangents, node: Node) -> None:
    taken = [cotangents.take(value) for value in node.outputs]
    if all(x is None for x in taken) and all(map(cotangents.is_zero, written(node))):
        return
    step = RuleContext(cotangents, node)
    if known := node.outputs and step.plan.slopes.get(node.outputs[0]):
        is_there = step.primal(known.x) == known.point
        step.add(known.x, pick(is_there, times(taken[0], known.slope), 0))
        taken = [pick(is_there, 0, taken[0])]
    stays_wide = node.op not in (*CALLS, Op.MATMUL) and any(map(cotangents.is_wide, filter(step.wants, node.inputs)))
    taken = taken if stays_wide else [step.narrowed(ct, x) for ct, x in zip(taken, node.outputs)]
    if any(map(step.wants, node.inputs)):
        with refusing_unsupported(node):
            GRADIENTS[node.op](step, *taken)
