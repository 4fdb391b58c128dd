"""Rules for the linear filters of `scipy.ndimage` and `scipy.signal`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sot.ops import Sym
from sot.ops.elementwise import as_array
from sot.ops.numbers import python
from sot.ops.routines import Routine, routines
from sot.ops.signals import Unsupported
from sot.ops.views import Span, along
from sot.transforms.autodiff import filters
from sot.transforms.autodiff.rules.calls import Call, differentiate_as, rule_for, run_routine
from sot.transforms.autodiff.rules.multilinear import is_linear
from sot.transforms.autodiff.rules.signals import resized
from sot.transforms.autodiff.zeros import zero_where

_WITHOUT_WEIGHTS = (
    "gaussian_filter gaussian_filter1d gaussian_laplace laplace prewitt sobel uniform_filter uniform_filter1d"
)


def _without_constant(c: Call, options: dict[str, Any], name: str, weights: Any = None) -> dict[str, Any]:
    """The value beyond the border adds a constant, unless the weights vary."""
    if c.wants(weights) and c.option(options.get(name, 0)) != 0:
        raise c.missing(f"the weights of a filter whose {name} is not 0")
    return {key: x for key, x in options.items() if key not in (name, "output")}


@rule_for(*routines("ndimage", f"convolve convolve1d correlate correlate1d {_WITHOUT_WEIGHTS}"))
def ndimage(c: Call, ct: Any, input: Any, weights: Any = None, **options: Any) -> None:
    name = c.function.name
    if name == "ndimage.gaussian_laplace" and type(options.get("mode", "")) is not str:
        raise Unsupported
    arguments = [input] if weights is None else [input, weights]
    is_linear(c, ct, filters.ndimage, *arguments, name=name, **_without_constant(c, options, "cval", weights))


@rule_for(Routine("ndimage.gaussian_gradient_magnitude"))
def gradient_magnitude(c: Call, ct: Any, input: Any, **options: Any) -> None:
    x, size = c.real(input), c.result()
    if type(options.get("mode", "")) is not str or options.get("axes") is not None:
        raise Unsupported
    share = zero_where(size == 0, ct / size)
    for axis in range(x.ndim):
        given = options | {"order": [int(k == axis) for k in range(x.ndim)], "output": None}
        slope = run_routine(c.g, "ndimage.gaussian_filter", x, input=x, **c.value(given))
        is_linear(
            c,
            share * slope,
            filters.ndimage,
            input,
            name="ndimage.gaussian_filter",
            **_without_constant(c, given, "cval"),
        )


@rule_for(*routines("signal", "convolve convolve2d correlate correlate2d fftconvolve oaconvolve"))
def convolve(c: Call, ct: Any, in1: Any, in2: Any, **options: Any) -> None:
    is_linear(
        c, ct, filters.convolution, in1, in2, name=c.function.name, **_without_constant(c, options, "fillvalue", in2)
    )


@rule_for(Routine("signal.savgol_filter"))
def savgol_filter(c: Call, ct: Any, x: Any, **options: Any) -> None:
    is_linear(c, ct, filters.savitzky_golay, x, **_without_constant(c, options, "cval"))


@rule_for(Routine("signal.detrend"))
def detrend(c: Call, ct: Any, data: Any, **options: Any) -> None:
    is_linear(c, ct, filters.detrend, data, **options)


@rule_for(Routine("signal.hilbert"))
def hilbert(c: Call, ct: Any, x: Any, N: Any = None, axis: Any = -1) -> None:
    """It weighs each frequency by a real number, and so is its own adjoint."""
    if N is not None:
        raise Unsupported
    turned = run_routine(c.g, "signal.hilbert", ct, x=np.imag(ct), axis=c.value(axis))
    c.give(x, np.real(ct) - np.imag(turned))


# Recursive filters. Their transposes run backwards in time.


_moved: Any = np.moveaxis


def _coefficients(c: Call, argument: Any, dtype: np.dtype[Any]) -> Any:
    return c.g.converted(c.g.ranked(c.real(argument), 1), dtype)


def _lfilter(b: Any, a: Any, x: Sym) -> Any:
    """Along the last axis."""
    b, a = (x.g.converted(x.g.ranked(each, 1), x.dtype) for each in (b, a))  # type: ignore[attr-defined]
    return run_routine(x.g, "signal.lfilter", x, b=b, a=a, x=x)


def _lagged(c: Call, later: Any, earlier: Any, count: Any) -> Any:
    """For each lag, the sum of the products of elements that far apart."""
    sums = c.g.zeros(later.dtype, [count])
    padded = c.g.zeros(later.dtype, [*later.shape[:-1], later.shape[-1] + count])
    padded[..., : later.shape[-1]] = later
    with c.g.repeat(count) as lag:
        sums[lag] = np.sum(c.times(along(c.g, padded, padded.ndim - 1, Span(lag, 1, later.shape[-1])), earlier))
    return sums


@rule_for(Routine("signal.lfilter"))
def lfilter(c: Call, ct: Any, b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> None:
    """The output `y` solves `a * y = b * x + a[0] * zi`, and the last state is what is left over past the end."""
    g, axis = c.g, c.option(axis)
    y = _moved(c.real(c.node.outputs[0]), axis, -1) if c.wants(a) else None
    cts: Any = ct if type(ct) is list else (ct, None)
    by_y, by_state = cts
    by_y = _moved(g.zeros(by_state.dtype, c.shape(c.node.outputs[0])) if by_y is None else by_y, axis, -1)
    numerator, denominator, size = _coefficients(c, b, by_y.dtype), _coefficients(c, a, by_y.dtype), by_y.shape[-1]
    if by_state is not None:
        by_state = _moved(by_state, axis, -1)
        # These further elements come out of the filter below as the last state's cotangent over `a[0]`.
        tail = _lfilter(denominator / denominator[0], 1, by_state[..., ::-1])[..., ::-1]
        by_y = np.concatenate([by_y, tail], -1)
    by_sums = _lfilter(1, denominator, by_y[..., ::-1])
    if c.wants(x):
        c.give(x, _moved(_lfilter(numerator, 1, by_sums)[..., ::-1][..., :size], -1, axis))
    by_sums = by_sums[..., ::-1]

    def padded(z: Any, length: Any) -> Any:
        return resized(g.ranked(z, by_sums.ndim), length, -1)

    if c.wants(b):
        c.give(b, _lagged(c, by_sums, padded(_moved(c.real(x), axis, -1), by_sums.shape[-1]), numerator.size))
    state = None if zi is None else _moved(c.real(zi), axis, -1)
    if c.wants(zi):
        c.give(zi, _moved(padded(by_sums, state.shape[-1]), -1, axis) * denominator[0])  # type: ignore[union-attr]
    if c.wants(a):
        by_a = -_lagged(c, by_sums, padded(y, by_sums.shape[-1]), denominator.size)
        if state is not None:
            by_a[0] = by_a[0] + np.sum(padded(by_sums, state.shape[-1]) * state)
        if by_state is not None:
            by_a[0] = by_a[0] - np.sum(by_state * _moved(c.result(1), axis, -1)) / denominator[0]
        c.give(a, by_a)


def _sections(sos: Any) -> list[tuple[Any, Any]]:
    return [(row[:3], row[3:]) for row in sos.g.ranked(sos, 2)]


def _cascade(stages: list[tuple[Any, Any]], x: Any) -> Any:
    for b, a in stages:
        x = _lfilter(b, a, x)
    return x


@rule_for(Routine("signal.sosfilt"))
def sosfilt(c: Call, ct: Any, sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> None:
    axis, (ct, by_state) = c.option(axis), ct if type(ct) is list else (ct, None)
    if by_state is not None or (zi is not None and c.wants(sos)):
        raise c.missing("the state of scipy.signal.sosfilt()")
    if not c.wants(sos):
        backwards = np.flip(ct, axis)
        given = {"sos": c.g.copy(_coefficients(c, sos, ct.dtype)), "x": backwards, "axis": axis}
        return c.give(x, np.flip(run_routine(c.g, "signal.sosfilt", ct, **given), axis))

    def formula(sos: Any, x: Any) -> Any:
        signal = c.g.converted(_moved(as_array(c.g, x), axis, -1), ct.dtype)
        return _moved(_cascade(_sections(as_array(c.g, sos)), signal), -1, axis)

    differentiate_as(c, ct, formula, [sos, x], {})


@rule_for(*routines("signal", "filtfilt sosfiltfilt"))
def forwards_and_backwards(c: Call, ct: Any, x: Any, axis: Any = -1, **given: Any) -> None:
    """Each pass starts from the steady state for its first element."""
    g, axis, padtype, padlen = c.g, c.option(axis), c.option(given.get("padtype", "odd")), c.value(given.get("padlen"))
    if given.get("method", "pad") != "pad":
        raise Unsupported

    def formula(x: Any, *coefficients: Any) -> Any:
        arrays = [g.ranked(as_array(g, each), 1) for each in coefficients]
        stages = _sections(arrays[0]) if "sos" in given else [(arrays[0], arrays[1])]
        if "sos" in given:
            unused = np.minimum(*(np.sum(g.ranked(arrays[0], 2)[:, k] == 0) for k in (2, 5))).item()
            taps = 2 * len(stages) + 1 - unused
        else:
            taps = python(g, max, arrays[0].size, arrays[1].size)
        x = g.converted(_moved(as_array(g, x), axis, -1), ct.dtype)
        size, edge = x.shape[-1], 0 if padtype is None else 3 * taps if padlen is None else padlen
        index = c.run(np.arange, size + 2 * edge) - edge
        nearest = np.clip(index, 0, size - 1)
        border, mirrored = x[..., nearest], x[..., 2 * nearest - index]
        y = 2 * border - mirrored if padtype == "odd" else mirrored if padtype == "even" else border
        gain = g.converted(math.prod(np.sum(b) / np.sum(a) for b, a in stages), ct.dtype)
        for _ in range(2):
            first = along(g, y, y.ndim - 1, Span(0, 1, 1))
            y = (_cascade(stages, y - first) + gain * first)[..., ::-1]
        return _moved(along(g, y, y.ndim - 1, Span(edge, 1, size)), -1, axis)

    differentiate_as(c, ct, formula, [x, *([given["sos"]] if "sos" in given else [given["b"], given["a"]])], {})
