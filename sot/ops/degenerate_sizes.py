"""Sizes that the data may make 0 or 1, for which NumPy has rules of their own.

Most sizes that the trace cannot relate are equal all the same, and a check that they are costs nothing. Code that
also serves the special cases is slower, so it is written only where they are to be expected.
"""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

from sot.graph import Op, Value
from sot.graph.layout import is_one
from sot.ops.builder import Builder
from sot.ops.calls import has_happened
from sot.ops.numbers import select
from sot.ops.sym import Sym, unwrap

#: How far back to look. A size that is missed only gets a check.
_MOST_ORIGINS = 64
_STRETCHES = "stretches"


def _origins(size: Sym) -> set[Value]:
    """The values from which arithmetic makes a size."""
    found: set[Value] = set()
    pending = [size.value]
    while pending and len(found) < _MOST_ORIGINS:
        found.add(value := pending.pop())
        if value.node and _is_arithmetic(value):
            pending += [x for x in value.node.inputs if isinstance(x, Value) and x not in found]
    return {value for value in found if not _is_arithmetic(value) and not size.g.is_entry(value)}


def _is_arithmetic(value: Value) -> bool:
    return value.node is not None and value.node.op in (Op.PYTHON, Op.SELECT)


def _is_merged(size: Value) -> bool:
    node = size.node
    return bool(node and node.op is Op.DIM and (maker := node.inputs[0].node) and maker.blocks)


def may_be_degenerate(g: Builder, size: Any) -> bool:
    """Whether a size comes from a mask, from a branch or a loop that has ended, or from data outside any loop."""
    origins = _origins(size) if g.hint(size) is None else ()
    ops = {x.node.op for x in origins if x.node} - {Op.DIM}
    return any(map(_is_merged, origins)) or Op.COUNT in ops or (bool(ops) and g.block is g.graph.body)


def _is_from_data(g: Builder, size: Any) -> bool:
    return g.hint(size) is None and bool(_origins(size))


def may_be_one(g: Builder, size: Any) -> bool:
    return g.hint(size) is None and (size == 1) is not False and (g.is_exported or bool(_origins(size)))


def may_stretch(g: Builder, size: Any, other: Any) -> bool:
    """Whether to expect that a size that only the run knows is 1, while the one that it meets is not."""
    if not may_be_one(g, size) or g.hint(other) == 1 or (size == other) is True:
        return False
    if g.is_exported or _is_merged(size.value) or (may_be_degenerate(g, size) and g.hint(other) is not None):
        return True
    return g.guesses is not None and g.guesses.has_lesson(g.site(), _STRETCHES)


def must_stretch(g: Builder, size: Any, other: Any, *operand: Hashable) -> bool:
    """Whether a size that is not the constant 1 is 1 in this call, while the one that it meets is not.

    Where data decide that, it is taken not to be until a run says otherwise. `operand` describes whose size it is.
    """
    if g.hint(size) not in (1, None) or g.hint(other) == 1 or unwrap(size) is unwrap(other):
        return False
    if g.hint(size) == 1 and (g.hint(other) is not None or not g.may_watch()):
        return True
    if not g.may_watch() or g.integers.compare(operator.eq, unwrap(size), unwrap(other)):
        return False
    if not _is_from_data(g, size):
        return bool(g.typical(size) == 1 and (_is_from_data(g, other) or g.typical(other) != 1))
    if not (g.guesses and may_be_one(g, size)) or not isinstance(equal := size == other, Sym) or g.truth(equal.value):
        return False
    place = g.place(_STRETCHES, *operand)
    # A backend that finds the sizes to be equal can drop all of this.
    with g.when(equal.value, False):
        return has_happened(g, size == 1, place)


def stretched_size(g: Builder, sizes: Sequence[Any]) -> Any:
    """The size that these broadcast to, if one of them `may_stretch`. Otherwise None."""
    sizes = [size for size in sizes if not is_one(size)]
    if not any(may_stretch(g, size, other) for size in sizes for other in sizes if other is not size):
        return None
    result, *others = sorted(sizes, key=lambda size: (may_be_one(g, size), g.hint(size) == 1))
    for size in others if may_be_one(g, result) else ():
        result = select(g, result == 1, size, result)
    return result
