"""`call` nodes: what NumPy or Python runs while the graph does. An example gives the type of the result."""

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout, NumberType, ObjectType, Op, ScalarType, Size, Slot, Type, Value
from sot.graph.layout import is_writable
from sot.graph.nodes import leaves, map_tree
from sot.graph.printer import name_of
from sot.graph.types import is_number
from sot.ops.builder import Builder, array_type, new_size
from sot.ops.examples import raising, silence
from sot.ops.parameters import by_name, positional_names
from sot.ops.result_shapes import Rule
from sot.ops.signals import GraphBreak, NeedsValue, Unsupported, WouldRaise
from sot.ops.sym import OPAQUE, Sym, is_array, unwrap
from sot.ops.undoing import undoing

#: Results of these classes live in the graph as objects.
OBJECTS = (
    *(str, bytes, list, np.str_, np.bytes_, np.random.Generator, np.random.RandomState, np.random.SeedSequence),
    *(np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64, np.busdaycalendar),
)
_LARGEST_LITERAL = 4096


@dataclass(frozen=True)
class Behaviour:
    """What a function does besides returning. Any function may also write to its `out`."""

    #: The parameters whose arguments it changes, by position or by name.
    writes: tuple[int | str, ...] = ()
    #: Whether what it writes depends on what was there, so that doing it twice is not like doing it once.
    updates: bool = False
    #: Whether it is seen outside, as printing is. Such a call does not run while tracing, unless it `writes`.
    effect: bool = False
    #: Whether the result never shares memory with an argument.
    fresh: bool = False
    #: Whether the sizes of the result depend on the values in the arguments, so that a size of 1 is an accident.
    sized_by_data: bool = False
    #: Whether constant arguments always give the same result. They do not if it reads a setting or the clock.
    foldable: bool = True
    #: The parameters, besides axes, whose value decides the type or the layout of the result.
    fixed: tuple[str, ...] = ()
    #: The shapes of its results, where they follow from those of its arguments.
    shapes: Rule | None = None


def call(
    g: Builder,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    behaviour: Behaviour,
    kinds: Sequence[Type] | None = None,
    op: Op = Op.CALL,
) -> Any:
    """Adds the call. Given the `kinds` of its outputs, none or one, it needs no example."""
    inputs: list[Sym] = []

    def slot(leaf: Any) -> Any:
        if not isinstance(leaf, Sym):
            return leaf
        inputs.append(leaf)
        return Slot(len(inputs) - 1)

    template = map_tree((tuple(args), dict(kwargs)), slot)
    targets = (
        [] if kinds is not None and not behaviour.writes else _targets(function, template[0], template[1], behaviour)
    )
    for target in targets:
        if not isinstance(target, Slot):
            raise GraphBreak(f"{name_of(function)}() writes to an object that is not an array")
        if is_array(inputs[target.index]) and not inputs[target.index].value.array.writable:
            raise GraphBreak(f"{name_of(function)}() writes to a read-only or self-overlapping array")
    attrs = {"fn": function, "args": template[0], "kwargs": template[1], "unpack": False, "effect": behaviour.effect}
    attrs["writes"] = tuple(target.index for target in targets)
    attrs["fresh"] = behaviour.fresh and not any(is_array(inputs[target.index]) for target in targets)
    if not behaviour.effect and (risky := [t for t in targets if _is_read_too(g, t.index, inputs, behaviour)]):
        places = [k for k, leaf in enumerate(leaves(template)) if isinstance(leaf, Slot) and leaf in risky]
        attrs["fn"] = undoing(function, places)
    if kinds is not None or (behaviour.effect and not targets):
        outputs = g.add(op, [*inputs, *_other_sizes(kinds or [], inputs, ())], kinds or [], **attrs).outputs
        return Sym(g, outputs[0]) if outputs else None

    foldable = behaviour.foldable and not inputs and not behaviour.effect
    if foldable and (folded := _fold(g, function, template)) is not None:
        return folded[0]
    shapes = _expected_shapes(g, function, args, kwargs, behaviour)
    example, operands = _example(g, function, template, inputs)
    written = {id(operands[target.index]): inputs[target.index] for target in targets}
    if example is None and function is operator.getitem:
        # Another item may be something else, so this None is a result to check.
        g.add(op, inputs, [ObjectType(type(None))], **attrs)
        return None
    # A list of arrays is taken for a fixed number of results, as from `np.split`.
    arrays = type(example) is list and not behaviour.sized_by_data and {*map(type, example)} == {np.ndarray}
    attrs["unpack"] = type(example) if isinstance(example, tuple) or arrays else False
    items = list(example) if attrs["unpack"] else [] if example is None or id(example) in written else [example]
    new: list[Value] = []
    varies = behaviour.sized_by_data or any(_may_make_ones(x, operand) for x, operand in zip(inputs, operands))
    expected = shapes if len(shapes) == len(items) else [None] * len(items)
    if any(type(item) in OPAQUE for item in items):
        # What a list holds may be the user's own, of which the examples have no copy.
        if any(x.cls is list for x in inputs) and function not in (np.matrix, np.asmatrix):
            raise GraphBreak(f"{name_of(function)}() may return a matrix or a record from a list")
        # A record is a window on its array, even from a function that would copy a number.
        attrs["fresh"] = False
    kinds = [
        _kind(item, _sizes(g, item, shape, varies, new), function, behaviour) for item, shape in zip(items, expected)
    ]
    node = g.add(op, [*inputs, *_other_sizes(kinds, inputs, new)], kinds, **attrs)
    g.examples.pending.pop()
    g.examples.values.update(zip(node.outputs, items))
    for value in node.outputs:
        if isinstance(value.type, ArrayType):
            g.measure(value, new)
    results = [written.get(id(item), Sym(g, value)) for item, value in zip(items, node.outputs)]
    return _rebuild(example, results) if attrs["unpack"] else results[0] if results else written.get(id(example))


def _is_read_too(g: Builder, index: int, inputs: list[Sym], behaviour: Behaviour) -> bool:
    """Whether the call may compute from an array that it writes."""
    arrays = {k: x for k, x in enumerate(inputs) if issubclass(x.cls, np.ndarray)}
    if index not in arrays or behaviour.writes:
        return behaviour.updates and index in arrays
    root, others = g.roots.get(inputs[index].value), [x for k, x in arrays.items() if k != index]
    return any(g.roots.get(x.value) in (root, None) or root is None for x in others)


def _other_sizes(kinds: Sequence[Type], inputs: list[Sym], new: Container[Value]) -> list[Value]:
    """The known sizes of the results. As inputs that no slot names, they last as long as the call does."""
    sizes = (size for kind in kinds if isinstance(kind, ArrayType) for size in kind.shape if isinstance(size, Value))
    return [size for size in dict.fromkeys(sizes) if size not in new and not any(size is unwrap(x) for x in inputs)]


def _may_make_ones(x: Sym, example: Any) -> bool:
    """Whether a size of 1 in a result could come from what this argument happens to be."""
    if is_array(x):
        return any(isinstance(size, Value) and n <= 2 for size, n in zip(x.value.array.shape, example.shape))
    return issubclass(x.cls, int | float | list | np.number)


def _rebuild(example: Any, items: list[Sym]) -> Any:
    return type(example)(*items) if hasattr(example, "_fields") else type(example)(items)


def _targets(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], behaviour: Behaviour) -> list[Any]:
    """The arguments that the call writes to."""
    given = by_name(function, args, kwargs)
    targets = list(args[function.nin :]) if isinstance(function, np.ufunc) else []
    targets += [given.get(name) for name in (*behaviour.writes, "out")]
    in_place = given.get("overwrite_input") or given.get("inplace")
    if in_place or (function is np.nan_to_num and given.get("copy", True) is not True):
        targets.append(given.get(0))
    flat = [x for target in targets for x in (target if type(target) is tuple else [target])]
    return [target for target in flat if target is not None and target is not Ellipsis]


def _expected_shapes(
    g: Builder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], behaviour: Behaviour
) -> Sequence[Any]:
    try:
        return behaviour.shapes(g, by_name(function, args, kwargs)) if behaviour.shapes else ()
    except (Unsupported, NeedsValue):
        return ()


def _sizes(g: Builder, example: Any, expected: Any, varies: bool, new: list[Value]) -> tuple[Size, ...]:
    """The expected sizes where the example bears them out. The others are added to `new`."""
    shape = example.shape if type(example) is np.ndarray else ()
    known = expected if expected is not None and len(expected) == len(shape) else [None] * len(shape)
    sizes: list[Size] = []
    for size, actual in zip(map(unwrap, known), shape):
        if size is None or g.examples.of(size) != actual:
            size = 1 if actual == 1 and not varies else new_size()
            if isinstance(size, Value):
                new.append(size)
        sizes.append(size)
    return tuple(sizes)


def _run(function: Any, args: Any, kwargs: Any, operands: Sequence[Any] = ()) -> Any:
    """The call is given copies of the user's containers, so it must not hand one back."""
    result = function(*args, **kwargs)
    copies = (x for x in (*args, *kwargs.values()) if type(x) in (list, dict, slice) or (type(x) is tuple and x))
    if any(result is x for x in copies) and not any(result is x for x in operands) and positional_names(function):
        raise GraphBreak(f"{name_of(function)}() returns the very {type(result).__name__} that it is given")
    return result


def _fold(g: Builder, function: Any, template: Any) -> tuple[Any] | None:
    """The result for constant arguments, if it can stand in the graph and gave no warning."""
    with raising():
        try:
            result = _run(function, *map_tree(template, lambda x: x))
        except Exception:  # The example will tell a warning from an error.
            return None
    if type(result) is np.ndarray:
        plain = result.flags.c_contiguous and result.flags.writeable and result.dtype.kind in "biufcSU"
        if not plain or result.size > _LARGEST_LITERAL:
            return None
        return (g.emit(Op.LITERAL, [], array_type(result.dtype, result.shape), array=result.copy()),)
    immutable = (int, float, complex, str, bytes, type, np.number, np.bool_, np.dtype, np.finfo, np.iinfo, type(None))
    plain = all(isinstance(leaf, immutable) and not isinstance(leaf, np.str_ | np.bytes_) for leaf in leaves(result))
    return (result,) if plain else None


def _example(g: Builder, function: Any, template: Any, inputs: list[Sym]) -> tuple[Any, list[Any]]:
    """What the call returns, and the operands that it was given."""
    with silence():
        g.examples.catch_up()
        operands = [g.examples.of(x.value) for x in inputs]
        if function is operator.getitem and operands and _is_short_list(g, inputs[0], operands[0]):
            args = map_tree(template[0], lambda x: operands[x.index] if isinstance(x, Slot) else x)
            if len(args) == 2 and isinstance(args[1], int | np.integer) and abs(int(args[1])) >= len(operands[0]):
                return operands[0][0], operands
        # If this call's data are at fault, as a singular matrix is, the next call's may not be.
        for _ in range(2):
            args, kwargs = map_tree(template, lambda x: operands[x.index] if isinstance(x, Slot) else x)  # noqa: B023
            try:
                return _run(function, args, kwargs, operands), operands
            except Exception:  # Whatever it is, CPython will raise it again.
                harmless = [x.value not in g.hints and not isinstance(x.value.type, ObjectType) for x in inputs]
                operands = [g.examples.made_up(x.value) if h else y for x, y, h in zip(inputs, operands, harmless)]
    # That it raises holds for these numbers and sizes. Others deserve a trace of their own.
    for x in inputs:
        for number in x.shape if is_array(x) else [x]:
            if isinstance(number, Sym) and number.cls is int and g.hint(number) is not None:
                g.specialise(number)
    raise WouldRaise


def _is_short_list(g: Builder, x: Sym, example: Any) -> bool:
    """Whether a list's example may lack items, as it does if a loop fills it."""
    return x.cls is list and bool(example) and not g.is_entry(x.value)


def _kind(example: Any, shape: tuple[Size, ...], function: Any, behaviour: Behaviour) -> Type:
    if is_number(example):
        return NumberType(type(example))
    if type(example) in OBJECTS or (type(example) in OPAQUE and not example.dtype.hasobject):
        return ObjectType(type(example))
    if isinstance(example, np.generic) and not isinstance(example, np.void):
        return ScalarType(example.dtype)
    if type(example) is np.ndarray and not example.dtype.hasobject and example.flags.aligned:
        layout = Layout.dense(shape) if example.flags.c_contiguous else _layout(example, shape)
        if not behaviour.fresh and example.base is not None and not example.flags.forc:
            layout = Layout(layout.order, 0)
        if behaviour.sized_by_data and example.ndim == 1 and layout.order:
            layout = Layout((0,), int(example.base is None))
        # Even asking whether a result of these is writable may warn.
        writable = function not in (np.broadcast_arrays, np.meshgrid) and is_writable(example)
        return ArrayType(example.dtype, shape, layout, writable)
    what = "an unaligned array or one of objects" if type(example) is np.ndarray else f"a {type(example).__name__}"
    raise GraphBreak(f"{name_of(function)}() returns {what}, which a graph cannot hold")


def _layout(example: Any, shape: tuple[Size, ...]) -> Layout:
    """An axis that happens to have one element takes the place that its stride suggests."""
    layout = Layout.of(example)
    accidents = [axis for axis, size in enumerate(shape) if example.shape[axis] == 1 and isinstance(size, Value)]
    order = sorted(
        [*accidents, *layout.order], key=lambda axis: (-abs(example.strides[axis]), example.shape[axis] == 1)
    )
    return Layout(tuple(order), 0) if accidents else layout
