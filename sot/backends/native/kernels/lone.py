"""A kernel that is one operation on arrays in memory, and so has nothing to gain from fusion.

Where NumPy's loop or the C library's copy is as quick as ours, or quicker, each thread calls that on its part.
"""

from collections.abc import Mapping

from sot.backends.native import elements
from sot.backends.native.kernels.abilities import own_loop
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.replay import is_uniform
from sot.backends.native.kernels.terms import Kind, Term
from sot.backends.native.support import ufunc_loops
from sot.graph import Value
from sot.graph.ufuncs import library_of

#: For fewer elements, and for a copy of fewer bytes, the call costs more than it saves.
_LONG, _LONG_COPY = 512, 384
#: The ufuncs for which NumPy has vector loops that ours do not beat.
_EVERY = "add subtract multiply divide square equal not_equal"
_ORDERINGS = "less less_equal greater greater_equal maximum minimum clip"
_FLOATS = f"{_EVERY} {_ORDERINGS} reciprocal sqrt isnan isinf isfinite".split()
_COMPLEX = f"{_EVERY} absolute conjugate".split()
_HALVES = ("absolute", "negative")


def is_copy(nest: Nest, hints: Mapping[Value, int]) -> bool:
    """Of long rows. Bools are left out, since a kernel makes each 0 or 1."""
    term = _only_value(nest)
    if not term or term.dtype.kind == "b" or not nest.is_dense(term):
        return False
    return _length(nest, hints) * term.dtype.itemsize >= _LONG_COPY


def numpy_loop(nest: Nest, hints: Mapping[Value, int]) -> ufunc_loops.Loop | None:
    """NumPy's loop for the value that is stored, if that is the better one."""
    term = _only_value(nest)
    if not term or not term.node or term.mask or not term.axes or len(term.node.outputs) != 1:
        return None
    node, arrays = term.node, [x for x in term.operands if x.axes]
    if any(x.kind is not Kind.ELEMENT or x.needs or nest.inner[-1] not in x.axes for x in arrays):
        return None
    if any(is_uniform(node, k) == bool(x.axes) for k, x in enumerate(term.operands)):
        return None
    ufunc, first, length = node.ufunc, term.operands[0].dtype, _length(nest, hints)
    name = ufunc.__name__ if ufunc and library_of(ufunc) == "numpy" else ""
    is_one_row = len(nest.sizes) == 1
    if not elements.supports(node):
        wins = is_one_row
    elif first.kind == "c":
        # Hints may choose only between ways that give the same bits.
        wins = name in _COMPLEX if is_one_row else name in ("add", "subtract") and length >= _LONG // 8
    elif first.kind in "iu":
        wins = name == "floor_divide" and (first.itemsize == 8 or not term.operands[1].axes) and length >= _LONG
    else:
        is_plain = is_one_row and length >= _LONG and all(map(nest.is_dense, arrays))
        wins = is_plain and name in {"f": _HALVES if first.itemsize == 2 else _FLOATS}.get(first.kind, ())
    return own_loop(node) if wins else None


def _only_value(nest: Nest) -> Term | None:
    kernel = nest.kernel
    if len(kernel.stores) != 1 or kernel.outer is not None or kernel.checks or kernel.repetition:
        return None
    ((target, store),) = kernel.stores.items()
    return store.value if nest.inner and nest.inner[-1] not in kernel.serial and nest.is_dense(target) else None


def _length(nest: Nest, hints: Mapping[Value, int]) -> int:
    return nest.sizes[nest.inner[-1]].estimate(hints) or 0
