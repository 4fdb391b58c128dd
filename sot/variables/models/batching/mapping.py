"""What `vmap` means: a loop and `np.stack`. This code is traced, and CPython runs it where a graph cannot."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from sot.variables.models.plain_trees import flatten, name_of, parts_of, unflatten

_SCALARS = (float, np.number, np.bool_)


class Mapped:
    def __init__(self, fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> None:
        if not callable(fn):
            raise TypeError(f"sot.vmap takes functions and other callables, but was given a {type(fn).__name__}")
        if parts_of(in_axes) is not None and not isinstance(in_axes, tuple | list):
            raise TypeError(
                f"in_axes must be an int, None or a tuple with an entry for each positional argument, not {in_axes!r}"
            )
        _require_axes("in_axes", in_axes)
        _require_axes("out_axes", out_axes)
        self.function, self.in_axes, self.out_axes = fn, in_axes, out_axes

    def take_name(self) -> None:
        functools.update_wrapper(self, self.function, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.vmap of {self.function!r}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, in_axes = self.function, self.in_axes
        if not isinstance(in_axes, tuple | list):
            in_axes = (in_axes,) * len(args)
        if len(in_axes) != len(args):
            raise ValueError(f"in_axes has {len(in_axes)} entries, but the call has {len(args)} positional arguments")
        given: list[Any] = []
        structures = [flatten(given, x, in_axes[k], "in_axes", f"argument {k}") for k, x in enumerate(args)]
        structures += [flatten(given, x, 0, "in_axes", f"argument {name!r}") for name, x in kwargs.items()]
        size, count, names = _common_size(given), len(args), tuple(kwargs)
        leaves = tuple([(x, None if axis is None else (slice(None),) * (axis % x.ndim)) for x, axis, _ in given])

        def example(index: int) -> tuple[Any, tuple[Any, ...]]:
            taken = unflatten(iter([x if key is None else x[(*key, index)] for x, key in leaves]), *structures)
            found: list[Any] = []
            structure = flatten(found, function(*taken[:count], **dict(zip(names, taken[count:]))), 0, "", "the result")
            return structure, tuple([each[0] for each in found])

        structure, stacks = stacked(example, size)
        return _with_axes(unflatten(iter(stacks), structure)[0], self.out_axes)


def _require_axes(name: str, *axes: Any) -> None:
    for each in axes:
        if (parts := parts_of(each)) is not None:
            _require_axes(name, *parts.values())
        elif each is not None and (isinstance(each, bool) or not isinstance(each, int | np.integer)):
            raise TypeError(f"{name} must be made of ints and None, but has {each!r}")


def _common_size(given: list[Any]) -> int:
    mapped = [each for each in given if each[1] is not None]
    if not mapped:
        raise ValueError("vmap needs an array to map over, but in_axes is None for all that the call has")
    for x, axis, path in mapped:
        if not isinstance(x, np.ndarray) or not -x.ndim <= axis < x.ndim:
            what = f"has shape {x.shape}" if isinstance(x, np.ndarray) else f"is of type {type(x).__name__}"
            hint = "pass an array with that axis, or pass it by position with None in in_axes"
            raise ValueError(f"vmap is to map {name_of(path)} along axis {axis}, but it {what}: {hint}")
    first, first_axis, first_path = mapped[0]
    for x, axis, path in mapped[1:]:
        if x.shape[axis] != first.shape[first_axis]:
            raise ValueError(
                f"vmap got different sizes to map over: {name_of(first_path)} has {first.shape[first_axis]} along axis "
                f"{first_axis}, but {name_of(path)} has {x.shape[axis]} along axis {axis}"
            )
    return first.shape[first_axis]  # type: ignore[no-any-return]


def stacked(example: Callable[[int], Any], size: int) -> tuple[Any, tuple[Any, ...]]:
    """The structure of the results, and for each leaf an array of all."""
    if size == 0:
        raise ValueError("vmap has nothing to map over, and only a call of this function could show what it returns")
    structure, first = example(0)
    # A loop that fills arrays can run on threads. But a result that is an array may still be written, so it is listed.
    columns: list[Any] = [np.full(size, x) if isinstance(x, _SCALARS) else [x] for x in first]
    for index in range(1, size):
        other, leaves = example(index)
        if other != structure:
            raise ValueError(f"vmap cannot stack the result for index {index}: it has another structure than the first")
        for k, (x, model) in enumerate(zip(leaves, first)):
            if (isinstance(x, np.ndarray) or isinstance(model, np.ndarray)) and np.shape(x) != np.shape(model):
                shapes = f"has shape {np.shape(x)}, but the first has {np.shape(model)}"
                raise ValueError(f"vmap cannot stack the results: the result for index {index} {shapes}")
            if type(columns[k]) is list:
                columns[k].append(x)
                continue
            if type(x) is not type(model):
                columns[k] = columns[k].astype(np.result_type(columns[k], np.asarray(x)), copy=False)
            columns[k][index] = x
    return structure, tuple([_stack(column, model) for column, model in zip(columns, first)])


def _stack(column: Any, model: Any) -> Any:
    if type(column) is not list:
        return column
    return np.stack(column) if isinstance(model, np.ndarray) else np.array(column)


def _with_axes(result: Any, out_axes: Any) -> Any:
    if type(out_axes) is int and out_axes == 0:
        return result
    found: list[Any] = []
    structure = flatten(found, result, out_axes, "out_axes", "the result")
    return unflatten(iter([_moved(*each) for each in found]), structure)[0]


def _moved(stack: Any, axis: int | None, path: tuple[Any, ...]) -> Any:
    if axis is None:
        found: list[Any] = []
        structure = flatten(found, stack, 0, *path)
        return unflatten(iter([_only_row(x, inner) for x, _, inner in found]), structure)[0]
    if not -stack.ndim <= axis < stack.ndim:
        raise ValueError(f"out_axes has {axis} for {name_of(path)}, but its stack has shape {stack.shape}")
    return np.moveaxis(stack, 0, axis).copy() if axis % stack.ndim else stack


def _only_row(stack: Any, path: tuple[Any, ...]) -> Any:
    if not len(stack) or not ((stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))).all():
        raise ValueError(f"out_axes has None for {name_of(path)}, but that is not one value for all indices")
    return stack[0].copy()
