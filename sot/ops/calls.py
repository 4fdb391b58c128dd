"""`call` nodes: what NumPy or Python runs while the graph does. An example gives the type of the result."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout, NumberType, ObjectType, Op, ScalarType, Slot, Type, Value
from sot.graph.layout import is_writable
from sot.graph.nodes import leaves, map_tree
from sot.graph.printer import name_of
from sot.graph.types import is_number
from sot.ops.builder import Builder, array_type, new_size
from sot.ops.examples import silence
from sot.ops.signals import GraphBreak, WouldRaise
from sot.ops.sym import Sym, is_array

#: Results of these classes live in the graph as objects.
OBJECTS = (str, bytes, list, np.random.Generator, np.random.RandomState)
_LARGEST_LITERAL = 4096


@dataclass(frozen=True)
class Behaviour:
    """What a function does besides returning. Any function may also write to its `out`."""

    #: The parameters whose arguments it changes, by position or by name.
    writes: tuple[int | str, ...] = ()
    #: Whether it is seen outside, as printing is. Such a call does not run while tracing, unless it `writes`.
    effect: bool = False
    #: Whether the result never shares memory with an argument.
    fresh: bool = False
    #: Whether the sizes of the result depend on the values in the arguments, so that a size of 1 is an accident.
    sized_by_data: bool = False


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
    targets = [] if kinds is not None and not behaviour.writes else _targets(function, *template, behaviour)
    for target in targets:
        if not isinstance(target, Slot):
            raise GraphBreak(f"{name_of(function)}() writes to an object that is not an array")
        if is_array(inputs[target.index]) and not inputs[target.index].value.array.writable:
            raise GraphBreak(f"{name_of(function)}() writes to a read-only or self-overlapping array")
    attrs = {"fn": function, "args": template[0], "kwargs": template[1], "unpack": False}
    attrs |= {"effect": behaviour.effect, "fresh": behaviour.fresh, "writes": tuple(t.index for t in targets)}
    if kinds is not None or (behaviour.effect and not targets):
        outputs = g.add(op, inputs, kinds or [], **attrs).outputs
        return Sym(g, outputs[0]) if outputs else None

    if not inputs and not behaviour.effect and (folded := _fold(g, function, template)) is not None:
        return folded[0]
    example, operands = _example(g, function, template, inputs)
    if targets and (same := [inputs[t.index] for t in targets if operands[t.index] is example]):
        g.add(op, inputs, [], **attrs)
        result = same[0]
    elif example is None:
        g.add(op, inputs, [], **attrs)
        result = None
    else:
        # A list of arrays is taken for a fixed number of results, as from `np.gradient`.
        arrays = type(example) is list and example and not behaviour.sized_by_data and type(example[0]) is np.ndarray
        attrs["unpack"] = unpack = isinstance(example, tuple) or bool(arrays)
        items = list(example) if unpack else [example]
        node = g.add(op, inputs, [_kind(item, function, behaviour) for item in items], **attrs)
        g.examples.values.update(zip(node.outputs, items))
        result = _rebuild(example, [Sym(g, value) for value in node.outputs]) if unpack else Sym(g, node.output)
    g.examples.pending.pop()
    for x in leaves(list(result) if isinstance(result, tuple) else result):
        if is_array(x) and not any(x is given for given in inputs):
            g.measure(x.value, [size for size in x.value.array.shape if isinstance(size, Value)])
    return result


def _rebuild(example: Any, items: list[Sym]) -> Any:
    return type(example)(*items) if hasattr(example, "_fields") else type(example)(items)


def _targets(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], behaviour: Behaviour) -> list[Any]:
    """The arguments that the call writes to."""
    given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}
    targets = []
    if isinstance(function, np.ufunc):
        targets += args[function.nin :]
    else:
        given |= zip(_positional_names(function), args)
    targets += [given.get(name) for name in (*behaviour.writes, "out")]
    if given.get("overwrite_input") or given.get("inplace") or (function is np.nan_to_num and "copy" in given):
        targets += args[:1]
    flat = [x for target in targets for x in (target if type(target) is tuple else [target])]
    return [target for target in flat if target is not None and target is not Ellipsis]


def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _fold(g: Builder, function: Any, template: Any) -> tuple[Any] | None:
    """The result for constant arguments, if it can stand in the graph and gave no warning."""
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        try:
            result = function(*map_tree(template[0], lambda x: x), **template[1])
        except Exception:  # The example will tell a warning from an error.
            return None
    if type(result) is np.ndarray:
        plain = result.flags.c_contiguous and result.flags.writeable and not result.dtype.hasobject
        if not plain or result.size > _LARGEST_LITERAL:
            return None
        return (g.emit(Op.LITERAL, [], array_type(result.dtype, result.shape), array=result.copy()),)
    immutable = (int, float, complex, str, bytes, type, np.number, np.bool_, np.dtype, np.finfo, np.iinfo, type(None))
    return (result,) if all(isinstance(leaf, immutable) for leaf in leaves(result)) else None


def _example(g: Builder, function: Any, template: Any, inputs: list[Sym]) -> tuple[Any, list[Any]]:
    """What the call returns, and the operands that it was given."""
    with silence():
        g.examples.catch_up()
        operands = [g.examples.of(x.value) for x in inputs]
        # If this call's data are at fault, as a singular matrix is, the next call's may not be.
        for _ in range(2):
            args, kwargs = map_tree(template, lambda x: operands[x.index] if isinstance(x, Slot) else x)  # noqa: B023
            try:
                return function(*args, **kwargs), operands
            except Exception:  # Whatever it is, CPython will raise it again.
                harmless = [x.value not in g.hints and x.cls not in OBJECTS for x in inputs]
                operands = [g.examples.made_up(x.value) if h else y for x, y, h in zip(inputs, operands, harmless)]
    raise WouldRaise


def _kind(example: Any, function: Any, behaviour: Behaviour) -> Type:
    if is_number(example):
        return NumberType(type(example))
    if type(example) in OBJECTS:
        return ObjectType(type(example))
    if isinstance(example, np.generic) and not isinstance(example, np.void):
        return ScalarType(example.dtype)
    if type(example) is np.ndarray and not example.dtype.hasobject and example.flags.aligned:
        shape = tuple(1 if n == 1 and not behaviour.sized_by_data else new_size() for n in example.shape)
        layout = Layout.dense(shape) if example.flags.c_contiguous else Layout.of(example)
        if not behaviour.fresh and example.base is not None and not example.flags.forc:
            layout = Layout(layout.order, 0)
        if behaviour.sized_by_data and example.ndim == 1:
            layout = Layout((0,), int(example.base is None))
        return ArrayType(example.dtype, shape, layout, is_writable(example))
    raise GraphBreak(f"{name_of(function)}() returns a {type(example).__name__}, which a graph cannot hold")
