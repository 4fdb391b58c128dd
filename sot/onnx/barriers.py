"""Keeps onnxruntime from the rewrites that change a result, by parting the nodes that it would fuse.

A default session turns `(1 / s) * x` into `x / s`, for integers too, and moves a factor or a divisor beside a product
of matrices into a float32 attribute of that product. Two negations in between change no bit, and it leaves them alone.
"""

import math
from collections.abc import Iterator

from sot.onnx.emitter import Emitted, Scope
from sot.onnx.tensors import FLOAT32, Tensor

#: It looks through these, or takes them out first.
_TRANSPARENT = ("Identity", "Cast", "Transpose", "Expand", "Reshape", "Unsqueeze", "Squeeze")
_VARYING = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "If", "Loop")


class _Barriers:
    def __init__(self, constants: set[str]) -> None:
        #: What the runtime can work out before a run.
        self.constants = constants
        self.makers: dict[str, Emitted] = {}

    def visit(self, scope: Scope) -> None:
        nodes, scope.nodes = scope.nodes, []
        for node in nodes:
            for inner in node.attrs.values():
                if isinstance(inner, Scope):
                    self.visit(inner)
            inputs = list(node.inputs)
            for k, x in enumerate(inputs):
                if x is not None and (maker := self.maker(x)) and self.would_fuse(maker, node):
                    scope.nodes += (pair := list(_negations(x, node)))
                    inputs[k] = pair[-1].outputs[0]
            node.inputs = inputs
            scope.nodes.append(node)
            given = [x for x in inputs if x is not None]
            is_known = node.op == "Shape" or all(x.name in self.constants for x in given)
            if is_known and node.op not in _VARYING:
                self.constants.update(x.name for x in node.outputs)
            self.makers |= {x.name: node for x in node.outputs}

    def maker(self, x: Tensor) -> Emitted | None:
        node = self.makers.get(x.name)
        while node and node.op in _TRANSPARENT and node.inputs[0] is not None:
            node = self.makers.get(node.inputs[0].name)
        return node

    def is_number(self, x: Tensor | None) -> bool:
        return x is not None and x.name in self.constants and all(size in (1, None) for size in x.shape)

    def scales(self, node: Emitted) -> bool:
        """Whether it multiplies or divides by a constant, in a way that a float32 factor would round otherwise."""
        factors = node.inputs if node.op == "Mul" else node.inputs[1:] if node.op == "Div" else ()
        return any(x is not None and self.is_number(x) and not _is_exact(x) for x in factors)

    def would_fuse(self, maker: Emitted, user: Emitted) -> bool:
        if maker.op == "Div" and user.op == "Mul" and self.is_number(top := maker.inputs[0]):
            return top is not None and (top.value is None or top.value.item() == 1)
        # A float32 factor after a product is applied as it stands.
        if maker.op == "MatMul" and (user.op, user.outputs[0].dtype) != ("Mul", FLOAT32):
            return self.scales(user)
        return user.op == "MatMul" and self.scales(maker)


def _is_exact(factor: Tensor) -> bool:
    """A power of two changes no bit but the exponent's."""
    return (
        factor.value is not None and 2.0**-20 < abs(x := factor.value.item()) < 2.0**20 and abs(math.frexp(x)[0]) == 0.5
    )


def _negations(x: Tensor, user: Emitted) -> Iterator[Emitted]:
    for _ in range(2):
        x, given = x.g.like(x), x
        yield Emitted("Neg", [given], [x], {}, user.need, user.origin)


def insert_barriers(scope: Scope, constants: set[str]) -> None:
    _Barriers(constants).visit(scope)
