"""`Layer`: something to call that holds arrays and other layers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from sot.nn import weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Array: TypeAlias = np.ndarray[Any, Any]


class Layer:
    """The base of all layers. A subclass defines `forward`, and need not call `super().__init__()`.

    Every attribute that is an array is a parameter, and every attribute that is a layer is a sublayer. So are those
    in lists, tuples and dicts. Their names are dotted paths, such as `blocks.0.weight`.
    """

    #: Whether layers such as `Dropout` act. Set by `train` and `eval`.
    training = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def _members(self) -> Iterable[tuple[Any, Any]]:
        """What the layer holds, by name."""
        return vars(self).items()

    def state_dict(self) -> dict[str, Array]:
        """The parameters themselves, not copies. A shared one appears under each of its names."""
        return {name: value for name, value in _contents(self).items() if isinstance(value, np.ndarray)}

    def named_parameters(self) -> list[tuple[str, Array]]:
        """Each parameter once, under its first name: what an update should loop over."""
        state = self.state_dict()
        owners = {name: weights.untransposed(value) for name, value in state.items()}
        return [(name, state[name]) for name, _ in _distinct(owners)]

    def parameters(self) -> list[Array]:
        return list(dict(self.named_parameters()).values())

    def named_sublayers(self) -> list[tuple[str, Layer]]:
        """Each layer inside this one once, at any depth."""
        return _distinct({name: value for name, value in _contents(self).items() if isinstance(value, Layer)})

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every sublayer."""
        self.training = mode
        for value in _contents(self).values():
            if isinstance(value, Layer):
                value.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def load_state_dict(self, state: Mapping[str, ArrayLike], *, strict: bool = True) -> None:
        """Copies values into the parameters, which keep their identity and dtype.

        If a name, shape or dtype does not fit, raises `ValueError` and changes nothing. Without `strict`, names
        that only one side has are passed over.
        """
        weights.assign(self.state_dict(), state, strict, f"cannot load into {type(self).__name__}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the parameters as a safetensors file. An older file is replaced whole or not at all."""
        weights.write(self.state_dict(), path)

    def load(self, path: str | os.PathLike[str], *, strict: bool = True) -> None:
        """`load_state_dict` from a safetensors file."""
        failure = f"cannot load {os.fspath(path)!r} into {type(self).__name__}"
        weights.assign(self.state_dict(), weights.read(path), strict, failure)

    def __repr__(self) -> str:
        own = {name: value for name, value in self._members() if isinstance(value, np.ndarray | Layer)}
        parts = (
            f"{name}={type(value).__name__ if isinstance(value, Layer) else f'{value.dtype}{list(value.shape)}'}"
            for name, value in own.items()
        )
        return f"{type(self).__name__}({', '.join(parts)})"


def _contents(layer: Layer) -> dict[str, Any]:
    """Every array and layer inside this one, by its path."""
    found: dict[str, Any] = {}
    _collect(layer._members(), "", (layer,), found)
    return found


def _collect(members: Iterable[tuple[Any, Any]], prefix: str, owners: tuple[Any, ...], found: dict[str, Any]) -> None:
    for key, value in members:
        # A layer may refer back to one that holds it.
        if not isinstance(value, (np.ndarray, Layer, list, tuple, dict)) or _is_among(value, owners):
            continue
        name = f"{prefix}{key}"
        if isinstance(value, (np.ndarray, Layer)):
            if name in found:
                raise ValueError(f"two members of {type(owners[0]).__name__} are both named {name!r}")
            found[name] = value
        if isinstance(value, Layer):
            _collect(value._members(), name + ".", (*owners, value), found)
        elif not isinstance(value, np.ndarray):
            items = searched(value).items() if isinstance(value, dict) else enumerate(searched(value))
            _collect(items, name + ".", owners if isinstance(value, tuple) else (*owners, value), found)


def searched(items: Any) -> Any:
    """The container itself. This tells a trace that it is searched for parameters."""
    return items


def _is_among(value: object, others: Iterable[object]) -> bool:
    for other in others:  # noqa: SIM110 - a generator would take longer to trace
        if other is value:
            return True
    return False


def _distinct(named: dict[str, Any]) -> list[tuple[str, Any]]:
    kept: dict[str, Any] = {}
    for name, value in named.items():
        if not _is_among(value, kept.values()):
            kept[name] = value
    return list(kept.items())
