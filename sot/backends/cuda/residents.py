"""A call that is given arrays on the device gives such arrays back, with no copy either way."""

import weakref
from collections.abc import Sequence
from itertools import pairwise, product
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from sot.backends.cuda import arrays, storage
from sot.backends.cuda.memory import Memory
from sot.backends.cuda.regions import Array, address_of, owner_of
from sot.graph import Graph, Value
from sot.graph.aliasing import Aliases
from sot.graph.types import DTYPES

#: Owners of memory, by their `id`.
_Owners = weakref.WeakValueDictionary[int, Array]


def _refuse_hidden_overlaps(graph: Graph, inputs: Sequence[Any]) -> None:
    """Views that another library has handed over one by one have a storage each, so their twins do not overlap."""
    twins = {graph.inputs[k]: inputs[k] for k in graph.resident}
    storages = {x: original.storage for x, twin in twins.items() if (original := storage.original_of(twin))}
    ordered = sorted(set(storages.values()), key=attrgetter("start"))
    if all(a.start + a.size <= b.start for a, b in pairwise(ordered)):
        return

    def addresses(x: Value) -> Array:
        """Its elements cannot be read."""
        start = storages[x].start + address_of(twins[x]) - address_of(storages[x].root)
        return np.asarray(SimpleNamespace(__array_interface__=twins[x].__array_interface__ | {"data": (start, True)}))

    for x, y in product(twins.keys() & Aliases(graph).written, twins):
        if storages[x] is not storages[y] and np.shares_memory(addresses(x), addresses(y)):
            raise ValueError(
                f"{x.name} is written and overlaps {y.name}, but CuPy was given them apart: slice one array of CuPy's"
            )


class Residents:
    def __init__(self, memory: Memory, graph: Graph, inputs: Sequence[Any]) -> None:
        self.memory = memory
        #: The NumPy arrays from outside, which stay what they are, and the graph's own that it has put in lists.
        self._outside: _Owners = weakref.WeakValueDictionary()
        self._listed: _Owners = weakref.WeakValueDictionary()
        #: Whether results are of the device's own class, as they are if an input is.
        self.are_native = False
        #: Whether a result that is not on the device is to stay where it is, as when there has been no room for it.
        self.is_full = False
        self._lists = [x for x in inputs if type(x) is list]
        for position, (value, x) in enumerate(zip(graph.inputs, inputs)):
            if position in graph.resident:
                self._admit(x, value.name or "an array")
            elif type(x) is np.ndarray:
                self.came_from_outside(x)
        _refuse_hidden_overlaps(graph, inputs)

    def _admit(self, twin: Array, name: str) -> None:
        original, device = storage.original_of(twin), self.memory.device
        assert original
        if original.storage.device is not device:
            raise ValueError(f"{name} is CuPy's or the simulator's, and SOT_CUDA_SIMULATOR chooses the other")
        if original.storage.place != (current := f"gpu:{device.current()}"):
            raise ValueError(f"{name} is on {original.storage.place}, and CuPy's current device is {current}")
        self.are_native |= type(original.array) is not arrays.DeviceArray
        if twin.size:
            self.memory.reside(twin, original.storage, name)

    def came_from_outside(self, array: Array) -> None:
        if id(owner := owner_of(array)) not in self._listed and not self.memory.is_resident(array):
            self._outside[id(owner)] = owner

    def is_listed(self, array: Array) -> None:
        owner = owner_of(array)
        self._listed[id(owner)] = owner

    def export(self, values: Sequence[Any]) -> list[Any]:
        """What code outside the graph is to see of these. Lists are changed in place, those among the inputs too."""
        made: dict[int, tuple[Any, Any]] = {}

        def exported(x: Any, is_item: bool) -> Any:
            if id(x) in made:
                return made[id(x)][1]
            if type(x) is list:
                made[id(x)] = x, x
                x[:] = [exported(item, True) for item in x]
            elif type(x) is tuple and is_item:
                items = tuple(exported(item, True) for item in x)
                return x if all(a is b for a, b in zip(x, items)) else items
            elif type(x) is np.ndarray and (not is_item or id(owner_of(x)) in self._listed):
                return made.setdefault(id(x), (x, self._array(x)))[1]
            return x

        if not self._listed:
            return [x if type(x) is list else exported(x, False) for x in values]
        return [exported(x, False) for x in (*values, *self._lists)][: len(values)]

    def _array(self, array: Array) -> Any:
        if original := storage.original_of(array):
            return original.array
        if id(owner := owner_of(array)) in self._outside or array.dtype not in DTYPES or not owner.flags.owndata:
            return array
        if self.is_full and not self.memory.is_resident(array):
            return array
        memory, offset = (
            self.memory.make_resident(array) if array.size else (storage.allocate(self.memory.device, 0), 0)
        )
        made = memory.view(offset, array.shape, array.strides, array.dtype)
        return made if self.are_native else arrays.DeviceArray(made)
