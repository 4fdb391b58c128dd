"""Rules for `scipy.fft`. Its Fourier transforms share those of NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ops.routines import routines
from sot.transforms.autodiff.rules.calls import CALL_RULES, Call, rule_for, run_routine
from sot.transforms.autodiff.rules.reductions import positions
from sot.transforms.autodiff.rules.signals import resized


@rule_for(*routines("fft", "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"))
def fourier(c: Call, ct: Any, x: Any, **options: Any) -> None:
    c.function = getattr(np.fft, c.function.name.removeprefix("fft."))
    options = {name: options[name] for name in ("n", "s", "axis", "axes", "norm") if name in options}
    if type(axes := options.get("axes")) is int:
        options["axes"] = (axes,)
    CALL_RULES[c.function](c, ct, x, **options)


@rule_for(*routines("fft", "dct dctn dst dstn idct idctn idst idstn"))
def cosine_or_sine(c: Call, ct: Any, x: Any, **options: Any) -> None:
    """The transpose has the type of the inverse and the same scaling, but for the weights of the ends."""
    name, shape = c.function.name, c.shape(x) or c.array(x).shape
    kind, norm = c.option(options.get("type", 2)), c.option(options.get("norm"))
    is_orthogonal = c.option(options.get("orthogonalize"))
    is_orthogonal = norm == "ortho" if is_orthogonal is None else bool(is_orthogonal)
    lengths: Any = options.get("s" if name.endswith("n") else "n")
    axes = options.get("axes" if name.endswith("n") else "axis")
    count = ct.ndim if name.endswith("n") and lengths is None else len(lengths) if type(lengths) in (list, tuple) else 1
    axes = tuple(int(axis) % ct.ndim for axis in np.atleast_1d(range(-count, 0) if axes is None else c.option(axes)))
    inverse = {2: 3, 3: 2}.get(kind, kind)
    acts_as, is_sine = inverse if name.startswith("fft.i") else kind, "dst" in name

    def at_ends(y: Any, factor: float) -> Any:
        for axis in () if is_orthogonal else axes:
            index = positions(c.g, y.shape, axis)
            is_first, is_last = index == 0, index == y.shape[axis] - 1
            y = np.where(is_first | is_last if acts_as == 1 else is_last if is_sine else is_first, y * factor, y)
        return y

    is_even = acts_as == 1 and not is_sine
    ct = at_ends(ct, 2) if acts_as == 2 or is_even else ct
    given = {"type": inverse, "axes": axes, "norm": norm, "orthogonalize": is_orthogonal}
    result = run_routine(c.g, name.removesuffix("n") + "n", ct, x=ct, **given)
    result = at_ends(result, 0.5) if acts_as == 3 or is_even else result
    for axis in () if lengths is None else axes:
        result = resized(result, shape[axis], axis)
    c.give(x, result)
