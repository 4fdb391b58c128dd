"""Which of an exported function's arguments are the model's inputs, and what they are called."""

import inspect
import math
import mmap
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sot.graph import Layout
from sot.graph.guards import Argument, Item, Source
from sot.graph.types import is_number
from sot.intrinsics import Ragged
from sot.nn import Layer
from sot.onnx import ExportError
from sot.ops.sketches import Sketch

DynamicAxes = Mapping[str, Mapping[int, str]]

#: A shorter dynamic axis is repeated up to this size. NumPy shows the tracer what a call returns, and a size of 1 there
#: would be taken for a constant.
_LEAST_EXAMPLE = 3
#: An array of so few elements may hold a shape.
_MOST_READ = 64


@dataclass
class Given:
    """An input of the model, with an array or a number like the caller's example."""

    name: str
    source: Source
    example: Any
    labels: dict[int, str] = field(default_factory=dict)


def named_items(container: Any) -> list[tuple[str, Any, Any]] | None:
    """The name, key and value of each item of a tuple, list or dict. None for anything else."""
    if isinstance(container, dict):
        return [(str(key), key, item) for key, item in container.items()]
    if isinstance(container, tuple | list):
        names = getattr(container, "_fields", range(len(container)))
        return [(str(name), k, item) for k, (name, item) in enumerate(zip(names, container))]
    return None


def _shapes_in(value: Any, outer: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if isinstance(value, np.ndarray):
        yield value.shape
    elif id(value) not in outer:
        for _, _, item in named_items(value) or ():
            yield from _shapes_in(item, (*outer, id(value)))


class Arguments:
    """Arrays are inputs, inside tuples, lists and dicts too. So are numbers that are arguments by themselves."""

    def __init__(
        self, fn: Callable[..., Any], args: Sequence[Any], dynamic_axes: DynamicAxes, stretch: bool = False
    ) -> None:
        """With `stretch`, a dynamic axis of 1 is traced at the size that it would broadcast to."""
        self.inputs: list[Given] = []
        self._axes = dynamic_axes
        #: For each label, the size that is traced, and the one that the caller's example has.
        self.sizes: dict[str, int] = {}
        self.given_sizes: dict[str, int] = {}
        names = _parameter_names(fn, args)
        self._shapes = list(_shapes_in(args, ())) if stretch else []
        #: What to trace. No two of its arrays share memory, just as no two inputs of a model do.
        self.values = [self._argument(name, Argument(k, name), x) for k, (name, x) in enumerate(zip(names, args))]
        arrays = [each.name for each in self.inputs if type(each.example) is np.ndarray]
        if unknown := [name for name in dynamic_axes if name not in arrays]:
            raise ValueError(f"dynamic_axes names {unknown[0]!r}, but the array arguments are {arrays}")

    def _argument(self, name: str, source: Source, value: Any) -> Any:
        if is_number(value) or isinstance(value, np.number | np.bool_):
            self.inputs.append(Given(name, source, value))
        return self._copy(name, source, value, ())

    def _copy(self, name: str, source: Source, value: Any, outer: tuple[int, ...]) -> Any:
        if type(value) is np.ndarray:
            labels = self._labels(name, value)
            self.inputs.append(given := Given(name, source, self._example(value, labels), labels))
            return given.example
        if isinstance(value, np.ndarray):
            raise TypeError(f"{name} is a {type(value).__name__}, but a model takes plain arrays: use np.asarray")
        if isinstance(value, Ragged):
            hint = "pass its values and offsets, and make the Ragged inside the function"
            raise ExportError(f"{name} is a Ragged, but a model takes plain arrays", None, hint)
        items = named_items(value) if id(value) not in outer else None
        copies = [self._copy(f"{name}.{n}", Item(source, key), x, (*outer, id(value))) for n, key, x in items or ()]
        if not items or all(copy is item for copy, (_, _, item) in zip(copies, items)):
            return value
        if isinstance(value, tuple):
            return tuple.__new__(type(value), copies)
        container = value.copy()
        for copy, (_, key, _) in zip(copies, items):
            container[key] = copy
        return container

    def _labels(self, name: str, array: np.ndarray[Any, Any]) -> dict[int, str]:
        axes, labels = self._axes.get(name, {}), {}
        if not isinstance(axes, Mapping) or not all(isinstance(label, str) and label for label in axes.values()):
            raise TypeError(f"dynamic_axes[{name!r}] must map axes to labels, as in {{0: 'batch'}}, but is {axes!r}")
        for axis, label in axes.items():
            if not isinstance(axis, int | np.integer) or not -array.ndim <= axis < array.ndim:
                raise ValueError(f"dynamic_axes names axis {axis!r} of {name}, which has {array.ndim} axes")
            size = array.shape[axis]
            if self.given_sizes.setdefault(label, size) != size:
                raise ValueError(f"the axes named {label!r} have the sizes {self.given_sizes[label]} and {size}")
            self.sizes[label] = (
                size if size > 1 else self.sizes.get(label) or self._stand_in(axis % array.ndim - array.ndim)
            )
            labels[operator.index(axis) % array.ndim] = label
        return labels

    def _stand_in(self, axis: int) -> int:
        """A size for an axis of 1, counted from the end."""
        sizes = (shape[axis] for shape in self._shapes if len(shape) >= -axis)
        return next((size for size in sizes if size > 1), _LEAST_EXAMPLE)

    def _example(self, array: np.ndarray[Any, Any], labels: dict[int, str]) -> np.ndarray[Any, Any]:
        shape = tuple(self.sizes[labels[axis]] if axis in labels else n for axis, n in enumerate(array.shape))
        if shape == array.shape and array.size <= _MOST_READ:
            return np.array(array, order="K")
        # The tracer reads no elements, so a mapping that is never touched will do. It takes no memory.
        like = Layout.of(array)
        order = (*like.order, *like.repeated(shape)) if shape == array.shape else range(len(shape))
        sketch = Sketch(array.dtype, shape, Layout.dense(shape, order), True)
        memory = None if array.dtype.hasobject else mmap.mmap(-1, max(math.prod(shape) * array.itemsize, 1))
        return np.ndarray(shape, array.dtype, memory, 0, sketch.strides if all(shape) else None)


def innermost(fn: Callable[..., Any]) -> Any:
    """The function whose parameters and lines the user knows `fn` by."""
    inner = inspect.unwrap(fn) if not inspect.ismethod(fn) else fn
    return inner.forward if isinstance(inner, Layer) and type(inner).__call__ is Layer.__call__ else inner


def _parameter_names(fn: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        signature = inspect.signature(innermost(fn))
    except ValueError:
        return [f"args.{k}" for k in range(len(args))]
    try:
        bound = signature.bind(*args).arguments
    except TypeError as error:
        raise TypeError(f"args does not fit the function: {error}") from None
    names = []
    for name, value in bound.items():
        starred = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}.{k}" for k in range(len(value))] if starred else [name]
    return names
