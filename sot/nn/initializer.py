"""Initializers. Calling one on an array or a view fills it in place, keeps its dtype, and returns it.

A random one takes a `seed`: an int or a `np.random.Generator`. Without one it is seeded, when it is made, from
NumPy's global state, so that `np.random.seed` makes a whole model repeatable.

A Dask array is filled lazily. Each block has a random stream of its own, so no worker needs another's values.
"""

from __future__ import annotations

import copy
import functools
import math
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot import places

if TYPE_CHECKING:
    from sot.nn.ties import Array

__all__ = [
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
]

Seed: TypeAlias = "int | np.random.Generator | None"


def generator(seed: Seed) -> np.random.Generator:
    return np.random.default_rng(np.random.randint(2**31, size=4) if seed is None else seed)


def fans(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many inputs feed each output, and how many outputs each input feeds; at least 1 of each.

    A matrix is `(in, out)`, as in `Linear`. With more axes it is `(out, in, *kernel)`, as in `Conv2D`.
    """
    if len(shape) > 2:
        window = math.prod(shape[2:])
        fan_in, fan_out = shape[1] * window, shape[0] * window
    else:
        fan_in, fan_out = (shape[0], shape[-1]) if shape else (1, 1)
    return max(fan_in, 1), max(fan_out, 1)


class Initializer:
    """The base of the initializers. A subclass defines `values`."""

    def __call__(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray):
            if places.is_on_device(array):
                places.adopted(array)[...] = self.values(array.shape)
                return array
            if isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ())):
                return _fill_shards(self, array)
            raise TypeError(f"{type(self).__name__} fills an array in place, but was given a {type(array).__name__}")
        array[...] = self.values(array.shape)
        return array

    def values(self, shape: tuple[int, ...]) -> Any:
        """A number, or an array of this shape."""
        raise NotImplementedError(f"{type(self).__name__} does not define values()")


class Constant(Initializer):
    """With `force_cpu`, a NumPy array that it fills stays on the host, wherever its layer is made or moved."""

    force_cpu = False

    def __init__(self, value: complex = 0.0, force_cpu: bool = False) -> None:
        if not isinstance(value, (int, float, complex, np.number, np.bool_)):
            raise ValueError(f"the value of Constant must be a number, not {value!r}")
        self.value, self.force_cpu = value, force_cpu

    def __call__(self, array: Array) -> Array:
        super().__call__(array)
        if self.force_cpu:
            places.pin(array)
        return array

    def values(self, shape: tuple[int, ...]) -> complex:
        return self.value


class _Random(Initializer):
    rng: np.random.Generator

    def values(self, shape: tuple[int, ...]) -> Array:
        return self._draw(self.rng, shape, shape)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...], part: tuple[int, ...]) -> Array:
        """A part of an array that has this shape."""
        raise NotImplementedError


def _fill_shards(initializer: Initializer, array: Any) -> Any:
    import dask.array

    name = type(initializer).__name__
    if type(initializer).values not in (Constant.values, _Random.values):
        raise TypeError(f"{name} cannot fill a Dask array, since its values() makes a whole array at once")
    if any(map(math.isnan, array.shape)):
        raise ValueError(f"{name} needs the sizes of the Dask array's blocks: call compute_chunk_sizes() first")
    seed = initializer.rng.integers(2**63, size=2).tolist() if isinstance(initializer, _Random) else None
    make = functools.partial(_block, copy.copy(initializer), seed)
    meta = np.empty((0,) * array.ndim, array.dtype)
    blocks = dask.array.map_blocks(make, chunks=array.chunks, dtype=array.dtype, meta=meta)  # type: ignore[no-untyped-call]
    # Unlike an assignment, `out` drops the old blocks, which are then never computed.
    np.maximum(blocks, blocks, out=array)
    return array


def _block(initializer: Initializer, seed: list[int] | None, block_info: Any = None) -> Array:
    info = block_info[None]
    block = np.empty(info["chunk-shape"], info["dtype"])
    if isinstance(initializer, _Random):
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=info["chunk-location"]))
        block[...] = initializer._draw(rng, info["shape"], block.shape)
    else:
        block[...] = initializer.values(block.shape)
    return block


class Normal(_Random):
    def __init__(self, mean: float = 0.0, std: float = 1.0, *, seed: Seed = None) -> None:
        if not std >= 0:
            raise ValueError(f"std must be 0 or more, not {std}")
        self.mean, self.std, self.rng = mean, std, generator(seed)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...], part: tuple[int, ...]) -> Array:
        return rng.normal(self.mean, self.std, part)


class Uniform(_Random):
    def __init__(self, low: float = -1.0, high: float = 1.0, *, seed: Seed = None) -> None:
        if not low <= high:
            raise ValueError(f"low must not exceed high, but they are {low} and {high}")
        self.low, self.high, self.rng = low, high, generator(seed)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...], part: tuple[int, ...]) -> Array:
        return rng.uniform(self.low, self.high, part)


class _Scaled(_Random):
    """Draws around 0, with a standard deviation of `gain / sqrt(fan)`."""

    uniform = False

    def __init__(self, gain: float, seed: Seed) -> None:
        if not gain >= 0:
            raise ValueError(f"gain must be 0 or more, not {gain}")
        self.gain, self.rng = gain, generator(seed)

    def fan(self, shape: tuple[int, ...]) -> float:
        raise NotImplementedError

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...], part: tuple[int, ...]) -> Array:
        std = self.gain / math.sqrt(self.fan(shape))
        if self.uniform:
            return rng.uniform(-math.sqrt(3) * std, math.sqrt(3) * std, part)
        return rng.normal(0.0, std, part)


class XavierNormal(_Scaled):
    """Glorot and Bengio's: a variance of `2 gain² / (fan_in + fan_out)`."""

    def __init__(self, gain: float = 1.0, *, seed: Seed = None) -> None:
        super().__init__(gain, seed)

    def fan(self, shape: tuple[int, ...]) -> float:
        return sum(fans(shape)) / 2


class XavierUniform(XavierNormal):
    """Uniform, with the variance of `XavierNormal`."""

    uniform = True


class KaimingNormal(_Scaled):
    """He's, for a layer before a (leaky) ReLU: a variance of `2 / ((1 + negative_slope²) fan_in)`."""

    def __init__(self, negative_slope: float = 0.0, *, seed: Seed = None) -> None:
        super().__init__(math.sqrt(2 / (1 + negative_slope**2)), seed)

    def fan(self, shape: tuple[int, ...]) -> float:
        return fans(shape)[0]


class KaimingUniform(KaimingNormal):
    """Uniform, with the variance of `KaimingNormal`."""

    uniform = True
