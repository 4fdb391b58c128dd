"""How the rest of NumPy's API joins a graph: traced through its own Python source, or run by NumPy as a `call`."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from sot.ops.calls import Behaviour
from sot.ops.dispatch import BEHAVIOURS


def _named(names: str) -> list[Any]:
    found = [reduce(lambda owner, part: getattr(owner, part, None), name.split("."), np) for name in names.split()]
    return [function for function in found if function is not None]


#: Functions whose Python source is traced, so that what they do fuses.
TRACED = frozenset(_named("""piecewise sinc rollaxis isreal average"""))

_FRESH = """sort argsort searchsorted median percentile quantile nansum nanprod nanmean nanvar nanstd nanmax nanmin
    nanargmax nanargmin nanmedian nancumsum tile resize eye identity linspace logspace geomspace tri tril triu
    trace cross kron tensordot inner vdot convolve correlate interp cov corrcoef isclose allclose array_equal isin
    digitize pad select choose take_along_axis argpartition partition lexsort polyval vander angle indices
    linalg.inv linalg.solve linalg.det linalg.slogdet linalg.norm linalg.cholesky linalg.eig linalg.eigh
    linalg.eigvals linalg.eigvalsh linalg.svd linalg.qr linalg.pinv linalg.lstsq
    fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.ifft2 fft.fftn fft.ifftn fft.fftfreq fft.fftshift
    ndarray.argsort ndarray.searchsorted ndarray.tolist ndarray.tobytes ndarray.trace ufunc.outer ufunc.reduceat"""
_SIZED_BY_DATA = """nonzero flatnonzero argwhere unique bincount repeat compress extract delete insert histogram
    intersect1d union1d setdiff1d ndarray.nonzero ndarray.repeat ndarray.compress"""
_ALIASING = """einsum diag diagonal round around meshgrid broadcast_arrays split array_split nan_to_num real_if_close
    may_share_memory shares_memory dtype finfo iinfo issubdtype can_cast promote_types broadcast_shapes isdtype
    ndarray.view ndarray.diagonal ndarray.round ndarray.conj ndarray.conjugate"""
_IN_PLACE = "put putmask place fill_diagonal put_along_axis ndarray.sort ndarray.partition ndarray.put"

for _names, _behaviour in (
    (_FRESH, Behaviour(fresh=True)),
    (_SIZED_BY_DATA, Behaviour(fresh=True, sized_by_data=True)),
    (_ALIASING, Behaviour()),
    (_IN_PLACE, Behaviour(writes=(0, "a", "arr"))),
):
    BEHAVIOURS.update(dict.fromkeys(_named(_names), _behaviour))

BEHAVIOURS.update(dict.fromkeys((getattr, operator.contains, math.frexp, math.modf, math.fsum), Behaviour()))
