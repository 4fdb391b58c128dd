"""Conversions, broadcasting, ufuncs and `where`."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sot.graph import ArrayType, ObjectType, Op, ScalarType
from sot.graph.attrs import CastAttrs, PartAttrs, UfuncAttrs
from sot.graph.layout import is_one, shared_order
from sot.graph.types import DTYPES, is_number
from sot.ops.builder import Builder, array_type, result_type
from sot.ops.calls import Behaviour
from sot.ops.degenerate_sizes import may_be_one, may_stretch, must_stretch, stretched_size
from sot.ops.dispatch import apply, lowers
from sot.ops.freezing import refuse_if_frozen
from sot.ops.numbers import item, python
from sot.ops.overlap import may_read_its_writes, read_late
from sot.ops.signals import Mismatch, Unsupported
from sot.ops.sym import Sym, class_of, dtype_of, is_array, is_python_number, shape_of, unwrap

FRESH = Behaviour(fresh=True)
COMPARISONS = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)
_ALIASES = frozenset(kind.type for kind in map(np.dtype, "iIlLqQ") if kind.type is not np.dtype(kind.name).type)
#: Ufuncs that neither warn nor fail on integers and booleans, and so can join the guards.
_HARMLESS = (*COMPARISONS, np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.logical_not, np.logical_and)


def primitive(dtype: Any) -> np.dtype[Any]:
    """The dtype that `dtype` names, if primitives compute with it. Which object it is matters to `np.asarray`."""
    try:
        result: np.dtype[Any] = np.dtype(dtype)
    except TypeError:
        raise Unsupported from None
    if result not in DTYPES or _is_alias(result) or result.metadata:
        raise Unsupported
    return result


def _is_alias(dtype: np.dtype[Any]) -> bool:
    """Two of C's integer types may have one size, and so equal dtypes, yet each has its scalar type.

    The one that is not named by its size is `np.longlong` on Linux, and `np.intc` on Windows.
    """
    return dtype.type in _ALIASES and dtype.isnative


def usual_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(dtype.name) if _is_alias(dtype) else dtype


def usual(g: Builder, x: Any) -> Any:
    """`x`, or if its dtype is an alias, a copy with the equal one that primitives take."""
    if not (is_array(x) or issubclass(class_of(x), np.integer)) or not _is_alias(x.dtype):
        return x
    dtype = usual_dtype(x.dtype)
    if not isinstance(x, Sym):
        return dtype.type(x)
    return copy(g, x, dtype) if x.is_array else g.emit(Op.CAST, [x], ScalarType(dtype))


def operand(g: Builder, x: Any) -> Any:
    """A number, scalar or array that primitives can take. A list or a tuple becomes an array."""
    if type(x) in (list, tuple, range):
        x = apply(g, np.array, [x], {})
    if isinstance(x, Sym) and isinstance(x.value.type, ObjectType) and x.cls is list:
        x = x.apply(np.array, x)
    if isinstance(x, Sym | np.generic):
        primitive(x.dtype)
    elif not is_number(x):
        raise Unsupported
    return x


def strong(g: Builder, x: Any) -> Any:
    """Like `operand`, but a Python number becomes the NumPy scalar that `np.asarray` would hold."""
    x = operand(g, x)
    return cast(g, x, dtype_of(x)) if is_python_number(x) else x


def as_array(g: Builder, x: Any) -> Sym:
    x = strong(g, x)
    return x if is_array(x) else g.emit(Op.FILL, [x], array_type(x.dtype, ()))


def order_of(x: Any) -> tuple[int, ...]:
    """The order of axes that a copy keeps."""
    if not is_array(x):
        return ()
    kind: ArrayType = x.value.array
    return kind.layout.order + kind.layout.repeated(kind.shape)


def cast(g: Builder, x: Any, dtype: np.dtype[Any], *, checked: bool = False) -> Any:
    """`x` with this dtype: itself if it has it, and otherwise a new array or scalar."""
    if not is_python_number(x) and x.dtype == dtype:
        return x
    if dtype_of(x).kind == "c" and dtype.kind not in "cb":
        raise Unsupported
    if is_array(x):
        return copy(g, x, dtype)
    checked = checked and dtype.kind in "iu" and not np.can_cast(dtype_of(x), dtype)
    if not isinstance(x, Sym) and not _underflows(x, dtype):
        converted = _convert(x, dtype, checked)
        if converted is None:
            raise Unsupported
        return converted
    hint = g.hint(x)
    return g.compute(Op.CAST, [x], ScalarType(dtype), _exactly(hint, dtype), CastAttrs(checked))


def _underflows(x: Any, dtype: np.dtype[Any]) -> bool:
    """Whether the error state has a say in the cast of a constant. A Python number is converted silently."""
    if not isinstance(x, np.inexact) or dtype.kind not in "fc":
        return False
    return any(0 < abs(part) < np.finfo(dtype).smallest_normal.item() for part in (x.real.item(), x.imag.item()))


def _convert(x: Any, dtype: np.dtype[Any], checked: bool) -> Any:
    with np.errstate(all="raise", under="ignore"):
        try:
            if isinstance(x, np.generic) and not checked:
                return x.astype(dtype)
            return dtype.type(x.item() if isinstance(x, np.generic) else x)
        except (ArithmeticError, ValueError):
            return None


def _exactly(hint: Any, dtype: np.dtype[Any]) -> Any:
    """The converted hint, where the conversion can never warn."""
    safe = hint is not None and np.can_cast(dtype_of(hint), dtype)
    return dtype.type(hint) if safe else None


def copy(g: Builder, x: Sym, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> Sym:
    """A new array, in the order of `x` unless another is given."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unsupported
    return g.emit(Op.CAST, [x], array_type(dtype, x.shape, order_of(x) if order is None else order))


def same_size(g: Builder, a: Any, b: Any) -> Any:
    """Requires two sizes to be equal, and returns the one that has been known longer."""
    try:
        g.require(python(g, operator.eq, a, b))
    except Unsupported:
        raise Mismatch from None
    return min(g.wrap(unwrap(a)), g.wrap(unwrap(b)), key=lambda size: size.value.id if isinstance(size, Sym) else -1)


def settle_ones(g: Builder, x: Any, others: Sequence[Sequence[Any]]) -> Any:
    """Gives the constant 1 to each axis of `x` that has one element in this call and must stretch."""
    if not is_array(x):
        return x
    stretched = [
        axis
        for axis, size in enumerate(x.value.array.shape)
        if not is_one(size)
        and any(
            must_stretch(g, g.wrap(size), shape[axis - x.ndim], axis, order_of(x))
            for shape in others
            if len(shape) >= x.ndim - axis
        )
    ]
    for axis in stretched:
        g.require(x.shape[axis] == 1)
    return x[tuple(slice(0, 1) if axis in stretched else slice(None) for axis in range(x.ndim))] if stretched else x


def repeat_ones(g: Builder, x: Any, shape: Sequence[Any]) -> Any:
    """`x` with these sizes, wherever they are not None. Its own may turn out to be 1, so an index is 0 or counts up."""
    for axis in range(-min(len(shape_of(x)), len(shape)), 0):
        size, target = x.shape[axis], shape[axis]
        if target is not None and may_be_one(g, size) and (size == target) is not True:
            g.require((size == 1) | (size == target))
            order = [*(k for k in range(x.ndim) if k not in order_of(x)), *order_of(x)]
            order = order if g.is_exported and not _lies_in_c_order(x) else sorted(order)
            index = x.apply(np.arange, target) * python(g, int, size != 1)
            if order == sorted(order):
                x = np.take(x, index, axis)
            else:
                x = np.take(x.transpose(order), index, order.index(axis % x.ndim)).transpose(np.argsort(order).tolist())
    return x


def _lies_in_c_order(x: Any) -> bool:
    return list(order_of(x)) == sorted(order_of(x))


def _common_shape(g: Builder, operands: Sequence[Any]) -> tuple[Any, ...] | None:
    """The shape that they broadcast to, if each axis has one size besides the constant 1, as it mostly does."""
    shapes, canonical = [x.value.type.shape for x in operands if is_array(x)], g.integers.canonical
    common: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if not is_one(size):
                if is_one(size := canonical(size)) or not (is_one(common[axis]) or common[axis] == size):
                    return None
                common[axis] = size
    return tuple(map(g.wrap, common))


def broadcast(g: Builder, operands: Sequence[Any]) -> tuple[list[Any], tuple[Any, ...]]:
    """The operands, ready for a primitive that broadcasts, and the shape of its result."""
    if (plain := _common_shape(g, operands)) is not None:
        return list(operands), plain
    shapes = [shape_of(x) for x in operands]
    # With other layouts, the order of the result would depend on which operand stretches.
    in_c_order = g.is_exported or all(map(_lies_in_c_order, operands))
    columns = ([shape[axis] for shape in shapes if len(shape) >= -axis] for axis in range(-max(map(len, shapes)), 0))
    open_sizes = [stretched_size(g, sizes) for sizes in columns]
    operands = [repeat_ones(g, x, open_sizes) if in_c_order or len(shape_of(x)) == 1 else x for x in operands]
    shapes = [shape_of(x) for x in operands]
    operands = [settle_ones(g, x, shapes) for x in operands]
    shape: list[Any] = [None] * max(map(len, shapes))
    for x in filter(is_array, operands):
        for axis, size in enumerate(x.value.array.shape, len(shape) - x.ndim):
            if not is_one(size):
                shape[axis] = g.wrap(size) if shape[axis] is None else same_size(g, shape[axis], g.wrap(size))
    return operands, tuple(1 if size is None else size for size in shape)


def stretch(g: Builder, x: Any, shape: Sequence[Any], *, may_copy: bool = True) -> Any:
    """`x`, ready for a primitive that broadcasts it to `shape`."""
    if is_array(x) and x.value.array.shape == tuple(map(unwrap, shape)):
        return x
    if may_copy:
        pairs = zip(reversed(shape_of(x)), reversed(shape))
        x = repeat_ones(g, x, [target if may_stretch(g, size, target) else None for size, target in pairs][::-1])
    x = settle_ones(g, x, [shape])
    if len(shape_of(x)) > len(shape):
        raise Unsupported
    if is_array(x):
        for size, target in zip(reversed(x.value.array.shape), reversed(shape)):
            if not is_one(size):
                same_size(g, g.wrap(size), target)
    return x


def elementwise_order(operands: Sequence[Any], rank: int) -> tuple[int, ...]:
    arrays = [x.value.array for x in operands if is_array(x)]
    return shared_order(rank, ([axis + rank - x.ndim for axis in x.layout.order] for x in arrays))


def writable(x: Any) -> Sym:
    if not is_array(x) or not x.value.array.writable:
        raise Unsupported
    primitive(x.dtype)
    refuse_if_frozen(x.g, x.value)
    return x  # type: ignore[no-any-return]


def _outlasts(g: Builder, shape: Sequence[Any], target: Sequence[Any]) -> bool:
    """Whether an operand of this shape may have elements although the target that it is broadcast to has none."""
    sizes = [*[1] * len(target), *shape][len(shape) :]
    tests = (n == 0 for size, n in zip(sizes, target) if is_one(size))
    return any(g.hint(empty) is None or empty for empty in tests)


def _spread(g: Builder, x: Any, shape: Sequence[Any]) -> Any:
    x = as_array(g, x)
    return x.apply(np.broadcast_to, x, tuple(shape))


def narrows(x: Any, dtype: np.dtype[Any]) -> bool:
    """Whether casting `x` may warn."""
    return isinstance(x, Sym) and not is_python_number(x) and x.dtype.kind in "fc" and not np.can_cast(x.dtype, dtype)


def fitted(g: Builder, x: Any, dtype: np.dtype[Any], shape: Sequence[Any], *, may_copy: bool = True) -> Any:
    """`x`, ready to be stored in such an array. For an empty one NumPy converts nothing, and so does not warn."""
    x = stretch(g, x, shape, may_copy=may_copy)
    return cast(g, _spread(g, x, shape) if narrows(x, dtype) and _outlasts(g, shape_of(x), shape) else x, dtype)


def write(g: Builder, target: Sym, source: Any, where: Any = True) -> None:
    """`np.copyto(target, source, casting="unsafe", where=where)`."""
    may_copy = not (g.is_exported and may_read_its_writes(g, writable(target), source))
    source = fitted(g, source, writable(target).dtype, target.shape, may_copy=may_copy)
    if where is True:
        if unwrap(source) is not target.value:
            g.add(Op.WRITE, [target, source], [])
        return
    g.add(Op.WRITE, [target, source, stretch(g, as_mask(g, where), target.shape)], [])


def as_mask(g: Builder, where: Any) -> Any:
    """The argument of a `where` keyword."""
    mask = strong(g, where)
    if mask.dtype != bool:
        raise Unsupported
    return mask


def _loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any], outs: Sequence[Any], **options: Any) -> list[np.dtype[Any]]:
    given = [class_of(x) if class_of(x) in (int, float, complex) else dtype_of(x) for x in operands]
    try:
        dtypes = ufunc.resolve_dtypes((*given, *(x.dtype if x is not None else None for x in outs)), **options)
    except (TypeError, ValueError):
        raise Unsupported from None
    # The exponent of `frexp` and `ldexp` is a C int, whatever the operands are.
    if ufunc is np.frexp:
        return [*map(primitive, dtypes[:2]), dtypes[2]]
    return [primitive(usual_dtype(dtype) if ufunc is np.ldexp else dtype) for dtype in dtypes]


def _fits(x: Any, other: Any) -> bool:
    dtype = dtype_of(other)
    return dtype.kind not in "iu" or (type(x) is int and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max)


@lowers(np.ufunc.__call__, behaviour=FRESH)
def call_ufunc(
    g: Builder,
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if ufunc.signature or len(args) not in (ufunc.nin, ufunc.nargs) or (out is not None and len(args) > ufunc.nin):
        raise Unsupported
    outs = args[ufunc.nin :] or (out if type(out) is tuple else (out,) if out is not None else (None,) * ufunc.nout)
    if len(outs) != ufunc.nout or isinstance(casting, Sym):
        raise Unsupported
    if any(x is None for x in outs) and (where is not True or any(x is not None for x in outs)):
        raise Unsupported
    # No node that can fail may follow a write, and a second write is one.
    g.require(ufunc.nout == 1 or outs[0] is None)
    options = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (primitive(dtype),) * ufunc.nout
    return elementwise(g, ufunc, args[: ufunc.nin], outs, where=where, **options)


def elementwise(
    g: Builder,
    ufunc: np.ufunc,
    args: Sequence[Any],
    outs: Sequence[Any] = (),
    scalar_operator: Any = None,
    where: Any = True,
    **options: Any,
) -> Any:
    outs = [x if x is None else writable(x) for x in outs or [None] * ufunc.nout]
    operands = [operand(g, x) for x in (_beside_floats(g, ufunc, args) if _has_alias(args) else args)]
    if all(map(is_python_number, operands)):
        operands = [strong(g, x) for x in operands]
    elif ufunc in COMPARISONS:
        # A comparison takes any Python int, however narrow the other side.
        pairs = zip(operands, reversed(operands))
        operands = [strong(g, x) if class_of(x) is int and not _fits(x, other) else x for x, other in pairs]
    dtypes = _loop_dtypes(ufunc, operands, outs, **options)
    if where is not True:
        g.require(outs[0].dtype == dtypes[-1])
        operands = _harmless_outside(g, as_mask(g, where), ufunc, operands, dtypes)
    operands, shape = broadcast(g, operands)
    order = elementwise_order(operands, len(shape))
    operands = [cast(g, x, dtype) for x, dtype in zip(operands, dtypes)]
    if outs[0] is not None and len(shape) <= outs[0].ndim and _outlasts(g, shape, outs[0].shape):
        # What is computed for no element must not warn.
        operands, shape = broadcast(g, [_spread(g, stretch(g, x, outs[0].shape), outs[0].shape) for x in operands])
        order = elementwise_order(outs[:1], len(shape))
    kinds = [result_type(dtype, shape, order) for dtype in dtypes[ufunc.nin :]]
    attrs = UfuncAttrs(ufunc, None if any(map(is_array, operands)) else scalar_operator)
    results = _on_known_scalars(g, operands, kinds, attrs)
    if results is None:
        results = [Sym(g, value) for value in g.add(Op.UFUNC, operands, kinds, attrs).outputs]
    # Every check and conversion comes before the first write.
    results = [r if x is None else fitted(g, r, x.dtype, x.shape) for r, x in zip(results, outs)]
    for result, target in zip(results, outs):
        if target is not None:
            write(g, target, result, where)
    results = [result if target is None else target for result, target in zip(results, outs)]
    return results[0] if ufunc.nout == 1 else tuple(results)


def _has_alias(args: Sequence[Any]) -> bool:
    return any((x.dtype.type if is_array(x) else class_of(x)) in _ALIASES for x in args)


def _beside_floats(g: Builder, ufunc: np.ufunc, args: Sequence[Any]) -> list[Any]:
    """Where the results are floats, nothing shows which of two equal integer types an operand has."""
    operands = [operand(g, usual(g, x)) for x in args]
    results = _loop_dtypes(ufunc, operands, [None] * ufunc.nout)[ufunc.nin :]
    g.require(results[0].kind in "fc")
    return operands


def _harmless_outside(g: Builder, mask: Any, ufunc: np.ufunc, operands: list[Any], dtypes: list[Any]) -> list[Any]:
    """The operands, with a value that gives no warning in the places that `mask` leaves out."""
    if ufunc.nout > 1 or getattr(np, ufunc.__name__, None) is not ufunc:
        raise Unsupported
    operands = [x if is_array(x) else cast(g, x, dtype) for x, dtype in zip(operands, dtypes)]
    filler = 0 if ufunc is np.arctanh else 1
    return [where(g, mask, x, x.dtype.type(filler)) for x in operands]


def _on_known_scalars(g: Builder, operands: list[Any], kinds: list[Any], attrs: UfuncAttrs) -> list[Any] | None:
    """Folds constants, and moves to the guards what follows from the entry and cannot warn."""
    hints = [g.hint(x) for x in operands]
    if len(kinds) > 1 or any(hint is None for hint in hints):
        return None
    constant = not any(isinstance(x, Sym) for x in operands)
    harmless = attrs.ufunc in COMPARISONS or (attrs.ufunc in _HARMLESS and not attrs.operator)
    if not constant and not (harmless and all(hint.dtype.kind in "biu" for hint in hints)):
        return None
    with np.errstate(all="raise"):
        try:
            result = (attrs.operator or attrs.ufunc)(*hints)
        except (ArithmeticError, ValueError):
            return None
    return [result if constant else g.compute(Op.UFUNC, operands, kinds[0], result, attrs)]


def promote(operands: Sequence[Any]) -> np.dtype[Any]:
    """The common dtype, in which Python numbers are weak."""
    return primitive(np.result_type(*(class_of(x)(0) if is_python_number(x) else x.dtype for x in operands)))


@lowers(np.where, behaviour=Behaviour(fresh=True, sized_by_data=True))
def where_or_nonzero(g: Builder, condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_array(g, condition))
    g.require(len(choices) == 2)
    return where(g, condition, *choices)


def where(g: Builder, condition: Any, x: Any, y: Any, /) -> Sym:
    operands = [strong(g, condition), operand(g, x), operand(g, y)]
    dtype = promote(operands[1:])
    operands, shape = broadcast(g, operands)
    order = elementwise_order(operands, len(shape))
    operands = [cast(g, value, kind) for value, kind in zip(operands, (np.dtype(bool), dtype, dtype))]
    return g.emit(Op.WHERE, operands, array_type(dtype, shape, order))


@lowers(np.clip, behaviour=FRESH)
def clip_function(g: Builder, a: Any, *bounds: Any, out: Any = None, **named: Any) -> Any:
    given = dict(zip(("a_min", "a_max", "out"), bounds))
    if len(bounds) > 3 or given.keys() & named.keys() or (len(bounds) == 3 and out is not None):
        raise Unsupported
    given, out = given | named, given.get("out", out)
    if given.keys() - {"out"} == {"a_min", "a_max"}:
        return clip(g, a, given["a_min"], given["a_max"], out)
    g.require(given.keys() <= {"min", "max"})
    return clip(g, a, **given, out=out)


@lowers(np.ndarray.clip, behaviour=FRESH)
def clip(g: Builder, a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return _clip(g, strong(g, a), min, max, out)


def _clip(g: Builder, a: Any, a_min: Any, a_max: Any, out: Any) -> Any:
    if a.dtype.kind in "iu":
        # NumPy drops a Python int that lies beyond the dtype's range.
        limits = np.iinfo(a.dtype)
        if class_of(a_min) is int and limits.min > -(2**63):
            a_min = python(g, max, a_min, limits.min)
        if class_of(a_max) is int and limits.max < 2**63 - 1:
            a_max = python(g, min, a_max, limits.max)
    if a_min is None and a_max is None:
        raise Unsupported
    if a_min is None or a_max is None:
        return elementwise(
            g, np.minimum if a_min is None else np.maximum, [a, a_max if a_min is None else a_min], [out]
        )
    return elementwise(g, np._core.umath.clip, [a, a_min, a_max], [out])  # type: ignore[attr-defined]


@lowers(np.copyto, behaviour=Behaviour(writes=(0, "dst"), void=True))
def copyto(g: Builder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(g, src)
    source = promote([src, writable(dst)]) if is_python_number(src) else src.dtype
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe") or not np.can_cast(
        source, writable(dst).dtype, casting
    ):
        raise Unsupported
    if where is not True and not np.can_cast(source, dst.dtype):
        raise Unsupported
    with read_late(g, dst, [where]):
        write(g, dst, src, where)


@lowers(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(g: Builder, a: Any, /) -> Any:
    return elementwise(g, np.conjugate, [a]) if operand(g, a).dtype.kind == "c" else a


@lowers(np.real)
def real(g: Builder, val: Any) -> Any:
    return part(g, val, "real")


@lowers(np.imag)
def imag(g: Builder, val: Any) -> Any:
    return part(g, val, "imag")


def part(g: Builder, x: Any, name: Literal["real", "imag"]) -> Any:
    x = operand(g, x)
    if not isinstance(x, Sym):
        return getattr(x, name)
    if is_python_number(x):
        return item(g, part(g, strong(g, python(g, int, x) if x.cls is bool else x), name))
    if x.dtype.kind != "c":
        if name == "real":
            return x
        if x.is_array:
            raise Unsupported
        return x.dtype.type(0)
    dtype = np.finfo(x.dtype).dtype
    if not x.is_array:
        return g.emit(Op.PART, [x], ScalarType(dtype), PartAttrs(name))
    kind = x.value.array
    return g.emit(
        Op.PART,
        [x],
        ArrayType(dtype, kind.shape, type(kind.layout)(kind.layout.order, 0), kind.writable),
        PartAttrs(name),
    )
