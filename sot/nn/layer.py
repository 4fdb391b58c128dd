"""`Layer`: something to call that holds arrays and other layers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np

from sot.nn import copies, files, moves, weights
from sot.nn.members import STATE, Member, replace, search, sublayers
from sot.nn.ties import Array, owners_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Layer:
    """The base of all layers. A subclass defines `forward`, and need not call `super().__init__()`.

    The arrays and NumPy scalars that it holds are its state, and those of floats are its parameters. The layers that it
    holds are its sublayers. Their names are dotted paths, such as `blocks.0.weight`.
    """

    #: Whether layers such as `Dropout` act. Set by `train` and `eval`.
    training = True
    #: An attribute whose items are named as if they were the layer's own.
    _inlined: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def state_dict(self) -> dict[str, Any]:
        """The arrays and NumPy scalars themselves, not copies. A shared one appears under each of its names."""
        return {member.name: member.value for member in search(self, STATE)}

    def named_parameters(self) -> list[tuple[str, Array]]:
        """Each parameter once: what an update should loop over. A NumPy scalar becomes a 0-d array, to be updated."""
        members = search(self, STATE, logs=False)
        scalars = [member for member in members if member.role == "scalar" and _is_inexact(member.value)]
        if scalars:
            for member in scalars:
                keep_as_array(member)
            members = search(self, STATE, logs=False)
        state = {member.name: member.value for member in members}
        if type(self).state_dict is not Layer.state_dict:
            state = self.state_dict()
        named = [item for item in state.items() if _is_inexact(item[1])]
        owners = owners_of([array for _, array in named])
        return [item for k, item in enumerate(named) if owners[k] == k]

    def parameters(self) -> list[Array]:
        return list(dict(self.named_parameters()).values())

    def named_sublayers(self) -> list[tuple[str, Layer]]:
        """Each layer inside this one once, at any depth."""
        return sublayers(self)

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in every sublayer, frozen dataclasses included."""
        for member in search(self, ("layer",), logs=False):
            assign = object.__setattr__ if hasattr(type(member.value), "__dataclass_fields__") else setattr
            assign(member.value, "training", mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str) -> Self:
        """Moves its arrays to "cpu" or "cuda". Those that are one array, or views of one, stay so.

        The arrays are replaced, so an optimizer must ask for `parameters()` afterwards.
        """
        moves.move(self, device)
        return self

    def load_state_dict(self, state: Mapping[str, ArrayLike], *, strict: bool = True) -> None:
        """Copies values into the arrays, which keep their identity and dtype, and replaces the scalars.

        If a name, shape or dtype does not fit, raises `ValueError` and changes nothing. Without `strict`, names
        that only one side has are passed over.
        """
        weights.assign(self, state, strict, f"cannot load into {type(self).__name__}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state as a safetensors file. An older file is replaced whole or not at all."""
        files.write(self.state_dict(), path)

    def load(self, path: str | os.PathLike[str], *, strict: bool = True) -> None:
        """`load_state_dict` from a safetensors file."""
        state, format = files.read(path)
        weights.assign(self, state, strict, f"cannot load {os.fspath(path)!r} into {type(self).__name__}", format)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return copies.reduced(self, super().__reduce_ex__(protocol))

    def __copy__(self) -> Self:
        return copies.copy_of(self, None)  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copies.copy_of(self, memo)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        parts = (
            f"{name}={type(value).__name__ if role == 'layer' else f'{value.dtype}{list(value.shape)}'}"
            for name, value, role, _, _ in search(self, logs=False, deep=False)[1:]
            if role in ("layer", *STATE) and "." not in name
        )
        return f"{type(self).__name__}({', '.join(parts)})"


def _is_inexact(value: Any) -> bool:
    return value.dtype.kind in "fc" or (value.dtype.kind == "V" and files.is_narrow(value.dtype))


def keep_as_array(scalar: Member) -> None:
    replace(scalar.holder, scalar.key, np.array(scalar.value))
