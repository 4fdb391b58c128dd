"""The layers that models are made of. Parameters are float32 unless `dtype` says otherwise.

They are on `device`, which is "cpu" or "cuda", and by default what `SOT_DEVICE` says.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot import places
from sot.intrinsics.ragged import Ragged
from sot.nn import moves
from sot.nn.activations import softmax
from sot.nn.initializer import Constant, KaimingUniform, Normal, Seed, XavierUniform, generator
from sot.nn.layer import Layer
from sot.nn.ties import Array

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

#: Fills an array in place.
Init: TypeAlias = Callable[[Array], object] | None
Pair: TypeAlias = int | tuple[int, int]


def _check_counts(least: int = 1, /, **counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, (int, np.integer)):
            raise TypeError(f"{name} must be an integer, not {count!r}")
        if count < least:
            raise ValueError(f"{name} must be at least {least}, not {count}")


def _pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, (tuple, list)) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be an integer or a pair of them, not {value!r}")
    for each in pair:
        _check_counts(least, **{name: each})
    return int(pair[0]), int(pair[1])


def _refuse_ragged(layer: str, x: Any) -> None:
    if isinstance(x, Ragged):
        raise TypeError(f"{layer} works across a ragged axis, so it takes no Ragged: give it .to_padded()")


def _parameter(shape: tuple[int, ...], dtype: DTypeLike, init: Init, device: str | None) -> Array:
    """It is filled on the host, so that a seed gives the same values in either place."""
    device = places.default() if device is None else places.checked(device)
    array = np.zeros(shape, dtype)
    if init is not None:
        if isinstance(init, type) or not callable(init):
            raise TypeError(f"expected an initializer, such as Constant(0.0), but was given {init!r}")
        filled = init(array)
        if isinstance(filled, np.ndarray) and filled is not array:
            array[...] = filled
    return array if device == "cpu" else moves.moved([array], device)[0]


def _zeros_beside(x: Array, shape: tuple[int, ...]) -> Array:
    return np.zeros_like(x, order="C", shape=shape) if places.is_on_device(x) else np.zeros(shape, x.dtype)


def _empty_beside(x: Array, shape: tuple[int, ...]) -> Array:
    return np.empty_like(x, order="C", shape=shape) if places.is_on_device(x) else np.empty(shape, x.dtype)


class Linear(Layer):
    """`x @ weight + bias`, where `weight` has the shape `(in_features, out_features)`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        weight_init: Init = None,
        bias_init: Init = None,
        dtype: DTypeLike = np.float32,
        device: str | None = None,
    ) -> None:
        _check_counts(in_features=in_features, out_features=out_features)
        weight_init = XavierUniform() if weight_init is None else weight_init
        self.weight = _parameter((in_features, out_features), dtype, weight_init, device)
        self.bias = _parameter((out_features,), dtype, bias_init, device) if bias else None

    def forward(self, x: Array | Ragged) -> Any:
        x = x if isinstance(x, Ragged) else places.as_array(x, np.asanyarray)
        inputs, outputs = self.weight.shape
        if x.shape[-1:] != (inputs,):
            raise ValueError(f"Linear takes {inputs} features along the last axis, but the input has shape {x.shape}")
        if isinstance(x, Ragged):
            return x.with_values(Linear.forward(self, x.values))
        if x.ndim > 2:
            # One large product is much faster than the stack of small ones that `@` would make.
            y = (x.reshape(math.prod(x.shape[:-1]), inputs) @ self.weight).reshape(*x.shape[:-1], outputs)
        else:
            y = x @ self.weight
        return y if self.bias is None else y + self.bias


class Embedding(Layer):
    """Looks up rows of `weight`, by NumPy's rules for an integer index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        weight_init: Init = None,
        dtype: DTypeLike = np.float32,
        device: str | None = None,
    ) -> None:
        _check_counts(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        weight_init = Normal() if weight_init is None else weight_init
        self.weight = _parameter((num_embeddings, embedding_dim), dtype, weight_init, device)

    def forward(self, ids: Array | Ragged) -> Any:
        if isinstance(ids, Ragged):
            return ids.with_values(Embedding.forward(self, ids.values))
        ids = places.as_array(ids)
        if ids.dtype.kind not in "iu":
            raise TypeError(f"Embedding takes integers, not {ids.dtype}")
        return self.weight[ids]


class LayerNorm(Layer):
    """Normalises the last axes, which have `normalized_shape`, and then scales and shifts."""

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float = 1e-5,
        *,
        weight_init: Init = None,
        bias_init: Init = None,
        dtype: DTypeLike = np.float32,
        device: str | None = None,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else (normalized_shape,)
        for size in shape:
            _check_counts(normalized_shape=size)
        self.eps = float(eps)
        self.weight = _parameter(shape, dtype, Constant(1.0) if weight_init is None else weight_init, device)
        self.bias = _parameter(shape, dtype, bias_init, device)

    def forward(self, x: Array | Ragged) -> Any:
        if x.shape[-self.weight.ndim :] != self.weight.shape:
            raise ValueError(f"LayerNorm takes a shape that ends in {self.weight.shape}, not {x.shape}")
        axes = tuple(range(-self.weight.ndim, 0))
        centred = x - x.mean(axis=axes, keepdims=True)
        variance = (centred * centred).mean(axis=axes, keepdims=True)
        return centred / np.sqrt(variance + self.eps) * self.weight + self.bias


class Conv2D(Layer):
    """Cross-correlates `(batch, channels, height, width)` with a `weight` of `(out, in / groups, *kernel_size)`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        weight_init: Init = None,
        bias_init: Init = None,
        dtype: DTypeLike = np.float32,
        device: str | None = None,
    ) -> None:
        _check_counts(in_channels=in_channels, out_channels=out_channels, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups do not divide {in_channels} input and {out_channels} output channels")
        self.stride, self.dilation = _pair("stride", stride), _pair("dilation", dilation)
        self.padding, self.groups = _pair("padding", padding, 0), int(groups)
        shape = (out_channels, in_channels // groups, *_pair("kernel_size", kernel_size))
        self.weight = _parameter(shape, dtype, KaimingUniform() if weight_init is None else weight_init, device)
        self.bias = _parameter((out_channels,), dtype, bias_init, device) if bias else None

    def forward(self, x: Array) -> Any:
        _refuse_ragged("Conv2D", x)
        outputs, inputs, kernel_h, kernel_w = self.weight.shape
        if x.ndim != 4 or x.shape[1] != inputs * self.groups:
            raise ValueError(f"Conv2D takes the shape (batch, {inputs * self.groups}, height, width), not {x.shape}")
        windows = self._windows(self._padded(x), kernel_h, kernel_w)
        batch, _, _, _, height, width = windows.shape
        depth = inputs * kernel_h * kernel_w
        filters = self.weight.reshape(self.groups, outputs // self.groups, depth)
        y = filters @ windows.reshape(batch, self.groups, depth, height * width)
        y = y.reshape(batch, outputs, height, width)
        return y if self.bias is None else y + self.bias[:, None, None]

    def _padded(self, x: Array) -> Array:
        (top, left), (batch, channels, height, width) = self.padding, x.shape
        if top == 0 and left == 0:
            return x
        padded = _zeros_beside(x, (batch, channels, height + 2 * top, width + 2 * left))
        padded[:, :, top : top + height, left : left + width] = x
        return padded

    def _windows(self, x: Array, kernel_h: int, kernel_w: int) -> Array:
        """What each tap of the kernel sees, as `(batch, channels, kernel_h, kernel_w, height, width)`."""
        (step_h, step_w), (gap_h, gap_w) = self.stride, self.dilation
        room_h, room_w = x.shape[2] - gap_h * (kernel_h - 1), x.shape[3] - gap_w * (kernel_w - 1)
        if room_h < 1 or room_w < 1:
            raise ValueError(f"the kernel of Conv2D does not fit in a padded image of {x.shape[2]} by {x.shape[3]}")
        height, width = (room_h - 1) // step_h + 1, (room_w - 1) // step_w + 1
        windows = _empty_beside(x, (*x.shape[:2], kernel_h, kernel_w, height, width))
        # As a constant, the usual step lets compiled code copy whole vectors.
        step_w = 1 if step_w == 1 else step_w
        for i in range(kernel_h):
            for j in range(kernel_w):
                top, left = i * gap_h, j * gap_w
                windows[:, :, i, j] = x[:, :, top : top + room_h : step_h, left : left + room_w : step_w]
        return windows


class Flatten(Layer):
    """Joins all axes but the first."""

    def forward(self, x: Array) -> Any:
        _refuse_ragged("Flatten", x)
        return x.reshape(x.shape[0], math.prod(x.shape[1:]))


class Dropout(Layer):
    """While training, zeroes each element with probability `p`, and scales the rest to keep the mean."""

    def __init__(self, p: float = 0.5, *, seed: Seed = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p}")
        self.p, self.rng = float(p), generator(seed)

    def forward(self, x: Array | Ragged) -> Any:
        if not self.training or self.p == 0:
            return x
        if isinstance(x, Ragged):
            return x.with_values(Dropout.forward(self, x.values))
        scale = 1 / (1 - self.p) if self.p < 1 else 0.0
        return np.where(self.rng.random(x.shape) < self.p, 0, places.adopted(x) * scale)


class MultiHeadAttention(Layer):
    """Scaled dot-product attention over `(..., length, embed_dim)`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        *,
        bias: bool = True,
        weight_init: Init = None,
        bias_init: Init = None,
        dtype: DTypeLike = np.float32,
        device: str | None = None,
        seed: Seed = None,
    ) -> None:
        """`seed` is for the dropout."""
        _check_counts(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{num_heads} heads do not divide an embed_dim of {embed_dim}")
        self.num_heads = int(num_heads)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = [
            Linear(
                embed_dim,
                embed_dim,
                bias=bias,
                weight_init=weight_init,
                bias_init=bias_init,
                dtype=dtype,
                device=device,
            )
            for _ in range(4)
        ]
        self.dropout = Dropout(dropout, seed=seed)

    def forward(
        self,
        query: Array,
        key: Array | None = None,
        value: Array | None = None,
        mask: Array | None = None,
        *,
        causal: bool = False,
    ) -> Any:
        """`key` defaults to `query`, and `value` to `key`.

        `mask` broadcasts to `(..., heads, queries, keys)`. A float mask is added to the scores; any other is true
        where a query may attend. With `causal`, the queries are the last of the keys, and see none that come later.
        A query that may attend to nothing gets zeros, before `out_proj`.
        """
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = self._heads(self.q_proj(query)), self._heads(self.k_proj(key)), self._heads(self.v_proj(value))
        scores = q @ k.swapaxes(-1, -2) * (1 / math.sqrt(q.shape[-1]))
        allowed = None
        if mask is not None and mask.dtype.kind == "f":
            allowed = mask != -np.inf
            scores = scores + np.maximum(mask, np.finfo(scores.dtype).min / 2).astype(scores.dtype)
        elif mask is not None:
            allowed = mask != 0
        if causal:
            queries, keys = scores.shape[-2:]
            earlier = np.arange(keys) <= np.arange(keys - queries, keys)[:, None]
            allowed = earlier if allowed is None else allowed & earlier
        if allowed is None:
            weights = softmax(scores)
        else:
            weights = np.where(allowed, softmax(np.where(allowed, scores, np.finfo(scores.dtype).min / 2)), 0)
        mixed = (self.dropout(weights) @ v).swapaxes(-2, -3).copy()
        return self.out_proj(mixed.reshape(*mixed.shape[:-2], self.out_proj.weight.shape[0]))

    def _heads(self, x: Array) -> Array:
        """From `(..., length, embed_dim)` to `(..., heads, length, embed_dim / heads)`."""
        _refuse_ragged("MultiHeadAttention", x)
        if x.ndim < 2:
            raise ValueError(f"MultiHeadAttention takes the shape (..., length, {x.shape[0]}), not {x.shape}")
        return x.reshape(*x.shape[:-1], self.num_heads, x.shape[-1] // self.num_heads).swapaxes(-2, -3)
