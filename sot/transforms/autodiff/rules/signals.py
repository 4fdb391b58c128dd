"""Rules for convolutions and Fourier transforms."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sot.ops.numbers import python, select
from sot.transforms.autodiff.rules.calls import Call, rule_for, same_as
from sot.transforms.autodiff.rules.reductions import positions
from sot.transforms.autodiff.zeros import contract

#: The adjoint of a transform is its inverse with the other scaling.
_OTHER_NORM: dict[Any, Any] = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


@rule_for("convolve correlate")
def convolve(c: Call, ct: Any, a: Any, v: Any, mode: Any = None) -> None:
    g, correlates = c.g, c.function is np.correlate
    signal, kernel = c.real(a), c.real(v)
    full = g.zeros(ct.dtype, [signal.size + kernel.size - 1])
    spare = full.size - ct.size
    # With a kernel that is longer than the signal, `correlate` rounds the centre the other way.
    start = (spare + select(g, signal.size < kernel.size, 1, 0) * correlates) // 2
    full[start:][: ct.size] = ct
    if c.wants(a):
        c.give(a, contract(g, np.correlate, full, kernel[::-1] if correlates else kernel))
    if c.wants(v):
        c.give(v, contract(g, np.correlate, full, signal)[:: -1 if correlates else 1])


def resized(x: Any, length: Any, axis: int) -> Any:
    """Cut or padded with zeros, as a transform's `n` does."""
    axis %= x.ndim
    result = x.g.zeros(x.dtype, [length if k == axis else size for k, size in enumerate(x.shape)])
    shared = (*[slice(None)] * axis, slice(python(x.g, min, length, x.shape[axis])))
    result[shared] = x[shared]
    return result


@rule_for("fft.fft fft.ifft fft.rfft fft.irfft")
def transform(c: Call, ct: Any, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> None:
    axis, norm = c.option(axis), _OTHER_NORM[norm]
    length = (c.shape(a) or c.array(a).shape)[axis]
    if c.function is np.fft.irfft:
        result = np.fft.rfft(ct, axis=axis, norm=norm)
        frequency = positions(c.g, result.shape, axis % result.ndim)
        # Every frequency but the first and the highest of an even length stands for two.
        result = np.where((frequency == 0) | (2 * frequency == ct.shape[axis]), np.real(result), 2 * result)
    elif c.function is np.fft.rfft:
        result = np.fft.ifft(ct, length if n is None else c.value(n), axis, norm)
    else:
        result = (np.fft.ifft if c.function is np.fft.fft else np.fft.fft)(ct, axis=axis, norm=norm)
    c.give(a, result if n is None and c.function is not np.fft.irfft else resized(result, length, axis))


@same_as("fft.hfft")
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.fft.irfft(np.conjugate(a), n, axis, _OTHER_NORM[norm])


@same_as("fft.ihfft")
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return np.conjugate(np.fft.rfft(a, n, axis, _OTHER_NORM[norm]))


def _axis_by_axis(
    last: Any, others: Any, default: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None
) -> Any:
    axes = default if axes is ... else axes
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    steps = [(others, n, axis) for n, axis in zip(s or [None] * len(axes), axes)]
    steps[-1] = (last, *steps[-1][1:])
    for function, n, axis in steps if last is np.fft.irfft else steps[::-1]:
        a = function(a, n, axis, norm)
    return a


for _name, _others in (("fft", "fft"), ("ifft", "ifft"), ("rfft", "fft"), ("irfft", "ifft")):
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        _steps = (getattr(np.fft, _name), getattr(np.fft, _others), _axes)
        same_as(f"fft.{_name}{_suffix}")(partial(_axis_by_axis, *_steps))
