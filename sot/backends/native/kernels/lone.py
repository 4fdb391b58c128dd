"""A kernel that is one operation on arrays in memory, and so has nothing to gain from fusion.

It needs no test on values, since the CPU's flags can stem from nothing else. Where NumPy's own loop is as quick as
ours, or quicker, each thread calls that on its part.
"""

from collections.abc import Mapping

from sot.backends.native import elements, ufunc_loops
from sot.backends.native.kernels.abilities import own_loop
from sot.backends.native.kernels.nest import Nest
from sot.backends.native.kernels.polynomials import product
from sot.backends.native.kernels.replay import is_uniform
from sot.backends.native.kernels.terms import Kind, Term
from sot.graph import Op, Value

#: For fewer elements, reading the flags and calling NumPy's loop cost more than they save.
_LONG = 512
_EXACT = "add subtract multiply divide reciprocal square sqrt"
_ORDERINGS = "less less_equal greater greater_equal"
#: By the kind of the first operand, the ufuncs for which NumPy has vector loops that ours do not beat.
_NUMPY_WINS = {
    "f": f"{_EXACT} {_ORDERINGS} equal not_equal isnan isinf isfinite maximum minimum clip".split(),
    "c": "add subtract multiply divide square absolute conjugate equal not_equal".split(),
}


def lone_operation(nest: Nest, hints: Mapping[Value, int]) -> Term | None:
    """The one term that is computed for each element, if that is done by NumPy's loop or raises just its flags."""
    kernel, size = nest.kernel, product(nest.sizes.values())
    if len(kernel.stores) != 1 or kernel.outer is not None or kernel.serial or kernel.checks or kernel.repetition:
        return None
    ((target, (term, *_)),) = kernel.stores.items()
    if term.kind is not Kind.APPLY or not term.node or term.mask or target.needs or size.constant is not None:
        return None
    if not term.axes or any(x.axes and (x.kind is not Kind.ELEMENT or x.needs) for x in term.operands):
        return None
    kind = term.operands[0].dtype.kind
    # Hints must not choose between two ways whose results could differ.
    if kind != "c" and elements.supports(term.node) and (size.estimate(hints) or 0) < _LONG:
        return None
    if numpy_loop(nest, term):
        return term
    is_exact = _name(term) in _EXACT.split() or (term.node.op is Op.CAST and term.dtype.kind in "iu")
    is_plain = kind == "f" and term.operands[0].dtype.itemsize > 2
    # In place, the last vector of a row computes on results too.
    return term if is_exact and is_plain and not kernel.in_place else None


def numpy_loop(nest: Nest, term: Term) -> ufunc_loops.Loop | None:
    """For a lone operation, NumPy's loop if that is the better one."""
    node, first = term.node, term.operands[0].dtype
    assert node
    if len(nest.sizes) != 1 or len(node.outputs) != 1:
        return None
    if any(is_uniform(node, k) == bool(x.axes) for k, x in enumerate(term.operands)):
        return None
    arrays = [x for x in (*term.operands, *nest.kernel.stores) if x.axes]
    if any(nest.kernel.address(x).slope(nest.inner[-1]).constant != x.dtype.itemsize for x in arrays):
        return None
    if first.kind in "iu":
        wins = _name(term) == "floor_divide" and (first.itemsize == 8 or not term.operands[1].axes)
    elif first.itemsize == 2:
        wins = _name(term) in ("absolute", "negative")
    else:
        wins = _name(term) in _NUMPY_WINS.get(first.kind, ())
    return own_loop(node) if wins or not elements.supports(node) else None


def _name(term: Term) -> str:
    ufunc = term.node and term.node.attrs.get("ufunc")
    return ufunc.__name__ if ufunc and ufunc_loops.home_of(ufunc) == "numpy" else ""
