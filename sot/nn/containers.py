"""Layers that hold other layers, by position or by name."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self, overload

from sot.nn.layer import Layer


def _checked(layer: Any) -> Any:
    if isinstance(layer, type) or not callable(layer):
        raise TypeError(f"expected a layer or a function, but was given {layer!r}")
    return layer


class LayerList(Layer):
    """A list of layers, whose parameters are named by position: `0.weight`."""

    _inlined = "_layers"

    def __init__(self, layers: Iterable[Any] = ()) -> None:
        self._layers = [_checked(layer) for layer in layers]

    def _of(self, layers: list[Any]) -> LayerList:
        return LayerList(layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __reversed__(self) -> Iterator[Any]:
        return iter(self._layers[::-1])

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> LayerList: ...
    def __getitem__(self, index: int | slice) -> Any:
        """A layer, or for a slice a container of the same layers."""
        return self._of(self._layers[index]) if isinstance(index, slice) else self._layers[index]

    def __setitem__(self, index: int | slice, layer: Any) -> None:
        self._layers[index] = [_checked(each) for each in layer] if isinstance(index, slice) else _checked(layer)

    def __delitem__(self, index: int | slice) -> None:
        del self._layers[index]

    def append(self, layer: Any) -> Self:
        self._layers.append(_checked(layer))
        return self

    def extend(self, layers: Iterable[Any]) -> Self:
        self._layers.extend([_checked(layer) for layer in layers])
        return self

    def insert(self, index: int, layer: Any) -> None:
        self._layers.insert(index, _checked(layer))


class Sequential(LayerList):
    """Calls its layers in turn, each on the result of the one before. Plain functions may be among them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__(layers)

    def _of(self, layers: list[Any]) -> Sequential:
        return Sequential(*layers)

    def forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x


class LayerDict(Layer):
    """A dict of layers, whose parameters are named by key: `encoder.weight`."""

    _inlined = "_layers"

    def __init__(self, layers: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        self._layers: dict[str, Any] = {}
        self.update(layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __contains__(self, name: object) -> bool:
        return name in self._layers

    def __getitem__(self, name: str) -> Any:
        return self._layers[name]

    def __setitem__(self, name: str, layer: Any) -> None:
        self.update({name: layer})

    def __delitem__(self, name: str) -> None:
        del self._layers[name]

    def pop(self, name: str) -> Any:
        return self._layers.pop(name)

    def update(self, layers: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        added = dict(layers)
        for name, layer in added.items():
            if not isinstance(name, str):
                raise TypeError(f"the name of a layer must be a string, not {name!r}")
            _checked(layer)
        self._layers.update(added)

    def keys(self) -> KeysView[str]:
        return self._layers.keys()

    def values(self) -> ValuesView[Any]:
        return self._layers.values()

    def items(self) -> ItemsView[str, Any]:
        return self._layers.items()
