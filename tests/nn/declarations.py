"""Ways to declare a layer. Each model uses all its parameters, and has a dropout wherever it has a sublayer."""

import collections
import dataclasses
import functools
import types
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import sot
from sot import nn

X = np.linspace(-1, 2, 8).reshape(4, 2)
Pair = collections.namedtuple("Pair", "weight bias")


def draw(*shape):
    return np.random.uniform(0.5, 1.5, shape)


def block():
    return nn.Sequential(nn.Linear(2, 2, dtype=float, bias_init=nn.initializer.Normal()), nn.Dropout(0.5))


def named(prefix):
    return [f"{prefix}.0.weight", f"{prefix}.0.bias"]


class Holding(nn.Layer):
    """Holds anything as `part`, and reaches a callable or a pair of arrays in it by a path of keys and names."""

    def __init__(self, part, *path):
        self.part, self.path = part, path

    def forward(self, x):
        found = self.part
        for step in self.path:
            found = getattr(found, step[1:]) if str(step).startswith(".") else found[step]
        if callable(found):
            return found(x)
        weight, bias = found
        return np.sin(x * weight + bias)


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    held: Any
    label: str = "record"


class Residual:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return x + self.inner(x)


class Box:
    def __init__(self, held):
        self.held, self.constant = held, np.ones(3)


class Stack(list):
    def __init__(self):
        self.head = block()


class Listed(nn.Layer, list):
    def __init__(self):
        self.append(block())

    def forward(self, x):
        return self[0](x)


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        vars(self).update(items)


def logged(layer):
    @functools.wraps(layer)
    def wrapper(x):
        return layer(x)

    return wrapper


def closed(layer):
    return lambda x: x + layer(x)


def apply(layer, x):
    return layer(x)


class Slotted(nn.Layer):
    __slots__ = ("__bias", "inner", "unset", "weight")

    def __init__(self):
        self.weight, self.__bias, self.inner = draw(2), np.float64(draw()), block()

    def forward(self, x):
        return self.inner(x * self.weight + self.__bias)


def dataclass_layer(name, **options):
    fields = [("weight", Any), ("scale", Any), ("inner", Any)]
    methods = {"forward": lambda self, x: self.inner(x * self.weight) * self.scale}
    cls = dataclasses.make_dataclass(name, fields, bases=(nn.Layer,), namespace=methods, **options)
    cls.__module__ = __name__
    return cls


Plain, Frozen = dataclass_layer("Plain"), dataclass_layer("Frozen", frozen=True, slots=True)


class Managed(nn.Layer):
    def __init__(self):
        self.weight, self.scale = draw(2), np.array(draw()) / 2

    @property
    def weight(self):
        return np.exp(self._log_weight)

    @weight.setter
    def weight(self, value):
        self._log_weight = np.log(value)

    @property
    def size(self):
        return sum(parameter.size for parameter in self.parameters())

    def forward(self, x):
        return np.sin(x * self.weight) * np.exp(self.scale) + self.scale**2


def with_class_attributes():
    class Base(nn.Layer):
        weight, inner, hidden = draw(2), block(), draw(1)

    class Shared(Base):
        hidden, order, eps, instances = None, np.array([1, 0]), np.float64(0.01), []
        table = np.broadcast_to(2.0, 2)

        def __init__(self):
            self.instances.append(self)

        def forward(self, x):
            return self.inner(x * self.weight)[:, self.order] * self.table + self.eps

    Shared()
    return Shared()


def pair():
    return draw(2), draw(2)


def scalars():
    return np.float64(draw()), np.float64(draw())


#: How to make each model, and the names of its state.
DECLARATIONS = {
    "jit": (lambda: Holding(sot.jit(block())), named("part")),
    "checked": (lambda: nn.Sequential(sot.check_no_breakgraph(block()), block()), named("0") + named("1")),
    "jitted method": (lambda: Holding(sot.jit(block().forward)), named("part")),
    "jit in a LayerDict": (lambda: Holding(nn.LayerDict({"a": sot.jit(block())}), "a"), named("part.a")),
    "method": (lambda: Holding(block().__call__), named("part")),
    "partial": (lambda: Holding(functools.partial(sot.jit(block()))), named("part")),
    "argument of a partial": (lambda: Holding(functools.partial(apply, block())), named("part.args.0")),
    "wraps": (lambda: Holding(logged(block())), named("part")),
    "closure": (lambda: Holding([closed(closed(block()))], 0), named("part.0.layer.layer")),
    "jitted closure": (lambda: Holding(sot.jit(closed(block()))), named("part.layer")),
    "default": (lambda: Holding(lambda x, layer=block(): layer(x)), named("part.layer")),
    "callable": (lambda: Holding(Residual(Residual(block()))), named("part.inner.inner")),
    "object": (lambda: Holding(Box([block()]), ".held", 0), named("part.held.0")),
    "nested": (lambda: Holding({"a": [({3: block()},)]}, "a", 0, 0, 3), named("part.a.0.0.3")),
    "deque": (lambda: Holding(collections.deque([block()]), 0), named("part.0")),
    "OrderedDict": (lambda: Holding(collections.OrderedDict(a=pair()), "a"), ["part.a.0", "part.a.1"]),
    "UserDict": (lambda: Holding(collections.UserDict(a=block()), "a"), named("part.a")),
    "UserList": (lambda: Holding(collections.UserList([block()]), 0), named("part.0")),
    "attribute of a list": (lambda: Holding(Stack(), ".head"), named("part.head")),
    "list that is a layer": (Listed, named("0")),
    "dict with attributes": (lambda: Holding(Attributes(a=block()), ".a"), named("part.a")),
    "wrapped thrice": (lambda: Holding(Residual(functools.partial(closed(block())))), named("part.inner.layer")),
    "namespace": (lambda: Holding(types.SimpleNamespace(a=pair()), ".a"), ["part.a.0", "part.a.1"]),
    "record of arrays": (lambda: Holding(Record(Pair(*pair())), ".held"), ["part.held.0", "part.held.1"]),
    "record of scalars": (lambda: Holding(Record(Pair(*scalars())), ".held"), ["part.held.0", "part.held.1"]),
    "record of a layer": (lambda: Holding(Record(block()), ".held"), named("part.held")),
    "scalars in tuples": (lambda: Holding({"a": (scalars(),)}, "a", 0), ["part.a.0.0", "part.a.0.1"]),
    "scalar in a list": (lambda: Holding([draw(2), scalars()[0]]), ["part.0", "part.1"]),
    "slots": (Slotted, ["_Slotted__bias", *named("inner"), "weight"]),
    "dataclass": (lambda: Plain(draw(2), scalars()[0], block()), ["weight", "scale", *named("inner")]),
    "frozen dataclass": (lambda: Frozen(draw(2), scalars()[0], block()), [*named("inner"), "scale", "weight"]),
    "property": (Managed, ["_log_weight", "scale"]),
    "class attributes": (with_class_attributes, ["weight", *named("inner")]),
}
#: Pickle takes no local function or class.
LOCAL = ("wraps", "wrapped thrice", "closure", "jitted closure", "default", "class attributes")


class Leaf(nn.Layer):
    def __init__(self, weight):
        self.weight = weight

    def forward(self, x):
        return np.sin(self.weight * x + np.arange(self.weight.size).reshape(self.weight.shape)).sum()


class Tied(nn.Layer):
    def __init__(self, first, second):
        self.first, self.second = first, Leaf(second)

    def forward(self, x):
        return Leaf(self.first)(x.sum()) * self.second(x.max())


OWNERS = {
    "new": lambda: draw(3, 4),
    "reshaped": lambda: draw(12).reshape(3, 4),
    "fortran": lambda: draw(4, 3).T,
    "rows": lambda: draw(5, 4)[1:4],
    "columns": lambda: draw(3, 7)[:, 1:5],
    "reversed": lambda: draw(3, 8)[::-1, ::-2],
    "buffer": lambda: np.frombuffer(bytearray(draw(12).tobytes())).reshape(3, 4),
}
VIEWS = {
    "itself": lambda w: w,
    "transpose": lambda w: w.T,
    "whole": lambda w: w[:],
    "new axis": lambda w: w[:, None].swapaxes(0, 2),
    "flipped": lambda w: w[::-1],
    "split axis": lambda w: w.reshape(3, 2, 2),
    "slice": lambda w: w[1:, ::2],
    "element": lambda w: w[1, 2, ...],
    "diagonal": np.diagonal,
    "broadcast": lambda w: np.broadcast_to(w, (2, 3, 4)),
    "windows": lambda w: sliding_window_view(w, 2, 1),
    "strided": lambda w: as_strided(w, w.shape[::-1], w.strides[::-1]),
}


def tied(owner, view, swap=False):
    weight = OWNERS[owner]()
    return Tied(*(weight, VIEWS[view](weight))[:: -1 if swap else 1])


def loss(model):
    return np.sum(model(X) ** 2)


def gradient_of(function):
    return sot.grad(sot.jit(function, backend="numpy"))


def step(model):
    gradients = sot.grad(loss)(model)
    for name, parameter in model.named_parameters():
        parameter -= 0.01 * gradients[name]


def slope(loss, array, step=1e-6):
    """Central differences, by changing the array in place."""
    found = np.empty(array.shape)
    for index in np.ndindex(array.shape):
        before, ends = array[index], []
        for change in (step, -step):
            array[index] = before + change
            ends.append(loss())
        array[index], found[index] = before, (ends[0] - ends[1]) / (2 * step)
    return found


def values(model):
    return {name: value.tolist() for name, value in model.state_dict().items()}
