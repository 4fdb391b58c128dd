"""Arrays that alias and change, as tensors that do neither.

A view is an owner and a chain of steps. Reading it applies the steps to the owner's current contents. Writing it goes
back up the chain, and gives the owner new contents. The owners in a pool hold positions in one flat tensor instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sot.graph import Value
from sot.onnx import shapes
from sot.onnx.aliasing import Aliasing
from sot.onnx.emitter import Emitter
from sot.onnx.tensors import Tensor


class ViewStep(Protocol):
    def read(self, base: Tensor) -> Tensor: ...

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        """`base`, with `new` in place of what `read` gives."""


@dataclass(eq=False)
class Span:
    axis: int
    start: Tensor
    step: Tensor
    length: Tensor

    def read(self, base: Tensor) -> Tensor:
        return shapes.span(base, self.axis, self.start, self.length, self.step)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        axis, start = self.axis, self.start
        if self.length.known == 0:
            return base
        if self.step.known == 1:
            stop = start + self.length
            after = shapes.span(base, axis, stop, shapes.dim(base, axis) - stop)
            return shapes.refined(shapes.concat([shapes.span(base, axis, 0, start), new, after], axis), base.shape)
        rows = shapes.arange(self.length) * self.step + start
        moved = shapes.put_rows(shapes.move_axis(base, axis, 0), rows, shapes.move_axis(new, axis, 0))
        return shapes.move_axis(moved, 0, axis)


@dataclass(eq=False)
class Pick:
    axis: int
    index: Tensor

    def read(self, base: Tensor) -> Tensor:
        return shapes.take(base, self.index, self.axis)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        if self.axis == 0 and self.index.known is None:
            return shapes.put_rows(base, shapes.unsqueeze(self.index, 0), shapes.unsqueeze(new, 0))
        one = base.g.const(1)
        return Span(self.axis, self.index, one, one).write(base, shapes.unsqueeze(new, self.axis))


@dataclass(eq=False)
class NewAxis:
    axis: int

    def read(self, base: Tensor) -> Tensor:
        return shapes.unsqueeze(base, self.axis)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        return shapes.squeeze(new, self.axis)


@dataclass(eq=False)
class Transpose:
    axes: Sequence[int]

    def read(self, base: Tensor) -> Tensor:
        return shapes.transpose(base, self.axes)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        return shapes.transpose(new, np.argsort(self.axes).tolist())


@dataclass(eq=False)
class Reshape:
    sizes: Sequence[Tensor]

    def read(self, base: Tensor) -> Tensor:
        return shapes.reshape(base, self.sizes)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        return shapes.reshape(new, shapes.dims(base))


@dataclass(eq=False)
class Broadcast:
    sizes: Sequence[Tensor]

    def read(self, base: Tensor) -> Tensor:
        return shapes.expand(base, self.sizes)

    def write(self, base: Tensor, new: Tensor) -> Tensor:
        raise AssertionError("a graph wrote to a broadcast")


@dataclass(frozen=True)
class Pool:
    name: Value


class Memory:
    def __init__(self, g: Emitter, aliasing: Aliasing) -> None:
        self.aliasing = aliasing
        self.chains: dict[Value, Sequence[ViewStep]] = {}
        #: The current contents of the owners and the pools that are in sight.
        self.contents: dict[Value | Pool, Tensor] = {
            Pool(name): g.const(np.zeros(0, name.array.dtype)) for name in aliasing.pools.values()
        }

    def _pool(self, value: Value) -> Pool | None:
        name = self.aliasing.pools.get(self.aliasing.root(value))
        return Pool(name) if name else None

    def create(self, value: Value, contents: Tensor) -> None:
        if pool := self._pool(value):
            flat, used = shapes.ravel(contents), shapes.dim(self.contents[pool], 0)
            self.contents[pool] = shapes.concat([self.contents[pool], flat], 0)
            contents = shapes.reshape(shapes.arange(shapes.dim(flat, 0)) + used, shapes.dims(contents))
        self.receive(value, contents)

    def view(self, value: Value, base: Value, steps: Sequence[ViewStep]) -> None:
        self.chains[value] = [*self.chains[base], *steps]

    def send(self, value: Value) -> Tensor:
        """What crosses into or out of a region for this array: its contents, or its positions in a pool."""
        tensor = self.contents[self.aliasing.root(value)]
        for step in self.chains[value]:
            tensor = step.read(tensor)
        return tensor

    def receive(self, value: Value, tensor: Tensor) -> None:
        self.contents[value], self.chains[value] = tensor, ()

    def is_pooled(self, value: Value) -> bool:
        return self._pool(value) is not None

    def read(self, value: Value) -> Tensor:
        pool = self._pool(value)
        return shapes.take(self.contents[pool], self.send(value)) if pool else self.send(value)

    def write(self, value: Value, new: Tensor) -> None:
        if pool := self._pool(value):
            places = shapes.ravel(self.send(value))
            self.contents[pool] = shapes.put_rows(self.contents[pool], places, shapes.ravel(new))
            return
        owner, steps = self.aliasing.root(value), self.chains[value]
        bases = [self.contents[owner]]
        for step in steps[:-1]:
            bases.append(step.read(bases[-1]))
        for step, base in zip(reversed(steps), reversed(bases)):
            new = shapes.refined(step.write(base, new), base.shape)
        self.contents[owner] = new
