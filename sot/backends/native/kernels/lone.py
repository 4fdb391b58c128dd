"""A kernel that is one operation on arrays in memory, and so has nothing to gain from fusion.

Where NumPy's loop or the C library's copy is as quick as ours, or quicker, each thread calls that on its part.
"""

from collections.abc import Mapping

from sot.backends.native import elements, ufunc_loops
from sot.backends.native.kernels.abilities import own_loop
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.replay import is_uniform
from sot.backends.native.kernels.terms import Kind, Term
from sot.graph import Node, Value

#: For fewer elements, and for a copy of fewer bytes, the call costs more than it saves.
_LONG, _LONG_COPY = 512, 384
_ORDERINGS = "less less_equal greater greater_equal maximum minimum clip"
#: By the kind of the first operand, the ufuncs for which NumPy has vector loops that ours do not beat.
_NUMPY_WINS = {
    "f": f"add subtract multiply divide reciprocal square sqrt {_ORDERINGS} equal not_equal isnan isinf isfinite",
    "c": "add subtract multiply divide square absolute conjugate equal not_equal",
}


def is_copy(nest: Nest, hints: Mapping[Value, int]) -> bool:
    """Of long rows. Bools are left out, since a kernel makes each 0 or 1."""
    term = _only_value(nest)
    if not term or term.dtype.kind == "b" or not _is_dense(nest, term):
        return False
    return _length(nest, hints) * term.dtype.itemsize >= _LONG_COPY


def numpy_loop(nest: Nest, hints: Mapping[Value, int]) -> ufunc_loops.Loop | None:
    """NumPy's loop for the value that is stored, if that is the better one."""
    term = _only_value(nest)
    if not term or term.kind is not Kind.APPLY or term.mask or len(nest.sizes) != 1:
        return None
    node, first = term.node, term.operands[0].dtype
    assert node
    for k, x in enumerate(term.operands):
        if not (_is_dense(nest, x) != is_uniform(node, k) == (not x.axes)):
            return None
    if len(node.outputs) != 1 or not term.axes:
        return None
    # Hints must not choose between two ways whose results could differ.
    is_chosen = _numpy_wins(term, node) and (first.kind == "c" or _length(nest, hints) >= _LONG)
    return own_loop(node) if is_chosen or not elements.supports(node) else None


def _numpy_wins(term: Term, node: Node) -> bool:
    ufunc, first = node.attrs.get("ufunc"), term.operands[0].dtype
    name = ufunc.__name__ if ufunc and ufunc_loops.home_of(ufunc) == "numpy" else ""
    if first.kind in "iu":
        return name == "floor_divide" and (first.itemsize == 8 or not term.operands[1].axes)
    return name in (("absolute", "negative") if first.itemsize == 2 else _NUMPY_WINS.get(first.kind, "").split())


def _only_value(nest: Nest) -> Term | None:
    kernel = nest.kernel
    if len(kernel.stores) != 1 or kernel.outer is not None or kernel.serial or kernel.checks or kernel.repetition:
        return None
    ((target, store),) = kernel.stores.items()
    return store.value if nest.inner and _is_dense(nest, target) else None


def _is_dense(nest: Nest, x: Term) -> bool:
    is_plain = x.kind is Kind.ELEMENT and not x.needs
    return is_plain and nest.kernel.address(x).slope(nest.inner[-1]).constant == x.dtype.itemsize


def _length(nest: Nest, hints: Mapping[Value, int]) -> int:
    return nest.sizes[nest.inner[-1]].estimate(hints) or 0
