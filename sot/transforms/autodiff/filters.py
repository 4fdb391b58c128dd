"""The forms of SciPy's linear filters, as `rules/multilinear.py` defines them. They run with the graph."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

#: How `np.pad` calls the ways of extending an array.
_PADS = {"reflect": "symmetric", "grid-mirror": "symmetric", "symm": "symmetric", "mirror": "reflect"}
_PADS |= {"nearest": "edge", "wrap": "wrap", "grid-wrap": "wrap", "circular": "wrap"}
_PADS |= {"symmetric": "symmetric"}


def _scipy(name: str) -> Any:
    home, _, function = f"scipy.{name}".rpartition(".")
    return getattr(sys.modules[home], function)


def _sources(size: int, margins: tuple[int, int], mode: str) -> Any:
    return np.pad(np.arange(size), margins, _PADS[mode])  # type: ignore[call-overload]


def _extended(x: Any, margins: Sequence[tuple[int, int]], modes: Sequence[str], constant: Any = 0) -> Any:
    for axis, (margin, mode) in enumerate(zip(margins, modes)):
        if any(margin) and mode in _PADS:
            x = np.take(x, _sources(x.shape[axis], margin, mode), axis)
        elif any(margin):
            x = np.pad(x, [margin if k == axis else (0, 0) for k in range(x.ndim)], constant_values=constant)
    return x


def _folded(y: Any, margins: Sequence[tuple[int, int]], modes: Sequence[str]) -> Any:
    """The transpose of `_extended`. It works in place."""
    for axis, ((before, after), mode) in enumerate(zip(margins, modes)):
        y = np.moveaxis(y, axis, 0)
        size = len(y) - before - after
        inner = y[before : before + size]
        if mode in _PADS and (before or after):
            sources = _sources(size, (before, after), mode)
            for k in (*range(before), *range(before + size, len(y))):
                inner[sources[k]] += y[k]
        y = np.moveaxis(inner, 0, axis)
    return y


def _sliding_sums(x: Any, window: Any) -> Any:
    """The correlation at each place where the window lies wholly inside."""
    places = [m - n + 1 for m, n in zip(x.shape, window.shape)]
    if x.ndim == 1:
        return np.correlate(x, window)
    if np.prod(places) < window.size:
        axes = list(range(x.ndim))
        parts = (x[tuple(slice(k, k + n) for k, n in zip(at, window.shape))] for at in np.ndindex(*places))
        return np.reshape([np.einsum(part, axes, window, axes, []) for part in parts], places)
    total = np.zeros(places, x.dtype)
    for at in np.ndindex(*window.shape):
        total += window[at] * x[tuple(slice(k, k + n) for k, n in zip(at, places))]
    return total


# scipy.ndimage.


def _axes(name: str, rank: int, options: dict[str, Any]) -> list[int]:
    axes = options.get("axis", -1) if name.endswith("1d") else options.get("axes")
    return list(range(rank)) if axes is None else [int(axis) % rank for axis in np.atleast_1d(axes)]


def _by_axis(values: Any, axes: list[int], rank: int, elsewhere: Any) -> list[Any]:
    given = dict(zip(axes, list(values) if np.iterable(values) and type(values) is not str else [values] * rank))
    return [given.get(axis, elsewhere) for axis in range(rank)]


def _reach(name: str, count: int, options: dict[str, Any]) -> Any:
    """At least how far a filter without weights looks, along each of its axes."""
    if "gaussian" not in name:
        return options.get("size", 3) if "uniform" in name else 1
    sigmas, radii = (_by_axis(options.get(key), [*range(count)], count, 0) for key in ("sigma", "radius"))
    return [int(options.get("truncate", 4) * sigma + 0.5) if x is None else x for sigma, x in zip(sigmas, radii)]


def ndimage(position: int, x: Any, *rest: Any, name: str, **options: Any) -> Any:
    """A filter is a convolution of the extended array, and the transpose of a convolution is its mirror image."""
    *weights, ct = rest
    function, rank = _scipy(name), len(x) if position == 0 else x.ndim
    if position == len(rest):
        return function(x, *weights, **options)
    axes = _axes(name, rank, options)
    modes = _by_axis(options.get("mode", "reflect"), axes, rank, "constant")
    if position == 1:
        return _by_weights(x, weights[0], ct, name, axes, modes, options.get("origin", 0))
    reach = _by_axis(weights[0].shape if weights else _reach(name, len(axes), options), axes, rank, 0)
    margins = [(int(n),) * 2 if mode in _PADS else (0, 0) for n, mode in zip(reach, modes)]
    mirrored = function(np.pad(np.flip(ct), margins), *weights, **options | {"mode": "constant"})
    return _folded(np.flip(mirrored), margins, modes)


def _by_weights(x: Any, shape: Any, ct: Any, name: str, axes: list[int], modes: list[str], origin: Any) -> Any:
    sizes, origins = _by_axis(shape, sorted(axes), x.ndim, 1), _by_axis(origin, axes, x.ndim, 0)
    margins = [(n // 2 + shift, (n - 1) // 2 - shift) for n, shift in zip(sizes, origins)]
    if "convolve" in name:
        return np.flip(_sliding_sums(_extended(x, [each[::-1] for each in margins], modes), ct))
    return _sliding_sums(_extended(x, margins, modes), ct)


# scipy.signal.


def convolution(position: int, x: Any, w: Any, ct: Any, *, name: str, **options: Any) -> Any:
    """The result is the middle of the full convolution."""
    function, mode = _scipy(name), options.get("mode", "full")
    if position == 2:
        return function(x, w, **options)
    first, second = (each if k == position else each.shape for k, each in enumerate((x, w)))
    rank, is_correlation, axes = ct.ndim, "correlate" in name, options.get("axes")
    axes = list(range(rank)) if axes is None else [int(axis) % rank for axis in np.atleast_1d(axes)]
    full = np.zeros([m + n - 1 if k in axes else max(m, n) for k, (m, n) in enumerate(zip(first, second))], ct.dtype)
    rounds_up = name == "signal.correlate2d" and mode == "same"
    starts = [(m - n + rounds_up) // 2 for m, n in zip(full.shape, ct.shape)]
    full[tuple(slice(k, k + n) for k, n in zip(starts, ct.shape))] = ct
    modes = [options.get("boundary", "fill") if mode != "valid" else "fill"] * rank
    margins = [(n - 1, n - 1) if modes[0] in _PADS else (0, 0) for n in second]

    def correlated(a: Any, b: Any) -> Any:
        if len(axes) == rank:
            return _scipy("signal.correlate")(a, b, "valid")
        result = _scipy("signal.fftconvolve")(a, np.flip(b, tuple(axes)), "valid", axes)
        return result.sum(tuple(k for k, n in enumerate((x, w)[position]) if n == 1), keepdims=True)

    if position == 0:
        return _folded(correlated(np.pad(full, margins), np.flip(w) if is_correlation else w), margins, modes)
    by_w = np.flip(correlated(_extended(x, margins, modes), full)) if any(map(any, margins)) else correlated(full, x)
    return np.flip(by_w) if is_correlation else by_w


def savitzky_golay(position: int, x: Any, ct: Any, **options: Any) -> Any:
    """By default, the polynomial through the first or the last window gives the results near each end."""
    function = _scipy("signal.savgol_filter")
    if position == 1:
        return function(x, **options)
    axis, mode, size = options.pop("axis", -1), options.pop("mode", "interp"), options["window_length"]
    ct, half = np.moveaxis(ct, axis, 0), size // 2
    margins = [(size, size), *[(0, 0)] * (ct.ndim - 1)]
    padded = np.pad(ct, margins)
    if mode == "interp" and half:
        padded[: size + half] = padded[-size - half :] = 0
    result = _folded(function(padded[::-1], axis=0, mode="constant", **options)[::-1], margins[:1], [mode])
    if mode == "interp" and half:
        fit = function(np.eye(size), axis=0, **options)
        result[:size] += np.tensordot(fit[:half], ct[:half], (0, 0))
        result[-size:] += np.tensordot(fit[-half:], ct[-half:], (0, 0))
    return np.moveaxis(result, 0, axis)


def detrend(position: int, x: Any, ct: Any, **options: Any) -> Any:
    """It is an orthogonal projection."""
    return _scipy("signal.detrend")(x if position else ct, **options)
